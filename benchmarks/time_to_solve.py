"""Seconds until `seek` is solved over Unity's protocol with an 84x84 camera. mlagents-learn has its defaults.

    python benchmarks/time_to_solve.py [--seeds 3] [--patience 30] [--tuned] [OVERRIDE ...]

The overrides are visenc's, such as recipe=reliable. --tuned gives both trainers the same six settings, which suit seek.

The player holds the stopwatch. It runs from the first reset until 90% of the last 200 episodes were successes.
mlagents-learn is stopped once it has had `patience` times visenc's median.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from functools import partial
from pathlib import Path

import psutil

EPISODES, SOLVED, LONGEST = 200, 0.9, 3600
TUNED = (
    "trainer.buffer_size=1024 trainer.batch_size=128 trainer.num_epoch=2 trainer.lambd=0.8 "
    "trainer.learning_rate=6e-4 trainer.gamma=0.95"
)
TUNED_YAML = """\
behaviors:
  Seek:
    trainer_type: ppo
    hyperparameters: {buffer_size: 1024, batch_size: 128, num_epoch: 2, lambd: 0.8, learning_rate: 6.0e-4}
    reward_signals: {extrinsic: {gamma: 0.95}}
"""


def play(progress: Path, arguments: list[str]) -> None:
    # The stand-in sets this too, but numba is imported here before it can.
    os.environ.setdefault("NUMBA_NUM_THREADS", "1")
    from visenc.experiments.cli import stand_in
    from visenc.experiments.envs.unity.stand_in import arena_scene

    class Watched(arena_scene.ArenaScene):
        def reset(self):
            self.began, self.steps, self.written, self.solved = time.monotonic(), 0, 0.0, False
            self.outcomes = deque([0.0] * EPISODES, EPISODES)
            return super().reset()

        def step(self, actions):
            step = super().step(actions)
            self.steps += sum(len(own.discrete) for own in actions.values())
            self.outcomes.extend(success for _, success, _ in step.stats)
            seconds, success = time.monotonic() - self.began, sum(self.outcomes) / EPISODES
            if not self.solved and (success >= SOLVED or seconds > self.written + 1):
                self.written, self.solved = seconds, success >= SOLVED
                with progress.open("a") as file:
                    print(
                        json.dumps({"seconds": seconds, "steps": self.steps, "success": success}), file=file
                    )
            return step

    arena_scene.ArenaScene = Watched
    sys.argv = ["player", "--sensors", "image", "--size", "84", *arguments]
    sys.exit(stand_in.main())


def race(name: str, command_for, most_seconds: float) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        player, progress, log = folder / "Player.x86_64", folder / "progress.jsonl", folder / "trainer.log"
        own = shlex.join([sys.executable, str(Path(__file__).absolute()), "--play", str(progress)])
        player.write_text(f'#!/bin/sh\nexec {own} "$@"\n')
        player.chmod(0o755)
        progress.touch()
        (folder / "tuned.yaml").write_text(TUNED_YAML)
        last = {"seconds": 0.0, "steps": 0, "success": 0.0}
        with (
            log.open("w") as out,
            psutil.Popen(command_for(player), cwd=folder, stdout=out, stderr=subprocess.STDOUT) as trainer,
        ):
            while last["success"] < SOLVED and last["seconds"] < most_seconds:
                if trainer.poll() is not None:
                    sys.exit(f"{name} ended at {last}:\n{log.read_text()[-2000:]}")
                time.sleep(0.5)
                last = json.loads(lines[-1]) if (lines := progress.read_text().split("\n")[:-1]) else last
            for process in [trainer, *trainer.children(recursive=True)]:
                process.kill()
    print("  {:15}{success:.0%} after {seconds:.1f} s and {steps:,} steps".format(name, **last), flush=True)
    return last


def main() -> None:
    from against_mlagents_learn import official_command
    from mlagents_install import DEFAULT_PREFIX, install

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--patience", type=float, default=30, help="0 leaves mlagents-learn out")
    parser.add_argument("--tuned", action="store_true")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)

    def our_command(player: Path, seed: int) -> list[str]:
        overrides = ["env=unity", f"env.path={player}", "device=cpu", f"seed={seed}", *args.overrides]
        overrides += TUNED.split() * args.tuned
        overrides += ["eval.episodes=1", "clip=false"]  # so that scoring cannot pass for solving
        return [sys.executable, "-m", "visenc", "train", *overrides]

    ours = statistics.median(
        race("visenc", partial(our_command, seed=seed), LONGEST)["seconds"] for seed in seeds
    )
    print(f"visenc solves it in {ours:.1f} s, by the median")
    if args.patience:
        settings = "tuned.yaml" if args.tuned else None
        command = partial(official_command, install(DEFAULT_PREFIX.absolute()), settings=settings)
        limit = args.patience * ours
        theirs = statistics.median(
            race("mlagents-learn", partial(command, seed=seed), limit)["seconds"] for seed in seeds
        )
        print(f"That is {'more than ' * (theirs >= limit)}{theirs / ours:.1f} times sooner")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--play"]:
        play(Path(sys.argv[2]), sys.argv[3:])
    main()
