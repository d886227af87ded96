"""Our own routes: what was decided about an allocation or a job, and what is being waited for."""

from fsm import words
from fsm.records.alloc import SlotKey
from fsm.store import Store
from rpc.api.call import Call, Routes
from rpc.api.places import nodes_of_site
from rpc.http.errors import ApiError, found
from rpc.server.turns import in_turns
from rpc.views.common import Json, job_fields
from scheduler.explain import MAX_LINES, Explanation, explain_alloc, explain_job

routes = Routes()

_MAX_NAMED_MATCHES = 5


@routes.get("/v1/allocation/{alloc}/explain", needs="read-job")
async def explain_allocation(call: Call) -> object:
    """Takes a prefix, because a collected allocation is in no list that could resolve one."""
    store = await call.read(("stories", ""))
    alloc_id = _resolve(call, store, call.path["alloc"])
    job_id = found(store.stories, alloc_id, "alloc").slot.job_id
    call.judge_by(lambda: job_id)
    call.require()
    view = _view(call, await in_turns(explain_alloc(store, alloc_id, call.server.now_ns())), "alloc")
    return {"AllocID": alloc_id, **job_fields(job_id), "Collected": alloc_id not in store.allocs} | view


@routes.get("/v1/job/{job+}/explain", needs="read-job")
async def explain_whole_job(call: Call) -> object:
    job_id = call.path["job"]
    store = await call.read(("job-stories", job_id))
    if site := call.text("site"):
        nodes_of_site(store, site)
    explanation = await in_turns(explain_job(store, job_id, call.server.now_ns(), site or None))
    return job_fields(job_id) | _view(call, explanation, "job")


def _resolve(call: Call, store: Store, prefix: str) -> str:
    if prefix in store.stories:
        return prefix
    stories = (story for story in store.stories.values() if story.alloc_id.startswith(prefix))
    matches = sorted(story.alloc_id for story in stories if call.may("read-job", story.slot.job_id))
    if len(matches) > 1:
        some = ", ".join(words.short(alloc_id) for alloc_id in matches[:_MAX_NAMED_MATCHES])
        raise ApiError(400, f'{len(matches)} allocations have the prefix "{prefix}", among them {some}')
    return matches[0] if matches else prefix


def _view(call: Call, explanation: Explanation | None, noun: str) -> Json:
    if explanation is None:
        raise ApiError(404, f"{noun} not found")
    limit = call.number("limit") or MAX_LINES
    return {
        "Summary": explanation.summary,
        "Decisions": [
            _slot(line.slot)
            | {
                "Time": line.time_ns,
                "AllocID": line.alloc_id,
                "NodeName": line.node_name,
                "Rule": line.rule,
                "Text": line.text,
            }
            for line in explanation.lines[-limit:]
        ],
        "Waits": [
            _slot(wait.key) | {"Text": wait.reason, "Until": wait.until_ns}
            for wait in explanation.waits[:limit]
        ],
        "WaitCount": len(explanation.waits),
    }


def _slot(key: SlotKey) -> Json:
    return {"Name": key.name, "TaskGroup": key.group, "Canary": key.canary, "Site": key.site}
