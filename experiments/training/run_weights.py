"""The weights of an earlier run, under the names that they would have in a new run's policy."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from pydantic import TypeAdapter
from torch import Tensor

from visenc.encoders.policy import Policy
from visenc.encoders.specs import ActionSpec, SensorSpec
from visenc.errors import VisencError
from visenc.experiments.envs.interface import EnvSpec
from visenc.experiments.inference.arms import select_sensors
from visenc.experiments.runs import checkpoint
from visenc.experiments.runs.config import RunConfig
from visenc.experiments.runs.folder import RunFolder

CONTINUOUS_OUTPUTS = ("head.mean.", "head.log_std", "head.spread.")
_BOTH_CRITICS = {"critic_fusion.": "fusion.", "head.critic_body.": "head.body."}


@dataclass
class Offer:
    """What a source has for a policy. Names are those of that policy's `state_dict`."""

    steps: int  # that went into the weights
    weights: dict[str, Tensor] = field(default_factory=dict)
    withheld: dict[str, str] = field(
        default_factory=dict
    )  # by the start of names, why they are not to be taken
    critics: Mapping[str, Any] | None = None  # the state of a SAC or POCA trainer like the new one

    def withhold_other_actions(self, had: ActionSpec, was_squashed: bool, policy: Policy) -> None:
        """Outputs of the same size may still mean other actions."""
        if had.branches != policy.actions.branches:
            self.withheld["head.logits."] = f"the source's discrete branches are {list(had.branches)}"
        if was_squashed != policy.squashed:
            reason = "SAC and PPO scale continuous actions differently"
            self.withheld |= dict.fromkeys(CONTINUOUS_OUTPUTS, reason)

    def copy_actor_to_critic(self) -> None:
        """For a source whose critic shared the actor's layers, so that a critic of its own starts as that was."""
        for critic, actor in _BOTH_CRITICS.items():
            self.weights |= _renamed(self.weights, actor, critic)
            self.withheld |= _renamed(self.withheld, actor, critic)


def read_run(folder: RunFolder, config: RunConfig, policy: Policy) -> Offer:
    """From the last checkpoint in `folder`, for the `policy` of `config`. It imports no code that the run names."""
    source, result = folder.config(), folder.sound_result() or {}
    if (state := checkpoint.load_latest(folder.checkpoints, lambda _: None)) is None:
        raise VisencError(f"{folder.path} has no checkpoint.")
    if result.get("status") == "finished" and state["spent"]["steps"] < result["steps"]:
        raise VisencError(f"the final checkpoint of {folder.path} is damaged or missing.")
    spec = TypeAdapter(EnvSpec).validate_python(state["env_spec"])
    sensors = select_sensors(source.arm, spec.sensors, spec.on_request)
    stored = {name: torch.from_numpy(array) for name, array in state["policy"].items()}
    offer = Offer(state["spent"]["steps"] + (result.get("init_from") or {}).get("steps", 0))
    offer.weights = {name: tensor for name, tensor in stored.items() if ".sensors." not in name}
    places = [_counterpart(sensor, policy.sensors, sensors) for sensor in policy.sensors]
    # By the weights, since a pretrained encoder ignores the setting.
    normalized = [
        each.kind == "image" and f"fusion.sensors.{place}.encoder.0.variance" in stored
        for place, each in enumerate(sensors)
    ]
    same_layout = source.network.layout == config.network.layout
    if not same_layout and config.init_layers == "all":
        raise VisencError(
            f"{folder.path} has network.layout={source.network.layout}. Add that, or init_layers=encoders."
        )
    for fusion in ("fusion", "critic_fusion"):
        for number, (sensor, place) in enumerate(zip(policy.sensors, places, strict=True)):
            own = f"{fusion}.sensors.{number}."
            if place is None:
                offer.withheld[own] = "the source reads no such sensor"
            elif reason := _why_unlike(source.encoders[sensor.kind], config.encoders[sensor.kind]):
                offer.withheld[own] = reason
            elif normalized[place] != (policy.fusion.branches[number].frame_normalizer is not None):
                offer.withheld[own] = (
                    f"the source's encoder has normalize_frames={json.dumps(normalized[place])}"
                )
            else:
                offer.weights |= _renamed(stored, f"{fusion}.sensors.{place}.", own)
        if places != list(range(len(sensors))) or not same_layout:
            offer.withheld[f"{fusion}.mix."] = "the source joins other inputs"
    offer.withhold_other_actions(spec.actions, source.trainer.squashed, policy)
    if source.network.shared_critic and not config.network.shared_critic:
        offer.copy_actor_to_critic()
    if source.trainer.kind != config.trainer.kind:
        offer.withheld["head.value."] = f"the source was trained with {source.trainer.kind.upper()}"
    elif config.network.shared_critic and not source.network.shared_critic:
        offer.withheld["head.value."] = "the source's critic is a network of its own"
    elif len({bool(getattr(each.trainer, "scale_free", False)) for each in (source, config)}) == 1:
        offer.critics = _trainer_state(folder, state)
    return offer


def _why_unlike(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> str:
    """Layers of one size may still not belong together, as a pretrained ResNet's and one's from scratch do not."""
    if theirs["_target_"] != ours["_target_"]:
        return f"the source's encoder is {theirs['_target_'].rpartition('.')[2]}"
    for key in ("standardize", "weights", "run", "sensor"):
        if (theirs.get(key) or None) != (ours.get(key) or None):
            return f"the source's encoder has {key}={json.dumps(theirs.get(key))}"
    return ""


def _trainer_state(folder: RunFolder, state: checkpoint.State) -> Mapping[str, Any] | None:
    """A behaviour's folder has only its policy. The rest is in the checkpoint of the run around it."""
    whole = state if "trainer" in state else checkpoint.peek(RunFolder(folder.path / ".." / "..").checkpoints)
    each = [whole, *whole.get("other_behaviors", {}).values()]
    return next((own["trainer"] for own in each if own.get("spent") == state["spent"]), None)


def _counterpart(sensor: SensorSpec, ours: Sequence[SensorSpec], theirs: Sequence[SensorSpec]) -> int | None:
    """The place of the sensor with its name, or else of the only one of its kind and shape that has no namesake."""
    for place, other in enumerate(theirs):
        if (other.name, other.kind) == (sensor.name, sensor.kind):
            return place
    shared = {each.name for each in ours} & {each.name for each in theirs}

    def alike(sensors: Sequence[SensorSpec]) -> list[int]:
        looks = [(each.kind, each.shape) if each.name not in shared else None for each in sensors]
        return [place for place, look in enumerate(looks) if look == (sensor.kind, sensor.shape)]

    return alike(theirs)[0] if len(alike(ours)) == len(alike(theirs)) == 1 else None


def _renamed(values: Mapping[str, Any], old: str, new: str) -> dict[str, Any]:
    return {new + name.removeprefix(old): value for name, value in values.items() if name.startswith(old)}
