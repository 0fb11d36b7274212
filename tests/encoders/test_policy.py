import numpy as np
import pytest
import torch

from support import composed
from visenc.encoders import ActionSpec, SensorSpec
from visenc.encoders.policy import Policy
from visenc.encoders.vector import Normalizer

CAMERA, SPEED = SensorSpec("front.camera", "image", (3, 20, 24)), SensorSpec("speed", "vector", (2,))
RAYS = SensorSpec("rays", "rays", (12,))


def policy(sensors, *overrides, seed=0):
    config = composed(*overrides)
    return Policy(sensors, ActionSpec(1, (3,)), config.encoders, config.network, seed)


def inputs(rows=4):
    torch.manual_seed(0)
    camera = torch.randint(0, 256, (rows, 20, 24, 3), dtype=torch.uint8)
    return {"front.camera": camera, "speed": torch.randn(rows, 2), "rays": torch.rand(rows, 12)}


def head(built):
    return torch.cat([parameter.flatten() for parameter in built.head.parameters()])


@pytest.mark.parametrize("extra", [(), ("network.memory=gru", "network.shared_critic=false")])
def test_the_head_starts_the_same_in_every_arm_and_differs_by_seed(extra):
    heads = [head(policy(sensors, *extra)) for sensors in ([], [CAMERA], [RAYS], [CAMERA, RAYS, SPEED])]
    assert all(torch.equal(heads[0], other) for other in heads[1:])
    assert not torch.equal(heads[0], head(policy([], *extra, seed=1)))


@pytest.mark.parametrize("changed", ["front.camera", "rays", "speed"])
def test_every_fused_sensor_reaches_the_outputs(changed):
    built, observations = policy([CAMERA, RAYS, SPEED]), inputs()
    before = built(observations, None, torch.zeros(4, 0))
    after = built({**observations, changed: observations[changed].flip(0)}, None, torch.zeros(4, 0))
    assert (before.value != after.value).all()
    assert (before.distribution.mean != after.distribution.mean).all()


@pytest.mark.parametrize(("shared", "reaches_actor"), [("true", True), ("false", False)])
def test_the_value_trains_the_actors_encoder_only_when_the_critic_is_shared(shared, reaches_actor):
    built = policy([CAMERA], f"network.shared_critic={shared}")
    built(inputs(), None, torch.zeros(4, 0)).value.sum().backward()
    assert all((parameter.grad is not None) == reaches_actor for parameter in built.fusion.parameters())


def test_an_encoder_gets_unit_range_channels_last_frames():
    built, observations, seen = policy([CAMERA]), inputs(), []
    built.fusion.branches[0].encoder.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    built(observations, None, torch.zeros(4, 0))
    assert seen[0].is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(seen[0], observations["front.camera"].permute(0, 3, 1, 2) / 255)


def test_the_normaliser_matches_statistics_over_all_it_has_seen():
    values = np.random.default_rng(0).normal([5, -100], [2, 30], (3000, 2))
    normalizer = Normalizer(2)
    for part in np.split(values, [10, 1000]):
        normalizer.update(torch.tensor(part).float())
    with_prior = np.vstack([np.zeros((1, 2)), values])
    np.testing.assert_allclose(normalizer.mean, with_prior.mean(0), rtol=1e-5)
    np.testing.assert_allclose(normalizer.variance, with_prior.var(0) + 1 / 3001, rtol=1e-4)
    assert normalizer(torch.tensor([[1e6, -1e6]])).tolist() == [[5, -5]]


def test_a_large_constant_input_normalises_to_nearly_zero():
    normalizer = Normalizer(1)
    for _ in range(50):
        normalizer.update(torch.full((1000, 1), 1800.0))
    assert abs(normalizer(torch.tensor([[1800.0]])).item()) < 0.01


def test_standardised_frames_look_the_same_in_dim_light():
    built, frames = policy([CAMERA], "encoder.standardize=true"), inputs()["front.camera"] // 2
    bright, dim = (built.fusion({"front.camera": given}, 4) for given in (frames * 2, frames + 9))
    torch.testing.assert_close(bright, dim, atol=0.02, rtol=0.02)
    assert bright.std() > 0.1
    assert built.fusion({"front.camera": frames * 0}, 4).isfinite().all()
