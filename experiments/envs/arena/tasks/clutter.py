"""Touch a crate with the right pattern, among look-alikes. Colour, size and shape say nothing."""

import math
from collections.abc import Mapping
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from visenc.experiments.envs.arena import world as w
from visenc.experiments.envs.arena.jit import kernel
from visenc.experiments.envs.arena.kernel_task import Kernels, KernelTask, Record
from visenc.experiments.envs.arena.physics import Motion
from visenc.experiments.envs.arena.steering import move_towards
from visenc.experiments.envs.arena.task import discrete
from visenc.experiments.envs.interface import Actions, Array

TARGET_TAG, DECOY_TAG, WALL_TAG = range(3)
FIRST = 5  # after the agent and four walls
TARGET_MOTIF = 0b010_101_010
# As many dark cells as the target has, so that a crate's mean colour gives nothing away.
DECOY_MOTIFS = np.array([bits for bits in range(512) if bits.bit_count() == 4 and bits != TARGET_MOTIF])
WRONG_COST, STEP_COST = 0.25, 0.005
FLOOR_PER_CRATE = 12  # with less, a crate sometimes stands on the agent and ends the episode at once


class Clutter(KernelTask):
    """A square room of side `size`, with crates: `targets` that have the pattern, and `decoys` that have others."""

    tags: ClassVar[tuple[str, ...]] = ("target", "decoy", "wall")
    motion: ClassVar[Motion] = Motion(speed=7.0, turn_degrees=200.0)
    variable: ClassVar[Mapping[str, tuple[float, float]]] = {"size": (8, 200)}

    size: Annotated[float, Field(ge=8, le=200)]
    targets: Annotated[int, Field(ge=1, le=100)]
    decoys: Annotated[int, Field(ge=0, le=100)]

    @model_validator(mode="after")
    def _check_room(self) -> Self:
        if self.size < (least := self.variable_range("size")[0]):
            raise ValueError(f"{self.targets + self.decoys} crates need a size of at least {least:g}.")
        return self

    def variable_range(self, name: str) -> tuple[float, float]:
        low, high = self.variable[name]
        return max(low, math.ceil(math.sqrt(FLOOR_PER_CRATE * (self.targets + self.decoys)))), high

    @property
    def num_bodies(self) -> int:
        return FIRST + self.targets + self.decoys

    @property
    def kernels(self) -> Kernels:
        return Kernels(_generate, _score)

    def solve(self, worlds: w.Worlds) -> Actions:
        turn = self.motion.turn_per_decision
        return discrete([_solve(bodies, turn) for bodies in worlds.bodies])


@kernel
def _score(
    bodies: Array, steps: int, continuous: Array, choices: Array, settings: Record
) -> tuple[float, bool, bool]:
    found = failed = False
    for crate in bodies[FIRST:]:
        found |= crate.touched and crate.tag == TARGET_TAG
        failed |= crate.touched and crate.tag == DECOY_TAG
    success = found and not failed
    return success - (WRONG_COST * failed + STEP_COST), found or failed, success


@kernel
def _generate(bodies: Array, rng: Array, settings: Record) -> None:
    reach = settings.size / 2 - 1.0
    w.place_agent(
        bodies, w.uniform(rng, -reach, reach), w.uniform(rng, -reach, reach), w.uniform(rng, 0.0, math.tau)
    )
    w.build_room(bodies[1:], settings.size, settings.size, 2.5, WALL_TAG)
    for index in range(FIRST, len(bodies)):
        crate, side = bodies[index], w.uniform(rng, 1.2, 1.7)
        w.shape(crate, w.BOX, side, side, side, w.FIXED)
        colour = (w.uniform(rng, 0.35, 1.0), w.uniform(rng, 0.35, 1.0), w.uniform(rng, 0.35, 1.0))
        w.paint(crate, DECOY_TAG, colour, w.MOTIF + DECOY_MOTIFS[w.randint(rng, len(DECOY_MOTIFS))])
        w.face(crate, w.uniform(rng, 0.0, math.tau))
        w.scatter(bodies, index, rng, reach, reach, 1.3)
    # Chosen last, because crates that are placed first stand elsewhere than those that fill the gaps.
    left = settings.targets
    for index in range(FIRST, len(bodies)):
        if w.randint(rng, len(bodies) - index) < left:
            bodies[index].tag, bodies[index].texture, left = TARGET_TAG, w.MOTIF + TARGET_MOTIF, left - 1


@kernel
def _solve(bodies: Array, turn: float) -> int:
    agent, target, nearest = bodies[0], FIRST, math.inf
    for index in range(FIRST, len(bodies)):
        distance = math.hypot(bodies[index].x - agent.x, bodies[index].z - agent.z)
        if bodies[index].tag == TARGET_TAG and distance < nearest:
            target, nearest = index, distance
    return move_towards(bodies, float(bodies[target].x), float(bodies[target].z), target, turn)
