"""Finding things by the start of their id, or by a part of their name."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from fsm.store import Store
from rpc.api.call import Call, Routes
from rpc.api.scopes import pools
from rpc.auth.grants import Grants
from rpc.http.bodies import PUBLIC_BODY_BYTES, Body, Name
from rpc.http.errors import ApiError
from rpc.views.common import NAMESPACE, Json

routes = Routes()

MAX_PREFIX_MATCHES = 20
MAX_FUZZY_MATCHES = 100

_IDS: dict[str, Callable[[Store], Iterable[str]]] = {
    "jobs": lambda store: store.jobs,
    "allocs": lambda store: store.allocs,
    "nodes": lambda store: store.nodes,
    "evals": lambda store: store.evals,
    "deployment": lambda store: store.deployments,
    "vars": lambda store: store.variables,
    "node_pools": pools,
    "namespaces": lambda _: [NAMESPACE],
    **dict.fromkeys(("plugins", "volumes", "host_volumes", "scaling_policy"), lambda _: ()),
}

# What kind of thing has the name, the name, and the ids that lead to it.
Named = tuple[str, str, tuple[str, ...]]
Source = TypeVar("Source")


class SearchBody(Body, frozen=True):
    most_bytes = PUBLIC_BODY_BYTES

    context: str = ""
    prefix: Name = ""
    text: Name = ""


def _job_names(store: Store) -> Iterator[Named]:
    for head in store.jobs.values():
        job = store.versions[head.current].job
        yield "jobs", job.name, (NAMESPACE, job.id)
        for group in job.task_groups:
            scope = (NAMESPACE, job.id, group.name)
            yield "groups", group.name, scope[:2]
            yield from (("services", service.name, scope) for service in group.services)
            for task in group.tasks:
                yield "tasks", task.name, scope
                yield from (("services", service.name, (*scope, task.name)) for service in task.services)


_NAMES: dict[str, Callable[[Store], Iterable[Named]]] = {
    "jobs": _job_names,
    "allocs": lambda store: (("allocs", a.slot.name, (NAMESPACE, a.id)) for a in store.allocs.values()),
    "nodes": lambda store: (("nodes", node.info.name, (node.id,)) for node in store.nodes.values()),
    "vars": lambda store: (("vars", path, (NAMESPACE, path)) for path in store.variables),
    "node_pools": lambda store: (("node_pools", name, ()) for name in pools(store)),
    "namespaces": lambda _: [("namespaces", NAMESPACE, ())],
}


@routes.put("/v1/search", needs="filtered")
async def search_by_prefix(call: Call) -> object:
    body = await call.body(SearchBody)
    sources, store = _chosen(_IDS, body.context), await call.read()
    matches = {
        context: heapq.nsmallest(
            MAX_PREFIX_MATCHES + 1,
            (
                key
                for key in ids(store)
                if key.startswith(body.prefix) and _may_see(call.grants, context, key)
            ),
        )
        for context, ids in sources.items()
    }
    return {
        "Matches": {context: ids[:MAX_PREFIX_MATCHES] or None for context, ids in matches.items()},
        "Truncations": {context: len(ids) > MAX_PREFIX_MATCHES for context, ids in matches.items()},
    } | call.read_meta()


@routes.put("/v1/search/fuzzy", needs="filtered")
async def search_by_name(call: Call) -> object:
    body = await call.body(SearchBody)
    if len(body.text) < 2:
        raise ApiError(400, f"fuzzy search query must be at least 2 characters, got {len(body.text)}")
    sources, store, text = _chosen(_NAMES, body.context), await call.read(), body.text.lower()
    matches: dict[str, list[Json]] = {}
    truncations = {}
    for context, names in sources.items():
        hits = [
            named
            for named in names(store)
            if text in named[1].lower() and _may_see(call.grants, context, named[1])
        ]
        truncations[context] = len(hits) > MAX_FUZZY_MATCHES
        best = heapq.nsmallest(MAX_FUZZY_MATCHES, hits, key=lambda hit: (hit[1].lower().index(text), hit))
        for kind, name, scope in best:
            matches.setdefault(kind, []).append({"ID": name, "Scope": scope})
    return {"Matches": matches, "Truncations": truncations} | call.read_meta()


def _may_see(grants: Grants, context: str, name: str) -> bool:
    match context:
        case "vars":
            return grants.on_variable(name, "list")
        case "node_pools":
            return grants.see_pool(name)
        case "namespaces":
            return grants.see_namespace()
    return grants.allow("node:read" if context == "nodes" else "read-job")


def _chosen(sources: dict[str, Source], context: str) -> dict[str, Source]:
    if context == "all":
        return sources
    if context not in sources:
        raise ApiError(400, f"context must be one of [{' '.join(sources)}] or 'all' for all contexts")
    return {context: sources[context]}
