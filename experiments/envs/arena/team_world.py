"""What team tasks build a world with, beside all that is in `world`. Its agents are its first bodies, team by team."""

import math

import numpy as np

from visenc.experiments.envs.arena import world as w
from visenc.experiments.envs.arena.geometry import through_footprint
from visenc.experiments.envs.arena.jit import kernel
from visenc.experiments.envs.interface import Array

# On the map. Through a camera, every team is the first colour to itself, and all others are the second.
TEAM_COLOURS = ((0.1, 0.35, 1.0), (1.0, 0.15, 0.1), (0.1, 0.8, 0.25), (0.75, 0.2, 0.9))

# What `score` says about one team. `result` is 1 for a win, 0.5 for a draw and 0 for a loss.
TEAM_SCORE = np.dtype([("reward", "f4"), ("result", "f4"), ("success", "f4")])


@kernel
def place_member(agent: w.Body, team: int, x: float, z: float, heading: float) -> None:
    """Make `agent` a member of `team`, at rest on the floor at (x, z).

    Its mobility is PUSHABLE. While it is FIXED, its actions do not move it. While its form is ABSENT, it is out.
    """
    w.shape(agent, w.CYLINDER, 2 * w.AGENT_RADIUS, w.AGENT_HEIGHT, 2 * w.AGENT_RADIUS, w.PUSHABLE)
    w.paint(agent, w.UNTAGGED, TEAM_COLOURS[team % len(TEAM_COLOURS)], w.PLAIN)
    agent.x, agent.z = x, z
    w.face(agent, heading)


@kernel
def scatter_member(bodies: Array, index: int, rng: Array, x: float, z: float, reach: float) -> None:
    """Put an agent at random within `reach` of (x, z). Unlike `scatter`, this avoids the bodies after it too."""
    agent, best = bodies[index], -math.inf
    for _ in range(200):
        to_x, to_z, room = x + w.uniform(rng, -reach, reach), z + w.uniform(rng, -reach, reach), math.inf
        for other in range(len(bodies)):
            if other != index and w.is_solid(bodies[other]):
                room = min(room, w.separation(bodies[other], to_x, to_z)[0])
        if room > best:
            best, agent.x, agent.z = room, to_x, to_z
        if room >= w.AGENT_RADIUS + 0.1:
            return


@kernel
def heavy(pushers: int) -> int:
    """The mobility of a body that gives way only to so many agents, who all touch it and push the same way."""
    return w.PUSHABLE + pushers - 1


@kernel
def swap_looks(first: w.Body, second: w.Body) -> None:
    """Exchange what rays and the camera see of two bodies."""
    tag, colour, texture = first.tag, (first.red, first.green, first.blue), first.texture
    w.paint(first, second.tag, (second.red, second.green, second.blue), second.texture)
    w.paint(second, tag, colour, texture)


@kernel
def is_clear(obstacles: Array, x: float, z: float, to_x: float, to_z: float, pad: float) -> bool:
    """Whether the line between two points stays `pad` away from the footprints of all solid `obstacles`."""
    for body in obstacles:
        if w.is_solid(body):
            enter, leave = through_footprint(body, x, z, to_x - x, to_z - z, pad)
            if enter <= leave and enter < 1.0 and leave > 0.0:
                return False
    return True


@kernel
def sees(agent: w.Body, other: w.Body, obstacles: Array, degrees: float) -> bool:
    """Whether the centre of `other` is within a cone of so many `degrees` and behind none of the `obstacles`."""
    x, z, to_x, to_z = float(agent.x), float(agent.z), float(other.x), float(other.z)
    right, ahead = w.to_local(agent, to_x - x, to_z - z)
    in_cone = abs(math.atan2(right, ahead)) <= math.radians(degrees) / 2
    return in_cone and is_clear(obstacles, x, z, to_x, to_z, 0.0)
