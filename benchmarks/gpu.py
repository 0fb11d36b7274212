"""Every CUDA test, then the table of speed targets beside Stable-Baselines3 on the same card.

    python benchmarks/gpu.py                     # all of it, which is `make gpu`
    python benchmarks/gpu.py rays seeds          # some parts
    python benchmarks/gpu.py --profile simple    # the kernels that take the time
    python benchmarks/gpu.py --rehearse          # this script itself, on the CPU at small sizes

Each part has a process and a time limit of its own, so one that fails or hangs costs only its own row. The limits
add up to less than 8 minutes. The exit code is 1 if a part failed or missed its target.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import visenc

ROOT = Path(__file__).parent.parent
ENDLESS = ["trainer.num_epoch=3", "trainer.learning_rate_schedule=constant", "budget.steps=1000000000000"]
TIMED_SECONDS = 2.0
MEMORY_FACTOR = 1.5


class Speed(NamedTuple):
    overrides: str
    worlds: int
    batch_size: int
    target: int  # steps per second on one H100


CAMERA = "arm=camera env.camera.height=64 env.camera.width=64 encoder="
SPEEDS = {
    "nature_cnn": Speed(CAMERA + "nature_cnn", 2048, 8192, 600_000),
    "simple": Speed(CAMERA + "simple", 2048, 8192, 1_000_000),
    "impala": Speed(CAMERA + "impala", 1024, 2048, 100_000),
    "rays": Speed("arm=rays", 16384, 32768, 10_000_000),
}
LEARNING_STEPS = {"simple": 5_000_000, "rays": 30_000_000}


def machine(rehearse: bool) -> list[str]:
    """On a GPU, `execution=auto` has to find the engine by itself."""
    return ["device=cpu", "execution=resident"] if rehearse else ["device=cuda"]


def sized(name: str, rehearse: bool) -> list[str]:
    speed = SPEEDS[name]
    worlds, batch = (4, 16) if rehearse else (speed.worlds, speed.batch_size)
    sizes = f"env.num_worlds={worlds} trainer.buffer_size={16 * worlds} trainer.batch_size={batch}"
    return [*speed.overrides.split(), *sizes.split(), *machine(rehearse)]


def started(name: str, rehearse: bool) -> Any:
    from visenc.experiments.envs.make import make_env
    from visenc.experiments.training.runners.make import make_runner
    from visenc.experiments.training.setup import prepare

    config = visenc.compose([*ENDLESS, *sized(name, rehearse)])
    env = make_env(config.env, "train", 0)
    runner = make_runner(prepare(config, env), env)
    runner.start()
    return runner


def speed(name: str, rehearse: bool) -> tuple[bool, str]:
    import torch

    from visenc.experiments.runs import checkpoint

    runner, kept = started(name, rehearse), []

    def iterate() -> int:
        runner.iterate()
        kept[:] = [checkpoint.snapshot(runner.state())]  # as a run does after every update
        return torch.cuda.memory_reserved()

    early = max(iterate() for _ in range(3))
    steps, began, late = runner.spent.steps, time.perf_counter(), early
    while (seconds := time.perf_counter() - began) < TIMED_SECONDS:
        late = iterate()
    rate, spent, setup = (runner.spent.steps - steps) / seconds, runner.spent, runner.setup
    shares = (
        part / spent.seconds for part in (spent.simulate_seconds, spent.act_seconds, spent.update_seconds)
    )
    text = (
        f"{rate:,.0f} steps/s (target {SPEEDS[name].target:,}) through {setup.backend.description}; "
        "simulate {:.0%}, act {:.0%}, update {:.0%}; ".format(*shares)
        + f"{early / 1e6:,.0f} MB on the device, later {late / 1e6:,.0f}, forecast {setup.memory_bytes / 1e6:,.0f}"
    )
    as_forecast = 1 / MEMORY_FACTOR <= late / setup.memory_bytes <= MEMORY_FACTOR
    met = rate >= SPEEDS[name].target and late <= 1.02 * early and as_forecast
    return met, "; ".join([text, *setup.backend.warnings])


def peer(name: str, rehearse: bool) -> tuple[bool, str]:
    from against_sb3 import time_sb3

    config = visenc.compose([*ENDLESS, *sized(name, rehearse)])
    return True, f"{config.trainer.buffer_size / time_sb3(config, 1)['seconds']:,.0f} steps/s"


def learning(name: str, rehearse: bool) -> tuple[bool, str]:
    steps = 256 if rehearse else LEARNING_STEPS[name]
    result = visenc.train([*sized(name, rehearse), f"budget.steps={steps}", "clip=false"], quiet=True)
    success = result["eval"]["success_rate"]
    seconds = result["train_seconds"]
    return success >= 0.9, f"{success:.0%} success (target 90%) after {steps:,} steps in {seconds:.1f} s"


def seeds(_: str, rehearse: bool) -> tuple[bool, str]:
    """By the wall clock from the first update to the last, so that the host's record keeping counts too."""
    from visenc.experiments.runs.watchers import Watcher
    from visenc.experiments.training.run import Job, run_seeds

    class Stopwatch(Watcher):
        def __init__(self) -> None:
            self.times: list[float] = []

        def updated(self, metrics: Any) -> None:
            if metrics["progress"] < 1:  # the last update comes with a checkpoint
                self.times.append(time.perf_counter())

    config = visenc.compose(
        ["arm=camera", "clip=false", *machine(rehearse), *["budget.steps=8192"] * rehearse]
    )
    seconds = []
    for count in (1, 10):
        watch = Stopwatch()
        configs = (config.model_copy(update={"seed": s, "run_dir": f"{count}/{s}"}) for s in range(count))
        for outcome in run_seeds([Job(config, [watch]) for config in configs]):
            if isinstance(outcome, Exception):
                raise outcome
        seconds.append(watch.times[-1] - watch.times[count - 1])
    one, ten = seconds
    return (
        ten <= 2 * one,
        f"10 seeds take {ten / one:.1f} times as long as one (target 2): {ten:.2f} s, {one:.2f} s",
    )


def quickstart(_: str, rehearse: bool) -> tuple[bool, str]:
    """The parts before it have filled the kernels' caches."""
    command = [sys.executable, "-m", "visenc", "compare", *machine(rehearse), "study_dir=study"]
    began = time.perf_counter()
    subprocess.run([*command, *["budget.steps=2048"] * rehearse], check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - began
    success = visenc.load_study("study").groupby("arm")["success_rate"].mean()
    text = f"{seconds:.0f} s (target 30); success: rays {success['rays']:.0%}, camera {success['camera']:.0%}"
    return seconds < 30 and min(success["rays"], success["camera"]) >= 0.9, text


def tests(_: str, rehearse: bool) -> tuple[bool, str]:
    workers = ["-n", str(min(psutil.cpu_count(), 8))] * (importlib.util.find_spec("xdist") is not None)
    chosen = ["-k", "cuda and not barracuda"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *chosen, *workers * (not rehearse)]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    print(done.stdout * bool(done.returncode), file=sys.stderr)
    return not done.returncode, done.stdout.splitlines()[-1]


class Part(NamedTuple):
    measure: Callable[[str, bool], tuple[bool, str]]
    argument: str
    limit: int  # seconds


PARTS = {
    "tests": Part(tests, "", 130),
    **{name: Part(speed, name, 28) for name in SPEEDS},
    "seeds": Part(seeds, "", 35),
    "quickstart": Part(quickstart, "", 55),
    **{f"{name}-learns": Part(learning, name, 28) for name in LEARNING_STEPS},
    **{f"{name}-sb3": Part(peer, name, 21) for name in SPEEDS},
}


def in_a_process(name: str, rehearse: bool) -> tuple[str, str]:
    command = [sys.executable, Path(__file__).absolute(), "--here", name, *["--rehearse"] * rehearse]
    limit = None if rehearse else PARTS[name].limit
    with (
        tempfile.TemporaryDirectory() as folder,
        psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process,
    ):
        try:
            output, _ = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            for started_here in [*process.children(recursive=True), process]:
                with suppress(psutil.Error):
                    started_here.kill()
            return "FAILED", f"not done in {limit} s; `--here {name}` has no limit"
    if process.returncode:
        return "FAILED", f"exit code {process.returncode}; its error is above"
    met, text = json.loads(output.splitlines()[-1])
    return "ok" if met else "MISSED", text


def profile(name: str, rehearse: bool) -> None:
    import torch

    runner = started(name, rehearse)
    runner.iterate()
    with torch.profiler.profile() as profiler:
        runner.iterate()
    order = "self_cpu_time_total" if rehearse else "self_device_time_total"
    print(profiler.key_averages().table(sort_by=order, row_limit=25, max_name_column_width=90))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"of: {', '.join(PARTS)}")
    parser.add_argument("--profile", choices=SPEEDS)
    parser.add_argument(
        "--here", choices=PARTS, help="one part in this process and folder, with no time limit"
    )
    parser.add_argument(
        "--rehearse", action="store_true", help="its figures mean nothing, and no target counts"
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    if args.here:
        measure, argument, _ = PARTS[args.here]
        print(json.dumps(measure(argument, args.rehearse), default=bool))
        return 0
    import torch

    if not (args.rehearse or torch.cuda.is_available()):
        sys.exit("torch finds no CUDA device.")
    if args.profile:
        profile(args.profile, args.rehearse)
        return 0
    print(
        "CPU" if args.rehearse else torch.cuda.get_device_name(),
        f"with torch {torch.__version__}",
        flush=True,
    )
    verdicts = set()
    for name in args.parts or PARTS:
        verdict, text = in_a_process(name, args.rehearse)
        print(f"{name:15} {verdict:7} {text}", flush=True)
        verdicts.add(verdict)
    return int("FAILED" in verdicts or ("MISSED" in verdicts and not args.rehearse))


if __name__ == "__main__":
    sys.exit(main())
