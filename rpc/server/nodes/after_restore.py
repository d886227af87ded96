"""What a node's first report after a restore can tell the servers of the history that they have lost."""

import asyncio
import logging

from msgspec.structs import astuple, replace

from fsm.commands import NodeReport
from fsm.records.alloc import Unclaimed
from fsm.records.base import HOUR, SECOND
from fsm.records.cluster import GENERATION_SHIFT
from fsm.records.node import NodeStatus
from fsm.store import Store
from rpc.link.protocol import Hello, encode
from scheduler.adoption import may_run_on

_MAX_DESCRIPTION_BYTES = 64 * 1024
_MAX_AMOUNT = 2**40
# No clock that dated an earlier restore is believed to have been further ahead.
_MOST_AHEAD_NS = 20 * 365 * 24 * HOUR
# Fresh servers have turned the nodes away until now, so those are slow to dial again.
_REPORTS_WAIT_S = 15.0
_POLL_S = 0.1

_log = logging.getLogger("moorage.server")


def must_describe(store: Store, hello: Hello) -> bool:
    if hello.described is not None or hello.info.level < 2:
        return False
    lacks_some = any(not seen.dead and id not in store.allocs for id, seen in hello.allocs.items())
    has_news = lacks_some or bool(hello.endorsement_digest)
    return hello.generation > store.cluster.generation or (has_news and _is_first_report(store, hello))


def with_lost_history(store: Store, report: NodeReport, hello: Hello, now_ns: int) -> NodeReport:
    if not _is_first_report(store, hello):
        return report
    copies = {copy.id: copy for copy in hello.described or () if _is_sound(store, hello, copy)}
    kept = tuple(copy for copy in copies.values() if may_run_on(store, hello.info, copy))
    if kept:
        _log.warning("node %s runs %d copies that the restored state lacks", hello.info.name, len(kept))
    credible = hello.highest_epoch < (now_ns + _MOST_AHEAD_NS) // SECOND << GENERATION_SHIFT
    return replace(report, unclaimed=kept, highest_epoch=max(hello.highest_epoch, 0) if credible else 0)


def _is_first_report(store: Store, hello: Hello) -> bool:
    node = store.nodes.get(hello.info.id)
    return bool(store.cluster.lost_epochs) and (node is None or node.generation != store.cluster.generation)


def _is_sound(store: Store, hello: Hello, copy: Unclaimed) -> bool:
    is_own = copy.node_id == hello.info.id == store.unclaimed.get(copy.id, copy).node_id
    in_range = all(0 <= amount <= _MAX_AMOUNT for amount in (*astuple(copy.room), copy.slot.index))
    return is_own and copy.id in hello.allocs and in_range and len(encode(copy)) <= _MAX_DESCRIPTION_BYTES


async def wait_for_reports(store: Store) -> None:
    """Before any plan. A slot that looks empty may have its copy on a node that is about to say so."""
    for _ in range(round(_REPORTS_WAIT_S / _POLL_S)):
        ready = (node for node in store.nodes.values() if node.status is NodeStatus.READY)
        if all(node.generation == store.cluster.generation for node in ready):
            return
        await asyncio.sleep(_POLL_S)
