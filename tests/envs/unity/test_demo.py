from pathlib import Path

import numpy as np
import pytest

from support import SHARED, needs_shared
from unity_support import CAMERA, RAYS
from visenc import VisencError
from visenc.encoders import ActionSpec
from visenc.experiments.envs.unity import official
from visenc.experiments.envs.unity.demo import read_demo
from visenc.experiments.envs.unity.stand_in import wire


def delimited(message):
    content, prefix = message.SerializeToString(), b""
    length = len(content)
    while length > 127:
        prefix, length = prefix + bytes([length & 127 | 128]), length >> 7
    return prefix + bytes([length]) + content


def recording(steps=3):
    meta = official.DemonstrationMeta(api_version=1, demonstration_name="Mine", number_steps=steps)
    content = delimited(meta).ljust(33, b"\0") + delimited(wire.brain("Quiz", ActionSpec(1, (3,)), "3.0.0"))
    for step in range(3):
        seen = [
            wire.observation(s, np.full(s.stored_shape, step, s.stored_dtype), "3.0.0", True)
            for s in (CAMERA, RAYS)
        ]
        info = official.AgentInfo(reward=step, done=step == 2, observations=seen)
        action = {"continuous_actions": [step / 2], "discrete_actions": [step]}
        content += delimited(official.AgentInfoActionPair(agent_info=info, action_info=action))
    return content + meta.SerializeToString()


def test_a_recording_is_read_by_count():
    Path("a.demo").write_bytes(recording())
    demo = read_demo(Path("a.demo"))
    assert (demo.name, demo.spec.sensors, demo.spec.actions) == ("Mine", (CAMERA, RAYS), ActionSpec(1, (3,)))
    assert (demo.rewards.tolist(), demo.done.tolist()) == ([0, 1, 2], [False, False, True])
    assert demo.observations()[CAMERA.name].mean(axis=(1, 2, 3)).tolist() == [0, 1, 2]
    assert [column.ravel().tolist() for column in demo.actions()] == [[0, 0.5, 1], [0, 1, 2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an ML-Agents recording"),
        (b"behaviors:\n  Quiz: {}\n" * 9, "not an ML-Agents recording"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (recording()[:-60], "cut short or damaged after 2 of its 3 steps"),
        (recording(steps=2**31 - 1), "after 3 of its 2,147,483,647 steps"),
        (recording(steps=0), "holds no steps"),
    ],
    ids=["empty", "text", "pointer", "torn", "overcounted", "unfinished"],
)
def test_other_files_are_explained(content, message):
    Path("a.demo").write_bytes(content)
    with pytest.raises(VisencError, match=message):
        read_demo(Path("a.demo"))


@needs_shared
@pytest.mark.parametrize(
    ("name", "steps", "shapes", "actions"),
    [
        ("ExpertGridWorld", 53, [(3, 64, 84)], ActionSpec(0, (5,))),
        ("testdcvis", 38, [(3, 84, 84), (0,)], ActionSpec(0, (3, 3, 3, 2))),
        ("testhybridvis", 25, [(3, 84, 84), (1,)], ActionSpec(3, (2,))),
        ("ExpertPushBlock", 2558, [(105,), (105,)], ActionSpec(0, (7,))),
    ],
)
def test_unitys_own_recordings(name, steps, shapes, actions):
    demo = read_demo(SHARED / "unity" / "recordings" / f"{name}.demo")
    assert (len(demo.records), demo.spec.actions) == (steps, actions)
    assert sorted(sensor.shape for sensor in demo.spec.sensors) == sorted(shapes)
    chosen = demo.actions().discrete
    assert chosen.shape == (steps, len(actions.branches))
    assert (chosen < actions.branches).all()
