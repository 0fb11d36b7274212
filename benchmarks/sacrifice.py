"""A task that only credit after an agent's own end can solve, and the figures for it in docs/teams.md.

    python benchmarks/sacrifice.py [OVERRIDE ...] [--seeds 0 1 2 3 4]

It trains POCA and PPO with each seed and each of three learning rates, and prints the held-out win rates.
"""

import argparse
import itertools
import tempfile
from pathlib import Path
from typing import ClassVar

import numpy as np

import visenc
from visenc.encoders import ActionSpec
from visenc.experiments.envs.arena import world as w
from visenc.experiments.envs.arena.jit import kernel
from visenc.experiments.envs.arena.physics import Motion
from visenc.experiments.envs.arena.team_task import Team, TeamKernels, TeamTask
from visenc.experiments.envs.arena.team_world import place_member
from visenc.experiments.envs.interface import fresh_arrays
from visenc.experiments.inference.environments import open_scored_env
from visenc.experiments.inference.trained import load_run

CREW, EARLY, GO = 3, 3, 1
SETTINGS = [
    "env=arena/crew_push",
    "~env.task",
    "+env.task={_target_:sacrifice.Sacrifice,max_steps:8}",
    "env.name=sacrifice",
    "arm=blind",
    "budget.steps=40000",
    "threads=1",
    "clip=false",
]


class Sacrifice(TeamTask):
    """One of three agents has the key. In the first three steps any agent can go, which ends its episode.

    If the one with the key has gone, the door is open, and the group wins 1 if another goes through it at the last
    step. With the door shut, the group gets 0.1. So whoever opens the door gets nothing, and would get 0.1 by staying.
    """

    tags: ClassVar[tuple[str, ...]] = ("mate",)
    teams: ClassVar[tuple[Team, ...]] = (Team("Crew", CREW),)
    actions: ClassVar[ActionSpec] = ActionSpec(branches=(2,))
    motion: ClassVar[Motion] = Motion(speed=0.1, turn_degrees=1.0)
    vector_size: ClassVar[int] = 3
    num_bodies: ClassVar[int] = CREW + 4

    @property
    def kernels(self) -> TeamKernels:
        return TeamKernels(_generate, _score, vector=_vector)


@kernel
def _generate(bodies, rng, settings):
    w.build_room(bodies[CREW:], 30.0, 30.0, 1.0, w.UNTAGGED)
    for agent in range(CREW):
        place_member(bodies[agent], 0, 5.0 * agent, 0.0, 0.0)
    bodies[w.randint(rng, CREW)].memo = 1.0


@kernel
def _is_open(bodies):
    is_open = False
    for agent in bodies[:CREW]:
        is_open |= agent.memo > 0 and agent.form == w.ABSENT
    return is_open


@kernel
def _score(bodies, steps, continuous, choices, settings, rewards, teams):
    staying = going = 0
    for agent in range(CREW):
        goes = bodies[agent].form != w.ABSENT and choices[agent, 0] == GO
        if goes and steps <= EARLY:
            bodies[agent].form = w.ABSENT
        staying, going = staying + (bodies[agent].form != w.ABSENT), going + goes
    if steps == settings.max_steps:
        teams[0].success = _is_open(bodies) and going > 0
        teams[0].reward = teams[0].success if _is_open(bodies) else 0.1
    return staying == 0 or steps == settings.max_steps


@kernel
def _vector(view, steps, settings, out):
    out[0], out[1], out[2] = view[0].memo, _is_open(view), steps / settings.max_steps


def win_rate(run: dict) -> float:
    """The share of held-out games that the group won. An agent's own score cannot tell, since the key's is 0."""

    trained, won = load_run(run["run_dir"], trust=True), []
    controller, config = trained.controller(trained.config), trained.config
    for seed in range(4):  # the first game of every world
        with open_scored_env(config, seed) as env:
            sink = fresh_arrays(controller.sensors)
            timestep, first = env.reset(sink), np.zeros(config.env.eval_worlds, bool)
            for _ in range(config.env.task["max_steps"]):
                timestep = env.step(controller.act(timestep), sink)
            if endings := timestep.endings:
                first[endings.agents[endings.reward == 1] // CREW] = True
            won += first.tolist()
    return float(np.mean(won))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    args = parser.parse_args()
    for trainer, rate in itertools.product(("poca", "ppo"), (3e-4, 1e-3, 3e-3)):
        wins = []
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as folder:
                own = [
                    f"trainer={trainer}",
                    f"trainer.learning_rate={rate}",
                    f"seed={seed}",
                    f"run_dir='{folder}'",
                ]
                config = visenc.compose([*SETTINGS, *own, *args.overrides], config_dir=Path(__file__).parent)
                wins.append(f"{win_rate(visenc.train(config, quiet=True)):.0%}")
        print(f"{trainer}, learning rate {rate:g}: {' '.join(wins)}", flush=True)


if __name__ == "__main__":
    main()
