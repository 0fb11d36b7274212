"""CUDA graphs. Without a GPU, a stand-in records torch's operations and repeats them on the same tensors, as a
graph does. So it too keeps every Python number and every shape as they were."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from support import learner_for, tiny
from visenc.errors import VisencError
from visenc.experiments.training import graphs, setup

aten = torch.ops.aten
READS_ON_THE_HOST = (aten._local_scalar_dense.default, aten.nonzero.default, aten.lift_fresh.default)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
WORLDS = [
    ("env=arena/switches", "arm=both", "network.normalize=true"),  # masks
    ("env=arena/track", "arm=rays", "network.shared_critic=false", "trainer.piece_size=16"),
    ("arm=camera", "network.memory=lstm"),
]


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation not in READS_ON_THE_HOST
        result = operation(*args, **kwargs or {})
        self.calls.append((operation, args, kwargs or {}, result))
        return result


@pytest.fixture
def replays(monkeypatch):
    """How often each graph has been replayed."""
    counts = []

    def capture(work, device):
        with Recording() as recording:
            result = work()
        number = len(counts)
        counts.append(0)

        @torch.inference_mode()
        def repeat():
            for operation, args, kwargs, kept in recording.calls:
                for new, old in zip(tree_leaves(operation(*args, **kwargs)), tree_leaves(kept), strict=False):
                    if isinstance(old, torch.Tensor) and new.data_ptr() != old.data_ptr():
                        old.copy_(new)

        def replay():
            if counts[number]:  # recording did the work once already
                repeat()
            counts[number] += 1
            return result.clone()

        return replay

    monkeypatch.setattr(graphs, "capture", capture)
    monkeypatch.setattr(setup, "check_execution", lambda *_: None)
    return counts


def assert_learns_as_eagerly(folder, *overrides, atol):
    def trained(execution):
        learner = learner_for(tiny(folder, *overrides, "budget.steps=300", f"execution={execution}"))
        while learner.next_rollout():  # the last rollout is shorter
            metrics = learner.iterate()
        return learner.setup.actor.policy.state_dict(), [metrics[key] for key in ("policy_loss", "entropy")]

    torch.testing.assert_close(trained("cuda_graphs"), trained("eager"), atol=atol, rtol=0)


@pytest.mark.parametrize("world", WORLDS)
def test_recorded_operations_learn_as_eager_ones_do(tmp_path, replays, world):
    assert_learns_as_eagerly(tmp_path, *world, atol=1e-5)
    # 38 decisions, and 24 gradient steps on whole rollouts; the first three of each warm up.
    assert 35 in replays
    assert (21 in replays) == ("network.memory=lstm" not in world)


def test_the_stand_in_notices_a_number_that_was_baked_in(replays):
    scale = 1
    graphed, results = graphs.Graphed(lambda values: values * scale), []
    for scale in range(1, 7):  # noqa: B007  (the lambda reads it)
        results.append(graphed(torch.ones(1)).item())
    assert results == [1, 2, 3, 4, 4, 4]


def test_only_so_many_sizes_get_a_graph(replays):
    graphed = graphs.Graphed(lambda values: values.sum())
    sums = [graphed(torch.full((size,), float(turn))).item() for turn in range(6) for size in range(50)]
    assert sums == [turn * size for turn in range(6) for size in range(50)]
    assert replays == [3] * 32


def test_graphs_are_refused_on_the_cpu(tmp_path):
    with pytest.raises(VisencError, match="needs a CUDA device"):
        learner_for(tiny(tmp_path, "execution=cuda_graphs"))


@needs_cuda
@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("overlap", ["false", "true"])
def test_on_cuda_graphs_learn_as_eager_operations_do(tmp_path, world, overlap):
    exact = ("device=cuda", "trainer.precision=float32", f"trainer.overlap={overlap}")
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        assert_learns_as_eagerly(tmp_path, *world, *exact, atol=1e-4)
