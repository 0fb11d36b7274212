import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import visenc
from support import TINY_ARENA, composed
from visenc import VisencError
from visenc.experiments.cli.main import main
from visenc.experiments.configuration.composer import Composer
from visenc.experiments.runs.folder import RunFolder, find_runs
from visenc.experiments.studies.launch import share_machine
from visenc.experiments.studies.plan import plan_study
from visenc.experiments.training.setup import prepare

STUDY = [*TINY_ARENA, "clip=false", "study_dir=study"]
SCORES = [
    "task",
    "contender",
    "seeds",
    "return_iqm",
    "return_iqm_low",
    "return_mean",
    "success_rate",
    "steps",
]

# The ray encoder of a study in which a file named after a run's folder makes that run go wrong, once.
FAULTY = """
import os, signal
from pathlib import Path
from visenc.encoders import RayMLP
from visenc.experiments.runs.folder import RunFolder

append = RunFolder.append_metrics

def append_then_fail(self, row):
    append(self, row)
    fault = Path("faults", f"{self.path.parent.name}-{self.path.name}")
    if row["steps"] == 192 and fault.exists():
        kind = fault.read_text()
        fault.unlink()
        if kind == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise RuntimeError("planted fault")

RunFolder.append_metrics = append_then_fail

class Faulty(RayMLP):
    pass
"""


def planned(*overrides):
    runs = plan_study(Composer(), ["study_dir=s", *overrides], use_study=True).runs()
    return [Path(run.run_dir).relative_to("s").as_posix() for run in runs]


def stamps():
    return {str(run.path): run.result_file.stat().st_mtime_ns for run in find_runs(Path("study"))}


def command(*arguments, **environment):
    return subprocess.run(
        [sys.executable, "-m", "visenc", *arguments],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )


def test_cells_that_are_the_same_run_are_planned_once():
    swept = ("encoder=simple,resnet", "env.rays.per_direction=3,7", "study.seeds=[4]")
    assert planned(*swept) == [
        "seek/rays,env.rays.per_direction=3/seed4",
        "seek/rays,env.rays.per_direction=7/seed4",
        "seek/camera,encoder=simple/seed4",
        "seek/camera,encoder=resnet/seed4",
        "seek/blind/seed4",
    ]


def test_tasks_arms_swept_keys_and_seeds_multiply_and_an_arm_can_have_its_own_settings():
    axes = ("study.tasks=[arena/seek,arena/ramp]", "arm=rays,blind", "trainer.beta=0.1,0.2", "seed=range(3)")
    assert len(set(planned(*axes))) == 24
    plan = plan_study(Composer(), ["+study.per_arm.camera=['trainer.beta=0.5']"], use_study=True)
    assert [cell.config.trainer.beta for cell in plan.cells] == [0.01, 0.5, 0.01]


def test_an_encoder_can_have_its_own_settings_and_sweeps():
    own = "+study.per_encoder.impala=['encoder.pooling=average','encoder.multiplier=1,2']"
    plan = plan_study(Composer(), ["arm=camera", "encoder=simple,impala", own], use_study=True)
    assert [cell.config.variant for cell in plan.cells] == [
        {"encoder": "simple"},
        {"encoder": "impala", "encoder.multiplier": "1"},
        {"encoder": "impala", "encoder.multiplier": "2"},
    ]
    assert [cell.config.encoder.get("pooling") for cell in plan.cells] == [None, "average", "average"]
    assert "per_encoder is ignored" in plan_study(Composer(), [own], use_study=True).notes[0]


def test_a_task_can_have_its_own_settings_and_the_command_line_wins():
    def budgets(*overrides):
        plan = plan_study(Composer(), ["experiment=findings/sensors", "arm=rays", *overrides], use_study=True)
        assert not any(cell.config.variant for cell in plan.cells)
        return {cell.config.env.name: cell.config.budget.steps for cell in plan.cells}

    assert budgets().items() >= {("seek", 200_000), ("hallway", 1_000_000)}
    assert budgets("env=arena/ramp") == budgets("study.tasks=[arena/ramp]") == {"ramp": 500_000}
    assert set(budgets("budget.steps=99").values()) == {99}
    with pytest.raises(VisencError, match=r"no task 'ramp'.*arena/ramp"):
        budgets("+study.per_task={ramp:[]}")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["encoder=simple,nature_cnn,resnet", "env.camera.width=16,20"], r"(?s)20x20.*36x36.*36x36"),
        (["study.arms=[rays,camra]"], "Did you mean 'camera'"),
        (["+study.per_arm.camra=[]"], "Did you mean 'camera'"),
        (["+study.per_encoder.impla=[]"], "Did you mean 'impala'"),
        (["seed=range(100000000)"], "more than 10,000 runs"),
        (["seed=a,b"], "whole numbers"),
        (["trainer.beta=interval(0,1)"], "no fixed list"),
        (["study.arms=rays,blind"], r"write \[a,b\]"),
        (["study.tuning.trials=99"], "12 settings"),
    ],
)
def test_every_cell_is_checked_before_anything_is_written(overrides, message, tmp_path):
    with pytest.raises(VisencError, match=message):
        visenc.compare([*STUDY, *overrides])
    assert not list(tmp_path.iterdir())


def test_a_dry_run_prints_time_and_memory_and_writes_nothing(capsys, tmp_path):
    assert main(["compare", "--dry-run", *STUDY]) == 0
    printed = capsys.readouterr().out
    assert "15 runs" in printed
    assert "seek / camera: 5 to run, about 0:00:" in printed
    assert "MB of memory" in printed.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_a_dry_run_builds_each_cell_once(monkeypatch):
    built = []

    def counted(config, env):
        built.append(config.arm.name)
        return prepare(config, env)

    for module in ("studies.preflight", "training.timing"):
        monkeypatch.setattr(f"visenc.experiments.{module}.prepare", counted)
    assert main(["compare", "--dry-run", *STUDY, "arm=rays,blind"]) == 0
    assert built == ["rays", "blind"]


def test_a_dry_run_describes_a_student_with_the_teacher_that_is_still_to_be_trained(capsys):

    assert main(["compare", "--dry-run", *STUDY, "arm=camera_distilled"]) == 0
    assert "is helped by" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("launcher", "device", "execution"), [("slurm", "cuda", "cuda_graphs"), ("cluster", "auto", "auto")]
)
def test_the_check_for_a_cluster_names_only_what_the_jobs_will_use(
    launcher, device, execution, monkeypatch, capsys
):
    monkeypatch.setattr("visenc.experiments.studies.run_study.launch", lambda *_: sys.exit())
    chosen = [f"hydra/launcher={launcher}", f"device={device}", f"execution={execution}"]
    with pytest.raises(SystemExit):
        visenc.compare([*STUDY, "arm=rays", *chosen])
    printed = capsys.readouterr().out
    assert "through RayMLP" in printed
    assert f"256 steps on the cluster, with device={device} and execution={execution}" in printed
    assert not re.search("cpu|runs through", printed)


def test_repeating_adds_only_what_is_missing_and_a_change_is_refused():
    visenc.compare([*STUDY, "arm=rays,camera", "study.seeds=1"], quiet=True)
    before = stamps()
    visenc.compare([*STUDY, "arm=rays,camera", "study.seeds=2", "encoder=simple,resnet"], quiet=True)
    assert (len(stamps()), stamps().items() >= before.items()) == (6, True)
    assert sorted(set(visenc.load_study("study").contender)) == [
        "camera encoder=resnet",
        "camera encoder=simple",
        "rays",
    ]
    before = stamps()
    with pytest.raises(VisencError, match=r"trainer.beta: 0.01 there, 0.5 now"):
        visenc.compare([*STUDY, "trainer.beta=0.5"])
    assert stamps() == before


def test_a_multirun_is_a_study_and_a_swept_task_setting_splits_the_comparison(capsys):
    assert main(["train", "-m", *STUDY, "arm=rays,blind", "env.task.bad=1,2"]) == 0
    assert "seek env.task.bad=2: final policies" in capsys.readouterr().out
    summary = pd.read_csv("study/summary.csv")
    assert summary[summary.seeds > 0].groupby("task").size().tolist() == [2, 2]
    assert main(["report", "study"]) == 0


def test_tuning_gives_every_arm_the_same_trials_and_reruns_the_winner_on_fresh_seeds():
    tuning = ["study.tuning.trials=3", "study.tuning.space=['trainer.learning_rate=1e-5,1e-2,1e30']"]
    visenc.compare([*STUDY, *tuning, "arm=rays,blind", "study.seeds=1", "eval.episodes=64"], quiet=True)
    assert visenc.load_study("study").seed.tolist() == [0, 0]
    for arm in ("rays", "blind"):
        trials = find_runs(Path("study/_tuning/seek", arm))
        assert {(t.config().eval.split, t.config().seed) for t in trials} == {("validation", 2**30)}
        scores = {
            t.config().trainer.learning_rate: (t.result()["eval"] or {}).get("return_mean", -9)
            for t in trials
        }
        final = RunFolder(f"study/seek/{arm}/seed0").config()
        assert (len(scores), scores[1e30], final.eval.split) == (3, -9, "test")
        assert scores[final.trainer.learning_rate] == max(scores.values())


def test_threads_and_gpus_are_divided_among_jobs():
    shares = [share_machine(composed(), slot, jobs=4, cores=16, gpus=2) for slot in range(4)]
    assert [(c.threads, c.device) for c in shares] == [(4, "cuda:0"), (4, "cuda:1")] * 2
    own = share_machine(composed("threads=3", "device=cpu"), 1, jobs=4, cores=2, gpus=2)
    assert (own.threads, own.device) == (3, "cpu")


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_two_failures_and_a_kill_leave_no_trace_after_one_repeat(capsys):
    Path("faulty.py").write_text(FAULTY)
    Path("faults").mkdir()
    for run, kind in {"0.01-seed0": "raise", "0.02-seed1": "raise", "0.01-seed2": "kill"}.items():
        Path(f"faults/rays,trainer.beta={run}").write_text(kind)
    sweep = [
        *STUDY,
        "arm=rays,blind",
        "trainer.beta=0.01,0.02",
        "study.seeds=3",
        "checkpoint.every_seconds=0",
    ]
    faulty = ["compare", *sweep, "ray_encoder._target_=faulty.Faulty", "hydra/launcher=parallel"]
    first = command(*faulty, "hydra.launcher.n_jobs=2")
    assert first.returncode == 1, first.stderr
    assert first.stderr.count("failed: planted fault") == 2
    assert (
        "RuntimeError: planted fault" in Path("study/seek/rays,trainer.beta=0.01/seed0/run.log").read_text()
    )
    assert main(["status", "study"]) == 0
    status = capsys.readouterr().out
    assert "2 failed" in status
    assert "trainer.beta=0.01 / seed 2: it stopped without saving" in status
    runs = visenc.load_study("study")
    finished = {
        path: stamp
        for path, stamp in stamps().items()
        if path in set(runs[runs.status == "finished"].run_dir)
    }
    assert len(finished) >= 7  # the kill may take the other worker's run with it

    assert command(*faulty, "hydra.launcher.n_jobs=2").returncode == 0
    assert stamps().items() >= finished.items()
    visenc.compare([*sweep, "study_dir=calm"], quiet=True)
    disturbed, calm = (pd.read_csv(f"{name}/summary.csv")[SCORES] for name in ("study", "calm"))
    pd.testing.assert_frame_equal(disturbed, calm, check_exact=True)
    assert calm.seeds.sum() == 12


def test_a_job_that_fails_before_its_run_begins_is_recorded(monkeypatch):
    monkeypatch.setattr("visenc.experiments.training.session.prepare", lambda *_: 1 / 0)
    with pytest.raises(VisencError, match=r"seek / rays / seed 0: failed\. ZeroDivisionError"):
        visenc.compare([*STUDY, "arm=rays", "seed=0"], quiet=True)
    assert "ZeroDivisionError" in Path("study/seek/rays/seed0/run.log").read_text()


def test_submitit_runs_a_study_in_local_mode():
    done = command("compare", *STUDY, "arm=rays", "seed=0", "hydra/launcher=submitit_local")
    assert done.returncode == 0, done.stderr
    assert list(Path("study/.launcher").rglob("*_log.out"))
    assert json.loads(Path("study/seek/rays/seed0/result.json").read_text())["status"] == "finished"


def test_ray_runs_a_study_on_a_local_instance(tmp_path):
    # Ray would otherwise probe a public address to find its own, and send usage statistics. Even with those
    # off, it asks the clouds' metadata services where it runs, unless it finds this file at home.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    private = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_memory_monitor_refresh_ms": "0",
    }
    local = ["address=local", "include_dashboard=false", "num_cpus=2", "object_store_memory=100000000"]
    overrides = ["hydra/launcher=cluster", *(f"++hydra.launcher.ray.init.{setting}" for setting in local)]
    done = command("compare", *STUDY, "arm=rays", "seed=0", *overrides, HOME=str(tmp_path), **private)
    assert done.returncode == 0, done.stderr
    assert "(_run_job pid=" in done.stdout + done.stderr
    assert json.loads(Path("study/seek/rays/seed0/result.json").read_text())["status"] == "finished"


@pytest.mark.parametrize(("preset", "launcher"), [("slurm", "SlurmLauncher"), ("cluster", "RayLauncher")])
def test_cluster_presets_compose(preset, launcher):
    assert Composer().load([f"hydra/launcher={preset}"]).hydra.launcher._target_.endswith(launcher)
