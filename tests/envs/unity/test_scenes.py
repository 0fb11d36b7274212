import numpy as np
import pytest

import visenc
from unity_support import CAMERA, NAME, RAYS, VECTOR, Quiz, Script, playing, unity_env, unity_run, walk
from visenc import VisencError
from visenc.encoders import ActionSpec, SensorSpec
from visenc.experiments.envs.interface import Actions, EnvSpec, fresh_arrays
from visenc.experiments.envs.unity.connection.channels import Channels
from visenc.experiments.envs.unity.stand_in.scene import Record, Step
from visenc.experiments.envs.unity.stand_in.wire import stats_channel
from visenc.experiments.inference.trained import load_run
from visenc.experiments.runs.folder import RunFolder

SIMPLE = EnvSpec((VECTOR,), ActionSpec(branches=(3,)))
RIVAL = "Rival?team=1"


def says(agent, reward=0.0, **more):
    """A record whose one observation is its agent's id."""
    return Record(agent, [np.array([agent])], reward, **more)


def train(*overrides, arguments=(), env=None, folder="run", **scene):
    with playing(lambda received: Quiz(received, **scene), *arguments) as (address, scenes):
        return visenc.train(unity_run(*overrides, folder=folder, **address, **env or {}), quiet=True), scenes


def test_agents_that_shuffle_end_leave_and_join():
    steps = [
        [says(10), says(20), says(30)],
        [says(30, 1), says(10, 2)],
        [says(20, 4, done=True, interrupted=True)],
        [says(10, 8, done=True), says(10), says(30, 16, done=True), says(30, done=True)],
        [says(40), says(99, done=True), says(20), says(10, 32)],
    ]
    scene = Script(SIMPLE, steps)
    with playing(scene) as (address, _), unity_env(**address) as env:
        sink = fresh_arrays([VECTOR])
        timesteps = [env.reset(sink)]
        for _ in steps[1:]:
            choices = (timesteps[-1].observations[VECTOR.name] // 10 % 3).astype(np.int64)
            timesteps.append(env.step(Actions(np.zeros((len(choices), 0)), choices), sink))
    assert [timestep.agents.tolist() for timestep in timesteps] == [[0, 1, 2], [2, 0], [], [0], [2, 1, 0]]
    assert [timestep.reward.tolist() for timestep in timesteps] == [[0, 0, 0], [1, 2], [], [0], [0, 0, 32]]
    cut, ended = timesteps[2].endings, timesteps[3].endings
    assert (cut.agents.tolist(), cut.reward.tolist(), cut.cut_off.tolist()) == ([1], [4], [True])
    assert cut.final[VECTOR.name].tolist() == [[20]]
    assert (ended.agents.tolist(), ended.reward.tolist(), ended.cut_off.any()) == ([0, 2], [8, 16], False)
    assert timesteps[4].endings is None
    assert [a and a.discrete.ravel().tolist() for a in scene.actions] == [[1, 2, 0], [0, 1], None, [1]]


def test_a_new_id_for_every_episode_takes_no_more_numbers():
    steps = [[says(0)]] + [[says(step, done=True), says(step + 1)] for step in range(20)]
    with playing(Script(SIMPLE, steps)) as (address, _), unity_env(**address) as env:
        assert {timestep.agents[0] for timestep in walk(env, 20)} == {0}


@pytest.mark.parametrize(
    ("package", "actions"),
    [("3.0.0", ActionSpec(2, (2, 3))), ("1.0.8", ActionSpec(2)), ("1.0.8", ActionSpec(0, (2, 3)))],
)
def test_hybrid_and_legacy_actions_arrive(package, actions):
    scene = Script(EnvSpec((VECTOR,), actions), [[says(1), says(2)]])
    continuous = np.array([[0.5, -1], [0.25, 1]], np.float32)[:, : actions.continuous]
    sent = Actions(continuous, np.array([[1, 2], [0, 1]])[:, : len(actions.branches)])
    with playing(scene, "--package", package) as (address, _), unity_env(**address) as env:
        assert env.spec.actions == actions
        env.reset(fresh_arrays([]))
        env.step(sent, fresh_arrays([]))
    assert [column.tolist() for column in scene.actions[0]] == [column.tolist() for column in sent]


def test_a_forbidden_action_is_never_sent():
    masked = [says(1, forbidden=[True, False, True]), says(2), says(3, done=True), says(3)]
    scene = Script(SIMPLE, [masked])
    with playing(scene) as (address, _):
        visenc.train(unity_run("eval.max_episode_steps=3", **address), quiet=True)
    chosen = np.array([actions.discrete[:, 0] for actions in scene.actions])
    assert (set(chosen[:, 0]), set(chosen[:, 1])) == ({1}, {0, 1, 2})


def test_a_message_over_four_mebibytes():
    camera = SensorSpec("CameraSensor", "image", (3, 84, 84))
    frames = np.random.default_rng(0).integers(0, 256, (56, 84, 84, 3), np.uint8)
    scene = Script(
        EnvSpec((camera,), SIMPLE.actions), [[Record(i, [frame]) for i, frame in enumerate(frames)]]
    )
    assert 4 * frames.size > 4 << 20
    with playing(scene, "--uncompressed") as (address, _), unity_env(**address) as env:
        np.testing.assert_allclose(walk(env, 0)[0].observations[camera.name], frames / 255, rtol=1e-6)


def test_the_budget_is_exact_whatever_the_agents_and_their_periods():
    results = [
        train("budget.steps=250", "arm=rays", folder=f"run{agents}-{period}", agents=agents, period=period)[0]
        for agents, period in [(1, 1), (12, 1), (12, 5)]
    ]
    with playing(Script(SIMPLE, [[says(i, done=done) for i in range(2048) for done in (True, False)]])) as (
        at,
        _,
    ):
        results.append(visenc.train(unity_run("budget.steps=250", **at), quiet=True))
    assert {(result["steps"], result["updates"], result["status"]) for result in results} == {
        (250, 21, "finished")
    }
    assert results[-1]["eval"]["episodes"] == 2048


@pytest.mark.parametrize("arm", ["camera", "rays"])
def test_an_arm_learns_over_the_wire_with_one_press_of_play(arm, capsys):
    settings = (
        "budget.steps=2500",
        "trainer.learning_rate=0.01",
        "eval.episodes=64",
        "clip=true",
        f"arm={arm}",
    )
    result, scenes = train(*settings, env={"success_stat": "Perfect"}, agents=16)
    assert result["eval"]["return_mean"] > 3.5  # of 4; guessing gives 1.3
    assert result["eval"]["success_rate"] > 0.85
    assert len(scenes) == capsys.readouterr().err.count("Press Play") == 1
    assert RunFolder("run").metrics()[-2]["env/Perfect"] > 0.8


def test_corrupting_an_ignored_sensor_changes_nothing():
    clean, _ = train("arm=camera", folder="clean")
    train("arm=camera", folder="corrupt", noise=True)
    assert [sensor["name"] for sensor in clean["sensors"]] == [CAMERA.name, VECTOR.name]
    assert f"ignores {RAYS.name}" in RunFolder("clean").log_file.read_text()
    weights = [load_run(folder).policy.state_dict() for folder in ("clean", "corrupt")]
    assert all(weights[0][name].equal(weights[1][name]) for name in weights[0])
    by_name, _ = train("arm=rays", "arm.sensors=[RayP*]")
    assert [sensor["name"] for sensor in by_name["sensors"]] == [RAYS.name, VECTOR.name]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, r"several behaviours: Quiz\?team=0, Rival\?team=1. Pick one"),
        ({"behavior": "Quiz"}, r"also has the behaviour 'Rival\?team=1'. Say what drives it"),
        (
            {"behavior": "Quizz", "timeout_wait": 2},
            r"No agent of 'Quizz'.*The scene has: Quiz\?team=0, Rival",
        ),
        (
            {"behavior": "Quiz", "others": "zeroes"},
            "takes zeros, random or a run.*zeroes is not a run folder",
        ),
    ],
)
def test_several_behaviours_need_clear_orders(settings, message):
    with pytest.raises(VisencError, match=message):
        train(env=settings, rival=True)


def test_other_behaviours_are_driven_by_zeros_dice_or_a_run():
    train(
        "budget.steps=2500",
        "trainer.learning_rate=0.01",
        "arm=rays",
        "arm.optional=[]",
        folder="expert",
        agents=16,
    )
    scenes = {}
    for others in ("zeros", "random", "expert"):
        settings = {"team": 0, "others": {"Rival": others}}
        scenes[others] = train(env=settings, folder=f"against-{others}", rival=True)[1][0]
    assert set(scenes["zeros"].answers[RIVAL]) == {0}
    assert set(scenes["random"].answers[RIVAL]) == {0, 1, 2}
    right = {others: scene.right[RIVAL] / len(scene.answers[RIVAL]) for others, scene in scenes.items()}
    assert right["random"] < 0.5 < 0.9 < right["expert"]


def test_the_chosen_behaviour_may_appear_late():
    scene = Script(SIMPLE, [Step({RIVAL: [says(1)]})] * 3 + [Step({RIVAL: [], NAME: [says(2), says(3)]})])
    with playing(scene) as (address, _), unity_env(**address, behavior="Quiz", others="zeros") as env:
        assert walk(env, 1)[0].observations[VECTOR.name].tolist() == [[2], [3]]


def test_settings_and_parameters_reach_the_scene():
    parameters = {
        "gravity": -9.5,
        "mass": {"sampler_type": "uniform", "min_value": 0.5, "max_value": 10, "seed": 3},
        "drag": {"sampler_type": "gaussian", "st_dev": 2},
        "size": {"sampler_type": "multirangeuniform", "intervals": [[1, 2], [5, 6]], "seed": 4},
    }
    with playing(Quiz) as (address, scenes):
        with unity_env(**address, parameters=parameters, num_areas=3, width=320, quality_level=1):
            received = scenes[0].received
            assert received.engine == {
                "resolution": (320, 84),
                "quality_level": 1,
                "time_scale": 20,
                "target_frame_rate": -1,
                "capture_frame_rate": 60,
            }
        with unity_env(**address, time_scale=1):
            assert received.engine["time_scale"] == 1
    assert received.num_areas == 3
    assert received.parameters.pop("drag")[::2] == ("gaussian", [1, 2])
    assert received.parameters == {
        "gravity": -9.5,
        "mass": ("uniform", 3, [0.5, 10]),
        "size": ("multirangeuniform", 4, [1, 2, 5, 6]),
    }


def test_statistics_are_aggregated_as_the_scene_asks():
    stats = [
        (name, value, how) for value in (1, 2, 6) for how, name in enumerate(["mean", "last", "sum", "hist"])
    ]
    scene = Script(SIMPLE, [[says(1)], Step({NAME: [says(1)]}, [*stats, ("mean", np.nan, 0)])])
    with playing(scene) as (address, _), unity_env(**address) as env:
        walk(env, 2)
        taken = env.take_stats()
        assert taken.metrics == {"mean": 3, "last": 6, "sum": 18, "hist": 3, "player_restarts": 0}
        assert env.take_stats().metrics == {"player_restarts": 0}


@pytest.mark.parametrize(
    ("stats", "success", "warning"),
    [
        ([("Won", 0), ("Won", 1), ("Won", 0)], [0, 1, 0], None),
        ([("Won", 1), ("Won", 1)], [0, 1, 1], None),
        ([("Wons", 1)], [0, 0, 0], "Did you mean 'Wons'"),
        ([("Won", 1), ("Won", 0)] * 2, [0.5] * 3, "more often than episodes end"),
    ],
)
def test_success_is_matched_to_the_episodes_that_end_with_it(stats, success, warning):
    ending = [says(1, done=True, interrupted=True), says(2, done=True), says(3, done=True)]
    scene = Script(
        SIMPLE, [[says(1), says(2), says(3)], Step({NAME: ending}, [(*stat, 0) for stat in stats])]
    )
    with playing(scene) as (address, _), unity_env(**address, success_stat="Won") as env:
        assert walk(env, 1)[1].endings.success.tolist() == success
        about_it = [text for text in env.take_stats().warnings if "'Won'" in text]
    assert [warning in text for text in about_it] == [True] * bool(warning)


def test_a_games_own_side_channel_is_skipped_quietly(capsys):
    own = bytes(16) + (3).to_bytes(4, "little") + b"log"
    stats = Channels().receive(own + stats_channel([("Score", 2, 0)]) + own)
    assert {name: [value for value, _ in entries] for name, entries in stats.items()} == {"Score": [2]}
    assert capsys.readouterr() == ("", "")
    with pytest.raises(VisencError, match="side channel message that cannot be read"):
        Channels().receive(own + b"torn")


def test_stopping_play_leaves_a_run_that_resumes():
    with pytest.raises(VisencError, match="The Unity Editor left Play mode"):
        train(arguments=("--fault", "quit=40"))
    assert (RunFolder("run").result()["status"], RunFolder("run").result()["steps"]) == ("failed", 128)
    assert train()[0]["steps"] == 256
