"""All that can happen next in a site. The protocol's own steps are those of `fsm.lease`, unchanged."""

from collections.abc import Iterator
from functools import cache

from msgspec.structs import replace

from chaos.lease.scenarios import Fault, Scenario
from chaos.lease.world import NOW, Late, Node, World
from fsm.lease.claim import Claim
from fsm.lease.messages import Answer, Length, Report, Request
from fsm.lease.registrar import Registrar, voters_for
from fsm.lease.voter import TAKEOVER_MARGIN, Voter
from fsm.records.voters import SERVERS, Seat, Term

# A sentence with its blanks, what fills them, and the state that it leads to.
Step = tuple[str, tuple[str, ...], World]


class Rules:
    """The steps in which a bug can be planted."""

    def started(self, seat: Seat) -> Voter:
        return Voter.started(seat, NOW)

    def take(self, claim: Claim, voter: str, answer: Answer) -> Claim:
        return claim.take(voter, answer, NOW)

    def advance(self, servers: Registrar, wanted: tuple[str, ...], generation: int, floor: int) -> Registrar:
        return servers.advance(wanted, generation, floor, NOW)

    def servers_vote(self, servers: Registrar, request: Request) -> tuple[Registrar, Answer | None]:
        return servers.vote(request, NOW)


class Steps:
    def __init__(self, scenario: Scenario, rules: Rules) -> None:
        self._scenario, self._rules, self._names = scenario, rules, tuple(scenario.nodes)
        margin = int(Fault.DRIFT in scenario.kinds)
        self._short, self._long = Length(1, 1 + margin), Length(2, 2 + margin)
        self._take, self._vote = cache(rules.take), cache(Voter.vote)
        self._advance, self._wanted = cache(rules.advance), [voters_for(each) for each in scenario.members]
        self._first = self._advanced(World(tuple(Node() for _ in self._names), Registrar()))

    def first(self) -> World:
        world = self._first
        for name in self._names:
            world = self._told(world, name)
        return world

    def ordinary(self, world: World) -> Iterator[Step]:
        yield "time passes", (), self._advanced(world.later(self._names, servers=True))
        for name, node in zip(self._names, world.nodes, strict=True):
            yield from self._of_node(world, name, node)
            yield "{} reports to the servers", (name,), self._advanced(self._reported(world, name))
            yield "{} hears from the servers", (name,), self._told(world, name)
        if world.stage + 1 < len(self._scenario.members):
            members = " and ".join(self._scenario.members[world.stage + 1]) or "no node"
            staged = self._advanced(world._replace(stage=world.stage + 1))
            yield "the scheduler now wants {}", (members,), staged
        for late in world.late:
            yield (
                "the late message from {} reaches {}",
                late[:2],
                self._advanced(self._delivered(world, late)),
            )

    def faults(self, world: World) -> Iterator[Step]:
        kinds = {
            Fault.LATE: self._delays,
            Fault.RELEASE: self._releases,
            Fault.RESTART: self._restarts,
            Fault.DRIFT: self._drifts,
            Fault.LENGTH: self._length_changes,
            Fault.RESTORE: self._restores,
            Fault.TAKEOVER: self._takeovers,
        }
        for kind in self._scenario.kinds:
            yield from kinds[kind](world)

    def _of_node(self, world: World, name: str, node: Node) -> Iterator[Step]:
        if node.claim:
            world, request = self._asked_itself(world, name)
            if world.late or not self._others(request):
                # Otherwise its own vote decides nothing before it next asks someone.
                yield "{} votes for itself", (name,), world
            for other in self._others(request):
                assert request
                yield "{} asks {}", (name, other), self._delivered(world, Late(name, other, request))
        elif node.voter and name in self._scenario.candidates and world.terms < self._scenario.terms:
            claim = Claim(Term(node.voter.highest_epoch + 1, name), node.voter.seat.voter_set, self._short)
            world = world.with_node(name, Node(node.voter, claim))._replace(terms=world.terms + 1)
            world, request = self._asked_itself(world, name)
            if request:
                yield "{} stands", (name,), world

    def _others(self, request: Request | None) -> list[str]:
        return (
            [each for each in request.voter_set.everyone if each != request.term.node_id] if request else []
        )

    def _asked_itself(self, world: World, name: str) -> tuple[World, Request | None]:
        """With the request that it may now send to others."""
        voter, claim = world.node(name)
        assert voter and claim
        claim = claim.asking(voter.seat.voter_set, claim.length)
        voter, answer = self._vote(voter, claim.request(NOW), NOW)
        world = world.with_node(name, Node(voter, self._take(claim, name, answer)))
        return world, answer.request if answer.granted else None

    def _answered(self, world: World, name: str, request: Request) -> tuple[World, Answer | None]:
        if name == SERVERS:
            servers, reply = self._rules.servers_vote(world.servers, request)
            return world._replace(servers=servers), reply
        if (node := world.node(name)).voter is None:
            return world, None
        voter, answer = self._vote(node.voter, request, NOW)
        return world.with_node(name, Node(voter, node.claim)), answer

    def _delivered(self, world: World, message: Late) -> World:
        sender, receiver, body = message
        if isinstance(body, Request):
            world, answer = self._answered(world, receiver, body)
            return self._delivered(world, Late(receiver, sender, answer)) if answer else world
        if isinstance(body, Report):
            return world._replace(servers=world.servers.hear(sender, body, NOW))
        if isinstance(body, Term) and receiver == SERVERS:
            return world._replace(servers=world.servers.release(body, NOW))
        voter, claim = world.node(receiver)
        if isinstance(body, Term):
            return world.with_node(receiver, Node(voter and voter.release(body, NOW), claim))
        if voter and body.seat:
            voter = voter.learn(body.seat.voter_set)
        return world.with_node(receiver, Node(voter, claim and self._take(claim, sender, body)))

    def _given_up(self, world: World, name: str, hearers: tuple[str, ...]) -> World:
        voter, claim = world.node(name)
        assert claim
        world = world.with_node(name, Node(voter))
        for hearer in (name, *hearers):
            world = self._delivered(world, Late(name, hearer, claim.term))
        return world

    def _reported(self, world: World, name: str) -> World:
        if voter := world.node(name).voter:
            world = self._delivered(world, Late(name, SERVERS, voter.report(NOW)))
        if not world.servers.recovering:
            return world
        reported = tuple(sorted({*world.reported, name}))
        if reported != self._names:
            return world._replace(reported=reported)
        return world._replace(servers=world.servers.recovered(world.generation, world.floor), reported=())

    def _told(self, world: World, name: str) -> World:
        servers, (voter, claim) = world.servers, world.node(name)
        voter_set, is_member = servers.voter_set, name in self._scenario.members[world.stage]
        if servers.recovering or (voter and voter_set and voter.seat.voter_set.number > voter_set.number):
            return world
        if voter_set and (is_member or name in voter_set.everyone):
            voter = voter.learn(voter_set) if voter else Voter(Seat(voter_set), NOW)
        elif servers.lets_forget(name) and not claim:
            voter = None
        return world.with_node(name, Node(voter, claim))

    def _advanced(self, world: World) -> World:
        """The servers act as soon as they may. To hear later comes to the same as to act later."""
        servers = self._advance(world.servers, self._wanted[world.stage], world.generation, world.floor)
        if servers.is_given_up and servers.voter_set and not servers.recovering:
            return world._replace(servers=Registrar(), floor=max(world.floor, servers.voter_set.floor) + 1)
        return world if servers == world.servers else world._replace(servers=servers)

    def _delays(self, world: World) -> Iterator[Step]:
        def kept(world: World, *message: object) -> World:
            return world._replace(late=(*world.late, Late._make(message)))

        for name, node in zip(self._names, world.nodes, strict=True):
            if node.voter and node.voter.seat.voter_set.outgoing and not world.servers.recovering:
                yield (
                    "the report of {} is held up",
                    (name,),
                    kept(world, name, SERVERS, node.voter.report(NOW)),
                )
            if node.claim is None:
                continue
            asking, request = self._asked_itself(world, name)
            for other in self._others(request):
                assert request
                yield "a request from {} to {} is held up", (name, other), kept(asking, name, other, request)
                answered, answer = self._answered(asking, other, request)
                if answer:
                    yield (
                        "{} asks {}, whose answer is held up",
                        (name, other),
                        kept(answered, other, name, answer),
                    )
                gone = kept(self._given_up(world, name, ()), name, other, request.term)
                yield "{} gives its claim up, and word to {} is held up", (name, other), gone

    def _releases(self, world: World) -> Iterator[Step]:
        for name, node in zip(self._names, world.nodes, strict=True):
            for hearers in ((), (*self._names, SERVERS)) if node.claim else ():
                whom = "everyone" if hearers else "no one"
                yield (
                    "{} gives its claim up, and {} hears",
                    (name, whom),
                    self._given_up(world, name, hearers),
                )

    def _restarts(self, world: World) -> Iterator[Step]:
        for name, (voter, claim) in zip(self._names, world.nodes, strict=True):
            if voter:
                voter = self._rules.started(voter.seat)
                yield "{} reboots", (name,), world.with_node(name, Node(voter))
                if claim and claim.has_won:
                    # The supervisor keeps its copy and its deadline.
                    resumed = Node(voter, replace(claim, grants=()))
                    yield "the agent of {} restarts", (name,), world.with_node(name, resumed)
        if (servers := world.servers).voter and not servers.recovering:
            elected = Registrar(self._rules.started(servers.voter.seat))
            yield "the servers elect another leader", (), world._replace(servers=elected)

    def _drifts(self, world: World) -> Iterator[Step]:
        if world.drifted:
            return
        world = world._replace(drifted=True)
        yield "the servers' clock gains a tick", (), world.later((), servers=True)
        for name in self._names:
            others = tuple(other for other in self._names if other != name)
            yield "the clock of {} gains a tick", (name,), world.later((name,), servers=False)
            yield "the clock of {} loses a tick", (name,), world.later(others, servers=True)

    def _length_changes(self, world: World) -> Iterator[Step]:
        for name, (voter, claim) in zip(self._names, world.nodes, strict=True):
            if claim:
                length, word = (
                    (self._long, "longer") if claim.length == self._short else (self._short, "shorter")
                )
                changed = Node(voter, claim.asking(claim.voter_set, length))
                yield "the lease of {} becomes {}", (name, word), world.with_node(name, changed)

    def _restores(self, world: World) -> Iterator[Step]:
        # Reports die with their sessions. The floor comes from the date, and is above all that was lost.
        late = tuple(each for each in world.late if not isinstance(each.body, Report))
        generation = world.generation + 1
        world = world._replace(late=late, generation=generation, floor=generation << 32, reported=())
        for voter, when in ((self._first.servers.voter, "after"), (None, "before")):
            restored = world._replace(servers=Registrar(voter, recovering=True))
            yield "the servers are restored to just {} the founding", (when,), restored

    def _takeovers(self, world: World) -> Iterator[Step]:
        """The person keeps their word: the others stay off until they can reach that node."""
        for name in self._scenario.candidates:
            voter, claim = world.node(name)
            if voter is None or claim:
                continue
            voter = voter.take_over(
                name, max(world.floor, world.token) + TAKEOVER_MARGIN if world.generation else 0
            )
            others = (
                Node(node.voter and self._rules.started(node.voter.seat).learn(voter.seat.voter_set))
                for node in world.nodes
            )
            after = world._replace(nodes=tuple(others)).with_node(name, Node(voter))
            yield "a person has {} take over", (name,), after
