"""Several agents in a world: the game's time steps, what each side sees, and users' team tasks."""

import copy
import re
import sys
from types import ModuleType

import numpy as np
import pytest

from arena_support import NOISY, STACKED, TEAM_TASKS, VARIED, team_arena
from support import ROOT, composed
from visenc import VisencError
from visenc.experiments.envs.arena import world as w
from visenc.experiments.envs.arena.game import ArenaGame
from visenc.experiments.envs.arena.tasks import crew_push, hide_and_seek, soccer
from visenc.experiments.envs.arena.team_world import TEAM_COLOURS, place_member
from visenc.experiments.envs.interface import Actions, fresh_arrays
from visenc.experiments.envs.make import make_env
from visenc.experiments.envs.parameters import Parameter

BLUE, RED = "Player?team=0", "Player?team=1"
HIDER, SEEKER, PUSHER = "Hider?team=0", "Seeker?team=1", "Pusher?team=0"
BALL = 4 + soccer.BALL
SMALL = ("env.camera.height=12", "env.camera.width=12")


class Table:
    """Steps a game. A team stands still unless it is given "scripted", "random" or its choices."""

    def __init__(self, game, sensors=()):
        self.game, self.bodies, self.rng = game, game.worlds.bodies, np.random.default_rng(0)
        self.sinks = lambda name: fresh_arrays([s for s in game.specs[name].sensors if s.name in sensors])
        self.last = game.reset(self.sinks)

    def actions(self, name, player):
        spec = self.game.specs[name].actions
        actions = Actions.zeros(len(self.last[name].agents), spec)
        if player == "scripted":
            return self.game.scripted_actions(name)
        random = self.rng.integers(0, spec.branches, actions.discrete.shape)
        actions.discrete[:] = random if player == "random" else player
        return actions

    def step(self, *players):
        chosen = dict(zip(self.game.specs, players, strict=False))
        self.last = self.game.step({n: self.actions(n, chosen.get(n, 0)) for n in self.last}, self.sinks)
        return self.last

    def put(self, body, x, z, heading=0.0, vz=0.0):
        for field, value in {"x": x, "z": z, "heading": heading, "vx": 0, "vz": vz}.items():
            self.bodies[field][:, body] = value
        self.bodies["cos"][:, body], self.bodies["sin"][:, body] = np.cos(heading), np.sin(heading)

    def successes(self, steps, *players):
        """Team 0's, in every episode that ends."""
        self.last = self.game.reset(self.sinks)
        endings = [next(iter(self.step(*players).values())).endings for _ in range(steps)]
        return np.concatenate([ending.success for ending in endings if ending])


def tags_hit(game, rays):
    tags = game.task.tags
    return {tags[tag] for tag in rays.reshape(-1, len(tags) + 2)[:, :-2].nonzero()[1]}


def test_a_goal_pays_the_groups_and_a_time_limit_is_a_cut_off_draw():
    table = Table(team_arena("soccer", 3, "env.task.max_steps=4"), ["rays"])
    assert [table.last[name].groups.tolist() for name in (BLUE, RED)] == [
        [1, 1, 3, 3, 5, 5],
        [2, 2, 4, 4, 6, 6],
    ]
    table.step()
    table.put(BALL, 0, [8.5, -8.5, 0], vz=[14, -14, 0])
    blue, red = (step.endings for step in table.step().values())
    assert blue.agents.tolist() == red.agents.tolist() == [0, 1, 2, 3]
    assert (
        blue.reward.tolist()
        == blue.group_reward.tolist()
        == red.reward.tolist()[::-1]
        == [0.75, 0.75, -1, -1]
    )
    assert blue.result.tolist() == blue.success.tolist() == red.result.tolist()[::-1] == [1, 1, 0, 0]
    assert not (blue.cut_off.any())
    assert not (table.last[BLUE].reward.any())
    assert not (table.last[BLUE].group_reward.any())
    before = table.step()[RED].observations["rays"]
    draw = table.step()[RED].endings
    assert (draw.agents.tolist(), draw.cut_off.all(), draw.result.tolist()) == ([4, 5], True, [0.5, 0.5])
    np.testing.assert_array_equal(draw.final["rays"], before[4:])  # nobody moved


def test_a_touch_pays_only_its_player_from_the_restart_that_sets_it():
    table = Table(team_arena("soccer", 1))
    table.game.set_parameters({"ball_touch": Parameter.model_validate(0.5)}, restart=True)
    assert [step.lost.tolist() for step in table.step().values()] == [[0, 1], [0, 1]]
    table.put(BALL, 0, 0)
    table.put(1, 0, -1.4)
    step = table.step((1, 0, 0))[BLUE]
    assert (step.reward.tolist(), step.group_reward.tolist()) == ([0, pytest.approx(0.1)], [0, 0])
    assert table.bodies["vz"][0, BALL] > 3


def test_with_ends_changed_the_other_team_sees_and_plays_the_same_game():
    first, second = (Table(team_arena("soccer", 16), ["camera", "rays"]) for _ in range(2))
    for body, image in {0: 2, 1: 3, 2: 0, 3: 1, BALL: BALL}.items():
        for field in ("x", "z", "cos", "sin"):
            second.bodies[field][:, image] = -first.bodies[field][:, body]
        second.bodies["heading"][:, image] = first.bodies["heading"][:, body] + np.pi
    first.step(), second.step()  # the scripts read the last time step's views
    for _ in range(12):
        blue, red = first.step("scripted", (1, 1, 1))[BLUE], second.step((1, 1, 1), "scripted")[RED]
        assert np.mean(np.abs(blue.observations["rays"] - red.observations["rays"]) < 1e-3) > 0.999
        assert (
            np.mean(np.abs(blue.observations["camera"].astype(int) - red.observations["camera"]) <= 1) > 0.999
        )
    assert np.abs(first.bodies["vz"][:, BALL]).max() > 5
    np.testing.assert_allclose(first.bodies["z"][:, BALL], -second.bodies["z"][:, BALL], atol=1e-2)


@pytest.mark.parametrize(("name", "viewer", "sign"), [(BLUE, 1, 1), (RED, 3, -1)])
def test_tags_and_colours_are_the_viewers_own(name, viewer, sign):
    table = Table(team_arena("soccer", 1), ["camera", "rays"])
    for other, tag, channel in ((viewer - 1, "mate", 2), ((viewer + 1) % 4, "opponent", 0)):
        for body in (0, 1, 2, 3, BALL):
            table.put(body, body % 5 * 2 - 4, -5 * sign)
        table.put(viewer, 0, 0, np.pi * (sign < 0))
        table.put(other, 0, 5 * sign)
        seen = table.step()[name].observations
        assert tags_hit(table.game, seen["rays"][1]) == {tag, "other_goal", "wall"}
        assert seen["camera"][1, 20, 18].argmax() == channel


def test_the_default_camera_sees_the_ball_across_the_pitch():
    table = Table(team_arena("soccer", 64), ["camera"])
    for body in range(4):
        table.put(body, 1.5 * body - 2, -8.5, np.linspace(-0.5, 0.5, 64))
    table.put(BALL, 0, 8)
    red, green, blue = np.moveaxis(table.step()[BLUE].observations["camera"].astype(int), -1, 0)
    assert ((red - blue > 50) & (green - blue > 50)).any(axis=(1, 2)).all()


def test_only_the_sensors_that_a_name_asks_for_are_drawn(monkeypatch):
    game, drawn = team_arena("soccer", 2), []
    monkeypatch.setattr(
        "visenc.experiments.envs.arena.sensors.draw_frames", lambda *a: drawn.append(len(a[-1]))
    )
    steps = game.reset(lambda name: fresh_arrays([game.specs[name].sensors[name == RED]]))
    assert ([list(step.observations) for step in steps.values()], drawn) == ([["camera"], ["rays"]], [4])


def test_the_map_has_both_teams_colours():
    pixels = {tuple(pixel) for pixel in team_arena("soccer", 2).draw_map(RED, 3, 128).reshape(-1, 3).tolist()}
    assert {tuple(int(255 * np.float32(part)) for part in colour) for colour in TEAM_COLOURS[:2]} <= pixels


@pytest.mark.parametrize("needed", [1, 2, 3])
def test_a_block_moves_only_for_enough_agents_who_push_the_same_way(needed):
    def moved(pushers, against=False):
        for body in range(crew_push.BLOCKS, crew_push.BLOCKS + 3):
            table.put(body, 0, 0)
            table.bodies["form"][0, body] = w.BOX if body == block else w.ABSENT
        for agent in range(3):
            table.put(agent, (agent - (pushers - 1) / 2) * 1.05, -needed / 2 - 0.8 if agent < pushers else -8)
        if against:
            table.put(2, 0, needed / 2 + 0.8, np.pi)
        for _ in range(3):
            table.step(1)
        return table.bodies["z"][0, block]

    table, block = Table(team_arena("crew_push", 1)), crew_push.BLOCKS + needed - 1
    assert moved(needed) > 0.5
    assert moved(needed - 1) == 0
    assert needed == 3 or moved(needed, against=True) == 0


def test_the_crews_script_clears_the_room_for_group_reward_alone():
    table, total = Table(team_arena("crew_push", 1)), 0
    while not (step := table.step("scripted")[PUSHER]).endings:
        assert step.reward.tolist() == step.group_reward.tolist()
        total += step.reward + 0.001
    assert total + step.endings.group_reward + 0.001 == pytest.approx([6] * 3, abs=1e-4)
    assert step.endings.success.all()
    assert step.endings.result is None


def test_seekers_wait_blind_and_then_score_by_line_of_sight():
    table = Table(
        team_arena("hide_and_seek", 3, "env.task.max_steps=5", "env.task.boxes=1"), ["rays", "vector"]
    )
    box, start = 4 + hide_and_seek.BOXES, table.bodies[:, 2:4].copy()
    assert tags_hit(table.game, table.last[SEEKER].observations["rays"]) == set()
    for left in (0.5, 0):
        steps = table.step(0, (1, 1, 1))
        assert steps[HIDER].observations["vector"][0, 0] == left
        assert not steps[HIDER].reward.any()
    assert "wall" in tags_hit(table.game, steps[SEEKER].observations["rays"])
    assert all((start[field] == table.bodies[field][:, 2:4]).all() for field in ("x", "z", "heading"))
    # Seen; behind the seeker's back; behind the box.
    for body, x, z in ((0, 7, 7), (1, 7, -7), (3, -7, -7), (box, [-5, -5, 5], 7)):
        table.put(body, x, z, np.pi)
    table.put(2, 3, 7, np.pi / 2 * np.array([1, -1, 1]))
    steps = table.step()
    assert 3 * steps[HIDER].reward[::2] == pytest.approx([-1, 1, 1])
    assert steps[SEEKER].group_reward.tolist() == (-steps[HIDER].reward).tolist()
    table.step()
    hiders, seekers = (step.endings for step in table.step().values())
    assert hiders.result[::2].tolist() == (1 - seekers.success[::2]).tolist() == [0, 1, 1]
    assert not hiders.cut_off.any()


def test_scripts_beat_random_play_and_random_soccer_has_goals():
    table = Table(team_arena("soccer", 64))
    assert table.successes(100, "scripted", "random").mean() > 0.95
    assert table.successes(100, "random", "scripted").mean() < 0.05
    assert 0.08 < table.successes(600, "random", "random").mean() < 0.35
    table = Table(team_arena("hide_and_seek", 64))
    hidden = [
        (1 + sum(table.step(hiders, "scripted")[HIDER].reward.mean() for _ in range(100))) / 2
        for hiders in ("random", "scripted")
    ]
    assert hidden[0] < 0.2
    assert hidden[1] > 0.4


@pytest.mark.parametrize(
    ("task", "reach"), [("soccer", (5.6, 10.4)), ("crew_push", (9.6, 9.6)), ("hide_and_seek", (7.6, 7.6))]
)
def test_nothing_is_pressed_through_a_wall(task, reach):
    table = Table(team_arena(task, 64))
    for step in range(200):
        table.step(*["scripted" if step % 50 < 30 else 1 if task == "crew_push" else (1, 0, 0)] * 2)
        free = table.bodies[table.bodies["mobility"] >= w.PUSHABLE]
        assert np.abs(free["x"]).max() < reach[0]
        assert np.abs(free["z"]).max() < reach[1]


@pytest.mark.parametrize("task", TEAM_TASKS)
def test_a_restored_game_goes_on_exactly_and_variation_changes_no_outcome(task):
    short, sensors = "env.task.max_steps=6", ["camera", "rays", "rays_1", "vector"]
    first, second = (
        Table(team_arena(task, 3, short, *SMALL, *VARIED, *NOISY, *STACKED), sensors) for _ in "ab"
    )
    plain = Table(team_arena(task, 3, short))
    for _ in range(5):
        first.step("scripted", "scripted"), plain.step("scripted", "scripted")
    second.game.restore(copy.deepcopy(first.game.state()))
    for _ in range(3):
        steps = [table.step("scripted", "scripted") for table in (first, second, plain)]
        np.testing.assert_equal(steps[0], steps[1])
    np.testing.assert_array_equal(first.bodies["x"][:, : plain.bodies.shape[1]], plain.bodies["x"])


@pytest.fixture(scope="module")
def race():
    module = ModuleType("race")
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/arena-teams.md").read_text(), re.S)[1], vars(module))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "race", module)
        env = composed("env=arena/soccer", "env.num_worlds=1", "env.rays.stacks=2").env
        yield env.model_copy(update={"task": {"_target_": "race.Race", "max_steps": 9}})


def test_in_the_docs_task_an_agent_leaves_early_and_returns_with_the_next_episode(race):
    table, (ours, theirs) = Table(ArenaGame(race, "train", 0), ["rays"]), ("Runner?team=0", "Runner?team=1")
    for body, x in {0: 0, 1: 2, 2: 4, 3: -2, 8: -4}.items():
        table.put(body, x, 0)
    step = table.step()[ours]
    assert (step.endings.agents.tolist(), step.endings.cut_off.tolist(), step.agents.tolist()) == (
        [0],
        [0],
        [1],
    )
    assert (step.endings.reward, step.endings.group_reward) == (pytest.approx([-0.1]), [0])
    older, newer = np.split(table.step()[ours].observations["rays"][0], 2)
    np.testing.assert_array_equal(older, np.split(step.observations["rays"][0], 2)[1])
    assert newer.any()
    assert table.game.scripted_actions(ours) is None

    place_member(table.bodies[0, 0], 0, 0.0, 4.0, 0.0)  # it joins again, with an empty stack
    step = table.step()[ours]
    assert [stack[: len(older)].any() for stack in step.observations["rays"]] == [False, True]
    for agent in (0, 1):
        table.put(agent, 0, 0)
    assert table.step()[ours].agents.tolist() == []
    assert list(table.step()) == [theirs]
    table.put(3, -4, 0)
    steps = table.step()
    assert (steps[ours].endings, steps[ours].agents.tolist(), steps[ours].reward.tolist()) == (
        None,
        [0, 1],
        [0, 0],
    )
    assert steps[theirs].endings.result.tolist() == [1, 1]


def test_settings_that_cannot_work_name_the_cure():
    lone, teams = composed().env, composed("env=arena/soccer").env
    with pytest.raises(VisencError, match="kind: team_arena"):
        make_env(lone.model_copy(update={"task": teams.task}), "train", 0)
    with pytest.raises(VisencError, match="TeamTask"):
        ArenaGame(teams.model_copy(update={"task": lone.task}), "train", 0)
    with pytest.raises(VisencError, match="between 1 and 4 blocks"):
        team_arena("crew_push", 1, "env.task.large=3")
