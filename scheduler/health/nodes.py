"""A node's health, and the nodes that are still missing after their rows were collected."""

from enum import StrEnum
from typing import NamedTuple

from fsm.records.base import HOUR
from fsm.records.history import Event
from fsm.records.node import Node, NodeStatus
from fsm.store import Store
from scheduler.health.problems import Problem, alloc_problems, node_problems

MISSED_FOR_NS = 7 * 24 * HOUR


class NodeCondition(StrEnum):
    # It is silent, and was collected.
    MISSING = "missing"
    UNREACHABLE = "unreachable"
    # It is silent with its whole site.
    DARK = "dark"
    DEGRADED = "degraded"
    HEALTHY = "healthy"


class NodeHealth(NamedTuple):
    status: NodeCondition
    problems: list[Problem]


def node_health(store: Store, node: Node) -> NodeHealth:
    problems = [*node_problems(node), *alloc_problems(store, store.allocs_by_node[node.id].values())]
    if node.status is not NodeStatus.READY:
        is_dark = store.site_is_dark(node.info.site)
        return NodeHealth(NodeCondition.DARK if is_dark else NodeCondition.UNREACHABLE, problems)
    return NodeHealth(NodeCondition.DEGRADED if problems else NodeCondition.HEALTHY, problems)


def missing_nodes(store: Store, now_ns: int) -> dict[str, Event]:
    """By id, the event of each one's last cut. A purge ends the wait, as does a new node with its name."""
    cuts = (e for e in store.node_events.values() if e.kind == "cut" and e.node_id not in store.nodes)
    gone = {e.node_id: e for e in sorted(cuts, key=lambda e: e.number) if e.time_ns > now_ns - MISSED_FOR_NS}
    if not gone:
        return {}
    names = {node.info.name for node in store.nodes.values()}
    purged = {e.node_id for e in store.requests.values() if e.node_id in gone and "/purge" in e.text}
    return {key: cut for key, cut in gone.items() if key not in purged and cut.node_name not in names}
