"""A run on real processes: the `Cluster` that a `LiveCluster` behind Toxiproxy makes."""

import asyncio
import contextlib
import hashlib
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import aiohttp
import msgspec
import orjson

from chaos.history.events import HISTORY_FORMAT, Answer, Began, Event, History, Led, Replica, Request
from chaos.history.setup import Setup
from chaos.history.view import Json, View
from chaos.live.agent_watch import AgentWatch
from chaos.live.cluster import LiveCluster
from chaos.live.member import MOORAGE, Member
from chaos.live.process_watch import ProcessWatch
from chaos.live.reader import Reader
from chaos.live.requester import Requester
from chaos.live.shaper import Shaper
from chaos.live.upgrade import RollingUpgrade
from chaos.live.waiting import LiveError
from chaos.runner.cluster import Flow, Power
from chaos.runner.run import run
from chaos.schedules.options import format_seconds
from chaos.schedules.schedule import Schedule
from client.supervisor import linux
from client.supervisor.state_dir import StateDir
from rpc.api_client import ApiClient, segment

_PROCESS_POLL_S = 0.02
_SERVER_POLL_S = 0.1
_SERVER_TIMEOUT_S = 1.0
_AGENT_POLL_S = 0.5
# How late a busy machine may make the runner and the agents.
_SLACK_S = 2.0


def run_live(
    schedule: Schedule,
    seed: int,
    listener: Callable[[Event], None] | None = None,
    logs: Path | None = None,
    *,
    secure: bool = False,
    upgrade_from: Path | None = None,
) -> list[Event]:
    """Start a cluster, put it through the schedule, and remove it. The agents' logs are copied to `logs`."""
    listeners = [listener] if listener else []
    if upgrade := RollingUpgrade(upgrade_from, schedule) if upgrade_from else None:
        schedule, listeners = upgrade.schedule, [upgrade.follow, *listeners]
    cluster = _cluster_for(schedule, secure, upgrade)
    with contextlib.closing(cluster):
        try:
            cluster.launch()
            for node in schedule.setup.node_names:
                site = schedule.setup.site_of(node)
                cluster.add_node(_node_config(schedule.setup, node), site=site, wait=False)
            cluster.wait_ready()
            for job in schedule.own_jobs.values():
                _check_placeable(cluster.api, job)
            events = asyncio.run(_run_on(cluster, schedule, seed, listeners))
            if upgrade:
                upgrade.check_complete(cluster.api)
            return events
        finally:
            if logs:
                _copy_logs(cluster.members, logs)


def _check_placeable(api: ApiClient, job: Json) -> None:
    """Else the run would wait out the job's progress deadline, and prove nothing of it."""
    plan = api.put(f"/v1/job/{segment(job['ID'])}/plan", {"Job": job})
    for group in job["TaskGroups"]:
        failure = (plan.get("FailedTGAllocs") or {}).get(group["Name"])
        if failure and failure.get("CoalescedFailures", 0) + 1 >= group["Count"]:
            reasons = [*(failure.get("ConstraintFiltered") or ()), *(failure.get("DimensionExhausted") or ())]
            raise LiveError(f'no node of the harness can run group "{group["Name"]}": {", ".join(reasons)}')


def _needs_docker(schedule: Schedule) -> bool:
    groups = [group for job in schedule.own_jobs.values() for group in job["TaskGroups"]]
    return any(task["Driver"] == "docker" for group in groups for task in group["Tasks"])


def _cluster_for(schedule: Schedule, secure: bool, upgrade: RollingUpgrade | None) -> LiveCluster:
    setup = schedule.setup
    settings: dict[str, object] = {
        "min_heartbeat_ttl": format_seconds(setup.heartbeat_s),
        "heartbeat_grace": format_seconds(setup.grace_s),
        "raft_multiplier": setup.raft_multiplier,
        "raft_snapshot_threshold": setup.snapshot_threshold,
        "raft_trailing_logs": max(1, setup.snapshot_threshold // 4),
    }
    if secure and setup.sites:
        settings["initial_join_token_site"] = "*"
    if setup.collect_after_s:
        ages = (
            "job_gc_interval",
            *(f"{kind}_gc_threshold" for kind in ("job", "eval", "batch_eval", "deployment")),
        )
        settings |= dict.fromkeys(ages, format_seconds(setup.collect_after_s))
    text = "\n".join(f"{name} = {orjson.dumps(value).decode()}" for name, value in settings.items())
    return LiveCluster(
        setup.servers,
        0,
        proxied=True,
        secure=secure,
        resets=any(step.verb == "reset" for step in schedule.steps),
        host_docker=_needs_docker(schedule),
        server_config=text,
        name_prefixes=("s", "n"),
        program_for=upgrade.program if upgrade else lambda folder: MOORAGE,
    )


def _node_config(setup: Setup, node: str) -> str:
    lines = [f"cpu_total_compute = {setup.node_cpu}"]
    if policy_s := setup.node_policy_s(node):
        lines += ["shutdown_orphaned_tasks = true", f'shutdown_orphaned_tasks_timeout = "{policy_s}s"']
    return "\n".join(lines)


def _copy_logs(members: Sequence[Member], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for member in members:
        (folder / f"{member.name}.log").write_text(member.log())


def _session(api: ApiClient, *, force_close: bool) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(force_close=force_close, ssl=api.ssl_context or True)
    return aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(total=None), connector=connector, headers=api.headers
    )


async def _run_on(
    cluster: LiveCluster, schedule: Schedule, seed: int, listeners: list[Callable[[Event], None]]
) -> list[Event]:
    began_s = time.monotonic()
    history = History(
        Began(
            0.0,
            HISTORY_FORMAT,
            "live",
            schedule.name,
            seed,
            schedule.setup,
            _SLACK_S,
            tuple(schedule.own_jobs),
        ),
        lambda: time.monotonic() - began_s,
    )
    history.listeners += listeners
    processes = ProcessWatch(history, cluster.folder, cluster.nodes, list(schedule.own_jobs))
    # A write gets a connection of its own: aiohttp would repeat one whose idle connection had died.
    for_writes = _session(cluster.api, force_close=True)
    with contextlib.closing(processes):
        async with (
            _session(cluster.api, force_close=False) as for_reads,
            for_writes,
            asyncio.TaskGroup() as tasks,
        ):
            target = _Target(cluster, history, processes, for_reads, Requester(for_writes))
            watchers = [tasks.create_task(target.watch_server(server.name)) for server in cluster.servers]
            watchers += [
                tasks.create_task(target.watch_processes()),
                tasks.create_task(target.watch_agents()),
            ]
            await run(target, schedule)
            for watcher in watchers:
                watcher.cancel()
    return history.events


class _Target:
    watch_s = 4.0

    def __init__(
        self,
        cluster: LiveCluster,
        history: History,
        processes: ProcessWatch,
        http: aiohttp.ClientSession,
        requester: Requester,
    ) -> None:
        self._cluster, self._processes, self._requester = cluster, processes, requester
        self._shaper = Shaper(cluster.links)
        self._readers = {server.name: Reader(http, server.url) for server in cluster.servers}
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
        return view

    async def changed(self, index: int) -> None:
        await asyncio.sleep(_SERVER_POLL_S / 2)
        while self._newest_index <= index:
            await asyncio.sleep(_SERVER_POLL_S / 2)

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

    async def watch_processes(self) -> None:
        while True:
            self._processes.look()
            await asyncio.sleep(_PROCESS_POLL_S)

    async def watch_agents(self) -> None:
        agents = AgentWatch(self.history, self._cluster.members)
        while True:
            await asyncio.sleep(_AGENT_POLL_S)
            async with self._switching:
                agents.look([host for host, power in self._power.items() if power is not Power.UP])

    async def watch_server(self, server: str) -> None:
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
