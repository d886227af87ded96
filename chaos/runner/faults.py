"""Causes a schedule's faults. They may overlap: a link or a host is as bad as its worst fault makes it."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

from chaos.history.events import Answer, FaultBegan, FaultEnded, Request, Result
from chaos.history.setup import Setup
from chaos.runner import calls
from chaos.runner.cluster import Cluster, Flow, Power, Simulated
from chaos.schedules.options import with_options
from chaos.schedules.profiles import PROFILES
from chaos.schedules.schedule import (
    FAULTS,
    SITE_FAULTS,
    Flap,
    Lasting,
    Latency,
    OnLinks,
    Pick,
    Policy,
    Reset,
    SlowDisk,
    Step,
    StepClock,
    Throttle,
    job_key,
)

_POWER = {"freeze": Power.PAUSED, "kill": Power.KILLED, "power-cut": Power.OFF}
_TRIES, _RETRY_S = 1000, 2.0
# Until a person finds that a site has lost its majority.
_NOTICE_S = 12.0
# How long a node stays away from servers that have turned it away or broken the protocol.
_SHUNNED_S = 6.0
# Restored new servers wait for up to two minutes to hear which nodes were revoked.
_LET_IN_WITHIN_S = 135

Links = tuple[tuple[str, str], ...]


def resolve_hosts(words: str, cluster: Cluster, setup: Setup) -> tuple[str, ...]:
    """`holder:JOB` is the node of the job's oldest running process."""
    leader = cluster.leader() or setup.server_names[0]
    roles = {
        "all": setup.server_names + setup.node_names,
        "servers": setup.server_names,
        "nodes": setup.node_names,
        **{site: setup.nodes_of(site) for site in setup.site_names},
        "leader": [leader],
        "follower": [server for server in setup.server_names if server != leader][:1],
    }
    hosts: list[str] = []
    for word in words.split(","):
        if word.startswith("holder:"):
            prefix = job_key(word.removeprefix("holder:")) + "."
            hosts += [p.node for p in cluster.history.running.values() if p.name.startswith(prefix)][:1]
        else:
            hosts += roles.get(word, [word])
    return tuple(dict.fromkeys(hosts))


class Nemesis:
    def __init__(self, cluster: Cluster, setup: Setup, ask: Callable[[Request], Awaitable[Answer]]) -> None:
        self._cluster, self._setup, self._history, self._ask = cluster, setup, cluster.history, ask
        self._ids = itertools.count(1)
        self._active: dict[int, tuple[FaultBegan, Lasting]] = {}
        self._turn = asyncio.Lock()
        self._healing = asyncio.Event()

    def heal(self) -> None:
        """Every `cause` now undoes its fault and returns."""
        self._healing.set()

    async def cause(self, step: Step) -> None:
        """Returns once the fault is over."""
        settings = with_options(FAULTS[step.verb], step.options)
        if isinstance(settings, Pick) and step.verb == "kill-task":
            await self._kill_task(job_key(step.target), settings.pick)
            return
        hosts = resolve_hosts(step.target, self._cluster, self._setup)
        if step.verb in SITE_FAULTS and isinstance(settings, Lasting):
            await self._part(step.verb, hosts, settings)
            return
        if step.verb in ("takeover", "site-release"):
            await self._vouch(step.verb, hosts, settings if isinstance(settings, Lasting) else Lasting())
            return
        if step.verb in ("full-disk", "garble", "leave-site", "revoke-node"):
            hosts = tuple(host for host in hosts if host in self._setup.node_names)
        links = self._links(hosts, settings.from_) if isinstance(settings, OnLinks | Reset) else ()
        if step.verb in PROFILES:
            # These are kinds of uplink.
            links = tuple(link for link in links if not set(link) <= set(self._setup.node_names))
        if not hosts or (isinstance(settings, OnLinks | Reset) and not links):
            return
        if isinstance(settings, Flap):
            await self._flap(hosts, links, settings)
        elif isinstance(settings, Lasting):
            await self._cause_for_a_while(step.verb, hosts, links, settings)
        elif isinstance(settings, StepClock):
            self._record(step.verb, hosts, amount_s=settings.by_s)
            for host in hosts:
                self._simulator.step_clock(host, settings.by_s)
        elif isinstance(settings, Reset):
            self._record(step.verb, hosts, links)
            for link in links:
                await self._cluster.reset_link(*link)
        elif nodes := tuple(host for host in hosts if host in self._setup.node_names):
            self._record(step.verb, nodes, amount_s=settings.after_s if isinstance(settings, Policy) else 0.0)
            for node in nodes:
                if isinstance(settings, Policy):
                    self._simulator.set_policy(node, settings.after_s)
                elif isinstance(settings, Pick):
                    self._simulator.damage(node, settings.pick)
                elif step.verb == "readdress":
                    await self._simulator.readdress(node)
                else:
                    await self._cluster.kill_supervisor(node)

    async def _cause_for_a_while(
        self, verb: str, hosts: tuple[str, ...], links: Links, settings: Lasting
    ) -> None:
        if verb == "reboot":
            for host in hosts:
                self._simulator.shut_down(host)
            verb = "power-cut"
        elif verb in ("terminate", "upgrade"):
            with self._under_way(verb, hosts):
                await asyncio.gather(*map(self._simulator.terminate, hosts))
            for host in hosts if verb == "upgrade" else ():
                self._simulator.upgrade(host)
            verb = "kill"
        elif verb == "remove-server":
            servers = (host for host in hosts if host in self._setup.server_names)
            await asyncio.gather(*(self._remove(server, settings) for server in servers))
            return
        elif verb == "lose-servers":
            await self._lose_servers(settings)
            return
        elif verb == "revoke-node":
            await asyncio.gather(*(self._revoke(node, settings) for node in hosts))
            return
        await self._hold(verb, hosts, links, settings)
        if verb == "garble":
            with self._under_way(verb, hosts):
                await asyncio.sleep(_SHUNNED_S)

    async def _lose_servers(self, settings: Lasting) -> None:
        """As the manual has it: new servers get the old key, and the snapshot once every lease is over."""
        servers, simulator = tuple(self._setup.server_names), self._simulator
        if not simulator.lose_servers():
            return
        with self._under_way("lose-servers", servers):
            leases = asyncio.sleep(self._longest_lease_s())
            await asyncio.gather(self._hold("kill", servers, (), settings), leases)
            for _ in range(_TRIES):
                if (await self._ask(Request("restore"))).result is Result.DONE:
                    break
                await asyncio.sleep(_RETRY_S)
            left_s = _LET_IN_WITHIN_S
            while left_s and not simulator.lets_nodes_in():
                await asyncio.sleep(1)
                # That wait begins only when a node gets through.
                left_s -= self._healing.is_set()

    async def _revoke(self, node: str, settings: Lasting) -> None:
        """It runs on for a while. Then `node replace` gives its name to a new machine."""
        if (row := self._history.view.nodes.get(node)) is None:
            return
        with self._under_way("revoke-node", (node,)):
            await self._ask(calls.revoke_node(row))
            await self._wait(settings.for_s or None)
            self._record("damage", (node,))
            with self._under_way("power-cut", (node,)):
                self._simulator.replace_machine(node)
                await self._hold("power-cut", (node,), (), Lasting(1.0))
            for _ in range(_TRIES):
                if token := (await self._ask(calls.replace_node(row))).value:
                    self._simulator.give_join_token(node, token)
                    break
                await asyncio.sleep(_RETRY_S)
            await asyncio.sleep(_SHUNNED_S)

    def _longest_lease_s(self) -> float:
        specs = [spec for version in self._history.view.versions.values() for spec in version.groups.values()]
        policies = (
            e.amount_s for e in self._history.events if isinstance(e, FaultBegan) and e.kind == "set-policy"
        )
        fence_s = max(*(spec.fence_s for spec in specs), *policies, self._setup.node_policy_s("n1"), 0.0)
        return fence_s and 1.1 * (fence_s + max((spec.kill_timeout_s for spec in specs), default=0.0)) + 1

    async def _vouch(self, verb: str, hosts: tuple[str, ...], off: Lasting) -> None:
        """By default the person's promise is kept: the node's siblings are off until every link is whole."""
        if siblings := tuple(self._setup.siblings_of(node := hosts[0]) if hosts else ()):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._hold("power-cut", siblings, (), off))
                await self._wait(_NOTICE_S)
                if not self._healing.is_set():
                    release = calls.release_site(self._setup.site_of(node))
                    await self._ask(release if verb == "site-release" else Request(verb, node=node))

    async def _remove(self, server: str, settings: Lasting) -> None:
        """Its disk goes only once the removal is certain, or the cluster could lose its quorum for good."""
        simulator, may_be_gone = self._simulator, False
        simulator.expect_removal(server)
        with self._under_way("remove-server", (server,)):
            for _ in range(_TRIES):
                answer = await self._ask(calls.remove_server(server, simulator.address(server)))
                if answer.result is Result.DONE or (may_be_gone and "No server has" in answer.message):
                    break
                if not (may_be_gone := may_be_gone or answer.result is Result.UNKNOWN):
                    return
                await asyncio.sleep(_RETRY_S)
            else:
                return
        self._record("replace-server", (server,))
        simulator.replace(server)
        await self._hold("kill", (server,), (), settings)

    @contextlib.contextmanager
    def _under_way(self, kind: str, hosts: tuple[str, ...]) -> Iterator[None]:
        fault = self._record(kind, hosts)
        yield
        self._history.add(FaultEnded(self._history.now(), fault.id))

    @property
    def _simulator(self) -> Simulated:
        assert isinstance(self._cluster, Simulated), "a live run refuses such steps before it begins"
        return self._cluster

    def _links(self, hosts: tuple[str, ...], from_: str) -> Links:
        pairs = itertools.product(hosts, resolve_hosts(from_, self._cluster, self._setup))
        known = set(self._setup.links)
        return tuple(pair for pair in pairs if (min(pair), max(pair)) in known)

    def _record(
        self, kind: str, hosts: tuple[str, ...], links: Links = (), amount_s: float = 0.0, pid: int = 0
    ) -> FaultBegan:
        fault = FaultBegan(self._history.now(), next(self._ids), kind, hosts, links, amount_s, pid)
        self._history.add(fault)
        return fault

    async def _kill_task(self, job: str, pick: int) -> None:
        if victims := [p for p in self._history.running.values() if p.name.startswith(f"{job}.")]:
            victim = victims[pick % len(victims)]
            self._record("kill-task", (victim.node,), pid=victim.pid)
            await self._cluster.kill_task(victim.pid)

    async def _part(self, verb: str, hosts: tuple[str, ...], settings: Lasting) -> None:
        """`dark` takes these nodes' whole sites from the servers. `split` takes them from their siblings."""
        setup = self._setup
        sites = dict.fromkeys(map(setup.site_of, hosts))
        whole = tuple(node for site in sites for node in setup.nodes_of(site))
        if verb == "dark":
            hosts, links = whole, self._links(whole, "servers")
        else:
            # A site that is named whole falls apart altogether.
            others = [node for node in whole if node not in hosts] or whole
            links = self._links(hosts, ",".join(others))
        if links:
            await self._hold("blackhole", hosts, links, settings)

    async def _flap(self, hosts: tuple[str, ...], links: Links, flap: Flap) -> None:
        end = self._history.now() + (flap.for_s or float("inf"))
        while self._history.now() < end and not self._healing.is_set():
            await self._hold("blackhole", hosts, links, Lasting(flap.down_s))
            await self._wait(flap.up_s)

    async def _hold(self, kind: str, hosts: tuple[str, ...], links: Links, settings: Lasting) -> None:
        delay_s = settings.delay_s if isinstance(settings, Latency | SlowDisk) else 0.0
        delay_s = PROFILES[kind].round_trip_s / 2 if kind in PROFILES else delay_s
        async with self._turn:
            fault = self._record(kind, hosts, links, delay_s)
            self._active[fault.id] = (fault, settings)
            await self._enforce(fault)
        await self._wait(settings.for_s or None)
        async with self._turn:
            del self._active[fault.id]
            self._history.add(FaultEnded(self._history.now(), fault.id))
            await self._enforce(fault)

    async def _wait(self, seconds: float | None) -> None:
        try:
            async with asyncio.timeout(seconds):
                await self._healing.wait()
        except TimeoutError:
            pass

    async def _enforce(self, fault: FaultBegan) -> None:
        """Bring all that the fault touches into line with the faults now active."""
        for one, other in fault.links:
            await self._cluster.set_link(one, other, self._flow(one, other), self._flow(other, one))
        for host in () if fault.links else fault.hosts:
            here = [other for other, _ in self._active.values() if host in other.hosts]
            if fault.kind == "slow-disk":
                delays_s = [other.amount_s for other in here if other.kind == "slow-disk"]
                self._simulator.slow_disk(host, max(delays_s, default=0.0))
            elif fault.kind == "leave-site":
                self._simulator.leave_site(host, any(other.kind == "leave-site" for other in here))
            elif fault.kind == "full-disk":
                self._simulator.fill_disk(host, any(other.kind == "full-disk" for other in here))
            else:
                powers = [_POWER.get(other.kind, Power.UP) for other in here]
                await self._cluster.set_power(host, max(powers, key=list(Power).index, default=Power.UP))

    def _flow(self, source: str, target: str) -> Flow:
        flow = Flow()
        for fault, settings in self._active.values():
            outward, inward = (source, target) in fault.links, (target, source) in fault.links
            if not (outward or inward):
                continue
            if isinstance(settings, Latency):
                flow = replace(flow, delay_s=flow.delay_s + settings.delay_s, jitter_s=settings.jitter_s)
            elif isinstance(settings, Throttle):
                flow = replace(flow, bytes_per_s=min(flow.bytes_per_s or settings.rate, settings.rate))
            elif fault.kind in PROFILES:
                flow = flow.through(PROFILES[fault.kind])
            elif fault.kind == "refuse":
                flow = replace(flow, refused=True)
            elif fault.kind == "garble":
                flow = replace(flow, garbled=flow.garbled or inward)
            elif fault.kind == "slice":
                flow = replace(flow, sliced=True)
            elif {"blackhole": True, "mute": outward, "deafen": inward}[fault.kind]:
                flow = replace(flow, cut=True)
        return flow
