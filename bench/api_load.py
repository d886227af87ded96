"""Many clients at a server's HTTP API."""

import asyncio
import itertools
import multiprocessing
import socket
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection

import aiohttp

from bench.lab import MOORAGE, Host, Lab, job_of
from bench.scale import Figures
from bench.side_by_side import MIB

_CLIENTS = 200


def _session(host: Host) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(host.api.address, connector=connector, raise_for_status=True)


def write_rate(program: Sequence[str]) -> float:
    """jobs registered each second by 32 clients, over 10 s; here more is better"""
    numbers = itertools.count()

    async def write(http: aiohttp.ClientSession, until_s: float) -> None:
        while time.perf_counter() < until_s:
            async with http.put("/v1/jobs", json={"Job": job_of(f"job{next(numbers)}")}) as reply:
                await reply.read()

    async def measure(leader: Host) -> float:
        async with _session(leader) as http:
            started_s = time.perf_counter()
            await asyncio.gather(*(write(http, started_s + 10) for _ in range(32)))
            return next(numbers) / (time.perf_counter() - started_s)

    with Lab(program, servers=3, nodes=0) as lab:
        return asyncio.run(measure(lab.leader()))


def long_polls() -> Figures:
    async def poll(http: aiohttp.ClientSession, answers: list[float]) -> None:
        index = "0"
        while True:
            async with http.get("/v1/jobs", params={"index": index}) as reply:
                await reply.read()
                index = reply.headers["X-Nomad-Index"]
                answers.append(time.perf_counter())

    def write(lab: Lab, prefix: str) -> list[float]:
        took_ms = []
        for number in range(100):
            time.sleep(0.02)
            started_s = time.perf_counter()
            lab.submit(f"{prefix}{number}")
            took_ms.append(1000 * (time.perf_counter() - started_s))
        return sorted(took_ms)

    async def poll_until_told(leader: Host, done: Connection) -> None:
        answers: list[float] = []
        async with _session(leader) as http:
            polls = [asyncio.create_task(poll(http, answers)) for _ in range(_CLIENTS)]
            await asyncio.to_thread(done.recv)
            for each in polls:
                each.cancel()
            await asyncio.gather(*polls, return_exceptions=True)
        done.send(len(answers) / (answers[-1] - answers[0]))

    with Lab(MOORAGE, servers=3, nodes=0) as lab:
        yield "ms for a write alone: median of 100", statistics.median(write(lab, "alone"))
        # A process apart, or the writer would wait for the pollers' share of the interpreter.
        leader, (ours, theirs) = lab.leader(), multiprocessing.Pipe()
        fork = multiprocessing.get_context("fork")
        (pollers := fork.Process(target=lambda: asyncio.run(poll_until_told(leader, theirs)))).start()
        time.sleep(1)
        took_ms = write(lab, "watched")
        ours.send(None)
        yield f"ms while {_CLIENTS} clients long-poll /v1/jobs: median of 100", statistics.median(took_ms)
        yield "ms for the slowest tenth of those, at least", took_ms[90]
        yield "answers a second to the pollers", ours.recv()
        pollers.join()


def stalled_readers() -> Figures:
    with Lab(MOORAGE, servers=1, nodes=0) as lab, ExitStack() as sockets:
        templates = [{"DestPath": f"local/{n}", "EmbeddedTmpl": "x" * 300_000} for n in range(10)]
        lab.submit("large", task={"Templates": templates})
        server, readers = lab.servers[0], []
        before = server.process.memory_info().rss
        for _ in range(_CLIENTS):
            readers.append(reader := sockets.enter_context(socket.socket()))
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            reader.connect((server.address, 4646))
            reader.sendall(b"GET /v1/job/large HTTP/1.1\r\nHost: bench\r\n\r\n")
        statuses = Counter(reader.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL)[-3:] for reader in readers)
        grown = server.process.memory_info().rss - before
        yield f"MiB more for {_CLIENTS} clients that ask for a 3 MB job and never read", grown / MIB
        yield "of them were turned away with a 429", statuses[b"429"]
