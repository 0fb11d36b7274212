"""A Unity scene behind the environment interface."""

import re
import time
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from visenc.encoders.specs import SensorSpec
from visenc.errors import VisencError
from visenc.experiments.envs.controllers import Controller, OpenRun, RandomController, ZeroController
from visenc.experiments.envs.interface import (
    Actions,
    Array,
    Env,
    EnvStats,
    Sink,
    Split,
    TimeStep,
    fresh_arrays,
)
from visenc.experiments.envs.parameters import Parameter
from visenc.experiments.envs.sensor_settings import override
from visenc.experiments.envs.settings import split_name
from visenc.experiments.envs.unity.behavior import Behavior
from visenc.experiments.envs.unity.config import ALSO_HAS, NO_GRAPHICS, UnityConfig
from visenc.experiments.envs.unity.connection.channels import Statistics
from visenc.experiments.envs.unity.connection.fleet import Fleet
from visenc.experiments.envs.unity.connection.player import Output, UnityPlayer
from visenc.experiments.envs.unity.frames import FrameWatch, all_blank, explain_blank
from visenc.experiments.envs.unity.sensors import check_settings_apply
from visenc.experiments.envs.unity.success import SuccessMatcher

_PROBE_MESSAGES = 50
_MESSAGES_TO_APPEAR = 5000  # of other behaviours, before the chosen one is taken to be absent


class UnityEnv(Env):
    """A time step holds the agents of whichever players are ready; the others simulate meanwhile.

    Unity describes a behaviour only when its agents first appear, so making this starts the scene.
    """

    def __init__(self, config: UnityConfig, split: Split, seed: int, open_run: OpenRun | None = None) -> None:
        self.reward_scale = config.reward_scale
        self._config, self._seed, self._open_run = config, seed, open_run
        self._statistics, self._success = Statistics(), SuccessMatcher(config)
        self._behaviors: dict[str, Behavior] = {}
        self._controllers: dict[str, Controller] = {}
        self._watches: list[FrameWatch] = []
        self._blank: dict[str, Array] = {}  # by camera that stayed blank, its last frames
        self._was_reset = self._restart_is_due = False
        self._fleet = Fleet(config, split, seed)
        try:
            self._start()
        except BaseException:
            self.close()
            raise

    def _start(self) -> None:
        self._waiting = self._from_every_player()
        assert self.behavior is not None
        self._behavior = behavior = self._behaviors[self.behavior]
        self.spec = behavior.spec
        if not (self.spec.actions.continuous or self.spec.actions.branches):
            raise VisencError(f"'{behavior.name}' has no actions. Set them in its Behavior Parameters.")
        check_settings_apply(self._config.sensors, [s for b in self._behaviors.values() for s in b.sensors])
        self.num_agents = sum(
            len({info.id for info in output.agents[behavior.name]}) for output in self._waiting
        )
        self.agents_seen = 0
        self._cameras = [s for s in behavior.sensors if s.is_camera and self._config.check_frames]
        if self._config.renders:
            self._probe_cameras()

    def identify(self, agent: int) -> tuple[Hashable, int]:
        return self._behavior.identities[agent]

    def check_sensors(self, sensors: Sequence[SensorSpec]) -> None:
        read = {sensor.name for sensor in sensors}
        for camera in (camera.spec for camera in self._cameras if camera.spec.name in read):
            if not self._config.renders:
                raise VisencError(
                    f"This arm reads the camera '{camera.name}'. {NO_GRAPHICS} If '{camera.name}' is a grid or a "
                    f"board, add {override(camera.name, 'kind', 'grid')}"
                )
            if camera.name in self._blank:
                folder = self._fleet.folder(keep=True)
                raise VisencError(explain_blank(camera, self._blank[camera.name], _PROBE_MESSAGES, folder))

    def check_parameter(self, name: str, parameter: Parameter) -> None:
        if not name.isascii():
            raise VisencError(f"Unity takes only ASCII names, not '{name}'.")

    def set_parameters(self, parameters: Mapping[str, Parameter], restart: bool) -> None:
        self._fleet.set_parameters(parameters)
        self._restart_is_due |= restart

    def reset(self, sink: Sink) -> TimeStep:
        if self._was_reset or self._restart_is_due:
            self._restart_scene()
        timestep = self._timestep(sink)
        read = [camera for camera in self._cameras if camera.spec.name in timestep.observations]
        # A second reset is for a clip, which shows every sensor as it is, working or not.
        self._watches = [] if self._was_reset else [FrameWatch(self._behavior, camera) for camera in read]
        self._was_reset = True
        self.check_sensors([watch.camera.spec for watch in self._watches])
        return timestep

    def step(self, actions: Actions, sink: Sink) -> TimeStep:
        if self._restart_is_due:
            self._restart_scene()
            return self._timestep(sink)
        began = time.perf_counter()
        self._behavior.act(actions)
        for output in self._waiting:
            output.player.answer(output.reply)
        sent = time.perf_counter()
        self._waiting = self._next_outputs()
        received = time.perf_counter()
        timestep = self._timestep(sink)
        for watch in self._watches:
            watch.observe(self._waiting, timestep)
        self.transfer_seconds += sent - began + time.perf_counter() - received
        return timestep

    def take_stats(self) -> EnvStats:
        stats = EnvStats(self._statistics.take_metrics(), list(self._fleet.warnings))
        stats.warnings += self._success.warnings(self._statistics.names)
        stats.metrics["player_restarts"] = self._fleet.restarts
        stats.warnings += [warning for sensor in self._behavior.sensors for warning in sensor.warnings]
        for watch in self._watches:
            watch.add_to(stats)
        return stats

    def close(self) -> None:
        self._fleet.close()

    def _timestep(self, sink: Sink) -> TimeStep:
        timestep = self._behavior.timestep(self._waiting, sink, self._success)
        self.agents_seen = self._behavior.most_agents
        return timestep

    def _probe_cameras(self) -> None:
        """Where a player's first frames are blank, act at random until it shows something.

        Every arm does this, whatever it reads, so that all of them go on to meet the same worlds.
        """
        behavior, controller = self._behavior, RandomController(self.spec.actions, self._seed)
        sink = fresh_arrays([camera.spec for camera in self._cameras])
        unchecked = {(player, camera.spec.name) for player in self._fleet.players for camera in self._cameras}
        tries: Counter[UnityPlayer] = Counter()
        stepped = False
        while True:
            for output in self._waiting:
                timestep = behavior.timestep([output], sink)
                behavior.act(controller.act(timestep))
                tries[output.player] += len(timestep.agents) > 0
                gave_up = len(timestep.agents) and tries[output.player] == _PROBE_MESSAGES
                for name, frames in timestep.observations.items():
                    if (output.player, name) in unchecked and (gave_up or not all_blank(frames)):
                        unchecked.remove((output.player, name))
                        if all_blank(frames):
                            self._blank.setdefault(name, frames)
            if not any(player in self._fleet.players for player, _ in unchecked):
                break
            for output in self._waiting:
                output.player.answer(output.reply)
            self._waiting, stepped = self._next_outputs(), True
        if stepped:
            self._restart_scene()
            self._statistics, self._success = Statistics(), SuccessMatcher(self._config)

    def _restart_scene(self) -> None:
        self._restart_is_due = False
        self._fleet.reset()
        for behavior in self._behaviors.values():
            for player in self._fleet.players:
                behavior.forget(player, player)
        self._waiting = self._from_every_player()

    def _from_every_player(self) -> list[Output]:
        waiting: dict[UnityPlayer, Output] = {}
        while not all(player in waiting for player in self._fleet.players):
            waiting |= {output.player: output for output in self._next_outputs()}
        return [waiting[player] for player in self._fleet.players]

    def _next_outputs(self) -> list[Output]:
        """Those that hold agents of our behaviour. Other behaviours get their actions here."""
        messages, began = 0, None
        while True:
            outputs = self._fleet.outputs()
            while self._fleet.failed:
                player, successor = self._fleet.failed.pop(0)
                for behavior in self._behaviors.values():
                    behavior.forget(player, successor)
            for output in outputs:
                self._statistics.add(output.stats)
                self._add_behaviors(output)
            for name, behavior in self._behaviors.items():
                if name != self.behavior and any(name in output.agents for output in outputs):
                    other = self._controller(behavior)
                    behavior.act(other.act(behavior.timestep(outputs, fresh_arrays(other.sensors))))
            searching = self.behavior is None and bool(self._behaviors)
            for output in outputs:
                if self.behavior not in output.agents:
                    self._success.match(output, self.behavior or "", ())
                    output.player.answer(output.reply, progressed=searching)
            if ours := [output for output in outputs if self.behavior in output.agents]:
                return ours
            if searching:
                messages, began = messages + 1, began or time.monotonic()
                if messages > _MESSAGES_TO_APPEAR or time.monotonic() - began > self._config.timeout:
                    team = "" if self._config.team is None else f"?team={self._config.team}"
                    raise VisencError(
                        f"No agent of '{self._config.behavior or ''}{team}' asks for decisions. The scene has: "
                        f"{', '.join(self._behaviors)}. Set env.behavior, and env.team if need be."
                    )

    def _add_behaviors(self, output: Output) -> None:
        new = sorted(name for name in output.agents if name not in self._behaviors)
        for name in new:
            self._behaviors[name] = Behavior.from_output(output, name)
        if self.behavior is None and (chosen := [name for name in new if self._config.chooses(name)]):
            if len(chosen) > 1:
                raise VisencError(
                    f"The scene has several behaviours: {', '.join(chosen)}. Pick one, such as "
                    f"{self._choosing(chosen[0])}, and say what drives the rest: env.others=zeros, random "
                    "or a run folder."
                )
            self.behavior = chosen[0]

    def _controller(self, behavior: Behavior) -> Controller:
        if self.behavior is None and self._config.others is None:
            # The likelier mistake is a misspelt env.behavior, which is reported when it fails to appear.
            return RandomController(behavior.spec.actions, self._seed)
        if behavior.name not in self._controllers:
            self._controllers[behavior.name] = self._make_controller(behavior)
        return self._controllers[behavior.name]

    def _choosing(self, name: str) -> str:
        """The overrides that pick the behaviour with this full `name`."""
        short, team = split_name(name)
        has_teams = sum(split_name(other)[0] == short for other in self._behaviors) > 1
        return _pasteable(f"env.behavior={short}") + f" env.team={team}" * (has_teams and team is not None)

    def _ask_for_driver(self, name: str) -> str:
        config, advice = self._config, "env.others=zeros"
        if isinstance(config.others, dict):  # its entries stay, so that the run is still the same
            advice = _pasteable(f"+env.others.{split_name(name)[0]}=zeros")
        if self.behavior is not None and config.behavior is None and config.team is None:
            advice = f"{self._choosing(self.behavior)} {advice}"
        return (
            f"{ALSO_HAS} '{name}'. Say what drives it: repeat the command with {advice}, and a run that has begun "
            "goes on. In place of zeros, random or a run's folder can drive it."
        )

    def _make_controller(self, behavior: Behavior) -> Controller:
        """What `env.others` names for a behaviour that is not trained."""
        if (choice := self._config.driver(behavior.name)) is None:
            raise VisencError(self._ask_for_driver(behavior.name))
        if choice == "zeros":
            return ZeroController(behavior.spec.actions)
        if choice == "random":
            return RandomController(behavior.spec.actions, self._seed)
        if self._open_run is None:
            raise VisencError(
                f"env.others: a trained run cannot drive '{behavior.name}' here. Use zeros or random."
            )
        return self._open_run(choice, behavior.spec, self._seed)


def _pasteable(text: str) -> str:
    """Unity's default name is 'My Behavior'. Every shell takes double quotes."""
    return text if re.fullmatch(r"[\w.+=-]+", text) else f'"{text}"'
