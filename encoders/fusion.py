"""One encoder per sensor, fused into one width so that the head is the same in every arm."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from visenc.encoders.build import build_encoder, seeded
from visenc.encoders.layers import swish_layers
from visenc.encoders.specs import SensorKind, SensorSpec
from visenc.encoders.vector import Normalizer

EncoderConfigs = Mapping[SensorKind, Mapping[str, Any]]

CONFIG_KEYS: dict[SensorKind, str] = {
    "image": "encoder",
    "rays": "ray_encoder",
    "vector": "vector_encoder",
    "entities": "entity_encoder",
}


class SensorEncoder(nn.Module):
    """Takes a sensor as it is stored, uint8 [B, H, W, C] or float [B, ...], to [B, width]."""

    def __init__(self, spec: SensorSpec, encoder: nn.Module, normalize: bool) -> None:
        super().__init__()
        self.spec = spec
        self.encoder = encoder
        self.normalizer = Normalizer(spec.shape[0]) if normalize and len(spec.shape) == 1 else None

    def forward(self, stored: Tensor) -> Tensor:
        if self.spec.kind == "image":
            # The permuted view is channels-last already, so nothing is transposed.
            stored = stored.permute(0, 3, 1, 2).float().mul_(1 / 255)
        elif self.normalizer is not None:
            stored = self.normalizer(stored)
        features: Tensor = self.encoder(stored)
        return features


class Fusion(nn.Module):
    """Several sensors are joined and mixed by one dense layer. No sensor at all gives zeros."""

    blank: Tensor

    def __init__(
        self,
        sensors: Sequence[SensorSpec],
        configs: EncoderConfigs,
        width: int,
        normalize: bool,
        seed: int,
        part: str,
    ) -> None:
        super().__init__()
        branches = []
        for spec in sensors:
            with seeded(seed, f"{part}/sensor/{spec.name}"):
                encoder = build_encoder(configs[spec.kind], spec, width, CONFIG_KEYS[spec.kind])
            branches.append(SensorEncoder(spec, encoder, normalize))
        self.branches = branches
        # Registered by position: a sensor's name may hold characters that a module's may not.
        self.sensors = nn.ModuleList(branches)
        with seeded(seed, f"{part}/mix"):
            self.mix = swish_layers(len(sensors) * width, width, count=int(len(sensors) > 1))
        self.register_buffer("blank", torch.zeros(1, width), persistent=False)

    def forward(self, observations: Mapping[str, Tensor], rows: int) -> Tensor:
        """[rows, width]"""
        features: list[Tensor] = [branch(observations[branch.spec.name]) for branch in self.branches]
        if len(features) > 1:
            mixed: Tensor = self.mix(torch.cat(features, 1))
            return mixed
        return features[0] if features else self.blank.expand(rows, -1)
