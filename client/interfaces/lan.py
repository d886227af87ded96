"""The network that a node shares with its siblings. `client.host.lan` is the real thing."""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from fsm.records.base import Record
from fsm.world import Channel

MAX_FRAME_BYTES = 1024 * 1024


class SiblingKey(Record, frozen=True):
    certificate: bytes = b""
    private: bytes = b""


def fingerprint(certificate: bytes) -> str:
    return hashlib.sha256(certificate).hexdigest()


class Lan(Protocol):
    """The `peer.identity` of each channel is the fingerprint of the certificate that the other end proved."""

    async def new_key(self) -> SiblingKey: ...

    def trust(self, own: SiblingKey, certificates: Sequence[bytes]) -> None:
        """For the connections that open from now on."""

    def address(self, own_ip: str) -> str:
        """Where siblings find this node, while its default network has that address."""

    async def dial(self, address: str) -> Channel:
        """Raises OSError, or hangs: the caller sets the timeout."""

    async def serve(self, accept: Callable[[Channel], Awaitable[None]]) -> None:
        """Until cancelled. A channel is closed when `accept` returns."""

    def announce(self, own_ip: str, port: int, data: bytes) -> None:
        """Best effort, to whoever listens on that port in the node's own subnet."""

    async def listen(self, heard: Callable[[str, bytes], None]) -> None:
        """Gives each announcement, with the host that it came from. May return if none can come."""

    async def connect_to_server(self, address: str) -> Channel:
        """A bare connection, for a sibling to run its own link over. Raises OSError, or hangs."""

    async def dial_through(self, connect: Callable[[], Awaitable[Channel]], address: str) -> Channel:
        """The node's link, over what a sibling's `connect_to_server` gives. Raises OSError, or hangs."""
