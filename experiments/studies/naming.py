"""Names a study's tasks and contenders from what the runs recorded.

Runs of the same settings and code get one name, whichever commands started them, and other runs never share it.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from visenc.experiments.runs.config import differing_keys
from visenc.experiments.runs.identity import Role, roles, shared_key
from visenc.experiments.runs.sources import any_differ


@dataclass
class Naming:
    """One run, as far as its name depends on it."""

    task: str
    arm: str
    variant: dict[str, str]  # the swept settings, as they were typed
    settings: Mapping[str, Any] = field(default_factory=dict)  # empty if the run has stored none
    fingerprint: str = ""
    sources: Mapping[str, str] = field(default_factory=dict)
    finished: bool = False
    planned: bool = True  # by a study, where a contender may have other settings on each task
    suffix: str = ""

    @property
    def task_name(self) -> str:
        """With the swept settings that change the task or the budget."""
        return " ".join(
            [self.task, *(f"{short_key(k)}={v}" for k, v in self.variant.items() if _is_condition(k))]
        )

    @property
    def contender(self) -> str:
        """The arm, with the other swept settings and whatever else tells it apart."""
        swept = (f"{short_key(key)}={value}" for key, value in self.variant.items() if not _is_condition(key))
        return " ".join([self.arm, *swept]) + self.suffix


def short_key(key: str) -> str:
    """A setting as names show it: `Goalie.arm` for `behaviors.Goalie.arm`."""
    return key.removeprefix("behaviors.")


def settings_in(contender: str, arm: str) -> list[tuple[str, str]]:
    """The keys and values that follow the arm in a contender's full name. A changed source has no value."""
    parts = (
        re.split(r" (?=[\w.+/-]+[=@])", contender.removeprefix(arm))[1:] if contender.startswith(arm) else []
    )
    return [(key, value) for key, _, value in (part.partition("=") for part in parts)]


def readable_names(arms: Mapping[str, str]) -> dict[str, str]:
    """For each full name in `arms`, one for people: `camera (resnet)` for `camera encoder=resnet`.

    Contenders that would share a name get more of their keys, and at last keep their full names.
    """
    names: dict[str, str] = {}
    for depth in (1, 2, 3):
        tried = {name: _readable(name, arm, depth) for name, arm in arms.items() if name not in names}
        taken = Counter([*tried.values(), *names.values(), *(n for n in arms if tried.get(n) != n)])
        names |= {name: short for name, short in tried.items() if taken[short] == 1}
    return {name: names.get(name, name) for name in arms}


def _readable(contender: str, arm: str, depth: int) -> str:
    """`depth` is how many of the last parts of each key are shown."""
    words = []
    for key, value in settings_in(contender, arm):
        short = " ".join(key.lstrip("+").split(".")[-max(depth, 2 * key.endswith(".arm")) :]).replace(
            "_", " "
        )
        if key == "init_from" and depth == 1:
            words.append("from scratch" if value.lower() in ("none", "null") else "warm start")
        elif value.lower() in ("false", "none", "null"):
            words.append(f"not {short}" if key.endswith(".frozen") else f"no {short}")
        elif value.lower() in ("true", ""):
            words.append(short)
        elif depth == 1 and "." not in key and re.fullmatch(r"[A-Za-z][\w.]*", value):
            words.append(value)  # an option of a config group, such as an encoder, says what it is
        else:
            words.append(f"{short} {value}")
    return f"{arm} ({', '.join(words)})" if words else contender


def settle_names(runs: Sequence[Naming]) -> None:
    """Change `runs` until their `task_name` and `contender` are as this module promises."""
    known = [run for run in runs if run.settings]
    called = [(run.task, run.arm, frozenset(run.variant.items())) for run in runs]
    _share_variants(known)
    single = [run for run in known if not run.planned]
    _tell_settings_apart(single, lambda run: run.contender, Role.CONDITION)
    _tell_settings_apart(known, lambda run: (run.task_name, run.contender), Role(0))
    # A run that has not begun is called as its other seeds are.
    siblings = {name: run for name, run in zip(called, runs, strict=True) if run.settings}
    for name, run in zip(called, runs, strict=True):
        if not run.settings and name in siblings:
            run.variant, run.suffix = siblings[name].variant, siblings[name].suffix
    _tell_sources_apart(known)


def _is_condition(key: str) -> bool:
    return "." in key and Role.CONDITION in roles(key) and Role.CONTENDER not in roles(key)


def _grouped(runs: Sequence[Naming], by: Callable[[Naming], Hashable]) -> list[list[Naming]]:
    groups: dict[Hashable, list[Naming]] = {}
    for run in runs:
        groups.setdefault(by(run), []).append(run)
    return list(groups.values())


def _share_variants(runs: Sequence[Naming]) -> None:
    """A later command may sweep a key on some tasks or arms only. Its values then name the others' runs too."""
    cells = _grouped(runs, lambda run: run.fingerprint)
    variants = [{k: v for run in reversed(cell) for k, v in run.variant.items()} for cell in cells]
    shared: list[dict[str, str]] = [{} for _ in cells]
    for key in dict.fromkeys(key for run in runs for key in run.variant):
        meanings = [_meaning(cell[0], key) for cell in cells]
        labels: dict[Hashable, dict[str, None]] = {}
        for meaning, variant in zip(meanings, variants, strict=True):
            if meaning and key in variant:
                labels.setdefault(meaning, {})[variant[key]] = None
        for cell, meaning, variant, names in zip(cells, meanings, variants, shared, strict=True):
            known = list(labels.get(meaning, ()))
            # 0.01 and 1e-2 are one value, but two options of a config group may differ elsewhere.
            if len(known) == 1 or (known and key in cell[0].settings):
                names[key] = known[0]
            elif key in variant:
                names[key] = variant[key]
    for cell, names in zip(cells, shared, strict=True):
        for run in cell:
            run.variant = names


def _meaning(run: Naming, key: str) -> tuple[str, str] | None:
    """What the run has under `key`, and who shares a label for that: the arms of a task, or the tasks of an arm."""
    under = {
        name: value
        for name, value in run.settings.items()
        # The first behaviour may have its own, and then only the others show what was swept.
        if any(f"{form}.".startswith(f"{key}.") for form in (name, shared_key(name)))
    }
    return (run.task if _is_condition(key) else run.arm, json.dumps(under, sort_keys=True)) if under else None


def _tell_settings_apart(runs: Sequence[Naming], by: Callable[[Naming], Hashable], ignored: Role) -> None:
    """Runs that were started one by one can share a name and not their settings. Those join the name."""
    for group in _grouped(runs, by):
        settings = {run.fingerprint: _without_repeats(run.settings) for run in group}
        keys = differing_keys(list(settings.values()))
        classes = tuple(key.removesuffix("_target_") for key in keys if key.endswith("._target_"))
        # Where the classes differ, their options need no mention.
        keys = [key for key in keys if key.endswith("._target_") or not key.startswith(classes)]
        keys = [key for key in keys if key != "seed" and not roles(key) & ignored]
        for run in group:
            own = settings[run.fingerprint]
            shown = (key for key in keys if key in own or shared_key(key) == key)
            more = "".join(f" {short_key(key.removesuffix('._target_'))}={own.get(key)}" for key in shown)
            run.suffix += more.replace("visenc.encoders.", "")


def _without_repeats(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With the names of the behaviours, and only those of their settings that differ from the first one's."""
    names = sorted({key.split(".")[1] for key in settings if shared_key(key) != key})
    kept = {
        key: value
        for key, value in settings.items()
        if shared_key(key) == key or value != settings.get(shared_key(key))
    }
    return kept | {"behaviors": "+".join(names)} if names else kept


def _tell_sources_apart(runs: Sequence[Naming]) -> None:
    """A class or a file that changed between runs joins their names, as in `camera encoder@1a2b3c4d`."""
    for group in _grouped(runs, lambda run: run.contender):
        for key in dict.fromkeys(key for run in group for key in run.sources):
            _tell_source_apart(group, key)


def _tell_source_apart(runs: Sequence[Naming], key: str) -> None:
    for users in _grouped(runs, lambda run: str(run.settings.get(key))):  # each task may have its own file
        if any_differ(run.sources.get(key) for run in users if run.finished):
            for run in users:
                run.suffix += (
                    f" {short_key(key.removesuffix('._target_'))}@{short_digest(run.sources.get(key))}"
                )


def short_digest(digest: str | None) -> str:
    """Without the Python version."""
    return "+".join(part.rpartition(":")[2] for part in digest.split("+")) if digest else "unrecorded"
