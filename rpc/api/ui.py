"""What each page of the web UI shows, in one small reply. These routes change with the UI."""

import heapq
from collections import Counter
from collections.abc import Mapping

from fsm.cron import next_launch
from fsm.lease.messages import lease_wait_ns
from fsm.records.alloc import Alloc, Reach, SlotKey, Story
from fsm.records.base import SECOND
from fsm.records.job import JobVersion
from fsm.records.node import Node, NodeStatus
from fsm.records.scopes import EVERY, key_for
from fsm.store import Store
from rpc.api.call import Call, Routes
from rpc.api.nodes import ask_last_contacts
from rpc.http.errors import ApiError, found
from rpc.http.turns import take_turn
from rpc.views.briefs import alloc_brief, node_brief
from rpc.views.common import Json
from rpc.views.deployments import deployment_view
from rpc.views.timeline import bar
from scheduler.nodes.liveness import HeartbeatPolicy

routes = Routes()

MAX_CUT_OFF_NODES = 6
# Shared among them, so that the overview still fits a screen or two.
MAX_CUT_OFF_ALLOCS = 10
MAX_ALLOCS_OF_NODE = 200
MAX_SLOTS = 30
MAX_LAUNCHES = 20
MAX_COPIES_OF_SLOT = 8
_JOBS_PER_TURN = 200
# A ready node shows as late once its heartbeat is overdue by this much.
_LATE_NS = 3 * SECOND // 2


@routes.get("/v1/ui/agent", needs="filtered")
async def read_agent(call: Call) -> object:
    server = call.server
    return {"Name": server.config.name, "Leaderless": server.raft.leader is None, "Node": None}


@routes.get("/v1/ui/fleet", needs="filtered")
async def read_fleet(call: Call) -> object:
    """A part that the token may not see is null."""
    scene = await _Scene.of(call)
    leader = call.server.raft.leader
    view: Json = {"Now": scene.now_ns, "Leader": None, "Nodes": None, "CutOff": None, "Jobs": None}
    if call.grants.allow("node:read"):
        view |= {"Leader": leader.id if leader else "", **scene.nodes()}
    if call.grants.allow("list-jobs", EVERY):
        view["Jobs"] = await _jobs(call)
    return view


@routes.get("/v1/ui/node", needs="node:read")
async def read_node(call: Call) -> object:
    scene = await _Scene.of(call)
    node = found(scene.store.nodes, call.text("id"), "node")
    allocs = sorted(scene.allocs_on(node), key=lambda a: (not a.possibly_running, -a.create_index, a.id))
    return scene.node(node) | {
        "Now": scene.now_ns,
        "Address": node.info.http_address,
        "FenceTimeout": node.info.fence_ns,
        "Events": [{"Time": event.time_ns, "Text": event.message} for event in node.events],
        "Allocs": [scene.alloc(alloc) for alloc in allocs[:MAX_ALLOCS_OF_NODE]],
        "AllocCount": len(allocs),
    }


@routes.get("/v1/ui/job", needs="filtered")
async def read_job(call: Call) -> object:
    """`search` keeps the slots that have it in their name, or in that of a node or copy of theirs."""
    call.require_on(job_id := call.text("id"), "read-job")
    scene = await _Scene.of(call)
    store = scene.store
    if (current := store.current(job_id)) is None:
        raise ApiError(404, "job not found")
    slots = _stories_by_slot(store, job_id, call.text("search").lower())
    shown = heapq.nsmallest(MAX_SLOTS, slots, key=lambda key: (_urgency(store, slots[key]), key))
    return _job(store, current) | {
        "Now": scene.now_ns,
        "Groups": [
            {
                "Name": group.name,
                "Count": group.count,
                "LostAfter": group.disconnect.lost_after_ns,
                "Replace": group.disconnect.replace,
                "Reconcile": group.disconnect.reconcile,
                "StopAfter": group.disconnect.stop_on_client_after_ns,
            }
            for group in current.job.task_groups
        ],
        "Slots": [scene.slot(slots[key]) for key in shown],
        "SlotCount": len(slots),
        "Launches": _launches(store, current, scene.now_ns) if current.job.launches_children else None,
    }


@routes.get("/v1/ui/allocation", needs="filtered")
async def read_allocation(call: Call) -> object:
    """Its slot, with all the copies that have held it."""
    call.require_on(key_for(EVERY, ""), "read-job")
    scene = await _Scene.of(call)
    story = found(scene.store.stories, call.text("id"), "alloc")
    call.require_on(story.slot.job_id, "read-job")
    kin = _stories_by_slot(scene.store, story.slot.job_id, "")[_place(story.slot)]
    return scene.copy(story) | {"Now": scene.now_ns, "Slots": [scene.slot(kin)]}


class _Scene:
    """The state, with what only the leader knows of heartbeats. Use it before the next `await`."""

    def __init__(self, call: Call, contacts: Mapping[str, int]) -> None:
        settings = call.server.config.server
        assert settings, "a server has a server block"
        self.store, self.now_ns = call.server.store, call.server.now_ns()
        self._contacts, self._sees_allocs = contacts, call.grants.allow("read-job", EVERY)
        self._may = call.may
        policy = HeartbeatPolicy(
            settings.min_heartbeat_ttl_ns / SECOND, 0, settings.max_heartbeats_per_second
        )
        self._interval_ns = int(policy.interval_s(len(self.store.nodes)) * SECOND)

    @classmethod
    async def of(cls, call: Call) -> "_Scene":
        await call.read()
        return cls(call, await ask_last_contacts(call) if call.server.raft.leader else {})

    def nodes(self) -> Json:
        nodes = sorted(self.store.nodes.values(), key=lambda node: (node.info.name, node.id))
        away = [node for node in nodes if self._away(node)]
        # The latest trouble first, but before all else the nodes that are still waited for.
        away.sort(key=lambda node: (node.status is NodeStatus.DOWN, -self._last_contact_ns(node)))
        shown = away[:MAX_CUT_OFF_NODES]
        return {
            "Nodes": [self.node(node) for node in nodes],
            "CutOff": [self._cut_off(node, MAX_CUT_OFF_ALLOCS // len(shown)) for node in shown],
        }

    def node(self, node: Node) -> Json:
        usage, capacity = self.store.usage(node.id), node.info.capacity
        return node_brief(node, self._last_contact_ns(node)) | {
            "Late": node.status is NodeStatus.READY and self._away(node),
            "CPU": (usage.cpu, capacity.cpu),
            "MemoryMB": (usage.memory_mb, capacity.memory_mb),
        }

    def allocs_on(self, node: Node) -> list[Alloc]:
        return [a for a in self.store.allocs_by_node[node.id].values() if self._may("read-job", a.job_id)]

    def alloc(self, alloc: Alloc) -> Json:
        node, successor = self.store.nodes.get(alloc.node_id), self._successor(alloc)
        away = node is None or self._away(node)
        view = alloc_brief(alloc) | {"Away": away, "Successor": successor and alloc_brief(successor)}
        view["Pinned"] = bool(alloc.slot.node_id)
        if node and away and alloc.lease_ns and alloc.possibly_running:
            fence_ns = self.store.group_of(alloc).fence_ns(node.info.fence_ns) or alloc.lease_ns
            heard_ns = self._last_contact_ns(node)
            view |= {"FencedAt": heard_ns + fence_ns, "FreeAt": heard_ns + lease_wait_ns(alloc.lease_ns)}
        return view

    def slot(self, stories: list[Story]) -> Json:
        def by_age(story: Story) -> tuple[int, str]:
            return story.decisions[0].time_ns, story.alloc_id

        def by_interest(story: Story) -> tuple[bool, tuple[int, str]]:
            alloc = self.store.allocs.get(story.alloc_id)
            return alloc is not None and alloc.possibly_running, by_age(story)

        shown = sorted(heapq.nlargest(MAX_COPIES_OF_SLOT, stories, key=by_interest), key=by_age)
        return {
            "Name": stories[0].slot.name,
            "Copies": [self.copy(story) for story in shown],
            "CopyCount": len(stories),
        }

    def copy(self, story: Story) -> Json:
        if alloc := self.store.allocs.get(story.alloc_id):
            return self.alloc(alloc) | bar(story)
        names = {"ID": story.alloc_id, "JobID": story.slot.job_id, "Name": story.slot.name}
        return (
            names | {"NodeID": story.node_id, "NodeName": story.node_name, "Status": "collected"} | bar(story)
        )

    def _cut_off(self, node: Node, max_allocs: int) -> Json:
        heard_ns = self._last_contact_ns(node)
        allocs = [a for a in self.allocs_on(node) if a.possibly_running or a.ended_ns > heard_ns]
        replaced = {alloc.id for alloc in allocs if self._successor(alloc)}
        allocs.sort(key=lambda alloc: (alloc.id in replaced, not alloc.lease_ns, alloc.slot, alloc.id))
        return self.node(node) | {
            "Allocs": [self.alloc(alloc) for alloc in allocs[:max_allocs]],
            "AllocCount": len(allocs) if self._sees_allocs else None,
            "ReplacedCount": len(replaced),
        }

    def _successor(self, alloc: Alloc) -> Alloc | None:
        slot = self.store.slots.get(alloc.slot)
        holder = self.store.allocs.get(slot.holder) if slot else None
        return holder if holder and holder.id != alloc.id else None

    def _last_contact_ns(self, node: Node) -> int:
        """0 where it is not known: a ready node's row does not follow its heartbeats."""
        if node.status is not NodeStatus.READY:
            return node.last_heard_ns
        # A new leader gives the row's time for a node that it has yet to hear.
        heard_ns = self._contacts.get(node.id, 0)
        return 0 if heard_ns == node.last_heard_ns else heard_ns

    def _away(self, node: Node) -> bool:
        interval_ns = max(self._interval_ns, node.info.heartbeat_ns) + node.info.round_trip_ns
        late = (
            node.id in self._contacts and self._last_contact_ns(node) < self.now_ns - interval_ns - _LATE_NS
        )
        return late or node.status is not NodeStatus.READY


async def _jobs(call: Call) -> list[Json]:
    rows = []
    for number, job_id in enumerate(sorted(call.server.store.jobs), 1):
        if (current := call.server.store.current(job_id)) and call.may("list-jobs", job_id):
            row = _job(call.server.store, current)
            rows.append(row if call.may("read-job", job_id) else row | {"Deployment": None})
        if number % _JOBS_PER_TURN == 0:
            await take_turn()
    return rows


def _job(store: Store, current: JobVersion) -> Json:
    job, deployment = current.job, store.latest_deployment(current.job.id)
    return {
        "ID": job.id,
        "Type": job.type,
        "Version": current.version,
        "Status": "stopped" if current.stopped else store.job_status(job.id),
        "Counts": dict(sum(store.summary(job.id).values(), Counter[str]())),
        "Deployment": deployment and deployment_view(deployment),
    }


def _launches(store: Store, parent: JobVersion, now_ns: int) -> Json:
    children = store.children(parent.job.id)
    latest = map(store.current, reversed(children[-MAX_LAUNCHES:]))
    return {
        "Next": next_launch(parent.schedule, now_ns) if parent.schedule else None,
        "Latest": [_job(store, child) for child in latest if child],
        "Count": len(children),
    }


def _place(key: SlotKey) -> tuple[str, int, str]:
    """A canary shares its slot's lane, since it takes that slot over when it is promoted."""
    return key.group, key.index, key.node_id


def _stories_by_slot(store: Store, job_id: str, search: str) -> dict[tuple[str, int, str], list[Story]]:
    slots: dict[tuple[str, int, str], list[Story]] = {}
    for story in store.stories_by_job[job_id].values():
        slots.setdefault(_place(story.slot), []).append(story)
    if not search:
        return slots
    return {
        place: stories
        for place, stories in slots.items()
        if any(search in f"{s.slot.name} {s.node_name} {s.alloc_id}".lower() for s in stories)
    }


def _urgency(store: Store, stories: list[Story]) -> int:
    """Slots with a copy out of reach come first, and those that nothing holds any longer last."""
    urgency = 2
    for story in stories:
        if (alloc := store.allocs.get(story.alloc_id)) and alloc.possibly_running:
            urgency = min(urgency, int(alloc.reach is Reach.REACHABLE))
    return urgency
