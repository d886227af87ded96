"""The RPC port: who gets a link, and what a node can do with one."""

import asyncio
import contextlib
import dataclasses

import pytest
from aiohttp import web

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from fsm.records.node import Room
from fsm.records.observation import Observation, Phase
from fsm.world import ChannelClosedError
from rpc.api_client import ApiError
from rpc.auth.certificates import issue
from rpc.auth.founding import Founding
from rpc.auth.secrets import new_secret
from rpc.http.errors import ApiError as Refusal
from rpc.link import protocol, tunnel
from rpc.link.protocol import Refused, Update, Welcome
from rpc.link.streams import Streams
from rpc.link.websocket import MAX_LINKS_PER_NODE, MAX_NODE_FRAME_BYTES, WebSocketNetwork
from tests.rpc.api.jobs import PATIENT, deploy
from tests.rpc.auth.helpers import greet, hello, network, new_pass, next_of

SERVER_ROUTES = ("raft", "peer", "relay", "trunk", "stream")


@pytest.fixture(scope="module")
def cluster():
    with LiveCluster(servers=3, nodes=1, secure=True, server_config=PATIENT) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def alloc(cluster):
    return deploy(cluster, "web")[0]


@pytest.fixture
def follower(cluster):
    leader = cluster.leader()
    return next(server for server in cluster.servers if server is not leader)


@pytest.fixture
def join_token(cluster):
    return cluster.api.put("/v1/acl/join-token", {"MaxUses": 10})


def dial(cluster, server, node_pass=None, route="node", ca_file=None, certificate=()):
    """Why there is no link, or "" if there is one."""

    async def attempt():
        async with network(ca_file or cluster.founding.ca_file, node_pass, certificate) as links:
            try:
                (await links.dial(server.rpc_address, route)).close()
            except ConnectionError as error:
                return str(error)
            return ""

    return asyncio.run(attempt())


def first_word(cluster, server, node_pass, frame):
    async def attempt():
        async with network(cluster.founding.ca_file, node_pass) as links:
            return (await greet(links, server, frame))[1]

    return asyncio.run(attempt())


async def closing(channel):
    with pytest.raises(ChannelClosedError):
        while True:
            await channel.receive()


def certificate_files(folder, authority, name):
    files = (folder / "own.pem", folder / "own-key.pem")
    for file, data in zip(files, issue(authority, name), strict=True):
        file.write_bytes(data)
    return files


def test_a_stranger_gets_no_link(cluster, follower):
    assert "must show its id" in dial(cluster, follower)
    assert "needs a join token" in dial(cluster, follower, new_pass(""))
    assert "unknown, expired or deleted" in dial(cluster, follower, new_pass(new_secret()))
    assert "unknown, expired or deleted" in dial(cluster, follower, new_pass(cluster.founding.token))

    async def in_plain():
        links = WebSocketNetwork(None, {})
        with pytest.raises(ConnectionError):
            await links.dial(follower.rpc_address, "node")
        await links.close()

    asyncio.run(in_plain())


def test_a_node_does_not_trust_another_clusters_server(cluster, follower, join_token, tmp_path):
    problem = dial(cluster, follower, new_pass(join_token["SecretID"]), ca_file=Founding(tmp_path).ca_file)
    assert "TLS failed" in problem


@pytest.mark.parametrize("route", SERVER_ROUTES)
def test_only_a_server_gets_a_servers_link(cluster, follower, join_token, route, tmp_path):
    assert "needs a certificate" in dial(cluster, follower, new_pass(join_token["SecretID"]), route)
    ours, theirs = cluster.founding.authority, Founding(tmp_path / "other").authority

    def as_holder_of(authority, name):
        return dial(cluster, follower, route=route, certificate=certificate_files(tmp_path, authority, name))

    assert "needs a certificate" in as_holder_of(ours, "client.global.nomad")
    assert as_holder_of(theirs, "server.global.nomad") != ""
    assert as_holder_of(ours, "server.global.nomad") == ""


def test_a_node_needs_its_join_token_once(cluster, follower, join_token):
    node = new_pass(join_token["SecretID"])
    assert isinstance(first_word(cluster, follower, node, hello(node.node_id)), Welcome)
    cluster.api.delete(f"/v1/acl/join-token/{join_token['AccessorID']}")
    known = dataclasses.replace(node, join_token="")
    assert isinstance(first_word(cluster, follower, known, hello(node.node_id, 2)), Welcome)
    assert "deleted" in dial(cluster, follower, new_pass(join_token["SecretID"]))


def test_a_join_token_expires(cluster, follower):
    secret = cluster.api.put("/v1/acl/join-token", {"ExpirationTTL": "1s"})["SecretID"]
    until("it to expire", lambda: "expired" in dial(cluster, follower, new_pass(secret)), every_s=0.3)


def test_a_node_speaks_only_for_itself(cluster, follower, join_token, alloc):
    node, victim = new_pass(join_token["SecretID"]), alloc["NodeID"]
    assert "another credential" in dial(cluster, follower, dataclasses.replace(node, node_id=victim))
    for server in (follower, cluster.leader()):
        assert "another's" in first_word(cluster, server, node, hello(victim, 2**62)).reason
    lie = hello(node.node_id, allocs={alloc["ID"]: Observation(Phase.FAILED)})
    assert isinstance(first_word(cluster, follower, node, lie), Welcome)
    assert cluster.api.get(f"/v1/allocation/{alloc['ID']}")["ClientStatus"] == "running"


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"min_dynamic_port": 5, "max_dynamic_port": 4}, "ports are out of range"),
        ({"max_dynamic_port": 2**40}, "ports are out of range"),
        ({"total": Room(2**63, 1, 1)}, "CPU, memory or disk"),
        ({"reserved": Room(-(10**6), 0, 0)}, "CPU, memory or disk"),
        ({"fence_ns": -1}, "fencing timeout"),
        ({"name": "n" * 513}, "512 characters"),
        ({"meta": {"a": "x" * 2**20}}, "1024 KiB"),
    ],
)
def test_an_absurd_node_is_refused_with_the_reason(cluster, follower, join_token, fields, problem):
    node = new_pass(join_token["SecretID"])

    async def update():
        async with network(cluster.founding.ca_file, node) as links:
            channel, _ = await greet(links, follower, hello(node.node_id))
            channel.send(protocol.encode(Update(info=hello(node.node_id, **fields).info)))
            return await next_of(channel, Refused)

    assert problem in first_word(cluster, follower, node, hello(node.node_id, **fields)).reason
    assert problem in asyncio.run(update()).reason


def test_revocation_ends_the_session_and_the_join_token(cluster, follower, join_token):
    node = new_pass(join_token["SecretID"])

    async def revoke_it():
        async with network(cluster.founding.ca_file, node) as links:
            channel, _ = await greet(links, follower, hello(node.node_id))
            done = await asyncio.to_thread(cluster.cli, "node", "revoke", "-yes", node.node_id[:13])
            await closing(channel)
            return done

    assert "deleted too" in asyncio.run(revoke_it()).stderr
    follower.api.get("/v1/nodes")
    assert "revoked" in dial(cluster, follower, node)
    assert "deleted" in dial(cluster, follower, new_pass(join_token["SecretID"]))
    cluster.api.put(f"/v1/node/{node.node_id}/purge")
    fresh = cluster.api.put("/v1/acl/join-token")["SecretID"]
    assert "revoked" in dial(cluster, follower, dataclasses.replace(node, join_token=fresh))


def test_a_restore_undoes_neither_a_revocation_nor_a_join():
    with LiveCluster(servers=1, nodes=0, secure=True) as cluster:
        server, stolen = cluster.servers[0], new_pass(cluster.founding.join_token)
        assert dial(cluster, server, stolen) == ""
        snapshot = server.api.request("GET", "/v1/operator/snapshot").body
        latecomer = new_pass(server.api.put("/v1/acl/join-token")["SecretID"])
        assert dial(cluster, server, latecomer) == ""
        server.api.put(f"/v1/node/{stolen.node_id}/revoke")
        server.api.put("/v1/operator/snapshot", snapshot)
        assert server.api.get("/v1/acl/join-tokens") == []
        assert "revoked" in dial(cluster, server, stolen)
        assert dial(cluster, server, latecomer) == ""


def test_a_node_has_few_links_and_small_frames(cluster, follower, join_token):
    async def overdo():
        async with network(cluster.founding.ca_file, new_pass(join_token["SecretID"])) as links:
            channels = [await links.dial(follower.rpc_address, "node") for _ in range(MAX_LINKS_PER_NODE + 1)]
            await closing(channels[0])
            channels[-1].send(bytes(MAX_NODE_FRAME_BYTES + 1))
            # Had the frame got through, the leader would have answered that it is malformed.
            with pytest.raises(ChannelClosedError):
                await channels[-1].receive()

    asyncio.run(overdo())


@contextlib.asynccontextmanager
async def session_with_streams(cluster, server, node, handle):
    async with network(cluster.founding.ca_file, node) as links:
        channel, _ = await greet(links, server, hello(node.node_id))
        tasks = []
        streams = Streams(
            channel.peer,
            lambda frame: channel.send(protocol.encode(frame)),
            lambda stream: tasks.append(asyncio.create_task(tunnel.serve(stream, handle))),
            odd=True,
        )

        async def pump():
            while True:
                streams.take(await next_of(channel, protocol.StreamFrame))

        tasks.append(asyncio.create_task(pump()))
        yield streams
        for task in tasks:
            task.cancel()


def test_a_node_has_no_power_over_the_api_and_collects_no_tokens(cluster, follower, join_token):
    node, heard = new_pass(join_token["SecretID"]), []

    async def handle(request):
        heard.append(str(request.headers))
        return web.Response(text="<script>", content_type="text/html", headers={"Set-Cookie": "a=b"})

    async def converse():
        async with session_with_streams(cluster, follower, node, handle) as streams:
            with pytest.raises(Refusal, match="Permission denied"):
                await tunnel.fetch(streams.open(), "/v1/jobs", 30)
            asked = {"params": {"node_id": node.node_id}, "headers": {"Authorization": "Bearer also"}}
            return await asyncio.to_thread(follower.api.request, "GET", "/v1/client/stats", **asked)

    reply = asyncio.run(converse())
    assert cluster.founding.token not in heard[0]
    assert "Bearer" not in heard[0]
    assert "Set-Cookie" not in reply.headers
    assert "sandbox" in reply.headers["Content-Security-Policy"]


def test_a_token_holds_on_every_server_at_once(cluster, follower):
    for _ in range(5):
        token = cluster.leader().api.put("/v1/acl/token", {"Type": "management"})
        headers = {"X-Nomad-Token": token["SecretID"]}
        follower.api.request("GET", "/v1/jobs", headers=headers)
        cluster.leader().api.delete(f"/v1/acl/token/{token['AccessorID']}")
        for method, path in (("GET", "/v1/jobs"), ("PUT", "/v1/acl/join-token")):
            with pytest.raises(ApiError, match="Permission denied"):
                follower.api.request(method, path, headers=headers)
