"""Time and memory of real `visenc train` commands, seen from outside.

python benchmarks/whole_runs.py start       --help, and the first training step with warm caches
python benchmarks/whole_runs.py scaling     ten times the worlds, the pixels and the steps
python benchmarks/whole_runs.py long        10M camera steps
python benchmarks/whole_runs.py forecast    what visenc bench says, against the run
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

VISENC = [sys.executable, "-m", "visenc"]


class Run(NamedTuple):
    first_update: float  # seconds from the command
    seconds: float
    train_seconds: float
    megabytes: list[float]  # while it trained
    success: float


def train(overrides: str) -> Run:
    with tempfile.TemporaryDirectory() as place:
        folder, began, first, memory = Path(place, "run"), time.monotonic(), 0.0, []
        command = [*VISENC, "train", *overrides.split(), f"run_dir='{folder}'", "clip=false"]
        metrics, size, pending = folder / "metrics.jsonl", 0, []
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as trainer:
            while trainer.poll() is None:
                with suppress(psutil.Error, FileNotFoundError):
                    pending.append(trainer.memory_info().rss / 1e6)
                    if metrics.stat().st_size > size:
                        memory += pending if first else pending[-1:]
                        first, size, pending = first or time.monotonic() - began, metrics.stat().st_size, []
                time.sleep(0.05)
        if trainer.returncode:
            sys.exit(f"{overrides} failed")
        result = json.loads((folder / "result.json").read_text())
    return Run(
        first, time.monotonic() - began, result["train_seconds"], memory, result["eval"].get("success_rate")
    )


def start() -> None:
    def helped() -> float:
        began = time.monotonic()
        subprocess.run([*VISENC, "--help"], check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - began

    print(f"--help: {statistics.median(helped() for _ in range(5)):.2f} s")
    firsts = [train("arm=camera budget.steps=2048").first_update for _ in range(3)]
    print(f"the first rollout has been learnt from after {statistics.median(firsts):.1f} s")


def scaling() -> None:
    def frame(side: int) -> str:
        return f"env.camera.height={side} env.camera.width={side}"

    pairs = {  # with ten times the worlds, each takes the same number of steps
        "worlds": [
            f"env.num_worlds={n} trainer.buffer_size={16 * n} budget.steps={80 * n}" for n in (128, 1280)
        ],
        "pixels": [f"{frame(side)} budget.steps=8192" for side in (48, 152)],
        "steps": [f"budget.steps={steps}" for steps in (20480, 204800)],
    }
    for name, pair in pairs.items():
        small, large = (
            train(f"arm=camera eval.episodes=1 env.eval_worlds=1 {overrides}") for overrides in pair
        )
        print(
            f"10x the {name}: {large.train_seconds / small.train_seconds:.1f}x the time "
            f"({small.train_seconds:.2f} s, {large.train_seconds:.1f} s), "
            f"{max(large.megabytes) / max(small.megabytes):.2f}x the memory",
            flush=True,
        )


def long(*overrides: str) -> None:
    run = train(" ".join(["arm=camera budget.steps=10000000", *overrides]))
    tenth = len(run.megabytes) // 10
    peaks = [round(max(run.megabytes[part * tenth : (part + 1) * tenth])) for part in range(10)]
    print(f"{run.seconds / 60:.1f} minutes in all, {run.success:.1%} success; peak MB in each tenth: {peaks}")


def forecast() -> None:
    for overrides in (
        "arm=camera budget.steps=300000",
        "arm=rays trainer=sac budget.steps=15000",
        "env=unity env.path=visenc-stand-in arm=camera budget.steps=50000",
    ):
        command = [*VISENC, "bench", "--as-given", *overrides.split()]
        said = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        seconds, size, unit = re.search(
            r"about ([\d.]+) seconds of training, with ([\d.]+) (.)B", said
        ).groups()
        seconds, megabytes = float(seconds), float(size) * (1000 if unit == "G" else 1)
        run = train(f"{overrides} eval.episodes=1")
        print(
            f"{overrides}: {seconds:.1f} s against {run.train_seconds:.1f} s ({seconds / run.train_seconds - 1:+.0%}), "
            f"{megabytes:.0f} MB against {max(run.megabytes):.0f} MB ({megabytes / max(run.megabytes) - 1:+.0%})",
            flush=True,
        )


if __name__ == "__main__":
    {"start": start, "scaling": scaling, "long": long, "forecast": forecast}[sys.argv[1]](*sys.argv[2:])
