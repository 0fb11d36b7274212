"""Random-shift augmentation that is sound for PPO.

A ratio between a shifted frame's probability and a clean one's would not be 1 before any update. So the
ratio sees clean frames only, and a separate loss pulls the output for a shifted frame towards the clean one.
"""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from visenc.encoders.distribution import ActionDistribution
from visenc.encoders.policy import PolicyOutput
from visenc.experiments.runs.config import PPOConfig, SACConfig
from visenc.experiments.training.aids.interface import Aid, PolicyPass, RunContext


class Consistency(Aid):
    """As in DrAC, a shift must change neither the policy nor the value."""

    def __init__(self, context: RunContext, config: PPOConfig | SACConfig) -> None:
        super().__init__(context)
        self._actor, self._config = context.actor, config

    def policy_loss(self, policy_pass: PolicyPass) -> Tensor:
        observations = shift_images(policy_pass.observations, self._config.random_shift)
        with self._actor.autocast():
            shifted = self._actor.policy(observations, *policy_pass.arguments)
        clean, weight = policy_pass.output, self._config.consistency_weight
        if self._config.kind != "sac":
            return weight * inconsistency(clean, shifted)
        # SAC has no use for the value output, so it holds steady the features that Q is read from.
        drift: Tensor = (shifted.critic_features - clean.critic_features.detach()).square().mean(1)
        return weight * (divergence(clean.distribution, shifted.distribution) + drift)


def shift_images(observations: Mapping[str, Tensor], pixels: int) -> dict[str, Tensor]:
    """Each frame [B, H, W, C] moves by up to `pixels` along both axes, and its edge fills the gap."""
    shifted = dict(observations)
    for name, frames in observations.items():
        if frames.dim() == 4:
            arange = partial(torch.arange, device=frames.device)
            offsets = partial(torch.randint, -pixels, pixels + 1, (len(frames), 1), device=frames.device)
            rows, columns = ((arange(side) + offsets()).clamp(0, side - 1) for side in frames.shape[1:3])
            shifted[name] = frames[arange(len(frames))[:, None, None], rows[:, :, None], columns[:, None]]
    return shifted


def divergence(target: ActionDistribution, moved: ActionDistribution) -> Tensor:
    """[B]: KL(target, moved) for two outputs of one policy, taken to share their standard deviation."""
    log_probs = target.log_probs.detach()
    discrete = (log_probs.exp() * (log_probs - moved.log_probs)).sum(1)
    distance = (moved.mean - target.mean.detach()) / target.log_std.detach().exp()
    return discrete + 0.5 * distance.square().sum(1)


def inconsistency(clean: PolicyOutput, shifted: PolicyOutput) -> Tensor:
    """[B]: the divergence plus the squared change of the value. Only `shifted` gets a gradient."""
    drift = (shifted.value - clean.value.detach()).square()
    return divergence(clean.distribution, shifted.distribution) + drift
