"""From overrides to the list of runs that a study is made of."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from visenc.errors import VisencError, suggest
from visenc.experiments.configuration.composer import Composer
from visenc.experiments.runs.budgets import budgets, with_budgets
from visenc.experiments.runs.config import RunConfig, check_init_layers
from visenc.experiments.runs.damage import UnreadableError
from visenc.experiments.runs.files import folder_name
from visenc.experiments.runs.folder import RunFolder, find_runs
from visenc.experiments.runs.identity import Role, roles
from visenc.experiments.studies.config import MAX_RUNS, StudyConfig
from visenc.experiments.studies.location import default_folder, earlier_folders, extended_folder
from visenc.experiments.studies.manifest import Budgets, as_extended, describes, read_manifest
from visenc.experiments.studies.naming import short_key
from visenc.settings import parse

Axes = dict[str, list[str]]  # for each key, the overrides that it takes in turn
Combination = tuple[tuple[str, ...], dict[str, str]]  # overrides, and the values of the swept keys

# These have a place of their own in a run's name, or say nothing about the run.
_NOT_A_VARIANT = ("env", "arm", "seed")
_STUDY_WIDE = ("hydra", "study", "study_dir", "run_dir")


@dataclass(frozen=True)
class Cell:
    """One contender on one task. Its runs differ only in their seed."""

    overrides: tuple[str, ...]
    config: RunConfig
    earlier: tuple[Budgets, ...] = ()  # in an extended study, the budgets that its runs get first
    tuned_under: Budgets | None = None  # those of its tuning trials, if they were smaller

    def place(self) -> Path:
        """The folder of its runs, relative to the study's."""
        config = self.config
        variant = ",".join(f"{short_key(key)}={value}" for key, value in config.variant.items())
        name = f"{config.arm.name},{variant}" if variant else config.arm.name
        # Where cleaning or shortening changed the name, two cells could otherwise share it.
        unique = name if folder_name(name) == name else f"{folder_name(name)}-{config.fingerprint()}"
        return Path(folder_name(config.env.name), unique)


@dataclass(frozen=True)
class Plan:
    """A study before it runs: each of its `cells` is trained with each of its `seeds`."""

    composer: Composer
    base: DictConfig  # the first cell as Hydra composed it, for the settings of the launcher
    study: StudyConfig
    folder: Path
    cells: tuple[Cell, ...]
    seeds: tuple[int, ...]
    notes: tuple[str, ...] = ()  # on whatever was asked for and makes no run of its own
    extend: bool = False
    adds_seeds: bool = False  # in rounds, of which `seeds` are the first

    def runs(self) -> list[RunConfig]:
        """Seed by seed, so that a study that is stopped early is still balanced.

        A run that is in the folder already is found by its settings, wherever it lies and whatever it was called.
        """
        existing, listed = stored_runs(self.folder), read_manifest(self.folder).get("runs", {})
        siblings = {}
        for (fingerprint, _), folder in existing.items():
            entry = listed.get(folder.path.relative_to(self.folder).as_posix())
            if entry and (config := folder.sound_config()) and describes(entry, as_extended(entry, config)):
                siblings[fingerprint] = folder.path.parent, entry["variant"]
        marks = [[stage.fingerprint() for stage in reversed(self.stages(cell.config))] for cell in self.cells]
        runs, planned = [], {fingerprint for own in marks for fingerprint in own}
        for seed, (cell, fingerprints) in itertools.product(self.seeds, zip(self.cells, marks, strict=True)):
            # A narrower sweep must not cost a contender the name that tells it from the others.
            home, variant = next(
                filter(None, map(siblings.get, fingerprints)), (self.folder / cell.place(), {})
            )
            found = next((existing[each, seed] for each in fingerprints if (each, seed) in existing), None)
            path = found.path if found else _free_place(home, cell.config, seed, planned)
            own = {"seed": seed, "run_dir": str(path), "variant": variant | cell.config.variant}
            run = parse(RunConfig, cell.config.model_dump() | own)
            # One clip of each contender is enough.
            runs.append(run.model_copy(update={"clip": run.clip and seed == self.seeds[0]}))
        for run in map(self.next_stage, runs):
            with suppress(UnreadableError):  # that concerns this run alone
                RunFolder.of(run).check(run, restoring=True)
        return runs

    @cached_property
    def extended(self) -> dict[str, tuple[Budgets, ...]]:
        """The earlier budgets of the cells that have any, by fingerprint."""
        return {cell.config.fingerprint(): cell.earlier for cell in self.cells if cell.earlier}

    def stages(self, run: RunConfig) -> list[RunConfig]:
        """`run` under each of the budgets that it gets in turn. Each stage after the first extends the one before."""
        if not (earlier := self.extended and self.extended.get(run.fingerprint())):
            return [run]
        stages = [with_budgets(run, each).model_copy(update={"clip": False}) for each in earlier] + [run]
        return [stages[0], *(stage.model_copy(update={"extend": True}) for stage in stages[1:])]

    def next_stage(self, run: RunConfig) -> RunConfig:
        """The first of its `stages` that `run` has not finished, or else the last."""
        *earlier, last = self.stages(run)
        if not earlier:
            return last
        folder, number = RunFolder(Path(run.run_dir or "")), 0
        with suppress(VisencError):  # whoever opens it next says what is wrong
            stored, result = folder.sound_config(), folder.sound_result() or {}
            reached = [
                budgets(stage) == budgets(stored)
                if stored
                else stage.fingerprint() == result.get("fingerprint")
                for stage in (*earlier, last)
            ]
            number = reached.index(True) if any(reached) else 0
            if number < len(earlier):
                number += (folder.check(earlier[number], restoring=True) or {}).get("status") == "finished"
        return (*earlier, last)[number]


def stored_runs(root: Path) -> dict[tuple[str, int], RunFolder]:
    """The runs under `root`, by fingerprint and seed. Of copies, a finished one is taken."""
    found: list[tuple[tuple[bool, bool, int], tuple[str, Any], RunFolder]] = []
    for folder in find_runs(root):
        config, result = folder.sound_config(), None
        with suppress(UnreadableError):
            result = folder.result(config)
        names = {"fingerprint": config.fingerprint(), "seed": config.seed} if config else result or {}
        if "fingerprint" in names:
            finished = bool(result and result["status"] == "finished")
            rank = (finished, folder.path.name == f"seed{names['seed']}", -len(str(folder.path)))
            found.append((rank, (str(names["fingerprint"]), names["seed"]), folder))
    return {identity: folder for _, identity, folder in sorted(found, key=lambda entry: entry[0])}


def _free_place(home: Path, config: RunConfig, seed: int, planned: Set[str]) -> Path:
    """`seedN`, unless something else was moved or copied there. This run with other settings is refused later."""

    def is_free(folder: RunFolder) -> bool:
        if there := folder.sound_config():
            same_name = (there.env.name, there.arm.name, there.seed) == (
                config.env.name,
                config.arm.name,
                seed,
            )
            return same_name and there.fingerprint() not in planned
        return folder.is_run() or folder.is_empty()

    names = itertools.chain([f"seed{seed}"], (f"seed{seed}-{number}" for number in itertools.count(2)))
    return next(home / name for name in names if is_free(RunFolder(home / name)))


def plan_study(composer: Composer, overrides: Sequence[str], use_study: bool) -> Plan:
    """Expand `overrides` into cells. With `use_study`, the `study` section supplies the axes they leave alone."""
    given = read_axes(composer, overrides)
    base = composer.load([values[0] for values in given.values()])
    if not base.hydra.sweeper._target_.endswith(".BasicSweeper"):
        raise VisencError("Only Hydra's basic sweeper is supported. To tune, set study.tuning.trials.")
    study = parse(StudyConfig, composer.plain(base, "study"), "study")
    implied = [f"{key}={values}" for key, values in (base.hydra.sweeper.params or {}).items()]
    if use_study:
        groups = {"env": study.tasks, "arm": study.arms, "encoder": study.encoders}
        implied += [f"{group}={','.join(options)}" for group, options in groups.items() if options]
        implied += study.sweep
    axes = read_axes(composer, implied) | given

    if (adds_seeds := study.seeds == "auto") and ("seed" in axes or not use_study):
        raise VisencError(
            "study.seeds=auto chooses the seeds itself. Use visenc compare, and leave out seed."
        )
    count = study.auto.sizes[0] if isinstance(study.seeds, str) else study.seeds
    seeds = _seeds(axes.pop("seed", None), count if use_study else (base.seed,))
    if math.prod(map(len, axes.values())) * (study.auto.max_seeds if adds_seeds else len(seeds)) > MAX_RUNS:
        raise VisencError(f"This study has more than {MAX_RUNS:,} runs, the limit. Split it.")
    chosen = composer.plain(base, "study_dir") or composer.plain(base, "run_dir")
    folder = Path(str(chosen)) if chosen else default_folder(study.name, given)
    extend = composer.plain(base, "extend") is True
    if not (chosen or folder.exists()):
        folder = extended_folder(study.name, given, extend) or folder
    each = list(_combinations(composer, axes, given, study))
    cells, merged = _cells(composer, each, folder)
    check_init_layers([cell.config for cell in cells])
    notes = (*merged, *_overruled(composer, axes, given, study))
    plan = Plan(composer, base, study, folder, cells, seeds, notes, extend, adds_seeds)
    for earlier in () if chosen or folder.exists() else earlier_folders(study.name, given):
        with suppress(VisencError):  # its runs have other settings
            continued = replace(plan, folder=earlier, cells=_cells(composer, each, earlier)[0])
            if any(RunFolder.of(run).is_run() for run in continued.runs()):
                return continued
    return plan


def with_default_experiment(overrides: Sequence[str]) -> list[str]:
    """`overrides`, after `experiment=quickstart` unless they name an experiment."""
    named = any(override.partition("=")[0].lstrip("+~") == "experiment" for override in overrides)
    return ["experiment=quickstart"] * (not named) + list(overrides)


def read_axes(composer: Composer, overrides: Iterable[str]) -> Axes:
    """Expand each sweep, so that `a=1,2` becomes `{"a": ["a=1", "a=2"]}`. Any other override is an axis of one."""
    axes = {}
    for override in composer.parse(list(overrides)):
        if not override.is_sweep_override():
            axes[override.key_or_group] = [str(override.input_line)]
            continue
        if not override.is_discrete_sweep():
            raise VisencError(f"'{override.input_line}' has no fixed list of values. Write them out: a,b,c.")
        values = dict.fromkeys(itertools.islice(override.sweep_string_iterator(), MAX_RUNS + 1))
        if not values:
            raise VisencError(f"'{override.input_line}' has no values.")
        if len(values) > 1 and _is_study_wide(override.key_or_group):
            raise VisencError(f"'{override.key_or_group}' cannot be swept. For a list, write [a,b].")
        if len(values) > 1 and Role.INCIDENTAL in roles(override.key_or_group.replace("/", ".")):
            raise VisencError(
                f"{override.key_or_group} does not tell runs apart, so it cannot be swept. Use one study_dir for each."
            )
        axes[override.key_or_group] = [f"{override.get_key_element()}={value}" for value in values]
    return axes


def _is_study_wide(key: str) -> bool:
    return key.replace("/", ".").partition(".")[0] in _STUDY_WIDE


def _value(override: str) -> str:
    return override.partition("=")[2]


def _seeds(given: list[str] | None, configured: int | tuple[int, ...]) -> tuple[int, ...]:
    if given is None:
        many = range(min(configured, MAX_RUNS + 1)) if isinstance(configured, int) else configured
        return tuple(dict.fromkeys(many))
    if not all(_value(override).isdecimal() for override in given):
        raise VisencError(f"seed takes whole numbers from 0 up, got {', '.join(map(_value, given))}.")
    return tuple(dict.fromkeys(int(_value(override)) for override in given))


def _combinations(composer: Composer, axes: Axes, given: Axes, study: StudyConfig) -> Iterator[Combination]:
    """Of each arm on each task."""
    for group, names in (("arm", study.per_arm), ("encoder", study.per_encoder)):
        for name in names:
            if name not in (known := composer.options(group)):
                raise VisencError(f"study.per_{group}: there is no {group} '{name}'. {suggest(name, known)}")
    tasks = [*composer.options("env"), *(f"arena/{name}" for name in composer.options("env/arena"))]
    tasks += map(_value, axes.get("env", ()))
    for name in study.per_task:
        if name not in tasks:
            raise VisencError(f"study.per_task: there is no task '{name}'. {suggest(name, tasks)}")
    for arm, task in itertools.product(axes.get("arm", [None]), axes.get("env", [None])):
        own = axes
        if task:
            own = own | read_axes(composer, study.per_task.get(_value(task), ()))
            own |= {key: axes[key] for key in given if key in axes} | {"env": [task]}
        if arm:
            own = own | read_axes(composer, study.per_arm.get(_value(arm), ())) | {"arm": [arm]}
        for chosen in _choices(own):
            more = read_axes(composer, study.per_encoder.get(_value(chosen.get("encoder", "")), ()))
            swept = [key for key, values in (own | more).items() if len(values) > 1]
            for overrides in (chosen | each for each in _choices(more)):
                labels = {key: _label(composer, overrides[key]) for key in swept if key not in _NOT_A_VARIANT}
                yield tuple(overrides.values()), labels


def _choices(axes: Axes) -> Iterator[dict[str, str]]:
    """Each way to take one override for every key."""
    return (dict(zip(axes, overrides, strict=True)) for overrides in itertools.product(*axes.values()))


def _overruled(composer: Composer, axes: Axes, given: Axes, study: StudyConfig) -> Iterator[str]:
    """A note for each setting that another takes the place of."""
    experiments = given.get("experiment", [])
    if len(experiments) > 1:
        first, *others = (composer.plain(composer.load([choice]), "study") for choice in experiments)
        for choice, section in zip(experiments[1:], others, strict=True):
            if section != first:
                yield f"The study section of {choice} is ignored: that of {experiments[0]} counts."
    sections = (("per_arm", "arm", study.per_arm), ("per_encoder", "encoder", study.per_encoder))
    for section, axis, own in sections:
        for name in map(_value, axes.get(axis, ())):
            for key, values in read_axes(composer, own.get(name, ())).items():
                if dropped := " or ".join(value for value in given.get(key, ()) if value not in values):
                    yield f"{name} does not run with {dropped}, since study.{section} sets {key} for it."
    for section, axis, own in (*sections, ("per_task", "env", study.per_task)):
        if own and axis not in axes:
            yield f"study.{section} is ignored, since the study names no {axis}. Add {axis}=... to the command."
        if any("seed" in read_axes(composer, overrides) for overrides in own.values()):
            yield f"seed in study.{section} is ignored: all contenders get the same seeds."


def _label(composer: Composer, override: str) -> str:
    """A swept value as the user meant it, without Hydra's quotes and escapes."""
    value = composer.parse([override])[0].value()
    return value if isinstance(value, str) else _value(override).strip("'\"")


def _with_other_arms(swept: dict[str, str], config: RunConfig) -> dict[str, str]:
    """A run is called after its first behaviour's arm, so the arms that differ from that one join its variant."""
    arms = {f"behaviors.{name}.arm": own.arm.name for name, own in config.behaviors.items()}
    return {key: arm for key, arm in arms.items() if arm != config.arm.name} | swept


def _cells(
    composer: Composer, each: Iterable[Combination], folder: Path
) -> tuple[tuple[Cell, ...], list[str]]:
    """Combinations that are the same run make one cell. Also returns a note on each such case."""
    cells: dict[str, Cell] = {}
    alike: dict[tuple[str, str], dict[str, None]] = {}  # by arm, and by the first of the overrides
    for overrides, swept in each:
        cell = Cell(overrides, composer.run_config(overrides, folder))
        swept = _with_other_arms(swept, cell.config)
        fingerprint = cell.config.fingerprint()
        if twin := cells.get(fingerprint):
            kept, dropped = set(twin.overrides) - set(overrides), set(overrides) - set(twin.overrides)
            if len(kept) == len(dropped) == 1:
                alike.setdefault((cell.config.arm.name, kept.pop()), {}).update(dict.fromkeys(dropped))
            # The keys in which they differ do not describe the run.
            cell, swept = (
                twin,
                dict(item for item in twin.config.variant.items() if item in swept.items()),
            )
        cells[fingerprint] = Cell(
            cell.overrides, cell.config.model_copy(update={"variant": swept, "extend": False})
        )
    notes = [
        f"For {arm}, {' and '.join([first, *others])} give the same runs, which are trained once."
        for (arm, first), others in alike.items()
    ]
    places = [str(cell.place()).casefold() for cell in cells.values()]
    for place in places:
        if places.count(place) > 1:
            raise VisencError(
                f"Two different runs are both called {place}. Give each its own arm.name or env.name."
            )
    return tuple(cells.values()), notes
