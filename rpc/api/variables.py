"""Variables: small sets of secret items, each under a path."""

import re

from aiohttp import web

from fsm.commands import DeleteVariable, PutDataKey, PutVariable
from fsm.records.cluster import Refusal
from fsm.records.scopes import key_for, name_of, namespace_of
from fsm.records.variable import Variable
from jobspec.errors import quote
from rpc.api.call import Call, Routes
from rpc.auth.grants import Need
from rpc.http.bodies import Body, Name
from rpc.http.errors import UNSUPPORTED, ApiError
from rpc.http.lists import named, send_page
from rpc.server.keyring import KeyringError
from rpc.views.common import Json

routes = Routes()

MAX_VARIABLE_BYTES = 64 * 1024
_PATH = re.compile(r"[A-Za-z0-9_~/-]{1,128}")
_OPEN_BELOW_NOMAD = re.compile(r"nomad/((jobs|kv)(/.*)?|job-templates/[^/]+)")
_CONFLICT = 409


class VariableBody(Body, frozen=True):
    namespace: Name = ""
    items: dict[str, str] = {}
    lock: object = None


@routes.get("/v1/vars", needs="filtered")
async def list_variables(call: Call) -> object:
    store = await call.read(("variables", ""))
    rows = [
        row for row in named(call, store.variables, "filtered") if call.grants.on_variable(row.path, "list")
    ]
    return await send_page(call, rows, lambda variable: variable.path, _stub)


@routes.get("/v1/var/{path+}", needs="filtered")
async def read_variable(call: Call) -> object:
    _require(call, "read")
    store = await call.read(("variables", call.path["path"]))
    if (variable := store.variables.get(call.path["path"])) is None:
        raise ApiError(404, "variable not found")
    return _opened(call, variable)


@routes.put("/v1/var/{path+}", needs="filtered")
async def write_variable(call: Call) -> object:
    body, check_index = await call.body(VariableBody), _check_index(call)
    if body.namespace and not call.text("namespace"):
        call.path = {"path": key_for(body.namespace, name_of(call.path["path"]))}
    _require(call, "write")
    path = call.path["path"]
    if body.lock or any(name.startswith("lock-") for name in call.request.query):
        raise ApiError(UNSUPPORTED, "moorage does not support locks on variables")
    _check(name_of(path), body)
    if body.namespace not in ("", namespace_of(path)):
        raise ApiError(
            400, f"The variable names the namespace {quote(body.namespace)}, and the request another"
        )
    sealed = await _seal(call, path, body.items)
    if not (index := await _submit(call, PutVariable(sealed, check_index))):
        return _conflict(call, path)
    stored = call.server.store.variables.get(path, sealed)
    return _stub(stored) | {"ModifyIndex": index, "Items": body.items}


@routes.delete("/v1/var/{path+}", needs="filtered")
async def delete_variable(call: Call) -> object:
    _require(call, "destroy")
    if not await _submit(call, DeleteVariable(call.path["path"], _check_index(call))):
        return _conflict(call, call.path["path"])
    return web.Response(status=204, headers=call.headers)


def _require(call: Call, action: str) -> None:
    path = call.path["path"]
    call.require(
        Need(
            f"{action} on the variable {quote(name_of(path))}",
            lambda grants, _: grants.on_variable(path, action),
        )
    )


def _check(path: str, body: VariableBody) -> None:
    if not _PATH.fullmatch(path):
        raise ApiError(400, "Invalid path: use 1 to 128 letters, digits and the signs - _ ~ /")
    if path.partition("/")[0] == "nomad" and not _OPEN_BELOW_NOMAD.fullmatch(path):
        raise ApiError(
            400,
            'Invalid path: below "nomad", only jobs, kv and job-templates/NAME are open',
        )
    if not body.items:
        raise ApiError(400, "A variable needs at least one item")
    if (
        sum(len(name.encode()) + len(value.encode()) for name, value in body.items.items())
        > MAX_VARIABLE_BYTES
    ):
        raise ApiError(400, f"A variable's items are limited to {MAX_VARIABLE_BYTES // 1024} KiB in all")


def _check_index(call: Call) -> int | None:
    return call.number("cas") if call.text("cas") else None


async def _seal(call: Call, path: str, items: dict[str, str]) -> Variable:
    keyring = call.server.keys.keyring
    await call.server.catch_up()
    call.require_namespace(path)
    try:
        key = keyring.sealing_key(call.server.store)
        if key.id not in call.server.store.data_keys:
            await call.server.keys.ensure_key()
            key = keyring.rewrapped(key)
            await call.submit(PutDataKey(key))
        return keyring.seal(key, path, items)
    except KeyringError as error:
        raise ApiError(500, str(error)) from None


async def _submit(call: Call, command: PutVariable | DeleteVariable) -> int:
    """The index of the change, or 0 if check-and-set turned it down."""
    outcome = await call.propose(command)
    call.headers["X-Nomad-Index"] = str(outcome.index)
    if outcome.refusal not in (None, Refusal.CONFLICT):
        raise ApiError(500 if outcome.refusal is Refusal.INTERNAL else 400, outcome.message)
    return 0 if outcome.refusal else outcome.index


def _conflict(call: Call, path: str) -> web.Response:
    current = call.server.store.variables.get(path)
    if current and not call.grants.on_variable(path, "read"):
        return call.json(_stub(current), _CONFLICT)
    return call.json(_opened(call, current) if current else _stub(Variable(path, "", b"")), _CONFLICT)


def _opened(call: Call, variable: Variable) -> Json:
    try:
        return _stub(variable) | {"Items": call.server.keys.keyring.open(call.server.store, variable)}
    except KeyringError as error:
        raise ApiError(500, str(error)) from None


def _stub(variable: Variable) -> Json:
    return {
        "Namespace": namespace_of(variable.path),
        "Path": name_of(variable.path),
        "CreateIndex": variable.create_index,
        "CreateTime": variable.create_ns,
        "ModifyIndex": variable.modify_index,
        "ModifyTime": variable.modify_ns,
    }
