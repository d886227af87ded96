"""No command reports as done what an unreachable node has not done."""

import pytest

from chaos.live.fixtures import live_cluster  # noqa: F401
from chaos.live.waiting import until
from tests.moorage.helpers import job_text

TOLERANT = 'disconnect {\n lost_after = "1h"\n}'
FENCED = 'disconnect {\n stop_on_client_after = "10m"\n}'


@pytest.mark.parametrize("live_cluster", [{"servers": 1, "nodes": 1}], indirect=True)
def test_both_sides_of_a_cut(live_cluster, command, monkeypatch):  # noqa: F811
    cluster, node = live_cluster, live_cluster.nodes[0]
    monkeypatch.setenv("MOORAGE_ADDR", cluster.servers[0].url)
    for name, group in (("web", TOLERANT), ("kiosk", TOLERANT), ("writer", FENCED)):
        cluster.run_job(job_text(name, group=group))
    web, kiosk, writer = (cluster.wait_running(name)[0]["ID"][:8] for name in ("web", "kiosk", "writer"))
    cluster.run_job(job_text("work", kind="batch"))
    cluster.wait_running("work")
    cluster.links.cut(node.name)
    scaled = command("job", "scale", "work", 0)
    assert scaled.err.count("pending on node node1") == 1, "although the servers had yet to notice the cut"
    cluster.wait_node(node, "disconnected")

    assert "Out of Reach" in command("job", "status", "web").out
    assert "(when last heard)" in command("alloc", "status", web).out
    assert command("job", "restart", "-yes", "web").code == 1
    assert command("alloc", "logs", web).code == 1
    for flags in (["-detach"], []):
        stopped = command("job", "stop", *flags, "web")
        assert stopped.err.count("pending on node node1, last heard") == 1
        assert "stopped" not in stopped.out
    drained = command("node", "drain", "-enable", "-force", node.name)
    assert "pending on node node1" in drained.err and "complete" not in drained.out
    assert len(cluster.tasks()) == 4

    monkeypatch.setenv("MOORAGE_ADDR", node.url)
    until("the node to know", lambda: "local view" in command("node", "status", "-self").err)
    status = command("node", "status", "-self").out
    assert "disconnected" in status and f"{writer}  writer.g[0]  9m" in status
    assert command("alloc", "logs", kiosk).out == "ahoy\n"
    assert "Lease Left" in command("alloc", "status", writer).out
    assert "server" in command("job", "status").err
    assert command("alloc", "stop", kiosk).code == 0
    until("the local stop", lambda: not cluster.tasks("kiosk"))
    assert "Drain complete" in command("node", "drain", "-self", "-enable", "-force").out
    assert not cluster.tasks()
