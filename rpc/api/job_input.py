"""Jobs as requests bring them: as text to parse, or as JSON to admit."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec

from fsm.commands import RegisterJob
from fsm.records.job import Job, Submission
from fsm.records.scopes import DEFAULT, EVERY, key_for, name_of, namespace_of
from jobspec.admit import admit, to_json
from jobspec.errors import SpecError, quote
from jobspec.parse import parse_job
from rpc.api.call import Call, Routes
from rpc.auth.grants import to_mount_volumes
from rpc.http.bodies import Body, Index, Name
from rpc.http.errors import ApiError
from rpc.http.exchange import MAX_BODY_BYTES

routes = Routes()

MAX_KEPT_SOURCE_CHARACTERS = 1_000_000
# Up to this size, admitting a job takes less time than handing it to a thread is worth.
_SMALL_BODY_BYTES = 32 * 1024
# One thread, so that however many big jobs arrive, the loop competes with just one for the interpreter.
_WORKER = ThreadPoolExecutor(1, thread_name_prefix="jobspec")

Result = TypeVar("Result")


class SubmissionBody(Body, frozen=True):
    source: str = ""
    format: Name = ""
    variables: str = ""
    variable_flags: Annotated[dict[str, str], msgspec.Meta(max_length=1024)] = {}

    @property
    def size(self) -> int:
        return (
            len(self.source) + len(self.variables) + sum(len(k + v) for k, v in self.variable_flags.items())
        )


class JobBody(Body, frozen=True):
    most_bytes = MAX_BODY_BYTES

    job: dict[str, Any] | None = None
    submission: SubmissionBody | None = None
    enforce_index: bool = False
    job_modify_index: Index = 0
    preserve_counts: bool = False
    preserve_resources: bool = False
    eval_priority: int = 0
    diff: bool = False


class ParseBody(Body, frozen=True):
    most_bytes = MAX_BODY_BYTES

    job_hcl: str = ""
    variables: str = ""
    canonicalize: bool = False


@routes.put("/v1/jobs/parse", needs="parse-job")
async def parse(call: Call) -> object:
    body = await call.body(ParseBody)
    if not body.job_hcl:
        raise ApiError(400, "Job spec is empty")
    try:
        return await off_the_loop(partial(_parse, body))
    except SpecError as error:
        raise ApiError(400, f"Failed to parse job: {error}") from None


@routes.put("/v1/validate/job", needs="read-job")
async def validate(call: Call) -> object:
    body = await call.body(JobBody)
    try:
        _, warnings = await _admit(call, body)
    except SpecError as error:
        verdict: dict[str, object] = {"Error": str(error), "ValidationErrors": error.problems, "Warnings": ""}
    else:
        verdict = {"Error": "", "ValidationErrors": None, "Warnings": "\n".join(warnings)}
    return verdict | {"DriverConfigValidated": True}


async def read_registration(call: Call, body: JobBody) -> tuple[RegisterJob, list[str]]:
    if body.preserve_resources:
        raise ApiError(400, "moorage does not support PreserveResources")
    try:
        job, warnings = await _admit(call, body)
    except SpecError as error:
        raise ApiError(400, str(error)) from None
    if name_of(call.path.get("job", job.id)) != name_of(job.id):
        raise ApiError(400, "Job ID does not match name")
    if (asked := call.text("namespace")) not in ("", EVERY, own := namespace_of(job.id)):
        job = msgspec.structs.replace(job, id=key_for(asked, name_of(job.id)))
        if own != DEFAULT:
            warnings.append(
                f"The job names the namespace {quote(own)}, but the request's {quote(asked)} decides"
            )
    call.judge_by(lambda: job.id)
    call.require(*to_mount_volumes(job))
    if namespace_of(job.id) != DEFAULT:
        await call.server.catch_up()
        call.require_namespace(job.id)
    if body.eval_priority:
        warnings.append("EvalPriority has no effect: an evaluation has its job's priority")
    submission, given = None, body.submission
    if given and given.size > MAX_KEPT_SOURCE_CHARACTERS:
        warnings.append(f"The job's source is not kept: it is over {MAX_KEPT_SOURCE_CHARACTERS} characters")
    elif given and given.source:
        submission = Submission(given.source, given.format, given.variables, given.variable_flags)
    check_index = body.job_modify_index if body.enforce_index else None
    stopped = check_index == 0 and (body.job or {}).get("Stop") is True
    return RegisterJob(job, submission, check_index, body.preserve_counts, stopped), warnings


async def off_the_loop(work: Callable[[], Result]) -> Result:
    waiting = [work]
    try:
        return await asyncio.get_running_loop().run_in_executor(_WORKER, lambda: waiting.pop()())
    finally:
        # A caller who hangs up leaves an item in the worker's queue, which must not keep the job alive.
        waiting.clear()


async def _admit(call: Call, body: JobBody) -> tuple[Job, list[str]]:
    if body.job is None:
        raise ApiError(400, "Job must be specified")
    small = len(await call.raw_body()) <= _SMALL_BODY_BYTES
    job, warnings = admit(body.job) if small else await off_the_loop(partial(admit, body.job))
    region = call.server.config.region
    if job.region not in ("global", region):
        raise SpecError(
            f"No path to region {quote(job.region)}: this cluster is the one region {quote(region)}"
        )
    return job, warnings


def _parse(body: ParseBody) -> dict[str, Any]:
    var_files = [("variables.hcl", body.variables.encode())] if body.variables else []
    fields = parse_job(body.job_hcl.encode(), "input.hcl", var_files=var_files)
    if not body.canonicalize:
        return fields
    try:
        return to_json(admit(fields)[0])
    except SpecError:
        # Parsing passes no judgement. A job that moorage would refuse has no defaults to fill in.
        return fields
