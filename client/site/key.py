"""The key by which its siblings know this node. It is made here, and the servers hand out its certificate."""

import logging

from client.context import NodeContext
from client.interfaces.lan import Lan, SiblingKey
from client.state import files
from client.wakeup import Wakeup

log = logging.getLogger(__name__)

_FILE = "sibling-key"


async def load_key(node: NodeContext, lan: Lan) -> files.DurableFile[SiblingKey]:
    """Or make one. The caller keeps it saved."""
    disk, cipher = node.world.disk, node.host.cipher.if_key_is_outside()
    try:
        stored = files.load(disk, _FILE, SiblingKey, cipher)
    except files.DamagedFileError as error:
        log.warning("%s; siblings will trust this node again once the servers have heard from it", error)
        stored = None
    key = files.DurableFile(disk, _FILE, stored or await lan.new_key(), stored, Wakeup(), cipher)
    if stored and files.needs_encrypting(disk, _FILE, cipher):
        key.touch()
    return key
