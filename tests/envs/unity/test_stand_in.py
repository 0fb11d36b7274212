import numpy as np
import pytest

from support import composed
from unity_support import Quiz, playing, unity_env, unity_game, walk
from visenc import VisencError
from visenc.experiments.envs.arena.env import Arena
from visenc.experiments.envs.arena.game import ArenaGame
from visenc.experiments.envs.arena.world import ABSENT
from visenc.experiments.envs.controllers import RandomController
from visenc.experiments.envs.interface import Actions, fresh_arrays
from visenc.experiments.envs.unity.stand_in.arena_scene import SUCCESS_STAT, ArenaScene
from visenc.experiments.envs.unity.stand_in.scene import Received


def play(env):
    sink, dice = fresh_arrays(env.spec.sensors), RandomController(env.spec.actions, 0)
    timestep, arrays = env.reset(sink), []
    for _ in range(25):
        timestep = env.step(dice.act(timestep), sink)
        arrays += [timestep.agents, timestep.reward, *timestep.observations.values()]
        if timestep.endings:
            arrays += [*timestep.endings[:4], *timestep.endings.final.values()]
    return arrays


def test_an_arena_task_is_the_same_over_the_wire():
    config = composed("env.num_worlds=6", "env.task.max_steps=10", "env.camera.stacks=2").env
    with playing(lambda received: ArenaScene(config, ["image", "rays"], received)) as (address, scenes):
        with unity_env(**address, success_stat=SUCCESS_STAT, check_frames=False) as env:
            assert [sensor.kind for sensor in env.spec.sensors] == ["image", "rays"]
            wired = play(env)
        direct = play(Arena(config, "train", scenes[0].seed))
    assert len(wired) > 25 * 4
    for ours, theirs in zip(wired, direct, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def play_game(game):
    """Everything that the teams are told in 25 random steps."""
    dice = {
        name: RandomController(spec.actions, index) for index, (name, spec) in enumerate(game.specs.items())
    }

    def sinks(name):
        return fresh_arrays(game.specs[name].sensors)

    timesteps, arrays = game.reset(sinks), []
    for _ in range(25):
        timesteps = game.step({name: dice[name].act(each) for name, each in timesteps.items()}, sinks)
        for each in timesteps.values():
            arrays += [each.agents, each.groups, each.reward, *each.observations.values()]
            if each.endings:
                arrays += [*each.endings[:3], *each.endings.final.values()]
    return arrays


def soccer(*overrides):
    return composed("env=arena/soccer", "env.num_worlds=2", "env.task.max_steps=10", *overrides).env


def test_a_team_game_is_the_same_over_the_wire_under_another_name():
    config = soccer()
    with playing(lambda got: ArenaScene(config, ["image", "rays"], got, "SoccerTwos")) as (address, scenes):
        with unity_game(**address, check_frames=False) as game:
            assert list(game.specs) == ["SoccerTwos?team=0", "SoccerTwos?team=1"]
            wired = play_game(game)
        direct = play_game(ArenaGame(config, "train", scenes[0].seed))
    assert len(wired) > 25 * 10
    for ours, theirs in zip(wired, direct, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_an_agent_that_leaves_reports_alone_and_returns_under_a_new_id():
    scene = ArenaScene(soccer("env.num_worlds=1"), ["rays"], Received(0, 1), "Striker", "Goalie")
    striker, goalie = scene.behaviors
    assert (striker, goalie) == ("Striker?team=0", "Goalie?team=1")

    def after(step):
        asking = {name: sum(not r.done for r in records) for name, records in step.records.items()}
        return scene.step(
            {name: Actions.zeros(n, scene.behaviors[name].actions) for name, n in asking.items() if n}
        )

    step = scene.reset()
    scene._arena.worlds.bodies["form"][0, 1] = ABSENT
    step = after(step)
    assert [(r.id, r.done, r.interrupted, r.group_id) for r in step.records[striker]] == [(1, True, False, 1)]
    assert goalie not in step.records
    step = after(step)
    assert [[r.id for r in records] for records in step.records.values()] == [[0], [2, 3]]
    while not step.stats:
        step = after(step)
    assert [(r.id, r.interrupted) for r in step.records[striker]] == [(0, True), (0, False), (4, False)]
    assert {name for name, *_ in step.stats} == {"Striker/Team0/Success", "Goalie/Team1/Success"}


def test_a_goal_is_sent_as_a_group_reward():
    scene = ArenaScene(soccer("env.num_worlds=1"), ["rays"], Received(0, 1))
    scene.reset()
    ball = scene._arena.worlds.bodies[0, -1]
    ball["x"], ball["z"] = 0, 9.5
    step = scene.step({name: Actions.zeros(2, spec.actions) for name, spec in scene.behaviors.items()})
    ended = {
        name: [(r.reward, r.group_reward) for r in sent if r.done] for name, sent in step.records.items()
    }
    assert ended == {"Player?team=0": [(0, 1)] * 2, "Player?team=1": [(0, -1)] * 2}
    with pytest.raises(VisencError, match="one name, or one for each team"):
        ArenaScene(soccer(), ["rays"], Received(0, 1), "A", "B", "C")


def test_replay_repeats_what_was_encoded_once():
    with playing(Quiz, "--replay", "5") as (address, scenes), unity_env(**address) as env:
        signs = [timestep.observations["RayPerceptionSensor"].tolist() for timestep in walk(env, 15)[1:]]
    assert signs == signs[:5] * 3
    assert signs[0] != signs[1]
    assert scenes[0].tick == 6
