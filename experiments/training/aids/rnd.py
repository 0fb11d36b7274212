"""Random network distillation (Burda et al., 2018), at ML-Agents' scale."""

import numpy as np
from torch import Tensor

from visenc.experiments.training.aids.config import SignalConfig
from visenc.experiments.training.aids.interface import Aid, Workshop
from visenc.experiments.training.aids.networks import Reader
from visenc.experiments.training.transitions import Transitions


class RND(Aid):
    """Pays where one network has not yet learnt to copy a fixed, random one."""

    name, endless = "rnd", True

    def __init__(self, config: SignalConfig, workshop: Workshop) -> None:
        super().__init__()
        self.signal = self._config = config
        self.fixed = Reader(workshop, config.network_settings, "rnd/fixed").requires_grad_(False)
        self.copier = Reader(workshop, config.network_settings, "rnd/copier")
        work = workshop.config.trainer.workload
        self.flops_per_step = (2 * work.rewarded + 4 * work.signal_learnt) * self.copier.flops

    def rewards(self, batch: Transitions) -> Tensor:
        rewards = self._config.strength * self._novelty(batch)
        self.note(reward=rewards)
        return rewards

    def own_loss(self, batch: Transitions, rng: np.random.Generator) -> Tensor:
        self.note(loss=(novelty := self._novelty(batch)))
        return novelty

    def _novelty(self, batch: Transitions) -> Tensor:
        error: Tensor = self.copier(batch.observations, len(batch)) - self.fixed(
            batch.observations, len(batch)
        )
        return error.square().sum(1)
