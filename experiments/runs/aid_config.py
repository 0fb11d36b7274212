"""Settings of the learning aids, under ML-Agents' names. Importing this loads no torch."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from visenc.errors import suggest
from visenc.experiments.envs.parameters import Parameter
from visenc.settings import Settings


class SignalNetwork(Settings):
    """The network of a reward signal. Without `vis_encode_type`, it uses the arm's image encoder."""

    hidden_units: Annotated[int, Field(ge=1, le=4096)]
    num_layers: Annotated[int, Field(ge=1, le=64)]
    normalize: bool
    vis_encode_type: Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"] | None


class RewardSignal(Settings):
    """An intrinsic reward's discount, and the learning rate of its aid's own weights, if it has any."""

    gamma: Annotated[float, Field(ge=0, lt=1)]
    learning_rate: NonNegativeFloat = 3e-4


class SignalConfig(RewardSignal):
    """A shipped reward signal. `strength` scales the intrinsic reward."""

    strength: PositiveFloat
    learning_rate: NonNegativeFloat
    network_settings: SignalNetwork


class NoveltyConfig(SignalConfig):
    """Curiosity or RND. `standardize` brings the errors to mean 0 and deviation 1, before `strength`."""

    standardize: bool = False


class GailConfig(SignalConfig):
    """GAIL: a reward for acting like the demonstrations in `demo_path`."""

    demo_path: str
    use_actions: bool
    use_vail: bool


class CloningConfig(Settings):
    """Behavioural cloning from the demonstrations in `demo_path`."""

    demo_path: str
    strength: NonNegativeFloat
    steps: NonNegativeInt
    samples_per_update: NonNegativeInt
    num_epoch: PositiveInt | None
    batch_size: PositiveInt | None


class Criteria(Settings):
    """When a lesson is complete: once `measure` passes `threshold`."""

    measure: Literal["reward", "progress"] = "reward"
    threshold: float = 0.0
    min_lesson_length: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    signal_smoothing: bool = True
    require_reset: bool = False


class Lesson(Settings):
    """One stage of a curriculum: the value of an environment parameter, and when to move on."""

    name: str = ""
    value: Parameter
    completion_criteria: Criteria | None = None


_Lessons = Annotated[tuple[Lesson, ...], Field(min_length=1, max_length=1000)]


class AidsConfig(Settings):
    """The shipped aids by name. Any other key is a user's aid: its `_target_`, and its options."""

    model_config = ConfigDict(extra="allow")

    curiosity: NoveltyConfig | None = None
    rnd: NoveltyConfig | None = None
    gail: GailConfig | None = None
    behavioral_cloning: CloningConfig | None = None
    curriculum: dict[str, _Lessons] = Field(default={})

    @model_validator(mode="before")
    @classmethod
    def _refuse_slips(cls, values: Any) -> Any:
        for key, value in values.items() if isinstance(values, Mapping) else ():
            if key not in cls.model_fields and not (isinstance(value, Mapping) and "_target_" in value):
                hint = suggest(str(key), cls.model_fields)
                raise ValueError(f"unknown key '{key}'. {hint} An aid of your own needs a _target_.")
        return values

    @field_validator("curriculum")
    @classmethod
    def _check_lessons(cls, curriculum: dict[str, _Lessons]) -> dict[str, _Lessons]:
        for name, lessons in curriculum.items():
            for number, criteria in enumerate(lesson.completion_criteria for lesson in lessons[:-1]):
                which = f"lesson {number} of '{name}'"
                if criteria is None:
                    raise ValueError(f"{which} needs completion_criteria; only the last does not.")
                if criteria.measure == "progress" and not 0 <= criteria.threshold <= 1:
                    raise ValueError(f"{which} measures progress, so its threshold must be from 0 to 1.")
        return curriculum

    @property
    def signals(self) -> list[SignalConfig]:
        """The shipped reward signals that are on."""
        return [signal for signal in (self.curiosity, self.rnd, self.gail) if signal]

    @property
    def may_predict_rays(self) -> bool:
        """Whether an auxiliary loss may read the rays: the one that ships for it, or any of the user's."""
        objectives = (aid.get("objective") for aid in (self.model_extra or {}).values())
        targets = (str(each.get("_target_")) for each in objectives if isinstance(each, Mapping))
        return any(name.endswith(".RayPrediction") or not name.startswith("visenc.") for name in targets)

    @property
    def may_predict_labels(self) -> bool:
        """Whether an auxiliary loss names an image to predict other than `depth`, which may be a segmentation."""
        objectives = (aid.get("objective") for aid in (self.model_extra or {}).values())
        return any(each.get("sensor", "depth") != "depth" for each in objectives if isinstance(each, Mapping))

    @property
    def lessons_follow_reward(self) -> bool:
        """Whether the agent's own returns decide when any lesson ends."""
        ends = [lesson.completion_criteria for lessons in self.curriculum.values() for lesson in lessons[:-1]]
        return any(criteria and criteria.measure == "reward" for criteria in ends)


class TeacherConfig(Settings):
    """Privileged `sensors` that help an arm to learn, and the `method` by which they do."""

    method: Literal["predict", "critic", "distill"]
    sensors: Annotated[tuple[str, ...], Field(min_length=1)]
    weight: NonNegativeFloat = 1.0  # of the loss that `predict` and `distill` add
    # For `distill`: a trained run, or else the share of the budget with which to train one first.
    run: str | None = None
    trust: bool = False
    share: Annotated[float, Field(gt=0, lt=1)] = 0.5
