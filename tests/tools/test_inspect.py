from pathlib import Path

import pytest
from PIL import Image

import visenc
from support import SHARED, needs_shared
from unity_support import Quiz, playing
from visenc.experiments.cli.main import main
from visenc.experiments.configuration.composer import Composer


def starter(name="starter"):
    composer = Composer("inspect")
    loaded = composer.load([f"experiment={name}"])
    return composer.typed(loaded), list(loaded.study.arms)


def test_a_unity_scene_with_two_behaviours(capsys):
    with playing(lambda received: Quiz(received, rival=True)) as (address, _):
        assert main(["inspect", "env=unity", f"env.port={address['port']}", "--steps", "41"]) == 0
    printed = capsys.readouterr().out
    for line in (
        "Behaviour Quiz?team=0: 4 agents; seen: 164 decisions, 40 episode endings",
        "Behaviour Rival?team=1",
        "actions: discrete branches of 3",
        "sensor 0: CameraSensor (image 20x24x3)",
        "arm=rays reads RayPerceptionSensor, VectorSensor_size1",
        "Statistics: Perfect",
    ):
        assert line in printed
    # The first panel is the frame, 216 pixels high: one white bar of three.
    picture = Image.open("inspect/Quiz_team=0.png")
    assert sorted(picture.getpixel((8 + x, 100))[0] for x in (43, 129, 215)) == [0, 0, 255]
    config, arms = starter()
    assert (config.env.behavior, config.env.team, config.env.others) == ("Quiz", 0, "random")
    assert arms == ["camera", "rays", "blind"]


def test_teams_and_groups_are_listed_with_what_trains_them(capsys):
    assert main(["inspect", "env=arena/soccer", "env.num_worlds=3", "--steps", "2"]) == 0
    printed = capsys.readouterr().out
    for line in (
        "Behaviour Player?team=1: 6 agents; seen: 12 decisions",
        "team 1 of Player's teams 0, 1; self_play=default",
        "groups: 3 of 2 agents, no group reward seen; trainer=poca",
    ):
        assert line in printed
    assert len(list(Path("inspect").glob("Player*.png"))) == 2
    assert starter()[0].env.name == "soccer"


def test_a_blank_camera_is_pointed_out(capsys):
    with playing(Quiz, "--fault", "blank=205") as (address, _):
        main(["inspect", "env=unity", f"env.port={address['port']}", "--steps", "5"])
    assert "'CameraSensor' showed one flat colour" in capsys.readouterr().out


def test_the_starter_repeats_the_overrides_and_spares_an_earlier_one():
    overrides = ["env=arena/seek", "env.num_worlds=2", "env.camera.width=20"]
    assert main(["inspect", *overrides, "--steps", "2"]) == 0
    assert starter()[0].env == visenc.compose(overrides).env
    Path("inspect/experiment/starter.yaml").write_text("# mine")
    main(["inspect", *overrides, "--steps", "2"])
    assert Path("inspect/experiment/starter.yaml").read_text() == "# mine"
    assert starter("starter2")[0].env.num_worlds == 2


@needs_shared
@pytest.mark.parametrize(
    ("name", "line"),
    [("testhybridvis", "3 continuous and discrete branches of 2"), ("testdcvis", "arm=blind reads nothing")],
)
def test_a_recording(name, line, capsys):
    assert main(["inspect", str(SHARED / "unity" / "recordings" / f"{name}.demo")]) == 0
    assert line in capsys.readouterr().out
    assert len(list(Path("inspect").glob("*.png"))) == 1
    assert starter()[1] == ["camera", "blind"]


def test_a_missing_recording(capsys):
    assert main(["inspect", "gone.demo"]) == 1
    assert "Cannot read gone.demo" in capsys.readouterr().err
