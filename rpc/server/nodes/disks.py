"""The leader's part in carrying a sticky disk: it checks who asks, and passes the bytes on unread."""

import contextlib
from collections.abc import Callable

from fsm.records.base import MINUTE
from fsm.records.node import NodeStatus
from fsm.store import Store
from fsm.world import Channel, ChannelClosedError
from rpc.link import disks
from rpc.link.disks import DiskRequest, NoDisk, Verdict
from rpc.link.streams import splice
from rpc.server.log import Log

# How long a transfer waits for a source that has fallen silent.
PATIENCE_NS = 5 * MINUTE


async def relay_disk(log: Log, stream: Channel, node_id: str, open_to: Callable[[str], Channel]) -> None:
    with contextlib.closing(stream), contextlib.suppress(ChannelClosedError):
        request = disks.decode_request(await stream.receive())
        if isinstance(source := source_node(log.store, node_id, request, log.now_ns()), NoDisk):
            stream.send(disks.encode(source))
            return
        upstream = open_to(source)
        upstream.send(disks.encode(request))
        await splice(stream, upstream)


def source_node(store: Store, node_id: str, request: DiskRequest, now_ns: int) -> str | NoDisk:
    """Only the holder of a slot may ask, from its own node, for its own sources, until it has its disk."""
    alloc = store.allocs_by_node[node_id].get(request.alloc_id)
    # A restore can undo a prepared copy's start. It has its sources again once that is repeated.
    if alloc is None or not alloc.wanted or alloc.took_disk or alloc.prepare_only:
        return NoDisk(Verdict.LATER, "the servers know of no such successor")
    if request.source_id in alloc.false_sources:
        return NoDisk(Verdict.ELSEWHERE, "that allocation never reached its node")
    if (source := alloc.may_fetch_disk(request.source_id)) is None:
        # As for a copy that was adopted after a restore.
        return NoDisk(Verdict.LOST, "the servers have no record that it is to have that disk")
    if (node := store.nodes.get(source.node_id)) is None:
        return NoDisk(Verdict.LOST, "that node is off the records")
    if node.status is not NodeStatus.READY:
        is_over = now_ns >= max(node.status_ns, alloc.create_ns) + PATIENCE_NS
        return NoDisk(Verdict.LOST if is_over else Verdict.LATER, "that node is out of reach")
    return (
        node.id if node.info.level >= 2 else NoDisk(Verdict.LOST, "that node's agent is too old to send it")
    )
