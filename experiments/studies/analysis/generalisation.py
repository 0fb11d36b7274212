"""How far a study's policies carry over: from fixed training levels to unseen ones, and to shifted looks."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from visenc.experiments.envs.arena.config import ArenaConfig
from visenc.experiments.runs.shifts import Shift, in_order
from visenc.experiments.studies.analysis import statistics
from visenc.experiments.studies.analysis.across import compare_across
from visenc.experiments.studies.analysis.conclusion import Conclusion, conclude
from visenc.experiments.studies.analysis.findings import config_of
from visenc.experiments.studies.analysis.records import Run
from visenc.experiments.studies.analysis.statistics import Estimate, Sample, Scores
from visenc.experiments.studies.analysis.task import StudyContext, TaskResults
from visenc.experiments.studies.analysis.verdict import compare_pairs, listed, number, some_of, verdict

_LEVELS = re.compile(r" env\.train_levels=\S+")
_BOTH_SIDES = "These are scores of each run's first behaviour against its own opponents, so they rank nobody."
_MOST_IN_WORDS = 4  # contenders; the tables have them all


def estimates(task: TaskResults, contender: str, measure: str) -> dict[str, Estimate]:
    """The mean over seeds of each score that all the contender's finished runs have, by the name of its column.

    `MEASURE_gap` is the score on the training levels minus the held-out one, taken seed by seed.
    """
    everyone = [run.scores for own in task.finished.values() for run in own]
    own = [run.scores for run in task.finished[contender]]
    found, is_share = {}, measure == "success_rate"
    for key in (key for key in own[0] if key.startswith(measure) and all(key in each for each in own)):
        values, seen = [each[key] for each in own], [each[key] for each in everyone if key in each]
        if key.endswith("_gap"):
            # Another seed may only memorise, but is not expected to do much worse on the levels that it knows.
            widest = 1 if is_share else np.ptp(task.board.known_returns[0])
            value, *ends = statistics.estimate(Sample.of(values, [0, widest, *seen]), statistics.mean)
            found[key] = Estimate(value, *(np.clip(ends, -1, 1).tolist() if is_share else ends))
        else:
            possible = [*task.board.known_returns[0], *seen * (key != measure)]
            sample = Sample.of_shares(values) if is_share else Sample.of(values, possible)
            found[key] = statistics.estimate(sample, statistics.mean)
    return found


class LevelPoint(NamedTuple):
    """One contender after training on so many `levels`. Without a limit on those, it has only an `unseen` score."""

    contender: str
    levels: int | None
    seeds: int
    unseen: Estimate
    train: Estimate | None
    gap: Estimate | None


@dataclass(frozen=True)
class LevelSweep:
    """Tasks that differ only in `env.train_levels`. Each contender's points begin with the fewest levels."""

    name: str
    measure: str
    points: dict[str, list[LevelPoint]]
    notes: list[str]

    @property
    def paragraphs(self) -> list[str]:
        """Each contender's gap with the fewest levels and with the most, then the notes."""
        paragraphs = []
        for name, points in self.points.items():
            fixed = [(p.levels, p.train, p.unseen, p.gap) for p in points if p.levels and p.train and p.gap]
            if not fixed:
                continue
            levels, train, unseen, gap = fixed[0]
            text = (
                f"Trained on {levels:,} level{'s' * (levels > 1)}, {name} has a {word_for(self.measure)} of "
                f"{shown(train.value, self.measure)} there and {shown(unseen.value, self.measure)} on unseen ones: "
                f"a gap of {_gap_text(gap, self.measure)}."
            )
            if len(fixed) > 1:
                text += f" With {fixed[-1][0]:,} levels, the gap is {_gap_text(fixed[-1][3], self.measure)}."
            paragraphs.append(text)
        return paragraphs[:_MOST_IN_WORDS] + _left_out(len(paragraphs)) + self.notes

    def __str__(self) -> str:
        return " ".join(self.paragraphs)


@dataclass(frozen=True)
class ShiftCurves:
    """One task's scores by kind of shift, contender and grade. Grade 0 is the held-out score itself."""

    measure: str
    scores: dict[str, dict[str, dict[float, Estimate]]]
    notes: list[str]

    def __str__(self) -> str:
        kind, by_contender = next(iter(self.scores.items()))
        top, changes = max(map(max, by_contender.values())), []
        scored = [name for name, own in by_contender.items() if top in own]
        highest = sorted(scored, key=lambda name: -by_contender[name][top].value)[:_MOST_IN_WORDS]
        names = [name for name in scored if name in highest]
        for name in names:
            before, after = (shown(by_contender[name][grade].value, self.measure) for grade in (0, top))
            changes.append(
                f"stays at {after} for {name}"
                if before == after
                else f"goes from {before} to {after} for {name}"
            )
        sentences = [f"At grade {top:g} of {looks_of(kind)}, the {word_for(self.measure)} {listed(changes)}."]
        sentences += _left_out(len(scored), ", with no higher score")
        for name in names:
            alone = {
                other: own[name][top].value
                for other, own in self.scores.items()
                if other != "all" and top in own.get(name, ())
            }
            if len(set(alone.values())) > 1 and (lowest := min(alone.values())) < by_contender[name][0].value:
                worst = listed([other for other, value in alone.items() if value == lowest])
                sentences.append(
                    f"Of the single shifts, {name} is lowest under {worst}: {shown(lowest, self.measure)}."
                )
        return " ".join(sentences + self.notes)


@dataclass(frozen=True)
class Generalisation:
    """`shifts` and `on_looks` are by task. The latter's scores, and the `ranking`, are those on unseen looks."""

    levels: list[LevelSweep]
    shifts: dict[str, ShiftCurves]
    on_looks: dict[str, TaskResults]
    ranking: Conclusion | None

    @property
    def sentences(self) -> dict[str, str]:
        """All that it says, each under a title."""
        said = {f"{sweep.name}, training levels against unseen ones": str(sweep) for sweep in self.levels}
        said |= {f"{task}, shifted looks": str(curves) for task, curves in self.shifts.items()}
        return said | ({"Ranked on unseen looks": self.ranking.text} if self.ranking else {})


def generalisation(
    tasks: Sequence[TaskResults], summary: pd.DataFrame, context: StudyContext
) -> Generalisation:
    """Empty where no run has fixed levels or shifted looks. It changes no other verdict."""
    families: dict[str, list[TaskResults]] = {}
    for task in tasks:
        families.setdefault(_LEVELS.sub("", task.name), []).append(task)
    sweeps = [sweep for name, own in families.items() if (sweep := _level_sweep(name, own))]
    shifts = {task.name: curves for task in tasks if (curves := _shift_curves(task))}
    # Where both sides of a game are trained, a return says little about who is stronger.
    taken = [t for t in tasks if t.name in shifts and len(t.finished) > 1 and not t.standings]
    on_looks = {task.name: _on_unseen_looks(task) for task in taken}
    if not (ranked := list(on_looks.values())):
        return Generalisation(sweeps, shifts, on_looks, None)
    across = compare_across(ranked, context) if len(ranked) > 1 else None
    used = dict.fromkeys(
        f"grade{'s' * (len(own) > 1)} {listed([f'{shift.grade:g}' for shift in own])} of {looks_of(own[0].kind)}"
        for own in map(_unseen_shifts, taken)
        if own
    )
    notes = [f"A run's score is its mean over {', or '.join(used)}."] * bool(used)
    notes += across.left_out if across else []
    ranking = replace(conclude(ranked, across, summary, context), cost="", notes=notes)
    return Generalisation(sweeps, shifts, on_looks, ranking)


def shown(value: float, measure: str) -> str:
    """A success rate as a percentage, or a return as a number."""
    return f"{round(value, 2) + 0.0:.0%}" if measure == "success_rate" else number(value)


def word_for(measure: str) -> str:
    """What a sentence calls `success_rate` or `return_mean`."""
    return "success rate" if measure == "success_rate" else "return"


def looks_of(kind: str) -> str:
    """What a sentence calls a kind of shift."""
    return "all looks" if kind == "all" else kind


def _left_out(contenders: int, remark: str = "") -> list[str]:
    rest = contenders - _MOST_IN_WORDS
    return [f"The report's table has {rest} more{remark}."] * (rest > 0)


def _gap_text(gap: Estimate, measure: str) -> str:
    value, low, high = (shown(each, measure).removesuffix("%") for each in gap)
    unit = f" point{'s' * (value.lstrip('-') != '1')}" * (measure == "success_rate")
    return value + unit + ("" if math.isnan(gap.low) else f" (95% interval {low} to {high})")


def _finished(task: TaskResults) -> list[Run]:
    return [run for own in task.finished.values() for run in own]


def _measure(runs: Sequence[Run]) -> str:
    return "success_rate" if all("success_rate" in run.scores for run in runs) else "return_mean"


def _level_sweep(name: str, tasks: Sequence[TaskResults]) -> LevelSweep | None:
    runs = [run for task in tasks for run in _finished(task)]
    if not any("return_mean_gap" in run.scores for run in runs):
        return None
    measure = _measure(runs)
    points: dict[str, list[LevelPoint]] = {}
    for task in tasks:
        for contender, own in ((contender, own) for contender, own in task.finished.items() if own):
            found, levels = estimates(task, contender, measure), config_of(own[0]).env.train_levels
            scores = (found[measure], found.get(f"{measure}_train"), found.get(f"{measure}_gap"))
            # Runs that were started one by one have their levels in their own names.
            series = _LEVELS.sub("", own[0].full_name) if _LEVELS.search(own[0].full_name) else contender
            points.setdefault(series, []).append(LevelPoint(contender, levels, len(own), *scores))
    points = {series: sorted(own, key=lambda p: p.levels or math.inf) for series, own in points.items()}
    envs, notes = [config_of(run).env for run in runs], []
    if any(isinstance(env, ArenaConfig) and env.variation != env.held_out_variation for env in envs):
        notes.append("The held-out worlds have a variation of their own, whose effect is part of the gap.")
    if any(env.level_seed is not None for env in envs):
        notes.append(
            "With env.level_seed all seeds share their levels, so the intervals leave out the luck of those."
        )
    return LevelSweep(name, measure, points, notes + [_BOTH_SIDES] * bool(tasks[0].standings))


def _common_shifts(runs: Sequence[Run]) -> list[Shift]:
    return sorted(set.intersection(*(set(run.shifts) for run in runs)), key=in_order) if runs else []


def _was_trained_on(shift: Shift, run: Run) -> bool:
    env = config_of(run).env
    return isinstance(env, ArenaConfig) and shift.applied(env.variation) == env.variation


def _shift_curves(task: TaskResults) -> ShiftCurves | None:
    runs = _finished(task)
    common = {name: _common_shifts(own) for name, own in task.finished.items() if own}
    if not (every := sorted({shift for own in common.values() for shift in own}, key=in_order)):
        return None
    measure = _measure(runs)
    scores: dict[str, dict[str, dict[float, Estimate]]] = {shift.kind: {} for shift in every}
    for name, shifts in common.items():
        found = estimates(task, name, measure)
        for shift in shifts:
            scores[shift.kind].setdefault(name, {0: found[measure]})[shift.grade] = found[
                f"{measure}_{shift}"
            ]
    notes = []
    if lacking := [name for name, own in common.items() if own != every]:
        notes.append(
            f"Some runs of {some_of(lacking)} lack scores, which visenc evaluate with eval.shifts adds."
        )
    if familiar := [shift for shift in every if _was_trained_on(shift, runs[0])]:
        highest = {shift.kind: f"{looks_of(shift.kind)} up to grade {shift.grade:g}" for shift in familiar}
        notes.append(f"Training varied {listed(list(highest.values()))} too, so those grades are not unseen.")
    return ShiftCurves(measure, scores, notes + [_BOTH_SIDES] * bool(task.standings))


def _unseen_shifts(task: TaskResults) -> list[Shift]:
    """Those of one kind, `all` if possible, that every run has and that go beyond the variation in training."""
    runs = _finished(task)
    unseen = [shift for shift in _common_shifts(runs) if not _was_trained_on(shift, runs[0])]
    return [shift for shift in unseen if shift.kind == unseen[0].kind]


def _on_unseen_looks(task: TaskResults) -> TaskResults:
    """`task` with each run's mean over the unseen grades in place of its held-out score."""
    if not (shifts := _unseen_shifts(task)):
        reason = (
            "No verdict: there is no grade that all runs were scored on, and that goes beyond their training."
        )
        return replace(task, board=replace(task.board, returns={}), comparisons=[], verdict=reason)

    def means(measure: str) -> Mapping[str, Scores]:
        every = {
            name: np.array([np.mean([run.score(f"{measure}_{shift}") for shift in shifts]) for run in own])
            for name, own in task.finished.items()
        }
        return {name: values[~np.isnan(values)] for name, values in every.items()}

    known = task.board.known_returns.tolist()
    board = replace(
        task.board, returns=means("return_mean"), success=means("success_rate"), goal=None, possible=known
    )
    if task.pending or not task.fair:
        return replace(task, board=board)
    comparisons = compare_pairs(board)
    # Without the random policy, whose sentence would advise a larger budget.
    return replace(
        task, board=board, comparisons=comparisons, verdict=verdict(replace(board, random=None), comparisons)
    )
