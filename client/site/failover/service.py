"""All of a node's slots with failover. They share one beat, one message to each sibling, and one write."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from client import journal
from client.allocs.local_alloc import LocalAlloc
from client.context import NodeContext
from client.errors import NodeError
from client.site.failover.ballot import BEATS_PER_WINDOW
from client.site.failover.fences import Fences
from client.site.failover.lookout import Heard
from client.site.failover.post import Post
from client.site.failover.slot import Slot, length_of
from client.site.failover.status import status_of
from client.site.mesh import Mesh
from client.state.records import Membership, NodeRecord
from fsm import epochs, words
from fsm.alarm import Alarm
from fsm.lease.messages import Answer, Report, Request
from fsm.lease.protection import SlotStatus
from fsm.records.alloc import SlotKey
from fsm.records.base import SECOND
from fsm.records.scopes import name_of
from fsm.records.voters import SERVERS, Seat, SetNumber, Term
from rpc.link.failover import (
    Absent,
    AnyBody,
    Assignment,
    Assignments,
    Gossip,
    Presence,
    Standing,
    Standings,
)

_LONGEST_BEAT_NS = 5 * SECOND
# Waking this late means that the agent stood still.
_STALL_NS = SECOND // 2
_VOUCH_EVERY_NS = SECOND // 2
_FIRST_INCARNATION = 2


@dataclass
class _Letter:
    presences: list[Presence] = field(default_factory=list)
    releases: list[tuple[SlotKey, Term]] = field(default_factory=list)
    requests: list[tuple[SlotKey, Request]] = field(default_factory=list)
    answers: list[tuple[SlotKey, Answer]] = field(default_factory=list)


class Failover:
    def __init__(
        self,
        node: NodeContext,
        mesh: Mesh,
        locals_: Callable[[], Iterable[LocalAlloc]],
        can_save: Callable[[], bool],
    ) -> None:
        self._node, self._mesh, self._locals, self._can_save = node, mesh, locals_, can_save
        self._id, self._alarm = node.info.id, Alarm()
        self._post = Post(self._id, mesh, self._take_gossip)
        self._slots = {
            kept.slot: Slot(kept, self._id, self.name_of, self._now_ns())
            for kept in node.record.now.memberships
        }
        # A node that was voted out unawares may have taken over on a person's word that this one was off. No
        # majority knows of that copy, so this node listens for it, also in slots that it has no part in yet.
        self._listens_until_ns = 0
        self._other_holders: dict[tuple[SlotKey, str], Heard] = {}
        self._fences = Fences(node, self._slots.values)
        # What siblings and the servers were last told. The latter is None until a session has begun.
        self._announced: dict[SlotKey, Presence] = {}
        self._reported: dict[SlotKey, tuple[tuple[str, ...], SetNumber | None]] | None = None
        self._numbers: dict[str, tuple[tuple[int, int], int]] = {}
        self._sent = self._beaten_ns = 0
        self._beats_now = True
        # When this agent learned that the servers drain its node.
        self._drains_since_ns: int | None = None

    async def run(self) -> None:
        if self._node.record.now.incarnation > _FIRST_INCARNATION and self._mesh.roster:
            self._listens_until_ns = self._now_ns() + _LONGEST_BEAT_NS
        self._fences.inherit(local for local in self._locals() if local.observed.held_epoch)
        self._node.changed.listen(self._alarm.ring)
        self._mesh.changed.listen(self._beat_now)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._fences.run())
            while True:
                due_ns = self._step(self._now_ns())
                await self._alarm.sleep(None if due_ns is None else (due_ns - self._now_ns()) / SECOND)
                if due_ns is not None and (late_ns := self._now_ns() - due_ns) > _STALL_NS:
                    for slot in self._slots.values():
                        slot.lookout.excuse(late_ns, self._now_ns())

    def statuses(self, *, connected: bool) -> list[SlotStatus]:
        reachable, now_ns = [*self._mesh.reachable(), *[SERVERS] * connected], self._now_ns()
        slots = (self._slots[key] for key in sorted(self._slots))
        return [status_of(slot, self._id, reachable, now_ns, 2 * _LONGEST_BEAT_NS) for slot in slots]

    async def take_over(self, job_id: str, group: str, *, connected: bool) -> list[SlotKey]:
        """Founds a voter set of one for each such slot that has no majority left. Raises NodeError."""
        found = [
            status
            for status in self.statuses(connected=connected)
            if job_id in ("", status.slot.job_id) and group in ("", status.slot.group)
            if status.fenced and status.voters and self._slots[status.slot].local
        ]
        if not found:
            what = f' of job "{name_of(job_id)}"' if job_id else ""
            raise NodeError(f"this node has no copy or standby{what} with fenced failover")
        stuck = [status.slot for status in found if not (status.holders or self._has_majority(status))]
        if not stuck:
            raise NodeError(
                f"no takeover is needed: {words.some([status.slot.name for status in found])} "
                "has a holder or a majority of its voters in reach"
            )
        for key in stuck:
            self._slots[key].force(epochs.floor_at(self._node.now_ns()))
            text = f"{key.name}: an operator vouched that the other voters are off, and took over here"
            journal.note(self._node, "takeover", text, key.job_id)
        self._save()
        self._alarm.ring()
        await self._node.record.commit()
        return stuck

    def connected(self, uplink: Callable[[AnyBody], None]) -> None:
        """A session has begun. Its servers have not yet replaced the roster."""
        self._post.connected(uplink)
        self._reported = {}
        self._report(whole=True)
        self._beat_now()

    def from_servers(self, body: AnyBody) -> None:
        match body:
            case Gossip():
                self._post.from_servers(body)
            case Absent():
                self._post.absent.add(body.node_id)
            case Assignments():
                for assignment in body.assignments:
                    self._assign(assignment)
                self._beat_now()

    def _now_ns(self) -> int:
        return int(self._node.world.clock.monotonic() * SECOND)

    def _beat_now(self) -> None:
        self._beats_now = True
        self._alarm.ring()

    def name_of(self, node_id: str) -> str:
        if node_id in (SERVERS, self._id):
            return "the servers" if node_id == SERVERS else self._node.info.name
        return sibling.name if (sibling := self._mesh.roster.get(node_id)) else words.short(node_id)

    def _slot(self, key: SlotKey) -> Slot:
        if key not in self._slots:
            now_ns = self._now_ns()
            slot = self._slots[key] = Slot(
                Membership(key), self._id, self.name_of, now_ns, self._listens_until_ns
            )
            for sender in self._mesh.roster:
                if heard := self._other_holders.pop((key, sender), None):
                    slot.lookout.heard[sender] = heard
        return self._slots[key]

    def _has_majority(self, status: SlotStatus) -> bool:
        seat = self._slots[status.slot].ballot.seat
        return seat is not None and seat.voter_set.has_majority(status.in_reach)

    def _assign(self, assignment: Assignment) -> None:
        slot = self._slot(assignment.slot)
        slot.members, ballot = assignment.members, slot.ballot
        if assignment.voter_set:
            ballot.take_seat(assignment.voter_set, self._now_ns())
        elif ballot.seat and ballot.seat.voter_set.number == assignment.dismisses:
            ballot.voter = None

    def _take_gossip(self, gossip: Gossip) -> None:
        sender, now_ns, slots = gossip.sender, self._now_ns(), self._slots
        number, at_ns = self._numbers.get(sender, ((0, 0), 0))
        if gossip.presences and (gossip.number > number or now_ns - at_ns > 2 * _LONGEST_BEAT_NS):
            self._numbers[sender] = gossip.number, now_ns
            for presence in gossip.presences:
                if slot := slots.get(presence.slot):
                    self._beats_now |= sender not in slot.lookout.heard
                    slot.hear(sender, presence, now_ns, gossip.time_ns)
                else:
                    self._other_holders[presence.slot, sender] = Heard(presence, now_ns, gossip.time_ns)
            self._other_holders = {
                key: heard
                for key, heard in self._other_holders.items()
                if heard.presence.holding and now_ns - heard.at_ns < 2 * _LONGEST_BEAT_NS
            }
        for key, term in gossip.releases:
            if key in slots and term.node_id == sender:
                slots[key].ballot.hear_release(term, now_ns)
        for key, request in gossip.requests:
            if key in slots and request.term.node_id == sender:
                slots[key].ballot.vote(request, now_ns)
        for key, answer in gossip.answers:
            if key in slots:
                slots[key].ballot.hear_answer(sender, answer, now_ns)
        self._alarm.ring()

    def _step(self, now_ns: int) -> int | None:
        """Returns when the next is due."""
        by_slot: dict[SlotKey, list[LocalAlloc]] = defaultdict(list)
        for local in self._locals():
            if local.group.fails_over and not (local.observed.dead or local.alloc.slot.prepared):
                by_slot[self._slot(local.alloc.slot.main).key].append(local)
        if not self._slots:
            self._report()
            return None
        may_start = self._can_save() and self._fences.policy_deadline_s > now_ns / SECOND
        windows_ns = []
        for key, slot in self._slots.items():
            self._presume_restarts(slot)
            slot.step(by_slot[key], now_ns, may_start=may_start)
            windows_ns += [slot.window_ns] if slot.local else []
        vouch_ns = self._vouch_for_standbys(now_ns)
        beat_ns = min([_LONGEST_BEAT_NS, *(window_ns // BEATS_PER_WINDOW for window_ns in windows_ns)])
        is_beat = self._beats_now or now_ns >= self._beaten_ns + beat_ns
        if is_beat:
            self._beats_now, self._beaten_ns = False, now_ns
        self._speak(now_ns, is_beat=is_beat)
        self._fences.look()
        self._save()
        self._report()
        times_ns = (slot.next_step_ns(now_ns) for slot in self._slots.values())
        return min([self._beaten_ns + beat_ns, *filter(None, (*times_ns, vouch_ns))])

    def _vouch_for_standbys(self, now_ns: int) -> int | None:
        """A drain waits for this, as the servers are slow to notice a death. Returns when to look again."""
        row, mesh = self._node.record.now.row, self._mesh
        self._drains_since_ns = since_ns = (self._drains_since_ns or now_ns) if row and row.drain else None
        holding = [(slot, slot.local) for slot in self._slots.values() if slot.holds and slot.local]
        for slot, local in holding:
            # Off the LAN, a standby is heard only with its beat.
            recent_ns = max(since_ns or 0, now_ns - 2 * slot.window_ns // BEATS_PER_WINDOW)
            ready = tuple(
                node_id
                for node_id, at_ns in (slot.ready_standbys(now_ns).items() if since_ns else ())
                if max(at_ns, mesh.heard_s(node_id) * SECOND) > recent_ns
            )
            if ready != local.observed.ready_standbys and not local.observed.dead:
                local.observe(ready_standbys=ready)
        return now_ns + _VOUCH_EVERY_NS if since_ns and holding else None

    def _presume_restarts(self, slot: Slot) -> None:
        """A fenced copy is not waited for, since it ends with its lease."""
        for sender in () if slot.is_fenced or slot.holds else list(slot.lookout.heard):
            if (at_s := self._mesh.restarting_s(sender)) > -math.inf:
                slot.lookout.presume(sender, int(at_s * SECOND))

    def _speak(self, now_ns: int, *, is_beat: bool) -> None:
        letters: dict[str, _Letter] = defaultdict(_Letter)
        saved = _seats(self._node.record.saved)
        for key, slot in self._slots.items():
            ballot, presence = slot.ballot, slot.presence()
            voters = ballot.seat.voter_set.everyone if ballot.seat else ()
            if is_beat or presence != self._announced.get(key):
                self._announced[key] = presence
                living = slot.lookout.living(now_ns, max(slot.window_ns, 2 * _LONGEST_BEAT_NS))
                callers = [
                    sender
                    for sender, heard in living.items()
                    if heard.presence.ready or heard.presence.holding
                ]
                # After a takeover, the servers may have given the slot to siblings that it knows nothing of.
                others = self._mesh.reachable() if voters == (self._id,) else ()
                for peer in dict.fromkeys((*slot.members, *voters, *callers, *others)):
                    if peer != SERVERS:
                        letters[peer].presences.append(presence)
            while ballot.releases:
                term = ballot.releases.pop()
                for voter in voters:
                    letters[voter].releases.append((key, term))
            for asker, answer in ballot.answers(saved.get(key)):
                letters[asker].answers.append((key, answer))
            self._ask(slot, letters, saved.get(key), now_ns, is_beat=is_beat)
        letters.pop(self._id, None)
        self._sent += 1
        number, time_ns = (self._node.record.now.incarnation, self._sent), self._node.now_ns()
        for to, each in letters.items():
            parts = tuple(each.presences), tuple(each.releases), tuple(each.requests), tuple(each.answers)
            self._post.send(Gossip(self._id, to, number, time_ns, *parts))

    def _ask(
        self, slot: Slot, letters: dict[str, _Letter], saved: Seat | None, now_ns: int, *, is_beat: bool
    ) -> None:
        ballot = slot.ballot
        if not (slot.local and ballot.claim) or slot.local.observed.dead:
            return
        before = ballot.claim.deadline_ns
        if (request := ballot.request(length_of(slot.local.group), saved, now_ns, is_beat=is_beat)) is None:
            return
        if ballot.claim.deadline_ns != before:
            # Its own vote was a majority.
            self._alarm.ring()
        # The uplink may be metered, so the servers are asked only when the siblings will not do.
        siblings_do = request.voter_set.has_majority([self._id, *self._mesh.reachable()])
        for voter in request.voter_set.everyone:
            if voter != SERVERS or not siblings_do or ballot.is_short(now_ns):
                letters[voter].requests.append((slot.key, request))

    def _save(self) -> None:
        for key, slot in list(self._slots.items()):
            if not (slot.local or slot.members or slot.ballot.voter):
                del self._slots[key]
                self._announced.pop(key, None)
        self._node.record.change(memberships=tuple(slot.membership for slot in self._slots.values()))

    def _report(self, *, whole: bool = False) -> None:
        """Only what is on disk, so that no crash can take it back."""
        record, before = self._node.record, self._reported
        if before is None or record.saved is None:
            return
        kept = {each.slot: each for each in record.saved.memberships}
        self._reported = {
            key: (each.members, each.seat.voter_set.number if each.seat else None)
            for key, each in kept.items()
        }
        news = [key for key in {**before, **kept} if before.get(key) != self._reported.get(key)]
        if news or whole:
            standings = tuple(self._standing(kept.get(key) or Membership(key)) for key in news)
            self._post.tell_servers(Standings(standings, whole, tuple(self._mesh.roster) if whole else ()))

    def _standing(self, kept: Membership) -> Standing:
        if kept.seat is None:
            return Standing(kept.slot, kept.members)
        voter = self._slots[kept.slot].ballot.voter if kept.slot in self._slots else None
        left_ns = voter.report(self._now_ns()).left_ns if voter else 0
        return Standing(kept.slot, kept.members, Report(kept.seat, left_ns))


def _seats(record: NodeRecord | None) -> dict[SlotKey, Seat | None]:
    return {each.slot: each.seat for each in record.memberships} if record else {}
