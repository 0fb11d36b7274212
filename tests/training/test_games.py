"""Runs of several behaviours or teams, from their folders' point of view and from the scene's."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import visenc
from run_support import SMALL_SAC, interrupt, stopped
from support import SHARED, TINY, composed, needs_shared, tiny, weights_of
from unity_support import NAME, Cast, build, playing, train_cast, unity_run
from visenc.encoders import ActionSpec
from visenc.experiments.cli.main import main
from visenc.experiments.configuration.composer import Composer
from visenc.experiments.envs.make import make_game
from visenc.experiments.runs import checkpoint
from visenc.experiments.runs.folder import RunFolder
from visenc.experiments.runs.watchers import Watcher
from visenc.experiments.tools.rescoring import rescore
from visenc.experiments.training.run import run
from visenc.experiments.training.runners.game import GameRunner, behavior_states
from visenc.experiments.training.timing import time_game

QUICK = ("arm=rays", "clip=false", "execution=eager")
TURNS = (
    "self_play=default",
    "self_play.save_steps=50",
    "self_play.team_change=100",
    "self_play.swap_steps=40",
)
SOCCER = ("env=arena/soccer", *QUICK, *TURNS)
HIDING = ("env=arena/hide_and_seek", *QUICK, "+behaviors.Hider={}", "+behaviors.Seeker={}")
BOTH = (*QUICK, "+behaviors.Quiz={}", "+behaviors.Late={}")
LATE = "Late?team=1"


def started(config, game=None):
    runner = GameRunner(config, game or make_game(config.env, "train", 0))
    runner.start()
    return runner


def latest(folder):
    return checkpoint.load_latest(RunFolder(folder).checkpoints, pytest.fail)


def test_each_behaviour_has_its_own_trainer_sensors_budget_curves_and_model_though_it_is_late():
    own = ("+behaviors.Late.arm=camera", "+behaviors.Late.trainer=poca", "+behaviors.Late.budget.steps=128")
    faster = ("budget.steps=1024", "trainer.learning_rate=0.02", "eval.episodes=32")
    result, _ = train_cast(
        {NAME: 0, LATE: 30}, *QUICK, *faster, "+behaviors.Quiz={}", *own, "+behaviors.Absent={}"
    )
    quiz, late = (RunFolder("run").behavior(name) for name in ("Quiz", "Late"))
    assert [folder.metrics()[-1]["steps"] for folder in (quiz, late)] == [1024, 128]
    assert ["baseline_loss" in folder.metrics()[0] for folder in (quiz, late)] == [False, True]
    assert [visenc.load_policy(folder.path).sensors[0].kind for folder in (quiz, late)] == ["rays", "image"]
    assert quiz.result()["eval"]["return_mean"] > 3.5
    assert result["eval"] == result["behaviors"]["Quiz"]["eval"] == quiz.result()["eval"]
    assert quiz.model_file.exists()
    assert late.model_file.exists()
    assert any("'Absent' is configured, but never" in warning for warning in result["warnings"])
    with pytest.raises(visenc.VisencError, match=r"several behaviours.*Late.*Quiz"):
        visenc.load_policy("run")

    # The trained one can then be part of another's world.
    driven = {"behavior": "Late", "others": {"Quiz": str(quiz.path)}}
    _, scene = train_cast({NAME: 0, LATE: 0}, *QUICK, folder="second", env=driven)
    assert scene.quizzes[NAME].right[NAME] > 0.85 * len(scene.quizzes[NAME].answers[NAME])


def test_a_behaviour_past_its_budget_plays_on_with_its_last_policy():
    short = ("+behaviors.Late.budget.steps=4096", "budget.steps=1024", "trainer.learning_rate=0.02")
    with playing(lambda received: Cast(received, {NAME: 0, LATE: 0})) as (address, scenes):
        config = unity_run(*QUICK, "+behaviors.Quiz={}", *short, **address)
        with make_game(config.env, "train", 0) as game:
            runner = started(config, game)
            while runner.first.next_rollout():
                runner.iterate()
            quiz = scenes[0].quizzes[NAME]
            right, answers = quiz.right[NAME], len(quiz.answers[NAME])
            assert [runner.iterate()[0].name for _ in range(4)] == ["Late"] * 4
    assert quiz.right[NAME] - right > 0.85 * (len(quiz.answers[NAME]) - answers) > 100
    assert runner.first.spent.steps == 1024


def test_a_late_behaviour_resumes_from_its_checkpoint_and_is_waited_for():
    class Once(Watcher):
        def updated(self, metrics):
            if metrics["behavior"] == "Late":
                interrupt()

    with playing(lambda received: Cast(received, {NAME: 0, LATE: 30})) as (address, _):
        config = unity_run(*BOTH, **address)
        with pytest.raises(KeyboardInterrupt):
            run(config, [Once()])
        first = RunFolder("run").behavior("Late").metrics()
        run(config)
    rows = RunFolder("run").behavior("Late").metrics()
    assert ([row["steps"] for row in rows], rows[:1]) == ([64, 128, 192, 256], first)


def test_a_behaviour_that_leaves_for_good_does_not_hold_the_run_up():
    class Leaving(Cast):
        def step(self, actions):
            step = super().step({LATE: actions.get(NAME), **actions})
            return step._replace(records={NAME: step.records[NAME]}) if self.tick > 20 else step

    with playing(lambda received: Leaving(received, {NAME: 0, LATE: 0})) as (address, _):
        result = run(unity_run(*BOTH, "eval.max_episode_steps=30", "eval.episodes=64", **address))
    assert [each["steps"] for each in result["behaviors"].values()] == [256, 64]
    assert any("'Late' stopped asking for decisions after 64 steps" in text for text in result["warnings"])


@pytest.mark.parametrize("trainer", [("trainer=ppo",), ("trainer=poca",), SMALL_SAC])
def test_teams_take_turns_and_only_the_learners_steps_count(trainer):
    config = tiny("run", *SOCCER, *trainer)
    game, asked = make_game(config.env, "train", 0), {}
    runner, step = started(config, game), game.step

    def counting(actions, sinks):
        asked.setdefault(runner.team, []).append(len(actions["Player?team=0"].discrete))
        return step(actions, sinks)

    game.step = counting
    while runner.next_rollout():
        _, metrics = runner.iterate()
    assert list(asked) == [0, 1]
    assert len(asked[1]) == 1 + 7  # the restart, then time steps of 16 agents to pass 100
    assert metrics["steps"] == 256
    assert 256 <= metrics["opponent_steps"] <= 256 + 4 * 16  # a turn's last decisions are lost
    assert len(runner.first.pool.snapshots) == 1 + 256 // 50


def test_opponents_play_a_past_policy_and_lose_the_rating_that_the_learner_gains():
    """Team 0 learns, and team 1 is the pool's one snapshot. Every episode's last reward is 1 or 0: a win or a draw."""
    past = ("self_play=default", "self_play.play_against_latest_model_ratio=0", "self_play.swap_steps=8")
    with playing(lambda received: Cast(received, {NAME: 0, "Quiz?team=1": 3})) as (address, scenes):
        config = unity_run(*QUICK, *past, "trainer.learning_rate=0.02", "budget.steps=1024", **address)
        with make_game(config.env, "train", 0) as game:
            runner = started(config, game)
            while runner.next_rollout():
                _, metrics = runner.iterate()
    learner, opponent = (quiz.right[NAME] / len(quiz.answers[NAME]) for quiz in scenes[0].quizzes.values())
    assert learner > 0.6 > 0.45 > opponent
    assert metrics["elo"] > 1240
    assert metrics["elo"] + runner.first.pool.snapshots[0].elo == pytest.approx(2400)


def test_in_an_asymmetric_game_each_side_learns_in_its_turn_and_ratings_cross_over():
    latest_only = ("self_play.play_against_latest_model_ratio=1", "+behaviors.Seeker.budget.steps=1024")
    runner = started(
        tiny("run", *HIDING, *TURNS, *latest_only, "self_play.team_change=256", "budget.steps=512")
    )
    order = []
    while runner.next_rollout():
        behavior, _ = runner.iterate()
        assert runner.team == ["Hider", "Seeker"].index(behavior.name)
        order.append(behavior.name[0])
    assert "HSHS" in "".join(
        name for name, before in zip(order, ["", *order], strict=False) if name != before
    )
    assert [order.count("H"), order.count("S")] == [8, 16]
    hider, seeker = (each.pool.latest.elo for each in runner.behaviors.values())
    assert hider + seeker == pytest.approx(2400)
    assert hider != 1200


def test_pools_ratings_counters_and_the_turn_survive_a_resume():
    config = tiny("run", *HIDING, *TURNS, "trainer=poca", "self_play.team_change=250", "budget.steps=512")

    class Halfway(Watcher):
        def updated(self, metrics):
            if (metrics["behavior"], metrics["steps"]) == ("Seeker", 128):
                interrupt()

    with pytest.raises(KeyboardInterrupt):
        run(config, [Halfway()])
    stored = latest("run")
    assert stored["team"] == 1
    with make_game(config.env, "train", 0) as game:
        runner = GameRunner(config, game, stored)
        runner._receive = lambda _: None  # which would count the first time step
        runner.start(stored)
        checkpoint.save(Path("again", "checkpoints"), runner.state(), 0, 2)
    for before, after in zip(behavior_states(stored), behavior_states(latest("again")), strict=True):
        assert len(before["self_play"]["snapshots"]) > 2
        assert before["self_play"]["elo"] != 1200
        for key in ("self_play", "policy", "trainer", "spent"):
            np.testing.assert_equal(after[key], before[key])
    assert runner.team == 1
    assert [each["steps"] for each in run(config)["behaviors"].values()] == [512, 512]


def test_behaviours_go_on_from_one_moment_whatever_their_own_folders_hold():
    config = tiny("run", *HIDING, "checkpoint.every_seconds=0")
    folder = stopped(config, 192)
    folder.checkpoint_files()[-1].write_bytes(b"torn")
    earlier = checkpoint.load_latest(folder.checkpoints, lambda _: None)
    shutil.rmtree(folder.behavior("Seeker").path)

    class Looking(Watcher):
        seen = None

        def updated(self, metrics):
            Looking.seen = Looking.seen or metrics

    result = run(config, [Looking()])
    assert [state["spent"]["steps"] for state in behavior_states(earlier)] == [128, 128]
    assert Looking.seen["steps"] == 192
    assert [row["steps"] for row in folder.behavior("Hider").metrics()] == [64, 128, 192, 256]
    assert any("damaged" in warning for warning in result["warnings"])
    for state, name in zip(behavior_states(latest("run")), ("Hider", "Seeker"), strict=True):
        assert weights_of(folder.behavior(name).path) == {k: v.tobytes() for k, v in state["policy"].items()}
    with pytest.raises(visenc.VisencError):
        run(folder.behavior("Hider").config().model_copy(update={"seed": 1}))


def test_a_behaviour_is_scored_again_and_exported_like_any_run(capsys):
    result = run(tiny("run", *HIDING))
    assert main(["evaluate", "run/behaviors/Seeker"]) in (0, 1)
    assert (
        capsys.readouterr().out.count(f"return {result['behaviors']['Seeker']['eval']['return_mean']:.3f}")
        == 2
    )

    def score(folder, *overrides):
        return rescore(Path(folder), overrides, Composer())["return_mean"]

    seeker, same = (
        "run/behaviors/Seeker",
        ("env=arena/hide_and_seek", "env.eval_worlds=4", "env.task.max_steps=12"),
    )
    assert score(seeker, *same) == score(seeker) != score(seeker, "env.others=scripted")
    shutil.copytree(seeker, "elsewhere/alone/Seeker")
    with pytest.raises(visenc.VisencError, match=r"no longer inside.*env.others"):
        score("elsewhere/alone/Seeker")
    assert score("elsewhere/alone/Seeker", "env.others=scripted") == score(seeker, "env.others=scripted")
    assert main(["export", "run"]) == 0
    assert [folder.model_file.exists() for folder in RunFolder("run").behavior_folders()] == [True, True]


def test_behaviours_do_not_share_their_random_numbers():
    hider, seeker = started(tiny("run", *HIDING)).behaviors.values()
    assert hider.collector.rng.random() != seeker.collector.rng.random()


def test_opponents_through_the_kernels_act_with_the_weights_that_were_drawn():
    config = tiny("run", *SOCCER, "execution=auto", "self_play.play_against_latest_model_ratio=1")
    runner = started(config)
    with torch.no_grad():
        runner.first.setup.actor.policy.head.logits.bias[2::3] = 100
    team = runner._frozen["Player?team=1"]
    assert (team.act(runner._timesteps["Player?team=1"]).discrete != 2).any()
    team.draw()
    assert (team.act(runner._timesteps["Player?team=1"]).discrete == 2).all()


@pytest.mark.parametrize(
    ("overrides", "cure"),
    [
        (("env=arena/seek", "self_play=default"), "env=arena/soccer.*self_play=none"),
        (("env=arena/crew_push", "self_play=default"), "two teams.*Team Id.*self_play=none"),
        (
            ("env=arena/hide_and_seek", "self_play=default"),
            r"\+behaviors.Hider=\{\}.*\+behaviors.Seeker=\{\}",
        ),
        ((*SOCCER, "env.team=1"), "env.team=null"),
        ((*HIDING, "+behaviors.Hider.self_play=default"), "Give Seeker self-play too"),
        ((*SOCCER, "trainer.overlap=true"), "trainer.overlap=false"),
        ((*SOCCER, "arm=camera_distilled"), "arm without"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cure_before_anything_is_written(overrides, cure):
    with pytest.raises(visenc.VisencError, match=cure):
        run(tiny("run", *overrides))
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("starts", "cure"),
    [
        ({NAME: 0, "Quiz?team=1": 0}, "several teams, and has no self-play"),
        ({NAME: 0, "Third?team=1": 0}, r"\+env.others.Third=zeros"),
        ({"quiz?team=0": 0}, r"No agent of Quiz, Late.*The game has: quiz\?team=0"),
    ],
)
def test_a_scene_that_does_not_fit_the_settings_is_refused(starts, cure):
    with pytest.raises(visenc.VisencError, match=cure):
        train_cast(starts, *BOTH)
    assert not Path("run").exists()


@needs_shared
@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("file", "behavior"), [("soccer_poca", "SoccerTwos"), ("volleyball_selfplay", "Volleyball")]
)
def test_users_self_play_files_train_on_the_stand_in_resume_after_a_kill_and_export(file, behavior):
    overrides = [
        *(
            *TINY,
            "budget.steps=3200",
            "execution=eager",
            "clip=false",
            "checkpoint.every_seconds=0",
            "run_dir=run",
        ),
        *(
            "env=unity",
            f"env.path={Path(sys.executable).with_name('visenc-stand-in')}",
            "env.virtual_display=false",
        ),
        f"env.args='--task soccer --sensors rays --behavior {behavior} --set env.task.max_steps=20'",
        f"mlagents_config={SHARED / 'unity' / 'configs' / f'user_{file}.yaml'}",
        "self_play.save_steps=100",
    ]
    folder = RunFolder("run")
    with subprocess.Popen(
        [sys.executable, "-m", "visenc", "train", *overrides], stdout=subprocess.DEVNULL
    ) as job:
        while len(folder.metrics()) < 6 and job.poll() is None:
            time.sleep(0.01)
        job.kill()
    assert 200 < folder.result()["steps"] < 3200
    assert len(latest("run")["self_play"]["snapshots"]) > 2
    result = visenc.train(composed(*overrides), quiet=True)
    assert [row["steps"] for row in folder.metrics()] == list(range(64, 3201, 64))
    assert result["behavior"] == f"{behavior}?team=0"
    assert folder.model_file.exists()  # which is written only once the parity check has passed


def test_opponents_for_the_score_are_checked_before_training_and_belong_to_it():
    with pytest.raises(visenc.VisencError, match="scriptd"):
        run(tiny("run", *SOCCER, "env.others=scriptd"))
    assert not Path("run").exists()
    teams = {NAME: 0, "Quiz?team=1": 0}
    with playing(lambda received: Cast(received, teams)) as (address, _):
        run(unity_run(*QUICK, *TURNS, **address))
        with pytest.raises(visenc.VisencError, match=r"other settings:\s+env.others"):
            run(unity_run(*QUICK, *TURNS, "env.others=zeros", **address))


def test_under_a_budget_in_seconds_both_sides_learn_and_a_forecast_times_both():
    config = tiny("run", *HIDING, "self_play=default", "budget.steps=null", "budget.seconds=0.5")
    assert all(each["steps"] for each in run(config)["behaviors"].values())
    runner = GameRunner(config, make_game(config.env, "train", 0))
    time_game(runner, 0.01)
    assert all(each.spent.steps for each in runner.behaviors.values())


def test_a_late_behaviour_is_asked_only_for_the_sensors_that_it_reads():
    result = run(unity_run(*BOTH, path=build(starts={NAME: 0, LATE: 10}), no_graphics=True))
    assert [each["status"] for each in result["behaviors"].values()] == ["finished"] * 2


def test_the_first_listed_behaviour_stands_for_the_run_though_it_is_late():
    with playing(lambda received: Cast(received, {NAME: 0, LATE: 10})) as (address, _):
        result = run(unity_run(*QUICK, "+behaviors.Late.budget.steps=128", "+behaviors.Quiz={}", **address))
    assert (result["behavior"], result["steps"], result["budget"]) == (LATE, 128, {"steps": 128})


def test_a_game_whose_actions_changed_is_not_resumed():
    config = tiny("run", *SOCCER)
    stopped(config, 128)
    game = make_game(config.env, "train", 0)
    game.specs = {name: replace(spec, actions=ActionSpec(branches=(5,))) for name, spec in game.specs.items()}
    with pytest.raises(visenc.VisencError, match="when this run began"):
        GameRunner(config, game, latest("run"))


def test_a_turn_shorter_than_one_time_step_still_learns():
    assert run(tiny("run", *SOCCER, "self_play.team_change=1"))["steps"] == 256
