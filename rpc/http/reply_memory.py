"""The memory that replies hold while their readers take them."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from rpc.http.errors import ApiError

MAX_HELD_BYTES = 128 * 1024 * 1024
# The kernel takes this much at once, whether anybody reads or not.
FREE_BYTES = 64 * 1024


class ReplyMemory:
    def __init__(self) -> None:
        self._bytes = 0
        # By `id`, since readers who asked the same question share one body.
        self._readers: Counter[int] = Counter()

    def admit(self, body: bytes) -> None:
        is_new = len(body) > FREE_BYTES and id(body) not in self._readers
        if is_new and self._bytes and self._bytes + len(body) > MAX_HELD_BYTES:
            raise ApiError(429, "This agent is busy with other large replies: try again in a moment")

    @contextlib.contextmanager
    def holding(self, body: bytes) -> Iterator[None]:
        self._bytes += 0 if id(body) in self._readers else len(body)
        self._readers[id(body)] += 1
        try:
            yield
        finally:
            self._readers[id(body)] -= 1
            if not self._readers[id(body)]:
                del self._readers[id(body)]
                self._bytes -= len(body)
