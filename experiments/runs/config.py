"""Everything that defines one run. Importing this loads neither torch nor Hydra."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from visenc.encoders.config import NetworkConfig
from visenc.encoders.specs import SensorKind
from visenc.errors import VisencError
from visenc.experiments.envs.config import EnvConfig
from visenc.experiments.envs.settings import GameSettings
from visenc.experiments.runs.aid_config import AidsConfig
from visenc.experiments.runs.identity import Role, is_as_released, without
from visenc.experiments.runs.sections import ArmConfig as ArmConfig
from visenc.experiments.runs.sections import BudgetConfig as BudgetConfig
from visenc.experiments.runs.sections import CheckpointConfig as CheckpointConfig
from visenc.experiments.runs.sections import EvalConfig as EvalConfig
from visenc.experiments.runs.sections import FileLoggerConfig as FileLoggerConfig
from visenc.experiments.runs.sections import LoggerConfig as LoggerConfig
from visenc.experiments.runs.sections import Seed
from visenc.experiments.runs.sections import WandbConfig as WandbConfig
from visenc.experiments.runs.trainer_config import PPOConfig as PPOConfig
from visenc.experiments.runs.trainer_config import SACConfig as SACConfig
from visenc.experiments.runs.trainer_config import Schedule as Schedule
from visenc.experiments.runs.trainer_config import SelfPlayConfig as SelfPlayConfig
from visenc.experiments.runs.trainer_config import TrainerConfig as TrainerConfig
from visenc.experiments.runs.trainer_config import Workload as Workload
from visenc.settings import Settings

ANY_BEHAVIOR = "*"  # in `behaviors`: for each one that neither it nor `env.others` names
_PLAIN_ENCODERS: dict[str, dict[str, Any]] = {
    "ray_encoder": {"_target_": "visenc.encoders.RayMLP", "num_layers": 1, "tags": "one_hot"},
    "vector_encoder": {"_target_": "visenc.encoders.MLP", "num_layers": 1},
}

InitLayers = Literal["all", "encoders"]
_Source = Annotated[str, Field(min_length=1)]


class BehaviorConfig(Settings):
    """The settings of a run that each of its behaviours has for itself."""

    arm: ArmConfig
    encoder: dict[str, Any]
    ray_encoder: dict[str, Any]
    vector_encoder: dict[str, Any]
    entity_encoder: dict[str, Any]
    network: NetworkConfig
    trainer: TrainerConfig
    aids: AidsConfig
    budget: BudgetConfig
    self_play: SelfPlayConfig | None
    init_from: _Source | None = None
    init_layers: InitLayers = "all"


class RunConfig(Settings):
    """The settings of one run. `conf/config.yaml` has the defaults."""

    env: EnvConfig
    arm: ArmConfig
    encoder: dict[str, Any]
    ray_encoder: dict[str, Any]
    vector_encoder: dict[str, Any]
    entity_encoder: dict[str, Any] = Field(default={"_target_": "visenc.encoders.EntityAttention"})
    network: NetworkConfig
    trainer: TrainerConfig
    aids: AidsConfig
    budget: BudgetConfig
    self_play: SelfPlayConfig | None = None
    init_from: _Source | None = None
    init_layers: InitLayers = "all"
    # Where several are trained, all of them by name. The settings above then repeat the first one's.
    behaviors: dict[str, BehaviorConfig] = Field(default_factory=dict)
    eval: EvalConfig
    checkpoint: CheckpointConfig
    logger: LoggerConfig
    clip: bool
    seed: Seed
    device: str
    threads: Annotated[int, Field(ge=1, le=4096)] | None
    execution: Literal["auto", "eager", "cuda_graphs", "resident"] = "auto"
    run_dir: str | None
    extend: bool = False
    variant: dict[str, str]  # the swept settings that tell this run from others of its arm

    @model_validator(mode="before")
    @classmethod
    def _leave_critic_to_poca(cls, values: Any) -> Any:
        """POCA has a critic of its own, so the policy needs no second one."""
        network, trainer = (
            values.get(key) if isinstance(values, Mapping) else None for key in ("network", "trainer")
        )
        if isinstance(network, Mapping) and isinstance(trainer, Mapping) and trainer.get("kind") == "poca":
            return {**values, "network": {**network, "shared_critic": True}}
        return values

    @model_validator(mode="before")
    @classmethod
    def _choose_layout(cls, values: Any) -> Any:
        """From the settings alone, since a run must be found again when its source is gone."""
        if not isinstance(values, Mapping) or not isinstance(network := values.get("network"), Mapping):
            return values
        if network.get("layout") == "auto":
            theirs = str(values.get("init_from")).endswith(".pt") and values.get("init_layers") != "encoders"
            network = {**network, "layout": "mlagents" if theirs else "visenc"}
        if network.get("layout") == "mlagents":
            network = {**network, "cell_limit": None}
        return {**values, "network": network}

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        if self.network.layout == "mlagents":
            if not self.network.num_layers:
                raise ValueError("network.layout=mlagents needs network.num_layers=1 or more.")
            for key, plain in _PLAIN_ENCODERS.items():
                if any(getattr(self, key).get(option, value) != value for option, value in plain.items()):
                    raise ValueError(
                        f"With network.layout=mlagents, rays and vectors have no encoder, so {key} would be "
                        "ignored. Leave it as it is, or add network.layout=visenc."
                    )
        return self

    @field_validator("device")
    @classmethod
    def _check_device(cls, device: str) -> str:
        name, colon, index = device.partition(":")
        if name not in ("auto", "cpu", "cuda", "mps") or (colon and not (name == "cuda" and index.isdigit())):
            raise ValueError(f"'{device}' is not a device. Choose from: auto, cpu, cuda, cuda:N, mps.")
        return device

    @model_validator(mode="after")
    def _check_graphics(self) -> Self:
        # What may be a board is left to the environment, which refuses a camera once it has seen it.
        for_boards = str(self.encoder.get("_target_")).endswith((".Match3", ".FullyConnected"))
        for_boards |= any(sensor.kind == "grid" for sensor in (self.env.sensor_settings or {}).values())
        if (reason := self.env.why_no_frames) and "image" in self.arm.sensors and not for_boards:
            raise ValueError(f"{reason} For a grid or a board, which needs no graphics, use arm=all.")
        return self

    @model_validator(mode="after")
    def _check_validation(self) -> Self:
        if self.eval.every_steps and self.env.kind == "unity" and self.env.path is None:
            raise ValueError(
                "eval.every_steps scores the policy in a second player, and the Editor is only one. "
                "Set env.path to a build, or add eval.every_steps=null."
            )
        if self.eval.shifts and not self.env.built_in:
            raise ValueError(
                f"eval.shifts changes the looks of the arena, and {self.env.name} draws its own. Score other looks "
                "with visenc evaluate RUN and the environment's own settings."
            )
        return self

    @model_validator(mode="after")
    def _check_teams(self) -> Self:
        if self.trainer.overlaps and self.trainer.kind == "poca" and self.network.memory:
            raise ValueError("POCA with memory cannot overlap its updates. Add trainer.overlap=false.")
        if not self.trains_several:
            env = self.env
            if env.kind == "unity" and env.others is not None and not env.chosen:
                raise ValueError("env.others is set, so say with env.behavior which behaviour is trained.")
            return self
        what = "Self-play" if self.self_play else "Training several behaviours"
        if not isinstance(self.env, GameSettings):
            raise ValueError(
                f"{what} needs a game with teams or behaviours, and {self.env.name} has one kind of agent. Use "
                f"env=unity or a game such as env=arena/soccer{', or add self_play=none' * bool(self.self_play)}."
            )
        if self.trainer.overlaps:
            raise ValueError(f"{what} cannot overlap its updates. Add trainer.overlap=false.")
        if self.arm.teacher and self.arm.teacher.method == "distill":
            raise ValueError(f"{what} cannot distil a teacher. Choose an arm without one.")
        return self

    @model_validator(mode="after")
    def _check_something_is_learnt(self) -> Self:
        trainer, steps = self.trainer, self.budget.steps
        if trainer.kind == "sac" and steps and steps < trainer.buffer_init_steps + trainer.steps_per_update:
            raise ValueError(
                f"SAC would make no update in {steps:,} steps. Lower trainer.buffer_init_steps "
                f"({trainer.buffer_init_steps:,}), or raise the budget."
            )
        aids = self.aids.signals or self.aids.behavioral_cloning or self.aids.model_extra
        if not (trainer.reward_strength or aids or self.arm.teacher):
            raise ValueError(
                "trainer.reward_strength is 0 and no aid is on, so there is nothing to learn from."
            )
        return self

    @property
    def trains_several(self) -> bool:
        """Whether it trains more than one behaviour or team, and so steps a `Game` in place of an `Env`."""
        return bool(self.self_play or self.behaviors)

    def for_behavior(self, name: str) -> Self | None:
        """The settings as one of `behaviors` has them, or None if that one is not trained."""
        if (own := self.behaviors.get(name, self.behaviors.get(ANY_BEHAVIOR))) is None:
            return None
        return self.model_copy(update={**dict(own), "env": self.env.model_copy(update={"behavior": name})})

    @property
    def encoders(self) -> dict[SensorKind, dict[str, Any]]:
        """The encoder's `_target_` and options for each kind of sensor."""
        return {
            "image": self.encoder,
            "rays": self.ray_encoder,
            "vector": self.vector_encoder,
            "entities": self.entity_encoder,
        }

    def learning_settings(self) -> dict[str, Any]:
        """By dotted key, every setting that can change what this run learns or scores."""
        policies: list[RunConfig | BehaviorConfig] = [self, *self.behaviors.values()]
        needs = {
            Role.NEEDS_IMAGE: any(each.arm.may_read("image") for each in policies),
            Role.NEEDS_RAYS: any(
                each.arm.may_read("rays") or each.aids.may_predict_rays for each in policies
            ),
            Role.NEEDS_ENTITIES: any(each.arm.may_read("entities") for each in policies),
            Role.NEEDS_LSTM: any(each.network.memory == "lstm" for each in policies),
        }
        unread = [role for role, met in needs.items() if not met]
        settings = flatten(self.model_dump(mode="json"))
        if self.trainer.kind == "sac":
            settings["trainer.scale_free"] = bool(self.trainer.scale_free)
        if not self.env.train_levels:  # then it picks nothing
            settings["env.level_seed"] = None
        for prefix in ["", *(f"behaviors.{name}." for name in self.behaviors)]:
            if (
                settings[f"{prefix}init_from"] is None
            ):  # so runs from before these keys keep their fingerprints
                del settings[f"{prefix}init_from"], settings[f"{prefix}init_layers"]
        kept = without(settings, reduce(or_, unread, Role.INCIDENTAL))
        tags = settings.get("env.rays.tags")  # they are a segmentation's labels too
        if tags is not None and any(each.aids.may_predict_labels for each in policies):
            kept["env.rays.tags"] = tags
        return kept

    def fingerprint(self, *, budget: bool = True) -> str:
        """A hash of `learning_settings`, shared by runs that differ in nothing but their seed.

        Without the `budget`, it stays the same when a run is extended.
        """
        settings = {**self.learning_settings(), "seed": None}
        settings = settings if budget else without(settings, Role.BUDGET)
        settings = {key: value for key, value in settings.items() if not is_as_released(key, value)}
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]


def check_init_layers(runs: Sequence[RunConfig]) -> None:
    """Refuse a command whose `init_layers` has no source. Single runs may lack one, as a sweep's baseline does."""
    policies: list[RunConfig | BehaviorConfig] = [*runs]
    policies += [each for run in runs for each in run.behaviors.values()]
    sources = [each.init_from for each in policies if each.init_layers != "all"]
    if sources and not any(sources):
        raise VisencError(
            "init_layers=encoders says which layers to take from init_from, and that is not set. "
            "Add init_from=RUN, or leave init_layers out."
        )


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def differing_keys(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys whose value is not the same in all `settings`. A missing key counts as None."""
    keys = dict.fromkeys(key for values in settings for key in values)
    return [key for key in keys if any(values.get(key) != settings[0].get(key) for values in settings)]
