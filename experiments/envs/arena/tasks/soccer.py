"""Unity's SoccerTwos: a goal ends the game, and pays its scorers the share of time that is left and the others -1.

Team 0 attacks +z. Team 1 sees the pitch turned round and the goals' looks exchanged, so the same policy plays both.
"""

import math
from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import Field

from visenc.encoders.specs import ActionSpec
from visenc.experiments.envs.arena import world as w
from visenc.experiments.envs.arena.jit import kernel
from visenc.experiments.envs.arena.kernel_task import Record
from visenc.experiments.envs.arena.physics import Motion
from visenc.experiments.envs.arena.team_steering import THREE_BRANCHES, three_branches, turn_to, walk_to
from visenc.experiments.envs.arena.team_task import Team, TeamKernels, TeamTask
from visenc.experiments.envs.arena.team_world import place_member, swap_looks
from visenc.experiments.envs.interface import Array

BALL_TAG, OWN_GOAL_TAG, OTHER_GOAL_TAG, WALL_TAG = range(4)
# After the agents. Bodies that a half turn exchanges are neighbours, so both ends resolve contacts in one order.
GOALS, SIDES, POSTS, CORNERS, BALL = 0, 2, 4, 8, 12
LENGTH, WIDTH, GOAL_WIDTH, BALL_SIZE = 18.0, 12.0, 7.0, 1.6
_GOAL_DEPTH = 1.8  # too deep for the fastest ball to go in and come out within one decision
_CORNER = 2.0  # how much of each wall a slanted corner replaces
_HEIGHT = 2.5
_TOUCH_REWARD = 0.2


class Soccer(TeamTask):
    """Players start anywhere in their own half, facing any way. The ball's `memo` is the episode's `ball_touch`."""

    tags: ClassVar[tuple[str, ...]] = ("ball", "own_goal", "other_goal", "wall", "mate", "opponent")
    actions: ClassVar[ActionSpec] = THREE_BRANCHES
    motion: ClassVar[Motion] = Motion(speed=7.0, turn_degrees=200.0)
    variable: ClassVar[Mapping[str, tuple[float, float]]] = {"ball_touch": (0, 1)}

    players: Annotated[int, Field(ge=1, le=5)]  # in each team
    ball_touch: Annotated[
        float, Field(ge=0, le=1)
    ]  # under Unity's name: a touch pays its player 0.2 times this

    @property
    def teams(self) -> tuple[Team, ...]:
        return Team("Player", self.players), Team("Player", self.players, turned=True)

    @property
    def num_bodies(self) -> int:
        return self.agents + BALL + 1

    @property
    def kernels(self) -> TeamKernels:  # type: ignore[override]
        return TeamKernels(_generate, _score, three_branches, view=_view, solve=_solve)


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
    ball = bodies[settings.agents + BALL]
    for agent in range(settings.agents):
        rewards[agent] = _TOUCH_REWARD * ball.memo * bodies[agent].touched
    if abs(ball.z) <= LENGTH / 2:
        return False
    winners, losers = (teams[0], teams[1]) if ball.z > 0 else (teams[1], teams[0])
    winners.reward, winners.result, winners.success = 1 - (steps - 1) / settings.max_steps, 1.0, 1.0
    losers.reward, losers.result = -1.0, 0.0
    return True


@kernel
def _view(view: Array, team: int, steps: int, settings: Record) -> None:
    if team == 1:
        swap_looks(view[settings.agents + GOALS], view[settings.agents + GOALS + 1])


@kernel
def _wall(pair: Array, x: float, z: float, size_x: float, size_z: float, heading: float) -> None:
    """A wall, and its image under a half turn."""
    for end in range(2):
        wall, sign = pair[end], 1.0 - 2.0 * end
        w.shape(wall, w.BOX, size_x, _HEIGHT, size_z, w.FIXED)
        w.paint(wall, WALL_TAG, w.WALL_COLOUR, w.BRICKS)
        w.face(wall, heading)
        wall.x, wall.z, wall.heading = sign * x, sign * z, heading + end * math.pi
        wall.cos, wall.sin = sign * wall.cos, sign * wall.sin


@kernel
def _generate(bodies: Array, rng: Array, settings: Record) -> None:
    pitch, post = bodies[settings.agents :], (WIDTH - GOAL_WIDTH) / 2
    _wall(pitch[GOALS:], 0.0, LENGTH / 2 + _GOAL_DEPTH + 0.5, WIDTH + 2.0, 1.0, 0.0)
    w.paint(pitch[GOALS], OTHER_GOAL_TAG, (0.9, 0.2, 0.75), w.CHECKS)
    w.paint(pitch[GOALS + 1], OWN_GOAL_TAG, (0.1, 0.8, 0.55), w.CHECKS)
    _wall(pitch[SIDES:], WIDTH / 2 + 0.5, 0.0, 1.0, LENGTH + 2 * _GOAL_DEPTH, 0.0)
    inset = _CORNER / 2 - math.sqrt(0.125)  # of a slanted wall's centre from the pitch's corner
    for pair in range(2):
        side = 1.0 - 2.0 * pair
        x, z = side * (WIDTH - post) / 2, (LENGTH + _GOAL_DEPTH) / 2
        _wall(pitch[POSTS + 2 * pair :], x, z, post, _GOAL_DEPTH, 0.0)
        x, z = side * (WIDTH / 2 - inset), LENGTH / 2 - inset
        _wall(pitch[CORNERS + 2 * pair :], x, z, _CORNER * math.sqrt(2.0), 1.0, side * math.pi / 4)

    ball = pitch[BALL]
    w.shape(ball, w.BALL, BALL_SIZE, BALL_SIZE, BALL_SIZE, w.PUSHABLE)
    w.paint(ball, BALL_TAG, (1.0, 0.95, 0.1), w.PLAIN)
    ball.x, ball.z, ball.memo = w.uniform(rng, -3.0, 3.0), w.uniform(rng, -1.0, 1.0), settings.ball_touch
    lane = (WIDTH - 2.0) / settings.players  # one for each player of a team, so that none overlap
    for agent in range(settings.agents):
        team, member = agent // settings.players, agent % settings.players
        x = lane * member + w.uniform(rng, 0.5, lane - 0.5) + 1.0 - WIDTH / 2
        z, sign = w.uniform(rng, 2.0 - LENGTH / 2, -2.5), 1.0 - 2.0 * team
        place_member(bodies[agent], team, sign * x, sign * z, w.uniform(rng, 0.0, math.tau))


@kernel
def _solve(view: Array, team: int, steps: int, settings: Record, continuous: Array, choices: Array) -> None:
    """The player who is best placed gets behind the ball and drives it at the goal. The others guard their own."""
    me, ball = view[0], view[settings.agents + BALL]
    x, z = ball.x + 0.15 * ball.vx, ball.z + 0.15 * ball.vz
    aim = math.atan2(0.3 * x - x, LENGTH / 2 + 1.0 - z)
    dx, dz = math.sin(aim), math.cos(aim)
    turn_to(me, x, z, choices)
    for mate in view[1 : settings.players]:
        if math.hypot(mate.x - x + 2 * dx, mate.z - z + 2 * dz) < math.hypot(
            me.x - x + 2 * dx, me.z - z + 2 * dz
        ):
            walk_to(me, 0.5 * x, max(0.5 * (z - LENGTH / 2) - 1.0, 1.0 - LENGTH / 2), choices)
            return
    behind, beside = (x - me.x) * dx + (z - me.z) * dz, (me.x - x) * dz - (me.z - z) * dx
    if behind > 0.8 and abs(beside) < 0.35 * behind + 0.1:
        back, out = 0.6, 0.0
    elif behind > 0.6:
        back, out = 1.6, 0.0
    else:  # round the ball, on a side where there is room
        back, out = 1.5, math.copysign(1.9, beside if abs(x) < WIDTH / 2 - 2.0 else -x)
    to_x, to_z = x - back * dx + out * dz, z - back * dz - out * dx
    walk_to(me, min(max(to_x, 0.5 - WIDTH / 2), WIDTH / 2 - 0.5), to_z, choices)
    if math.hypot(to_x - me.x, to_z - me.z) > 2.5:
        turn_to(me, to_x, to_z, choices)
