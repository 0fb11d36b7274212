"""Backpropagation written out for a policy made only of dense layers, as a ray arm's is by default.

On the CPU, autograd's bookkeeping is a large part of the time that such a small network takes. A test holds the two
to the same gradient.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from visenc.encoders.distribution import ActionDistribution
from visenc.encoders.fusion import Fusion
from visenc.encoders.policy import Body, Policy, PolicyOutput
from visenc.encoders.rays import RayMLP
from visenc.encoders.vector import MLP


def is_dense(policy: Policy) -> bool:
    """With at least one sensor, no memory and nothing frozen."""

    def plain(encoder: nn.Module) -> bool:
        forward = type(encoder).forward
        known = forward is MLP.forward or (forward is RayMLP.forward and encoder.tokens is None)
        leaves = [type(module) for module in encoder.modules() if not list(module.children())]
        return known and leaves == [nn.Linear, nn.SiLU] * (len(leaves) // 2)

    encoders = [branch.encoder for branch in policy.fusion.branches]
    learnt = all(weight.requires_grad for weight in policy.fusion.parameters())
    return bool(encoders) and all(map(plain, encoders)) and learnt and not policy.state_size


class _Layer:
    def __init__(self, layer: nn.Linear) -> None:
        assert layer.weight.grad is not None
        assert layer.bias.grad is not None
        self._weight, self._bias = layer.weight.detach(), layer.bias.detach()
        self._weight_gradient, self._bias_gradient = layer.weight.grad, layer.bias.grad

    def forward(self, inputs: Tensor) -> Tensor:
        self._inputs = inputs
        return nn.functional.linear(inputs, self._weight, self._bias)

    def accumulate(self, gradient: Tensor) -> None:
        self._weight_gradient.addmm_(gradient.T, self._inputs)
        self._bias_gradient += gradient.sum(0)

    def pass_back(self, gradient: Tensor, onto: Tensor | None = None) -> Tensor:
        return gradient @ self._weight if onto is None else onto.addmm_(gradient, self._weight)


class _Chain:
    """Dense layers with Swish."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._layers = [_Layer(module) for module in modules if isinstance(module, nn.Linear)]

    def forward(self, values: Tensor) -> Tensor:
        self._sums = []
        for layer in self._layers:
            self._sums.append(layer.forward(values))
            values = nn.functional.silu(self._sums[-1])
        return values

    def backward(self, gradient: Tensor, to_inputs: bool) -> Tensor:
        for layer, sums in zip(self._layers[::-1], self._sums[::-1], strict=True):
            gradient = torch.ops.aten.silu_backward.default(gradient, sums)
            layer.accumulate(gradient)
            if to_inputs or layer is not self._layers[0]:
                gradient = layer.pass_back(gradient)
        return gradient


class _Tower:
    """Encoders, fusion and body."""

    def __init__(self, fusion: Fusion, body: Body) -> None:
        self._branches = [(branch, _Chain(branch.encoder.modules())) for branch in fusion.branches]
        self._trunk = _Chain([*fusion.mix, *body.layers])

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        features = [
            chain.forward(branch.as_input(observations[branch.spec.name]).flatten(1))
            for branch, chain in self._branches
        ]
        return self._trunk.forward(torch.cat(features, 1) if len(features) > 1 else features[0])

    def backward(self, gradient: Tensor) -> None:
        parts = self._trunk.backward(gradient, to_inputs=True).chunk(len(self._branches), 1)
        for (_, chain), part in zip(self._branches, parts, strict=True):
            chain.backward(part, to_inputs=False)


class DensePass:
    """Build it after the optimiser, into whose gradients it adds."""

    def __init__(self, policy: Policy) -> None:
        head = self._head = policy.head
        self._actor, self._critic = _Tower(policy.fusion, head.body), None
        if policy.critic_fusion is not None and head.critic_body is not None:
            self._critic = _Tower(policy.critic_fusion, head.critic_body)
        self._value = _Layer(head.value)
        self._mean, self._logits = (_Layer(layer) if layer else None for layer in (head.mean, head.logits))

    def forward(self, observations: Mapping[str, Tensor], allowed: Tensor | None) -> PolicyOutput:
        hidden = self._actor.forward(observations)
        judged, absent = self._critic.forward(observations) if self._critic else hidden, hidden[:, :0]
        mean, logits = (layer.forward(hidden) if layer else absent for layer in (self._mean, self._logits))
        self._distribution = ActionDistribution.from_outputs(
            self._head.actions, mean, self._head.log_std.detach(), logits, allowed
        )
        return PolicyOutput(
            self._distribution, self._value.forward(judged).squeeze(1), absent, absent, judged
        )

    def backward(self, gradients: Sequence[Tensor | None]) -> None:
        """From those of `direct_loss`: the value's, the mean's and deviation's, then the log-probabilities'."""
        value, *rest = cast(Sequence[Tensor], gradients)
        self._value.accumulate(value[:, None])
        hidden: Tensor | None = self._value.pass_back(value[:, None])
        if self._critic and hidden is not None:
            self._critic.backward(hidden)
            hidden = None
        if self._mean:
            cast(Tensor, self._head.log_std.grad).add_(rest[1])
            self._mean.accumulate(rest[0])
            hidden = self._mean.pass_back(rest[0], hidden)
        if self._logits:
            branches = list(self._head.actions.branches)
            pairs = zip(
                rest[-1].split(branches, 1), self._distribution.log_probs.split(branches, 1), strict=True
            )
            logits = torch.cat(
                [part - log_probs.exp() * part.sum(1, keepdim=True) for part, log_probs in pairs], 1
            )
            self._logits.accumulate(logits)
            hidden = self._logits.pass_back(logits, hidden)
        self._actor.backward(cast(Tensor, hidden))
