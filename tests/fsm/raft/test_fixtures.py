"""What earlier releases wrote must still open."""

import shutil

import pytest

from chaos.live.cluster import LiveCluster
from chaos.raft.replicas import wait_serving
from fsm.raft import frames
from fsm.raft.backup import Backup
from tests.fsm.raft.make_fixture import FIXTURES, register

each_fixture = pytest.mark.parametrize("fixture", sorted(FIXTURES.iterdir()), ids=lambda path: path.name)


@each_fixture
def test_a_stored_data_folder_opens(fixture):
    with LiveCluster(servers=1, nodes=0, server_config='failover_heartbeat_ttl = "1h"') as cluster:
        server = cluster.servers[0]
        server.kill()
        shutil.rmtree(server.data_dir)
        shutil.copytree(fixture / "server", server.data_dir / "server")
        server.start()
        wait_serving(server)
        register(server, "new")
        assert sorted(job["ID"] for job in server.api.get("/v1/jobs")) == ["early", "late", "new", "web-0"]
        assert server.api.get("/v1/job/late")["Meta"] == {"kept": "late"}
        assert len(cluster.allocs("web-0", ClientStatus="running")) == 3


@each_fixture
def test_a_stored_snapshot_opens(fixture):
    store = Backup(frames.reader((fixture / "state.snap").read_bytes())).load()
    assert sorted(store.jobs) == ["early", "late", "web-0"]
    assert [alloc.client_status for alloc in store.allocs.values()] == ["running"] * 3
