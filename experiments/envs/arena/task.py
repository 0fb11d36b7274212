"""What a task must say: how a world is laid out, what actions do, and how a step is scored."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import PositiveInt

from visenc.encoders.specs import ActionSpec
from visenc.experiments.envs.arena.physics import Motion
from visenc.experiments.envs.arena.world import Worlds
from visenc.experiments.envs.interface import Actions, Array
from visenc.settings import Settings

# Unity's discrete moves as (forward, strafe, turn): none, forward, back, turn right, turn left, strafe
# left, strafe right.
MOVES = np.array(
    [(0, 0, 0), (1, 0, 0), (-1, 0, 0), (0, 0, 1), (0, 0, -1), (0, -0.75, 0), (0, 0.75, 0)], np.float32
)


def discrete(choices: Sequence[int] | Sequence[tuple[int, ...]]) -> Actions:
    """Actions from each world's choice, or choices if there are several branches."""
    return Actions(
        np.empty((len(choices), 0), np.float32), np.array(choices, np.int64).reshape(len(choices), -1)
    )


class Outcome(NamedTuple):
    """What `Task.score` returns for N worlds."""

    reward: Array  # [N]
    done: Array  # bool [N]; running out of steps is the arena's business
    success: Array  # bool [N], read when an episode ends either way


class Task(Settings):
    """Fields are the task's settings, under `env.task`. All that changes during an episode is in `Worlds`."""

    motion: ClassVar[Motion]
    vector_size: ClassVar[int] = 0
    vector_stacks: ClassVar[int] = 1
    # The settings that may differ between episodes, with their ranges. Only `generate` may read them.
    variable: ClassVar[Mapping[str, tuple[float, float]]] = {}
    max_steps: PositiveInt  # decisions before an episode is cut off

    @property
    @abstractmethod
    def tags(self) -> tuple[str, ...]:
        """Names of the numbers that `paint` gives to bodies."""

    @property
    @abstractmethod
    def num_bodies(self) -> int:
        """Including the agent."""

    @property
    def actions(self) -> ActionSpec:
        """The action space: by default, the first five of `MOVES`."""
        return ActionSpec(branches=(5,))

    def variable_range(self, name: str) -> tuple[float, float]:
        """The range of one of `variable`. Override this if the other settings narrow it."""
        return self.variable[name]

    @abstractmethod
    def generate(self, bodies: Array, rng: Array) -> None:
        """Lay out one world in zeroed `bodies`, taking every random number from `rng`."""

    @abstractmethod
    def score(self, worlds: Worlds, actions: Actions) -> Outcome:
        """Score the step just simulated in all worlds. May change them, for example to flip a switch."""

    def controls(self, actions: Actions) -> Array:
        """float32 [N, 3]: forward, strafe right and turn right, each in [-1, 1]."""
        return MOVES.take(actions.discrete[:, 0], axis=0)

    def allowed(self, worlds: Worlds) -> Array | None:
        """Action masks, bool [N, choices]. They reach every arm, so they must not give the task away."""
        return None

    def vector(self, worlds: Worlds) -> Array:
        """[N, vector_size]: numbers that every arm reads, the blind one too."""
        return np.empty((len(worlds.steps), 0))

    def solve(self, worlds: Worlds) -> Actions | None:
        """What a script that sees everything would do. Its score is the ceiling in reports."""
        return None
