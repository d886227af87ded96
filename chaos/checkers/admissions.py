"""R1 for the ways into a cluster with ACLs: the bootstrap, tokens, join tokens and revocations."""

import itertools
from collections.abc import Iterator

from chaos.checkers.timeline import Operation, Timeline, Violation
from chaos.history.events import Result

_USUAL_TTL_S = 24 * 3600.0
# The servers wait up to this many more for a node on a slow link.
_ROUND_TRIPS = 8


def _done(timeline: Timeline, verb: str) -> list[Operation]:
    operations = timeline.operations.values()
    return [op for op in operations if (op.request.verb, op.answer.result) == (verb, Result.DONE)]


def acls_are_bootstrapped_once(timeline: Timeline) -> Iterator[Violation]:
    for first, again in itertools.pairwise(_done(timeline, "bootstrap")):
        if not timeline.restored(first.asked_t, again.answered_t):
            yield Violation("R1", again.answered_t, "the ACLs were bootstrapped twice")


def join_tokens_keep_their_limits(timeline: Timeline) -> Iterator[Violation]:
    """Each is for one machine. A machine that has joined before is let in whatever token it shows."""
    if timeline.has_old_agents or timeline.restored(0, timeline.end_t):
        return
    made = {op.answer.value: op for op in _done(timeline, "make-join-token")}
    users: dict[str, str] = {}
    tries = [op for op in timeline.operations.values() if op.request.verb == "join"]
    for join in _done(timeline, "join"):
        machine, secret = join.request.key, join.request.value
        if any(
            op is not join and op.request.key == machine and op.asked_t <= join.answered_t for op in tries
        ):
            continue
        if (first := users.setdefault(secret, machine)) != machine:
            yield Violation(
                "R1", join.answered_t, f"{machine} joined with the token that {first} had used up"
            )
        if (token := made.get(secret)) and join.asked_t > _expired_t(timeline, token):
            yield Violation("R1", join.answered_t, f"{machine} joined with a token that had expired")


def _expired_t(timeline: Timeline, making: Operation) -> float:
    ttl_s = making.request.deadline_s or _USUAL_TTL_S
    return making.answered_t + ttl_s + timeline.trouble.clock_error_s(ttl_s) + timeline.slack_s


def revoked_nodes_are_cut_off(timeline: Timeline) -> Iterator[Violation]:
    for revocation in _done(timeline, "revoke-node"):
        name, t = revocation.request.node, revocation.answered_t
        need_s = (
            timeline.silence_s + timeline.prompt_s + _ROUND_TRIPS * timeline.trouble.round_trip_s(name, t)
        )
        t, view = next(
            timeline.shown(timeline.trouble.servers_done_by(t, need_s), timeline.end_t), (0.0, None)
        )
        node = view.nodes.get(name) if view else None
        if node and (node.uuid, node.status) == (revocation.request.node_uuid, "ready"):
            yield Violation("R1", t, f"{name} is still ready, although it was revoked", (name,))


def an_id_has_one_credential(timeline: Timeline) -> Iterator[Violation]:
    owners: dict[str, str] = {}
    were_lost = any(fault.began.kind == "lose-servers" for fault in timeline.faults.values())
    for join in () if were_lost else _done(timeline, "join"):
        if (owner := owners.setdefault(join.request.node_uuid, join.request.key)) != join.request.key:
            yield Violation("R1", join.answered_t, f"{join.request.key} was let in with the id of {owner}")


def expired_tokens_are_refused(timeline: Timeline) -> Iterator[Violation]:
    made = {op.answer.value: op for op in _done(timeline, "make-token")}
    for use in _done(timeline, "use-token"):
        if use.asked_t > _expired_t(timeline, made[use.request.value]):
            yield Violation("R1", use.answered_t, "a token was honoured after it had expired")
