"""A policy that acts and learns through the kernels. Its weights and gradients stay torch's own tensors."""

from collections.abc import Mapping
from typing import cast

import numba
import numpy as np
import torch
from torch import Tensor

from visenc.encoders.policy import Policy
from visenc.experiments.envs.interface import Array
from visenc.experiments.training.fused import passes
from visenc.experiments.training.fused.heads import Batch
from visenc.experiments.training.fused.layout import Layout
from visenc.experiments.training.fused.tracing import Trace
from visenc.experiments.training.minibatches import Minibatch
from visenc.experiments.training.objective import Samples, Weights

_FLOPS_WORTH_A_THREAD = 2e6
_NO_NUMBERS, _NO_TABLE = np.empty(0, np.float32), np.empty((0, 0), np.float32)
_NO_CHOICES, _NO_MASK = np.empty((0, 0), np.int64), np.empty((0, 0), bool)


def _acting(rows: Array, allowed: Array, memory: Array, normal: Array, gumbel: Array, out: Array) -> Batch:
    unused = (_NO_CHOICES, _NO_NUMBERS, _NO_NUMBERS, _NO_NUMBERS, np.empty(0))
    return Batch(False, rows, rows, rows >= 0, allowed, memory, normal, gumbel, *unused, out)


class FusedPolicy:
    """Raises NoKernelError. The kernels trust their arguments, so everything is checked here."""

    def __init__(self, policy: Policy, sequence_length: int, threads: int) -> None:
        trace = Trace(policy)
        self._policy, self._layout = policy, Layout(trace, policy, sequence_length, threads)
        self._machine, self.memory_bytes = self._layout.machine, self._layout.memory_bytes
        self._sensors = [(index, step.sensor) for index, step in enumerate(trace.steps) if step.sensor]
        self._layers = [(index, step.layer) for index, step in enumerate(trace.steps) if step.layer]
        self._fields = {name: self._machine.steps[name] for name in self._machine.steps.dtype.names or ()}

    def compile(self) -> None:
        """Or load from numba's cache, so that neither happens on the training clock."""
        machine, rows = self._machine, np.empty(0, np.int64)
        self.refresh()
        passes.run(machine, _acting(rows, _NO_MASK, _NO_TABLE, _NO_TABLE, _NO_TABLE, _NO_TABLE), rows)
        passes.add_gradients(machine.steps, machine.workspaces, 0, 0)

    @staticmethod
    def runs_beside_other_kernels() -> bool:
        """numba's fallback for threads ends the process if two kernels start at once."""
        return bool(numba.threading_layer() != "workqueue")

    def refresh(self) -> None:
        """Call it after the weights or the normalisers have changed."""
        fields, log_std = self._fields, self._policy.head.log_std
        for index, branch in self._sensors:
            if branch.normalizer is not None:
                fields["mean"][index] = branch.normalizer.mean.data_ptr()
                fields["variance"][index] = branch.normalizer.variance.data_ptr()
        for index, layer in self._layers:
            fields["weight"][index] = layer.weight.data_ptr()
            fields["bias"][index] = cast(Tensor, layer.bias).data_ptr()
        if len(log_std):
            self._machine.log_std[:] = log_std.detach().numpy()
        passes.pack_weights(self._machine.steps, self._machine.weights, len(self._machine.workspaces))

    def decide(
        self,
        observations: Mapping[str, Tensor],
        allowed: Array | None,
        memory: Array,
        normal: Array,
        gumbel: Array,
    ) -> Array:
        """float32 [n, ...]: value, log-probability, continuous and discrete actions, next memory."""
        count, actions = len(memory), self._policy.actions
        assert memory.shape[1] == self._policy.state_size
        assert allowed is None or allowed.shape == gumbel.shape
        assert (normal.shape, gumbel.shape) == ((count, actions.continuous), (count, actions.choices))
        out = np.empty((count, 2 + actions.continuous + len(actions.branches) + memory.shape[1]), np.float32)
        mask = _NO_MASK if allowed is None else allowed
        self._run(observations, _acting(np.arange(count), mask, memory, normal, gumbel, out))
        return out

    def accumulate(
        self, observations: Mapping[str, Tensor], samples: Samples, minibatch: Minibatch, weights: Weights
    ) -> Tensor:
        """Adds the gradient of PPO's loss to the policy's. Returns the terms of `objective.ppo_loss`."""
        self.refresh()
        chosen, machine, fields = minibatch.samples, self._machine, self._fields
        out = np.empty((len(chosen), 4), np.float32)
        batch = Batch(
            learning=True,
            rows=samples.row.numpy()[chosen],
            samples=chosen,
            starts=minibatch.starts,
            allowed=_NO_MASK if samples.allowed is None else samples.allowed.numpy(),
            memory=samples.memory.numpy(),
            continuous=samples.continuous.numpy(),
            gumbel=_NO_TABLE,
            discrete=samples.discrete.numpy(),
            log_prob=samples.log_prob.numpy(),
            advantage=samples.advantage.numpy(),
            target=samples.target.numpy(),
            weights=np.array(weights, np.float64),
            out=out,
        )
        threads = self._run(observations, batch)
        for index, layer in self._layers:
            fields["weight_gradient"][index] = cast(Tensor, layer.weight.grad).data_ptr()
            fields["bias_gradient"][index] = cast(Tensor, cast(Tensor, layer.bias).grad).data_ptr()
        passes.add_gradients(machine.steps, machine.workspaces, 2 * machine.to_gradient, threads)
        if count := len(machine.log_std):
            gradient = cast(Tensor, self._policy.head.log_std.grad).numpy()
            gradient += machine.workspaces[:threads, -count:].sum(0)
        return torch.from_numpy(out.T)

    def _run(self, observations: Mapping[str, Tensor], batch: Batch) -> int:
        """Returns how many threads took part."""
        count, held = len(batch.rows), []
        for index, branch in self._sensors:
            spec, stored = branch.spec, observations[branch.spec.name].contiguous()
            assert stored.shape[1:] == spec.stored_shape
            assert stored.dtype == getattr(torch, spec.stored_dtype)
            assert batch.rows.max() < len(stored)
            self._fields["data"][index] = stored.data_ptr()
            held.append(stored)
        work = count * self._layout.flops * (3 if batch.learning else 1)
        threads = max(min(len(self._machine.workspaces), int(work // _FLOPS_WORTH_A_THREAD)), 1)
        cuts = np.arange(threads + 1) * count // threads
        if batch.learning and self._policy.state_size:  # a sequence stays with one thread
            firsts = np.append(batch.starts.nonzero()[0], count)
            assert firsts[0] == 0
            assert np.diff(firsts).max() <= self._machine.block
            cuts = firsts[np.searchsorted(firsts, cuts)]
        passes.run(self._machine, batch, cuts)
        return threads
