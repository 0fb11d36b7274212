"""Image encoders that take any frame size. Each maps [B, C, H, W] in [0, 1] to [B, width]."""

import math
from typing import Annotated

from pydantic import Field, validate_call
from torch import Tensor, nn

from visenc.encoders.attention import Transformer
from visenc.encoders.convolutional import ResidualBlock
from visenc.encoders.layers import Centre, Count, Size
from visenc.encoders.pooling import Pooling, readout
from visenc.encoders.specs import SensorSpec

Shape = tuple[int, int, int]


class Impala(nn.Sequential):
    """Three stages of convolution, padded max pool and two residual blocks."""

    @validate_call
    def __init__(
        self,
        spec: SensorSpec,
        width: int,
        multiplier: Annotated[float, Field(ge=0.125, le=16)] = 1,
        pooling: Pooling = "flatten",
    ) -> None:
        channels, rows, columns = spec.shape
        layers: list[nn.Module] = [Centre()]
        for outputs in (round(base * multiplier) for base in (16, 32, 32)):
            layers += [_convolution(channels, outputs, 3, 1, (1, 1)), nn.MaxPool2d(3, 2, padding=1)]
            layers += [ResidualBlock(outputs, nn.ReLU), ResidualBlock(outputs, nn.ReLU)]
            channels, rows, columns = outputs, math.ceil(rows / 2), math.ceil(columns / 2)
        super().__init__(*layers, nn.ReLU(), *readout(pooling, (channels, rows, columns), width))


class PatchCNN(nn.Sequential):
    """Two convolutions whose windows do not overlap, so that each pixel is read once."""

    @validate_call
    def __init__(
        self,
        spec: SensorSpec,
        width: int,
        patch: Count = 4,
        channels: Size = 16,
        pooling: Pooling = "flatten",
    ) -> None:
        stem, shape = _patches(spec.shape, patch, channels)
        merge, shape = _patches(shape, 2, channels)
        super().__init__(
            Centre(),
            stem,
            nn.ReLU(inplace=True),
            merge,
            nn.ReLU(inplace=True),
            *readout(pooling, shape, width),
        )


class ViT(nn.Module):
    """A small vision transformer, with a learnt position for each patch."""

    @validate_call
    def __init__(
        self,
        spec: SensorSpec,
        width: int,
        patch: Count = 8,
        channels: Size = 64,
        num_layers: Count = 2,
        heads: Count = 4,
        pooling: Pooling = "flatten",
    ) -> None:
        super().__init__()
        stem, self.shape = _patches(spec.shape, patch, channels)
        self.stem = nn.Sequential(Centre(), stem)
        self.transformer = Transformer(self.shape[1] * self.shape[2], channels, num_layers, heads)
        self.readout = nn.Sequential(*readout(pooling, self.shape, width))

    def forward(self, frames: Tensor) -> Tensor:
        tokens = self.transformer(self.stem(frames).flatten(2).transpose(1, 2))
        features: Tensor = self.readout(tokens.transpose(1, 2).reshape(-1, *self.shape))
        return features


def _patches(shape: tuple[int, ...], patch: int, outputs: int) -> tuple[nn.Conv2d, Shape]:
    """A convolution of whole patches and its output's shape. Padding keeps the last rows and columns in."""
    channels, rows, columns = shape
    padding = (math.ceil(-rows % patch / 2), math.ceil(-columns % patch / 2))
    maps = (outputs, math.ceil(rows / patch), math.ceil(columns / patch))
    return _convolution(channels, outputs, patch, patch, padding), maps


def _convolution(inputs: int, outputs: int, kernel: int, stride: int, padding: tuple[int, int]) -> nn.Conv2d:
    """Initialised to keep the signal's variance; torch's default would shrink it to a third."""
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return layer
