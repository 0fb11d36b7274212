"""The tables of docs/arena-teams.md: how scripted and random teams score in the arena, and how fast it runs."""

import itertools
import time

import numba
import numpy as np

import visenc
from visenc.experiments.envs.arena.game import ArenaGame
from visenc.experiments.envs.controllers import RandomController
from visenc.experiments.envs.interface import fresh_arrays

TASKS = ("soccer", "crew_push", "hide_and_seek")
EPISODES = 1000


def play(game, players, sensor=None):
    """Time steps without end. `players` has "scripted" or "random" for each team."""
    random = {
        name: RandomController(spec.actions, seed) for seed, (name, spec) in enumerate(game.specs.items())
    }
    scripted = {name for name, player in zip(game.specs, players, strict=True) if player == "scripted"}
    sinks = {
        name: fresh_arrays([s for s in spec.sensors if s.kind == sensor]) for name, spec in game.specs.items()
    }
    steps = game.reset(sinks.get)
    while True:
        actions = {
            name: game.scripted_actions(name) if name in scripted else random[name].act(step)
            for name, step in steps.items()
        }
        yield (steps := game.step(actions, sinks.get))


def first_episodes(game, players):
    """Return, length, success and result of team 0 in each world's first episode, so that short ones count no more."""
    name = next(iter(game.specs))
    total, length, success, result = scores = np.zeros((4, game.num_agents(name)))
    running = np.ones(len(total), bool)
    for steps in play(game, players):
        length += running
        if endings := steps[name].endings:
            first = running[endings.agents]
            agents = endings.agents[first]
            total[agents] += endings.reward[first]
            success[agents], running[agents] = endings.success[first], False
            result[agents] = np.nan if endings.result is None else endings.result[first]
        total += steps[name].reward * running
        if not running.any():
            return scores


def main():
    numba.set_num_threads(1)
    print("| Task | Team 0 | Team 1 | Return | Decisions | Success | Draws |\n|---|---|---|--:|--:|--:|--:|")
    for task in TASKS:
        game = ArenaGame(visenc.compose([f"env=arena/{task}", f"env.eval_worlds={EPISODES}"]).env, "test", 0)
        for players in itertools.product(("scripted", "random"), repeat=len(game.specs)):
            total, length, success, result = first_episodes(game, players)
            sides, draws = (
                " | ".join([*players, ""][:2]),
                f"{np.mean(result == 0.5):.1%}" * (len(players) > 1),
            )
            print(
                f"| `{task}` | {sides} | {total.mean():.2f} | {length.mean():.0f} | {success.mean():.1%} | {draws} |"
            )
    print("\n| Task | Rays | Camera |\n|---|--:|--:|")
    for task in TASKS:
        game, rates = ArenaGame(visenc.compose([f"env=arena/{task}"]).env, "train", 0), []
        for sensor in ("rays", "image"):
            steps = play(game, ["random"] * len(game.specs), sensor)
            next(steps)  # compiles
            start = time.thread_time()
            count = sum(len(step.agents) for both in itertools.islice(steps, 500) for step in both.values())
            rates.append(round(count / (time.thread_time() - start), -3))
        print(f"| `{task}` | {rates[0]:,.0f} | {rates[1]:,.0f} |")


if __name__ == "__main__":
    main()
