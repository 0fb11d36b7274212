"""The stand-in player: dial the trainer, shake hands, then trade observations for actions until told to quit."""

import argparse
import itertools
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import numpy as np

from visenc.encoders.specs import SensorSpec
from visenc.experiments.envs.controllers import RandomController
from visenc.experiments.envs.interface import Actions, Array, TimeStep
from visenc.experiments.envs.unity import official
from visenc.experiments.envs.unity.official import Proto
from visenc.experiments.envs.unity.stand_in import wire
from visenc.experiments.envs.unity.stand_in.scene import Received, Record, Scene, Step

import grpc  # isort: skip  (after `official`, which quietens it)

FAULTS = {
    "exit": "exit at once with code N",
    "no-connect": "never dial",
    "no-decide": "shake hands, then send nothing",
    "quit": "say goodbye and exit with code 0 after N messages",
    "crash": "die without a word after N messages",
    "hang": "stop answering after N messages",
    "blank": "fill every frame with level N of 255",
    "stale": "redraw each camera only at every Nth decision",
    "slow": "take N milliseconds for each step",
}
_CRASH_CODE = 134
_DIAL_SECONDS = 60


def make_parser() -> argparse.ArgumentParser:
    """Unity's own arguments, and those that do not depend on the scene."""
    faults = "".join(f"\n  {name:12}{effect}" for name, effect in FAULTS.items())
    parser = argparse.ArgumentParser(
        "visenc-stand-in",
        epilog=f"faults:{faults}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    editor_port = official.UnityEnvironment.DEFAULT_EDITOR_PORT
    add("--mlagents-port", type=int, default=editor_port, help="without it, dial as the Editor does")
    add("-logFile", type=Path)
    add("-nographics", action="store_true", help="cameras turn flat grey, as Unity's are reported to")
    add("-batchmode", action="store_true")
    add("--package", choices=wire.PACKAGES, default="3.0.0", help="write messages as this package does")
    add("--uncompressed", action="store_true", help="send images as floats, not as PNG")
    add("--replay", type=int, default=0, metavar="N", help="encode N random steps once, then repeat them")
    add("--timeline", type=Path, help="append the time of every answer to this file, as one line of JSON")
    add("--fault", type=_fault, action="append", default=[], metavar="NAME[=N]")
    return parser


def _fault(text: str) -> tuple[str, int]:
    name, _, number = text.partition("=")
    if name not in FAULTS:
        raise argparse.ArgumentTypeError(f"choose from: {', '.join(FAULTS)}")
    return name, int(number or 1)


def serve(make_scene: Callable[[Received], Scene], options: argparse.Namespace) -> int:
    """Play the scene from `make_scene` until told to quit, with `make_parser`'s options. Returns the exit code."""
    with ExitStack() as stack:
        if options.logFile:
            stack.enter_context(redirect_stdout(stack.enter_context(options.logFile.open("w", buffering=1))))
        faults = dict(options.fault)
        print(f"Stand-in player {os.getpid()} on display {os.environ.get('DISPLAY')}, with faults {faults}")
        if "exit" in faults:
            return int(faults["exit"])
        if "no-connect" in faults:
            threading.Event().wait()
        settings = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 200)]
        settings += [("grpc.initial_reconnect_backoff_ms", 100)]
        channel = stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{options.mlagents_port}", settings))
        exchange = channel.unary_unary(
            f"/{official.SERVICE}/{official.METHOD}", response_deserializer=official.UnityMessage.FromString
        )
        try:
            _play(exchange, make_scene, options)
        except grpc.RpcError as error:
            print(f"Lost the trainer: {error.code().name}")
        return 0


def _play(
    exchange: Callable[..., Proto], make_scene: Callable[[Received], Scene], options: argparse.Namespace
) -> None:
    faults = dict(options.fault)
    hello = official.UnityMessage(header={"status": official.CONTINUE})
    header_only = hello.SerializeToString()
    greeting = hello.unity_output.rl_initialization_output
    greeting.communication_version = "1.0.0" if options.package == wire.LEGACY_PACKAGE else "1.5.0"
    greeting.name, greeting.package_version = "AcademySingleton", options.package
    greeting.capabilities.CopyFrom(official.UnityEnvironment._get_capabilities_proto())
    answer = exchange(hello.SerializeToString(), _DIAL_SECONDS, wait_for_ready=True)
    start = answer.unity_input.rl_initialization_input
    received = Received(start.seed, start.num_areas)
    answer = exchange(header_only)
    if "no-decide" in faults:
        threading.Event().wait()
    runner = _SceneRunner(make_scene(received), options)
    times: list[float] = []
    while answer.header.status == official.CONTINUE:
        if len(times) == faults.get("quit"):
            print("Quitting")
            exchange(official.UnityMessage(header={"status": official.CLOSE}).SerializeToString())
            break
        if len(times) == faults.get("crash"):
            print("Crashing", file=sys.stderr, flush=True)
            os._exit(_CRASH_CODE)
        if len(times) == faults.get("hang"):
            threading.Event().wait()
        if "slow" in faults:
            time.sleep(faults["slow"] / 1000)
        rl_input = answer.unity_input.rl_input
        wire.read_side_channels(rl_input.side_channel, received)
        if rl_input.command == official.RESET:
            print(f"Reset with {received}")
        answer = exchange(runner.respond(rl_input))
        times.append(time.monotonic())
    if options.timeline:
        with options.timeline.open("a") as file:
            print(json.dumps({"format_version": 1, "answered": times}), file=file)


class _SceneRunner:
    """Runs a scene and writes what it shows as requests."""

    def __init__(self, scene: Scene, options: argparse.Namespace) -> None:
        self._scene, self._options, self._faults = scene, options, dict(options.fault)
        if options.nographics:
            self._faults["blank"] = 205
        self._writers: dict[str, list[Callable[[Array], bytes]]] = {}  # by behaviour, once it is announced
        self._asking: dict[str, int] = {}
        self._drawn: dict[tuple[int, str], tuple[int, Array]] = {}
        self._replay: Iterator[bytes] | None = None

    def respond(self, rl_input: Proto) -> bytes:
        if self._replay:
            return next(self._replay)
        if rl_input.command != official.RESET:
            return self._request(self._scene.step(self._actions(rl_input.agent_actions)))
        first = self._request(self._scene.reset())
        if self._options.replay:
            self._replay = itertools.cycle([self._random_step(seed) for seed in range(self._options.replay)])
        return first

    def _random_step(self, seed: int) -> bytes:
        actions = {}
        for name, n in self._asking.items():
            controller = RandomController(self._scene.behaviors[name].actions, seed)
            actions[name] = controller.act(TimeStep(np.arange(n), {}, np.zeros(n)))
        return self._request(self._scene.step(actions))

    def _actions(self, given: Mapping[str, Proto]) -> dict[str, Actions]:
        counts = {name: len(listed.value) for name, listed in given.items() if listed.value}
        if counts != self._asking:
            raise ValueError(f"agents {self._asking} asked, but the trainer answered {counts}")
        specs, package = self._scene.behaviors, self._options.package
        return {name: wire.read_actions(given[name].value, specs[name].actions, package) for name in counts}

    def _request(self, step: Step) -> bytes:
        message = official.UnityMessage(header={"status": official.CONTINUE})
        output = message.unity_output
        output.rl_output.side_channel = wire.stats_channel(step.stats)
        self._asking = {}
        for name, records in step.records.items():
            spec = self._scene.behaviors[name]
            if records and name not in self._writers:
                package, compressed = self._options.package, not self._options.uncompressed
                self._writers[name] = [wire.observation_writer(s, package, compressed) for s in spec.sensors]
                output.rl_initialization_output.brain_parameters.append(
                    wire.brain(name, spec.actions, package)
                )
            infos = output.rl_output.agentInfos[name].value
            for record in records:
                self._write(infos.add(), record, spec.sensors, self._writers[name])
            if count := sum(not record.done for record in records):
                self._asking[name] = count
        return bytes(message.SerializeToString())

    def _write(
        self,
        info: Proto,
        record: Record,
        sensors: Sequence[SensorSpec],
        writers: list[Callable[[Array], bytes]],
    ) -> None:
        seen = record.observations
        if self._faults:
            seen = [self._with_faults(record.id, *pair) for pair in zip(sensors, seen, strict=True)]
        for write, values in zip(writers, seen, strict=True):
            info.MergeFromString(write(values))
        info.id, info.group_id = record.id, record.group_id
        info.reward, info.group_reward = record.reward, record.group_reward
        if record.done:
            info.done, info.max_step_reached = True, record.interrupted
        if len(record.forbidden):
            info.action_mask.extend(record.forbidden)

    def _with_faults(self, agent: int, spec: SensorSpec, values: Array) -> Array:
        if spec.kind == "image" and "blank" in self._faults:
            return np.full_like(values, self._faults["blank"])
        if spec.kind == "image" and "stale" in self._faults:
            uses, frame = self._drawn.get((agent, spec.name), (0, values))
            values = frame if uses % self._faults["stale"] else values
            self._drawn[agent, spec.name] = uses + 1, values
        return values
