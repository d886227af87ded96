"""Announcements, by which siblings meet again when none of them has kept its address.

One says only "the holder of this certificate listens on this port". It proves nothing: the handshake does.
"""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from client.interfaces.lan import Lan, fingerprint
from fsm.records.node import NodeInfo

_MAGIC = b"moorage1"
_ANNOUNCEMENT = struct.Struct(f"!{len(_MAGIC)}s32sH")


class Found(NamedTuple):
    fingerprint: str
    address: str


def announce(lan: Lan, own: NodeInfo, old_addresses: Iterable[str]) -> None:
    """To the ports that the missing siblings last had."""
    digest = bytes.fromhex(fingerprint(own.sibling_certificate))
    data = _ANNOUNCEMENT.pack(_MAGIC, digest, _port_of(own.sibling_address))
    for port in sorted(set(map(_port_of, old_addresses)) - {0}):
        lan.announce(own.networks.get("default", ""), port, data)


def read(host: str, data: bytes) -> Found | None:
    if len(data) != _ANNOUNCEMENT.size or not data.startswith(_MAGIC):
        return None
    _, digest, port = _ANNOUNCEMENT.unpack(data)
    return Found(digest.hex(), f"{host}:{port}")


def _port_of(address: str) -> int:
    port = address.rpartition(":")[2]
    return int(port) if port.isdecimal() and len(port) <= 5 and int(port) < 1 << 16 else 0
