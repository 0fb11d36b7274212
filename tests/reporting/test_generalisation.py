"""Scores under shifted looks, and what the report makes of them and of the gap to unseen levels."""

import re
from pathlib import Path

import pandas as pd
import pytest

import visenc
from fake_runs import fake_run, fake_study, skip_drawing
from support import TINY_ARENA, composed, tiny
from visenc.experiments.cli.main import main
from visenc.experiments.inference import shifted
from visenc.experiments.reporting import figures
from visenc.experiments.reporting.tables import criteria_table
from visenc.experiments.runs.folder import RunFolder
from visenc.experiments.runs.shifts import Shift, read_shifts, write_shifts
from visenc.experiments.studies.analysis.generalisation import LevelPoint, LevelSweep, ShiftCurves
from visenc.experiments.studies.analysis.statistics import Estimate
from visenc.experiments.studies.analysis.study import analyse


def score(value):
    return {"episodes": 4, "return_mean": value, "success_rate": value}


def scored(arm, seed, unseen, train=None, levels=None, shifts=None, config=None):
    """A run of a sweep over `levels`. `shifts` has its score by grade of all looks."""
    swept = {"env.train_levels": levels, "variant": {"env.train_levels": str(levels).lower()}}
    own = score(unseen) | ({"return_mean_train": train, "success_rate_train": train} if levels else {})
    folder = RunFolder(
        fake_run("study", arm, seed, unseen, solved_at=64, config=config or swept, result={"eval": own})
    )
    if shifts:
        write_shifts(folder, folder.result(), {Shift("all", grade): score(v) for grade, v in shifts.items()})
    return folder


def test_a_grade_raises_only_its_own_looks_and_changes_no_runs_identity():
    base = composed("env.variation.colours=0.6", "env.variation.ray_jitter=0.1").env.held_out_variation
    amounts = [
        tuple(Shift(*s).applied(base).model_dump().values()) for s in (("all", 0.5), ("colours", 0.75))
    ]
    assert amounts == [(0.6, 0.5, 0.5, 4, 0.1, 0), (0.75, 0, 0, 0, 0.1, 0)]
    assert (
        composed("eval.shifts=all", "eval.grades=1", "env.level_seed=2").fingerprint()
        == composed().fingerprint()
    )


def test_a_runs_shifts_are_scored_once_on_its_own_layouts_and_stay_with_that_policy(monkeypatch, capsys):
    played, evaluate = [], shifted.evaluate

    def watched(env, *more):
        played.append((env.amounts, env.worlds.bodies.shape[1] - env.task.num_bodies))
        return evaluate(env, *more)

    monkeypatch.setattr(shifted, "evaluate", watched)
    settings = ("arm=rays", "clip=false", "env.task.size=6", "env.task.max_steps=40", "eval.episodes=16")
    result = visenc.train(tiny("run", *settings, "eval.shifts=all", "eval.grades=[0.5,1]"), quiet=True)
    assert played == [((0.5, 0.5, 0.5), 4), ((1, 1, 1), 8)]
    folder = RunFolder("run")
    # Rays do not see looks, so on the same layouts every episode goes as it did.
    assert result["eval"]["return_std"] > 0.1
    assert list(read_shifts(folder, result).values()) == [result["eval"]] * 2
    assert main(["evaluate", "run", "eval.shifts=[all,lighting]", "eval.grades=1", "threads=1"]) == 0
    assert played[2:] == [((0, 0, 1), 0)]
    assert read_shifts(folder, result | {"train_seconds": 99.0}) == {}

    assert main(["evaluate", "run", "eval.shifts=all", "eval.episodes=8"]) == 1
    assert "'eval.episodes' cannot change" in capsys.readouterr().err
    folder.shifts_file.write_text("{")
    assert "shifts.json is damaged" in analyse("run").runs[0].flaws[0]
    again = [word for word in TINY_ARENA if "max_steps" not in word and "episodes" not in word]
    assert main(["train", *again, *settings, "run_dir=run", "eval.shifts=textures", "eval.grades=1"]) == 0
    assert list(read_shifts(folder, result)) == [Shift("textures", 1)]

    visenc.train(tiny("run", *settings, "budget.steps=320", "extend=true"), quiet=True)
    assert [path.parent.name for path in Path("run").rglob("shifts.json")] == ["256-steps"]


def test_a_game_of_two_behaviours_is_reported_with_the_shifts_of_its_first():
    both = (
        "env=arena/hide_and_seek",
        "+behaviors.Hider={}",
        "+behaviors.Seeker={}",
        "arm=rays",
        "clip=false",
    )
    visenc.train(tiny("run", *both, "budget.steps=64", "eval.shifts=lighting", "eval.grades=1"), quiet=True)
    (row,) = visenc.load_study("run").to_dict("records")
    assert row["return_mean_lighting_1"] == row["return_mean"]


def test_the_gap_is_taken_seed_by_seed_and_reaches_every_table(monkeypatch):
    render = figures.render

    def only_these(study, chart):  # the others take seconds
        is_ours = any(word in chart.panels[0].description for word in ("unseen levels", "grade"))
        return render(study, chart) if is_ours else ([], b"%PDF")

    monkeypatch.setattr(figures, "render", only_these)
    for seed, luck in enumerate([-0.2, -0.1, 0, 0.1, 0.2]):
        for levels, train, unseen in ((64, 0.72, 0.7), (4, 0.8 - luck / 20, 0.3), (None, None, 0.75)):
            scored("camera", seed, unseen + luck, train and train + luck, levels, {1.0: 0.25})
    assert main(["report", "study", "--save", "saved"]) == 0
    page, latex = (Path("study", name).read_text() for name in ("report.html", "summary.tex"))
    said = "Trained on 4 levels, camera has a success rate of 80% there and 30% on unseen ones: a gap of 50 points"
    assert said in page
    assert said.replace("%", r"\%") in latex
    assert "With 64 levels, the gap is 2 points" in Path("saved/saved-results.json").read_text()
    assert "goes from 75% to 25% for camera" in page
    assert Path("study/figures/levels-1-seek.pdf").stat().st_size > 1000
    for folder in ("study", "saved"):
        runs, summary = visenc.load_study(folder), visenc.load_summary(folder).set_index("task")
        gaps = runs.groupby("train_levels")["success_rate_gap"].mean()
        assert gaps.to_dict() == pytest.approx({4: 0.5, 64: 0.02})
        assert set(runs["success_rate_all_1"]) == set(summary["return_mean_all_1"]) == {0.25}
        few = summary.loc["seek env.train_levels=4"]
        assert few["steps_to_solve"] == float("inf")  # although training succeeded
        # The two scores' own intervals overlap, but no seed's gap is small.
        assert few["success_rate_train_low"] < few["success_rate_high"]
        assert 0.2 < few["success_rate_gap_low"] < 0.5 < few["success_rate_gap_high"] < 0.8


def test_a_sentence_on_many_contenders_names_the_highest_and_counts_the_rest():
    curves = {
        name: {0: Estimate(0.9, 0, 1), 1: Estimate(value, 0, 1)}
        for name, value in zip("abcdef", (0.1, 0.5, 0.2, 0.6, 0.4, 0.9), strict=True)
    }
    said = str(ShiftCurves("success_rate", {"all": curves}, []))
    assert re.findall(r"% for (\w)", said) == list("bdef")
    assert said.endswith("has 2 more, with no higher score.")
    points = {name: [LevelPoint(name, 4, 5, *[own[1]] * 3)] for name, own in curves.items()}
    assert str(LevelSweep("seek", "success_rate", points, [])).endswith("has 2 more.")


@pytest.mark.parametrize("trained_on", [0, 0.5, 1])
def test_unseen_looks_have_a_ranking_of_their_own(monkeypatch, trained_on):
    skip_drawing(monkeypatch)
    varied = {f"env.variation.{key}": trained_on for key in ("colours", "textures", "lighting")}
    varied["env.variation.distractors"] = int(8 * trained_on)
    for seed in range(5):
        luck = seed / 100
        scored("camera", seed, 0.9 + luck, shifts={0.5: 0.6 + luck, 1.0: 0.2 + luck}, config=varied)
        last = scored("rays", seed, 0.7 + luck, shifts={0.5: 0.7 + luck, 1.0: 0.7 + luck}, config=varied)
    report = visenc.report("study")
    assert report.winner == "camera"
    ranked = report.ranking_on_unseen_looks.set_index("label")["score"].to_dict()
    expected = {0: {"rays": 0.72, "camera": 0.42}, 0.5: {"rays": 0.72, "camera": 0.22}, 1: {}}[trained_on]
    assert ranked == pytest.approx(expected)
    assert ("The best is rays" in report.generalisation["Ranked on unseen looks"]) == (trained_on < 1)
    assert ("are not unseen" in report.generalisation["seek, shifted looks"]) == (trained_on > 0)
    if not trained_on:  # a seed without its scores must not drop out unnoticed
        last.shifts_file.unlink()
        report = visenc.report("study")
        assert report.ranking_on_unseen_looks.empty
        assert "Some runs of rays lack scores" in report.generalisation["seek, shifted looks"]


def test_runs_on_other_numbers_of_levels_are_not_compared():
    fake_study("study", {"camera": 0.9}, config={"env.train_levels": 100})
    fake_study("study", {"rays": 0.5}, config={"env.train_levels": 10})
    assert "differ in env.train_levels" in analyse("study").conclusion.verdict


def test_steps_and_flops_can_order_contenders_differently():
    for arm, solved_at, cost in (("camera", 64, 1000), ("rays", 192, 10)):
        fake_study(
            "study",
            {arm: 0.9},
            1,
            0,
            solved_at=solved_at,
            result={"flops": 256 * cost, "flops_per_step": cost},
        )
    study = analyse("study")
    header, *rows = criteria_table(study, study.tasks[0])
    table = pd.DataFrame(rows, columns=header)
    assert table["Steps to 90% success"].tolist() == ["64 (place 1)", "192 (place 2)"]
    assert table["FLOPs to 90% success"].tolist() == ["64.0 k (place 2)", "1.9 k (place 1)"]
