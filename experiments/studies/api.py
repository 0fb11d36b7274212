"""What the commands do, as Python functions."""

from collections.abc import Sequence
from pathlib import Path

from visenc.experiments.studies.composer import Composer
from visenc.experiments.training.config import RunConfig
from visenc.experiments.training.progress import Progress
from visenc.experiments.training.run_folder import Result, RunFolder


def compose(overrides: Sequence[str] = (), *, config_dir: str | Path | None = None) -> RunConfig:
    """The settings of one run, from the same overrides that `visenc train` takes."""
    return Composer(config_dir).run_config(_listed(overrides))


def train(config: RunConfig | Sequence[str] = (), *, quiet: bool = False) -> Result:
    """Train one run, or resume it, or return it if it is finished. The result also has its `run_dir`."""
    from visenc.experiments.training.run import run

    if not isinstance(config, RunConfig):
        config = compose(config)
    return {**run(config, [] if quiet else [Progress()]), "run_dir": str(RunFolder.of(config).path)}


def _listed(overrides: Sequence[str]) -> list[str]:
    return [overrides] if isinstance(overrides, str) else list(overrides)
