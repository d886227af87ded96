"""Every command that moorage supports, given by the real Nomad CLI."""

import pytest

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from tests.moorage.helpers import job_text, service
from tests.support.programs import require


@pytest.fixture(scope="module")
def cluster():
    require("nomad")
    with LiveCluster(servers=1, nodes=2) as cluster:
        yield cluster


@pytest.fixture
def nomad(cluster, dead_address):
    def run(*args, code=0):
        done = cluster.cli(*args, program=require("nomad"))
        assert done.returncode == code and "panic" not in done.stderr, (args, done.stdout, done.stderr)
        return done.stdout

    return run


def test_jobs_deployments_and_evaluations(cluster, nomad, job_file):
    def version(seconds):
        return job_file(script=f"exec sleep {seconds}", update="canary = 1", group=service("web"))

    def healthy_canary(number):
        latest = cluster.api.get("/v1/job/web/deployment")
        return (
            latest["JobVersion"] == number and latest["TaskGroups"]["g"]["HealthyAllocs"] and latest["ID"][:8]
        )

    assert "successful" in nomad("job", "validate", version(3600))
    assert "1 create" in nomad("job", "plan", version(3600), code=1)
    assert "Deployment completed successfully" in nomad("job", "run", version(3600))
    alloc = cluster.wait_running("web")[0]
    for args in (("job", "status"), ("job", "allocs"), ("status",), ("service", "info")):
        assert alloc["ID"][:8] in nomad(*args, "web")
    assert "running" in nomad("job", "status")
    assert "blue" in nomad("service", "list")
    assert "raw_exec" in nomad("job", "inspect", "web")
    assert 'job "web"' in nomad("job", "inspect", "-hcl", "web")
    assert "job-register" in nomad("eval", "list")
    assert "job-register" in nomad("eval", "status", alloc["EvalID"][:8])
    assert "eval ID" in nomad("job", "eval", "-detach", "web")

    assert "1 canary" in nomad("job", "plan", version(3601), code=1)
    nomad("job", "run", "-detach", version(3601))
    deployment = until("a healthy canary", lambda: healthy_canary(1))
    assert "promotion" in nomad("deployment", "status", deployment)
    assert "paused" in nomad("deployment", "pause", deployment)
    assert "resumed" in nomad("deployment", "resume", "-detach", deployment)
    assert "successful" in nomad("deployment", "promote", deployment)
    assert deployment in nomad("deployment", "list") and deployment in nomad("job", "deployments", "web")
    assert "3601" in nomad("job", "history", "-p", "web")

    nomad("job", "revert", "-detach", "web", 0)
    until("a healthy canary", lambda: healthy_canary(2))
    assert "successful" in nomad("job", "promote", "web")
    nomad("job", "run", "-detach", version(3602))
    assert "failed" in nomad("deployment", "fail", "-detach", until("a canary", lambda: healthy_canary(3)))
    assert "Evaluation ID" in nomad("job", "scale", "-detach", "web", 0)
    nomad("job", "stop", "-detach", "web")
    nomad("job", "start", "-detach", "web")
    assert not cluster.api.get("/v1/job/web")["Stop"]
    nomad("job", "stop", "-purge", "-detach", "web")
    nomad("system", "gc")
    assert cluster.api.get("/v1/jobs", prefix="web") == []


def test_allocations(cluster, nomad):
    cluster.run_job(job_text("one", script="trap '' HUP; echo ahoy | tee local/word; exec sleep 3600"))
    alloc = cluster.wait_running("one")[0]["ID"][:8]
    assert "Started" in nomad("alloc", "status", "-stats", "-verbose", alloc)
    until("the logs", lambda: "ahoy" in nomad("alloc", "logs", alloc))
    assert "word" in nomad("alloc", "fs", alloc, "t/local")
    assert "ahoy" in nomad("alloc", "fs", alloc, "t/local/word")
    assert "Checks" in nomad("alloc", "checks", alloc)
    assert "inside" in nomad(
        "alloc", "exec", "-i=false", "-t=false", alloc, "sh", "-c", "echo inside; exit 3", code=3
    )
    nomad("alloc", "signal", "-s", "SIGHUP", alloc)
    nomad("alloc", "restart", alloc)
    until("a restart", lambda: cluster.allocs("one")[0]["TaskStates"]["t"]["Restarts"])
    cluster.wait_running("one")
    assert "successfully" in nomad("job", "restart", "-yes", "one")
    nomad("alloc", "stop", "-detach", alloc)
    assert cluster.wait_running("one")[0]["ID"][:8] != alloc


def test_variables(nomad):
    assert "ahoy" in nomad("var", "put", "nomad/jobs/shop", "word=ahoy")
    assert nomad("var", "get", "-item=word", "nomad/jobs/shop").strip() == "ahoy"
    assert "nomad/jobs/shop" in nomad("var", "list")
    nomad("var", "purge", "nomad/jobs/shop")
    nomad("var", "get", "nomad/jobs/shop", code=1)


def test_nodes_and_servers(cluster, nomad, tmp_path):
    node = cluster.node_row(cluster.nodes[0])["ID"]
    assert "server1" in nomad("server", "members")
    assert "leader" in nomad("operator", "raft", "list-peers")
    nomad("operator", "snapshot", "save", tmp_path / "state.snap")
    assert (tmp_path / "state.snap").stat().st_size
    assert "node2" in nomad("node", "status")
    assert "raw_exec" in nomad("node", "status", "-verbose", "-stats", node[:8])
    assert node in nomad("node", "status", "-self", f"-address={cluster.nodes[0].url}")
    nomad("node", "meta", "apply", "-node-id", node, "aisle=7")
    assert "aisle" in nomad("node", "meta", "read", "-node-id", node)
    assert "complete" in nomad("node", "drain", "-enable", "-yes", "-force", node)
    assert ": eligible" in nomad("node", "eligibility", "-enable", node)
