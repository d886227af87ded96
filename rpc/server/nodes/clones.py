"""Two machines with copies of one data folder. The one on record keeps the identity."""

import logging

from fsm.commands import RecordEvent
from fsm.records.history import Event
from fsm.records.node import NodeInfo, NodeStatus
from fsm.store import Store
from rpc.link.protocol import Refused
from rpc.server.log import Log

_ADVICE = (
    "another machine has this node's identity, so this data folder is a copy. To join as a new node, "
    "stop this agent and its tasks, empty its data folder, and give it a name and a join token of its own. "
    "If the folder was moved here, wait until the other machine has gone silent and its leases have ended"
)
_MOST_REMEMBERED = 10_000

_log = logging.getLogger("moorage.server")


def is_clone(store: Store, info: NodeInfo) -> bool:
    node = store.nodes.get(info.id)
    if node is None or node.info.machine in ("", info.machine):
        return False
    leased = (alloc.lease_ns and alloc.possibly_running for alloc in store.allocs_by_node[info.id].values())
    return node.status is NodeStatus.READY or any(leased)


class Clones:
    def __init__(self, log: Log, term: int) -> None:
        self._log, self._term = log, term
        self._noticed: set[tuple[str, str]] = set()

    async def refuse(self, info: NodeInfo, address: str) -> Refused:
        if (info.id, address) not in self._noticed and len(self._noticed) < _MOST_REMEMBERED:
            self._noticed.add((info.id, address))
            name = self._log.store.nodes[info.id].info.name
            text = f"A machine at {address} has a copy of this node's data folder, and was turned away"
            _log.warning("node %s: %s", name, text)
            await self._log.write(
                RecordEvent(Event("clone", text, node_id=info.id, node_name=name)), self._term
            )
        return Refused(_ADVICE, clone=True)
