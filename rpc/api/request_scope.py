"""Which namespace a request is judged in."""

from fsm.records.scopes import DEFAULT, EVERY, key_for
from rpc.api.call import Call
from rpc.http.routes import Route

# These read the job from their body, which may name its namespace.
_SUBMITTING = ("register-job", "plan-job", "parse-job")


def enter_namespace(call: Call, route: Route[Call]) -> None:
    """Turns the names in its path into keys. What has an id is judged in its own namespace."""
    asked = DEFAULT if call.namespace == EVERY else call.namespace
    path = call.path = dict(call.path)
    # The web UI names a job by its key.
    if "job" in path and asked != DEFAULT:
        path["job"] = key_for(asked, path["job"])
    for name in {"service", "path"} & path.keys():
        path[name] = key_for(asked, path[name])
    if (route.needs in _SUBMITTING or route.path == "/v1/validate/job") and not call.text("namespace"):
        call.judge_by(lambda: key_for(EVERY, ""))
    elif path.keys() & {"job", "alloc", "deployment", "eval", "service", "path"}:
        call.judge_by(lambda: _owner(call) or key_for(asked, ""))


def _owner(call: Call) -> str:
    """Looked up at each check, since a server that lags may not know the thing yet."""
    store, path = call.server.store, call.path
    if story := store.stories.get(path.get("alloc", "")):
        return story.slot.job_id
    row = (
        store.allocs.get(path.get("alloc", ""))
        or store.deployments.get(path.get("deployment", ""))
        or store.evals.get(path.get("eval", ""))
    )
    return row.job_id if row else path.get("job", "")
