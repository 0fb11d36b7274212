"""What a study records of each task besides its runs: random and scripted scores, and a picture."""

import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

from visenc.experiments.envs.interface import Env, fresh_arrays
from visenc.experiments.envs.pictures import draw_observation
from visenc.experiments.inference.environments import open_scored_env
from visenc.experiments.inference.evaluation import RandomController, ScriptedController, evaluate
from visenc.experiments.runs.config import RunConfig
from visenc.experiments.runs.files import write_json, write_whole
from visenc.experiments.runs.sources import changed, source_digests
from visenc.experiments.studies.manifest import read_references, references_file, view_file

_MAP_SIZE = 216


def record_references(folder: Path, runs: Sequence[RunConfig]) -> None:
    """For the held-out worlds of `runs`, write the scores and pictures that are missing, damaged or outdated."""
    for config in {run.fingerprint(): run for run in runs}.values():
        scores, view = references_file(folder, config), view_file(folder, config)
        stored, sources = read_references(folder, config), source_digests(config, "env")
        current = not changed(stored.get("sources", {}), sources)
        scored, drawn = bool(stored) and current, is_picture(view) and current
        if scored and drawn:
            continue
        with open_scored_env(config, trust=True) as env:
            if not scored:
                random = evaluate(env, RandomController(env.spec.actions, config.eval.seed), config.eval)
                has_script = env.scripted_actions() is not None
                scripted = evaluate(env, ScriptedController(env), config.eval) if has_script else None
                write_json(scores, {"random": random, "scripted": scripted, "sources": sources})
            if not drawn and (picture := _picture(env)):
                write_whole(view, picture)


def is_picture(path: Path) -> bool:
    """Whether `path` holds a picture that can be opened."""
    with suppress(OSError, SyntaxError), Image.open(path) as picture:  # Pillow's errors for a broken file
        picture.verify()
        return True
    return False


def _picture(env: Env) -> bytes | None:
    """Of all the agents' first views, the one with the most colour, since a bare wall shows nothing."""
    sink, controller = fresh_arrays(env.spec.sensors), RandomController(env.spec.actions, 0)
    timestep = env.reset(sink)
    for _ in range(100):
        if len(timestep.agents):
            break
        timestep = env.step(controller.act(timestep), sink)
    else:
        return None
    frames = [timestep.observations[sensor.name] for sensor in env.spec.sensors if sensor.kind == "image"]
    row = int(frames[0][:256].std(axis=(1, 2)).min(axis=1).argmax()) if frames else 0
    observation = {name: values[row] for name, values in timestep.observations.items()}
    world_map = env.draw_map(int(timestep.agents[row]), _MAP_SIZE)
    content = io.BytesIO()
    draw_observation(env.spec.sensors, observation, world_map, _MAP_SIZE).save(content, "PNG")
    return content.getvalue()
