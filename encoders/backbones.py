"""Large image networks from torchvision and timm. Each maps [B, C, H, W] in [0, 1] to [B, width]."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, validate_call
from safetensors import SafetensorError
from torch import Tensor, nn

from visenc.encoders.layers import Centre
from visenc.encoders.pooling import Pooling, readout
from visenc.encoders.pretrained import Pretrained
from visenc.encoders.specs import SensorSpec
from visenc.encoders.weights import import_extra, load_weights, read_weights, weights_file
from visenc.errors import suggest

Side = Annotated[int, Field(ge=14, le=1024)]

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_GROUPS = 32
_DINO_PATCH = 14
# From the names in Meta's repository on Hugging Face to timm's.
_DINO_NAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer.": "blocks.",
    "attention.output.dense": "attn.proj",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm": "norm",
}


class Resize(nn.Module):
    """Bilinear with antialiasing, as two matrix products: runtimes differ in how they resize, but not in these."""

    down: Tensor
    across: Tensor

    def __init__(self, rows: int, columns: int, size: int) -> None:
        super().__init__()
        self.register_buffer("down", self._matrix(rows, size).T.contiguous(), persistent=False)
        self.register_buffer("across", self._matrix(columns, size), persistent=False)

    @staticmethod
    def _matrix(old: int, new: int) -> Tensor:
        return nn.functional.interpolate(
            torch.eye(old)[None, None], (old, new), mode="bilinear", antialias=True
        )[0, 0]

    def forward(self, frames: Tensor) -> Tensor:
        return self.down @ frames @ self.across


class Standardize(nn.Module):
    """To the colour statistics that a backbone was trained on. Broadcasting also turns grey into RGB."""

    mean: Tensor
    std: Tensor

    def __init__(self, statistics: Mapping[str, Any]) -> None:
        super().__init__()
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(statistics[name], dtype=torch.float32)[:, None, None])

    def forward(self, frames: Tensor) -> Tensor:
        return (frames - self.mean) / self.std


class Regroup(nn.Module):
    """Moves the frames of a stack into the batch, or back out of it."""

    def __init__(self, count: int, shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = (-1, count * shape[0], *shape[1:])

    def forward(self, values: Tensor) -> Tensor:
        return values.reshape(self.shape)


class _Backbone(Pretrained):
    """Resizing, standardisation, stages and readout. `statistics` is None for a network that takes all of the
    sensor's channels at once; one that expects RGB sees each frame of a stack by itself."""

    def __init__(
        self,
        spec: SensorSpec,
        width: int,
        stages: Sequence[nn.Module],
        statistics: Mapping[str, Any] | None,
        weights: str | None,
        frozen: bool | int,
        size: int | None,
        pooling: Pooling,
    ) -> None:
        frozen = len(stages) if frozen is True else frozen
        if not 0 <= frozen <= len(stages):
            raise ValueError(f"frozen must be true, false or a number of stages up to {len(stages)}.")
        channels, rows, columns = spec.shape
        colours = channels if statistics is None else 1 if channels % 3 else 3
        frames = channels // colours
        entry: list[nn.Module] = (
            [Resize(rows, columns, size)] if size and (rows, columns) != (size, size) else []
        )
        entry.append(Centre() if statistics is None else Standardize(statistics))
        parts = [[*entry, *stages[:frozen]], [*stages[frozen:]]] if frozen else [[], [*entry, *stages]]
        blank = torch.zeros(1, colours, rows, columns)
        for part in filter(None, parts):
            before = blank.shape[1:]
            with torch.no_grad():
                blank = nn.Sequential(*part).eval()(blank)
            if frames > 1:
                part[:] = [Regroup(1, before), *part, Regroup(frames, blank.shape[1:])]
        head = readout(pooling, (frames * blank.shape[1], *blank.shape[2:]), width, normalize=True)
        super().__init__(parts[0], parts[1] + head, weights and f"weights pretrained elsewhere ({weights})")


class TorchvisionResNet(_Backbone):
    """With GroupNorm from scratch, and with its BatchNorm statistics fixed when it has `weights`."""

    @validate_call
    def __init__(
        self,
        spec: SensorSpec,
        width: int,
        depth: Literal[18, 34, 50] = 18,
        weights: str | None = None,
        stages: Literal[1, 2, 3, 4] = 4,
        frozen: bool | int = False,
        size: Side | None = None,
        pooling: Pooling = "flatten",
    ) -> None:
        from torchvision.models import get_model

        scratch = {"norm_layer": functools.partial(nn.GroupNorm, _GROUPS)} if weights is None else {}
        net = get_model(f"resnet{depth}", zero_init_residual=True, **scratch)
        for name in ["fc", *(f"layer{stage}" for stage in range(stages + 1, 5))]:
            delattr(net, name)
        if weights is None:
            net.conv1 = nn.Conv2d(spec.shape[0], 64, 7, 2, 3, bias=False)
        elif (tensors := read_weights(weights)) is not None:
            load_weights(net, tensors, weights)
        first = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool, net.layer1)
        kept = [first, *(getattr(net, f"layer{stage}") for stage in range(2, stages + 1))]
        super().__init__(
            spec, width, kept, None if weights is None else _IMAGENET, weights, frozen, size, pooling
        )


class _Embedding(nn.Module):
    """[B, 3, H, W] to [B, 1 + patches, channels], the class token first."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.patches, self.class_token, self.positions = net.patch_embed, net.cls_token, net.pos_embed

    def forward(self, frames: Tensor) -> Tensor:
        tokens = self.patches(frames)
        positions: Tensor = self.positions
        return torch.cat([self.class_token.expand(tokens.shape[0], -1, -1), tokens], 1) + positions


class _PatchMaps(nn.Module):
    """[B, 1 + side * side, channels] to [B, channels, side, side], without the class token."""

    def __init__(self, channels: int, side: int) -> None:
        super().__init__()
        self.shape = (-1, channels, side, side)

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 1:].transpose(1, 2).reshape(self.shape)


class DINOv2(_Backbone):
    """DINOv2-small. Its stages are its twelve blocks."""

    @validate_call
    def __init__(
        self,
        spec: SensorSpec,
        width: int,
        weights: str | None = "facebook/dinov2-small",
        stages: Annotated[int, Field(ge=1, le=12)] = 12,
        frozen: bool | int = True,
        size: Annotated[Side, Field(multiple_of=_DINO_PATCH)] = 84,
        pooling: Pooling = "flatten",
    ) -> None:
        timm, side = import_extra("timm"), size // _DINO_PATCH
        net = timm.create_model("vit_small_patch14_dinov2", img_size=size, depth=stages, num_classes=0)
        if (tensors := read_weights(weights)) is not None:
            tensors = _as_timm_names(tensors)
            if "pos_embed" in tensors:
                tensors["pos_embed"] = timm.layers.resample_abs_pos_embed(
                    tensors["pos_embed"], [side, side], antialias=False
                )
            load_weights(net, tensors, weights)
        blocks = [nn.Sequential(block) for block in net.blocks]
        for block in net.blocks:
            block.attn.fused_attn = False  # the FLOP counter does not see into the fused kernel on a CPU
        blocks[0].insert(0, _Embedding(net))
        blocks[-1].extend([net.norm, _PatchMaps(net.embed_dim, side)])
        super().__init__(spec, width, blocks, _IMAGENET, weights, frozen, size, pooling)


def _as_timm_names(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in tensors.items():
        if ".query." in name:
            parts = [name.replace("query", part) for part in ("query", "key", "value")]
            tensor = torch.cat([tensors[part] for part in parts if part in tensors])
        new = name.replace("attention.attention.query", "attn.qkv")
        renamed[re.sub("|".join(map(re.escape, _DINO_NAMES)), lambda old: _DINO_NAMES[old[0]], new)] = tensor
    return renamed


class _LastMaps(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net
        self.channels_last = getattr(net, "output_fmt", None) == "NHWC"

    def forward(self, frames: Tensor) -> Tensor:
        maps: Tensor = self.net(frames)[-1]
        return maps.permute(0, 3, 1, 2) if self.channels_last else maps


class Timm(_Backbone):
    """Any architecture in timm's own list that yields feature maps. `stages` counts those maps; None is all."""

    @validate_call
    def __init__(
        self,
        spec: SensorSpec,
        width: int,
        name: str,
        weights: str | None,
        stages: Annotated[int, Field(ge=1)] | None = None,
        frozen: bool = True,
        size: Side | None = None,
        pooling: Pooling = "flatten",
    ) -> None:
        timm = import_extra("timm")
        # timm would also take a repository or a folder here, and build whatever that one's config says.
        if not re.fullmatch(r"[\w.-]+", name) or not timm.is_model(name):
            hint = suggest(name, timm.list_models())
            raise ValueError(
                f"timm has no model '{name}'. {hint if len(hint) < 100 else 'See timm.list_models().'}"
            )
        known = timm.get_pretrained_cfg(name)
        options: dict[str, Any] = {"features_only": True, "out_indices": (stages - 1 if stages else -1,)}
        if known.fixed_input_size:
            options["img_size"] = size = size or known.input_size[1]
        if path := weights_file(weights):
            options |= {
                "pretrained": True,
                "pretrained_cfg_overlay": {"file": str(path), "custom_load": False},
            }
        try:
            net = _LastMaps(timm.create_model(name, **options))
            # timm leaves at random what the file lacks, and says nothing. A second copy gives that away.
            twin = _LastMaps(timm.create_model(name, **options)) if path else net
        except (AssertionError, IndexError, KeyError, RuntimeError, SafetensorError) as error:
            raise ValueError(
                f"timm cannot build '{name}' with these stages and weights: {error!s:.200}"
            ) from None
        for (key, ours), other in zip(net.net.named_parameters(), twin.parameters(), strict=True):
            if not ours.equal(other):
                raise ValueError(f"the weights in {weights} lack {key}.")
        super().__init__(
            spec, width, [net], {"mean": known.mean, "std": known.std}, weights, frozen, size, pooling
        )
