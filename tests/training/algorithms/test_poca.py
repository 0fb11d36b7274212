import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import layer_norm, silu

import visenc
from run_support import record, stopped
from support import TINY, ScriptedEnv, composed, first_gradient, irregular, runner_for, tiny, trained_on
from visenc.experiments.training.algorithms.group_critic import Sets
from visenc.experiments.training.algorithms.poca import baseline_error
from visenc.experiments.training.data.groups import GroupSteps
from visenc.experiments.training.data.rollout import COMPLETE
from visenc.experiments.training.run import run

POCA = (*TINY, "trainer=poca", "execution=eager", "trainer.precision=float32")
HALVES = ("trainer.gamma=0.5", "trainer.lambd=0.5")


class Grouped(ScriptedEnv):
    """A script's entries may also have `shared` {agent: group reward}, which is added to that agent's reward."""

    has_groups = True

    def __init__(self, script, group_of=lambda agent: 1):
        super().__init__(map(self._note, script))
        self.group_of = group_of

    def _note(self, entry):
        self.shared = entry.get("shared", {})
        return entry

    def reset(self, sink):
        timestep = super().reset(sink)

        def with_shared(part, earns):
            shared = np.array([self.shared.get(agent, 0) * earns(agent) for agent in part.agents], np.float32)
            return part._replace(reward=part.reward + shared, group_reward=shared)

        ended = timestep.endings.agents if timestep.endings else ()
        timestep = with_shared(timestep, lambda agent: agent not in ended)
        endings = timestep.endings and with_shared(timestep.endings, lambda _: True)
        groups = np.array([self.group_of(agent) for agent in timestep.agents], np.int64)
        return timestep._replace(endings=endings, groups=groups)


def estimated(script, steps, *overrides, **env):
    """The columns of POCA's samples by observation, where the value is the sum of the members' observations and the
    baseline is the agent's own."""
    runner = runner_for(composed(*POCA, *HALVES, *overrides), Grouped(script, **env))
    used, _ = runner.collect(steps)
    rollout, poca = runner.learner.collector.rollout, runner.learner.trainer
    seen, poca._steps = (
        rollout.observations["x"][: rollout.size, 0].numpy(),
        GroupSteps(rollout.rows[: rollout.size]),
    )
    sums = np.bincount(poca._steps.of_row, seen)[poca._steps.of_row].astype(np.float32)
    poca._values_and_baselines = lambda: (sums, seen)
    columns = poca._estimate(rollout, rollout.rows[: rollout.size], used)
    return {
        name: dict(zip(seen[used].tolist(), column.tolist(), strict=True)) for name, column in columns.items()
    }


def test_targets_and_advantages_match_numbers_worked_by_hand():
    script = [
        {"decide": {0: (1, 0), 1: (2, 0)}},
        {"decide": {0: (3, 1), 1: (4, 2)}, "shared": {0: 4, 1: 4}},  # r = 1 + 2 + 4
        {"end": {0: (0, None), 1: (8, None)}, "shared": {0: 2, 1: 2}},  # r = 10, and nothing follows
    ]
    columns = estimated(script, 4)
    first = 7 + 0.5 * (0.5 * (3 + 4) + 0.5 * 10)
    assert columns["target"] == {1: first, 2: first, 3: 10, 4: 10}
    assert columns["advantage"] == {1: first - 1, 2: first - 2, 3: 7, 4: 6}


@pytest.mark.parametrize("in_its_own_message", [False, True])
def test_an_agent_that_leaves_shares_in_all_that_its_group_earns_later(in_its_own_message):
    leaving, going_on = {"end": {0: (-1, None)}}, {"decide": {1: (4, 3)}, "shared": {1: 2}}  # r = -1 + 3 + 2
    middle = [leaving, going_on] if in_its_own_message else [leaving | going_on]
    script = [{"decide": {0: (1, 0), 1: (2, 0)}}, *middle, {"end": {1: (0, None)}, "shared": {1: 16}}]
    first = 4 + 0.5 * (0.5 * 4 + 0.5 * 16)
    assert estimated(script, 3)["target"] == {1: first, 2: first, 4: 16}


def test_a_time_limit_bootstraps_from_the_groups_last_observations_and_not_from_its_next_episode():
    script = [
        {"decide": {0: (1, 0), 1: (2, 0), 2: (3, 0)}},
        {"end": {0: (1, 10), 1: (0, 20), 2: (0, None)}, "decide": {0: (100, 0), 1: (200, 0), 2: (300, 0)}},
    ]
    assert estimated(script, 3)["target"] == dict.fromkeys([1, 2, 3], 1 + 0.5 * 30)


def test_a_newcomer_counts_from_its_first_decision_and_other_groups_never():
    script = [
        {"decide": {0: (1, 0), 2: (64, 0), 3: (128, 0)}},
        {"decide": {0: (2, 1), 1: (4, 1000)}, "end": {2: (32, None), 3: (16, None)}},
    ]
    columns = estimated(script, 3, group_of={0: 5, 1: 5, 2: 0, 3: 0}.get)
    assert columns["target"] == {1: 1 + 0.5 * (2 + 4), 64: 32, 128: 16}


def test_mates_that_decide_in_turns_count_each_reward_once():
    script = [
        {"decide": {0: (1, 0)}},
        {"decide": {1: (2, 0)}},
        {"decide": {0: (4, 1)}, "shared": {0: 10}},
        {"decide": {1: (8, 2)}, "shared": {1: 10 + 20}},
        {"end": {0: (0, None), 1: (0, None)}, "shared": {0: 20 + 40, 1: 40}},
    ]
    target = estimated(script, 4, "trainer.lambd=0")["target"]
    assert target == {1: 11 + 0.5 * (4 + 2), 2: 33 + 0.5 * (8 + 4), 4: 62, 8: 40}


def test_nothing_is_learnt_from_a_leaver_whose_group_was_lost():
    script = [
        {"decide": {0: (1, 0), 1: (2, 0)}},
        {"end": {0: (5, None)}},
        {"lost": [1], "decide": {0: (3, 0)}},
        {"end": {0: (7, None)}},
    ]
    assert estimated(script, 1)["target"] == {3: 7}


def by_the_definition(critic, observed, actions, own):
    """One set of members, one at a time. With `own` None it is the value, and otherwise that member's baseline."""
    tokens = []
    for member, (x, action) in enumerate(zip(observed, actions, strict=True)):
        token = critic.fusion({"x": x[None]}, 1)[0]
        if own not in (None, member):
            token = silu(critic.with_action[0](torch.cat([token, action])))
        tokens.append(layer_norm(token, [16]))
    results = []
    for token in tokens:
        heads = []
        for head in (slice(first, first + 4) for first in range(0, 16, 4)):
            scores = torch.stack([critic.query(token)[head] @ critic.key(other)[head] for other in tokens])
            shares = (scores / math.sqrt(16)).softmax(0)
            heads.append(
                sum(share * critic.value(other)[head] for share, other in zip(shares, tokens, strict=True))
            )
        results.append(layer_norm(critic.merge(torch.cat(heads)) + token, [16]))
    hidden = critic.body.layers(sum(results) / len(results))
    return critic.output(torch.cat([hidden, torch.tensor([2 * len(tokens) / 3 - 1])])).item()


@pytest.mark.parametrize("sizes", [(3, 1, 2), (2, 2)])
def test_values_and_baselines_are_those_of_the_definition(sizes):
    critic = runner_for(composed(*POCA), Grouped(irregular(0))).learner.trainer.critic
    generator, count = torch.Generator().manual_seed(0), sum(sizes)
    for weights in critic.parameters():
        weights.data.normal_(0, 0.5, generator=generator)
    critic.most_members.fill_(3)
    rows = np.zeros(count, [("group_step", "i8"), ("age", "i8")])
    rows["group_step"] = np.random.default_rng(0).permutation(np.repeat(range(len(sizes)), sizes))
    observed, actions = (torch.randn(count, width, generator=generator) for width in (1, 3))
    sets = Sets.of(np.arange(count), GroupSteps(rows), torch.device("cpu"))
    pooled = critic.pool({"x": observed[sets.members]}, actions[sets.members], sets)
    values, baselines = critic(pooled, sets.step, torch.zeros(0), None)
    for row in range(count):
        group = (rows["group_step"] == rows["group_step"][row]).nonzero()[0].tolist()
        wanted = [
            by_the_definition(critic, observed[group], actions[group], own)
            for own in (None, group.index(row))
        ]
        assert [values[row].item(), baselines[row].item()] == pytest.approx(wanted, abs=1e-4)


def test_the_baseline_gains_nothing_by_moving_past_epsilon():
    baseline, old, target = torch.tensor([[0.9, 0.1, -0.5], [0.0] * 3, [1.0] * 3])
    assert baseline_error(baseline, old, target, 0.2).tolist() == pytest.approx([0.64, 0.81, 2.25])


@settings(max_examples=20)
@given(st.integers(0, 1000), st.integers(1, 12), st.integers(1, 30))
def test_group_steps_stay_whole_across_updates_and_nothing_piles_up(seed, agents, steps):
    runner = runner_for(composed(*POCA), Grouped(irregular(seed, agents), lambda agent: agent // 3))
    collector, sizes, seen = runner.learner.collector, {}, []
    for _ in range(8):
        used, _ = runner.collect(steps)
        rows = collector.rollout.rows[: collector.rollout.size]
        assert (len(used), collector.complete) == (steps, (rows["status"] == COMPLETE).sum())
        onward = GroupSteps(rows).successors(rows)[used]
        wanted = np.where(
            rows["next"][used] >= 0, rows["group_step"][rows["next"][used]], rows["next_step"][used]
        )
        np.testing.assert_array_equal(np.where(onward >= 0, rows["group_step"][onward], 0), wanted)
        for step, size in zip(*np.unique(rows["group_step"], return_counts=True), strict=True):
            if step in rows["group_step"][used] or step in wanted:
                assert sizes.setdefault(step, size) == size <= 3
        seen += collector.rollout.observations["x"][used, 0].tolist()
        collector.release(used)
        assert collector.rollout.size <= 15 * agents
    assert len(set(seen)) == len(seen)


@pytest.mark.parametrize("memory", ["null", "lstm", "gru"])
def test_learning_starts_from_the_estimates_that_gave_the_targets(memory):
    frozen = (
        "trainer.learning_rate=0",
        "trainer.piece_size=8",
        "trainer.num_epoch=1",
        "network.sequence_length=3",
    )
    config = composed(*POCA, *frozen, f"network.memory={memory}")
    runner = runner_for(config, Grouped(irregular(0, 6), lambda agent: 1 + agent // 3))
    poca, samples = runner.learner.trainer, []
    torch.nn.init.normal_(poca.critic.output.weight, std=3)
    poca._samples = lambda *args, real=poca._samples: samples.append(real(*args)) or samples[-1]
    for _ in range(3):
        metrics = runner.iterate()
        error = (samples[-1].baseline - samples[-1].target).square().mean().item()
        assert metrics["baseline_loss"] == pytest.approx(error, rel=1e-4)
        assert metrics["first_ratio_error"] < 1e-4


def test_the_critics_memory_goes_on_across_updates_and_ends_with_the_episode():
    def baselines(steps):
        ends = [{"end": {0: (0, None)}, "decide": {0: (1, 0)}}]
        script = itertools.cycle([{"decide": {0: (1, 0)}}] * 5 + ends)
        config = composed(*POCA, "trainer.learning_rate=0", "network.memory=lstm")
        runner, found = runner_for(config, Grouped(itertools.chain(ends, script))), []
        poca, runner.rollout_size = runner.learner.trainer, steps
        poca._samples = lambda *args, real=poca._samples: found.append(real(*args)) or found[-1]
        for _ in range(12 // steps):
            runner.iterate()
        return torch.cat([samples.baseline for samples in found]).tolist()

    whole = baselines(12)
    assert baselines(4) == pytest.approx(whole, abs=1e-6)
    assert whole[:6] == pytest.approx(whole[6:], abs=1e-6)
    assert len(set(np.round(whole[:6], 5))) == 6


@pytest.mark.parametrize("memory", ["null", "gru"])
def test_the_kernels_give_the_gradient_that_torch_does_and_bfloat16_nearly(memory):
    def gradient(*overrides):
        config = composed(*POCA, f"network.memory={memory}", "trainer.piece_size=8", *overrides)
        return first_gradient(runner_for(config, Grouped(irregular(0, 6), lambda agent: 1 + agent // 3)))

    wanted = gradient()
    torch.testing.assert_close(gradient("execution=auto"), wanted, atol=1e-5, rtol=1e-4)
    assert (gradient("trainer.precision=bfloat16") - wanted).norm() < 0.1 * wanted.norm()


def test_a_wide_critic_attends_through_128_units():
    config = composed(*POCA, "network.hidden_units=160")
    runner = runner_for(config, Grouped(irregular(0)))
    assert runner.learner.trainer.critic.merge.weight.shape == (160, 128)
    assert runner.iterate()["baseline_loss"] > 0


class Volunteers(Grouped):
    """Sixteen pairs. If the first of a pair chooses 1, it leaves, and two steps later the group earns 1, not 0.1."""

    def __init__(self):
        super().__init__(self._play(), lambda agent: 1 + agent // 2)
        self.num_agents, self.left = 32, []

    def step(self, actions, sink):
        self.choices = actions.discrete[:, 0]
        return self.reset(sink)

    def _play(self):
        ending = {}
        while True:
            yield ending | {"decide": {agent: (1 - agent % 2, 0) for agent in range(32)}}
            self.left = [agent for agent in range(0, 32, 2) if self.choices[agent] == 1]
            stay = {
                agent: (-1 - (agent - 1 in self.left), 0) for agent in range(32) if agent not in self.left
            }
            yield {"decide": stay, "end": dict.fromkeys(self.left, (0, None))}
            shared = {agent: 1 if agent - 1 in self.left else 0.1 for agent in stay}
            ending = {"end": dict.fromkeys(stay, (0, None)), "shared": shared}


@pytest.mark.parametrize(("trainer", "volunteers"), [("poca", range(14, 17)), ("ppo", range(3))])
def test_only_poca_learns_to_leave_for_the_groups_sake(trainer, volunteers):
    longer = (
        "budget.steps=4096",
        "trainer.buffer_size=256",
        "trainer.batch_size=128",
        "trainer.learning_rate=0.01",
    )
    trained_on(composed(*POCA, f"trainer={trainer}", *longer), env := Volunteers())
    assert len(env.left) in volunteers


def test_without_groups_it_warns_before_the_first_update():
    assert "SimpleMultiAgentGroup" in runner_for(composed(*POCA), ScriptedEnv(irregular(0))).warnings[0]
    assert not runner_for(composed(*POCA), Grouped(irregular(0))).warnings


def test_a_resumed_run_with_a_camera_memory_and_an_aid_ends_as_an_unbroken_one():
    chosen = ("env=arena/soccer", "trainer=poca", "arm=both", "network.memory=gru", "aids=rnd", "clip=false")
    chosen += ("network.normalize=true", "execution=eager")
    run(tiny("whole", *chosen))
    stopped(tiny("broken", *chosen), 128)
    run(tiny("broken", *chosen))
    assert record("broken") == record("whole")
    assert {"baseline_loss", "rnd_loss"} <= record("whole")[1][-1].keys()


def test_a_critic_with_other_sensors_is_refused():
    with pytest.raises(visenc.VisencError, match=r"POCA's critic.*ray_critic"):
        run(tiny("run", "trainer=poca", "arm=camera_ray_critic"))
