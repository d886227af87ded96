"""The example jobs do what their comments say, as they are written."""

from pathlib import Path

import pytest

from chaos.checkers.judge import judge
from chaos.history.events import ProcessEnded, ProcessStarted
from chaos.live.cluster import LiveCluster
from chaos.live.fixtures import require_toxiproxy
from chaos.live.runner import run_live
from chaos.live.waiting import until
from chaos.schedules.adapt import healed_at, with_own_job
from chaos.schedules.schedule import find
from moorage.commands.chaos.own_job import read_own_job
from tests.support.docker import running_engine
from tests.support.workloads import Job, fetch, put_variable, read

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def engine():
    with running_engine() as engine:
        yield engine


def run(cluster, name, *flags):
    done = cluster.cli("job", "run", "-detach", *flags, EXAMPLES / f"{name}.nomad.hcl")
    assert done.returncode == 0 and "arning" not in done.stderr, done.stderr


def test_the_kiosk_follows_its_variable_and_returns_from_a_reboot_offline(engine):
    with LiveCluster(environ=engine.environ) as cluster:
        put_variable(cluster, "nomad/jobs/kiosk", greeting="Welcome")
        run(cluster, "kiosk")
        entry = until("the service", lambda: cluster.api.get("/v1/service/kiosk"))[0]
        until("the page", lambda: "<h1>Welcome</h1>" in fetch(entry))
        put_variable(cluster, "nomad/jobs/kiosk", greeting="Closed")
        until("the new page", lambda: "<h1>Closed</h1>" in fetch(entry))

        cluster.servers[0].kill()
        cluster.nodes[0].power_cut()
        assert not fetch(entry)
        cluster.nodes[0].start()
        until("the page again", lambda: "<h1>Closed</h1>" in fetch(entry))
    assert engine.containers(entry["AllocID"]) == {}


def test_the_canary_is_tagged_and_replaces_the_others_once_promoted(engine):
    with LiveCluster(environ=engine.environ) as cluster:

        def serving():
            entries = cluster.api.get("/v1/service/menu")
            return sorted((*entry["Tags"], fetch(entry, "/release")) for entry in entries)

        def deployment():
            return cluster.api.get("/v1/job/menu/deployment")

        run(cluster, "canary")
        until("the first release", lambda: (deployment() or {}).get("Status") == "successful")
        run(cluster, "canary", "-var", "release=2")
        until("the canary", lambda: serving() == [("canary", "2"), ("live", "1"), ("live", "1")])
        until("its health", lambda: deployment()["TaskGroups"]["menu"]["HealthyAllocs"] == 1)
        assert cluster.cli("job", "promote", "-detach", "menu").returncode == 0
        until("the second release", lambda: serving() == [("live", "2"), ("live", "2")])


def test_the_collector_runs_on_every_node_and_follows_its_sinks(engine):
    with LiveCluster(nodes=2, environ=engine.environ) as cluster:
        run(cluster, "collector")
        allocs = cluster.wait_running("collector", 2)
        sink = 'service {\n name = "sink"\n port = "9000"\n}'
        Job(cluster, "sink", "raw_exec", 'command = "sleep"\nargs = ["999"]', group=sink)
        for alloc in allocs:
            folder = cluster[alloc["NodeName"]].data_dir / "alloc" / alloc["ID"]
            until("a reading", lambda f=folder, a=alloc: a["NodeName"] in read(f / "alloc/data/readings"))
            until("the sink", lambda f=folder: read(f / "collect/local/sinks") == "127.0.0.1:9000 ")


def test_the_writer_is_fenced_under_its_scenario(engine, monkeypatch):
    require_toxiproxy()
    monkeypatch.setenv("DOCKER_HOST", engine.environ["DOCKER_HOST"])
    job = read_own_job(str(EXAMPLES / "writer.nomad.hcl")).job
    # Only its first fault, for the sake of time. The driver's own tests freeze the agent.
    schedule = healed_at(find(str(EXAMPLES / "writer.scenario")), 18)
    events = run_live(with_own_job(schedule, job), seed=1)

    assert not judge(events).violations
    lives = [type(event) for event in events if isinstance(event, ProcessStarted | ProcessEnded)]
    assert len(lives) >= 4 and lives == [ProcessStarted, ProcessEnded] * (len(lives) // 2)
