"""Self-play's books for one behaviour: a window of its past policies, their ratings, and when to save and to draw."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from visenc.experiments.runs.checkpoint import Uncopied
from visenc.experiments.runs.config import SelfPlayConfig

_COUNTERS = ("since_save", "since_swap", "this_turn", "opponent_steps")


@dataclass(eq=False)
class Rated:
    """A player with an Elo rating."""

    elo: float


@dataclass(eq=False)
class Snapshot(Rated):
    """A past policy. Its `weights`, normalisers included, lie on the host and never change."""

    weights: Mapping[str, Tensor]


def rate(learner: Rated, opponents: Sequence[Rated], points: Iterable[float]) -> None:
    """Elo's update with K = 1, for each match in turn. Several `opponents` count by their mean, and share the change.

    A policy that plays its own newest weights is among its opponents, so that its rating does not move.
    """
    for result in points:
        lead = sum(each.elo for each in opponents) / len(opponents) - learner.elo
        change = result - 1 / (1 + 10 ** min(lead / 400, 300))
        learner.elo += change
        for opponent in opponents:
            opponent.elo -= change / len(opponents)


class Pool:
    """The past policies of `policy`, which begin with its first weights. `latest` has its own rating."""

    def __init__(self, config: SelfPlayConfig, policy: nn.Module) -> None:
        self.config, self._policy = config, policy
        self.latest = Rated(config.initial_elo)
        self.snapshots: deque[Snapshot] = deque(maxlen=config.window)
        self.since_save = self.since_swap = self.this_turn = self.opponent_steps = 0
        self._save()

    def count_learner(self, steps: int) -> None:
        """Note steps that can be learnt from, and take a snapshot if one is due."""
        self.this_turn += steps
        self.since_save += steps
        if self.since_save >= self.config.save_steps:
            self.since_save %= self.config.save_steps
            self._save()

    def count_opponent(self, steps: int) -> bool:
        """Note decisions on frozen teams. Returns whether those are due for a new draw."""
        self.opponent_steps += steps
        due, self.since_swap = divmod(self.since_swap + steps, self.config.swap_steps)
        return due > 0

    def draw(self, rng: np.random.Generator) -> tuple[Rated, Mapping[str, Tensor]]:
        """Who a frozen team is to play next, and the weights that it should copy."""
        if rng.random() < self.config.play_against_latest_model_ratio:
            return self.latest, self._policy.state_dict()
        snapshot = self.snapshots[int(rng.integers(len(self.snapshots)))]
        return snapshot, snapshot.weights

    def _save(self) -> None:
        weights = {name: value.to("cpu", copy=True) for name, value in self._policy.state_dict().items()}
        self.snapshots.append(Snapshot(self.latest.elo, weights))

    def state(self) -> dict[str, Any]:
        """For a checkpoint."""
        snapshots = {
            str(number): {"elo": each.elo, "weights": {k: Uncopied(v) for k, v in each.weights.items()}}
            for number, each in enumerate(self.snapshots)
        }
        return {"elo": self.latest.elo, "snapshots": snapshots, **{k: getattr(self, k) for k in _COUNTERS}}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Continue from a `state`."""
        self.latest.elo = state["elo"]
        vars(self).update({name: state[name] for name in _COUNTERS})
        self.snapshots.clear()
        for each in state["snapshots"].values():
            weights = {name: torch.from_numpy(value) for name, value in each["weights"].items()}
            self.snapshots.append(Snapshot(each["elo"], weights))
