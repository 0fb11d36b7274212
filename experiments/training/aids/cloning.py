"""Behavioural cloning as ML-Agents does it: passes over the demonstrations after each of the trainer's updates."""

import math

import torch

from visenc.experiments.training.advantage import cut_sequences
from visenc.experiments.training.aids.config import CloningConfig
from visenc.experiments.training.aids.demonstrations import Demonstrations
from visenc.experiments.training.aids.interface import Aid, Experience, Workshop
from visenc.experiments.training.aids.networks import imitation_error
from visenc.experiments.training.minibatches import Piece, plan_epoch
from visenc.experiments.training.transitions import Transitions

_SAC_EPOCHS = 3  # SAC has no num_epoch to borrow


class Cloning(Aid):
    name = "cloning"

    def __init__(self, config: CloningConfig, workshop: Workshop, demonstrations: Demonstrations) -> None:
        super().__init__()
        self._config, self._actor = config, workshop.actor
        self._demonstrations, self.privileged = demonstrations, demonstrations.description
        trainer, decisions = workshop.config.trainer, demonstrations.decisions
        self._learning_rate = config.strength * trainer.learning_rate
        self._epochs = config.num_epoch or (trainer.num_epoch if trainer.kind == "ppo" else _SAC_EPOCHS)
        self._batch_size = min(config.batch_size or trainer.batch_size, len(decisions))
        self._batches = max(
            min(config.samples_per_update or len(decisions), len(decisions)) // self._batch_size, 1
        )
        self._sequence = None
        if self._actor.policy.state_size:
            self._sequence = cut_sequences(
                demonstrations.store.rows, decisions, workshop.config.network.sequence_length
            )
        flops = self._epochs * self._batches * self._batch_size * workshop.costs.learn_flops
        if config.steps:
            self.fixed_flops = flops * math.ceil(
                min(config.steps, workshop.config.budget.steps or math.inf) / trainer.rollout_size
            )
        else:
            self.flops_per_step = flops / trainer.rollout_size

    def learn(self, experience: Experience) -> None:
        actor, demonstrations = self._actor, self._demonstrations
        left = 1 - experience.steps / self._config.steps if self._config.steps else 1.0
        for _ in range(self._epochs if left > 0 else 0):
            decisions = demonstrations.decisions
            minibatches = plan_epoch(len(decisions), self._sequence, self._batch_size, experience.rng)
            for minibatch in minibatches[: self._batches]:
                for piece in minibatch.pieces(actor.piece_size, self._sequence is not None, actor.device):
                    numbers = decisions[minibatch.samples[piece.span]]
                    errors = self._errors(Transitions(demonstrations.store, numbers, actor.policy), piece)
                    (errors.sum() / self._batch_size).backward()
                    self.note(loss=errors)
                experience.step_policy(left * self._learning_rate, self.name)

    def _errors(self, batch: Transitions, piece: Piece) -> torch.Tensor:
        """A recording holds no memory, so each sequence starts from none."""
        memory = piece.starting(batch.column("memory"))
        with self._actor.autocast():
            distribution = self._actor.policy.choose(
                batch.observations, batch.column("allowed"), memory, piece.sequences
            )
        return imitation_error(distribution, batch.column("continuous"), batch.chosen)
