"""Shared by tests: small configs, the outside data folder, and an environment that follows a script."""

import functools
import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import visenc
from visenc.encoders import ActionSpec, SensorSpec
from visenc.experiments.envs.interface import Endings, Env, EnvSpec, TimeStep

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the outside data folder ../shared is absent")

# A whole run in a fraction of a second.
TINY = (
    "budget.steps=256",
    "trainer.buffer_size=64",
    "trainer.batch_size=32",
    "network.hidden_units=16",
    "eval.episodes=4",
    "threads=1",
    "device=cpu",
)
TINY_ARENA = (
    *TINY,
    "env.num_worlds=8",
    "env.eval_worlds=4",
    "env.task.max_steps=12",
    "env.camera.height=20",
    "env.camera.width=20",
)


@functools.cache
def composed(*overrides):
    return visenc.compose(overrides)


def tiny(folder, *overrides):
    """A tiny arena run in `folder`."""
    return composed(*TINY_ARENA, *overrides).model_copy(update={"run_dir": str(folder)})


def pretrain_for(finding, folder):
    """Put a barely trained encoder where this study looks for each objective's."""
    briefly = ["pretrain.frames=3000", "pretrain.updates=1", "pretrain.batch_size=8", "env.num_worlds=4"]
    visenc.pretrain([f"experiment=findings/{finding}", *briefly, "device=cpu", "run_dir=brief"], quiet=True)
    for objective in (ROOT / "conf/objective").glob("*.yaml"):
        shutil.copytree("brief", folder / objective.stem)


class ScriptedEnv(Env):
    """Plays a list of reports, each a dict: `decide` {agent: (observation, reward)}, `end` {agent: (reward,
    final observation if cut off, else None)} and `lost` [agent]. Its one sensor holds one number."""

    spec = EnvSpec((SensorSpec("x", "vector", (1,)),), ActionSpec(branches=(3,)))

    def __init__(self, script, num_agents=1):
        self.script, self.num_agents, self.action_counts = iter(script), num_agents, []

    def reset(self, sink):
        entry = next(self.script)
        decide, end = entry.get("decide", {}), entry.get("end", {})
        observations = sink(len(decide))
        for values in observations.values():
            values[:, 0] = [value for value, _ in decide.values()]
        finals = [[final] for _, final in end.values() if final is not None]
        endings = Endings(
            np.array(list(end), np.int64),
            np.array([reward for reward, _ in end.values()], np.float32),
            np.array([final is not None for _, final in end.values()], bool),
            np.full(len(end), np.nan, np.float32),
            {"x": np.array(finals, np.float32)} if finals else {},
        )
        rewards = np.array([reward for _, reward in decide.values()], np.float32)
        lost = np.array(entry["lost"], np.int64) if "lost" in entry else None
        return TimeStep(
            np.array(list(decide), np.int64), observations, rewards, None, endings if end else None, lost
        )

    def step(self, actions, sink):
        self.action_counts.append(len(actions.discrete))
        return self.reset(sink)


def steady(final):
    """Sixteen agents get 1 per step for five steps. The observation never changes."""
    everyone = range(16)
    for step in itertools.count():
        ended = step and step % 5 == 0
        decide = dict.fromkeys(everyone, (1, float(step % 5 > 0)))
        yield {"decide": decide, "end": dict.fromkeys(everyone, (1, final)) if ended else {}}


def irregular(seed, agents=4):
    """Agents decide, end, restart and get lost at random. Each observation is a new number, and the reward
    that follows it is that number again."""
    rng, numbers, last = np.random.default_rng(seed), itertools.count(1), {}
    while True:
        entry = {"decide": {}, "end": {}, "lost": []}
        for agent in rng.permutation(agents).tolist():
            fate = rng.random()
            if agent in last and fate < 0.05:
                entry["lost"].append(agent)
                del last[agent]
            elif fate < 0.25:
                entry["end"][agent] = (last.pop(agent, 0.0), 0.5 if fate < 0.15 else None)
            if rng.random() < 0.6:
                number = next(numbers) / 1024
                entry["decide"][agent], last[agent] = (number, last.get(agent, 0.0)), number
        yield entry


class Bandit(ScriptedEnv):
    """One-step episodes. Pays for a continuous action near half the observation and a choice that matches
    its sign; the third choice would pay most, but is masked."""

    spec = EnvSpec(ScriptedEnv.spec.sensors, ActionSpec(1, (3,)))
    signs = np.resize([1.0, -1.0], 32)

    def __init__(self):
        super().__init__([{"decide": {agent: (sign, 0) for agent, sign in enumerate(self.signs)}}], 32)
        self.first = None

    def reset(self, sink):
        return super().reset(sink)._replace(allowed=np.tile([True, True, False], (32, 1)))

    def step(self, actions, sink):
        assert (actions.discrete < 2).all()
        rewards = (actions.discrete[:, 0] == (self.signs > 0)) - 3 * abs(
            actions.continuous[:, 0] - self.signs / 2
        )
        decide = {agent: (sign, 0) for agent, sign in enumerate(self.signs)}
        self.script = iter([{"decide": decide, "end": {agent: (r, None) for agent, r in enumerate(rewards)}}])
        return self.reset(sink)


def runner_for(config, env=None):
    """A started runner, on `env` or else on the config's own environment."""
    from visenc.experiments.envs.make import make_env
    from visenc.experiments.training.runners.make import make_runner
    from visenc.experiments.training.setup import prepare

    env = env or make_env(config.env, "train", config.seed)
    runner = make_runner(prepare(config, env), env)
    runner.start()
    return runner


def trained_on(config, env=None):
    """A runner that has spent its budget, and its last metrics."""
    runner = runner_for(config, env)
    while runner.next_rollout():
        metrics = runner.iterate()
    return runner, metrics


def weights_of(folder):
    """Every weight of a run's last checkpoint, as bytes."""
    return {
        name: value.numpy().tobytes()
        for name, value in visenc.load_policy(folder, trust=True).module.state_dict().items()
    }


def first_gradient(runner):
    used, _ = runner.collect(64)
    parameters, seen = [p for p in runner.setup.actor.policy.parameters() if p.requires_grad], []
    runner.learner.trainer.optimizer.step = lambda *_: seen.append(
        torch.cat([p.grad.flatten() for p in parameters])
    )
    runner.learner.trainer.update(
        runner.learner.collector.rollout, used, runner.learner.collector.masked, 0.0
    )
    return seen[0]
