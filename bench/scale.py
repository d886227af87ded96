"""moorage alone: three real servers on busy cores, under churn, and at rest."""

import itertools
import os
import sys
import time
from collections.abc import Iterator

import psutil

from bench.lab import MOORAGE, Host, Lab
from bench.light_nodes import ALL_WELCOMED
from bench.side_by_side import MIB, seconds_until
from chaos.live.waiting import until

Figures = Iterator[tuple[str, float]]

ELECTED = "leading the cluster"
DISCONNECTED = "gone silent"
_SHORT_MEMORY = "\n".join(
    f'{key} = "30s"'
    for key in ("job_gc_interval", "job_gc_threshold", "eval_gc_threshold", "deployment_gc_threshold")
)


def busy() -> Figures:
    """Two minutes of writes, while four spinning processes for each core compete with the servers."""
    with Lab(MOORAGE, servers=3, nodes=1) as lab:
        elections = logged(lab, ELECTED)
        for number in range(4 * len(os.sched_getaffinity(0))):
            lab.host(f"spinner{number}").start([sys.executable, "-c", "while True: pass"])
        took_s, end_s = [], time.monotonic() + 120
        while time.monotonic() < end_s:
            took_s.append(seconds_until(lambda: True, after=lambda: lab.submit("job"), every_s=0))
        yield "writes", len(took_s)
        yield "ms for the slowest", 1000 * max(took_s)
        yield "false disconnects", logged(lab, DISCONNECTED)
        yield "elections", logged(lab, ELECTED) - elections


def churn(minutes: int) -> Figures:
    """Ten jobs of 20 are alive at any time. Each second the oldest is stopped and a new one submitted."""
    with Lab(MOORAGE, servers=3, nodes=0, server_config=_SHORT_MEMORY) as lab:
        leader = lab.leader()
        add_light_nodes(lab, 50)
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


def add_light_nodes(lab: Lab, count: int, per_site: int = 0) -> list[Host]:
    """Half on each of two hosts, so that half can be cut off."""
    hosts = [lab.host(name) for name in ("far", "near")]
    for host in hosts:
        start_light_nodes(lab, host, count // 2, f"{host.name}-site" if per_site else "", per_site or 1)
    until("all nodes to be welcomed", lambda: all(ALL_WELCOMED in host.log() for host in hosts), 180)
    return hosts


def start_light_nodes(lab: Lab, host: Host, count: int, site_prefix: str, per_site: int) -> None:
    servers = [f"{server.address}:4647" for server in lab.servers]
    arguments = [host.name, str(count), site_prefix, str(per_site), *servers]
    host.start([sys.executable, "-m", "bench.light_nodes", *arguments])


def logged(lab: Lab, text: str) -> int:
    return sum(server.log().count(text) for server in lab.servers)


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
