"""Trains the official mlagents-learn and visenc on the same replaying player, from the same YAML.

    python benchmarks/against_mlagents_learn.py            # speed and memory
    python benchmarks/against_mlagents_learn.py --teams    # POCA with self-play on soccer: also what is learnt
    python benchmarks/against_mlagents_learn.py --learn    # mlagents-learn learns seek from the stand-in
    python benchmarks/against_mlagents_learn.py --demo     # its loader reads what visenc record writes

The player holds the stopwatch, so both trainers are timed alike: from the end of the first update to the end
of the last. Start-up, the first update and whatever follows training are left out for both.

With --teams the player simulates eight fields of soccer, and only the learning team's steps count. Each trainer's
final ONNX model then plays the random team, once in each of the same held-out worlds.
"""

import argparse
import json
import shlex
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import torch
import yaml
from mlagents_install import DEFAULT_PREFIX, install
from soccer_scores import SOCCER, score_against_random

from visenc.experiments.runs.provenance import hardware

AGENTS, BUFFER = 32, 4096
TRAINERS = ("mlagents-learn", "visenc")
SENSORS = {"camera": "--sensors image --size 84", "rays": "--sensors rays"}
UPDATES = {"camera": 3, "rays": 12}
REPLAYED_STEPS = 150  # the longest episode of seek, so that every agent's ends
YAML = """\
behaviors:
  Seek:
    trainer_type: ppo
    max_steps: {steps}
    time_horizon: 64
    summary_freq: 20000
    hyperparameters:
      {{buffer_size: {buffer}, batch_size: 512, num_epoch: 3, shared_critic: true, learning_rate: {rate}}}
    network_settings: {{vis_encode_type: simple, hidden_units: 128, num_layers: 2, normalize: {normalize}}}
"""
SOCCER_TWOS = """\
behaviors:
  SoccerTwos:
    trainer_type: poca
    time_horizon: 1000
    summary_freq: 10000
    hyperparameters:
      {batch_size: 2048, buffer_size: 20480, learning_rate: 0.0003, learning_rate_schedule: constant, beta: 0.005,
       epsilon: 0.2, lambd: 0.95, num_epoch: 3}
    network_settings: {hidden_units: 512, num_layers: 2, normalize: false}
    reward_signals: {extrinsic: {gamma: 0.99, strength: 1.0}}
    self_play:
      {save_steps: 50000, team_change: 200000, swap_steps: 2000, window: 10, play_against_latest_model_ratio: 0.5}
"""
SMALL = {
    "hyperparameters": {"batch_size": 256, "buffer_size": 2048, "learning_rate": 0.001},
    "network_settings": {"hidden_units": 256, "normalize": True},
}


class Measured(NamedTuple):
    steps_per_second: float
    updates: int  # within the timed stretch
    megabytes: float


def write_player(folder: Path, arguments: str) -> Path:
    player = folder / "Player.x86_64"
    module = "visenc.experiments.cli.stand_in"
    player.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m {module} {arguments} "$@"\n')
    player.chmod(0o755)
    return player


def trainer_memory(trainer: psutil.Process) -> int:
    """All of the trainer, and what its workers do not share with it. The player and the display do not count."""
    workers = [child for child in trainer.children() if child.exe() == trainer.exe()]
    workers = [worker for worker in workers if "--mlagents-port" not in worker.cmdline()]
    return trainer.memory_info().rss + sum(worker.memory_full_info().uss for worker in workers)


def run(command: list[str], folder: Path) -> list[tuple[float, int]]:
    """The trainer's memory over time."""
    samples = []
    with (
        (folder / "trainer.log").open("w") as log,
        psutil.Popen(command, cwd=folder, stdout=log, stderr=log) as trainer,
    ):
        while trainer.poll() is None:
            with suppress(psutil.Error):
                samples.append((time.monotonic(), trainer_memory(trainer)))
            time.sleep(0.25)
    return samples


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def official_command(
    program: Path, player: Path, settings: str | None = "trainer.yaml", seed: int = 0
) -> list[str]:
    # It would listen on every interface, and it was written for the exporter that torch no longer defaults to.
    on_loopback = (
        "import grpc._server as s; listen = s._Server.add_insecure_port; "
        "s._Server.add_insecure_port = lambda self, at: listen(self, at.replace('[::]', '127.0.0.1')); "
        "import functools, torch; torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False); "
        "from mlagents.trainers.learn import main; main()"
    )
    options = ["--env", str(player), "--base-port", free_port(), "--seed", str(seed), "--torch-device", "cpu"]
    return [str(program.with_name("python")), "-c", on_loopback, *filter(None, [settings]), *options]


def our_command(player: Path, seed: int = 0) -> list[str]:
    overrides = ["env=unity", f"env.path={player}", "mlagents_config=trainer.yaml", "device=cpu"]
    overrides += [f"seed={seed}", "run_dir=run"]
    return [sys.executable, "-m", "visenc", "train", *overrides, "eval.episodes=1", "clip=false"]


def measure(official: Path | None, sensor: str, updates: int) -> Measured:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        timeline = folder / "timeline.jsonl"
        arguments = f"{SENSORS[sensor]} --agents {AGENTS} --replay {REPLAYED_STEPS} --timeline {timeline}"
        player = write_player(folder, arguments)
        steps = (updates + 1) * BUFFER
        (folder / "trainer.yaml").write_text(
            YAML.format(steps=steps, buffer=BUFFER, rate=3e-4, normalize="false")
        )
        memory = run(official_command(official, player) if official else our_command(player), folder)
        return timed(folder, memory, AGENTS, BUFFER, updates * BUFFER)


def timed(folder: Path, memory: list[tuple[float, int]], learners: int, buffer: int, least: int) -> Measured:
    """From the player's timeline. Each answer is a step of `learners` agents, and there must be `least` steps."""
    timeline = folder / "timeline.jsonl"
    lives = timeline.read_text().splitlines() if timeline.exists() else []
    # The last answer is the order to quit, which may follow an update and an export.
    answered = np.array(json.loads(max(lives, key=len))["answered"][:-1] if lives else [])
    if len(answered) * learners < least:
        sys.exit(f"The trainer stopped early:\n{(folder / 'trainer.log').read_text()[-3000:]}")
    if len(ends := update_ends(answered, buffer // learners)) < 2:
        sys.exit("Fewer than two updates were seen, so there is nothing to time. Train for longer.")
    rate = (ends[-1] - ends[0]) * learners / (answered[ends[-1]] - answered[ends[0]])
    return Measured(rate, len(ends) - 1, max(size for at, size in memory if at <= answered[-1]) / 1e6)


def update_ends(answered: np.ndarray, answers_per_buffer: int) -> list[int]:
    """An update is a long wait for an answer, and comes at most once per buffer."""
    waits = np.diff(answered, prepend=answered[0])
    apart = answers_per_buffer // 2
    waits[: answers_per_buffer * 19 // 20] = 0  # no buffer is full yet, so these waits are for something else
    long = waits > max(10 * np.median(waits), 0.2 * np.sort(waits)[-2])
    return [int(i) for i in long.nonzero()[0] if waits[i] == waits[i - apart : i + apart].max()]


def compare(official: Path, sensors: list[str], repeats: int, updates: int | None) -> None:
    print(f"{hardware(torch.device('cpu'))}, torch {torch.__version__}")
    for sensor in sensors:
        results: dict[str, list[Measured]] = {"mlagents-learn": [], "visenc": []}
        for _ in range(repeats):
            for trainer, program in (("mlagents-learn", official), ("visenc", None)):
                results[trainer].append(result := measure(program, sensor, updates or UPDATES[sensor]))
                print(
                    f"  {sensor:7}{trainer:15}{result.steps_per_second:8,.0f} steps/s over {result.updates} updates, "
                    f"peak {result.megabytes:,.0f} MB",
                    flush=True,
                )
        theirs, ours = (
            [statistics.median(column) for column in zip(*runs, strict=True)] for runs in results.values()
        )
        print(
            f"{sensor}: {ours[0] / theirs[0]:.1f}x the steps per second, in {ours[2] / theirs[2]:.0%} of the memory"
        )


def team_settings(path: Path | None, small: bool, steps: int) -> tuple[str, dict]:
    """The name of the YAML's one behaviour, and the YAML with `steps` as its budget."""
    settings = yaml.safe_load(path.read_text() if path else SOCCER_TWOS)
    behaviors = settings.get("behaviors", {})
    if len(behaviors) != 1 or "self_play" not in next(iter(behaviors.values())):
        sys.exit("--yaml needs exactly one behaviour, with a self_play section.")
    ((name, behavior),) = behaviors.items()
    for section, values in SMALL.items() if small else ():
        behavior[section] = behavior.get(section, {}) | values
    behavior["max_steps"] = steps
    return name, settings


def compare_teams(official: Path, args: argparse.Namespace, root: Path) -> None:
    name, settings = team_settings(args.yaml, args.small, args.steps)
    buffer = settings["behaviors"][name].get("hyperparameters", {}).get("buffer_size", 10240)
    changes = [*SOCCER, *args.set]
    scene = f"--task soccer --sensors rays --agents {AGENTS} --behavior {shlex.quote(name)} "
    scene += shlex.join(word for change in changes for word in ("--set", change))
    print(f"{hardware(torch.device('cpu'))}, torch {torch.__version__}; {args.steps:,} learner steps")
    print(f"  random against random: {score_against_random(None, changes, args.matches)}")
    results: dict[str, list[tuple[float, ...]]] = {trainer: [] for trainer in args.trainers}
    for seed in range(args.first_seed, args.first_seed + args.repeats):
        for trainer, rows in results.items():
            folder = root / f"{trainer}-{seed}"
            folder.mkdir(parents=True)
            (folder / "trainer.yaml").write_text(yaml.safe_dump(settings))
            player = write_player(folder, f"{scene} --timeline {shlex.quote(str(folder / 'timeline.jsonl'))}")
            if trainer == "visenc":
                command, model = our_command(player, seed), folder / "run/policy.onnx"
            else:
                command, model = (
                    official_command(official, player, seed=seed),
                    folder / f"results/ppo/{name}.onnx",
                )
            result = timed(folder, run(command, folder), AGENTS // 2, buffer, args.steps - buffer)
            if not model.exists():
                sys.exit(f"{trainer} exported no model:\n{(folder / 'trainer.log').read_text()[-3000:]}")
            score = score_against_random(model, changes, args.matches)
            rows.append((result.steps_per_second, result.megabytes, score.points))
            print(
                f"  seed {seed} {trainer:15}{result.steps_per_second:8,.0f} steps/s over {result.updates} updates, "
                f"peak {result.megabytes:,.0f} MB; {score}",
                flush=True,
            )
    medians = {trainer: np.median(rows, 0) for trainer, rows in results.items()}
    for trainer, rows in results.items():
        points = np.array(rows)[:, 2]
        print(
            f"{trainer}: medians {medians[trainer][0]:,.0f} steps/s and {medians[trainer][1]:,.0f} MB; "
            f"mean points {points.mean():.3f}, seeds from {points.min():.3f} to {points.max():.3f}"
        )
    if len(medians) == 2:
        speed, memory, _ = medians["visenc"] / medians["mlagents-learn"]
        print(f"soccer: {speed:.1f}x the steps per second, in {memory:.0%} of the memory")


def learn(official: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        player = write_player(folder, f"{SENSORS['rays']} --agents {AGENTS}")
        (folder / "trainer.yaml").write_text(
            YAML.format(steps=160_000, buffer=2048, rate=1e-3, normalize="true")
        )
        run(official_command(official, player), folder)
        log = (folder / "trainer.log").read_text()
        study = ["compare", "arm=rays", "study.seeds=1", "budget.steps=160000", f"study_dir={folder}/study"]
        for command in (study, ["report", f"{folder}/study", "--baseline", f"{folder}/results/ppo"]):
            subprocess.run([sys.executable, "-m", "visenc", *command], check=True, stdout=subprocess.DEVNULL)
        print("Beside our run in the report:", "mlagents-learn" in (folder / "study/report.html").read_text())
    print("\n".join(line for line in log.splitlines() if "Mean Reward" in line) or log[-3000:])


def read_our_demo(official: Path) -> None:
    code = (
        "import sys; from mlagents.trainers.demo_loader import demo_to_buffer; "
        "spec, buffer = demo_to_buffer(sys.argv[1], 1); print(buffer.num_experiences, 'steps of', spec)"
    )
    with tempfile.TemporaryDirectory() as folder:
        for task in ("push_block", "track", "switches"):
            file = f"{folder}/{task}.demo"
            subprocess.run(
                [sys.executable, "-m", "visenc", "record", file, f"env=arena/{task}", "--episodes", "4"],
                check=True,
            )
            subprocess.run([official.with_name("python"), "-c", code, file], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sensors", nargs="+", choices=SENSORS, default=list(SENSORS))
    parser.add_argument("--repeats", type=int, default=3, help="with --teams, each has another seed")
    parser.add_argument("--updates", type=int, help="in each run; at least 3")
    parser.add_argument("--learn", action="store_true")
    parser.add_argument("--demo", action="store_true")
    parser.add_argument(
        "--prefix", type=Path, default=DEFAULT_PREFIX, help="where mlagents-learn is installed"
    )
    teams = parser.add_argument_group("POCA with self-play").add_argument
    teams("--teams", action="store_true")
    teams("--yaml", type=Path, help="for both trainers; by default Unity's settings for SoccerTwos")
    teams(
        "--small",
        action="store_true",
        help="settings that learn sooner: 256 units, small batches, normalised",
    )
    teams("--steps", type=int, default=204_800, help="of the learning team; replaces the YAML's max_steps")
    teams("--first-seed", type=int, default=0)
    teams("--matches", type=int, default=1000, help="that each final model plays")
    teams("--set", action="append", default=[], metavar="env.KEY=VALUE", help="change the game")
    teams("--trainers", nargs="+", choices=TRAINERS, default=TRAINERS)
    teams("--keep", type=Path, help="a new folder, in which the runs are kept")
    args = parser.parse_args()
    official = install(args.prefix.absolute())
    if args.teams:
        with tempfile.TemporaryDirectory() as scratch:
            compare_teams(official, args, (args.keep or Path(scratch)).absolute())
    elif args.learn:
        learn(official)
    elif args.demo:
        read_our_demo(official)
    else:
        compare(official, args.sensors, args.repeats, args.updates)


if __name__ == "__main__":
    main()
