"""Moves several agents in one world, with the balls that they kick and the bodies that they push together.

Within a tick all agents act on the same state, so none gains from its place in the order.
"""

import math

from visenc.experiments.envs.arena import world as w
from visenc.experiments.envs.arena.jit import lean_kernel, prange, threaded_kernel
from visenc.experiments.envs.arena.physics import (
    FRICTION,
    STEP_HEIGHT,
    TICK_SECONDS,
    YIELD,
    collide,
    drive,
    keep_clear,
)
from visenc.experiments.envs.interface import Array

MAX_BALL_SPEED = 14.0  # units per second
_ROLLING = 0.984  # share of a ball's speed that is left after a tick
_BOUNCE = 0.7  # share of the closing speed with which a ball comes away from an agent or a wall
_CONTACT = w.AGENT_RADIUS + 0.02  # an agent that was moved clear of a body still touches it
_PINNED = w.AGENT_RADIUS - 0.25  # nearer to a body than one tick of walking brings an agent
_LEANING = 0.5  # units per second into a body, below which an agent does not push it


@threaded_kernel
def simulate_teams(
    bodies: Array, controls: Array, shoves: Array, speed: float, turn_degrees: float, grip: float, ticks: int
) -> None:
    """One decision in every world. `controls` is [N, agents, 3], and `shoves` is float32 scratch [N, agents, 2]."""
    for world in prange(len(bodies)):
        move_agents(world, bodies, controls, shoves, speed, turn_degrees, grip, ticks)


@lean_kernel
def move_agents(
    world: int,
    bodies: Array,
    controls: Array,
    shoves: Array,
    speed: float,
    turn_degrees: float,
    grip: float,
    ticks: int,
) -> None:
    """`simulate_teams` for one of the worlds."""
    here, agents = bodies[world], controls.shape[1]
    for body in here:
        body.touched = False
    for _ in range(ticks):
        for index in range(agents):
            if _is_free(here[index]):
                forward, strafe = controls[world, index, 0] * speed, controls[world, index, 1] * speed
                turn = math.radians(controls[world, index, 2] * turn_degrees) * TICK_SECONDS
                drive(here[index], forward, strafe, turn, grip)
        _jostle(here, shoves[world])
        for index in range(agents, len(here)):
            if _is_free(here[index]):
                if here[index].form == w.BALL:
                    _roll(here, index, agents)
                else:
                    _push_together(here, index, agents)
        for index in range(agents):
            if _is_free(here[index]):
                collide(here, here[index], agents, False)


@lean_kernel
def _is_free(body: w.Body) -> bool:
    return bool(body.form != w.ABSENT and body.mobility >= w.PUSHABLE)


@lean_kernel
def _meets(agent: w.Body, body: w.Body) -> bool:
    """Whether `agent` is there, and passes neither over nor under `body`."""
    too_high = w.top_at(body, agent.x, agent.z) > agent.y + STEP_HEIGHT
    return bool(agent.form != w.ABSENT and too_high and body.y < agent.y + w.AGENT_HEIGHT)


@lean_kernel
def _jostle(bodies: Array, shoves: Array) -> None:
    """Two agents that overlap each give way by half."""
    for index in range(len(shoves)):
        agent, x, z = bodies[index], 0.0, 0.0
        for other in range(len(shoves)):
            dx, dz = float(agent.x - bodies[other].x), float(agent.z - bodies[other].z)
            if other != index and w.is_solid(bodies[other]) and dx * dx + dz * dz < 4.0 * w.AGENT_RADIUS**2:
                distance, nx, nz = w.separation(bodies[other], agent.x, agent.z)
                share = 0.5 if _is_free(bodies[other]) else 1.0
                if dx == 0.0 and dz == 0.0 and other > index:  # or both would go the same way for ever
                    share = -share
                x += share * (w.AGENT_RADIUS - distance) * nx
                z += share * (w.AGENT_RADIUS - distance) * nz
        shoves[index, 0], shoves[index, 1] = x, z
    for index in range(len(shoves)):
        if _is_free(bodies[index]):
            bodies[index].x += shoves[index, 0]
            bodies[index].z += shoves[index, 1]


@lean_kernel
def _roll(bodies: Array, index: int, agents: int) -> None:
    """One tick of a ball. An agent that meets it is marked as `touched`."""
    ball = bodies[index]
    vx, vz, out_x, out_z = float(ball.vx), float(ball.vz), 0.0, 0.0
    for agent in bodies[:agents]:
        distance, nx, nz = w.separation(agent, ball.x, ball.z)
        if w.is_solid(agent) and distance < ball.half_x:
            agent.touched = ball.touched = True
            kick = (1.0 + _BOUNCE) * max((agent.vx - ball.vx) * nx + (agent.vz - ball.vz) * nz, 0.0)
            vx, vz = vx + kick * nx, vz + kick * nz
            out_x, out_z = out_x + (ball.half_x - distance) * nx, out_z + (ball.half_x - distance) * nz
    kept = _ROLLING * MAX_BALL_SPEED / max(math.sqrt(vx * vx + vz * vz), MAX_BALL_SPEED)
    ball.vx, ball.vz = kept * vx, kept * vz
    ball.x += out_x + ball.vx * TICK_SECONDS
    ball.z += out_z + ball.vz * TICK_SECONDS
    for other_index in range(len(bodies) - 1, agents - 1, -1):
        other = bodies[other_index]
        if other_index != index and w.is_solid(other) and other.y < ball.y + ball.height:
            distance, nx, nz = w.separation(other, ball.x, ball.z)
            if distance < ball.half_x:
                rebound = (1.0 + _BOUNCE) * max(-ball.vx * nx - ball.vz * nz, 0.0)
                ball.vx += rebound * nx
                ball.vz += rebound * nz
                ball.x += (ball.half_x - distance) * nx
                ball.z += (ball.half_x - distance) * nz


@lean_kernel
def _push_together(bodies: Array, index: int, agents: int) -> None:
    """One tick of a body that slides. Each pusher is a force of 1, and the body follows their mean motion."""
    body = bodies[index]
    pushers, force_x, force_z, vx, vz = 0.0, 0.0, 0.0, 0.0, 0.0
    for agent in bodies[:agents]:
        distance, nx, nz = w.separation(body, agent.x, agent.z)
        inward = -agent.vx * nx - agent.vz * nz
        if distance < _CONTACT and inward > _LEANING and _is_free(agent) and _meets(agent, body):
            sideways = FRICTION * (agent.vx * nz - agent.vz * nx)
            pushers, force_x, force_z = pushers + 1.0, force_x - nx, force_z - nz
            vx += sideways * nz - YIELD * inward * nx
            vz -= sideways * nx + YIELD * inward * nz
    if math.sqrt(force_x * force_x + force_z * force_z) <= float(body.mobility - w.PUSHABLE) + 0.5:
        return
    for agent in bodies[:agents]:  # one who could not give way stops it, and is not pressed through a wall
        distance, nx, nz = w.separation(body, agent.x, agent.z)
        if distance < _PINNED and nx * vx + nz * vz > 0.0 and _meets(agent, body):
            return
    body.x += vx / pushers * TICK_SECONDS
    body.z += vz / pushers * TICK_SECONDS
    keep_clear(bodies, index, agents)
