"""Servers that have been started afresh, in the time before a snapshot is restored onto them."""

import asyncio
import contextlib

from chaos.history.events import Answer, Request, Result
from chaos.sim.host import SimHost
from chaos.sim.requests import ask_server
from fsm.commands import RecordEvent
from fsm.records.history import Event
from rpc.server.errors import UnavailableError
from rpc.server.keystore import KEY_FILE, format_keys
from rpc.server.server import Server


class NewServers:
    """They are a cluster of their own until then, of which the history shows nothing."""

    def __init__(self, old: list[Server], last_index: int) -> None:
        self._cluster_id = max(server.store.cluster.id for server in old)
        self._keys = sorted({key for server in old for key in server.keys.keyring.generated})
        self._last_index = last_index

    def give_key(self, host: SimHost) -> None:
        if self._keys:
            host.disk.files[KEY_FILE] = bytearray(format_keys(self._keys))

    def awaits_restore(self, server: Server) -> bool:
        return server.store.cluster.id != self._cluster_id

    async def answer(self, server: Server, request: Request, saved: list[bytes]) -> Answer:
        if request.verb == "restore" and await self._pass_old_indexes(server):
            return await ask_server(server, request, None, saved)
        return Answer(Result.REFUSED, message="the new servers have yet to be restored")

    async def _pass_old_indexes(self, server: Server) -> bool:
        """A restored state goes on from the higher of two indexes, and a history's must never go back."""
        entries = (RecordEvent(Event("write", "Filler")) for _ in range(server.store.index, self._last_index))
        with contextlib.suppress(UnavailableError):
            await server.catch_up()
            await asyncio.gather(*map(server.submit, entries), return_exceptions=True)
        return server.store.index >= self._last_index
