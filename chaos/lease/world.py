"""One state of a site, as the explorer sees it.

Every clock always reads `NOW`. Time passes by moving each party's stored times back, and what lies in the
past is rounded to one value, so that states which differ only in when they came about are equal.
"""

from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from fsm.lease.claim import Claim
from fsm.lease.messages import Answer, Report, Request
from fsm.lease.registrar import Registrar
from fsm.lease.voter import Voter
from fsm.records.voters import Term

NOW = 0
NAMES = "abcd"


class Node(NamedTuple):
    voter: Voter | None = None
    claim: Claim | None = None

    @property
    def runs(self) -> bool:
        """A copy lives to the very end of its lease. Its `kill_timeout` would only add to every wait."""
        return self.claim is not None and self.claim.has_won


class Late(NamedTuple):
    """A message that the network keeps, and may deliver at any time and any number of times."""

    sender: str
    receiver: str
    body: Request | Answer | Term | Report


class World(NamedTuple):
    nodes: tuple[Node, ...]
    servers: Registrar
    # How far the scenario's list of wanted members has come.
    stage: int = 0
    late: tuple[Late, ...] = ()
    # The servers' generation, the floor that they would supply, and who has reported since their restore.
    generation: int = 0
    floor: int = 0
    reported: tuple[str, ...] = ()
    # The last fencing token that a copy got, and how many candidacies there have been.
    token: int = 0
    terms: int = 0
    # One clock has gained or lost the margin already.
    drifted: bool = False

    def node(self, name: str) -> Node:
        return self.nodes[NAMES.index(name)]

    def with_node(self, name: str, node: Node) -> "World":
        index = NAMES.index(name)
        return self._replace(nodes=(*self.nodes[:index], node, *self.nodes[index + 1 :]))

    def later(self, clocks: tuple[str, ...], *, servers: bool) -> "World":
        """One tick on those nodes' clocks."""
        return self._replace(
            nodes=tuple(
                _node_later(n) if name in clocks else n for name, n in zip(NAMES, self.nodes, strict=False)
            ),
            servers=_servers_later(self.servers) if servers else self.servers,
            late=tuple(_message_later(each, clocks) for each in self.late),
        )


def _voter_later(voter: Voter | None) -> Voter | None:
    return voter and replace(voter, until_ns=max(NOW, voter.until_ns - 1))


@cache
def _node_later(node: Node) -> Node:
    if claim := node.claim:
        grants = tuple((voter, until - 1) for voter, until in claim.grants if until - 1 > NOW)
        deadline = None if claim.deadline_ns is None else claim.deadline_ns - 1
        claim = replace(claim, grants=grants, deadline_ns=deadline)
    return Node(_voter_later(node.voter), None if claim is None or claim.is_over(NOW) else claim)


@cache
def _servers_later(servers: Registrar) -> Registrar:
    adoptions = tuple(each._replace(clear_ns=max(NOW, each.clear_ns - 1)) for each in servers.adoptions)
    return replace(servers, voter=_voter_later(servers.voter), adoptions=adoptions)


@cache
def _message_later(late: Late, clocks: tuple[str, ...]) -> Late:
    body = late.body
    request = body.request if isinstance(body, Answer) else body
    if not isinstance(request, Request) or request.term.node_id not in clocks:
        return late
    request = replace(request, sent_ns=max(request.sent_ns - 1, NOW - request.length.lease_ns))
    return late._replace(body=replace(body, request=request) if isinstance(body, Answer) else request)
