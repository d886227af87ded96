"""Store a small data folder and a snapshot, for every later release to open.

    python -m tests.fsm.raft.make_fixture NAME

Add one for each release that changes a format. Never remake one that has been released.
"""

import shutil
import signal
import sys
import time
from pathlib import Path

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from chaos.raft.large_state import running_fleet
from chaos.raft.replicas import snapshot_index
from fsm.raft import backup

FIXTURES = Path(__file__).parent / "fixtures"


def register(server, job_id):
    task = {"Name": "main", "Driver": "raw_exec", "Config": {"command": "/bin/true"}}
    group = {"Name": "main", "Count": 0, "Tasks": [task]}
    server.api.put("/v1/jobs", {"Job": {"ID": job_id, "Meta": {"kept": job_id}, "TaskGroups": [group]}})


def make(folder):
    folder.mkdir(parents=True)
    config = 'raft_snapshot_threshold = 8\nraft_trailing_logs = 2\nfailover_heartbeat_ttl = "1h"'
    with LiveCluster(servers=1, nodes=0, server_config=config) as cluster:
        server = cluster.servers[0]
        server.api.put("/v1/operator/snapshot", b"".join(backup.pieces(running_fleet(3), time.time_ns())))
        register(server, "early")
        before = snapshot_index(server)
        until("a snapshot", lambda: register(server, "early") or snapshot_index(server) > before)
        (server.config_dir / "9.hcl").write_text("server {\n raft_snapshot_threshold = 1000\n}\n")
        server.restart()
        cluster.leader()
        # This one is in the journal alone.
        register(server, "late")
        (folder / "state.snap").write_bytes(server.api.request("GET", "/v1/operator/snapshot").body)
        server.kill(signal.SIGTERM)
        shutil.copytree(server.data_dir / "server", folder / "server", ignore=shutil.ignore_patterns(".*"))


if __name__ == "__main__":
    make(FIXTURES / sys.argv[1])
