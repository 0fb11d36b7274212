"""Settings of every kind of environment. Importing this loads no simulator."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from visenc.experiments.envs.arena.config import ArenaConfig
from visenc.experiments.envs.unity.config import UnityConfig
from visenc.settings import Settings


class GymnasiumConfig(Settings):
    kind: Literal["gymnasium"]
    name: str
    id: str
    kwargs: dict[str, Any]
    num_envs: Annotated[int, Field(ge=1, le=2**16)]
    vectorization: Literal["sync", "async", "vector_entry_point"]
    resize: tuple[PositiveInt, PositiveInt] | None
    reward_scale: PositiveFloat
    success_key: str


EnvConfig = Annotated[ArenaConfig | GymnasiumConfig | UnityConfig, Field(discriminator="kind")]
