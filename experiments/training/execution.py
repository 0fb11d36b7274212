"""How a run's network is executed: by torch, by our fused kernels, or through CUDA graphs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from visenc.errors import VisencError
from visenc.experiments.envs.interface import Array
from visenc.experiments.training.actor import Actor, Noise, Rows
from visenc.experiments.training.config import RunConfig
from visenc.experiments.training.graphs import Graphed

if TYPE_CHECKING:
    from visenc.experiments.training.fused.policy import FusedPolicy


def check_execution(config: RunConfig, device: torch.device) -> None:
    if config.execution == "cuda_graphs" and device.type != "cuda":
        raise VisencError(f"execution=cuda_graphs needs a CUDA device, but this run is on {device}.")
    if config.trainer.overlaps and device.type == "mps":
        raise VisencError("trainer.overlap cannot run on MPS, where two threads would share one queue.")


def fuse(config: RunConfig, actor: Actor) -> tuple["FusedPolicy | None", str]:
    """The policy's fused form if it has one, and a few words on what runs it."""
    if config.execution == "cuda_graphs":
        return None, "CUDA graphs"
    if config.execution == "eager" or actor.device.type != "cpu" or actor.bfloat16:
        return None, "torch"
    from visenc.experiments.training.fused.policy import FusedPolicy
    from visenc.experiments.training.fused.tracing import NoKernelError

    try:
        return FusedPolicy(
            actor.policy, config.network.sequence_length, torch.get_num_threads()
        ), "fused kernels"
    except NoKernelError as missing:
        return None, f"torch (there is no fused kernel for {missing})"


def quickest_actor(config: RunConfig, actor: Actor, fused: "FusedPolicy | None") -> Actor:
    """For the collector. Scoring keeps to torch, so that a score is that of the very module that is exported."""
    if fused:
        # Threads spin for a while after their work, on the cores where other players are simulating.
        return _FusedActor(actor, fused, alone=config.env.kind == "unity" and config.env.num_players > 1)
    return _GraphedActor(actor) if config.execution == "cuda_graphs" else actor


class _FusedActor(Actor):
    def __init__(self, actor: Actor, fused: "FusedPolicy", alone: bool) -> None:
        super().__init__(actor.policy, actor.device, actor.piece_size)
        self._fused, self._alone = fused, alone
        fused.compile()

    def begin(self) -> None:
        self._fused.refresh()

    def _answer(
        self,
        observations: Mapping[str, Tensor],
        rows: Rows,
        allowed: Array | None,
        memory: Array,
        noise: Noise | None,
    ) -> Array:
        actions, count = self.policy.actions, len(memory)
        if noise is None:
            noise = (
                np.zeros((count, actions.continuous), np.float32),
                np.zeros((count, actions.choices), np.float32),
            )
        if isinstance(rows, slice):
            rows = np.arange(rows.start or 0, (rows.start or 0) + count)
        return self._fused.decide(observations, rows, allowed, memory, *noise, self._alone)


class _GraphedActor(Actor):
    def __init__(self, actor: Actor) -> None:
        super().__init__(actor.policy, actor.device, actor.piece_size, actor.bfloat16, actor.cache)
        self._on_device = Graphed(self._packed)
        # After a capture in inference mode, torch 2.9 cannot capture the update.
        self._without_gradients = torch.no_grad
