"""The value outputs that aids add to PPO: one for each reward signal, and a better informed extrinsic one."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from visenc.encoders.layers import dense, swish_layers
from visenc.experiments.envs.interface import Array
from visenc.experiments.training.actor import Actor
from visenc.experiments.training.advantage import advantages
from visenc.experiments.training.aids.interface import Aid, Informed
from visenc.experiments.training.config import PPOConfig
from visenc.experiments.training.rollout import NONE, Rollout
from visenc.experiments.training.transitions import Transitions


class ValueStreams(nn.Module):
    """They read the critic's features, and are worked out after the rollout, so acting knows nothing of them."""

    def __init__(self, aids: Sequence[Aid], width: int) -> None:
        super().__init__()
        self.informed = Informed(aids, width)
        self._signals = [aid for aid in aids if aid.signal]
        self._replaces_extrinsic = self.informed.width > width
        self.count = self._replaces_extrinsic + len(self._signals)
        mixing = swish_layers(self.informed.width, width, 2 * self._replaces_extrinsic)
        self.values = (
            nn.Sequential(mixing, dense(width, self.count, gain=0.1)) if self.count else nn.Identity()
        )

    def forward(self, observations: Mapping[str, Tensor], judged: Tensor) -> Tensor:
        """[B, count]"""
        values: Tensor = self.values(self.informed(observations, judged))
        return values

    def estimate(
        self, actor: Actor, rollout: Rollout, rows: Array, used: Array, config: PPOConfig, extrinsic: Array
    ) -> tuple[Array, Array]:
        """The advantage summed over all rewards [used], and the targets of these outputs [used, count].

        `rows` are the rollout's, with scaled rewards, and `extrinsic` is the advantage by the policy's own value.
        """
        values, rewards = self._read(actor, rollout)
        streams = [(rows["reward"], config.gamma, False)] * self._replaces_extrinsic
        for aid, reward in zip(self._signals, rewards.T, strict=True):
            assert aid.signal
            streams.append((reward, aid.signal.gamma, aid.endless))
        own, found = rows.copy(), []
        for value, (reward, gamma, endless) in zip(values.T, streams, strict=True):
            # An ending has no observation after it, so the last one stands for the future.
            own["value"], own["reward"] = value, reward + endless * (rows["next"] == NONE) * gamma * value
            found.append(advantages(own, used, gamma, config.lambd, config.time_horizon))
        each = np.stack(found, 1)
        return each.sum(1) + (0 if self._replaces_extrinsic else extrinsic), each + values[used]

    @torch.no_grad()
    def _read(self, actor: Actor, rollout: Rollout) -> tuple[Array, Array]:
        """Every row's values and its signals' rewards."""
        pieces = []
        for numbers in np.split(
            np.arange(rollout.size), range(actor.piece_size, rollout.size, actor.piece_size)
        ):
            batch = Transitions(rollout, numbers, actor.policy)
            with actor.autocast():
                judged = actor.policy.judge(batch.observations, batch.column("memory"))
            rewards = [aid.rewards(batch)[:, None] for aid in self._signals]
            pieces.append(torch.cat([self(batch.observations, judged), *rewards], 1))
        both = torch.cat(pieces).cpu().numpy()
        return both[:, : self.count], both[:, self.count :]
