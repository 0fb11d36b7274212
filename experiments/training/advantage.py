"""Generalised advantage estimation, and memory sequences, along the rollout's links.

`used` holds row numbers in ascending order, and a row's successor always has a higher number.
"""

import numpy as np

from visenc.experiments.envs.interface import Array
from visenc.experiments.training.rollout import NONE


def advantages(rows: Array, used: Array, gamma: float, lambd: float, time_horizon: int | None) -> Array:
    """float32 [len(used)].

    A trace stops, and takes the critic's word for the rest, where the next row is not used and after every
    `time_horizon` decisions of an episode.
    """
    successor, value = rows["next"].copy(), rows["value"]
    next_value = np.where(successor == NONE, np.float32(0), value[successor])
    surprise = rows["reward"] + np.float32(gamma) * next_value - value
    if time_horizon:
        successor[(rows["age"] + 1) % time_horizon == 0] = NONE
    return _sums_along(surprise, successor, used, gamma * lambd)


def cut_sequences(rows: Array, used: Array, length: int) -> Array:
    """int64 [len(used)]: each row's sequence, a stretch of at most `length` decisions of one episode."""
    before = np.full(len(rows) + 1, NONE)  # the last entry takes the links to NONE
    before[rows["next"][used]] = used
    earlier = _sums_along(np.ones(len(rows), np.int64), before[:-1], used, 1) - 1
    starts = earlier % length == 0
    numbers = np.zeros(len(rows), np.int64)
    numbers[used[starts]] = np.arange(starts.sum())
    before[used[starts]] = NONE
    return _sums_along(numbers, before[:-1], used, 1)


def _sums_along(terms: Array, links: Array, used: Array, discount: float) -> Array:
    """For each used row, its term plus the discounted terms of the used rows that its links lead through.

    Every pass doubles the stretch that a row has summed, so a few whole-array operations replace a loop.
    """
    end = len(used)  # one more entry, which holds 0 and links to itself
    place = np.full(len(terms) + 1, end)
    place[used] = np.arange(end)
    sums, onward = np.append(terms[used], terms.dtype.type(0)), np.append(place[links[used]], end)
    while (onward != end).any():
        sums += discount * sums[onward]
        onward, discount = onward[onward], discount * discount
    return sums[:end]
