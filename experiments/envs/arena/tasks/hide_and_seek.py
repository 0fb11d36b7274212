"""Hide and seek, after Baker et al. (2019), in four rooms that doors join in a ring, with boxes to push.

While the hiders prepare, the seekers are frozen and blind. After that, each step pays the hiders if no seeker sees any
of them, and otherwise costs them as much. The seekers get the opposite.
"""

import math
from typing import Annotated, ClassVar

from pydantic import Field

from visenc.encoders.specs import ActionSpec
from visenc.experiments.envs.arena import world as w
from visenc.experiments.envs.arena.jit import kernel
from visenc.experiments.envs.arena.kernel_task import Record
from visenc.experiments.envs.arena.physics import Motion
from visenc.experiments.envs.arena.team_steering import THREE_BRANCHES, three_branches, turn_to, walk_to
from visenc.experiments.envs.arena.team_task import Team, TeamKernels, TeamTask
from visenc.experiments.envs.arena.team_world import is_clear, place_member, scatter_member, sees
from visenc.experiments.envs.interface import Array

BOX_TAG, WALL_TAG = range(2)
HIDERS, SEEKERS = range(2)
# After the agents and four outer walls. Four inner walls lead from one point to +z, +x, -z and -x. Each has two pieces
# with a door between them, and room n lies between inner walls n and n + 1.
INNER, BOXES = 4, 12
SIZE, DOOR, BOX_SIZE = 16.0, 2.4, 1.6
_THICKNESS, _HEIGHT = 0.6, 2.5

_TeamSize = Annotated[int, Field(ge=1, le=4)]


class HideAndSeek(TeamTask):
    """The first wall's `memo` is the hiders' lead in steps. A seeker's is the way round that its script goes."""

    tags: ClassVar[tuple[str, ...]] = ("box", "wall", "mate", "opponent")
    actions: ClassVar[ActionSpec] = THREE_BRANCHES
    motion: ClassVar[Motion] = Motion(speed=6.0, turn_degrees=200.0)
    vector_size: ClassVar[int] = 2

    hiders: _TeamSize
    seekers: _TeamSize
    boxes: Annotated[int, Field(ge=0, le=8)]
    preparation: Annotated[float, Field(ge=0, lt=1)]  # share of the episode
    sight_degrees: Annotated[float, Field(gt=0, le=360)]  # the cone in which a seeker finds a hider

    @property
    def teams(self) -> tuple[Team, ...]:
        return Team("Hider", self.hiders), Team("Seeker", self.seekers)

    @property
    def num_bodies(self) -> int:
        return self.agents + BOXES + self.boxes

    @property
    def kernels(self) -> TeamKernels:  # type: ignore[override]
        return TeamKernels(_generate, _score, three_branches, vector=_vector, view=_view, solve=_solve)

    def kernel_settings(self) -> dict[str, float]:
        steps = min(round(self.preparation * self.max_steps), self.max_steps - 1)
        return super().kernel_settings() | {"preparation_steps": steps}


@kernel
def _obstacles(settings: Record) -> slice:
    """Where the inner walls and the boxes are among the bodies."""
    return slice(settings.agents + INNER, settings.agents + BOXES + settings.boxes)


@kernel
def _score(
    bodies: Array,
    steps: int,
    continuous: Array,
    choices: Array,
    settings: Record,
    rewards: Array,
    teams: Array,
) -> bool:
    seekers, tally = bodies[settings.hiders : settings.agents], bodies[settings.agents]
    if steps == settings.preparation_steps:
        for seeker in seekers:
            seeker.mobility = w.PUSHABLE
    if steps <= settings.preparation_steps:
        return False
    lead = 1.0
    for seeker in seekers:
        for hider in bodies[: settings.hiders]:
            if lead > 0.0 and sees(seeker, hider, bodies[_obstacles(settings)], settings.sight_degrees):
                lead = -1.0
    tally.memo += lead
    for team in range(2):
        sign, score = 1.0 - 2.0 * team, teams[team]
        score.reward = sign * lead / (settings.max_steps - settings.preparation_steps)
        score.success = sign * tally.memo > 0.0
        score.result = 0.5 if tally.memo == 0.0 else score.success
    return bool(steps >= settings.max_steps)


@kernel
def _view(view: Array, team: int, steps: int, settings: Record) -> None:
    if team == SEEKERS and steps < settings.preparation_steps:
        for body in view[1:]:
            body.form = w.ABSENT


@kernel
def _vector(view: Array, steps: int, settings: Record, out: Array) -> None:
    out[0] = max(settings.preparation_steps - steps, 0) / max(settings.preparation_steps, 1)
    out[1] = 1.0 - steps / settings.max_steps


@kernel
def _generate(bodies: Array, rng: Array, settings: Record) -> None:
    things = bodies[settings.agents :]
    w.build_room(things, SIZE, SIZE, _HEIGHT, WALL_TAG)
    x, z = w.uniform(rng, -1.5, 1.5), w.uniform(rng, -1.5, 1.5)
    for wall in range(4):
        heading = wall * math.pi / 2
        dx, dz = math.sin(heading), math.cos(heading)
        length = SIZE / 2 - x * dx - z * dz
        door = w.uniform(rng, 1.5, length - DOOR - 1.0)
        for piece in range(2):
            start, end = (0.0, door) if piece == 0 else (door + DOOR, length)
            body = things[INNER + 2 * wall + piece]
            w.shape(body, w.BOX, _THICKNESS, _HEIGHT, end - start, w.FIXED)
            w.paint(body, WALL_TAG, w.WALL_COLOUR, w.BRICKS)
            w.face(body, heading)
            body.x, body.z = x + dx * (start + end) / 2, z + dz * (start + end) / 2
    for index in range(BOXES, BOXES + settings.boxes):
        w.shape(things[index], w.BOX, BOX_SIZE, 2.0, BOX_SIZE, w.PUSHABLE)
        w.paint(things[index], BOX_TAG, (1.0, 0.75, 0.1), w.CHECKS)
        w.scatter(things, index, rng, SIZE / 2 - 1.0, SIZE / 2 - 1.0, 0.2)
    # The seekers wait together in one room.
    x, z = SIZE * 0.3 * (1 - 2 * w.randint(rng, 2)), SIZE * 0.3 * (1 - 2 * w.randint(rng, 2))
    for agent in range(settings.agents):
        team = int(agent >= settings.hiders)
        place_member(bodies[agent], team, 0.0, 0.0, w.uniform(rng, 0.0, math.tau))
        if team == HIDERS:
            scatter_member(bodies, agent, rng, 0.0, 0.0, SIZE / 2 - 0.7)
        else:
            scatter_member(bodies, agent, rng, x, z, 2.4)
            bodies[agent].memo = 1 - 2 * (agent % 2)
            bodies[agent].mobility = w.FIXED if settings.preparation_steps else w.PUSHABLE


@kernel
def _room(inner: Array, x: float, z: float) -> int:
    """The number of the room that holds a point."""
    east, north = x > inner[0].x, z > inner[2].z
    return (0 if north else 1) if east else (3 if north else 2)


@kernel
def _centre(inner: Array, room: int) -> tuple[float, float]:
    x, z = SIZE / 2 if room < 2 else -SIZE / 2, SIZE / 2 if room % 3 == 0 else -SIZE / 2
    return (inner[0].x + x) / 2, (inner[2].z + z) / 2


@kernel
def _way_on(inner: Array, agent: w.Body, way: int) -> tuple[float, float]:
    """Where to head for the next room, clockwise if `way` is 1: before its door, and then through."""
    wall = inner[2 * ((_room(inner, agent.x, agent.z) + (way > 0)) % 4)]
    along = wall.half_z + DOOR / 2
    off = abs(w.to_local(wall, agent.x - wall.x, agent.z - wall.z)[1] - along)
    across = way * (1.0 if off < 0.7 else -1.2)
    return wall.x + along * wall.sin + across * wall.cos, wall.z + along * wall.cos - across * wall.sin


@kernel
def _solve(view: Array, team: int, steps: int, settings: Record, continuous: Array, choices: Array) -> None:
    if team == HIDERS:
        _hide(view, settings, choices)
    else:
        _seek(view, settings, choices)


@kernel
def _seek(view: Array, settings: Record, choices: Array) -> None:
    """Follow a hider in sight. Otherwise go round the rooms, looking into each. It uses only what it could see."""
    me, obstacles = view[0], view[_obstacles(settings)]
    for hider in view[settings.seekers : settings.agents]:
        if hider.form != w.ABSENT and sees(me, hider, obstacles, settings.sight_degrees):
            turn_to(me, hider.x, hider.z, choices)
            if math.hypot(hider.x - me.x, hider.z - me.z) > 2.5:
                walk_to(me, hider.x, hider.z, choices)
            return
    x, z = _way_on(obstacles, me, int(me.memo))
    walk_to(me, x, z, choices)
    centre_x, centre_z = _centre(obstacles, _room(obstacles, me.x, me.z))
    turn_to(me, (x + centre_x) / 2, (z + centre_z) / 2, choices)


@kernel
def _hide(view: Array, settings: Record, choices: Array) -> None:
    """Go to the room opposite the seekers' own, and there to the spot in reach that is best out of their sight."""
    me, obstacles, seekers = view[0], view[_obstacles(settings)], view[settings.hiders : settings.agents]
    room, x, z = _room(obstacles, me.x, me.z), float(me.x), float(me.z)
    ahead = (_room(obstacles, seekers[0].x, seekers[0].z) + 2 - room) % 4
    if seekers[0].mobility == w.FIXED and ahead != 0:
        x, z = _way_on(obstacles, me, -1 if ahead == 3 else 1)
    else:
        least = _exposure(obstacles, seekers, x, z) - 0.05
        for spot in range(64):
            reach, angle = 0.6 * 2.0 ** (spot // 16), spot * math.tau / 16
            to_x, to_z = me.x + reach * math.sin(angle), me.z + reach * math.cos(angle)
            if max(abs(to_x), abs(to_z)) < SIZE / 2 - 0.4 and is_clear(
                obstacles, me.x, me.z, to_x, to_z, 0.35
            ):
                cost = _exposure(obstacles, seekers, to_x, to_z) + 0.15 * reach
                if cost < least:
                    least, x, z = cost, to_x, to_z
    walk_to(me, x, z, choices)
    if choices[0] or choices[1]:
        turn_to(me, x, z, choices)


@kernel
def _exposure(obstacles: Array, seekers: Array, x: float, z: float) -> float:
    """How much a point lies open to the seekers, where they are and where they are going."""
    cost = 0.0
    for seeker in seekers:
        to_x, to_z = _way_on(obstacles, seeker, int(seeker.memo))
        for part in range(4):
            from_x, from_z = seeker.x + (to_x - seeker.x) * part / 3, seeker.z + (to_z - seeker.z) * part / 3
            cost += is_clear(obstacles, from_x, from_z, x, z, 0.0)
    return cost
