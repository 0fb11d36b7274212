"""One contract for every encoder, and the checks that hold a plug-in to it."""

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from visenc import VisencError
from visenc.encoders import RayLayout, SensorSpec
from visenc.encoders.build import build_encoder
from visenc.encoders.catalogue import shipped
from visenc.encoders.checks import check_contract, profile
from visenc.encoders.flops import FlopCounter
from visenc.encoders.weights import architecture_only

IMAGE = shipped("encoder")
# Shallower where depth only repeats a block, and costs seconds.
CUT = {name: {"stages": 2} for name in IMAGE if name.startswith(("resnet34", "resnet50"))}
CUT["dinov2"] = {"stages": 2, "size": 28, "frozen": 1}
VARIANTS = {
    "spatial_softmax": IMAGE["impala"] | {"pooling": "spatial_softmax", "multiplier": 0.5},
    "partly_frozen": IMAGE["resnet18_pretrained"] | {"stages": 2, "frozen": 1, "size": 24},
    "fine_tuned": IMAGE["resnet18_pretrained"] | {"stages": 1, "frozen": False},
    "timm": {"_target_": "visenc.encoders.Timm", "name": "test_resnet", "weights": None, "frozen": False},
    "timm_vit": {"_target_": "visenc.encoders.Timm", "name": "test_vit", "weights": None, "size": 32},
}
LAYOUT = RayLayout(3, ("a", "b", "c"), stacks=2)
CASES = {
    **{
        name: (config | CUT.get(name, {}), SensorSpec("camera", "image", (6, 37, 43)))
        for name, config in (IMAGE | VARIANTS).items()
    },
    **{
        f"{name}-{tags}": (config | {"tags": tags}, SensorSpec("rays", "rays", (LAYOUT.size,), LAYOUT))
        for name, config in shipped("ray_encoder").items()
        for tags in ("one_hot", "id", "embedding")
    },
    "vector": ({"_target_": "visenc.encoders.MLP"}, SensorSpec("speed", "vector", (3,))),
    "entities": ({"_target_": "visenc.encoders.EntityAttention"}, SensorSpec("near", "entities", (5, 4))),
}


def camera(rows, columns=None, channels=3):
    return SensorSpec("camera", "image", (channels, rows, columns or rows))


def faults(config, spec):
    with architecture_only():
        return {check: fault for check, fault in check_contract(config, spec, 8) if fault}


@pytest.mark.parametrize("name", CASES)
def test_every_encoder_keeps_the_contract(name):
    assert faults(*CASES[name]) == {}


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("simple", 343_216),
        ("nature_cnn", 477_472),
        ("resnet", 429_504),
        ("match3", 118_011_412),
        ("fully_connected", 2_709_632),
    ],
)
def test_mlagents_encoders_have_its_parameter_counts(name, parameters):
    with torch.device("meta"):
        encoder = build_encoder(IMAGE[name], camera(84), 128)
    assert sum(parameter.numel() for parameter in encoder.parameters()) == parameters


@pytest.mark.parametrize("name", [name for name in IMAGE if not name.startswith(("resnet34", "resnet50"))])
def test_a_frame_either_fits_or_is_refused_with_the_minimum(name):
    needed = {"simple": 20, "nature_cnn": 36, "resnet": 15, "match3": 5}.get(
        name.removesuffix("_standardized"), 1
    )
    config = IMAGE[name] | CUT.get(name, {})
    frames = [(8, 8), (20, 20), (35, 35), (36, 36), (12, 84), (needed, needed), (max(needed - 1, 1), 40)]
    for index, (rows, columns) in enumerate(frames if "stages" not in config else [(1, 1), (12, 84)]):
        spec = camera(rows, columns, channels=(1, 5, 3)[index % 3])
        if rows >= needed:
            with architecture_only():
                assert build_encoder(config, spec, 4)(torch.rand(1, *spec.shape)).shape == (1, 4)
        else:
            with pytest.raises(VisencError, match=f"at least {needed}x{needed}.*impala") as error:
                build_encoder(config, spec, 4)
            assert name not in str(error.value).rpartition(": ")[2].rstrip(".").split(", ")


@pytest.mark.parametrize("name", ["patch_cnn", "vit"])
@pytest.mark.parametrize("side", [9, 13, 18])
def test_patches_leave_no_pixel_unread(name, side):
    torch.manual_seed(0)
    frames = torch.rand(8, 3, side, side + 1, requires_grad=True)
    build_encoder(IMAGE[name], camera(side, side + 1), 16)(frames).sum().backward()
    assert (frames.grad.abs().sum((0, 1)) > 0).all()


def test_spatial_softmax_returns_where_each_channel_peaks():
    from visenc.encoders.pooling import SpatialSoftmax

    maps = torch.zeros(1, 2, 2, 4)
    maps[0, 0, 0, 3] = maps[0, 1, 1, 0] = 50
    assert SpatialSoftmax(2, 4)(maps)[0].tolist() == pytest.approx([-0.5, 0.75, 0.5, -0.75])


def test_flops_are_two_for_each_multiplication():
    assert profile(IMAGE["fully_connected"], camera(4), 8).flops == 2 * 48 * 8


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("impala", {"pooling": "avg"}, "encoder.pooling: should be 'flatten', 'average' or"),
        ("impala", {"multiplier": 1000}, "encoder.multiplier: should be less than or equal to 16"),
        ("impala", {"multipler": 2}, "Did you mean 'multiplier'"),
        ("vit", {"heads": 5}, "multiple of heads"),
        ("vit", {"patch": 1}, "past the limit of 4,096"),
        ("match3", {}, "past the limit of 500,000,000 weights"),
        ("resnet18", {"frozen": 3, "stages": 2}, "stages up to 2"),
        ("dinov2", {"size": 100}, "encoder.size: should be a multiple of 14"),
    ],
)
def test_bad_options_are_explained(name, options, message):
    with pytest.raises(VisencError, match=message):
        build_encoder(IMAGE[name] | options, camera(200), 128)


class Flawed(nn.Module):
    def __init__(self, spec, width, flaw):
        super().__init__()
        self.flaw, self.width = flaw, width
        extra = {"batch norm": nn.BatchNorm1d(width, track_running_stats=False), "dropout": nn.Dropout(0.5)}
        self.layers = nn.Sequential(nn.Linear(spec.shape[0], width), extra.get(flaw, nn.Identity()))
        self.noise = torch.randn(width) * (flaw == "unsaved tensor")

    def forward(self, values):
        if self.flaw == "writes":
            values -= 0.5
        if self.flaw == "divides":
            values = values / values.sum(1, keepdim=True)
        features = self.layers(values) + self.noise
        return {"detached": features.detach(), "squeezed": features.squeeze()}.get(self.flaw, features)


@pytest.mark.parametrize(
    ("flaw", "checks"),
    [
        ("none", []),
        ("batch norm", ["shapes", "batch independence"]),
        ("dropout", ["train/eval agreement"]),
        ("detached", ["gradient flow"]),
        ("squeezed", ["shapes"]),
        ("divides", ["shapes"]),
        ("unsaved tensor", ["reloading"]),
        ("writes", ["shapes", "train/eval agreement", "reloading"]),
    ],
)
def test_each_flaw_fails_its_own_check(flaw, checks):
    config = {"_target_": f"{__name__}.Flawed", "flaw": flaw}
    assert list(faults(config, SensorSpec("x", "vector", (4,)))) == checks


@pytest.mark.parametrize("name", ["simple", "vit", "attention-embedding"])
def test_flops_are_counted_as_torch_counts_them(name):
    config, spec = CASES[name]
    encoder = build_encoder(config, spec, 8)
    with FlopCounter() as ours:
        encoder(torch.ones(1, *spec.shape)).sum().backward()
    with FlopCounterMode(display=False) as theirs:
        encoder(torch.ones(1, *spec.shape)).sum().backward()
    assert ours.total == theirs.get_total_flops() > 0
