"""Requests that are plain calls of the HTTP API, which either runner sends as they are."""

import uuid
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

import orjson
from msgspec.structs import replace

from chaos.history.events import Answer, Request, Result
from chaos.history.view import Json, VersionRow, View

_NOT_FOUND, _NOTHING_DONE = 404, 503


def job_path(job: str, rest: str = "", **query: str) -> str:
    namespace, _, name = job.rpartition(" ")
    query |= {"namespace": namespace} if namespace else {}
    return f"job/{quote(name, safe='')}{rest and '/'}{rest}{'?' * bool(query)}{urlencode(query)}"


def dispatch(job: str, token: str) -> Request:
    path = job_path(job, "dispatch", **({"idempotency_token": token} if token else {}))
    return Request("dispatch", job, key=token, method="PUT", path=path, body={}, keeps="DispatchedJobID")


def on_job(verb: str, job: str, rest: str, body: Json) -> Request:
    return Request(verb, job, method="PUT", path=job_path(job, rest), body=body)


def plan(job: str, json: Json) -> Request:
    return replace(on_job("plan", job, "plan", {"Job": json, "Diff": True}), keeps="JobModifyIndex")


def register_unless_changed(job: str, release: str, json: Json, index: int) -> Request:
    body = {"Job": json, "EnforceIndex": True, "JobModifyIndex": index}
    return replace(on_job("register", job, "", body), release=release)


def configure(*, spread: bool, preempt: bool) -> Request:
    others = {f"{kind}SchedulerEnabled": preempt for kind in ("Service", "Batch", "SysBatch")}
    body = {
        "SchedulerAlgorithm": "spread" if spread else "binpack",
        "PreemptionConfig": {"SystemSchedulerEnabled": True, **others},
    }
    return Request("configure", method="PUT", path="operator/scheduler/configuration", body=body)


def make_join_token() -> Request:
    return Request("make-join-token", method="PUT", path="acl/join-token", body={}, keeps="SecretID")


def join(machine: str, name: str, secret: str) -> Request:
    name = name or machine.removeprefix("machine/")
    return Request("join", key=machine, node=name, node_uuid=_id_of(machine), value=secret)


def revoke(machine: str) -> Request:
    return Request("revoke", key=machine, method="PUT", path=f"node/{_id_of(machine)}/revoke")


def _id_of(machine: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, machine))


def trials(job: str, json: Json) -> list[Request]:
    """Questions about what would happen, which change nothing."""
    is_batch = json.get("Type") == "batch"
    bodies: list[Json] = [
        {"Job": json, "PreserveCounts": True},
        {"Job": {**json, "Type": "service" if is_batch else "batch"}},
        {
            "Job": {
                **json,
                "ParameterizedJob": None if json.get("ParameterizedJob") else {"Payload": "optional"},
            }
        },
    ]
    return [
        *(on_job("inspect", job, "plan", body) for body in bodies),
        on_job("inspect", job, "rebalance", {"DryRun": True}),
    ]


def looks_at_job(view: View, job: str, pick: int) -> list[Request]:
    """What an operator reads who wonders why a job is as it is."""
    paths = [job_path(job, "explain"), job_path(job, "sites"), "ui/jobs"]
    paths += [f"ui/{page}?{urlencode({'id': job})}" for page in ("job", "rollout")]
    allocs = sorted((alloc for alloc in view.all_allocs if alloc.job == job), key=lambda a: -a.modify_index)
    if allocs:
        alloc = allocs[pick % len(allocs)]
        paths += [f"allocation/{alloc.id}/explain", f"ui/allocation?id={alloc.id}"]
        paths += [job_path(job, "explain", site=alloc.site)] * bool(alloc.site)
    return [Request("inspect", job, method="GET", path=path) for path in paths]


def looks_at_fleet(node: str, site: str) -> list[Request]:
    paths = ["ui/fleet", "ui/nodes", f"ui/node?id={node}", "metrics", "history"]
    paths += ["sites", f"site/{site}", "ui/sites", f"ui/site?id={site}"] if site else []
    return [Request("inspect", node=node, method="GET", path=path) for path in paths]


def mistakes(view: View, current: VersionRow, json: Json) -> list[Request]:
    """Requests that the servers must refuse, whatever has happened since this read."""
    job, group = current.job, next(iter(current.groups))
    deployment = found.id if (found := view.deployment_of(current)) else "absent"
    calls: list[tuple[str, Json]] = [
        (job_path(job, "scale"), {"Count": 1, "Target": {"Group": "absent"}}),
        (job_path(job, "scale"), {"Count": -1, "Target": {"Group": group}}),
        (job_path(job, "revert"), {"JobVersion": 9999}),
        (job_path(job, "revert"), {"JobVersion": 0, "EnforcePriorVersion": 9999}),
        (job_path(job, "stable"), {"JobVersion": 9999, "Stable": True}),
        (job_path(job), {"Job": json, "EnforceIndex": True, "JobModifyIndex": 1}),
        (job_path("absent"), {"Job": {**json, "ID": "absent"}, "EnforceIndex": True, "JobModifyIndex": 1}),
        (job_path(job, "rebalance"), {"Groups": ["absent"]}),
        (f"deployment/promote/{deployment}", {"Groups": ["absent"]}),
        (f"deployment/promote/{deployment}", {"Wave": "absent"}),
        (f"deployment/allocation-health/{deployment}", {"HealthyAllocationIDs": ["absent"]}),
        ("deployment/fail/absent", {}),
        ("allocation/absent/stop", {}),
        ("node/absent/revoke", {}),
        ("site/absent/release", {}),
        ("site/absent", {"Meta": dict.fromkeys(map(str, range(65)), "too many")}),
    ]
    if current.per_node:
        calls.append((job_path(job, "scale"), {"Count": 2, "Target": {"Group": group}}))
    return [Request("mistake", job, key=path, method="PUT", path=path, body=body) for path, body in calls]


def remove_server(name: str, address: str) -> Request:
    path = f"operator/raft/peer?{urlencode({'address': address})}"
    return Request("remove-server", key=name, method="DELETE", path=path)


def answer_to(request: Request, status: int, headers: Mapping[str, str], reply: bytes) -> Answer:
    index = int(headers.get("X-Nomad-Index", 0))
    if status == _NOT_FOUND and request.method == "GET":
        return Answer(Result.DONE)
    if status >= 300:
        certain = status < 500 or status == _NOTHING_DONE
        return Answer(Result.REFUSED if certain else Result.UNKNOWN, message=reply.decode(errors="replace"))
    value: Any = orjson.loads(reply) if request.keeps else ""
    for field in filter(None, request.keeps.split(".")):
        value = (value or {}).get(field)
    return Answer(Result.DONE, index, value=str(value or ""))
