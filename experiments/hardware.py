"""The machine a run uses: device, threads, allocator and memory limit."""

import ctypes
import functools
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor

from visenc.errors import VisencError
from visenc.experiments.envs.interface import Array

_CGROUPS = Path("/sys/fs/cgroup")


def resolve_device(name: str) -> torch.device:
    """`auto` is CUDA where it works and the CPU otherwise. Any other name is honoured or refused."""
    # Read when CUDA starts. With its default of 8 hardware queues, the streams of a group's seeds would take turns.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda":
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if torch.version.cuda is None and not count:
            raise VisencError(
                f"device={name}, but this torch ({torch.__version__}) was built without CUDA. "
                "Install a CUDA build (https://pytorch.org/get-started), or use device=cpu."
            )
        if (device.index or 0) >= count:
            raise VisencError(
                f"device={name}, but torch finds {count} CUDA devices. "
                "Check the driver (nvidia-smi) and CUDA_VISIBLE_DEVICES, or use device=cpu."
            )
        return torch.device("cuda", device.index or 0)
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise VisencError("device=mps, but torch finds no Apple GPU here. Use device=cpu.")
    return device


def usable_devices(name: str) -> list[torch.device]:
    """The devices that several runs may be spread over: every GPU, unless `name` picks one."""
    first = resolve_device(name)
    if first.type == "cuda" and ":" not in name:
        return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    return [first]


def use_bfloat16(precision: str, device: torch.device, on_cpu: bool = False) -> bool:
    """Whether `trainer.precision` means bfloat16 on `device`.

    `auto` does on Ampere and later GPUs, and if it may be `on_cpu`, on x86 processors with instructions for it.
    """
    if precision == "auto" and device.type == "cpu" and on_cpu:
        from llvmlite.binding import get_host_cpu_features

        return bool(get_host_cpu_features().get("avx512bf16"))
    if precision == "auto":
        return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return precision == "bfloat16"


@contextmanager
def in_float32(device: torch.device) -> Iterator[None]:
    """In the block, a GPU does not round the inputs of float32 products to TF32, as cuDNN does by default."""
    backends: Any = torch.backends
    settings = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn] * (device.type == "cuda")
    with ExitStack() as restore:
        for setting in settings:
            restore.callback(setattr, setting, "fp32_precision", setting.fp32_precision)
            setting.fp32_precision = "ieee"
        yield


def upload(array: Array, device: torch.device) -> Tensor:
    """On the CPU, a view of `array`. To CUDA, a pinned copy that the host does not wait for."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def device_name(device: torch.device) -> str:
    """The model of a CUDA device, or else of the CPU."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


@contextmanager
def limit_threads(count: int | None, kernels: bool = True) -> Iterator[None]:
    """Give torch, and numba if `kernels`, `count` threads in the block. They take turns, so each gets all."""
    before = torch.get_num_threads()
    count = count or before
    with ExitStack() as restore:
        restore.callback(torch.set_num_threads, before)
        if kernels:
            import numba  # over 100 MB, which is spared where none will run

            restore.callback(numba.set_num_threads, numba.get_num_threads())
            numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
        torch.set_num_threads(count)
        yield


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from returning each large activation to the system, only to fault it back in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)  # the largest that glibc accepts
        libc.mallopt(trim_threshold, 256 << 20)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a GPU ran out. Only torch's allocator has a class for that; the driver and its libraries have words."""
    words = ("CUDA error: out of memory", "_STATUS_ALLOC_FAILED", "CUDA_ERROR_OUT_OF_MEMORY")
    return isinstance(error, torch.OutOfMemoryError) or any(word in str(error) for word in words)


def free_memory(device: torch.device) -> int:
    """Bytes that this job may still take: the least of what the machine, a container and Slurm allow."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    limits = _cgroup_limits()
    if (megabytes := os.environ.get("SLURM_MEM_PER_NODE", "")).isdigit() and int(megabytes):
        limits.append(int(megabytes) << 20)
    used = psutil.Process().memory_info().rss
    return max(0, min([psutil.virtual_memory().available, *(limit - used for limit in limits)]))


def _cgroup_limits() -> list[int]:
    files = [_CGROUPS / "memory/memory.limit_in_bytes", _CGROUPS / "memory.max"]
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        files += [_CGROUPS / group / "memory.max" for group in (own, *own.parents)]
    limits = []
    for file in files:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(file.read_text()))
    return limits
