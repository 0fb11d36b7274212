"""Where trained runs and fixed references meet: which game they play in, and who controls what."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Self

from visenc.errors import VisencError
from visenc.experiments.envs.config import EnvConfig
from visenc.experiments.envs.controllers import Controller
from visenc.experiments.envs.drivers import Drivers
from visenc.experiments.envs.game import Game
from visenc.experiments.envs.make import make_game
from visenc.experiments.envs.settings import GameSettings, split_name, team_of
from visenc.experiments.inference.environments import check_fit, open_driver, play_until
from visenc.experiments.inference.evaluation import PolicyController
from visenc.experiments.inference.match import Match, Side, Tally
from visenc.experiments.inference.trained import load_run
from visenc.experiments.runs.config import RunConfig
from visenc.experiments.runs.folder import RunFolder

_POLICIES_KEPT = 32  # more than a policy has opponents, so that few are loaded twice


class NotOpposedError(VisencError):
    """The runs did not train both sides of a game with two teams."""


@dataclass(frozen=True, eq=False)
class Entrant:
    """A run's last policies, or, without a `config`, the reference that `name` says: random or scripted."""

    name: str
    config: RunConfig | None = None  # with its `run_dir`
    trust: bool = False

    def policy_folder(self, name: str) -> Path | None:
        """The run folder with its policy for this full name. None if it did not train that behaviour."""
        if self.config is None:
            return None
        folder, behavior = RunFolder.of(self.config), split_name(name)[0]
        if self.config.behaviors:
            own = folder.behavior(behavior)
            return own.path if own.is_run() else None
        trained = (folder.sound_result() or {}).get("behavior") or getattr(self.config.env, "behavior", None)
        return folder.path if trained is None or split_name(trained)[0] == behavior else None


class Venue:
    """The game of the `runs`, on the held-out worlds of the first. Use it in a `with` block.

    A Unity scene is started once, for all matches. An arena is made anew for each, so its worlds are always the same.
    """

    def __init__(self, runs: Sequence[Entrant], games: int) -> None:
        assert runs[0].config is not None
        self._runs, self._env = runs, runs[0].config.env
        self._eval = runs[0].config.eval.model_copy(update={"episodes": games})
        self._load = lru_cache(_POLICIES_KEPT)(load_run)
        self._scene = None if self._env.built_in else self._start_scene()
        try:
            with self._game(self._env) as game:
                self._survey(game)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._scene:
            self._scene.close()

    def check(self, entrant: Entrant) -> None:
        """Refuse a run that lacks a policy for one of the `teams`, or whose policies cannot be opened."""
        for name in sorted(self._contested) if entrant.config else ():
            if (folder := entrant.policy_folder(name)) is None:
                raise VisencError(
                    f"{entrant.name} has no policy for {name}, so it cannot take both sides. Train all of the "
                    "game's behaviours in one run, with `behaviors`."
                )
            self._load(folder, entrant.trust)

    def play(self, first: Entrant, second: Entrant) -> tuple[Tally, Tally]:
        """The games of `first` against `second`: as the first of `teams`, and then as the second."""
        with self.match(first, second) as match:
            at_home = match.tally(self._counted, self._eval)
        with self.match(second, first) as match:
            return at_home, match.tally(self._counted, self._eval).reversed()

    @contextmanager
    def match(self, home: Entrant, away: Entrant) -> Iterator[Match]:
        """With `home` as the first of `teams`."""
        envs = [entrant.config.env for entrant in (home, away) if entrant.config] or [self._env]
        with ExitStack() as stack:
            first = second = stack.enter_context(self._game(envs[0]))
            if envs[-1] != envs[0]:
                second = stack.enter_context(self._game(envs[-1]))
            yield Match(
                Side(first, partial(self._controller, home, first)),
                Side(second, partial(self._controller, away, second)),
                self._team_numbers[0],
            )

    def _survey(self, game: Game) -> None:
        """Sets `teams`, the trained full names of each, and `references`, those that can play them all."""
        if not self._env.built_in:
            self._await_latecomers(game)
        self._contested = {name for name in game.specs for run in self._runs if run.policy_folder(name)}
        self._team_numbers = sorted(set(map(team_of, self._contested)))
        if len(self._team_numbers) != 2:
            raise NotOpposedError(
                f"A tournament takes runs that play both sides of a game with two teams. '{self._env.name}' has "
                f"{', '.join(game.specs)}, of which these runs play {', '.join(sorted(self._contested)) or 'none'}."
            )
        self.teams = [sorted(n for n in self._contested if team_of(n) == team) for team in self._team_numbers]
        has_script = all(game.scripted_actions(name) is not None for name in self._contested)
        self.references = ["random", "scripted"] if has_script else ["random"]
        # Without groups, each agent's game is counted, so the smallest team comes nearest to counting it once.
        self._counted = min(self._contested, key=lambda n: (not game.has_groups(n), game.num_agents(n), n))

    def _await_latecomers(self, game: Game) -> None:
        """Play at random until a scene has shown all that the first run trained, since some agents may spawn late."""
        config = self._runs[0].config
        assert config is not None
        homes = {folder.path for folder in RunFolder.of(config).behavior_folders()}

        def all_there() -> bool:
            has_rivals = not config.self_play or len(set(map(team_of, game.specs))) > 1
            return has_rivals and homes <= set(map(self._runs[0].policy_folder, game.specs))

        if not all_there():
            drivers = Drivers(lambda name: open_driver(game, name, "random", 0))
            play_until(game, drivers, all_there, self._eval.max_episode_steps)

    @contextmanager
    def _game(self, env: EnvConfig) -> Iterator[Game]:
        if self._scene:
            yield self._scene
            return
        worlds = min(getattr(self._env, "eval_worlds", 1), self._eval.episodes)
        with make_game(
            env.model_copy(update={"eval_worlds": worlds}), self._eval.split, self._eval.seed
        ) as game:
            yield game

    def _start_scene(self) -> Game:
        """The first of the trusted runs' scenes that has the sensors of all. Those that draw frames are tried first."""
        configs = [run.config for run in self._runs if run.config and run.trust]
        configs.sort(key=lambda config: bool(config.env.why_no_frames))
        envs = [config.env for config in configs] or [self._env]
        for env in (env for place, env in enumerate(envs) if env not in envs[:place]):
            with ExitStack() as stack:
                game = stack.enter_context(make_game(env, self._eval.split, self._eval.seed))
                if not (fault := self._misfit(game)):
                    stack.pop_all()
                    return game
        raise VisencError(
            f"The runs cannot meet, since none of their scenes has the sensors of all. {fault} Train all of them in "
            "one build, whose agents have every sensor."
        )

    def _misfit(self, game: Game) -> str:
        for run, (name, spec) in ((run, item) for run in self._runs for item in game.specs.items()):
            if folder := run.policy_folder(name):
                try:
                    trained = self._load(folder, run.trust)
                except VisencError:  # no fault of the scene's, and `check` names it
                    continue
                try:
                    check_fit(trained, spec, run.name)
                    game.check_sensors(name, trained.policy.sensors)
                except VisencError as error:
                    return str(error)
        return ""

    def _controller(self, entrant: Entrant, game: Game, name: str) -> Controller:
        seed = zlib.crc32(f"{self._eval.seed} {name}".encode())
        if not any(run.policy_folder(name) for run in self._runs):  # it plays as it did in training
            assert isinstance(self._env, GameSettings)
            return open_driver(game, name, self._env.driver(name) or "random", seed)
        if entrant.config is None:
            return open_driver(game, name, entrant.name, seed)
        if (folder := entrant.policy_folder(name)) is None:
            raise VisencError(
                f"{entrant.name} has no policy for {name}, which appeared in the middle of a game."
            )
        trained = self._load(folder, entrant.trust)
        check_fit(trained, game.specs[name], entrant.name)
        return PolicyController(trained.actor(), self._eval.deterministic, seed)
