"""Equal tuning: every contender tries the same settings, on worlds and seeds that the study does not use."""

import itertools
import math
from dataclasses import replace
from statistics import fmean

import numpy as np

from visenc.errors import VisencError
from visenc.experiments.runs.budgets import with_budgets
from visenc.experiments.runs.config import RunConfig
from visenc.experiments.runs.files import read_json, write_json
from visenc.experiments.runs.folder import TUNING_FOLDER, RunFolder
from visenc.experiments.runs.identity import shared_key
from visenc.experiments.studies.config import MAX_RUNS, TuningConfig
from visenc.experiments.studies.plan import Axes, Cell, Plan, read_axes, stored_runs
from visenc.experiments.studies.tournament import points_against_references

_FIRST_SEED = 2**30
_POINTS = "points.json"


def _trial_settings(space: Axes, tuning: TuningConfig) -> list[tuple[str, ...]]:
    """Points of the grid, drawn without repeats. More trials keep the earlier ones."""
    if not tuning.trials <= (size := math.prod(map(len, space.values()))) <= MAX_RUNS:
        raise VisencError(
            f"study.tuning.space has {size:,} settings; it needs at least the {tuning.trials} trials "
            f"and at most {MAX_RUNS:,}."
        )
    points = np.random.default_rng(0).permutation(size)[: tuning.trials]
    grid = list(itertools.product(*space.values()))
    return [grid[point] for point in points]


class Tuning:
    """The trials of a plan: train `runs`, then go on with the plan that `winners` gives."""

    def __init__(self, plan: Plan) -> None:
        self._plan, tuning = plan, plan.study.tuning
        space = read_axes(plan.composer, tuning.space)
        fixed = {text.partition("=")[0].lstrip("+") for cell in plan.cells for text in cell.overrides}
        for key in space:
            if not shared_key(key).startswith(("trainer.", "encoder.", "ray_encoder.")):
                raise VisencError(
                    f"study.tuning.space: only trainer and encoder settings can be tuned, not {key}."
                )
            if key in fixed:
                raise VisencError(
                    f"{key} is both set and tuned. Drop it from the command or from study.tuning.space."
                )
        if max(plan.seeds) >= _FIRST_SEED:
            raise VisencError(f"Seeds from {_FIRST_SEED:,} up are kept for tuning trials.")
        self.keys, self.space = list(space), space
        self._stored = stored_runs(plan.folder / TUNING_FOLDER)
        self._seeds = range(_FIRST_SEED, _FIRST_SEED + tuning.seeds)
        points = _trial_settings(space, tuning)
        self._trials = [[self._tried(cell, point) for point in points] for cell in plan.cells]

    def runs(self) -> list[RunConfig]:
        """Every seed of every trial of every cell."""
        runs = (run for own in self._trials for number, t in enumerate(own) for run in self._runs(t, number))
        return list({run.run_dir: run for run in runs}.values())

    def winners(self) -> Plan:
        """The plan with each contender's best trial, by its mean score. Ties go to the earlier trial."""
        cells = []
        for trials in self._trials:
            scores = [self._score(trial, number) for number, trial in enumerate(trials)]
            cells.append(trials[int(np.argmax(scores))])
        return replace(self._plan, cells=tuple(cells))

    def _tried(self, cell: Cell, settings: tuple[str, ...]) -> Cell:
        overrides = (*cell.overrides, *settings)
        try:
            config = self._plan.composer.run_config(overrides, self._plan.folder)
        except VisencError as error:
            raise VisencError(f"study.tuning.space: {error}") from None
        config = config.model_copy(update={"variant": cell.config.variant, "extend": False})
        return replace(cell, overrides=overrides, config=config)

    def _runs(self, trial: Cell, number: int) -> list[RunConfig]:
        config = with_budgets(trial.config, trial.tuned_under) if trial.tuned_under else trial.config
        folder = self._plan.folder / TUNING_FOLDER / trial.place() / f"trial{number}"
        changes = {
            "eval": config.eval.model_copy(update={"split": "validation", "shifts": ()}),
            "variant": {**config.variant, "trial": str(number)},
            "clip": False,
        }
        config, runs = config.model_copy(update=changes), []
        for seed in self._seeds:
            path = folder / f"seed{seed}"
            # A wider or narrower sweep gives the contender's folder another name.
            if not path.exists() and (stored := self._stored.get((config.fingerprint(), seed))):
                path = stored.path
            runs.append(config.model_copy(update={"seed": seed, "run_dir": str(path)}))
        return runs

    def _score(self, trial: Cell, number: int) -> float:
        """A trial that diverged has lost. Any other that did not finish would leave the tuning unequal."""
        scores = []
        for run in self._runs(trial, number):
            result = (folder := RunFolder.of(run)).result() or {}
            if result.get("status") == "finished":
                points = self._points(run) if len(result.get("behaviors", ())) > 1 else None
                scores.append(result["eval"]["return_mean"] if points is None else points)
            elif result.get("diverged"):
                scores.append(-math.inf)
            else:
                raise VisencError(f"The tuning trial in {folder.path} did not finish. Repeat the command.")
        return fmean(scores)

    def _points(self, run: RunConfig) -> float | None:
        """Opposed behaviours are scored against each other, so one's return would reward a weak opponent.

        The points are stored, because a Unity scene would give others each time, and so change the winner.
        """
        path = RunFolder.of(run).path / _POINTS
        if not path.exists():
            write_json(path, {"points": points_against_references(run, self._plan.study.tournament.games)})
        points: float | None = read_json(path)["points"]
        return points
