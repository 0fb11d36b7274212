"""The training loop for several behaviours or teams: one game, and a `BehaviorRunner` for each behaviour.

Under self-play one team learns at a time, and the others play frozen weights.
"""

import math
import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from visenc.errors import DivergenceError, VisencError
from visenc.experiments.envs.drivers import Drivers
from visenc.experiments.envs.game import BehaviorView, Game, TimeSteps
from visenc.experiments.envs.interface import Actions, EnvSpec, Sink, TimeStep
from visenc.experiments.envs.matches import MatchResults
from visenc.experiments.envs.settings import split_name, team_of
from visenc.experiments.runs.config import RunConfig
from visenc.experiments.training.algorithms.self_play import rate
from visenc.experiments.training.runners.behavior import BehaviorRunner, FrozenTeam
from visenc.experiments.training.runners.lineup import Lineup
from visenc.experiments.training.setup import prepare

State = Mapping[str, Any]
_TURNS_IN_A_TIMED_RUN = 10  # at least, if each is longer than a rollout


def behavior_states(state: State) -> list[State]:
    """Each behaviour's part of a checkpoint. The first one's lies at the top, as that of any run does."""
    return [state, *state["other_behaviors"].values()]


class GameRunner:
    """Used as a `Runner` is, but each `iterate` updates whichever behaviour has collected its rollout first.

    `stored` is the checkpoint that `start` will get, from which behaviours are built that have yet to appear again.
    """

    def __init__(self, config: RunConfig, game: Game, stored: State | None = None) -> None:
        self.game, self._config, self._lineup = game, config, Lineup(config, game)
        self.behaviors: dict[str, BehaviorRunner] = {}  # by name, in the order in which they joined
        self.warnings: list[str] = []
        self.team: int | None = None  # the one that learns, under self-play
        self._rng = np.random.default_rng([config.seed, 1])
        self._drivers = Drivers(self._lineup.driver)
        # By full name, who plays it. `_frozen` keeps the teams that are learning now, for their next turn.
        self._runners: dict[str, BehaviorRunner | None] = {}
        self._learning: dict[str, MatchResults] = {}
        self._frozen: dict[str, FrozenTeam] = {}
        self._timesteps: TimeSteps = {}
        self._roles_changed = self._started = False
        self._building = 0.0  # seconds that went on behaviours which appeared during this iteration
        self._turn_began = 0.0  # on the run's clock
        self._unseen = 0  # time steps since a learner last decided
        for state in behavior_states(stored) if stored else ():
            self._add_behavior(state["behavior"], TypeAdapter(EnvSpec).validate_python(state["env_spec"]))
        self._has_played = self._lineup.wait_for_teams()
        for name in [*self._lineup.trained(), *game.specs]:
            self._admit(name)

    @property
    def first(self) -> BehaviorRunner:
        """The behaviour that stands for the whole run in a study."""
        return next(iter(self.behaviors.values()))

    def describe(self, runners: Iterable[BehaviorRunner] = ()) -> list[str]:
        """`Setup.describe` for these behaviours, or for all, and what plays the rest of the game."""
        lines = []
        for runner in runners or self.behaviors.values():
            own = runner.setup.describe()
            if runner.pool:
                own.append("learns by self-play; its budget counts only the steps that it learns from")
            lines += [f"{runner.name}: {line}" for line in own] if self._config.behaviors else own
        driven = [name for name, runner in self._runners.items() if runner is None and not runners]
        return lines + [f"{name} is played by env.others" for name in driven]

    def start(self, state: State | None = None) -> None:
        """Begin afresh, or from a checkpoint. Either way the game begins new episodes."""
        # A behaviour that is late has its first lessons set from the start.
        for own in self._config.behaviors.values():
            if lessons := own.aids.curriculum:
                self.game.set_parameters({key: each[0].value for key, each in lessons.items()}, restart=True)
        states = {split_name(each["behavior"])[0]: each for each in behavior_states(state)} if state else {}
        for name, runner in self.behaviors.items():
            runner.start(states.get(name))
        self.team = next(iter(self._lineup.self_play_teams()), None)
        if state:
            self.team, self._rng.bit_generator.state = state["team"], state["game_rng"]
        self._started, self._turn_began = True, self._seconds()
        self._assign_roles(self._turn_is_over())
        if self._has_played:
            self.game.set_parameters({}, restart=True)
        self._receive(self.game.step({}, self._sink) if self._has_played else self.game.reset(self._sink))

    def state(self) -> dict[str, Any]:
        """The checkpoint of all behaviours, with their pools and ratings."""
        first, *others = (runner.state() for runner in self.behaviors.values())
        game = {"team": self.team, "game_rng": self._rng.bit_generator.state}
        return first | game | {"other_behaviors": {str(number): each for number, each in enumerate(others)}}

    def next_rollout(self) -> int:
        """0 once every behaviour that has appeared has spent its budget."""
        return max(runner.next_rollout() for runner in self.behaviors.values())

    def launch(self) -> None:
        """Nothing runs ahead of the host."""

    def iterate(self) -> tuple[BehaviorRunner, dict[str, Any]] | None:
        """Play until one behaviour can learn, and update it. Returns it with its metrics, or None if none is left."""
        began, simulating, self._building = time.perf_counter(), 0.0, 0.0
        while not (ready := [runner for runner in self.behaviors.values() if runner.ready]):
            if not self.next_rollout():
                return None
            actions = self._act()
            if (turn_is_over := self._turn_is_over()) or self._roles_changed:
                self._assign_roles(turn_is_over)
            before = time.perf_counter()
            timesteps = self.game.step(actions, self._sink)
            simulating += time.perf_counter() - before
            self._receive(timesteps)
        began, simulating = began + self._building, simulating - self._building  # that is start-up
        # All share one clock, so that a budget in seconds is the run's.
        learning = [runner for runner in self.behaviors.values() if runner.next_rollout()]
        playing, runner = time.perf_counter() - began, ready[0]
        metrics = runner.iterate_after(simulating, playing - simulating)
        for other in learning:
            if other is not runner:
                other.spent.simulate_seconds += simulating
                other.spent.act_seconds += playing - simulating
                other.spent.update_seconds += time.perf_counter() - began - playing
        self._roles_changed |= not all(other.next_rollout() for other in learning)
        return runner, metrics

    def _act(self) -> dict[str, Actions]:
        actions: dict[str, Actions] = {}
        for name, timestep in self._timesteps.items():
            if (runner := self._runners[name]) is None:
                actions |= self._drivers.act({name: timestep})
                continue
            try:
                actions[name] = (
                    runner.collector.act() if name in self._learning else self._frozen[name].act(timestep)
                )
            except FloatingPointError as error:
                raise DivergenceError(f"'{name}': {runner.diverged(error)}") from None
        return actions

    def _sink(self, name: str) -> Sink:
        if name not in self._runners:
            began = time.perf_counter()
            self._admit(name)
            self._assign_roles(False)
            self._building += time.perf_counter() - began
        if (runner := self._runners[name]) is None:
            return self._drivers.sink(name)
        return runner.collector.rollout.reserve if name in self._learning else self._frozen[name].sink

    def _receive(self, timesteps: TimeSteps) -> None:
        """Record the learners' time steps, and keep self-play's books."""
        self._timesteps, self._unseen = timesteps, self._unseen + 1
        for name, timestep in timesteps.items():
            runner, steps = self._runners[name], len(timestep.agents)
            if runner and name in self._learning:
                before = runner.collector.complete
                runner.collector.record(timestep, runner.spent.steps + before)
                self._unseen *= not steps
                if runner.pool:
                    self._rate(name, runner, timestep)
                    runner.pool.count_learner(runner.collector.complete - before)
            elif runner and runner.pool and runner.pool.count_opponent(steps):
                self._draw(runner)
        if self._unseen > self._config.eval.max_episode_steps:
            self._stop_waiting()

    def _rate(self, name: str, runner: BehaviorRunner, timestep: TimeStep) -> None:
        assert runner.pool
        if (results := self._learning[name].add(timestep)) is not None:
            rivals = [team for other, team in self._frozen.items() if team_of(other) != self.team]
            if opponents := [team.rated for team in rivals if team.runner.pool]:
                rate(runner.pool.latest, opponents, results.points[~results.cut_off].tolist())

    def _draw(self, runner: BehaviorRunner) -> None:
        for name, team in self._frozen.items():
            if team.runner is runner and name not in self._learning:
                team.draw()

    def _add_behavior(self, name: str, spec: EnvSpec | None = None) -> BehaviorRunner:
        settings, view = self._lineup.settings(name), BehaviorView(self.game, name, spec)
        assert settings
        try:
            runner = BehaviorRunner(prepare(settings, view), view)
        except VisencError as error:
            raise type(error)(f"'{split_name(name)[0]}': {error}") if settings.behaviors else error from None
        self.behaviors[runner.name] = runner
        if self._started:
            runner.start()
        return runner

    def _admit(self, name: str) -> None:
        """Decide who plays a full name that has appeared."""
        if name in self._runners:
            return
        if self._lineup.settings(name) is None:
            self._runners[name] = None
            self._drivers.sink(name)
            return
        self._lineup.check_teams(name)
        runner = self._runners[name] = self.behaviors.get(split_name(name)[0]) or self._add_behavior(name)
        self._lineup.check_fit(name, runner.setup)
        if runner.pool:  # now, so that no compiling happens on the training clock
            self._frozen[name] = FrozenTeam(runner, self._rng)

    def _turn_is_over(self) -> bool:
        """Whether the learning team has had its steps, or has no budget left while another team has."""
        teams = self._unfinished_teams()
        if not (learners := teams.get(self.team)):
            return bool(teams)
        # Seconds pass for the frozen sides too, and one long turn would leave them none.
        limits = [
            runner.setup.budget.seconds for own in teams.values() for runner in own if runner not in learners
        ]
        longest = min(filter(None, limits), default=math.inf) / _TURNS_IN_A_TIMED_RUN
        is_due = any(
            runner.pool and runner.pool.this_turn >= runner.pool.config.turn_steps for runner in learners
        )
        return is_due or self._seconds() - self._turn_began > longest

    def _seconds(self) -> float:
        return max(runner.spent.seconds for runner in self.behaviors.values())

    def _unfinished_teams(self) -> dict[int | None, list[BehaviorRunner]]:
        teams: dict[int | None, list[BehaviorRunner]] = {}
        for name, runner in self._runners.items():
            if runner and runner.pool and runner.next_rollout():
                teams.setdefault(team_of(name), []).append(runner)
        return teams

    def _assign_roles(self, next_turn: bool) -> None:
        """Say who learns from the next time step on. As in ML-Agents, another team's turn restarts the game."""
        self._roles_changed, before = False, self.team
        if next_turn:
            self._turn_began = self._seconds()
            teams = sorted(team for team in self._unfinished_teams() if team is not None)
            self.team = next((team for team in teams if before is None or team > before), teams[0])
            for runner in self.behaviors.values():
                if runner.pool:
                    runner.pool.this_turn = 0
        if self.team != before:
            self.game.set_parameters({}, restart=True)
        for name, playing in self._runners.items():
            if playing is None:
                continue
            learns = playing.next_rollout() > 0 and (not playing.pool or team_of(name) == self.team)
            if name in self._learning and not learns:
                del self._learning[name]
                playing.collector.lose_episodes()
                self._freeze(name, playing)
            elif learns:
                self._learning.setdefault(name, MatchResults())
            elif self.team != before or name not in self._frozen or not self._frozen[name].has_begun:
                self._freeze(name, playing)

    def _freeze(self, name: str, runner: BehaviorRunner) -> None:
        if name not in self._frozen:
            self._frozen[name] = FrozenTeam(runner, self._rng)
        self._frozen[name].begin()

    def _stop_waiting(self) -> None:
        """No learner has decided for as long as an episode may last, so those are taken to have left the game."""
        present = {runner for name, runner in self._runners.items() if name not in self._learning}
        for runner in self.behaviors.values():
            is_learning = any(self._runners[name] is runner for name in self._learning)
            if runner.next_rollout() and (is_learning or runner not in present):
                runner.absent = True
                self.warnings.append(
                    f"'{runner.name}' stopped asking for decisions after {runner.spent.steps:,} steps of its budget of "
                    f"{runner.setup.config.budget}. It was waited for as long as eval.max_episode_steps allows."
                )
        self._unseen, self._roles_changed = 0, True
