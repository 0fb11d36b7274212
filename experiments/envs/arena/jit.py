"""How the arena's numba kernels are compiled: cached on disk, and without Python's division checks."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

prange: Callable[[int], range] = numba.prange

# Infinities mark misses, so the flags that assume finite numbers stay off.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "arcp", "nsz"}}

# numba's cache notices changes only in a kernel's own file, not in those that it calls into. These are
# called from other files, users' tasks among them, so their content is part of every cached name.
_CALLED = ("jit", "world", "geometry", "physics", "steering")
_STAMP = zlib.crc32(b"".join(Path(__file__).with_stem(name).read_bytes() for name in _CALLED))


def kernel(function: F) -> F:
    return _compiled(function, parallel=False)


def threaded_kernel(function: F) -> F:
    """A kernel whose `prange` loop is shared among threads."""
    return _compiled(function, parallel=True)


def _compiled(function: F, parallel: bool) -> F:
    function.__qualname__ += f"_{_STAMP:08x}"
    try:
        return cast(F, numba.njit(cache=True, parallel=parallel, **_OPTIONS)(function))
    except RuntimeError:  # there is nowhere to cache it: typed at a prompt, or all folders are read-only
        return cast(F, numba.njit(parallel=parallel, **_OPTIONS)(function))
