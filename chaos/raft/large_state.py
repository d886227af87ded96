"""Snapshots and a new follower, on real servers that hold a large state."""

import random
import time

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from chaos.raft.replicas import snapshot_index, state_hashes, terms_led
from chaos.raft.writers import Writers
from fsm.apply import apply
from fsm.commands import (
    Command,
    CommitPlan,
    Entry,
    FoundCluster,
    NodeReport,
    NodeUpdate,
    RegisterJob,
)
from fsm.raft import backup
from fsm.records.levels import LEVEL
from fsm.records.node import DriverInfo, NodeInfo, Room
from fsm.records.observation import Observation, Phase, TaskEvent, TaskState
from fsm.store import Store
from jobspec.admit import admit
from scheduler.planners import planner_for
from scheduler.planning.planner import new_id
from scheduler.steps import finish

_ALLOCS_PER_JOB = 500
_ALLOCS_PER_NODE = 500
# The nodes exist only in the state, and must not be missed during the run.
_SERVER_CONFIG = """
raft_snapshot_threshold = {threshold}
raft_trailing_logs = 20
failover_heartbeat_ttl = "1h"
"""
_SLOW_S = 600


def run_large_state(allocs: int) -> tuple[dict[str, object], list[str]]:
    """Returns figures and violations."""
    saved = b"".join(backup.pieces(running_fleet(allocs), time.time_ns()))
    threshold = max(50, allocs // 100)
    with LiveCluster(servers=3, nodes=0, server_config=_SERVER_CONFIG.format(threshold=threshold)) as cluster:
        began_at = time.monotonic()
        cluster.leader().api.request("PUT", "/v1/operator/snapshot", saved, timeout_s=_SLOW_S)
        restored_at = time.monotonic()
        terms_before = terms_led(cluster.servers)
        with Writers([server.api for server in cluster.servers], 2) as writers:
            goal = max(map(snapshot_index, cluster.servers)) + 2 * threshold
            until(
                "snapshots on every server", lambda: min(map(snapshot_index, cluster.servers)) > goal, _SLOW_S
            )
            added_at = time.monotonic()
            newcomer = cluster.add_server()
            until("the new server to vote", lambda: _voters(cluster) == len(cluster.servers), _SLOW_S)
            voting_at = time.monotonic()
        writers.verify(newcomer.api)
        elections = len(terms_led(cluster.servers) - terms_before)
        size_bytes = max(
            file.stat().st_size for file in (newcomer.data_dir / "server").glob("raft-snapshot-*")
        )
        hashes = state_hashes(cluster.servers)
    figures = {
        "allocations": allocs,
        "snapshot on disk": f"{size_bytes / 1e6:.1f} MB",
        "saved snapshot": f"{len(saved) / 1e6:.1f} MB",
        "restore": f"{restored_at - began_at:.1f} s",
        "elections during the restore": len(terms_before) - 1,
        "new server, start to vote": f"{voting_at - added_at:.1f} s",
        "writes meanwhile": len(writers.times),
        "slowest write": f"{max(answered - sent for sent, answered in writers.times):.2f} s",
        "elections": elections,
    }
    violations = writers.violations + [f"there were {elections} elections"] * bool(elections)
    return figures, violations + ["R2: the servers' states differ"] * (len(set(hashes)) > 1)


def _voters(cluster: LiveCluster) -> int:
    return sum(peer["Voter"] for peer in cluster.api.get("/v1/operator/raft/configuration")["Servers"])


def running_fleet(allocs: int) -> Store:
    """Made by the real commands and the real scheduler, so that a leader finds nothing left to do."""
    store, chance, now_ns = Store(), random.Random(1), time.time_ns()

    def commit(command: Command) -> None:
        outcome = apply(store, 1, Entry(LEVEL, 1, now_ns, new_id(chance), command))
        assert outcome.refusal is None, outcome.message

    commit(FoundCluster(new_id(chance)))
    for number in range(allocs // _ALLOCS_PER_NODE + 1):
        room, drivers = Room(10**6, 10**6, 10**7), {"raw_exec": DriverInfo(healthy=True)}
        commit(NodeReport(NodeInfo(new_id(chance), f"node{number}", room, drivers=drivers), session=1))
    for placed in range(0, allocs, _ALLOCS_PER_JOB):
        task = {"Name": "web", "Driver": "raw_exec", "Config": {"command": "/bin/true"}}
        count = min(_ALLOCS_PER_JOB, allocs - placed)
        group = {"Name": "web", "Count": count, "Update": {"MaxParallel": 0}, "Tasks": [task]}
        job, _ = admit({"ID": f"web-{placed}", "TaskGroups": [group]})
        commit(RegisterJob(job))
        while (plan := finish(planner_for(store, job.id, now_ns, chance).first())).acts:
            commit(CommitPlan(plan))
    events = tuple(TaskEvent(kind, now_ns) for kind in ("Received", "Task Setup", "Started"))
    tasks = {"web": TaskState("running", started_ns=now_ns, events=events)}
    for node_id in sorted(store.nodes):
        rows = store.allocs_by_node[node_id].values()
        seen = {
            row.id: Observation(Phase.RUNNING, version_index=row.version_index, tasks=tasks) for row in rows
        }
        commit(NodeUpdate(node_id, 1, seen))
    assert sum(row.client_status == "running" for row in store.allocs.values()) == allocs
    return store
