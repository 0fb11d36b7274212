"""Whether a stored run is the one that a command asks for, beyond its settings."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from visenc.errors import VisencError
from visenc.experiments.runs.budgets import why_not_larger
from visenc.experiments.runs.builds import build_digest, was_rebuilt
from visenc.experiments.runs.config import RunConfig
from visenc.experiments.runs.extending import why_not_extend
from visenc.experiments.runs.extensions import earlier_configs, extended_as
from visenc.experiments.runs.folder import Result, RunFolder, namesakes
from visenc.experiments.runs.launcher import rank_count
from visenc.experiments.runs.provenance import THEN, SessionRecord, history, machine_settings, that_trained
from visenc.experiments.runs.sources import changed, is_first_weights, named, source_digests

CURVE_CURE = "A held-out curve is scored during training. To train anew with it, choose another"


def finished_result(config: RunConfig, warn: Callable[[str], None]) -> Result | None:
    """The run's result, if it is finished. It is refused if other code, data or hardware would give another."""
    folder = RunFolder.of(config)
    result = folder.check(config, restoring=True)
    if config.extend:
        _check_extension(config, folder)
    if not result or result["status"] != "finished":
        return None
    # An extension goes on whatever became of the first weights, so its commands must keep working too.
    is_extended = folder.extensions_file.exists() or bool(extended_as(folder))
    if names := _changed_since(config, result, first_weights=not is_extended):
        raise VisencError(
            f"{folder.path} was trained before {' and '.join(names)} changed. It was left as it is. "
            "Choose another run_dir or delete that folder to train anew, or undo the change to use it."
        )
    for name in _changed_since(config, result) if is_extended else ():
        warn(f"{name} has changed since this run took its weights.")
    if lacks_curve(config):
        warn(f"This run is finished, so eval.every_steps adds nothing to it. {CURVE_CURE} run_dir.")
    folder.restore_config(config, warn)
    if asked := other_machine(config, result):
        raise VisencError(
            f"{folder.path} had its {config.budget} on {result['hardware']}, so {asked} would be another run. "
            "It was left as it is. Choose another run_dir."
        )
    if was_rebuilt(result, build_digest(config.env)):
        warn("The game has been rebuilt since this run. To train on the new build, choose another run_dir.")
    if run := extended_as(folder):
        warn(f"{run.path} has been extended since. This is the run as it was after its {config.budget}.")
    return result


def lacks_curve(config: RunConfig) -> bool:
    """Whether `config` asks for a held-out curve that its finished run was not trained with."""
    if not config.eval.every_steps:
        return False
    folder, asked = RunFolder.of(config), config.eval
    if (stored := folder.sound_config()) is None:
        return not folder.validation_file.exists()
    return (stored.eval.every_steps, stored.eval.curve_episodes) != (asked.every_steps, asked.curve_episodes)


def _check_extension(config: RunConfig, folder: RunFolder) -> None:
    if not (config.run_dir or folder.is_run()):  # a slip in any other setting would train from the start
        stored = [(other, own) for other in namesakes(config) if (own := other.sound_config())]
        reasons = [f"\n{other.path}: {why_not_larger(own, config)}" for other, own in stored]
        raise VisencError(
            f"There is no run to extend under {folder.path.parents[1]}. Repeat the command that trained it, with the "
            f"larger budget, or name its folder with run_dir. For a new run, leave extend=true out."
            f"{min(reasons, key=len, default='')}"
        )
    result = folder.sound_result() or {}
    is_due = result.get("status") == "finished" and folder.awaits_extension(config)
    if is_due and (names := _changed_since(config, result, first_weights=False)):
        raise VisencError(
            f"{folder.path} cannot be extended: it was trained before {' and '.join(names)} changed. It was left "
            "as it is. Undo the change, or start a new run from its weights with init_from."
        )


def extension_hint(config: RunConfig) -> list[str]:
    """For a run that starts from nothing, a line on what `extend=true` did not do, or could have done."""
    if config.extend:
        return ["has nothing to extend, and starts from step 0"]
    return [
        f"starts from step 0; with extend=true it would continue {other.path}"
        for other in ([] if config.run_dir else namesakes(config))
        if not why_not_extend(other, config)
    ][:1]


def check_owner(config: RunConfig, folder: RunFolder, owner: Mapping[str, Any]) -> None:
    """Refuse a checkpoint whose `owner` is another run. Its weights may well fit, and would be scored as this run's."""
    known = [session.get("fingerprint") for session in folder.sessions()]
    known += [each.fingerprint() for each in (config, folder.config(), *earlier_configs(folder))]
    if owner["seed"] != config.seed or owner["fingerprint"] not in known:
        raise VisencError(
            f"The checkpoints in {folder.checkpoints} are those of another run. Move them away to start this one again."
        )


def changes(config: RunConfig, sessions: Sequence[SessionRecord], trains_on: bool) -> Iterator[str]:
    """A warning for each thing that changed between two `sessions`, and that may change the score."""
    for before, after in pairwise(that_trained(sessions, math.inf)):
        when = f"after step {after['from_step']:,} of this run"
        if before.get("build") and after.get("build") not in (None, before["build"]):
            yield f"The game was rebuilt {when}."
        for name in named(config, changed(before.get("sources", {}), after.get("sources", {}))):
            yield f"{name} was changed {when}."
    if config.budget.seconds and trains_on:
        facts = history(sessions, math.inf)
        for mixed in (facts[key] for key in ("hardware", "execution") if THEN in facts[key]):
            yield f"This run's {config.budget} are not all worth the same: {mixed}."


def _changed_since(config: RunConfig, result: Result, first_weights: bool = True) -> list[str]:
    """The user's classes and files that are not what the run with this `result` had."""
    recorded = result.get("sources")
    keys = changed(recorded, source_digests(config)) if recorded else []
    return named(config, [key for key in keys if first_weights or not is_first_weights(key)])


def other_machine(config: RunConfig, result: Result) -> str:
    """Under a budget in seconds, the settings that ask for other hardware or another backend than the run had."""
    if not config.budget.seconds:
        return ""
    had = machine_settings(result["hardware"])
    asked = {"device": config.device.partition(":")[0], "threads": config.threads}
    other = [f"{key}={value}" for key, value in asked.items() if value not in ("auto", None, had[key])]
    other += [f"training on {rank_count()} ranks"] * (rank_count() not in (1, result.get("ranks")))
    stored = RunFolder.of(config).sound_config() or config
    return " ".join(other + [f"execution={config.execution}"] * (config.execution != stored.execution))
