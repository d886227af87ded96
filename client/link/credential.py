"""The secret by which the servers know this node. It is made here, and they keep only its hash."""

from typing import Self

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
    async def load(cls, disk: Disk) -> Self:
        """A new one is on disk before any server sees it, so that no crash can lock the node out."""
        if stored := files.load(disk, CREDENTIAL_FILE, cls):
            return stored
        credential = cls(new_secret())
        try:
            await files.DurableFile(disk, CREDENTIAL_FILE, credential, None, Wakeup()).save()
        except OSError as error:
            raise NodeError(f"cannot write {disk.describe(CREDENTIAL_FILE)}: {error.strerror}") from None
        return credential
