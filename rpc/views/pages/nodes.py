"""The pages of nodes."""

from collections import Counter
from collections.abc import Collection

from fsm import rules, words
from fsm.records.alloc import Alloc, StopCause, Story
from fsm.records.history import Event
from fsm.records.node import Node
from rpc.views.briefs import alloc_brief
from rpc.views.common import Json
from rpc.views.health import node_health_view
from rpc.views.pages.order import natural
from rpc.views.pages.scene import Scene, page_of
from scheduler.feasibility.requirements import Requirements
from scheduler.health.nodes import missing_nodes, node_health
from scheduler.steps import Steps

MAX_ALLOCS_OF_NODE = 200
# The most pressing first.
_STATES = ("missing", "down", "disconnected", "late", "draining", "ineligible", "ready")


def nodes_page(scene: Scene, *, search: str = "", state: str = "", page: int = 1) -> Steps[Json]:
    missing = missing_nodes(scene.store, scene.now_ns)
    found: list[tuple[str, str, Node | Event]] = [
        ("missing", natural(cut.node_name), cut)
        for cut in missing.values()
        if search in cut.node_name.lower()
    ]
    for node in scene.store.nodes_now().values():
        info = node.info
        if search in f"{info.name} {info.id} {info.site} {info.datacenter}".lower():
            found.append((scene.node_state(node), natural(info.name), node))
        yield
    rows = sorted((row for row in found if state in ("", row[0])), key=lambda r: (_STATES.index(r[0]), r[1]))
    states = Counter(str(row[0]) for row in found)
    return page_of(rows, page, lambda row: node_row(scene, row[2])) | {"States": states}


def node_row(scene: Scene, node: Node | Event) -> Json:
    """A node that is missing has only the event of its cut."""
    if isinstance(node, Event):
        names = {"ID": node.node_id, "Name": node.node_name}
        return names | {"State": "missing", "Eligible": True, "LastContact": node.time_ns}
    return scene.node(node) | {"Health": node_health_view(node_health(scene.store, node), scene.may)}


def node_page(scene: Scene, node: Node | Event) -> Json:
    store, view = scene.store, node_row(scene, node)
    stories = stories_on(scene, {view["ID"]})[view["ID"]]
    copies = [story for story in stories if scene.may("read-job", story.slot.job_id)]

    def by_interest(story: Story) -> tuple[bool, int]:
        alloc = store.allocs.get(story.alloc_id)
        return not (alloc and alloc.possibly_running), -story.decisions[0].time_ns

    view |= {
        "Allocs": [scene.copy(story) for story in sorted(copies, key=by_interest)[:MAX_ALLOCS_OF_NODE]],
        "AllocCount": len(copies),
        "HidesAllocs": len(copies) < len(stories),
    }
    if isinstance(node, Event):
        return view
    return view | {
        "Address": node.info.http_address,
        "FenceTimeout": node.info.fence_ns,
        "Events": [{"Time": event.time_ns, "Text": event.message} for event in node.events],
        "Draining": _drain_progress(scene, node),
    }


def stories_on(scene: Scene, node_ids: Collection[str]) -> dict[str, list[Story]]:
    """They outlive both allocations and nodes, so they can tell what ran on a node that is long gone."""
    found: dict[str, list[Story]] = {node_id: [] for node_id in node_ids}
    for story in scene.store.stories.values() if found else ():
        if story.node_id in found:
            found[story.node_id].append(story)
    return found


def was_cut_off(story: Story, since_ns: int) -> bool:
    marks = (words.MARKED_UNKNOWN, words.MARKED_LOST)
    return any(each.time_ns >= since_ns and each.text.startswith(marks) for each in story.decisions)


def drain_preview(scene: Scene, node: Node) -> Steps[Json]:
    """Each copy is judged alone, so several may count on the same room."""
    store, rows = scene.store, []
    allocs = [alloc for alloc in store.allocs_by_node.sorted(node.id) if alloc.wanted]
    shown = [alloc for alloc in allocs if scene.may("read-job", alloc.job_id)]
    for alloc in shown:
        if alloc.id in store.allocs:
            rows.append(alloc_brief(alloc) | {"Outlook": (yield from _outlook(scene, alloc))})
    rows.sort(key=lambda row: (row["Outlook"] != "stranded", row["Name"]))
    return {"Allocs": rows[:MAX_ALLOCS_OF_NODE], "HidesAllocs": len(shown) < len(allocs)}


def _outlook(scene: Scene, alloc: Alloc) -> Steps[str]:
    store = scene.store
    job, group = store.versions[alloc.version_index].job, store.group_of(alloc)
    if alloc.slot.node_id or alloc.prepare_only:
        return "standby" if alloc.slot.standby else "stops"
    if job.type.finishes:
        return "finishes"
    needs, siblings = Requirements(job, group), store.allocs_by_job_site[alloc.job_id, alloc.slot.site]
    if group.fails_over and any(
        each.wanted and each.slot.standby and each.slot.main == alloc.slot for each in siblings.values()
    ):
        return "moves"
    for other in list((store.nodes_by_site[alloc.slot.site] if alloc.slot.site else store.nodes).values()):
        suits = (
            other.id != alloc.node_id
            and other.takes_work
            and not (needs.misfit(other.info) or needs.lack(other.info))
        )
        if suits and not rules.exhausted_dimension(other.info.capacity, store.usage(other.id), alloc.room):
            return "moves"
        yield
    return "stranded"


def _drain_progress(scene: Scene, node: Node) -> Json | None:
    if node.drain is None:
        return None
    allocs, began_ns = scene.store.allocs_by_node[node.id].values(), node.drain.started_ns
    moved = (a for a in allocs if a.stop and a.stop.cause is StopCause.MIGRATED and a.ended_ns >= began_ns)
    return {
        "ForceAt": node.drain.force_at_ns,
        "Left": sum(not alloc.terminal for alloc in allocs),
        "Gone": sum(1 for _ in moved),
    }
