"""Settings of a Unity scene and of the players that run it."""

import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from visenc.errors import suggest
from visenc.settings import Settings

MAX_PLAYERS = 256

Layout = Literal["hwc", "chw"]
_Int32 = Annotated[int, Field(ge=-1, lt=2**31)]
_Float32 = Annotated[float, Field(ge=-3e38, le=3e38)]

# ML-Agents' samplers, with its names and defaults.
SAMPLERS: dict[str, dict[str, Any]] = {
    "constant": {"value": 0.0},
    "uniform": {"min_value": 0.0, "max_value": 1.0},
    "gaussian": {"mean": 1.0, "st_dev": 1.0},
    "multirangeuniform": {"intervals": ((0.0, 1.0),)},
}


class Parameter(Settings):
    """An environment parameter: a number, or a sampler from which Unity draws on every read."""

    sampler_type: Literal["constant", "uniform", "gaussian", "multirangeuniform"]
    value: _Float32 | None = None
    min_value: _Float32 | None = None
    max_value: _Float32 | None = None
    mean: _Float32 | None = None
    st_dev: Annotated[_Float32, Field(ge=0)] | None = None
    intervals: Annotated[tuple[tuple[_Float32, _Float32], ...], Field(min_length=1)] | None = None
    seed: _Int32 = -1  # -1: follows from the player's seed

    @property
    def arguments(self) -> dict[str, Any]:
        given = self.model_dump(exclude={"sampler_type", "seed"}, exclude_none=True)
        return SAMPLERS[self.sampler_type] | given

    @model_validator(mode="after")
    def _check_arguments(self) -> Self:
        arguments, known = self.arguments, SAMPLERS[self.sampler_type]
        for key in arguments.keys() - known.keys():
            raise ValueError(f"a {self.sampler_type} sampler has no '{key}'. {suggest(key, known)}")
        ranges = arguments.get("intervals", [(arguments.get("min_value", 0), arguments.get("max_value", 0))])
        if any(low > high for low, high in ranges):
            raise ValueError("a range's minimum is above its maximum.")
        return self


class SensorConfig(Settings):
    """What the protocol does not tell about a sensor."""

    kind: Literal["rays", "vector"] | None = None
    layout: Layout | None = None  # of the declared shape
    byte_order: Layout | None = None  # of an uncompressed image's values
    per_direction: NonNegativeInt | None = None
    tags: tuple[str, ...] | None = None
    stacks: PositiveInt | None = None
    alternating: bool = True
    field_of_view: Annotated[float, Field(gt=0, le=360)] | None = None
    view_range: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check_rays(self) -> Self:
        if (self.per_direction is None) != (self.tags is None):
            raise ValueError("a ray sensor needs both per_direction and tags, as its Inspector shows them.")
        return self


class UnityConfig(Settings):
    incidental = (
        "num_players",
        "host",
        "port",
        "timeout_wait",
        "max_restarts",
        "virtual_display",
        "log_dir",
        "check_frames",
        "time_scale",
        "target_frame_rate",
    )

    kind: Literal["unity"]
    name: str
    path: str | None
    args: tuple[str, ...]
    num_players: Annotated[int, Field(ge=1, le=MAX_PLAYERS)]
    num_areas: Annotated[_Int32, Field(ge=1)]
    behavior: str | None
    team: int | None
    others: str | dict[str, str] | None
    sensors: dict[str, SensorConfig]
    parameters: dict[str, Parameter]
    success_stat: str | None
    reward_scale: PositiveFloat
    time_scale: Annotated[_Float32, Field(ge=1)]
    width: Annotated[int, Field(ge=1, le=16384)]
    height: Annotated[int, Field(ge=1, le=16384)]
    quality_level: _Int32
    target_frame_rate: _Int32
    capture_frame_rate: _Int32
    no_graphics: bool
    virtual_display: bool
    check_frames: bool
    host: str
    port: Annotated[int, Field(ge=1, le=65535 - MAX_PLAYERS)] | None
    timeout_wait: PositiveFloat | None
    max_restarts: NonNegativeInt
    log_dir: str | None

    @field_validator("args", mode="before")
    @classmethod
    def _split_args(cls, args: Any) -> Any:
        if not isinstance(args, str):
            return args
        words = shlex.shlex(args, posix=True)
        words.whitespace_split, words.commenters, words.escape = True, "", ""  # keeps Windows paths whole
        return list(words)

    @field_validator("parameters", mode="before")
    @classmethod
    def _read_numbers(cls, parameters: Any) -> Any:
        if not isinstance(parameters, dict):
            return parameters
        for name in parameters:
            if not str(name).isascii():
                raise ValueError(f"Unity takes only ASCII names, not '{name}'.")
        return {
            name: given
            if isinstance(given, dict | Parameter)
            else {"sampler_type": "constant", "value": given}
            for name, given in parameters.items()
        }

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.path is None and (self.num_players > 1 or self.args or self.no_graphics):
            raise ValueError(
                "num_players, args and no_graphics need a build. Set env.path, or leave them out for the Editor."
            )
        if self.others is not None and self.behavior is None and self.team is None:
            raise ValueError("others is set, so say with env.behavior which behaviour is trained.")
        return self

    @property
    def renders(self) -> bool:
        return not self.no_graphics and "-nographics" not in map(str.lower, self.args)

    @property
    def patience(self) -> float:
        """Seconds. The Editor waits for a person, who may also pause it."""
        return self.timeout_wait or (60.0 if self.path else 600.0)


NO_GRAPHICS = (
    "With env.no_graphics or -nographics a camera draws nothing, and its arm would learn from blank frames. "
    "Leave graphics on; on a server, install Xvfb and visenc starts it. In a study, turn them off for the "
    "other arms with study.per_arm."
)
