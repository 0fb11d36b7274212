import math

import numpy as np
import pytest
from scipy import stats

from visenc.experiments.studies import statistics
from visenc.experiments.studies.verdict import compare_pairs

TRIALS = 400  # a true 95% then shows as 92% or more, 99 times in 100
SHAPES = {"normal": stats.norm(), "uniform": stats.uniform(), "skewed": stats.gamma(4)}


@pytest.fixture(autouse=True)
def _fewer_resamples(monkeypatch):
    monkeypatch.setattr(statistics, "_RESAMPLES", 300)


def coverage(estimate, truth):
    rng = np.random.default_rng(1)
    return np.mean([low <= truth <= high for _, low, high in (estimate(rng) for _ in range(TRIALS))])


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert statistics.estimate([np.array([-90, 1, 2, 3]), np.array([4, 5, 6, 900])]).value == 3.5


def test_the_interval_of_a_mean_is_students():
    scores = np.array([1.0, 2, 4, 8, 9])
    expected = stats.ttest_1samp(scores, 0).confidence_interval()
    assert statistics.estimate([scores], statistics.mean)[1:] == pytest.approx(expected, abs=0.4)


@pytest.mark.parametrize("runs", [5, 10])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("statistic", [statistics.interquartile_mean, statistics.mean])
def test_intervals_cover_the_truth(statistic, shape, runs):
    population = SHAPES[shape]
    truth = statistic(population.ppf(np.linspace(0, 1, 20001)[1:-1]))
    assert (
        0.91
        <= coverage(lambda rng: statistics.estimate([population.rvs(runs, rng)], statistic), truth)
        <= 0.99
    )


def test_intervals_on_differences_cover_the_truth_with_unequal_spreads():
    def estimate(rng):
        return statistics.difference([rng.normal(1, 0.2, 5)], [rng.normal(0, 1, 5)])

    assert 0.92 < coverage(estimate, 1) < 0.99


def test_stratifying_keeps_differences_between_tasks_out_of_the_interval():
    def estimate(rng):
        return statistics.estimate([rng.normal(mean, 1, 5) for mean in (0, 100, 200)], statistics.mean)

    _, low, high = estimate(np.random.default_rng(0))
    assert high - low < 3
    assert coverage(estimate, 100) > 0.93


def test_probability_of_improvement_counts_ties_half_and_never_claims_certainty():
    assert statistics.probability_of_improvement([np.array([1, 2])], [np.array([2, 0])]).value == 2.5 / 4
    value, low, high = statistics.probability_of_improvement([np.arange(5.0) + 10], [np.arange(5.0)])
    assert (value, high) == (1, 1)
    assert 0.5 < low < 0.7


def test_its_interval_covers_the_truth():
    def estimate(rng):
        return statistics.probability_of_improvement([rng.normal(1, 1, 5)], [rng.normal(0, 1, 5)])

    assert coverage(estimate, stats.norm.cdf(1 / math.sqrt(2))) > 0.93


def test_equal_contenders_are_seldom_told_apart_however_many_there_are():
    rng = np.random.default_rng(2)
    studies = (compare_pairs({name: rng.normal(size=5) for name in "abcde"}) for _ in range(100))
    assert sum(any(pair.clear for pair in pairs) for pairs in studies) <= 7


def test_the_seeds_needed_would_settle_the_question_four_times_in_five():
    unit = np.array([-2, -1, 0, 1, 2]) / math.sqrt(2.5)
    needed = statistics.seeds_needed(unit + 1, unit)
    assert 16 <= needed <= 22  # a t test needs 17
    rng = np.random.default_rng(3)
    clear = [
        statistics.difference([rng.normal(1, 1, needed)], [rng.normal(0, 1, needed)]).low > 0
        for _ in range(200)
    ]
    assert 0.68 < np.mean(clear) < 0.9
    assert statistics.seeds_needed(unit, unit) is None


def test_profiles_weigh_tasks_equally():
    profile = statistics.performance_profile(
        [np.array([0.1, 0.9]), np.array([0.6] * 8)], np.array([0, 0.5, 0.7, 1])
    )
    assert profile.tolist() == [1, 0.75, 0.25, 0]


def test_runs_that_never_got_there_count_against_the_median():
    assert statistics.median_time(np.array([1, 2, 9, math.inf, math.inf])) == 9
    assert statistics.median_time(np.array([1, 2, math.inf, math.inf])) == math.inf
