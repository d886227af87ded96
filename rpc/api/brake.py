"""The outage brake: what it holds, and releasing it."""

from fsm.commands import ReleaseBrake
from rpc.api.call import Call, Routes, written

routes = Routes()


@routes.get("/v1/operator/brake", needs="node:read")
async def read_brake(call: Call) -> object:
    nodes = (await call.read(("nodes", ""))).braked_nodes.values()
    return {
        "Engaged": bool(nodes),
        "HoldUntil": max((node.braked_until_ns for node in nodes), default=0),
        "Nodes": [
            {"ID": node.id, "Name": node.info.name} for node in sorted(nodes, key=lambda n: n.info.name)
        ],
    }


@routes.put("/v1/operator/brake/release", needs="operator:write")
async def release_brake(call: Call) -> object:
    store = await call.read()
    if not (count := len(store.braked_nodes)):
        return {"Index": store.index, "Released": 0}
    return written(await call.submit(ReleaseBrake(None, "an operator released it"))) | {"Released": count}
