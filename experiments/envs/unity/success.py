"""Matches the statistic that measures success to episodes. Statistics name no agent, so this is not always possible."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from visenc.errors import suggest
from visenc.experiments.envs.interface import UNKNOWN_SUCCESS, Array
from visenc.experiments.envs.settings import split_name
from visenc.experiments.envs.unity.config import UnityConfig
from visenc.experiments.envs.unity.connection.player import Output
from visenc.experiments.envs.unity.official import Proto

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_NEGLIGIBLE = 0.01  # share of the episodes


class SuccessMatcher:
    """Unity sends the values of one step in the order in which they were recorded, as it does the endings."""

    def __init__(self, config: UnityConfig) -> None:
        self._stat, self._is_own = config.success_stat, config.success_stat_is_own
        self._episodes = self._unmatched = self._with_others = self._with_group = 0
        self._behavior = ""

    def match(self, output: Output, behavior: str, ended: Sequence[Proto]) -> Array:
        """float32 [len(ended)], for the records of `behavior` that end an episode in `output`.

        An episode without a value failed. Where only the number of successes is known, each candidate gets its share.
        """
        if self._stat is None:
            return np.full(len(ended), np.nan, np.float32)
        self._episodes, self._behavior = self._episodes + len(ended), behavior
        values = np.array([value > 0 for value, _ in output.stats.get(self._stat, ())], np.float32)
        success = np.zeros(len(ended), np.float32)
        if not len(values):
            return success
        others = sum(info.done for name, infos in output.agents.items() if name != behavior for info in infos)
        if others and not (self._is_own or _is_named_after(self._stat, behavior, output.player.brains)):
            if not values.any() or (values.all() and len(values) == len(ended) + others):
                return np.full_like(success, values[0])
            self._with_others += len(ended)
            return np.full_like(success, UNKNOWN_SUCCESS)
        if len(values) == len(ended):
            return values
        if len(values) > len(ended):
            self._unmatched += 1
            return np.full_like(success, values.mean())
        groups = len({info.group_id or (info.id,) for info in ended})
        if values.any() and len(values) <= groups < len(ended):  # one member's success, or the whole group's
            self._with_group += len(ended)
            return np.full_like(success, UNKNOWN_SUCCESS)
        # An agent that reaches Max Step runs none of the game's code, so it is the least likely to have recorded.
        candidates = np.array([not info.max_step_reached for info in ended])
        candidates |= candidates.sum() < len(values)
        success[candidates] = values if candidates.sum() == len(values) else values.sum() / candidates.sum()
        return success

    def warnings(self, sent: Collection[str]) -> list[str]:
        """Why the success rate cannot be trusted, if it cannot. `sent` names all the scene's statistics so far."""
        name, found = self._stat, []
        if name is not None and self._episodes and name not in sent:
            hint = f" {suggest(name, sent)}" if sent else ""
            found.append(f"Episodes ended before Unity sent any '{name}', and count as failures.{hint}")
        if self._unmatched:
            found.append(
                f"Unity sends '{name}' more often than episodes end, so the success rate is unreliable. "
                "Record it once, just before EndEpisode."
            )
        if self._with_others > _NEGLIGIBLE * self._episodes:
            short, team = split_name(self._behavior)
            found.append(
                f"'{name}' arrives when agents of several behaviours end, and statistics name no agent, so whose "
                f"success it is cannot be told. Record a statistic for each team or behaviour, named after it, such as "
                f"'{short}/Team{team or 0}/{name}', and set env.success_stat to that. If '{name}' already is this "
                "behaviour's alone, add env.success_stat_is_own=true."
            )
        if self._with_group > _NEGLIGIBLE * self._episodes:
            found.append(
                f"'{name}' arrives once when a whole group ends, so it may be one member's success or everyone's. "
                "Record it once for each member."
            )
        return found


def _is_named_after(stat: str, behavior: str, behaviors: Collection[str]) -> bool:
    """Whether a name such as 'Striker/Won' or 'Team0Won' fits `behavior` better than any other of `behaviors`."""

    def words(text: str) -> str:
        return f" {' '.join(_WORD.findall(text)).lower()} "

    def clues(name: str) -> set[str]:
        short, team = split_name(name)
        parts = {"name": short, "team": f"team {team or 0}"}
        return {kind for kind, part in parts.items() if words(part) in words(stat)}

    return all(clues(other) < clues(behavior) for other in behaviors if other != behavior)
