import numpy as np
import pytest
import torch

from support import tiny
from visenc import VisencError
from visenc.encoders import MLP, EntityAttention, RayConv, RayLayout, RayMLP, SensorSpec
from visenc.encoders.build import build_encoder
from visenc.encoders.catalogue import shipped
from visenc.encoders.fusion import SensorEncoder
from visenc.encoders.rays import RayTokens
from visenc.experiments.envs.interface import fresh_arrays
from visenc.experiments.envs.make import make_env


def fan(layout):
    return SensorSpec("rays", "rays", (layout.size,), layout)


@pytest.mark.parametrize(
    ("alternating", "left_to_right"),
    [(True, [14, 12, 10, 8, 6, 4, 2, 0, 1, 3, 5, 7, 9, 11, 13]), (False, list(range(14, -1, -1)))],
)
def test_a_target_that_moves_left_to_right_moves_along_the_tokens(alternating, left_to_right):
    tokens = RayTokens(fan(RayLayout(7, ("target",), 4, alternating)), "one_hot", 8)
    for place, stored in enumerate(left_to_right):
        values = torch.zeros(4, 15, 3)
        values[3, stored] = torch.tensor([1.0, 0.0, 0.25])  # in the newest stack
        expected = torch.zeros(1, 15, 12)
        expected[0, place, 9:] = values[3, stored]
        assert tokens(values.reshape(1, 180)).equal(expected)


def test_both_ray_orders_of_one_world_give_the_same_tokens(tmp_path):
    seen = []
    for alternating in ("true", "false"):
        with make_env(tiny(tmp_path, f"env.rays.alternating={alternating}").env, "train", 0) as env:
            spec = env.spec.sensors[1]
            values = env.reset(fresh_arrays([spec])).observations["rays"]
            seen.append((values, RayTokens(spec, "one_hot", 8)(torch.from_numpy(values))))
    assert not np.allclose(seen[0][0], seen[1][0])
    assert torch.allclose(seen[0][1], seen[1][1])


def test_tag_encodings():
    spec = fan(RayLayout(1, ("a", "b", "c", "d"), alternating=False))
    right, centre, left = [0, 0, 1, 0, 0, 0.5], [0, 0, 0, 0, 1, 1], [1, 0, 0, 0, 0, 0.125]
    values = torch.tensor([right + centre + left])
    assert RayTokens(spec, "id", 8)(values).tolist() == [[[0.25, 0, 0.125], [0, 1, 1], [0.75, 0, 0.5]]]
    embedded = RayTokens(spec, "embedding", 5)
    tags = embedded(values)[0, :, :5]
    assert tags.equal(torch.stack([embedded.table[0], torch.zeros(5), embedded.table[2]]))
    assert tags.requires_grad


def test_one_hot_mlp_is_the_plain_one_and_needs_no_layout():
    spec, values = SensorSpec("rays", "rays", (180,)), torch.rand(2, 180)
    plain, rays = MLP(spec, 8), RayMLP(spec, 8)
    rays.load_state_dict(plain.state_dict())
    assert rays(values).equal(plain(values))


def test_encoders_that_unpack_tags_get_them_unstandardised():
    spec = fan(RayLayout(1, ("a",)))
    encoders = [RayMLP(spec, 8), RayMLP(spec, 8, tags="id"), RayConv(spec, 8)]
    assert [SensorEncoder(spec, e, normalize=True).normalizer is None for e in encoders] == [
        False,
        True,
        True,
    ]


@pytest.mark.parametrize("name", ["conv", "attention"])
def test_a_layout_is_never_guessed(name):
    config = shipped("ray_encoder")[name]
    with pytest.raises(VisencError, match="cannot be told from its size"):
        build_encoder(config, SensorSpec("rays", "rays", (180,)), 8)
    with pytest.raises(VisencError, match="make 135 values, not 180"):
        build_encoder(config, SensorSpec("rays", "rays", (180,), RayLayout(7, ("target",), 3)), 8)


def test_entity_attention_ignores_order_and_padding():
    torch.manual_seed(0)
    short, long = (EntityAttention(SensorSpec("near", "entities", (n, 4)), 8) for n in (3, 7))
    long.load_state_dict(short.state_dict())
    entities, padded = torch.randn(2, 3, 4), torch.zeros(2, 7, 4)
    padded[:, [6, 0, 3]] = entities
    assert torch.allclose(long(padded), short(entities), atol=1e-5)
    padded[:, 3] = 0
    assert not torch.allclose(long(padded), short(entities), atol=1e-2)
