"""Records that change in memory at once, and follow on disk, several changes to a write."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from client.errors import UnsavedError
from client.wakeup import Wakeup
from fsm.records.base import Record

log = logging.getLogger(__name__)

_RETRY_S = 1.0
_R = TypeVar("_R", bound=Record)


class Durable(Generic[_R]):
    """`place` names its file to an operator. `changed` is notified when `now` or `saved` changes."""

    def __init__(self, place: str, now: _R, saved: _R | None, changed: Wakeup) -> None:
        self._place, self.changed = place, changed
        self._changes = 0 if now is saved else 1
        self._saved_changes = 0
        self.now, self.saved = now, saved

    @property
    def unsaved(self) -> bool:
        return self._saved_changes < self._changes

    def change(self, **fields: Any) -> None:
        if any(getattr(self.now, name) != value for name, value in fields.items()):
            self.now = replace(self.now, **fields)
            self.touch()

    def touch(self) -> None:
        """Have it written again."""
        self._changes += 1
        self.changed.notify()

    async def flush(self, timeout_s: float | None = None) -> bool:
        """Wait until the changes made so far are on disk."""
        changes = self._changes
        return await self.changed.until(lambda: self._saved_changes >= changes, timeout_s)

    async def commit(self, timeout_s: float = 3.0) -> None:
        """`flush`, for a caller that somebody is waiting on."""
        if not await self.flush(timeout_s):
            raise UnsavedError(f"the change is in force, but {self._place} cannot be written")

    def begin_save(self) -> Callable[[], None]:
        """For whoever is about to write `now`. Returns what to call once that is on disk."""
        record, changes = self.now, self._changes

        def done() -> None:
            self.saved, self._saved_changes = record, changes
            self.changed.notify()

        return done


async def keep_saving(
    place: str, due: Callable[[], Awaitable[object]], save: Callable[[], Awaitable[None]]
) -> None:
    """Until cancelled. A disk that fails holds up what must be durable, and nothing else."""
    failing = False
    while True:
        await due()
        try:
            await save()
        except OSError as error:
            if not failing:
                log.error("cannot write %s, trying on: %s", place, error)
            failing = True
            await asyncio.sleep(_RETRY_S)
        else:
            if failing:
                log.info("%s can be written again", place)
            failing = False
