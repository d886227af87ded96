"""When each node may have been out of touch, and when it certainly was."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from chaos.history.events import FaultBegan
from chaos.history.setup import Setup

# The slowest that a clock may run, beside a true one.
SLOWEST_RATE = 0.95

_CUTS = ("blackhole", "refuse", "mute", "deafen")
_HALTS = ("kill", "freeze", "power-cut")
PROFILES = ("satellite", "2g", "congested")
SLOWING = ("latency", "throttle", *PROFILES)
# With a grace period this long, no profile may silence a node.
_USUAL_GRACE_S = 10.0
# Jitter, losses and a queue may add this much to the round trip of a slow link.
_QUEUES_S = 3.0
_HARMLESS = ("kill-task", "step-clock")
_INSTANT = (*_HARMLESS, "reset", "readdress", "kill-supervisor", "set-policy", "damage", "replace-server")
# On the leader and on a follower, an entry may wait for the write before its own.
_COMMIT_STEPS = 4
_ELECTION_S = 8.0
# How long a node may stay with a sibling's link after its own has come back.
_STAYS_RELAYED_S = 65.0
# How long siblings wait for an agent that has said that it will be back.
_AWAITED_AFTER_GOODBYE_S = 30.0
# Cluster time follows clocks that are further off than this: soon if they are ahead, later if behind.
_CLOCK_TOLERANCE_S, _STEP_FOLLOWED_S = 60.0, (7.0, 40.0)

Span = tuple[float, float]


@dataclass
class Fault:
    began: FaultBegan
    end_t: float

    @classmethod
    def of(cls, began: FaultBegan) -> "Fault":
        return cls(began, began.t if began.kind in _INSTANT else math.inf)


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


class Trouble:
    def __init__(self, setup: Setup, slack_s: float, faults: list[Fault]) -> None:
        self._setup, self._faults = setup, faults
        # The longest that a node needs after its own fault ends, and all need after a fault of the servers.
        self.reconnect_s = 2 * setup.heartbeat_s + 3 + 20 * (setup.latency_s + setup.disk_latency_s) + slack_s
        self.recovery_s = self.reconnect_s + _ELECTION_S * setup.raft_multiplier
        self.of_servers = _merged(
            (fault.began.t, fault.end_t + self.recovery_s) for fault in faults if self._strikes_servers(fault)
        )
        self._link_faults = {
            node: self.own_faults(node) + self._relay_faults(node) for node in setup.node_names
        }
        self._spans = {node: _merged(self.of_servers + self._own_spans(node)) for node in setup.node_names}
        self._cuts: dict[tuple[str, bool], list[Span]] = {}

    def _strikes_servers(self, fault: Fault) -> bool:
        began, servers = fault.began, self._setup.server_names
        if began.links:
            return any(one in servers and other in servers for one, other in began.links)
        return began.kind not in _HARMLESS and any(host in servers for host in began.hosts)

    def own_faults(self, node: str) -> list[Fault]:
        """Of the node itself, and of its links to the servers."""
        return [
            fault
            for fault in self._faults
            if fault.began.kind not in _HARMLESS
            and (self._uplinks_struck(fault, node) if fault.began.links else node in fault.began.hosts)
        ]

    def _uplinks_struck(self, fault: Fault, node: str) -> int:
        servers = self._setup.server_names
        return sum(node in link and any(end in servers for end in link) for link in fault.began.links)

    def _relay_faults(self, node: str) -> list[Fault]:
        """Those of its site's other nodes and LAN, at times when a sibling may have carried its link."""
        if not (siblings := set(self._setup.siblings_of(node))):
            return []
        own, after_s = self.own_faults(node), self.reconnect_s + _STAYS_RELAYED_S
        spans = [*self.of_servers, *((f.began.t, f.end_t) for f in own)]
        return [
            fault
            for fault in self._faults
            if fault.began.kind not in _HARMLESS
            and fault not in own
            and not siblings.isdisjoint(itertools.chain(fault.began.hosts, *fault.began.links))
            and any(start <= fault.end_t and fault.began.t <= end + after_s for start, end in spans)
        ]

    def _own_spans(self, node: str) -> list[Span]:
        return [(fault.began.t, fault.end_t + self.reconnect_s) for fault in self._link_faults[node]]

    def within(self, node: str, start_t: float, end_t: float) -> float:
        """For how many of these seconds the node may have been out of touch."""
        return sum(max(0.0, min(end, end_t) - max(start, start_t)) for start, end in self._spans[node])

    def may_silence(self, node: str, start_t: float, end_t: float, grace_s: float) -> bool:
        """Neither one cut shorter than the grace period may, nor one from a single server out of several."""
        if any(start <= end_t and start_t <= end for start, end in self.of_servers):
            return True
        faults = [
            f for f in self._link_faults[node] if f.began.t <= end_t and start_t <= f.end_t + self.reconnect_s
        ]
        if any(fault not in self.own_faults(node) for fault in faults):
            return True
        if len(faults) == 1 and faults[0].began.kind in PROFILES:
            return grace_s < _USUAL_GRACE_S
        if len(faults) != 1 or faults[0].began.kind not in _CUTS:
            return bool(faults)
        unreachable = self._uplinks_struck(faults[0], node)
        lasted_s = min(faults[0].end_t, end_t) - faults[0].began.t
        return lasted_s >= grace_s * SLOWEST_RATE and 2 * unreachable > self._setup.servers

    def round_trip_s(self, node: str, t: float) -> float:
        """The longest that the node and the servers may still take its link to have, or 0."""
        own, memory_s = self._link_faults[node], 4 * self._setup.heartbeat_s
        delays_s = [
            fault.began.amount_s
            for fault in self._faults
            if fault.began.kind in (*SLOWING, "slow-disk")
            and (fault in own or self._strikes_servers(fault))
            and fault.began.t <= t <= self.in_step_by(node, fault.end_t, memory_s)
        ]
        return 4 * sum(delays_s) + _QUEUES_S if delays_s else 0.0

    def commit_delay_s(self, t: float) -> float:
        """How much longer slow disks and slow links between servers may have kept an entry from showing."""
        delay_s = 0.0
        for fault in filter(self._strikes_servers, self._faults):
            began, steps_s = fault.began, _COMMIT_STEPS * fault.began.amount_s
            if began.kind in ("latency", "slow-disk") and began.t <= t <= fault.end_t + steps_s:
                delay_s += steps_s
            elif began.kind in ("throttle", *PROFILES) and began.t <= t <= fault.end_t:
                # A thin link's queue may have been growing all along.
                delay_s += t - began.t
        return delay_s

    def in_step_by(self, node: str, t: float, need_s: float) -> float:
        """When the node has first had `need_s` together in touch with the servers, from `t` on."""
        return _first_gap_end(self._spans[node], t, need_s)

    def servers_done_by(self, t: float, need_s: float) -> float:
        return _first_gap_end(_merged(self.of_servers + self._time_steps()), t, need_s)

    @property
    def time_settles_t(self) -> float:
        """Nodes report anew when cluster time steps."""
        return max((end_t + self.recovery_s for _, end_t in self._time_steps()), default=0.0)

    def _time_steps(self) -> list[Span]:
        """When a leader may step cluster time, after which it begins its waits anew as a new one would."""
        steps = self._server_clock_steps() if self.clock_error_s(0) > _CLOCK_TOLERANCE_S else []
        return [(step.t, step.t + _STEP_FOLLOWED_S[step.amount_s < 0]) for step in steps]

    def _server_clock_steps(self) -> list[FaultBegan]:
        servers, began = self._setup.server_names, (fault.began for fault in self._faults)
        return [each for each in began if each.kind == "step-clock" and any(h in servers for h in each.hosts)]

    def cuts(self, node: str, *, or_no_quorum: bool = False) -> list[Span]:
        """When the node certainly had no exchange with any server."""
        if (node, or_no_quorum) not in self._cuts:
            times = sorted({t for fault in self._faults for t in (fault.began.t, fault.end_t)})
            spans = [span for span in itertools.pairwise(times) if self._is_cut(node, span[0], or_no_quorum)]
            self._cuts[node, or_no_quorum] = _merged(spans)
        return self._cuts[node, or_no_quorum]

    def silences(self, node: str) -> Iterator[Span]:
        """Its cuts, less the times in which a halted agent's last heartbeats may still arrive.

        Its kernel sends them when the link heals, after backing off for up to as long as that was cut. So
        does that of a sibling that was relaying them, and that the node has since been cut off from.
        """
        faults = self._link_faults[node]
        lan = [{node, sibling} for sibling in self._setup.siblings_of(node)]
        halts = [
            fault
            for fault in faults
            if fault.began.kind in ("freeze", "kill")
            or (fault.began.kind in _CUTS and any(set(link) in lan for link in fault.began.links))
        ]
        resends = sorted(
            (cut.end_t, 2 * cut.end_t - cut.began.t)
            for cut in faults
            if cut.began.kind in _CUTS and any(cut.began.t <= h.began.t <= cut.end_t < h.end_t for h in halts)
        )
        for start, end in self.cuts(node):
            for from_t, until_t in resends:
                if from_t < end and start < until_t:
                    yield from [(start, from_t)] if start < from_t else ()
                    start = until_t
            if start < end:
                yield start, end

    def unheard(self, node: str, start_t: float, end_t: float) -> bool:
        """Whether certainly nothing that the node sent in this time reached a server in it."""
        one_way = any(
            fault.began.kind in ("mute", "deafen") and fault.began.t <= end_t and start_t <= fault.end_t
            for fault in self._link_faults[node]
        )
        return not one_way and any(start <= start_t and end_t < end for start, end in self.cuts(node))

    def _is_cut(self, node: str, t: float, or_no_quorum: bool) -> bool:
        active = [fault.began for fault in self._faults if fault.began.t <= t < fault.end_t]
        halted = {host for fault in active if fault.kind in _HALTS for host in fault.hosts}
        cut = {frozenset(link) for fault in active if fault.kind in _CUTS for link in fault.links}
        up = [server for server in self._setup.server_names if server not in halted]
        relays = [
            n for n in self._setup.siblings_of(node) if n not in halted and frozenset((node, n)) not in cut
        ]
        if node in halted or all(frozenset((n, server)) in cut for n in (node, *relays) for server in up):
            return True
        removals = sum(fault.began.kind == "remove-server" and fault.began.t <= t for fault in self._faults)
        reach = max(sum(frozenset((server, other)) not in cut for other in up) for server in up)
        # The history does not show when a removed server's successor got its vote.
        return or_no_quorum and 2 * reach <= self._setup.servers - removals

    def disturbed(self, nodes: list[str], start_t: float, end_t: float, *, lan: bool = True) -> bool:
        """Whether one of these nodes had a fault in this time, or with `lan`, a link between two of them."""
        return any(
            fault.began.kind not in _HARMLESS
            and fault.began.t <= end_t
            and start_t <= fault.end_t
            and (
                any(lan and set(link) <= set(nodes) for link in fault.began.links)
                if fault.began.links
                else any(host in nodes for host in fault.began.hosts)
            )
            for fault in self._faults
        )

    def was_off(self, node: str, start_t: float, end_t: float) -> bool:
        return any(
            f.began.kind == "power-cut"
            and node in f.began.hosts
            and f.began.t <= start_t
            and end_t <= f.end_t
            for f in self._faults
        )

    def parted(self, node: str, sibling: str, start_t: float, end_t: float) -> bool:
        """Whether one fault kept the node from its sibling for all this time, with no goodbye to wait on."""
        if self.struck(sibling, "terminate", start_t - _AWAITED_AFTER_GOODBYE_S, end_t):
            return False
        return any(
            (began.kind in _HALTS and sibling in began.hosts)
            or (began.kind in _CUTS and {node, sibling} in map(set, began.links))
            for began in (f.began for f in self._faults if f.began.t <= start_t and end_t <= f.end_t)
        )

    def sure_relay(self, node: str, t: float) -> str:
        """A sibling with no trouble until then, if the node's only trouble was one cut of its uplink."""
        own = [fault.began for fault in self.own_faults(node) if fault.began.t <= t]
        if len(own) != 1 or own[0].kind not in _CUTS or any(start <= t for start, _ in self.of_servers):
            return ""
        calm = (other for other in self._setup.siblings_of(node) if not self.disturbed([node, other], 0, t))
        return next((n for n in calm if all(fault.began.t > t for fault in self.own_faults(n))), "")

    def may_seem_siteless(self, node: str, t: float) -> bool:
        """The servers learn that it is back in its site only once it reaches them."""
        leaves = (f for f in self._faults if f.began.kind == "leave-site" and node in f.began.hosts)
        return any(f.began.t <= t <= self.in_step_by(node, f.end_t, self.reconnect_s) for f in leaves)

    def struck(self, node: str, kind: str, start_t: float, end_t: float) -> bool:
        return any(
            fault.began.kind == kind
            and node in fault.began.hosts
            and fault.began.t <= end_t
            and fault.end_t >= start_t
            for fault in self._faults
        )

    def clock_error_s(self, span_s: float) -> float:
        """How far the servers' clocks, by their steps and their drift, may be out over this long."""
        return 2 * self._setup.drift * span_s + sum(abs(step.amount_s) for step in self._server_clock_steps())


def _first_gap_end(spans: list[Span], t: float, need_s: float) -> float:
    for start, end in spans:
        if start >= t + need_s:
            break
        t = max(t, end)
    return t + need_s
