import pytest
import torch

from visenc.encoders.memory import Memory, Sequences


@pytest.mark.parametrize(
    ("cell", "reference", "width"), [("lstm", torch.nn.LSTMCell, 4), ("gru", torch.nn.GRUCell, 8)]
)
def test_a_step_matches_torchs_cell(cell, reference, width):
    torch.manual_seed(0)
    memory, theirs = Memory(5, 8, cell), reference(5, width)
    theirs.weight_ih, theirs.bias_ih = memory.from_input.weight, memory.from_input.bias
    theirs.weight_hh, theirs.bias_hh = memory.from_hidden.weight, memory.from_hidden.bias
    features, state = torch.randn(3, 5), torch.randn(3, 8)
    inputs = (features - features.mean(1, True)) / (features.var(1, False, True) + 1e-5).sqrt()
    expected = torch.cat(theirs(inputs, state.chunk(2, 1)), 1) if cell == "lstm" else theirs(inputs, state)
    output, following = memory(features, state, None)
    torch.testing.assert_close(following, expected)
    torch.testing.assert_close(output, expected[:, :width])


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_unrolled_sequences_match_single_steps_in_value_and_gradient(cell):
    torch.manual_seed(0)
    memory, features, starts = Memory(5, 8, cell), torch.randn(4, 5, requires_grad=True), torch.randn(2, 8)
    # Rows 0 to 2 are one sequence and row 3 another.
    unrolled, _ = memory(
        features, starts, Sequences([2, 1, 1], torch.tensor([0, 3, 1, 2]), torch.tensor([0, 2, 3, 1]))
    )
    state, stepped = starts[:1], []
    for row in range(3):
        output, state = memory(features[row : row + 1], state, None)
        stepped.append(output)
    stepped = torch.cat([*stepped, memory(features[3:], starts[1:], None)[0]])
    torch.testing.assert_close(unrolled, stepped)
    inputs = [features, *memory.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(result[2:].sum(), inputs) for result in (unrolled, stepped))
    )


def test_an_lstm_that_keeps_everything_counts_only_to_its_limit():
    def largest(limit):
        memory, state = Memory(5, 8, "lstm", limit), torch.zeros(1, 8)
        torch.nn.init.constant_(memory.from_input.bias, 20.0)
        for _ in range(50):
            _, state = memory(torch.zeros(1, 5), state, None)
        return state.abs().max().item()

    assert (largest(None), largest(10.0)) == (pytest.approx(50), 10)
