"""Steps per second of visenc and Stable-Baselines3: same worlds, network and hyperparameters, in turn.

Stable-Baselines3 gets our batched arena as its VecEnv and our encoder as its feature extractor, so the
comparison is of the training loops alone. Each measurement has a process of its own, because visenc tunes
the allocator. Run it on a quiet machine:

    python benchmarks/against_sb3.py [--repeats 3] [overrides]
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from typing import Any

import visenc

COMMON = [
    "trainer.buffer_size=4096",
    "trainer.batch_size=512",
    "trainer.num_epoch=3",
    "trainer.learning_rate_schedule=constant",
    "env.camera.height=84",
    "env.camera.width=84",
    "budget.steps=1000000000",
]
TIMED_ROLLOUTS = {"camera": 2, "rays": 25}  # after one that warms up


def time_visenc(config: Any, rollouts: int) -> dict[str, float]:
    from visenc.experiments.envs.make import make_env
    from visenc.experiments.training import checkpoint
    from visenc.experiments.training.hardware import keep_freed_memory
    from visenc.experiments.training.overlap import make_learner
    from visenc.experiments.training.setup import prepare

    keep_freed_memory()
    env = make_env(config.env, "train", 0)
    learner = make_learner(prepare(config, env), env)
    learner.start()
    learner.iterate()
    began = time.perf_counter()
    for _ in range(rollouts):
        learner.iterate()
        checkpoint.snapshot(learner.state())  # as a run does after every update
    return {"seconds": time.perf_counter() - began, "parameters": learner.setup.costs.parameters}


def time_sb3(config: Any, rollouts: int) -> dict[str, float]:
    from sb3_peer import make_ppo

    model = make_ppo(config)
    model.learn(config.trainer.buffer_size)
    began = time.perf_counter()
    model.learn(rollouts * config.trainer.buffer_size, reset_num_timesteps=False)
    seconds = time.perf_counter() - began
    return {"seconds": seconds, "parameters": sum(p.numel() for p in model.policy.parameters())}


def frames_per_second(config: Any) -> float:
    """The arena alone: physics, rules, new worlds and drawing, under random play."""
    from visenc.experiments.envs.interface import fresh_arrays
    from visenc.experiments.envs.make import make_env
    from visenc.experiments.training.evaluation import RandomPlayer

    env = make_env(config.env, "train", 0)
    frames = fresh_arrays(env.spec.sensors[:1])(env.num_agents)
    player, report, steps = RandomPlayer(env.spec.actions, 0), env.reset(lambda _: frames), 1000
    began = time.perf_counter()
    for _ in range(steps):
        report = env.step(player.act(report), lambda _: frames)
    return steps * env.num_agents / (time.perf_counter() - began)


def measure_in_a_process(tool: str, arm: str, overrides: list[str]) -> dict[str, float]:
    command = [sys.executable, __file__, "--one", tool, arm, *overrides]
    return json.loads(
        subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1]
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "overrides", nargs="*", help="for both tools, such as env.num_worlds=256 or device=cuda"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--arm", choices=list(TIMED_ROLLOUTS), help="only this one")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        tool, arm = args.one
        config = visenc.compose([*COMMON, f"arm={arm}", *args.overrides])
        measured = {"visenc": time_visenc, "sb3": time_sb3}[tool](config, TIMED_ROLLOUTS[arm])
        print(
            json.dumps(
                {**measured, "rate": TIMED_ROLLOUTS[arm] * config.trainer.buffer_size / measured["seconds"]}
            )
        )
        return

    for arm in [args.arm] if args.arm else TIMED_ROLLOUTS:
        rates: dict[str, list[float]] = {"visenc": [], "sb3": []}
        parameters = set()
        for _ in range(args.repeats):
            for tool, own in rates.items():
                measured = measure_in_a_process(tool, arm, args.overrides)
                own.append(round(measured["rate"]))
                parameters.add(measured["parameters"])
        if len(parameters) > 1:
            sys.exit(f"The two networks differ: {parameters} parameters.")
        ours, theirs = map(statistics.median, rates.values())
        print(
            f"{arm}: visenc {ours:,.0f}, Stable-Baselines3 {theirs:,.0f} steps/s: {ours / theirs:.2f}x  {rates}"
        )
    config = visenc.compose([*COMMON, *args.overrides])
    drawn = statistics.median(frames_per_second(config) for _ in range(args.repeats))
    print(f"arena alone: {drawn:,.0f} frames/s at {config.env.camera.height}x{config.env.camera.width}")


if __name__ == "__main__":
    main()
