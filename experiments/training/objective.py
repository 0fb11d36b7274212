"""PPO's loss on one piece of a minibatch, in two forms that tests hold to the same gradient.

Autograd's form runs anywhere. On the CPU its sixty tiny operations take a third as long as a small network
does, so there the loss's gradient is written out in NumPy.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from visenc.encoders.distribution import HALF_LOG_TWO_PI
from visenc.encoders.policy import PolicyOutput


class Targets(NamedTuple):
    """What the rollout says of each decision."""

    continuous: Tensor
    discrete: Tensor
    log_prob: Tensor
    advantage: Tensor
    value: Tensor


class Weights(NamedTuple):
    epsilon: float
    value: float
    entropy: float
    sample: float  # one over the size of the whole minibatch


class Loss(NamedTuple):
    """`torch.autograd.backward(tensors, gradients)` accumulates the loss's gradient."""

    tensors: list[Tensor]
    gradients: list[Tensor | None]
    terms: Tensor  # [4, rows], for the record: log ratio, surrogate, squared value error, entropy


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, epsilon: float) -> Tensor:
    """The objective to maximise, per sample."""
    ratio = log_ratio.exp()
    return torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)


def autograd_loss(output: PolicyOutput, targets: Targets, weights: Weights) -> Loss:
    log_ratio = output.distribution.log_prob(targets.continuous, targets.discrete) - targets.log_prob
    surrogate = clipped_surrogate(log_ratio, targets.advantage, weights.epsilon)
    value_error = (output.value - targets.value).square()
    entropy = output.distribution.entropy()
    loss = (weights.value * value_error - surrogate - weights.entropy * entropy).sum() * weights.sample
    return Loss([loss], [None], torch.stack([log_ratio, surrogate, value_error, entropy]).detach())


@np.errstate(all="ignore")  # the learner reports numbers that went bad
def direct_loss(output: PolicyOutput, targets: Targets, weights: Weights) -> Loss:
    distribution, (epsilon, value_weight, beta, scale) = output.distribution, weights
    continuous, discrete, old_log_prob, advantage, target = (column.numpy() for column in targets)
    rows = len(advantage)
    terms = np.zeros((4, rows), np.float32)
    log_ratio, surrogate, value_error, entropy = terms
    log_ratio -= old_log_prob
    if gaussian := distribution.spec.continuous > 0:
        log_std = distribution.log_std.numpy(force=True)
        distance = (continuous - distribution.mean.numpy(force=True)) / np.exp(log_std)
        normalizer = log_std.sum() + len(log_std) * HALF_LOG_TWO_PI
        log_ratio -= 0.5 * (distance * distance).sum(1) + normalizer
        entropy += normalizer + 0.5 * len(log_std)
    if branches := distribution.spec.branches:
        log_probs = distribution.log_probs.numpy(force=True)
        chances = np.exp(log_probs)
        chosen = np.arange(rows), discrete.T + np.cumsum([0, *branches[:-1]])[:, None]
        log_ratio += log_probs[chosen].sum(0)
        entropy -= np.einsum("rc,rc->r", chances, log_probs)

    ratio, error = np.exp(log_ratio), output.value.numpy(force=True) - target
    plain, clipped = ratio * advantage, ratio.clip(1 - epsilon, 1 + epsilon) * advantage
    surrogate[:], value_error[:] = np.minimum(plain, clipped), error * error

    d_log_prob = np.where(plain <= clipped, -scale * plain, np.float32(0))
    pairs = [(output.value, 2 * scale * value_weight * error)]
    if gaussian:
        pairs.append((distribution.mean, d_log_prob[:, None] * distance / np.exp(log_std)))
        pairs.append((distribution.log_std, d_log_prob @ (distance * distance - 1) - scale * beta * rows))
    if branches:
        d_log_probs = scale * beta * chances * (log_probs + 1)
        d_log_probs[chosen] += d_log_prob
        pairs.append((distribution.log_probs, d_log_probs))
    tensors, gradients = zip(*pairs, strict=True)
    return Loss(list(tensors), list(map(torch.from_numpy, gradients)), torch.from_numpy(terms))
