"""What a study records of each task besides its runs: the floor, the ceiling, and one world's picture."""

import io
from collections.abc import Sequence
from pathlib import Path

from visenc.experiments.envs.interface import Env, fresh_arrays
from visenc.experiments.envs.pictures import draw_observation
from visenc.experiments.studies.manifest import references_file, view_file
from visenc.experiments.training.config import RunConfig
from visenc.experiments.training.environments import open_env
from visenc.experiments.training.evaluation import RandomPlayer, ScriptedPlayer, evaluate
from visenc.experiments.training.files import write_json, write_whole

_MAP_SIZE = 216


def record_references(folder: Path, runs: Sequence[RunConfig]) -> None:
    for config in {run.fingerprint(): run for run in runs}.values():
        scores, view = references_file(folder, config), view_file(folder, config)
        if scores.exists() and view.exists():
            continue
        with open_env(config.env, config.eval.split, config.eval.seed) as env:
            if not scores.exists():
                random = evaluate(env, RandomPlayer(env.spec.actions, config.eval.seed), config.eval)
                has_script = env.scripted_actions() is not None
                scripted = evaluate(env, ScriptedPlayer(env), config.eval) if has_script else None
                write_json(scores, {"random": random, "scripted": scripted})
            if not view.exists() and (picture := _picture(env)):
                write_whole(view, picture)


def _picture(env: Env) -> bytes | None:
    """Of all the agents' first views, the one with the most colour, since a bare wall shows nothing."""
    sink, player = fresh_arrays(env.spec.sensors), RandomPlayer(env.spec.actions, 0)
    report = env.reset(sink)
    for _ in range(100):
        if len(report.agents):
            break
        report = env.step(player.act(report), sink)
    else:
        return None
    frames = [report.observations[sensor.name] for sensor in env.spec.sensors if sensor.kind == "image"]
    row = int(frames[0][:256].std(axis=(1, 2)).min(axis=1).argmax()) if frames else 0
    observation = {name: values[row] for name, values in report.observations.items()}
    world_map = env.draw_map(int(report.agents[row]), _MAP_SIZE)
    content = io.BytesIO()
    draw_observation(env.spec.sensors, observation, world_map, _MAP_SIZE).save(content, "PNG")
    return content.getvalue()
