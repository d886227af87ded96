"""Policies and tokens. A secret is in one reply only: the one that makes it."""

import contextlib
import re
from functools import partial
from itertools import pairwise
from typing import Annotated

import msgspec
from msgspec.structs import replace

from fsm.commands import BootstrapAcl, CreateToken, DeletePolicy, DeleteToken, PutPolicy, UpdateToken
from fsm.records.acl import Policy, Token, Workload
from fsm.store import Store
from jobspec.errors import SpecError, quote
from rpc.api.access import find_token, grants_of, policies_of
from rpc.api.call import Call, Routes
from rpc.api.expiry import Expiring, expiry_ns
from rpc.api.job_input import off_the_loop
from rpc.auth.grants import capability
from rpc.auth.policy import MAX_POLICY_CHARACTERS, parse_rules
from rpc.auth.secrets import hashed, is_uuid, new_secret, presented
from rpc.http.bodies import PUBLIC_BODY_BYTES, Body, Name
from rpc.http.errors import ApiError, denied, found
from rpc.http.lists import send_page, with_prefix
from rpc.link.tunnel import tunnelled_from
from rpc.views.acl import policy_stub, policy_view, token_stub, token_view

routes = Routes()

BOOTSTRAP_RESET_FILE = "acl-bootstrap-reset"
_MAX_HASHES = 256
_POLICY_NAME = re.compile(r"[A-Za-z0-9-]{1,128}")
_ACLS_DISABLED = Token("acls-disabled", "", "ACLs disabled token")
Label = Annotated[str, msgspec.Meta(max_length=256)]


class BootstrapBody(Body, frozen=True):
    most_bytes = PUBLIC_BODY_BYTES

    bootstrap_secret: Name = ""


class WorkloadBody(Body, frozen=True):
    namespace: Name = ""
    job_id: Name = ""
    group: Name = ""
    task: Name = ""

    def workload(self) -> Workload | None:
        names = (self.namespace, self.job_id, self.group, self.task)
        if any(inner and not outer for outer, inner in pairwise(names)):
            raise ApiError(400, "A policy's task needs a group, its group a job, and its job a namespace")
        return Workload(*names) if self.namespace else None


class PolicyBody(Body, frozen=True):
    name: Name = ""
    description: Label = ""
    rules: Annotated[str, msgspec.Meta(max_length=MAX_POLICY_CHARACTERS)] = ""
    job_acl: WorkloadBody = WorkloadBody()


class RoleLink(Body, frozen=True):
    id: Name = ""
    name: Name = ""


class TokenBody(Expiring, frozen=True):
    accessor_id: Name = ""
    secret_id: Name = ""
    name: Label = ""
    type: Name = ""
    policies: Annotated[tuple[Label, ...], msgspec.Meta(max_length=128)] = ()
    roles: Annotated[tuple[RoleLink, ...], msgspec.Meta(max_length=128)] = ()
    global_: bool = False


@routes.put("/v1/acl/bootstrap", needs="none")
async def bootstrap(call: Call) -> object:
    need_acls(call)
    # Or a stolen node could take a cluster that is still waiting for its owner.
    if tunnelled_from(call.request):
        raise denied("bootstrap at a server's own port, not through a node")
    secret, accessor_id = (await call.body(BootstrapBody)).bootstrap_secret or new_secret(), new_secret()
    if not is_uuid(secret):
        raise ApiError(400, "invalid acl token: a bootstrap secret must be a UUID in lower case")
    command = BootstrapAcl(accessor_id, hashed(secret), _reset_index(call))
    await call.server.catch_up()
    # Anybody may ask, so a refusal must not cost an entry in the log.
    if (history := call.server.store.acl_history.get("")) and history.bootstrap_index not in (
        0,
        command.reset_index,
    ):
        raise ApiError(400, f"ACL bootstrap already done (reset index: {history.bootstrap_index})")
    index = (await call.submit(command)).index
    made = Token(accessor_id, "", management=True, create_index=index, modify_index=index)
    return token_view(call.server.store.roles, call.server.store.tokens.get(accessor_id, made), secret)


@routes.get("/v1/acl/policies", needs="filtered")
@routes.get("/v1/acl/policy/self", needs="filtered")
async def list_policies(call: Call) -> object:
    store = await read_acls(call)
    everything = call.grants.management and call.request.path.endswith("policies")
    own = policies_of(store, own_token(call, store))
    rows = [policy for policy in with_prefix(call, store.policies) if everything or policy.name in own]
    return await send_page(call, rows, lambda policy: policy.name, policy_stub)


@routes.get("/v1/acl/policy/{name}", needs="filtered")
async def read_policy(call: Call) -> object:
    store, name = await read_acls(call), call.path["name"]
    if name not in policies_of(store, own_token(call, store)):
        call.require(capability("management"))
    policy = found(store.policies, name, "ACL policy")
    return policy_view(policy)


@routes.put("/v1/acl/policy/{name}", needs="management")
async def write_policy(call: Call) -> object:
    need_acls(call)
    body = await call.body(PolicyBody)
    if body.name != call.path["name"]:
        raise ApiError(400, "ACL policy name does not match request path")
    if not _POLICY_NAME.fullmatch(body.name) or body.name == "self":
        raise ApiError(
            400, f'invalid name {quote(body.name)}: use letters, digits and dashes, but not "self"'
        )
    workload = body.job_acl.workload()
    try:
        rules = await off_the_loop(partial(parse_rules, body.rules))
    except SpecError as error:
        raise ApiError(400, f"failed to parse rules: {error}") from None
    await call.submit(PutPolicy(Policy(body.name, body.rules, rules, body.description, job=workload)))
    return call.empty()


@routes.delete("/v1/acl/policy/{name}", needs="management")
async def delete_policy(call: Call) -> object:
    need_acls(call)
    await call.submit(DeletePolicy(call.path["name"]))
    return call.empty()


@routes.get("/v1/acl/tokens", needs="management")
async def list_tokens(call: Call) -> object:
    tokens = with_prefix(call, (await read_acls(call)).tokens)
    rows = [token for token in tokens if token.is_global or not call.flag("global")]
    return await send_page(
        call, rows, lambda token: f"{token.create_index:020d}", partial(token_stub, call.server.store.roles)
    )


@routes.get("/v1/acl/token/self", needs="filtered")
async def read_own_token(call: Call) -> object:
    if not call.server.config.acl.enabled:
        return token_view(call.server.store.roles, _ACLS_DISABLED)
    return token_view(
        call.server.store.roles, own_token(call, await read_acls(call)), presented(call.request.headers)
    )


@routes.get("/v1/acl/token/{accessor}", needs="filtered")
async def read_token(call: Call) -> object:
    store, accessor_id = await read_acls(call), call.path["accessor"]
    is_own = accessor_id == own_token(call, store).accessor_id
    if not is_own:
        call.require(capability("management"))
    return token_view(
        call.server.store.roles,
        found(store.tokens, accessor_id, "ACL token"),
        presented(call.request.headers) * is_own,
    )


@routes.put("/v1/acl/token", needs="management")
async def create_token(call: Call) -> object:
    body = await _token_body(call)
    if body.accessor_id:
        return await _update(call, body, body.accessor_id)
    if body.secret_id:
        raise ApiError(400, "A token's secret cannot be chosen")
    acl, secret, now_ns = call.server.config.acl, new_secret(), call.server.now_ns()
    expires_ns = expiry_ns(body, now_ns, acl.token_min_expiration_ttl_ns, acl.token_max_expiration_ttl_ns)
    management = body.type == "management"
    token = Token(
        new_secret(), hashed(secret), body.name, management, body.policies, body.global_, now_ns, expires_ns
    )
    await call.submit(CreateToken(replace(token, roles=_role_ids(call, body))))
    return token_view(call.server.store.roles, call.server.store.tokens.get(token.accessor_id, token), secret)


@routes.put("/v1/acl/token/{accessor}", needs="management")
async def update_token(call: Call) -> object:
    body = await _token_body(call)
    call.check_body_id(body.accessor_id, "accessor")
    return await _update(call, body, call.path["accessor"])


@routes.delete("/v1/acl/token/{accessor}", needs="management")
async def delete_token(call: Call) -> object:
    need_acls(call)
    await call.submit(DeleteToken(call.path["accessor"]))
    return call.empty()


@routes.get("/v1/acl/grants", needs="none")
async def read_grants(call: Call) -> object:
    """What a node asks about the tokens that it has been shown. Only they lead to their hashes."""
    hashes = call.request.query.getall("hash", [])
    if not tunnelled_from(call.request) or len(hashes) > _MAX_HASHES:
        raise ApiError(404, "moorage has no such route")
    store = await read_acls(call)
    tokens = {each: find_token(store, each) for each in hashes}
    return msgspec.to_builtins({each: grants_of(store, token) for each, token in tokens.items() if token})


def need_acls(call: Call) -> None:
    if not call.server.config.acl.enabled:
        raise ApiError(400, "ACL support disabled")


async def read_acls(call: Call) -> Store:
    need_acls(call)
    return await call.read(("acl", ""))


def own_token(call: Call, store: Store) -> Token:
    return find_token(store, hashed(presented(call.request.headers))) or _ACLS_DISABLED


async def _token_body(call: Call) -> TokenBody:
    need_acls(call)
    body = await call.body(TokenBody)
    if body.type not in ("client", "management"):
        raise ApiError(400, "token type must be client or management")
    if body.type == "client" and not (body.policies or body.roles):
        raise ApiError(400, "client token missing policies or roles")
    if body.type == "management" and (body.policies or body.roles):
        raise ApiError(400, "management token cannot be associated with policies or roles")
    return body


async def _update(call: Call, body: TokenBody, accessor_id: str) -> object:
    old = found(call.server.store.tokens, accessor_id, "ACL token")
    if not body.keeps(old.create_ns, old.expires_ns):
        raise ApiError(400, "cannot update expiration TTL or time")
    await call.submit(
        UpdateToken(accessor_id, body.name, body.type == "management", body.policies, _role_ids(call, body))
    )
    return token_view(call.server.store.roles, call.server.store.tokens.get(accessor_id, old))


def _role_ids(call: Call, body: TokenBody) -> tuple[str, ...]:
    store, ids = call.server.store, []
    for link in body.roles:
        if (role_id := link.id or next(iter(store.roles_by_name[link.name]), "")) not in store.roles:
            raise ApiError(400, f"cannot find role {quote(link.id or link.name)}")
        ids.append(role_id)
    return tuple(dict.fromkeys(ids))


def _reset_index(call: Call) -> int:
    """As in Nomad: whoever can write to a server's data folder may bootstrap once more."""
    with contextlib.suppress(OSError, ValueError):
        return int(call.server.world.disk.read(BOOTSTRAP_RESET_FILE, size=18))
    return 0
