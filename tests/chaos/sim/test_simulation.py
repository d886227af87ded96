import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

import psutil
import pytest

from chaos.checkers.judge import Outcome
from chaos.live.waiting import until
from chaos.schedules.schedule import built_in, parse
from chaos.sim.batch import Experiment
from moorage.main import run
from rpc.server.leader import scheduling
from tests.chaos.mutants import MUTANTS

# What each scenario is there to show.
POINTS = {
    "canary-waits-for-room": "canary went unknown",
    "failed-goes-terminal": "failed allocation replaced",
    "fence": "task fenced",
    "fence-from-within": "task fenced",
    "full-disk": "disk pressure reported",
    "leader-trouble": "leader changed",
    "node-policy": "task fenced",
    "original-returns": "original won",
    "periodic": "period launched",
    "preemption": "copy preempted",
    "reboot-offline": "task restarted offline after a power cut",
    "short-lease": "leader changed",
    "update-after-return": "original won",
}
OWN_JOB = """
job "web" {
  group "app" {
    count = 2
    disconnect { lost_after = "1h" }
    network {
      port "http" {}
    }
    task "server" {
      driver = "docker"
      config { image = "nginx" }
    }
  }
}
"""


def simulate(text):
    return Experiment(parse(text, "test")).run(0).verdict


@pytest.mark.parametrize("seed", range(12))
def test_random_seeds_are_clean(seed):
    assert Experiment().run(seed).verdict.violations == []


@pytest.mark.parametrize("name", built_in())
def test_a_built_in_scenario_passes_and_makes_its_point(name):
    verdict = Experiment(built_in()[name]).run(0).verdict
    assert (verdict.violations, verdict.doubts) == ([], [])
    assert verdict.reached[POINTS.get(name, "allocation went unknown")]


def test_a_window_of_hours_closes_on_time():
    verdict = simulate("""
        cluster servers=1 nodes=2 heartbeat=60s grace=60s raft_multiplier=20
        0s run web lost_after=2h replace=false
        1m power-cut holder:web
        3h heal
    """)
    assert verdict.outcome is Outcome.PASS
    assert verdict.reached["window closed"] == 1


def test_a_seed_gives_one_history_whatever_the_hash_seed():
    def last_line(hash_seed):
        command = [sys.executable, "-m", "moorage", "chaos", "sim", "-seed", "3"]
        environ = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.run(
            command, env=environ, capture_output=True, text=True, check=True
        ).stdout.splitlines()[-1]

    assert last_line("1") == last_line("2") == f"seed 3: pass, digest {Experiment().run(3).digest}"


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("0s run web\n5s heal", "no fault bit"),
        ("0s run web cpu=9000\n1s kill n1\n9s heal", "no work succeeded"),
    ],
)
def test_a_run_that_tests_nothing_is_inconclusive(text, doubt):
    verdict = simulate(f"cluster servers=1 nodes=1\n{text}")
    assert verdict.outcome is Outcome.INCONCLUSIVE
    assert [found.partition(":")[0] for found in verdict.doubts] == [doubt]


def test_a_refused_step_is_named_and_a_job_that_never_got_in_proves_nothing():
    verdict = simulate("""
        cluster servers=1 nodes=1
        0s run web
        0s run till failover=fenced
        1s dispatch web
        2s kill-task web
        5s heal
    """)
    assert verdict.doubts == ["the job till was refused"]
    assert [each.split("`")[1] for each in verdict.refusals] == ["register till release 2", "dispatch web"]


def test_an_exception_that_an_agent_only_logs_fails_the_run(monkeypatch):
    monkeypatch.setattr(scheduling, "planner_for", lambda *_, **__: 1 / 0)
    trial = Experiment(built_in()["fence"]).run(0)
    assert trial.verdict.broken == ["Up"]
    assert "ZeroDivisionError" in trial.trace


def test_a_failure_is_explained_shrunk_and_judged_again_from_its_files(tmp_path, capsys, monkeypatch):
    MUTANTS["a_fenced_slot_is_refilled_without_waiting"].patch(monkeypatch)
    scenario, out = tmp_path / "mine.scenario", tmp_path / "out"
    scenario.write_text(
        "cluster servers=1 nodes=2\n0s run web fence=30s\n1s gc\n2s kill holder:web\n40s heal"
    )
    assert run(["chaos", "sim", str(scenario), "--seed", "5", "--out", str(out)]) == 1
    printed = capsys.readouterr().out
    assert "FAIL  I2" in printed
    assert f"moorage chaos sim {scenario} -seed 5 -verbose" in printed
    assert [step.verb for step in parse((out / "shrunk.scenario").read_text(), "x").steps] == ["run", "kill"]
    [failure] = ElementTree.parse(out / "junit.xml").iter("failure")
    assert "ran beside its successor" in failure.get("message")

    assert run(["chaos", "check", str(out / "history.jsonl")]) == 1
    assert capsys.readouterr().out.split()[-1] == printed.split()[-1]


def test_a_users_own_job_runs_under_many_seeds(tmp_path, capsys):
    (tmp_path / "web.hcl").write_text(OWN_JOB)
    assert run(["chaos", "sim", "-job", str(tmp_path / "web.hcl"), "-seed", "1", "-runs", "2"]) == 0
    assert "seeds 1 to 2: 2 passed, 0 failed" in capsys.readouterr().out


def test_an_own_job_that_always_exits_is_stopped_and_breaks_no_invariant(tmp_path, capsys):
    exiting = OWN_JOB.replace("driver", 'env { CHAOS_RUN_S = "1" }\ndriver')
    (tmp_path / "web.hcl").write_text(exiting)
    assert run(["chaos", "sim", "reconnect", "-job", str(tmp_path / "web.hcl"), "-seed", "1"]) == 2
    assert "was stopped, since its program keeps exiting" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"hello\n", "history.jsonl:1"),
        (b'{"event":"Began","format":2}\n', "it has format 2, and this release reads 1"),
    ],
)
def test_a_bad_history_is_refused(tmp_path, capsys, content, message):
    (tmp_path / "history.jsonl").write_bytes(content)
    assert run(["chaos", "check", str(tmp_path / "history.jsonl")]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_a_batch_that_is_interrupted_leaves_no_worker(blow):
    command = [sys.executable, "-m", "moorage", "chaos", "sim", "reconnect", "-runs", "10000"]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as batch:
        try:
            until("all its workers", lambda: len(batch.children()) >= len(os.sched_getaffinity(0)))
            workers = batch.children()
            batch.send_signal(blow)
            until("their end", lambda: not any(map(lives, [batch, *workers])))
        finally:
            if lives(batch):
                batch.kill()


def lives(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
