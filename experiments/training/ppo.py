"""Proximal policy optimisation. Nothing in `update` waits for the device."""

from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from visenc.experiments.envs.interface import Array
from visenc.experiments.training.actor import Actor
from visenc.experiments.training.advantage import advantages, cut_sequences
from visenc.experiments.training.budget import scheduled
from visenc.experiments.training.config import PPOConfig
from visenc.experiments.training.consistency import inconsistency, shift_images
from visenc.experiments.training.hardware import upload
from visenc.experiments.training.minibatches import Piece, plan_epoch
from visenc.experiments.training.objective import Targets, Weights, autograd_loss, direct_loss
from visenc.experiments.training.optimizer import FlatAdam
from visenc.experiments.training.rollout import Rollout

# Where ML-Agents' linear schedules end.
_LAST_LEARNING_RATE, _LAST_EPSILON, _LAST_BETA = 1e-10, 0.1, 1e-5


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
    fresh: Tensor


class Update(NamedTuple):
    gradient_steps: int
    settings: dict[str, float]
    measures: dict[str, Tensor]  # scalars, still on the device


class PPO:
    def __init__(
        self,
        actor: Actor,
        config: PPOConfig,
        sequence_length: int,
        reward_scale: float,
        rng: np.random.Generator,
    ) -> None:
        self.actor, self.config, self.rng = actor, config, rng
        self._sequence_length = sequence_length
        self._reward_scale = reward_scale * config.reward_strength
        self._shift = config.random_shift if any(s.kind == "image" for s in actor.policy.sensors) else 0
        self.optimizer = FlatAdam(actor.policy)
        self._loss = direct_loss if actor.device.type == "cpu" else autograd_loss
        self._gathered: dict[str, Tensor] = {}

    def update(self, rollout: Rollout, used: Array, masked: bool, progress: float) -> Update:
        """Learn from the `used` rows. `progress` is the share of the budget spent before them."""
        config, policy, device = self.config, self.actor.policy, self.actor.device
        learning_rate = scheduled(
            config.learning_rate_schedule, config.learning_rate, _LAST_LEARNING_RATE, progress
        )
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
                seen += [self._accumulate(rollout, samples, piece, masked, weights) for piece in pieces]
                if not gradient_steps:
                    drift = (torch.cat(seen, 1)[0].abs() * samples.fresh[:size]).max()
                self.optimizer.step(learning_rate, config.max_grad_norm)
                gradient_steps += 1
        policy.update_normalizers(rollout.observations, everything.row)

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

    def _samples(self, rollout: Rollout, used: Array) -> Samples:
        config, rows = self.config, rollout.rows[: rollout.size].copy()
        rows["reward"] *= self._reward_scale
        advantage = advantages(rows, used, config.gamma, config.lambd, config.time_horizon)
        columns = {name: rows[name][used] for name in Samples._fields if name in (rows.dtype.names or ())}
        columns["row"] = used
        columns["target"] = advantage + rows["value"][used]
        columns["advantage"] = (advantage - advantage.mean()) / (advantage.std() + np.float32(1e-8))
        return Samples(**{name: upload(column, self.actor.device) for name, column in columns.items()})

    def _accumulate(
        self, rollout: Rollout, samples: Samples, piece: Piece, masked: bool, weights: Weights
    ) -> Tensor:
        """Add a piece's share of the minibatch's gradient. Returns the terms of its loss."""
        span = piece.span
        observations = self._gather(rollout, samples.row[span])
        memory = samples.memory[span] if piece.firsts is None else samples.memory[span][piece.firsts]
        context = (samples.allowed[span] if masked else None, memory, piece.sequences)
        with self.actor.autocast():
            output = self.actor.policy(observations, *context)
        targets = (samples.continuous, samples.discrete, samples.log_prob, samples.advantage, samples.target)
        tensors, gradients, terms = self._loss(
            output, Targets(*(column[span] for column in targets)), weights
        )
        if self._shift:
            with self.actor.autocast():
                shifted = self.actor.policy(shift_images(observations, self._shift), *context)
            tensors.append(
                inconsistency(output, shifted).sum() * (self.config.consistency_weight * weights.sample)
            )
            gradients.append(None)
        torch.autograd.backward(tensors, cast(list[Tensor], gradients))
        return terms

    def _gather(self, rollout: Rollout, rows: Tensor) -> dict[str, Tensor]:
        observations = {}
        for name, stored in rollout.observations.items():
            if name not in self._gathered or len(self._gathered[name]) < len(rows):
                self._gathered[name] = stored.new_empty(len(rows), *stored.shape[1:])
            observations[name] = torch.index_select(stored, 0, rows, out=self._gathered[name][: len(rows)])
        return observations
