"""Controllers: whatever chooses the actions in an environment."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from visenc.encoders.specs import ActionSpec, SensorSpec
from visenc.experiments.envs.interface import Actions, Env, EnvSpec, TimeStep


class Controller(Protocol):
    """A policy, an exported model, a script or random actions."""

    @property
    def sensors(self) -> Sequence[SensorSpec]:
        """The sensors that `act` reads."""

    def act(self, timestep: TimeStep) -> Actions:
        """One row for each of `timestep.agents`. Called for every time step, also one in which nobody decides."""


# Loads a run's policy, given its folder, the behaviour's spec and a seed. Passed in, since envs cannot import runs.
OpenRun = Callable[[str, EnvSpec, int], Controller]


class RandomController:
    """Uniformly random actions, among those that are allowed."""

    sensors = ()

    def __init__(self, actions: ActionSpec, seed: int) -> None:
        self._actions, self._rng = actions, np.random.default_rng(seed)

    def act(self, timestep: TimeStep) -> Actions:
        """One row for each of `timestep.agents`."""
        count, spec = len(timestep.agents), self._actions
        scores = self._rng.random((count, spec.choices))
        if timestep.allowed is not None:
            scores += timestep.allowed
        discrete = np.empty((count, len(spec.branches)), np.int64)
        for branch, end in enumerate(np.cumsum(spec.branches, dtype=int)):
            discrete[:, branch] = scores[:, end - spec.branches[branch] : end].argmax(1)
        return Actions(self._rng.uniform(-1, 1, (count, spec.continuous)).astype(np.float32), discrete)


class ZeroController:
    """Every action is zero."""

    sensors = ()

    def __init__(self, actions: ActionSpec) -> None:
        self._actions = actions

    def act(self, timestep: TimeStep) -> Actions:
        """One row for each of `timestep.agents`."""
        return Actions.zeros(len(timestep.agents), self._actions)


class ScriptedController:
    """The task's own solver. Check first that `env.scripted_actions()` is not None."""

    sensors = ()

    def __init__(self, env: Env) -> None:
        self._env = env

    def act(self, timestep: TimeStep) -> Actions:
        """The solver's actions. It reads the world itself, and no sensor."""
        actions = self._env.scripted_actions()
        assert actions is not None
        return actions
