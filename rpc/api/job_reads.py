"""Reading jobs and what belongs to them."""

import asyncio
from collections import Counter

from fsm.cron import next_launch
from fsm.records.job import JobHead, JobVersion
from fsm.store import Store
from rpc.api.allocs import send_allocs
from rpc.api.call import Call, Routes
from rpc.api.places import jobs_asked
from rpc.api.scopes import ALL_POOLS, pools
from rpc.api.unsupported import lacking
from rpc.http.errors import ApiError, found
from rpc.http.lists import named, send_list, send_page
from rpc.server.turns import in_turns
from rpc.views.common import Json
from rpc.views.deployments import deployment_view
from rpc.views.diff import diffable, job_diff
from rpc.views.evaluations import eval_view
from rpc.views.health import job_health_view
from rpc.views.jobs import job_stub, job_view, scale_view, submission_view, summary_view
from scheduler.health.jobs import job_health

routes = Routes()


def current_version(call: Call, store: Store) -> JobVersion:
    return store.versions[found(store.jobs, call.path["job"], "job").current]


@routes.get("/v1/jobs", needs="list-jobs")
async def list_jobs(call: Call) -> object:
    store = await call.read(("jobs", ""))
    asked, heads = jobs_asked(call, store), named(call, store.jobs, "list-jobs")
    return await _send_jobs(call, store, [head for head in heads if asked is None or head.id in asked])


@routes.get("/v1/node/pool/{pool}/jobs", needs="list-jobs")
async def list_pool_jobs(call: Call) -> object:
    store, pool = await call.read(("jobs", "")), call.path["pool"]
    found(pools(store), pool, "node pool")
    heads = [head for head in store.jobs.values() if call.covers(head.id, "list-jobs")]
    pooled = [head for head in heads if pool in (ALL_POOLS, store.versions[head.current].job.node_pool)]
    return await _send_jobs(call, store, pooled)


@routes.get("/v1/job/{job+}", needs="read-job")
async def read_job(call: Call) -> object:
    job_id = call.path["job"]
    store = await call.read(("jobs", job_id))
    version = current_version(call, store)
    view = job_view(version, store.job_status(job_id), store.jobs[job_id].modify_index)
    if version.schedule:
        view["Moorage"] = {"NextLaunch": next_launch(version.schedule, call.server.now_ns())}
    return view


@routes.get("/v1/job/{job+}/summary", needs="read-job")
async def read_summary(call: Call) -> object:
    store = await call.read(("summary", call.path["job"]))
    version = current_version(call, store)
    return _summary(call, store, version) | await _health(call, store, version)


@routes.get("/v1/job/{job+}/versions", needs="read-job")
async def list_versions(call: Call) -> object:
    job_id = call.path["job"]
    store = await call.read(("jobs", job_id))
    if not (history := store.history(job_id)):
        raise ApiError(404, "job versions not found")
    if call.text("diff_tag"):
        raise lacking("version tags")
    pairs = list(zip(history[1:], history, strict=False)) if call.flag("diffs") else []
    if call.text("diff_version"):
        base = _numbered(history, call.number("diff_version"), "job version")
        pairs = [(base, version) for version in history]
    status, views, diffs = store.job_status(job_id), [], []
    for version in history:
        views.append(job_view(version, status if version is history[0] else ""))
        await asyncio.sleep(0)
    for old, new in pairs:
        diffs.append(job_diff(diffable(old), diffable(new)))
        await asyncio.sleep(0)
    return {"Versions": views, "Diffs": diffs or None} | call.read_meta()


@routes.get("/v1/job/{job+}/submission", needs="read-job")
async def read_submission(call: Call) -> object:
    if not call.text("version").isdecimal():
        raise ApiError(400, "Unable to parse job submission version parameter")
    store = await call.read(("jobs", call.path["job"]))
    version = _numbered(store.history(call.path["job"]), call.number("version"), "job source")
    if version.submission is None:
        raise ApiError(404, "job source not found")
    return submission_view(version, version.submission)


@routes.get("/v1/job/{job+}/scale", needs="read-job-scaling")
async def read_scale(call: Call) -> object:
    job_id = call.path["job"]
    store = await call.read(("job-scale", job_id))
    version = current_version(call, store)
    return scale_view(version, store.jobs[job_id].modify_index, store.allocs_by_job[job_id].values())


@routes.get("/v1/job/{job+}/allocations", needs="read-job")
async def list_job_allocs(call: Call) -> object:
    """Without `all`, those left by a purged job of the same name are not shown."""
    store = await call.read(("job-allocs", call.path["job"]))
    current = store.current(call.path["job"])
    since = current.create_index if current and not call.flag("all") else 0
    allocs = store.allocs_by_job[call.path["job"]].values()
    return await send_allocs(call, store, [alloc for alloc in allocs if alloc.run >= since])


@routes.get("/v1/job/{job+}/evaluations", needs="read-job")
async def list_job_evals(call: Call) -> object:
    store = await call.read(("job-evals", call.path["job"]))
    evals = store.evals_by_job.sorted(call.path["job"])
    return await send_list(call, sorted(evals, key=lambda evaluation: -evaluation.create_index), eval_view)


@routes.get("/v1/job/{job+}/deployments", needs="read-job")
async def list_job_deployments(call: Call) -> object:
    store = await call.read(("job-deployments", call.path["job"]))
    deployments = store.deployments_by_job.sorted(call.path["job"])
    return await send_list(call, sorted(deployments, key=lambda row: -row.create_index), deployment_view)


@routes.get("/v1/job/{job+}/deployment", needs="read-job")
async def read_job_deployment(call: Call) -> object:
    store = await call.read(("job-deployments", call.path["job"]))
    deployment = store.latest_deployment(call.path["job"])
    return deployment and deployment_view(deployment)


def _numbered(history: list[JobVersion], number: int, noun: str) -> JobVersion:
    return found({str(version.version): version for version in history}, str(number), noun)


def _summary(call: Call, store: Store, version: JobVersion) -> Json:
    job_id = version.job.id
    children = Counter(map(store.job_status, store.children(job_id)))
    return summary_view(version, store.summary(job_id), children, call.changes.index(("summary", job_id)))


async def _health(call: Call, store: Store, version: JobVersion) -> Json:
    """Only on request, since it looks at every slot."""
    if not call.flag("health"):
        return {}
    health = await in_turns(job_health(store, version))
    return {"Moorage": {"Health": job_health_view(health, with_notes=call.may("read-job", version.job.id))}}


async def _send_jobs(call: Call, store: Store, heads: list[JobHead]) -> object:
    """Summaries are derived, so in a long list each is as of the turn that encodes it."""
    versions, with_meta = {head.id: store.versions[head.current] for head in heads}, call.flag("meta")
    health = {job_id: await _health(call, store, version) for job_id, version in versions.items()}

    def stub(head: JobHead) -> Json:
        version = versions[head.id]
        view = job_stub(version, store.job_status(head.id), head.modify_index, _summary(call, store, version))
        return view | health[head.id] | ({"Meta": version.job.meta or None} if with_meta else {})

    def whole(head: JobHead) -> Json:
        # A filter's verdicts would spell out any field that it can see, such as a task's environment.
        if not call.may("read-job", head.id):
            return {"Meta": versions[head.id].job.meta or None}
        return job_view(versions[head.id], store.job_status(head.id), head.modify_index)

    return await send_page(call, heads, lambda head: head.id, stub, whole)
