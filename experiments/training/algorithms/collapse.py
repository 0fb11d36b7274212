"""Tells a policy that stopped exploring too early from one that is sure because it has learnt, by its metrics."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from visenc.encoders.specs import ActionSpec
from visenc.experiments.envs.interface import Array
from visenc.experiments.runs.config import PPOConfig, SACConfig

# At or below these, a policy all but always does the same in the same situation.
_BRANCH_ENTROPY = 0.02  # as a share of the most that a branch can have
_CONTINUOUS_ENTROPY = -2.0  # of each action: a standard deviation of 0.03

_LATE_SHARE = 0.25  # of the steps so far
_FEWEST_ROLLOUTS, _FEWEST_EPISODES = 2, 20
_STANDARD_ERRORS = 3  # by which a mean must rise
_SOLVED, _FAILING = 0.9, 0.5  # success rates
_MOST_REGRET = 0.2  # SAC's metric, which is 1 for choosing at random
_GROWTH = (
    1.02  # of the steps between two verdicts, so that a long run does not pay for one after every rollout
)

_COLUMNS = ("steps", "episodes", "entropy", "return_mean", "success_rate", "regret")


class CollapseWatch:
    """`follow` a run's metrics. It works for every trainer and backend, since it needs nothing else."""

    def __init__(self, trainer: PPOConfig | SACConfig, actions: ActionSpec) -> None:
        self._floor = _CONTINUOUS_ENTROPY * actions.continuous
        self._floor += _BRANCH_ENTROPY * sum(map(math.log, actions.branches))
        self._seeks_reward = trainer.reward_strength > 0
        self._rows: list[list[float]] = []
        self._judged_steps, self._collapsed = 0.0, False
        if trainer.kind != "sac":
            cure = f"Raise trainer.beta ({trainer.beta:g}), or lower"
        elif trainer.scale_free:
            cure = "Lower"
        else:
            cure = "Start a run with trainer.scale_free=true, or lower"
        self.warning = (
            "The policy has collapsed: its entropy has stayed near its minimum, so it has stopped exploring, "
            f"and it has not learnt the task. {cure} trainer.learning_rate ({trainer.learning_rate:g}). "
            "Check too that its sensors show what it needs."
        )

    def follow(self, rows: Iterable[Mapping[str, Any]]) -> bool:
        """Take in the next rows of `metrics.jsonl`. Returns whether the policy is collapsed after the last."""
        for row in rows:
            # A curriculum's next lesson is harder, so an equal score there is progress, and earlier ones tell nothing.
            lessons = sum(value for key, value in row.items() if key.startswith("lesson/"))
            self._rows.append([*(row.get(column, math.nan) for column in _COLUMNS), lessons])
        if self._seeks_reward and self._rows and self._rows[-1][0] >= _GROWTH * self._judged_steps:
            self._judged_steps = self._rows[-1][0]
            self._collapsed = self._judge(*np.array(self._rows, np.float64).T)
        return self._collapsed

    def _judge(
        self,
        steps: Array,
        episodes: Array,
        entropy: Array,
        returns: Array,
        success: Array,
        regret: Array,
        lessons: Array,
    ) -> bool:
        late = steps > steps[-1] - _LATE_SHARE * (steps[-1] - steps[0])
        if late.sum() < _FEWEST_ROLLOUTS or episodes[late].sum() < _FEWEST_EPISODES:
            return False
        if not _mean(entropy[late], np.ones(late.sum())) < self._floor:
            return False
        success_rate = _mean(
            success[late], episodes[late]
        )  # NaN, and so neither high nor low, if there is none
        if success_rate >= _SOLVED:
            return False
        if _mean(regret[late], np.ones(late.sum())) > _MOST_REGRET:
            return True  # its own critics know better choices, which it can no longer reach
        if lessons[-1] > lessons[0]:
            return False
        # Doing nothing often returns more than acting at random does, so a success rate that is low counts first.
        return not _has_risen(success if success_rate < _FAILING else returns, episodes, late)


def _mean(values: Array, weights: Array) -> float:
    """Of the values that are not NaN."""
    known = ~np.isnan(values) & (weights > 0)
    return float(np.average(values[known], weights=weights[known])) if known.any() else math.nan


def _has_risen(means: Array, episodes: Array, late: Array) -> bool:
    """Whether the `late` episodes are clearly better than the run's first ones, however many are taken as the first.

    A task may be learnt within one rollout, and the very first episodes to end are only the short ones.
    """
    known = ~np.isnan(means) & (episodes > 0)
    means, episodes, late = means[known], episodes[known], late[known]
    counts = episodes[~late].cumsum()
    if not (enough := counts >= _FEWEST_EPISODES // 2).any():
        return True  # there is nothing to compare with
    # One episode's variance, from neighbouring rollouts. Their median ignores the jumps that learning makes.
    variance = (
        np.median(np.diff(means) ** 2 / (1 / episodes[1:] + 1 / episodes[:-1])) / 0.455
    )  # chi-squared's median
    gains = _mean(means[late], episodes[late]) - (means * episodes)[~late].cumsum() / counts
    noise = np.sqrt(variance * (1 / counts + 1 / episodes[late].sum()))
    rounding = 1e-5 * np.abs(means).max()
    return bool((gains > _STANDARD_ERRORS * noise + rounding)[enough].any())
