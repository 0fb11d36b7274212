"""MA-POCA's critic: attention over a group's members gives its value, and each member's counterfactual baseline."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from visenc.encoders.build import seeded
from visenc.encoders.fusion import Fusion
from visenc.encoders.layers import dense, swish_layers, use_channels_last
from visenc.encoders.memory import Sequences
from visenc.encoders.policy import Body, Policy
from visenc.experiments.envs.interface import Array
from visenc.experiments.hardware import upload
from visenc.experiments.runs.config import RunConfig
from visenc.experiments.training.data.groups import GroupSteps
from visenc.experiments.training.data.rollout import NONE

_HEADS = 4
# Of queries, keys and values. At the 512 units of Unity's soccer, full width would be half of all the arithmetic.
MAX_ATTENTION_WIDTH = 128
_INITIAL_GAIN = math.sqrt(0.125)  # ML-Agents'


class Sets(NamedTuple):
    """Who attends to whom, for B rows that lie in J group steps, whose U members are encoded once.

    Token u is member u's observation, and token U + u its observation with its action. The first J sets give the
    steps' values, and have observations only. The next B give the rows' baselines, and have the mates' actions too.
    """

    members: Array  # [U], rows of the rollout
    tokens: Tensor  # [J + B, M], for the largest group's M members
    present: Tensor | None  # bool [J + B, M]; None if every set has M members
    step: Tensor  # [B]: each row's among the J

    @classmethod
    def of(cls, numbers: Array, steps: GroupSteps, device: torch.device) -> "Sets":
        """For the rows with these `numbers`."""
        chosen, step = np.unique(steps.of_row[numbers], return_inverse=True)
        table = steps.members[chosen]
        table = table[:, (table != NONE).any(0)]
        present = table != NONE
        alone = present.cumsum().reshape(table.shape) - 1
        is_mate = steps.place[numbers, None] != np.arange(table.shape[1])
        tokens = np.concatenate([alone, alone[step] + present.sum() * is_mate])
        mask = None if present.all() else upload(np.concatenate([present, present[step]]), device)
        return cls(table[present], upload(tokens, device), mask, upload(step, device))


def _attend(query: Tensor, key: Tensor, value: Tensor, present: Tensor | None) -> Tensor:
    """All are [sets, members, heads, size]. As in ML-Agents, scores are scaled by the width of all heads together."""
    # One key at a time: on the few members of a group, torch's kernels for attention take several times as long.
    scale = (query.shape[2] * query.shape[3]) ** -0.5
    scores = torch.stack([(query * each).sum(3, keepdim=True) for each in key.split(1, 1)]) * scale
    if present is not None:
        scores = scores.masked_fill(~present.T[:, :, None, None, None], -math.inf)
    shares, values = scores.softmax(0), value.split(1, 1)
    mixed: Tensor = shares[0] * values[0]
    for share, each in zip(shares[1:], values[1:], strict=True):
        mixed = torch.addcmul(mixed, share, each)
    return mixed


class GroupCritic(nn.Module):
    """It has encoders of its own, built like the policy's. Groups may have any size, and change it at any step."""

    most_members: Tensor

    def __init__(self, config: RunConfig, policy: Policy) -> None:
        super().__init__()
        network, actions = config.network, policy.actions
        width = network.hidden_units
        self.fusion = Fusion(policy.sensors, config.encoders, width, network.normalize, config.seed, "critic")
        self.fusion.share_frozen_layers(policy.fusion)
        inner = min(width, MAX_ATTENTION_WIDTH)
        self.heads = math.gcd(inner, _HEADS)
        with seeded(config.seed, "group critic"):
            self.with_action = swish_layers(width + actions.continuous + actions.choices, width, 1)
            self.query, self.key, self.value = (dense(width, inner, _INITIAL_GAIN) for _ in range(3))
            self.merge = dense(inner, width, _INITIAL_GAIN)
            self.body = Body(network)
            self.output = dense(self.body.width + 1, 1, gain=0.1)
        self.register_buffer("most_members", torch.ones(()))
        use_channels_last(self)

    def pool(self, observations: Mapping[str, Tensor], actions: Tensor, sets: Sets) -> Tensor:
        """[J + B, hidden_units + 1] from the members' `observations` and `actions` [U, ...].

        The last column is the number of members, from -1 to 1.
        """
        alone = self.fusion(observations, len(actions))
        (count, most), width = sets.tokens.shape, alone.shape[1]
        tokens = layer_norm(torch.cat([alone, self.with_action(torch.cat([alone, actions], 1))]), [width])
        # Tokens are projected before they are dealt into sets, since each is in several.
        places = sets.tokens.flatten()
        projected = (layer(tokens).index_select(0, places) for layer in (self.query, self.key, self.value))
        query, key, value = (each.view(count, most, self.heads, -1) for each in projected)
        mixed = self.merge(
            _attend(query, key, value, sets.present).view(count * most, -1)
        ) + tokens.index_select(0, places)
        mixed = layer_norm(mixed, [width]).view(count, most, width)
        members = mixed.new_full((count, 1), most)
        if sets.present is not None:
            mixed, members = mixed * sets.present[:, :, None], sets.present.sum(1, keepdim=True)
        return torch.cat([mixed.sum(1) / members, 2 * members / self.most_members - 1], 1)

    def read(
        self, pooled: Tensor, memory: Tensor, sequences: Sequences | None = None
    ) -> tuple[Tensor, Tensor]:
        """The estimate [N] for each row of `pooled`, and the memory after it."""
        hidden, memory = self.body(pooled[:, :-1], memory, sequences)
        with torch.autocast(pooled.device.type, enabled=False):
            return self.output(torch.cat([hidden, pooled[:, -1:]], 1).float())[:, 0], memory.float()

    def forward(
        self, pooled: Tensor, step: Tensor, memory: Tensor, sequences: Sequences | None
    ) -> tuple[Tensor, Tensor]:
        """Values and baselines [B]. `memory` [sequences, 2, memory_size] is where each of the two starts from."""
        steps = len(pooled) - len(step)
        if self.body.memory is None:  # so a step's members share its value
            estimates = self.read(pooled, memory)[0]
            return estimates.index_select(0, step), estimates[steps:]
        value = self.read(pooled.index_select(0, step), memory[:, 0], sequences)[0]
        return value, self.read(pooled[steps:], memory[:, 1], sequences)[0]
