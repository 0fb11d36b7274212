import codecs
from pathlib import Path

import pytest

import visenc
from support import ROOT
from visenc import VisencError
from visenc.experiments.configuration.composer import Composer
from visenc.experiments.studies.plan import plan_study

MINE = "# @package _global_\n# café\ntrainer:\n  batch_size: 64\n  learning_rate: 3e-4\nbudget:\n  steps: 5.0e5\n"


def with_file(content):
    Path("mine/experiment").mkdir(parents=True, exist_ok=True)
    Path("mine/experiment/own.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return visenc.compose(["experiment=own"], config_dir="mine")


@pytest.mark.parametrize(
    "content",
    [
        MINE,
        MINE.replace("\n", "\r\n"),
        MINE.replace("\n", "\r"),
        MINE.replace("  ", "\xa0\xa0"),
        "---\n" + MINE,
        codecs.BOM_UTF8 + MINE.encode(),
        MINE.encode("utf-16"),
        MINE.encode("cp1252"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    config = with_file(content)
    assert (config.trainer.batch_size, config.trainer.learning_rate, config.budget.steps) == (
        64,
        3e-4,
        500_000,
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            MINE.replace("batch_size", "batch_sise"),
            "trainer: unknown key 'batch_sise'. Did you mean 'batch_size'",
        ),
        (MINE.replace("  ", "\t"), "spaces, not tabs"),
        (MINE.replace("64", "yes"), "batch_size is not a switch"),
        (MINE.replace("3e-4", "0,0003"), "trainer.learning_rate.*'0,0003'"),
        (MINE + "budget: {steps: 5}\n", "(?s)once.*budget"),
        (MINE.partition("\n")[2], "@package _global_"),
        ("- a\n- b\n", "key: value"),
        ("a: " + "[" * 5000, "limit"),
        ("a: &a [1, *a]", "limit"),
        ("a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)), "limit"),
        ("#" * 2**21, "1 MiB"),
        ("", "is empty"),
    ],
    ids=range(12),
)
def test_a_bad_file_is_refused_with_its_cause(content, message):
    with pytest.raises(VisencError, match=message):
        with_file(content)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.batch_sise=3", "Did you mean 'trainer.batch_size'"),
        ("+trainer.batch_sise=3", "Did you mean 'batch_size'"),
        ("+encodr=resnet", "Did you mean 'encoder'"),
        ("trainer.hidden_units=3", "Did you mean 'network.hidden_units'"),
        ("encoder=resnt", "Did you mean 'resnet'"),
        ("env=seek", "arena/seek"),
        ("env=gymnasium", "env.id has no value"),
        ("trainer.gamma=1.5", "trainer.gamma.*1.5"),
        ("trainer.learning_rate=nan", "trainer.learning_rate.*finite"),
        ("trainer.batch_size=99999", "must not exceed buffer_size"),
        ("budget.steps=0.5", "budget.steps"),
        ("budget={steps:5,seconds:5}", "one unit"),
        ("trainer.reward_strength=0", "nothing to learn from"),
        ("device=gpu", "not a device"),
        ("arm.sensors=[rays", "Close each bracket"),
        ("seed=${nowhere}", "nowhere"),
    ],
)
def test_a_bad_override_is_refused_with_its_cause(override, message):
    with pytest.raises(VisencError, match=message):
        visenc.compose([override])


def test_a_users_file_is_never_silently_hidden_by_ours():
    Path("mine/arm").mkdir(parents=True)
    Path("mine/arm/camera.yaml").write_text("name: camera\nsensors: [Front]\n")
    with pytest.raises(VisencError, match="hidden"):
        visenc.compose(["arm=camera"], config_dir="mine")


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "conf/experiment").glob("*.yaml")))
def test_every_shipped_experiment_plans(name):
    assert plan_study(Composer(), [f"experiment={name}", "study.seeds=1"], use_study=True).runs()


@pytest.mark.parametrize("name", ["imitation", "findings/recipe", "findings/full/soccer"])
def test_a_users_experiment_can_build_on_one_that_builds_on_another(name):
    own = with_file(f"# @package _global_\ndefaults:\n  - {name}\n  - _self_\n")
    assert own == visenc.compose([f"experiment={name}"])


def test_later_keys_leave_the_names_of_earlier_runs_alone():
    assert visenc.compose(["arm=rays"]).fingerprint() == "233937dc"
    assert visenc.compose(["arm=rays", "trainer.overlap=true"]).fingerprint() != "233937dc"
