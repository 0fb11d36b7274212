"""Two teams play each other, and their games are counted: the same number from every world or area."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from visenc.errors import VisencError
from visenc.experiments.envs.controllers import Controller
from visenc.experiments.envs.drivers import Drivers
from visenc.experiments.envs.game import BehaviorView, Game, TimeSteps
from visenc.experiments.envs.interface import Endings, Sink, TimeStep, fresh_arrays
from visenc.experiments.envs.matches import MatchResults
from visenc.experiments.envs.settings import team_of
from visenc.experiments.inference.agents import check_finite
from visenc.experiments.inference.sample import EpisodeSample
from visenc.experiments.runs.config import EvalConfig

_NOBODY = TimeStep(np.empty(0, np.int64), {}, np.empty(0, np.float32))


class Tally(NamedTuple):
    """Games, as one of the two sides saw them."""

    wins: int
    draws: int
    losses: int

    def reversed(self) -> "Tally":
        """As the other side saw them."""
        return Tally(self.losses, self.draws, self.wins)


class Side(NamedTuple):
    """The `game` that one side sees, and what makes its controller for a full name."""

    game: Game
    controller: Callable[[str], Controller]


class Match:
    """`home` plays the full names of `home_team`, and `away` all others.

    Sides whose sensors have different settings may each bring a copy of the game, if a seed fixes its worlds. Both
    copies take all actions, so they show the same match.
    """

    def __init__(self, home: Side, away: Side, home_team: int) -> None:
        self.home, self.away, self.home_team = home, away, home_team

    def side_of(self, name: str) -> Side:
        """Who plays this full name."""
        return self.home if team_of(name) == self.home_team else self.away

    def play(self) -> Iterator[TimeSteps]:
        """Begin new games, and yield each time step before it is answered. A name has its own controller's sensors."""
        drivers = Drivers(lambda name: self.side_of(name).controller(name))
        games, unseen = list(dict.fromkeys([self.home.game, self.away.game])), fresh_arrays(())

        def sink(game: Game, name: str) -> Sink:
            return drivers.sink(name) if self.side_of(name).game is game else unseen

        seen, steps = {game: game.reset(partial(sink, game)) for game in games}, 0
        while True:
            if len(games) > 1:
                _check_in_step(*seen.values())
            timesteps = {name: seen[self.side_of(name).game][name] for name in seen[self.home.game]}
            for timestep in timesteps.values():
                check_finite(timestep, steps)
                steps += len(timestep.agents)
            yield timesteps
            actions = drivers.act(timesteps)
            seen = {game: game.step(actions, partial(sink, game)) for game in games}

    def tally(self, counted: str, config: EvalConfig) -> Tally:
        """Play `config.episodes` games, as `home` sees them. The full name `counted` says how each one ends.

        A game that reaches `config.max_episode_steps` is a draw.
        """
        groups = _Groups(self.side_of(counted).game, counted)
        sample = EpisodeSample(groups, config)
        for timesteps in self.play():
            sample.add(groups.merge(timesteps.get(counted, _NOBODY)))
            if sample.complete:
                break
        if not (outcomes := [episode.total for episode in sample.shares()]):
            raise VisencError(f"No agent of '{counted}' asked for a decision, so no game was played.")
        tally = Tally(*(outcomes.count(outcome) for outcome in (1, 0, -1)))
        return tally if team_of(counted) == self.home_team else tally.reversed()


def _check_in_step(first: TimeSteps, second: TimeSteps) -> None:
    if first.keys() != second.keys() or not all(
        np.array_equal(own.reward, second[name].reward) and (not own.endings) == (not second[name].endings)
        for name, own in first.items()
    ):
        raise VisencError(
            "The two sides have different sensor settings, so each plays in its own copy of the game, and the copies "
            "drifted apart. Take all of the task's random numbers from its world, or give both the same settings."
        )


class _Groups(BehaviorView):
    """One full name, with each group as a single agent whose episodes are games. An agent in no group is its own."""

    def __init__(self, game: Game, name: str) -> None:
        super().__init__(game, name)
        self._results = MatchResults()
        self._numbers: dict[Hashable, int] = {}
        self._identities: list[Hashable] = []
        self._group_of: dict[int, int] = {}  # of the agents that are playing
        self._captains: dict[int, int] = {}  # a game is as long as one member's decisions, not everyone's

    def identify(self, agent: int) -> tuple[Hashable, int]:
        return self._identities[agent], 0

    def merge(self, timestep: TimeStep) -> TimeStep:
        """The groups' time step. A game's only reward is its last: 1 for a win, 0 for a draw, -1 for a loss."""
        left = {self._leave(agent) for agent in (() if timestep.lost is None else timestep.lost.tolist())}
        lost = [group for group in left - set(self._group_of.values()) if group is not None]
        points = defaultdict(list)
        if results := self._results.add(timestep):
            for agent, own in zip(results.agents.tolist(), results.points.tolist(), strict=True):
                if agent in self._group_of:
                    points[self._group_of[agent]].append(own)
        for agent in timestep.endings.agents.tolist() if timestep.endings else ():
            self._leave(agent)
        count, endings = len(points), None
        if count:
            outcomes = np.sign([np.mean(own) - 0.5 for own in points.values()])
            endings = Endings(
                np.array([*points]), outcomes, np.zeros(count, bool), np.full(count, np.nan), {}
            )
        deciding = np.array(self._deciding(timestep), np.int64)
        return TimeStep(
            deciding, {}, np.zeros(len(deciding)), None, endings, np.array(lost) if lost else None
        )

    def _deciding(self, timestep: TimeStep) -> list[int]:
        agents, deciding = timestep.agents.tolist(), []
        groups = [0] * len(agents) if timestep.groups is None else timestep.groups.tolist()
        self.has_groups |= any(groups)
        for agent, group in zip(agents, groups, strict=True):
            if self.has_groups and not group:  # as when it has respawned, and is not registered yet
                continue
            identity = ("group", group) if group else self.game.identify(self.behavior, agent)[0]
            if identity not in self._numbers:
                self._numbers[identity] = len(self._identities)
                self._identities.append(identity)
            number = self._group_of[agent] = self._numbers[identity]
            if self._captains.setdefault(number, agent) == agent:
                deciding.append(number)
        return deciding

    def _leave(self, agent: int) -> int | None:
        group = self._group_of.pop(agent, None)
        if group is not None and self._captains.get(group) == agent:
            del self._captains[group]
        return group
