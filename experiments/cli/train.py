"""`visenc train`: a Hydra app, with Hydra's own flags."""

import argparse
import io
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import hydra

from visenc.errors import VisencError
from visenc.experiments.cli.compare import run_and_report
from visenc.experiments.configuration.composer import Composer
from visenc.experiments.runs.config import RunConfig, check_init_layers
from visenc.experiments.runs.folder import RunFolder
from visenc.experiments.runs.launcher import own_rank, rank_count, refuse_ranks
from visenc.experiments.runs.resuming import finished_result
from visenc.experiments.runs.shifts import read_shifts, shift_lines
from visenc.experiments.studies.plan import plan_study


def _parser() -> argparse.ArgumentParser:
    """Hydra's flags. Its own parser has a help text that is no string, which Python 3.14 refuses."""
    parser = argparse.ArgumentParser("visenc train", add_help=False)
    add = parser.add_argument
    add("overrides", nargs="*", help="key=value, or with -m key=a,b,c to sweep")
    add("--help", "-h", action="store_true", help="show this help")
    add("--hydra-help", action="store_true", help="show Hydra's help")
    add("--version", action="version", version=f"Hydra {hydra.__version__}", help="show Hydra's version")
    add("--cfg", "-c", choices=["job", "hydra", "all"], help="print the settings, and train nothing")
    add("--resolve", action="store_true", help="with --cfg, resolve interpolations")
    add("--package", "-p", help="with --cfg, print only this section")
    add("--run", "-r", action="store_true", help="train one run, which is the default")
    add("--multirun", "-m", action="store_true", help="train a sweep")
    add("--shell-completion", "-sc", action="store_true", help="with install=SHELL, print Hydra's completion")
    add("--config-path", "-cp", help="not used: see --config-dir")
    add("--config-name", "-cn", help="start from this file in place of config.yaml")
    add("--config-dir", "-cd", help="a folder with your own configs")
    add("--experimental-rerun", help="not used: repeat the command")
    topics = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]
    add("--info", "-i", nargs="?", const="all", choices=topics, help="print how Hydra composes the settings")
    return parser


def main(arguments: list[str]) -> int:
    """Train one run or, with `-m`, a sweep; or answer one of Hydra's own flags."""
    parser = _parser()
    if own_rank():  # under torchrun, rank 0 says what is wrong with them
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            try:
                args = parser.parse_intermixed_args(arguments)
            except SystemExit:
                return 0
    else:
        args = parser.parse_intermixed_args(arguments)
    if _only_prints(args):
        return 0 if own_rank() else _answer(parser, args, arguments)
    if _sweeps(args):
        refuse_ranks("visenc train -m")
    if rank_count() == 1:
        return _answer(parser, args, arguments)

    from visenc.experiments.training.distributed.group import join

    with join().together():
        return _answer(parser, args, arguments)


def _only_prints(args: argparse.Namespace) -> bool:
    return bool(args.help or args.hydra_help or args.cfg or args.info or args.shell_completion)


def _sweeps(args: argparse.Namespace) -> bool:
    return bool(args.multirun or "hydra.mode=MULTIRUN" in args.overrides)


def _answer(parser: argparse.ArgumentParser, args: argparse.Namespace, arguments: list[str]) -> int:
    if args.config_path or args.experimental_rerun:
        raise VisencError("Add your configs with --config-dir, and repeat a command to run it again.")
    composer = Composer(args.config_dir, args.config_name)
    app, name, overrides = composer.hydra, composer.config_name, args.overrides
    with composer.explaining(overrides):
        if args.help:
            app.app_help(name, parser, args)
        elif args.hydra_help:
            app.hydra_help(name, parser, args)
        elif args.cfg:
            app.show_cfg(name, overrides, args.cfg, args.package, args.resolve)
        elif args.info:
            app.show_info(args.info, name, overrides)
        elif args.shell_completion:
            app.shell_completion(name, overrides)
    if _only_prints(args):
        return 0
    if _sweeps(args):
        return run_and_report(plan_study(composer, overrides, use_study=False), ["train", *arguments])
    return _train_one(composer, overrides)


def _print_shifts(config: RunConfig, folder: RunFolder, is_scored: bool) -> None:
    from visenc.experiments.studies.exports import record_shifts

    if not is_scored:
        record_shifts(config, folder.policy_folders(), lambda text: print(f"Warning: {text}"))
    with suppress(VisencError):  # there has been a warning
        first = folder.first_policy_folder()
        for line in shift_lines(read_shifts(first, first.result() or {})):
            print(line)


def _train_one(composer: Composer, overrides: list[str]) -> int:
    for key in (override.key_or_group for override in composer.parse(overrides)):
        if key.partition(".")[0] in ("study", "study_dir"):
            raise VisencError(
                f"{key} belongs to a study. Use visenc compare or train -m, or run_dir for one run."
            )
    config, origin = composer.run_config(overrides), Path.cwd()
    check_init_layers([config])
    folder = RunFolder.of(config)
    earlier = None if own_rank() else finished_result(config, lambda text: print(f"Warning: {text}"))
    if own_rank() or (earlier and rank_count() > 1):  # the other ranks hear from rank 0 that it is finished
        from visenc.experiments.training.run import run

        run(config)
        if own_rank():
            return 0

    from visenc.experiments.runs.progress import Progress, score_text

    def job(_: object) -> VisencError | None:
        from visenc.experiments.studies.exports import run_and_export

        try:
            with chdir(origin):  # whatever hydra.job.chdir says, paths mean what they did when typed
                run_and_export(config, [Progress()])
        except VisencError as error:
            return error  # raised, Hydra would add lines of its own
        return None

    if earlier:
        print(f"This run is already finished: held-out {score_text(earlier['eval'])}.")
    elif error := composer.hydra.run(composer.config_name, job, overrides).return_value:
        raise error
    if config.eval.shifts:
        _print_shifts(config, folder, is_scored=not earlier)
    print(f"Run folder: {folder.path}")
    for part in folder.behavior_folders():
        print(
            f"  curves, score and {'model' if part.model_file.exists() else 'weights'} of a behaviour: {part.path}"
        )
    return 0
