"""Ratings on the Elo scale, from the games between players. docs/tournaments.md has the method."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special
from scipy.sparse import linalg as sparse_linalg

from visenc.experiments.studies.analysis.statistics import Scores

ELO = 400 / math.log(10)  # points for each unit of log-odds
_LONGEST_STEP = 2.0  # in log-odds; Newton's method overshoots where a player wins nearly everything
_RIDGE = 1e-6  # decides what the games leave open: the level of each set of players that are connected


def bradley_terry(count: int, pairs: ArrayLike, tallies: ArrayLike, anchor: int) -> Scores:
    """[count]: the likeliest rating of each player, with the `anchor` at 0.

    `pairs` are [n, 2] player numbers, and `tallies` [n, 3] the wins, draws and losses of the first. A draw is half a
    point. Each pair gets one draw more than it played, so a player who wins everything has a finite rating.
    """
    wins, draws, losses = np.reshape(tallies, (-1, 3)).T
    points, games = wins + (draws + 1) / 2, wins + draws + losses + 1
    rows = np.repeat(np.arange(len(games)), 2)
    design = sparse.csr_array(
        (np.tile([1.0, -1.0], len(games)), (rows, np.ravel(pairs))), (len(games), count)
    )
    strengths = np.zeros(count)
    for _ in range(200):
        expected = special.expit(design @ strengths)
        slope = design.T @ (points - games * expected) - _RIDGE * strengths
        curvature = design.T @ (design * (games * expected * (1 - expected))[:, None])
        step = sparse_linalg.spsolve((curvature + _RIDGE * sparse.eye_array(count)).tocsc(), slope)
        longest = np.abs(step).max()
        strengths += step * min(1, _LONGEST_STEP / max(longest, 1e-12))
        if longest < 1e-7:
            break
    ratings: Scores = np.round(ELO * (strengths - strengths[anchor]), 3)  # so that equal players tie exactly
    return ratings + 0.0  # and none has a negative zero
