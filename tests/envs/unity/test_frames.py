from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import visenc
from unity_support import CAMERA, RAYS, Quiz, Script, build, launched, playing, unity_env, unity_run, walk
from visenc import VisencError
from visenc.encoders import ActionSpec, SensorSpec
from visenc.experiments.envs.interface import EnvSpec
from visenc.experiments.envs.unity.stand_in.scene import Record


@pytest.mark.parametrize("off", ["env.no_graphics=true", "env.args=[-NoGraphics]"])
def test_a_camera_arm_without_graphics_is_refused_before_launch(off):
    with pytest.raises(VisencError, match="a camera draws nothing"):
        visenc.train(["env=unity", f"env.path={build()}", off, "arm=camera"])
    assert not launched()


def test_without_graphics_rays_train_and_a_camera_found_later_is_refused():
    settings = {"path": build(), "no_graphics": True}
    with pytest.raises(VisencError, match="reads the camera 'CameraSensor'"):
        visenc.train(unity_run("arm=all", **settings), quiet=True)
    result = visenc.train(unity_run("arm=rays", "clip=true", **settings), quiet=True)
    assert (result["status"], [text for text in result["warnings"] if "Camera" in text]) == ("finished", [])


@pytest.mark.parametrize(("level", "share"), [(205, "0.804"), (0, "0.000")])
def test_blank_frames_stop_the_run_and_are_saved(level, share):
    with playing(Quiz, "--fault", f"blank={level}") as (address, _):
        with pytest.raises(VisencError, match=rf"(?s)one flat colour \(level {share}\).*Xvfb"):
            visenc.train(unity_run("arm=camera", **address), quiet=True)
        assert not Path("run").exists()
        assert Image.open("logs/blank-frames.png").getpixel((100, 100)) == (level,) * 3
        assert visenc.train(unity_run("arm=rays", **address), quiet=True)["status"] == "finished"


def test_a_few_dark_frames_are_no_fault():
    with playing(lambda received: Quiz(received, dark=3)) as (address, _), unity_env(**address) as env:
        frames = [report.observations[CAMERA.name].any() for report in walk(env, 4)]
    assert frames == [False, False, False, True, True]


def test_an_empty_grid_sensor_is_no_fault():
    grid = SensorSpec("GridSensor-OneHot", "image", (5, 8, 8))
    scene = Script(EnvSpec((grid,), ActionSpec(1)), [[Record(0, [np.zeros((8, 8, 5), np.uint8)])]])
    with playing(scene) as (address, _), unity_env(**address) as env:
        assert walk(env, 1)[1].observations[grid.name].shape == (1, 8, 8, 5)


def test_frames_that_turn_blank_later_are_warned_of():
    lit = np.arange(1440).astype(np.uint8).reshape(CAMERA.stored_shape)
    scene = Script(EnvSpec((CAMERA,), ActionSpec(1)), [[Record(0, [lit])], [Record(0, [0 * lit])]])
    with playing(scene) as (address, _), unity_env(**address) as env:
        walk(env, 200)
        assert any("lost its display" in warning for warning in env.take_stats().warnings)


@pytest.mark.parametrize(
    ("every", "moving", "share", "warns"), [(7, 1, 6 / 7, True), (1, 1, 0, False), (1, 0, 1, False)]
)
def test_a_camera_that_lags_behind_the_rays_is_warned_of(every, moving, share, warns):
    def seen(step):
        return [np.eye(20, 24, step % 20, np.uint8)[..., None].repeat(3, 2), np.full(3, step)]

    scene = Script(
        EnvSpec((CAMERA, RAYS), ActionSpec(1)), [[Record(0, seen(moving * step))] for step in range(142)]
    )
    with playing(scene, "--fault", f"stale={every}") as (address, _), unity_env(**address) as env:
        walk(env, 141, [CAMERA])
        stats = env.take_stats()
    assert stats.metrics["repeated_frames/CameraSensor"] == pytest.approx(share)
    assert any("repeats its last frame" in warning for warning in stats.warnings) == warns
