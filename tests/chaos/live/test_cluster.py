import contextlib
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from chaos.live import toxiproxy_binary
from chaos.live.cluster import LiveCluster
from chaos.live.fixtures import live_cluster  # noqa: F401
from chaos.live.host import LiveHost
from chaos.live.link import Link
from chaos.live.waiting import LiveError, until
from tests.moorage.helpers import job_text

DAEMONIZING = "(env -i setsid sleep 3600 &); exec sleep 3600"


def test_a_power_cut_reaches_daemons_and_a_kill_does_not(tmp_path):
    with contextlib.closing(LiveHost(tmp_path / "log", ["/bin/sh", "-c", DAEMONIZING])) as machine:
        machine.start()
        until("both", lambda: [_name(pid) for pid in machine.processes()] == ["sleep", "sleep"])
        machine.kill()
        assert (machine.exit_code, len(machine.processes())) == (-9, 1)
        machine.power_cut()
        assert machine.processes() == []


def _name(pid):
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).name()


def test_nothing_outlives_a_kill_9_of_the_owner():
    script = f"""
import sys
from chaos.live.cluster import LiveCluster
with LiveCluster(cuttable=True) as cluster:
    cluster.run_job({job_text(script=DAEMONIZING)!r})
    cluster.wait_running("web")
    cluster.nodes[0].pause()
    print(cluster.folder, flush=True)
    sys.stdin.read()
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as owner:
        folder = Path(owner.stdout.readline().decode().strip())

        def with_both_sleeps():
            found = psutil.Process(owner.pid).children(recursive=True)
            return [_name(process.pid) for process in found].count("sleep") == 2 and found

        try:
            everything = until("the task and its daemon", with_both_sleeps)
        finally:
            owner.kill()

    def all_gone():
        with contextlib.suppress(psutil.NoSuchProcess):
            return not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in everything)

    until("every process to end", all_gone)
    assert not folder.exists()


def test_an_agent_that_cannot_start_is_quoted_at_once():
    with pytest.raises(LiveError, match="no_such_key"), LiveCluster(nodes=0, server_config="no_such_key = 1"):
        pass


@pytest.mark.parametrize("live_cluster", [{"nodes": 2}], indirect=True)
def test_nothing_goes_around_the_proxies(live_cluster):  # noqa: F811
    cluster = live_cluster
    assert len(cluster.links.all()) == 3 * 2 + 2 * 3
    agent_ports = {
        int(a.rpartition(":")[2]) for m in cluster.members for a in (m.http_address, m.rpc_address)
    }
    cluster.run_job(job_text(count=2, group="constraint {\n distinct_hosts = true\n}"))
    allocs = cluster.wait_running("web", 2)
    for member in cluster.members:
        # Forwarded writes and the routes that reach into nodes must use the links too.
        member.api.put("/v1/system/gc")
        for alloc in allocs:
            assert member.api.get(f"/v1/client/fs/ls/{alloc['ID']}", path="/")
        dialled = {c.raddr.port for c in psutil.Process(member.pid).net_connections("tcp") if c.raddr}
        assert dialled and not dialled & agent_ports

    for link in cluster.links.all():
        cluster.links.set_refusing(link, True)
    until("nobody to know a leader", lambda: not any(_knows_leader(server) for server in cluster.servers))
    until("no node to have a link", lambda: not any(_is_linked(node) for node in cluster.nodes))

    for link in (Link("server1", "server2"), Link("server2", "server1"), Link("node1", "server2")):
        cluster.links.set_refusing(link, False)
    until("node1 to return by its one link", lambda: _is_linked(cluster["node1"]))
    assert not _is_linked(cluster["node2"]) and not _knows_leader(cluster["server3"])


def _knows_leader(server):
    return server.api.get("/v1/status/leader", stale="")


def _is_linked(node):
    return node.api.get("/v1/agent/self")["Moorage"]["Link"]["Connected"]


def test_without_toxiproxy_or_go_it_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(toxiproxy_binary.NoToxiproxyError, match=r"on PATH .* or install Go"):
        toxiproxy_binary.find_or_build()
