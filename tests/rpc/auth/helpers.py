"""Tokens with given rules, and a node that says whatever a test wants."""

import asyncio
import contextlib
import uuid

from fsm.records.node import NodeInfo, Room
from jobspec.config import AgentConfig, TlsConfig
from rpc.api_client import ApiClient, ApiError
from rpc.auth.joining import NodePass
from rpc.auth.secrets import new_secret
from rpc.auth.tls import link_tls
from rpc.link import protocol
from rpc.link.websocket import WebSocketNetwork

SHORT_TIMES = """
acl { token_min_expiration_ttl = "1s" }
limits {
  https_handshake_timeout = "4s"
  rpc_handshake_timeout = "4s"
}"""
TIMEOUT_S = 60


def namespace(*capabilities, more=""):
    return f'namespace "default" {{\n capabilities = {list(capabilities)}\n {more}\n}}'.replace("'", '"')


def make_token(cluster, rules, **fields):
    name = f"p-{uuid.uuid4()}"
    cluster.api.put(f"/v1/acl/policy/{name}", {"Name": name, "Rules": rules})
    return cluster.api.put("/v1/acl/token", {"Type": "client", "Policies": [name], **fields})


def client(member, secret=""):
    return ApiClient(member.url, token=secret, tls=member.api.tls)


def holder_of(cluster, rules, at=None):
    return client(at or cluster.servers[0], make_token(cluster, rules)["SecretID"])


def status(api, method, path, body=None, /, headers=None, **params):
    try:
        with api.open(method, path, body, params=params, headers=headers):
            return 200
    except ApiError as error:
        return error.status


def history(api, **params):
    return api.get("/v1/history", **params)["Events"]


def new_pass(join_token):
    return NodePass(node_id := new_secret(), new_secret(), f"by-hand-{node_id}", join_token)


def hello(node_id, session=1, allocs=None, **fields):
    info = NodeInfo(
        **{"id": node_id, "name": f"by-hand-{node_id}", "total": Room(1000, 1000, 1000), **fields}
    )
    return protocol.Hello(protocol.LINK_VERSION, "", session, info, allocs or {})


@contextlib.asynccontextmanager
async def network(ca_file, node_pass=None, certificate=()):
    """What a node with this pass dials with. `certificate` is its file and its key's."""
    tls = link_tls(AgentConfig("by-hand", "", tls=TlsConfig(rpc=True, ca_file=str(ca_file))))
    if certificate:
        tls.dialing.load_cert_chain(*certificate)
    links = WebSocketNetwork(None, {}, tls)
    links.node_pass = lambda: node_pass
    try:
        async with asyncio.timeout(TIMEOUT_S):
            yield links
    finally:
        await links.close()


async def greet(links, server, frame):
    """The channel, and the servers' first word."""
    channel = await links.dial(server.rpc_address, protocol.NODE_ROUTE)
    channel.send(protocol.encode(frame))
    return channel, protocol.decode_from_server(await channel.receive())


async def next_of(channel, kind):
    while not isinstance(frame := protocol.decode_from_server(await channel.receive()), kind):
        pass
    return frame
