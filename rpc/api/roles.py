"""ACL roles: named sets of policies that tokens can share."""

import re
from typing import Annotated

import msgspec

from fsm.commands import DeleteRole, PutRole
from fsm.records.acl import Role
from fsm.store import Store
from jobspec.errors import quote
from rpc.api.acl import Label, RoleLink, need_acls, own_token, read_acls
from rpc.api.call import Call, Routes
from rpc.auth.grants import capability
from rpc.auth.secrets import new_secret
from rpc.http.bodies import Body, Name
from rpc.http.errors import ApiError, found
from rpc.http.lists import send_page, with_prefix
from rpc.views.acl import role_view

routes = Routes()

_ROLE_NAME = re.compile(r"[A-Za-z0-9-]{1,128}")


class RoleBody(Body, frozen=True):
    id: Name = ""
    name: Name = ""
    description: Label = ""
    policies: Annotated[tuple[RoleLink, ...], msgspec.Meta(max_length=128)] = ()


@routes.get("/v1/acl/roles", needs="filtered")
async def list_roles(call: Call) -> object:
    store = await read_acls(call)
    own = own_token(call, store).roles
    rows = [role for role in with_prefix(call, store.roles) if call.grants.management or role.id in own]
    return await send_page(call, rows, lambda role: role.id, role_view)


@routes.get("/v1/acl/role/{role}", needs="filtered")
async def read_role(call: Call) -> object:
    return _read(call, await read_acls(call), call.path["role"])


@routes.get("/v1/acl/role/name/{name}", needs="filtered")
async def read_role_by_name(call: Call) -> object:
    store = await read_acls(call)
    return _read(call, store, next(iter(store.roles_by_name[call.path["name"]]), ""))


@routes.put("/v1/acl/role", needs="management")
@routes.put("/v1/acl/role/{role}", needs="management")
async def write_role(call: Call) -> object:
    need_acls(call)
    body, store = await call.body(RoleBody), call.server.store
    if "role" in call.path:
        call.check_body_id(body.id, "role")
    if role_id := call.path.get("role") or body.id:
        found(store.roles, role_id, "ACL role")
    if not _ROLE_NAME.fullmatch(body.name):
        raise ApiError(400, f"invalid name {quote(body.name)}: use letters, digits and dashes")
    if not (policies := tuple(dict.fromkeys(link.name for link in body.policies))):
        raise ApiError(400, "at least one policy should be specified")
    if missing := [name for name in policies if name not in store.policies]:
        raise ApiError(400, f"cannot find policy {quote(missing[0])}")
    await call.submit(PutRole(role := Role(role_id or new_secret(), body.name, policies, body.description)))
    return role_view(call.server.store.roles.get(role.id, role))


@routes.delete("/v1/acl/role/{role}", needs="management")
async def delete_role(call: Call) -> object:
    need_acls(call)
    await call.submit(DeleteRole(call.path["role"]))
    return call.empty()


def _read(call: Call, store: Store, role_id: str) -> object:
    if role_id not in own_token(call, store).roles:
        call.require(capability("management"))
    return role_view(found(store.roles, role_id, "ACL role"))
