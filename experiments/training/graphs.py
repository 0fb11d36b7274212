"""CUDA graphs: the hundreds of small kernels of a decision or an update, launched with one call."""

import functools
import gc
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_WARM_UP_CALLS = 3  # cuDNN and cuBLAS choose their kernels and allocate in the first few
_MOST_GRAPHS = 32  # a Unity scene can ask for any number of decisions; rarer sizes stay eager
_ONE_CAPTURE = threading.Lock()  # starting one would spoil another thread's


@functools.cache
def _capturing_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def capture(work: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """Records `work` without doing it. The result does it, always on the same tensors."""
    graph = torch.cuda.CUDAGraph()
    with _ONE_CAPTURE, torch.cuda.device(device):
        gc.collect()  # an earlier run's graph must not be freed half way
        with torch.cuda.graph(graph, stream=_capturing_stream(device), capture_error_mode="thread_local"):
            result = work()

    def replay() -> Tensor:
        with torch.cuda.device(device):
            graph.replay()
        return result.clone()

    return replay


class Graphed:
    """Calls `function(*held, *arguments)` through one graph for each set of shapes.

    Arguments are tensors, None, or tuples and dictionaries of them. The function must not read a value on the host.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._held: tuple[Any, ...] = ()
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, tuple[Any, Callable[[], Tensor]]] = {}

    def hold(self, *held: Any) -> None:
        """Arguments that stay the same for many calls, and so are copied only once."""
        if _shapes(held) == _shapes(self._held):
            _copy(held, self._held)
        else:
            self._calls, self._graphs = Counter(), {}
            self._held = tree_map_only(Tensor, Tensor.clone, held)

    def __call__(self, *arguments: Any) -> Tensor:
        key = _shapes(arguments)
        if key not in self._graphs:
            self._calls[key] += 1
            if self._calls[key] <= _WARM_UP_CALLS or len(self._graphs) == _MOST_GRAPHS:
                return self._function(*self._held, *arguments)
            inputs = tree_map_only(Tensor, Tensor.clone, arguments)
            device = next(leaf.device for leaf in tree_leaves(inputs) if leaf is not None)
            self._graphs[key] = inputs, capture(lambda: self._function(*self._held, *inputs), device)
        inputs, replay = self._graphs[key]
        _copy(arguments, inputs)
        return replay()


def _shapes(tree: Any) -> Hashable:
    return tuple(None if leaf is None else (leaf.shape, leaf.dtype) for leaf in tree_leaves(tree))


def _copy(source: Any, target: Any) -> None:
    for new, kept in zip(tree_leaves(source), tree_leaves(target), strict=True):
        if kept is not None:
            kept.copy_(new)
