"""Checkpoints: a tree of arrays and JSON values in one safetensors file. No pickles, and no devices.

A structured array is stored as one array for each field, so that a field can be added without spoiling older files.
"""

import copy
import json
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch
from torch import Tensor, nn

from visenc.errors import VisencError
from visenc.experiments.envs.interface import Array
from visenc.experiments.runs.files import check_version, patiently, write_whole
from visenc.experiments.runs.folder import checkpoint_files

State = dict[str, Any]
FORMAT_VERSION = 2  # migration.py reads the earlier ones
_ARRAY, _COLUMNS = "$array", "$columns"


@dataclass(frozen=True)
class Uncopied:
    """An array too large to copy after every update. Its owner sees to it that it stays usable."""

    array: Tensor | Array


@dataclass(frozen=True)
class Deferred:
    """Tensors that take their stored form only when they are saved, so that a snapshot never waits for a device.

    `convert` gets the same tree with NumPy arrays for leaves.
    """

    tensors: Mapping[str, Any]
    convert: Callable[[Mapping[str, Any]], State]


def load_weights(module: nn.Module, weights: Mapping[str, Array]) -> None:
    """Copy a checkpoint's arrays into `module`."""
    module.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})


def snapshot(state: Any) -> Any:
    """A copy that further training cannot change. Tensors stay on their device until they are saved."""
    if isinstance(state, Deferred):
        return Deferred(snapshot(state.tensors), state.convert)
    if isinstance(state, Mapping):
        return {key: snapshot(value) for key, value in state.items()}
    return state.detach().clone() if isinstance(state, Tensor) else copy.copy(state)


def save(folder: Path, state: State, steps: int, keep: int) -> None:
    """Write `state` as the checkpoint at `steps`, and delete all but the newest `keep`."""
    arrays: dict[str, Array] = {}

    def strip(node: Any, name: str) -> Any:
        node = node.array if isinstance(node, Uncopied) else node
        if isinstance(node, Deferred):
            node = node.convert(_on_host(node.tensors))
        if isinstance(node, Mapping):
            return {key: strip(value, f"{name}/{key}" if name else key) for key, value in node.items()}
        if isinstance(node, np.ndarray) and node.dtype.names:
            columns = {field: node[field] for field in node.dtype.names}
            return {_COLUMNS: strip(columns, name), "shape": node.shape}
        if isinstance(node, Tensor | np.ndarray):
            arrays[name] = np.asarray(node.cpu().numpy() if isinstance(node, Tensor) else node, order="C")
            return {_ARRAY: name}
        return node

    tree = json.dumps({"format_version": FORMAT_VERSION, **strip(state, "")})
    content = safetensors.numpy.save(arrays, {"tree": tree, "crc32": _checksum(tree, arrays)})
    path = folder / f"step-{steps:012d}.safetensors"
    write_whole(path, content)
    # Any later one is damaged, or this run would have resumed from it.
    paths = checkpoint_files(folder)
    written = paths.index(path)
    for other in paths[: max(written + 1 - keep, 0)] + paths[written + 1 :]:
        with suppress(PermissionError):  # another program holds it, and the next save tries again
            patiently(other.unlink)


def load_latest(folder: Path, warn: Callable[[str], None]) -> State | None:
    """The newest whole checkpoint, with NumPy arrays for leaves; None if none was ever written."""
    paths = checkpoint_files(folder)
    for path in reversed(paths):
        try:
            return _load(path)
        except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
            warn(f"Checkpoint {path.name} is damaged ({error}); trying the one before it.")
    if paths:
        raise VisencError(f"Every checkpoint in {folder} is damaged. Move them away to start the run again.")
    return None


def peek(folder: Path) -> State:
    """The newest whole checkpoint, or an empty one, for building a run before it is resumed."""
    with suppress(VisencError):  # resuming names the damage
        return load_latest(folder, lambda _: None) or {}
    return {}


def _load(path: Path) -> State:
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
        arrays = {name: np.array(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118  (not a dict)
    if _checksum(metadata["tree"], arrays) != metadata["crc32"]:
        raise ValueError("its checksum is wrong")

    def fill(node: dict[str, Any]) -> Any:
        if _COLUMNS in node:
            return table(node[_COLUMNS], tuple(node["shape"]))
        return arrays[node[_ARRAY]] if _ARRAY in node else node

    return check_version(json.loads(metadata["tree"], object_hook=fill), path, FORMAT_VERSION)


def table(columns: Mapping[str, Array], shape: tuple[int, ...]) -> Array:
    """A structured array of `shape`, from columns whose first axes have that shape."""
    records = np.empty(shape, [(name, c.dtype, c.shape[len(shape) :]) for name, c in columns.items()])
    for name, column in columns.items():
        records[name] = column
    return records


def _on_host(tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: _on_host(value) for key, value in tree.items()}
    return tree.cpu().numpy()


def _checksum(tree: str, arrays: Mapping[str, Array]) -> str:
    checksum = zlib.crc32(tree.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return str(checksum)
