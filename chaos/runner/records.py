"""Writing, reading and deleting records: small named things, each of which must act as one register."""

import itertools
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec.structs import replace

from chaos.history.events import Answer, Request, Result
from chaos.history.rows import Json


class _Kind(NamedTuple):
    path: str
    # The field that holds the value.
    field: str
    # The rest of a body, from the record's name.
    rest: Callable[[str], Json] = lambda _: {}
    # Where the servers give it an id, by which it goes from then on: the field of that id.
    id_field: str = ""


_KINDS = {
    "var": _Kind("var", "Items.value"),
    "namespace": _Kind("namespace", "Description"),
    "pool": _Kind("node/pool", "Description"),
    "site": _Kind("site", "Meta.value"),
    "policy": _Kind(
        "acl/policy", "Description", lambda name: {"Name": name, "Rules": 'node { policy = "read" }'}
    ),
    "role": _Kind(
        "acl/role", "Description", lambda name: {"Name": name, "Policies": [{"Name": "base"}]}, "ID"
    ),
    "token": _Kind("acl/token", "Name", lambda _: {"Type": "client", "Policies": ["base"]}, "AccessorID"),
    "join-token": _Kind("acl/join-token", "Name", id_field="AccessorID"),
}


class Records:
    def __init__(self, ask: Callable[[Request], Awaitable[Answer]]) -> None:
        self._ask, self._values = ask, itertools.count(1)
        self._ids: dict[str, str] = {}

    async def put(self, key: str, *, if_new: bool = False) -> None:
        """Each time with a value of its own, so that a read names the write that it saw."""
        kind, name = _parts(key)
        value = f"v{next(self._values)}"
        request = Request(
            "put", key=key, value=value, method="PUT", body={**kind.rest(name), **_holding(kind, value)}
        )
        if not kind.id_field:
            await self._ask(replace(request, path=f"{kind.path}/{name}" + "?cas=0" * if_new))
        elif key in self._ids and kind is not _KINDS["join-token"]:
            id_ = self._ids[key]
            if (
                await self._ask(replace(request, key=id_, path=f"{kind.path}/{id_}"))
            ).result is Result.REFUSED:
                self._ids.pop(key, None)
        elif (answer := await self._ask(replace(request, path=kind.path, keeps=kind.id_field))).value:
            self._ids[key] = answer.value

    async def get(self, key: str) -> None:
        kind = _parts(key)[0]
        # No route reads one join token.
        if kind is not _KINDS["join-token"] and (request := self._about(key, "get", "GET")):
            await self._ask(replace(request, keeps=kind.field))

    async def delete(self, key: str) -> None:
        kind = _parts(key)[0]
        if request := self._about(key, "delete", "DELETE"):
            # A site outlasts its meta.
            await self._ask(
                replace(request, method="PUT", body=_holding(kind, None)) if kind.path == "site" else request
            )

    def _about(self, key: str, verb: str, method: str) -> Request | None:
        kind, name = _parts(key)
        if kind.id_field:
            key = name = self._ids.get(key, "")
        return Request(verb, key=key, method=method, path=f"{kind.path}/{name}") if name else None


def _parts(key: str) -> tuple[_Kind, str]:
    kind, _, name = key.partition("/")
    return _KINDS[kind], name


def _holding(kind: _Kind, value: str | None) -> Json:
    outer, _, inner = kind.field.partition(".")
    return {outer: {inner: value} if inner else value}
