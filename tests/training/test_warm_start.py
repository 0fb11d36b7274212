"""`init_from`: which layers a run takes from another, or from ML-Agents, and that it then needs them no more."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import visenc
from run_support import SMALL_SAC, budget, contents, stopped
from support import ROOT, TINY_ARENA, composed, tiny, weights_of
from visenc.encoders import ActionSpec, SensorSpec
from visenc.encoders.policy import Policy
from visenc.errors import VisencError
from visenc.experiments.cli.main import main
from visenc.experiments.configuration.composer import Composer
from visenc.experiments.envs.interface import EnvSpec
from visenc.experiments.inference.environments import open_env
from visenc.experiments.runs import checkpoint
from visenc.experiments.runs.folder import RunFolder
from visenc.experiments.runs.resuming import finished_result
from visenc.experiments.studies.plan import plan_study
from visenc.experiments.training.run import run
from visenc.experiments.training.setup import prepare
from visenc.experiments.training.warm_start import warm_start

BOTH = ("arm=both", "execution=eager", "clip=false", "network.normalize=true", "budget.steps=128")
THEIRS = ROOT / "tests/fixtures/mlagents"
GAMES = {
    "camera": EnvSpec(
        (SensorSpec("Eye", "image", (3, 28, 28)), SensorSpec("Fan", "rays", (90,))), ActionSpec(branches=(5,))
    ),
    "lstm": EnvSpec((SensorSpec("Fan", "rays", (60,)),), ActionSpec(continuous=2)),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run(tiny(folder := tmp_path_factory.mktemp("trained") / "source", *BOTH))
    return folder


@pytest.fixture
def source(trained):
    return Path(shutil.copytree(trained, "source"))


def warm(*overrides, **changes):
    """A run that starts from `source`, and at learning rate 0 keeps what it took."""
    config = tiny("run", *BOTH, "trainer.learning_rate=0", "seed=1", *overrides)
    return config.model_copy(update={"init_from": "source", **changes})


def kept(one, other):
    return {name for name, array in one.items() if len(array) and np.array_equal(array, other.get(name))}


@pytest.mark.parametrize("layers", ["all", "encoders"])
def test_a_run_takes_all_layers_or_the_encoders_with_their_running_statistics(source, layers):
    result = run(warm(init_layers=layers))
    record, theirs, ours = result["init_from"], weights_of(source), weights_of(Path("run"))
    statistics = {name for name in theirs if ".normalizer." in name}
    wanted = {name for name in kept(theirs, theirs) - statistics if layers == "all" or "head." not in name}
    assert kept(ours, theirs) - statistics == wanted
    assert [np.frombuffer(ours[name], np.int64) for name in statistics if "count" in name] == [1 + 128 + 128]
    assert (record["source"], record["steps"], bool(record["left"])) == ("source", 128, layers == "encoders")
    log = RunFolder("run").log_file.read_text()
    assert "takes camera encoder, rays encoder, rays running statistics, joining layer" in log
    assert ("not take body, action outputs, value output (init_layers=encoders)" in log) == (layers != "all")


def test_another_task_and_network_take_what_fits_and_name_the_rest(source):
    other = ("env=arena/track", "arm=rays", "network.num_layers=1", "network.shared_critic=false")
    record = run(warm(*other))["init_from"]
    assert record["left"]["rays encoder / layers.0"] == "the source's has another size"
    assert record["left"]["action outputs / mean"] == "the source has no such layer"
    assert record["left"]["body / 2"] == "only the source has it"
    copied = weights_of(Path("run"))["head.critic_body.layers.0.weight"]
    np.testing.assert_array_equal(copied, weights_of(source)["head.body.layers.0.weight"])


def test_resuming_and_extending_need_no_source_and_one_that_changed_is_noticed(source):
    assert (
        len(
            {
                warm().fingerprint(),
                warm(init_from=None).fingerprint(),
                warm(init_layers="encoders").fingerprint(),
            }
        )
        == 3
    )
    record = stopped(config := warm(), 64).result()["init_from"]
    source.rename("moved")
    assert run(config)["init_from"] == record
    Path("moved").rename(source)
    assert not run(config)["warnings"]
    run(budget(tiny(source, *BOTH), True, steps=192))
    with pytest.raises(VisencError, match="was trained before source changed"):
        run(config)
    result = run(budget(config, True, steps=192))
    assert result["init_from"] == record
    assert "source has changed since this run took its weights" in result["warnings"][0]
    for command, steps in ((budget(config, True, steps=192), 192), (config, config.budget.steps)):
        assert finished_result(command, (heard := []).append)["steps"] == steps
        assert "source has changed" in heard[0]


def test_an_encoder_of_other_origin_is_not_overwritten(source):
    # The same class and sizes: only its settings tell that the layers do not belong together.
    stored = RunFolder(source).config()
    RunFolder(source).write_config(stored.model_copy(update={"encoder": stored.encoder | {"weights": "w"}}))
    with open_env((config := warm()).env, "train", 0) as env:
        record = prepare(config, env).warm_start.record
    assert record["left"]["camera encoder / 0"] == 'the source\'s encoder has weights="w"'


def test_sac_takes_its_critics_too():
    sac = (*SMALL_SAC, "arm=rays", "trainer.steps_per_update=16", "budget.steps=64", "clip=false")
    run(tiny("source", *sac))
    assert "critic networks" in run(warm(*sac, "network.normalize=false"))["init_from"]["taken"]
    theirs, ours = (checkpoint.peek(Path(name, "checkpoints"))["trainer"] for name in ("source", "run"))
    first = [name for name in theirs["networks"] if name.endswith("0.weight")]  # the last layers are rescaled
    assert first
    assert set(first) <= kept(ours["networks"], theirs["networks"])


class Program:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_source_that_will_not_do_is_refused_before_anything_is_written(source):
    Path("model.onnx").touch()
    Path("empty").mkdir()
    Path("torn.pt").write_bytes((THEIRS / "lstm/checkpoint.pt").read_bytes()[:999])
    torch.save({"Policy": Program()}, "program.pt")
    torch.save({"weight": torch.zeros(1)}, "other.pt")
    refused = {
        "does not exist": warm(init_from="absent"),
        "ONNX model will not do": warm(init_from="model.onnx"),
        "neither a run nor": warm(init_from="empty"),
        "is damaged, or is no checkpoint": warm(init_from="torn.pt"),
        "holds more than weights": warm(init_from="program.pt"),
        "not a checkpoint of mlagents-learn": warm(init_from="other.pt"),
        "Add network.normalize=true": warm("network.normalize=false"),
        "no layer fits.*encoder is Simple": warm("arm=camera", "encoder=match3", init_layers="encoders"),
    }
    before = contents(".")
    for reason, config in refused.items():
        with pytest.raises(VisencError, match=reason):
            run(config)
    assert contents(".") == before
    assert not Path("run").exists()


def from_mlagents(case, *overrides, spec=None):
    spec, folder = spec or GAMES[case], THEIRS / case
    config = composed(
        f"mlagents_config={folder}/trainer.yaml", f"init_from={folder}/checkpoint.pt", *overrides
    )
    sensors = [sensor for sensor in spec.sensors if config.arm.may_read(sensor.kind)]
    policy = Policy(sensors, spec.actions, config.encoders, config.network, 0)
    return policy, warm_start(config, SimpleNamespace(behavior=None, spec=spec), policy).record


@pytest.mark.parametrize("case", GAMES)
@torch.no_grad()
def test_a_checkpoint_of_mlagents_learn_gives_the_outputs_of_its_own_network(case):
    policy, record = from_mlagents(case)
    assert (record["left"], record["steps"] >= 600) == ({}, True)
    inputs, expected = (np.load(THEIRS / case / f"{name}.npz") for name in ("inputs", "outputs"))
    memory = torch.zeros(4, policy.state_size)
    for step in range(4):
        given = {s.name: torch.tensor(inputs[f"sensor{n}"][step]) for n, s in enumerate(policy.sensors)}
        output = policy({name: x.movedim(1, -1) for name, x in given.items()}, None, memory)
        chosen, memory = output.distribution, output.memory
        found = {"mean": chosen.mean, "deviation": chosen.log_std.exp().expand_as(chosen.mean)}
        found |= {"probabilities": chosen.log_probs.exp(), "value": output.value, "memory": memory[:, :8]}
        for name in expected:
            np.testing.assert_allclose(found[name], expected[name][step], atol=2e-6, err_msg=name)


def test_a_network_that_is_not_mlagents_is_refused_with_the_settings_that_match():
    with pytest.raises(VisencError, match=r"Add network.hidden_units=16 network.memory=lstm\."):
        from_mlagents("lstm", "network.hidden_units=32", "network.memory=gru")
    with pytest.raises(VisencError, match="60 inputs, and this run's sensors make 61"):
        from_mlagents("lstm", spec=replace(GAMES["lstm"], sensors=(SensorSpec("Fan", "rays", (61,)),)))
    with pytest.raises(VisencError, match=r"leaves out Fan.*init_layers=encoders"):
        from_mlagents("camera", "arm=camera")
    policy, record = from_mlagents("camera", "arm=camera", "init_layers=encoders")
    assert {name.partition(" / ")[0] for name in record["taken"]} == {"Eye encoder"}
    assert policy.head.body.memory.standardize


def test_a_run_in_mlagents_layout_trains_and_is_exported():
    from visenc.experiments.export.exporter import export_run

    given = (f"mlagents_config={THEIRS}/lstm/trainer.yaml", f"init_from={THEIRS}/lstm/checkpoint.pt")
    result = run(tiny("run", "env=arena/track", "arm=rays", "budget.steps=64", "clip=false", *given))
    assert not result["init_from"]["left"]
    assert not result["warnings"]
    assert export_run("run").path.exists()


@pytest.mark.parametrize(
    ("own", "top", "expected"),
    [
        ("", "results_dir: out", "out/old/Agent/checkpoint.pt"),
        ("init_path: Agent-500.pt", "", "results/old/Agent/Agent-500.pt"),
        ("init_path: other/Agent-500.pt", "", "other/Agent-500.pt"),
        ("", "resume: true", None),
    ],
)
def test_init_path_and_initialize_from_mean_what_they_do_in_mlagents(own, top, expected):
    file = f"behaviors: {{Agent: {{{own}}}}}\ncheckpoint_settings: {{initialize_from: old, {top}}}"
    Path("trainer.yaml").write_text(file)
    config = visenc.compose(["mlagents_config=trainer.yaml"])
    assert (config.init_from, config.network.layout) == (expected, "mlagents" if expected else "visenc")


def test_an_encoder_of_plain_frames_is_not_taken_for_normalized_ones_nor_the_reverse(source):
    normalized = ("arm=camera", "+encoder.normalize_frames=true")
    with pytest.raises(VisencError, match="the source's encoder has normalize_frames=false"):
        run(warm(*normalized, init_layers="encoders"))
    run(tiny("normalized", *BOTH, *normalized))
    with pytest.raises(VisencError, match="the source's encoder has normalize_frames=true"):
        run(warm("arm=camera", init_from="normalized", init_layers="encoders"))
    assert not run(warm(*normalized, init_from="normalized"))["init_from"]["left"]


def test_init_layers_needs_a_source_somewhere_in_the_command(capsys):
    idle, error = "init_layers=encoders", "Add init_from=RUN"
    with pytest.raises(VisencError, match=error):
        visenc.compose([idle])
    assert main(["train", *TINY_ARENA, idle])
    assert error in capsys.readouterr().err
    with pytest.raises(VisencError, match=error):
        plan_study(Composer(), [idle, "arm=rays,camera"], use_study=False)
    assert len(plan_study(Composer(), [idle, "init_from=null,source"], use_study=False).cells) == 2
    game = ["env=arena/hide_and_seek", "+behaviors.Hider={}", "+behaviors.Seeker.init_from=source"]
    assert visenc.compose([*game, idle]).behaviors["Seeker"].init_layers == "encoders"
