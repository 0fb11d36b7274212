"""Runs a study: check everything, tune if asked, run what is not finished, record the references, play tournaments."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from visenc.errors import VisencError
from visenc.experiments.runs.builds import forget_builds
from visenc.experiments.runs.config import RunConfig
from visenc.experiments.runs.folder import TUNING_FOLDER, find_runs
from visenc.experiments.runs.progress import cell_title, plain_console
from visenc.experiments.runs.provenance import backend_name
from visenc.experiments.studies.exports import record_game_costs
from visenc.experiments.studies.launch import launch, runs_here, side_by_side
from visenc.experiments.studies.manifest import check_study_folder, read_manifest, write_manifest
from visenc.experiments.studies.plan import Plan
from visenc.experiments.studies.preflight import check_cells
from visenc.experiments.studies.references import record_references
from visenc.experiments.studies.stock import take_stock
from visenc.experiments.studies.tournament import record_tournaments
from visenc.experiments.studies.tuning import Tuning
from visenc.experiments.training.sizes import size_text
from visenc.experiments.training.stopping import stoppable


def run_study(plan: Plan, command: str, quiet: bool = False) -> None:
    """Train what `plan` still lacks. Nothing is written until every cell has passed its checks, or in a dry run."""
    check_study_folder(plan.folder)
    forget_builds()
    study = plan.study
    facts: dict[str, Any] = {"name": study.name, "threshold": study.threshold}
    for note in plan.notes:
        plain_console(stderr=True).print(f"Note: {note}")
    _warn_of_separate_builds(plan)
    tuning = Tuning(plan) if study.tuning.trials else None
    if tuning:
        trials = {"trials": study.tuning.trials, "seeds": study.tuning.seeds}
        facts["tuning"] = {**trials, "keys": tuning.keys, "space": tuning.space}
    _check_same_tuning(plan.folder, facts.get("tuning", {}))
    if tuning:
        _run_unfinished(plan, tuning.runs(), "tuning trials", command, facts, quiet)
        plan = plan if study.dry_run else tuning.winners()
    runs = plan.runs()
    _run_unfinished(plan, runs, "runs", command, facts, quiet)
    if not study.dry_run:
        try:
            record_references(plan.folder, runs)
        except VisencError as error:  # the runs are in hand, and the audit says what the report lacks
            _warn(f"The random policy was not scored. {error}")
        console = plain_console()
        console.quiet = quiet
        record_tournaments(plan.folder, runs, study.tournament, console.print, _warn)
        record_game_costs(runs)


def _warn_of_separate_builds(plan: Plan) -> None:
    """Only the trained policies show whether one scene can feed them all, which is late to find out."""
    builds: dict[str, set[str | None]] = {}
    for config in (cell.config for cell in plan.cells if cell.config.trains_several):
        builds.setdefault(config.env.name, set()).add(config.env.build_path)
    for task in (task for task, paths in builds.items() if len(paths) > 1):
        _warn(
            f"The contenders on {task} have different builds. If they train both sides of a game, they can only "
            "play each other, and get a verdict, if one of the builds has the sensors of all."
        )


def _check_same_tuning(folder: Path, tuning: Mapping[str, Any]) -> None:
    """Tuned and untuned contenders must not meet. Without a manifest, the trials show whether there was tuning."""
    manifest = read_manifest(folder)
    earlier = manifest.get("tuning", {})
    was_tuned = bool(earlier) if manifest else (folder / TUNING_FOLDER).is_dir()
    same = was_tuned == bool(tuning) and all(tuning.get(key) == value for key, value in earlier.items())
    if not same and find_runs(folder):
        raise VisencError(
            f"{folder} holds runs that were tuned otherwise, or not at all. Repeat their study.tuning settings, or "
            "choose another study_dir."
        )


def _run_unfinished(
    plan: Plan, runs: Sequence[RunConfig], noun: str, command: str, facts: dict[str, Any], quiet: bool
) -> None:
    stock = take_stock(plan, runs, _warn)
    waiting = [_in_wandb_group(run, plan.folder.absolute().name) for run in stock.waiting]
    forecasts = check_cells(waiting, timed=plan.study.dry_run, here=runs_here(plan))
    timed = {run.fingerprint() for run in waiting if run.budget.seconds}
    if len(backends := sorted({backend_name(forecasts[cell].backend) for cell in timed})) > 1:
        _warn(
            f"These run through {' or '.join(backends)}. Seconds through different backends are not one budget, and "
            "give no verdict. To compare them, add execution=eager."
        )

    console = plain_console()
    console.quiet = quiet and not plan.study.dry_run
    console.print(f"{plan.folder}: {len(runs)} {noun}, {len(stock.finished)} finished already", style="bold")
    counts, total = Counter(run.fingerprint() for run in waiting), 0.0
    for fingerprint, run in {run.fingerprint(): run for run in waiting}.items():
        forecast = forecasts[fingerprint]
        each = f", about {_duration(forecast.seconds)} each" if forecast.seconds is not None else ""
        together = ", together" * (forecast.groups and counts[fingerprint] > 1)
        console.print(f"{cell_title(run)}: {counts[fingerprint]} to run{together}{each}")
        console.print("\n".join(f"  {line}" for line in forecast.description))
        total += counts[fingerprint] * (forecast.seconds or 0)
    if plan.study.dry_run:
        needs = [f.memory_bytes * (counts[cell] if f.groups else 1) for cell, f in forecasts.items()]
        memory = side_by_side(plan) * max(needs, default=0)
        console.print(
            f"Dry run: about {_duration(total)} of training one at a time on this machine, and at most "
            f"{size_text(memory)} of memory besides Python's own. Nothing was written."
        )
        return
    stock.mend(_warn)
    for warning in write_manifest(plan.folder, runs, command, **facts):
        _warn(warning)
    with stoppable():  # so that a launcher ends its workers
        launch(plan, waiting, {cell for cell, forecast in forecasts.items() if forecast.groups}, quiet)


def _in_wandb_group(run: RunConfig, group: str) -> RunConfig:
    if run.logger.kind != "wandb" or run.logger.group:
        return run
    return run.model_copy(update={"logger": run.logger.model_copy(update={"group": group})})


def _warn(text: str) -> None:
    plain_console(stderr=True).print(f"Warning: {text}", style="yellow")


def _duration(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
