"""Studies of games end in a tournament, and any runs can play one."""

import functools
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml
from PIL import Image

import visenc
from study_support import STUDY, edit_json, planned, repeat
from unity_support import Cast, playing, unity_run
from visenc.errors import VisencError
from visenc.experiments.cli.main import main
from visenc.experiments.inference import venue
from visenc.experiments.inference.match import Tally
from visenc.experiments.reporting.saved import save_results
from visenc.experiments.runs.files import read_json, write_json
from visenc.experiments.studies import pairings
from visenc.experiments.studies.analysis.records import read_runs
from visenc.experiments.studies.analysis.selection import Selection
from visenc.experiments.studies.analysis.study import analyse
from visenc.experiments.studies.config import TournamentConfig
from visenc.experiments.studies.shipping import choose_runs
from visenc.experiments.studies.tournament import points_against_references, record_tournaments
from visenc.experiments.studies.tuning import Tuning

GAME = ("arm=rays,camera", "study.tournament.games=2", "env.task.max_steps=6")
SOCCER = ("experiment=soccer", *GAME)
HIDING = (
    "experiment=hide_and_seek",
    *GAME,
    "study.seeds=1",
    '+study.per_arm={camera:["env.camera.width=24"]}',
)
RAYS, CAMERA = STUDY / "soccer/rays/seed0", STUDY / "soccer/camera/seed0"


@functools.cache
def _original(*overrides):
    folder = tempfile.TemporaryDirectory()
    with chdir(folder.name):
        repeat(*overrides, clip=overrides == SOCCER)
    return folder


def copy_of(overrides):
    shutil.copytree(Path(_original(*overrides).name, "s"), STUDY)


def play_again(*overrides):
    """The pairings that repeating the study's command plays, and its warnings."""
    plan, warnings = planned(*SOCCER, *overrides), []
    with patch.object(pairings, "write_pairing", wraps=pairings.write_pairing) as written:
        record_tournaments(plan.folder, plan.runs(), plan.study.tournament, print, warnings.append)
    return [call.args[1] for call in written.call_args_list], warnings


def findings():
    return {finding.rule: finding for finding in analyse(STUDY).tasks[0].findings}


def test_tuning_judges_opposed_behaviours_by_their_points_against_the_references():
    hiding = ("experiment=hide_and_seek", "arm=rays", "study.seeds=1", *GAME[1:], "study.tuning.trials=2")
    repeat(*hiding)
    tuning = Tuning(planned(*hiding))
    trials = tuning.runs()
    files = [Path(trial.run_dir, "points.json") for trial in trials]
    assert all(0 <= read_json(file)["points"] <= 1 for file in files)
    for best, trial in enumerate(trials):
        for number, file in enumerate(files):
            write_json(file, {"points": float(number == best)})
        assert tuning.winners().cells[0].config.trainer == trial.trainer


def test_points_count_both_sides_against_each_reference_and_half_of_a_draw():
    copy_of(HIDING)
    with patch.object(
        venue.Venue, "play", side_effect=[(Tally(4, 0, 0), Tally(1, 2, 1)), (Tally(0, 0, 4),) * 2]
    ):
        assert points_against_references(planned(*HIDING).runs()[0], 2) == 6 / 16


def test_a_study_of_self_play_is_reported_by_its_tournament(capsys):
    copy_of(SOCCER)
    assert main(["report", "s"]) == 0
    printed, page = capsys.readouterr().out, (STUDY / "report.html").read_text()
    for text in (printed, page, (STUDY / "summary.tex").read_text()):
        assert "Rating" in text
        assert "won / drawn / lost" in text
        assert "Return " not in text
    assert "A match between the leaders" in page
    assert "Elo is earned against its own past policies" in page
    with Image.open(next(STUDY.rglob("match.gif"))) as clip:
        assert (clip.n_frames, clip.width > 3 * 180) == (6, True)

    matches = visenc.load_matches(STUDY)
    assert len(matches) == 2 * 15  # four policies and two references, on both sides
    assert (matches.wins + matches.draws + matches.losses == 2).all()
    assert visenc.load_summary(STUDY).set_index("contender").rating["random policy"] == 0
    assert not [finding for finding in findings().values() if finding.level == "broken"]
    save_results(analyse(STUDY), Path("saved"))
    assert visenc.load_matches("saved").draws.tolist() == matches.draws.tolist()


def test_the_verdict_follows_the_games_and_not_the_returns():
    copy_of(SOCCER)
    home = next(STUDY.rglob("tournament.json")).parent
    for arm, score in (("rays", 1.0), ("camera", -1.0)):
        for seed in range(5):
            run = STUDY / f"soccer/{arm}/seed{seed}"
            if seed > 1:
                shutil.copytree(run.with_name("seed0"), run)
            config = yaml.safe_load((run / "config.yaml").read_text())
            (run / "config.yaml").write_text(yaml.safe_dump(config | {"seed": seed}))
            edit_json(
                run / "result.json",
                lambda r, s=seed, v=score: r.update(seed=s, eval=r["eval"] | {"return_mean": v}),
            )
    assert "none has been played" in analyse(STUDY).tasks[0].verdict
    players = [pairings.Player.of(run) for run in read_runs(STUDY)]
    for first, second in pairings.schedule(players, [], 10):
        gap = (first.contender == "camera") - (second.contender == "camera")
        pairings.write_pairing(
            home, pairings.Pairing(first, second, [(5 + 4 * gap, 0, 5 - 4 * gap)] * 2), 10, None
        )
    pairings.write_summary(home, {"opposed": True})
    assert analyse(STUDY).tasks[0].verdict.startswith("The best is camera: camera leads rays by 34")
    whole, alone = (visenc.load_summary(STUDY, exclude=out).set_index("label").rating for out in ((), "rays"))
    assert (alone["camera"], "rays" in alone) == (whole["camera"], False)
    assert set(visenc.load_matches(STUDY, exclude="rays", rename={"camera": "C"}).opponent) == {
        "C",
        *pairings.REFERENCES.values(),
    }


def test_only_what_is_missing_damaged_or_outdated_is_played_again():
    copy_of(SOCCER)
    (STUDY / "soccer/rays").rename(STUDY / "soccer/moved")
    with patch.object(venue, "make_game", side_effect=AssertionError("nothing needs the game")):
        assert play_again() == ([], [])

    victim = sorted(STUDY.rglob("pairings/*.json"))[0]
    before = victim.read_text()
    edit_json(victim, lambda stored: stored.update(sides=[[1, -1, 0], []]))
    assert victim.name in findings()["Damaged file"].text
    assert "1 of the tournament's 15 pairings have no result" in findings()["A whole tournament"].text
    assert len(play_again()[0]) == 1
    assert victim.read_text() == before

    edit_json(CAMERA / "result.json", lambda result: result.update(train_seconds=99.0))
    assert "In no rating: camera, seed 0." in findings()["A whole tournament"].text
    played, _ = play_again()
    assert ["camera, seed 0" in map(str, pairing[:2]) for pairing in played] == [True] * 5

    next(STUDY.rglob("tournament.json")).write_text("{")
    assert len(analyse(STUDY).tasks[0].standings.pairings) == 15
    assert play_again() == ([], [])
    assert findings()["A whole tournament"].level == "ok"


def test_a_run_that_cannot_be_opened_costs_only_its_own_pairings():
    copy_of(SOCCER)
    shutil.rmtree(next(STUDY.rglob("pairings")))
    shutil.rmtree(RAYS / "checkpoints")
    played, (warning,) = play_again()
    assert len(played) == 10
    assert "has no checkpoint" in warning
    assert "In no rating: rays, seed 0. " in findings()["A whole tournament"].text
    (task,) = analyse(STUDY).tasks
    assert [run.seed for run in task.judged_runs("rays")] == [1]


def test_reading_a_tournament_loads_neither_torch_nor_numba():
    copy_of(SOCCER)
    code = "import sys, visenc; assert len(visenc.load_matches('s')); assert not {'torch', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_unequal_self_play_forbids_a_verdict():
    copy_of(SOCCER)
    for path in STUDY.glob("soccer/camera/*/config.yaml"):
        path.write_text(path.read_text().replace("window: 10", "window: 3"))
    assert findings()["Same self-play"].level == "broken"


def test_hiders_meet_the_other_runs_seekers_although_their_cameras_differ_and_each_role_is_audited():
    copy_of(HIDING)
    (task,) = analyse(STUDY).tasks
    assert task.standings.sides == ["Hider", "Seeker"]
    assert findings()["A whole tournament"].text.startswith("All 6 pairings")
    run = STUDY / "hide_and_seek/camera/seed0"
    with patch.object(venue, "load_run", wraps=venue.load_run) as opened:
        visenc.tournament([run, "random"], games=1)
    assert {call.args[0].name for call in opened.call_args_list} == {"Hider", "Seeker"}
    with pytest.raises(VisencError, match="both sides of a game with two teams"):
        visenc.tournament([run / "behaviors/Hider", "random"])

    edit_json(run / "behaviors/Seeker/result.json", lambda result: result.update(steps=1))
    assert findings()["One budget"].text.startswith("Seeker: The steps taken differ")
    assert findings()["One budget"].level == "broken"


def test_behaviours_of_one_team_keep_the_verdict_on_returns():
    with playing(lambda received: Cast(received, {"A?team=0": 0, "B?team=0": 0})) as (address, _):
        config = unity_run("arm=rays", "+behaviors={A:{},B:{}}", "budget.steps=64", folder="s/run", **address)
        visenc.train(config, quiet=True)
        assert "none has been played" in analyse(STUDY).tasks[0].verdict
        record_tournaments(STUDY, [config], TournamentConfig(), print, pytest.fail)
    with patch.object(venue, "make_game", side_effect=AssertionError("that is known by now")):
        record_tournaments(STUDY, [config], TournamentConfig(), print, pytest.fail)
    assert analyse(STUDY).tasks[0].standings is None


def test_loose_runs_play_each_other(capsys):
    copy_of(SOCCER)
    assert main(["tournament", str(RAYS), str(CAMERA), "scripted", "--games", "2"]) == 0
    assert f"with {RAYS} at 0" in capsys.readouterr().out
    for run in (RAYS, CAMERA):  # long enough to score in
        (run / "config.yaml").write_text(
            (run / "config.yaml").read_text().replace("max_steps: 6", "max_steps: 90")
        )
    table = visenc.tournament([CAMERA, "scripted"], games=4).set_index("contender")
    assert table.games.tolist() == [8, 8]
    assert table.won["scripted solver"] == table.lost[str(CAMERA)] >= 0.75
    assert table.rating["scripted solver"] > 200

    for players, games, cause in [
        ([RAYS, RAYS.absolute()], 1, "a run and an opponent"),
        (["random", "scripted"], 1, "a run and an opponent"),
        ([RAYS, "random"], 0, "games"),
        ([RAYS, STUDY], 1, "not a run folder"),
        ([RAYS, RAYS.with_name("seed1")], 1, "differ in env.task.max_steps"),
    ]:
        with pytest.raises(VisencError, match=cause):
            visenc.tournament(players, games=games)
    config = yaml.safe_load((CAMERA / "config.yaml").read_text())
    (CAMERA / "config.yaml").write_text(yaml.safe_dump(config | {"encoder": {"_target_": "mine.Encoder"}}))
    with pytest.raises(VisencError, match="--trust"):
        visenc.tournament([RAYS, CAMERA])


def test_a_camera_meets_rays_in_one_unity_scene_that_is_started_once():
    starts = {"Quiz?team=0": 0, "Quiz?team=1": 0}
    with playing(lambda received: Cast(received, starts, group_size=2)) as (address, _):
        for arm in ("camera", "rays"):
            config = unity_run(f"arm={arm}", "self_play=default", "budget.steps=64", folder=arm, **address)
            visenc.train(config, quiet=True)
        with pytest.raises(VisencError, match="--trust"):
            visenc.tournament(["camera", "rays"])
        with patch.object(venue, "make_game", wraps=venue.make_game) as started:
            table = visenc.tournament(["camera", "rays", "random"], games=5, trust=True)
        assert started.call_count == 1
        assert table.games.tolist() == [2 * 2 * 3] * 6  # both sides, two groups, and three games from each
        with (
            patch.object(venue, "check_fit", side_effect=VisencError("It reads a camera.")),
            pytest.raises(VisencError, match=r"none of their scenes has the sensors of all\. It reads"),
        ):
            visenc.tournament(["camera", "rays"], trust=True)


def test_an_extended_game_is_played_again_and_its_seed_is_chosen_by_games_on_validation_worlds():
    copy_of(SOCCER)
    before = {player.stamp for player in analyse(STUDY).tasks[0].standings.ratings if player.stamp}
    repeat(*SOCCER, "budget.steps=192", "extend=true")
    ratings = analyse(STUDY).tasks[0].standings.ratings
    assert len({player.stamp for player in ratings if player.stamp} - before) == 4
    assert findings()["A whole tournament"].level == "ok"
    with patch.object(venue, "make_game", wraps=venue.make_game) as opened:
        (choice,) = choose_runs(STUDY, "rays", None, Selection(), trust=False)
    assert {call.args[1] for call in opened.call_args_list} == {"validation"}
    assert (choice.measure, list(choice.scores)) == ("rating", [0, 1])
    assert choice.scores[choice.run.seed] == max(choice.scores.values())
