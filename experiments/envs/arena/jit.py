"""How the arena's numba kernels are compiled: cached on disk, and without Python's division checks."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

prange: Callable[[int], range] = numba.prange

# Infinities mark misses, so the flags that assume finite numbers stay off.
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract", "arcp", "nsz"}}


def kernel(function: F) -> F:
    try:
        return cast(F, numba.njit(**_OPTIONS)(function))
    except RuntimeError:  # typed at a prompt, so there is no file to cache beside
        return cast(F, numba.njit(**{**_OPTIONS, "cache": False})(function))


def threaded_kernel(function: F) -> F:
    """A kernel whose `prange` loop is shared among threads."""
    return cast(F, numba.njit(parallel=True, **_OPTIONS)(function))
