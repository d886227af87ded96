"""A state machine that only counts, and the witness that compares all its replicas."""

import hashlib
from collections.abc import Iterator

import msgspec

_SNAPSHOT_CHUNKS = 7


class Witness:
    """Sees what every replica does, through all their crashes."""

    def __init__(self) -> None:
        self.violations: list[str] = []
        # What was applied at each position, by whoever got there first, and the hash of all up to there.
        self.history: list[bytes] = []
        self.hashes = [b""]
        self.acknowledged = 0
        self.installs = 0
        self._positions: dict[bytes, int] = {}
        self._refused: set[bytes] = set()
        self._leaders: dict[int, str] = {}

    def require(self, holds: bool, violation: str) -> None:
        if not holds:
            self.violations.append(violation)

    def applied(self, server: str, position: int, name: bytes, digest: bytes) -> None:
        if position == len(self.hashes):
            self.require(name not in self._positions, f"{server} applied {name!r} a second time")
            self.require(name not in self._refused, f"{server} applied {name!r}, which was refused")
            self._positions[name] = position
            self.history.append(name)
            self.hashes.append(digest)
        self.reached(server, position, digest)

    def reached(self, server: str, position: int, digest: bytes) -> None:
        agrees = position < len(self.hashes) and self.hashes[position] == digest
        self.require(agrees, f"R2: {server} differs from an earlier replica at position {position}")

    def acknowledge(self, name: bytes, position: int) -> None:
        self.require(self._positions.get(name) == position, f"{name!r} got another write's answer")
        self.acknowledged = max(self.acknowledged, position)

    def refused(self, name: bytes) -> None:
        self.require(name not in self._positions, f"{name!r} was applied, and then refused")
        self._refused.add(name)

    def leads(self, server_id: str, term: int) -> None:
        self.require(self._leaders.setdefault(term, server_id) == server_id, f"term {term} has two leaders")

    @property
    def terms_led(self) -> int:
        return len(self._leaders)


def name_of(payload: bytes) -> bytes:
    """A payload is a unique name, and any padding after a space."""
    return payload.partition(b" ")[0]


class Ledger:
    level = 1

    def __init__(self, server: str, witness: Witness) -> None:
        self.server, self.witness = server, witness
        self.position, self.digest = 0, b""

    def apply(self, term: int, payload: bytes) -> int:
        self.position += 1
        self.digest = hashlib.blake2b(self.digest + payload, digest_size=8).digest()
        self.witness.applied(self.server, self.position, name_of(payload), self.digest)
        return self.position

    def snapshot(self) -> Iterator[bytes]:
        parts = [(number, self.position, self.digest) for number in range(_SNAPSHOT_CHUNKS)]
        return map(msgspec.msgpack.encode, parts)

    def loader(self) -> "_Loader":
        return _Loader(self)


class _Loader:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._parts: list[tuple[int, int, bytes]] = []

    def feed(self, chunk: bytes) -> None:
        self._parts.append(msgspec.msgpack.decode(chunk, type=tuple[int, int, bytes]))

    def finish(self) -> None:
        ledger, (_, position, digest) = self._ledger, self._parts[-1]
        whole = self._parts == [(number, position, digest) for number in range(_SNAPSHOT_CHUNKS)]
        ledger.witness.require(whole, f"{ledger.server} loaded a snapshot that is not whole")
        ledger.witness.require(position >= ledger.position, f"{ledger.server} went back to an older snapshot")
        ledger.witness.reached(ledger.server, position, digest)
        ledger.position, ledger.digest = position, digest
        ledger.witness.installs += 1
