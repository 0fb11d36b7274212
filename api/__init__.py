"""Compare game agents' sensors and encoders under one training budget.

The public API is `__all__` here and in `visenc.encoders`, and what docs/arena.md names for writing a task.
"""

from typing import TYPE_CHECKING

from visenc.errors import VisencError
from visenc.lazy import lazy_names

if TYPE_CHECKING:
    from visenc.experiments.studies.api import compare, compose, train
    from visenc.experiments.studies.inside import filters, linear_probe, saliency
    from visenc.experiments.studies.results import load_curves, load_study, load_summary, report
    from visenc.experiments.training.clips import episode_gif
    from visenc.experiments.training.trained import load_policy

__all__ = [
    "VisencError",
    "compare",
    "compose",
    "episode_gif",
    "filters",
    "linear_probe",
    "load_curves",
    "load_policy",
    "load_study",
    "load_summary",
    "report",
    "saliency",
    "train",
]

__getattr__ = lazy_names(
    __name__,
    {
        "compose": ".experiments.studies.api",
        "compare": ".experiments.studies.api",
        "episode_gif": ".experiments.training.clips",
        "load_curves": ".experiments.studies.results",
        "load_policy": ".experiments.training.trained",
        "load_study": ".experiments.studies.results",
        "load_summary": ".experiments.studies.results",
        "report": ".experiments.studies.results",
        "filters": ".experiments.studies.inside",
        "linear_probe": ".experiments.studies.inside",
        "saliency": ".experiments.studies.inside",
        "train": ".experiments.studies.api",
    },
)
