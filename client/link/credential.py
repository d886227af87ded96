"""The secret by which the servers know this node. It is made here, and they keep only its hash."""

import contextlib
from typing import Self

from client.cipher import Cipher
from client.errors import NodeError
from client.state import files
from client.wakeup import Wakeup
from fsm.records.base import Record
from fsm.world import Disk
from rpc.auth.secrets import new_secret

CREDENTIAL_FILE = "credential"


class NodeCredential(Record, frozen=True):
    secret: str

    @classmethod
    async def load(cls, disk: Disk, cipher: Cipher) -> Self:
        """A new one is on disk before any server sees it, so that no crash can lock the node out."""
        if stored := files.load(disk, CREDENTIAL_FILE, cls, cipher):
            if files.needs_encrypting(disk, CREDENTIAL_FILE, cipher):
                with contextlib.suppress(OSError):
                    await stored._save(disk, cipher)
            return stored
        credential = cls(new_secret())
        try:
            await credential._save(disk, cipher)
        except OSError as error:
            raise NodeError(f"cannot write {disk.describe(CREDENTIAL_FILE)}: {error.strerror}") from None
        return credential

    async def _save(self, disk: Disk, cipher: Cipher) -> None:
        await files.DurableFile(disk, CREDENTIAL_FILE, self, None, Wakeup(), cipher).save()
