"""A scene's score covers all of the trained behaviour, weighs its areas alike, and says where it cannot."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
import pytest

import visenc
from area_support import SEEN, A, Area, Areas, B, score_of
from support import ScriptedEnv
from unity_support import VECTOR, playing, unity_run
from visenc.encoders import ActionSpec
from visenc.experiments.cli.main import main
from visenc.experiments.envs.controllers import ZeroController
from visenc.experiments.envs.interface import EnvSpec
from visenc.experiments.envs.unity.stand_in.scene import Record, Scene, Step
from visenc.experiments.inference.evaluation import evaluate
from visenc.experiments.inference.scores import caveats, gaps, intervals
from visenc.experiments.runs.folder import RunFolder

LOSER, WINNER = Area(False), Area(True)
QUICK, SLOW = Area(False, length=1), Area(True, length=7)
RIVAL = {"behavior": "A", "others": "random"}


def halves(first, second, **changes):
    return [replace(first, **changes)] * 4 + [replace(second, **changes)] * 4


def trained(scene, *overrides, **env):
    with playing(scene) as (address, _):
        config = unity_run("arm=blind", "execution=eager", *overrides, **address, **env)
        return visenc.train(config, quiet=True)


@pytest.mark.parametrize(
    "areas",
    [
        pytest.param(halves(LOSER, replace(WINNER, start=1), period=2), id="staggered"),
        pytest.param(halves(replace(LOSER, start=10), WINNER), id="late"),
        pytest.param(halves(replace(LOSER, start=10), WINNER, renamed=True), id="late and renamed"),
        pytest.param(
            halves(replace(LOSER, start=5), replace(SLOW, length=4, pause=3)), id="late, into a pause"
        ),
        pytest.param(halves(QUICK, SLOW), id="short and long"),
        pytest.param(
            [replace(QUICK, pause=2), *halves(replace(QUICK, start=2), SLOW)[1:]], id="more than left"
        ),
        pytest.param(halves(QUICK, replace(WINNER, period=5)), id="periods"),
        pytest.param([Area(n >= 4, 1, start=2 * n, pause=15) for n in range(8)], id="never two at once"),
        pytest.param(halves(LOSER, WINNER, renamed=True, pause=2), id="renamed together"),
    ],
)
@pytest.mark.parametrize("episodes", [4, 32])
def test_every_area_has_the_same_weight(areas, episodes):
    score, warnings = score_of(Areas(areas, shuffled=True), episodes)
    assert (score["success_rate"], score["return_mean"], score["agents"]) == (0.5, 0.5, 8)
    assert (score["episodes"], warnings) == (max(episodes, 8), [])


@pytest.mark.parametrize("pause", [0, 1, 3])
def test_a_renamed_agent_is_followed_by_its_order_and_the_guess_is_admitted(pause):
    score, (warning,) = score_of(
        halves(QUICK, replace(SLOW, length=2 * pause + 2), renamed=True, pause=pause)
    )
    assert (score["success_rate"], score["agents"]) == (0.5, 8)
    assert "new ids" in warning


def test_a_renamed_agent_leaves_the_place_of_one_that_keeps_its_id():
    score, _ = score_of([Area(True, 1, pause=3), Area(False, 6, renamed=True)])
    assert (score["success_rate"], score["agents"]) == (0.5, 2)


def test_a_group_tells_the_area_of_a_renamed_agent():
    areas = [replace(area, group=n + 1) for n, area in enumerate(halves(QUICK, SLOW, renamed=True))]
    score, warnings = score_of(Areas(areas, shuffled=True), 128)
    assert (score["success_rate"], warnings) == (0.5, [])


@pytest.mark.parametrize("renamed", [False, True])
def test_agents_that_leave_keep_their_weight_and_the_score_says_so(renamed):
    score, warnings = score_of(halves(replace(LOSER, length=6, lives=1), WINNER, renamed=renamed), limit=30)
    assert (score["success_rate"], score["episodes"]) == (0.5, 20)
    assert "20 episodes where 32 were asked for: agents left" in warnings[0]
    assert score["episodes_effective"] == pytest.approx(1 / (4 / 8**2 + 16 / 32**2))
    pooled = intervals({key: value for key, value in score.items() if key != "episodes_effective"})
    assert intervals(score)["success_interval"][0] < pooled["success_interval"][0]


def test_an_agent_that_is_stuck_weighs_as_much_as_one_that_wins_often():
    score, warnings = score_of([Area(False, math.inf), Area(True, 1)], limit=30)
    assert (score["success_rate"], score["cut_off"], len(warnings)) == (pytest.approx(0.5), 1, 2)


def test_an_agent_that_stops_deciding_is_scored_as_it_stands():
    score, _ = score_of([Area(False, period=10**4), Area(True, 1)], limit=30)
    assert (score["return_mean"], score["cut_off"]) == (pytest.approx(0.5), 1)


def test_a_scene_that_spawns_for_ever_is_scored_without_favouring_short_lives():
    wins = np.random.default_rng(0).integers(2, size=400).tolist()
    score, _ = score_of([Area(won, 80 if won else 4, start=n, lives=1) for n, won in enumerate(wins)], 32)
    assert 0.35 < score["success_rate"] < 0.65  # of the first 32 to end, none wins


def test_a_spawner_with_a_fixed_rhythm_is_announced_with_the_return_of_its_agents():
    spawned = [Area(n % 2, 2 if n % 2 else 10, start=n, lives=1) for n in range(400)]
    score, (warning,) = score_of(spawned, 100)
    assert score["return_per_spawn"] == pytest.approx(0.5, abs=0.01)
    assert "fixed rhythm" in warning
    staggered = [Area(n < 2, start=n, renamed=True) for n in range(4)]
    score, warnings = score_of(staggered, 100)
    assert (score["success_rate"], warnings) == (0.5, [])


@dataclass(frozen=True)
class Chancy(Area):
    """Renamed. It wins with the chance `wins`, and takes longer to lose."""

    def play(self, ids):
        rng, ending = np.random.default_rng(next(ids)), []
        while True:
            won = rng.random() < self.wins
            steps = Area(won, int(rng.integers(3, 12 if won else 24)), lives=1).play(ids)
            for records in steps:
                if records[0].done:
                    ending = records
                    break
                yield ending + records
                ending = []


@pytest.mark.parametrize(("chances", "warns"), [((0.5, 0.5), False), ((0.1, 0.9), True)])
def test_a_guess_is_admitted_only_if_the_areas_may_differ(chances, warns):
    _, warnings = score_of(halves(*map(Chancy, chances)), 128)
    assert ["new ids" in warning for warning in warnings] == [True] * warns


def test_a_recording_says_which_episodes_it_left_out(capsys):
    areas = [Area(False, math.inf), WINNER]
    trained(Areas(areas), "eval.max_episode_steps=30")
    with playing(Areas(areas)) as (address, _):
        command = f"record a.demo --run run --trust --episodes 4 env.port={address['port']}"
        assert main(command.split()) == 0
    printed = capsys.readouterr().out
    assert "1 episodes had not ended" in printed
    assert "holds 2 episodes where 4 were asked for" in printed


def test_scoring_waits_for_the_agents_that_training_met():
    result = trained(Areas(halves(replace(LOSER, start=40), WINNER)), success_stat="Success")
    assert (result["eval"]["success_rate"], result["eval"]["agents"]) == (0.5, 8)
    score, (warning,) = score_of(halves(replace(LOSER, start=99), WINNER), limit=30, expected=8)
    assert score["success_rate"] == 1
    assert "rests on 4 agents, but the scene has had 8" in warning


def test_the_result_says_how_many_episodes_were_scored_and_cut_off():
    trained(Areas([Area(True, math.inf)] * 2), "eval.episodes=256", "eval.max_episode_steps=30")
    result = RunFolder("run").result()
    assert [result["eval"][key] for key in ("episodes", "cut_off", "episodes_asked")] == [2, 2, 256]
    warnings = " ".join(result["warnings"])
    assert "2 of the 2 scored episodes had not ended, and were cut off at eval.max_episode_steps" in warnings
    assert "2 episodes where 256 were asked for" in warnings


def test_copies_of_one_world_warn_too_and_lost_episodes_are_counted():
    def script():
        for step in itertools.count():
            ending = {"end": {1: (1, None)}} if step > 2 else {}
            yield {"decide": {0: (0, 0), 1: (0, 0)}, **ending, **({"lost": [0]} if step == 2 else {})}

    env, config = ScriptedEnv(script(), 2), unity_run().eval.model_copy(update={"max_episode_steps": 5})
    score = evaluate(env, ZeroController(env.spec.actions), config)
    assert [score[key] for key in ("episodes", "cut_off", "lost", "return_mean")] == [3, 1, 1, 2 / 3]
    assert len(caveats(score)) == 3


@pytest.mark.parametrize("silent", [True, False])
def test_a_rivals_success_is_not_ours(silent):
    score, warnings = score_of(halves(replace(LOSER, silent=silent), replace(WINNER, behavior=B)), **RIVAL)
    assert (score["return_mean"], "success_rate" in score) == (0, False)
    assert "a statistic for each team" in warnings[0]
    assert "There is no success rate" in warnings[1]
    assert "Record it once" not in " ".join(warnings)


@pytest.mark.parametrize("wins", [False, True])
@pytest.mark.parametrize(
    ("stat", "is_own"),
    [("A/Team0/Success", False), ("SuccessA", False), ("team_0_won", False), ("Blue", True)],
)
def test_a_statistic_for_each_team_is_believed(stat, is_own, wins):
    areas = halves(Area(wins, stat=stat), Area(not wins, behavior=B, stat="Theirs"))
    score, warnings = score_of(areas, 8, **RIVAL, success_stat=stat, success_stat_is_own=is_own)
    assert (score["success_rate"], warnings) == (wins, [])


def test_a_name_that_fits_both_teams_proves_nothing():
    areas = halves(replace(LOSER, silent=True), Area(True, behavior="A?team=1", stat="A/Won"))
    assert "success_rate" not in score_of(areas, 8, **RIVAL, team=0, success_stat="A/Won")[0]


@pytest.mark.parametrize(
    ("areas", "rate"),
    [
        pytest.param(halves(LOSER, replace(WINNER, behavior=B, start=1)), 0, id="rivals end at other times"),
        pytest.param(halves(WINNER, replace(WINNER, behavior=B)), 1, id="all win"),
        pytest.param(halves(replace(LOSER, silent=True), WINNER), 0.5, id="only winners record"),
    ],
)
def test_what_is_certain_is_scored_without_a_warning(areas, rate):
    score, warnings = score_of(areas, 8, **RIVAL)
    assert (score["success_rate"], warnings) == (rate, [])


def test_successes_that_cannot_be_told_from_uncounted_episodes_give_bounds():
    score, (warning,) = score_of(halves(replace(QUICK, silent=True), SLOW))
    assert (score["return_mean"], "success_rate" in score) == (0.5, False)
    assert score["success_low"] <= 0.5 <= score["success_high"]
    assert "record 1 or 0" in warning


def test_one_value_for_a_whole_group_is_not_taken_for_one_members():
    score, warnings = score_of([Area(True, group=1, silent=n > 0) for n in range(3)], 6)
    assert "success_rate" not in score
    assert "once for each member" in warnings[0]


class Guessing(Scene):
    """Eight agents see which of two actions is right. It pays their group 1, and each pays 0.25 for its decision."""

    def __init__(self):
        self.behaviors = {A: EnvSpec((VECTOR,), ActionSpec(branches=(2,)))}
        self.rng = np.random.default_rng(0)

    def reset(self):
        self.signs = self.rng.integers(2, size=8)
        return Step({A: [Record(n, [np.array([2.0 * sign - 1])]) for n, sign in enumerate(self.signs)]})

    def step(self, actions):
        right = (actions[A].discrete[:, 0] == self.signs).tolist()
        ended = [
            Record(n, SEEN, -0.25, True, group_reward=won, group_id=n + 1) for n, won in enumerate(right)
        ]
        return Step({A: ended + self.reset().records[A]})


def test_group_reward_is_learnt_from_and_both_parts_are_reported():
    result = trained(Guessing(), "budget.steps=768", "trainer.learning_rate=0.01", "eval.episodes=64")
    for score in (result["eval"], RunFolder("run").metrics()[-1]):
        assert (score["own_return_mean"], score["group_return_mean"] > 0.9) == (-0.25, True)
        assert score["return_mean"] == score["group_return_mean"] - 0.25
    assert not [warning for warning in result["warnings"] if "group" in warning]


def test_group_reward_in_mid_episode_adds_up():
    class Paid(Areas):
        def step(self, actions):
            records = super().step(actions).records[A]
            # Five records of each episode are paid, but the first closes no step.
            return Step({A: [r._replace(group_reward=2.0 * (r.id == 1)) for r in records]})

    score, _ = score_of(Paid([WINNER, WINNER]), 2, success_stat=None)
    assert (score["own_return_mean"], score["group_return_mean"], score["return_mean"]) == (1, 4, 5)


def test_evaluate_flags_a_gap_to_the_runs_own_score(capsys):
    class FastOnly(Areas):
        def reset(self):
            wins = self.received.engine["time_scale"] > 5 and not self.received.parameters
            self.areas = [Area(wins)] * 8
            return super().reset()

    def scene(received):
        made = FastOnly([WINNER])
        made.received = received
        return made

    def evaluated(override):
        with playing(scene) as (address, _):
            status = main(["evaluate", "run", override, f"env.port={address['port']}", "--trust"])
        return status, capsys.readouterr().out

    trained(scene, success_stat="Success")
    status, text = evaluated("env.time_scale=1")
    assert (status, "success 0.0%" in text, "Another score" in text) == (1, True, True)
    assert "success 100.0%" in text.partition("The run's own score")[2]
    status, text = evaluated("env.time_scale=10")
    assert (status, "differ by" in text) == (0, False)
    status, text = evaluated("+env.parameters.walls=1")
    assert (status, "With another env.parameters.walls" in text) == (0, True)


def test_chance_alone_seldom_makes_a_gap():
    def score(wins, count=256):
        rate = wins / count
        return {
            "episodes": count,
            "return_mean": rate,
            "success_rate": rate,
            "return_std": (rate - rate**2) ** 0.5,
        }

    assert not gaps(score(256), score(251))
    assert not gaps(score(256), {**score(256), "return_mean": 1 + 1e-7})
    assert not gaps(score(115), score(141))
    assert gaps(score(128), score(192)) == ["return", "success"]
