"""What the arena does however many agents a world has: seeds, parameters, new episodes, and sensors."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar, get_args

import numpy as np

from visenc.errors import VisencError, suggest
from visenc.experiments.envs.arena.config import ArenaConfig
from visenc.experiments.envs.arena.levels import level_of
from visenc.experiments.envs.arena.samplers import Samplers
from visenc.experiments.envs.arena.sensors import Sensor, make_sensors
from visenc.experiments.envs.arena.task import Task
from visenc.experiments.envs.arena.variation import vary_appearance
from visenc.experiments.envs.arena.world import BODY, DEFAULT_LOOK, UNTAGGED, Worlds
from visenc.experiments.envs.interface import Array, Split, copy_fields
from visenc.experiments.envs.parameters import Parameter
from visenc.settings import parse
from visenc.targets import locate

T = TypeVar("T", bound=Task)

_SPLIT_SHIFT = 62


def world_seeds(split: Split, seed: int, count: int) -> Array:
    """uint64 [count]: the seed of each world's first episode; later episodes count up from it.

    The top two bits are the split, so no training episode ever has a held-out seed.
    """
    starts = np.random.SeedSequence(seed).generate_state(count, np.uint64) >> np.uint64(3)
    return starts | np.uint64(get_args(Split).index(split) << _SPLIT_SHIFT)


def arena_state(worlds: Worlds, stacks: dict[str, Any], read: list[Any], restart: bool) -> dict[str, Any]:
    """`Arena.state`, from the worlds, the last stack and the names of the sensors, and whether a restart is due."""
    arrays = vars(worlds) | {"seeds": worlds.seeds.view(np.int64)}
    return {**arrays, "stacks": stacks, "read": read, "restart": restart}


def restore_worlds(state: Mapping[str, Any], worlds: Worlds) -> None:
    """Overwrite `worlds` with those of an `arena_state`."""
    copy_fields(state["bodies"], worlds.bodies)
    copy_fields(state["looks"], worlds.looks)
    worlds.steps[:], worlds.seeds.view(np.int64)[:] = state["steps"], state["seeds"]


def blank_worlds(seeds: Array, num_bodies: int) -> Worlds:
    """An empty world for each of `seeds`."""
    count = len(seeds)
    bodies = np.zeros((count, num_bodies), BODY)
    return Worlds(bodies, np.full(count, DEFAULT_LOOK), np.zeros(count, np.int64), seeds)


def make_task(config: ArenaConfig, base: type[T]) -> T:
    """The task that `config` names, with its settings checked."""
    task_class, options = locate(config.task, base, "env.task")
    return parse(task_class, options, "env.task")


class Simulation(Generic[T]):
    """Many worlds of one task. A world's n-th episode depends only on split and seed, never on sensors or
    earlier play."""

    def __init__(self, config: ArenaConfig, split: Split, seed: int, base: type[T]) -> None:
        self.task: T = make_task(config, base)
        self.samplers = Samplers(self.task)
        for name, parameter in config.parameters.items():
            self.check_parameter(name, parameter)
        self.samplers.update(config.parameters)
        self._config, self._restart_is_due = config, False
        self._variation = variation = config.variation if split == "train" else config.held_out_variation
        self.amounts = (variation.colours, variation.textures, variation.lighting)
        self.varied = any(self.amounts) or variation.distractors > 0
        self.wall_tag = self.task.tags.index("wall") if "wall" in self.task.tags else UNTAGGED
        count = config.num_worlds if split == "train" else config.eval_worlds
        self.first_seeds = world_seeds(split, seed, count)
        first_level = world_seeds("train", seed if config.level_seed is None else config.level_seed, 1).item()
        self.levels = (first_level, (config.train_levels or 0) * (split == "train"))  # see `level_of`
        self.worlds = blank_worlds(self.first_seeds.copy(), self.task.num_bodies + variation.distractors)
        self._everyone = np.arange(count)

    def check_parameter(self, name: str, parameter: Parameter) -> None:
        """See `Env.check_parameter`."""
        if name not in self.task.variable:
            hint = suggest(name, self.task.variable) if self.task.variable else "It has none."
            raise VisencError(f"This task has no parameter '{name}'. {hint}")
        low, high = self.task.variable_range(name)
        for value in parameter.extremes:
            if not low <= value <= high:
                raise VisencError(f"The parameter '{name}' must be from {low:g} to {high:g}, got {value:g}.")
        self.samplers.make_room(parameter)

    def set_parameters(self, parameters: Mapping[str, Parameter], restart: bool) -> None:
        """See `Env.set_parameters`."""
        self.samplers.update(parameters)
        self._restart_is_due |= restart

    def _make_sensors(self) -> dict[str, Sensor]:
        return make_sensors(self._config, self.task, self._variation)

    def _begin_first_episodes(self) -> None:
        self._restart_is_due = False
        self.worlds.seeds[:] = self.first_seeds
        self._generate(self._everyone)

    def _restart(self) -> None:
        self._restart_is_due = False
        self._begin_next_episodes(self._everyone)

    def _begin_next_episodes(self, indices: Array) -> None:
        self.worlds.seeds[indices] += np.uint64(1)
        self._generate(indices)

    def _generate(self, indices: Array) -> None:
        worlds, task = self.worlds, self.task
        worlds.bodies.view(np.uint8)[indices] = 0
        worlds.steps[indices] = 0
        task_bodies = task.num_bodies
        levels, scratch = worlds.seeds[indices], np.empty(1, np.uint64)
        if self.levels[1]:
            levels = np.array([level_of(seed, self.levels, scratch) for seed in levels], np.uint64)
        for index, rng in zip(indices.tolist(), levels[:, None].copy(), strict=True):
            sampled = task.model_copy(update=self.samplers.draw(rng[0])) if self.samplers.given else task
            sampled.generate(worlds.bodies[index, :task_bodies], rng)
        if self.varied:
            worlds.looks[indices] = DEFAULT_LOOK
            for index, level in zip(indices.tolist(), levels, strict=True):
                bodies, look = worlds.bodies[index], worlds.looks[index]
                vary_appearance(bodies, look, level, scratch, task_bodies, self.wall_tag, self.amounts)
