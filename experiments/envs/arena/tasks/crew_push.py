"""Unity's cooperative PushBlock: three agents push blocks that need one, two or three of them into a strip.

A block that arrives pays the group as much as it needs pushers, and disappears. No agent earns anything of its own.
"""

import math
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from visenc.encoders.specs import ActionSpec
from visenc.experiments.envs.arena import world as w
from visenc.experiments.envs.arena.jit import kernel
from visenc.experiments.envs.arena.kernel_task import Record
from visenc.experiments.envs.arena.physics import Motion
from visenc.experiments.envs.arena.steering import move_towards
from visenc.experiments.envs.arena.tasks.push_block import GOAL_COLOUR, GOAL_DEPTH
from visenc.experiments.envs.arena.team_task import Team, TeamKernels, TeamTask
from visenc.experiments.envs.arena.team_world import heavy, place_member, scatter_member
from visenc.experiments.envs.interface import Array

GOAL_TAG, WALL_TAG = 3, 4  # after those of the three sizes of block
CREW = 3
WALLS, GOAL, BLOCKS = CREW, CREW + 4, CREW + 5
ROOM = 20.0
MAX_BLOCKS = 4  # each has a lane of its own, so that none stands in another's way
_COLOURS = ((1.0, 0.9, 0.2), (1.0, 0.5, 0.1), (0.75, 0.15, 0.7))
_MOTION = Motion(speed=10.0, turn_degrees=200.0)
_TURN = _MOTION.turn_per_decision

_Count = Annotated[int, Field(ge=0, le=MAX_BLOCKS)]


class CrewPush(TeamTask):
    """The goal's wall and all places are drawn anew for each episode. A block's `memo` is the pushers it needs."""

    tags: ClassVar[tuple[str, ...]] = ("small_block", "medium_block", "large_block", "goal", "wall", "mate")
    teams: ClassVar[tuple[Team, ...]] = (Team("Pusher", CREW),)
    actions: ClassVar[ActionSpec] = ActionSpec(branches=(7,))
    motion: ClassVar[Motion] = _MOTION

    small: _Count  # how many blocks need one pusher
    medium: _Count  # two
    large: _Count  # three

    @model_validator(mode="after")
    def _check_blocks(self) -> Self:
        if not 1 <= self.small + self.medium + self.large <= MAX_BLOCKS:
            raise ValueError(f"small, medium and large must add up to between 1 and {MAX_BLOCKS} blocks.")
        return self

    @property
    def num_bodies(self) -> int:
        return BLOCKS + self.small + self.medium + self.large

    @property
    def kernels(self) -> TeamKernels:  # type: ignore[override]
        return TeamKernels(_generate, _score, solve=_solve)


@kernel
def _blocks_end(settings: Record) -> int:
    return int(BLOCKS + settings.small + settings.medium + settings.large)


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
    goal, earned, left = bodies[GOAL], 0.0, 0
    for block in bodies[BLOCKS : _blocks_end(settings)]:
        if block.form == w.ABSENT:
            continue
        if block.x * goal.sin + block.z * goal.cos + block.half_x >= ROOM / 2 - GOAL_DEPTH:
            block.form, earned = w.ABSENT, earned + block.memo
        else:
            left += 1
    teams[0].reward, teams[0].success = earned - 0.5 / settings.max_steps, left == 0
    return left == 0


@kernel
def _generate(bodies: Array, rng: Array, settings: Record) -> None:
    w.build_room(bodies[WALLS:], ROOM, ROOM, 3.0, WALL_TAG)
    side, goal = w.randint(rng, 4), bodies[GOAL]
    w.paint(bodies[WALLS + side], GOAL_TAG, GOAL_COLOUR, w.BRICKS)
    w.shape(goal, w.BOX, ROOM, 0.02, GOAL_DEPTH, w.GHOST)
    w.paint(goal, GOAL_TAG, GOAL_COLOUR, w.CHECKS)
    w.face(goal, side * math.pi / 2)
    goal.x, goal.z = goal.sin * (ROOM - GOAL_DEPTH) / 2, goal.cos * (ROOM - GOAL_DEPTH) / 2

    count = _blocks_end(settings) - BLOCKS
    lane, first_lane, mirror = (ROOM - 1.0) / count, w.randint(rng, count), 1 - 2 * w.randint(rng, 2)
    for index in range(count):
        pushers = 1 + int(index >= settings.small) + int(index >= settings.small + settings.medium)
        block, size = bodies[BLOCKS + index], pushers + 0.5
        w.shape(block, w.BOX, size, 1.2, size, heavy(pushers))
        w.paint(block, pushers - 1, _COLOURS[pushers - 1], w.PLAIN)
        play = (lane - size - 1.2) / 2
        right = mirror * lane * ((first_lane + index) % count - (count - 1) / 2) + w.uniform(rng, -play, play)
        # Some start so near the strip that random play finds the reward.
        ahead = ROOM / 2 - GOAL_DEPTH - size / 2 - w.uniform(rng, 0.3, 6.0)
        block.x, block.z = ahead * goal.sin + right * goal.cos, ahead * goal.cos - right * goal.sin
        block.memo = pushers
    for agent in range(CREW):
        place_member(bodies[agent], 0, 0.0, 0.0, w.uniform(rng, 0.0, math.tau))
        scatter_member(bodies, agent, rng, 0.0, 0.0, ROOM / 2 - 1.0)


@kernel
def _solve(view: Array, team: int, steps: int, settings: Record, continuous: Array, choices: Array) -> None:
    """All line up behind the heaviest block, in the order in which they stand, and push it."""
    index, goal, me = _blocks_end(settings) - 1, view[GOAL], view[0]
    while index > BLOCKS and view[index].form == w.ABSENT:
        index -= 1
    block = view[index]
    right, ahead = w.to_local(goal, float(me.x - block.x), float(me.z - block.z))
    place = -1.0
    for mate in view[1:CREW]:
        place += w.to_local(goal, float(mate.x - block.x), float(mate.z - block.z))[0] < right
    if ahead < -block.half_x and abs(right) < block.half_x:
        right, ahead, ignored = 0.4 * block.half_x * place, ahead + 4.0, index
    else:
        right, ahead, ignored = 0.4 * block.half_x * place, -block.half_x - 1.5, 0
    x, z = block.x + ahead * goal.sin + right * goal.cos, block.z + ahead * goal.cos - right * goal.sin
    choices[0] = move_towards(view, x, z, ignored, _TURN)
