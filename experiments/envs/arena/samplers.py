"""Draws a task's variable settings for each episode, from a table of samplers that kernels can read."""

import math
import zlib
from collections.abc import Mapping

import numpy as np

from visenc.experiments.envs.arena.jit import kernel
from visenc.experiments.envs.arena.task import Task
from visenc.experiments.envs.arena.world import uniform
from visenc.experiments.envs.interface import Array
from visenc.experiments.envs.parameters import Parameter

# A row of the table: the number of its random stream, the setting's bounds, whether it is Gaussian, and how many
# pairs follow. A pair is a range, or a Gaussian's mean and deviation. A setting without a sampler has none.
_STREAM, _LOW, _HIGH, _GAUSSIAN, _COUNT, _PAIRS = range(6)


class Samplers:
    """`table`, float64 [variable settings, columns], has a row for each of `task.variable`, in that order."""

    def __init__(self, task: Task) -> None:
        self._bounds = {name: task.variable_range(name) for name in task.variable}
        self.given: dict[str, int] = {}  # the rows of those that have a sampler
        self.table = np.zeros((len(self._bounds), _PAIRS + 2))

    def make_room(self, parameter: Parameter) -> None:
        """Widen the table now, so that it keeps its shape when `parameter` is set."""
        if (missing := _PAIRS + 2 * len(_pairs(parameter)) - self.table.shape[1]) > 0:
            self.table = np.pad(self.table, ((0, 0), (0, missing)))

    def update(self, parameters: Mapping[str, Parameter]) -> None:
        """Replace the samplers of these settings."""
        for name, parameter in parameters.items():
            self.make_room(parameter)
            self.given[name] = list(self._bounds).index(name)
            pairs, stream = _pairs(parameter), zlib.crc32(f"{parameter.seed}/{name}".encode())
            gaussian = parameter.sampler_type == "gaussian"
            row = [stream, *self._bounds[name], gaussian, len(pairs), *np.ravel(pairs)]
            self.table[self.given[name], : len(row)] = row

    def draw(self, seed: np.uint64) -> dict[str, float]:
        """The sampled settings of the episode with this seed."""
        values = np.empty(len(self.table))
        draw_settings(self.table, seed, np.empty(1, np.uint64), values)
        return {name: values.item(row) for name, row in self.given.items()}


def _pairs(parameter: Parameter) -> list[tuple[float, float]]:
    arguments = parameter.arguments
    if parameter.sampler_type == "gaussian":
        return [(arguments["mean"], arguments["st_dev"])]
    ends = parameter.extremes
    return list(arguments.get("intervals") or [(ends[0], ends[-1])])


@kernel
def draw_settings(table: Array, seed: np.uint64, rng: Array, values: Array) -> None:
    """Overwrite `values[row]` for each row that has a sampler. `rng`, uint64 [1], is scratch.

    Each has a stream of its own, so the rest of a world is the same whatever is sampled.
    """
    for row in range(len(table)):
        sampler = table[row]
        if sampler[_COUNT] > 0:
            rng[0] = seed ^ np.uint64(sampler[_STREAM]) << np.uint64(32)
            value = quantile(sampler, uniform(rng, 1e-12, 1.0))
            values[row] = min(max(value, sampler[_LOW]), sampler[_HIGH])


@kernel
def quantile(sampler: Array, share: float) -> float:
    """A sample from a row of the table, if `share` is uniform in (0, 1). Longer ranges are the likelier."""
    if sampler[_GAUSSIAN]:
        return float(sampler[_PAIRS] + sampler[_PAIRS + 1] * _normal_quantile(share))
    last, left = _PAIRS + 2 * (int(sampler[_COUNT]) - 1), 0.0
    for low in range(_PAIRS, last + 1, 2):
        left += sampler[low + 1] - sampler[low]
    low, left = _PAIRS, left * share
    while low < last and left > sampler[low + 1] - sampler[low]:
        left -= sampler[low + 1] - sampler[low]
        low += 2
    return float(min(sampler[low] + left, sampler[low + 1]))


@kernel
def _normal_quantile(share: float) -> float:
    """By Newton's method on the logarithm of the smaller tail, which is concave, so it cannot overshoot."""
    target = math.log(max(min(share, 1.0 - share), 1e-16))
    x = math.sqrt(-2.0 * target)
    for _ in range(6):  # enough for float64
        tail = 0.5 * math.erfc(x / math.sqrt(2.0))
        x += (math.log(tail) - target) * tail * math.sqrt(math.tau) * math.exp(0.5 * x * x)
    return x if share > 0.5 else -x
