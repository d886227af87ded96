"""What the node tells the servers, and what it does with their answers."""

import logging
import math
import zlib
from collections.abc import Callable, Iterator
from typing import NoReturn, Protocol

from msgspec.structs import replace

from client import journal
from client.allocs import timer_runs
from client.allocs.local_alloc import LocalAlloc
from client.allocs.manager import Allocs
from client.context import NodeContext
from client.link.clock import ClockOffset
from client.link.jobs import Held
from client.link.leases import Leases
from client.link.slow_links import FenceWarnings, rounded_round_trip_ns
from fsm.records.alloc import Unclaimed
from fsm.records.base import MINUTE, SECOND
from fsm.records.levels import with_stand_ins
from fsm.records.node import NodeInfo
from fsm.records.observation import Observation, Phase
from fsm.world import Channel
from rpc.link.digests import value_digests
from rpc.link.failover import AnyBody, Gossip
from rpc.link.protocol import (
    LINK_VERSION,
    MAX_EVENTS_PER_UPDATE,
    Desired,
    Endorsement,
    FailoverFrame,
    Frame,
    Hello,
    Refused,
    Revision,
    Roster,
    TemplateData,
    Update,
    Watch,
    Welcome,
)

log = logging.getLogger(__name__)

# "Pending" is hardly news, and mostly out of date within this time.
_PENDING_CAN_WAIT_S = 0.1
# The last contact is stored this often at most, to spare flash memory.
_CONTACT_EVERY_NS = MINUTE
# Longer than a refused node waits between tries.
_CLONE_MEMORY_S = 300.0


class FailoverListener(Protocol):
    def connected(self, uplink: Callable[[AnyBody], None]) -> None: ...

    def from_servers(self, body: AnyBody) -> None: ...


class Sync:
    """A `client.link.Linked`."""

    def __init__(
        self, node: NodeContext, allocs: Allocs, leases: Leases, accept_stream: Callable[[Channel], None]
    ) -> None:
        self._node, self._allocs, self._leases, self._accept_stream = node, allocs, leases, accept_stream
        self.beat_now = node.beat_now
        self.failover_listener: FailoverListener | None = None
        self.revision = Revision()
        self.last_contact_ns = node.record.now.last_contact_ns
        self.relayed_by = ""
        # Two machines with copies of one data folder would otherwise keep overtaking each other.
        self._connections = zlib.crc32(node.host.boot_id.encode()) >> 1
        # What the servers have been sent on this connection, and the part of it that is not yet recorded.
        self._told: dict[str, Observation] = {}
        self._told_info = node.info
        self._told_drain = node.record.now.drain
        self._told_watch = Watch()
        self._in_flight: Hello | Update | None = None
        self._news: dict[str, Observation] = {}
        # Of the last session. The servers' level never falls.
        self.level = node.record.now.row.info.level if node.record.now.row else 1
        self._round_trip_ns, self._fence_warnings = 0, FenceWarnings()
        self._must_describe = False
        self._clock_offset = ClockOffset(node.world.clock)
        self._called_clone_s = -math.inf

    @property
    def connected(self) -> bool:
        return self._node.connected

    @property
    def heartbeat_ns(self) -> int:
        return self._node.record.now.heartbeat_ns

    @property
    def servers(self) -> tuple[str, ...]:
        return self._node.record.now.servers

    @property
    def _info(self) -> NodeInfo:
        offset_ns = self._clock_offset.reported_ns
        return replace(
            self._node.info,
            round_trip_ns=self._round_trip_ns,
            clock_offset_ns=offset_ns,
            relayed_by=self.relayed_by,
        )

    @property
    def is_clone(self) -> bool:
        """The servers have lately said that another machine has this identity."""
        return self._node.world.clock.monotonic() - self._called_clone_s < _CLONE_MEMORY_S

    def held(self) -> Iterator[Held]:
        kept = (*self._allocs.locals(), *self._allocs.fallbacks)
        return ((local.alloc, local.record.version) for local in kept)

    def hello(self) -> Hello:
        node = self._node
        self._connections += 1
        # One that is not yet on disk may start at any moment. Left out, it would count as never received.
        left_out = {run.id for run in timer_runs.unreported(self._allocs.unreported())[1:]}
        self._told = {
            local.id: local.reportable or Observation()
            for local in self._allocs.locals()
            if not (local.record.retired or local.id in left_out)
        }
        self._news, self._told_watch = {}, Watch()
        self._told_info, self._told_drain = self._info, node.record.saved.drain if node.record.saved else None
        session = node.record.now.incarnation << 32 | self._connections
        hello = Hello(
            LINK_VERSION, node.record.now.cluster_id, session, self._info, dict(self._told), self._told_drain
        )
        hello = replace(
            with_stand_ins(hello, self.level),
            highest_epoch=max((local.alloc.epoch for local in self._allocs.locals()), default=0),
            described=self._described() if self._must_describe else None,
            generation=self.revision.generation,
            roster_digest=roster.digest if (roster := node.record.now.roster) else b"",
        )
        if kept := node.record.now.endorsement:
            revocations = kept.revocations if self._must_describe else b""
            hello = replace(hello, endorsement_digest=kept.digest, revocations=revocations)
        self._in_flight = hello
        return hello

    def refused(self, refused: Refused) -> None:
        if refused.clone:
            self._called_clone_s = self._node.world.clock.monotonic()
        if refused.describe:
            # The revisions that it has seen are of a history that the servers have lost.
            self._must_describe, self.revision = True, Revision()

    def saved(self, local: LocalAlloc) -> None:
        """An allocation's record has reached the disk."""
        is_known = not (local.record.retired or local.record.unreported)
        if is_known and local.reportable and local.reportable != self._told.get(local.id):
            self._news[local.id] = self._told[local.id] = local.reportable
        self._node.changed.notify()

    def beat_every_s(self) -> float:
        heartbeat_s, fence_s = self.heartbeat_ns / SECOND, self._leases.shortest_fence_s()
        return min(heartbeat_s, fence_s / 3) if fence_s else heartbeat_s

    def welcomed(self, welcome: Welcome) -> None:
        record = self._node.record
        self.level, self._must_describe = welcome.level, False
        relaxed = record.now.fence_ns != self._told_info.fence_ns
        record.change(
            cluster_id=welcome.cluster_id,
            servers=welcome.servers,
            heartbeat_ns=welcome.heartbeat_ns or record.now.heartbeat_ns,
            fence_ns=self._told_info.fence_ns,
            cluster_time_ns=welcome.time_ns,
        )
        self._clock_offset.heard(welcome.time_ns)
        if relaxed:
            for local in self._allocs.locals():
                local.refence()
        log.info("connected to the servers%s", self.relayed_by and f" through {self.relayed_by}")
        self._node.connected = True
        self._heard()
        self.recorded()

    def linked(self, send: Callable[[Frame], None]) -> None:
        def uplink(body: AnyBody) -> None:
            # Gossip is soon stale, and must not pile up in a link that is silent.
            if self.connected or not isinstance(body, Gossip):
                send(FailoverFrame(body))

        if self.failover_listener and self.level > 1:
            self.failover_listener.connected(uplink)

    def failover(self, body: AnyBody) -> None:
        if self.failover_listener:
            self.failover_listener.from_servers(body)

    def disconnected(self) -> None:
        self._node.connected = False
        self._node.record.change(last_contact_ns=self.last_contact_ns)
        self._node.changed.notify()

    def reconnected(self) -> None:
        self._node.connected = True
        self._node.changed.notify()

    def first_dialed(self, round_trip_s: float) -> None:
        """The first report tells of a slow link, or the leader would not wait for the heartbeat after it."""
        self._round_trip_ns = rounded_round_trip_ns(round_trip_s, 0)

    def measured(self, round_trip_s: float) -> None:
        self._fence_warnings.check(self._allocs.living(), round_trip_s)
        rounded_ns = rounded_round_trip_ns(round_trip_s, self._round_trip_ns)
        if rounded_ns != self._round_trip_ns and self.level >= 2:
            self._round_trip_ns = rounded_ns
            self._node.changed.notify()

    def desired(self, desired: Desired) -> None:
        if desired.whole and self.level < 2:
            listed = {alloc.id for alloc in desired.allocs}
            strays = tuple(local.id for local in self._allocs.locals() if local.id not in listed)
            desired = replace(desired, strays=strays)
        adopted = [a.id for a in desired.allocs if not desired.whole and a.id not in self._allocs.listed]
        if desired.node:
            # First, since new tasks read these.
            self._node.record.change(site=desired.site, access=desired.access)
        if any(alloc.slot.site and alloc.deployment_id and alloc.previous_id for alloc in desired.allocs):
            # If the new version cuts the uplink, the servers can then tell that from a site that was dark.
            self.beat_now.set()
        self._allocs.apply(desired)
        for alloc_id in adopted:
            # While they had no record of it, the servers kept nothing of its reports.
            if self._told.pop(alloc_id, None):
                self.saved(self._allocs.runner(alloc_id).local)
        self.revision = desired.revision
        if desired.node:
            self._node.record.change(row=desired.node)
        self._heard()
        self._retire()

    def acknowledged(self, sent_s: float, heartbeat_ns: int) -> None:
        self._leases.renew(self._allocs.listed, sent_s)
        self._node.acknowledged_s = max(self._node.acknowledged_s, sent_s)
        if self._node.record.now.fence_ns and self.failover_listener:
            self._node.changed.notify()
        if heartbeat_ns:
            if heartbeat_ns < self.heartbeat_ns:
                self.beat_now.set()
            self._node.record.change(heartbeat_ns=heartbeat_ns)
        self._heard()

    def recorded(self, *, run_unwanted: bool = False) -> None:
        frame, self._in_flight = self._in_flight, None
        if frame and frame.local_drain and frame.local_drain == self._node.record.now.drain:
            # From here on the servers run the drain.
            self._node.record.change(drain=None)
        if isinstance(frame, Update) and frame.events:
            journal.forget_through(self._node, frame.events[-1].number)
        if isinstance(frame, Update) and frame.timer_run:
            self._allocs.reported(frame.timer_run.alloc_id, unwanted=run_unwanted)
        self._retire()
        self._node.changed.notify()

    def endorsed(self, endorsement: Endorsement) -> None:
        self._node.record.change(endorsement=endorsement)

    def roster(self, roster: Roster) -> None:
        record, listed = self._node.record.now, {each.id for each in roster.siblings}
        forgotten = record.forgotten_siblings
        if (old := record.roster) and old.site != roster.site:
            forgotten = ()
        elif old and old.generation != roster.generation:
            forgotten += old.siblings
        forgotten = tuple(each for each in forgotten if each.id not in listed)
        self._node.record.change(roster=roster, forgotten_siblings=forgotten)

    def template_data(self, data: TemplateData) -> None:
        self._node.template_data.take(data)

    def accept_stream(self, stream: Channel) -> None:
        self._accept_stream(stream)

    async def report(self, send: Callable[[Frame], None]) -> NoReturn:
        changed, cache = self._node.changed, self._node.template_data

        is_first = True

        def watch_is_news() -> bool:
            return cache.watched != self._told_watch

        while True:
            await changed.until(
                lambda: watch_is_news() or (not self._in_flight and (self._news or self._urgent()))
            )
            if watch_is_news():
                self._told_watch = cache.watched
                send(replace(self._told_watch, held=value_digests(cache.known.now) if is_first else {}))
                is_first = False
            else:
                await changed.until(lambda: self._urgent() or watch_is_news(), _PENDING_CAN_WAIT_S)
                self._in_flight = self._update()
                send(self._in_flight)

    def _described(self) -> tuple[Unclaimed, ...]:
        """A copy whose lease comes from its site is as safe to keep as one with none."""
        return tuple(
            Unclaimed(
                a.id,
                local.as_given.slot,
                a.node_id,
                a.epoch,
                a.work,
                a.job_version,
                a.room,
                a.ports,
                local.observed.phase,
            )
            for local in self._allocs.locals()
            if not (local.record.ending or local.stands_by or local.record.timer_run)
            and (local.group.fails_over or not (local.fence_ns or local.lease))
            and (a := local.alloc)
        )

    def _drain_is_news(self) -> bool:
        saved = self._node.record.saved
        return bool(saved and saved.drain and saved.drain != self._told_drain)

    def _urgent(self) -> bool:
        if self._info != self._told_info or self._drain_is_news():
            return True
        if self.level > 1 and (
            self._node.record.now.events or timer_runs.next_to_report(self._allocs.unreported())
        ):
            return True
        return any(observed.phase is not Phase.PENDING for observed in self._news.values())

    def _update(self) -> Update:
        node = self._node
        info = self._info if self._info != self._told_info else None
        drain = node.record.saved.drain if node.record.saved and self._drain_is_news() else None
        events = journal.unsent(node, MAX_EVENTS_PER_UPDATE if self.level > 1 else 0)
        if (run := timer_runs.next_to_report(self._allocs.unreported())) and run.reportable:
            self._news[run.id] = self._told[run.id] = run.reportable
        update = Update(self._news, info, drain, events, run.record.timer_run if run else None)
        self._news, self._told_info, self._told_drain = {}, self._info, drain or self._told_drain
        return update

    def _heard(self) -> None:
        """Store the time often enough to judge the shortest `lost_after` window after a power cut."""
        record = self._node.record
        self.last_contact_ns = self._node.now_ns()
        if self._clock_offset.update():
            self._node.changed.notify()
        living = self._allocs.living()
        windows_ns = [window_ns for local in living if (window_ns := local.group.disconnect.lost_after_ns)]
        age_ns = abs(self.last_contact_ns - record.now.last_contact_ns)
        if not record.now.last_contact_ns or (
            windows_ns and age_ns >= min(_CONTACT_EVERY_NS, min(windows_ns) // 10)
        ):
            record.change(last_contact_ns=self.last_contact_ns)

    def _retire(self) -> None:
        """Stop reporting those whose end the servers have recorded and acted on."""
        unrecorded = self._in_flight.allocs if self._in_flight else {}
        for local in self._allocs.locals():
            if local.record.retired or not local.ended:
                continue
            settled = (
                local.id not in self._allocs.listed
                and local.id not in self._news
                and local.id not in unrecorded
                and not local.record.unreported
                and (
                    local.record.timer_run is None
                    or self._told.get(local.id, local.reportable) == local.reportable
                )
            )
            if self._allocs.synced and settled:
                local.durable.change(retired=True)
                self._told.pop(local.id, None)
