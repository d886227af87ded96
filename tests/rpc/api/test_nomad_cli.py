"""Every supported command of the real Nomad CLI, against moorage."""

import pytest

from chaos.live.waiting import until
from tests.rpc.api.jobs import QUICK, SERVICE, deploy, source, wait_deployed
from tests.support.programs import require

CANARY = QUICK.replace("{", "{\n canary = 1\n auto_revert = true")


@pytest.fixture
def nomad(small_cluster):
    program = require("nomad")

    def run(command, *, stdin="", code=0):
        done = small_cluster.cli(*command.split(), stdin=stdin, program=program)
        output = done.stdout + done.stderr
        assert done.returncode == code and "panic" not in output, f"nomad {command}:\n{output}"
        return output

    return run


def test_the_cluster(nomad):
    assert "server1.global" in nomad("server members")
    assert "Leader" in nomad("agent-info")
    assert "default" in nomad("namespace list")
    assert "node1" in nomad("node pool nodes default")
    assert nomad("system gc") == nomad("system reconcile summaries") == ""


def test_a_job_s_life(nomad, small_cluster):
    first, second = source("life", group=QUICK + SERVICE), source("life", group=QUICK + SERVICE, cpu=30)
    assert "successful" in nomad("job validate -", stdin=first)
    assert "1 create" in nomad("job plan -", stdin=first, code=1)
    assert "successful" in nomad("job run -check-index 0 -", stdin=first)
    assert "job already exists" in nomad("job run -check-index 0 -", stdin=first, code=1)
    assert '"20" => "30"' in nomad("job plan -", stdin=second, code=1)
    alloc = small_cluster.allocs("life")[0]
    short = alloc["ID"][:8]
    for command in ("job status life", "job allocs life", "service info web", f"status {short}"):
        assert short in nomad(command)
    assert "running" in nomad("job status")
    assert "raw_exec" in nomad("job inspect life")
    assert nomad("job inspect -hcl life").strip() == first.strip()
    assert "job-register" in nomad("eval list -job life")
    assert "complete" in nomad(f"eval status {alloc['EvalID'][:8]}")
    assert "web" in nomad("service list")
    assert "finished" in nomad("job restart -on-error=fail life")
    assert "complete" in nomad("job eval life")
    nomad("job scale -detach life 2")
    wait_deployed(small_cluster.api, "life")
    assert '"1" => "2"' in nomad("job history -p life")
    nomad("job revert -detach life 0")
    nomad("job stop -detach life")
    nomad("job start -detach life")
    wait_deployed(small_cluster.api, "life")
    assert "complete" in nomad("job stop -purge life")
    assert "No job" in nomad("job status life", code=1)


def test_a_job_that_does_not_fit(nomad):
    assert 'Dimension "cpu" exhausted' in nomad("job plan -", stdin=source("big", cpu=90_000), code=1)
    job = source("big", cpu=90_000, group="update { max_parallel = 0 }")
    assert "waiting for additional capacity" in nomad("job run -", stdin=job, code=2)
    assert "Placement Failure" in nomad("job status big")


def test_deployments(nomad, small_cluster):
    def canary(cpu):
        small_cluster.run_job(source("rolled", group=CANARY, cpu=cpu))
        path = "/v1/job/rolled/deployment"
        until(
            "health",
            lambda: (
                (d := small_cluster.api.get(path))["Status"] == "running"
                and d["TaskGroups"]["g"]["HealthyAllocs"]
            ),
        )
        return small_cluster.api.get(path)["ID"][:8]

    deploy(small_cluster, "rolled", group=CANARY)
    deployment = canary(21)
    assert deployment in nomad("deployment list") and deployment in nomad("job deployments rolled")
    assert "promotion" in nomad(f"deployment status {deployment}")
    assert "paused" in nomad(f"deployment pause {deployment}")
    assert "resumed" in nomad(f"deployment resume -detach {deployment}")
    nomad(f"deployment promote -detach {deployment}")
    assert "successful" in nomad(f"deployment status -monitor {deployment}")
    assert "reverted to job version 1" in nomad(f"deployment fail -detach {canary(22)}")


def test_allocations_and_nodes(nomad, small_cluster):
    (alloc,) = deploy(small_cluster, "told", script="echo one; echo two; exec sleep 3600")
    short, node = alloc["ID"][:8], alloc["NodeID"][:8]
    assert "Started" in nomad(f"alloc status -verbose -stats {short}")
    assert nomad(f"alloc logs -tail -n 1 {short}") == "two\n"
    assert nomad(f"alloc fs {short} alloc/logs/t.stdout.0") == "one\ntwo\n"
    assert nomad(f"alloc exec -t=false {short} /bin/cat", stdin="echoed") == "echoed"
    nomad(f"alloc exec -t=false -i=false {short} /bin/false", code=1)
    for command in ("checks", "signal -s SIGCONT", "restart", "stop -detach"):
        nomad(f"alloc {command} {short}")
    assert "node1" in nomad("node status")
    assert "Host Resource Utilization" in nomad(f"node status -verbose -stats {node}")
    nomad(f"node meta apply -node-id {node} rack=r7")
    assert "r7" in nomad(f"node meta read -node-id {node}")
    assert "ineligible" in nomad(f"node eligibility -disable {node}")
    assert "Drain complete" in nomad(f"node drain -enable -yes -force {node}")
    assert "eligible" in nomad(f"node eligibility -enable {node}")
