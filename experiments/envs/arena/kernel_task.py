"""A task that is written as kernels for one world, and so runs on the host and on a training device alike."""

import functools
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from visenc.experiments.envs.arena.jit import Kernel, for_each, link
from visenc.experiments.envs.arena.task import Outcome, Task
from visenc.experiments.envs.arena.world import Worlds
from visenc.experiments.envs.interface import Actions, Array

Record = Any  # a task's `kernel_settings`, as attributes

task_kernel: Any = None  # the placeholder that `link` fills


class Kernels(NamedTuple):
    """`@kernel` functions for one world, which do what the methods of `Task` with their names do. They may not
    allocate arrays. `bodies` is BODY [bodies], `steps` counts the episode's decisions, and the action is
    `continuous`, float32 [continuous], and `choices`, int64 [branches]."""

    generate: Kernel  # (bodies, rng, settings)
    score: Kernel  # (bodies, steps, continuous, choices, settings) -> reward, done, success
    controls: Kernel | None = None  # (continuous, choices) -> forward, strafe right, turn right
    allowed: Kernel | None = None  # (bodies, settings, out) fills bool [choices]
    vector: Kernel | None = None  # (bodies, steps, settings, out) fills float32 [vector_size]


class KernelTask(Task):
    """Its NumPy methods are loops over its `kernels`. A subclass that overrides one of them runs on the host."""

    @property
    @abstractmethod
    def kernels(self) -> Kernels:
        """What the task does in one world."""

    def kernel_settings(self) -> dict[str, float]:
        """What kernels find in `settings`: by default, the fields that are numbers or switches."""
        return {name: value for name, value in self.__dict__.items() if isinstance(value, (int, float))}

    def settings_array(self) -> Array:
        """`kernel_settings` as one record, [1]. Every field has 8 bytes and the variable ones come first, so that
        samplers can write them by position."""
        values = self.kernel_settings()
        return _as_record(type(self), tuple(values), *values.values())

    def generate(self, bodies: Array, rng: Array) -> None:
        self.kernels.generate(bodies, rng, self.settings_array()[0])

    def score(self, worlds: Worlds, actions: Actions) -> Outcome:
        count = len(worlds.steps)
        outcome = Outcome(np.empty(count), np.empty(count, bool), np.empty(count, bool))
        loop = linked_loop(_score_world, self.kernels.score)
        loop(worlds.bodies, worlds.steps, *_for_kernels(actions, count), self.settings_array(), *outcome)
        return outcome

    def controls(self, actions: Actions) -> Array:
        if (controls := self.kernels.controls) is None:
            return super().controls(actions)
        out = np.empty((len(actions.discrete), 3), np.float32)
        linked_loop(write_controls, controls)(*_for_kernels(actions, len(out)), out)
        return out

    def allowed(self, worlds: Worlds) -> Array | None:
        if (allowed := self.kernels.allowed) is None:
            return None
        out = np.empty((len(worlds.steps), self.actions.choices), bool)
        linked_loop(write_allowed, allowed)(worlds.bodies, self.settings_array(), out)
        return out

    def vector(self, worlds: Worlds) -> Array:
        if (vector := self.kernels.vector) is None:
            return super().vector(worlds)
        out = np.zeros((len(worlds.steps), self.vector_size), np.float32)
        linked_loop(write_vector, vector)(
            worlds.bodies, worlds.steps, self.settings_array(), self.vector_size, out
        )
        return out


def why_not_kernels(task: Task) -> str | None:
    """Why `task` is more than its kernels, as a clause. None if it is not."""
    name = type(task).__name__
    if not isinstance(task, KernelTask):
        return f"the task {name} is written in NumPy for the host, and is not a KernelTask"
    for method in Kernels._fields:
        if getattr(type(task), method) is not getattr(KernelTask, method):
            return f"the task {name} overrides `{method}`, which runs on the host"
    if task.vector_size and task.kernels.vector is None:
        return f"the task {name} has a vector_size, but no kernel for its vector"
    layout = task.settings_array().dtype
    for setting in task.variable:
        if setting not in (layout.names or ()) or layout[setting] != np.float64:
            return f"the variable setting '{setting}' of the task {name} is not a float"
    return None


@functools.lru_cache(maxsize=256, typed=True)  # every step asks for it
def _as_record(task: type[KernelTask], names: tuple[str, ...], *values: float) -> Array:
    layout = _layout(task, names, tuple(map(type, values)))
    return np.array([tuple([values[names.index(name)] for name in layout.names or ()])], layout)


@functools.cache
def _layout(task: type[KernelTask], names: tuple[str, ...], types: tuple[type, ...]) -> np.dtype[Any]:
    declared = {name for name, field in task.model_fields.items() if field.annotation is float}
    floats = declared | {name for name, kind in zip(names, types, strict=True) if issubclass(kind, float)}
    order = [name for name in dict.fromkeys([*task.variable, *names]) if name in names]
    return np.dtype([(name, "f8" if name in floats else "i8") for name in order], align=True)


def _for_kernels(actions: Actions, count: int) -> tuple[Array, Array]:
    continuous, choices = actions
    if not len(continuous) == len(choices) == count:  # kernels do not check their indices
        raise ValueError(
            f"{len(continuous)} continuous and {len(choices)} discrete actions for {count} worlds"
        )
    return np.ascontiguousarray(continuous, np.float32), np.ascontiguousarray(choices, np.int64)


@functools.cache
def linked_loop(template: Kernel, function: Kernel) -> Kernel:
    """A CPU kernel that runs `template` for each world, with `function` as its `task_kernel`."""
    return for_each(link(template, task_kernel=function))


def _score_world(
    world: int,
    bodies: Array,
    steps: Array,
    continuous: Array,
    choices: Array,
    settings: Array,
    reward: Array,
    done: Array,
    success: Array,
) -> None:
    outcome = task_kernel(bodies[world], steps[world], continuous[world], choices[world], settings[0])
    reward[world], done[world], success[world] = outcome


def write_controls(world: int, continuous: Array, choices: Array, out: Array) -> None:
    """A template for `link`: one row of `out`, float32 [N, 3]."""
    out[world, 0], out[world, 1], out[world, 2] = task_kernel(continuous[world], choices[world])


def write_allowed(world: int, bodies: Array, settings: Array, out: Array) -> None:
    """A template for `link`: one row of `out`, bool [N, choices]."""
    task_kernel(bodies[world], settings[0], out[world])


def write_vector(world: int, bodies: Array, steps: Array, settings: Array, size: int, out: Array) -> None:
    """A template for `link`: the last `size` values of one row of `out`, float32 [N, size or more]."""
    task_kernel(bodies[world], steps[world], settings[0], out[world, out.shape[1] - size :])
