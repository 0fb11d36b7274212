"""One team of an arena game as an environment."""

import numpy as np
import pytest

from support import composed
from visenc import VisencError
from visenc.experiments.envs.controllers import RandomController
from visenc.experiments.envs.interface import Actions, fresh_arrays
from visenc.experiments.envs.make import make_env, make_game
from visenc.experiments.runs.checkpoint import snapshot


def soccer(*overrides):
    return make_env(composed("env=arena/soccer", "env.num_worlds=2", *overrides).env, "train", 0)


def bodies_after(env, steps):
    for _ in range(steps):
        env.step(Actions.zeros(env.num_agents, env.spec.actions), fresh_arrays([]))
    return env.game.worlds.bodies.copy()


@pytest.mark.parametrize(
    ("overrides", "name", "moved"),
    [
        ([], "Player?team=0", [False, False, True, True]),
        (["env.team=1"], "Player?team=1", [True, True, False, False]),
        (["env.others=zeros"], "Player?team=0", [False] * 4),
    ],
)
def test_the_first_name_that_fits_plays_against_the_script(overrides, name, moved):
    env = soccer(*overrides)
    env.reset(fresh_arrays([]))
    before, after = bodies_after(env, 0), bodies_after(env, 2)
    assert (env.behavior, env.has_groups) == (name, True)
    assert (before["x"] != after["x"])[:, :4].any(0).tolist() == moved


def test_play_against_the_script_resumes_exactly_and_against_dice_not_at_all():
    env, resumed = soccer(), soccer()
    env.reset(fresh_arrays([]))
    bodies_after(env, 3)
    resumed.restore(snapshot(env.state()))
    np.testing.assert_array_equal(bodies_after(resumed, 5), bodies_after(env, 5))
    assert soccer("env.others=random").state() is None


def test_a_random_opponent_does_not_copy_a_random_player():
    env = soccer("env.others=random")
    ours = RandomController(env.spec.actions, 0).act(env.reset(fresh_arrays([])))
    assert (ours.discrete != env._answers["Player?team=1"].discrete).any()


def test_what_is_not_there_is_refused_with_what_is():
    with pytest.raises(VisencError, match=r"no 'Goalie'. It has: Player\?team=0, Player\?team=1"):
        soccer("env.behavior=Goalie")
    with pytest.raises(VisencError, match=r"neither teams nor several behaviours.*env=arena/soccer"):
        make_game(composed().env, "train", 0)
