"""The story of an allocation or a job: what was decided, and what is being waited for."""

import heapq
import random
from dataclasses import dataclass, field

from fsm import words
from fsm.quarantine import awaited_nodes
from fsm.records.alloc import Alloc, Reach, SlotKey, Story
from fsm.records.evaluation import Shortfall
from fsm.records.node import NodeStatus
from fsm.store import Store
from scheduler.job_state import JobState, gather, gather_site, involves_sites, sites_of
from scheduler.nodes.liveness import lease_end_ns
from scheduler.planning.skipped_nodes import skipped_nodes
from scheduler.reconciler.decisions import Decisions, Wait
from scheduler.reconciler.refill import AFTER_RESTORE
from scheduler.sites.explain import site_waits, summarize_fleet, summarize_site
from scheduler.sites.planner import SitePlanner, reconcile_wide
from scheduler.steps import Steps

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
    # For a per-site job: where its rollout or one site stands, in whole sentences.
    summary: list[str] = field(default_factory=list)


def explain_alloc(store: Store, alloc_id: str, now_ns: int) -> Steps[Explanation | None]:
    if (story := store.stories.get(alloc_id)) is None:
        return None
    alloc, key = store.allocs.get(alloc_id), story.slot
    # Stories name the copies that they concern, and they outlive the rows that link them.
    name = words.short(alloc_id)
    kin = [
        other
        for other in store.stories_by_job[key.job_id].values()
        if (other.slot.group, other.slot.index, other.slot.site) == (key.group, key.index, key.site)
        if other is story or any(name in decision.text for decision in other.decisions)
    ]
    waits, _ = yield from _survey(store, key.job_id, now_ns, key.site)
    return Explanation(
        _lines(kin), [wait for wait in waits if alloc and wait.key in (alloc.slot, alloc.slot.main)]
    )


def explain_job(store: Store, job_id: str, now_ns: int, site: str | None = None) -> Steps[Explanation | None]:
    if job_id not in store.jobs and job_id not in store.stories_by_job:
        return None
    stories = [
        story for story in store.stories_by_job[job_id].values() if site in (None, _site_of(store, story))
    ]
    lines = _lines(heapq.nlargest(MAX_LINES, stories, key=lambda s: (s.decisions[-1].time_ns, s.alloc_id)))
    waits, summary = yield from _survey(store, job_id, now_ns, site)
    return Explanation(lines, heapq.nsmallest(MAX_LINES, waits, key=lambda wait: wait.key), summary)


def _site_of(store: Store, story: Story) -> str:
    return story.slot.site or (node.info.site if (node := store.nodes.get(story.node_id)) else "")


def _survey(store: Store, job_id: str, now_ns: int, site: str | None) -> Steps[tuple[list[Wait], list[str]]]:
    """The waits and the summary. The site "" is the slots that belong to none, and None is all slots."""
    wide = yield from gather(store, job_id, now_ns)
    decisions = yield from reconcile_wide(store, wide, "")
    shortfalls = {
        g: lack for e in store.open_evals_by_job[job_id].values() for g, lack in e.shortfalls.items()
    }
    waits = yield from _waits(store, wide, decisions, shortfalls)
    if site:
        nodes = store.nodes_by_site[site]
        here = {alloc.slot for alloc in wide.allocs.values() if alloc.node_id in nodes}
        waits = [wait for wait in waits if wait.key in here or wait.key.node_id in nodes]
    if site == "" or not involves_sites(store, job_id):
        return waits, []
    planner = SitePlanner(store, wide, decisions.deployment, random.Random(0))
    for name in [site] if site else sites_of(store, job_id):
        planned = yield from planner.plan(gather_site(store, wide, name))
        # Over the whole fleet, the summary speaks for those that only wait for their wave, window or turn.
        hold = planned.target.reason if planned.target and not site else ""
        of_site = yield from _waits(store, planned.state, planned.decisions, planned.plan.shortfalls)
        waits += [wait for wait in of_site if wait.reason != hold]
        if site:
            waits += [wait for wait in site_waits(planned) if wait.reason not in {w.reason for w in waits}]
            return waits, summarize_site(planned, planner)
    return waits, summarize_fleet(wide.deployment)


def _lines(stories: list[Story]) -> list[Line]:
    lines = [
        Line(decision.time_ns, story.alloc_id, story.slot, story.node_name, decision.rule, decision.text)
        for story in sorted(stories, key=lambda story: (story.decisions[0].time_ns, story.alloc_id))
        for decision in story.decisions
    ]
    return sorted(lines, key=lambda line: line.time_ns)[-MAX_LINES:]


def _waits(
    store: Store, state: JobState, decisions: Decisions, shortfalls: dict[str, Shortfall]
) -> Steps[list[Wait]]:
    job_id, waits = state.job_id, list(decisions.waits)
    if any(wait.reason == AFTER_RESTORE for wait in waits):
        in_full = f"{AFTER_RESTORE} (waiting for {words.some(awaited_nodes(store))})"
        waits = [Wait(w.key, in_full, w.until_ns) if w.reason == AFTER_RESTORE else w for w in waits]
    no_room = {group: _why_no_room(lack) for group, lack in shortfalls.items()}
    for want in decisions.wants:
        # The nodes that a system job does not fit are named below.
        if want.group.name in no_room and not want.key.node_id:
            waits.append(Wait(want.key, f"no node can take it: {no_room[want.group.name]}"))
        yield
    for skipped in (yield from skipped_nodes(store, state)):
        waits.append(Wait(SlotKey(job_id, skipped.group), f"it {skipped.describe(MAX_LINES)}"))
    for alloc_id in sorted(state.allocs):
        alloc = state.allocs[alloc_id]
        if alloc.possibly_running and (wait := _wait_for_word(state, alloc)):
            waits.append(wait)
        yield
    return waits


def _wait_for_word(state: JobState, alloc: Alloc) -> Wait | None:
    """What the servers have yet to hear of a copy that may be running."""
    node, copy = state.nodes.get(alloc.node_id), f"{words.short(alloc.id)} on {alloc.node_name}"
    if alloc.prepare_only:
        return None
    if node is None or node.status is not NodeStatus.READY:
        silence = f"last heard at {words.moment(node.last_heard_ns)}" if node else "which is off the records"
        return _wait_for_return(alloc, f"{copy}, {silence},", lease_end_ns(alloc, node))
    if not alloc.wanted:
        return Wait(alloc.slot, f"{copy} was told to stop, and its node has yet to report its end")
    if alloc.observed.download:
        return Wait(alloc.slot, f"{copy} has yet to start: {words.download(alloc.observed.download)}")
    deployment = state.deployment
    if deployment is None or deployment.id != alloc.deployment_id or not deployment.active or alloc.healthy:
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
