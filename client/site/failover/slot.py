"""One slot with failover, as one of its nodes sees it: when its allocation holds the slot, and when not."""

from collections.abc import Callable

from msgspec.structs import replace

from client.allocs import tenures
from client.allocs.local_alloc import LocalAlloc
from client.interfaces.supervisor import Lease
from client.site.failover.ballot import Ballot
from client.site.failover.lookout import Lookout, Turn
from client.site.failover.survivor import Rival, judge
from client.state.records import Membership
from fsm import words
from fsm.lease.messages import Length, lease_wait_ns
from fsm.records.alloc import SlotKey
from fsm.records.base import SECOND
from fsm.records.job import Group
from fsm.records.observation import Ending, Phase
from fsm.records.voters import Term
from rpc.link.failover import Holding, Presence, Vacancy


def length_of(group: Group) -> Length:
    lease_ns = group.disconnect.stop_on_client_after_ns
    return Length(lease_ns, lease_wait_ns(lease_ns + max(task.kill_timeout_ns for task in group.tasks)))


def kill_timeouts_s(group: Group) -> dict[str, float]:
    return {task.name: task.kill_timeout_ns / SECOND for task in group.tasks}


def _may_run(local: LocalAlloc) -> bool:
    return local.record.ending is None or any(task.alive for task in local.view.tasks.values())


class Slot:
    def __init__(
        self,
        kept: Membership,
        node_id: str,
        name_of: Callable[[str], str],
        now_ns: int,
        stands_at_ns: int = 0,
    ) -> None:
        """Before `stands_at_ns` it votes, but asks for no lease of its own."""
        self.key: SlotKey = kept.slot
        self.members, self._epoch = kept.members, kept.epoch
        self._node_id, self._name_of, self._stands_at_ns = node_id, name_of, stands_at_ns
        self.ballot, self.lookout = Ballot(node_id, kept.seat, now_ns), Lookout(node_id, now_ns)
        # The allocation that holds the slot here, or else the one that would.
        self.local: LocalAlloc | None = None
        self._term: Term | None = None
        self._turn: Turn | None = None
        self._vacancy: Vacancy | None = None
        self._beats: dict[Term, str] = {}
        self._may_start = self._is_forced = False
        # The latest that a majority has granted.
        self.lease: Lease | None = None

    @property
    def membership(self) -> Membership:
        return Membership(self.key, self.members, self.ballot.seat, self._epoch)

    @property
    def window_ns(self) -> int:
        """How long a holder may be silent. 0 where this node only votes."""
        return self.local.group.disconnect.failover_window_ns if self.local else 0

    @property
    def is_fenced(self) -> bool:
        return self.local.group.disconnect.is_site_fenced if self.local else self.ballot.voter is not None

    @property
    def holds(self) -> bool:
        return self._term is not None

    def hear(self, sender: str, presence: Presence, now_ns: int, sender_time_ns: int) -> None:
        self.lookout.hear(sender, presence, now_ns, sender_time_ns)
        self._epoch = max(self._epoch, presence.epoch)
        if presence.holding and not presence.holding.leaving:
            self._vacancy = None
            if self.local and not self.holds:
                self.local.durable.change(resumes=0)

    def force(self, floor: int) -> None:
        """A person vouches that the other voters are off."""
        assert self.ballot.voter
        self.ballot.voter, self._is_forced = self.ballot.voter.take_over(self._node_id, floor), True

    def step(self, locals_: list[LocalAlloc], now_ns: int, *, may_start: bool) -> None:
        """`locals_` are the node's allocations for the slot that have not ended."""
        self._may_start = may_start
        if self._term and self.local and self.local.observed.held_epoch != self._term.epoch:
            if self.local.observed.dead and not self.local.ended:
                # Until its end is on disk, a new agent might start it again.
                return
            self._close(self.local, self._term, now_ns)
        if not self._term:
            self._choose_local(locals_, now_ns)
        if self.local and not self._term:
            self._stand_by(self.local, now_ns)
        if self.local and self._term:
            self.local.has_standby = bool(self.ready_standbys(now_ns))
            if _may_run(self.local):
                self.lookout.saw_holder(self._term, now_ns)
            (self._keep_lease if self.is_fenced else self._meet_rivals)(self.local, now_ns)

    def presence(self) -> Presence:
        local, presence = self.local, Presence(self.key, self._epoch, vacancy=self._vacancy)
        if local is None:
            return presence
        if self._term:
            # Neither a failing disk nor a process that will not die may keep the standbys waiting.
            is_over = not _may_run(local) or (self.is_fenced and local.record.abrupt)
            return presence if is_over else replace(presence, holding=self._holding(local, self._term))
        record, appointed = local.record, tenures.is_appointed(local)
        can = appointed or record.resumes or local.observed.prepared
        # Worse standbys wait for one that says that it is ready, so it must be free to act.
        seat = self.ballot.seat
        may = (
            seat and self._node_id in seat.voter_set.everyone if self.is_fenced else appointed or self.members
        )
        ready = bool(self._may_start and can and may)
        return replace(
            presence, ready=ready, appointed=appointed, resumes=record.resumes, rank=local.alloc.slot.standby
        )

    def ready_standbys(self, now_ns: int) -> dict[str, int]:
        """Their nodes, and when each last said so."""
        living = self.lookout.living(now_ns, self.window_ns)
        return {sender: living[sender].at_ns for sender in sorted(living) if living[sender].presence.ready}

    def next_step_ns(self, now_ns: int) -> int | None:
        """Apart from the beat."""
        claim, voter = self.ballot.claim, self.ballot.voter
        times_ns = [self.lookout.next_change_ns(now_ns, self.window_ns)] if self.local else []
        if claim and not claim.is_over(now_ns):
            times_ns += [self.ballot.next_request_ns(now_ns), claim.deadline_ns]
        elif voter and self._turn:
            times_ns += [voter.until_ns, self._stands_at_ns]
        return min((at_ns for at_ns in times_ns if at_ns is not None and at_ns > now_ns), default=None)

    def _choose_local(self, locals_: list[LocalAlloc], now_ns: int) -> None:
        usable = (each for each in locals_ if each.observed.held_epoch or not each.record.ending)
        local = max(usable, key=lambda each: (each.observed.held_epoch, each.alloc.epoch), default=None)
        if local is not self.local:
            self.ballot.give_up(now_ns)
            is_newcomer = self.local is None or self.local.observed.dead
            self.local, self._turn = local, None
            if local and is_newcomer and not self.is_fenced:
                self.lookout.start_afresh(now_ns)
        if local and (epoch := local.observed.held_epoch):
            # This agent has restarted.
            self._term, self._epoch = Term(epoch, self._node_id), max(self._epoch, epoch)
            if self.is_fenced and local.lease and not local.record.abrupt:
                self.lease = local.lease
                self.ballot.resume(self._term, length_of(local.group), int(local.lease.deadline_s * SECOND))

    def _close(self, local: LocalAlloc, term: Term, now_ns: int) -> None:
        """Its processes are gone."""
        self.ballot.give_up(now_ns)
        self._term, self._turn, self._beats, self.lease = None, None, {}, None
        # A copy that the servers stopped has a successor on its way, which no standby should forestall.
        if local.observed.dead and local.observed.ending is not Ending.STOPPED:
            self._vacancy = Vacancy(term.epoch, words.ending(local.observed))

    def _stand_by(self, local: LocalAlloc, now_ns: int) -> None:
        ballot, own = self.ballot, self.presence()
        if (claim := ballot.claim) and claim.deadline_ns is not None:
            if self._turn and own.ready and not claim.is_over(now_ns):
                self._hold(local, claim.term, self._turn, claim.voters_until(now_ns))
                return
            ballot.give_up(now_ns)
        self._turn = self.lookout.turn(own, self.members, now_ns, self.window_ns, fenced=self.is_fenced)
        if self._is_forced and own.ready:
            self._turn = Turn("an operator ran `site takeover` on its node")
        if self._turn is None:
            ballot.give_up(now_ns)
        elif self.is_fenced:
            if now_ns >= self._stands_at_ns:
                ballot.stand(length_of(local.group), self._epoch, now_ns)
        else:
            self._hold(local, Term(max(self._epoch + 1, local.alloc.epoch), self._node_id), self._turn, [])

    def _hold(self, local: LocalAlloc, term: Term, turn: Turn, voters: list[str]) -> None:
        self._term, self._epoch = term, max(self._epoch, term.epoch)
        self._vacancy, self._is_forced = None, False
        reason = turn.reason.replace("{}", self._name_of(turn.previous))
        names = tuple(sorted(map(self._name_of, voters)))
        tenures.begin(local, term.epoch, reason, names, is_takeover=turn.is_takeover)

    def _keep_lease(self, local: LocalAlloc, now_ns: int) -> None:
        claim = self.ballot.claim
        if claim is None or claim.deadline_ns is None or claim.is_over(now_ns):
            local.expire()
        elif claim.granted_until_ns() == claim.deadline_ns and claim.length == length_of(local.group):
            # Only with the `kill_timeout` that the voters were told of.
            self.lease = Lease(claim.deadline_ns / SECOND, kill_timeouts_s(local.group))

    def _meet_rivals(self, local: LocalAlloc, now_ns: int) -> None:
        assert self._term
        rivals = [
            (heard, heard.presence.holding)
            for heard in self.lookout.living(now_ns, self.window_ns).values()
            if heard.presence.holding and not heard.presence.holding.leaving
        ]
        self._beats = {
            term: why for term, why in self._beats.items() if any(term == r.term for _, r in rivals)
        }
        for heard, rival in () if local.record.ending else rivals:
            why = dict(rival.beats).get(self._term, "")
            if rival.term < self._term and rival.term not in self._beats:
                own = self._holding(local, self._term)
                ran_for_ns = heard.sender_time_ns - rival.started_ns + now_ns - heard.at_ns
                copies = Rival(rival, ran_for_ns), Rival(own, local.node.now_ns() - own.started_ns)
                loses, why = judge(*copies, local.group.disconnect.reconcile)
                if not loses:
                    self._beats[rival.term], why = why, ""
            if why:
                kept = f"the copy on {self._name_of(rival.term.node_id)} was kept instead: {why}"
                local.step_down(kept, Ending.STOPPED)
                return

    def _holding(self, local: LocalAlloc, term: Term) -> Holding:
        observed, alloc = local.observed, local.alloc
        if self.is_fenced:
            return Holding(term, leaving=local.record.ending is not None)
        starts_ns = (task.started_ns for task in observed.tasks.values() if task.state == "running")
        fails_checks = observed.health is not None and not all(entry.passing for entry in observed.services)
        return Holding(
            term,
            leaving=local.record.ending is not None,
            running=observed.phase is Phase.RUNNING,
            sound=not (fails_checks or (observed.health and not observed.health.healthy)),
            work=alloc.work,
            version_index=alloc.version_index,
            score=alloc.score,
            started_ns=min(starts_ns, default=observed.tenures[-1].started_ns),
            beats=tuple(self._beats.items()),
        )
