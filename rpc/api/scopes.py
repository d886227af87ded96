"""The one region, the one namespace, and the node pools that nodes name."""

from fsm.store import Store
from rpc.api.call import Call, Routes
from rpc.auth.grants import Grants, Need
from rpc.http.errors import found
from rpc.http.lists import send_page, with_prefix
from rpc.views.common import NAMESPACE, Json

routes = Routes()

ALL_POOLS = "all"


def _scope(name: str, description: str) -> Json:
    return {"Name": name, "Description": description, "Meta": None, "CreateIndex": 1, "ModifyIndex": 1}


_NAMESPACES = {NAMESPACE: _scope(NAMESPACE, "The only namespace") | {"Quota": "", "Capabilities": None}}


def pools(store: Store) -> dict[str, Json]:
    named = {node.info.pool: "" for node in store.nodes.values()}
    described = named | {ALL_POOLS: "Every node", "default": "Nodes that name no other pool"}
    return {name: _scope(name, text) | {"SchedulerConfiguration": None} for name, text in described.items()}


@routes.get("/v1/regions", needs="none")
async def list_regions(call: Call) -> object:
    return [call.server.config.region]


@routes.get("/v1/namespaces", needs="filtered")
async def list_namespaces(call: Call) -> object:
    await call.read(("namespaces", ""))
    return with_prefix(call, _NAMESPACES) if call.grants.see_namespace() else []


@routes.get("/v1/namespace/{name}", needs="filtered")
async def read_namespace(call: Call) -> object:
    await call.read(("namespaces", ""))
    call.require(Need("a rule for the namespace", Grants.see_namespace))
    return found(_NAMESPACES, call.path["name"], "Namespace")


@routes.get("/v1/node/pools", needs="filtered")
async def list_pools(call: Call) -> object:
    store = await call.read(("nodes", ""))
    rows = [pool for pool in with_prefix(call, pools(store)) if call.grants.see_pool(pool["Name"])]
    return await send_page(call, rows, lambda pool: pool["Name"], lambda pool: pool)


@routes.get("/v1/node/pool/{pool}", needs="filtered")
async def read_pool(call: Call) -> object:
    call.require(Need("read in a node or node_pool rule", lambda grants: grants.see_pool(call.path["pool"])))
    return found(pools(await call.read(("nodes", ""))), call.path["pool"], "node pool")
