"""Moves agents: momentum, sliding along walls, pushing, and walking up ramps."""

import math
from typing import NamedTuple

from visenc.experiments.envs.arena.jit import kernel, lean_kernel, prange, threaded_kernel
from visenc.experiments.envs.arena.world import (
    ABSENT,
    AGENT_HEIGHT,
    AGENT_RADIUS,
    CYLINDER,
    DECOR,
    FIXED,
    GHOST,
    PUSHABLE,
    Body,
    face,
    is_solid,
    separation,
    to_local,
    top_at,
)
from visenc.experiments.envs.interface import Array

TICK_SECONDS = 0.02  # Unity's fixed time step
STEP_HEIGHT = 0.3  # the agent walks onto anything lower
_FAR = 2 * AGENT_RADIUS  # most bodies are farther off, which shows without a square root
YIELD = 0.6  # share of an overlap that a pushed body gives way; the rest slows the agent
FRICTION = 0.5  # share of the agent's sideways motion that a pushed body follows


class Motion(NamedTuple):
    """How fast a task's agent moves, and how many physics ticks one decision lasts."""

    speed: float  # units per second, flat out
    turn_degrees: float  # per second
    grip: float = 0.3  # share of the gap to the wanted velocity that one tick closes
    ticks: int = 5  # per decision: Unity's decision period

    @property
    def turn_per_decision(self) -> float:
        """In radians."""
        return math.radians(self.turn_degrees) * TICK_SECONDS * self.ticks


@threaded_kernel
def simulate(
    bodies: Array, controls: Array, speed: float, turn_degrees: float, grip: float, ticks: int
) -> None:
    """One decision in every world. `controls` is [N, 3]: forward, strafe right, turn right, each in [-1, 1]."""
    for world in prange(len(bodies)):
        move_agent(world, bodies, controls, speed, turn_degrees, grip, ticks)


@lean_kernel
def move_agent(
    world: int, bodies: Array, controls: Array, speed: float, turn_degrees: float, grip: float, ticks: int
) -> None:
    """`simulate` for one of the worlds."""
    forward, strafe, turn = controls[world, 0], controls[world, 1], controls[world, 2]
    turn_per_tick = math.radians(turn * turn_degrees) * TICK_SECONDS
    _simulate_world(bodies[world], forward * speed, strafe * speed, turn_per_tick, grip, ticks)


@lean_kernel
def _simulate_world(
    bodies: Array, forward: float, strafe: float, turn: float, grip: float, ticks: int
) -> None:
    agent = bodies[0]
    for body in bodies:
        body.touched = False
    for _ in range(ticks):
        drive(agent, forward, strafe, turn, grip)
        collide(bodies, agent, 1, True)


@lean_kernel
def drive(agent: Body, forward: float, strafe: float, turn: float, grip: float) -> None:
    """One tick with nothing in the way. `forward` and `strafe` are the wanted speeds, and `turn` is in radians."""
    if turn != 0.0:
        face(agent, (agent.heading + turn) % math.tau)
    agent.vx += grip * (forward * agent.sin + strafe * agent.cos - agent.vx)
    agent.vz += grip * (forward * agent.cos - strafe * agent.sin - agent.vz)
    agent.x += agent.vx * TICK_SECONDS
    agent.z += agent.vz * TICK_SECONDS


@lean_kernel
def collide(bodies: Array, agent: Body, first: int, pushes: bool) -> None:
    """Let `agent` touch, climb and slide along the bodies from `first` on. If it `pushes`, it is body 0."""
    ground = 0.0
    # Backwards, so that walls, which come first, have the last word.
    for index in range(len(bodies) - 1, first - 1, -1):
        body = bodies[index]
        if body.form == ABSENT or body.mobility == DECOR:
            continue
        if max(abs(agent.x - body.x), abs(agent.z - body.z)) > body.half_x + body.half_z + _FAR:
            continue
        distance, nx, nz = separation(body, agent.x, agent.z)
        if distance >= AGENT_RADIUS or body.y >= agent.y + AGENT_HEIGHT:
            continue
        top = top_at(body, agent.x, agent.z)
        body.touched |= top >= agent.y - STEP_HEIGHT
        if body.mobility == GHOST:
            continue
        if top <= agent.y + STEP_HEIGHT:
            if distance <= 0.0:
                ground = max(ground, top)
            continue
        if pushes and body.mobility == PUSHABLE:
            _push(bodies, index, AGENT_RADIUS - distance, nx, nz)
            distance, nx, nz = separation(body, agent.x, agent.z)
        overlap = max(AGENT_RADIUS - distance, 0.0)
        agent.x += nx * overlap
        agent.z += nz * overlap
        if body.mobility == FIXED:
            inward = min(agent.vx * nx + agent.vz * nz, 0.0)
            agent.vx -= inward * nx
            agent.vz -= inward * nz
    agent.y = ground


@lean_kernel
def _push(bodies: Array, index: int, overlap: float, nx: float, nz: float) -> None:
    agent, body = bodies[0], bodies[index]
    sideways = (agent.vx * nz - agent.vz * nx) * TICK_SECONDS * FRICTION
    body.x += sideways * nz - YIELD * overlap * nx
    body.z -= sideways * nx + YIELD * overlap * nz
    keep_clear(bodies, index, 1)


@lean_kernel
def keep_clear(bodies: Array, index: int, first: int) -> None:
    """Move a body that was pushed out of the solid ones from `first` on."""
    body = bodies[index]
    for other_index in range(len(bodies) - 1, first - 1, -1):
        other = bodies[other_index]
        if other_index != index and is_solid(other) and other.y + other.height > body.y:
            distance, ox, oz = separation(other, body.x, body.z)
            sunk = max(_extent(body, ox, oz) - distance, 0.0)
            body.x += ox * sunk
            body.z += oz * sunk


@kernel
def _extent(body: Body, nx: float, nz: float) -> float:
    """How far the footprint reaches from its centre along a unit direction."""
    if body.form >= CYLINDER:
        return float(body.half_x)
    right, ahead = to_local(body, nx, nz)
    return float(abs(right) * body.half_x + abs(ahead) * body.half_z)
