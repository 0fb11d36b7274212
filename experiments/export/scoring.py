"""Closed loop: a run or an ONNX model plays in an environment, or follows a recording."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from visenc.errors import VisencError
from visenc.experiments.envs.interface import Array, Endings, EnvSpec, TimeStep
from visenc.experiments.envs.unity.demo import Demo, read_demo
from visenc.experiments.export.controller import OnnxController
from visenc.experiments.export.health import HealthWatch
from visenc.experiments.hardware import limit_threads
from visenc.experiments.inference.environments import check_fit, open_scored_env
from visenc.experiments.inference.evaluation import evaluate
from visenc.experiments.inference.scores import caveats, intervals
from visenc.experiments.inference.trained import TrainedRun
from visenc.experiments.runs.config import RunConfig

Model = TrainedRun | onnx.ModelProto


def score_in_env(
    model: Model, config: RunConfig, expected_agents: int | None = None, trust: bool = False
) -> dict[str, Any]:
    """The held-out score as a run records it, with 95% intervals over episodes, and `flags`."""
    with (
        limit_threads(config.threads, kernels=config.env.built_in),
        open_scored_env(config, trust=trust) as env,
        _watched(model, env.spec, config, env.identify) as watch,
    ):
        score = evaluate(env, watch, config.eval, expected_agents)
        warnings = env.take_stats().warnings + caveats(score)
    return {**score, **intervals(score), "flags": watch.flags, "warnings": warnings}


def score_on_demo(model: Model, path: Path, config: RunConfig) -> dict[str, Any]:
    """A recording cannot react to the model's actions, so the score is how often they match the recorded ones."""
    demo = read_demo(path, config.env.sensor_settings)
    with limit_threads(config.threads, kernels=False), _watched(model, demo.spec, config) as watch:
        chosen = [watch.act(timestep) for timestep in _timesteps(demo)]
    continuous, discrete = (np.concatenate(column) for column in zip(*chosen, strict=True))
    if not (count := len(demo.decisions)):
        raise VisencError(f"{path} holds no observation that is followed by an action.")
    recorded, spec = demo.answers(), demo.spec.actions
    score: dict[str, Any] = {"decisions": count, "flags": watch.flags, "warnings": []}
    if spec.branches:
        score["same_actions"] = float((discrete[:count] == recorded.discrete).all(1).mean())
        score["action_shares"] = [
            (np.bincount(column, minlength=size) / len(column)).tolist()
            for column, size in zip(discrete.T, spec.branches, strict=True)
        ]
    if spec.continuous:
        score["continuous_error"] = float(np.abs(continuous[:count] - recorded.continuous).mean())
    return score


def _timesteps(demo: Demo) -> Iterator[TimeStep]:
    agent: Array = np.zeros(1, np.int64)
    zero = np.zeros(1, np.float32)
    for index, record in enumerate(demo.records):
        if record.agent_info.done:
            ending = Endings(agent, zero, zero > 0, zero, {})
            yield TimeStep(agent[:0], demo.observations(slice(0)), zero[:0], None, ending)
        else:
            allowed = demo.behavior.allowed([record.agent_info])
            yield TimeStep(agent, demo.observations(slice(index, index + 1)), zero, allowed)


@contextmanager
def _watched(
    model: Model,
    env: EnvSpec,
    config: RunConfig,
    identify: Callable[[int], tuple[Hashable, int]] = lambda agent: (agent, 0),
) -> Iterator[HealthWatch]:
    try:
        if isinstance(model, TrainedRun):
            check_fit(model, env, str(model.config.run_dir))
            yield HealthWatch(model.controller(config, config.device))
        else:
            yield HealthWatch(OnnxController(model, env, config.eval.deterministic, config.seed, identify))
    except FloatingPointError as error:
        raise VisencError(f"NaN: {error}, so there is no score.") from None
