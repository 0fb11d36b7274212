"""Counting the games of a match, on a small game whose outcomes are known."""

import numpy as np
import pytest

from visenc.encoders import ActionSpec, SensorSpec
from visenc.errors import VisencError
from visenc.experiments.envs.game import Game
from visenc.experiments.envs.interface import Actions, Endings, EnvSpec, TimeStep
from visenc.experiments.inference.match import Match, Side
from visenc.experiments.runs.config import EvalConfig

HOME, AWAY = "P?team=0", "P?team=1"
EYE, EAR = SensorSpec("eye", "vector", (1,)), SensorSpec("ear", "vector", (2,))


class Duel(Game):
    """World w's games take `lengths[w]` steps. The higher last action wins, after `bias[w]` is added to team 0's.

    With `respawn`, each team's first member loses a point and starts anew at every step of a game. With `fresh`, each
    game has new groups.
    """

    def __init__(self, lengths, bias=0, size=2, groups=True, respawn=False, fresh=False):
        self.specs = dict.fromkeys([HOME, AWAY], EnvSpec((EYE, EAR), ActionSpec(branches=(9,))))
        self.lengths, self.bias, self.size = np.array(lengths), bias, size
        self.groups, self.respawn, self.fresh = groups, respawn, fresh
        self.agents, self.drawn = np.arange(size * len(lengths)), {HOME: set(), AWAY: set()}
        self.world = self.agents // size

    def reset(self, sinks):
        self.now = 0
        return {name: self._timestep(name, sinks, None) for name in self.specs}

    def step(self, actions, sinks):
        self.now += 1
        gap = actions[HOME].discrete[:: self.size, 0] + self.bias - actions[AWAY].discrete[:: self.size, 0]
        over = (self.now % self.lengths == 0)[self.world]
        ended = self.agents[over | (self.respawn & (self.agents % self.size == 0))]
        timesteps = {}
        for name, sign in ((HOME, 1), (AWAY, -1)):
            reward = np.where(over, sign * np.sign(gap)[self.world], -1.0)[ended]
            endings = Endings(ended, reward, np.zeros(len(ended), bool), reward * np.nan, {})
            timesteps[name] = self._timestep(name, sinks, endings if len(ended) else None)
        return timesteps

    def _timestep(self, name, sinks, endings):
        observations = sinks(name)(len(self.agents))
        self.drawn[name] |= set(observations)
        groups = 1 + self.world + self.fresh * 100 * (self.now // self.lengths)[self.world]
        groups = groups if self.groups else None
        return TimeStep(self.agents, observations, np.zeros(len(self.agents)), None, endings, groups=groups)

    def num_agents(self, name):
        return len(self.agents)

    def has_groups(self, name):
        return self.groups

    def identify(self, name, agent):
        return agent, 0

    check_parameter = set_parameters = None


class Always:
    def __init__(self, action, *sensors):
        self.action, self.sensors = action, sensors

    def act(self, timestep):
        assert set(timestep.observations) == {sensor.name for sensor in self.sensors}
        count = len(timestep.agents)
        return Actions(np.zeros((count, 0)), np.full((count, 1), self.action))


def tally(game, home=1, away=1, games=12, limit=1000, counted=HOME, other_game=None):
    sides = Side(game, lambda _: Always(home, EYE)), Side(other_game or game, lambda _: Always(away, EAR))
    config = EvalConfig(episodes=games, deterministic=False, max_episode_steps=limit, split="test", seed=0)
    return Match(*sides, 0).tally(counted, config)


@pytest.mark.parametrize("counted", [HOME, AWAY])
@pytest.mark.parametrize(
    "quirk", [{}, {"size": 3}, {"respawn": True}, {"fresh": True}, {"size": 1, "groups": False}]
)
def test_every_world_gives_as_many_games_however_short_they_are_and_each_counts_once(quirk, counted):
    game = Duel([2, 3, 30, 7], np.array([1, 1, -1, 0]), **quirk)
    assert tally(game, counted=counted) == (6, 3, 3)


def test_the_stronger_side_wins_and_reads_only_its_own_sensors():
    game = Duel([2, 3])
    assert tally(game, home=2) == (12, 0, 0)
    assert tally(game, away=2) == (0, 0, 12)
    assert game.drawn == {HOME: {"eye"}, AWAY: {"ear"}}


def test_a_game_that_outlasts_the_limit_is_a_draw_and_the_limit_counts_one_members_decisions():
    assert tally(Duel([10, 10**6], 1, size=3), games=2, limit=10) == (1, 1, 0)


def test_sides_with_a_copy_of_the_game_each_see_only_their_own():
    first, second = Duel([2, 3]), Duel([2, 3])
    assert tally(first, home=2, other_game=second) == (12, 0, 0)
    assert (first.drawn, second.drawn) == ({HOME: {"eye"}, AWAY: set()}, {HOME: set(), AWAY: {"ear"}})
    with pytest.raises(VisencError, match="drifted apart"):
        tally(first, other_game=Duel([2, 4]))
