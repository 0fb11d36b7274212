"""Collects what MA-POCA needs beside each agent's own rows: who acted together, and what the whole group earned.

A *group step* is one moment of one group: a row for each member. Members that decide at that moment bring their new
rows. For each other member, a copy of its latest row stands in.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from visenc.encoders.specs import SensorSpec
from visenc.experiments.envs.interface import Array, TimeStep
from visenc.experiments.inference.actor import Actor
from visenc.experiments.training.data.collector import Collector
from visenc.experiments.training.data.rollout import COMPLETE, NO_OUTCOME, NONE, OPEN

_NO_ROWS: Array = np.empty(0, np.int64)
_UNPLAYED = -(2**40)  # below it lie the groups of final rows whose episodes held no decision


class GroupCollector(Collector):
    """An agent that leaves while its group plays on keeps earning until the group's next step, and links to it."""

    def __init__(
        self, actor: Actor, rng: np.random.Generator, capacity: int, sensors: Sequence[SensorSpec]
    ) -> None:
        fields = [
            ("group", "i8", ()),  # negative for an agent that is in none, and so is a group of one
            ("group_step", "i8", ()),  # counted from 1
            ("next_step", "i8", ()),  # for an agent's last row, the group step that follows it; or 0
            ("joint_reward", "f4", ()),  # the group's reward, and every member's own
            (
                "credited",
                "f4",
                (),
            ),  # the group's part of that, which a mate may report before this agent does
            ("critic_memory", "f4", (2, actor.policy.memory_size)),  # of the value and of the baseline
        ]
        super().__init__(actor, rng, capacity, sensors, fields)
        self._left = _NO_ROWS  # the last rows of agents that have left, until their groups move on
        self._steps = 0

    def record(self, timestep: TimeStep, step: int) -> None:
        self._agents.make_room(timestep)
        latest, living = self._agents.records["row"].copy(), self._agents.records["age"] > 0
        lost = _NO_ROWS
        if timestep.lost is not None:
            lost = latest[timestep.lost[living[timestep.lost]]]
            living[timestep.lost] = False
        earning, reports = np.concatenate([latest[living], self._left]), []
        ended = cut_off = _NO_ROWS
        if endings := timestep.endings:
            played = living[endings.agents]
            reports.append((latest[endings.agents], played, endings.reward, endings.group_reward))
            ended = latest[endings.agents[played & ~endings.cut_off]]
            cut_off = latest[endings.agents[played & endings.cut_off]]
            living[endings.agents] = False
        agents = timestep.agents
        reports.append((latest[agents], living[agents], timestep.reward, timestep.group_reward))
        self._credit(earning, reports)

        before = self.rollout.size
        super().record(timestep, step)
        rows, records = self.rollout.rows, self._agents.records
        new, survivors = records["row"][agents], records["row"][: len(living)][living]
        groups = np.zeros_like(agents) if timestep.groups is None else timestep.groups
        rows["group"][new] = np.where(groups > 0, groups, -1 - agents)
        finals = np.arange(before + len(new), self.rollout.size)
        rows["group"][finals] = _UNPLAYED - finals
        rows["group"][rows["next"][cut_off]] = rows["group"][cut_off]
        living[agents] = False
        self._form_steps(new, records["row"][: len(living)][living])
        self._form_steps(finals, survivors)
        if len(ended) or len(self._left):
            self.rollout.rows["status"][ended] = OPEN
            self.complete -= len(ended)
            self._follow_leavers(np.concatenate([self._left, ended]), survivors, new, finals, lost)

    def _credit(self, earning: Array, reports: list[tuple[Array, Array, Array, Array | None]]) -> None:
        """Add each reward, once, to the `earning` rows of its group.

        A report has the agents' last rows, whether each has one, their rewards, and the group's part of those.
        """
        rows = self.rollout.rows
        names, group_of = np.unique(rows["group"][earning], return_inverse=True)
        own, shared = np.zeros(len(names)), np.zeros(len(names))
        for last, played, reward, group_reward in reports:
            last = last[played]
            group = names.searchsorted(rows["group"][last])
            part = 0 if group_reward is None else group_reward[played]
            own += np.bincount(group, reward[played] - part, len(names))
            # Every member carries the same group reward, and the last to report has the latest news of it.
            shared[group] = part - rows["credited"][last]
        rows["credited"][earning] += shared[group_of]
        rows["joint_reward"][earning] += (own + shared)[group_of]

    def _form_steps(self, numbers: Array, others: Array) -> None:
        """Make a group step of each group among these rows, with copies of its members' rows among the `others`."""
        if not len(numbers):
            return
        rows = self.rollout.rows
        names, group_of = np.unique(rows["group"][numbers], return_inverse=True)
        first, self._steps = self._steps + 1, self._steps + len(names)
        rows["group_step"][numbers] = first + group_of
        if len(others) and len(mates := others[np.isin(rows["group"][others], names)]):
            span = self.rollout.duplicate(mates)
            copies = self.rollout.rows[span]
            copies["status"], copies["age"] = NO_OUTCOME, -1
            copies["group_step"] = first + names.searchsorted(copies["group"])

    def _follow_leavers(self, left: Array, survivors: Array, new: Array, finals: Array, lost: Array) -> None:
        """Complete the rows of agents that have `left`, where their groups have now moved on or ended."""
        rows = self.rollout.rows
        groups = rows["group"][left]
        goes_on = np.isin(groups, rows["group"][survivors])
        following = np.zeros(len(left), np.int64)
        for candidates, wanted in ((new, goes_on), (finals, ~goes_on)):
            steps = dict(
                zip(*(rows[name][candidates].tolist() for name in ("group", "group_step")), strict=True)
            )
            following[wanted] = [steps.get(group, 0) for group in groups[wanted].tolist()]
        rows["next_step"][left] = following
        waiting = goes_on & (following == 0)
        unknown = ~goes_on & (following == 0) & np.isin(groups, rows["group"][lost])
        rows["status"][left[unknown]] = NO_OUTCOME
        rows["status"][done := left[~waiting & ~unknown]] = COMPLETE
        self.complete += len(done)
        self._left = left[waiting]

    def release(self, used: Array) -> None:
        """Group steps are kept whole, for as long as a row that is still to be learnt from needs them."""
        rows = self.rollout.rows[: self.rollout.size]
        rows["status"][used] = NO_OUTCOME
        unused = rows[rows["status"] != NO_OUTCOME]
        successors = rows["group_step"][unused["next"][unused["next"] != NONE]]
        needed = np.concatenate([unused["group_step"], unused["next_step"], successors])
        rows["next"][used] = NONE
        self._release(used, np.isin(rows["group_step"], needed))
        self._find_leavers()

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self._steps = int(self.rollout.rows["group_step"][: self.rollout.size].max(initial=0))
        self._find_leavers()

    def _find_leavers(self) -> None:
        records, status = self._agents.records, self.rollout.rows["status"][: self.rollout.size]
        self._left = np.setdiff1d((status == OPEN).nonzero()[0], records["row"][records["age"] > 0])


class GroupSteps:
    """The group steps of a `GroupCollector`'s rows, numbered from 0."""

    def __init__(self, rows: Array) -> None:
        self._names, self.of_row, counts = np.unique(
            rows["group_step"], return_inverse=True, return_counts=True
        )
        self.order = np.lexsort((-rows["age"], self.of_row))  # step after step, the oldest agent first
        self.place = np.empty(len(rows), np.int64)  # of each row within its step
        self.place[self.order] = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
        self.members = np.full((len(counts), counts.max()), NONE)  # [steps, most members]: row numbers
        self.members[self.of_row, self.place] = np.arange(len(rows))

    def successors(self, rows: Array) -> Array:
        """Each row's `next`. For an agent that left, that is a row of its group's next step."""
        heirs = self.members[self._names.searchsorted(rows["next_step"]).clip(max=len(self._names) - 1), 0]
        return np.where((rows["next_step"] > 0) & (rows["status"] == COMPLETE), heirs, rows["next"])
