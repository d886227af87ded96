"""Join tokens, and the identities that nodes take with them."""

from typing import Annotated

import msgspec
from msgspec.structs import replace

from fsm.commands import CreateJoinToken, DeleteJoinToken, FixClaims, PurgeNode, RevokeNode
from fsm.records.acl import ANY_SITE, Claims, JoinToken, VariableAccess
from fsm.records.base import HOUR, SECOND
from fsm.records.node import NodeStatus
from fsm.records.scopes import name_of
from fsm.records.variable import readable_paths, site_of
from fsm.store import Store
from rpc.api.call import Call, Routes, written
from rpc.api.expiry import Expiring, expiry_ns
from rpc.api.sites import check_site_name
from rpc.auth.secrets import hashed, new_secret
from rpc.auth.workloads import Reader
from rpc.http.bodies import Body, Name
from rpc.http.errors import ApiError, found
from rpc.http.lists import send_page, with_prefix
from rpc.views.acl import identity_view, join_token_view

routes = Routes()

DEFAULT_JOIN_TTL_NS = 24 * HOUR
_REPLACEMENT_TTL_NS = 7 * 24 * HOUR
_MAX_META_BYTES = 2048
MAX_JOIN_TTL_NS = 366 * 24 * HOUR


class JoinTokenBody(Expiring, frozen=True):
    name: Name = ""
    # "*" leaves it to the node's first report.
    node_pool: Name = ""
    datacenter: Name = ""
    site: Name = ""
    meta: dict[Name, Name] = {}
    max_uses: Annotated[int, msgspec.Meta(ge=1, le=100_000)] | None = None


class ClaimsBody(Body, frozen=True):
    name: Name = ""
    node_pool: Name = ""
    datacenter: Name = ""
    # "" takes it out of its site.
    site: Name | None = None


@routes.put("/v1/acl/join-token", needs="management")
async def create_join_token(call: Call) -> object:
    body, secret, now_ns = await call.body(JoinTokenBody), new_secret(), call.server.now_ns()
    if len(msgspec.msgpack.encode(body.meta)) > _MAX_META_BYTES:
        raise ApiError(400, f"A join token's meta is limited to {_MAX_META_BYTES} bytes")
    if body.site not in ("", ANY_SITE):
        check_site_name(body.site)
    expires_ns = expiry_ns(body, now_ns, SECOND, MAX_JOIN_TTL_NS) or now_ns + DEFAULT_JOIN_TTL_NS
    token = JoinToken(new_secret(), hashed(secret), expires_ns, body.name, now_ns)
    asks_for_limits = body.node_pool or body.datacenter or body.site or body.meta or body.max_uses
    if asks_for_limits or (await call.read()).cluster.level > 1:
        fixed = (body.node_pool or "default", body.datacenter or call.server.config.datacenter)
        pool, datacenter = ("" if each == "*" else each for each in fixed)
        token = replace(
            token, claims=Claims("", pool, datacenter, body.meta, body.site), max_uses=body.max_uses or 1
        )
    await call.submit(CreateJoinToken(token))
    return join_token_view(token) | {"SecretID": secret}


@routes.get("/v1/acl/join-tokens", needs="management")
async def list_join_tokens(call: Call) -> object:
    tokens = with_prefix(call, (await call.read(("join_tokens", ""))).join_tokens)
    return await send_page(call, tokens, lambda token: token.accessor_id, join_token_view)


@routes.delete("/v1/acl/join-token/{accessor}", needs="management")
async def delete_join_token(call: Call) -> object:
    await call.submit(DeleteJoinToken(call.path["accessor"]))
    return call.empty()


@routes.get("/v1/acl/nodes", needs="management")
async def list_identities(call: Call) -> object:
    identities = with_prefix(call, (await call.read(("identities", ""))).identities)
    return await send_page(call, identities, lambda identity: identity.node_id, identity_view)


@routes.put("/v1/node/{node}/revoke", needs="management")
async def revoke(call: Call) -> object:
    reply = written(await call.submit(RevokeNode(call.path["node"])))
    return reply | {"Variables": _variables_held(call.server.store, call.path["node"])}


@routes.put("/v1/node/{node}/claims", needs="management")
async def change_claims(call: Call) -> object:
    body, store = await call.body(ClaimsBody), await call.read()
    identity = found(store.identities, call.path["node"], "node identity")
    asked = {"name": body.name, "pool": body.node_pool, "datacenter": body.datacenter}
    claims = replace(identity.claims or Claims(), **{key: value for key, value in asked.items() if value})
    if body.site is not None:
        claims = replace(claims, site=body.site and check_site_name(body.site))
    return written(await call.submit(FixClaims(identity.node_id, claims)))


@routes.put("/v1/node/{node}/replace", needs="management")
async def replace_node(call: Call) -> object:
    """Each step may be repeated, so a request that is cut short can simply be sent again."""
    store, node_id = await call.read(), call.path["node"]
    node, identity = store.nodes.get(node_id), store.identities.get(node_id)
    if not (node or identity):
        raise ApiError(404, "node not found")
    if node and node.status is NodeStatus.READY:
        raise ApiError(400, f'Node "{node.info.name}" is still heard from: turn it off first')
    if node:
        await call.submit(PurgeNode(node_id, is_dead=True))
    if identity is None:
        return {"Index": call.server.store.index}
    await call.submit(RevokeNode(node_id, keeps_join_token=not identity.revoked_ns))
    secret, now_ns, claims = new_secret(), call.server.now_ns(), identity.claims or Claims(identity.name)
    name = f"replacement for {identity.name}"
    token = JoinToken(new_secret(), hashed(secret), now_ns + _REPLACEMENT_TTL_NS, name, now_ns, claims, 1)
    return written(await call.submit(CreateJoinToken(token))) | {"JoinToken": secret}


def _variables_held(store: Store, node_id: str) -> list[str]:
    """Its site's, and those that any group known to have run there may read. Stories outlast allocations."""
    slots = {alloc.slot for alloc in store.allocs_by_node[node_id].values()}
    slots.update(story.slot for story in store.stories.values() if story.node_id == node_id)
    shared = {path for slot in slots for path in readable_paths(slot.job_id, slot.group, "")}
    site = (store.identities[node_id].claims or Claims()).site
    access = VariableAccess(tuple(policy for policy in store.policies.values() if policy.job))
    tasks = {"", *(policy.job.task for policy in access.policies if policy.job)} if access.policies else ()
    readers = {Reader(slot.job_id, slot.group, task, site) for slot in slots for task in tasks}
    return sorted(
        path
        for path in store.variables
        if path in shared
        or f"{path.rpartition('/')[0]}/" in shared
        or (site and site_of(name_of(path)) == site)
        or any(reader.may_read(path, access) for reader in readers)
    )
