"""Run folders with chosen scores, made from one real run, for testing what reads results."""

import functools
import json
import tempfile
from pathlib import Path

import numpy as np
import yaml

from support import tiny
from visenc.experiments.training.run import run


@functools.cache
def _real_files(arm):
    with tempfile.TemporaryDirectory() as folder:
        run(tiny(folder, f"arm={arm}", "clip=false"))
        return Path(folder, "config.yaml").read_text(), Path(folder, "result.json").read_text()


def fake_run(root, arm, seed, score, task="seek", name=None, config=None, result=None, solved_at=None):
    """`config` maps dotted keys to values, and `result` replaces keys. Training succeeds from `solved_at`."""
    settings, outcome = yaml.load(_real_files(arm)[0], yaml.CSafeLoader), json.loads(_real_files(arm)[1])
    for key, value in {"seed": seed, "env.name": task, "arm.name": name or arm, **(config or {})}.items():
        *sections, last = key.split(".")
        functools.reduce(dict.get, sections, settings)[last] = value
    outcome |= {"task": task, "arm": name or arm, "seed": seed, "head_digest": str(seed)}
    outcome["eval"] |= {"return_mean": float(score), "success_rate": float(np.clip(score, 0, 1))}
    outcome |= result or {}
    folder = Path(root, f"run{len(list(Path(root).glob('run*'))):03d}")
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.dump(settings, Dumper=yaml.CSafeDumper))
    (folder / "result.json").write_text(json.dumps(outcome))
    rows = [
        {"steps": steps, "seconds": steps / 100, "episodes": 60, "return_mean": score * steps / 256}
        | {"success_rate": float(solved_at is not None and steps >= solved_at)}
        for steps in (64, 128, 192, 256)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def fake_study(root, means, seeds=5, spread=0.02, **more):
    for arm, mean in means.items():
        for seed, offset in enumerate(np.linspace(-spread, spread, seeds)):
            fake_run(root, arm, seed, mean + offset, **more)
    return root
