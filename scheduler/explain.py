"""The story of an allocation or a job: what was decided, and what is being waited for."""

from dataclasses import dataclass

from fsm import words
from fsm.quarantine import awaited_nodes
from fsm.records.alloc import Alloc, Reach, SlotKey, Story
from fsm.records.evaluation import Shortfall
from fsm.records.node import NodeStatus
from fsm.store import Store
from scheduler.job_state import gather
from scheduler.nodes.liveness import lease_end_ns
from scheduler.reconciler.decisions import Wait
from scheduler.reconciler.reconcile import reconcile
from scheduler.reconciler.refill import AFTER_RESTORE

# A job's story is its latest lines.
MAX_LINES = 500


@dataclass(frozen=True)
class Line:
    time_ns: int
    alloc_id: str
    slot: SlotKey
    node_name: str
    rule: str
    text: str


@dataclass(frozen=True)
class Explanation:
    # Oldest first. An allocation's include those of the copies just before and after it.
    lines: list[Line]
    waits: list[Wait]


def explain_alloc(store: Store, alloc_id: str, now_ns: int) -> Explanation | None:
    if (story := store.stories.get(alloc_id)) is None:
        return None
    alloc = store.allocs.get(alloc_id)
    # Stories name the copies that they concern, and they outlive the rows that link them.
    name = words.short(alloc_id)
    kin = [
        other
        for other in store.stories_by_job[story.slot.job_id].values()
        if other is story
        or (other.slot.name == story.slot.name and any(name in d.text for d in other.decisions))
    ]
    waits = [wait for wait in _waits(store, story.slot.job_id, now_ns) if alloc and wait.key == alloc.slot]
    return Explanation(_lines(kin), waits)


def explain_job(store: Store, job_id: str, now_ns: int) -> Explanation | None:
    if job_id not in store.jobs and job_id not in store.stories_by_job:
        return None
    stories = sorted(
        store.stories_by_job[job_id].values(), key=lambda s: (s.decisions[-1].time_ns, s.alloc_id)
    )
    return Explanation(_lines(stories[-MAX_LINES:]), _waits(store, job_id, now_ns)[:MAX_LINES])


def _lines(stories: list[Story]) -> list[Line]:
    lines = [
        Line(decision.time_ns, story.alloc_id, story.slot, story.node_name, decision.rule, decision.text)
        for story in sorted(stories, key=lambda story: (story.decisions[0].time_ns, story.alloc_id))
        for decision in story.decisions
    ]
    return sorted(lines, key=lambda line: line.time_ns)[-MAX_LINES:]


def _waits(store: Store, job_id: str, now_ns: int) -> list[Wait]:
    state = gather(store, job_id, now_ns)
    decisions = reconcile(state, new_deployment_id="")
    shortfalls = {g: s for e in store.open_evals_by_job[job_id].values() for g, s in e.shortfalls.items()}
    after_restore = f"{AFTER_RESTORE} (waiting for {words.some(awaited_nodes(store))})"
    waits = [
        Wait(wait.key, after_restore, wait.until_ns) if wait.reason == AFTER_RESTORE else wait
        for wait in decisions.waits
    ]
    waits += [
        Wait(want.key, f"no node can take it: {_why_no_room(shortfalls[want.group.name])}")
        for want in decisions.wants
        if want.group.name in shortfalls
    ]
    for alloc in store.allocs_by_job.sorted(job_id):
        if alloc.possibly_running and (wait := _wait_for_word(store, alloc)):
            waits.append(wait)
    return sorted(waits, key=lambda wait: wait.key)


def _wait_for_word(store: Store, alloc: Alloc) -> Wait | None:
    """What the servers have yet to hear of a copy that may be running."""
    node, copy = store.nodes.get(alloc.node_id), f"{words.short(alloc.id)} on {alloc.node_name}"
    if node is None or node.status is not NodeStatus.READY:
        silence = f"last heard at {words.moment(node.last_heard_ns)}" if node else "which is off the records"
        return _wait_for_return(alloc, f"{copy}, {silence},", lease_end_ns(alloc, node))
    if not alloc.wanted:
        return Wait(alloc.slot, f"{copy} was told to stop, and its node has yet to report its end")
    deployment = store.deployments.get(alloc.deployment_id)
    if deployment is None or not deployment.active or alloc.healthy:
        return None
    due_ns = deployment.groups[alloc.slot.group].require_progress_by_ns
    health = "has yet to prove healthy" if alloc.healthy is None else "is unhealthy"
    otherwise = "; with no progress the deployment fails" if due_ns else ""
    return Wait(alloc.slot, f"{copy} {health}{otherwise}", due_ns)


def _wait_for_return(alloc: Alloc, copy: str, lease_ends_ns: int) -> Wait:
    if alloc.wanted:
        until_ns = min(filter(None, (alloc.lost_at_ns, lease_ends_ns)), default=0)
        return Wait(alloc.slot, f"{copy} is waited for{'; after that it is lost' * bool(until_ns)}", until_ns)
    fate = "is lost" if alloc.reach is Reach.LOST else "was told to stop"
    end = "its fence ends it" if alloc.lease_ns else "that node returns"
    return Wait(alloc.slot, f"{copy} {fate}, but may run on until {end}", lease_ends_ns)


def _why_no_room(shortfall: Shortfall) -> str:
    reasons = [f"{count} ruled out by {why}" for why, count in shortfall.filtered.items()]
    reasons += [f"{count} out of {dimension}" for dimension, count in shortfall.exhausted.items()]
    return ", ".join(reasons) or "none is ready and eligible in its datacenters"
