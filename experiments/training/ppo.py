"""Proximal policy optimisation. Without aids, nothing in `update` waits for the device."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from visenc.encoders.build import seeded
from visenc.encoders.policy import Policy
from visenc.encoders.specs import SensorSpec
from visenc.experiments.envs.interface import Array
from visenc.experiments.training.advantage import advantages, cut_sequences
from visenc.experiments.training.aids.interface import Aid, Answer
from visenc.experiments.training.budget import scheduled
from visenc.experiments.training.config import RunConfig
from visenc.experiments.training.costs import Costs
from visenc.experiments.training.graphs import Graphed
from visenc.experiments.training.hardware import upload
from visenc.experiments.training.minibatches import Minibatch, Piece, plan_epoch
from visenc.experiments.training.objective import Samples, Weights, ppo_loss
from visenc.experiments.training.rollout import Rollout
from visenc.experiments.training.trainer import Parts, Trainer, Update
from visenc.experiments.training.transitions import Transitions
from visenc.experiments.training.value_streams import ValueStreams

# Where ML-Agents' linear schedules end.
_LAST_EPSILON, _LAST_BETA = 0.1, 1e-5

Stored = Mapping[str, Tensor]  # a rollout's observations


class PPO(Trainer):
    def __init__(self, parts: Parts) -> None:
        config, actor, aids = parts.config, parts.actor, parts.aids
        assert config.trainer.kind == "ppo"
        self.config = config.trainer
        with seeded(config.seed, "value streams"):
            self._streams = ValueStreams(aids, actor.policy.head.body.width).to(actor.device)
        super().__init__(parts, self._streams)
        plain = not any(aid.needs_autograd for aid in aids)
        self._fused = parts.fused if plain else None
        # Sequences differ in length from one minibatch to the next, which a graph cannot.
        graphed = plain and config.execution == "cuda_graphs" and not actor.policy.state_size
        self._graphed = Graphed(self._step_on_device) if graphed else None

    @staticmethod
    def own_bytes(
        config: RunConfig, sensors: Sequence[SensorSpec], row_bytes: int, capacity: int, device: torch.device
    ) -> int:
        copies = 2 * config.trainer.overlaps + (config.execution == "cuda_graphs")
        return copies * capacity * row_bytes

    @staticmethod
    def own_flops(config: RunConfig, policy: Policy, costs: Costs, aids: Sequence[Aid]) -> float:
        """The values that aids add take another pass."""
        return costs.act_flops * any(aid.signal or aid.informant for aid in aids)

    def update(self, rollout: Rollout, used: Array, masked: bool, progress: float) -> Update:
        config, policy, device = self.config, self.actor.policy, self.actor.device
        learning_rate = self._learning_rate(progress)
        epsilon = scheduled(config.epsilon_schedule, config.epsilon, _LAST_EPSILON, progress)
        beta = scheduled(config.beta_schedule, config.beta, _LAST_BETA, progress)
        weights = Weights(epsilon, config.value_weight, beta, 1 / min(config.batch_size, len(used)))

        samples = self._samples(rollout, used, masked)
        sequence = cut_sequences(rollout.rows, used, self._sequence_length) if policy.state_size else None
        step = self._stepper(rollout.observations, samples, weights, learning_rate, progress)
        policy.train()
        seen: list[Tensor] = []
        for _ in range(config.num_epoch):
            for minibatch in plan_epoch(len(used), sequence, config.batch_size, self.rng):
                seen.append(step(minibatch))
                if len(seen) == 1:
                    fresh = upload(rollout.rows["fresh"][used[minibatch.samples]], device)
                    drift = (seen[0][0].abs() * fresh).max()

        log_ratio, surrogate, value_error, entropy = torch.cat(seen, 1)
        measures = {
            "policy_loss": -surrogate.mean(),
            "value_loss": value_error.mean(),
            "entropy": entropy.mean(),
            "approx_kl": (log_ratio.expm1() - log_ratio).mean(),
            "clip_fraction": (log_ratio.expm1().abs() > epsilon).float().mean(),
            "value_estimate": samples.target.mean(),
            "first_ratio_error": drift,  # 0 unless acting and learning compute different things
        }
        return Update(len(seen), {"learning_rate": learning_rate, "epsilon": epsilon, "beta": beta}, measures)

    def signal_batches(self, rollout: Rollout, used: Array) -> Iterator[Transitions]:
        size = min(self.config.batch_size, len(used))
        for _ in range(self.config.num_epoch):
            for numbers in self.rng.permutation(used)[: len(used) // size * size].reshape(-1, size):
                yield Transitions(rollout, numbers, self.actor.policy)

    def _samples(self, rollout: Rollout, used: Array, masked: bool) -> Samples:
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
        samples = Samples(**{name: upload(column, self.actor.device) for name, column in columns.items()})
        return samples if masked else samples._replace(allowed=None)

    def _stepper(
        self, stored: Stored, samples: Samples, weights: Weights, learning_rate: float, progress: float
    ) -> Callable[[Minibatch], Tensor]:
        """A function that takes one gradient step, and returns the terms of its loss."""
        actor = self.actor
        if graphed := self._graphed:
            schedule = np.array([learning_rate, weights.epsilon, weights.entropy], np.float32)
            graphed.hold(stored, samples, upload(schedule, actor.device))
            return lambda minibatch: graphed(upload(minibatch.samples, actor.device))
        fused = self._fused.learning(stored, samples, weights) if self._fused else None

        def step(minibatch: Minibatch) -> Tensor:
            if fused:
                terms = fused(minibatch)
            else:
                pieces = minibatch.pieces(actor.piece_size, actor.policy.state_size > 0, actor.device)
                chosen = upload(minibatch.samples, actor.device)
                terms = self._backpropagate(stored, samples, chosen, pieces, weights, progress)
            self.optimizer.step(learning_rate, self.config.max_grad_norm)
            return terms

        return step

    def _step_on_device(self, stored: Stored, samples: Samples, schedule: Tensor, chosen: Tensor) -> Tensor:
        """A whole gradient step, in which all that changes between steps is a tensor."""
        (learning_rate, epsilon, beta), size = schedule, self.actor.piece_size
        pieces = [Piece(slice(start, start + size)) for start in range(0, len(chosen), size)]
        weights = Weights(epsilon, self.config.value_weight, beta, 1 / len(chosen))
        terms = self._backpropagate(stored, samples, chosen, pieces, weights, progress=0.0)
        self.optimizer.step(learning_rate, self.config.max_grad_norm)
        return terms

    def _backpropagate(
        self,
        stored: Stored,
        samples: Samples,
        chosen: Tensor,
        pieces: list[Piece],
        weights: Weights,
        progress: float,
    ) -> Tensor:
        seen = []
        for piece in pieces:
            own = samples.take(chosen[piece.span])
            observations = {name: values.index_select(0, own.row) for name, values in stored.items()}
            context = (own.allowed, piece.starting(own.memory), piece.sequences)
            with self.actor.autocast():
                output = self.actor.policy(observations, *context)
            loss, terms = ppo_loss(output, own, weights)
            loss = sum(self._aid_losses(Answer(observations, context, output, progress)), loss)
            if self._streams.count:
                error = self._streams(observations, output.judged) - own.stream_targets
                loss = loss + weights.value * error.square().sum()
            (loss * weights.sample).backward()
            seen.append(terms)
        return torch.cat(seen, 1)
