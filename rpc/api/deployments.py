"""Deployments."""

import msgspec

from fsm.commands import Command, FailDeployment, PauseDeployment, PromoteDeployment, SetAllocHealth
from fsm.records.cluster import Outcome
from fsm.store import Store
from rpc.api.allocs import send_allocs
from rpc.api.call import Call, Routes, written
from rpc.api.places import jobs_asked
from rpc.http.bodies import Body, Name
from rpc.http.errors import ApiError, found
from rpc.http.lists import by_creation, owned, send_page
from rpc.views.common import Json
from rpc.views.deployments import deployment_view

routes = Routes()


class PromoteBody(Body, frozen=True):
    deployment_id: str = ""
    all: bool = False
    groups: tuple[Name, ...] = ()
    wave: Name = ""


class HealthBody(Body, frozen=True):
    deployment_id: str = ""
    healthy: tuple[Name, ...] = msgspec.field(default=(), name="HealthyAllocationIDs")
    unhealthy: tuple[Name, ...] = msgspec.field(default=(), name="UnhealthyAllocationIDs")


class PauseBody(Body, frozen=True):
    deployment_id: str = ""
    pause: bool = False


@routes.get("/v1/deployments", needs="read-job")
async def list_deployments(call: Call) -> object:
    store = await call.read(("deployments", ""))
    asked = jobs_asked(call, store)
    rows = [row for row in owned(call, store.deployments) if asked is None or row.job_id in asked]
    return await send_page(call, rows, by_creation, deployment_view)


@routes.get("/v1/deployment/{deployment}", needs="read-job")
async def read_deployment(call: Call) -> object:
    store = await call.read(("deployments", call.path["deployment"]))
    return deployment_view(found(store.deployments, call.path["deployment"], "deployment"))


@routes.get("/v1/deployment/allocations/{deployment}", needs="read-job")
async def list_deployment_allocs(call: Call) -> object:
    deployment_id = call.path["deployment"]
    store = await call.read(("deployment-allocs", deployment_id))
    deployment = store.deployments.get(deployment_id)
    allocs = store.allocs_by_job[deployment.job_id].values() if deployment else ()
    return await send_allocs(call, store, [alloc for alloc in allocs if alloc.deployment_id == deployment_id])


@routes.put("/v1/deployment/promote/{deployment}", needs="promote-deployment")
async def promote(call: Call) -> object:
    body = await call.body(PromoteBody)
    call.check_body_id(body.deployment_id, "deployment")
    if not (body.all or body.groups or body.wave):
        raise ApiError(400, "Name the Groups to promote, or set All")
    groups = () if body.all else body.groups
    return await _change(call, PromoteDeployment(call.path["deployment"], groups, body.wave))


@routes.put("/v1/deployment/pause/{deployment}", needs="pause-deployment")
async def pause(call: Call) -> object:
    body = await call.body(PauseBody, required=True)
    call.check_body_id(body.deployment_id, "deployment")
    return await _change(call, PauseDeployment(call.path["deployment"], body.pause))


@routes.put("/v1/deployment/allocation-health/{deployment}", needs="set-alloc-health-deployment")
async def set_health(call: Call) -> object:
    body = await call.body(HealthBody)
    call.check_body_id(body.deployment_id, "deployment")
    if not (healthy := dict.fromkeys(body.healthy, True) | dict.fromkeys(body.unhealthy, False)):
        raise ApiError(400, "Name some HealthyAllocationIDs or UnhealthyAllocationIDs")
    return await _change(call, SetAllocHealth(call.path["deployment"], healthy))


@routes.put("/v1/deployment/fail/{deployment}", needs="fail-deployment")
async def fail(call: Call) -> object:
    return await _change(call, FailDeployment(call.path["deployment"]))


async def _change(call: Call, command: Command) -> Json:
    outcome = await call.submit(command)
    reverted_to = _reverted_to(call.server.store, outcome)
    return written(outcome) | {"DeploymentModifyIndex": outcome.index, "RevertedJobVersion": reverted_to}


def _reverted_to(store: Store, outcome: Outcome) -> int | None:
    """If the entry made a job version, it copied the newest stable one before it."""
    if (made := store.versions.get(outcome.index)) is None:
        return None
    earlier = (version for version in store.history(made.job.id) if version.index < made.index)
    return next((version.version for version in earlier if version.stable), None)
