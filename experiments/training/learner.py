"""The training loop's one step, collect then update, and all the state that it depends on."""

import math
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from visenc.encoders.fusion import update_normalizers
from visenc.errors import VisencError
from visenc.experiments.envs.interface import Array, Env
from visenc.experiments.training.actor import Actor
from visenc.experiments.training.agents import Episodes
from visenc.experiments.training.aids.interface import Experience
from visenc.experiments.training.budget import Spent
from visenc.experiments.training.checkpoint import load_weights
from visenc.experiments.training.collector import Collector
from visenc.experiments.training.evaluation import summarize
from visenc.experiments.training.execution import quickest_actor
from visenc.experiments.training.hardware import upload
from visenc.experiments.training.rollout import Rollout
from visenc.experiments.training.setup import TRAINERS, Setup
from visenc.experiments.training.trainer import Parts, Update

_RATIO_TOLERANCE = {False: 1e-3, True: 0.25}  # by whether bfloat16 is on


class Learner:
    def __init__(self, setup: Setup, env: Env) -> None:
        self.setup, self.env = setup, env
        self.spent = replace(setup.budget.before)
        self.rollout_size = setup.config.trainer.rollout_size
        self.warnings: list[str] = []
        self._veterans: Array = np.empty(0, np.int64)  # the agents that have ended an episode
        config, actor = setup.config, setup.actor
        self._rng = np.random.default_rng(config.seed)
        for aid in setup.aids:
            env = aid.wrap(env)
        stored = setup.stored_sensors
        self.collector = Collector(env, self._acting(), self._rng, config.trainer.rollout_size, stored)
        # Where acting and learning run side by side, the order in which they draw must not matter.
        self._learning_rng = self._rng.spawn(1)[0] if config.trainer.overlaps else self._rng
        rng, rollout = self._learning_rng, self.collector.rollout
        parts = Parts(config, actor, setup.aids, env.reward_scale, rng, rollout, stored, setup.fused)
        self.trainer = TRAINERS[config.trainer.kind](parts)

    def start(self, state: Mapping[str, Any] | None = None) -> None:
        """Begin afresh, or from a checkpoint."""
        if state is not None:
            load_weights(self.setup.actor.policy, state["policy"])
            self.trainer.restore(state["trainer"])
            for aid in self.setup.aids:
                aid.restore(state["aids"][aid.name])
            self._rng.bit_generator.state = state["rng"]
            self._learning_rng.bit_generator.state = state.get("learning_rng", state["rng"])
            self.spent, self.warnings = Spent(**state["spent"]), list(state["warnings"])
            self._veterans = state["veterans"]
        for aid in self.setup.aids:
            aid.begin(self.env)
        if state is not None and state["collector"] is not None:
            self.collector.restore(state["collector"])
        else:
            self.collector.start(self.spent.steps)

    def state(self) -> dict[str, Any]:
        return {
            "env_spec": asdict(self.setup.env_spec),
            "policy": self.setup.actor.policy.state_dict(),
            "trainer": self.trainer.state(),
            "aids": {aid.name: aid.state() for aid in self.setup.aids},
            "rng": self._rng.bit_generator.state,
            "learning_rng": self._learning_rng.bit_generator.state,
            "spent": asdict(self.spent),
            "warnings": self.warnings,
            "veterans": self._veterans,
            "collector": self.collector.state(),
        }

    def next_rollout(self) -> int:
        return self.setup.budget.next_rollout(self.spent, self.rollout_size)

    def iterate(self) -> dict[str, Any]:
        """One rollout and its update. Returns a row of metrics."""
        try:
            return self._iterate()
        except FloatingPointError as error:
            raise VisencError(
                f"Training diverged after step {self.spent.steps:,}: {error}. Try a lower trainer.learning_rate, "
                "network.normalize=true or smaller rewards."
            ) from None

    def _iterate(self) -> dict[str, Any]:
        spent, actor = self.spent, self.setup.actor
        # For encoders that draw from torch's own generator, such as those with dropout.
        torch_seed = int(self._rng.integers(2**62))
        torch.default_generator.manual_seed(torch_seed)
        if actor.device.type == "cuda":
            torch.cuda.manual_seed_all(torch_seed)

        progress = self.setup.budget.progress(spent)
        steps, episodes, update = self._advance(progress)
        began = time.perf_counter()
        tensors = [*actor.policy.parameters(), *actor.policy.buffers()]
        weights = torch.stack([tensor.detach().sum().float() for tensor in tensors]).sum()
        *values, weight_sum = torch.stack([*update.measures.values(), weights]).tolist()
        if not all(map(math.isfinite, [*values, weight_sum])):
            raise FloatingPointError("the loss or the weights hold NaN or infinity")
        measures = dict(zip(update.measures, values, strict=True))
        spent.update_seconds += time.perf_counter() - began
        spent.steps += steps
        spent.updates += update.gradient_steps
        spent.episodes += len(episodes.returns)
        self._veterans = np.union1d(self._veterans, episodes.agents)

        stats = self.env.take_stats()
        if measures.get("first_ratio_error", 0) > _RATIO_TOLERANCE[actor.bfloat16]:
            stats.warnings.append(
                "The policy gives other probabilities when it learns than when it acted, which biases PPO. "
                "An encoder probably uses BatchNorm or dropout; prefer GroupNorm or LayerNorm."
            )
        self.warnings += [warning for warning in stats.warnings if warning not in self.warnings]
        return {
            **asdict(spent),
            "seconds": spent.seconds,
            "progress": self.setup.budget.progress(spent),
            **summarize(episodes),  # `episodes` is this rollout's count, the weight of its means
            "agents_ended": len(self._veterans),
            **measures,
            **update.settings,
            **{f"env/{name}": value for name, value in stats.metrics.items() if math.isfinite(value)},
        }

    def _acting(self) -> Actor:
        return quickest_actor(self.setup.config, self.setup.actor, self.setup.fused)

    def _advance(self, progress: float) -> tuple[int, Episodes, Update]:
        """Returns the steps that were learnt from, and the episodes that ended among them."""
        collector = self.collector
        used, episodes = collector.collect(self.next_rollout(), self.spent)
        began = time.perf_counter()
        update = self._learn(collector.rollout, used, collector.masked, episodes, progress)
        collector.release(used)
        self.spent.update_seconds += time.perf_counter() - began
        return len(used), episodes, update

    def _learn(
        self, rollout: Rollout, used: Array, masked: bool, episodes: Episodes, progress: float
    ) -> Update:
        trainer, aids = self.trainer, self.setup.aids
        update = trainer.update(rollout, used, masked, progress)
        experience = Experience(
            lambda: trainer.signal_batches(rollout, used),
            self.setup.actor.piece_size,
            episodes,
            self.spent.steps - self.setup.budget.before.steps,
            self.setup.budget.progress(replace(self.spent, steps=self.spent.steps + len(used))),
            self._step_policy,
            self._learning_rng,
        )
        for aid in aids:
            aid.learn(experience)
            update.measures.update(aid.take_measures())
        rows = upload(used, rollout.device)
        for network in (self.setup.actor.policy, *aids):
            update_normalizers(network, rollout.observations, rows)
        return update

    def _step_policy(self, learning_rate: float, objective: str) -> None:
        self.trainer.optimizer.step(learning_rate, objective=objective)
        self.spent.cloning_updates += 1
