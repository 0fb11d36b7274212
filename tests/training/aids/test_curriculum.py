from types import SimpleNamespace

import numpy as np
import pytest

from fake_runs import fake_study
from run_support import record, stopped
from support import composed, runner_for, tiny
from unity_support import Quiz, playing, unity_run
from visenc import VisencError
from visenc.experiments.envs.arena.samplers import Samplers, quantile
from visenc.experiments.envs.interface import fresh_arrays
from visenc.experiments.envs.make import make_env
from visenc.experiments.envs.parameters import Parameter
from visenc.experiments.runs.aid_config import Criteria
from visenc.experiments.runs.folder import RunFolder
from visenc.experiments.studies.analysis.study import analyse
from visenc.experiments.training.aids.curriculum import LessonState
from visenc.experiments.training.run import run


def lessons(reset="false", name="size"):
    criteria = f"completion_criteria:{{measure:progress,threshold:0.3,require_reset:{reset}}}"
    last = "{value:{sampler_type:uniform,min_value:20,max_value:30}}"
    return f"+aids.curriculum.{name}=[{{value:8,{criteria}}},{last}]"


def sizes(arena):
    return 2 * arena.worlds.bodies["half_x"][:, 1] - 2  # a wall is as long as the room and two corners


def test_a_lesson_ends_by_mlagents_rules():
    state, criteria = LessonState(), Criteria(threshold=0.9, min_lesson_length=3)
    # Too few episodes; then smoothed to 0.75 and 0.9375.
    assert [state.completes(criteria, returns, 1.0) for returns in ([1, 1], [1], [])] == [
        False,
        False,
        True,
    ]
    plain = Criteria(threshold=1, min_lesson_length=2, signal_smoothing=False)
    assert [LessonState().completes(plain, returns, 1.0) for returns in ([1, 1], [1, 2], [])] == [
        False,
        True,
        False,
    ]
    assert [
        LessonState().completes(Criteria(measure="progress", threshold=0.5), [], p) for p in (0.5, 0.6)
    ] == [
        False,
        True,
    ]


def test_samplers_have_their_distributions():
    def at(share, kind, **arguments):
        samplers = Samplers(SimpleNamespace(variable=["size"], variable_range=lambda _: (-99, 99)))
        samplers.update({"size": Parameter(sampler_type=kind, **arguments)})
        return quantile(samplers.table[0], share)

    assert (at(0.25, "uniform", min_value=2, max_value=6), at(0.9, "constant", value=3)) == (3, 3)
    assert at(0.975, "gaussian", mean=1, st_dev=2) == pytest.approx(1 + 2 * 1.96, abs=0.001)
    assert [at(share, "multirangeuniform", intervals=[[0, 1], [10, 13]]) for share in (0.125, 0.5)] == [
        0.5,
        11,
    ]


def test_the_arena_draws_for_each_episode_within_the_tasks_range():
    sampled = composed(
        "+env.parameters.size={sampler_type:gaussian,mean:8,st_dev:2}", "env.num_worlds=400"
    ).env
    drawn = sizes(arena := make_env(sampled, "train", 0))
    assert (drawn.min(), np.median(drawn)) == (6, pytest.approx(8, abs=0.3))
    arena.reset(fresh_arrays(()))
    assert len(set(sizes(arena))) > 300


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([lessons(name="sise")], "aids.curriculum: This task has no parameter 'sise'. Did you mean 'size'"),
        (["+aids.curriculum.size=[{value:null}]"], "a number or a sampler, got nothing"),
        (["+env.parameters.size=2"], "from 6 to 200, got 2"),
        (["+aids.curriculum.size=[{value:8},{value:9}]"], "needs completion_criteria"),
        ([lessons().replace("0.3", "30")], "from 0 to 1"),
    ],
)
def test_mistakes_are_named(overrides, message):
    with pytest.raises(VisencError, match=message):
        run(tiny("run", *overrides))


@pytest.mark.parametrize("reset", ["false", "true"])
def test_lessons_change_the_training_worlds_and_resume(reset):
    config = tiny("whole", "arm=rays", "env.task.max_steps=100", lessons(reset))
    runner = runner_for(config)
    assert [runner.iterate()["lesson/size"] for _ in range(2)] == [0, 1]
    assert set(sizes(runner.env)) == {8}
    runner.iterate()
    assert (sizes(runner.env) >= 20).all() == (reset == "true")
    assert set(sizes(make_env(config.env, "test", 0))) == {12}

    run(config)
    resumed = config.model_copy(update={"run_dir": "resumed"})
    stopped(resumed, 128)
    run(resumed)
    assert record("resumed") == record("whole")


@pytest.mark.parametrize("reset", ["false", "true"])
def test_unity_gets_each_lesson_in_turn_and_is_scored_on_its_own_parameters(reset):
    class Watched(Quiz):
        def step(self, actions):
            seen.append((self.tick == 0, self.received.parameters["size"]))
            return super().step(actions)

    seen = []
    with playing(Watched) as (address, _):
        run(unity_run("arm=rays", "+env.parameters.size=5", lessons(reset), **address))
    told = [(restart, value if isinstance(value, float) else value[2]) for restart, value in seen]
    changes = [now for before, now in zip([(None, None), *told], told, strict=False) if before[1] != now[1]]
    assert changes == [(True, 5), (True, 8), (reset == "true", [20, 30]), (True, 5)]
    assert [row["lesson/size"] for row in RunFolder("run").metrics()] == [0, 1, 1, 1]


def test_the_audit_says_when_reward_decided_the_worlds():
    course = {"size": [{"value": 8, "completion_criteria": {"measure": "reward"}}, {"value": 12}]}
    (task,) = analyse(
        fake_study("study", {"rays": 0.9, "camera": 0.5}, config={"aids.curriculum": course})
    ).tasks
    (worlds,) = (finding for finding in task.findings if finding.rule == "Same worlds")
    assert (worlds.level, task.verdict[:16]) == ("note", "The best is rays")
    assert "driven by reward decides which worlds rays, camera trained in" in worlds.text
