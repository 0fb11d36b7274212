"""One behaviour and team of a Unity scene as an environment, and what to tell a user who has not said which."""

import re

from visenc.errors import VisencError
from visenc.experiments.envs.controllers import Controller, OpenRun, RandomController
from visenc.experiments.envs.drivers import Drivers, make_driver
from visenc.experiments.envs.interface import Split
from visenc.experiments.envs.one_behavior import OneBehavior
from visenc.experiments.envs.settings import split_name
from visenc.experiments.envs.unity.config import ALSO_HAS, UnityConfig
from visenc.experiments.envs.unity.game import UnityGame


class UnityEnv(OneBehavior):
    """The full name that `env.behavior` and `env.team` choose. Making this plays the scene until that name appears."""

    def __init__(self, config: UnityConfig, split: Split, seed: int, open_run: OpenRun | None = None) -> None:
        self._config, self._seed, self._open_run = config, seed, open_run
        self.game = game = UnityGame(config, split, seed)
        try:
            drivers = Drivers(self._make_driver)
            # With no drivers named, the likelier mistake is a misspelt env.behavior, which then fails to appear.
            dice = Drivers(lambda name: RandomController(game.specs[name].actions, seed))
            name, *more = game.wait_for_chosen(dice if config.others is None else drivers)
            if more:
                raise VisencError(self._ask_for_choice([name, *more]))
            super().__init__(game, name, drivers)
            self.check_sensors(())
            game.check_sensor_settings()
        except BaseException:
            game.close()
            raise

    def _make_driver(self, name: str) -> Controller:
        if (choice := self._config.driver(name)) is None:
            raise VisencError(self._ask_for_driver(name))
        return make_driver(self.game, name, choice, self._seed, self._open_run)

    def _choosing(self, name: str) -> str:
        """The overrides that pick the behaviour with this full `name`."""
        short, team = split_name(name)
        has_teams = sum(split_name(other)[0] == short for other in self.game.specs) > 1
        return _pasteable(f"env.behavior={short}") + f" env.team={team}" * (has_teams and team is not None)

    def _ask_for_choice(self, names: list[str]) -> str:
        behaviors = list(dict.fromkeys(split_name(name)[0] for name in names))
        lines = [
            f"The scene has several behaviours: {', '.join(names)}. Pick one, such as {self._choosing(names[0])}, "
            "and say what drives the rest: env.others=zeros, random or a run folder."
        ]
        if len(behaviors) < len(names):
            lines.append("To train the teams of one behaviour against each other, add self_play=default")
        if len(behaviors) > 1:
            each = " ".join(_pasteable(f"+behaviors.{behavior}={{}}") for behavior in behaviors)
            lines.append(
                f"To train every behaviour, give an mlagents_config that configures them all, or add {each}"
            )
        return "\n".join(lines)

    def _ask_for_driver(self, name: str) -> str:
        config, advice = self._config, "env.others=zeros"
        if isinstance(config.others, dict):  # its entries stay, so that the run is still the same
            advice = _pasteable(f"+env.others.{split_name(name)[0]}=zeros")
        if config.behavior is None and config.team is None:
            advice = f"{self._choosing(self.behavior)} {advice}"
        return (
            f"{ALSO_HAS} '{name}'. Say what drives it: repeat the command with {advice}, and a run that has begun "
            "goes on. In place of zeros, random or a run's folder can drive it."
        )


def _pasteable(text: str) -> str:
    """Unity's default name is 'My Behavior'. Every shell takes double quotes."""
    return text if re.fullmatch(r"[\w.+=-]+", text) else f'"{text}"'
