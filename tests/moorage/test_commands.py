"""Our commands against real agents. Each test has jobs of its own on one shared cluster."""

import os
import pty
import re
import subprocess
import termios

import pytest

from chaos.live.cluster import LiveCluster
from chaos.live.member import MOORAGE
from chaos.live.waiting import until
from tests.moorage.helpers import job_text, service


@pytest.fixture(scope="module")
def cluster():
    with LiveCluster(servers=1, nodes=2) as cluster:
        yield cluster


@pytest.fixture
def moorage(cluster, command, monkeypatch):
    """Runs a command that must succeed, and returns what it printed."""
    monkeypatch.setenv("MOORAGE_ADDR", cluster.servers[0].url)

    def succeed(*args):
        ran = command(*args)
        assert ran.code == 0, ran
        return ran.out

    return succeed


def start(cluster, name, **settings):
    cluster.run_job(job_text(name, **settings))
    return cluster.wait_running(name, settings.get("count", 1))[0]["ID"]


def test_a_rebalance_takes_a_copy_to_the_node_that_it_prefers(cluster, moorage, command, job_file):
    def prefer(node):
        wish = f'affinity {{\n attribute = "${{node.unique.name}}"\n value = "{node}"\n}}'
        return job_file("roam", group=wish + '\nmigrate {\n min_healthy_time = "100ms"\n}')

    first, second = (node["Name"] for node in cluster.api.get("/v1/nodes"))
    moorage("job", "run", prefer(first))
    assert moorage("job", "rebalance", "roam") == "Nothing to move\n"
    moorage("job", "run", prefer(second))
    assert re.search(
        rf"roam.g\[0\] +{first} +{second} +start first", moorage("job", "rebalance", "-dry-run", "roam")
    )
    assert len(cluster.api.get("/v1/job/roam/allocations")) == 1
    assert 'no task group "h"' in command("job", "rebalance", "-group", "h", "roam").err

    assert f"has left {first}" in moorage("job", "rebalance", "roam")
    assert cluster.wait_running("roam", 1)[0]["NodeName"] == second
    moorage("job", "stop", "-purge", "roam")


def test_plan_run_and_explain_name_the_node_that_a_system_job_skips(cluster, moorage, command, job_file):
    first, second = (node["Name"] for node in cluster.api.get("/v1/nodes"))
    only = f'constraint {{\n attribute = "${{node.unique.name}}"\n value = "{first}"\n}}'
    path, news = job_file("till", kind="system", group=only), f"skips {second}: the constraint"
    planned, ran = command("job", "plan", path), command("job", "run", "-detach", path)
    assert news in planned.out + planned.err and "All tasks" not in planned.out
    assert news in ran.out + ran.err and ran.code == 0
    assert news in moorage("job", "explain", "till")
    assert "copies belong to their nodes" in command("job", "rebalance", "till").err
    moorage("job", "stop", "-purge", "till")


def test_a_job_from_plan_to_purge(cluster, moorage, command, job_file):
    path = job_file("life", count=2, group=service("life"))
    planned = command("job", "plan", path)
    assert planned.code == 1 and '+ Task Group: "g" (2 create)' in planned.out
    assert "Deployment completed successfully" in moorage("job", "run", "-check-index", 0, path)
    assert "Enforcing job modify index" in command("job", "run", "-check-index=0", path).err
    assert command("job", "plan", path).code == 0
    alloc = cluster.wait_running("life", 2)[0]

    assert re.search(r"life +service +50 +running", moorage("job", "status"))
    assert re.search(
        rf"{alloc['ID'][:8]} +{alloc['NodeName']} +g +0 +run +running", moorage("job", "status", "lif")
    )
    assert "job-register" in moorage("job", "status", "-evals", "-verbose", "life")
    assert len(command("job", "status", "-json", "life").json()[0]["Allocations"]) == 2
    assert alloc["ID"] in moorage("job", "allocs", "-verbose", "life")
    template = '{{range .}}{{printf "%s " .ClientStatus}}{{end}}'
    assert moorage("job", "allocs", "-t", template, "life") == "running running \n"
    assert command("job", "allocs", "-t", "{{range", "life").code == 1
    assert command("job", "inspect", "life").json()["Job"]["ID"] == "life"
    assert moorage("job", "inspect", "-hcl", "life").strip() == path.read_text()
    assert "Placed Allocations" in moorage("eval", "status", alloc["EvalID"][:7])
    assert alloc["EvalID"][:8] in moorage("eval", "list", "-job", "life")
    assert re.search(r"life +\[blue\]", moorage("service", "list"))
    assert alloc["ID"][:8] in moorage("service", "info", "life")
    assert alloc["ID"][:8] in moorage("job", "explain", "life")
    assert alloc["NodeName"] in moorage("alloc", "explain", alloc["ID"][:8])
    assert "complete" in moorage("job", "eval", "life")

    moorage("job", "stop", "life")
    assert not cluster.tasks("life")
    moorage("job", "start", "life")
    cluster.wait_running("life", 2)
    moorage("job", "stop", "-purge", "life")
    moorage("system", "gc")
    assert 'No job(s) with prefix or ID "life" found' in command("job", "status", "life").err


def test_a_canary_is_steered_and_the_job_reverted(cluster, moorage, command, job_file):
    moorage("job", "run", job_file("roll", update="canary = 1"))
    moorage("job", "run", "-detach", job_file("roll", update="canary = 1", script="exec sleep 3601"))

    def healthy_canary():
        latest = cluster.api.get("/v1/job/roll/deployment")
        return latest["JobVersion"] == 1 and latest["TaskGroups"]["g"]["HealthyAllocs"] and latest["ID"][:8]

    deployment = until("a healthy canary", healthy_canary)
    assert "requires manual promotion" in moorage("deployment", "status", deployment)
    moorage("deployment", "pause", deployment)
    assert re.search(f"{deployment} +roll +1 +paused", moorage("deployment", "list"))
    moorage("deployment", "resume", "-detach", deployment)
    assert "successful" in moorage("job", "promote", "roll")
    assert '=> "exec sleep 3601"' in moorage("job", "history", "-p", "roll")
    assert "successful" in moorage("job", "scale", "roll", 2)
    cluster.wait_running("roll", 2)
    assert "it has 0, 1, 2" in command("job", "history", "-version=9", "roll").err

    moorage("job", "revert", "-detach", "roll", 0)
    latest = until(
        "a rollout", lambda: (d := cluster.api.get("/v1/job/roll/deployment"))["JobVersion"] == 3 and d
    )
    moorage("deployment", "fail", latest["ID"])
    assert command("deployment", "status", "-monitor", latest["ID"]).code == 1
    assert "failed" in moorage("job", "deployments", "-latest", "roll")


def test_a_failed_rollout_is_followed_through_its_revert_and_exits_1(moorage, command, job_file):
    settings = {
        "update": 'auto_revert = true\n progress_deadline = "0"',
        "group": 'restart {\n attempts = 0\n mode = "fail"\n}',
    }
    moorage("job", "run", job_file("back", **settings))
    ran = command("job", "run", job_file("back", script="exit 1", **settings))
    assert ran.code == 1
    assert re.search(
        "rolling back to job version 0.*Job Version = 2\nStatus += successful", ran.out, re.DOTALL
    )


def test_what_cannot_be_placed_says_why_and_exits_2(moorage, command, job_file):
    nowhere = 'constraint {\n attribute = "${meta.rack}"\n value = "none"\n}'
    ran = command("job", "run", job_file("unplaced", kind="batch", group=nowhere))
    assert ran.code == 2 and "2 nodes excluded by filter" in ran.out
    assert "Placement Failure" in moorage("job", "status", "unplaced")


def test_an_ambiguous_prefix_changes_nothing(cluster, moorage, command):
    for name in ("twin-a", "twin-b"):
        cluster.run_job(job_text(name, count=0))
    assert "twin-a, twin-b" in command("job", "stop", "-yes", "twin").err
    assert "No job(s)" in command("job", "stop", "-yes", "").err
    assert not any(job["Stop"] for job in cluster.api.get("/v1/jobs", prefix="twin"))


def test_a_stop_by_prefix_asks_first(cluster):
    cluster.run_job(job_text("asked", count=0))
    assert cluster.cli("job", "stop", "aske", stdin="n\n").returncode == 1
    assert not cluster.api.get("/v1/job/asked")["Stop"]
    assert cluster.cli("job", "stop", "aske", stdin="y\n").returncode == 0
    assert cluster.api.get("/v1/job/asked")["Stop"]


def test_logs_and_files(cluster, moorage, command):
    alloc = start(cluster, "files", script="seq 9000 | tee local/n; echo oops >&2; exec sleep 3600")
    until("the logs", lambda: moorage("alloc", "logs", "-stderr", alloc) == "oops\n")
    whole = "".join(f"{n}\n" for n in range(1, 9001))
    until("all of them", lambda: moorage("alloc", "logs", "-job", "files") == whole)
    for source in (("logs", alloc, "t"), ("fs", alloc, "t/local/n")):
        assert moorage("alloc", *source) == whole
        assert moorage("alloc", *source, "-tail", "-n", 2) == "8999\n9000\n"
        assert moorage("alloc", *source, "-tail", "-n", 8000).split()[0] == "1001"
        assert moorage("alloc", *source, "-tail", "-n", 10**6) == whole
        assert moorage("alloc", *source, "-tail", "-n", 0) == ""
        assert moorage("alloc", *source, "-tail", "-c", 3) == "00\n"
    assert re.search(r"drwx.* alloc/", moorage("alloc", "fs", alloc))
    assert str(len(whole)) in moorage("alloc", "fs", "-stat", "-H", alloc, "t/local/n")
    assert 'has no task "x": t' in command("alloc", "logs", alloc, "x").err


def test_following_logs_gives_both_streams_as_they_come(cluster, moorage):
    alloc = start(
        cluster, "follow", script="trap 'echo out; echo err >&2' HUP; echo up; while sleep .1; do :; done"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*MOORAGE, "alloc", "logs", "-f", alloc], text=True, **pipes) as follower:
        try:
            assert follower.stdout.readline() == "up\n"
            moorage("alloc", "signal", "-s", "SIGHUP", alloc)
            assert (follower.stdout.readline(), follower.stderr.readline()) == ("out\n", "err\n")
        finally:
            follower.kill()


def test_exec_passes_streams_and_the_exit_code(cluster):
    alloc = start(cluster, "pipes")
    done = cluster.cli(
        "alloc", "exec", alloc, "sh", "-c", "wc -c; echo $NOMAD_JOB_ID >&2; exit 7", stdin="x" * 10**6
    )
    assert (done.returncode, done.stdout.strip(), done.stderr) == (7, "1000000", "pipes\n")
    assert cluster.cli("alloc", "exec", "-i=false", alloc, "cat", stdin="unread").stdout == ""
    unread = cluster.cli("alloc", "exec", alloc, "sh", "-c", "exit 7", stdin="x" * 3 * 10**6)
    assert (unread.returncode, unread.stderr) == (7, "")
    missing = cluster.cli("alloc", "exec", alloc, "/no/such/program")
    assert missing.returncode != 0 and "/no/such/program" in missing.stderr


def test_exec_at_a_terminal_gives_the_task_one_and_restores_ours(cluster, moorage):
    alloc = start(cluster, "terminal")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (31, 97))
    before, seen = termios.tcgetattr(theirs), b""
    script = "echo ready; read line; stty size; read line"
    with subprocess.Popen(
        [*MOORAGE, "alloc", "exec", alloc, "sh", "-c", script], stdin=theirs, stdout=theirs
    ) as client:
        for awaited, answer in ((b"ready", b"\r"), (b"31 97", b"~.")):
            while awaited not in seen:
                seen += os.read(ours, 1000)
            os.write(ours, answer)
    assert client.returncode == 1 and termios.tcgetattr(theirs) == before
    os.close(ours), os.close(theirs)


def test_restarts_and_replacements(cluster, moorage):
    alloc = start(cluster, "again")
    assert re.search(
        r'Task "t" is "running".*Started', moorage("alloc", "status", "-stats", alloc[:8]), re.DOTALL
    )
    assert "Status of 0" in moorage("alloc", "checks", alloc)
    for args in (("alloc", "restart", alloc), ("job", "restart", "-batch-size=50%", "again")):
        before = until("a process", lambda: cluster.tasks("again"))[0].pid
        moorage(*args)
        until("another", lambda old=before: [task for task in cluster.tasks("again") if task.pid != old])
        assert cluster.wait_running("again")[0]["ID"] == alloc
    moorage("alloc", "stop", alloc)
    second = cluster.wait_running("again")[0]["ID"]
    assert f"Replacement Alloc ID = {second[:8]}" in moorage("alloc", "status", "-short", alloc)
    moorage("job", "restart", "-reschedule", "again")
    assert cluster.wait_running("again")[0]["ID"] not in (alloc, second)


def test_a_job_restarts_a_batch_at_a_time_and_its_stop_can_be_hurried(cluster, moorage):
    def run(name, delay_s, count):
        task = {"Name": "t", "Driver": "raw_exec", "Config": {"command": "sleep", "args": ["600"]}}
        group = {"Name": "g", "Count": count, "ShutdownDelay": int(delay_s * 1e9), "Tasks": [task]}
        cluster.api.put("/v1/jobs", {"Job": {"ID": name, "TaskGroups": [group]}})
        cluster.wait_running(name, count)

    run("batches", 0.3, 2)
    moorage("job", "restart", "batches")
    states = [alloc["TaskStates"]["t"] for alloc in cluster.api.get("/v1/job/batches/allocations")]
    times = [{event["Type"]: event["Time"] for event in state["Events"]} for state in states]
    first, second = sorted(times, key=lambda each: each["Restart Signaled"])
    assert first["Restart Signaled"] < first["Started"] < second["Restart Signaled"] < second["Started"]
    moorage("job", "stop", "-detach", "batches")

    run("hurried", 600, 1)
    moorage("job", "stop", "-detach", "hurried")
    until("its delay", lambda: "shutdown_delay" in str(cluster.api.get("/v1/job/hurried/allocations")))
    moorage("job", "stop", "-detach", "-no-shutdown-delay", "hurried")
    until("its end", lambda: not cluster.tasks("hurried"))


def test_nodes_and_servers(cluster, moorage, command):
    node = cluster.nodes[0]
    assert re.search(r"server1\S* +127.0.0.1 +\d+ +alive +true", moorage("server", "members"))
    assert re.search(r"node1 +<none> +[\d.]+ +false +eligible +ready", moorage("node", "status", "-allocs"))
    assert "kernel.name" in moorage("node", "status", "-verbose", "-stats", "node1")
    assert "connected to" in moorage("node", "status", "-self", "-address", node.url)
    assert "is not a node" in command("node", "status", "-self").err
    first = command("node", "status", "-quiet", "-per-page=1")
    rest = moorage("node", "status", "-quiet", "-page-token", first.err.split()[-1])
    assert (first.out + rest).split() == moorage("node", "status", "-quiet").split()
    moorage("node", "meta", "apply", "-node-id", "node1", "aisle=7")
    assert re.search("Dynamic Meta\naisle = 7", moorage("node", "meta", "read", "-address", node.url))


def test_a_drain_is_followed_until_the_node_is_empty(cluster, moorage):
    start(cluster, "moved", group='migrate {\n min_healthy_time = "100ms"\n}')
    node = cluster[cluster.tasks("moved")[0].node]
    assert "Drain complete" in moorage("node", "drain", "-enable", "-force", node.name)
    assert not node.tasks()
    assert cluster.node_row(node)["SchedulingEligibility"] == "ineligible"
    moorage("node", "eligibility", "-enable", node.name)
    assert cluster.node_row(node)["SchedulingEligibility"] == "eligible"
