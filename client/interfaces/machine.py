"""What can change about a machine under its agent: its addresses, and which machine it is."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from fsm.records.base import Record

# While a network has no address, a task can still serve its own machine.
LOOPBACK = "127.0.0.1"


def is_self_assigned(address: str) -> bool:
    return address.startswith("169.254.")


def rank(address: str) -> int:
    """A lower rank is what is left of a machine's addresses while its DHCP server or its cable is away."""
    if address in ("", LOOPBACK):
        return 0
    return 1 if is_self_assigned(address) else 2 if ":" in address else 3


class Addresses(NamedTuple):
    # Host network name to IP address. "default" is always there, and blank while it has no address.
    networks: dict[str, str]
    # The interface that gave "default", if it also had the default route.
    routed_interface: str = ""


class AddressSource(Protocol):
    def current(self, usual_interface: str) -> Addresses:
        """`usual_interface` is preferred to any other that has the default route just now."""

    async def watch(self, look: Callable[[], None]) -> None:
        """Calls `look` whenever they may have changed, until cancelled."""


class Traits(Record, frozen=True):
    """What a copy of a data folder, or of a whole disk, does not take along. Blank where unknown."""

    folder_inode: int = 0
    board_id: str = ""
    hardware_addresses: tuple[str, ...] = ()

    def could_be(self, earlier: "Traits") -> bool:
        """Network adapters come and go, so one in common is enough."""
        adapters, earlier_adapters = set(self.hardware_addresses), set(earlier.hardware_addresses)
        other_adapters = adapters and earlier_adapters and adapters.isdisjoint(earlier_adapters)
        other_board = self.board_id and earlier.board_id and self.board_id != earlier.board_id
        return self.folder_inode == earlier.folder_inode and not other_board and not other_adapters
