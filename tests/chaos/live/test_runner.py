"""Whole live runs, and the parts that only they have."""

import contextlib
import re
import signal
import socket
import subprocess
from types import SimpleNamespace
from xml.etree import ElementTree

import psutil
import pytest

from chaos.history import events as history
from chaos.history.events import End, ProcessEnded, ProcessStarted
from chaos.live import apart
from chaos.live.cluster import LiveCluster
from chaos.live.fixtures import require_toxiproxy
from chaos.live.link import Link
from chaos.live.member import MOORAGE
from chaos.live.nomad.program import find_nomad
from chaos.live.ports import Ports
from chaos.live.runner import run_live
from chaos.live.shaper import Shaper
from chaos.live.waiting import LiveError
from chaos.runner.cluster import Flow
from chaos.schedules import schedule
from chaos.schedules.adapt import check_runs_live, healed_at, with_own_job
from chaos.schedules.options import ScenarioError
from tests.moorage.helpers import NOWHERE, job_text
from tests.support.programs import require

# One of each kind of fault, around a user's own job and three of the workload's.
# The server must be elected again, so the fault counts however the timing falls.
ONE_CUT = """
cluster servers=1 nodes=1
0s run web
2s kill s1 for=500ms
3s heal
"""
OTHER_KERNEL = 'constraint {\n attribute = "${attr.kernel.name}"\n value = "plan9"\n}'
READS_A_VARIABLE = """template {
  data = "{{ with nomadVar \\"nomad/jobs/mine\\" }}WORD={{ .word }}{{ end }}"
  destination = "local/env"
  env = true
}
resources"""
SHORT = """
cluster servers=3 nodes=3
0s   run mine
0s   run fenced fence=3s linger=1h kill_timeout=1s
0s   run data disk=sticky
0s   run once type=batch run=200ms
2s   slice all for=1s
2s   latency nodes delay=20ms jitter=20ms for=1s
2s   throttle servers rate=500000 for=1s
3s   blackhole holder:fenced for=6s
3s   reset leader
4s   kill leader for=1s
5s   kill-supervisor holder:mine
6s   update mine
6s   update data
7s   power-cut n3 for=1s
8s   freeze n2 for=500ms
9s   heal
"""


def test_a_run_judges_real_processes_and_leaves_its_files(tmp_path):
    require_toxiproxy()
    (tmp_path / "short.scenario").write_text(SHORT)
    (tmp_path / "mine.hcl").write_text(job_text("mine", group='disconnect {\n lost_after = "1h"\n}'))
    command = [*MOORAGE, "chaos", "run", "short.scenario", "--seed=1", "--job", "mine.hcl", "--out", "out"]
    # The other runs are without TLS, ACLs and node identities.
    done = subprocess.run([*command, "-secure"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert any("API is at https://" in log.read_text() for log in (tmp_path / "out/logs").iterdir())

    events = history.load(tmp_path / "out/history.jsonl")
    started = {event.pid: event for event in events if isinstance(event, ProcessStarted)}
    endings = {(started[e.pid].name, e.how, e.code) for e in events if isinstance(e, ProcessEnded)}
    assert ("once.g1[0]", End.EXITED, 0) in endings
    assert ("fenced.g1[0]", End.STOPPED, 128 + signal.SIGKILL) in endings
    assert ("mine.g[0]", End.STOPPED) in {ending[:2] for ending in endings}
    assert any(isinstance(event, history.DiskOpened) for event in events)
    assert len({event.digest for event in events if isinstance(event, history.Replica)}) == 1
    assert sum(isinstance(event, history.Led) and event.leading for event in events) >= 2
    assert ElementTree.parse(tmp_path / "out/junit.xml").find("testsuite").get("failures") == "0"
    assert "Every invariant held" in (tmp_path / "out/report.html").read_text()
    assert subprocess.run([*MOORAGE, "chaos", "check", "out/history.jsonl"], cwd=tmp_path).returncode == 0


def test_a_batch_of_runs_has_one_verdict_and_a_report_for_each(tmp_path):
    require_toxiproxy()
    (scenario := tmp_path / "cut.scenario").write_text(ONE_CUT)
    command = [
        *MOORAGE,
        "chaos",
        "run",
        scenario,
        "-seed",
        "3",
        "-runs",
        "2",
        "-parallel=2",
        "-out",
        tmp_path,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines()[-1] == "2 passed, 0 failed, 0 inconclusive"
    assert len(ElementTree.parse(tmp_path / "junit.xml").findall("testsuite")) == 2
    assert len(list(tmp_path.glob("cut-*/report.html"))) == 2


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (job_text("mine", group=OTHER_KERNEL), 'can run group "g": ${attr.kernel.name} = plan9'),
        (job_text("mine").replace("/bin/sh", "/no/such"), 'job mine cannot start: task "t": Driver Failure'),
        (job_text("mine").replace("resources", READS_A_VARIABLE), "-put-var nomad/jobs/mine:KEY=VALUE"),
    ],
    ids=["attribute", "program", "variable"],
)
def test_what_a_users_job_lacks_is_said_at_once(tmp_path, text, reason):
    require_toxiproxy()
    (tmp_path / "one.scenario").write_text("cluster servers=1 nodes=1\n0s run web\n1h heal")
    (tmp_path / "mine.hcl").write_text(text)
    command = [*MOORAGE, "chaos", "run", "one.scenario", "-job=mine.hcl", "-out=out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert reason in done.stderr


def test_a_users_job_runs_on_both_moorage_and_nomad(tmp_path):
    require_toxiproxy()
    require("nomad")
    (tmp_path / "cut.scenario").write_text(ONE_CUT.replace("3s heal", "3s rebalance web\n3s heal"))
    seen = f"echo $WORD $(grep -cv -e ^Iface -e ^lo /proc/net/route) >> {tmp_path}/seen; exec sleep 3600"
    needs = NOWHERE + '\nnetwork {\n port "p" {}\n}' + '\nvolume "v" {\n type = "host"\n source = "certs"\n}'
    needs += '\ndisconnect {\n lost_after = "1h"\n}'
    (tmp_path / "mine.hcl").write_text(
        job_text("mine", seen, group=needs).replace("resources", READS_A_VARIABLE)
    )
    command = [*MOORAGE, "chaos", "run", "cut.scenario", "--against", "nomad", "-job=mine.hcl", "-out=out"]
    done = subprocess.run(
        [*command, "-put-var=nomad/jobs/mine:word=ahoy"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^ok +not judged +I13", done.stdout, re.MULTILINE)
    assert "the step `rebalance`" in done.stdout
    assert "moorage and Nomad 1." in (tmp_path / "out/report.html").read_text()
    assert len(ElementTree.parse(tmp_path / "out/junit.xml").findall("testsuite")) == 2
    for side in ("moorage", "nomad"):
        events = history.load(tmp_path / "out" / side / "history.jsonl")
        assert events[0].against.startswith("Nomad") == (side == "nomad")
        assert End.STOPPED in {event.how for event in events if isinstance(event, ProcessEnded)}
    lines = (tmp_path / "seen").read_text().splitlines()
    assert len(lines) >= 2 and set(lines) == {"ahoy 0"}


@pytest.mark.parametrize(
    ("prints", "reason"),
    [("Nomad v1.7.7", "v1.7, which has no `disconnect`"), ("Consul v1.20.0", "is not Nomad")],
)
def test_a_wrong_binary_is_refused(tmp_path, prints, reason):
    (program := tmp_path / "nomad").write_text(f"#!/bin/sh\necho {prints}\n")
    with pytest.raises(LiveError, match="is not a program"):
        find_nomad(str(program))
    program.chmod(0o755)
    with pytest.raises(LiveError, match=reason):
        find_nomad(str(program))


@pytest.mark.parametrize(
    ("interfaces", "pid"), [(("lo", "eth0"), 1), (("lo",), 4321)], ids=["online", "offline"]
)
def test_nomad_is_never_started_outside_the_seal(monkeypatch, interfaces, pid):
    monkeypatch.setattr(psutil, "net_if_stats", lambda: dict.fromkeys(interfaces, SimpleNamespace(isup=True)))
    monkeypatch.setattr(apart, "os", SimpleNamespace(getpid=lambda: pid))
    with pytest.raises(LiveError, match="leads nowhere"):
        run_live(schedule.find("reconnect"), 1, nomad="/bin/false")


def test_ctrl_c_leaves_no_process(tmp_path):
    require_toxiproxy()
    command = [*MOORAGE, "chaos", "run", "reconnect", "-out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        assert any("process started" in line for line in run.stdout)
        everything = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(signal.SIGINT)
        errors = run.communicate()[1]
    assert (run.returncode, errors.strip()) == (130, "")
    assert [process for process in everything if process.is_running()] == []


@pytest.mark.parametrize("dialer_first", [True, False])
def test_one_way_loss_holds_back_that_way_alone(dialer_first):
    require_toxiproxy()
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(contextlib.closing(LiveCluster(servers=0, nodes=0, proxied=True)))
        cluster.launch()
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        ports = stack.enter_context(contextlib.closing(Ports()))
        port = ports.reserve()
        cluster.links.add(Link("n", "s"), f"127.0.0.1:{port}", f"127.0.0.1:{listener.getsockname()[1]}")
        shaper, cut = Shaper(cluster.links), Flow(cut=True)
        shaper.set("n", "s", cut, Flow()) if dialer_first else shaper.set("s", "n", Flow(), cut)

        node = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        server = stack.enter_context(listener.accept()[0])
        node.sendall(b"lost")
        server.sendall(b"heard")
        assert node.recv(10) == b"heard"
        shaper.set("n", "s", Flow(), Flow())
        assert server.recv(10) == b""

        shaper.set("n", "s", Flow(refused=True), Flow(refused=True))
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))


def test_a_reset_reaches_both_ends_of_an_open_connection_and_spares_the_next():
    require_toxiproxy()
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(contextlib.closing(LiveCluster(servers=0, nodes=0, proxied=True)))
        cluster.launch()
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        port = stack.enter_context(contextlib.closing(Ports())).reserve()
        cluster.links.add(Link("n", "s"), f"127.0.0.1:{port}", f"127.0.0.1:{listener.getsockname()[1]}")
        cluster.links.close_with_resets(Link("n", "s"))
        for _ in range(2):
            node = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            server = stack.enter_context(listener.accept()[0])
            for sender, receiver in ((node, server), (server, node)):
                sender.sendall(b"heard")
                assert receiver.recv(10) == b"heard"
            Shaper(cluster.links).reset("n", "s")
            for end in (node, server):
                with pytest.raises(ConnectionResetError):
                    end.recv(10)


def test_a_users_job_takes_the_place_of_the_first():
    text = "0s run a\n0s run b\n1s blackhole holder:a,holder:b\n2s kill-task a\n9s stop a\n10s heal"
    adapted = with_own_job(healed_at(schedule.parse(text, "x"), 5), {"ID": "mine", "TaskGroups": []})
    assert [step.target for step in adapted.steps] == ["mine", "b", "holder:mine,holder:b", "mine"]
    assert (adapted.duration_s, list(adapted.own_jobs)) == (5, ["mine"])


def test_a_fault_that_only_the_simulator_has_is_refused_by_name():
    with pytest.raises(ScenarioError, match="step-clock"):
        check_runs_live(schedule.parse("1s step-clock n1\n2s heal", "x"))


def test_a_setting_that_only_the_simulator_has_is_refused_by_name():
    with pytest.raises(ScenarioError, match="`download` works only in the simulator"):
        check_runs_live(schedule.parse("1s run web download=2s\n2s heal", "x"))
