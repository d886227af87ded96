"""An allocation's story as a bar on a timeline. Stories outlive allocations, so the bars do too."""

from fsm import words
from fsm.records.alloc import Decision, Story
from rpc.views.common import Json

# Several decisions can share a rule, and their opening words tell them apart.
_STATE_BY_OPENING = {words.MARKED_UNKNOWN: "unknown", words.MARKED_LOST: "lost", words.LEASE_EXPIRED: "over"}
_MARK_BY_RULE = {"reconnect": "returned", "kept": "kept", "lease-expired": "fenced", "ended": "ended"}


def bar(story: Story) -> Json:
    """`Spans` follow one another, and the last has no `To` while the copy may still run."""
    first, *later = story.decisions
    spans: list[Json] = [{"State": "running", "From": first.time_ns, "To": 0}]
    marks: dict[tuple[int, str], Json] = {}
    state, told_to_stop = "running", False
    for decision in later:
        if state == "over":
            break
        told_to_stop |= decision.text.startswith(words.TOLD_TO_STOP)
        if kind := _MARK_BY_RULE.get(decision.rule):
            marks[decision.time_ns, kind] = {"Kind": kind, "Time": decision.time_ns, "Text": decision.text}
        before, state = state, _next_state(state, decision, told_to_stop)
        if state != before:
            spans[-1]["To"] = decision.time_ns
            if state != "over":
                spans.append({"State": state, "From": decision.time_ns, "To": 0})
    if story.collected_ns and not spans[-1]["To"]:
        spans[-1]["To"] = story.collected_ns
    return {"Origin": first.rule, "Spans": spans, "Marks": list(marks.values())}


def _next_state(state: str, decision: Decision, told_to_stop: bool) -> str:
    if decision.rule == "ended":
        return "over"
    for opening, named in _STATE_BY_OPENING.items():
        if decision.text.startswith(opening):
            return named
    # A node that is out of reach has not heard of a stop.
    if state in ("unknown", "lost") and decision.rule != "reconnect":
        return state
    return "stopping" if told_to_stop else "running"
