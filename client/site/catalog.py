"""The site's own part of the catalog. Siblings tell it to each other, whether or not servers are in reach.

Since no server has a say in it, a site's going dark or coming back cannot change it.
"""

import asyncio
import math
from collections.abc import Callable, Iterable

from client.allocs.local_alloc import LocalAlloc
from client.context import NodeContext
from client.site.frames import Instances
from client.site.mesh import Mesh
from client.wakeup import Wakeup
from fsm.records.observation import ServiceEntry
from rpc.link.protocol import ServiceInstance

# How long a sibling that is out of reach keeps its instances. Its agent may only be restarting.
GRACE_S = 4.0


class SiteCatalog:
    def __init__(self, node: NodeContext, mesh: Mesh, allocs: Callable[[], Iterable[LocalAlloc]]) -> None:
        self._node, self._mesh, self._allocs = node, mesh, allocs
        # By node id, this node's included.
        self._instances: dict[str, tuple[ServiceInstance, ...]] = {}
        # By sibling that is out of reach, or has yet to tell: since when.
        self._missing_s: dict[str, float] = {}
        self._changed = Wakeup()
        mesh.changed.listen(self._changed.notify)
        mesh.on(Instances, self._take)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_telling())
            while True:
                due_s = self._refresh()
                await self._changed.until_changed(self._inputs, None if due_s == math.inf else due_s)

    def _inputs(self) -> object:
        return dict(self._instances), list(self._mesh.roster), self._mesh.reachable()

    def _own(self) -> list[tuple[LocalAlloc, ServiceEntry]]:
        wanted = (local for local in self._allocs() if local.observed.services and local.alloc.stop is None)
        return [(local, entry) for local in wanted for entry in local.observed.services]

    async def _keep_telling(self) -> None:
        while True:
            info = self._node.info
            instances = tuple(
                ServiceInstance(
                    local.id, local.alloc.job_id, info.id, info.name, info.datacenter, entry, local.group.name
                )
                for local, entry in self._own()
            )
            self._mesh.publish(own := Instances(instances))
            self._take(info.id, own)
            await self._node.changed.until_changed(self._own)

    def _take(self, node_id: str, told: Instances) -> None:
        self._instances[node_id] = tuple(each for each in told.instances if each.node_id == node_id)
        self._changed.notify()

    def _refresh(self) -> float:
        """Returns how long it is until a sibling's grace ends."""
        mesh, own_id, now_s = self._mesh, self._node.info.id, self._node.world.clock.monotonic()
        # One that is purged and joins again must not bring back what it told before.
        self._instances = {
            id_: told for id_, told in self._instances.items() if id_ in (own_id, *mesh.roster)
        }
        self._missing_s = {
            node_id: max(self._missing_s.get(node_id, now_s), mesh.restarting_s(node_id))
            for node_id in mesh.roster
            if not (mesh.in_reach(node_id) and node_id in self._instances)
        }
        left_s = {node_id: since_s + GRACE_S - now_s for node_id, since_s in self._missing_s.items()}
        present = [own_id, *(node_id for node_id in mesh.roster if left_s.get(node_id, GRACE_S) > 0.001)]
        # A list that lacks a living sibling's part would restart its readers twice.
        if all(node_id in self._instances for node_id in present):
            self._node.template_data.take_site([each for id_ in present for each in self._instances[id_]])
        return min((each for each in left_s.values() if each > 0.001), default=math.inf)
