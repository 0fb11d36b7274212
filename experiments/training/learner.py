"""The training loop's one step, collect then update, and all the state that it depends on."""

import math
import time
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from visenc.errors import VisencError
from visenc.experiments.envs.interface import Env
from visenc.experiments.training.budget import Spent
from visenc.experiments.training.collector import Collector
from visenc.experiments.training.evaluation import summarize
from visenc.experiments.training.ppo import PPO
from visenc.experiments.training.setup import Setup

_RATIO_TOLERANCE = {False: 1e-3, True: 0.25}  # by whether bfloat16 is on


class Learner:
    def __init__(self, setup: Setup, env: Env) -> None:
        self.setup, self.env = setup, env
        self.spent = Spent()
        self.warnings: list[str] = []
        config = setup.config
        self._rng = np.random.default_rng(config.seed)
        self.collector = Collector(env, setup.actor, self._rng, config.trainer.buffer_size)
        self.ppo = PPO(
            setup.actor, config.trainer, config.network.sequence_length, env.reward_scale, self._rng
        )

    def start(self, state: Mapping[str, Any] | None = None) -> None:
        """Begin afresh, or from a checkpoint."""
        if state is not None:
            self.setup.actor.policy.load_state_dict(
                {k: torch.from_numpy(v) for k, v in state["policy"].items()}
            )
            self.ppo.optimizer.restore(state["optimizer"])
            self._rng.bit_generator.state = state["rng"]
            self.spent, self.warnings = Spent(**state["spent"]), list(state["warnings"])
        if state is not None and state["collector"] is not None:
            self.collector.restore(state["collector"])
        else:
            self.collector.start(self.spent.steps)

    def state(self) -> dict[str, Any]:
        return {
            "env_spec": asdict(self.setup.env_spec),
            "policy": self.setup.actor.policy.state_dict(),
            "optimizer": self.ppo.optimizer.state(),
            "rng": self._rng.bit_generator.state,
            "spent": asdict(self.spent),
            "warnings": self.warnings,
            "collector": self.collector.state(),
        }

    def next_rollout(self) -> int:
        return self.setup.budget.next_rollout(self.spent, self.setup.config.trainer.buffer_size)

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
        used, episodes = self.collector.collect(self.next_rollout(), spent)
        began = time.perf_counter()
        update = self.ppo.update(self.collector.rollout, used, self.collector.masked, progress)
        self.collector.release(used)
        tensors = [*actor.policy.parameters(), *actor.policy.buffers()]
        weights = torch.stack([tensor.detach().sum().float() for tensor in tensors]).sum()
        *values, weight_sum = torch.stack([*update.measures.values(), weights]).tolist()
        if not all(map(math.isfinite, [*values, weight_sum])):
            raise FloatingPointError("the loss or the weights hold NaN or infinity")
        measures = dict(zip(update.measures, values, strict=True))
        spent.update_seconds += time.perf_counter() - began
        spent.steps += len(used)
        spent.updates += update.gradient_steps
        spent.episodes += len(episodes.returns)

        stats = self.env.take_stats()
        if measures["first_ratio_error"] > _RATIO_TOLERANCE[actor.bfloat16]:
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
            **measures,
            **update.settings,
            **{f"env/{name}": value for name, value in stats.metrics.items() if math.isfinite(value)},
        }
