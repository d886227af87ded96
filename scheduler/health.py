"""What needs a person, worked out once for the API, the CLI, the web UI and the metrics."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from fsm import failover, words
from fsm.records.alloc import Alloc
from fsm.records.node import Node, NodeStatus
from fsm.records.scopes import name_of
from fsm.store import Store


class Problem(NamedTuple):
    text: str
    node_id: str = ""
    job_id: str = ""
    # "unprotected" where all runs, but one more failure would not be survived.
    kind: str = "fault"


class SiteStatus(StrEnum):
    READY = "ready"
    # Some of its nodes are silent, and some are not.
    DEGRADED = "degraded"
    DARK = "dark"
    # An operator has described it, and no node has named it.
    EMPTY = "empty"


class SiteReach(NamedTuple):
    status: SiteStatus
    # When its last node was last heard.
    dark_since_ns: int = 0


def site_names(store: Store) -> list[str]:
    return sorted({*store.nodes_by_site, *store.sites})


def site_reach(store: Store, site: str) -> SiteReach:
    nodes = store.nodes_by_site[site].values()
    ready = sum(node.status is NodeStatus.READY for node in nodes)
    if not nodes:
        return SiteReach(SiteStatus.EMPTY)
    if not ready:
        return SiteReach(SiteStatus.DARK, max(node.last_heard_ns for node in nodes))
    return SiteReach(SiteStatus.READY if ready == len(nodes) else SiteStatus.DEGRADED)


def site_problems(store: Store, site: str) -> Iterator[Problem]:
    """Being dark is none: that is routine, and mends itself."""
    nodes, is_dark = store.nodes_by_site.sorted(site), site_reach(store, site).status is SiteStatus.DARK
    for node in nodes:
        if node.status is not NodeStatus.READY and not is_dark:
            yield Problem(f"{node.info.name} is silent, although its site is in reach", node.id)
        yield from node_problems(node)
    for node in nodes:
        yield from alloc_problems(store, store.allocs_by_node[node.id].values())
    yield from slot_problems(store, site)


def slot_problems(store: Store, site: str) -> Iterator[Problem]:
    """Those that no allocation shows."""
    for evaluation in store.open_evals_by_short_site.sorted(site):
        for group, shortfall in sorted(evaluation.shortfalls.items()):
            if site in shortfall.sites:
                text = f"{name_of(evaluation.job_id)}.{group} has no node with room"
                yield Problem(text, job_id=evaluation.job_id)
    for key in () if store.site_is_dark(site) else failover.slots_of_site(store, site):
        if why := failover.status_of(store, key).unprotected:
            yield Problem(f"{key.name} is unprotected: {why}", job_id=key.job_id, kind="unprotected")


def node_problems(node: Node) -> Iterator[Problem]:
    if node.info.disk_pressure:
        yield Problem(f"{node.info.name} takes no new work: {node.info.disk_pressure}", node.id)


def alloc_problems(store: Store, allocs: Iterable[Alloc]) -> list[Problem]:
    return sorted(
        Problem(f"{alloc.slot.name} on {alloc.node_name} {wrong}", alloc.node_id, alloc.job_id)
        for alloc in allocs
        if (wrong := words.trouble(alloc) or _rollback(store, alloc)) and _still_matters(store, alloc)
    )


def _rollback(store: Store, alloc: Alloc) -> str:
    """One that no revert has followed."""
    if alloc.rollback is None or (head := store.jobs.get(alloc.job_id)) is None:
        return ""
    is_behind = alloc.wanted and head.current == alloc.rollback.version_index
    return f"was rolled back to job version {alloc.job_version} on its node" if is_behind else ""


def _still_matters(store: Store, alloc: Alloc) -> bool:
    """Nothing has taken its place, and its job still asks for it."""
    slot, current = store.slots.get(alloc.slot), store.current(alloc.job_id)
    asked = current is not None and not current.stopped and alloc.run == current.run
    return asked and slot is not None and slot.holder == alloc.id
