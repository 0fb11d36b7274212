"""Depth, segmentation, the view from above, several cameras, and the task that needs recognition."""

import math

import numpy as np
import pytest

import visenc
from arena_support import REAR, VARIED, Pair, arena, assert_equal, team_arena
from support import composed
from visenc import VisencError
from visenc.experiments.configuration.composer import Composer
from visenc.experiments.envs.arena import world as w
from visenc.experiments.envs.arena.config import FullCameraConfig
from visenc.experiments.envs.arena.sensors import Camera
from visenc.experiments.envs.arena.task import discrete
from visenc.experiments.envs.arena.tasks import clutter
from visenc.experiments.envs.interface import fresh_arrays
from visenc.experiments.envs.make import make_env
from visenc.experiments.envs.pictures import as_tiles
from visenc.experiments.envs.unity.demo import read_demo
from visenc.experiments.export.contract import read_model
from visenc.experiments.export.controller import OnnxController
from visenc.experiments.inference.arms import select_sensors
from visenc.experiments.inference.demonstrate import record_demo
from visenc.experiments.tools.inspection import inspect_env

TAGS = ("a", "b")
# The focal length is 20.5 pixels, and the pixel [20, 20] looks straight ahead.
LENS = {"height": 41, "width": 41, "field_of_view": 90, "view_range": 10, "eye_height": 1}
ABOVE = {"top_down": True, "height": 20, "width": 20, "eye_height": 10}  # a pixel is one unit


def scene(*things, heading=0.0):
    """An agent at the origin and red things, each (form, x, z, size, height, tag)."""
    bodies = np.zeros((1, 1 + len(things)), w.BODY)
    w.place_agent(bodies[0], 0.0, 0.0, heading)
    for body, (form, x, z, size, height, tag) in zip(bodies[0, 1:], things, strict=True):
        w.shape(body, form, float(size), float(height), float(size), w.FIXED)
        w.paint(body, tag, (1.0, 0.0, 0.0), w.PLAIN)
        body["x"], body["z"] = x, z
    return w.Worlds(bodies, np.full(1, w.DEFAULT_LOOK), np.zeros(1, np.int64), np.zeros(1, np.uint64))


def draw(worlds, mode, tags=TAGS, **changes):
    config = FullCameraConfig(**LENS | changes, mode=mode, grayscale=False, stacks=1)
    return Camera(config, "own", tags, TAGS).peek(worlds, np.arange(1))[0]


def first_views(task, *overrides, worlds=16):
    env = make_env(composed(f"env=arena/{task}", f"env.num_worlds={worlds}", *overrides).env, "train", 0)
    return env, env.reset(fresh_arrays(env.spec.offered)).observations


@pytest.mark.parametrize(
    ("thing", "pixel", "distance"),
    [
        ((w.BOX, 0, 5, 2, 2, 0), (20, 20), 4),
        ((w.BOX, 0, 5, 2, 2, 0), (17, 24), 4 * math.hypot(1, 4 / 20.5)),
        ((w.BOX, 0, 5, 2, 2, 0), (40, 20), 20.5 / 20),  # the floor
        ((w.BOX, 0, 5, 2, 2, 0), (0, 20), 10),  # the sky
        ((w.BOX, 0, 5, 2, 0.5, 0), (22, 20), 0.5 * 20.5 / 2),  # its top
        ((w.BALL, 0, 5, 2, 2, 0), (20, 20), 4),
        ((w.CYLINDER, 0.6, 5, 2, 2, 0), (20, 20), 4.2),  # a 3-4-5 triangle
        ((w.RAMP, 0, 5, 4, 4, 0), (20, 20), 4),  # where the slope is as high as the eye
        ((w.BOX, 0, 12, 2, 2, 0), (20, 20), 10),  # out of range
    ],
)
def test_depth_is_the_distance_on_the_floor_plan_over_the_range(thing, pixel, distance):
    assert draw(scene(thing), "depth")[pixel].item() == round(25.5 * distance)


def test_segmentation_has_a_channel_for_each_tag_of_the_rays_and_one_for_other_bodies():
    worlds = scene((w.BOX, 0, 5, 2, 2, 1), (w.BOX, 0, 8, 2, 2, 0), (w.BOX, 0, -12, 2, 2, 0))
    expected = np.zeros((41, 41, 3), np.uint8)
    expected[15:26, 15:26, 1] = 255  # its face reaches 20.5 / 4 pixels each way, and hides the other box
    np.testing.assert_array_equal(draw(worlds, "segmentation"), expected)
    np.testing.assert_array_equal(draw(worlds, "segmentation", tags=("a",)), expected[..., :2])
    assert not draw(worlds, "segmentation", heading=180).any()  # out of range


@pytest.mark.parametrize("mode", ["colour", "depth", "segmentation"])
def test_a_turned_camera_sees_what_the_agent_would_after_that_turn(mode):
    things = (w.BOX, 5, 1, 2, 2, 1), (w.BALL, 4, -2, 1, 1, 0)
    turned = draw(scene(*things, heading=1.4), mode)
    assert (draw(scene(*things, heading=0.5), mode, heading=math.degrees(0.9)) == turned).mean() > 0.995
    assert (draw(scene(*things), mode) != turned).mean() > 0.02


def test_the_view_from_above_is_centred_on_the_agent_and_turns_with_it():
    things = (w.BOX, 3, 6, 2, 4, 1), (w.RAMP, -5, 0, 4, 4, 0), (w.BALL, 0.5, -5.5, 2, 2, w.UNTAGGED)
    worlds = scene(*things)
    labels, depth = draw(worlds, "segmentation", **ABOVE), draw(worlds, "depth", **ABOVE)[..., 0]
    assert np.argwhere(labels[..., 1]).tolist() == [[3, 12], [3, 13], [4, 12], [4, 13]]
    assert (depth[3, 12], depth[0, 0], depth[15, 10], labels[15, 10, 2]) == (153, 255, 204, 255)
    assert depth[7:13, 5].tolist() == [255, *(round(25.5 * (10 - h)) for h in (3.5, 2.5, 1.5, 0.5)), 255]
    assert draw(worlds, "colour", **ABOVE)[3, 12].tolist() == [255, 0, 0]
    worlds.bodies["x"] += 7
    w.face(worlds.bodies[0, 0], math.pi / 2)
    np.testing.assert_array_equal(draw(worlds, "segmentation", **ABOVE)[..., :2], np.rot90(labels)[..., :2])


@pytest.mark.parametrize("task", ["seek", "ramp", "switches"])
def test_depth_and_segmentation_agree_with_the_rays(task):
    # Three columns over 90 degrees look atan(2 / 3) apart, and their middle row is level at the rays' height.
    rays = f"env.rays={{per_direction:1,radius:0,alternating:false,field_of_view:{math.degrees(2 * math.atan(2 / 3))}}}"
    camera = "env.camera={height:3,width:3,field_of_view:90,eye_height:0.5}"
    _, seen = first_views(task, rays, camera, worlds=128)
    fans = seen["rays"].reshape(128, 3, -1)[:, ::-1]
    np.testing.assert_allclose(seen["depth"][:, 1, :, 0] / 255, fans[..., -1], atol=0.51 / 255)
    np.testing.assert_array_equal(seen["segmentation"][:, 1, :, :-1] / 255, fans[..., :-2])
    assert fans[..., :-2].any((0, 1)).sum() >= 2


def test_segmentation_covers_the_pixels_that_colour_does():
    worlds = scene((w.RAMP, -2, 4, 2, 1.5, 0), (w.CYLINDER, 1, 3, 1, 0.6, 0), (w.BALL, 3, 6, 2, 2, 0))
    w.face(worlds.bodies[0, 1], 0.7)
    colour = draw(worlds, "colour", height=90, width=120).astype(int)
    labels = draw(worlds, "segmentation", height=90, width=120)
    np.testing.assert_array_equal(labels[..., 0] > 0, colour[..., 0] > colour[..., 2] + 30)


def test_looks_and_distractors_change_colour_only():
    (env, plain), (_, varied) = first_views("clutter"), first_views("clutter", *VARIED)
    for sensor in env.spec.offered:
        is_colour = sensor.kind == "image" and sensor.mode == "colour"
        assert np.array_equal(plain[sensor.name], varied[sensor.name]) != is_colour, sensor.name


def test_resident_cameras_are_the_hosts_with_stacks_and_cut_offs():
    host = arena("seek", 4, REAR, "env.camera.height=9", "env.camera.width=14", "env.task.max_steps=3")
    pair = Pair(host, sensors=host.spec.on_request)
    assert_equal(pair.reset())
    assert not pair.timestep.observations["segmentation"][..., :5].any()
    for _ in range(3):
        before = pair.timestep.observations
        assert_equal(pair.step())
    final = pair.cut_offs(endings := pair.timestep.endings)
    assert_equal(final)
    older = final["segmentation"][1][..., :5]
    np.testing.assert_array_equal(older, before["segmentation"][endings.agents[endings.cut_off], ..., 5:])


def test_in_a_team_game_each_agent_sees_its_own_mates_and_opponents():
    game = team_arena("soccer", 2, "+env.cameras.top_down_segmentation={view_range:25,height:150,width:150}")
    for name, timestep in game.reset(lambda name: fresh_arrays(game.specs[name].on_request)).items():
        labels = game.specs[name].on_request[-1].labels
        frames = timestep.observations["top_down_segmentation"] > 0
        area = frames.sum((1, 2)) / 9 / (math.pi * w.AGENT_RADIUS**2)
        agents = area[:, [labels.index(label) for label in ("mate", "opponent", "untagged")]]
        np.testing.assert_allclose(agents, [[1, 2, 1]] * 4, atol=0.5)


@pytest.mark.parametrize(
    ("overrides", "read"),
    [
        (["arm=camera"], ["camera"]),
        (["arm=all"], ["camera", "rays"]),
        (["arm.sensors=['*']"], ["camera", "rays"]),
        (["arm=depth"], ["depth"]),
        (["arm=top_down", "arm.optional=[segmentation]"], ["segmentation", "top_down"]),
        (["arm=camera", "arm.sensors=[rear,image]"], ["camera", "rear"]),
    ],
)
def test_only_its_exact_name_selects_a_further_camera(overrides, read):
    config = composed(REAR, "env.num_worlds=1", *overrides)
    spec = make_env(config.env, "train", 0).spec
    assert [sensor.name for sensor in select_sensors(config.arm, spec.sensors, spec.on_request)] == read


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+env.cameras.rays.heading=1", "name 'rays' is taken"),
        ("+env.cameras.a-b.heading=1", "no name for a camera"),
        ("+env.cameras.depth.mode=colour", "keeps its mode"),
        ("+env.cameras.depth.grayscale=true", "grayscale is for colour"),
        ("+env.cameras.top_down.field_of_view=90", "Set its view_range"),
        ("+env.cameras.rear.mode=rgb", "env.cameras.rear.mode: should be 'colour'"),
        ("+env.cameras.rear.headin=1", "Did you mean 'heading'"),
    ],
)
def test_bad_cameras_are_refused(override, message):
    with pytest.raises(VisencError, match=message):
        composed(override)


def test_pictures_show_each_stacked_depth_and_each_label_by_itself():
    env, seen = first_views("seek", "env.camera.stacks=3", worlds=1)
    depth, segmentation = env.spec.on_request[:2]
    assert [tile.any() for tile in as_tiles(depth, seen["depth"][0])] == [False, False, True]
    newest = as_tiles(segmentation, seen["segmentation"][0])[-1]
    np.testing.assert_array_equal((newest == (0x00, 0x72, 0xB2)).all(2), seen["segmentation"][0, ..., -2] > 0)


def test_inspect_draws_the_arms_camera_and_still_says_what_the_others_read():
    found = inspect_env(Composer(), ["arm=depth", "env.num_worlds=1"], 1)
    assert list(found.sightings[0].views[0]) == ["camera", "depth", "rays"]
    assert {"  arm=camera reads camera", "  on request: depth (image 36x36x1)"} <= set(found.describe())


def test_gymnasium_returns_the_cameras_that_are_named():
    gymnasium = pytest.importorskip("gymnasium")
    env = gymnasium.make("visenc.gym:visenc/Clutter-v0", sensors="segmentation")
    assert env.reset(seed=0)[0].shape == (36, 36, 4)
    cameras = {"rear": {"heading": 180, "width": 20}}
    env = gymnasium.make("visenc.gym:visenc/Seek-v0", sensors=["rear", "rays"], cameras=cameras)
    assert {name: seen.shape for name, seen in env.reset()[0].items()} == {"rear": (36, 20, 3), "rays": (90,)}
    with pytest.raises(VisencError, match="Did you mean 'depth'"):
        gymnasium.make("visenc.gym:visenc/Seek-v0", sensors="dept")


def test_a_recording_holds_the_cameras_that_the_arm_names(tmp_path):
    config = composed("arm=depth", "arm.optional=[segmentation]", "env.task.max_steps=2", "threads=1")
    record_demo(tmp_path / "a.demo", config, 1, None)
    demo = read_demo(tmp_path / "a.demo", {})
    assert [sensor.name for sensor in demo.spec.sensors] == ["camera", "depth", "rays", "segmentation"]
    decoded = fresh_arrays(demo.spec.sensors)(1)
    demo.behavior.decode([demo.records[0].agent_info], decoded)
    _, seen = first_views("seek", worlds=1)
    assert_equal({name: (seen[name], values) for name, values in decoded.items()})


def test_a_run_reads_depth_from_training_to_its_exported_model(tmp_path):
    tiny = "budget.steps=64 trainer.buffer_size=64 trainer.batch_size=32 env.num_worlds=8 env.eval_worlds=2"
    tiny += " env.task.max_steps=4 eval.episodes=2 threads=1 execution=eager"
    visenc.train(["arm=depth", *tiny.split(), f"run_dir={tmp_path}"])
    assert (tmp_path / "clip.gif").exists()
    visenc.export(tmp_path)
    env, _ = first_views("seek", worlds=1)
    controller = OnnxController(read_model(tmp_path / "policy.onnx"), env.spec, True, 0)
    assert [sensor.name for sensor in controller.sensors] == ["depth"]


def test_a_motif_is_drawn_cell_by_cell_on_sides_and_top():
    worlds = scene((w.BOX, 0.5, 5.5, 3, 3, 0))
    worlds.bodies["texture"][0, 1] = w.MOTIF + 0b100_001_011
    dark = [[True, True, False], [True, False, False], [False, False, True]]
    assert (draw(worlds, "colour")[np.ix_([12, 17, 23], [17, 23, 28])][..., 0] < 110).tolist() == dark
    assert (draw(worlds, "colour", **ABOVE)[3:6, 9:12, 0] < 110).tolist() == dark


def test_clutter_refuses_a_room_in_which_crates_would_stand_on_the_agent():
    with pytest.raises(VisencError, match="12 crates need a size of at least 12"):
        arena("clutter", 1, "env.task.size=11")
    with pytest.raises(VisencError, match="'size' must be from 12 to 200, got 8"):
        arena("clutter", 1, "+env.parameters.size=8")
    env, _ = first_views("clutter", "env.task.size=12", worlds=512)
    assert env.step(discrete([0] * 512), fresh_arrays(env.spec.sensors)).endings is None


def test_in_clutter_only_the_pattern_tells_a_target():
    env, _ = first_views("clutter", *VARIED, worlds=1024)
    crates = env.worlds.bodies[:, clutter.FIRST : env.task.num_bodies]
    targets = crates["tag"] == clutter.TARGET_TAG
    assert (targets.sum(1) == 2).all()
    np.testing.assert_array_equal(crates["texture"] == w.MOTIF + 0b010_101_010, targets)
    assert {int(texture - w.MOTIF).bit_count() for texture in np.unique(crates["texture"])} == {4}
    for values in (*(crates[key] for key in ("red", "blue", "height")), np.hypot(crates["x"], crates["z"])):
        assert abs(values[targets].mean() - values.mean()) < 4 * values.std() / math.sqrt(targets.sum())
