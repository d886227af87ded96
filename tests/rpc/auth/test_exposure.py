"""Closed by default."""

import logging

import pytest

from chaos.live.cluster import LiveCluster
from jobspec.config import AclConfig, AgentConfig, ClientConfig, ServerConfig, TlsConfig
from moorage.agent import StartError, refuse_exposure
from rpc.auth.exposure import is_loopback, unguarded
from tests.rpc.api.jobs import PATIENT
from tests.rpc.auth.helpers import status

ACL, LINKS, BOTH = AclConfig(enabled=True), TlsConfig(rpc=True), TlsConfig(rpc=True, http=True)
SERVER, FAR = ServerConfig(), ClientConfig(servers=("far.invalid:4647",))


def config(**fields):
    return AgentConfig("agent", "/unused", **fields)


@pytest.mark.parametrize(
    "address", ["127.0.0.1:4646", "127.8.9.1", "[::1]:4646", "[::1]", "::1", "LocalHost:1"]
)
def test_loopback(address):
    assert is_loopback(address)


@pytest.mark.parametrize("address", ["0.0.0.0:1", "[::]:1", "localhost.invalid", "127.0.0.1.invalid:1", ""])
def test_not_loopback(address):
    assert not is_loopback(address)


@pytest.mark.parametrize(
    ("fields", "missing"),
    [
        ({"server": SERVER}, ""),
        ({"server": SERVER, "rpc_bind": "0.0.0.0:1"}, "acl.enabled, tls.rpc"),
        ({"server": SERVER, "rpc_bind": "0.0.0.0:1", "tls": LINKS}, "acl.enabled"),
        ({"server": SERVER, "http_bind": "0.0.0.0:1", "tls": LINKS, "acl": ACL}, "tls.http"),
        ({"server": SERVER, "http_bind": "0.0.0.0:1", "rpc_bind": "[::]:2", "tls": BOTH, "acl": ACL}, ""),
        ({"server": ServerConfig(join=FAR.servers), "acl": ACL}, "tls.rpc"),
        ({"client": FAR}, "acl.enabled, tls.rpc"),
        ({"client": FAR, "tls": LINKS, "acl": ACL}, ""),
        ({"client": FAR, "dial_via": {FAR.servers[0]: "127.0.0.1:9"}}, ""),
    ],
)
def test_what_is_missing_beyond_loopback(fields, missing):
    assert unguarded(config(**fields)).partition(" without ")[2] == missing


def test_the_refusal_names_the_way_out_and_insecure_warns(caplog):
    with pytest.raises(StartError, match=r"listens on 0.0.0.0:1.*`moorage init`.*MOORAGE_INSECURE=1"):
        refuse_exposure(config(server=SERVER, http_bind="0.0.0.0:1"))
    with caplog.at_level(logging.WARNING):
        refuse_exposure(config(server=SERVER, http_bind="0.0.0.0:1", insecure=True))
    assert "INSECURE" in caplog.text


def test_a_web_page_cannot_drive_an_agent_without_acls():
    upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    foreign = [
        {"Origin": "https://site.invalid"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "site.invalid:4646"},
        {"Host": "site.invalid:4646", "Origin": "http://site.invalid:4646", "X-Nomad-Token": "x"},
        {"Sec-Fetch-Site": "cross-site"},
    ]
    with LiveCluster(servers=1, nodes=1, server_config=PATIENT) as cluster:
        for member in cluster.members:
            for headers in foreign:
                assert status(member.api, "PUT", "/v1/system/gc", headers=headers) == 403
                assert (
                    status(member.api, "GET", "/v1/client/allocation/a/exec", headers=headers | upgrade)
                    == 403
                )
            for headers in (
                {},
                {"Origin": member.url, "Sec-Fetch-Site": "same-origin"},
                {"Host": "localhost:1"},
            ):
                assert status(member.api, "PUT", "/v1/system/gc", headers=headers) == 200
