"""From a run's settings to its aids."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from visenc.encoders.build import seeded
from visenc.encoders.layers import use_channels_last
from visenc.experiments.training.aids.consistency import Consistency
from visenc.experiments.training.aids.curiosity import Curiosity
from visenc.experiments.training.aids.curriculum import Curriculum
from visenc.experiments.training.aids.distillation import Distillation
from visenc.experiments.training.aids.interface import Aid, Workshop
from visenc.experiments.training.aids.ray_critic import RayCritic
from visenc.experiments.training.aids.ray_prediction import RayPrediction
from visenc.experiments.training.aids.rnd import RND

if TYPE_CHECKING:
    from visenc.experiments.training.aids.demonstrations import Demonstrations


def build_aids(workshop: Workshop, shifted: bool) -> list[Aid]:
    """Each draws its first weights from its own stream, whichever others are on."""
    config, teacher = workshop.config.aids, workshop.config.arm.teacher
    aids: list[Aid] = []

    def add(kind: type[Aid], *arguments: object) -> None:
        make: Callable[..., Aid] = kind
        with seeded(workshop.config.seed, kind.name):
            aids.append(make(*arguments).to(workshop.actor.device).eval())
        use_channels_last(aids[-1])

    @functools.cache
    def demonstrations(path: str) -> "Demonstrations":
        from visenc.experiments.training.aids.demonstrations import Demonstrations

        return Demonstrations(path, workshop)

    if shifted:
        add(Consistency, workshop)
    if config.curiosity:
        add(Curiosity, config.curiosity, workshop)
    if config.rnd:
        add(RND, config.rnd, workshop)
    # These two read recordings, which loads ML-Agents and gRPC.
    if config.gail:
        from visenc.experiments.training.aids.gail import GAIL

        add(GAIL, config.gail, workshop, demonstrations(config.gail.demo_path))
    if cloning := config.behavioral_cloning:
        from visenc.experiments.training.aids.cloning import Cloning

        add(Cloning, cloning, workshop, demonstrations(cloning.demo_path))
    if config.curriculum:
        add(Curriculum, config.curriculum, workshop)
    if teacher and teacher.method == "critic":
        add(RayCritic, workshop)
    elif teacher:
        add(RayPrediction if teacher.method == "predict" else Distillation, teacher, workshop)
    return aids
