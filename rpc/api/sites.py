"""Sites."""

from collections import defaultdict
from functools import partial
from typing import Annotated

import msgspec

from fsm import failover
from fsm.commands import ChangeSite, ReleaseSlots
from fsm.cron import time_zones
from fsm.records.alloc import Alloc
from fsm.records.scopes import key_for
from fsm.records.site import NAME_RULE, is_site_name
from fsm.store import Store
from jobspec.errors import quote
from rpc.api.call import Call, Routes, written
from rpc.api.job_reads import current_version
from rpc.api.nodes import last_contacts
from rpc.api.places import nodes_of_site, site_of
from rpc.http.bodies import Body, Name
from rpc.http.errors import ApiError
from rpc.http.lists import send_page
from rpc.views.common import Json, job_fields
from rpc.views.failover import slot_view
from rpc.views.health import problems_view
from rpc.views.nodes import node_stub
from rpc.views.sites import copies_view, problem_view, site_stub
from scheduler.health.problems import alloc_problems
from scheduler.health.sites import site_names, site_problems, site_reach, slot_problems

routes = Routes()


class SiteBody(Body, frozen=True):
    # Null removes a key.
    meta: Annotated[dict[Name, Name | None], msgspec.Meta(max_length=256)] = {}
    time_zone: Name = ""


class ReleaseBody(Body, frozen=True):
    job_id: Name = msgspec.field(default="", name="JobID")


def check_site_name(name: str) -> str:
    if not is_site_name(name):
        raise ApiError(400, f"{quote(name)} cannot name a site: use {NAME_RULE}")
    return name


@routes.get("/v1/sites", needs="node:read")
async def list_sites(call: Call) -> object:
    store, prefix = await call.read(("fleet", "")), call.text("prefix")
    names = [name for name in site_names(store) if name.startswith(prefix)]
    return await send_page(call, names, str, partial(_stub, call, store))


@routes.get("/v1/site/{site}", needs="node:read")
async def read_site(call: Call) -> object:
    name, contacts = call.path["site"], await last_contacts(call)
    store = await call.read(("fleet", ""))
    nodes = sorted(nodes_of_site(store, name).values(), key=lambda node: node.info.name)
    by_job: dict[str, list[Alloc]] = {}
    for alloc in (alloc for node in nodes for alloc in store.allocs_by_node[node.id].values()):
        by_job.setdefault(alloc.job_id, []).append(alloc)
    return _stub(call, store, name) | {
        "Nodes": [node_stub(node, contacts.get(node.id, 0)) for node in nodes],
        "Jobs": [
            job_fields(job_id) | {"LatestVersion": current.version} | copies_view(allocs)
            for job_id, allocs in sorted(by_job.items())
            if call.may("read-job", job_id) and (current := store.current(job_id)) and not current.stopped
            # Or each period of a periodic job would add a row.
            if not (current.job.parent_id and all(alloc.terminal for alloc in allocs))
        ],
        "Failover": [
            slot_view(failover.status_of(store, key), partial(failover.voter_name, store))
            for key in failover.slots_of_site(store, name)
            if call.may("read-job", key.job_id)
        ],
    }


@routes.get("/v1/job/{job+}/sites", needs="read-job")
async def list_job_sites(call: Call) -> object:
    store = await call.read(("job-allocs", job_id := call.path["job"]))
    run, by_site = current_version(call, store).run, defaultdict[str, list[Alloc]](list)
    for alloc in store.allocs_by_job[job_id].values():
        if alloc.run == run and (site := site_of(store, alloc)):
            by_site[site].append(alloc)
    shortfalls = (each for e in store.open_evals_by_job[job_id].values() for each in e.shortfalls.values())
    names = {*by_site, *(site for shortfall in shortfalls for site in shortfall.sites)}

    def view(site: str) -> Json:
        problems = [problem_view(*each) for each in alloc_problems(store, by_site[site])]
        problems += [problem_view(*each) for each in slot_problems(store, site) if each.job_id == job_id]
        return {"Name": site, **_reach(store, site), **copies_view(by_site[site]), "Problems": problems}

    return await send_page(call, list(names), str, view)


@routes.put("/v1/site/{site}", needs="node:write")
async def change_site(call: Call) -> object:
    name, body = check_site_name(call.path["site"]), await call.body(SiteBody, required=True)
    if body.time_zone and body.time_zone not in time_zones():
        raise ApiError(400, f'{quote(body.time_zone)} is not a time zone such as "Europe/Oslo"')
    if "" in body.meta:
        raise ApiError(400, "A meta key cannot be empty")
    outcome = await call.submit(ChangeSite(name, body.meta, body.time_zone))
    store = call.server.store
    nodes = store.nodes_by_site[name].values()
    warnings = () if nodes else (f"No node is in the site {quote(name)} yet",)
    return site_stub(store.site(name), nodes) | written(outcome, *warnings)


@routes.put("/v1/site/{site}/release", needs="operator:write")
async def release_site(call: Call) -> object:
    name, body = check_site_name(call.path["site"]), await call.body(ReleaseBody)
    return written(
        await call.submit(ReleaseSlots(name, body.job_id and key_for(call.namespace, body.job_id)))
    )


def _stub(call: Call, store: Store, name: str) -> Json:
    view = site_stub(store.site(name), store.nodes_by_site[name].values())
    return view | _reach(store, name) | {"Problems": problems_view(site_problems(store, name), call.may)}


def _reach(store: Store, name: str) -> Json:
    status, since_ns = site_reach(store, name)
    return {"Status": status, "DarkSince": since_ns}
