"""Allocations."""

from collections.abc import Iterable

from aiohttp import web

from fsm.commands import StopAlloc
from fsm.records.alloc import Alloc, Attempt
from fsm.records.job import JobVersion
from fsm.store import Store
from rpc.api.call import Call, Routes, written
from rpc.api.places import in_place, site_of
from rpc.http.errors import found
from rpc.http.lists import by_creation, owned, send_page
from rpc.views.allocs import alloc_stub, alloc_view, allocated_resources
from rpc.views.common import Json
from rpc.views.jobs import job_view

routes = Routes()


class _Viewer:
    """Views allocations as of the time that it was made, while the store moves on."""

    def __init__(self, call: Call, store: Store, allocs: Iterable[Alloc]) -> None:
        self._versions = {alloc.version_index: store.versions[alloc.version_index] for alloc in allocs}
        self._store, self._slots, self._nodes = store, store.slots, store.nodes
        self._jobs: dict[int, Json] = {}
        self._task_states, self._resources = call.flag("task_states", True), call.flag("resources")

    def stub(self, alloc: Alloc) -> Json:
        version = self._versions[alloc.version_index]
        stub = alloc_stub(alloc, version, self._attempts(alloc), task_states=self._task_states)
        if self._resources:
            stub["AllocatedResources"] = allocated_resources(self._readdressed(alloc, version), version)
        return self._with_site(alloc, stub)

    def whole(self, alloc: Alloc) -> Json:
        version = self._versions[alloc.version_index]
        if version.index not in self._jobs:
            self._jobs[version.index] = job_view(version)
        view = alloc_view(
            self._readdressed(alloc, version), version, self._attempts(alloc), self._jobs[version.index]
        )
        return self._with_site(alloc, view)

    def _with_site(self, alloc: Alloc, view: Json) -> Json:
        view["Moorage"]["Site"] = site_of(self._store, alloc)
        return view

    def _readdressed(self, alloc: Alloc, version: JobVersion) -> Alloc:
        node = self._nodes.get(alloc.node_id)
        if node is None or node.info.level < 2 or not alloc.possibly_running:
            return alloc
        return version.group_of(alloc).readdressed(alloc, node.info.networks)

    def _attempts(self, alloc: Alloc) -> tuple[Attempt, ...]:
        slot = self._slots.get(alloc.slot) if alloc.previous_id else None
        return slot.attempts if slot else ()


async def send_allocs(
    call: Call, store: Store, allocs: list[Alloc], *, whole: bool = False
) -> web.StreamResponse:
    allocs = in_place(call, store, allocs)
    viewer = _Viewer(call, store, allocs)
    return await send_page(call, allocs, by_creation, viewer.whole if whole else viewer.stub, viewer.whole)


@routes.get("/v1/allocations", needs="read-job")
async def list_allocs(call: Call) -> object:
    store = await call.read(("allocs", ""))
    return await send_allocs(call, store, owned(call, store.allocs))


@routes.get("/v1/allocation/{alloc}", needs="read-job")
async def read_alloc(call: Call) -> object:
    store = await call.read(("allocs", call.path["alloc"]))
    alloc = found(store.allocs, call.path["alloc"], "alloc")
    neighbours = store.allocs_by_node.sorted(alloc.node_id)
    victims = [other.id for other in neighbours if other.stop and other.stop.preempted_by == alloc.id]
    return _Viewer(call, store, [alloc]).whole(alloc) | {"PreemptedAllocations": victims or None}


@routes.put("/v1/allocation/{alloc}/stop", needs="alloc-lifecycle")
async def stop_alloc(call: Call) -> object:
    at_once = call.flag("no_shutdown_delay")
    return written(await call.submit(StopAlloc(call.path["alloc"], at_once, hurry=at_once)))
