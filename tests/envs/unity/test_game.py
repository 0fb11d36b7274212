"""A scene with all its behaviours and teams at once, and its groups."""

import sys

import numpy as np
import pytest

import visenc
from unity_support import (
    CAMERA,
    NAME,
    VECTOR,
    Cast,
    Script,
    build,
    playing,
    unity_env,
    unity_game,
    unity_run,
    walk,
    walk_game,
)
from visenc import VisencError
from visenc.encoders import ActionSpec
from visenc.experiments.envs.interface import Actions, EnvSpec, fresh_arrays
from visenc.experiments.envs.unity.stand_in.scene import Record, Step
from visenc.experiments.training.data.collector import Collector
from visenc.experiments.training.data.rollout import COMPLETE

SIMPLE = EnvSpec((VECTOR,), ActionSpec(branches=(3,)))
RIVAL, LATE = "Quiz?team=1", "Late One?team=1"


def says(agent, reward=0.0, **more):
    return Record(agent, [np.array([agent])], reward, **more)


def cast(starts, *arguments, **scene):
    return playing(lambda received: Cast(received, starts, **scene), *arguments)


def test_every_name_gets_its_own_actions_and_a_late_one_joins():
    with cast({NAME: 0, RIVAL: 0, LATE: 2}) as (address, scenes), unity_game(**address) as game:
        assert list(game.specs) == [NAME, RIVAL]
        choices, sink, names = {NAME: 2, RIVAL: 1, LATE: 0}, fresh_arrays([]), []
        timesteps = game.reset(lambda _: sink)
        for _ in range(4):
            names.append(list(timesteps))
            actions = {name: Actions(np.zeros((4, 0)), np.full((4, 1), choices[name])) for name in timesteps}
            timesteps = game.step(actions, lambda _: sink)
        assert (game.num_agents(LATE), game.has_groups(LATE), timesteps[LATE].groups) == (4, False, None)
    assert names == [[NAME, RIVAL]] * 2 + [[NAME, RIVAL, LATE]] * 2
    answers = {name: quiz.answers[NAME] for name, quiz in scenes[0].quizzes.items()}
    assert answers == {NAME: [2] * 16, RIVAL: [1] * 16, LATE: [0] * 8}


def test_a_restart_loses_the_episodes_of_a_name_that_is_not_back_yet():
    with cast({NAME: 0, LATE: 2}) as (address, _), unity_game(**address) as game:
        walk_game(game, 2)
        game.set_parameters({}, restart=True)
        after = game.step({}, lambda _: fresh_arrays([]))
    assert [(len(after[name].lost), len(after[name].agents)) for name in (NAME, LATE)] == [(4, 4), (4, 0)]


@pytest.mark.skipif(sys.platform == "win32", reason="the player is a shell script")
def test_groups_differ_between_players_and_a_failed_player_loses_every_name():
    path = build("--fault", "crash=3", starts={NAME: 0, RIVAL: 0}, group_size=2)
    with unity_game(path=path, num_players=2, max_restarts=9) as game:
        assert (game.has_groups(NAME), game.num_agents(RIVAL)) == (True, 8)
        first, *rest = walk_game(game, 5)
    groups = np.concatenate([first[NAME].groups, first[RIVAL].groups]).reshape(-1, 2)
    assert (groups[:, 0] == groups[:, 1]).all()
    assert len(set(groups[:, 0]) - {0}) == 8
    for name in (NAME, RIVAL):
        assert next(len(step[name].lost) for step in rest if step[name].lost is not None) in (4, 8)


def test_a_group_is_read_at_each_decision_and_a_leaver_reports_alone():
    steps = [
        [says(1), says(2)],
        [says(1, group_id=7), says(2, group_id=7)],
        [says(2, 0.5, done=True, group_id=7, group_reward=1)],
        [says(1, group_id=7, group_reward=3), says(9)],
    ]
    with playing(Script(SIMPLE, steps)) as (address, _), unity_game(**address) as game:
        assert not game.has_groups(NAME)
        unregistered, joined, left, back = (each[NAME] for each in walk_game(game, 3))
        assert game.has_groups(NAME)
    assert [unregistered.groups, joined.groups.tolist(), back.groups.tolist()] == [None, [7, 7], [7, 0]]
    assert (len(left.agents), left.endings.agents.tolist(), left.endings.cut_off.any()) == (0, [1], False)
    assert (left.endings.reward.tolist(), left.endings.group_reward.tolist()) == ([1.5], [1])


@pytest.mark.parametrize(
    "trainer",
    [[], ["trainer=sac", "trainer.rollout_size=32", "trainer.buffer_init_steps=32"]],
    ids=["ppo", "sac"],
)
def test_a_step_is_learnt_from_with_its_own_and_its_groups_reward(trainer, monkeypatch):
    """Mates carry one group reward, which is not added up. A mate's own reward stays with it."""
    episode = [
        [says(1, 100, group_id=1, group_reward=200), says(2, 100, group_id=1, group_reward=200)],
        [says(1, 1, group_id=1, group_reward=4), says(2, 2, group_id=1, group_reward=4)],
        [says(2, 8, done=True, group_id=1, group_reward=16)],
        [says(1, 32, done=True, group_id=1, group_reward=-64)],
    ]
    learnt, take = set(), Collector.take

    def watched(collector, steps):
        rows = collector.rollout.rows[: collector.rollout.size]
        learnt.update(rows["reward"][rows["status"] == COMPLETE].tolist())
        return take(collector, steps)

    monkeypatch.setattr(Collector, "take", watched)
    with playing(Script(SIMPLE, episode * 40)) as (address, _):
        settings = [*trainer, "arm=blind", "execution=eager", "budget.steps=64"]
        score = visenc.train(unity_run(*settings, **address), quiet=True)["eval"]
    assert learnt == {1 + 4, 2 + 4, 8 + 16, 32 - 64}
    assert (score["own_return_mean"], score["group_return_mean"]) == ((33 + 10) / 2, (-60 + 20) / 2)


def test_statistics_go_to_every_name_and_success_to_the_one_that_ends():
    steps = [
        Step({NAME: [says(1)]}, [("Size", 5, 0)]),
        Step({NAME: [says(1)], LATE: [says(2)]}),
        Step({LATE: [says(2, done=True)], NAME: [says(1)]}, [("Won", 1, 0)]),
        Step({NAME: [says(1, done=True)]}, [("Won", 0, 0)]),
    ]
    with playing(Script(SIMPLE, steps)) as (address, _), unity_game(**address, success_stat="Won") as game:
        seen = walk_game(game, 3)
        metrics = [game.take_stats(name).metrics for name in (NAME, LATE)]
    assert (seen[2][LATE].endings.success.tolist(), seen[3][NAME].endings.success.tolist()) == ([1], [0])
    assert metrics == [{"Size": 5, "Won": 0.5, "player_restarts": 0}] * 2


def test_cameras_are_checked_for_each_name_and_for_a_chosen_one_that_is_late():
    with cast({NAME: 0, RIVAL: 0}, "--fault", "blank=9") as (address, _), unity_game(**address) as game:
        for name in (NAME, RIVAL):
            game.check_sensors(name, [VECTOR])
            with pytest.raises(VisencError, match="one flat colour"):
                game.check_sensors(name, [CAMERA])
    with (
        cast({NAME: 0, LATE: 3}, "--fault", "blank=9") as (address, _),
        unity_env(**address, behavior="Late One", others="zeros") as env,
        pytest.raises(VisencError, match="one flat colour"),
    ):
        walk(env, 0)


def test_sensor_settings_may_be_meant_for_a_late_name():
    with cast({NAME: 0}) as (address, _), unity_game(**address, sensors={"Eyes": {"kind": "rays"}}) as game:
        assert any("no sensor 'Eyes'" in warning for warning in game.take_stats(NAME).warnings)


@pytest.mark.parametrize(
    ("other", "cure", "not_a_cure"),
    [
        (RIVAL, "self_play=default", "mlagents_config"),
        (LATE, '"+behaviors.Late One={}" "+behaviors.Quiz={}"', "self_play"),
    ],
)
def test_an_ambiguous_scene_is_refused_with_the_cure_that_fits(other, cure, not_a_cure):
    with cast({NAME: 0, other: 0}) as (address, _), pytest.raises(VisencError, match="Pick one") as error:
        unity_env(**address)
    assert cure in str(error.value)
    assert not_a_cure not in str(error.value)


def test_a_scene_has_no_scripted_player():
    with (
        cast({NAME: 0, RIVAL: 0}) as (address, _),
        pytest.raises(VisencError, match=r"no scripted player for 'Quiz\?team=1'.*zeros, random or a run"),
    ):
        unity_env(**address, team=0, others="scripted")
