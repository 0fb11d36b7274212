"""PPO's loss. `fused/heads.py` has its gradient written out, and tests hold the two together."""

from typing import NamedTuple

import torch
from torch import Tensor

from visenc.encoders.policy import PolicyOutput


class Samples(NamedTuple):
    """Columns with one entry per decision."""

    row: Tensor  # of the rollout
    continuous: Tensor
    discrete: Tensor
    allowed: Tensor | None  # None if everything is
    memory: Tensor
    log_prob: Tensor
    advantage: Tensor
    target: Tensor  # of the value
    stream_targets: Tensor  # of the values that aids add

    def take(self, chosen: Tensor) -> "Samples":
        return Samples._make([None if column is None else column.index_select(0, chosen) for column in self])


class Weights(NamedTuple):
    """Those that follow a schedule are tensors in a CUDA graph, which would keep a number for good."""

    epsilon: float | Tensor
    value: float
    entropy: float | Tensor
    sample: float  # one over the size of the whole minibatch


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, epsilon: float | Tensor) -> Tensor:
    """The objective to maximise, per sample."""
    ratio = log_ratio.exp()
    return torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)  # type: ignore[arg-type]


def ppo_loss(output: PolicyOutput, samples: Samples, weights: Weights) -> tuple[Tensor, Tensor]:
    """The sum over the samples, and its terms [4, samples]: log ratio, surrogate, squared value error, entropy."""
    log_ratio = output.distribution.log_prob(samples.continuous, samples.discrete) - samples.log_prob
    surrogate = clipped_surrogate(log_ratio, samples.advantage, weights.epsilon)
    value_error = (output.value - samples.target).square()
    entropy = output.distribution.entropy()
    loss = (weights.value * value_error - surrogate - weights.entropy * entropy).sum()
    return loss, torch.stack([log_ratio, surrogate, value_error, entropy]).detach()
