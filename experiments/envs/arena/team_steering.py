"""Soccer's three branches of moves, and how scripted players choose among them."""

import math

from visenc.encoders.specs import ActionSpec
from visenc.experiments.envs.arena import world as w
from visenc.experiments.envs.arena.jit import kernel
from visenc.experiments.envs.arena.steering import bearing
from visenc.experiments.envs.interface import Array

# As in Unity's soccer: none, forward or back; none, right or left; none, turn left or turn right.
THREE_BRANCHES = ActionSpec(branches=(3, 3, 3))
SIDEWAYS = 0.6  # share of the forward speed
_AIMED = 0.2  # radians, about half of one decision's turn


@kernel
def three_branches(continuous: Array, choices: Array) -> tuple[float, float, float]:
    """The `controls` of a task whose actions are `THREE_BRANCHES`."""
    return _sign(choices[0]), SIDEWAYS * _sign(choices[1]), -_sign(choices[2])


@kernel
def _sign(choice: int) -> float:
    return 1.0 if choice == 1 else -1.0 if choice == 2 else 0.0


@kernel
def _choice(value: float, least: float) -> int:
    return 1 if value > least else 2 if value < -least else 0


@kernel
def walk_to(agent: w.Body, x: float, z: float, choices: Array) -> None:
    """Choose the move that heads most nearly for a point, however the agent faces, or none if it is there."""
    right, ahead = w.to_local(agent, x - agent.x, z - agent.z)
    distance = math.hypot(right, ahead)
    choices[0] = _choice(ahead, max(0.45 * distance, 0.2))
    choices[1] = _choice(right, max(0.27 * distance, 0.15))


@kernel
def turn_to(agent: w.Body, x: float, z: float, choices: Array) -> None:
    """Choose the turn towards a point."""
    choices[2] = _choice(-bearing(agent, x, z), _AIMED)
