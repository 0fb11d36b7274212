"""Times a run as it is set up, and with one thing changed at a time, and says what that shows."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch

from visenc.errors import VisencError
from visenc.experiments.configuration.composer import Composer
from visenc.experiments.envs.make import make_game
from visenc.experiments.envs.settings import SpeedChange
from visenc.experiments.envs.thinned import Thinned
from visenc.experiments.hardware import limit_threads, resolve_device
from visenc.experiments.inference.environments import open_env
from visenc.experiments.runs.config import RunConfig
from visenc.experiments.studies.plan import read_axes
from visenc.experiments.training.backends.choose import check_execution
from visenc.experiments.training.runners.game import GameRunner
from visenc.experiments.training.sizes import size_text
from visenc.experiments.training.timing import PHASES, Timing, time_game, time_training

MAX_TRIALS = 100
_WORTHWHILE = 1.15  # smaller gains are within the noise of a few seconds

Kind = SpeedChange | Literal["given", "thinned", "device", "overlap"]
_THINNED = "frames of half the side"
_BOTTLENECKS = {
    "simulate": "waiting for the game to simulate and draw",
    "transfer": "decoding observations and moving them to the device",
    "act": "choosing actions",
    "update": "learning",
}


@dataclass(frozen=True)
class Trial:
    """One timed variant of the run. `change` says how it differs from the first."""

    kind: Kind
    change: str
    timing: Timing | None  # None if it cannot run
    fault: str = ""


def run_trials(composer: Composer, overrides: Sequence[str], seconds: float, vary: bool) -> Iterator[Trial]:
    """Time every combination of swept values for `seconds`. With `vary` and no sweep, the changes are chosen here."""
    axes = read_axes(composer, overrides)
    combinations = list(itertools.islice(itertools.product(*axes.values()), MAX_TRIALS + 1))
    if len(combinations) > MAX_TRIALS:
        raise VisencError(f"That makes more than {MAX_TRIALS} trials, the limit. Give fewer values.")
    swept = {text for values in axes.values() if len(values) > 1 for text in values}
    names = [" ".join(text for text in chosen if text in swept) for chosen in combinations]
    config = composer.run_config(combinations[0])
    first = _timed(config, seconds)
    yield Trial("given", names[0] or "as given", first)
    for name, chosen in zip(names[1:], combinations[1:], strict=True):
        yield _trial("given", name, partial(composer.run_config, chosen), seconds)
    if vary and len(combinations) == 1:
        for kind, change in _changes(first, bool(config.arm.teacher)):
            more = [] if change == _THINNED else change.split()
            yield _trial(kind, change, partial(composer.run_config, [*combinations[0], *more]), seconds)


def _trial(kind: Kind, change: str, config: Callable[[], RunConfig], seconds: float) -> Trial:
    try:
        return Trial(kind, change, _timed(config(), seconds, thinned=change == _THINNED))
    except Exception as error:  # such as a GPU out of memory; the other trials still count
        return Trial(kind, change, None, str(error))


def _timed(config: RunConfig, seconds: float, thinned: bool = False) -> Timing:
    check_execution(config, resolve_device(config.device))
    if config.trains_several:
        with limit_threads(config.threads), make_game(config.env, "train", config.seed) as game:
            return time_game(GameRunner(config, game), seconds)
    with limit_threads(config.threads), open_env(config.env, "train", config.seed) as env:
        return time_training(config, Thinned(env) if thinned else env, seconds)


def _changes(given: Timing, taught: bool) -> Iterator[tuple[Kind, str]]:
    config, device = given.setup.config, given.setup.actor.device.type
    env, has_camera = config.env, any(s.kind == "image" for s in given.setup.actor.policy.sensors)
    yield from env.speed_changes(has_camera)
    if not env.built_in and has_camera and not (given.setup.aids or config.trains_several):
        yield "thinned", _THINNED
    may_overlap = config.trainer.kind == "ppo" and not (config.trainer.overlaps or given.setup.aids or taught)
    may_overlap &= not config.trains_several
    side_by_side = device == "cuda" or (device == "cpu" and not env.built_in)
    if may_overlap and side_by_side and not given.setup.backend.resident:
        yield "overlap", "trainer.overlap=true"
    if device != "cpu":
        yield "device", "device=cpu execution=auto"
    if torch.cuda.is_available() and device != "cuda":
        yield "device", "device=cuda"
    if device == "cuda" and config.execution != "auto":
        yield "device", "execution=auto"
    if torch.backends.mps.is_available() and device != "mps":
        yield "device", "device=mps"


def advice(trials: Sequence[Trial]) -> list[str]:
    """Sentences on what holds the first trial back, which changes help, and what its budget will take."""
    given = trials[0].timing
    assert given
    slowest = max(PHASES, key=given.share)
    lines = [f"The bottleneck is {_BOTTLENECKS[slowest]}: {given.share(slowest):.0%} of the time."]
    if given.setup.actor.device.type == "cpu" and not any(trial.kind == "device" for trial in trials):
        ceiling = 1 / max(given.share("simulate", "transfer"), 1e-3)
        helps = "cannot help much" if ceiling < 1.5 else "may help"
        lines.append(
            f"A GPU {helps}: even a network that took no time would make it {ceiling:.1f} times as fast."
        )
    questions: dict[Kind, str] = {
        "device": "Another device",
        "players": "Playing in more processes",
        "agents": "Another number of agents",
        "frames": "A smaller frame",
        "thinned": "A network for smaller frames (which would also be quicker to draw and send)",
        "overlap": "Playing during the update",
        "given": "Another of the values given",
    }
    for kind, subject in questions.items():
        timed = [(t.timing.steps_per_second, t.change) for t in trials[1:] if t.kind == kind and t.timing]
        if timed:
            rate, change = max(timed)
            gain = rate / given.steps_per_second
            helps = f"helps: {gain:.1f} times as fast with {change}"
            lines.append(f"{subject} {helps if gain >= _WORTHWHILE else 'does not help'}.")
    if any(t.kind == "agents" and t.timing and t.timing.agents == given.agents for t in trials):
        lines.append("env.num_areas adds no agents to this scene. That takes a Training Area Replicator.")
    return [*lines, _forecast(given)]


def _forecast(timing: Timing) -> str:
    setup, seconds = timing.setup, timing.budget_seconds
    steps = setup.budget.steps or round(seconds * timing.steps_per_second)
    memory = f"{size_text(timing.host_bytes)} of memory"
    if setup.actor.device.type != "cpu":
        memory += f", {size_text(setup.memory_bytes)} on {setup.actor.device}"
    if timing.game_bytes:
        memory += f", and {size_text(timing.game_bytes)} for the game"
    return f"The budget is {steps:,} steps in about {duration_text(seconds)} of training, with {memory}."


def duration_text(seconds: float) -> str:
    """A duration in seconds, minutes or hours, whichever suits it."""
    if seconds < 120:
        return f"{seconds:.3g} seconds"
    return f"{seconds / 60:.3g} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"
