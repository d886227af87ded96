"""Downloads that cross a site's uplink once. `client.site.sharing` is what passes them on."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from typing import Protocol

from fsm.records.base import Record

ARTIFACTS, IMAGES = "artifacts", "images"

# Takes the bytes that have come, how many there are (0 if unknown), and how long the next news may take.
Progress = Callable[[int, int, float], None]


class Copy(Record, frozen=True):
    digest: str
    # 0 if it is not known.
    size_bytes: int = 0
    # By which its source tells whether it has changed.
    tag: str = ""


class Cache(Protocol):
    """A key is a hash of all that the download took, logins too. Only who knows it is given the copy."""

    def keys(self) -> Iterable[str]: ...

    async def describe(self, key: str) -> Copy | None: ...

    def read(self, key: str) -> AsyncGenerator[bytes, None]:
        """Raises OSError."""


class Wanted(Protocol):
    @property
    def kind(self) -> str:
        """The name of its `Cache`."""

    @property
    def key(self) -> str: ...

    @property
    def patience_s(self) -> float:
        """How long a sibling may make no progress with it."""

    def advanced(self, done_bytes: int, total_bytes: int, next_within_s: float) -> None: ...

    async def take(self, copy: Copy, pieces: AsyncIterator[bytes]) -> None:
        """Check a sibling's copy, and keep it. Raises OSError or ValueError, and then keeps nothing."""

    def is_settled(self, *, fresh: bool) -> bool:
        """Whether what has been taken needs no word from its source. `fresh`: a sibling has just had that."""

    async def fetch(self, advanced: Progress) -> bool:
        """From its source. False if that did not answer, and the node's own copy has to do."""


class Sharing(Protocol):
    async def obtain(self, wanted: Wanted) -> None:
        """From a sibling, or else from its source while the siblings wait. Raises what `fetch` does."""
