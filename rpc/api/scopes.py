"""The one region, namespaces and node pools."""

import re
from typing import Annotated

import msgspec

from fsm.commands import DeleteNamespace, DeleteNodePool, PutNamespace, PutNodePool
from fsm.records.scopes import DEFAULT, Scope
from fsm.store import Store
from jobspec.errors import quote
from rpc.api.call import Call, Routes
from rpc.api.unsupported import lacking
from rpc.auth.grants import Need
from rpc.http.bodies import Body, Name
from rpc.http.errors import ApiError, found
from rpc.http.lists import send_page, with_prefix
from rpc.views.scopes import namespace_view, pool_view

routes = Routes()

ALL_POOLS = "all"
_BUILT_IN_POOLS = {
    ALL_POOLS: Scope(ALL_POOLS, "Every node"),
    DEFAULT: Scope(DEFAULT, "Nodes that name no other pool"),
}
_NAMESPACE_NAME, _POOL_NAME = re.compile(r"[A-Za-z0-9-]{1,128}"), re.compile(r"[A-Za-z0-9_-]{1,128}")


class ScopeBody(Body, frozen=True):
    name: Name = ""
    description: Annotated[str, msgspec.Meta(max_length=256)] = ""
    meta: Annotated[dict[Name, Name], msgspec.Meta(max_length=256)] = {}
    quota: str = ""
    capabilities: dict[str, object] = {}
    node_pool_configuration: dict[str, object] = {}
    scheduler_configuration: dict[str, object] = {}

    def scope(self, call: Call, pattern: re.Pattern[str]) -> Scope:
        name = self.name or call.path.get("name", "")
        if call.path.get("name", name) != name:
            raise ApiError(400, "The name in the path is not the one in the body")
        if not pattern.fullmatch(name):
            raise ApiError(400, f"invalid name {quote(name)}: it must match {pattern.pattern}")
        limits = (self.capabilities, self.node_pool_configuration, self.scheduler_configuration)
        if self.quota or any(value for block in limits for value in block.values()):
            raise lacking("quotas, capabilities or scheduler settings on a namespace or a node pool")
        return Scope(name, self.description, self.meta)


def namespaces(store: Store) -> dict[str, Scope]:
    return {DEFAULT: Scope(DEFAULT, "Default shared namespace"), **store.namespaces}


def pools(store: Store) -> dict[str, Scope]:
    """One that a node names exists without being made."""
    named = {node.info.pool: Scope(node.info.pool) for node in store.nodes.values()}
    return named | _BUILT_IN_POOLS | store.node_pools


@routes.get("/v1/regions", needs="none")
async def list_regions(call: Call) -> object:
    return [call.server.config.region]


@routes.get("/v1/namespaces", needs="filtered")
async def list_namespaces(call: Call) -> object:
    known = with_prefix(call, namespaces(await call.read(("namespaces", ""))))
    rows = [each for each in known if call.grants.see_namespace(each.name)]
    return await send_page(call, rows, lambda each: each.name, namespace_view)


@routes.get("/v1/namespace/{name}", needs="filtered")
async def read_namespace(call: Call) -> object:
    name = call.path["name"]
    call.require(Need("a rule for the namespace", lambda grants, _: grants.see_namespace(name)))
    return namespace_view(found(namespaces(await call.read(("namespaces", name))), name, "Namespace"))


@routes.put("/v1/namespace", needs="management")
@routes.put("/v1/namespace/{name}", needs="management")
async def write_namespace(call: Call) -> object:
    await call.submit(PutNamespace((await call.body(ScopeBody)).scope(call, _NAMESPACE_NAME)))
    return call.empty()


@routes.delete("/v1/namespace/{name}", needs="management")
async def delete_namespace(call: Call) -> object:
    if call.path["name"] == DEFAULT:
        raise ApiError(400, "The default namespace cannot be deleted")
    await call.submit(DeleteNamespace(call.path["name"]))
    return call.empty()


@routes.get("/v1/node/pools", needs="filtered")
async def list_pools(call: Call) -> object:
    store = await call.read(("pools", ""))
    rows = [pool for pool in with_prefix(call, pools(store)) if call.grants.see_pool(pool.name)]
    return await send_page(call, rows, lambda pool: pool.name, pool_view)


@routes.get("/v1/node/pool/{name}", needs="filtered")
async def read_pool(call: Call) -> object:
    name = call.path["name"]
    call.require(Need("read in a node or node_pool rule", lambda grants, _: grants.see_pool(name)))
    return pool_view(found(pools(await call.read(("pools", ""))), name, "node pool"))


@routes.put("/v1/node/pools", needs="filtered")
@routes.put("/v1/node/pool/{name}", needs="filtered")
async def write_pool(call: Call) -> object:
    body = await call.body(ScopeBody)
    _may_change_pool(call, body.name or call.path.get("name", ""), "write")
    await call.submit(PutNodePool(body.scope(call, _POOL_NAME)))
    return call.empty()


@routes.delete("/v1/node/pool/{name}", needs="filtered")
async def delete_pool(call: Call) -> object:
    _may_change_pool(call, call.path["name"], "delete")
    await call.submit(DeleteNodePool(call.path["name"]))
    return call.empty()


def _may_change_pool(call: Call, name: str, action: str) -> None:
    call.require(
        Need(f"{action} on the node_pool {quote(name)}", lambda grants, _: grants.on_pool(name, action))
    )
    if name in _BUILT_IN_POOLS:
        raise ApiError(400, f"The node pool {quote(name)} is built in, and cannot be changed")
