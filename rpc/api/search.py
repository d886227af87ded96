"""Finding things by the start of their id, or by a part of their name."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from fsm.records.scopes import name_of, namespace_of
from fsm.store import Store
from rpc.api.call import Call, Routes
from rpc.api.scopes import namespaces, pools
from rpc.http.bodies import PUBLIC_BODY_BYTES, Body, Name
from rpc.http.errors import ApiError
from rpc.views.common import Json

routes = Routes()

MAX_PREFIX_MATCHES = 20
MAX_FUZZY_MATCHES = 100

# An id, and the key of the job, variable or pool that decides who may see it.
_IDS: dict[str, Callable[[Store], Iterable[tuple[str, str]]]] = {
    "jobs": lambda store: ((name_of(key), key) for key in store.jobs),
    "allocs": lambda store: ((row.id, row.job_id) for row in store.allocs.values()),
    "nodes": lambda store: ((node_id, "") for node_id in store.nodes),
    "evals": lambda store: ((row.id, row.job_id) for row in store.evals.values()),
    "deployment": lambda store: ((row.id, row.job_id) for row in store.deployments.values()),
    "vars": lambda store: ((name_of(key), key) for key in store.variables),
    "node_pools": lambda store: ((name, name) for name in pools(store)),
    "namespaces": lambda store: ((name, name) for name in namespaces(store)),
    **dict.fromkeys(("plugins", "volumes", "host_volumes", "scaling_policy"), lambda _: ()),
}

# What kind of thing has the name, the name, the ids that lead to it, and the key as above.
Named = tuple[str, str, tuple[str, ...], str]
Source = TypeVar("Source")


class SearchBody(Body, frozen=True):
    most_bytes = PUBLIC_BODY_BYTES

    context: str = ""
    prefix: Name = ""
    text: Name = ""


def _job_names(store: Store) -> Iterator[Named]:
    for key, head in store.jobs.items():
        job, top = store.versions[head.current].job, (namespace_of(key), name_of(key))
        yield "jobs", job.name, top, key
        for group in job.task_groups:
            scope = (*top, group.name)
            yield "groups", group.name, top, key
            yield from (("services", service.name, scope, key) for service in group.services)
            for task in group.tasks:
                yield "tasks", task.name, scope, key
                yield from (("services", service.name, (*scope, task.name), key) for service in task.services)


_NAMES: dict[str, Callable[[Store], Iterable[Named]]] = {
    "jobs": _job_names,
    "allocs": lambda store: (
        ("allocs", a.slot.name, (namespace_of(a.job_id), a.id), a.job_id) for a in store.allocs.values()
    ),
    "nodes": lambda store: (("nodes", node.info.name, (node.id,), "") for node in store.nodes.values()),
    "vars": lambda store: (
        ("vars", name_of(key), (namespace_of(key), name_of(key)), key) for key in store.variables
    ),
    "node_pools": lambda store: (("node_pools", name, (), name) for name in pools(store)),
    "namespaces": lambda store: (("namespaces", name, (), name) for name in namespaces(store)),
}


@routes.put("/v1/search", needs="filtered")
async def search_by_prefix(call: Call) -> object:
    body = await call.body(SearchBody)
    sources, store = _chosen(_IDS, body.context), await call.read()
    matches = {
        context: heapq.nsmallest(
            MAX_PREFIX_MATCHES + 1,
            (id_ for id_, key in ids(store) if id_.startswith(body.prefix) and _may_see(call, context, key)),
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
            named for named in names(store) if text in named[1].lower() and _may_see(call, context, named[3])
        ]
        truncations[context] = len(hits) > MAX_FUZZY_MATCHES
        best = heapq.nsmallest(MAX_FUZZY_MATCHES, hits, key=lambda hit: (hit[1].lower().index(text), hit))
        for kind, name, scope, _ in best:
            matches.setdefault(kind, []).append({"ID": name, "Scope": scope})
    return {"Matches": matches, "Truncations": truncations} | call.read_meta()


def _may_see(call: Call, context: str, key: str) -> bool:
    match context:
        case "vars":
            return call.covers(key, "filtered") and call.grants.on_variable(key, "list")
        case "node_pools":
            return call.grants.see_pool(key)
        case "namespaces":
            return call.grants.see_namespace(key)
        case "nodes":
            return call.grants.allow("node:read")
    return call.covers(key)


def _chosen(sources: dict[str, Source], context: str) -> dict[str, Source]:
    if context == "all":
        return sources
    if context not in sources:
        raise ApiError(400, f"context must be one of [{' '.join(sources)}] or 'all' for all contexts")
    return {context: sources[context]}
