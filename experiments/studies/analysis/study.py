"""A study's results, worked out once for the terminal, the report and notebooks."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from visenc.experiments.inference.scores import caveats
from visenc.experiments.studies.analysis import statistics
from visenc.experiments.studies.analysis.audit import FEWEST_SEEDS, Difference, Finding, audit, differences
from visenc.experiments.studies.analysis.baseline import Baseline, read_baselines
from visenc.experiments.studies.analysis.records import Run, game_cost, read_runs
from visenc.experiments.studies.analysis.scoreboard import Goal, Scoreboard, across_tasks
from visenc.experiments.studies.analysis.standings import Standings, read_standings
from visenc.experiments.studies.analysis.statistics import Estimate, Scores
from visenc.experiments.studies.analysis.verdict import Comparison, compare_pairs, listed, verdict
from visenc.experiments.studies.manifest import read_manifest, read_references, study_flaws
from visenc.experiments.studies.pairings import REFERENCES, Player
from visenc.text import user_path

_SOLVED_COLUMNS = ("solved_share", "solved_share_low", "solved_share_high", "solved_seeds")
_RATING_COLUMNS = ("rating", "rating_low", "rating_high")
_EVIDENCE_EPISODES = 50


@dataclass(frozen=True)
class TaskResults:
    """One task's runs, reference scores, audit and verdict."""

    name: str
    runs: list[Run]  # finished or not
    finished: dict[str, list[Run]]  # by contender; may be empty for some
    board: Scoreboard
    findings: list[Finding]
    differences: list[Difference]
    comparisons: list[Comparison]
    verdict: str
    standings: Standings | None = None  # where the runs train both sides of a game

    @property
    def judged(self) -> Scoreboard:
        """The scores that the verdict rests on: a tournament's ratings, or else the returns."""
        return self.standings.board if self.standings else self.board

    @property
    def measure(self) -> str:
        """What the `judged` scores are."""
        return "rating" if self.standings else "return"

    def judged_runs(self, contender: str) -> list[Run]:
        """The contender's runs that have a `judged` score, in the order of those."""
        runs = self.finished.get(contender, [])
        return [run for run in runs if not self.standings or Player.of(run) in self.standings.ratings]

    @property
    def has_elo(self) -> bool:
        """Whether self-play's rating takes the place of the return in the curves."""
        return any("elo" in run.curve for run in self.runs)

    @property
    def random(self) -> Mapping[str, Any] | None:
        """The random policy's score on the held-out worlds."""
        return self.board.random

    @property
    def goal(self) -> Goal | None:
        """The score at which the task counts as solved."""
        return self.board.goal

    @property
    def fair(self) -> bool:
        """Whether no fairness rule is broken."""
        return all(finding.level != "broken" for finding in self.findings)


@dataclass(frozen=True)
class AcrossTasks:
    """The contenders that can be ranked on several tasks. `left_out` has a sentence on each task or other contender."""

    normalized: Mapping[str, Scores]  # by contender, [tasks, seeds]
    overall: dict[str, Estimate]
    verdict: str
    left_out: list[str]

    def __str__(self) -> str:
        return " ".join([self.verdict, *self.left_out])


@dataclass(frozen=True)
class Study:
    """`summary` has one row per task and contender."""

    folder: Path
    name: str
    commands: list[str]
    runs: list[Run]
    tasks: list[TaskResults]
    summary: pd.DataFrame
    across: AcrossTasks | None  # None for a single task
    baselines: list[Baseline]

    def baselines_of(self, task: TaskResults) -> list[Baseline]:
        """A baseline goes with the task that is named like its behaviour, or else with every task."""
        names = {other.name.casefold() for other in self.tasks} - {task.name.casefold()}
        return [baseline for baseline in self.baselines if baseline.behavior.casefold() not in names]

    @property
    def overall(self) -> dict[str, Estimate]:
        """The normalised return of each contender that is ranked across tasks."""
        return self.across.overall if self.across else {}

    @property
    def report_file(self) -> Path:
        """Where the report's page is written."""
        return self.folder / "report.html"

    @property
    def unfinished(self) -> list[Run]:
        """The runs that have no score."""
        return [run for run in self.runs if run.status not in ("finished", "copy")]

    @property
    def copies(self) -> list[Run]:
        """The folders that hold the same run as another, which counts once."""
        return [run for run in self.runs if run.status == "copy"]


def analyse(folder: str | Path, baselines: Sequence[str | Path] = ()) -> Study:
    """Read the runs in `folder`, audit and compare them. `baselines` are results folders of `mlagents-learn`."""
    folder = user_path(folder)
    runs, manifest = read_runs(folder), read_manifest(folder)
    by_task: dict[str, list[Run]] = {}
    for run in runs:
        by_task.setdefault(run.task, []).append(run)
    flaws = [Finding("Damaged file", "note", text, True) for text in study_flaws(folder)]
    tasks = [_analyse_task(name, own, folder, manifest, flaws) for name, own in by_task.items()]
    summary = pd.DataFrame(row for task in tasks for row in _summary_rows(task))
    # Programs may read the earlier columns by their place.
    summary = summary[sorted(summary.columns, key=lambda c: (c in _RATING_COLUMNS, c in _SOLVED_COLUMNS))]
    across = compare_across(tasks) if len(tasks) > 1 else None
    name = manifest.get("name", folder.absolute().name)
    outside = [baseline for results in baselines for baseline in read_baselines(user_path(results))]
    return Study(folder, name, manifest.get("commands", []), runs, tasks, summary, across, outside)


def _analyse_task(
    name: str, runs: list[Run], folder: Path, manifest: dict[str, Any], flaws: Sequence[Finding]
) -> TaskResults:
    finished: dict[str, list[Run]] = {run.contender: [] for run in runs if run.status != "copy"}
    references: dict[str, Any] = {}
    for run in sorted(runs, key=lambda run: run.seed):
        if run.status == "finished" and run.config:
            finished[run.contender].append(run)
            references = references or read_references(folder, run.config)
    board = _scoreboard(finished, references, manifest.get("threshold"))
    damaged: list[str] = []
    if standings := read_standings(folder, runs, damaged.append):
        board = replace(board, goal=None)  # against an opponent that learns too, training solves nothing
    judged, measure = (standings.board, "rating") if standings else (board, "return")
    findings = audit(runs, judged.random is not None, manifest.get("tuning", {}).get("keys", ()))
    findings += [*flaws, *(Finding("Damaged file", "note", text, True) for text in damaged)]
    if standings:
        findings.append(standings.finding)
    else:
        findings += [Finding("Warning", "note", text) for text in _warnings(board)]
    broken = [finding.text for finding in findings if finding.level == "broken"]
    comparisons = [] if broken else compare_pairs(judged)
    sentences = ["No verdict.", *broken] if broken else [verdict(judged, comparisons, measure)]
    if comparisons:
        sentences += _reservations(runs, comparisons[0].better)
    counts = Counter(run.status for run in runs)
    if copies := counts.pop("copy", 0):
        sentences.append(f"Left out as copies of other runs: {copies}.")
    if missing := counts.total() - counts["finished"]:
        sentences.append(f"{missing} of {counts.total()} runs did not finish.")
    return TaskResults(
        name, runs, finished, board, findings, differences(runs), comparisons, " ".join(sentences), standings
    )


def _scoreboard(
    finished: Mapping[str, Sequence[Run]], references: Mapping[str, Any], threshold: float | None
) -> Scoreboard:
    def scores(measure: str) -> dict[str, Scores]:
        every = {name: np.array([run.score(measure) for run in own]) for name, own in finished.items()}
        return {name: values[~np.isnan(values)] for name, values in every.items()}

    success = scores("success_rate")
    goal = Goal.of(threshold, any(map(len, success.values())))
    random, scripted = references.get("random"), references.get("scripted")
    # Without a random policy, the start of training shows what a run that learns nothing returns.
    starts = [run.curve["return_mean"][0] for own in finished.values() for run in own if run.curve]
    untrained = [float(np.median(known))] if (known := [s for s in starts if math.isfinite(s)]) else []
    return Scoreboard(scores("return_mean"), success, goal, random, scripted, [] if random else untrained)


def _warnings(board: Scoreboard) -> list[str]:
    """What is wrong with the scores that no run's own warnings say."""
    references = [
        f"The {name}: {text}"
        for key, name in REFERENCES.items()
        if (score := getattr(board, key))
        for text in caveats(score)
    ]
    return references + [
        f"{name}: only {len(rates)} of {len(board.returns[name])} seeds report success, and only those count in it."
        for name, rates in board.success.items()
        if len(rates) < len(board.returns[name]) and any(map(len, board.success.values()))
    ]


def _reservations(runs: Sequence[Run], leader: str) -> list[str]:
    """What the scores do not show, and might change the verdict."""
    sentences = []
    if failed := sum(run.contender == leader and run.status == "failed" for run in runs):
        sentences.append(f"Failed runs are in no score, which may flatter {leader}: it has {failed}.")
    warned = dict.fromkeys(
        run.contender for run in runs if run.status == "finished" and run.result["warnings"]
    )
    if warned:
        sentences.append(f"Mind the warnings on {listed(list(warned))}.")
    return sentences


def _summary_rows(task: TaskResults) -> list[dict[str, Any]]:
    rows = []
    for contender, runs in task.finished.items():
        planned = [run for run in task.runs if run.contender == contender and run.status != "copy"]
        row: dict[str, Any] = {"task": task.name, "arm": planned[0].arm, "contender": contender}
        row |= {"seeds": len(runs), "unfinished": len(planned) - len(runs)}
        if runs:
            row |= task.board.columns(contender)
            if task.goal and (traced := [run for run in runs if run.curve]):
                for axis in ("steps", "seconds"):
                    times = np.array([_reached_at(task.goal, run, axis) for run in traced])
                    row[f"{axis}_to_solve"] = statistics.median_time(times)
                row["solved_runs"] = int(np.isfinite(times).sum())
            for key in ("steps", "updates", "train_seconds", "steps_per_second", "flops", "parameters"):
                row[key] = float(np.median([run.result[key] for run in runs]))
            row |= game_cost(runs)
        rows.append(row)
    for arm, name in REFERENCES.items():
        if score := getattr(task.board, arm):
            row = {"task": task.name, "arm": arm, "contender": name, "seeds": 0, "unfinished": 0}
            row |= {"return_iqm": score["return_mean"], "return_mean": score["return_mean"]}
            rows.append({**row, "success_rate": score.get("success_rate", math.nan)})
        elif task.standings and name in task.standings.names:
            rows.append({"task": task.name, "arm": arm, "contender": name, "seeds": 0, "unfinished": 0})
    if standings := task.standings:
        return [
            row | dict(zip(_RATING_COLUMNS, standings.rating(row["contender"]), strict=True)) for row in rows
        ]
    return rows


def _reached_at(goal: Goal, run: Run, axis: str) -> float:
    """When the latest training episodes, 50 at least, first averaged the goal; infinity if never.

    So that a lucky stretch does not count, the goal must also hold for the rest of the run as a whole. Training
    counts only the episodes that end, so where agents may differ or get stuck, the held-out score must agree.
    """
    if {"agents", "cut_off"} & run.result["eval"].keys() and not goal.reached_by(run.score(goal.measure)):
        return math.inf
    curve = run.curve
    values = curve[goal.measure]
    weights = np.where(np.isnan(values), 0, curve["episodes"])
    counts = np.append(0, np.cumsum(weights))
    totals = np.append(0, np.cumsum(np.nan_to_num(values) * weights))
    for end in range(1, len(counts)):
        start = np.searchsorted(counts, counts[end] - _EVIDENCE_EPISODES, "right") - 1
        if start >= 0 and all(
            totals[stop] - totals[start] >= goal.level * (counts[stop] - counts[start]) - 1e-9
            for stop in (end, -1)
        ):
            return float(curve[axis][end - 1])
    return math.inf


def compare_across(tasks: Sequence[TaskResults]) -> AcrossTasks:
    """Takes the tasks that have a verdict, and the contenders that are ranked on all of them."""
    taken = [task for task in tasks if task.comparisons]
    left_out = [f"{task.name} is left out: it has no verdict." for task in tasks if not task.comparisons]
    if len(taken) < 2:
        return AcrossTasks({}, {}, "No verdict: it takes two tasks that have one.", left_out)
    seeds = {}
    for name in dict.fromkeys(name for task in tasks for name in task.finished):
        counts = {task.name: len(task.judged_runs(name)) for task in taken}
        if short := [
            f"{count or 'none'} on {task}" for task, count in counts.items() if count < FEWEST_SEEDS
        ]:
            left_out.append(
                f"{name} is left out: it takes {FEWEST_SEEDS} finished seeds on every task, and has {listed(short)}."
            )
            continue
        seeds[name] = [[run.seed for run in task.judged_runs(name)] for task in taken]
        if (fewest := min(counts.values())) < max(counts.values()):
            left_out.append(f"So that tasks weigh the same, only {fewest} seeds of {name} count on each.")
    if len(seeds) < 2:
        return AcrossTasks(
            {}, {}, "No verdict: it takes two contenders that are ranked on every task.", left_out
        )
    board = across_tasks([task.judged for task in taken], seeds)
    comparisons = compare_pairs(board)
    sentences, leader = [verdict(board, comparisons, "normalised return")], board.ranking[0]
    losses = [
        f"{pair.better} on {task.name}"
        for task in taken
        for pair in task.comparisons
        if pair.clear and pair.worse == leader
    ]
    if losses:
        sentences.append(f"But {leader} is clearly behind {listed(losses)}.")
    if idle := [task.name for task in taken if not any(map(task.judged.learnt, seeds))]:
        sentences.append(
            f"None beat the random policy on {listed(idle)}, so the scale there is mostly noise."
        )
    overall = {name: statistics.estimate(board.sample(name)) for name in seeds}
    return AcrossTasks(board.returns, overall, " ".join(sentences), left_out)
