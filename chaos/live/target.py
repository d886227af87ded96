"""The `Cluster` that a `LiveCluster` behind Toxiproxy makes."""

import asyncio
import contextlib
import hashlib
import signal
from collections.abc import Callable

import msgspec
import orjson

from chaos.history.events import Answer, History, Led, Replica, Request
from chaos.history.rows import Json
from chaos.history.view import View
from chaos.live.agent_watch import AgentWatch
from chaos.live.cluster import LiveCluster
from chaos.live.process_watch import ProcessWatch
from chaos.live.reader import Reader
from chaos.live.requester import Requester
from chaos.live.shaper import Shaper
from chaos.runner.cluster import Flow, Power
from client.supervisor import linux
from client.supervisor.state_dir import StateDir

_PROCESS_POLL_S = 0.02
_SERVER_POLL_S = 0.1
_SERVER_TIMEOUT_S = 1.0
_AGENT_POLL_S = 0.5


class Target:
    watch_s = 4.0

    def __init__(
        self,
        cluster: LiveCluster,
        history: History,
        processes: ProcessWatch,
        reader_at: Callable[[str], Reader],
        requester: Requester,
    ) -> None:
        self._cluster, self._processes, self._requester = cluster, processes, requester
        self._shaper = Shaper(cluster.links)
        self._readers = {server.name: reader_at(server.url) for server in cluster.servers}
        self._power = {member.name: Power.UP for member in cluster.members}
        self._switching, self._shaping = asyncio.Lock(), asyncio.Lock()
        # By server, the term that it last said that it leads in.
        self._leading: dict[str, int] = {}
        self._newest_index = 0
        self.history, self.task_command = history, processes.task_command

    def leader(self) -> str | None:
        awake = [server for server in self._leading if self._power[server] is Power.UP]
        return max(awake, key=self._leading.__getitem__, default=None)

    async def request(self, host: str, request: Request, job: Json | None) -> Answer:
        return await self._requester.send(self._cluster[host].url, request, job)

    async def read(self, server: str) -> View:
        view = await self._readers[server].read()
        # What the read says has started or ended must be on record before the read is.
        self._processes.look()
        self._processes.check_own_jobs_start(self._readers[server].obstacles)
        return view

    async def changed(self, index: int) -> None:
        await asyncio.sleep(_SERVER_POLL_S / 2)
        while self._newest_index <= index:
            await asyncio.sleep(_SERVER_POLL_S / 2)

    def glance(self) -> None:
        """Real servers have to be asked."""

    async def compare_replicas(self) -> None:
        for server, reader in self._readers.items():
            reader.forget()
            with contextlib.suppress(ConnectionError, TimeoutError):
                view = await asyncio.wait_for(reader.read_own(), 10 * _SERVER_TIMEOUT_S)
                content = orjson.dumps(msgspec.to_builtins(view), option=orjson.OPT_SORT_KEYS)
                self.history.add(
                    Replica(self.history.now(), server, view.index, hashlib.sha256(content).hexdigest())
                )

    async def set_link(self, one: str, other: str, there: Flow, back: Flow) -> None:
        async with self._shaping:
            await asyncio.to_thread(self._shaper.set, one, other, there, back)

    async def reset_link(self, one: str, other: str) -> None:
        async with self._shaping:
            await asyncio.to_thread(self._shaper.reset, one, other)

    async def set_power(self, host: str, power: Power) -> None:
        member = self._cluster[host]
        async with self._switching:
            self._power[host] = power
            if power is Power.OFF:
                self._processes.blame_power(host)
                member.power_cut()
                self._processes.blame_power(host)
            elif power is Power.KILLED:
                await asyncio.to_thread(member.kill)
            else:
                member.start()
                member.pause() if power is Power.PAUSED else member.resume()
            if power in (Power.KILLED, Power.OFF):
                self._note_leading(host, 0)

    async def kill_task(self, pid: int) -> None:
        self._processes.kill(pid)

    async def kill_supervisor(self, node: str) -> None:
        folder = self._cluster[node].data_dir / "supervisor"
        if folder.is_dir() and (supervisor := StateDir(str(folder)).owner()):
            linux.send_signal(supervisor, signal.SIGKILL)

    def calm(self) -> None:
        self._processes.calm()

    async def watch(self) -> None:
        """Record what only the cluster can see, until cancelled."""
        servers = (self._watch_server(server.name) for server in self._cluster.servers)
        await asyncio.gather(self._watch_processes(), self._watch_agents(), *servers)

    async def _watch_processes(self) -> None:
        while True:
            self._processes.look()
            await asyncio.sleep(_PROCESS_POLL_S)

    async def _watch_agents(self) -> None:
        agents = AgentWatch(self.history, self._cluster.members)
        while True:
            await asyncio.sleep(_AGENT_POLL_S)
            async with self._switching:
                agents.look([host for host, power in self._power.items() if power is not Power.UP])

    async def _watch_server(self, server: str) -> None:
        while True:
            with contextlib.suppress(ConnectionError, TimeoutError):
                async with asyncio.timeout(_SERVER_TIMEOUT_S):
                    stats = await self._readers[server].raft_stats()
                self._newest_index = max(self._newest_index, int(stats["applied_index"]))
                self._note_leading(server, int(stats["term"]) if stats["state"] == "Leader" else 0)
            await asyncio.sleep(_SERVER_POLL_S * (1 if server in self._leading else 2))

    def _note_leading(self, server: str, term: int) -> None:
        """A term of 0 means that it does not lead."""
        if (before := self._leading.get(server, 0)) == term:
            return
        if before:
            self.history.add(Led(self.history.now(), server, self._leading.pop(server), leading=False))
        if term:
            self._leading[server] = term
            self.history.add(Led(self.history.now(), server, term, leading=True))
