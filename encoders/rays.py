"""Ray encoders that know how a fan is packed. Each maps [B, N] to [B, width]."""

from typing import Literal

import torch
from pydantic import validate_call
from torch import Tensor, nn

from visenc.encoders.attention import Transformer
from visenc.encoders.layers import ENCODER_GAIN, Count, Size, dense, swish_layers
from visenc.encoders.specs import SensorSpec

Tags = Literal["one_hot", "id", "embedding"]


class RayTokens(nn.Module):
    """[B, N] to [B, rays, size], from the agent's left to its right.

    A ray's token holds, for each stack from the oldest: the tag, the miss flag and the distance. As an `id`,
    tag k of T is (k + 1) / T. No tag is all zeros in every encoding.
    """

    order: Tensor
    table: Tensor | None

    def __init__(self, spec: SensorSpec, tags: Tags, embedding_size: int) -> None:
        super().__init__()
        layout = spec.rays
        if layout is None:
            raise ValueError(
                "its number of rays, tags and stacks is not known, and cannot be told from its size. "
                "Describe the fan in the environment's config, or use ray_encoder=mlp with one-hot tags."
            )
        if spec.shape != (layout.size,):
            raise ValueError(
                f"{layout.stacks} stacks x {layout.rays} rays x ({len(layout.tags)} tags + 2) make "
                f"{layout.size} values, not {spec.shape[0]}."
            )
        count = len(layout.tags)
        self.packed = (-1, layout.stacks, layout.rays, layout.values_per_ray)
        self.register_buffer("order", torch.tensor(layout.offsets).argsort(), persistent=False)
        # A product with the one-hot, where a look-up would need a special case for "no tag".
        if tags == "one_hot" or not count:
            self.table = None
        elif tags == "id":
            self.register_buffer("table", torch.arange(1, count + 1)[:, None] / count, persistent=False)
        else:
            self.table = nn.Parameter(torch.randn(count, embedding_size) / embedding_size**0.5)
        self.rays = layout.rays
        self.size = layout.stacks * (2 + (count if self.table is None else self.table.shape[1]))

    def forward(self, values: Tensor) -> Tensor:
        rays = values.reshape(self.packed).index_select(2, self.order)
        if self.table is not None:
            rays = torch.cat([rays[..., :-2] @ self.table, rays[..., -2:]], 3)
        return rays.transpose(1, 2).flatten(2)


class RayMLP(nn.Module):
    """Dense layers with Swish. With one-hot tags it needs no layout, and reads the fan as ML-Agents does."""

    @validate_call
    def __init__(
        self,
        spec: SensorSpec,
        width: int,
        num_layers: Count = 1,
        tags: Tags = "one_hot",
        embedding_size: Size = 8,
    ) -> None:
        super().__init__()
        self.tokens = None if tags == "one_hot" else RayTokens(spec, tags, embedding_size)
        self.reads_raw_values = self.tokens is not None
        size = spec.shape[0] if self.tokens is None else self.tokens.rays * self.tokens.size
        self.layers = swish_layers(size, width, num_layers)

    def forward(self, values: Tensor) -> Tensor:
        features: Tensor = self.layers(values if self.tokens is None else self.tokens(values).flatten(1))
        return features


class RayConv(nn.Module):
    """Convolutions of three neighbouring rays, along the angle."""

    reads_raw_values = True

    @validate_call
    def __init__(
        self,
        spec: SensorSpec,
        width: int,
        channels: Size = 16,
        num_layers: Count = 2,
        tags: Tags = "one_hot",
        embedding_size: Size = 8,
    ) -> None:
        super().__init__()
        self.tokens = RayTokens(spec, tags, embedding_size)
        layers: list[nn.Module] = []
        for index in range(num_layers):
            convolution = nn.Conv1d(channels if index else self.tokens.size, channels, 3, padding=1)
            nn.init.kaiming_normal_(convolution.weight)
            layers += [convolution, nn.SiLU()]
        flat = channels * self.tokens.rays
        self.layers = nn.Sequential(*layers, nn.Flatten(), dense(flat, width, ENCODER_GAIN), nn.SiLU())

    def forward(self, values: Tensor) -> Tensor:
        features: Tensor = self.layers(self.tokens(values).transpose(1, 2))
        return features


class RayAttention(nn.Sequential):
    """Self-attention among the rays, with a learnt position for each angle."""

    reads_raw_values = True

    @validate_call
    def __init__(
        self,
        spec: SensorSpec,
        width: int,
        channels: Size = 32,
        num_layers: Count = 1,
        heads: Count = 2,
        tags: Tags = "one_hot",
        embedding_size: Size = 8,
    ) -> None:
        tokens = RayTokens(spec, tags, embedding_size)
        super().__init__(
            tokens,
            dense(tokens.size, channels),
            Transformer(tokens.rays, channels, num_layers, heads),
            nn.Flatten(),
            dense(tokens.rays * channels, width),
            nn.SiLU(),
        )
