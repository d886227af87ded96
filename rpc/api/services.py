"""The service catalog: what running, wanted and reachable allocations offer."""

import hashlib
import re
from collections.abc import Iterable

from fsm.records.alloc import Alloc
from fsm.records.observation import ServiceEntry
from fsm.records.scopes import name_of, namespace_of
from fsm.store import Store
from rpc.api.call import Call, Routes
from rpc.api.job_reads import current_version
from rpc.api.places import in_place, nodes_asked, site_of
from rpc.http.errors import ApiError, found
from rpc.http.lists import send_page
from rpc.views.common import Json
from rpc.views.services import service_id, service_view

routes = Routes()

Instance = tuple[Alloc, ServiceEntry]


@routes.get("/v1/services", needs="read-job")
async def list_services(call: Call) -> object:
    store, prefix = await call.read(("services", "")), call.text("prefix")
    by_namespace: dict[str, list[Json]] = {}
    nodes = nodes_asked(call, store)
    for key in sorted(store.allocs_by_service):
        if name_of(key).startswith(prefix) and call.covers(key) and (instances := _named(store, key, nodes)):
            tags = sorted({tag for _, entry in instances for tag in entry.tags})
            by_namespace.setdefault(namespace_of(key), []).append({"ServiceName": name_of(key), "Tags": tags})
    return [{"Namespace": name, "Services": services} for name, services in sorted(by_namespace.items())]


@routes.get("/v1/service/{service}", needs="read-job")
async def read_service(call: Call) -> object:
    store = await call.read(("services", call.path["service"]))
    instances = _named(store, call.path["service"], nodes_asked(call, store))
    return await _send(
        call, store, _choose(instances, call.text("choose")) if call.text("choose") else instances
    )


@routes.get("/v1/job/{job+}/services", needs="read-job")
async def list_job_services(call: Call) -> object:
    store = await call.read(("job-services", call.path["job"]))
    allocs = store.allocs_by_job[current_version(call, store).job.id].values()
    return await _send(call, store, _offered(in_place(call, store, allocs)))


@routes.get("/v1/allocation/{alloc}/services", needs="read-job")
async def list_alloc_services(call: Call) -> object:
    store = await call.read(("allocs", call.path["alloc"]))
    return await _send(call, store, _offered([found(store.allocs, call.path["alloc"], "alloc")]))


def _offered(allocs: Iterable[Alloc]) -> list[Instance]:
    return [(alloc, entry) for alloc in allocs for entry in alloc.listed_services]


def _named(store: Store, key: str, nodes: frozenset[str] | None) -> list[Instance]:
    return [
        (alloc, entry)
        for alloc, entry in _offered(store.allocs_by_service[key].values())
        if entry.name == name_of(key) and (nodes is None or alloc.node_id in nodes)
    ]


def _choose(instances: list[Instance], choice: str) -> list[Instance]:
    """By rendezvous hashing, so that a key keeps most of its choice as instances come and go."""
    if not (match := re.fullmatch(r"([0-9]{1,9})\|(.*)", choice)):
        raise ApiError(400, "Parameter for choose must be in form '<number>|<key>'")
    key = match[2]
    ranked = sorted(
        instances, key=lambda each: hashlib.sha256(f"{key}|{service_id(*each)}".encode()).digest()
    )
    return ranked[: int(match[1])]


async def _send(call: Call, store: Store, instances: list[Instance]) -> object:
    def view(instance: Instance) -> Json:
        node = store.nodes.get(instance[0].node_id)
        view = service_view(*instance, node.info.datacenter if node else "")
        view["Moorage"] |= {"NodeName": instance[0].node_name, "Site": site_of(store, instance[0])}
        return view

    return await send_page(call, instances, lambda instance: service_id(*instance), view)
