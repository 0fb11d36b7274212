"""The behaviours that a run trains: their names, and the overrides that each has for itself."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from hydra.core.override_parser.types import Override

from visenc.errors import VisencError, suggest
from visenc.experiments.configuration.overrides import parse_override, written
from visenc.experiments.envs.settings import split_name
from visenc.experiments.runs.config import ANY_BEHAVIOR, BehaviorConfig, RunConfig
from visenc.experiments.runs.files import folder_name
from visenc.settings import parse
from visenc.targets import locate

SECTIONS = tuple(BehaviorConfig.model_fields)
# A user may add keys to the other sections, such as an aid of their own or an option of their encoder.
CLOSED_SECTIONS = ("trainer", "network", "budget", "self_play")

_CURRICULUM = "aids.curriculum"


def is_own(override: str) -> bool:
    """Whether `override` is about single behaviours, and not about all of them."""
    return key_of(override).partition(".")[0] == "behaviors"


def key_of(override: str) -> str:
    """The dotted key or the config group that `override` sets."""
    return override.partition("=")[0].lstrip("+~")


def from_file(behaviors: Any) -> dict[str, list[str]]:
    """An experiment's `behaviors` section as overrides, by behaviour."""
    if not isinstance(behaviors, Mapping):
        raise VisencError(f"behaviors should be like {{Hider: {{}}, Seeker: {{}}}}, not {behaviors!r:.60}.")
    return {str(name): _as_overrides(str(name), settings) for name, settings in behaviors.items()}


def from_command(overrides: Sequence[str], known: Collection[str]) -> dict[str, list[str]]:
    """By behaviour, `overrides` without `behaviors.NAME.` in front. One that is not `known` must be added with `+`."""
    own: dict[str, list[str]] = {}
    for override in map(parse_override, overrides):
        adds = override.is_add() or override.is_force_add()
        for name, lines in _own(override).items():
            if not (adds or name in known or name in own):
                hint = suggest(name, known) if known else ""
                raise VisencError(
                    f"There is no behaviour '{name}'. To add it, start with a +. {hint}".strip()
                )
            own.setdefault(name, []).extend(lines)
    return own


def _own(override: Override) -> dict[str, list[str]]:
    if override.is_sweep_override():
        raise VisencError(f"'{override.input_line:.200}' is a sweep. Use visenc compare, or train -m.")
    _, name, key = [*override.key_or_group.split(".", 2), "", ""][:3]
    value = override.value()
    if not key:
        if override.is_delete():
            raise VisencError(
                "To leave a behaviour out, say what drives it, as in +env.others.NAME=random. "
                "To train only one, use env.behavior=NAME."
            )
        return from_file({name: value} if name else value)
    if isinstance(value, dict) and not override.is_delete():
        return from_file({name: {key: value}})
    _check_key(name, key)
    # The + in front of `behaviors` adds the behaviour. A key must exist, so that a slip is noticed.
    forced = override.is_force_add() or key.startswith(_CURRICULUM)
    sign = "~" if override.is_delete() else "++" if forced and "." in key else ""
    _, equals, typed = str(override.input_line).partition("=")
    return {name: [f"{sign}{key}{equals}{typed}"]}


def _as_overrides(name: str, settings: Any) -> list[str]:
    if not isinstance(settings, Mapping | None):
        raise VisencError(
            f"behaviors.{name} should be {{}} or hold settings, such as {{arm: camera}}, not {settings!r:.60}."
        )
    for key in settings or ():
        _check_key(name, str(key))
    overrides = []
    for key, value in _leaves(settings or {}):
        sign = "++" if "." in key and key.partition(".")[0] not in CLOSED_SECTIONS else ""
        overrides.append(f"{sign}{key}={'none' if (key, value) == ('self_play', None) else written(value)}")
    return overrides


def _leaves(settings: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        # A curriculum's keys are parameters, whose names may hold dots.
        if isinstance(value, Mapping) and (value or not prefix) and f"{prefix}{key}" != _CURRICULUM:
            if (key, value) == ("self_play", {}):  # on, as in a trainer YAML
                yield key, "default"
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _check_key(name: str, key: str) -> None:
    section = key.partition(".")[0]
    if section in SECTIONS:
        return
    if section in (*RunConfig.model_fields, "mlagents_config", "experiment", "study", "study_dir", "hydra"):
        raise VisencError(
            f"behaviors.{name}.{key}: all behaviours of a run share {section}, so set {key} for the whole run. "
            f"A behaviour has its own {', '.join(SECTIONS)}."
        )
    hint = suggest(section, SECTIONS)
    if not hint.startswith("Did"):
        hint += " A behaviour's name cannot hold a dot."
    raise VisencError(f"behaviors.{name} has no setting '{section}'. {hint}")


def arena_behaviors(task: Mapping[str, Any]) -> list[str]:
    """Those of the arena game with the settings `task`. Unlike a scene's, they are known before it starts."""
    from visenc.experiments.envs.arena.team_task import TeamTask  # which loads numba

    kind, options = locate(task, TeamTask, "env.task")  # type: ignore[type-abstract]
    return list(dict.fromkeys(team.behavior for team in parse(kind, options, "env.task").teams))


def check_names(names: Sequence[str]) -> None:
    """Refuse names that cannot stand side by side, in dotted keys or as folders."""
    folders: dict[str, str] = {}
    for name in names:
        if not name.strip():
            raise VisencError("One of the behaviours has no name.")
        if (short := split_name(name)[0]) != name:
            raise VisencError(f"All teams of a behaviour share its settings. For '{name}', write '{short}'.")
        if "." in name:
            raise VisencError(
                f"The behaviour '{name}' cannot be trained beside others, since a dot in its name would start "
                "another key. Rename it, or train it alone with env.behavior."
            )
        other = folders.setdefault(folder_name(name).casefold(), name) if name != ANY_BEHAVIOR else name
        if other != name:
            raise VisencError(
                f"The behaviours '{other}' and '{name}' would share the folder {folder_name(name)}. Rename one."
            )


def share_out_lessons(behaviors: Mapping[str, dict[str, Any]]) -> None:
    """A parameter has one value for the whole game, so leave its curriculum with the first behaviour that has it."""
    first: dict[str, tuple[str, Any]] = {}
    for name, sections in behaviors.items():
        curriculum = sections["aids"].get("curriculum") if isinstance(sections["aids"], dict) else None
        for parameter, lessons in list(curriculum.items()) if isinstance(curriculum, dict) else ():
            owner, kept = first.setdefault(parameter, (name, lessons))
            if owner == ANY_BEHAVIOR:
                raise VisencError(
                    f"The lessons of '{parameter}' must follow one behaviour. Name it in behaviors."
                )
            if kept != lessons:
                raise VisencError(
                    f"{owner} and {name} have different lessons for '{parameter}', which has one value for the "
                    "whole game. Give its curriculum to one of them."
                )
            if owner != name:
                del sections["aids"]["curriculum"][parameter]


def raise_faults(faults: Mapping[str, VisencError], names: Collection[str]) -> None:
    """Raise the first of `faults`, if any. It names its behaviour, unless all `names` have the same."""
    for name, fault in faults.items():
        if len(faults) == len(names) and len(set(map(str, faults.values()))) == 1:
            raise fault
        raise VisencError(f"Behaviour {name}: {fault}")
