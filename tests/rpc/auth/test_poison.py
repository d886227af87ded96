"""Malformed, ill-typed and absurd input, on both links and on the ACL routes, harms nothing."""

import asyncio
import contextlib
import copy
import re

import msgspec
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from fsm.commands import SetEligibility
from fsm.records import observation as seen
from fsm.records.node import DrainSpec, DriverInfo, HostVolume, LocalDrain
from fsm.world import ChannelClosedError
from rpc.api.app import ROUTER
from rpc.link import peers, protocol
from rpc.server.nodes import validation
from tests.rpc.api.jobs import PATIENT, SERVICE, deploy, source
from tests.rpc.auth.helpers import greet, hello, network, new_pass, next_of, status

EXTREMES = [-(2**63), -1, 0, 1, 65536, 2**31, 2**63 - 1, 2**64 - 1]
TEXTS = ["", "t", "\0", "\x1b[2J\r\n", "é" * 5000, "${x}", "*"]
ODD = st.sampled_from([*EXTREMES, *TEXTS, None, True, 1.5, [], [[]], {}, {"a": 1}])
FIELDS = """Name Description Rules JobACL Type Policies Roles Global AccessorID SecretID ExpirationTTL
    ExpirationTime BootstrapSecret"""


def examples(count):
    quiet = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    return settings(max_examples=count, derandomize=True, phases=[Phase.generate], **quiet)


@pytest.fixture(scope="module")
def cluster():
    with LiveCluster(servers=3, nodes=1, secure=True, server_config=PATIENT) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def unharmed(cluster):
    yield
    for server in cluster.servers:
        for path in ("/v1/nodes", "/v1/allocations", "/v1/services", "/v1/acl/tokens", "/v1/acl/nodes"):
            server.api.get(path)
    deploy(cluster, "after", job='constraint {\n attribute = "${node.unique.name}"\n value = "node1"\n}')
    cluster.api.delete("/v1/job/after", purge=True)

    def views(server):
        return [
            server.api.get(path, stale=True) for path in ("/v1/allocations", "/v1/acl/tokens", "/v1/jobs")
        ]

    until(
        "the replicas to agree",
        lambda: views(cluster.servers[0]) == views(cluster.servers[1]) == views(cluster.servers[2]),
    )
    assert [
        member.name for member in cluster.members if "Traceback" in member.log() or not member.running
    ] == []


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def mutated(data, frame):
    """Mostly of the right type, so that it gets past the decoder."""
    fields = copy.deepcopy(msgspec.msgpack.decode(protocol.encode(frame)))
    rng = data.draw(st.randoms(use_true_random=True))
    for holder, key in rng.sample(list(places(fields)), 2):
        same_kind = {int: EXTREMES, str: TEXTS}.get(type(holder[key]))
        holder[key] = rng.choice(same_kind) if same_kind and rng.random() < 0.85 else data.draw(ODD)
    encoded = msgspec.msgpack.encode(fields)
    return encoded[: rng.randrange(len(encoded))] if rng.random() < 0.05 else encoded


def observation(version_index):
    event = seen.TaskEvent("Started", 1, "up", 1, 1, details={"a": "b"})
    task = seen.TaskState("running", False, 1, 1, 1, 1, (event,))
    service = seen.ServiceEntry("web", "127.0.0.1", 80, "http", "t", ("a",))
    return seen.Observation(
        seen.Phase.RUNNING, None, version_index, {"t": task}, seen.Health("d", True, 1), (service,)
    )


def own_alloc(cluster, node, job):
    """Joins, and has one allocation placed on the node."""
    described = {
        "datacenter": job,
        "drivers": {"raw_exec": DriverInfo(True)},
        "networks": {"default": "127.0.0.1"},
    }

    async def join():
        async with network(cluster.founding.ca_file, node) as links:
            await greet(links, cluster.servers[0], hello(node.node_id, **described))

    asyncio.run(join())
    cluster.run_job(source(job, job=f'datacenters = ["{job}"]', group=SERVICE))
    alloc_id = until("a placement", lambda: cluster.allocs(job))[0]["ID"]
    return alloc_id, cluster.api.get(f"/v1/job/{job}")["JobModifyIndex"], described


def test_the_node_link(cluster):
    node, sessions = new_pass(cluster.founding.join_token), iter(range(2, 10**6))
    alloc_id, version_index, described = own_alloc(cluster, node, "fuzzed")
    described |= {
        "reserved_ports": (22,),
        "min_dynamic_port": 30000,
        "max_dynamic_port": 30010,
        "fence_ns": 10**12,
    }
    described |= {"host_volumes": {"v": HostVolume("/v")}, "meta": {"a": "b"}, "attributes": {"a": "b"}}
    allocs, outcomes = {alloc_id: observation(version_index), "stray": observation(1)}, set()

    async def send(data):
        sound = hello(node.node_id, next(sessions), allocs, **described)
        frames = [
            protocol.Update(allocs),
            protocol.Update(info=sound.info),
            protocol.Update(local_drain=LocalDrain(1, DrainSpec(10**15))),
            protocol.Watch(("a",), ("web",)),
            protocol.StreamFrame(1, True, b"x", 1),
            protocol.Heartbeat(1),
        ]
        async with network(cluster.founding.ca_file, node) as links:
            channel, welcome = await greet(links, data.draw(st.sampled_from(cluster.servers)), sound)
            assert isinstance(welcome, protocol.Welcome)
            channel.send(mutated(data, data.draw(st.sampled_from([frames[0]] * 4 + frames))))
            channel.send(protocol.encode(protocol.Heartbeat(7)))
            with contextlib.suppress(ChannelClosedError):
                outcomes.add(type(await next_of(channel, protocol.Ack | protocol.Refused)))

    @examples(60)
    @given(st.data())
    def run(data):
        asyncio.run(send(data))
        for path in (f"/v1/node/{node.node_id}", f"/v1/allocation/{alloc_id}", "/v1/service/web"):
            assert status(cluster.servers[0].api, "GET", path) == 200

    run()
    assert outcomes == {protocol.Ack, protocol.Refused}


def test_the_server_link(cluster):
    server = cluster.leader()
    certificate = (server.config_dir / "server.pem", server.config_dir / "server-key.pem")
    openings = {
        "peer": peers.Question(1, 1, peers.Submit("request", 1, SetEligibility("no-such-node", True))),
        "relay": peers.Relay(1, "127.0.0.1", "somebody"),
        "stream": peers.Reach(1, "no-such-node"),
    }

    async def send(data):
        async with network(cluster.founding.ca_file, certificate=certificate) as links:
            for route in ("raft", "trunk", "unknown", *openings):
                channel = await links.dial(server.rpc_address, route)
                channel.send(mutated(data, openings[route]) if route in openings else data.draw(st.binary()))
                channel.send(mutated(data, hello("somebody")) if route == "relay" else data.draw(st.binary()))
                channel.close()

    @examples(30)
    @given(st.data())
    def run(data):
        asyncio.run(send(data))

    run()


def test_the_acl_routes(cluster):
    routes = [route for route in ROUTER.routes if re.search("acl|revoke", route.path)]
    likely = st.sampled_from(
        ["x", "client", ["x"], "1h", "9999-12-31T23:59:59-23:59", 'node { policy = "read" }']
    )

    @examples(150)
    @given(
        st.sampled_from(routes),
        st.sampled_from(["x", "x", "%00", "%ff", "self"]),
        st.dictionaries(st.sampled_from(FIELDS.split()), ODD | likely, max_size=2),
    )
    def run(route, name, fields):
        path, method = re.sub(r"\{\w+\}", name, route.path), route.methods[0]
        body = {"Name": "x", "Type": "client", "Policies": ["x"]} | fields if method == "PUT" else None
        assert status(cluster.servers[0].api, method, path, body) in (200, 400, 404, 405, 501)

    run()


def test_what_a_node_has_seen_is_cut_to_size(cluster):
    node = new_pass(cluster.founding.join_token)
    alloc_id, version_index, described = own_alloc(cluster, node, "trimmed")
    task = seen.TaskState(
        "running", started_ns=2**64 - 1, events=(seen.TaskEvent("E", -5, "x" * 10**5),) * 50
    )
    services = (seen.ServiceEntry("web", port=10**9), seen.ServiceEntry("payments", "127.0.0.1", 1))
    report = seen.Observation(
        seen.Phase.RUNNING, None, version_index, {"t": task, "ghost": task}, None, services
    )

    async def send():
        async with network(cluster.founding.ca_file, node) as links:
            await greet(links, cluster.servers[0], hello(node.node_id, 2, {alloc_id: report}, **described))

    asyncio.run(send())
    ((name, state),) = cluster.api.get(f"/v1/allocation/{alloc_id}")["TaskStates"].items()
    assert (name, len(state["Events"]), state["StartedAt"][:2]) == ("t", validation.MAX_TASK_EVENTS, "21")
    assert len(state["Events"][0]["DisplayMessage"]) == validation.MAX_TEXT_CHARACTERS
    entries = cluster.api.get(f"/v1/allocation/{alloc_id}/services")
    assert [(entry["ServiceName"], entry["Port"]) for entry in entries] == [("web", 65535)]
