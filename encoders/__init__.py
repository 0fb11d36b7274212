"""Networks only. An encoder is an `nn.Module` built as `cls(spec, width)` that returns [B, width]."""

from typing import TYPE_CHECKING

from visenc.encoders.specs import ActionSpec, RayLayout, SensorSpec
from visenc.lazy import lazy_names

if TYPE_CHECKING:
    from visenc.encoders.attention import EntityAttention
    from visenc.encoders.backbones import DINOv2, Timm, TorchvisionResNet
    from visenc.encoders.convolutional import FullyConnected, Match3, NatureCNN, ResNet, Simple
    from visenc.encoders.pretrained import Pretrained
    from visenc.encoders.rays import RayAttention, RayConv, RayMLP
    from visenc.encoders.reused import Reused
    from visenc.encoders.scalable import Impala, PatchCNN, ViT
    from visenc.encoders.vector import MLP

__all__ = [
    "MLP",
    "ActionSpec",
    "DINOv2",
    "EntityAttention",
    "FullyConnected",
    "Impala",
    "Match3",
    "NatureCNN",
    "PatchCNN",
    "Pretrained",
    "RayAttention",
    "RayConv",
    "RayLayout",
    "RayMLP",
    "ResNet",
    "Reused",
    "SensorSpec",
    "Simple",
    "Timm",
    "TorchvisionResNet",
    "ViT",
]

__getattr__ = lazy_names(
    __name__,
    {
        "EntityAttention": ".attention",
        "DINOv2": ".backbones",
        "Timm": ".backbones",
        "TorchvisionResNet": ".backbones",
        "FullyConnected": ".convolutional",
        "Match3": ".convolutional",
        "NatureCNN": ".convolutional",
        "ResNet": ".convolutional",
        "Simple": ".convolutional",
        "Pretrained": ".pretrained",
        "RayAttention": ".rays",
        "RayConv": ".rays",
        "RayMLP": ".rays",
        "Reused": ".reused",
        "Impala": ".scalable",
        "PatchCNN": ".scalable",
        "ViT": ".scalable",
        "MLP": ".vector",
    },
)
