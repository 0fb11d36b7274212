"""Generalised advantage estimation, and memory sequences, along the rollout's links.

`used` holds row numbers in ascending order, and a row's successor always has a higher number.
"""

import numpy as np

from visenc.experiments.envs.arena.jit import kernel
from visenc.experiments.envs.interface import Array
from visenc.experiments.training.rollout import NONE


def advantages(rows: Array, used: Array, gamma: float, lambd: float, time_horizon: int | None) -> Array:
    """float32 [len(used)].

    A trace stops, and takes the critic's word for the rest, where the next row is not used and after every
    `time_horizon` decisions of an episode.
    """
    successor, value = rows["next"].copy(), rows["value"]
    next_value = np.where(successor == NONE, rows["end_value"], value[successor])
    surprise = rows["reward"] + np.float32(gamma) * next_value - value
    if time_horizon:
        successor[(rows["age"] + 1) % time_horizon == 0] = NONE
    return _discounted_sums(surprise, successor, used, gamma * lambd)


def cut_sequences(rows: Array, used: Array, length: int) -> Array:
    """int64 [len(used)]: each row's sequence, a stretch of at most `length` decisions of one episode."""
    return _number_chains(rows["next"].copy(), used, length)


@kernel
def _discounted_sums(terms: Array, successor: Array, used: Array, discount: float) -> Array:
    sums = np.zeros(len(terms), np.float32)
    for row in used[::-1]:
        sums[row] = terms[row] + (discount * sums[successor[row]] if successor[row] != NONE else 0.0)
    return sums[used]


@kernel
def _number_chains(successor: Array, used: Array, length: int) -> Array:
    chain, position = np.full(len(successor), NONE), np.zeros(len(successor), np.int64)
    count = 0
    for row in used:
        if chain[row] == NONE:
            chain[row] = count
            count += 1
        if successor[row] != NONE and position[row] + 1 < length:
            chain[successor[row]], position[successor[row]] = chain[row], position[row] + 1
    return chain[used]
