"""A short look at an environment: who acts in it, and what they see."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from PIL import Image

from visenc.experiments.envs.interface import Env, EnvSpec, Observations, Report, fresh_arrays
from visenc.experiments.envs.pictures import draw_observation
from visenc.experiments.envs.players import RandomPlayer

_REPORTS_BETWEEN_VIEWS = 10


@dataclass
class Sighting:
    """What was seen of one behaviour."""

    VIEWS: ClassVar[int] = 4

    name: str
    spec: EnvSpec
    agents: set[int] = field(default_factory=set)
    decisions: int = 0
    episodes: int = 0
    masked: bool = False
    views: list[Observations] = field(default_factory=list)  # each of one agent at one decision
    warnings: list[str] = field(default_factory=list)
    _reports: int = 0

    def add(self, report: Report) -> None:
        self.agents.update(report.agents.tolist())
        self.decisions += len(report.agents)
        self.episodes += len(report.endings.agents) if report.endings else 0
        self.masked |= report.allowed is not None and not report.allowed.all()
        if len(report.agents):
            if self._reports % _REPORTS_BETWEEN_VIEWS == 0 and len(self.views) < self.VIEWS:
                row = len(self.views) % len(report.agents)
                self.views.append({name: values[row].copy() for name, values in report.observations.items()})
            self._reports += 1

    def picture(self) -> Image.Image | None:
        """One row for each view, one panel for each sensor."""
        sensors = [sensor for sensor in self.spec.sensors if 0 not in sensor.shape]
        rows = [np.asarray(draw_observation(sensors, view)) for view in self.views if sensors]
        return Image.fromarray(np.concatenate(rows)) if rows else None


def survey(env: Env, name: str, seed: int, steps: int) -> Sighting:
    sighting, sink = Sighting(name, env.spec), fresh_arrays(env.spec.sensors)
    dice = RandomPlayer(env.spec.actions, seed)
    report = env.reset(sink)
    for _ in range(steps):
        sighting.add(report)
        report = env.step(dice.act(report), sink)
    return sighting
