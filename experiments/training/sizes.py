"""Refuses a run that would not fit in memory before the memory is taken, and names the settings to lower."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import nn

from visenc.encoders.config import NetworkConfig
from visenc.encoders.layers import MAX_DENSE_WEIGHTS
from visenc.errors import VisencError
from visenc.experiments.envs.arena.config import ArenaConfig
from visenc.experiments.hardware import free_memory
from visenc.experiments.runs.config import RunConfig, flatten

BYTES_PER_PARAMETER = 4 * 7  # weight, gradient, Adam's two moments, and a snapshot of three of them
_BYTES_TO_MEASURE = 4 * 3  # weight, and the copy with its gradient that costs are measured on
_BYTES_PER_LAYER = 20_000  # Python's objects, in all copies
_BYTES_PER_SAMPLE = 48  # in each of PPO's epochs: its place in the shuffle, and the terms of its loss
_CPU = torch.device("cpu")

Needs = Mapping[str, int]  # bytes, by the settings that they grow with


def check_memory(needs: Needs, device: torch.device) -> int:
    """Returns the sum of `needs`, or raises VisencError with advice for the largest if that is not free."""
    if (needed := sum(needs.values())) > (free := free_memory(device)):
        largest = max(needs, key=needs.__getitem__)
        raise VisencError(
            f"This run needs about {size_text(needed)} of memory on {device}, but {size_text(free)} are free.\n"
            f"Lower {largest}: that part takes {size_text(needs[largest])}."
        )
    return needed


def buffer_keys(config: RunConfig) -> str:
    """The settings that the stored steps grow with."""
    memory = f", network.memory_size ({config.network.memory_size:,})" * bool(config.network.memory)
    return (
        f"trainer.buffer_size ({config.trainer.buffer_size:,}){memory}, {config.env.agents_key}, "
        "or the sensors' size or stacks"
    )


def network_keys(config: RunConfig) -> str:
    """The settings that the policy's weights grow with. Which of an encoder's options are sizes is not known."""
    network = config.network
    sizes: dict[str, object] = {
        "network.hidden_units": network.hidden_units,
        "network.num_layers": network.num_layers,
    }
    sizes |= {"network.memory_size": network.memory_size} if network.memory else {}
    sections = ("encoder.", "ray_encoder.", "vector_encoder.", "entity_encoder.")
    sizes |= {key: value for key, value in config.learning_settings().items() if key.startswith(sections)}
    return f"{_listed(sizes)}, or the sensors' size"


def aid_keys(config: RunConfig) -> str:
    """The settings that the aids' weights may grow with."""
    sizes = flatten(config.aids.model_dump(exclude={"curriculum"}), "aids.")
    return _listed({**sizes, "network.hidden_units": config.network.hidden_units})


def needs_before_building(config: RunConfig, capacity: int, observation_bytes: int) -> Needs:
    """The least that the run needs, from its settings alone. `capacity` is the rollout's number of rows."""
    trainer = config.trainer
    needs = {buffer_keys(config): capacity * observation_bytes, **_head_needs(config.network)}
    if trainer.kind != "sac":
        keys = f"trainer.num_epoch ({trainer.num_epoch:,}) or trainer.buffer_size ({trainer.buffer_size:,})"
        needs[keys] = trainer.num_epoch * trainer.buffer_size * _BYTES_PER_SAMPLE
    if isinstance(config.env, ArenaConfig):  # scoring comes last, when a failure costs the most
        worlds = config.env.eval_worlds
        needs[f"env.eval_worlds ({worlds:,}), or the sensors' size or stacks"] = worlds * observation_bytes
    return needs


def _head_needs(network: NetworkConfig) -> Needs:
    units, layers, bodies = network.hidden_units, network.num_layers, 1 if network.shared_critic else 2
    if units * (units if layers else 1) > MAX_DENSE_WEIGHTS:
        raise VisencError(
            f"Lower network.hidden_units ({units:,}): a dense layer may have at most {MAX_DENSE_WEIGHTS:,} weights."
        )
    keys = f"network.hidden_units ({units:,}) or network.num_layers ({layers:,})"
    needs = {keys: bodies * (layers * (units * units * BYTES_PER_PARAMETER + _BYTES_PER_LAYER) + 64 * units)}
    if network.memory:
        gates, width = (4, network.memory_size // 2) if network.memory == "lstm" else (3, network.memory_size)
        weights = bodies * gates * width * (units + width)
        needs[f"network.memory_size ({network.memory_size:,})"] = weights * BYTES_PER_PARAMETER
    return needs


@contextmanager
def limiting_weights(keys: str) -> Iterator[None]:
    """Stops the block as soon as its modules have too many weights, which options that each look fine can make."""
    free, count = free_memory(_CPU), 0

    def add(_module: nn.Module, _name: str, weights: nn.Parameter | None) -> None:
        nonlocal count
        # This comes before the weights are filled, and until then they take no memory.
        count += 0 if weights is None or nn.parameter.is_lazy(weights) else weights.numel()
        if count * _BYTES_TO_MEASURE > free:
            raise VisencError(
                f"This run's networks have over {count:,} weights, too many for the {size_text(free)} of memory "
                f"that are free.\nLower {keys}."
            )

    with nn.modules.module.register_module_parameter_registration_hook(add):
        yield


def _listed(settings: Mapping[str, object]) -> str:
    """Those that are whole numbers above 1, or lists, largest first."""
    sizes = {key: value for key, value in settings.items() if isinstance(value, int) and value > 1}
    lists = [f"{key} ({value})" for key, value in settings.items() if isinstance(value, list) and value]
    return ", ".join(
        [*(f"{key} ({sizes[key]:,})" for key in sorted(sizes, key=sizes.__getitem__)[::-1]), *lists]
    )


def size_text(count: int) -> str:
    """A number of bytes, in MB or GB."""
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
