"""Scores any trainer's ONNX model of a soccer player in the same way, for against_mlagents_learn.py."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import visenc
from visenc.experiments.envs.controllers import RandomController
from visenc.experiments.envs.interface import EnvSpec, fresh_arrays
from visenc.experiments.envs.make import make_env
from visenc.experiments.export.contract import read_model
from visenc.experiments.export.controller import OnnxController

SOCCER = ["env.rays.stacks=3"]  # as in Unity's SoccerTwos, whose agents get about as many values


class Score(NamedTuple):
    won: float
    drawn: float
    lost: float

    @property
    def points(self) -> float:
        return self.won + self.drawn / 2

    def __str__(self) -> str:
        return f"won {self.won:.1%}, drew {self.drawn:.1%}, lost {self.lost:.1%}: {self.points:.3f} points"


def score_against_random(model: Path | None, changes: list[str], matches: int) -> Score:
    """The first match in each of so many held-out worlds. The model samples its actions; None acts at random."""
    settings = ["env=arena/soccer", *changes, "env.team=0", "env.others=random", f"env.eval_worlds={matches}"]
    with make_env(visenc.compose(settings).env, "test", 0) as env:
        # The stand-in sent no camera, and a model finds its sensors by their places.
        spec = EnvSpec(
            tuple(sensor for sensor in env.spec.sensors if sensor.kind != "image"), env.spec.actions
        )
        player = (
            OnnxController(read_model(model), spec, False, 0) if model else RandomController(spec.actions, 0)
        )
        sink, points = fresh_arrays(player.sensors), np.full(env.num_agents, np.nan)
        timestep = env.reset(sink)
        while np.isnan(points).any():
            timestep = env.step(player.act(timestep), sink)
            if endings := timestep.endings:
                first = np.isnan(points[endings.agents])
                points[endings.agents[first]] = endings.result[first]
    return Score(*(float(np.mean(points == result)) for result in (1, 0.5, 0)))
