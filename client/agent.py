"""The node agent: its parts put together, and all that can be asked of it with no server in reach."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from client import journal, machine
from client.allocs import offline, rollback
from client.allocs.disk_pressure import DiskPressure
from client.allocs.disks import send_disk
from client.allocs.gc import Collector
from client.allocs.image_gc import ImageCollector
from client.allocs.local_alloc import LocalAlloc
from client.allocs.manager import Allocs
from client.allocs.services import CheckStatus
from client.context import NodeContext
from client.errors import NodeError, NotRunningError
from client.interfaces.host import ExecSession, Fingerprint, Host, TaskError, Usage
from client.interfaces.lan import Lan
from client.link.connection import Link, LinkStatus
from client.link.leases import Leases
from client.link.node_info import describe_node
from client.link.sync import Sync
from client.site.catalog import SiteCatalog
from client.site.failover.service import Failover
from client.site.frames import ApiRequest, Holdings
from client.site.mesh import Mesh
from client.site.relay import SiblingRelays
from client.site.sharing import SiteSharing
from client.site.survey import Survey
from client.state.store import NodeStore
from client.state.template_data import TemplateDataCache
from client.timers.backlog import Backlog
from client.timers.launcher import Launcher
from client.wakeup import Wakeup
from fsm.lease.protection import SlotStatus
from fsm.records.alloc import Alloc, SlotKey, Stop, StopCause
from fsm.records.job import JobVersion
from fsm.records.node import Drain, DrainSpec, LocalDrain, Node, NodeInfo, NodeStatus, Room
from fsm.records.observation import Ending
from fsm.records.site import Site
from fsm.world import Channel, ChannelClosedError, World
from jobspec.config import AgentConfig
from rpc.auth.trust import Learned
from rpc.link.streams import Stream

log = logging.getLogger(__name__)

# How long the first report waits for what the last agent missed to be worked through.
_CATCH_UP_S = 1.0


class NodeAgent:
    """Its methods may be called once `ready` is set. They raise NodeError."""

    def __init__(self, config: AgentConfig, world: World, host: Host, lan: Lan | None = None) -> None:
        """`lan` is for a node with a site."""
        assert config.client, "a node needs a client block"
        self.config, self.world, self.host, self._settings = config, world, host, config.client
        self.ready = asyncio.Event()
        self.serve_stream: Callable[[Channel], Awaitable[None]] | None = None
        self.serve_sibling: Callable[[Channel], Awaitable[None]] | None = None
        changed = Wakeup()
        self._store = NodeStore(world, host.database, changed, host.cipher.if_key_is_outside())
        host.cipher.postponed = lambda: self._store.in_files
        record = self._store.node
        self._measured = Fingerprint(Room())
        info = describe_node(config, record.now, self._measured, {}, host.drivers, world.level)
        self._node = node = NodeContext(
            world,
            host,
            record,
            TemplateDataCache(world.disk, host.cipher),
            info,
            changed,
            self._open_disk_stream,
        )
        self._tasks = asyncio.TaskGroup()
        self._lan, self.mesh = lan, Mesh(node, lan) if lan else None
        self._allocs: Allocs = Allocs(node, self._store, self._tasks, lambda local: self._sync.saved(local))
        self._leases = Leases(node, self._allocs.living)
        self._sync: Sync = Sync(node, self._allocs, self._leases, self._accept_stream)
        self._relays: SiblingRelays | None = None
        self._failover: Failover | None = None
        self._site_parts: list[Callable[[], Coroutine[None, None, None]]] = []
        self.survey = Survey(node, self.mesh, self._holdings, lambda: self.connected)
        if lan and (mesh := self.mesh):
            self._relays = SiblingRelays(node, mesh, lan, self._direct_server)
            node.sharing = SiteSharing(node, mesh, host.caches, self._direct_server)
            self._site_parts = [mesh.run, self._relays.run, SiteCatalog(node, mesh, self._allocs.locals).run]
            self._failover = Failover(node, mesh, self._allocs.locals, lambda: not self._store.failure)
            self._sync.failover_listener = self._failover
            self._site_parts += [self._failover.run, self.survey.run]
            mesh.serve(ApiRequest, self._serve_sibling)
        servers = self._settings.servers
        self._link: Link = Link(world.network, world.clock, world.random, self._sync, servers, self._relays)
        self._addresses = machine.AddressWatch(node, self._settings.network_interface, self._readdress)
        self._collector = Collector(node, self._allocs, self._settings)
        self._launcher = Launcher(node, self._allocs, self.mesh, lambda: self.connected)
        self._backlog = Backlog(node, self._allocs, self._settings.gc_max_allocs, lambda: self.connected)
        self._pressure = DiskPressure(node, self._store, self._collector)

    async def run(self) -> None:
        """Until cancelled, which leaves the tasks running."""
        self._measured = await self.host.fingerprint()
        machine.recognise(self._node, self._measured.traits)
        if self.mesh:
            await self.mesh.prepare()
        self._addresses.look()
        try:
            await self._begin_incarnation()
            inventory = await self.host.supervisor.attach(self._allocs.exited, self._allocs.expired)
            async with self._tasks as tasks:
                self._allocs.restore(inventory)
                tasks.create_task(self._store.keep_saved())
                await self._impose_policy()
                self._start_parts(tasks)
                await self._catch_up()
                self.ready.set()
                await self._link.run()
        finally:
            self.host.supervisor.detach()
            self.host.database.close()

    @property
    def node_id(self) -> str:
        return self.info.id

    @property
    def info(self) -> NodeInfo:
        return self._node.info

    @property
    def site(self) -> Site:
        return self._node.site

    @property
    def endorsement(self) -> bytes:
        """The cluster's signed word that this node has joined."""
        kept = self._node.record.now.endorsement
        return kept.identity if kept else b""

    @property
    def learned(self) -> Learned:
        record = self._node.record.now
        return Learned(record.endorsement.authorities if record.endorsement else "", record.cluster_time_ns)

    @property
    def connected(self) -> bool:
        return self._sync.connected

    @property
    def static_meta(self) -> dict[str, str]:
        return self._settings.meta

    @property
    def dynamic_meta(self) -> dict[str, str | None]:
        return self._node.record.now.meta

    def link_status(self) -> LinkStatus:
        return self._link.status()

    def leases_left_s(self) -> dict[str, float]:
        return {local.id: local.lease_left_s for local in self._allocs.locals() if local.lease}

    def failover_statuses(self) -> list[SlotStatus]:
        """Of the slots with failover that this node has a part in."""
        return self._failover.statuses(connected=self.connected) if self._failover else []

    def voter_name(self, voter: str) -> str:
        """Of this node, a sibling, or the servers."""
        return self._failover.name_of(voter) if self._failover else voter

    async def take_over(self, job_id: str, group: str) -> list[SlotKey]:
        """For a person who vouches that the missing machines are off. An empty job or group means any."""
        if self._failover is None:
            raise NodeError("this node has no site")
        return await self._failover.take_over(job_id, group, connected=self.connected)

    def open_stream(self) -> Channel:
        """To the servers. Raises ChannelClosedError."""
        return self._link.open_stream()

    def ask_sibling(self, node_id: str) -> Channel:
        """For one HTTP request. Raises ChannelClosedError."""
        if self.mesh is None:
            raise ChannelClosedError("this node has no site")
        return self.mesh.open(node_id, ApiRequest())

    def node(self) -> Node:
        """The servers' last word on it, with what has changed here since."""
        record = self._node.record.now
        status = NodeStatus.READY if self.connected else NodeStatus.DISCONNECTED
        node = replace(
            record.row or Node(self.info, 0),
            info=replace(self.info, relayed_by=self._sync.relayed_by),
            status=status,
            last_heard_ns=self._sync.last_contact_ns,
        )
        if record.drain is None:
            return node
        if (spec := record.drain.spec) is None:
            return replace(node, drain=None, eligible=True)
        force_at_ns = spec.force_at_ns(record.drain_started_ns)
        return replace(node, drain=Drain(spec, record.drain_started_ns, force_at_ns), eligible=False)

    def allocs(self) -> list[Alloc]:
        return [_local_view(local) for local in self._allocs.locals()]

    def alloc(self, alloc_id: str) -> Alloc:
        return _local_view(self._allocs.runner(alloc_id).local)

    def version(self, alloc_id: str) -> JobVersion:
        return self._allocs.runner(alloc_id).local.record.version

    def needs_servers_to_start(self, alloc_id: str) -> bool:
        return bool(self._allocs.runner(alloc_id).local.fence_ns or self._node.record.now.fence_ns)

    def alloc_folder(self, alloc_id: str) -> Path:
        return Path(self.host.folders.path(self._allocs.runner(alloc_id).local.id))

    def check_statuses(self, alloc_id: str) -> list[CheckStatus]:
        return list(self._allocs.runner(alloc_id).services.checks.values())

    async def alloc_usage(self, alloc_id: str) -> dict[str, Usage]:
        tasks = self._allocs.runner(alloc_id).local.view.tasks
        runs = {name: task.run for name, task in tasks.items() if task.run and task.alive}
        return dict(zip(runs, await asyncio.gather(*map(self.host.usage, runs.values())), strict=True))

    async def stop_alloc(self, alloc_id: str, skip_shutdown_delay: bool = False) -> None:
        """Returns once the stop is on disk, which is before the tasks are gone."""
        local = self._allocs.runner(alloc_id).local
        offline.stop_locally(local, "An operator stopped it on the node", skip_delays=skip_shutdown_delay)
        await local.durable.commit()

    async def restart_alloc(self, alloc_id: str, task: str = "", all_tasks: bool = False) -> None:
        runner = self._allocs.runner(alloc_id)
        if runner.local.record.ending is Ending.STOPPED_LOCALLY and not task:
            await self.start_alloc(alloc_id)
        else:
            runner.restart(task, all_tasks)

    async def start_alloc(self, alloc_id: str) -> None:
        """Undoes `stop_alloc`."""
        local = self._allocs.runner(alloc_id).local
        if why := offline.why_not_startable(local, connected=self.connected):
            raise NodeError(f"allocation {alloc_id[:8]} cannot be started: {why}")
        await self._allocs.start_again(local)
        await local.durable.commit()

    async def roll_back(self, alloc_id: str) -> int:
        """Returns the job version that it goes back to, once the decision is on disk."""
        local = self._allocs.runner(alloc_id).local
        rollback.begin(local, "an operator asked for that")
        version = local.alloc.at_fallback.job_version
        await local.durable.commit()
        return version

    async def signal_alloc(self, alloc_id: str, signal_name: str, task: str = "") -> None:
        runner = self._allocs.runner(alloc_id)
        chosen = [runner.task(task)] if task else [each for each in runner.tasks.values() if each.view.alive]
        if not chosen:
            raise NotRunningError(f"allocation {alloc_id[:8]} is not running")
        for each in chosen:
            if task or each.view.alive:
                await each.signal(signal_name or "SIGKILL", "Task being sent a signal")

    async def exec(self, alloc_id: str, task: str, argv: Sequence[str], tty: bool) -> ExecSession:
        handle = self._allocs.runner(alloc_id).task(task)
        if (run := handle.view.run) is None or run.exit:
            raise NotRunningError(f'the task "{task}" is not running')
        if not argv:
            raise NodeError("a command is needed")
        try:
            return await handle.driver.exec(handle, run, argv, tty)
        except TaskError as error:
            raise NodeError(str(error)) from None

    async def drain(self, spec: DrainSpec | None) -> None:
        """Drain the node without the servers, who take it over when they hear of it. None undoes it."""
        record = self._node.record
        number = max(record.now.drain_number, record.now.row.local_drain_number if record.now.row else 0) + 1
        record.change(
            drain=LocalDrain(number, spec), drain_number=number, drain_started_ns=self._node.now_ns()
        )
        for local in [local for local in self._allocs.locals() if local.record.stopped_by_drain]:
            if not offline.why_not_startable(local, connected=self.connected):
                await self._allocs.start_again(local)
        await record.commit()

    async def set_meta(self, changes: Mapping[str, str | None]) -> None:
        """None removes a key, also one from the config."""
        meta = {**self.dynamic_meta, **changes}
        self._node.record.change(
            meta={key: value for key, value in meta.items() if value is not None or key in self.static_meta}
        )
        self._describe()
        await self._node.record.commit()

    def note(self, kind: str, text: str, job_id: str = "", actor: str = "") -> None:
        """For the servers' history."""
        journal.note(self._node, kind, text, job_id, actor)

    async def collect_garbage(self, alloc_id: str = "") -> None:
        await self._collector.collect_now(alloc_id)

    async def _begin_incarnation(self) -> None:
        record = self._node.record
        last = record.now.incarnation
        fence_ns = min(filter(None, (record.now.fence_ns, self._settings.fence_ns)), default=0)
        if record.now.boot_id == self.host.boot_id:
            self.note("restart", "The agent has restarted")
        elif record.now.boot_id:
            self.note("reboot", "The machine has restarted")
        record.change(incarnation=last + 2, fence_ns=fence_ns, boot_id=self.host.boot_id)
        try:
            await self._store.save()
        except OSError as error:
            if record.saved is None:
                raise NodeError(f"cannot write {self._store.path}: {error}") from None
            # Its tasks still need an agent. With the number between, the next start still has a higher one.
            record.change(incarnation=last + 1)

    async def _impose_policy(self) -> None:
        runners = self._allocs.runners.values()
        if self._node.record.now.fence_ns:
            await self._leases.impose_policy([runner.local for runner in runners if runner.alive])
        for local in self._allocs.locals():
            local.refence()

    def _start_parts(self, tasks: asyncio.TaskGroup) -> None:
        tasks.create_task(self._leases.run())
        for part in self._site_parts:
            tasks.create_task(part())
        tasks.create_task(self.host.addresses.watch(self._addresses.look))
        tasks.create_task(self._node.template_data.known.keep_saved())
        tasks.create_task(self._encrypt_old_files())
        tasks.create_task(self._collector.run())
        tasks.create_task(self._pressure.run(self._describe))
        if images := self.host.images:
            tasks.create_task(ImageCollector(self._node, self._allocs, images, self.open_stream).run())
        tasks.create_task(self.host.supervisor.upgrade(self._allocs.exit_code_matters))
        tasks.create_task(offline.enforce_drain(self._node, self._allocs))
        tasks.create_task(self._resume_if_alone())
        tasks.create_task(self._run_timers())
        tasks.create_task(self._backlog.run())
        for driver in self.host.drivers.values():
            tasks.create_task(driver.monitor(self._describe))

    async def _encrypt_old_files(self) -> None:
        was_postponed = self._store.in_files
        await self._node.changed.until(lambda: not self._store.in_files)
        self._node.template_data.encrypt()
        # A hook encrypts its files as it takes them up, which it has otherwise just done.
        for runner in self._allocs.runners.values() if was_postponed else ():
            for task, hook in itertools.product(runner.tasks.values(), self.host.hooks):
                if task.view.alive:
                    hook.restore(task)

    async def _catch_up(self) -> None:
        """So that the first report does not call running what ended while no agent was there."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_S):
                for runner in list(self._allocs.runners.values()):
                    await runner.catch_up()

    async def _resume_if_alone(self) -> None:
        changed, allocs = self._node.changed, self._allocs
        await changed.until(lambda: allocs.synced, offline.TRY_SERVERS_S)
        await changed.until(lambda: allocs.synced or not self.connected)
        while self._sync.is_clone and not allocs.synced:
            await changed.until(lambda: allocs.synced, offline.TRY_SERVERS_S)
        if not allocs.synced:
            offline.resume_without_servers(self._node, allocs)

    async def _run_timers(self) -> None:
        """A job may have been stopped or changed while the agent was away, so the servers are tried first."""
        await self._node.changed.until(lambda: self._allocs.synced, offline.TRY_SERVERS_S)
        await self._launcher.run()

    def _readdress(self) -> None:
        self._describe()
        self._allocs.addresses_changed()

    def _describe(self) -> None:
        record, networks = self._node.record.now, self._addresses.networks
        info = describe_node(
            self.config, record, self._measured, networks, self.host.drivers, self.world.level
        )
        if self._lan and self.mesh:
            address = self._lan.address(networks.get("default", ""))
            info = replace(info, sibling_certificate=self.mesh.certificate, sibling_address=address)
        self._node.info = replace(info, disk_pressure=self._pressure.reason)
        self._node.changed.notify()

    def _holdings(self) -> Holdings:
        locals_ = list(self._allocs.locals())
        versions = {local.id: local.record.version for local in locals_}
        unsettled = tuple(local.id for local in locals_ if local.observed.dead and not local.record.retired)
        return Holdings(
            self.node(), tuple(self.allocs()), versions, unsettled, tuple(self.failover_statuses())
        )

    async def _serve_sibling(self, _: str, __: ApiRequest, stream: Channel) -> None:
        if self.serve_sibling:
            await self.serve_sibling(stream)

    def _direct_server(self) -> str:
        return self._link.direct_server()

    def _open_disk_stream(self) -> Channel:
        return self._link.open_stream(for_disk=True)

    def _accept_stream(self, stream: Channel) -> None:
        self._tasks.create_task(self._serve(stream))

    async def _serve(self, stream: Channel) -> None:
        try:
            if isinstance(stream, Stream) and stream.for_disk:
                await send_disk(stream, self._allocs.disk_owner)
            elif self.serve_stream:
                await self.serve_stream(stream)
        except ChannelClosedError:
            pass
        except Exception:
            # One bad request must not take the agent down.
            log.exception("a request from the servers failed")
        finally:
            stream.close()


def _local_view(local: LocalAlloc) -> Alloc:
    stop = local.alloc.stop
    if stop is None and local.record.ending is Ending.STOPPED_LOCALLY:
        stop = Stop(StopCause.OPERATOR, "stopped on the node")
    return replace(local.as_given, observed=local.observed, stop=stop)
