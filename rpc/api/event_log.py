"""The recent changes of the state as Nomad's events. Most of the work waits for a reader."""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from fsm.records.alloc import Alloc
from fsm.records.deployment import Deployment
from fsm.records.job import JobVersion
from fsm.records.node import Node
from fsm.records.scopes import name_of, namespace_of
from fsm.store import Change, Store
from rpc.views.acl import policy_view, role_view, token_view
from rpc.views.allocs import alloc_view
from rpc.views.common import Json
from rpc.views.deployments import deployment_view
from rpc.views.evaluations import eval_view
from rpc.views.jobs import job_view
from rpc.views.nodes import node_view
from rpc.views.scopes import pool_view
from rpc.views.services import service_id, service_view

KEPT_EVENTS = 10_000
# By table. No token's secret is kept, so none can be in its event.
_PLAIN_TOPICS: dict[str, tuple[str, Callable[[Store, Any], Json]]] = {
    "tokens": ("ACLToken", lambda store, token: token_view(store.roles, token)),
    "policies": ("ACLPolicy", lambda _, policy: policy_view(policy)),
    "roles": ("ACLRole", lambda _, role: role_view(role)),
    "node_pools": ("NodePool", lambda _, pool: pool_view(pool)),
}
_TABLES = frozenset({"allocs", "jobs", "nodes", "evals", "deployments", *_PLAIN_TOPICS})


class Event(NamedTuple):
    topic: str
    type: str
    key: str
    filter_keys: tuple[str, ...]
    payload: Callable[[], Json]
    # The key of the job that it is about, if any.
    job_id: str = ""
    # The job is purged, and not only stopped.
    deleted: bool = False

    def view(self, index: int) -> Json:
        return {
            "Topic": self.topic,
            "Type": self.type,
            "Key": self.key,
            "Namespace": namespace_of(self.job_id) if self.job_id else "",
            "FilterKeys": self.filter_keys or None,
            "Index": index,
            "Payload": {self.topic: self.payload()} | ({"Deleted": True} if self.deleted else {}),
        }


# An allocation before and after, and its job version: all that its event is made from.
_AllocChange = tuple[Alloc | None, Alloc, JobVersion]


class Batch(NamedTuple):
    state_index: int
    items: list[Event | _AllocChange]

    @property
    def events(self) -> Iterator[Event]:
        return (item if isinstance(item, Event) else _alloc_event(*item) for item in self.items)


class EventLog:
    """Readers keep only an index into it, so a slow one costs nothing."""

    def __init__(self, store: Store) -> None:
        self._grown = asyncio.Event()
        self.reset(store)

    def reset(self, store: Store) -> None:
        self._batches: deque[Batch] = deque()
        self._size = 0
        # Every event from this index on is here.
        self.first_index = store.index + 1
        self._grown.set()

    def note(self, store: Store, changes: list[Change], restated_jobs: list[str]) -> None:
        if not (events := list(_events(store, changes, restated_jobs))):
            return
        self._batches.append(Batch(store.index, events))
        self._size += len(events)
        while self._size > KEPT_EVENTS and len(self._batches) > 1:
            dropped = self._batches.popleft()
            self._size -= len(dropped.items)
            self.first_index = dropped.state_index + 1
        self._grown.set()

    async def next_from(self, index: int) -> Batch | None:
        """Waits for the first batch at or after an index. None if it is no longer kept."""
        while index >= self.first_index:
            if self._batches and self._batches[-1].state_index >= index:
                return self._batches[bisect_left(self._batches, index, key=lambda batch: batch.state_index)]
            self._grown.clear()
            await self._grown.wait()
        return None


def _events(store: Store, changes: list[Change], restated_jobs: list[str]) -> Iterator[Event | _AllocChange]:
    # An entry may write a row more than once; only its first and last states were ever visible.
    net: dict[tuple[str, Any], tuple[Any, Any]] = {}
    for changed, key, old, new in changes:
        if changed.name in _TABLES:
            earlier = net.get(row_key := (changed.name, key))
            net[row_key] = (earlier[0] if earlier else old, new)
    for (table, key), (old, new) in net.items():
        if table == "allocs" and new:
            yield old, new, store.versions[new.version_index]
            if new.observed.services or (old and old.observed.services):
                yield from _service_events(store, old, new)
        elif table == "jobs" and new:
            yield _job_event(
                store, key, "JobDeregistered" if _current(store, key).stopped else "JobRegistered"
            )
        elif table == "jobs" and old:
            yield _purge_event(store, changes, key)
        elif table == "nodes" and (node := new or old):
            yield Event("Node", _node_event_type(old, new), key, (), partial(node_view, node))
        elif table == "evals" and new:
            keys = (name_of(new.job_id), new.deployment_id)
            yield Event("Evaluation", "EvaluationUpdated", key, keys, partial(eval_view, new), new.job_id)
        elif table == "deployments" and new:
            kind = _deployment_event_type(old, new)
            yield Event(
                "Deployment", kind, key, (name_of(new.job_id),), partial(deployment_view, new), new.job_id
            )
        elif table in _PLAIN_TOPICS and (row := new or old):
            topic, view = _PLAIN_TOPICS[table]
            names = (row.name,) if table == "roles" else ()
            yield Event(
                topic, topic + ("Upserted" if new else "Deleted"), key, names, partial(view, store, row)
            )
    for job_id in restated_jobs:
        if ("jobs", job_id) not in net:
            yield _job_event(store, job_id, "EvaluationUpdated")


def _current(store: Store, job_id: str) -> JobVersion:
    return store.versions[store.jobs[job_id].current]


def _job_event(store: Store, job_id: str, kind: str) -> Event:
    view = partial(
        job_view, _current(store, job_id), store.job_status(job_id), store.jobs[job_id].modify_index
    )
    return Event("Job", kind, name_of(job_id), (), view, job_id)


def _purge_event(store: Store, changes: list[Change], job_id: str) -> Event:
    heads = [change.old for change in changes if change.table is store.jobs and change.key == job_id]
    last = heads[-1].current
    deleted = (change.old for change in changes if change.table is store.versions and change.key == last)
    version = store.versions.get(last) or next(filter(None, deleted))
    return Event(
        "Job",
        "JobDeregistered",
        name_of(job_id),
        (),
        partial(job_view, version, "dead", store.index),
        job_id,
        deleted=True,
    )


def _node_event_type(old: Node | None, new: Node | None) -> str:
    if new is None:
        return "NodeDeregistration"
    if old is None or old.info != new.info:
        return "NodeRegistration"
    if old.drain != new.drain:
        return "NodeDrain"
    return "NodeEligibility" if old.eligible != new.eligible else "NodeStreamEvent"


def _deployment_event_type(old: Deployment | None, new: Deployment) -> str:
    if old is None:
        return "PlanResult"
    if any(new.groups[name].promoted for name, rollout in old.groups.items() if rollout.awaits_promotion):
        return "DeploymentPromotion"
    return "DeploymentStatusUpdate" if old.status != new.status else "AllocationUpdated"


def _alloc_event(old: Alloc | None, new: Alloc, version: JobVersion) -> Event:
    if old is None or old.version_index != new.version_index:
        kind = "PlanResult"
    else:
        kind = "AllocationUpdated" if old.stop == new.stop else "AllocationUpdateDesiredStatus"
    payload = partial(_alloc_without_job, new, version)
    return Event("Allocation", kind, new.id, (name_of(new.job_id), new.deployment_id), payload, new.job_id)


def _service_events(store: Store, old: Alloc | None, new: Alloc) -> Iterator[Event]:
    before, after = old.listed_services if old else (), new.listed_services
    if before != after:
        node = store.nodes.get(new.node_id)
        kept = {service_id(new, entry) for entry in after}
        gone = [("ServiceDeregistration", e) for e in before if service_id(new, e) not in kept]
        for kind, entry in gone + [("ServiceRegistration", e) for e in after if e not in before]:
            view = partial(service_view, new, entry, node.info.datacenter if node else "")
            yield Event(
                "Service", kind, service_id(new, entry), (name_of(new.job_id), entry.name), view, new.job_id
            )


def _alloc_without_job(alloc: Alloc, version: JobVersion) -> Json:
    view = alloc_view(alloc, version, job={"ID": alloc.job_id})
    del view["Job"]
    return view
