"""The state as one reader of the web UI may see it, and the pieces that several pages share."""

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from fsm.lease.messages import lease_wait_ns
from fsm.records.alloc import Alloc, Reach, SlotKey, Story
from fsm.records.base import SECOND
from fsm.records.node import Node, NodeStatus
from fsm.store import Store
from rpc.views.briefs import alloc_brief, node_brief
from rpc.views.common import Json
from rpc.views.health import May
from rpc.views.timeline import bar, replacement_told, version_told

PAGE_ROWS = 50
MAX_SLOTS = 30
MAX_COPIES_OF_SLOT = 8
# A ready node shows as late once its heartbeat is overdue by this much.
_LATE_NS = 3 * SECOND // 2

Row = TypeVar("Row")


@dataclass
class Scene:
    store: Store
    now_ns: int
    may: May = lambda needs, job_id: True
    # What only the leader knows: when each node was last heard.
    contacts: Mapping[str, int] = field(default_factory=dict)
    heartbeat_ns: int = 0

    def last_contact_ns(self, node: Node) -> int:
        """0 where it is not known: a ready node's row does not follow its heartbeats."""
        if node.status is not NodeStatus.READY:
            return node.last_heard_ns
        # A new leader gives the row's time for a node that it has yet to hear.
        heard_ns = self.contacts.get(node.id, 0)
        return 0 if heard_ns == node.last_heard_ns else heard_ns

    def is_away(self, node: Node) -> bool:
        interval_ns = max(self.heartbeat_ns, node.info.heartbeat_ns) + node.info.round_trip_ns
        due_ns = self.now_ns - interval_ns - _LATE_NS
        is_late = node.id in self.contacts and self.last_contact_ns(node) < due_ns
        return is_late or node.status is not NodeStatus.READY

    def node_state(self, node: Node) -> str:
        if self.is_away(node):
            return "late" if node.status is NodeStatus.READY else node.status
        return "draining" if node.drain else "ready" if node.eligible else "ineligible"

    def node(self, node: Node) -> Json:
        usage, capacity = self.store.usage(node.id), node.info.capacity
        return node_brief(node, self.last_contact_ns(node)) | {
            "State": self.node_state(node),
            "CPU": (usage.cpu, capacity.cpu),
            "MemoryMB": (usage.memory_mb, capacity.memory_mb),
        }

    def alloc(self, alloc: Alloc) -> Json:
        node, successor = self.store.nodes.get(alloc.node_id), self.successor(alloc)
        away = node is None or self.is_away(node)
        view = alloc_brief(alloc) | {
            "Away": away,
            "Successor": successor and alloc_brief(successor),
            "Pinned": bool(alloc.slot.node_id),
            "InDarkSite": bool(alloc.slot.site and node and node.went_dark),
            "FailsOver": self.store.group_of(alloc).fails_over,
            "IsVacant": not alloc.wanted and self._holds_its_slot(alloc) and not alloc.finished,
        }
        if node and away and alloc.lease_ns and alloc.possibly_running and not view["FailsOver"]:
            fence_ns = self.store.group_of(alloc).fence_ns(node.info.fence_ns) or alloc.lease_ns
            heard_ns = self.last_contact_ns(node)
            view |= {"FencedAt": heard_ns + fence_ns, "FreeAt": heard_ns + lease_wait_ns(alloc.lease_ns)}
        return view

    def copy(self, story: Story) -> Json:
        """An allocation, or what its story remembers once it has been collected."""
        told = {"Replaced": replacement_told(story)}
        if alloc := self.store.allocs.get(story.alloc_id):
            return self.alloc(alloc) | (told if alloc.next_id else {})
        return told | {
            "ID": story.alloc_id,
            "JobID": story.slot.job_id,
            "Name": story.slot.name,
            "NodeID": story.node_id,
            "NodeName": story.node_name,
            "JobVersion": version_told(story),
            "CreateTime": story.decisions[0].time_ns,
            "State": "collected",
        }

    def successor(self, alloc: Alloc) -> Alloc | None:
        """The copy that took its place, which need not be the one that holds the slot now."""
        if alloc.live:
            surge = self.store.slots.get(replace(alloc.slot, surge=True))
            return self.store.allocs.get(surge.holder) if surge and surge.holder != alloc.id else None
        return self.store.allocs.get(alloc.next_id)

    def timeline(self, stories: Iterable[Story], search: str = "") -> Json:
        """`search` keeps the slots that have it in their name, their site, or a node or copy of theirs."""
        slots: dict[tuple[str, str, int, str, str], list[Story]] = {}
        for story in stories:
            slots.setdefault(lane_of(story.slot), []).append(story)
        if search:
            slots = {key: kin for key, kin in slots.items() if any(search in _words_of(each) for each in kin)}
        shown = heapq.nsmallest(MAX_SLOTS, slots, key=lambda key: (self._urgency(slots[key]), key))
        return {"Slots": [self._slot(slots[key]) for key in shown], "SlotCount": len(slots)}

    def _slot(self, stories: list[Story]) -> Json:
        def by_age(story: Story) -> tuple[int, str]:
            return story.decisions[0].time_ns, story.alloc_id

        def by_interest(story: Story) -> tuple[bool, tuple[int, str]]:
            alloc = self.store.allocs.get(story.alloc_id)
            return alloc is not None and alloc.possibly_running, by_age(story)

        shown = sorted(heapq.nlargest(MAX_COPIES_OF_SLOT, stories, key=by_interest), key=by_age)
        return {
            "Name": stories[0].slot.name,
            "Site": stories[0].slot.site,
            "Copies": [self.copy(story) | self._bar(story) for story in shown],
            "CopyCount": len(stories),
        }

    def _bar(self, story: Story) -> Json:
        node = self.store.nodes.get(story.node_id)
        return bar(story, self.store.allocs.get(story.alloc_id), node.info.clock_offset_ns if node else 0)

    def _holds_its_slot(self, alloc: Alloc) -> bool:
        slot = self.store.slots.get(alloc.slot)
        return slot is not None and slot.holder == alloc.id

    def _urgency(self, stories: list[Story]) -> int:
        """Slots whose copy is down come first, then those out of reach, and those that are over last."""
        urgency = 3
        for story in stories:
            if (alloc := self.store.allocs.get(story.alloc_id)) is None or alloc.prepare_only:
                continue
            if alloc.possibly_running and alloc.reach is not Reach.REACHABLE:
                urgency = min(urgency, 1)
            elif not alloc.finished and self._holds_its_slot(alloc):
                urgency = min(urgency, 2 if alloc.client_status == "running" else 0)
        return urgency


def lane_of(key: SlotKey) -> tuple[str, str, int, str, str]:
    """A canary or a standby is drawn with the slot that it may take over."""
    return key.job_id, key.group, key.index, key.site, key.node_id


def page_of(rows: Sequence[Row], number: int, view: Callable[[Row], Json]) -> Json:
    pages = max(1, -(-len(rows) // PAGE_ROWS))
    number = min(max(number, 1), pages)
    shown = rows[(number - 1) * PAGE_ROWS : number * PAGE_ROWS]
    return {"Rows": list(map(view, shown)), "Page": number, "Pages": pages, "Count": len(rows)}


def _words_of(story: Story) -> str:
    return f"{story.slot.name} {story.slot.site} {story.node_name} {story.alloc_id}".lower()
