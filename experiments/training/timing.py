"""How fast a run would go, from a few seconds of it. Nothing is written."""

import gc
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import psutil
import torch

from visenc.experiments.envs.interface import Env
from visenc.experiments.hardware import keep_freed_memory
from visenc.experiments.runs.config import BudgetConfig, RunConfig
from visenc.experiments.training.aids.teacher import untrained_teacher
from visenc.experiments.training.algorithms.sac import SAC
from visenc.experiments.training.data.rollout import Rollout
from visenc.experiments.training.runners.game import GameRunner
from visenc.experiments.training.runners.make import make_runner
from visenc.experiments.training.runners.runner import Runner
from visenc.experiments.training.setup import Setup, prepare

PHASES = ("simulate", "transfer", "act", "update")
_ENDLESS = BudgetConfig(steps=10**15, seconds=None, flops=None)
_UPLOADS = 10


@dataclass(frozen=True)
class Timing:
    """A run's measured speed and memory."""

    setup: Setup
    agents: int
    step_seconds: dict[str, float]  # by phase
    host_bytes: int  # of this process, once its buffers are full
    game_bytes: int  # of the processes that it started
    other_setups: Sequence[Setup] = ()  # of its further behaviours

    @property
    def steps_per_second(self) -> float:
        """Over all phases."""
        return 1 / sum(self.step_seconds.values())

    def share(self, *phases: str) -> float:
        """Of the time, the part that these `PHASES` take."""
        return sum(self.step_seconds[phase] for phase in phases) * self.steps_per_second

    @property
    def budget_seconds(self) -> float:
        """How long the run's budget would take to spend."""
        budget = self.setup.budget
        if budget.seconds:
            return budget.seconds - budget.before.seconds
        others = sum(setup.budget.steps or 0 for setup in self.other_setups)
        return ((budget.steps or 0) - budget.before.steps + others) / self.steps_per_second


def time_training(config: RunConfig, env: Env, seconds: float) -> Timing:
    """Trains for about `seconds` after a warm-up, in shorter rollouts if whole ones would take longer."""
    keep_freed_memory()
    gc.collect()  # an earlier trial's CUDA graphs must not be dropped during this one
    if untrained_teacher(config):  # timed as if the student took its steps, learning through torch as it will
        alone = config.arm.model_copy(update={"teacher": None})
        config = config.model_copy(update={"arm": alone, "execution": "eager"})
    before = psutil.Process().memory_info().rss
    setup = prepare(config, env)
    at_once = {"buffer_init_steps": 0} if config.trainer.kind == "sac" else {}
    trainer = config.trainer.model_copy(update=at_once)
    endless = config.model_copy(update={"trainer": trainer, "budget": _ENDLESS})
    runner = make_runner(replace(setup, config=endless, budget=setup.budget.with_limit(_ENDLESS)), env)
    runner.start()
    _warm_up(runner, seconds)
    step_seconds = _time_steps([runner], runner.iterate, env, seconds)
    return Timing(setup, env.num_agents, step_seconds, *_memory([setup], before))


def time_game(whole: GameRunner, seconds: float) -> Timing:
    """`time_training` for several behaviours or teams, not yet started. Its steps are those of all that learn."""
    keep_freed_memory()
    before = psutil.Process().memory_info().rss
    runners = list(whole.behaviors.values())
    setups = [runner.setup for runner in runners]
    for runner in runners:
        runner.setup = replace(runner.setup, budget=runner.setup.budget.with_limit(_ENDLESS))
        trainer = runner.setup.config.trainer
        runner.rollout_size = min(max(trainer.batch_size, runner.env.num_agents), trainer.rollout_size)
        if isinstance(sac := runner.learner.trainer, SAC):
            sac.config = sac.config.model_copy(update={"buffer_init_steps": 0})
        if runner.pool and len(runners) > 1:  # short turns, so that every side is timed
            runner.pool.config = runner.pool.config.model_copy(
                update={"team_change": 2 * runner.rollout_size}
            )

    def update_each() -> None:
        waiting = set(runners)
        while any(runner.next_rollout() for runner in waiting) and (learnt := whole.iterate()):
            waiting.discard(learnt[0])

    whole.start()
    update_each()
    step_seconds = _time_steps(runners, update_each, whole.first.env, seconds)
    agents = sum(map(whole.game.num_agents, whole.game.specs))
    return Timing(setups[0], agents, step_seconds, *_memory(setups, before), setups[1:])


def _time_steps(
    runners: Sequence[Runner], iterate: Callable[[], object], env: Env, seconds: float
) -> dict[str, float]:
    """Seconds for each learnt step, by phase. All `runners` are on one clock."""
    spent, decoded = runners[0].spent, env.transfer_seconds
    start, steps = replace(spent), -sum(runner.spent.steps for runner in runners)
    while spent.seconds - start.seconds < seconds:
        iterate()
    steps += sum(runner.spent.steps for runner in runners)
    decoding, acting = env.transfer_seconds - decoded, spent.act_seconds - start.act_seconds
    uploading = min(steps * _upload_seconds(runners[0]), acting)
    simulating = spent.simulate_seconds - start.simulate_seconds - decoding
    updating = spent.update_seconds - start.update_seconds
    totals = (simulating, decoding + uploading, acting - uploading, updating)
    return {phase: total / steps for phase, total in zip(PHASES, totals, strict=True)}


def _memory(setups: Sequence[Setup], before: int) -> tuple[int, int]:
    """Bytes of this process, which had so many `before` it built the `setups`, and of those that it started."""
    process = psutil.Process()
    host_bytes, game_bytes = process.memory_info().rss, 0
    if setups[0].actor.device.type == "cpu":  # buffers take memory only as they are filled
        host_bytes = max(host_bytes, before + sum(setup.memory_bytes for setup in setups))
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            game_bytes += child.memory_info().rss
    return host_bytes, game_bytes


def _warm_up(runner: Runner, seconds: float) -> None:
    """Doubles the rollout from one minibatch, until it is whole or takes a good part of the time."""
    config, spent = runner.setup.config, runner.spent
    # Cloning costs the same after a rollout of any length, and the engine's graphs have one shape.
    if not (config.aids.behavioral_cloning or runner.setup.backend.resident):
        runner.rollout_size = min(max(config.trainer.batch_size, runner.env.num_agents), runner.rollout_size)
    runner.iterate()
    while runner.rollout_size < config.trainer.rollout_size:
        before = spent.seconds
        runner.rollout_size = min(2 * runner.rollout_size, config.trainer.rollout_size)
        runner.iterate()
        if spent.seconds - before > seconds / 4:
            break
    if config.trainer.overlaps:  # a shorter rollout is still waiting
        runner.iterate()
    updates = spent.updates
    while spent.updates - updates < runner.setup.backend.warm_up_updates:
        runner.iterate()


def _upload_seconds(runner: Runner) -> float:
    """For one step's observations. Training counts this as acting, since it does not wait for it."""
    device, count = runner.setup.actor.device, runner.env.num_agents
    if device.type == "cpu" or runner.setup.backend.resident:
        return 0.0
    rollout = Rollout(runner.setup.stored_sensors, runner.learner.collector.rollout.rows.dtype, count, device)
    rollout.reserve(count)
    torch.accelerator.synchronize(device)
    began = time.perf_counter()
    for _ in range(_UPLOADS):
        rollout.size = 0
        rollout.commit(count)
        torch.accelerator.synchronize(device)
    return (time.perf_counter() - began) / (_UPLOADS * count)
