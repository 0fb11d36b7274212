"""Installs the official mlagents-learn 1.1.0 in an environment of its own, since it needs Python 3.10."""

import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

DEFAULT_PREFIX = Path(__file__).parent.parent / "build" / "mlagents-learn"


def install(prefix: Path = DEFAULT_PREFIX) -> Path:
    """The path of `mlagents-learn`. It gets the torch release that visenc has, so only the trainers differ."""
    program = prefix / "bin" / "mlagents-learn"
    if program.exists():
        return program
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda is None:
        sys.exit("mlagents-learn needs Python 3.10.12. Install micromamba or conda, which can fetch it.")
    python = prefix / "bin" / "python"
    if not python.exists():
        create = [conda, "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", "python=3.10.12", "pip"]
        subprocess.run(create, check=True)
    torch = metadata.version("torch").partition("+")[0]
    # mlagents imports pkg_resources, which later releases of setuptools lack.
    packages = ["mlagents==1.1.0", f"torch=={torch}", "setuptools<81"]
    subprocess.run([python, "-m", "pip", "install", "-q", "--no-compile", *packages], check=True)
    return program


if __name__ == "__main__":
    print(install())
