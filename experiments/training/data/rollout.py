"""The rollout buffer: one row per decision, in order of arrival, linked along each agent's episode.

Links in place of a [time, agent] grid let agents decide irregularly, join and leave. Observations live on
the training device; the small columns stay on the host.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visenc.encoders.fusion import cache_key
from visenc.encoders.specs import ActionSpec, SensorSpec
from visenc.experiments.envs.interface import Array, Observations, copy_fields
from visenc.experiments.hardware import upload
from visenc.experiments.inference.feature_cache import FeatureCache

NONE = -1
# A row is complete once the outcome of its decision is known. One that will never have any, such as the
# final observation of an episode that was cut off, only gives the row before it a value to bootstrap from.
OPEN, COMPLETE, NO_OUTCOME = range(3)
Field = tuple[str, str, tuple[int, ...]]  # of a record: name, type and shape


def observation_buffers(
    sensors: Sequence[SensorSpec],
    rows: tuple[int, ...],
    device: torch.device,
    cache: FeatureCache | None = None,
) -> dict[str, Tensor]:
    """Zeros [*rows, ...] for each sensor as it is stored, or for its features where `cache` has them."""
    cached = cache.shapes if cache else {}
    return {
        s.name: torch.zeros(*rows, *s.stored_shape, dtype=getattr(torch, s.stored_dtype), device=device)
        for s in sensors
        if s.name not in cached
    } | {cache_key(name): torch.zeros(*rows, *shape, device=device) for name, shape in cached.items()}


def select_rows(observations: Mapping[str, Tensor], numbers: Tensor) -> dict[str, Tensor]:
    """Copies [len(numbers), ...] of these rows, for each sensor."""
    return {name: stored.index_select(0, numbers) for name, stored in observations.items()}


def row_type(actions: ActionSpec, state_size: int, fields: Sequence[Field] = ()) -> np.dtype[np.void]:
    """The record of one decision: all that is stored of it but its observations. An algorithm may add `fields`."""
    return np.dtype(
        [
            ("next", "i8"),  # the row of the same episode's next observation; NONE after a terminal state
            ("serial", "i8"),  # given by a replay buffer
            ("age", "i8"),  # decisions before this one in its episode
            ("discrete", "i8", (len(actions.branches),)),
            ("continuous", "f4", (actions.continuous,)),
            ("memory", "f4", (state_size,)),  # before the decision
            ("log_prob", "f4"),
            ("value", "f4"),
            ("reward", "f4"),
            ("status", "i1"),
            ("fresh", "?"),  # decided by the weights that are about to be updated
            ("allowed", "?", (actions.choices,)),
            *fields,
        ],
        align=True,
    )


class Rollout:
    """`rows` [capacity] and each of `observations` [capacity, ...] are filled up to `size`, and grow as needed."""

    def __init__(
        self,
        sensors: Sequence[SensorSpec],
        row: np.dtype[np.void],
        capacity: int,
        device: torch.device,
        cache: FeatureCache | None = None,
    ) -> None:
        self.size = 0
        self.rows: Array = np.zeros(capacity, row)
        cached = cache.shapes if cache else {}
        self.observations = observation_buffers(sensors, (capacity,), device, cache)
        self.device, self._cache = device, cache
        self._staged = [s for s in sensors if device.type != "cpu" or s.name in cached]
        self._direct = [s.name for s in sensors if s not in self._staged]
        self._arrays = self._as_arrays()
        self._staging: dict[str, Tensor] = {}
        blank = np.zeros(1, row)
        blank["next"], blank["serial"], blank["allowed"] = NONE, NONE, True
        self._blank = blank.view(np.uint8)  # NumPy would copy records field by field

    def reserve(self, count: int) -> Observations:
        """Arrays [count, ...] for the environment to write into: on the CPU the next rows, otherwise pinned memory."""
        self._make_room(self.size + count)
        room = {name: stored[self.size : self.size + count] for name, stored in self._arrays.items()}
        for s in self._staged:
            if s.name not in self._staging or len(self._staging[s.name]) < count:
                dtype, pinned = getattr(torch, s.stored_dtype), self.device.type == "cuda"
                self._staging[s.name] = torch.empty(count, *s.stored_shape, dtype=dtype, pin_memory=pinned)
            room[s.name] = self._staging[s.name].numpy()[:count]
        return room

    def commit(self, count: int) -> slice:
        """Make `count` rows of the observations that were written to `reserve`. Returns where they are."""
        # The staging memory is safe to reuse by the next time step: deciding on these rows waits for the copy.
        return self._add(count, self._staging)

    def append(self, count: int, observations: Observations) -> slice:
        """Make `count` rows from copies of `observations`. Returns where they are."""
        self._make_room(self.size + count)
        return self._add(count, {name: torch.from_numpy(values) for name, values in observations.items()})

    def duplicate(self, numbers: Array) -> slice:
        """Add copies of these rows. Returns where they are."""
        self._make_room(self.size + len(numbers))
        copies = self._add(len(numbers), {})
        self.rows[copies] = self.rows[numbers]
        for name, values in self.take(numbers).items():
            self.observations[name][copies] = values
        return copies

    def take(self, numbers: Array) -> dict[str, Tensor]:
        """Copies of these rows' observations."""
        return select_rows(self.observations, upload(numbers, self.device))

    def observed(self, rows: slice) -> dict[str, Tensor]:
        """Views of these rows' observations."""
        return {name: stored[rows] for name, stored in self.observations.items()}

    def remove(self, used: Array, needed: Array | bool = False) -> Array:
        """Drop the `used` rows, but for those marked as `needed`, and move the others to the front. Returns each old
        row's new number, with one more entry so that NONE maps to NONE."""
        rows = self.rows[: self.size]
        keep = rows["status"] != NO_OUTCOME
        keep[used] = False
        successors = rows["next"][keep]
        keep[successors[successors != NONE]] = True
        kept = (keep | needed).nonzero()[0]
        renumbered = np.full(self.size + 1, NONE)
        renumbered[kept] = np.arange(len(kept))
        self.size = len(kept)
        self.rows[: self.size] = rows[kept]
        self.rows["next"][: self.size] = renumbered[self.rows["next"][: self.size]]
        self.rows["fresh"][: self.size] = False
        for stored in self.observations.values():
            stored[: self.size] = stored[torch.from_numpy(kept).to(self.device)]
        return renumbered

    def copy(self) -> "Rollout":
        """To learn from, while this one is filled again."""
        other = copy.copy(self)
        other.rows = self.rows.copy()
        other.observations = {name: stored.clone() for name, stored in self.observations.items()}
        other._arrays = other._as_arrays()
        return other

    def state(self) -> dict[str, Any]:
        """The filled rows, for a checkpoint."""
        return {"rows": self.rows[: self.size], "observations": self.observed(slice(self.size))}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Replace the content by that of a `state`."""
        self.size = 0
        self._make_room(len(state["rows"]))
        rows = self._add(len(state["rows"]), {})
        copy_fields(state["rows"], self.rows[rows])
        for name, stored in self.observations.items():
            stored[: self.size] = torch.from_numpy(state["observations"][name])

    def _add(self, count: int, observations: Mapping[str, Tensor]) -> slice:
        rows = slice(self.size, self.size + count)
        self.size += count
        self.rows[rows].view(np.uint8).reshape(count, self.rows.itemsize)[:] = self._blank
        for name, values in observations.items():
            if self._cache and name in self._cache.shapes:
                self._cache.fill(name, values[:count], self.observations[cache_key(name)][rows])
            else:
                self.observations[name][rows].copy_(values[:count], non_blocking=True)
        return rows

    def _make_room(self, needed: int) -> None:
        if needed <= len(self.rows):
            return
        extra = needed + needed // 8 - len(self.rows)
        self.rows = np.concatenate([self.rows, np.zeros(extra, self.rows.dtype)])
        for name, stored in self.observations.items():
            self.observations[name] = torch.cat([stored, stored.new_empty(extra, *stored.shape[1:])])
        self._arrays = self._as_arrays()

    def _as_arrays(self) -> Observations:
        return {name: self.observations[name].numpy() for name in self._direct}


def sums_along(terms: Array, links: Array, used: Array, discount: float) -> Array:
    """For each used row, its term plus the discounted terms of the used rows that its links lead through.

    `used` holds row numbers in ascending order. Every pass doubles the stretch that a row has summed, so a few
    whole-array operations replace a loop.
    """
    end = len(used)  # one more entry, which holds 0 and links to itself
    place = np.full(len(terms) + 1, end)
    place[used] = np.arange(end)
    sums, onward = np.append(terms[used], terms.dtype.type(0)), np.append(place[links[used]], end)
    while (onward != end).any():
        sums += discount * sums[onward]
        onward, discount = onward[onward], discount * discount
    return sums[:end]
