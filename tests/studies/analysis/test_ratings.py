"""Ratings, the schedule, and the verdict that follows from them."""

import itertools
import math
import runpy
from collections import Counter

import numpy as np
import pytest

from support import ROOT
from visenc.experiments.reporting.game_tables import win_tables
from visenc.experiments.studies.analysis.ratings import bradley_terry
from visenc.experiments.studies.analysis.standings import Standings
from visenc.experiments.studies.analysis.verdict import compare_pairs, verdict
from visenc.experiments.studies.pairings import Pairing, Player, schedule

SIMULATION = runpy.run_path(str(ROOT / "benchmarks/tournament_verdicts.py"))
RANDOM = Player.reference("random")


@pytest.mark.parametrize(
    ("tally", "odds"),
    [((7, 0, 2), 3), ((5, 4, 0), 3), ((0, 9, 0), 1), ((64, 0, 0), 129), ((0, 0, 10**4), 1 / 20001)],
)
def test_two_players_ratings_by_hand(tally, odds):
    """With the added draw, 7 wins and 2 losses are 7.5 points to 2.5."""
    assert bradley_terry(2, [(0, 1)], [tally], anchor=1) == pytest.approx(
        [400 * math.log10(odds), 0], abs=0.1
    )


def test_gaps_add_up_along_a_chain_and_cancel_in_a_circle():
    chain = bradley_terry(3, [(0, 1), (2, 1)], [(7, 0, 2), (2, 0, 7)], anchor=2)
    assert chain == pytest.approx(np.array([2, 1, 0]) * 400 * math.log10(3), abs=0.01)
    assert bradley_terry(3, [(0, 1), (1, 2), (2, 0)], [(9, 0, 0)] * 3, anchor=0).tolist() == [0, 0, 0]


def players(contenders, seeds):
    return [Player(f"c{c}", seed, f"{c}-{seed}") for seed in range(seeds) for c in range(contenders)]


@pytest.mark.parametrize(("contenders", "seeds"), [(1, 1), (2, 5), (11, 1), (2, 6), (7, 10), (11, 40)])
def test_each_policy_has_as_many_opponents_up_to_the_limit_and_all_contenders_meet(contenders, seeds):
    policies = players(contenders, seeds)
    pairs = schedule(policies, [RANDOM], 10)
    assert len(set(map(frozenset, pairs))) == len(pairs)
    counts = Counter(itertools.chain(*pairs))
    assert {counts[policy] for policy in policies} == {min(10, len(policies) - 1) + 1}
    met = {frozenset([first.contender, second.contender]) for first, second in pairs}
    assert met >= set(map(frozenset, itertools.combinations({p.contender for p in policies}, 2)))


def test_the_tables_show_each_role_from_the_right_side():
    a, b = players(2, 1)
    standings = Standings(["c0", "c1"], [Pairing(a, b, [(8, 2, 0), (4, 0, 6)])], [["H?team=0"], ["S?team=1"]])
    both, by_role = win_tables(standings).items()
    assert both[1][1:] == [["c0", "-", "60 / 10 / 30"], ["c1", "30 / 10 / 60", "-"]]
    assert "row as H and the column as S" in by_role[0]
    assert by_role[1][1:] == [["c0", "-", "80 / 20 / 0"], ["c1", "60 / 0 / 40", "-"]]


def test_lucky_seeds_make_no_winner_although_their_games_would():
    rng = np.random.default_rng(0)
    studies = [SIMULATION["simulate"](rng, "seeds differ by 150", 2, 5) for _ in range(60)]
    assert sum(SIMULATION["winner"](study) is not None for study in studies) <= 6
    assert sum(map(SIMULATION["by_games"], studies)) >= 30


def test_a_real_lead_is_found_and_lies_in_its_interval():
    standings = SIMULATION["simulate"](np.random.default_rng(0), "styles beat each other", 2, 5, lead=400)
    (pair,) = comparisons = compare_pairs(standings.board)
    assert verdict(standings.board, comparisons, "rating").startswith("The best is c0: c0 leads c1 by ")
    assert pair.gap.low < 400 < pair.gap.high
    assert [player.contender for player in standings.leaders()] == ["c0", "c1"]
    assert standings.ratings[standings.leaders()[1]] == standings.ratings_of("c1").max()
