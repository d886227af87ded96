"""Getting gossip to a sibling: directly where that works, and else through the others and the servers."""

from collections.abc import Callable

from client.site.frames import GossipFrame
from client.site.mesh import Mesh
from fsm.records.voters import SERVERS
from rpc.link.failover import AnyBody, Gossip


class Post:
    def __init__(self, node_id: str, mesh: Mesh, deliver: Callable[[Gossip], None]) -> None:
        self._node_id, self._mesh, self._deliver = node_id, mesh, deliver
        # To the leader, over the latest session.
        self._uplink: Callable[[AnyBody], None] | None = None
        # Those that the leader has no link to. A dead sibling must not cost a metered uplink for ever.
        self.absent: set[str] = set()
        mesh.on(GossipFrame, self._from_sibling)

    def connected(self, uplink: Callable[[AnyBody], None]) -> None:
        self._uplink = uplink
        self.absent.clear()

    def tell_servers(self, body: AnyBody) -> None:
        if self._uplink:
            self._uplink(body)

    def send(self, gossip: Gossip) -> None:
        mesh, receiver = self._mesh, gossip.receiver
        if receiver == SERVERS:
            self.tell_servers(gossip)
            return
        mesh.send(receiver, frame := GossipFrame(gossip))
        if mesh.in_reach(receiver) or receiver not in mesh.roster:
            return
        for sibling in mesh.reachable():
            mesh.send(sibling, frame)
        if receiver not in self.absent:
            self.tell_servers(gossip)

    def from_servers(self, gossip: Gossip) -> None:
        self.absent.discard(gossip.sender)
        self._deliver(gossip)

    def _from_sibling(self, sibling: str, frame: GossipFrame) -> None:
        gossip = frame.gossip
        if gossip.receiver == self._node_id and gossip.sender in self._mesh.roster:
            if gossip.sender == sibling:
                self.absent.discard(sibling)
            self._deliver(gossip)
        elif gossip.sender == sibling:
            self._mesh.send(gossip.receiver, frame)
