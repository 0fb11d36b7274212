from pathlib import Path

import pytest

import visenc
from support import TINY, TINY_ARENA, composed, pretrain_for
from visenc.experiments.configuration.composer import Composer
from visenc.experiments.studies.plan import plan_study

RECIPE = "recipe=reliable"


def test_the_recipe_is_only_a_short_way_to_write_its_settings():
    spelt_out = (
        "encoder=patch_cnn +encoder.normalize_frames=true aids=episodic aids.episodic.until=0.3 trainer.beta=0.05 "
        "trainer.beta_schedule=constant trainer.learning_rate=6e-4 trainer.advantage_floor=0.02"
    )
    assert composed(RECIPE).fingerprint() == composed(*spelt_out.split()).fingerprint()
    assert composed(RECIPE).fingerprint() != composed().fingerprint()


def test_a_preset_and_the_command_line_win_over_it():
    config = composed(RECIPE, "experiment=hallway", "encoder=impala", "trainer.learning_rate=1e-4")
    assert (config.trainer.beta, config.trainer.learning_rate) == (0.005, 1e-4)
    assert (config.encoder["_target_"], config.encoder["normalize_frames"]) == (
        "visenc.encoders.Impala",
        True,
    )


def test_other_aids_are_added_to_its_bonus_which_can_be_taken_out():
    assert {"episodic", "recolour"} <= set(composed(RECIPE, "aids=recolour").aids.model_dump())
    assert "episodic" not in composed(RECIPE, "~aids.episodic", "trainer=poca").aids.model_dump()


@pytest.mark.parametrize("arm", ["rays", "segmentation", "both", "blind"])
def test_it_trains_any_arm_and_the_model_exports(arm):
    result = visenc.train([*TINY, RECIPE, f"arm={arm}", "run_dir=run"], quiet=True)
    assert result["status"] == "finished"
    assert Path(visenc.export("run")[0]["model"]).is_file()


FULL = {"sensors": 8 * 5, "encoders": 3 * 9, "augmentations": 3 * 7, "objectives": 6 + 5 * 2}
FULL |= {"soccer": 5, "crew_push": 5, "hide_and_seek": 5}


@pytest.mark.parametrize(("name", "cells"), FULL.items())
def test_a_study_for_a_gpu_has_every_contender_on_every_task(name, cells):
    if name == "objectives":
        pretrain_for("full/objectives", Path("pretrained/full"))
    plan = plan_study(Composer(), [f"experiment=findings/full/{name}"], use_study=True)
    assert (len(plan.cells), len(plan.seeds)) == (cells, 10)


def test_it_takes_a_reused_encoder_as_that_was_trained():
    visenc.train([*TINY_ARENA, "arm=camera", "execution=eager", "clip=false", "run_dir=first"], quiet=True)
    reused = ["arm=camera", "encoder=reused", "encoder.run=first"]
    assert visenc.compose([RECIPE, *reused]).encoder == visenc.compose(reused).encoder
