"""Drivers: the controllers of the behaviours and teams that play in a game without being trained."""

from collections.abc import Callable

from visenc.errors import VisencError
from visenc.experiments.envs.controllers import (
    Controller,
    OpenRun,
    RandomController,
    ScriptedController,
    ZeroController,
)
from visenc.experiments.envs.game import BehaviorView, Game, TimeSteps
from visenc.experiments.envs.interface import Actions, Sink, fresh_arrays


def make_driver(game: Game, name: str, choice: str, seed: int, open_run: OpenRun | None) -> Controller:
    """The controller for a full `name` in `game.specs`. `choice` is zeros, random, scripted or a run's folder."""
    spec = game.specs[name]
    if choice == "zeros":
        return ZeroController(spec.actions)
    if choice == "random":
        return RandomController(spec.actions, seed)
    if choice == "scripted":
        if game.scripted_actions(name) is None:
            raise VisencError(
                f"This game has no scripted player for '{name}'. Set env.others to zeros, random or a run folder."
            )
        return ScriptedController(BehaviorView(game, name))
    if open_run is None:
        raise VisencError(f"env.others: a trained run cannot drive '{name}' here. Use zeros or random.")
    return open_run(choice, spec, seed)


class Drivers:
    """A controller for each full name that it is asked about. `make` builds one when its name first comes up."""

    def __init__(self, make: Callable[[str], Controller]) -> None:
        self._make = make
        self._made: dict[str, tuple[Controller, Sink]] = {}

    def sink(self, name: str) -> Sink:
        """Room for the sensors that the driver of `name` reads."""
        if name not in self._made:
            controller = self._make(name)
            self._made[name] = controller, fresh_arrays(controller.sensors)
        return self._made[name][1]

    def act(self, timesteps: TimeSteps) -> dict[str, Actions]:
        """Each name's answer to its time step, whose observations lie in its `sink`."""
        return {name: self._made[name][0].act(timestep) for name, timestep in timesteps.items()}

    @property
    def are_stateless(self) -> bool:
        """Whether all so far answer from the world alone, with neither memory nor random numbers."""
        return all(isinstance(made, ZeroController | ScriptedController) for made, _ in self._made.values())
