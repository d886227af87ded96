"""moorage alone: three real servers under light nodes, on busy cores, under churn, and at rest."""

import itertools
import os
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from bench.lab import MOORAGE, Host, Lab
from bench.side_by_side import MIB, seconds_until
from fsm.records.base import HOUR, SECOND
from jobspec.config import ServerConfig

Figures = Iterator[tuple[str, float]]

_ALLOCS_PER_NODE = 20
_ALLOCS_PER_JOB = 100
_QUIET_S = 30
_ELECTED = "leading the cluster"
_DISCONNECTED = "gone silent"
_SHORT_MEMORY = "\n".join(
    f'{key} = "30s"'
    for key in ("job_gc_interval", "job_gc_threshold", "eval_gc_threshold", "deployment_gc_threshold")
)


def fleet(nodes: int) -> Figures:
    allocs = nodes * _ALLOCS_PER_NODE
    with Lab(MOORAGE, servers=3, nodes=0) as lab:
        leader = lab.leader()
        resting_s = cpu_s_over(leader.process, 10) / 10
        elections = _logged(lab, _ELECTED)
        far = _add_light_nodes(lab, nodes)[0]

        def submit_all() -> None:
            for number in range(allocs // _ALLOCS_PER_JOB):
                lab.submit(f"job{number}", _ALLOCS_PER_JOB, Disconnect={"LostAfter": HOUR})

        def settled() -> bool:
            slot_counts = lab.slot_counts()
            return (slot_counts["Running"], slot_counts["Starting"], slot_counts["Unknown"]) == (allocs, 0, 0)

        placed_s = seconds_until(
            lambda: lab.total("Starting", "Running") == allocs, after=submit_all, every_s=0.1
        )
        yield f"s to place {allocs:,} allocations", placed_s
        yield (
            "s until all are reported running",
            placed_s + seconds_until(settled, after=lambda: None, every_s=0.1),
        )
        yield "MiB, the leader's memory", leader.process.memory_info().rss / MIB
        beats = _QUIET_S * _heartbeats_per_s(nodes)
        busy_s = cpu_s_over(leader.process, _QUIET_S) - resting_s * _QUIET_S
        yield "ms of the leader's CPU for a heartbeat", 1000 * busy_s / beats
        yield "ms from submitting one allocation until it is reported running", _one_change_ms(lab)
        yield "false disconnects", (disconnects := _logged(lab, _DISCONNECTED))

        def all_replaced() -> bool:
            silent = sum(node["Status"] != "ready" for node in lab.api.get("/v1/nodes"))
            return silent == nodes // 2 and lab.total("Running") == allocs

        seconds_until(all_replaced, after=far.cut, every_s=1)
        yield (
            f"s from healing {nodes // 2} nodes until converged",
            seconds_until(settled, after=far.heal, every_s=0.1),
        )
        yield "MiB, the leader's memory after that", leader.process.memory_info().rss / MIB
        yield "MiB, its peak", _peak_bytes(leader.process) / MIB
        yield "false disconnects since", _logged(lab, _DISCONNECTED) - disconnects - nodes // 2
        yield "elections", _logged(lab, _ELECTED) - elections


def busy() -> Figures:
    """Two minutes of writes, while four spinning processes for each core compete with the servers."""
    with Lab(MOORAGE, servers=3, nodes=1) as lab:
        elections = _logged(lab, _ELECTED)
        for number in range(4 * len(os.sched_getaffinity(0))):
            lab.host(f"spinner{number}").start([sys.executable, "-c", "while True: pass"])
        took_s, end_s = [], time.monotonic() + 120
        while time.monotonic() < end_s:
            took_s.append(seconds_until(lambda: True, after=lambda: lab.submit("job"), every_s=0))
        yield "writes", len(took_s)
        yield "ms for the slowest", 1000 * max(took_s)
        yield "false disconnects", _logged(lab, _DISCONNECTED)
        yield "elections", _logged(lab, _ELECTED) - elections


def churn(minutes: int) -> Figures:
    """Ten jobs of 20 are alive at any time. Each second the oldest is stopped and a new one submitted."""
    with Lab(MOORAGE, servers=3, nodes=0, server_config=_SHORT_MEMORY) as lab:
        leader = lab.leader()
        _add_light_nodes(lab, 50)
        numbers = itertools.count()
        for sixth in range(1, 7):
            memory, disk = [], []
            for number in itertools.islice(numbers, minutes * 10):
                lab.submit(f"job{number}", 20)
                lab.api.delete(f"/v1/job/job{number - 10}")
                time.sleep(1)
                memory.append(leader.process.memory_info().rss)
                disk.append(_bytes_on_disk(leader))
            yield f"MiB, the leader's most memory up to minute {minutes * sixth / 6:g}", max(memory) / MIB
            yield "MiB, its most disk", max(disk) / MIB


def idle() -> Figures:
    with Lab(MOORAGE, servers=3, nodes=1) as lab:
        seconds_until(lambda: lab.total("Running"), after=lambda: lab.submit("job"), every_s=0.1)
        time.sleep(15)
        leader, node = lab.leader(), lab.nodes[0]
        follower = next(server for server in lab.servers if server is not leader)
        hosts = {"leader": leader, "follower": follower, "node": node}
        processes = {
            role: [p for p in host.processes() if p.name() != "sleep"] for role, host in hosts.items()
        }
        before_s = {role: sum(map(cpu_s, own)) for role, own in processes.items()}
        time.sleep(120)
        for role, own in processes.items():
            yield f"% of a core, idle {role}", (sum(map(cpu_s, own)) - before_s[role]) / 120 * 100
            yield f"MiB (PSS), idle {role}", sum(process.memory_full_info().pss for process in own) / MIB


def _add_light_nodes(lab: Lab, count: int) -> list[Host]:
    """Half on each of two hosts, so that half can be cut off."""
    servers = [f"{server.address}:4647" for server in lab.servers]
    hosts = [lab.host(name) for name in ("far", "near")]
    for host in hosts:
        host.start([sys.executable, "-m", "bench.light_nodes", host.name, str(count // 2), *servers])
    lab.wait_ready(count)
    return hosts


def _logged(lab: Lab, text: str) -> int:
    return sum(server.log().count(text) for server in lab.servers)


def _one_change_ms(lab: Lab) -> float:
    def once(name: str) -> float:
        def running() -> bool:
            return bool(lab.api.get(f"/v1/job/{name}/summary")["Summary"]["g"]["Running"])

        took_s = seconds_until(running, after=lambda: lab.submit(name), every_s=0.001)
        lab.api.delete(f"/v1/job/{name}", purge="true")
        time.sleep(0.05)
        return took_s

    return 1000 * statistics.median(once(f"one{number}") for number in range(31))


def _heartbeats_per_s(nodes: int) -> float:
    defaults = ServerConfig()
    return min(nodes * SECOND / defaults.min_heartbeat_ttl_ns, defaults.max_heartbeats_per_second)


def _peak_bytes(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def cpu_s(process: psutil.Process) -> float:
    """Of all its threads and to the nanosecond, where psutil gives hundredths of a second."""
    # What clock_getcpuclockid(3) returns, which Python does not offer.
    return time.clock_gettime(~process.pid << 3 | 2)


def cpu_s_over(process: psutil.Process, seconds: float) -> float:
    before_s = cpu_s(process)
    time.sleep(seconds)
    return cpu_s(process) - before_s


def _bytes_on_disk(server: Host) -> int:
    while True:
        try:
            return sum(file.stat().st_size for file in (server.folder / "data/server").iterdir())
        except FileNotFoundError:
            # Compaction removed it in the meantime.
            continue
