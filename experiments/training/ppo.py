"""Proximal policy optimisation. Without aids, nothing in `update` waits for the device."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from visenc.encoders.build import seeded
from visenc.experiments.envs.interface import Array
from visenc.experiments.training.actor import Actor
from visenc.experiments.training.advantage import advantages, cut_sequences
from visenc.experiments.training.aids.interface import Aid, Answer
from visenc.experiments.training.budget import scheduled
from visenc.experiments.training.config import RunConfig
from visenc.experiments.training.dense_pass import DensePass, is_dense
from visenc.experiments.training.hardware import upload
from visenc.experiments.training.minibatches import Piece, plan_epoch
from visenc.experiments.training.objective import Targets, Weights, autograd_loss, direct_loss
from visenc.experiments.training.rollout import Rollout
from visenc.experiments.training.trainer import Trainer, Update
from visenc.experiments.training.transitions import Transitions
from visenc.experiments.training.value_streams import ValueStreams

# Where ML-Agents' linear schedules end.
_LAST_EPSILON, _LAST_BETA = 0.1, 1e-5


class Samples(NamedTuple):
    """Columns with one entry per decision."""

    row: Tensor
    continuous: Tensor
    discrete: Tensor
    allowed: Tensor
    memory: Tensor
    log_prob: Tensor
    advantage: Tensor
    target: Tensor  # of the value
    stream_targets: Tensor  # of the values that aids add
    fresh: Tensor


class PPO(Trainer):
    def __init__(
        self,
        config: RunConfig,
        actor: Actor,
        aids: Sequence[Aid],
        reward_scale: float,
        rng: np.random.Generator,
    ) -> None:
        assert config.trainer.kind == "ppo"
        self.config = config.trainer
        with seeded(config.seed, "value streams"):
            self._streams = ValueStreams(aids, actor.policy.head.body.width).to(actor.device)
        super().__init__(config, actor, aids, self._streams, reward_scale, rng)
        self._loss = direct_loss if actor.device.type == "cpu" else autograd_loss
        plain = actor.device.type == "cpu" and not (aids or actor.bfloat16)
        self._dense = DensePass(actor.policy) if plain and is_dense(actor.policy) else None
        self._gathered: dict[str, Tensor] = {}

    def update(self, rollout: Rollout, used: Array, masked: bool, progress: float) -> Update:
        config, policy, device = self.config, self.actor.policy, self.actor.device
        learning_rate = self._learning_rate(progress)
        epsilon = scheduled(config.epsilon_schedule, config.epsilon, _LAST_EPSILON, progress)
        beta = scheduled(config.beta_schedule, config.beta, _LAST_BETA, progress)

        everything = self._samples(rollout, used)
        sequence = cut_sequences(rollout.rows, used, self._sequence_length) if policy.state_size else None
        policy.train()
        seen: list[Tensor] = []
        gradient_steps = 0
        for _ in range(config.num_epoch):
            order, minibatches = plan_epoch(
                len(used), sequence, config.batch_size, self.actor.piece_size, self.rng, device
            )
            shuffle = upload(order, device)
            samples = Samples(*(column.index_select(0, shuffle) for column in everything))
            for pieces in minibatches:
                size = pieces[-1].span.stop - pieces[0].span.start
                weights = Weights(epsilon, config.value_weight, beta, 1 / size)
                seen += [
                    self._accumulate(rollout, samples, piece, masked, weights, progress) for piece in pieces
                ]
                if not gradient_steps:
                    drift = (torch.cat(seen, 1)[0].abs() * samples.fresh[:size]).max()
                self.optimizer.step(learning_rate, config.max_grad_norm)
                gradient_steps += 1

        log_ratio, surrogate, value_error, entropy = torch.cat(seen, 1)
        measures = {
            "policy_loss": -surrogate.mean(),
            "value_loss": value_error.mean(),
            "entropy": entropy.mean(),
            "approx_kl": (log_ratio.expm1() - log_ratio).mean(),
            "clip_fraction": (log_ratio.expm1().abs() > epsilon).float().mean(),
            "value_estimate": everything.target.mean(),
            "first_ratio_error": drift,  # 0 unless acting and learning compute different things
        }
        return Update(
            gradient_steps, {"learning_rate": learning_rate, "epsilon": epsilon, "beta": beta}, measures
        )

    def signal_batches(self, rollout: Rollout, used: Array) -> Iterator[Transitions]:
        size = min(self.config.batch_size, len(used))
        for _ in range(self.config.num_epoch):
            for numbers in self.rng.permutation(used)[: len(used) // size * size].reshape(-1, size):
                yield Transitions(rollout, numbers, self.actor.policy)

    def _samples(self, rollout: Rollout, used: Array) -> Samples:
        config, rows = self.config, rollout.rows[: rollout.size].copy()
        rows["reward"] *= self._reward_scale
        advantage = advantages(rows, used, config.gamma, config.lambd, config.time_horizon)
        columns = {name: rows[name][used] for name in Samples._fields if name in (rows.dtype.names or ())}
        columns["row"] = used
        columns["target"] = advantage + rows["value"][used]
        columns["stream_targets"] = np.empty((len(used), 0), np.float32)
        if self._streams.count:
            advantage, columns["stream_targets"] = self._streams.estimate(
                self.actor, rollout, rows, used, config, advantage
            )
        columns["advantage"] = (advantage - advantage.mean()) / max(
            advantage.std() + np.float32(1e-8), np.float32(config.advantage_floor)
        )
        return Samples(**{name: upload(column, self.actor.device) for name, column in columns.items()})

    def _accumulate(
        self,
        rollout: Rollout,
        samples: Samples,
        piece: Piece,
        masked: bool,
        weights: Weights,
        progress: float,
    ) -> Tensor:
        """Add a piece's share of the minibatch's gradient. Returns the terms of its loss."""
        span = piece.span
        observations = self._gather(rollout, samples.row[span])
        context = (
            samples.allowed[span] if masked else None,
            piece.starting(samples.memory[span]),
            piece.sequences,
        )
        columns = (samples.continuous, samples.discrete, samples.log_prob, samples.advantage, samples.target)
        targets = Targets(*(column[span] for column in columns))
        if self._dense:
            _, gradients, terms = direct_loss(self._dense.forward(observations, context[0]), targets, weights)
            self._dense.backward(gradients)
            return terms
        with self.actor.autocast():
            output = self.actor.policy(observations, *context)
        tensors, gradients, terms = self._loss(output, targets, weights)
        added = self._aid_losses(Answer(observations, context, output, progress))
        if self._streams.count:
            error = self._streams(observations, output.judged) - samples.stream_targets[span]
            added.append(weights.value * error.square().sum())
        tensors += [loss * weights.sample for loss in added]
        gradients += [None] * len(added)
        torch.autograd.backward(tensors, cast(list[Tensor], gradients))
        return terms

    def _gather(self, rollout: Rollout, rows: Tensor) -> dict[str, Tensor]:
        observations = {}
        for name, stored in rollout.observations.items():
            if name not in self._gathered or len(self._gathered[name]) < len(rows):
                self._gathered[name] = stored.new_empty(len(rows), *stored.shape[1:])
            observations[name] = torch.index_select(stored, 0, rows, out=self._gathered[name][: len(rows)])
        return observations
