"""What an operator feels, measured in the same way for moorage and for Nomad. Lower is better."""

import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from bench.lab import QUICK_HEARTBEATS, Lab, tasks_of
from chaos.live.waiting import LiveError
from fsm.records.base import HOUR, SECOND
from rpc.api_client import ApiError

MIB = 2**20


def seconds_until(condition: Callable[[], object], *, after: Callable[[], object], every_s: float) -> float:
    started_s = time.perf_counter()
    after()
    while time.perf_counter() - started_s < 180:
        try:
            if condition():
                return time.perf_counter() - started_s
        except ApiError:
            pass
        time.sleep(every_s)
    raise LiveError("what was being timed did not happen in three minutes")


def submit_to_process(program: Sequence[str]) -> float:
    """ms from a job's submission until its process exists: median of 11"""

    def once(name: str) -> float:
        time.sleep(0.4)
        return seconds_until(lambda: tasks_of(name), after=lambda: lab.submit(name), every_s=0.002)

    with Lab(program, servers=3, nodes=1) as lab:
        return 1000 * statistics.median(once(f"job{number}") for number in range(11))


def exec_start(program: Sequence[str]) -> float:
    """ms from an exec job's submission until its process exists: median of 3"""

    def once(name: str) -> float:
        time.sleep(0.4)
        task = {"Driver": "exec", "Resources": {"CPU": 20, "MemoryMB": 128}}
        return seconds_until(lambda: tasks_of(name), after=lambda: lab.submit(name, task=task), every_s=0.002)

    with Lab(program, servers=1, nodes=1) as lab:
        return 1000 * statistics.median(once(f"job{number}") for number in range(3))


def durable_write(program: Sequence[str]) -> float:
    """ms for a job's registration to be acknowledged: median of 150"""

    def once(name: str) -> float:
        time.sleep(0.02)
        return seconds_until(lambda: True, after=lambda: lab.submit(name), every_s=0)

    with Lab(program, servers=3, nodes=0) as lab:
        return 1000 * statistics.median(once(f"job{number}") for number in range(150))


def place_2000(program: Sequence[str]) -> float:
    """s to place 40 jobs of 50 on 24 paused nodes"""
    with Lab(program, 3, 24, 'heartbeat_grace = "5m"', size=2000) as lab, ThreadPoolExecutor(4) as pool:
        for node in lab.nodes:
            node.process.suspend()
        return seconds_until(
            lambda: lab.total("Starting") == 2000,
            after=lambda: list(pool.map(lambda number: lab.submit(f"job{number}", 50), range(40))),
            every_s=0.05,
        )


def failover(program: Sequence[str]) -> float:
    """s from kill -9 of the leader until a write is acknowledged: median of 3"""

    def once(name: str) -> float:
        leader = lab.leader()
        survivor = next(server for server in lab.servers if server is not leader)

        def writes() -> bool:
            lab.submit(name, at=survivor)
            return True

        took_s = seconds_until(writes, after=leader.process.kill, every_s=0.01)
        leader.process.wait()
        seconds_until(lambda: leader.api.get(f"/v1/job/{name}", stale=""), after=leader.start, every_s=0.1)
        time.sleep(1)
        return took_s

    with Lab(program, servers=3, nodes=0) as lab:
        return statistics.median(once(f"job{number}") for number in range(3))


def heal_to_one_copy(program: Sequence[str]) -> float:
    """s from the end of a silent cut until the surplus copy is gone: mean of cuts of 10, 15 and 20 s"""

    def once(number: int) -> float:
        node, name = lab.nodes[number], f"job{number}"
        node.cut()
        time.sleep(10 + 5 * number)
        seconds_until(lambda: len(tasks_of(name)) == 2, after=lambda: None, every_s=0.1)
        return seconds_until(lambda: len(tasks_of(name)) == 1, after=node.heal, every_s=0.02)

    with Lab(program, 1, 4, QUICK_HEARTBEATS) as lab, ThreadPoolExecutor(3) as pool:
        for number, node in enumerate(lab.nodes[:3]):
            lab.submit(
                f"job{number}",
                Affinities=[
                    {"LTarget": "${node.unique.name}", "RTarget": node.name, "Operand": "=", "Weight": 100}
                ],
                Disconnect={"LostAfter": HOUR, "Reconcile": "keep_original"},
                ReschedulePolicy={"Delay": 5 * SECOND, "DelayFunction": "constant", "Unlimited": True},
            )
        seconds_until(lambda: lab.total("Running") == 3, after=lambda: None, every_s=0.1)
        return statistics.mean(pool.map(once, range(3)))


def node_memory(program: Sequence[str]) -> float:
    """MiB (PSS) that a node spends on all but its 20 tasks"""
    with Lab(program, servers=1, nodes=1) as lab:
        seconds_until(lambda: lab.total("Running") == 20, after=lambda: lab.submit("job", 20), every_s=0.1)
        time.sleep(2)
        tasks = tasks_of("job")
        return sum(p.memory_full_info().pss for p in lab.nodes[0].processes() if p.pid not in tasks) / MIB


MEASURES = (submit_to_process, exec_start, heal_to_one_copy, failover, place_2000, durable_write, node_memory)
