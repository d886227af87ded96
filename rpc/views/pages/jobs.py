"""The pages of jobs and allocations."""

from collections import Counter

from fsm.cron import next_launch
from fsm.records.alloc import Story
from fsm.records.job import Group, JobVersion
from fsm.records.scopes import name_of, namespace_of
from rpc.views.common import Json
from rpc.views.deployments import deployment_view
from rpc.views.health import job_health_view
from rpc.views.pages.order import natural
from rpc.views.pages.scene import Scene, lane_of, page_of
from scheduler.health.jobs import JobHealth, JobStatus, job_health, reverted_to
from scheduler.steps import Steps

Judged = tuple[JobVersion, JobHealth]
_RANKS = {status: rank for rank, status in enumerate(JobStatus)}


def judge_jobs(scene: Scene) -> Steps[list[Judged]]:
    """The most pressing first. A launched job is left to the page of the job that launched it."""
    store, judged = scene.store, []
    for job_id in list(store.jobs):
        current = store.current(job_id)
        if current and current.job.parent_id not in store.jobs and scene.may("list-jobs", job_id):
            judged.append((current, (yield from job_health(store, current))))
        yield
    return sorted(judged, key=lambda pair: (_RANKS[pair[1].status], natural(pair[0].job.id)))


def job_row(scene: Scene, current: JobVersion, health: JobHealth) -> Json:
    job, may_read = current.job, scene.may("read-job", current.job.id)
    deployment = scene.store.latest_deployment(job.id) if may_read else None
    return {
        "ID": job.id,
        "Type": "parameterized" if job.parameterized_job else "periodic" if job.periodic else job.type,
        "Version": current.version,
        "SubmitTime": current.submit_ns,
        "Health": job_health_view(health, with_notes=may_read),
        "Deployment": deployment and deployment_view(deployment),
    }


def jobs_page(
    scene: Scene, *, search: str = "", namespace: str = "", state: str = "", page: int = 1
) -> Steps[Json]:
    judged = yield from judge_jobs(scene)
    namespaces = sorted({namespace_of(current.job.id) for current, _ in judged})
    found = [
        (current, health)
        for current, health in judged
        if namespace in ("", namespace_of(current.job.id))
        if search in f"{name_of(current.job.id)} {current.job.type} {health.status}".lower()
    ]
    rows = [pair for pair in found if state in ("", pair[1].status)]
    return page_of(rows, page, lambda pair: job_row(scene, *pair)) | {
        "States": Counter(health.status.value for _, health in found),
        "Namespaces": namespaces,
    }


def job_page(scene: Scene, current: JobVersion, *, search: str = "", page: int = 1) -> Steps[Json]:
    job = current.job
    launches = (yield from _launches(scene, current, page)) if job.launches_children else None
    view = yield from rollout_page(scene, current)
    return view | {
        **scene.timeline(scene.store.stories_by_job[job.id].values(), search),
        "ParentID": job.parent_id,
        "PerNode": job.type.per_node,
        "Groups": list(map(_group, job.task_groups)),
        "Launches": launches,
    }


def rollout_page(scene: Scene, current: JobVersion) -> Steps[Json]:
    store = scene.store
    health = yield from job_health(store, current)
    deployments = {each.version_index: each for each in store.deployments_by_job[current.job.id].values()}

    def version_row(version: JobVersion) -> Json:
        restored, deployment = reverted_to(store, version), deployments.get(version.index)
        return {
            "Version": version.version,
            "SubmitTime": version.submit_ns,
            "Stable": version.stable,
            "Stopped": version.stopped,
            "Copies": health.versions[version.version],
            "RevertsTo": restored and restored.version,
            "IsCurrent": version.job == current.job,
            "Outcome": deployment and deployment.status,
            "Description": deployment and deployment.description,
        }

    versions = list(map(version_row, store.history(current.job.id)))
    return job_row(scene, current, health) | {"PerSite": current.job.per_site, "History": versions}


def allocation_page(scene: Scene, story: Story) -> Json:
    """With all the copies that have held its slot."""
    lane, stories = lane_of(story.slot), scene.store.stories_by_job[story.slot.job_id].values()
    return scene.copy(story) | scene.timeline(each for each in stories if lane_of(each.slot) == lane)


def _group(group: Group) -> Json:
    return {
        "Name": group.name,
        "Count": group.count,
        "PerSite": group.per_site,
        "FailsOver": group.fails_over,
        "LostAfter": group.disconnect.lost_after_ns,
        "Replace": group.disconnect.replace,
        "Reconcile": group.disconnect.reconcile,
        "StopAfter": group.disconnect.stop_on_client_after_ns,
    }


def _launches(scene: Scene, parent: JobVersion, page: int) -> Steps[Json]:
    store, rules = scene.store, parent.job.parameterized_job
    listed = page_of(store.children(parent.job.id)[::-1], page, lambda job_id: {"ID": job_id})
    rows = []
    for row in listed["Rows"]:
        if child := store.current(row["ID"]):
            rows.append(job_row(scene, child, (yield from job_health(store, child))))
    return listed | {
        "Rows": rows,
        "Next": next_launch(parent.schedule, scene.now_ns) if parent.schedule else None,
        "Dispatch": rules
        and {"Payload": rules.payload, "Required": rules.meta_required, "Optional": rules.meta_optional},
    }
