"""Contenders have readable names, and users choose, rename and pair them."""

from pathlib import Path

import numpy as np
import pytest

import visenc
from fake_runs import fake_run, fake_study, skip_drawing
from support import ROOT
from visenc.experiments.cli.main import main
from visenc.experiments.studies.analysis.scoreboard import Scoreboard
from visenc.experiments.studies.analysis.selection import Roster, Selection
from visenc.experiments.studies.analysis.study import analyse
from visenc.experiments.studies.analysis.verdict import clear_pairs, compare_pairs, verdict
from visenc.experiments.studies.naming import readable_names

FULL = ["rays", "rays aids=curiosity", "camera encoder=vit", "camera encoder=resnet"]


def roster(**choices):
    return Roster.of({name: name.split()[0] for name in FULL}, Selection.of(**choices), Path())


def swept_study():
    fake_study("s", {"blind": 0.1})
    for beta, mean in ((0.01, 0.9), (0.03, 0.91)):
        variant = {"trainer.beta": str(beta)}
        fake_study("s", {"rays": mean}, config={"trainer.beta": beta, "variant": variant})


@pytest.mark.parametrize(
    "names",
    [
        {"rays": "rays", "camera encoder=vit env.camera.width=8": "camera (vit, width 8)"},
        {"rays network.memory=none": "rays (no memory)", "rays trainer.overlap=true": "rays (overlap)"},
        {
            "rays Goalie.arm=camera": "rays (Goalie arm camera)",
            "camera encoder@1a2b": "camera (encoder@1a2b)",
        },
        {
            "camera encoder.frozen=False": "camera (not frozen)",
            "camera encoder.frozen=True": "camera (frozen)",
        },
        {"rays a.beta=1": "rays (a beta 1)", "rays b.beta=1": "rays (b beta 1)"},
        {"rays init_from=null": "rays (from scratch)", "rays init_from=runs/a b": "rays (warm start)"},
        {"rays a.b.c.d=1": "rays a.b.c.d=1", "rays x.b.c.d=1": "rays x.b.c.d=1"},
    ],
)
def test_names_are_readable_and_never_shared(names):
    assert readable_names({name: name.split()[0] for name in names}) == names


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("rays", [0]),
        ("rays*", [0, 1]),
        ("camera", [2, 3]),
        ("vit", [2]),
        ("encoder=vit", [2]),
        ("camera (vit)", [2]),
        ("camera encoder=vit", [2]),
    ],
)
def test_a_contender_answers_to_each_of_its_names(typed, kept):
    assert roster(exclude=typed).left_out == tuple(FULL[place] for place in kept)
    assert set(roster(include=[typed]).left_out) == set(FULL) - {FULL[place] for place in kept}


@pytest.mark.parametrize(
    ("choices", "error"),
    [
        ({"exclude": ["resnte"]}, r"no contender 'resnte'. Did you mean 'resnet'\? .*'camera \(vit\)'"),
        ({"rename": {"camera": "CNN"}}, "fits several"),
        ({"rename": {"vit": "rays"}}, "another has that name"),
        ({"rename": {"vit": "random policy"}}, "another has that name"),
        ({"rename": {"vit": "a", "camera (vit)": "b"}}, "renamed twice"),
        ({"rename": {"vit": "a\x1b[0m"}}, "visible text"),
        ({"rename": ["vit", "a"]}, "old names and new ones"),
        ({"exclude": ["*"]}, "leaves no contender"),
        ({"include": [3]}, "not text"),
        ({"comparisons": [("vit", "camera (vit)")]}, "one contender"),
        ({"comparisons": ["vit"]}, "pairs of names"),
        ({"comparisons": ("vit", "rays"), "exclude": "camera"}, "both left out and compared"),
    ],
)
def test_a_wrong_choice_is_refused_with_its_cure(choices, error):
    with pytest.raises(visenc.VisencError, match=error):
        roster(**choices)


def test_choices_reach_every_output_and_programs_keep_their_names(monkeypatch, capsys):
    skip_drawing(monkeypatch)
    swept_study()
    assert main(["report", "s", "--exclude", "blnid", "--remember"]) == 1
    assert "Did you mean 'blind'?" in capsys.readouterr().err
    assert all(path.is_dir() for path in Path("s").iterdir())
    assert main(["report", "s", "--exclude", "0.03", "--rename", "blind", "No eyes", "--save", "saved"]) == 0
    for text in (
        capsys.readouterr().out,
        Path("s/report.html").read_text(),
        Path("s/summary.tex").read_text(),
    ):
        assert "rays (beta 0.01) leads No eyes by 0.800" in text
        assert "Left out on request: rays (beta 0.03)." in text
    for folder, choices in (("s", {"exclude": "0.03", "rename": {"blind": "No eyes"}}), ("saved", {})):
        for load in (visenc.load_study, visenc.load_curves, visenc.load_summary):
            table = load(folder, **choices)
            assert dict(zip(table.contender, table.label, strict=True)) == {
                "No eyes": "No eyes",
                "rays trainer.beta=0.01": "rays (beta 0.01)",
            }


def test_saved_results_of_an_earlier_release_get_labels_and_choices():
    runs = visenc.load_study(
        ROOT / "results/encoders_by_steps", include=["vit", "impala"], rename={"vit": "ViT"}
    )
    assert set(zip(runs.contender, runs.label, strict=True)) == {
        ("ViT", "ViT"),
        ("camera encoder=impala", "camera (impala)"),
    }


def test_leaving_out_an_unfair_contender_gives_the_others_their_verdict():
    fake_study("s", {"rays": 0.9, "blind": 0.1})
    fake_run("s", "rays", 0, 1, name="longer", config={"budget.steps": 512})
    assert analyse("s").conclusion.winner is None
    assert analyse("s", selection=Selection.of(exclude="longer")).conclusion.winner == "rays"


def test_names_and_pairs_are_remembered_with_when_they_were_chosen():
    for arm in ("rays", "blind"):
        fake_run("s", arm, 9, 0, result={"status": "interrupted", "eval": None})
    analyse("s", selection=Selection.of(rename={"rays": "R"}, comparisons=[("blind", "R")]), remember=True)
    study = analyse(fake_study("s", {"rays": 0.9, "blind": 0.1}))
    assert study.conclusion.verdict.startswith("R is clearly ahead of blind: R leads blind by 0.800")
    assert "recorded before any run had finished" in study.conclusion.text
    assert study.find("rays") == "R"
    fake_run("s", "rays", 0, 0, name="late")
    late = analyse("s", selection=Selection.of(comparisons=[("R", "late")])).conclusion
    assert (
        late.verdict
        == "No verdict on R and late: it takes 5 finished seeds of each. 2 of 13 runs did not finish."
    )
    assert "after seeing the scores" in late.text
    Path("s/contenders.json").write_text("{")
    assert "contenders.json is damaged" in analyse("s").conclusion.text


def test_named_pairs_are_the_family_that_is_corrected_for():
    # Five seeds that do not overlap have p = 2/252, which is within 5% shared by six pairs and not by seven.
    returns = {name: place + np.linspace(0, 0.1, 5) for place, name in enumerate("abcdefgh")}
    chain = list(zip("abcdefg", "bcdefgh", strict=True))
    assert list(clear_pairs(Scoreboard(returns, named_pairs=chain[:6])).values()) == [True] * 6
    assert list(clear_pairs(Scoreboard(returns, named_pairs=chain)).values()) == [False] * 7
    board = Scoreboard(returns, named_pairs=chain[:2])
    assert verdict(board, compare_pairs(board)).startswith(
        "2 of the 2 named comparisons are clear. Clear: b leads a"
    )


def test_a_clear_pair_passes_its_share_of_the_level_on():
    steps = np.arange(5.0)
    returns = {"a": steps, "b": steps + 2.8, "far": steps + 50}  # p for a and b is between 2.5% and 5%
    assert clear_pairs(Scoreboard(returns, named_pairs=[("a", "b"), ("a", "far")]))["b", "a"]
    returns["far"] = steps + 0.1
    assert not clear_pairs(Scoreboard(returns, named_pairs=[("a", "b"), ("a", "far")]))["b", "a"]
