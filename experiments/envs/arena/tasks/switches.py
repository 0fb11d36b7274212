"""Turn every switch on. Each kind of switch answers only to its own tool, and three wrong tools lose.

Rays tell kind and state by tag. The camera sees the kind as a hue, and a lamp on each switch that is on.
"""

import colorsys
import functools
import math
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from visenc.encoders.specs import ActionSpec
from visenc.experiments.envs.arena import world as w
from visenc.experiments.envs.arena.jit import kernel
from visenc.experiments.envs.arena.physics import Motion
from visenc.experiments.envs.arena.steering import WAIT, bearing, move_towards
from visenc.experiments.envs.arena.task import Outcome, Task, discrete
from visenc.experiments.envs.interface import Actions, Array

FIRST = 5  # after the agent and four walls come the switches, then their lamps
ROOM, SIZE, LAMP_SIZE = 10.0, 1.3, 1.0
REACH, REACH_ANGLE = 2.0, 0.6  # from centre to centre; radians to either side
MISTAKES = 3
STEP_COST = 0.002


class Switches(Task):
    """A switch's tag is 2 * kind + on. The agent's `memo` counts its mistakes.

    The second branch is no tool, or one of `kinds`. Tools are masked unless a switch is in reach.
    """

    motion: ClassVar[Motion] = Motion(speed=7.0, turn_degrees=200.0)

    kinds: Annotated[int, Field(ge=2, le=32)]
    count: Annotated[int, Field(ge=1, le=6)]

    @property
    def tags(self) -> tuple[str, ...]:
        return (*(f"kind{kind}_{state}" for kind in range(self.kinds) for state in ("off", "on")), "wall")

    @property
    def num_bodies(self) -> int:
        return FIRST + 2 * self.count

    @property
    def actions(self) -> ActionSpec:
        return ActionSpec(branches=(5, 1 + self.kinds))

    def generate(self, bodies: Array, rng: Array) -> None:
        _generate(bodies, rng, self.count, _hues(self.kinds))

    def allowed(self, worlds: w.Worlds) -> Array:
        allowed = np.ones((len(worlds.bodies), self.actions.choices), bool)
        allowed[:, -self.kinds :] = _find_reached(worlds.bodies, self.count)[:, None]
        return allowed

    def score(self, worlds: w.Worlds, actions: Actions) -> Outcome:
        turned = _use_tools(worlds.bodies, actions.discrete[:, 1] - 1, self.count)
        success = (worlds.bodies["tag"][:, FIRST : FIRST + self.count] % 2).all(axis=1)
        return Outcome(turned - STEP_COST, success | (worlds.bodies["memo"][:, 0] >= MISTAKES), success)

    def solve(self, worlds: w.Worlds) -> Actions:
        return discrete(
            [_solve(bodies, self.count, self.motion.turn_per_decision) for bodies in worlds.bodies]
        )


@functools.cache
def _hues(kinds: int) -> Array:
    return np.array([colorsys.hsv_to_rgb(kind / kinds, 0.9, 0.95) for kind in range(kinds)])


@kernel
def _show_state(bodies: Array, index: int, count: int) -> None:
    bodies[index + count].form = w.BALL if bodies[index].tag % 2 else w.ABSENT


@kernel
def _generate(bodies: Array, rng: Array, count: int, hues: Array) -> None:
    reach = ROOM / 2 - 1.3
    w.place_agent(
        bodies, w.uniform(rng, -reach, reach), w.uniform(rng, -reach, reach), w.uniform(rng, 0.0, math.tau)
    )
    w.build_room(bodies[1:], ROOM, ROOM, 2.5, 2 * len(hues))
    for index in range(FIRST, FIRST + count):
        switch, lamp, kind = bodies[index], bodies[index + count], w.randint(rng, len(hues))
        on = w.randint(rng, 2) if index > FIRST else 0
        w.shape(switch, w.CYLINDER, SIZE, 1.1, SIZE, w.FIXED)
        w.paint(switch, 2 * kind + on, (hues[kind, 0], hues[kind, 1], hues[kind, 2]), w.PLAIN)
        w.scatter(bodies, index, rng, reach, reach, 1.4)
        w.shape(lamp, w.BALL, LAMP_SIZE, LAMP_SIZE, LAMP_SIZE, w.DECOR)
        w.paint(lamp, w.UNTAGGED, (1.5, 1.5, 1.4), w.PLAIN)
        lamp.x, lamp.y, lamp.z = switch.x, 1.0, switch.z
        _show_state(bodies, index, count)


@kernel
def _find_reached(bodies: Array, count: int) -> Array:
    """Notes in each switch's `memo` whether it is the one in reach, which is the one that the next tool
    meets, wherever the agent moves meanwhile."""
    any_reached = np.zeros(len(bodies), np.bool_)
    for world in range(len(bodies)):
        agent = bodies[world, 0]
        for switch in bodies[world, FIRST : FIRST + count]:
            near = math.hypot(switch.x - agent.x, switch.z - agent.z) < REACH
            facing = near and abs(bearing(agent, float(switch.x), float(switch.z))) < REACH_ANGLE
            switch.memo = facing and not any_reached[world]
            any_reached[world] |= facing
    return any_reached


@kernel
def _use_tools(bodies: Array, tools: Array, count: int) -> Array:
    """1 where a switch was turned on, and -1 where one was turned off."""
    turned = np.zeros(len(bodies))
    for world in range(len(bodies)):
        for index in range(FIRST, FIRST + count):
            switch = bodies[world, index]
            if switch.memo and tools[world] == switch.tag // 2:
                switch.tag ^= 1
                turned[world] = 1 if switch.tag % 2 else -1
                _show_state(bodies[world], index, count)
            elif switch.memo and tools[world] >= 0:
                bodies[world, 0].memo += 1
    return turned


@kernel
def _solve(bodies: Array, count: int, turn: float) -> tuple[int, int]:
    agent, target, nearest = bodies[0], FIRST, math.inf
    for index in range(FIRST, FIRST + count):
        switch = bodies[index]
        if switch.tag % 2 == 0:
            if switch.memo:
                return WAIT, 1 + switch.tag // 2
            distance = math.hypot(switch.x - agent.x, switch.z - agent.z)
            if distance < nearest:
                target, nearest = index, distance
    return move_towards(bodies, float(bodies[target].x), float(bodies[target].z), target, turn), 0
