"""What the leader says of a silent node: how long its copies are waited for, and whether they are held."""

import asyncio
import logging
from collections.abc import Callable

from fsm import words
from fsm.commands import EndDarkHold, NodeSilent
from fsm.records.base import SECOND
from fsm.records.node import Node
from jobspec.config import ServerConfig
from rpc.server.log import Log
from scheduler.nodes.brake import BrakePolicy, Contact, OutageBrake
from scheduler.nodes.dark_sites import is_silent_alone

_NODES_PER_ENTRY = 50
_REVIEW_EVERY_S = 0.5
_SILENCES_PER_HOLD = 10

_log = logging.getLogger("moorage.server")


class SilencePolicy:
    def __init__(self, log: Log, term: int, config: ServerConfig) -> None:
        self._log, self._term, self._config = log, term, config
        self._brake = OutageBrake(_brake_policy(config))

    def judge(self, silent: list[Node], contact: Callable[[Node], Contact]) -> list[NodeSilent]:
        """Empty while it is too soon to say whether most nodes have gone with them."""
        store, until_ns = self._log.store, 0
        if store.cluster.level > 1:
            now_ns = self._log.now_ns()
            if (verdict := self._brake.hold_until_ns(store, now_ns, contact, contact(silent[0]))) is None:
                return []
            if (until_ns := verdict) and not store.braked_nodes:
                _log.warning(
                    "most nodes are silent: no unfenced work is replaced until %s", words.moment(until_ns)
                )
        window_ns = self._config.default_lost_after_ns
        return [
            NodeSilent(
                node.id,
                node.session,
                contact(node).heard_ns,
                window_ns,
                until_ns,
                with_site=bool(node.info.site) and not is_silent_alone(store, node, contact),
            )
            for node in silent
        ]

    async def end_dark_holds(self, contact: Callable[[Node], Contact]) -> None:
        """A duty of the leader."""
        log, store = self._log, self._log.store
        while True:
            await asyncio.sleep(_REVIEW_EVERY_S)
            held = store.dark_nodes_by_site
            lit = [site for site in held if len(held[site]) < len(store.nodes_by_site[site])]
            nodes = (node for site in lit for node in held[site].values())
            if alone := sorted(node.id for node in nodes if is_silent_alone(store, node, contact)):
                node_ids = tuple(alone[:_NODES_PER_ENTRY])
                await log.write(EndDarkHold(node_ids, self._config.default_lost_after_ns), self._term)

    async def release_brake(self, contact: Callable[[Node], Contact]) -> None:
        """A duty of the leader."""
        log = self._log
        while True:
            await asyncio.sleep(_REVIEW_EVERY_S)
            if release := self._brake.release(log.store, log.now_ns(), log.world.clock.monotonic(), contact):
                await log.write(release, self._term)


def _brake_policy(config: ServerConfig) -> BrakePolicy:
    """Whoever shortens the heartbeat wants quick failover, and would not expect a hold of minutes."""
    hold_ns, interval_ns = config.outage_hold_ns, config.outage_release_interval_ns
    if hold_ns is None:
        hold_ns = _SILENCES_PER_HOLD * (config.min_heartbeat_ttl_ns + config.heartbeat_grace_ns)
    return BrakePolicy(hold_ns, (config.heartbeat_grace_ns if interval_ns is None else interval_ns) / SECOND)
