"""What other people's clients and dashboards rely on."""

import asyncio
import base64
import ssl

import aiohttp
import orjson
import pytest

from chaos.live.waiting import until
from jobspec.config import TelemetryConfig
from tests.rpc.api.jobs import deploy, source, wait_deployed
from tests.rpc.auth.helpers import holder_of, make_token, namespace, status

BY_HAND = 'update {\n health_check = "manual"\n}\nscaling {\n max = 3\n policy {\n cooldown = "1m"\n}\n}'


@pytest.fixture(scope="module")
def alloc(cluster):
    return deploy(cluster, "web")[0]


def test_jobs_and_nodes_have_nomads_names(cluster, alloc):
    def gauge(member, name):
        return next(each for each in member.api.get("/v1/metrics")["Gauges"] if each["Name"] == name)

    running = gauge(cluster.servers[0], "nomad.nomad.job_summary.running")
    assert running["Labels"].items() > {"job": "web", "namespace": "default", "task_group": "g"}.items()
    assert (running["Value"], gauge(cluster.nodes[0], "nomad.client.allocated.cpu")["Value"]) == (1, 20)
    node = cluster.add_node(config="telemetry {\n publish_node_metrics = true\n disable_hostname = true\n}")
    assert "host" not in gauge(node, "nomad.client.host.cpu.total")["Labels"]
    cluster.api.put(f"/v1/node/{cluster.node_row(node)['ID']}/eligibility", {"Eligibility": "ineligible"})


def test_the_longest_prefix_decides():
    telemetry = TelemetryConfig(prefix_filter=("-nomad.client", "+nomad.client.host"))
    names = ("nomad.client.uptime", "nomad.client.host.cpu.idle", "nomad.nomad.heartbeat.active")
    assert [telemetry.publishes(name) for name in names] == [False, True, True]


@pytest.mark.parametrize("port", ["server1", "node1"])
def test_exec_takes_its_token_from_the_first_message(cluster, alloc, port):
    async def run(token):
        query = {"task": "t", "command": '["/bin/echo", "in"]', "ws_handshake": "true"}
        url = f"{cluster[port].url}/v1/client/allocation/{alloc['ID']}/exec"
        trust = ssl.create_default_context(cafile=cluster.founding.ca_file)
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(url, params=query, ssl=trust) as socket,
        ):
            await socket.send_json({"version": 1, "auth_token": token})
            return await socket.receive()

    assert base64.b64decode(asyncio.run(run(cluster.founding.token)).json()["stdout"]["data"]) == b"in\n"
    assert (
        "Permission denied" in asyncio.run(run(make_token(cluster, namespace("read-job"))["SecretID"])).extra
    )


def test_health_is_set_by_hand_and_a_scaling_policy_is_listed(cluster):
    cluster.run_job(source("manual", group=BY_HAND))
    (alloc,), deployment = cluster.wait_running("manual"), cluster.api.get("/v1/job/manual/deployment")
    path = f"/v1/deployment/allocation-health/{deployment['ID']}"
    assert status(cluster.api, "PUT", path, {"HealthyAllocationIDs": ["another"]}) == 400
    assert deployment["Status"] == "running"
    cluster.api.put(path, {"HealthyAllocationIDs": [alloc["ID"]]})
    wait_deployed(cluster.api, "manual")
    (stub,) = cluster.api.get("/v1/scaling/policies", job="manual")
    policy = cluster.api.get(f"/v1/scaling/policy/{stub['ID']}")
    assert (policy["Max"], policy["Policy"], policy["Target"]["Group"]) == (3, {"cooldown": "1m"}, "g")
    assert (
        status(holder_of(cluster, 'node { policy = "read" }'), "GET", f"/v1/scaling/policy/{stub['ID']}")
        == 403
    )


def test_the_stream_tells_of_tokens_pools_and_purges(cluster):
    def first(api, topic, index):
        with api.open("GET", "/v1/event/stream", params={"topic": topic, "index": index}) as stream:
            return next(line for line in map(orjson.loads, stream) if line)["Events"][0]

    cluster.run_job(source("gone", count=0))
    token = make_token(cluster, 'node { policy = "read" }')
    cluster.api.put("/v1/node/pools", {"Name": "tills"})
    purged = until("the purge", lambda: cluster.api.delete("/v1/job/gone", purge=True))["Index"]
    shown = first(cluster.api, "ACLToken", token["CreateIndex"])["Payload"]["ACLToken"]
    assert (shown["Hash"], shown["SecretID"]) == (token["Hash"], "")
    assert first(cluster.api, "Job", purged)["Payload"]["Deleted"] is True
    reader = holder_of(cluster, 'node { policy = "read" }')
    assert first(reader, "*", token["CreateIndex"])["Type"] == "NodePoolUpserted"
    assert status(reader, "GET", "/v1/event/stream", topic="ACLToken") == 403
