"""Settings of a study."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, field_validator

from visenc.settings import Settings

MAX_RUNS = 10_000
FIRST_ROUND = 5  # the fewest seeds that get a verdict


class TuningConfig(Settings):
    """Each contender tries `trials` points of the grid that the sweeps in `space` span, with `seeds` runs each."""

    trials: Annotated[int, Field(ge=0, le=MAX_RUNS)]
    seeds: Annotated[int, Field(ge=1, le=100)]
    space: tuple[str, ...]


class TournamentConfig(Settings):
    """A policy meets at most `opponents` other policies, in `games` games on each side."""

    games: Annotated[int, Field(ge=1, le=100_000)] = 32
    opponents: Annotated[int, Field(ge=2, le=MAX_RUNS)] = 10


class AutoSeedsConfig(Settings):
    """How `study.seeds=auto` adds seeds, and when it stops."""

    per_round: PositiveInt = 5
    max_seeds: Annotated[int, Field(ge=FIRST_ROUND, le=200)] = 20
    each_task: bool = False  # go on until every task has a clear verdict, and not only the one across them

    @property
    def sizes(self) -> tuple[int, ...]:
        """How many seeds each contender has at the end of each round."""
        return (*range(max(FIRST_ROUND, self.per_round), self.max_seeds, self.per_round), self.max_seeds)


class StudyConfig(Settings):
    """The `study` section: what to sweep, and with which seeds. `conf/study/default.yaml` has the defaults."""

    name: str
    tasks: tuple[str, ...]
    arms: tuple[str, ...]
    encoders: tuple[str, ...]
    sweep: tuple[str, ...]
    per_arm: dict[str, tuple[str, ...]]
    per_encoder: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    per_task: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    seeds: PositiveInt | Annotated[tuple[int, ...], Field(min_length=1)] | Literal["auto"]
    auto: AutoSeedsConfig = AutoSeedsConfig()
    threshold: float | None
    tuning: TuningConfig
    tournament: TournamentConfig = TournamentConfig()
    dry_run: bool

    @field_validator("seeds", mode="before")
    @classmethod
    def _check_word(cls, seeds: Any) -> Any:
        if seeds != "auto" and not isinstance(seeds, list | tuple) and not str(seeds).lstrip("0").isdecimal():
            raise ValueError(f"takes a count from 1 up, a list such as [0,1,2], or auto; got {seeds!r}.")
        return seeds
