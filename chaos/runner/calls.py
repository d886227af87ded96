"""Requests that are plain calls of the HTTP API, which either runner sends as they are."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

import orjson

from chaos.history.events import Answer, Request, Result

_NOT_FOUND, _NOTHING_DONE = 404, 503


def job_path(job: str, rest: str = "", **query: str) -> str:
    namespace, _, name = job.rpartition(" ")
    query |= {"namespace": namespace} if namespace else {}
    return f"job/{quote(name, safe='')}{rest and '/'}{rest}{'?' * bool(query)}{urlencode(query)}"


def dispatch(job: str, token: str) -> Request:
    path = job_path(job, "dispatch", **({"idempotency_token": token} if token else {}))
    return Request("dispatch", job, key=token, method="PUT", path=path, body={}, keeps="DispatchedJobID")


def make_namespace(name: str) -> Request:
    return Request("make-namespace", key=name, method="PUT", path=f"namespace/{name}", body={})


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
