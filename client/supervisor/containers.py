"""The node's containers, on record from before they start, so that they can be killed without the engine.

A container is guarded by its pid, but that is known only once the engine has started it, and the agent or
the engine may hang in between. So a fenced container also mounts a file, its permit. To end a lease is to
remove the permit and then kill what is in the container's cgroup: a start that is past its mounts is in
that cgroup already, and any later one fails. Until the disk has done that, whatever has the permit mounted
is found through /proc and killed.
"""

import contextlib
import os
import re
import signal
import zlib
from collections.abc import Collection, Container, Iterable

import msgspec

from client.interfaces.supervisor import TaskKey
from client.supervisor import linux
from fsm.records.base import Record

FORMAT = 1
# In place of a task's name, for the container that holds a group's network.
NETWORK = ""
PERMIT_TARGET = "/.moorage-permit"
SWEEP_EVERY_S = 0.05
_PERMIT = ".permit"
_TICKET = ".ticket"
# In mountinfo, a bind mount's source and then its target.
_PERMIT_MOUNT = re.compile(rf"/containers/([^/ ]+)/(\w{{8}})\.permit\S* {re.escape(PERMIT_TARGET)} ")


class Ticket(Record, frozen=True):
    format: int
    key: TaskKey
    engine_socket: str
    # Empty until the engine has created it.
    container_id: str = ""


class Tickets:
    """Never synced to disk: a power cut ends the containers too."""

    def __init__(self, supervisor_folder: str) -> None:
        self._folder = f"{supervisor_folder}/containers"

    def alloc_ids(self) -> list[str]:
        return _names(self._folder)

    def any_for(self, alloc_id: str) -> bool:
        return os.path.isdir(f"{self._folder}/{alloc_id}")

    def of(self, alloc_id: str) -> list[Ticket]:
        tickets = []
        for name in _names(folder := f"{self._folder}/{alloc_id}"):
            with contextlib.suppress(ValueError):
                if name.endswith(_TICKET):
                    tickets.append(msgspec.msgpack.decode(linux.read(f"{folder}/{name}"), type=Ticket))
        return [ticket for ticket in tickets if ticket.format <= FORMAT]

    def has(self, key: TaskKey) -> bool:
        return os.path.exists(self._path(key) + _TICKET)

    def save(self, key: TaskKey, engine_socket: str, container_id: str = "") -> None:
        os.makedirs(f"{self._folder}/{key.alloc_id}", exist_ok=True)
        with open(self._path(key), "wb") as file:
            file.write(msgspec.msgpack.encode(Ticket(FORMAT, key, engine_socket, container_id)))
        os.replace(self._path(key), self._path(key) + _TICKET)

    def permit(self, key: TaskKey) -> str:
        """Returns the file to mount. Check the lease after this, not before."""
        with open(self._path(key) + _PERMIT, "wb"):
            return self._path(key) + _PERMIT

    def revoke(self, alloc_id: str, guarded: Container[TaskKey]) -> None:
        """The lease has run out. Those that are `guarded` get their kill signal and their timeout."""
        for ticket in self.of(alloc_id):
            if ticket.key.task != NETWORK:
                self.withdraw_permit(ticket.key)
        # Read again: a container may have been created and started since.
        for ticket in self.of(alloc_id):
            if ticket.key.task != NETWORK and ticket.key not in guarded:
                kill(ticket.container_id)

    def withdraw_permit(self, key: TaskKey) -> None:
        _remove(self._path(key) + _PERMIT)

    def discard(self, key: TaskKey) -> None:
        _remove(self._path(key) + _TICKET)

    def discard_all(self, alloc_id: str) -> None:
        for name in _names(folder := f"{self._folder}/{alloc_id}"):
            _remove(f"{folder}/{name}")
        with contextlib.suppress(OSError):
            os.rmdir(folder)

    def _path(self, key: TaskKey) -> str:
        return f"{self._folder}/{key.alloc_id}/{_file_name(key)}"


def holds(container_id: str, pid: int) -> bool:
    """Every engine and cgroup driver puts the id in the path of the container's cgroup."""
    return bool(container_id) and container_id.encode() in linux.read(f"/proc/{pid}/cgroup")


def kill(container_id: str) -> bool:
    """True if nothing was left to kill."""
    members = [found.process for found in linux.living() if holds(container_id, found.process.pid)]
    for member in members:
        linux.send_signal(member, signal.SIGKILL)
    return not members


def kill_permit_holders(alloc_ids: Collection[str], guarded: Iterable[TaskKey]) -> None:
    """Those of these allocations, but for the `guarded`. It touches no disk."""
    spared = {(key.alloc_id, _file_name(key)) for key in guarded}
    for found in linux.living():
        mount = _PERMIT_MOUNT.search(
            linux.read(f"/proc/{found.process.pid}/mountinfo").decode(errors="replace")
        )
        if mount and mount[1] in alloc_ids and (mount[1], mount[2]) not in spared:
            linux.send_signal(found.process, signal.SIGKILL)


def _file_name(key: TaskKey) -> str:
    return f"{zlib.crc32(key.task.encode()):08x}"


def _names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
