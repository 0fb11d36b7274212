"""The episodic bonus: its arithmetic, and how it reaches each trainer."""

import numpy as np
import pytest
import torch

from graph_support import NoHostReads, needs_cuda
from run_support import SMALL_SAC, record, stopped
from support import TINY, ScriptedEnv, composed, irregular, runner_for, tiny
from visenc import VisencError
from visenc.encoders import SensorSpec
from visenc.experiments.envs.interface import Actions
from visenc.experiments.inference.actor import Decisions
from visenc.experiments.training.aids.episodic import ColourFeatures, EpisodicBonus, elliptical_novelty
from visenc.experiments.training.run import run

ON = ("aids=episodic", "clip=false")


def solved(features):
    """Each row's novelty among the rows before it, by solving the linear system afresh."""
    features, identity = np.asarray(features, float), np.eye(len(features[0]))
    return [
        np.log1p(x @ np.linalg.solve(identity + features[:t].T @ features[:t], x))
        for t, x in enumerate(features)
    ]


def test_the_running_novelty_stays_that_of_the_linear_system():
    features = torch.randn(1000, 4, generator=torch.Generator().manual_seed(0)) * torch.tensor(
        [30, 1, 0.1, 0]
    )
    root = torch.zeros(1, 4, 4)
    found = [elliptical_novelty(x[None], root).item() for x in features]
    assert found == pytest.approx(solved(features), rel=0.01)


@pytest.mark.parametrize(
    ("channels", "full_scale", "bright", "colour"),
    [(3, None, 255, 63), (1, None, 128, 32), (1, 8.0, 2.0, 16)],
)
def test_colours_count_by_the_root_of_their_share(channels, full_scale, bright, colour):
    read = ColourFeatures(SensorSpec("x", "image", (2 * channels, 4, 4), stacks=2, full_scale=full_scale), 8)
    frames = torch.zeros(1, 4, 4, 2 * channels, dtype=torch.float32 if full_scale else torch.uint8)
    frames[..., :channels] = frames[0, 1, :, channels:] = (
        bright  # all of the older frame, and a quarter of the new
    )
    torch.testing.assert_close(read(frames)[0], 0.75**0.5 * read.weight[0] + 0.5 * read.weight[colour])


@pytest.mark.parametrize(("channels", "mode"), [(6, "colour"), (4, "segmentation"), (2, "segmentation")])
def test_each_channel_of_a_segmentation_is_a_colour(channels, mode):
    read = ColourFeatures(SensorSpec("x", "image", (channels, 2, 2), mode=mode), 8)
    frames = 255 * torch.eye(channels, dtype=torch.uint8)[torch.tensor([[[0, 1], [1, 1]]])]
    torch.testing.assert_close(read(frames)[0], 0.5 * read.weight[0] + 0.75**0.5 * read.weight[1])


def test_irregular_agents_each_earn_by_their_own_episode_across_rollouts(monkeypatch):
    seen, bonus = {}, EpisodicBonus.bonus

    def uncentred(self, observations, history, goes_on):
        self.by_age[0], self.by_age[1] = 0, 1e9
        self.strength.fill_(1)
        return bonus(self, observations, history, goes_on)

    def script():
        episodes = {}
        for entry in irregular(0):
            for agent in [*entry["end"], *entry["lost"]]:
                episodes.pop(agent, None)
            for agent, (x, _) in entry["decide"].items():
                episodes.setdefault(agent, []).append(x)
                seen[episodes[agent][-2] if episodes[agent][1:] else None] = episodes[agent][1:]
            yield entry

    monkeypatch.setattr(EpisodicBonus, "bonus", uncentred)
    runner = runner_for(composed(*TINY, *ON, "execution=eager"), ScriptedEnv(script(), 4))
    (aid,), collector, paid = runner.setup.aids, runner.learner.collector, 0
    for _ in range(6):
        used, _ = runner.collect(16)
        rollout = collector.rollout
        for x, reward in zip(
            rollout.observations["x"][used, 0].tolist(), rollout.rows["reward"][used], strict=True
        ):
            # The environment pays x, and an episode's last step earns no more.
            since = torch.tensor(seen.get(x, []))[:, None]
            novelty = solved(aid.readers[0](since) / (32 * 0.03) ** 0.5)[-1] if len(since) else 0
            assert reward == pytest.approx(x + novelty, abs=1e-4)
            paid += len(since) > 2
        collector.release(used)
    assert paid > 10


def test_it_pays_the_excess_over_the_usual_novelty_of_that_age_and_fades():
    settings = ("aids.episodic.until=0.5", "execution=eager")
    runner = runner_for(composed(*TINY, *ON, *settings), ScriptedEnv(irregular(0), 4))
    (aid,), history = runner.setup.aids, torch.zeros(2, 1 + 32 * 32)
    pairs = torch.tensor([[[1.0], [1.0]], [[1.0], [9.0]]])
    first, second = (aid.bonus({"x": x}, history, torch.ones(2, dtype=torch.bool)).tolist() for x in pairs)
    stays, moves = (solved(aid.readers[0](x) / (32 * 0.03) ** 0.5)[1] for x in pairs.unbind(1))
    assert moves > 3 * stays
    assert first == pytest.approx([0, 0], abs=1e-6)
    assert second == pytest.approx([0.15 * (stays - moves), 0.15 * (moves - stays)], rel=1e-4)
    assert [runner.iterate()["episodic_strength"] for _ in range(3)] == pytest.approx([0.15, 0, 0])


def test_the_kernels_stay_and_the_returns_are_the_environments(tmp_path):
    helped, plain = (
        runner_for(tiny(tmp_path, "arm=rays", "trainer.learning_rate=0", *on)) for on in (ON, ())
    )
    assert helped.setup.backend.description == "fused kernels"
    _, (ours, theirs) = ([runner.iterate() for runner in (helped, plain)] for _ in range(2))
    assert ours["return_mean"] == theirs["return_mean"]
    assert ours["value_loss"] > 2 * theirs["value_loss"]


@pytest.mark.parametrize(
    "settings",
    [
        ("arm=both", "network.memory=gru", "network.sequence_length=4", "execution=eager"),
        ("arm=camera", "aids.episodic.images=pixels", "execution=resident"),
        ("arm=rays", *SMALL_SAC, "trainer.steps_per_update=16", "execution=eager"),
    ],
    ids=["memory", "engine", "sac"],
)
def test_a_run_resumed_within_its_episodes_ends_on_the_same_bits(settings):
    settings = (*ON, *settings, "budget.steps=192")
    run(tiny("whole", *settings))
    stopped(tiny("resumed", *settings), 64)
    run(tiny("resumed", *settings))
    assert record("resumed") == record("whole")


def test_the_engine_pays_what_the_linked_rollout_does_without_reading_the_device(tmp_path, monkeypatch):
    settings = (*ON, "arm=camera", "env.task.max_steps=5")
    linked, resident = (
        runner_for(tiny(tmp_path, *settings, f"execution={e}")) for e in ("eager", "resident")
    )
    grid, rows = resident.engine.rollout, linked.learner.collector.rollout
    grid.gumbel[..., 1] = 1e3  # both drive forward
    forward = Actions(np.zeros((8, 0), np.float32), np.ones((8, 1), np.int64))
    monkeypatch.setattr(Decisions, "actions", lambda _: forward)
    used, _ = linked.collect(64)
    grid.collect(64)
    assert grid.bonuses.std() > 0.01
    paid = (grid.results.reward + grid.bonuses).flatten()
    torch.testing.assert_close(paid, torch.from_numpy(rows.rows["reward"][used]), atol=1e-3, rtol=0)
    with NoHostReads():
        resident.setup.aids[0].bonus(grid._row(0), grid._history, ~grid.results.ended[0])


@needs_cuda
def test_on_cuda_it_runs_in_the_engines_graphs_and_resumes():
    settings = (*ON, "arm=both", "device=cuda", "execution=resident")
    assert run(tiny("whole", *settings))["execution"] == "the resident engine, as CUDA graphs"
    stopped(tiny("resumed", *settings), 64)
    run(tiny("resumed", *settings))
    ours, theirs = ([row["episodic_novelty"] for row in record(name)[1]] for name in ("resumed", "whole"))
    assert min(theirs) > 0
    assert ours == pytest.approx(theirs, rel=0.01)


def test_an_arm_without_sensors_earns_nothing(tmp_path):
    assert runner_for(tiny(tmp_path, *ON, "arm=blind", "execution=eager")).iterate()["episodic_novelty"] == 0


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("trainer=poca", "POCA learns from a group's reward"),
        ("trainer.reward_strength=0", "would remove it too"),
        ("aids.episodic.features=4096", "aids.episodic.features"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, setting, message):
    with pytest.raises(VisencError, match=message):
        runner_for(tiny(tmp_path, *ON, setting))
