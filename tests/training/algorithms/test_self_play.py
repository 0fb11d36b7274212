import numpy as np
import pytest
import torch

from support import ScriptedEnv, composed
from visenc.experiments.envs.interface import fresh_arrays
from visenc.experiments.envs.matches import MatchResults
from visenc.experiments.training.algorithms.self_play import Pool, Rated, rate


@pytest.mark.parametrize(
    ("own", "other", "points", "change"),
    [(1200, 1200, 1, 0.5), (1200, 1200, 0.5, 0), (1200, 1600, 1, 10 / 11), (1600, 1200, 0.5, 0.5 - 10 / 11)],
)
def test_elo_matches_numbers_worked_by_hand(own, other, points, change):
    learner, opponent = Rated(own), Rated(other)
    rate(learner, [opponent], [points])
    assert (learner.elo, opponent.elo) == pytest.approx((own + change, other - change), abs=1e-9)


def test_each_match_is_rated_by_the_ratings_that_the_last_one_left():
    learner = Rated(1200)
    rate(learner, [Rated(1200)], [1, 0])
    assert learner.elo == pytest.approx(1200.5 - 1 / (1 + 10 ** (-1 / 400)), abs=1e-9)


def test_a_match_against_ones_newest_weights_moves_nothing():
    learner = Rated(1200)
    rate(learner, [learner], [1, 1, 0.5])
    assert learner.elo == 1200


def pool(*overrides):
    layer = torch.nn.Linear(1, 1, bias=False)
    layer.weight.data.zero_()
    return Pool(
        composed("env=arena/soccer", "self_play=default", *overrides).self_play, layer
    ), layer.weight.data


def test_the_window_holds_the_latest_snapshots_with_their_ratings_at_the_time():
    past, weight = pool("self_play.save_steps=100", "self_play.window=3")
    assert [(each.weights["weight"].item(), each.elo) for each in past.snapshots] == [(0, 1200)]
    for _ in range(11):  # the hundreds are passed at the 3rd, 5th, 8th and 10th
        weight += 1
        past.latest.elo += 10
        past.count_learner(40)
    assert [(each.weights["weight"].item(), each.elo) for each in past.snapshots] == [
        (5, 1250),
        (8, 1280),
        (10, 1300),
    ]


def test_draws_come_by_the_opponents_steps_and_follow_the_ratio():
    past, _ = pool(
        "self_play.swap_steps=10", "self_play.save_steps=1", "self_play.play_against_latest_model_ratio=0.2"
    )
    past.count_learner(1000)
    assert [past.count_opponent(4) for _ in range(5)] == [False, False, True, False, True]
    rng = np.random.default_rng(0)
    drawn = [past.draw(rng)[0] for _ in range(2000)]
    shares = [drawn.count(each) / 2000 for each in (past.latest, *past.snapshots)]
    assert shares == pytest.approx([0.2, 0.4, 0.4], abs=0.04)


def test_a_result_is_the_last_rewards_sign_for_those_who_lasted_to_their_groups_end():
    script = [
        {"decide": dict.fromkeys(range(6), (0, 0))},
        {"decide": {1: (0, 9)}, "end": {0: (1, None), 2: (0, None), 3: (1, 0.0)}, "lost": [4]},
        {"end": {1: (-0.1, None), 4: (1, None), 5: (3, None)}},
    ]
    env, matches, sink, found = ScriptedEnv(script), MatchResults(), fresh_arrays(()), []
    for _ in script:
        timestep = env.reset(sink)
        results = matches.add(timestep._replace(groups=(timestep.agents < 2).astype(int)))
        found.append(results and [column.tolist() for column in results])
    assert found == [None, [[2, 3], [0.5, 0.5], [False, True]], [[1, 5], [0, 1], [False, False]]]
