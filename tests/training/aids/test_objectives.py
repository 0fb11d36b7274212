import math

import pytest
import torch
from safetensors import safe_open

import visenc
from run_support import SMALL_SAC, stopped
from support import TINY_ARENA, composed, first_gradient, runner_for, tiny, weights_of
from visenc import VisencError
from visenc.encoders import ActionSpec, SensorSpec
from visenc.encoders.specs import RayLayout
from visenc.experiments.runs.folder import RunFolder
from visenc.experiments.training.data.random_numbers import RandomNumbers
from visenc.experiments.training.run import run
from visenc.objectives import (
    Contrastive,
    DepthPrediction,
    InverseDynamics,
    Objective,
    ObjectiveBatch,
    ObjectiveContext,
    RayPrediction,
    Reconstruction,
)

CAMERA, DEPTH = (
    SensorSpec("camera", "image", (3, 6, 10)),
    SensorSpec("depth", "image", (1, 6, 10), full_scale=20),
)
RAYS = SensorSpec("rays", "rays", (6,), RayLayout(0, ("wall",), stacks=2))
CONTEXT = ObjectiveContext(CAMERA, 5, (CAMERA, DEPTH, RAYS), ActionSpec(1, (2, 3)))
SMALL = ("arm=camera", "encoder=fully_connected", "execution=eager", "clip=false", "budget.steps=128")
ALL = "aids=[contrastive,depth_prediction,inverse_dynamics,ray_prediction,reconstruction]"


def batch_of(features, *following, **observations):
    random = RandomNumbers(0, 0, torch.arange(len(features)))
    return ObjectiveBatch(features, observations, lambda _: features, random, *following)


def constant(objective, bias=0.0):
    """Whatever the features, its last layer gives `bias`."""
    *others, last = objective.requires_grad_(False).parameters()
    others[-1].zero_()
    last.fill_(bias)
    return objective


@pytest.mark.parametrize(("max_side", "striped"), [(10, 0.25), (5, 0)])
def test_reconstruction_is_the_squared_error_of_the_shrunk_frame(max_side, striped):
    frames = torch.full((2, 6, 10, 3), 51, dtype=torch.uint8)
    frames[1, ::2], frames[1, 1::2] = 0, 255
    loss = constant(Reconstruction(CONTEXT, max_side))(batch_of(torch.ones(2, 5), camera=frames))
    assert loss.tolist() == pytest.approx([(0.5 - 0.2) ** 2, striped], abs=1e-6)


def test_depth_is_predicted_in_units_of_its_full_scale():
    loss = constant(DepthPrediction(CONTEXT))(
        batch_of(torch.ones(1, 5), depth=torch.full((1, 6, 10, 1), 18.0))
    )
    assert loss.item() == pytest.approx((0.9 - 0.5) ** 2)


def test_only_the_newest_rays_are_predicted():
    batch = batch_of(torch.ones(1, 5), rays=torch.tensor([[0, 1, 1, 1, 0, 0.0]]))
    loss = constant(RayPrediction(CONTEXT), math.log(3))(batch)
    assert loss.item() == pytest.approx(-(math.log(0.75) + 2 * math.log(0.25)) / 3)


def test_inverse_dynamics_scores_each_branch_and_skips_endings():
    actions = torch.tensor([[0.6, 0, 1, 1, 0, 0]] * 2)
    batch = batch_of(torch.ones(2, 5), torch.zeros(2, 6, 10, 3), actions, torch.tensor([1.0, 0]))
    assert constant(InverseDynamics(CONTEXT))(batch).tolist() == pytest.approx([0.18 + math.log(2 * 3), 0])


def test_frames_are_contrasted_within_groups_and_never_with_padding():
    objective = Contrastive(CONTEXT, candidates=3, temperature=0.5)
    objective.projection = torch.nn.Identity()
    loss = objective(batch_of(7 * torch.eye(5), camera=torch.zeros(5, 6, 10, 3, dtype=torch.uint8)))
    expected = [math.log(1 + others * math.exp(-2)) for others in (2, 2, 2, 1, 1)]
    assert loss.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("kind", [(), ("network.memory=gru",), SMALL_SAC], ids=["ppo", "memory", "sac"])
def test_all_serve_as_auxiliary_losses_and_resume(kind):
    result = run(tiny("whole", *SMALL, ALL, *kind))
    assert result["privileged"] == [f"{name} to predict, while it learnt" for name in ("depth", "rays")]
    assert [sensor["name"] for sensor in result["sensors"]] == ["camera"]
    if not kind:
        stopped(config := tiny("resumed", *SMALL, ALL), 64)
        run(config)
        assert weights_of("resumed") == weights_of("whole")


class Shrink(Objective):
    def __init__(self, context, fault=""):
        super().__init__(context)
        self.fault = fault

    def forward(self, batch):
        if self.fault == "rays":
            return batch.observations["rays"][:, 0]
        return batch.features.square().mean() if self.fault else batch.features.square().mean(1)


@pytest.fixture
def own(monkeypatch):
    monkeypatch.setattr(visenc.objectives, "Shrink", Shrink, raising=False)
    return (
        "+aids.own._target_=visenc.objectives.Auxiliary",
        "+aids.own.objective._target_=visenc.objectives.Shrink",
    )


def test_an_objective_trains_the_cameras_encoder_and_no_other_sensors(own):
    config = tiny("run", *SMALL, *own, "arm=both", "+aids.own.weight=3")
    gradients = []
    for weight in (0, 3):
        runner = runner_for(config)
        runner.setup.aids[0]._weight = weight
        first_gradient(runner)
        camera, rays = runner.setup.actor.policy.fusion.branches
        gradients.append([next(branch.parameters()).grad for branch in (camera, rays)])
    assert [torch.equal(*pair) for pair in zip(*gradients, strict=True)] == [False, True]


@pytest.mark.parametrize(
    ("override", "error"),
    [
        ("+aids.own.objective.fault=mean", r"aids.own.objective: Shrink must return a loss for each step"),
        ("+aids.own.objective.fault=rays", "reads 'rays', which is not among its self.sensors"),
        ("arm=rays", "aids.own trains an image encoder, and this arm reads no image"),
        ("arm.sensors=[camera,depth]", "several images: camera, depth. Name one with aids.own.camera"),
        ("+aids.own.weight=-1", "aids.own.weight: should be greater than or equal to 0"),
    ],
)
def test_what_cannot_work_is_refused(own, override, error):
    with pytest.raises(VisencError, match=error):
        run(tiny("run", *SMALL, *own, override))


def test_the_rays_settings_count_for_a_run_that_predicts_them():
    config = composed(*TINY_ARENA, *SMALL, ALL)
    rays = config.env.rays.model_copy(update={"per_direction": 3})
    other = config.model_copy(update={"env": config.env.model_copy(update={"rays": rays})})
    assert other.fingerprint() != config.fingerprint()


def test_the_tags_count_for_a_run_that_predicts_a_segmentation():
    depth, tags = (*SMALL, "aids=depth_prediction"), "env.rays.tags=[wall]"
    labels = (*depth, "aids.depth_prediction.objective.sensor=segmentation")
    assert composed(*labels, tags).fingerprint() != composed(*labels).fingerprint()
    assert composed(*depth, tags).fingerprint() == composed(*depth).fingerprint()


def test_a_distilled_student_has_the_loss_and_its_teacher_on_rays_does_not():
    config = tiny("run", *SMALL, "arm=camera_distilled", "aids=[reconstruction,episodic]")
    assert {"reconstruction", "episodic"} <= set(run(config)["aids"])
    assert RunFolder("run/teacher").result()["aids"] == ["episodic"]


def test_the_teachers_predictor_keeps_its_released_place_in_checkpoints():
    folder = stopped(tiny("run", *SMALL, "arm=camera_predicts_rays"), 64)
    with safe_open(folder.checkpoint_files()[-1], "numpy") as file:
        assert {name for name in file.keys() if name.endswith("predictor.2.bias")} == {  # noqa: SIM118
            "aids/ray_prediction/weights/predictor.2.bias",
            "trainer/optimizer/main/mean/aids.ray_prediction.predictor.2.bias",
            "trainer/optimizer/main/square/aids.ray_prediction.predictor.2.bias",
        }
