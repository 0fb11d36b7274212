"""Settings of a study."""

from typing import Annotated

from pydantic import Field, PositiveInt

from visenc.settings import Settings

MAX_RUNS = 10_000


class TuningConfig(Settings):
    """Each contender tries `trials` points of the grid that the sweeps in `space` span, with `seeds` runs each."""

    trials: Annotated[int, Field(ge=0, le=MAX_RUNS)]
    seeds: Annotated[int, Field(ge=1, le=100)]
    space: tuple[str, ...]


class TournamentConfig(Settings):
    """A policy meets at most `opponents` other policies, in `games` games on each side."""

    games: Annotated[int, Field(ge=1, le=100_000)] = 32
    opponents: Annotated[int, Field(ge=2, le=MAX_RUNS)] = 10


class StudyConfig(Settings):
    """The `study` section: what to sweep, and with which seeds. `conf/study/default.yaml` has the defaults."""

    name: str
    tasks: tuple[str, ...]
    arms: tuple[str, ...]
    encoders: tuple[str, ...]
    sweep: tuple[str, ...]
    per_arm: dict[str, tuple[str, ...]]
    per_task: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    seeds: PositiveInt | Annotated[tuple[int, ...], Field(min_length=1)]
    threshold: float | None
    tuning: TuningConfig
    tournament: TournamentConfig = TournamentConfig()
    dry_run: bool
