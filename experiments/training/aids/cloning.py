"""Behavioural cloning as ML-Agents does it: passes over the demonstrations after each of the trainer's updates."""

import math

import torch

from visenc.experiments.envs.interface import Array
from visenc.experiments.runs.aid_config import CloningConfig
from visenc.experiments.training.aids.demonstrations import Demonstrations
from visenc.experiments.training.aids.interface import Aid, Experience, RunContext
from visenc.experiments.training.aids.networks import imitation_error
from visenc.experiments.training.data.minibatches import Microbatch, cut_sequences, plan_epoch
from visenc.experiments.training.data.transitions import Transitions

_SAC_EPOCHS = 3  # SAC has no num_epoch to borrow


class Cloning(Aid):
    """Trains the policy to take the demonstrated actions, with Adam moments of its own."""

    def __init__(self, context: RunContext, config: CloningConfig) -> None:
        super().__init__(context)
        demonstrations = Demonstrations.shared(config.demo_path, context)
        self._config, self._actor = config, context.actor
        self._demonstrations, self.privileged = demonstrations, demonstrations.description
        trainer, decisions = context.config.trainer, demonstrations.decisions
        self._learning_rate = config.strength * trainer.learning_rate
        self._epochs = config.num_epoch or (trainer.num_epoch if trainer.kind != "sac" else _SAC_EPOCHS)
        self._batch_size = min(config.batch_size or trainer.batch_size, len(decisions))
        samples = min(config.samples_per_update or len(decisions), len(decisions))
        self._batches = max(samples // self._batch_size, 1)
        rows, length = demonstrations.store.rows, context.config.network.sequence_length
        self._sequence = cut_sequences(rows, decisions, length) if self._actor.policy.state_size else None
        flops = self._epochs * self._batches * self._batch_size * context.costs.learn_flops
        if config.steps:
            steps = min(config.steps, context.config.budget.steps or math.inf)
            self.fixed_flops = flops * math.ceil(steps / trainer.rollout_size)
        else:
            self.flops_per_step = flops / trainer.rollout_size

    def learn(self, experience: Experience) -> None:
        actor, decisions, recurrent = self._actor, self._demonstrations.decisions, self._sequence is not None
        left = 1 - experience.steps / self._config.steps if self._config.steps else 1.0
        for _ in range(self._epochs if left > 0 else 0):
            minibatches = plan_epoch(len(decisions), self._sequence, self._batch_size, experience.rng)
            for minibatch in minibatches[: self._batches]:
                for microbatch in minibatch.microbatches(actor.microbatch_size, recurrent, actor.device):
                    errors = self._errors(decisions[minibatch.samples[microbatch.span]], microbatch)
                    (errors.sum() / self._batch_size).backward()
                    self.note(loss=errors)
                experience.step_policy(left * self._learning_rate, self.name)

    def _errors(self, rows: Array, microbatch: Microbatch) -> torch.Tensor:
        """The loss [B] of these rows. A recording holds no memory, so each sequence starts from zeros."""
        batch = Transitions(self._demonstrations.store, rows, self._actor.policy)
        memory = microbatch.starting(batch.column("memory"))
        with self._actor.autocast():
            distribution = self._actor.policy.choose(
                batch.observations, batch.column("allowed"), memory, microbatch.sequences
            )
        return imitation_error(distribution, batch.column("continuous"), batch.chosen)
