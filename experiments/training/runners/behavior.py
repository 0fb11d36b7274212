"""One behaviour's part in a game: its learner and budget, and frozen copies of its policy for other teams."""

import copy
import time
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from visenc.errors import VisencError
from visenc.experiments.envs.game import BehaviorView
from visenc.experiments.envs.interface import Actions, Array, TimeStep, fresh_arrays
from visenc.experiments.envs.settings import split_name
from visenc.experiments.inference.agents import Episodes
from visenc.experiments.inference.evaluation import PolicyController
from visenc.experiments.training.algorithms.self_play import Pool, Rated
from visenc.experiments.training.algorithms.trainer import Update
from visenc.experiments.training.runners.linked import LinkedRunner
from visenc.experiments.training.setup import Setup


class BehaviorRunner(LinkedRunner):
    """A `GameRunner` steps the game and fills the collector. Once this is `ready`, `iterate_after` learns from that."""

    env: BehaviorView

    def __init__(self, setup: Setup, env: BehaviorView) -> None:
        if wrapping := [aid.name for aid in setup.aids if aid.overrides("wrap")]:
            raise VisencError(
                f"aids.{wrapping[0]} wraps the environment, which several behaviours or teams share. Leave it out."
            )
        self.name = split_name(env.behavior)[0]
        # With one stream of random numbers, the behaviours would explore in step with each other.
        super().__init__(setup, env, setup.config.seed + (zlib.crc32(self.name.encode()) << 31))
        self.collector = self.learner.collector
        self.pool = setup.config.self_play and Pool(setup.config.self_play, setup.actor.policy)
        self._played = (0.0, 0.0)
        self.absent = False  # it stopped appearing, so the run does not wait for it

    @property
    def ready(self) -> bool:
        """Whether its next rollout has been collected."""
        return 0 < self.next_rollout() <= self.collector.complete

    def next_rollout(self) -> int:
        return 0 if self.absent else super().next_rollout()

    def collect(self, steps: int) -> tuple[Array, Episodes]:
        began = time.perf_counter()
        taken = self.collector.take(steps)
        # Charged only now: a budget in seconds that they use up still gets this update.
        self.spent.simulate_seconds += self._played[0]
        self.spent.act_seconds += self._played[1] + time.perf_counter() - began
        return taken

    def iterate_after(self, simulate_seconds: float, act_seconds: float) -> dict[str, Any]:
        """`iterate`, after the game has been played for so long. Under self-play the metrics have the rating."""
        self._played = simulate_seconds, act_seconds
        metrics = self.iterate()
        if self.pool:
            metrics |= {"elo": self.pool.latest.elo, "opponent_steps": self.pool.opponent_steps}
        return metrics

    def start(self, state: Mapping[str, Any] | None = None) -> None:
        super().start(state)
        if state and self.pool:
            self.pool.restore(state["self_play"])

    def state(self) -> dict[str, Any]:
        return super().state() | {"behavior": self.env.behavior, "self_play": self.pool and self.pool.state()}

    def _collect_and_learn(self) -> tuple[int, Episodes, Update]:
        learnt = super()._collect_and_learn()
        self.collector.actor.begin()
        return learnt

    def _start_collecting(self, state: Mapping[str, Any] | None) -> None:
        self.collector.actor.begin()

    def _collecting_state(self) -> None:
        """A resumed game begins new episodes."""


class FrozenTeam:
    """Plays one full name with a copy of `runner`'s policy, still sampling. Nothing is learnt from its steps."""

    def __init__(self, runner: BehaviorRunner, rng: np.random.Generator) -> None:
        self.runner, self._rng = runner, rng
        actor = runner.setup.actor
        self._actor = runner.setup.backend.acting(actor.with_policy(copy.deepcopy(actor.policy)))
        self._controller: PolicyController | None = None
        self.sink = fresh_arrays(actor.policy.sensors)
        self.rated = Rated(0.0)  # under self-play, whoever was drawn last

    @property
    def has_begun(self) -> bool:
        """Whether it can `act`."""
        return self._controller is not None

    def begin(self) -> None:
        """Take over the team's agents, with no memory of earlier episodes."""
        self._controller = PolicyController(self._actor, False, int(self._rng.integers(2**62)))
        self.draw()

    def draw(self) -> None:
        """Take new weights: from the pool under self-play, and otherwise the newest."""
        weights: Mapping[str, Any] = self.runner.setup.actor.policy.state_dict()
        if self.runner.pool:
            self.rated, weights = self.runner.pool.draw(self._rng)
        self._actor.policy.load_state_dict(weights)
        self._actor.begin()

    def act(self, timestep: TimeStep) -> Actions:
        """As a `Controller` does."""
        assert self._controller
        return self._controller.act(timestep)
