"""MA-POCA (Cohen et al. 2022): PPO whose advantage is the group's return less a counterfactual baseline."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from visenc.encoders.fusion import update_normalizers
from visenc.encoders.memory import Sequences
from visenc.encoders.policy import Policy, PolicyOutput
from visenc.experiments.envs.interface import Array
from visenc.experiments.hardware import upload, use_bfloat16
from visenc.experiments.inference.costs import Costs
from visenc.experiments.runs.config import RunConfig
from visenc.experiments.training.aids.interface import Aid
from visenc.experiments.training.algorithms.aided_ppo import AidedPPO
from visenc.experiments.training.algorithms.group_critic import MAX_ATTENTION_WIDTH, GroupCritic, Sets
from visenc.experiments.training.algorithms.ppo import PPO, Batch, LossAndTerms, Samples, advantages
from visenc.experiments.training.algorithms.trainer import TrainerInputs, Update
from visenc.experiments.training.data.groups import GroupCollector, GroupSteps
from visenc.experiments.training.data.minibatches import Minibatch
from visenc.experiments.training.data.rollout import NONE, Rollout
from visenc.experiments.training.data.transitions import Transitions

_ATTENTION_FLOATS = 32  # for each hidden unit and row, in a group of two


def baseline_error(baseline: Tensor, old: Tensor, target: Tensor, epsilon: float) -> Tensor:
    """The squared error [B]. As in ML-Agents, moving further than `epsilon` from the `old` estimate gains nothing."""
    clipped = old + (baseline - old).clamp(-epsilon, epsilon)
    return torch.maximum((baseline - target).square(), (clipped - target).square())


def _with_errors(terms: Tensor, errors: Tensor) -> Tensor:
    """`ppo_loss`'s terms with the critic's value error in place of the policy's, and the baseline's as a fifth."""
    return torch.stack([terms[0], terms[1], errors[0], terms[3], errors[1]])


class POCA(PPO):
    """The policy and its loss are PPO's. The policy's own value output is not used."""

    collector = GroupCollector

    def __init__(self, inputs: TrainerInputs, networks: nn.Module | None = None) -> None:
        self.critic = GroupCritic(inputs.config, inputs.actor.policy).to(inputs.actor.device)
        super().__init__(inputs, nn.ModuleDict({"critic": self.critic, "aids": networks or nn.Module()}))
        self.policy_value_weight = 0.0
        # The critic is most of the arithmetic, and no probability ratio hangs on its rounding.
        self._bfloat16 = use_bfloat16(self.config.precision, inputs.actor.device, on_cpu=True)

    @staticmethod
    def own_activation_bytes(config: RunConfig, costs: Costs) -> int:
        return costs.activation_bytes + 4 * _ATTENTION_FLOATS * config.network.hidden_units

    @staticmethod
    def own_parameters(config: RunConfig, costs: Costs) -> int:
        width = config.network.hidden_units
        return costs.parameters + width * (width + 4 * min(width, MAX_ATTENTION_WIDTH))

    @staticmethod
    def own_flops(config: RunConfig, policy: Policy, costs: Costs, aids: Sequence[Aid]) -> float:
        """The critic's, for groups of two: one pass for the targets, then forward and backward in each epoch."""
        width = config.network.hidden_units
        # The action's layer and half a pass of the body; then two tokens projected and three merged.
        more = 2 * width * ((1 + config.network.num_layers / 2) * width + 9 * min(width, MAX_ATTENTION_WIDTH))
        return costs.act_flops + more + config.trainer.workload.learnt * (costs.learn_flops + 3 * more)

    def update(self, rollout: Rollout, used: Array, masked: bool, progress: float) -> Update:
        self._rollout, self._steps = rollout, GroupSteps(rollout.rows[: rollout.size])
        self._actions = Transitions(rollout, np.arange(rollout.size), self.actor.policy).actions
        self.critic.most_members.clamp_(min=self._steps.members.shape[1])
        update = super().update(rollout, used, masked, progress)
        update_normalizers(self.critic, rollout.observations, upload(used, rollout.device))
        return update

    def _shuffled_together(self, rows: Array, used: Array) -> Array | None:
        """Without memory, a group step's rows stay together, so that its members are encoded once for them all."""
        sequences = super()._shuffled_together(rows, used)
        return self._steps.of_row[used] if sequences is None else sequences

    def _estimate(self, rollout: Rollout, rows: Array, used: Array) -> dict[str, Array]:
        """The target is TD(lambda) on the group's value, and follows the group on after an agent has left it."""
        joint, config = rows.copy(), self.config
        joint["value"], baseline = self._values_and_baselines()
        joint["reward"], joint["next"] = (
            rows["joint_reward"] * self.reward_scale,
            self._steps.successors(rows),
        )
        target = (
            advantages(joint, used, config.gamma, config.lambd, config.time_horizon) + joint["value"][used]
        )
        return {"advantage": target - baseline[used], "target": target, "baseline": baseline[used]}

    def _pool(self, numbers: Array) -> tuple[Tensor, Tensor]:
        """`GroupCritic.pool` for these rows, and each one's step in it."""
        device = self.actor.device
        sets = Sets.of(numbers, self._steps, device)
        actions = self._actions.index_select(0, upload(sets.members, device))
        return self.critic.pool(self._rollout.take(sets.members), actions, sets), sets.step

    @torch.no_grad()
    def _values_and_baselines(self) -> tuple[Array, Array]:
        """Of every row of the rollout. With memory, it also stores in each row the states that it starts from."""
        actor, order, critic = self.actor, self._steps.order, self.critic.eval()
        parts, recurrent = [], actor.policy.memory_size > 0
        with self._autocast():
            for first in range(0, len(order), actor.microbatch_size):
                pooled, step = self._pool(order[first : first + actor.microbatch_size])
                pair = (
                    (pooled[step], pooled[-len(step) :])
                    if recurrent
                    else critic(pooled, step, pooled[:0], None)
                )
                parts.append(torch.stack(pair, 1))
            both = torch.cat(parts)[upload(order.argsort(), actor.device)]
            values, baselines = (self._unroll(both) if recurrent else both).cpu().numpy().T
        critic.train()
        return values, baselines

    def _unroll(self, pooled: Tensor) -> Tensor:
        """Estimates [rows, 2] from `pooled` [rows, 2, ...], along all agents' episodes at once."""
        rows, device = self._rollout.rows[: len(pooled)], pooled.device
        estimates = torch.zeros(len(rows), 2, device=device)
        front = np.setdiff1d(np.arange(len(rows)), rows["next"])
        while len(front):
            places, memory = upload(front, device), upload(rows["critic_memory"][front], device)
            estimate, memory = self.critic.read(pooled[places].flatten(0, 1), memory.flatten(0, 1))
            estimates[places] = estimate.view(-1, 2)
            following = rows["next"][front]
            front = following[following != NONE]
            rows["critic_memory"][front] = memory.unflatten(0, (-1, 2)).cpu().numpy()[following != NONE]
        return estimates

    def _loss(self, batch: Batch, samples: Samples, inputs: Any, output: PolicyOutput) -> LossAndTerms:
        loss, terms = super()._loss(batch, samples, inputs, output)
        critic_loss, errors = self._critic_loss(samples, batch.schedule.epsilon, inputs[3])
        return loss + critic_loss, _with_errors(terms, errors)

    def add_own_gradient(self, batch: Batch, minibatch: Minibatch, terms: Tensor) -> Tensor:
        actor, errors = self.actor, []
        samples = upload(minibatch.samples, actor.device)
        for part in minibatch.microbatches(actor.microbatch_size, actor.policy.state_size > 0, actor.device):
            own = batch.samples.take(samples[part.span])
            loss, error = self._critic_loss(own, batch.schedule.epsilon, part.sequences)
            (loss * (1 / len(samples))).backward()
            errors.append(error)
        return _with_errors(terms, torch.cat(errors, 1))

    def _critic_loss(self, samples: Samples, epsilon: float, sequences: Sequences | None) -> LossAndTerms:
        """The loss summed over the samples, and the squared errors [2, B] of the value and of the baseline."""
        assert samples.baseline is not None
        numbers = samples.row.cpu().numpy()
        memory = upload(self._rollout.rows["critic_memory"][numbers], self.actor.device)
        if sequences is not None:
            memory = memory[sequences.by_step[: sequences.running[0]]]
        with self._autocast():
            value, baseline = self.critic(*self._pool(numbers), memory, sequences)
        errors = (
            (value - samples.target).square(),
            baseline_error(baseline, samples.baseline, samples.target, epsilon),
        )
        return self.config.value_weight * (errors[0] + errors[1] / 2).sum(), torch.stack(errors).detach()

    def _autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.actor.device.type, torch.bfloat16) if self._bfloat16 else nullcontext()

    def measures(self, batch: Batch, terms: list[Tensor], fresh: Tensor | bool) -> dict[str, Tensor]:
        assert batch.samples.baseline is not None
        return super().measures(batch, [each[:-1] for each in terms], fresh) | {
            "baseline_loss": torch.cat([each[-1] for each in terms]).mean(),
            "baseline_estimate": batch.samples.baseline.mean(),
        }


class AidedPOCA(AidedPPO, POCA):
    """An aid's reward is the agent's own, with an ordinary value, and its advantage is added to POCA's."""

    @staticmethod
    def own_flops(config: RunConfig, policy: Policy, costs: Costs, aids: Sequence[Aid]) -> float:
        return sum(each.own_flops(config, policy, costs, aids) for each in (AidedPPO, POCA))
