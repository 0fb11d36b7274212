"""Statistics over runs. The run, never the episode, is the unit.

Scores come as strata: one array of runs for each task. The bootstrap resamples runs within each stratum.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Scores = NDArray[Any]
Strata = Sequence[Scores]
Statistic = Callable[[Scores], Scores]  # reduces the last axis

CONFIDENCE = 0.95
_RESAMPLES = 4000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def interquartile_mean(scores: Scores) -> Scores:
    return np.asarray(stats.trim_mean(scores, 0.25, axis=-1))


def mean(scores: Scores) -> Scores:
    return np.asarray(scores.mean(axis=-1))


def estimate(strata: Strata, statistic: Statistic = interquartile_mean) -> Estimate:
    """With a 95% interval; the interval is NaN if a stratum has a single run."""
    resampled = statistic(_resample(strata, np.random.default_rng(0)))
    return _interval(float(statistic(np.concatenate(strata))), resampled, strata, CONFIDENCE)


def difference(
    first: Strata, second: Strata, statistic: Statistic = interquartile_mean, comparisons: int = 1
) -> Estimate:
    """First minus second. The intervals of all `comparisons` hold together (Bonferroni)."""
    rng = np.random.default_rng(0)
    value = float(statistic(np.concatenate(first)) - statistic(np.concatenate(second)))
    resampled = statistic(_resample(first, rng)) - statistic(_resample(second, rng))
    return _interval(value, resampled, [*first, *second], 1 - (1 - CONFIDENCE) / comparisons)


def probability_of_improvement(first: Strata, second: Strata) -> Estimate:
    """The chance that a run of the first beats one of the second on the same task. A tie counts half."""
    rng = np.random.default_rng(0)

    def wins(ours: Scores, theirs: Scores) -> Scores:
        count = ours.shape[-1]
        ranks = stats.rankdata(np.concatenate([ours, theirs], -1), axis=-1)[..., :count]
        return np.asarray((ranks.sum(-1) - count * (count + 1) / 2) / (count * theirs.shape[-1]))

    pairs = list(zip(first, second, strict=True))
    resampled = np.mean([wins(_resample([a], rng), _resample([b], rng)) for a, b in pairs], axis=0)
    low, high = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Estimate(float(np.mean([wins(a, b) for a, b in pairs])), float(low), float(high))


def performance_profile(strata: Strata, levels: Scores) -> Scores:
    """For each level, the share of runs that score at least that. Tasks weigh the same."""
    return np.asarray(np.mean([(scores[:, None] >= levels).mean(axis=0) for scores in strata], axis=0))


def median_time(times: Scores) -> float:
    """Infinity stands for a run that never got there, and is the answer unless most runs did."""
    return float(np.sort(times)[len(times) // 2])


def seeds_needed(first: Scores, second: Scores, comparisons: int = 1, most: int = 1000) -> int | None:
    """Seeds for each arm that would show a gap of the size seen four times in five; None past `most`."""
    gap = abs(float(interquartile_mean(first) - interquartile_mean(second)))
    spread = math.sqrt(float(first.var(ddof=1) + second.var(ddof=1)))
    if gap == 0:
        return None
    counts = np.arange(max(len(first), len(second)) + 1, most + 1)
    reach = stats.t.ppf(1 - (1 - CONFIDENCE) / comparisons / 2, counts - 1) + stats.t.ppf(0.8, counts - 1)
    enough = counts[reach * spread / np.sqrt(counts) <= gap]
    return int(enough[0]) if len(enough) else None


def _resample(strata: Strata, rng: np.random.Generator) -> Scores:
    return np.concatenate([rng.choice(scores, (_RESAMPLES, len(scores))) for scores in strata], axis=1)


def _interval(value: float, resampled: Scores, strata: Strata, confidence: float) -> Estimate:
    """The bootstrap's standard error with Student's t.

    Percentiles of the resamples would be simpler, but are too narrow with few runs (90% for a nominal 95%
    at five) and cannot reach the far tails that a correction for many comparisons asks for.
    """
    fewest = min(map(len, strata))
    if fewest < 2:
        return Estimate(value, math.nan, math.nan)
    error = float(resampled.std()) * math.sqrt(fewest / (fewest - 1))
    reach = float(stats.t.ppf((1 + confidence) / 2, fewest - 1)) * error
    return Estimate(value, value - reach, value + reach)
