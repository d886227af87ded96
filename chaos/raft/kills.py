"""`kill -9` on three real servers, under write load and frequent compaction."""

import random
import statistics
import time

from chaos.live.cluster import LiveCluster
from chaos.live.member import Member
from chaos.live.waiting import until
from chaos.raft.replicas import state_hashes, wait_serving
from chaos.raft.writers import Writers

_WRITERS = 12
_ROUNDS_BETWEEN_HASHES = 10
_SERVER_CONFIG = """
raft_snapshot_threshold = 200
raft_trailing_logs = 50
eval_gc_threshold = "1s"
job_gc_interval = "1s"
"""


def run_kills(rounds: int, writes: int, seed: int) -> tuple[dict[str, object], list[str]]:
    """Returns figures and violations."""
    chance = random.Random(seed)
    failovers_s: list[float] = []
    with LiveCluster(servers=3, nodes=0, server_config=_SERVER_CONFIG) as cluster:
        with Writers([server.api for server in cluster.servers], _WRITERS) as writers:
            for number in range(1, rounds + 1):
                _wait_for_writes(writers, writes * number / rounds)
                time.sleep(chance.uniform(0, 0.1))
                leader = cluster.leader()
                follower = chance.choice([server for server in cluster.servers if server is not leader])
                victims = [cluster.servers, [leader], [follower]][number % 3]
                gap_s = _kill_and_restart(victims, writers)
                failovers_s += [gap_s] * (victims == [leader])
                if number % _ROUNDS_BETWEEN_HASHES == 0:
                    _compare(cluster, writers)
        writers.verify(cluster.api)
        hashes = _compare(cluster, writers)
        installs = sum(server.log().count("installed a snapshot") for server in cluster.servers)
    figures: dict[str, object] = {
        "rounds": rounds,
        "acknowledged writes": len(writers.times),
        "snapshots installed": installs,
        "leader killed to next write": f"median {statistics.median(failovers_s):.2f} s, "
        f"longest {max(failovers_s):.2f} s",
        "state hashes": " ".join(one[:12] for one in hashes),
    }
    return figures, writers.violations


def _wait_for_writes(writers: Writers, total: float) -> None:
    until(f"{total:.0f} writes", lambda: len(writers.times) >= total, 600)


def _kill_and_restart(victims: list[Member], writers: Writers) -> float:
    """Returns the seconds from the kill to the first answer to a write that was sent after it."""
    began_at, seen = time.monotonic(), len(writers.times)
    for victim in victims:
        victim.kill()
    dead_at = time.monotonic()

    def answered_at() -> float | None:
        return min((answered for sent, answered in writers.times[seen:] if sent > dead_at), default=None)

    if len(victims) == 1:
        until("a write without the killed server", answered_at)
    for victim in victims:
        victim.start()
    for victim in victims:
        wait_serving(victim)
    return until("a write after the restart", answered_at) - began_at


def _compare(cluster: LiveCluster, writers: Writers) -> list[str]:
    writers.allowed.clear()
    hashes = state_hashes(cluster.servers)
    writers.allowed.set()
    if len(set(hashes)) > 1:
        writers.violations.append(f"R2: the servers' states differ at one index: {' '.join(hashes)}")
    return hashes
