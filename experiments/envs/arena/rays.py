"""Ray fans in the layout of Unity's RayPerceptionSensor."""

import math

from visenc.experiments.envs.arena.geometry import onto_ball, through_footprint, top_along
from visenc.experiments.envs.arena.jit import kernel, prange, threaded_kernel
from visenc.experiments.envs.arena.world import ABSENT, AGENT_HEIGHT, BALL, DECOR, Body
from visenc.experiments.envs.interface import Array


@threaded_kernel
def cast_rays(
    bodies: Array,
    worlds: Array,
    directions: Array,
    slots: Array,
    values_per_ray: int,
    fan: tuple[float, float, float, float],
    out: Array,
) -> None:
    """Write one fan for each of `worlds` at the end of its row of `out` [len(worlds), size].

    `directions` is [rays, 2]: to the right, ahead. `slots` maps a body's tag to its place in the one-hot,
    or -1. `fan` is length, sphere radius, and the start and end heights above the agent's centre.
    """
    for row in prange(len(worlds)):
        _cast_fan(bodies[worlds[row]], directions, slots, values_per_ray, fan, out[row])


@kernel
def _cast_fan(
    bodies: Array,
    directions: Array,
    slots: Array,
    values_per_ray: int,
    fan: tuple[float, float, float, float],
    out: Array,
) -> None:
    agent = bodies[0]
    length, radius, start_height, end_height = fan
    y, dy = agent.y + AGENT_HEIGHT / 2 + start_height, end_height - start_height
    first = len(out) - len(directions) * values_per_ray
    out[first:] = 0.0
    for ray in range(len(directions)):
        right, ahead = directions[ray, 0] * length, directions[ray, 1] * length
        dx, dz = ahead * agent.sin + right * agent.cos, ahead * agent.cos - right * agent.sin
        nearest, hit = 1.0, 0
        for index in range(1, len(bodies)):
            if bodies[index].form != ABSENT and bodies[index].mobility != DECOR:
                share = _first_contact(bodies[index], float(agent.x), y, float(agent.z), dx, dy, dz, radius)
                # As in Unity, a body that the sphere overlaps at its start is not seen.
                if 0 <= share <= nearest:
                    nearest, hit = share, index
        block = first + ray * values_per_ray
        if hit and bodies[hit].tag >= 0 and slots[bodies[hit].tag] >= 0:
            out[block + slots[bodies[hit].tag]] = 1.0
        out[block + values_per_ray - 2] = hit == 0
        out[block + values_per_ray - 1] = nearest


@kernel
def _first_contact(
    body: Body, x: float, y: float, z: float, dx: float, dy: float, dz: float, pad: float
) -> float:
    """The share of its length that a sphere of radius `pad` travels before it touches the body."""
    if body.form == BALL:
        return onto_ball(body, x, y, z, dx, dy, dz, pad)
    enter, leave = through_footprint(body, x, z, dx, dz, pad)
    if enter > leave or leave < 0:
        return math.inf
    top, rise = top_along(body, x, z, dx, dz)
    enter, leave = _while_below(enter, leave, y - pad - top, dy - rise)
    enter, leave = _while_below(enter, leave, body.y - pad - y, -dy)
    return enter if enter <= leave else math.inf


@kernel
def _while_below(enter: float, leave: float, start: float, rate: float) -> tuple[float, float]:
    """The part of [enter, leave] in which start + t * rate is negative."""
    if rate == 0:
        return (enter, leave) if start < 0 else (math.inf, -math.inf)
    crossing = -start / rate
    return (enter, min(leave, crossing)) if rate > 0 else (max(enter, crossing), leave)
