"""Registering, stopping, scaling and reverting jobs."""

import logging
from typing import Annotated, Any

import msgspec

from fsm.commands import EvaluateJob, MarkStable, RevertJob, ScaleJob, StopJob
from fsm.records.cluster import Outcome
from rpc.api.call import Call, Routes, written
from rpc.api.job_input import JobBody, read_registration
from rpc.api.job_reads import current_version
from rpc.auth.grants import capability, to_mount_volumes
from rpc.http.bodies import Body, Index, Name
from rpc.http.errors import ApiError
from rpc.server.turns import in_turns
from rpc.views.common import Json
from scheduler.job_changes import decide_revert, decide_scale, warnings_after_change

log = logging.getLogger(__name__)
routes = Routes()

# Nomad's CLI says this with every request. Nobody wrote it, so nobody is warned of its fate.
_STOCK_MESSAGE = "submitted using the Nomad CLI"
_UNUSED_FIELDS: Json = {
    "KnownLeader": False,
    "LastContact": 0,
    "NextToken": "",
    "VolumeEvalID": "",
    "VolumeEvalIndex": 0,
}


class ScaleTarget(Body, frozen=True):
    group: Name = ""


class ScaleBody(Body, frozen=True):
    count: Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)] | None = None
    target: ScaleTarget = ScaleTarget()
    job_modify_index: Index = 0
    message: str = ""
    error: bool = False
    meta: dict[str, Any] | None = None


class RevertBody(Body, frozen=True):
    job_version: Index
    job_id: str = ""
    enforce_prior_version: Index | None = None


class StableBody(Body, frozen=True):
    job_version: Index
    job_id: str = ""
    stable: bool = False


class EvalOptions(Body, frozen=True):
    force_reschedule: bool = False


class EvaluateBody(Body, frozen=True):
    job_id: str = ""
    eval_options: EvalOptions = EvalOptions()


@routes.put("/v1/jobs", needs="register-job")
@routes.put("/v1/job/{job+}", needs="register-job")
async def register(call: Call) -> object:
    command, warnings = await read_registration(call, await call.body(JobBody))
    outcome = await call.submit(command)
    return _reply(outcome, *warnings, *await _warnings_after_change(call, command.job.id))


@routes.delete("/v1/job/{job+}", needs="deregister-job")
async def stop(call: Call) -> object:
    if call.flag("purge"):
        call.require(capability("purge-job"))
    at_once = call.flag("no_shutdown_delay")
    return _reply(await call.submit(StopJob(call.path["job"], call.flag("purge"), at_once, hurry=at_once)))


@routes.put("/v1/job/{job+}/scale", needs="scale-job")
async def scale(call: Call) -> object:
    body = await call.body(ScaleBody)
    if not body.target.group:
        raise ApiError(400, "missing task group name for scaling action")
    if body.error and body.count is not None:
        raise ApiError(400, "scaling action should not contain count if error is true")
    if body.count is None:
        store = await call.read()
        unchanged = Outcome(store.index, version_index=current_version(call, store).index)
        return _reply(unchanged, "Without a Count nothing is scaled", *_log_event(call, body))
    command = ScaleJob(call.path["job"], body.target.group, body.count, body.job_modify_index or None)
    outcome = await call.submit(decide_scale(await call.read(), command))
    return _reply(outcome, *_log_event(call, body), *await _warnings_after_change(call, command.job_id))


async def _warnings_after_change(call: Call, job_id: str) -> tuple[str, ...]:
    return await in_turns(warnings_after_change(call.server.store, job_id, call.server.now_ns()))


def _log_event(call: Call, body: ScaleBody) -> list[str]:
    """Gives the warning, if the request had something to say."""
    if body.message in ("", _STOCK_MESSAGE) and not body.meta and not body.error:
        return []
    event = f"count {body.count}, error {body.error}, message {body.message!r}, meta {body.meta!r}"
    log.info("scaling of job %r, group %r: %.1000s", call.path["job"], body.target.group, event)
    return ["moorage keeps no scaling events: Message, Meta and Error went only to this server's log"]


@routes.put("/v1/job/{job+}/revert", needs="revert-job")
async def revert(call: Call) -> object:
    body = await call.body(RevertBody)
    store = await call.read()
    for version in store.history(call.path["job"]):
        if version.version == body.job_version:
            call.require(*to_mount_volumes(version.job))
    call.check_body_id(body.job_id, "job")
    command = RevertJob(call.path["job"], body.job_version, body.enforce_prior_version)
    return _reply(await call.submit(decide_revert(store, command)))


@routes.put("/v1/job/{job+}/stable", needs="stable-job")
async def mark_stable(call: Call) -> object:
    body = await call.body(StableBody)
    call.check_body_id(body.job_id, "job")
    return written(await call.submit(MarkStable(call.path["job"], body.job_version, body.stable)))


@routes.put("/v1/job/{job+}/evaluate", needs="evaluate-job")
async def evaluate(call: Call) -> object:
    body = await call.body(EvaluateBody)
    call.check_body_id(body.job_id, "job")
    return _reply(await call.submit(EvaluateJob(call.path["job"], body.eval_options.force_reschedule)))


def _reply(outcome: Outcome, *warnings: str) -> Json:
    return written(outcome, *warnings) | {"JobModifyIndex": outcome.version_index} | _UNUSED_FIELDS
