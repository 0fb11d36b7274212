"""One Unity player, a build or the Editor, from its handshake on. Nothing here waits for it."""

import atexit
import time
import warnings
from enum import Enum
from typing import Any, NamedTuple

from visenc.errors import VisencError
from visenc.experiments.envs.unity import official
from visenc.experiments.envs.unity.config import UnityConfig
from visenc.experiments.envs.unity.connection.channels import Channels, Stats
from visenc.experiments.envs.unity.connection.link import Inbox, Link
from visenc.experiments.envs.unity.connection.process import Process
from visenc.experiments.envs.unity.official import Proto

_LONGEST_TICK = 1.0  # seconds; a longer gap between two checks was ours, or the machine slept
_EXIT_SECONDS = 2.0


class Output(NamedTuple):
    """One message of a running scene. Its player waits until `reply` is sent."""

    player: "UnityPlayer"
    agents: dict[str, Proto]  # by behaviour, the records of those that have any
    stats: Stats
    reply: Proto


class _Stage(Enum):
    """How far a player got, as what to say if it gets no further."""

    LAUNCHED = (
        "never connected within {seconds:g} s. Check that the scene has an Agent, that the game reaches it "
        "without input, and that it was built with the ML-Agents package; raise env.timeout_wait if it loads slowly"
    )
    CONNECTED = (
        "connected, but no agent asked for a decision within {seconds:g} s. Give the agent a Decision Requester, "
        "and set its Behavior Type to Default"
    )
    RUNNING = "hung: it asked for no decision for {seconds:g} s. Raise env.timeout_wait if it is only slow"


class _Handshake(official.UnityEnvironment):  # type: ignore[misc]
    """ML-Agents' own handshake, version check and side channels, on a first message that has arrived already.

    It is its own communicator. We do not call its `step`, which blocks and decodes one image layout only.
    """

    def __init__(self, link: Link, greeting: Proto, channels: Channels, seed: int, num_areas: int) -> None:
        self._link, self._greeting = link, greeting
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of distutils
                super().__init__(seed=seed, side_channels=list(channels.all), num_areas=num_areas)
        finally:
            atexit.unregister(self._close)

    def _get_communicator(self, *_: object) -> "_Handshake":
        return self

    def initialize(self, inputs: Proto, _: object) -> Proto:
        self._link.answer(official.UnityMessage(unity_input=inputs))
        return self._greeting

    def _close(self, timeout: object = None) -> None:
        """The player owns the link."""

    def reset_message(self) -> Proto:
        return official.UnityMessage(unity_input=self._generate_reset_input())


class UnityPlayer:
    """The protocol's state for one player, for which it listens on `port`. Its messages arrive in `inbox`."""

    process: Process | None = None  # None for the Editor
    index = 0  # its place in the fleet, which a successor takes over

    def __init__(self, config: UnityConfig, seed: int, port: int, inbox: Inbox) -> None:
        self.config, self.seed, self.inbox = config, seed, inbox
        self.package_version = ""
        self.brains: dict[str, Proto] = {}
        self._channels = Channels()
        self._handshake: _Handshake | None = None
        self._stage = _Stage.LAUNCHED
        self._awaits_answer = self._has_quit = False
        self._reset_is_due = True
        self._waited, self._checked = 0.0, time.monotonic()
        self.link = Link(config.host, port, inbox, self)

    @property
    def has_run(self) -> bool:
        """Whether its scene has sent a step."""
        return self._stage is _Stage.RUNNING

    def receive(self, message: Proto) -> Output | None:
        """Handle one of its messages. None for a handshake, a reset or a goodbye, which need no actions."""
        self._awaits_answer = True
        if message.header.status != official.CONTINUE:
            self._has_quit = True
            return None
        output = message.unity_output
        for brain in output.rl_initialization_output.brain_parameters:
            self.brains[brain.brain_name] = brain
        if self._handshake is None:
            self._greet(output)
            return None
        if self._reset_is_due:
            self.reset()
            return None
        self._stage = _Stage.RUNNING
        stats = self._channels.receive(output.rl_output.side_channel)
        agents = {name: infos.value for name, infos in output.rl_output.agentInfos.items() if infos.value}
        reply = official.UnityMessage()
        reply.unity_input.rl_input.SetInParent()
        return Output(self, agents, stats, reply)

    def answer(self, reply: Proto, progressed: bool = True) -> None:
        """Send `reply`, with any queued parameters. The timeout starts anew only if the scene has `progressed`."""
        self._awaits_answer = False
        if progressed:
            self._waited, self._checked = 0.0, time.monotonic()
        if outgoing := self._channels.take_outgoing():
            reply.unity_input.rl_input.side_channel = outgoing
        self.link.answer(reply)

    def reconfigure(self, config: UnityConfig) -> None:
        """Adopt `config`. Parameters that have changed are sent with the next answer."""
        changed = {
            name: new for name, new in config.parameters.items() if self.config.parameters.get(name) != new
        }
        self._channels.send_parameters(changed, self.seed)
        self.config = config

    def reset(self) -> None:
        """Reset the scene now, or in answer to the message that is on its way."""
        self._reset_is_due = not self._awaits_answer
        if self._awaits_answer and self._handshake is not None:
            self._channels.configure(self.config, self.seed)
            self.answer(self._handshake.reset_message())

    def failure(self) -> str | None:
        """What is wrong with it, if anything, as the rest of a sentence. Call often: this runs its timeout."""
        now = time.monotonic()
        self._waited += min(now - self._checked, _LONGEST_TICK)
        self._checked = now
        if self._has_quit:
            self.link.close()
        if self.process and (status := self.process.exit_status(_EXIT_SECONDS * self._has_quit)):
            return f"ended with {status}" + " before it connected" * (self._stage is _Stage.LAUNCHED)
        if self._has_quit:
            return "closed the connection" if self.process else "left Play mode"
        if not self._awaits_answer and self._waited > self.config.timeout:
            if self.process is None and self._stage is _Stage.LAUNCHED:
                return (
                    f"did not enter Play mode within {self.config.timeout:g} s. For a build, set env.path. If it did, "
                    "and http_proxy is set, add localhost to no_proxy before you start Unity Hub and the Editor"
                )
            return self._stage.value.format(seconds=self.config.timeout)
        return None

    def _greet(self, output: Any) -> None:
        if self.process:
            self.process.note_descendants()
        versions = output.rl_initialization_output
        self.package_version = versions.package_version
        try:
            self._handshake = _Handshake(self.link, output, self._channels, self.seed, self.config.num_areas)
        except (official.UnityException, ValueError, AttributeError):
            raise VisencError(
                f"The scene speaks version '{versions.communication_version}' of the ML-Agents protocol, and "
                f"visenc {official.UnityEnvironment.API_VERSION}. Build it with com.unity.ml-agents 1.0 or later."
            ) from None
        self._stage, self._awaits_answer, self._waited = _Stage.CONNECTED, False, 0.0
