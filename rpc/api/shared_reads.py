"""Blocking queries that wait for their turn with the same question get one answer between them."""

import asyncio
from collections.abc import Hashable
from typing import NamedTuple


class Reply(NamedTuple):
    body: bytes
    headers: dict[str, str]


class AnsweredError(Exception):
    """Another request has done this one's work."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class SharedRead:
    """Others may join until its first reader looks at the state, so its answer is fresh for them all."""

    def __init__(self) -> None:
        self.has_joiners = False
        self._reply: Reply | None = None
        self._done = asyncio.Event()

    async def join(self) -> Reply | None:
        """None if there is no answer to share."""
        self.has_joiners = True
        await self._done.wait()
        return self._reply

    def finish(self, reply: Reply | None) -> None:
        if not self._done.is_set():
            self._reply = reply
            self._done.set()


# By question.
OpenReads = dict[Hashable, SharedRead]
