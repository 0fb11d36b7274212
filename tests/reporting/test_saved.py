import json
import runpy
from pathlib import Path

import matplotlib
import pandas as pd
import pytest

import visenc
from fake_runs import fake_study, skip_drawing
from support import ROOT, pretrain_for
from visenc.experiments.cli.main import main
from visenc.experiments.configuration.composer import Composer
from visenc.experiments.studies.plan import plan_study

FINDINGS = sorted(path.stem for path in (ROOT / "conf/experiment/findings").glob("*.yaml"))


@pytest.fixture(autouse=True)
def _without_figures(monkeypatch):
    skip_drawing(monkeypatch)


@pytest.mark.parametrize("name", ["rays", "=1+1", "NA", "007"])
def test_saved_results_load_as_the_study_does(name):
    fake_study("study", {"rays": 0.9}, name=name, task=name, solved_at=128)
    assert main(["report", "study", "--save", "saved"]) == main(["report", "study", "--save", "saved"]) == 0
    assert "\n=" not in Path("saved/runs.csv").read_text()
    for load in (visenc.load_study, visenc.load_curves, visenc.load_summary):
        whole = load("study").drop(columns="run_dir", errors="ignore")
        pd.testing.assert_frame_equal(load("saved"), whole, check_dtype=False, rtol=1e-4)


def test_other_files_are_not_overwritten_and_damage_is_named(capsys):
    fake_study("study", {"rays": 0.9})
    assert main(["report", "study", "--save", "study"]) == 1
    assert "holds other files" in capsys.readouterr().err
    main(["report", "study", "--save", "saved"])
    curves = Path("saved/curves.csv.gz")
    curves.write_bytes(curves.read_bytes()[:40])
    with pytest.raises(visenc.VisencError, match=r"Cannot read .*curves"):
        visenc.load_curves("saved")
    Path("saved/saved-results.json").write_text('{"format_version": 99}')
    with pytest.raises(visenc.VisencError, match="Upgrade"):
        visenc.load_study("saved")


@pytest.mark.parametrize("name", FINDINGS)
def test_the_committed_results_have_every_run_of_their_experiment(name):
    if name == "objectives":
        pretrain_for(name, Path("pretrained"))
    plan = plan_study(Composer(), [f"experiment=findings/{name}"], use_study=True)
    runs = visenc.load_study(ROOT / "results" / name)
    assert set(runs.status) == {"finished"}
    assert runs.groupby(["task", "contender"]).size().tolist() == [len(plan.seeds)] * len(plan.cells)


@pytest.mark.parametrize("name", ["sensors", "appearance"])
def test_the_committed_verdicts_and_intervals_follow_from_the_committed_scores(name):
    folder = ROOT / "results" / name
    with matplotlib.rc_context():
        note, summary = runpy.run_path(str(ROOT / "benchmarks/findings.py"))["recomputed"](folder)
    assert note == json.loads((folder / "saved-results.json").read_text())
    pd.testing.assert_frame_equal(summary, visenc.load_summary(folder), check_dtype=False, rtol=1e-4)
