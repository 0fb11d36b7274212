"""What the commands do, as Python functions."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visenc.errors import VisencError
from visenc.experiments.configuration.composer import Composer, offer_class
from visenc.experiments.runs.config import RunConfig, check_init_layers
from visenc.experiments.runs.folder import Result, RunFolder
from visenc.experiments.runs.progress import Progress, plain_console
from visenc.experiments.studies.manifest import is_study
from visenc.experiments.studies.plan import plan_study, with_default_experiment
from visenc.text import user_path

if TYPE_CHECKING:
    import pandas as pd


def compose(
    overrides: Sequence[str] = (),
    *,
    config_dir: str | Path | None = None,
    encoder: type | None = None,
    ray_encoder: type | None = None,
) -> RunConfig:
    """The settings of one run, from the same overrides that `visenc train` takes.

    `encoder` and `ray_encoder` take a class of your own, such as one from a notebook cell.
    """
    chosen = _classes_as_options(encoder=encoder, ray_encoder=ray_encoder)
    config = Composer(config_dir).run_config([*_listed(overrides), *chosen])
    check_init_layers([config])
    return config


def train(config: RunConfig | Sequence[str] = (), *, quiet: bool = False) -> Result:
    """Train one run, or resume it, or return it if it is finished. The result also has its `run_dir`."""
    from visenc.experiments.studies.exports import run_and_export

    if not isinstance(config, RunConfig):
        config = compose(config)
    result = run_and_export(config, [] if quiet else [Progress()])
    return {**result, "run_dir": str(RunFolder.of(config).path)}


def pretrain(
    overrides: Sequence[str] = (),
    *,
    config_dir: str | Path | None = None,
    encoder: type | None = None,
    objective: type | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Train an image encoder without rewards, from the overrides that `visenc pretrain` takes, or find it finished.

    `encoder` and `objective` take a class of your own. The result has the `run_dir` to give `encoder=reused`, the
    `held_out_loss` with its `baseline_loss`, the `curve` of both, and any `warnings`.
    """
    from visenc.experiments.configuration.pretraining import pretrain_config
    from visenc.experiments.training.pretraining import run

    console = plain_console()
    console.quiet = quiet
    chosen = _classes_as_options(encoder=encoder, objective=objective)
    folder, outcome = run.pretrain(pretrain_config([*_listed(overrides), *chosen], config_dir), console.print)
    console.print(
        f"Loss on {outcome.held_out_frames:,} held-out frames: {outcome.held_out_loss:.4g}, "
        f"against {outcome.baseline_loss:.4g} without seeing them."
    )
    for warning in outcome.warnings:
        console.print(f"Warning: {warning}", style="yellow")
    return {**outcome.model_dump(mode="json"), "run_dir": str(folder.path)}


def compare(
    overrides: Sequence[str] = (), *, config_dir: str | Path | None = None, quiet: bool = False
) -> Path:
    """Run a study, or what is left of it, and write its report. Returns the study's folder.

    With `extend=true` and a larger budget it continues the study, and with `study.seeds=auto` it adds seeds until
    the verdict is clear.
    """
    from visenc.experiments.reporting.report import write_report
    from visenc.experiments.studies.analysis.study import analyse
    from visenc.experiments.studies.run_study import run_study

    arguments = _listed(overrides)
    plan = plan_study(Composer(config_dir), with_default_experiment(arguments), use_study=True)
    arguments += ["--config-dir", str(config_dir)] * bool(config_dir)
    run_study(plan, shlex.join(["visenc", "compare", *arguments]), quiet)
    if plan.study.dry_run:
        return plan.folder
    study = analyse(plan.folder)
    write_report(study)
    if unfinished := study.unfinished:
        causes = "".join(f"\n{run.title}: {run.status}. {run.cause}" for run in unfinished)
        raise VisencError(
            f"The report in {plan.folder} leaves these runs out. Call again to retry them.{causes}"
        )
    return plan.folder


def export(
    folder: str | Path,
    *,
    contender: str | None = None,
    task: str | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
    engine: str | None = None,
    drop_ignored: bool = False,
    trust: bool = False,
    quiet: bool = False,
) -> list[dict[str, Any]]:
    """Write `policy.onnx` for Unity, if it acts as the trained policy does. `folder` is a run or a study.

    Of a study it takes, for `task` or else for each task, the seed of `contender` that does best on validation
    worlds. Without `contender` that is the leader of the report with the same `include`, `exclude` and `rename`.
    Returns an entry for each model: its path as `model`, its `run_dir` and `warnings`. For a study it also has the
    `task`, `contender` and `seed`, each seed's `validation` score, and the `reason` in words.
    """
    from visenc.experiments.export.engines import engine_named
    from visenc.experiments.export.exporter import export_run
    from visenc.experiments.studies.analysis.selection import Selection
    from visenc.experiments.studies.shipping import choose_runs

    path, selection, console = user_path(folder), Selection.of(include, exclude, rename), plain_console()
    console.quiet = quiet
    engine_named(engine)  # a slip shows before the seeds are played
    chosen: list[dict[str, Any]] = [{"run_dir": str(path), "warnings": []}]
    if is_study(path):
        chosen = [choice.record() for choice in choose_runs(path, contender, task, selection, trust)]
    elif (contender, task, selection) != (None, None, Selection()):
        raise VisencError(f"{path} is not a study, so there is no contender or task to choose.")
    models = []
    for run in chosen:
        if "reason" in run:
            scores = ", ".join(f"seed {seed}: {score:.4g}" for seed, score in run["validation"].items())
            console.print(f"{run['reason']}\nOn validation worlds: {scores}.")
        for policy in RunFolder(Path(run["run_dir"])).policy_folders():
            done = export_run(policy.path, trust, drop_ignored, engine)
            models.append({**run, "model": str(done.path), "warnings": [*run["warnings"], *done.warnings]})
            for warning in models[-1]["warnings"]:
                console.print(f"Warning: {warning}", style="yellow")
            console.print(f"Wrote {done.path}, which acts as the trained policy does.")
    return models


def tournament(players: Sequence[str | Path], *, games: int = 100, trust: bool = False) -> "pd.DataFrame":
    """Let runs of one two-team game play each other, in `games` games on each side. `players` are run folders,
    "random" and "scripted". Returns a row for each against each other, with its shares of the games and its rating."""
    from visenc.experiments.reporting.game_tables import win_rates
    from visenc.experiments.studies.tournament import play_runs

    standings = play_runs([players] if isinstance(players, str | Path) else players, games, trust)
    table = win_rates(standings)
    return table.assign(rating=[standings.rating(name).value for name in table["contender"]])


def _classes_as_options(**classes: type | None) -> list[str]:
    return [f"{group}={offer_class(group, cls)}" for group, cls in classes.items() if cls]


def _listed(overrides: Sequence[str]) -> list[str]:
    return [overrides] if isinstance(overrides, str) else list(overrides)
