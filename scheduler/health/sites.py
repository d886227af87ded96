"""Whether a site is in reach, and what needs a person there."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from fsm import failover
from fsm.records.node import NodeStatus
from fsm.records.scopes import name_of
from fsm.store import Store
from scheduler.health.problems import Problem, alloc_problems, node_problems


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
