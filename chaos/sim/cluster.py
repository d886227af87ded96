"""A `Cluster` of real servers and node agents on simulated hosts."""

import asyncio
import itertools
import random
from collections import Counter
from dataclasses import replace
from functools import partial

from chaos.history.events import HISTORY_FORMAT, Answer, Began, History, Led, Replica, Request, Result, Swept
from chaos.history.rows import Json
from chaos.history.setup import to_ns
from chaos.history.view import View
from chaos.runner.cluster import Flow, Power
from chaos.schedules.equipment import equip
from chaos.schedules.schedule import Schedule
from chaos.sim import garbling, http
from chaos.sim.enrolment import JOIN_TOKEN, MANAGEMENT_TOKEN, CheckedNetwork
from chaos.sim.host import SimHost
from chaos.sim.lan import SimLan
from chaos.sim.loop import ProcessDiedError, SimLoop
from chaos.sim.network import Queue, SimNetwork
from chaos.sim.new_servers import NewServers
from chaos.sim.reader import Reader
from chaos.sim.requests import ask_node, ask_server
from chaos.sim.tasks import SimNodeHost, Tasks
from client.agent import NodeAgent
from client.link.credential import NodeCredential
from fsm import snapshot
from fsm.raft.api import FatalError
from fsm.records.levels import LEVEL
from fsm.records.node import HostVolume, Room
from fsm.store import Change
from fsm.world import Channel, World
from jobspec.config import AclConfig, AgentConfig, ClientConfig, ServerConfig
from rpc.api.app import build_app
from rpc.auth.joining import NodePass
from rpc.auth.secrets import hashed
from rpc.http.errors import ApiError
from rpc.server.enrolment import check_node
from rpc.server.errors import UnavailableError
from rpc.server.server import Server

# Replicas are compared at each index that this divides, and at the end.
_COMPARE_EVERY = 32
_SLACK_S = 0.1
_NODE_MEMORY_MB, _NODE_DISK_MB = 16_000, 100_000


class SimCluster:
    # Longer than a leader takes between sweeps.
    watch_s = 65.0
    task_command = ("simulated",)

    def __init__(self, loop: SimLoop, schedule: Schedule, seed: int) -> None:
        setup = self._setup = schedule.setup
        chance = random.Random(seed)
        began = Began(
            0.0, HISTORY_FORMAT, "sim", schedule.name, seed, setup, _SLACK_S, tuple(schedule.own_jobs)
        )
        self.history = History(began, lambda: loop.now)
        self.network = SimNetwork(loop, chance, setup.latency_s, setup.latency_s)
        self.network.uplinks = {name: (Queue(), Queue()) for name in setup.node_names}
        self.hosts = {
            name: SimHost(
                self.network, name, clock_rate=1 + setup.drift * chance.choice((-1, 1, chance.uniform(-1, 1)))
            )
            for name in setup.server_names + setup.node_names
        }
        for name in setup.old_hosts:
            self.hosts[name].level = LEVEL - 1
        self._tasks = Tasks(self.history, itertools.count(1))
        self._equipment = equip(setup, schedule.own_jobs)
        self._machines = {name: self._machine(name) for name in setup.node_names}
        # The latest agent of each host, alive or not.
        self.servers: dict[str, Server] = {}
        self.agents: dict[str, NodeAgent] = {}
        self._subnets: dict[str, dict[str, SimLan]] = {site: {} for site in setup.site_names}
        self._policies_s = {name: setup.node_policy_s(name) for name in setup.node_names}
        self._reader = Reader()
        self._leading: dict[str, int] = {}
        self._swept: Counter[str] = Counter()
        self._saved: list[bytes] = []
        self._leaving: set[str] = set()
        self._sites = {name: setup.site_of(name) for name in setup.node_names}
        self._join_tokens = dict.fromkeys(setup.node_names, JOIN_TOKEN)
        self._new_servers: NewServers | None = None
        self._newest_index, self._moved = 0, asyncio.Event()
        # The rules by which the scheduler has decided, each with the allocations that it was applied to.
        self.rules: dict[str, set[str]] = {}

    def _machine(self, name: str) -> SimNodeHost:
        given = self._equipment[name]
        memory_mb, disk_mb = _NODE_MEMORY_MB + given.room.memory_mb, _NODE_DISK_MB + given.room.disk_mb
        room = Room(self._setup.node_cpu, memory_mb, disk_mb)
        machine = SimNodeHost(self.hosts[name], self._tasks, room, given.drivers)
        machine.addresses.host_networks = given.host_networks
        if self._setup.docker_nodes:
            machine.install_docker(healthy=name in self._setup.node_names[: self._setup.docker_nodes])
        return machine

    def start(self) -> None:
        for name, host in self.hosts.items():
            host.disk.latency_s = self._setup.disk_latency_s
            self._start(name)

    def _start(self, name: str) -> None:
        self.servers.pop(name, None)
        self.agents.pop(name, None)
        self.hosts[name].start(partial(self._run_node if name in self._machines else self._run_server, name))

    def _config(self, name: str) -> AgentConfig:
        setup, address = self._setup, self.hosts[name].address
        addresses = tuple(self.hosts[server].address for server in setup.server_names)
        config = AgentConfig(name, f"/{name}", rpc_bind=address, rpc_advertise=address)
        if name in self._machines:
            client = ClientConfig(addresses, site=self._sites[name], fence_ns=to_ns(self._policies_s[name]))
            given = self._equipment[name]
            volumes = {volume: HostVolume(f"/volumes/{volume}") for volume in given.host_volumes}
            client = replace(client, node_class=given.node_class, meta=given.meta, host_volumes=volumes)
            client = replace(client, gc_max_allocs=setup.node_gc_allocs or client.gc_max_allocs)
            return replace(config, client=client, datacenter=given.datacenter)
        server = ServerConfig(
            setup.servers,
            addresses,
            min_heartbeat_ttl_ns=to_ns(setup.heartbeat_s),
            heartbeat_grace_ns=to_ns(setup.grace_s),
            raft_multiplier=setup.raft_multiplier,
            raft_snapshot_threshold=setup.snapshot_threshold,
            raft_trailing_logs=setup.snapshot_threshold // 4,
        )
        if age_ns := to_ns(setup.collect_after_s):
            server = replace(
                server,
                job_gc_interval_ns=age_ns,
                job_gc_threshold_ns=age_ns,
                eval_gc_threshold_ns=age_ns,
                batch_eval_gc_threshold_ns=age_ns,
                deployment_gc_threshold_ns=age_ns,
                node_gc_threshold_ns=age_ns,
            )
        if setup.acls:
            hashes = "" if setup.bootstrap else hashed(MANAGEMENT_TOKEN), hashed(JOIN_TOKEN)
            server = replace(server, initial_token_sha256=hashes[0], initial_join_token_sha256=hashes[1])
            server = replace(server, initial_join_token_uses=setup.nodes, initial_join_token_site="*")
        return replace(config, server=server, acl=AclConfig(enabled=bool(setup.acls)))

    async def _run_node(self, name: str, world: World) -> None:
        machine, site = self._machines[name], self._sites[name]
        lan = (
            SimLan(self.hosts[name], world.network, machine.addresses, self._subnets[site]) if site else None
        )
        if self._setup.acls:
            credential = await NodeCredential.load(world.disk, machine.cipher.if_key_is_outside())
            world = replace(
                world, network=CheckedNetwork(world.network, partial(self._check_pass, name, credential))
            )
        self.agents[name] = NodeAgent(self._config(name), world, machine, lan)
        await self.agents[name].run()

    async def _check_pass(self, node: str, credential: NodeCredential, address: str) -> None:
        agent, name = self.agents[node], address.partition(":")[0]
        shown = NodePass(agent.node_id, credential.secret, node, self._join_tokens[node], agent.endorsement)
        if name not in self.servers:
            raise ConnectionResetError

        async def refusal() -> ApiError | None:
            """As a value: one that is raised after its caller has died would count as the server's crash."""
            try:
                await check_node(self.servers[name], shown)
            except ApiError as error:
                return error
            return None

        if error := await self.hosts[name].call(refusal()):
            raise error

    async def _run_server(self, name: str, world: World) -> None:
        server = self.servers[name] = Server(self._config(name), world)
        self._swept[name] = 0
        server.watch(partial(self._applied, name))
        server.raft.watch(lambda: self._note_leading(name, server.raft.term if server.raft.leading else 0))
        self.hosts[name].agent.on_death(lambda: self._note_leading(name, 0))
        server.serve_node_stream = partial(self._serve_first_stream, name)
        try:
            await server.run()
        except FatalError as error:
            if not (name in self._leaving and "was removed from the cluster" in str(error)):
                raise

    def _note_leading(self, name: str, term: int) -> None:
        if term != (before := self._leading.get(name, 0)):
            self._leading[name] = term
            self.history.add(Led(self.history.now(), name, term or before, leading=bool(term)))

    def _applied(self, name: str, changes: list[Change] | None) -> None:
        server = self.servers[name]
        if self._awaits_restore(name):
            return
        if changes is None or (changes and server.store.index % _COMPARE_EVERY == 0):
            self._note_replica(name)
        if (swept := server.counters["sweep_found"]) > self._swept[name]:
            self.history.add(Swept(self.history.now(), name, swept - self._swept[name]))
            self._swept[name] = swept
        for counter in ("scheduler_errors", "duty_errors", "apply_errors"):
            if server.counters[counter]:
                raise AssertionError(f"{name} has counted {counter}: its log says more")
        if server.store.index > self._newest_index:
            self._newest_index = server.store.index
            self._moved.set()
            for change in changes or ():
                if change.table is server.store.stories and change.new is not None:
                    self.rules.setdefault(change.new.decisions[-1].rule, set()).add(change.key)

    def _awaits_restore(self, name: str) -> bool:
        return self._new_servers is not None and self._new_servers.awaits_restore(self.servers[name])

    def _note_replica(self, name: str) -> None:
        store, voters = self.servers[name].store, sum(each.voter for each in self.servers[name].raft.members)
        self.history.add(Replica(self.history.now(), name, store.index, snapshot.digest(store)[:16], voters))

    def leader(self) -> str | None:
        claims = [
            (self.hosts[name].agent.running, term, name) for name, term in self._leading.items() if term
        ]
        return max(claims)[2] if claims else None

    async def request(self, host: str, request: Request, job: Json | None) -> Answer:
        if not self.hosts[host].agent.alive or not (host in self.servers or host in self.agents):
            return Answer(Result.REFUSED, message="connection refused")
        try:
            if host in self.agents:
                return await self.hosts[host].call(ask_node(self.agents[host], request))
            if self._new_servers and self._awaits_restore(host):
                restoring = self._new_servers.answer(self.servers[host], request, self._saved)
                return await self.hosts[host].call(restoring)
            if request.path:
                return await self.hosts[host].call(http.call(self.servers[host], request))
            return await self.hosts[host].call(ask_server(self.servers[host], request, job, self._saved))
        except ProcessDiedError:
            return Answer(Result.UNKNOWN, message="connection closed")

    async def _serve_first_stream(self, name: str, stream: Channel, node_id: str) -> None:
        """An API costs something for each entry, so a server gets one only when it is first called."""
        build_app(server := self.servers[name])
        await server.serve_node_stream(stream, node_id)

    async def read(self, server: str) -> View:
        async def consistent_read(asked: Server) -> View:
            await asked.catch_up()
            return self._reader.read(asked.store)

        if server not in self.servers or self._awaits_restore(server):
            raise ConnectionRefusedError
        try:
            return await self.hosts[server].call(consistent_read(self.servers[server]))
        except UnavailableError as error:
            raise ConnectionError(str(error)) from None

    async def changed(self, index: int) -> None:
        while self._newest_index <= index:
            self._moved.clear()
            await self._moved.wait()

    def glance(self) -> tuple[str, View] | None:
        """No write is acknowledged before it is applied, and a leader has applied all of earlier terms."""
        name = self.leader()
        if name and self.servers[name].store.index == self._newest_index and not self._awaits_restore(name):
            return name, self._reader.read(self.servers[name].store)
        return None

    async def compare_replicas(self) -> None:
        for name in self._setup.server_names:
            self._note_replica(name)

    async def set_link(self, one: str, other: str, there: Flow, back: Flow) -> None:
        """Slicing has no effect here, since only whole frames are simulated."""
        network = self.network
        if not (there.cut or back.cut):
            network.heal(one, other)
        for source, target, flow in ((one, other, there), (other, one, back)):
            if flow.cut:
                network.cut(source, target, one_way=True)
            path = network.path(source, target)
            path.latency_s, path.jitter_s = network.latency_s + flow.delay_s, network.jitter_s + flow.jitter_s
            path.bytes_per_s, path.loss, path.refusing = flow.bytes_per_s, flow.loss, flow.refused
            path.garble = partial(self._garble, source, target) if flow.garbled else None
        if there.refused:
            network.reset(one, other)

    def _garble(self, source: str, node: str) -> bytes | None:
        chance = self.hosts[node].chance
        if source in self._machines:
            return garbling.from_a_sibling(chance)
        return garbling.from_a_server(chance, self.agents[node].allocs() if node in self.agents else ())

    async def reset_link(self, one: str, other: str) -> None:
        self.network.reset(one, other)

    async def set_power(self, host: str, power: Power) -> None:
        machine = self.hosts[host]
        if power is Power.OFF:
            machine.power_off()
            if host in self._machines:
                self._machines[host].supervisor.lose_power()
        elif power is Power.KILLED:
            machine.kill()
            machine.power_on()
        else:
            if not machine.agent.alive:
                self._start(host)
            machine.pause() if power is Power.PAUSED else machine.resume()

    async def kill_task(self, pid: int) -> None:
        for machine in self._machines.values():
            machine.supervisor.kill(pid)

    async def kill_supervisor(self, node: str) -> None:
        """Nothing to simulate: a supervisor is replaced behind the interface that the agent sees."""

    async def readdress(self, node: str) -> None:
        self._machines[node].addresses.renew()
        for other in self._setup.server_names + self._setup.siblings_of(node):
            await self.reset_link(node, other)

    def step_clock(self, host: str, seconds: float) -> None:
        self.hosts[host].clock.step(seconds)

    def slow_disk(self, host: str, delay_s: float) -> None:
        self.hosts[host].disk.latency_s = self._setup.disk_latency_s + delay_s

    def fill_disk(self, host: str, full: bool) -> None:
        self.hosts[host].disk.full = full

    def set_policy(self, node: str, after_s: float) -> None:
        self._policies_s[node] = after_s
        self._restart(node)

    def shut_down(self, host: str) -> None:
        self.hosts[host].kill()
        if host in self._machines:
            self._machines[host].supervisor.shut_down()

    async def terminate(self, host: str) -> None:
        async def last_words() -> None:
            if server := self.servers.get(host):
                await server.hand_over()
            elif (agent := self.agents.get(host)) and agent.mesh:
                await agent.mesh.leave(agent.leases_left_s)

        if self.hosts[host].agent.alive:
            await self.hosts[host].terminate(last_words())

    def upgrade(self, host: str) -> None:
        self.hosts[host].kill()
        self.hosts[host].level = LEVEL

    def address(self, server: str) -> str:
        return self.hosts[server].address

    def expect_removal(self, server: str) -> None:
        self._leaving.add(server)

    def replace(self, server: str) -> None:
        self.upgrade(server)
        self.hosts[server].disk.files.clear()

    def lose_servers(self) -> bool:
        if not self._saved or self._new_servers:
            return False
        self._new_servers = NewServers(list(self.servers.values()), self._newest_index)
        for name in self._setup.server_names:
            self.replace(name)
            self._new_servers.give_key(self.hosts[name])
        return True

    def replace_machine(self, node: str) -> None:
        self.hosts[node].power_off()
        self.hosts[node].disk.files.clear()
        self._machines[node].supervisor.lose_power()
        blank = self._machine(node)
        # It is plugged in where the old one was.
        blank.addresses = self._machines[node].addresses
        self._machines[node], self._join_tokens[node] = blank, ""

    def give_join_token(self, node: str, token: str) -> None:
        self._join_tokens[node] = token

    def leave_site(self, node: str, away: bool) -> None:
        self._sites[node] = "" if away else self._setup.site_of(node)
        self._restart(node)

    def lets_nodes_in(self) -> bool:
        name = self.leader()
        return name is not None and not self.servers[name].store.cluster.awaits_revocations

    def damage(self, node: str, pick: int) -> None:
        self._restart(node)
        database = self._machines[node].database
        if alloc_ids := database.alloc_ids():
            database.damage(alloc_ids[pick % len(alloc_ids)])

    def _restart(self, name: str) -> None:
        host = self.hosts[name]
        if (agent := host.agent).alive:
            paused = not agent.running
            self._start(name)
            if paused:
                host.pause()

    def calm(self) -> None:
        self._tasks.calm = True
