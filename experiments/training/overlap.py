"""Collects the next rollout while the last one is learnt from, so the game never waits for an update.

The policy that acts is then one update behind the one that learns. PPO's ratio corrects for that.
"""

import copy
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from visenc.errors import VisencError
from visenc.experiments.envs.interface import Array, Env
from visenc.experiments.training.actor import Actor
from visenc.experiments.training.agents import Episodes
from visenc.experiments.training.checkpoint import Lent
from visenc.experiments.training.execution import fuse, quickest_actor
from visenc.experiments.training.hardware import limit_threads
from visenc.experiments.training.learner import Learner
from visenc.experiments.training.rollout import Rollout
from visenc.experiments.training.setup import Setup
from visenc.experiments.training.trainer import Update

_BESIDE_CAPTURE = -1  # a priority: torch hands out the same streams again, but from one pool for each


class _Collected(NamedTuple):
    rollout: Rollout  # a copy, which nothing changes
    used: Array
    episodes: Episodes


def make_learner(setup: Setup, env: Env) -> Learner:
    return (OverlappingLearner if setup.config.trainer.overlaps else Learner)(setup, env)


class OverlappingLearner(Learner):
    def __init__(self, setup: Setup, env: Env) -> None:
        super().__init__(setup, env)
        if setup.fused and not setup.fused.runs_beside_other_kernels():
            raise VisencError(
                "trainer.overlap needs numba's OpenMP or TBB threads here. Install them, or add execution=eager."
            )
        self._waiting: _Collected | None = None
        device = setup.actor.device
        # On the acting stream, each decision would queue behind the whole update.
        self._stream = torch.cuda.Stream(device, _BESIDE_CAPTURE) if device.type == "cuda" else None

    def state(self) -> dict[str, Any]:
        state = super().state()
        if self._waiting and state["collector"] is not None:
            rollout, used, episodes = self._waiting
            stored = rollout.state()
            stored["observations"] = {name: Lent(values) for name, values in stored["observations"].items()}
            state["waiting"] = {"rollout": stored, "used": used, "episodes": episodes._asdict()}
        return state

    def start(self, state: Mapping[str, Any] | None = None) -> None:
        super().start(state)
        if state and (waiting := state.get("waiting")):
            rollout = self.collector.rollout.copy()
            rollout.restore(waiting["rollout"])
            self._waiting = _Collected(rollout, waiting["used"], Episodes(**waiting["episodes"]))

    def _acting(self) -> Actor:
        config, actor = self.setup.config, self.setup.actor
        own = Actor(copy.deepcopy(actor.policy), actor.device, actor.piece_size, actor.bfloat16, actor.cache)
        return quickest_actor(config, own, fuse(config, own)[0])

    def _advance(self, progress: float) -> tuple[int, Episodes, Update]:
        spent, learning = self.spent, self.setup.actor
        self.collector.actor.policy.load_state_dict(learning.policy.state_dict())
        rollout, used, episodes = self._waiting or self._collect(self.next_rollout())
        ahead = replace(spent, steps=spent.steps + len(used))
        steps = self.setup.budget.next_rollout(ahead, self.rollout_size)
        masked, threads = self.collector.masked, torch.get_num_threads()
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream(learning.device))

        def learn() -> Update:
            with limit_threads(threads), torch.cuda.stream(self._stream) if self._stream else nullcontext():
                update = self._learn(rollout, used, masked, episodes, progress)
            if self._stream:
                self._stream.synchronize()
            return update

        # The game stays with this thread, which is the one that Ctrl-C reaches.
        with ThreadPoolExecutor(1, "visenc-update") as beside:
            update = beside.submit(learn)
            self._waiting = self._collect(steps) if steps else None
            began = time.perf_counter()
        spent.update_seconds += time.perf_counter() - began
        return len(used), episodes, update.result()

    def _collect(self, steps: int) -> _Collected:
        used, episodes = self.collector.collect(steps, self.spent)
        began = time.perf_counter()
        rollout = self.collector.rollout.copy()
        rollout.rows["fresh"] = False
        self.collector.release(used)
        self.spent.act_seconds += time.perf_counter() - began
        return _Collected(rollout, used, episodes)
