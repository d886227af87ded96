"""Joining with a token, which on a real link is part of the handshake that the simulator leaves out."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from fsm.world import Acceptor, Channel, Connected, Network, TurnedAwayError
from rpc.http.errors import NOTHING_DONE, ApiError

MANAGEMENT_TOKEN = "00000000-0000-0000-0000-000000000001"
JOIN_TOKEN = "00000000-0000-0000-0000-000000000002"


@dataclass(frozen=True)
class CheckedNetwork:
    """A node's `Network`, on which each server that it reaches first checks its pass."""

    network: Network
    # Gets the server's address. Raises ApiError.
    check: Callable[[str], Awaitable[None]]

    async def dial(self, address: str, route: str, connected: Connected | None = None) -> Channel:
        channel = await self.network.dial(address, route, connected)
        try:
            await self.check(address)
        except BaseException as error:
            channel.close()
            if isinstance(error, ApiError):
                is_lasting = error.status != NOTHING_DONE
                raise (
                    TurnedAwayError(address, str(error)) if is_lasting else ConnectionError(error)
                ) from None
            raise
        return channel

    async def serve(self, accept: Acceptor) -> None:
        await self.network.serve(accept)
