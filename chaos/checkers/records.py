"""R1 for variables, namespaces, policies and the like, each of which is one register; and for refusals."""

import math
from collections import defaultdict
from collections.abc import Iterator

from chaos.checkers.timeline import Operation, Timeline, Violation
from chaos.history.events import Result


def records_read_as_last_written(timeline: Timeline) -> Iterator[Violation]:
    writes: dict[str, list[Operation]] = defaultdict(list)
    for write in timeline.operations.values():
        if write.request.verb in ("put", "delete") and write.answer.result is not Result.REFUSED:
            # One that the servers gave an id goes by that.
            writes[write.answer.value or write.request.key].append(write)
    for read in timeline.operations.values():
        if (read.request.verb, read.answer.result) != ("get", Result.DONE):
            continue
        key, value = read.request.key, read.answer.value
        earlier = [write for write in writes[key] if write.asked_t <= read.answered_t]
        done = (write for write in earlier if _done_t(write) < read.asked_t)
        overtaken_t = max((write.asked_t for write in done), default=-math.inf)
        if timeline.restored(0, read.answered_t):
            overtaken_t = -math.inf
        possible = {write.request.value for write in earlier if _done_t(write) >= overtaken_t}
        if value not in possible | ({""} if overtaken_t == -math.inf else set()):
            text = f"{key} was read as {value!r}, although it could only be one of {sorted(possible)}"
            yield Violation("R1", read.answered_t, text)


def _done_t(write: Operation) -> float:
    return write.answered_t if write.answer.result is Result.DONE else math.inf


def revoked_machines_stay_out(timeline: Timeline) -> Iterator[Violation]:
    """After a restore too."""
    done = [op for op in timeline.operations.values() if op.answer.result is Result.DONE]
    for revocation in (op for op in done if op.request.verb == "revoke"):
        for join in (
            op for op in done if (op.request.verb, op.request.key) == ("join", revocation.request.key)
        ):
            if join.asked_t > revocation.answered_t and not _may_be_forgotten(timeline, revocation, join):
                yield Violation("R1", join.answered_t, f"{join.request.key} was let in after its revocation")


def _may_be_forgotten(timeline: Timeline, revocation: Operation, join: Operation) -> bool:
    """New servers learn of a revocation only from the nodes, and check a machine again when it reports."""
    trouble, nodes = timeline.trouble, timeline.setup.node_names
    for loss in (fault for fault in timeline.faults.values() if fault.began.kind == "lose-servers"):
        if revocation.asked_t < loss.began.t < join.answered_t:
            told_t = max(trouble.in_step_by(node, revocation.answered_t, timeline.prompt_s) for node in nodes)
            were_away = any(
                fault.end_t > loss.began.t for node in nodes for fault in trouble.own_faults(node)
            )
            return told_t > loss.began.t or were_away or join.asked_t < loss.end_t
    return False


def mistakes_are_refused(timeline: Timeline) -> Iterator[Violation]:
    for operation in timeline.operations.values():
        says_no = operation.request.keeps and not operation.answer.value
        if (operation.request.verb, operation.answer.result) == ("mistake", Result.DONE) and not says_no:
            text = f"{operation.request.path} was acknowledged, although it asked for the impossible"
            yield Violation("R1", operation.answered_t, text)
