"""The leader's part in failover. It tells nodes their slots' members, keeps voter sets, and breaks ties.

`fsm.lease.registrar` decides. Nothing is sent that rests on a seat until that seat is in the log.
"""

import asyncio
from collections.abc import Callable
from itertools import islice

from msgspec.structs import replace

from fsm.alarm import Alarm
from fsm.commands import PutSeats
from fsm.failover import awaited_reports, family, is_in_reach, is_recovering, members_of
from fsm.lease.messages import Answer, Report, Request
from fsm.lease.registrar import Registrar, voters_for
from fsm.lease.voter import Voter
from fsm.records.alloc import Alloc, SlotKey
from fsm.records.base import SECOND
from fsm.records.failover import ServerSeat, SiteRecovery
from fsm.records.node import NodeStatus
from fsm.records.voters import SERVERS, SetNumber, Term, is_majority
from fsm.store import Change
from rpc.link.failover import Absent, AnyBody, Assignment, Assignments, Gossip, Standing, Standings
from rpc.server.log import Log
from rpc.server.nodes import voter_validation
from scheduler.nodes.deadlines import Deadlines

_SLOTS_PER_ENTRY = 250
_RETRY_S = 0.05

# What a node has of a slot: its members, and the number of its seat's set.
_Held = tuple[tuple[str, ...], SetNumber | None]
_NOTHING: _Held = ((), None)


class _Link:
    def __init__(self, site: str, send: Callable[[AnyBody], None]) -> None:
        self.site, self.send = site, send
        # As it has reported, and as it will be once it has what was sent since.
        self.seated: set[SlotKey] = set()
        self.held: dict[SlotKey, _Held] = {}


class Voters:
    def __init__(self, log: Log, term: int) -> None:
        self._log, self._store, self._term, self._alarm = log, log.store, term, Alarm()
        # An earlier leader may have renewed any promise until now.
        self._started_ns = self._now_ns()
        self._links: dict[str, _Link] = {}
        self._registrars: dict[SlotKey, Registrar] = {}
        # By slot, what has come and has not been acted on; and the slots to look at.
        self._reports: dict[SlotKey, dict[str, Report]] = {}
        self._releases: dict[SlotKey, dict[str, Term]] = {}
        self._requests: dict[SlotKey, dict[str, Request]] = {}
        # Nodes that have reported it from another site.
        self._strangers: dict[SlotKey, set[str]] = {}
        self._due: dict[SlotKey, None] = dict.fromkeys(sorted(log.store.seats))
        self._timers = Deadlines()
        self._timed: dict[str, SlotKey] = {}
        # After a restore, by site: the nodes that have reported, all that they have named, and their seats.
        self._heard: dict[str, set[str]] = {}
        self._named: dict[str, set[str]] = {}
        self._fenced: dict[str, set[SlotKey]] = {}
        self._sites_due: dict[str, None] = {}

    def changed(self, changes: list[Change]) -> None:
        store = self._store
        for table, key, old, new in changes:
            row = new or old
            if table is store.allocs and row.slot.site:
                if row.slot.standby or row.slot.main in store.seats or self._fails_over(new):
                    self._look_at(row.slot.main)
            elif table is store.unclaimed and row.slot.main in store.seats:
                self._look_at(row.slot.main)
            elif table is store.seats and new is None:
                self._registrars.pop(key, None)
                self._look_at(key)
            elif table is store.recoveries or (table is store.nodes and new is None):
                self._look_at_site(key if table is store.recoveries else old.info.site)

    def take(self, node_id: str, site: str, body: AnyBody, send: Callable[[AnyBody], None]) -> None:
        if isinstance(body, Standings):
            if body.whole:
                self._links[node_id] = _Link(site, send)
            if node_id in self._links:
                self._take_standings(node_id, body)
        elif isinstance(body, Gossip) and body.sender == node_id:
            if body.receiver == SERVERS:
                self._take_gossip(node_id, body)
            elif (link := self._links.get(body.receiver)) and link.site == site:
                link.send(body)
            else:
                send(Absent(body.receiver))

    def forget(self, node_id: str) -> None:
        """Its session has ended."""
        self._links.pop(node_id, None)

    async def run(self) -> None:
        while True:
            for name in self._timers.due(self._now_ns(), _SLOTS_PER_ENTRY):
                self._timers.discard(name)
                self._due[self._timed.pop(name)] = None
            if self._due or self._sites_due:
                await self._round()
                self._alarm.ring()
            await self._alarm.sleep(min((self._timers.soonest() - self._now_ns()) / SECOND, 3600))

    def _now_ns(self) -> int:
        return int(self._log.world.clock.monotonic() * SECOND)

    def _look_at(self, key: SlotKey) -> None:
        self._due[key] = None
        self._alarm.ring()

    def _look_at_site(self, site: str) -> None:
        if site in self._heard:
            self._sites_due[site] = None
            self._alarm.ring()

    def _fails_over(self, alloc: Alloc | None) -> bool:
        return alloc is not None and bool(alloc.slot.site) and self._store.group_of(alloc).fails_over

    def _may_speak_of(self, node_id: str, key: SlotKey) -> bool:
        """A voter that has moved to another site can still help to vote itself out."""
        link, row = self._links.get(node_id), self._store.seats.get(key)
        is_voter = row is not None and node_id in row.seat.voter_set.everyone
        return link is not None and (is_voter or link.site == key.site)

    def _take_standings(self, node_id: str, body: Standings) -> None:
        link = self._links[node_id]
        standings = voter_validation.sound_standings(body.standings, len(link.held))
        for standing in standings:
            self._take_standing(node_id, link, standing)
        if not body.whole:
            return
        for alloc in self._store.allocs_by_node.sorted(node_id):
            if self._fails_over(alloc):
                self._look_at(alloc.slot.main)
        for key in sorted(self._store.seats_by_site[link.site]):
            self._look_at(key)
        if is_recovering(self._store, link.site):
            named = self._named.setdefault(link.site, set())
            named.update(voter_validation.sound_ids(body.siblings))
            fenced = self._fenced.setdefault(link.site, set())
            for each in (each for each in standings if each.report and each.slot.site == link.site):
                fenced.add(each.slot)
                named.update(set(each.report.seat.voter_set.everyone if each.report else ()) - {SERVERS})
            self._heard.setdefault(link.site, set()).add(node_id)
            self._look_at_site(link.site)

    def _take_standing(self, node_id: str, link: _Link, standing: Standing) -> None:
        key, report = standing.slot, standing.report
        link.held[key] = standing.members, report.seat.voter_set.number if report else None
        (link.seated.add if report else link.seated.discard)(key)
        if link.site != key.site:
            self._strangers.setdefault(key, set()).add(node_id)
        if report and self._may_speak_of(node_id, key):
            self._reports.setdefault(key, {})[node_id] = report
        self._look_at(key)

    def _take_gossip(self, node_id: str, gossip: Gossip) -> None:
        def is_own(key: SlotKey, term: Term) -> bool:
            return key in self._store.seats and term.node_id == node_id and self._may_speak_of(node_id, key)

        for key, term in gossip.releases:
            if is_own(key, term):
                self._releases.setdefault(key, {})[node_id] = term
                self._look_at(key)
        for key, request in gossip.requests:
            if is_own(key, request.term) and voter_validation.is_sound_request(request):
                self._requests.setdefault(key, {})[node_id] = request
                self._look_at(key)

    async def _round(self) -> None:
        keys = list(islice(self._due, _SLOTS_PER_ENTRY))
        answers: dict[str, list[tuple[SlotKey, Answer]]] = {}
        for key in keys:
            del self._due[key]
            for node_id, answer in self._decide(key):
                answers.setdefault(node_id, []).append((key, answer))
        # A site has recovered only once every report of it has been heard.
        recoveries, recovered = self._recoveries() if not self._reports else ([], {})
        registrars = {key: self._registrars[key] for key in keys} | recovered
        if command := self._command(registrars, recoveries):
            if (await self._log.write(command, self._term)).refusal:
                for key in (key for key in keys if key not in self._store.seats):
                    if not self._registrar(key).recovering:
                        del self._registrars[key]
                self._due.update(dict.fromkeys(keys))
                self._sites_due.update(dict.fromkeys(each.site for each in recoveries))
                await asyncio.sleep(_RETRY_S)
                return
        elif answers:
            # A leader that has been deposed must renew nothing that its successor does not wait for.
            await self._log.raft.confirm()
        if self._log.raft.term != self._term:
            return
        self._finish(keys, recoveries, recovered)
        for node_id, some in answers.items():
            if link := self._links.get(node_id):
                link.send(Gossip(SERVERS, node_id, answers=tuple(some)))

    def _registrar(self, key: SlotKey) -> Registrar:
        if key not in self._registrars:
            row = self._store.seats.get(key)
            voter = Voter.started(row.seat, self._started_ns) if row else None
            self._registrars[key] = Registrar(voter, is_recovering(self._store, key.site))
        return self._registrars[key]

    def _decide(self, key: SlotKey) -> list[tuple[str, Answer]]:
        registrar, now_ns, cluster = self._registrar(key), self._now_ns(), self._store.cluster
        for node_id, report in self._reports.pop(key, {}).items():
            registrar = registrar.hear(node_id, report, now_ns)
        for term in self._releases.pop(key, {}).values():
            registrar = registrar.release(term, now_ns)
        wanted = self._wanted_voters(key, registrar)
        registrar = registrar.advance(wanted, cluster.generation, cluster.epoch, now_ns)
        answers = []
        for node_id, request in self._requests.pop(key, {}).items():
            registrar, answer = registrar.vote(request, now_ns)
            answers += [(node_id, answer)] if answer else []
        self._registrars[key] = registrar
        if (at_ns := registrar.next_step_ns(now_ns)) is not None:
            self._timed[name := repr(key)] = key
            self._timers.set(name, at_ns)
        return answers

    def _wanted_voters(self, key: SlotKey, registrar: Registrar) -> tuple[str, ...]:
        """A node becomes a voter only once it has its seat, so that a change never costs a majority."""
        members, voter_set = members_of(self._store, key, fenced=True), registrar.voter_set
        if voter_set is None:
            return voters_for([id_ for id_ in members if self._store.nodes[id_].status is NodeStatus.READY])
        if members and not any(alloc.desired_status == "run" for alloc in family(self._store, key)):
            # Its last copy is stopping. A change now would only put off the end of the set.
            return voter_set.voters
        seated = [id_ for id_ in members if id_ in voter_set.voters or self._is_seated(id_, key)]
        wanted = voters_for(seated)
        in_reach = [id_ for id_ in wanted if is_in_reach(self._store, id_)]
        # Voters that have no majority in reach could neither grant a lease nor be changed again.
        return wanted if not members or is_majority(wanted, in_reach) else voter_set.voters

    def _is_seated(self, node_id: str, key: SlotKey) -> bool:
        return node_id in self._links and key in self._links[node_id].seated

    def _recoveries(self) -> tuple[list[SiteRecovery], dict[SlotKey, Registrar]]:
        """The sites with news, and what becomes of the slots of those that have now reported in full."""
        store, rows, recovered = self._store, [], {}
        for site in list(islice(self._sites_due, _SLOTS_PER_ENTRY // 10)):
            del self._sites_due[site]
            if not is_recovering(store, site):
                continue
            row, named = store.recoveries.get(site) or SiteRecovery(site), self._named.get(site, set())
            if {*awaited_reports(store, site), *named} - {*row.excused} <= self._heard[site]:
                rows.append(SiteRecovery(site, store.cluster.generation))
                for key in sorted(
                    {*store.seats_by_site[site], *(k for k in self._registrars if k.site == site)}
                ):
                    recovered[key] = self._registrar(key).recovered(
                        store.cluster.generation, store.cluster.epoch
                    )
            elif (news := self._with_news(row)) != row:
                rows.append(news)
        return rows, recovered

    def _with_news(self, row: SiteRecovery) -> SiteRecovery:
        site = row.site
        return replace(
            row,
            awaited=tuple(sorted({*row.awaited, *self._named[site]})),
            heard=tuple(sorted({*row.heard, *self._heard[site]})),
            fenced=tuple(sorted({*row.fenced, *self._fenced[site]})),
        )

    def _command(
        self, registrars: dict[SlotKey, Registrar], recoveries: list[SiteRecovery]
    ) -> PutSeats | None:
        seats, given_up = [], []
        for key, registrar in registrars.items():
            row = self._store.seats.get(key)
            if registrar.recovering or registrar.voter is None:
                continue
            new = ServerSeat(key, registrar.voter.seat, row.modify_index if row else 0)
            if registrar.is_given_up:
                given_up.append(new)
            elif new != row:
                seats.append(new)
        command = PutSeats(tuple(seats), tuple(given_up), tuple(recoveries))
        return None if command == PutSeats() else command

    def _finish(
        self, keys: list[SlotKey], recoveries: list[SiteRecovery], recovered: dict[SlotKey, Registrar]
    ) -> None:
        for key in recovered:
            # Built again from the log, it waits a whole lease from the leader's start.
            self._registrars.pop(key, None)
            self._due[key] = None
        for each in (each for each in recoveries if not is_recovering(self._store, each.site)):
            del self._heard[each.site], self._named[each.site], self._fenced[each.site]
        letters: dict[str, list[Assignment]] = {}
        for key in (key for key in keys if key not in recovered):
            if (registrar := self._registrar(key)).is_given_up and not registrar.recovering:
                del self._registrars[key]
            for node_id, assignment in self._assignments(key, self._registrar(key)):
                letters.setdefault(node_id, []).append(assignment)
            if self._registrars[key] == Registrar():
                del self._registrars[key]
        for node_id, assignments in letters.items():
            self._links[node_id].send(Assignments(tuple(assignments)))

    def _assignments(self, key: SlotKey, registrar: Registrar) -> list[tuple[str, Assignment]]:
        """For each node that lacks something."""
        members, assignments = members_of(self._store, key), []
        voter_set = None if registrar.recovering else registrar.voter_set
        voters = voter_set.everyone if voter_set else ()
        for node_id in sorted({*self._store.nodes_by_site[key.site], *voters, *self._strangers.pop(key, ())}):
            if (link := self._links.get(node_id)) is None:
                continue
            held = link.held.get(key, _NOTHING)
            has_a_part = node_id in members or node_id in voters
            if has_a_part and voter_set:
                assignment, number = (
                    Assignment(key, members, voter_set),
                    max(voter_set.number, held[1] or SetNumber()),
                )
            elif registrar.lets_forget(node_id) and key not in self._reports:
                assignment, number = Assignment(key, members * has_a_part, dismisses=held[1]), None
            else:
                assignment, number = Assignment(key, members or held[0]), held[1]
            if (assignment.members, number) != held:
                link.held[key] = assignment.members, number
                assignments.append((node_id, assignment))
            if link.held.get(key) == _NOTHING:
                del link.held[key]
        return assignments
