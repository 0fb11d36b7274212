"""An episodic novelty bonus: E3B's elliptical one (Henaff et al., 2022), on fixed random features."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, validate_call
from torch import Tensor, nn

from visenc.encoders.specs import SensorSpec
from visenc.errors import VisencError
from visenc.experiments.training.aids.interface import Aid, Experience
from visenc.experiments.training.data.rollout import observation_buffers

_COLOURS, _SIDE = 64, 16  # colours are counted on at most this many rows and columns of a frame
_AGES_PER_OCTAVE, _AGES = 8, 128  # so ages from 60,000 steps on share the last average
_KEPT = 0.9  # of those averages' weight, at each update


class EpisodicBonus(Aid):
    """Rewards a step for an observation unlike the earlier ones of its episode. It is a `data.bonus.Bonus`.

    With features x, and C the sum of their outer products so far plus `ridge` times the identity, the novelty is
    log(1 + x' C^-1 x). The bonus is `strength` times its excess over the usual novelty at that age of an episode, so
    that ending an episode neither gains nor loses any. `strength` falls to 0 over the share `until` of the budget.
    """

    reads_rollout = False
    strength: Tensor
    by_age: Tensor  # [2, ages]: the novelty summed, and the steps counted

    @validate_call(config={"allow_inf_nan": False})
    def __init__(
        self,
        context: Any,  # a RunContext, which pydantic would copy
        strength: Annotated[float, Field(gt=0, le=1e6)] = 0.3,
        until: Annotated[float, Field(gt=0)] = 1.0,
        features: Annotated[int, Field(ge=1, le=128)] = 32,
        ridge: Annotated[float, Field(ge=1e-6, le=1e6)] = 0.03,
        images: Literal["colours", "pixels"] = "colours",
    ) -> None:
        super().__init__(context)
        _check_run(context)
        actor = context.actor
        stored = observation_buffers(actor.policy.sensors, (1,), torch.device("cpu"), actor.cache)
        counted = {s.name: s for s in actor.policy.sensors if s.kind == "image" and images == "colours"}
        self._keys = list(stored)
        self.readers = nn.ModuleList(
            ColourFeatures(counted[key], features)
            if key in counted
            else FourierFeatures(blank.numel(), features)
            for key, blank in stored.items()
        ).requires_grad_(False)
        self._first_strength, self._until, self._features = strength, until, features
        # To a length of about 1, in units of the ridge.
        self._scale = (features * ridge * max(len(stored), 1)) ** -0.5
        self.history_size = 1 + features**2
        self.register_buffer("strength", torch.tensor(strength))
        self.register_buffer("by_age", torch.zeros(2, _AGES))
        self.flops_per_step = 2 * sum(weight.numel() for weight in self.parameters()) + 6 * features**2

    @torch.no_grad()
    def bonus(self, observations: Mapping[str, Tensor], history: Tensor, goes_on: Tensor) -> Tensor:
        """[B]. Each row of `history` holds the episode's age, then what `elliptical_novelty` keeps."""
        with torch.autocast("cuda" if history.is_cuda else "cpu", enabled=False):
            features = history.new_zeros(len(history), self._features)
            for key, read in zip(self._keys, self.readers, strict=True):
                features.add_(read(observations[key]), alpha=self._scale)
            age, root = history[:, 0].add_(1), history[:, 1:].unflatten(1, (self._features, -1))
            novelty = elliptical_novelty(features, root)
            # One-hot, since a GPU's scattered sums of floats differ from run to run.
            place = (_AGES_PER_OCTAVE * (age + 0.5).log2()).long().clamp(max=_AGES - 1)
            at_age = history.new_zeros(len(age), _AGES).scatter_(1, place[:, None], 1.0)
            counts = goes_on.float()
            self.by_age.addmm_(torch.stack([novelty * counts, counts]), at_age)
            sums = self.by_age[:, place]
            history *= counts[:, None]
            return self.strength * counts * (novelty - sums[0] / sums[1].clamp(min=1))

    def learn(self, experience: Experience) -> None:
        self.strength.fill_(self._first_strength * max(1 - experience.progress / self._until, 0))
        is_common = self.by_age[1] > 1 / (1 - _KEPT)  # a rare age keeps its few steps
        self.by_age.mul_(torch.where(is_common, _KEPT, 1))
        total, count = self.by_age.sum(1)
        self.note(novelty=total / count.clamp(min=1), strength=self.strength)


def elliptical_novelty(features: Tensor, root: Tensor) -> Tensor:
    """log(1 + x' C^-1 x), [B], for the rows x of `features` [B, D], which are then added to C.

    C starts as the identity. `root` [B, D, D] is a square root of its inverse, less the identity, so it starts at 0.
    Updating that root (Potter's method) keeps the novelty positive whatever the rounding, over episodes of any length.
    """
    x = features[:, None]
    whitened = torch.baddbmm(x, x, root)
    distance = whitened.square().sum(2, keepdim=True)
    direction = torch.baddbmm(whitened, whitened, root.mT) / (1 + distance + (1 + distance).sqrt())
    root.addcmul_(direction.mT, whitened, value=-1)
    return distance.flatten().log1p()


class ColourFeatures(nn.Module):
    """Stored frames [B, H, W, C] to [B, features], by how much of each colour the newest holds, wherever it is.

    The shares' square roots are projected, so that a small object counts. In a segmentation, or with more than four
    channels, each is taken for a colour of its own. Of any other four, the first is left out.
    """

    def __init__(self, sensor: SensorSpec, features: int) -> None:
        super().__init__()
        channels = sensor.shape[0] // sensor.stacks
        is_picture = channels <= 4 and sensor.mode != "segmentation"
        self._channels, self._full_scale = min(channels, 3) if is_picture else channels, sensor.full_scale
        self._levels = round(_COLOURS ** (1 / self._channels)) if is_picture else None
        self._rows, self._columns = (slice(None, None, -(-side // _SIDE)) for side in sensor.shape[1:])
        self.weight = nn.Parameter(torch.randn(_COLOURS if self._levels else channels, features))

    def forward(self, frames: Tensor) -> Tensor:
        pixels = frames[:, self._rows, self._columns, -self._channels :].flatten(1, 2)
        if self._levels:
            counts = self._count(pixels, self._levels)
        else:
            counts = pixels.float().abs().sum(1) / (self._full_scale or 255)
        return (counts / pixels.shape[1]).sqrt() @ self.weight

    def _count(self, pixels: Tensor, levels: int) -> Tensor:
        """[B, colours], from `pixels` [B, N, channels] with each channel cut into `levels`."""
        if self._full_scale is None:
            pixels = pixels >> (9 - levels.bit_length())
        else:
            pixels = (pixels * (levels / self._full_scale)).nan_to_num().clamp(0, levels - 1).byte()
        colours, *others = pixels.unbind(2)
        for channel in others:
            colours = channel.add(colours, alpha=levels)
        ones = self.weight.new_ones(()).expand(colours.shape)
        return ones.new_zeros(len(pixels), _COLOURS).scatter_add_(1, colours.long(), ones)


class FourierFeatures(nn.Module):
    """Any values [B, ...] to random Fourier features [B, features]. Large values count by their logarithm."""

    def __init__(self, size: int, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(size, features) * max(size, 1) ** -0.25)
        self.phase = nn.Parameter(math.tau * torch.rand(features))

    def forward(self, stored: Tensor) -> Tensor:
        values = stored.flatten(1)
        values = values / 255 if values.dtype == torch.uint8 else values.abs().log1p().copysign(values)
        return math.sqrt(2) * torch.addmm(self.phase, values, self.weight).cos()


def _check_run(context: Any) -> None:
    trainer = context.config.trainer
    if trainer.kind == "poca":
        raise VisencError(
            "The episodic bonus is one agent's, and POCA learns from a group's reward. Use trainer=ppo."
        )
    if not trainer.reward_strength:
        raise VisencError(
            "The episodic bonus is added to the environment's reward, so trainer.reward_strength=0 would remove it too."
        )
