"""Builds the wheel, compares it with the tree, and runs it beside a user's own `experiments` and `conf`."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INSTALLED_AS = {
    "api": "visenc",
    "conf": "visenc/conf",
    "encoders": "visenc/encoders",
    "experiments": "visenc/experiments",
}
TINY = [
    "budget.steps=512",
    "trainer.buffer_size=256",
    "eval.episodes=4",
    "env.eval_worlds=4",
    "study.seeds=1",
]


def build_wheel(scratch: Path) -> tuple[Path, set[str]]:
    """From a clean copy, since setuptools would also pack whatever an earlier build left behind."""
    source = scratch / "source"
    for folder in INSTALLED_AS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    expected = {
        f"{installed}/{file.relative_to(source / folder).as_posix()}"
        for folder, installed in INSTALLED_AS.items()
        for file in (source / folder).rglob("*")
        if file.is_file()
    }
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", scratch, source],
        check=True,
        capture_output=True,
    )
    return next(scratch.glob("*.whl")), expected


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        wheel, expected = build_wheel(scratch)
        packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
        if packed != expected:
            sys.exit(
                f"Missing from the wheel: {sorted(expected - packed)}\nOnly in the wheel: {sorted(packed - expected)}"
            )

        # The new environment borrows this one's dependencies. A plain path does not activate the editable install.
        venv.create(scratch / "env")
        python = scratch / "env/bin/python"
        next(scratch.glob("env/lib/*/site-packages")).joinpath("borrowed.pth").write_text(
            sysconfig.get_path("purelib")
        )
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "--no-deps", "--ignore-installed", wheel], check=True
        )

        work = scratch / "a user's folder"
        for package in ("experiments", "encoders", "conf"):
            (work / package).mkdir(parents=True)
            (work / package / "__init__.py").write_text(
                "raise ImportError('visenc imported a package of the user')"
            )
        (work / "conf/arm").mkdir()
        (work / "conf/arm/mine.yaml").write_text("name: mine\nsensors: [rays]\n")
        command = [scratch / "env/bin/visenc", "compare", "--config-dir", "conf", "arm=mine,camera", *TINY]
        subprocess.run(
            [*command, "study_dir=my study"],
            cwd=work,
            env={**os.environ, "PYTHONPATH": str(work)},
            check=True,
        )
        result = json.loads((work / "my study/seek/mine/seed0/result.json").read_text())
        if result["status"] != "finished" or not (work / "my study/report.html").exists():
            sys.exit("The installed wheel did not finish a study.")
    print(f"The wheel holds all {len(expected)} files, and runs.")


if __name__ == "__main__":
    main()
