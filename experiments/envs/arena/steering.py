"""How scripted solvers get about. They read the world's state, which no trained agent can."""

import math

from visenc.experiments.envs.arena import world as w
from visenc.experiments.envs.arena.geometry import through_footprint
from visenc.experiments.envs.arena.jit import kernel
from visenc.experiments.envs.arena.physics import STEP_HEIGHT
from visenc.experiments.envs.interface import Array

WAIT, FORWARD, BACK, RIGHT, LEFT = range(5)
_LOOK_AHEAD = 3.0
_MARGIN = 0.15
_BLOCKED_COST = 4.0  # radians of detour that a way blocked from its start is worth
_FIRST_OBSTACLE = 5  # after the agent and the four walls of its room, along which it slides


@kernel
def bearing(agent: w.Body, x: float, z: float) -> float:
    """How far to turn right, in radians, to face a point."""
    right, ahead = w.to_local(agent, x - agent.x, z - agent.z)
    return math.atan2(right, ahead)


@kernel
def move_towards(bodies: Array, x: float, z: float, ignored: int, turn: float) -> int:
    """The move along the most direct free heading that turns of `turn` radians can reach.

    The body numbered `ignored` is no obstacle: it is the one to touch or push.
    """
    agent = bodies[0]
    wanted, reach = bearing(agent, x, z), min(math.hypot(x - agent.x, z - agent.z), _LOOK_AHEAD)
    half_circle = round(math.pi / turn)
    best, best_cost = 0, math.inf
    for turns in range(-half_circle, half_circle + 1):
        cost = abs((turns * turn - wanted + math.pi) % math.tau - math.pi) + 0.05 * abs(turns)
        # A way that is free only for a stretch will do, if the next free one is a long way round.
        cost += _BLOCKED_COST * _blocked_share(bodies, agent.heading + turns * turn, reach, ignored)
        if cost < best_cost:
            best, best_cost = turns, cost
    return FORWARD if best == 0 else RIGHT if best > 0 else LEFT


@kernel
def _blocked_share(bodies: Array, heading: float, reach: float, ignored: int) -> float:
    agent, free = bodies[0], reach
    x, z, dx, dz = float(agent.x), float(agent.z), math.sin(heading), math.cos(heading)
    for index in range(_FIRST_OBSTACLE, len(bodies)):
        body = bodies[index]
        if index == ignored or not w.is_solid(body) or body.y + body.height <= agent.y + STEP_HEIGHT:
            continue
        # Once inside the margin, any heading that gets no closer will do.
        pad = min(w.AGENT_RADIUS + _MARGIN, w.separation(body, x, z)[0] - 0.01)
        enter, leave = through_footprint(body, x, z, dx, dz, pad)
        if 0 <= enter <= leave:
            free = min(free, enter)
    return 1 - free / reach
