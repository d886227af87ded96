"""The first page: what is wrong, and what is being done about it."""

from collections import Counter

from fsm.records.alloc import Story
from fsm.records.history import Event
from fsm.records.node import Node, NodeStatus
from rpc.views.common import Json
from rpc.views.pages.jobs import job_row, judge_jobs
from rpc.views.pages.nodes import node_row, stories_on, was_cut_off
from rpc.views.pages.order import natural
from rpc.views.pages.scene import Scene
from rpc.views.pages.sites import judge_sites, site_row
from scheduler.health.jobs import JobStatus, SlotState
from scheduler.health.nodes import missing_nodes
from scheduler.health.sites import SiteStatus
from scheduler.steps import Steps

MAX_JOBS = 10
MAX_SITES = 6
MAX_TILES = 24
MAX_CUT_OFF_NODES = 6
# Shared among them, so that the overview still fits a screen or two.
MAX_CUT_OFF_ALLOCS = 10


def jobs_part(scene: Scene) -> Steps[Json]:
    judged = yield from judge_jobs(scene)
    # What a batch job has finished is no part of how the cluster is doing now.
    slots = sum((health.slots for _, health in judged), Counter[SlotState]())
    del slots[SlotState.COMPLETE]
    return {
        "Rows": [job_row(scene, *pair) for pair in judged[:MAX_JOBS]],
        "Count": len(judged),
        "Failed": sum(health.status is JobStatus.FAILED for _, health in judged),
        "Troubled": sum(health.needs_attention for _, health in judged),
        "Slots": {state.name.title(): slots[state] for state in SlotState if slots[state]},
    }


def sites_part(scene: Scene) -> Steps[Json]:
    judged = yield from judge_sites(scene)
    troubled = [site for site in judged if site.problems or site.reach.status is SiteStatus.DARK]
    return {
        "Rows": [site_row(scene, site) for site in troubled[:MAX_SITES]],
        "Count": len(judged),
        "Troubled": len(troubled),
        "States": Counter(state for site in judged for state in site.states),
    }


def nodes_part(scene: Scene) -> Steps[Json]:
    store, nodes = scene.store, scene.store.nodes_now()
    missing = missing_nodes(store, scene.now_ns)
    states, away, pressed = Counter({"missing": len(missing)}), list[Node](), list[Node]()
    for node in nodes.values():
        states[str(scene.node_state(node))] += 1
        # A dark site speaks for its nodes.
        if scene.is_away(node) and not store.site_is_dark(node.info.site):
            away.append(node)
        if node.info.disk_pressure:
            pressed.append(node)
        yield
    # The latest trouble first, but before all else the nodes that are still waited for.
    away.sort(key=lambda node: (node.status is NodeStatus.DOWN, -scene.last_contact_ns(node)))
    tiled = nodes.values() if len(nodes) <= MAX_TILES else ()
    cut_off: list[Node | Event] = [*away, *missing.values()]
    held = store.braked_nodes.values()
    return {
        "Count": states.total(),
        "States": +states,
        "Tiles": [scene.node(node) for node in sorted(tiled, key=lambda node: natural(node.info.name))],
        "CutOff": _cut_off(scene, cut_off[:MAX_CUT_OFF_NODES]),
        "CutOffCount": len(cut_off),
        "DiskPressure": [node_row(scene, node) for node in pressed[:MAX_CUT_OFF_NODES]],
        "DiskPressureCount": len(pressed),
        "Brake": {"Nodes": len(held), "Until": max(node.braked_until_ns for node in held)} if held else None,
    }


def _cut_off(scene: Scene, nodes: list[Node | Event]) -> list[Json]:
    rows = [node_row(scene, node) for node in nodes]
    stories = stories_on(scene, [row["ID"] for row in rows])

    def ran_there(story: Story, since_ns: int) -> bool:
        alloc = scene.store.allocs.get(story.alloc_id)
        return bool(alloc and alloc.possibly_running) or was_cut_off(story, since_ns)

    for row in rows:
        ran = [story for story in stories[row["ID"]] if ran_there(story, row["LastContact"] or scene.now_ns)]
        copies = [scene.copy(story) for story in ran if scene.may("read-job", story.slot.job_id)]
        copies.sort(key=lambda copy: (bool(copy.get("Replaced")), "FencedAt" not in copy, copy["Name"]))
        row |= {
            "Allocs": copies[: MAX_CUT_OFF_ALLOCS // len(rows)],
            "AllocCount": len(copies),
            "HidesAllocs": len(copies) < len(ran),
            "ReplacedCount": sum(bool(copy.get("Replaced")) for copy in copies),
        }
    return rows
