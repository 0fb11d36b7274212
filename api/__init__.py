"""Compare game agents' sensors and encoders under one training budget.

The public API is `__all__` here and in `visenc.encoders`, and what docs/arena.md names for writing a task.
"""

from typing import TYPE_CHECKING

from visenc.errors import VisencError
from visenc.lazy import lazy_names

if TYPE_CHECKING:
    from visenc.experiments.studies.api import compose, train

__all__ = ["VisencError", "compose", "train"]

__getattr__ = lazy_names(
    __name__,
    {
        "compose": ".experiments.studies.api",
        "train": ".experiments.studies.api",
    },
)
