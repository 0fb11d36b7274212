"""Scores on validation worlds during training: when they are taken, and that the run does not notice."""

import itertools
import os
import random
import time

import gymnasium
import numpy as np
import pytest

import visenc
from run_support import SMALL_SAC, record, stopped
from support import TINY, TINY_ARENA, composed, tiny, weights_of
from unity_support import build, launched, survivors, unity_run
from visenc import VisencError
from visenc.experiments.configuration.composer import Composer
from visenc.experiments.inference.environments import open_scored_env
from visenc.experiments.inference.evaluation import PolicyController, evaluate
from visenc.experiments.inference.trained import load_run
from visenc.experiments.runs.folder import RunFolder
from visenc.experiments.runs.resuming import finished_result
from visenc.experiments.studies.plan import plan_study
from visenc.experiments.studies.stock import take_stock
from visenc.experiments.training import validation
from visenc.experiments.training.run import Job, run, run_seeds

QUICK = ("arm=rays", "clip=false", "network.normalize=true", "env.task.size=6")
QUICK_SAC = (*SMALL_SAC, "trainer.steps_per_update=32")


def scored(config, every=120):
    settings = config.eval.model_copy(update={"every_steps": every, "curve_episodes": 3})
    return config.model_copy(update={"eval": settings})


def moved(config, folder, **more):
    return config.model_copy(update={"run_dir": folder, **more})


def curve(folder):
    return [{k: v for k, v in row.items() if "seconds" not in k} for row in RunFolder(folder).validation()]


@pytest.mark.parametrize(
    "settings",
    [("network.memory=gru",), ("execution=eager", "ray_encoder._target_=graph_support.Forgetful"), QUICK_SAC],
    ids=["fused", "dropout", "sac"],
)
def test_the_run_is_the_same_with_it_without_it_and_across_a_resume(settings):
    plain = tiny("plain", *QUICK, *settings)
    run(plain)
    run(scored(moved(plain, "scored")))
    stopped(scored(moved(plain, "resumed")), 128)
    RunFolder("resumed").append_validation(
        {"steps": 192, "seconds": 1, "episodes": 1, "return_mean": 9}
    )  # unsaved
    run(scored(moved(plain, "resumed")))
    assert record("scored") == record("plain")
    assert curve("resumed") == curve("scored")
    assert [(row["steps"], row["episodes"]) for row in curve("scored")] == [(128, 3), (256, 3)]
    assert record("resumed") == record("plain")
    assert not RunFolder("plain").validation()


def test_it_plays_the_validation_worlds_and_the_result_the_test_worlds():
    config = scored(tiny("run", *QUICK, "execution=eager", "env.eval_worlds=3", "eval.episodes=3"), 1000)
    result, (last,) = run(config), curve("run")  # the last update is scored, whatever the interval

    def by_hand(split):
        own = config.model_copy(update={"eval": config.eval.model_copy(update={"split": split})})
        with open_scored_env(own) as env:
            return evaluate(env, PolicyController(load_run("run").actor(), False, config.seed), own.eval)

    assert by_hand("validation").items() <= last.items()
    assert result["eval"] == by_hand("test") != by_hand("validation")


@pytest.mark.parametrize("execution", ["eager", "resident"])
def test_it_is_off_the_clock_also_of_seeds_that_train_at_once(execution, monkeypatch):
    clock, hours = time.perf_counter, []
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 3600 * len(hours))
    monkeypatch.setattr(validation, "evaluate", lambda *given: (hours.append(1), evaluate(*given))[1])
    base = tiny("alone", *QUICK, f"execution={execution}", "budget.steps=128")
    results = run_seeds([Job(scored(moved(base, f"run{seed}", seed=seed), 64)) for seed in range(2)])
    assert len(hours) == 4
    assert all(result["train_seconds"] < 600 for result in results)
    assert all(bool(result["shared_seconds"]) == (execution == "resident") for result in results)
    assert all(row["seconds"] < 600 < row["scoring_seconds"] for row in RunFolder("run1").validation())
    run(base)
    assert record("run0") == record("alone")


class Careless(gymnasium.Env):
    """Seeds the global generators, and draws from them."""

    observation_space, action_space = gymnasium.spaces.Box(0, 3, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            random.seed(seed), np.random.seed(seed)  # noqa: NPY002
        return np.zeros(1, np.float32), {}

    def step(self, action):
        noise = random.random() + np.random.random()  # noqa: NPY002
        return np.float32([noise]), noise * action, noise > 1.3, False, {}


def test_a_gymnasium_environment_that_uses_global_generators_trains_as_without_it():
    gymnasium.register("Careless-v0", Careless)
    plain = composed(*TINY, "env=gymnasium", "env.id=Careless-v0", "env.num_envs=4", "execution=eager")
    run(moved(plain, "plain"))
    run(scored(moved(plain, "scored")))
    assert (len(curve("scored")), record("scored")[:2]) == (2, record("plain")[:2])


def test_each_behaviour_of_a_game_is_scored_beside_the_others_present_policy():
    game = ("env=arena/hide_and_seek", "+behaviors.Hider={}", "+behaviors.Seeker={}", "env.num_worlds=8")
    plain = tiny("plain", "arm=rays", "clip=false", "execution=eager", *game, "eval.split=validation")
    plain = moved(plain, "plain", eval=plain.eval.model_copy(update={"episodes": 4, "curve_episodes": 4}))
    run(plain)
    run(moved(plain, "scored", eval=plain.eval.model_copy(update={"every_steps": 100})))
    parts = RunFolder("scored").behavior_folders()
    for part, other in zip(parts, RunFolder("plain").behavior_folders(), strict=True):
        assert weights_of(part.path) == weights_of(other.path)
        assert [row["steps"] for row in curve(part.path)] == [128, 256]
    assert curve("scored") == curve(parts[0].path)
    # The last to learn met the other's final policy, which the result has from the checkpoint.
    assert parts[1].result()["eval"].items() <= curve(parts[1].path)[-1].items()


def test_under_self_play_it_meets_a_fixed_opponent():
    plain = tiny(
        "plain", "env=arena/soccer", "self_play=default", "arm=rays", "clip=false", "execution=eager"
    )
    run(plain)
    run(scored(moved(plain, "scored")))
    assert (len(curve("scored")), record("scored")) == (2, record("plain"))


@pytest.mark.skipif(os.name == "nt", reason="the stand-in build is a shell script")
def test_a_unity_build_is_scored_in_a_second_player_and_the_editor_is_refused():
    config = unity_run("arm=rays", "execution=eager", "budget.steps=128", path=build())
    assert run(scored(config, 1000))["status"] == "finished"
    assert ([row["steps"] for row in curve("run")], len(launched()), survivors()) == ([128], 3, [])
    with pytest.raises(VisencError, match="Editor"):
        visenc.compose(["env=unity", "eval.every_steps=64"])


def test_a_failure_costs_one_point_and_not_the_run(monkeypatch):
    calls = itertools.count()

    def flaky(*given):
        if not next(calls):
            raise RuntimeError("The player has quit.")
        return evaluate(*given)

    monkeypatch.setattr(validation, "evaluate", flaky)
    result = run(scored(tiny("run", *QUICK, "execution=eager")))
    assert [row["steps"] for row in curve("run")] == [256]
    assert any("misses a point" in text and "has quit" in text for text in result["warnings"])


def test_a_finished_run_or_study_says_that_it_gains_no_curve():
    def notes(*more):
        plan, said = plan_study(Composer(), [*TINY_ARENA, *QUICK, "study_dir=study", *more], False), []
        (config,) = plan.runs()
        run(config)
        finished_result(config, said.append)
        take_stock(plan, [config], said.append)
        return ["eval.every_steps adds nothing" in note for note in said]

    assert notes() == []
    assert notes("eval.every_steps=128") == [True, True]
    with_curve = ("seed=1", "eval.curve_episodes=3")
    assert notes(*with_curve, "eval.every_steps=128") == notes(*with_curve) == []
    assert notes(*with_curve, "eval.every_steps=64") == [True, True]
