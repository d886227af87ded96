"""Certificates change under a running cluster, and clocks are wrong about them."""

import asyncio
import shutil
import signal
import socket
import time
from datetime import timedelta

import pytest

from chaos.live.cluster import LiveCluster
from chaos.live.ports import HOST
from chaos.live.waiting import until
from fsm.world import TurnedAwayError
from jobspec.config import AgentConfig, ServerConfig, TlsConfig
from rpc.api_client import ApiClient, Tls
from rpc.auth import tls
from rpc.auth.certificates import issue
from rpc.auth.founding import Founding
from rpc.auth.joining import NodePass
from rpc.auth.secrets import new_secret
from rpc.auth.trust import Learned
from rpc.link.protocol import NODE_ROUTE
from rpc.link.websocket import WebSocketNetwork
from tests.rpc.api.jobs import PATIENT, deploy

YEAR_S = 365 * 86_400


def dial(folder, node_ca, learned):
    """A node dials a server whose files are in `folder`. Raises TurnedAwayError."""

    async def nothing(*_):
        pass

    async def main(port):
        files = {"cert_file": str(folder / "server.pem"), "key_file": str(folder / "server-key.pem")}
        own = TlsConfig(rpc=True, ca_file=str(folder / "ca.pem"), **files)
        server = WebSocketNetwork(
            port, {}, tls.link_tls(AgentConfig("s", "", tls=own, server=ServerConfig()))
        )
        node = WebSocketNetwork(
            None, {}, tls.link_tls(AgentConfig("n", "", tls=TlsConfig(rpc=True, ca_file=str(node_ca))))
        )
        server.check_node, node.node_pass = nothing, lambda: NodePass(new_secret(), new_secret())
        node.learned = lambda: learned
        serving = asyncio.create_task(server.serve(nothing))
        try:
            return await node.dial(f"{HOST}:{port.getsockname()[1]}", NODE_ROUTE)
        finally:
            await node.close()
            serving.cancel()

    with socket.create_server((HOST, 0)) as port:
        return asyncio.run(main(port))


def test_a_node_that_slept_through_two_rotations_gets_in_and_then_distrusts_the_old_ca(tmp_path):
    founding, stolen, current = Founding(tmp_path), tmp_path / "stolen", tmp_path / "current"
    founding.equip_server(stolen, HOST)
    for _ in range(2):
        founding.rotate_authority()
        founding.drop_old_authorities()
    founding.equip_server(current, HOST)
    assert dial(current, stolen / "ca.pem", Learned())
    learned = Learned(founding.ca_file.read_text())
    assert dial(current, stolen / "ca.pem", learned)
    with pytest.raises(TurnedAwayError, match="TLS failed"):
        dial(stolen, stolen / "ca.pem", learned)


@pytest.mark.parametrize(
    ("own_years", "cluster_years", "gets_in"), [(6, None, True), (6, 0, True), (0, 6, True), (6, 6, False)]
)
def test_a_certificate_has_expired_only_when_both_clocks_say_so(
    tmp_path, monkeypatch, own_years, cluster_years, gets_in
):
    (founding := Founding(tmp_path)).equip_server(tmp_path / "s", HOST)
    now_s = time.time()
    monkeypatch.setattr(time, "time", lambda: now_s + own_years * YEAR_S)
    learned = Learned("", 0 if cluster_years is None else int(now_s + cluster_years * YEAR_S) * 10**9)
    if gets_in:
        assert dial(tmp_path / "s", founding.ca_file, learned)
    else:
        with pytest.raises(TurnedAwayError, match="certificate expired on"):
            dial(tmp_path / "s", founding.ca_file, learned)


def test_a_new_node_leaves_the_date_of_a_certificate_to_the_servers(tmp_path, monkeypatch):
    """To a node whose clock is years ahead, a good certificate looks like this one."""
    (founding := Founding(tmp_path)).equip_server(folder := tmp_path / "s", HOST)
    pair = issue(founding.authority, tls.server_name("global"), life=timedelta(days=-365))
    (folder / "server.pem").write_bytes(pair.certificate)
    (folder / "server-key.pem").write_bytes(pair.key)
    monkeypatch.setattr(tls, "_rehearse", lambda *_: None)
    assert dial(folder, founding.ca_file, Learned())


def test_a_cluster_changes_its_ca_on_sighup_with_one_node_dark():
    with LiveCluster(servers=1, nodes=2, secure=True, server_config=PATIENT) as cluster:
        (server,), (_, dark), founding = cluster.servers, cluster.nodes, cluster.founding
        deploy(cluster, "web", count=2)
        pids = {task.pid for task in cluster.tasks()}
        dark.kill()

        def reload(times):
            founding.equip_server(server.config_dir, HOST)
            (server.config_dir / "security.hcl").unlink()
            server.send_signal(signal.SIGHUP)
            until("the reload", lambda: server.log().count("reloaded the certificates") == times)

        for times, step in enumerate((founding.rotate_authority, founding.drop_old_authorities), 1):
            step()
            reload(times)
        api = ApiClient(server.url, token=founding.token, tls=Tls(str(founding.ca_file)))
        dark.start()
        until("the dark node", lambda: dark.log().count("connected to the servers") == 2)

        (server.config_dir / "server.pem").write_text("half a file")
        server.send_signal(signal.SIGHUP)
        until("the complaint", lambda: "not reloaded" in server.log())
        assert len(api.get("/v1/nodes")) == 2
        assert {task.pid for task in cluster.tasks()} == pids


def test_a_clone_is_told_what_to_do_and_the_original_keeps_its_work():
    with LiveCluster(servers=1, nodes=1, server_config=PATIENT) as cluster:
        deploy(
            cluster,
            "web",
            group='disconnect {\n stop_on_client_after = "1m"\n}\nupdate {\n min_healthy_time = "100ms"\n}',
        )
        before, clone = cluster.tasks(), cluster.add_node(wait=False)
        clone.power_cut()
        shutil.rmtree(clone.data_dir, ignore_errors=True)
        shutil.copytree(cluster.nodes[0].data_dir / "client", clone.data_dir / "client")
        clone.start()
        until("the advice", lambda: "this data folder is a copy" in clone.log())
        assert [event["NodeName"] for event in cluster.api.get("/v1/history", kind="clone")["Events"]] == [
            "node1"
        ]
        assert [task.pid for task in cluster.tasks()] == [task.pid for task in before]
        assert cluster.node_row(cluster.nodes[0])["Status"] == "ready"
