"""What all parts of a node agent share."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from client.interfaces.host import Host
from client.interfaces.sharing import Sharing
from client.state.durable import Durable
from client.state.records import NodeRecord
from client.state.template_data import TemplateDataCache
from client.wakeup import Wakeup
from fsm.records.node import NodeInfo
from fsm.records.site import Site
from fsm.world import Channel, World


@dataclass
class NodeContext:
    world: World
    host: Host
    record: Durable[NodeRecord]
    template_data: TemplateDataCache
    info: NodeInfo
    # Notified when the node's record, info or link changes, and when an allocation's record is saved.
    changed: Wakeup
    # To the servers. Raises ChannelClosedError.
    open_disk_stream: Callable[[], Channel]
    # Set to have a heartbeat sent at once.
    beat_now: asyncio.Event = field(default_factory=asyncio.Event)
    sharing: Sharing | None = None
    connected: bool = False
    # When the latest heartbeat was sent that the servers have acknowledged.
    acknowledged_s: float = -math.inf

    @property
    def site(self) -> Site:
        kept = self.record.now.site
        return kept if kept and kept.name == self.info.site else Site(self.info.site)

    def now_ns(self) -> int:
        return self.world.clock.wall_ns()
