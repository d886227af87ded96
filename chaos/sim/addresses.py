"""A simulated node's address. Its links go by name, so only its tasks see this."""

import asyncio
from collections.abc import Callable

from chaos.history.setup import node_address
from client.interfaces.machine import Addresses


class SimAddresses:
    """An `AddressSource`. It outlasts its agents."""

    def __init__(self) -> None:
        self._changes, self._address = 0, node_address(0)
        self._changed = asyncio.Event()
        self.host_networks: tuple[str, ...] = ()

    def current(self, usual_interface: str) -> Addresses:
        return Addresses(dict.fromkeys(("default", *self.host_networks), self._address))

    async def watch(self, look: Callable[[], None]) -> None:
        while True:
            changed = self._changed = asyncio.Event()
            look()
            await changed.wait()

    def renew(self) -> None:
        self._changes += 1
        self.set(node_address(self._changes))

    def set(self, address: str) -> None:
        self._address = address
        self._changed.set()
