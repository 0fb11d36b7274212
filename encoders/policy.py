"""The shared head, and the policy that joins it to an arm's encoders."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from visenc.encoders.build import seeded
from visenc.encoders.config import NetworkConfig
from visenc.encoders.distribution import ActionDistribution
from visenc.encoders.fusion import EncoderConfigs, Fusion, SensorEncoder
from visenc.encoders.layers import dense, swish_layers, use_channels_last
from visenc.encoders.memory import Memory, Sequences
from visenc.encoders.specs import ActionSpec, SensorSpec


class Body(nn.Module):
    """Dense layers, then the optional memory: [B, hidden_units] to [B, width]."""

    def __init__(self, network: NetworkConfig) -> None:
        super().__init__()
        units = network.hidden_units
        self.layers = swish_layers(units, units, network.num_layers)
        self.memory = Memory(units, network.memory_size, network.memory) if network.memory else None
        self.width = self.memory.width if self.memory else units

    def forward(self, features: Tensor, state: Tensor, sequences: Sequences | None) -> tuple[Tensor, Tensor]:
        features = self.layers(features)
        if self.memory is not None:
            features, state = self.memory(features, state, sequences)
        return features, state


class Head(nn.Module):
    """Everything after the encoders. Its shape and first weights do not depend on the sensors."""

    def __init__(self, actions: ActionSpec, network: NetworkConfig) -> None:
        super().__init__()
        self.actions = actions
        self.body = Body(network)
        self.critic_body = None if network.shared_critic else Body(network)
        width = self.body.width
        self.mean = dense(width, actions.continuous, gain=0.2) if actions.continuous else None
        self.log_std = nn.Parameter(torch.zeros(actions.continuous), requires_grad=actions.continuous > 0)
        self.logits = dense(width, actions.choices, gain=0.1) if actions.branches else None
        self.value = dense(width, 1)
        nn.init.xavier_uniform_(self.value.weight)

    def distribution(self, hidden: Tensor, allowed: Tensor | None) -> ActionDistribution:
        absent = hidden.new_empty(hidden.shape[0], 0)
        mean = self.mean(hidden) if self.mean else absent
        logits = self.logits(hidden) if self.logits else absent
        return ActionDistribution.from_outputs(self.actions, mean, self.log_std, logits, allowed)


class PolicyOutput(NamedTuple):
    distribution: ActionDistribution
    value: Tensor  # [B]
    memory: Tensor  # [B, state_size]


class Policy(nn.Module):
    """Encoders, fusion and head. A critic that is not shared has encoders and a body of its own."""

    def __init__(
        self,
        sensors: Sequence[SensorSpec],
        actions: ActionSpec,
        encoders: EncoderConfigs,
        network: NetworkConfig,
        seed: int,
    ) -> None:
        super().__init__()
        self.sensors, self.actions = tuple(sensors), actions
        self.memory_size = network.memory_size if network.memory else 0
        # The critic's memory follows the actor's in one state.
        self.state_size = self.memory_size * (1 if network.shared_critic else 2)

        def fusion(part: str) -> Fusion:
            return Fusion(sensors, encoders, network.hidden_units, network.normalize, seed, part)

        self.fusion = fusion("actor")
        self.critic_fusion = None if network.shared_critic else fusion("critic")
        if self.critic_fusion is not None:
            self.critic_fusion.share_frozen_layers(self.fusion)
        with seeded(seed, "head"):
            self.head = Head(actions, network)
        use_channels_last(self)

    def forward(
        self,
        observations: Mapping[str, Tensor],
        allowed: Tensor | None,
        memory: Tensor,
        sequences: Sequences | None = None,
    ) -> PolicyOutput:
        """`observations` as stored, `allowed` bool [B, choices] or None, `memory` [B, state_size].

        With `sequences`, `memory` has one row per sequence: the state that it starts from.
        """
        rows = memory.shape[0] if sequences is None else sequences.places.shape[0]
        size = self.memory_size
        hidden, state = self.head.body(self.fusion(observations, rows), memory[:, :size], sequences)
        judged = hidden
        if self.critic_fusion is not None and self.head.critic_body is not None:
            features = self.critic_fusion(observations, rows)
            judged, critic_state = self.head.critic_body(features, memory[:, size:], sequences)
            state = torch.cat([state, critic_state], 1)
        device = hidden.device.type
        if not (torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)):
            return self._outputs(hidden, judged, allowed, state)
        # Under autocast the outputs stay float32: bfloat16 log-probabilities are too coarse for a ratio.
        with torch.autocast(device, enabled=False):
            return self._outputs(hidden.float(), judged.float(), allowed, state.float())

    def _outputs(self, hidden: Tensor, judged: Tensor, allowed: Tensor | None, state: Tensor) -> PolicyOutput:
        return PolicyOutput(
            self.head.distribution(hidden, allowed), self.head.value(judged).squeeze(1), state
        )

    def update_normalizers(self, observations: Mapping[str, Tensor], rows: Tensor) -> None:
        for module in self.modules():
            if isinstance(module, SensorEncoder) and module.normalizer is not None:
                module.normalizer.update(observations[module.spec.name][rows])
