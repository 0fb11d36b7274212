import math

import numpy as np
import pytest
import torch
from scipy import stats

from visenc.encoders import ActionSpec
from visenc.encoders.distribution import ActionDistribution, to_unit_range

HYBRID = ActionSpec(continuous=2, branches=(3, 2))


def hybrid(rows=1, allowed=None):
    """Branch probabilities are 1:2:5 and 1:3."""
    logits = torch.tensor([[1.0, 2, 5, 1, 3]]).log().expand(rows, -1).clone().requires_grad_()
    mean, log_std = torch.tensor([[0.5, -1.0]]).expand(rows, -1), torch.tensor([1.0, 2.0]).log()
    mask = None if allowed is None else torch.tensor([allowed], dtype=torch.bool).expand(rows, -1)
    return ActionDistribution.from_outputs(HYBRID, mean, log_std, logits, mask), logits


def test_log_probability_is_joint_over_all_parts():
    distribution, _ = hybrid()
    expected = stats.norm(0.5, 1).logpdf(0.0) + stats.norm(-1, 2).logpdf(3.0) + math.log(2 / 8 * 3 / 4)
    assert distribution.log_prob(torch.tensor([[0.0, 3.0]]), torch.tensor([[1, 1]])).item() == pytest.approx(
        expected
    )


def test_a_mask_renormalises_its_branch_and_the_entropy():
    distribution, _ = hybrid(allowed=[1, 1, 0, 0, 1])
    assert distribution.log_probs.exp()[0].tolist() == pytest.approx([1 / 3, 2 / 3, 0, 0, 1])
    expected = stats.entropy([1, 2]) + stats.norm(0, 1).entropy() + stats.norm(0, 2).entropy()
    assert distribution.entropy().item() == pytest.approx(expected)
    assert distribution.mode()[1].tolist() == [[1, 1]]


def test_forbidden_actions_get_no_gradient():
    distribution, logits = hybrid(allowed=[1, 1, 0, 1, 1])
    distribution.log_prob(torch.zeros(1, 2), torch.tensor([[0, 0]])).backward()
    assert logits.grad[0].tolist() == pytest.approx([2 / 3, -2 / 3, 0, 3 / 4, -3 / 4])


def test_samples_follow_the_masked_distribution():
    rows, rng = 20_000, np.random.default_rng(0)
    distribution, _ = hybrid(rows, allowed=[1, 0, 1, 1, 1])
    noise = (
        torch.tensor(values).float() for values in (rng.normal(size=(rows, 2)), rng.gumbel(size=(rows, 5)))
    )
    continuous, discrete = distribution.sample(*noise)
    counts = np.bincount(discrete[:, 0], minlength=3)
    assert counts[1] == 0
    assert counts[0] / rows == pytest.approx(1 / 6, abs=0.01)
    assert discrete[:, 1].float().mean().item() == pytest.approx(3 / 4, abs=0.01)
    assert continuous.mean(0).tolist() == pytest.approx([0.5, -1], abs=0.05)
    assert continuous.std(0).tolist() == pytest.approx([1, 2], abs=0.05)


def test_a_branch_with_nothing_allowed_stays_finite():
    distribution, _ = hybrid(allowed=[0, 0, 0, 1, 1])
    assert distribution.entropy().isfinite().all()


def test_continuous_actions_reach_the_game_as_in_ml_agents():
    assert to_unit_range(torch.tensor([-7.0, 1.5, 3.0])).tolist() == [-1, 0.5, 1]
