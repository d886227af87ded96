"""An allocation's story as a bar on a timeline. Stories outlive allocations, so the bars do too."""

import itertools
import re
from collections.abc import Iterator

from fsm import words
from fsm.records.alloc import Alloc, Decision, Story
from fsm.records.observation import Phase, TaskState
from rpc.views.common import Json

# Several decisions can share a rule, and their opening words tell them apart.
_STATE_BY_OPENING = {words.MARKED_UNKNOWN: "unknown", words.MARKED_LOST: "lost", words.LEASE_EXPIRED: "over"}
_MARK_BY_RULE = {
    "reconnect": "returned",
    "kept": "kept",
    "takeover": "takeover",
    "rolled-back": "rollback",
    "lease-expired": "fenced",
    "ended": "ended",
}
_ROLE_BY_RULE = {
    "stepped-down": "standby",
    "prepare": "pending",
    "takeover": "running",
    "holds": "running",
}
_ORIGIN_BY_RULE = {
    **dict.fromkeys(("replace-unknown", "replace-lost", "refill", "reschedule"), "replacement"),
    "placed": "original",
    "prepare": "update",
    "move": "moved here",
}
_VERSION = re.compile(r"(?:at|to) job version (\d+)|from job version \d+ to (\d+)")
_AS_STANDBY = ": it is standby "
_FOR_EVER = 2**63


def bar(story: Story, alloc: Alloc | None = None, clock_offset_ns: int = 0) -> Json:
    """`Spans` follow one another, and the last has no `To` while the copy may still run.

    The servers' decisions say when it was meant to run, and its tasks' events when it did not.
    """
    changes, marks = list(_changes(story)), {}
    for decision in story.decisions:
        if (kind := _MARK_BY_RULE.get(decision.rule)) and (
            changes[-1][1] != "over" or decision.time_ns <= changes[-1][0]
        ):
            marks[decision.time_ns, kind] = {"Kind": kind, "Time": decision.time_ns, "Text": decision.text}
    gaps = list(_gaps(alloc, clock_offset_ns)) if alloc else []
    times = {time_ns for time_ns, _ in changes} | {time_ns for *ends, _ in gaps for time_ns in ends}
    spans: list[Json] = []
    for time_ns in sorted(each for each in times if changes[0][0] <= each < _FOR_EVER):
        state = next(state for since_ns, state in reversed(changes) if since_ns <= time_ns)
        if state == "running":
            state = next((why for from_ns, to_ns, why in gaps if from_ns <= time_ns < to_ns), state)
        if spans and state == spans[-1]["State"]:
            continue
        if spans:
            spans[-1]["To"] = time_ns
        if state == "over":
            break
        spans.append({"State": state, "From": time_ns, "To": 0})
    return {"Origin": _origin(story, alloc), "Spans": spans, "Marks": list(marks.values())}


def version_told(story: Story) -> int | None:
    found = (_VERSION.search(decision.text) for decision in reversed(story.decisions))
    return next((int(each[1] or each[2]) for each in found if each), None)


def replacement_told(story: Story) -> str:
    return next((each.text for each in reversed(story.decisions) if each.text.startswith("Replaced by ")), "")


def _origin(story: Story, alloc: Alloc | None) -> str:
    first = story.decisions[0]
    if any(decision.rule == "promoted" for decision in story.decisions):
        return "promoted canary"
    if story.slot.canary or (alloc and alloc.canary):
        return "canary"
    if _AS_STANDBY in first.text:
        return "standby"
    if first.rule == "timer" and not story.slot.timer:
        return "run"
    return _ORIGIN_BY_RULE.get(first.rule, first.rule)


def _changes(story: Story) -> Iterator[tuple[int, str]]:
    state, role, told_to_stop = "", "timer" if story.slot.timer else "running", False
    for number, decision in enumerate(story.decisions):
        told_to_stop |= decision.text.startswith(words.TOLD_TO_STOP)
        if decision.text.startswith(("Placed", "Told to start")) and _AS_STANDBY in decision.text:
            role = "standby"
        # A successor's placement is told, under its own rule, to the copy that it replaces too.
        elif not number or decision.rule in ("stepped-down", "takeover", "holds"):
            role = _ROLE_BY_RULE.get(decision.rule, role)
        elif decision.text.startswith("Told to start"):
            role = "running"
        state = _next_state(state, decision, "stopping" if told_to_stop else role)
        yield decision.time_ns, state
        if state == "over":
            return
    if story.collected_ns:
        yield story.collected_ns, "over"


def _next_state(state: str, decision: Decision, in_reach: str) -> str:
    if decision.rule == "ended":
        return "over"
    for opening, named in _STATE_BY_OPENING.items():
        if decision.text.startswith(opening):
            return named
    # A node that is out of reach has not heard of a stop.
    return state if state in ("unknown", "lost") and decision.rule != "reconnect" else in_reach


def _gaps(alloc: Alloc, clock_offset_ns: int) -> Iterator[tuple[int, int, str]]:
    """When it was not running, and why. A node keeps only each task's latest events."""
    tasks = alloc.observed.tasks.values()
    for task in tasks:
        for from_ns, to_ns in _crashes(task):
            yield from_ns - clock_offset_ns, to_ns - clock_offset_ns if to_ns else _FOR_EVER, "crashed"
    starts = [event.time_ns for task in tasks for event in task.events if event.type == "Started"]
    if any(task.restarts for task in tasks):
        return
    if starts:
        yield 0, min(starts) - clock_offset_ns, "pending"
    elif alloc.observed.phase is not Phase.RUNNING and not any(task.started_ns for task in tasks):
        yield 0, _FOR_EVER, "pending"


def _crashes(task: TaskState) -> Iterator[tuple[int, int]]:
    """From each exit that led to a restart, until the next start or 0."""
    for number, (event, following) in enumerate(itertools.pairwise(task.events)):
        if event.type != "Started" and following.type == "Restarting" and not _was_asked_for(task, number):
            starts = (each.time_ns for each in task.events[number:] if each.type == "Started")
            yield event.time_ns, next(starts, 0)


def _was_asked_for(task: TaskState, number: int) -> bool:
    return any(event.type == "Restart Signaled" for event in task.events[max(number - 1, 0) : number + 1])
