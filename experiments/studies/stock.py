"""Takes stock of the runs that a study's folder holds already: what counts, what is mended, and what is refused."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from visenc.errors import VisencError
from visenc.experiments.hardware import resolve_device
from visenc.experiments.runs.builds import build_digest, was_rebuilt
from visenc.experiments.runs.config import RunConfig
from visenc.experiments.runs.damage import DamageError, UnreadableError, set_aside
from visenc.experiments.runs.folder import Result, RunFolder
from visenc.experiments.runs.provenance import hardware
from visenc.experiments.runs.resuming import CURVE_CURE, lacks_curve, other_machine
from visenc.experiments.runs.sources import changed, named, source_digests
from visenc.experiments.studies.launch import runs_here, threads_each
from visenc.experiments.studies.plan import Plan

_Warn = Callable[[str], None]
_MOST_LISTED = 5


@dataclass
class Stock:
    """The planned runs by what is to be done with them. One that a later release wrote is in no list."""

    finished: list[RunConfig] = field(default_factory=list)
    waiting: list[RunConfig] = field(default_factory=list)
    lost: list[RunFolder] = field(
        default_factory=list
    )  # of waiting runs: nothing shows what settings they had

    def mend(self, warn: _Warn) -> None:
        """Put right what training would not. Nothing is deleted."""
        for folder in self.lost:
            warn(f"{folder.path} is kept as {set_aside(folder.path).name}, and its run is trained anew.")
        for run in self.finished:
            RunFolder.of(run).restore_config(run, warn)


def take_stock(plan: Plan, runs: Sequence[RunConfig], warn: _Warn) -> Stock:
    """Writes nothing. Refuses the study if its new runs would not be like those that it has."""
    stock, begun = Stock(), []
    for run in runs:
        folder, result = RunFolder.of(run), None
        try:
            result = folder.check(run, restoring=True)
        except DamageError:
            warn(f"{folder.config_file} is damaged or missing, so nothing shows which run that folder holds.")
            stock.lost.append(folder)
        except UnreadableError as error:
            warn(f"{error} That run is left out.")
            continue
        else:
            if result is None and folder.result_file.exists():
                warn(f"{folder.result_file} is damaged. That run goes on from its last checkpoint.")
        (stock.finished if result and result["status"] == "finished" else stock.waiting).append(run)
        begun += [(run, result)] if result and result["steps"] else []
    _check_sources(plan, runs, begun)
    _check_machine(plan, [(run, result) for run, result in begun if result["status"] == "finished"], warn)
    if older := sum(was_rebuilt(result, build_digest(run.env)) for run, result in begun):
        warn(f"The game has been rebuilt since {older} of these began. To start anew, change study_dir.")
    if late := sum(map(lacks_curve, stock.finished)):
        warn(f"eval.every_steps adds nothing to {late} of the finished runs. {CURVE_CURE} study_dir.")
    return stock


def _check_sources(plan: Plan, runs: Sequence[RunConfig], begun: Sequence[tuple[RunConfig, Result]]) -> None:
    # Of every cell, and before any is built: code that has run may have changed its own lists.
    today = {cell: source_digests(run) for cell, run in {run.fingerprint(): run for run in runs}.items()}
    names: dict[str, None] = {}
    homes: dict[str, None] = {}
    count = 0
    for run, result in begun:
        if result.get("sources") and (keys := changed(result["sources"], today[run.fingerprint()])):
            names |= dict.fromkeys(named(run, keys))
            homes[str(RunFolder.of(run).path.parent)] = None
            count += 1
    if count:
        listed = ", ".join(list(homes)[:_MOST_LISTED]) + " and more" * (len(homes) > _MOST_LISTED)
        raise VisencError(
            f"{' and '.join(names)} changed after {count} of the runs in {plan.folder} began, and new runs would not "
            f"be like them. Nothing was started.\nUndo the change, choose another study_dir, or delete {listed} to "
            "train those anew. 'visenc report' shows the runs as they are."
        )


def _check_machine(plan: Plan, finished: Sequence[tuple[RunConfig, Result]], warn: _Warn) -> None:
    """Under a budget in seconds, the hardware decides the score."""
    timed = [(run, result) for run, result in finished if run.budget.seconds]
    for run, result in timed:
        if asked := other_machine(run, result):
            raise VisencError(
                f"The runs in {plan.folder} had their {run.budget} on {result['hardware']}, through "
                f"{result.get('execution', 'torch')}, so {asked} would be other runs. Choose another study_dir."
            )
    if timed and runs_here(plan):
        run = timed[0][0]
        here = hardware(resolve_device(run.device), threads_each(plan, run))
        if there := sorted({result["hardware"] for _, result in timed} - {here}):
            warn(
                f"Finished runs had their {run.budget} on {' or '.join(there)}, and not on {here}. Seconds on "
                "different hardware give no verdict, so for runs on this one, choose another study_dir."
            )
