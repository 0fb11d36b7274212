"""Random-shift augmentation that is sound for PPO.

A ratio between a shifted frame's probability and a clean one's would not be 1 before any update. So the
ratio sees clean frames only, and a separate loss pulls the answer to a shifted frame towards the clean one.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from visenc.encoders.policy import PolicyOutput


def shift_images(observations: Mapping[str, Tensor], pixels: int) -> dict[str, Tensor]:
    """Each uint8 frame [B, H, W, C] moves by up to `pixels` along both axes, and its edge fills the gap."""
    shifted = dict(observations)
    for name, frames in observations.items():
        if frames.dtype == torch.uint8:
            count, device = len(frames), frames.device
            rows, columns = (
                (
                    torch.arange(side, device=device)
                    + torch.randint(-pixels, pixels + 1, (count, 1), device=device)
                ).clamp(0, side - 1)
                for side in frames.shape[1:3]
            )
            shifted[name] = frames[
                torch.arange(count, device=device)[:, None, None], rows[:, :, None], columns[:, None]
            ]
    return shifted


def inconsistency(clean: PolicyOutput, shifted: PolicyOutput) -> Tensor:
    """[B]: KL(clean, shifted) plus the squared change of the value. Only `shifted` gets a gradient."""
    target, moved = clean.distribution, shifted.distribution
    log_probs = target.log_probs.detach()
    discrete = (log_probs.exp() * (log_probs - moved.log_probs)).sum(1)
    continuous = 0.5 * ((moved.mean - target.mean.detach()) / target.log_std.detach().exp()).square().sum(1)
    return discrete + continuous + (shifted.value - clean.value.detach()).square()
