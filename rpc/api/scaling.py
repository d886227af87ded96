"""Groups' `scaling` blocks, as an autoscaler reads them."""

from collections.abc import Iterator

from fsm.records.job import Group, JobVersion
from fsm.records.scopes import EVERY, key_for, name_of
from fsm.store import Store
from rpc.api.call import Call, Routes
from rpc.http.errors import ApiError
from rpc.http.lists import send_page
from rpc.views.jobs import scaling_policy_id, scaling_policy_view

routes = Routes()

_STUB = ("ID", "Enabled", "Type", "Target", "CreateIndex", "ModifyIndex")


def _scaled_groups(store: Store) -> Iterator[tuple[JobVersion, Group]]:
    for head in store.jobs.values():
        version = store.versions[head.current]
        if not version.stopped:
            yield from ((version, group) for group in version.job.task_groups if group.scaling)


@routes.get("/v1/scaling/policies", needs="list-scaling-policies")
async def list_policies(call: Call) -> object:
    rows = [
        scaling_policy_view(version, group)
        for version, group in _scaled_groups(await call.read(("jobs", "")))
        if call.covers(version.job.id, "list-scaling-policies")
        and call.text("job") in ("", name_of(version.job.id))
        and "horizontal".startswith(call.text("type"))
        and scaling_policy_id(version, group).startswith(call.text("prefix"))
    ]
    return await send_page(call, rows, lambda row: row["ID"], lambda row: {key: row[key] for key in _STUB})


@routes.get("/v1/scaling/policy/{policy}", needs="filtered")
async def read_policy(call: Call) -> object:
    call.require_on(key_for(EVERY, ""), "read-scaling-policy")
    for version, group in _scaled_groups(await call.read(("jobs", ""))):
        if scaling_policy_id(version, group) == call.path["policy"]:
            call.require_on(version.job.id, "read-scaling-policy")
            return scaling_policy_view(version, group)
    raise ApiError(404, "policy not found")
