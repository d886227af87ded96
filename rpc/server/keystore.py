"""The key that servers make for themselves where no `variables_key` is configured.

It lives in a file of its own on each server, never in the log or a snapshot, and wraps nothing until a
majority of the servers have stored it.
"""

import asyncio
import base64
import contextlib
import logging
import os
from collections.abc import Iterable, Sequence

from fsm.alarm import Alarm
from fsm.raft.api import FatalError, Member
from fsm.store import Change
from rpc.link.peers import ExchangeKeys
from rpc.server.forwarding import Forwarding
from rpc.server.keyring import KEY_BYTES, Keyring, KeyringError
from rpc.server.log import Log

KEY_FILE = "variables-key"
_EXCHANGE_TIMEOUT_S = 3.0
_RETRY_S = 5.0

_log = logging.getLogger("moorage.server")


def parse_keys(text: bytes) -> list[bytes]:
    """Raises ValueError."""
    keys = [base64.b64decode(word, validate=True) for word in text.split()]
    if any(len(key) != KEY_BYTES for key in keys):
        raise ValueError(f"each key must be {KEY_BYTES} bytes in base64")
    return keys


def format_keys(keys: Iterable[bytes]) -> bytes:
    return b"".join(base64.b64encode(key) + b"\n" for key in keys)


class KeyStore:
    def __init__(self, log: Log, configured: Sequence[bytes]) -> None:
        """Raises FatalError."""
        self._log, self._disk = log, log.world.disk
        # Set by the wiring: this server's `ca_file`, for the nodes.
        self.authorities = ""
        self._saving, self._alarm = asyncio.Lock(), Alarm()
        try:
            stored = parse_keys(self._disk.read(KEY_FILE)) if KEY_FILE in self._disk.names() else []
        except (OSError, ValueError) as error:
            raise FatalError(
                f"{self._disk.describe(KEY_FILE)} cannot be read ({error}). Put back a copy, or remove it "
                "if another server has the key"
            ) from None
        self.keyring = Keyring(configured, stored)
        log.machine.watch(self._changed, "data_keys", "identities")

    async def ensure_key(self) -> None:
        """Before anything is wrapped or signed. Raises KeyringError."""
        if self.keyring.is_configured or self._log.store.cluster.level < 2:
            return
        if not self.keyring.generated:
            await self._exchange()
        await self.share([] if self.keyring.generated else [os.urandom(KEY_BYTES)])

    async def share(self, keys: Sequence[bytes]) -> None:
        """Raises KeyringError unless a majority of the servers then hold these, and this server's own."""
        await self._add(keys)
        if 2 * await self._exchange() <= sum(member.voter for member in self._log.raft.members):
            raise KeyringError("The variables' key could not be stored on a majority of the servers")

    async def answer(self, request: ExchangeKeys) -> tuple[bytes, ...]:
        await self._add([key for key in request.keys if len(key) == KEY_BYTES])
        return self.keyring.generated

    async def run(self) -> None:
        """Fetches the keys that were made while this server was away, or before it joined."""
        while True:
            await self._alarm.sleep(_RETRY_S if self._lacks_a_key() else None)
            if self._lacks_a_key():
                with contextlib.suppress(KeyringError):
                    await self._exchange()

    def _lacks_a_key(self) -> bool:
        store, keyring = self._log.store, self.keyring
        signs = bool(store.identities) and not keyring.can_wrap
        return store.cluster.level > 1 and (signs or not all(map(keyring.opens, store.data_keys.values())))

    def _changed(self, changes: list[Change] | None) -> None:
        store = self._log.store
        for table, _, old, new in changes or ():
            if table is store.data_keys and old and new is None:
                # Earlier entries still hold it, perhaps in the clear.
                self._log.raft.compact()
            if table is store.data_keys or (table is store.identities and old is None):
                self._alarm.ring()
        if changes is None:
            self._alarm.ring()

    async def _exchange(self) -> int:
        """How many voters now hold this server's keys."""
        raft = self._log.raft
        others = [member for member in raft.members if member.id != raft.me.id and raft.build_of(member.id)]
        return 1 + sum(await asyncio.gather(*map(self._exchange_with, others)))

    async def _exchange_with(self, member: Member) -> bool:
        line, request = Forwarding(self._log.world.network), ExchangeKeys(self.keyring.generated)
        try:
            answer = await line.ask(member.address, self._log.raft.cluster_id, request, _EXCHANGE_TIMEOUT_S)
        finally:
            line.hang_up()
        await self._add(answer.keys)
        return member.voter and not answer.failure

    async def _add(self, keys: Sequence[bytes]) -> None:
        async with self._saving:
            if set(keys) <= set(self.keyring.generated):
                return
            try:
                await self._disk.replace(KEY_FILE, [format_keys(sorted({*self.keyring.generated, *keys}))])
            except OSError as error:
                raise KeyringError(
                    f"Cannot write {self._disk.describe(KEY_FILE)}: {error.strerror}"
                ) from None
            self.keyring.add_generated(keys)
            _log.info("stored the variables' key in %s", self._disk.describe(KEY_FILE))
