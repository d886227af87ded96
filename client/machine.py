"""Noticing that the machine under the agent has changed: it has another address, or it is another machine."""

import hashlib
import logging
from collections.abc import Callable

from client import journal
from client.context import NodeContext
from client.interfaces.machine import Traits

log = logging.getLogger(__name__)


def recognise(node: NodeContext, traits: Traits) -> None:
    """Take a new mark if the data folder was copied or moved, so that the servers can tell the two apart."""
    record, boot_id = node.record.now, node.host.boot_id
    if record.traits and record.boot_id == boot_id and traits.folder_inode == record.traits.folder_inode:
        return
    if not (record.traits and traits.could_be(record.traits)):
        mark = hashlib.blake2b(repr((record.machine, traits, boot_id)).encode(), digest_size=6).hexdigest()
        node.record.change(machine=mark)
    node.record.change(traits=traits)


class AddressWatch:
    def __init__(self, node: NodeContext, interface: str, changed: Callable[[], None]) -> None:
        self._node, self._interface, self._changed = node, interface, changed
        self.networks: dict[str, str] = {}

    def look(self) -> None:
        node, before = self._node, self.networks
        self.networks, routed = node.host.addresses.current(node.record.now.usual_interface)
        if routed and not node.record.now.usual_interface:
            node.record.change(usual_interface=routed)
        if self.networks == before:
            return
        if not self.networks["default"]:
            log.warning(
                'network_interface "%s" has no address; until it has, ports are on loopback', self._interface
            )
        if before:
            text = ", ".join(f"{name} is {address or 'gone'}" for name, address in self.networks.items())
            log.info("its addresses have changed: %s", text)
            journal.note(node, "address", f"Its addresses have changed: {text}")
            # A link from the old address is dead, and a heartbeat finds that out.
            node.beat_now.set()
        self._changed()
