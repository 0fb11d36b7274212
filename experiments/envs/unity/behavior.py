"""One behaviour's agents: from their records to a time step, and from actions back to the wire."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from operator import attrgetter

import numpy as np

from visenc.encoders.specs import ActionSpec
from visenc.errors import VisencError
from visenc.experiments.envs.interface import Actions, Array, Endings, EnvSpec, Observations, Sink, TimeStep
from visenc.experiments.envs.sensor_settings import SensorConfig
from visenc.experiments.envs.unity import official
from visenc.experiments.envs.unity.connection.player import Output
from visenc.experiments.envs.unity.official import Proto
from visenc.experiments.envs.unity.sensors import read_sensors
from visenc.experiments.envs.unity.success import SuccessMatcher

_LEGACY_CONTINUOUS = 1
_GROUP_REWARD, _GROUP_ID = attrgetter("group_reward"), attrgetter("group_id")
_PLAYER_SHIFT = 32  # each player numbers its groups by itself, with 32 bits


def _action_spec(brain: Proto) -> ActionSpec:
    spec, legacy = brain.action_spec, tuple(brain.vector_action_size_deprecated)
    if spec.num_continuous_actions or spec.num_discrete_actions:
        return ActionSpec(spec.num_continuous_actions, tuple(spec.discrete_branch_sizes))
    if brain.vector_action_space_type_deprecated == _LEGACY_CONTINUOUS:
        return ActionSpec(continuous=sum(legacy[:1]))
    return ActionSpec(branches=legacy)


@lru_cache(maxsize=4096)
def _encoded(continuous: tuple[float, ...], discrete: tuple[int, ...]) -> bytes:
    """A list of one action. Lists are joined by joining their bytes, and discrete actions recur."""
    listed = official.ActionList()
    listed.value.add(
        continuous_actions=continuous,
        discrete_actions=discrete,
        vector_actions_deprecated=continuous + discrete,
    )
    return bytes(listed.SerializeToString())


class _AgentIndices:
    """Unity's ids are unique only within a player, and grow without bound. Ours are small and are reused."""

    def __init__(self) -> None:
        self.playing: dict[int, int] = {}
        self.vacant: dict[Hashable, int] = {}  # by the id that had it last, which gets it back if it returns


class Behavior:
    """The agents that share a behaviour name, across all players. `brain` is Unity's BrainParametersProto."""

    def __init__(
        self, brain: Proto, first: Proto, package_version: str, settings: Mapping[str, SensorConfig]
    ) -> None:
        """`first` is the record of any of its agents."""
        self.name: str = brain.brain_name
        self.sensors = read_sensors(first.observations, package_version, settings)
        self.spec = EnvSpec(tuple(sensor.spec for sensor in self.sensors), _action_spec(brain))
        self.identities: dict[int, tuple[Hashable, int]] = {}  # by index: who has it, and that agent's group
        self.has_groups = self._has_group_rewards = False  # so far
        self._count = 0  # of indices given out: the most agents that have played at once
        self._by_name = {sensor.spec.name: sensor for sensor in self.sensors}
        self._indices: dict[Hashable, _AgentIndices] = {}
        self._lost: list[int] = []
        self._asking: list[tuple[Output, int]] = []

    @classmethod
    def from_outputs(cls, outputs: Sequence[Output], name: str) -> "Behavior":
        """The behaviour `name`, from the first messages that hold agents of it."""
        player, first = outputs[0].player, outputs[0].agents[name][0]
        if name not in player.brains:
            raise VisencError(f"Unity sent agents of '{name}' without saying what their actions are.")
        behavior = cls(player.brains[name], first, player.package_version, player.config.sensors)
        behavior.has_groups = any(info.group_id for output in outputs for info in output.agents[name])
        return behavior

    @property
    def has_lost(self) -> bool:
        """Whether the next time step has lost agents to report."""
        return bool(self._lost)

    @property
    def most_agents(self) -> int:
        """How many have played at once in one player."""
        return max((len(each.playing) + len(each.vacant) for each in self._indices.values()), default=0)

    def forget(self, player: Hashable, successor: Hashable) -> None:
        """Mark `player`'s episodes as lost, since it was reset or replaced. `successor` takes over its indices."""
        indices = self._indices[successor] = self._indices.pop(player, _AgentIndices())
        self._lost += indices.playing.values()
        indices.vacant |= indices.playing.items()
        indices.playing = {}

    def timestep(
        self, outputs: Sequence[Output], sink: Sink, matcher: SuccessMatcher | None = None
    ) -> TimeStep:
        """Join the players' messages into one time step. Without a `matcher`, success is NaN."""
        deciding: list[Proto] = []
        ended: list[Proto] = []
        agents: list[int] = []
        ended_agents: list[int] = []
        successes: list[float] = []
        beginning: list[int] = []  # the rows of the agents whose episodes begin
        self._asking = []
        for output in outputs:
            indices = self._indices.setdefault(output.player, _AgentIndices())
            infos = list(output.agents.get(self.name, ()))
            asking = [info for info in infos if not info.done]
            if len(asking) < len(infos) or output.stats:
                done = [info for info in infos if info.done]
                scores = matcher.match(output, self.name, done) if matcher else [np.nan] * len(done)
                for info, success in zip(done, scores, strict=True):
                    if info.id in indices.playing:  # otherwise that episode held no decision
                        indices.vacant[info.id] = indices.playing.pop(info.id)
                        ended_agents.append(indices.vacant[info.id])
                        ended.append(info)
                        successes.append(success)
            numbers, new = self._index(asking, indices)
            beginning += [len(agents) + row for row in new]
            agents += numbers
            deciding += asking
            self._asking.append((output, len(asking)))
        self._has_group_rewards = self._has_group_rewards or any(map(_GROUP_REWARD, ended + deciding))

        observations = sink(len(deciding))
        self.decode(deciding, observations)
        endings = self._endings(ended, ended_agents, successes, observations) if ended else None
        lost, self._lost = np.array(self._lost, np.int64) if self._lost else None, []
        reward, group_reward = self._rewards(deciding)
        if beginning:  # a first record closes no step, so ML-Agents discards its rewards too
            reward[beginning] = 0
            if group_reward is not None:
                group_reward[beginning] = 0
        return TimeStep(
            np.array(agents, np.int64),
            observations,
            reward,
            self.allowed(deciding),
            endings,
            lost,
            group_reward,
            self._groups(deciding),
        )

    def act(self, actions: Actions) -> None:
        """Write `actions` into the replies of the last time step. Unity matches them to agents by position."""
        encoded = map(
            _encoded, map(tuple, actions.continuous.tolist()), map(tuple, actions.discrete.tolist())
        )
        for output, count in self._asking:
            if count:
                listed = output.reply.unity_input.rl_input.agent_actions[self.name]
                listed.ParseFromString(b"".join(islice(encoded, count)))

    def decode(self, infos: Sequence[Proto], out: Mapping[str, Array]) -> None:
        """Decode the agents' records into `out`, [len(infos), ...] by sensor. Other sensors are skipped."""
        records = [info.observations for info in infos] if out else []
        if set(map(len, records)) - {len(self.sensors)}:
            raise VisencError(
                f"The agents of '{self.name}' differ in their number of sensors. Give all the same."
            )
        for name, values in out.items():
            sensor = self._by_name[name]
            sensor.decode([record[sensor.index] for record in records], values)

    def allowed(self, infos: Sequence[Proto]) -> Array | None:
        """bool [len(infos), choices], or None if all is allowed. Unity's masks, if sent, mark what is forbidden."""
        allowed = None
        for row, info in enumerate(infos):
            if (sent := info.action_mask) and True in (mask := sent[:]):
                if len(mask) != self.spec.actions.choices:
                    raise VisencError(
                        f"An agent of '{self.name}' masks {len(mask)} actions, but has {self.spec.actions.choices}."
                    )
                if allowed is None:
                    allowed = np.ones((len(infos), len(mask)), bool)
                allowed[row] = np.logical_not(mask)
        return allowed

    def _rewards(self, infos: list[Proto]) -> tuple[Array, Array | None]:
        """Own plus group reward, which is what ML-Agents' PPO and SAC learn from, and the group's part."""
        own = np.array([info.reward for info in infos], np.float32)
        if not self._has_group_rewards:
            return own, None
        group = np.array([info.group_reward for info in infos], np.float32)
        return own + group, group

    def _groups(self, infos: list[Proto]) -> Array | None:
        """Read at every decision, since a scene may put an agent in a group at any time."""
        self.has_groups = self.has_groups or any(map(_GROUP_ID, infos))
        if not self.has_groups:
            return None
        ids = np.fromiter(map(_GROUP_ID, infos), np.int64, len(infos))
        start = 0
        for output, count in self._asking:
            if output.player.index:
                own = ids[start : start + count]
                own[own > 0] += output.player.index << _PLAYER_SHIFT
            start += count
        return ids

    def _index(self, infos: list[Proto], indices: _AgentIndices) -> tuple[list[int], list[int]]:
        """The agents' indices, and the positions in `infos` of those that were not playing."""
        ids = [info.id for info in infos]
        playing, vacant, distinct = indices.playing, indices.vacant, set(ids)
        if len(distinct) < len(ids):
            raise VisencError(f"An agent of '{self.name}' asked for two decisions in one step.")
        new = [] if playing.keys() >= distinct else [row for row, id_ in enumerate(ids) if id_ not in playing]
        for row in sorted(new, key=lambda row: ids[row] not in vacant):
            id_ = ids[row]
            if not vacant:
                vacant[id_], self._count = self._count, self._count + 1
            playing[id_] = vacant.pop(id_ if id_ in vacant else next(iter(vacant)))
            self.identities[playing[id_]] = (indices, id_), infos[row].group_id
        return [playing[id_] for id_ in ids], new

    def _endings(
        self, infos: list[Proto], agents: list[int], successes: list[float], read: Observations
    ) -> Endings:
        interrupted = [info for info in infos if info.max_step_reached]
        shapes = {name: ((len(interrupted), *like.shape[1:]), like.dtype) for name, like in read.items()}
        final = {name: np.zeros(*shape) for name, shape in shapes.items() if interrupted}
        self.decode(interrupted, final)
        reward, group_reward = self._rewards(infos)
        return Endings(
            np.array(agents, np.int64),
            reward,
            np.array([info.max_step_reached for info in infos], bool),
            np.array(successes, np.float32),
            final,
            group_reward,
        )
