import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import visenc
from support import TINY
from unity_support import build, free_port, launched, survivors, unity_env, unity_run, walk
from visenc import VisencError
from visenc.experiments.cli.main import main
from visenc.experiments.envs.interface import Actions, fresh_arrays
from visenc.experiments.envs.unity.connection.process import VirtualDisplay, find_executable
from visenc.experiments.runs.folder import RunFolder

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the players here are shell scripts")


@pytest.fixture(autouse=True)
def _no_player_is_left(_in_a_folder_of_its_own):
    yield
    assert not survivors()


def listening():
    sockets = psutil.Process().net_connections("tcp")
    return {(at.laddr.ip.removeprefix("::ffff:"), at.laddr.port) for at in sockets if at.status == "LISTEN"}


def seeds_in_logs():
    return [
        seed for log in Path("logs").glob("*.log") for seed in set(re.findall(r"seed=(\d+)", log.read_text()))
    ]


def test_builds_are_found_as_people_name_them():
    path = Path(build(folder="my.app [1]/Linux build", name="Game.x86_64"))
    assert {find_executable(str(name)) for name in (path, path.with_suffix(""), path.parent)} == {path}
    with pytest.raises(VisencError, match=r"no Unity build at .*Gmae"):
        unity_env(path="Gmae")


def test_a_file_that_cannot_run_is_explained():
    Path(build()).chmod(0o644)
    with pytest.raises(VisencError, match=r"may not be executed.*chmod"):
        unity_env(path="Quiz")
    Path("Quiz.x86_64").write_bytes(b"MZ\0\0")
    Path("Quiz.x86_64").chmod(0o755)
    with pytest.raises(VisencError, match="built for this operating system"):
        unity_env(path="Quiz")


def test_a_player_that_exits_is_reported_at_once_with_its_log():
    with pytest.raises(VisencError, match=r"(?s)exit code 3 before it connected.*Player-\d+.log.*'exit': 3"):
        unity_env(path=build("--fault", "exit=3"), timeout_wait=10**6)
    assert len(launched()) == 1


def test_players_that_never_connect_or_never_decide_are_told_apart():
    with pytest.raises(VisencError, match=r"never connected within 0.5 s"):
        unity_env(path=build("--fault", "no-connect"), timeout_wait=0.5)
    for seconds in (1.5, 6, 30):  # a busy machine needs longer to launch it
        with pytest.raises(VisencError) as raised:
            unity_env(path=build("--fault", "no-decide"), timeout_wait=seconds)
        if "never connected" not in str(raised.value):
            break
    raised.match(r"(?s)no agent asked for a decision.*Decision Requester.*no-decide")


def test_an_editor_that_never_plays_and_a_port_that_is_taken():
    with pytest.raises(VisencError, match=r"did not enter Play mode within 0.2 s"):
        unity_env(port=free_port(), timeout_wait=0.2)
    with socket.create_server(("127.0.0.1", 0)) as held:
        port = held.getsockname()[1]
        with pytest.raises(VisencError, match=f"Cannot listen on 127.0.0.1:{port}"):
            unity_env(port=port, timeout_wait=0.2)
        with unity_env(path=build(), port=port) as env:
            assert len(walk(env, 1)[1].agents) == 4
        assert ("127.0.0.1", port) in listening()


def test_parallel_runs_listen_on_free_loopback_ports_and_release_them():
    before, path = listening(), build()
    unity_run()  # Hydra composes on one thread only
    with ThreadPoolExecutor(4) as pool:
        envs = list(
            pool.map(
                lambda case: unity_env(*case, path=path), [("train", 0)] * 2 + [("train", 1), ("test", 0)]
            )
        )
    opened = listening() - before
    firsts = [walk(env, 0)[0].observations["RayPerceptionSensor"].tolist() for env in envs]
    for env in envs:
        env.close()
    assert [host for host, _ in opened] == ["127.0.0.1"] * 4
    assert listening() == before
    assert firsts[0] == firsts[1]
    assert sorted(Counter(seeds_in_logs()).values()) == [1, 1, 2]


def test_a_stalled_player_does_not_hold_up_the_other():
    with unity_env(path=build(), num_players=2) as env:
        sink = fresh_arrays([])
        timestep = env.reset(sink)
        assert (env.num_agents, timestep.agents.tolist()) == (8, list(range(8)))
        assert len(set(seeds_in_logs())) == 2
        os.kill(launched()[0], signal.SIGSTOP)
        heard = Counter()
        for _ in range(50):
            timestep = env.step(Actions.zeros(len(timestep.agents), env.spec.actions), sink)
            heard.update(timestep.agents.tolist())
        os.kill(launched()[0], signal.SIGCONT)
        assert sorted(heard.values())[-4:] == [50] * 4
        assert sum(heard.values()) <= 204
        assert env.reset(sink).agents.tolist() == list(range(8))


@pytest.mark.parametrize(("fault", "cause"), [("crash", "exit code 134"), ("hang", "hung")])
def test_a_failed_player_is_replaced_and_its_episodes_are_lost(fault, cause):
    with unity_env(path=build("--fault", f"{fault}=3")) as env:
        timesteps = walk(env, 2, sensors=[])
        if fault == "hang":  # impatient with this player only, since its successor needs time to load
            env.game._fleet.players[0].config = unity_run(path="Quiz", timeout_wait=0.3).env
        timesteps.append(env.step(Actions.zeros(4, env.spec.actions), fresh_arrays([])))
        stats = env.take_stats()
    assert [timestep.lost is None for timestep in timesteps] == [True, True, True, False]
    assert sorted(timesteps[3].lost) == sorted(timesteps[3].agents) == [0, 1, 2, 3]
    assert cause in stats.warnings[0]
    assert (len(set(seeds_in_logs())), stats.metrics["player_restarts"]) == (2, 1)


def test_a_player_that_keeps_quitting_leaves_the_run_unfinished_and_resumable():
    path = build("--fault", "quit=20")
    with pytest.raises(VisencError, match=r"(?s)exit code 0.*No restart is left.*Quitting"):
        visenc.train(unity_run(path=path, max_restarts=1), quiet=True)
    result = RunFolder("run").result()
    assert (result["status"], result["steps"], result["eval"], len(launched())) == ("failed", 128, None, 2)
    result = visenc.train(unity_run(path=path, max_restarts=2), quiet=True)
    assert (result["status"], result["steps"]) == ("finished", 256)


def test_each_arm_of_a_study_may_have_its_own_build():
    builds = {arm: build(name=f"{arm}.x86_64") for arm in ("camera", "rays")}
    overrides = [f"+study.per_arm.{arm}=['env.path={path}']" for arm, path in builds.items()]
    overrides += ["study.arms=[camera,rays]", "study.seeds=1", "study_dir=study", "clip=false"]
    assert main(["compare", *TINY, "env=unity", "env.virtual_display=false", *overrides]) == 0
    for arm, path in builds.items():
        run = RunFolder(f"study/unity/{arm}/seed0")
        assert (run.config().env.path, run.result()["status"], run.result()["steps"]) == (
            path,
            "finished",
            256,
        )


def test_scoring_takes_one_player_however_many_trained():
    with unity_env("test", path=build(), num_players=3) as env:
        assert (env.num_agents, len(launched())) == (4, 1)


def test_a_run_is_scored_again_at_another_time_scale(capsys):
    visenc.train(unity_run("arm=rays", path=build()), quiet=True)
    main(["evaluate", "run", "env.time_scale=1", "env.log_dir=again", "--trust"])
    assert "Over 4 episodes" in capsys.readouterr().out
    assert "'time_scale': 1.0" in next(Path("again").glob("*.log")).read_text()


def test_ctrl_c_saves_and_leaves_no_player():
    overrides = [
        *TINY,
        "env=unity",
        f"env.path={build()}",
        "env.num_players=2",
        "budget.steps=10000000",
        "run_dir=run",
    ]
    # Tests that run as a background job inherit an ignored SIGINT, which a terminal's programs do not.
    start = "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    start += "runpy.run_module('visenc', run_name='__main__')"
    command = [sys.executable, "-c", start, "train", *overrides]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as trainer:
        metrics = RunFolder("run").metrics_file
        while trainer.poll() is None and not (metrics.exists() and len(RunFolder("run").metrics()) > 1):
            time.sleep(0.05)
        children = psutil.Process(trainer.pid).children(recursive=True)
        os.killpg(trainer.pid, signal.SIGINT)
        try:
            errors = trainer.communicate(timeout=120)[1]
        finally:
            trainer.kill()
    assert (trainer.returncode, "Traceback" in errors) == (130, False)
    result = RunFolder("run").result()
    assert (result["status"], result["steps"] >= 64) == ("interrupted", True)
    assert len(children) >= 2
    assert not [child for child in children if child.is_running()]


@pytest.mark.skipif(not shutil.which("Xvfb"), reason="Xvfb is not installed")
def test_a_headless_machine_gets_a_virtual_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    with unity_env(path=build(), virtual_display=True):
        (display,) = [child for child in psutil.Process().children(recursive=True) if child.name() == "Xvfb"]
        assert re.search(r"on display :\d+,", next(Path("logs").glob("*.log")).read_text())
    assert not display.is_running()


def test_an_xvfb_that_fails_is_explained(monkeypatch):
    Path("Xvfb").write_text("#!/bin/sh\nexit 1")
    Path("Xvfb").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    with pytest.raises(VisencError, match="Xvfb did not start"):
        VirtualDisplay(84, 84)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.num_players=2", "need a build"),
        ("env.others=zeros", "say with env.behavior"),
        ("env.time_scale=0.5", "greater than or equal to 1"),
        ("+env.parameters.mass={sampler_type:uniform,min_value:2,max_value:1}", "minimum is above"),
        ("+env.parameters.mass={sampler_type:uniform,mean:2}", "a uniform sampler has no 'mean'"),
        ("+env.sensors.Eyes.per_direction=3", "needs both per_direction and tags"),
        ("env.sensors.Eyes.kind=rays", r"write \+env.sensors"),
    ],
)
def test_settings_that_cannot_work_are_refused(override, message):
    with pytest.raises(VisencError, match=message):
        visenc.compose(["env=unity", override])


def test_arguments_may_be_one_string_and_ports_may_change_on_resume():
    assert unity_run(path="Game", args=r'-a "b c" C:\d').env.args == ("-a", "b c", r"C:\d")
    moved = unity_run(path="Game", port=6000, num_players=3, time_scale=1)
    assert (
        moved.fingerprint() == unity_run(path="Game").fingerprint() != unity_run(path="Other").fingerprint()
    )
