import asyncio
import contextlib
import re
import time
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from chaos.live.cluster import LiveCluster
from chaos.live.fixtures import require_toxiproxy
from chaos.live.waiting import until
from rpc.api.metrics import outcomes
from rpc.http import metrics
from tests.rpc.api import jobs
from tests.support.partitions import FENCED, TOLERANT, cut_off, heal

PROJECT = Path(__file__).parents[3]


def scrape(member):
    with member.api.open("GET", "/v1/metrics", None, params={"format": "prometheus"}) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return {" ".join((s.name, *s.labels.values())): s.value for family in families for s in family.samples}


def names_in(text):
    return set(re.findall(r"\b(?:moorage|process)_[a-z_]+", text))


@pytest.mark.parametrize(
    ("disconnect", "meanwhile", "expected"),
    [
        (TOLERANT | {"Reconcile": "keep_original"}, None, "winner_original"),
        (TOLERANT | {"Reconcile": "keep_replacement"}, None, "winner_replacement"),
        (TOLERANT | {"Replace": False}, None, "winner_uncontested"),
        (TOLERANT, "failed", "winner_ended"),
        (FENCED, "fenced", "fenced_stops winner_ended"),
    ],
)
def test_a_return_counts_once(disconnect, meanwhile, expected):
    bench, original = cut_off(disconnect)
    counted = []
    bench.machine.watch(lambda changes: counted.extend(outcomes(bench.store, changes)))
    if meanwhile:
        bench.report(original, meanwhile)
    heal(bench)
    heal(bench)
    assert [each for each in counted if each != "evaluations"] == expected.split()
    assert "evaluations" in counted


def test_a_copy_that_ends_before_its_contest_is_judged_has_not_lost_it():
    bench, original = cut_off(TOLERANT)
    counted = []
    bench.machine.watch(lambda changes: counted.extend(outcomes(bench.store, changes)))
    bench.join(bench.store.nodes[original.node_id].info)
    bench.report(original, "failed")
    bench.settle()
    assert [each for each in counted if each != "evaluations"] == ["winner_ended"]


def test_a_blocked_loop_shows_as_lag():
    async def block():
        async with contextlib.asynccontextmanager(metrics.measure_loop_lag)(None):
            await asyncio.sleep(0)
            time.sleep(0.5)
            await asyncio.sleep(0.01)

    asyncio.run(block())
    assert {each.name: each.value for each in metrics._of_process()}["moorage_event_loop_lag_seconds"] >= 0.2


def test_a_cut_shows_on_both_sides_and_a_replay_is_not_counted():
    require_toxiproxy()
    with LiveCluster(servers=1, nodes=1, proxied=True, client_config='site = "a"') as cluster:
        server, node = cluster.members
        jobs.deploy(cluster, "web", group=jobs.QUICK + jobs.TOLERANT)
        jobs.deploy(cluster, "writer", group=jobs.QUICK + 'disconnect {\n stop_on_client_after = "10s"\n}')
        served = {key.split()[0] for key in scrape(server) | scrape(node) if not key.startswith("nomad_")}
        assert served == names_in((PROJECT / "docs/metrics.md").read_text())
        [group] = yaml.safe_load((PROJECT / "examples/alerts.yml").read_text())["groups"]
        assert all(set() < names_in(rule["expr"]) <= served for rule in group["rules"])

        cluster.links.cut(node.name)
        until("the fence", lambda: scrape(node)["moorage_client_fenced_allocations"] == 1)
        until("the silence", lambda: scrape(server)["moorage_nodes disconnected"] == 1)
        assert scrape(node)["moorage_client_connected"] == 0
        assert scrape(server)["moorage_allocations unknown"] == 2

        cluster.links.heal()
        until("the report", lambda: scrape(server)["moorage_fenced_stops_total"] == 1)
        assert scrape(server)["moorage_allocation_returns_total uncontested"] >= 1
        as_json = server.api.get("/v1/metrics")
        assert {"Name": "moorage_jobs", "Labels": {}, "Value": 2} in as_json["Gauges"]
        assert {"Name": "moorage_fenced_stops_total", "Labels": {}, "Count": 1, "Sum": 1} in as_json[
            "Counters"
        ]
        assert jobs.refusal(node.api, "GET", "/v1/metrics", format="xml")[0] == 400

        node.kill()
        server.restart()
        cluster.leader()
        until("the replay", lambda: scrape(server)["moorage_jobs"] == 2)
        assert scrape(server)["moorage_fenced_stops_total"] == 0
