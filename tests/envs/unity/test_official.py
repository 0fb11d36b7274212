import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, SHARED, needs_shared
from unity_support import unity_run

NEWER = ROOT / "build" / "mlagents-envs-1.1.0"
releases = pytest.mark.parametrize(
    "release",
    [
        "0.28.0",
        pytest.param("1.1.0", marks=pytest.mark.skipif(not NEWER.is_dir(), reason="`make test` fetches it")),
    ],
)


@functools.cache
def compared(release):
    paths = [ROOT / "tests", *[NEWER] * (release == "1.1.0")]
    command = [
        sys.executable,
        Path(__file__).with_name("against_official.py"),
        unity_run().env.model_dump_json(),
    ]
    done = subprocess.run(
        [*command, *sorted(SHARED.glob("unity/recordings/*.demo"))],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@releases
def test_we_and_the_official_environment_read_the_stand_in_alike(release):
    assert compared(release)["version"] == release
    assert compared(release)["live"] == [True] * 6


@needs_shared
@releases
def test_bytes_that_unity_wrote_decode_as_they_do_officially(release):
    recordings = compared(release)["recordings"]
    assert len(recordings) == 4
    assert max(max(differences) for differences in recordings.values()) < 1e-4


def test_mlagents_works_beside_wandb_and_onnx():
    code = (
        "import wandb, onnx; from visenc.experiments.envs.unity import official; "
        "print(official.AgentInfo.FromString(official.AgentInfo(id=7).SerializeToString()).id)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "7\n"
