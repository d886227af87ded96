"""The servers' routes that a cut-off node answers for its whole site, or for itself where it has none."""

from collections import Counter
from collections.abc import Iterable

from client.api.call import Call, Routes
from client.api.site_state import SiteState
from fsm.records.alloc import Alloc
from fsm.records.job import JobVersion
from fsm.records.scopes import key_for, name_of
from jobspec.errors import quote
from rpc.http.errors import ApiError
from rpc.http.lists import by_creation, named, owned, send_page
from rpc.link import tunnel
from rpc.views.allocs import alloc_stub, alloc_view
from rpc.views.common import Json
from rpc.views.jobs import job_stub, job_view, summary_view
from rpc.views.nodes import node_view
from rpc.views.sites import copies_view

routes = Routes()
# A caller that sends this tells its user when a reply is a local view.
ACCEPT_HEADER = "X-Moorage-Accept-Local-View"
_GREETING_S = 2.0


def covers(call: Call) -> bool:
    """Whether the site has what the request names. A part must not pass for the whole."""
    site, path, prefix = call.site, call.path, call.text("prefix")
    if "alloc" in path:
        return path["alloc"] in site.allocs
    if node_id := path.get("node") or call.text("node_id"):
        return node_id in site.members
    if "job" in path:
        return any(job_id.startswith(_job_id(call)) for job_id in site.jobs)
    if not (name := path.get("site") or call.text("site")) and call.request.path == "/v1/sites":
        return bool(site.name) and ACCEPT_HEADER in call.request.headers
    if name or call.text("node"):
        return bool(_nodes_asked(call)) and name in ("", site.name)
    lists: dict[str, Iterable[str]] = {"/v1/nodes": site.members, "/v1/allocations": site.allocs}
    ids = lists.get(call.request.path, site.jobs)
    if prefix and any(name_of(each).startswith(prefix) for each in ids):
        return True
    is_search = bool(prefix) and not prefix.endswith("/")
    return ACCEPT_HEADER in call.request.headers and not is_search


@routes.get("/v1/sites", needs="node:read")
async def list_sites(call: Call) -> object:
    names = [call.site.name] if call.site.name.startswith(call.text("prefix")) else []
    return await send_page(call, names, str, lambda _: call.site.stub(call.may))


@routes.get("/v1/site/{site}", needs="node:read")
async def read_site(call: Call) -> object:
    return call.site.view(call.may)


@routes.get("/v1/nodes", needs="node:read")
async def list_nodes(call: Call) -> object:
    ids = [node_id for node_id in _nodes_asked(call) if node_id.startswith(call.text("prefix"))]
    return await send_page(call, ids, str, call.site.node_stub)


@routes.get("/v1/node/{node}", needs="node:read")
async def read_node(call: Call) -> object:
    return call.site.node_stub(call.path["node"], node_view)


@routes.get("/v1/node/{node}/allocations", needs="node:read")
async def list_node_allocs(call: Call) -> object:
    site = call.site
    allocs = [a for a in site.members[call.path["node"]].holdings.allocs if call.may("read-job", a.job_id)]
    return await send_page(
        call, allocs, by_creation, lambda alloc: alloc_view(alloc, site.versions[alloc.id])
    )


@routes.get("/v1/allocations", needs="read-job")
async def list_allocs(call: Call) -> object:
    return await _send_allocs(call, owned(call, call.site.allocs))


@routes.get("/v1/allocation/{alloc}", needs="read-job")
async def read_alloc(call: Call) -> object:
    return alloc_view(call.site.allocs[call.path["alloc"]], call.site.versions[call.path["alloc"]])


@routes.get("/v1/jobs", needs="list-jobs")
async def list_jobs(call: Call) -> object:
    site, nodes = call.site, _nodes_asked(call)
    placed = {alloc.job_id for alloc in site.allocs.values() if alloc.node_id in nodes}
    versions = [version for version in named(call, site.jobs, "list-jobs") if version.job.id in placed]

    def stub(version: JobVersion) -> Json:
        return job_stub(version, site.job_status(version.job.id), version.index, _summary(site, version))

    return await send_page(call, versions, lambda version: version.job.id, stub)


@routes.get("/v1/job/{job+}", needs="read-job")
async def read_job(call: Call) -> object:
    return job_view(version := _job(call), call.site.job_status(version.job.id))


@routes.get("/v1/job/{job+}/summary", needs="read-job")
async def read_summary(call: Call) -> object:
    return _summary(call.site, _job(call))


@routes.get("/v1/job/{job+}/allocations", needs="read-job")
async def list_job_allocs(call: Call) -> object:
    return await _send_allocs(call, call.site.by_job[_job(call).job.id])


@routes.get("/v1/job/{job+}/sites", needs="read-job")
async def list_job_sites(call: Call) -> object:
    site, job_id = call.site, _job(call).job.id
    stub = site.stub(lambda _, other_id: other_id == job_id)
    stub["Problems"] = [problem for problem in stub["Problems"] if problem["JobID"]]
    return [stub | copies_view(site.by_job[job_id])] if site.name else []


@routes.get("/v1/job/{job+}/evaluations", needs="read-job")
@routes.get("/v1/job/{job+}/deployments", needs="read-job")
@routes.get("/v1/job/{job+}/deployment", needs="read-job")
async def read_what_only_servers_keep(call: Call) -> object:
    """A status asks for these too. Only a caller that knows of local views is told that there are none."""
    if ACCEPT_HEADER not in call.request.headers:
        raise ApiError(
            503, "Only the servers know a job's evaluations and deployments, and they are out of reach"
        )
    return None if call.request.path.endswith("/deployment") else []


@routes.get("/v1/client/fs/logs/{alloc}", needs="read-logs")
@routes.get("/v1/client/allocation/{alloc}/stats", needs="read-job")
@routes.get("/v1/client/allocation/{alloc}/checks", needs="read-job")
@routes.get("/v1/allocation/{alloc}/checks", needs="read-job")
@routes.get("/v1/client/stats", needs="node:read")
async def ask_sibling(call: Call) -> object:
    site, alloc_id = call.site, call.path.get("alloc")
    node_id = site.allocs[alloc_id].node_id if alloc_id else call.text("node_id")
    try:
        return await tunnel.relay(call, call.agent.ask_sibling(node_id), greeting_s=_GREETING_S, to_node=True)
    except (OSError, tunnel.TunnelError) as error:
        raise ApiError(
            404, f"No path to node {site.members[node_id].holdings.node.info.name}: {error}"
        ) from None


# The sibling that asks has judged the caller, so these only read, and show no task's files.
FOR_SIBLINGS = frozenset(route.path for route in routes if route.handler is ask_sibling)


def _job_id(call: Call) -> str:
    return key_for(call.namespace, call.path["job"])


def _job(call: Call) -> JobVersion:
    if (version := call.site.jobs.get(_job_id(call))) is None:
        raise ApiError(404, "job not found")
    return version


def _nodes_asked(call: Call) -> list[str]:
    """A node goes by its name or the start of its id."""
    members, name = call.site.members, call.text("node")
    if call.text("site") not in ("", call.site.name):
        return []
    by_name = [node_id for node_id, member in members.items() if member.holdings.node.info.name == name]
    return by_name or [node_id for node_id in members if node_id.startswith(name.lower())]


async def _send_allocs(call: Call, allocs: Iterable[Alloc]) -> object:
    if not (nodes := _nodes_asked(call)):
        place = quote(call.text("node") or call.text("site"))
        raise ApiError(503, f"Only the servers know of {place}, and they are out of reach")
    asked = [alloc for alloc in allocs if alloc.node_id in nodes]
    return await send_page(
        call, asked, by_creation, lambda alloc: alloc_stub(alloc, call.site.versions[alloc.id])
    )


def _summary(site: SiteState, version: JobVersion) -> Json:
    job = version.job
    groups = {group.name: Counter[str]() for group in job.task_groups if not job.launches_children}
    for alloc in site.by_job[job.id]:
        if alloc.shown_status not in ("standby", "timer") and not job.launches_children:
            groups.setdefault(alloc.slot.group, Counter())[alloc.client_status] += 1
    launched = site.jobs.values() if job.launches_children else ()
    children = Counter(site.job_status(each.job.id) for each in launched if each.job.parent_id == job.id)
    return summary_view(version, groups, children, version.index)
