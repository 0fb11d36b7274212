"""Scores a player on held-out worlds, with the same number of episodes from each."""

import math
from typing import Any

import numpy as np

from visenc.errors import VisencError
from visenc.experiments.envs.interface import Actions, Array, Env, Report, fresh_arrays
from visenc.experiments.envs.players import Player as Player
from visenc.experiments.envs.players import RandomPlayer as RandomPlayer
from visenc.experiments.training.actor import Actor
from visenc.experiments.training.agents import AgentTable, Episodes, check_finite, join_episodes
from visenc.experiments.training.config import EvalConfig
from visenc.experiments.training.hardware import upload


class ScriptedPlayer:
    """The task's own solver. Check first that `env.scripted_actions()` is not None."""

    sensors = ()

    def __init__(self, env: Env) -> None:
        self._env = env

    def act(self, report: Report) -> Actions:
        actions = self._env.scripted_actions()
        assert actions is not None
        return actions


class PolicyPlayer:
    """Keeps each agent's memory, and clears it when the agent's episode ends."""

    def __init__(self, actor: Actor, deterministic: bool, seed: int) -> None:
        self.sensors = actor.policy.sensors
        self._actor = actor
        self._rng = None if deterministic else np.random.default_rng(seed)
        self._agents = AgentTable(("memory", "f4", (actor.policy.state_size,)))
        actor.policy.eval()

    @property
    def memory(self) -> Array:
        return self._agents.records["memory"]

    def act(self, report: Report) -> Actions:
        self._agents.make_room(report)
        self._agents.advance(report)
        if not len(report.agents):
            return Actions.zeros(0, self._actor.policy.actions)
        memory = self.memory
        observations = {s.name: upload(report.observations[s.name], self._actor.device) for s in self.sensors}
        decisions = self._actor.decide(observations, report.allowed, memory[report.agents], self._rng)
        memory[report.agents] = decisions.memory
        return decisions.actions()


def play_episodes(env: Env, player: Player, config: EvalConfig) -> Episodes:
    """The first few episodes of every agent. Taking the first to finish instead would favour short ones.

    An episode that reaches `max_episode_steps` is scored as it stands, and is that agent's last.
    """
    sink, agents = fresh_arrays(player.sensors), AgentTable()
    report = env.reset(sink)
    owed = np.full(env.num_agents, math.ceil(config.episodes / max(env.num_agents, 1)))
    scored: list[Episodes] = []
    steps = idle = 0

    def owing(numbers: Array) -> Array:
        return np.append(owed, 0)[np.minimum(numbers, len(owed))] > 0

    # Agents that left for good stop being waited for.
    while owed.any() and idle <= config.max_episode_steps:
        check_finite(report, steps)
        agents.make_room(report)
        if episodes := agents.advance(report):
            counted = owing(episodes.agents)
            scored.append(Episodes(*(column[counted] for column in episodes)))
            owed[scored[-1].agents] -= 1
        playing = report.agents[owing(report.agents)]
        endless = playing[agents.records["age"][playing] > config.max_episode_steps]
        if len(endless):
            records = agents.records[endless]
            scored.append(
                Episodes(endless, records["return"], records["age"] - 1, np.full(len(endless), np.nan))
            )
            owed[endless] = 0
        steps, idle = steps + len(report.agents), 0 if len(playing) else idle + 1
        report = env.step(player.act(report), sink)
    return join_episodes(scored)


def evaluate(env: Env, player: Player, config: EvalConfig) -> dict[str, Any]:
    episodes = play_episodes(env, player, config)
    if not len(episodes.returns):
        raise VisencError("No episode ended during evaluation, so there is no score.")
    return {**summarize(episodes), "return_std": float(episodes.returns.std())}


def summarize(episodes: Episodes) -> dict[str, Any]:
    """Means are left out, not zero, where there is nothing to average."""
    summary: dict[str, Any] = {"episodes": len(episodes.returns)}
    if len(episodes.returns):
        summary |= {
            "return_mean": float(episodes.returns.mean()),
            "length_mean": float(episodes.lengths.mean()),
        }
    if not np.isnan(episodes.successes).all():
        # An episode that never said that it succeeded did not.
        summary["success_rate"] = float(np.nan_to_num(episodes.successes).mean(dtype=np.float64))
    return summary
