"""Proximal policy optimisation. Nothing in `update` waits for the device."""

from collections.abc import Mapping
from typing import Any, NamedTuple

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


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, epsilon: float) -> Tensor:
    """The objective to maximise, per sample."""
    ratio = log_ratio.exp()
    return torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)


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
        self._parameters = [parameter for parameter in actor.policy.parameters() if parameter.requires_grad]
        fused = actor.device.type in ("cpu", "cuda")
        self.optimizer = torch.optim.Adam(self._parameters, config.learning_rate, fused=fused)
        self._gathered: dict[str, Tensor] = {}

    def update(self, rollout: Rollout, used: Array, masked: bool, progress: float) -> Update:
        """Learn from the `used` rows. `progress` is the share of the budget spent before them."""
        config, policy, device = self.config, self.actor.policy, self.actor.device
        learning_rate = scheduled(
            config.learning_rate_schedule, config.learning_rate, _LAST_LEARNING_RATE, progress
        )
        epsilon = scheduled(config.epsilon_schedule, config.epsilon, _LAST_EPSILON, progress)
        beta = scheduled(config.beta_schedule, config.beta, _LAST_BETA, progress)
        self.optimizer.param_groups[0]["lr"] = learning_rate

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
                self.optimizer.zero_grad()
                size = pieces[-1].span.stop - pieces[0].span.start
                for piece in pieces:
                    loss, terms = self._loss(rollout, samples, piece, masked, epsilon, beta)
                    (loss / size).backward()
                    seen.append(terms)
                if not gradient_steps:
                    drift = (torch.cat(seen, 1)[0].abs() * samples.fresh[:size]).max()
                if config.max_grad_norm:
                    torch.nn.utils.clip_grad_norm_(
                        self._parameters, config.max_grad_norm, foreach=device.type != "meta"
                    )
                self.optimizer.step()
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

    def _loss(
        self, rollout: Rollout, samples: Samples, piece: Piece, masked: bool, epsilon: float, beta: float
    ) -> tuple[Tensor, Tensor]:
        """The loss summed over a piece, and its terms [4, rows] for the record."""
        span = piece.span
        observations = self._gather(rollout, samples.row[span])
        memory = samples.memory[span] if piece.firsts is None else samples.memory[span][piece.firsts]
        context = (samples.allowed[span] if masked else None, memory, piece.sequences)
        with self.actor.autocast():
            distribution, value, _ = clean = self.actor.policy(observations, *context)
        log_ratio = (
            distribution.log_prob(samples.continuous[span], samples.discrete[span]) - samples.log_prob[span]
        )
        surrogate = clipped_surrogate(log_ratio, samples.advantage[span], epsilon)
        value_error = (value - samples.target[span]).square()
        entropy = distribution.entropy()
        loss = (self.config.value_weight * value_error - surrogate - beta * entropy).sum()
        if self._shift:
            with self.actor.autocast():
                shifted = self.actor.policy(shift_images(observations, self._shift), *context)
            loss = loss + self.config.consistency_weight * inconsistency(clean, shifted).sum()
        with torch.no_grad():
            return loss, torch.stack([log_ratio, surrogate, value_error, entropy])

    def _gather(self, rollout: Rollout, rows: Tensor) -> dict[str, Tensor]:
        observations = {}
        for name, stored in rollout.observations.items():
            if name not in self._gathered or len(self._gathered[name]) < len(rows):
                self._gathered[name] = stored.new_empty(len(rows), *stored.shape[1:])
            observations[name] = torch.index_select(stored, 0, rows, out=self._gathered[name][: len(rows)])
        return observations

    def state(self) -> dict[str, Any]:
        return {str(index): moments for index, moments in self.optimizer.state_dict()["state"].items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        moments = {int(i): {k: torch.from_numpy(v) for k, v in saved.items()} for i, saved in state.items()}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        # Fused Adam walks raw memory, so each moment must be laid out like its parameter.
        for parameter, loaded in self.optimizer.state.items():
            for name in ("exp_avg", "exp_avg_sq"):
                loaded[name] = torch.empty_like(parameter).copy_(loaded[name])
