"""Requests that are plain calls of the HTTP API, which either runner sends as they are."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

import orjson
from msgspec.structs import replace

from chaos.history.events import Answer, Request, Result
from chaos.history.rows import Json
from chaos.history.view import NodeRow, View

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


def make_brief_token() -> Request:
    body = {"Type": "management", "ExpirationTTL": "1m"}
    return Request("make-token", deadline_s=60.0, method="PUT", path="acl/token", body=body, keeps="SecretID")


def use_token(secret: str) -> Request:
    return Request("use-token", value=secret, method="GET", path="nodes")


def revoke_node(node: NodeRow) -> Request:
    return Request(
        "revoke-node", node=node.id, node_uuid=node.uuid, method="PUT", path=f"node/{node.uuid}/revoke"
    )


def replace_node(node: NodeRow) -> Request:
    path = f"node/{node.uuid}/replace"
    return Request(
        "node-purge", node=node.id, node_uuid=node.uuid, method="PUT", path=path, keeps="JoinToken"
    )


def release_site(site: str) -> Request:
    return Request("site-release", key=site, method="PUT", path=f"site/{site}/release", body={})


def looks_at_job(view: View, job: str, pick: int) -> list[Request]:
    """What an operator reads who wonders why a job is as it is."""
    paths = [job_path(job, "explain"), job_path(job, "sites"), "ui/jobs"]
    paths += [f"ui/{page}?{urlencode({'id': job})}" for page in ("job", "rollout")]
    allocs = sorted((alloc for alloc in view.all_allocs if alloc.job == job), key=lambda a: -a.modify_index)
    paths += ["allocation/absent/explain", job_path("absent", "explain")] if pick % 4 == 3 else []
    if allocs:
        alloc = allocs[pick % len(allocs)]
        paths += [f"allocation/{alloc.id}/explain", f"ui/allocation?id={alloc.id}"]
        paths += [job_path(job, "explain", site=alloc.site)] * bool(alloc.site)
    return [Request("inspect", job, method="GET", path=path) for path in paths]


def looks_at_fleet(node: str, site: str) -> list[Request]:
    paths = ["ui/fleet", "ui/nodes", f"ui/node?id={node}", "metrics", "history"]
    paths += ["sites", f"site/{site}", "ui/sites", f"ui/site?id={site}"] if site else []
    return [Request("inspect", node=node, method="GET", path=path) for path in paths]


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
