"""The history of requests and of what befell the nodes."""

import asyncio
from functools import cache

from fsm.records.history import Event
from fsm.records.scopes import DEFAULT, EVERY, key_for
from rpc.api.call import Call, Routes
from rpc.api.places import nodes_of_site
from rpc.http.errors import ApiError
from rpc.views.common import Json, job_fields

routes = Routes()

_DEFAULT_LIMIT = 1000
_MOST = 10_000


@routes.get("/v1/history", needs="filtered")
async def read_history(call: Call) -> object:
    since_ns, job_id, node, kind = (
        call.number("since"),
        call.text("job"),
        call.text("node"),
        call.text("kind"),
    )
    if (limit := call.number("limit") or _DEFAULT_LIMIT) > _MOST:
        raise ApiError(400, f"limit may be {_MOST} at most")
    store, may = await call.read(), cache(call.may)
    job_id = job_id and key_for(DEFAULT if call.namespace == EVERY else call.namespace, job_id)
    after_ns = call.server.now_ns() - since_ns if since_ns else 0
    # A job's trouble is often its nodes'.
    hosts = (
        {story.node_id for story in store.stories_by_job[job_id].values()}
        if may("read-job", job_id)
        else set()
    )
    names = {each.id: each.info.name for each in store.nodes.values()}

    # Not `nodes_asked`: the history also has nodes that are gone.
    site = set(nodes_of_site(store, call.text("site"))) if call.text("site") else None

    def is_wanted(event: Event) -> bool:
        of_job = not job_id or event.job_id == job_id or (not event.job_id and event.node_id in hosts)
        of_node = (
            not node or event.node_id.startswith(node) or node in (event.node_name, names.get(event.node_id))
        )
        return (
            event.time_ns >= after_ns
            and of_job
            and of_node
            and (site is None or event.node_id in site)
            and kind in ("", event.kind)
            and may(_need(event), event.job_id)
        )

    found: list[Event] = []
    for ring in (list(store.requests.values()), list(store.node_events.values())):
        found += filter(is_wanted, ring)
        await asyncio.sleep(0)
    found.sort(key=lambda event: event.time_ns)
    return {
        "Events": [_view(event, names) for event in found[-limit:]],
        "Omitted": max(len(found) - limit, 0),
        "Recording": store.cluster.level > 1,
    }


def _need(event: Event) -> str:
    return "operator:read" if event.actor else "read-job" if event.job_id else "node:read"


def _view(event: Event, names: dict[str, str]) -> Json:
    return {
        "Time": event.time_ns,
        "Kind": event.kind,
        "Actor": event.actor,
        **job_fields(event.job_id),
        "NodeID": event.node_id,
        "NodeName": event.node_name or names.get(event.node_id, ""),
        "Text": event.text,
    }
