"""Notices that a Unity game was rebuilt. A run's settings hold only its path."""

import zlib
from collections.abc import Mapping
from typing import Any

from visenc.errors import VisencError
from visenc.experiments.envs.config import EnvConfig

_MOST_READ = 64 << 20  # of each file; a larger one also counts by its size


def build_digest(env: EnvConfig) -> str | None:
    """Of the executable and the data beside it. None where there is no build to read."""
    if env.kind != "unity" or env.path is None:
        return None
    from visenc.experiments.envs.unity.process import find_executable

    try:
        program, digest = find_executable(env.path), 0
        data = (
            program.parent.parent
            if program.parent.name == "MacOS"
            else program.with_name(f"{program.stem}_Data")
        )
        # A running game writes its timers there.
        files = sorted(path for path in data.rglob("*") if "ML-Agents" not in path.relative_to(data).parts)
        for path in filter(lambda path: path.is_file(), [program, *files]):
            with path.open("rb") as file:
                digest = zlib.crc32(f"{path.stat().st_size}".encode() + file.read(_MOST_READ), digest)
    except (VisencError, OSError):
        return None
    return f"{digest:08x}"


def was_rebuilt(result: Mapping[str, Any] | None, digest: str | None) -> bool:
    return bool(result and digest and result.get("build") not in (None, digest))
