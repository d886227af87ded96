"""Dispatching a parameterized job, and launching a periodic one out of turn."""

import base64
import binascii
from typing import Annotated

import msgspec

from fsm.commands import DispatchJob, LaunchPeriodic
from fsm.records.job import Parameterized
from fsm.records.scopes import name_of
from jobspec.errors import quote
from rpc.api.call import Call, Routes, written
from rpc.api.job_reads import current_version
from rpc.http.bodies import Body, Name
from rpc.http.errors import ApiError

routes = Routes()

MAX_PAYLOAD_BYTES = 16 * 1024


class DispatchBody(Body, frozen=True):
    job_id: str = ""
    payload: str = ""
    meta: Annotated[dict[str, str], msgspec.Meta(max_length=1024)] = {}
    id_prefix_template: Name = ""
    priority: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0


@routes.put("/v1/job/{job+}/dispatch", needs="dispatch-job")
async def dispatch(call: Call) -> object:
    body = await call.body(DispatchBody)
    call.check_body_id(body.job_id, "job")
    try:
        return await _dispatch(call, body, base64.b64decode(body.payload, validate=True))
    except binascii.Error:
        raise ApiError(400, "Payload must be in base64") from None


@routes.put("/v1/job/{job+}/dispatch/payload", needs="dispatch-job")
async def dispatch_payload(call: Call) -> object:
    return await _dispatch(call, DispatchBody(), await call.raw_body())


@routes.put("/v1/job/{job+}/periodic/force", needs="force-periodic-job")
async def force(call: Call) -> object:
    current = current_version(call, await call.read())
    if current.job.periodic is None or current.job.parameterized_job:
        raise ApiError(400, "can't force launch non-periodic job")
    return written(await call.submit(LaunchPeriodic(current.job.id, current.index)))


async def _dispatch(call: Call, body: DispatchBody, payload: bytes) -> object:
    current = current_version(call, await call.read())
    if (rules := current.job.parameterized_job) is None:
        raise ApiError(400, f"Specified job {quote(name_of(current.job.id))} is not a parameterized job")
    token = call.text("idempotency_token")
    if problem := _problem(rules, body, payload, token):
        raise ApiError(400, problem)
    encoded = base64.b64encode(payload).decode()
    command = DispatchJob(
        current.job.id, current.index, body.meta, encoded, token, body.id_prefix_template, body.priority
    )
    outcome = await call.submit(command)
    child = call.server.store.versions.get(outcome.version_index)
    if child is None:
        raise ApiError(504, "The job was dispatched, but this server cannot say yet under which id")
    return written(outcome) | {"DispatchedJobID": name_of(child.job.id), "JobCreateIndex": child.create_index}


def _problem(rules: Parameterized, body: DispatchBody, payload: bytes, token: str) -> str:
    if len(payload) > MAX_PAYLOAD_BYTES:
        return f"The payload has {len(payload)} bytes, and the limit is {MAX_PAYLOAD_BYTES}"
    if rules.payload == ("forbidden" if payload else "required"):
        return f"The job's payload is {rules.payload}, and {'one' if payload else 'none'} was given"
    if unknown := sorted(body.meta.keys() - {*rules.meta_required, *rules.meta_optional}):
        return f"The job does not allow these meta keys: {', '.join(map(quote, unknown[:10]))}"
    if missing := [key for key in rules.meta_required if key not in body.meta]:
        return f"The job requires these meta keys: {', '.join(map(quote, missing))}"
    if any("\0" in value for value in body.meta.values()):
        return "A meta value cannot hold NUL"
    if " " in body.id_prefix_template or not body.id_prefix_template.isprintable():
        return "An id prefix cannot hold spaces or control characters"
    return "An idempotency token may have 256 characters" if len(token) > 256 else ""
