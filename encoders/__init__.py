"""Networks only. An encoder is an `nn.Module` built as `cls(spec, width)` that returns [B, width]."""

from typing import TYPE_CHECKING

from visenc.encoders.specs import ActionSpec, RayLayout, SensorSpec
from visenc.lazy import lazy_names

if TYPE_CHECKING:
    from visenc.encoders.convolutional import NatureCNN, ResNet, Simple
    from visenc.encoders.vector import MLP

__all__ = ["MLP", "ActionSpec", "NatureCNN", "RayLayout", "ResNet", "SensorSpec", "Simple"]

__getattr__ = lazy_names(
    __name__,
    {"MLP": ".vector", "NatureCNN": ".convolutional", "ResNet": ".convolutional", "Simple": ".convolutional"},
)
