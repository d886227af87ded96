"""Three real servers under a fleet of light nodes, in sites of three. One fleet gives every figure."""

import os
import signal
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from bench.lab import MOORAGE, Host, Lab
from bench.light_nodes import LEASE_LEFT, LEASE_LOST
from bench.scale import DISCONNECTED, ELECTED, Figures, add_light_nodes, cpu_s, cpu_s_over, logged
from bench.side_by_side import MIB, seconds_until
from chaos.live.waiting import until
from fsm.records.base import HOUR, SECOND

_ALLOCS_PER_JOB = 100
_NODES_PER_SITE = 3
# Long enough for one sweep of all jobs.
_REST_S = 60
_FENCE_S = 30


def fleet(nodes: int, allocs: int) -> Figures:
    with Lab(MOORAGE, servers=3, nodes=0) as lab:
        run = Fleet(lab, nodes, allocs)
        for part in (run.join, run.place, run.rest, run.ask, run.cut_and_heal, run.kill_leader):
            yield from part()


def leader_killed(nodes: int, allocs: int) -> Figures:
    """The last part alone, on a fleet that has not been cut."""
    with Lab(MOORAGE, servers=3, nodes=0) as lab:
        run = Fleet(lab, nodes, allocs)
        for part in (run.join, run.place, run.kill_leader):
            yield from part()


class Fleet:
    def __init__(self, lab: Lab, nodes: int, allocs: int) -> None:
        self._lab, self._nodes, self._allocs = lab, nodes, allocs
        self.leader = lab.leader()
        self._elections = logged(lab, ELECTED)
        self._light: list[Host] = []
        self._cut_off = 0

    def join(self) -> Figures:
        def start() -> None:
            self._light = add_light_nodes(self._lab, self._nodes, _NODES_PER_SITE)

        yield from self._timed(f"until {self._nodes:,} nodes have joined", start, lambda: True)

    def place(self) -> Figures:
        lab = self._lab

        def submit_all() -> None:
            for number in range(self._allocs // _ALLOCS_PER_JOB):
                lab.submit(f"job{number}", _ALLOCS_PER_JOB, Disconnect={"LostAfter": HOUR})

        def placed() -> bool:
            return lab.total("Starting", "Running") == self._allocs

        yield from self._timed(f"to place {self._allocs:,} allocations", submit_all, placed)
        yield from self._timed("more until all are reported running", lambda: None, self._settled)

    def rest(self) -> Figures:
        yield "% of a core, the leader at rest", 100 * cpu_s_over(self.leader.process, _REST_S) / _REST_S
        yield "MiB, its memory (RSS)", self.leader.process.memory_info().rss / MIB

    def ask(self) -> Figures:
        one_ms = 1000 * statistics.median(self._run_one(f"one{number}") for number in range(15))
        yield "ms from submitting one allocation until it is reported running", one_ms
        environment = os.environ | {"NOMAD_ADDR": f"http://{self.leader.address}:4646"}
        for command in ("job status", "node status", "site list"):
            began_s = time.perf_counter()
            subprocess.run([*MOORAGE, *command.split()], env=environment, check=True, capture_output=True)
            yield f"s for `{command}`", time.perf_counter() - began_s

    def cut_and_heal(self) -> Figures:
        lab, far, half = self._lab, self._light[0], self._nodes // 2
        yield "false disconnects so far", (before := logged(lab, DISCONNECTED))

        def cut() -> None:
            far.cut()
            # Their dials would reach nobody, and would take the servers' cores.
            far.process.send_signal(signal.SIGSTOP)

        def heal() -> None:
            far.heal()
            far.process.send_signal(signal.SIGCONT)

        yield from self._timed(
            f"until the cut of {half:,} nodes is noticed, for all of them",
            cut,
            lambda: logged(lab, DISCONNECTED) - before >= half,
        )
        self._cut_off = half
        yield from self._timed(
            "more until their work runs elsewhere", lambda: None, lambda: lab.total("Running") == self._allocs
        )
        yield "allocations were cut off", lab.total("Unknown")
        yield from self._timed("from the heal until one copy of each is left", heal, self._settled)
        yield "MiB, the leader's memory after that", self.leader.process.memory_info().rss / MIB
        yield "MiB, its peak", _peak_bytes(self.leader.process) / MIB

    def kill_leader(self) -> Figures:
        lab = self._lab
        # It fits into what the others leave of a full node.
        small = {"Resources": {"CPU": 10, "MemoryMB": 16}}
        lab.submit("fenced", kind="system", task=small, Disconnect={"StopOnClientAfter": _FENCE_S * SECOND})
        until("a fenced copy on each node", lambda: self._running("fenced") == self._nodes, 120)
        # By then the nodes' heartbeats are out of step, and some leases are a third over.
        busy_s = cpu_s_over(self.leader.process, _FENCE_S / 3)
        yield f"% of a core, the leader with a {_FENCE_S} s lease on each node", 300 * busy_s / _FENCE_S
        yield "elections so far", logged(lab, ELECTED) - self._elections
        self._elections = logged(lab, ELECTED)

        killed, survivors = self.leader, [each for each in lab.servers if each is not self.leader]
        killed.process.kill()
        ends_s = time.monotonic() + 1.5 * _FENCE_S
        lab.servers = survivors
        self.leader = lab.leader()
        lab.api, lab.servers = self.leader.api, [*survivors, killed]
        yield "s of the new leader's CPU", cpu_s_over(self.leader.process, ends_s - time.monotonic())
        yield "leases lost, by the nodes' own clocks", sum(h.log().count(LEASE_LOST) for h in self._light)
        least_left = (host.log().rpartition(LEASE_LEFT)[2].split()[0] for host in self._light)
        yield "s were left of the lease that came closest, rounded down", min(map(int, least_left))
        # A copy that was given up and then replaced is counted too.
        counts = lab.api.get("/v1/job/fenced/summary")["Summary"]["g"]
        ended = sum(counts[status] for status in ("Lost", "Unknown", "Complete", "Failed"))
        yield "leases lost, by the servers' count", max(ended, self._nodes - counts["Running"])
        yield "false disconnects in all", logged(lab, DISCONNECTED) - self._cut_off
        yield "elections besides the forced one", logged(lab, ELECTED) - self._elections - 1

    def _timed(self, meaning: str, act: Callable[[], object], done: Callable[[], object]) -> Figures:
        """With CPU time, which other work on the machine distorts less."""
        before_s, others_before_s = cpu_s(self.leader.process), self._others_cpu_s()
        yield f"s {meaning}", seconds_until(done, after=act, every_s=max(0.1, self._nodes / 10_000))
        yield "  s of the leader's CPU", cpu_s(self.leader.process) - before_s
        for name, now_s in self._others_cpu_s().items():
            yield f"  s of the {name}' CPU", now_s - others_before_s[name]

    def _others_cpu_s(self) -> dict[str, float]:
        followers = [server for server in self._lab.servers if server is not self.leader]
        groups = {"followers": followers, "light nodes": self._light}
        return {name: sum(cpu_s(host.process) for host in hosts) for name, hosts in groups.items()}

    def _settled(self) -> bool:
        counts = self._lab.slot_counts()
        return (counts["Running"], counts["Starting"], counts["Unknown"]) == (self._allocs, 0, 0)

    def _running(self, job: str) -> int:
        return int(self._lab.api.get(f"/v1/job/{job}/summary")["Summary"]["g"]["Running"])

    def _run_one(self, job: str) -> float:
        lab = self._lab
        took_s = seconds_until(lambda: self._running(job), after=lambda: lab.submit(job), every_s=0.001)
        lab.api.delete(f"/v1/job/{job}", purge="true")
        time.sleep(0.05)
        return took_s


def _peak_bytes(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])
