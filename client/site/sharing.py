"""Downloading once for the whole site.

A node asks each sibling in reach what it knows of a download. It takes a copy if one has it, and waits if
one is fetching it. Of those that ask at the same moment, the lowest id among those with an uplink fetches.
Whatever goes wrong with a sibling, the node passes it over, and in the end goes to the source itself.
"""

import asyncio
import contextlib
import hashlib
import hmac
import logging
import math
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field

from client.context import NodeContext
from client.interfaces.sharing import Cache, Copy, Wanted
from client.site import frames
from client.site.frames import CopyRequest, DownloadQuery, DownloadStatus, Fetching
from client.site.mesh import Mesh
from client.wakeup import Wakeup
from fsm.world import Channel, ChannelClosedError
from rpc.link.streams import Stream

log = logging.getLogger(__name__)

_ANSWER_S = 3.0
_POLL_S = 0.25
_STALLED_S = 3.0
_PIECE_BYTES = 32 * 1024
# The longest that a sibling is believed when it says that its next news will be slow.
_LONGEST_SILENCE_S = 2000.0


@dataclass
class _Attempt:
    wanted: Wanted
    began_s: float
    cut_off: bool
    progress: Fetching = field(default_factory=Fetching)
    is_fetching: bool = False
    # A sibling that goes before this node has asked since this node last did.
    outranked: bool = False
    # The siblings' copies that it has tried.
    tried: set[tuple[str, str]] = field(default_factory=set)
    # By sibling: its last progress, and when that stops being a reason to wait.
    waits: dict[str, tuple[Fetching, float]] = field(default_factory=dict)

    def advanced(self, done_bytes: int, total_bytes: int, next_within_s: float) -> None:
        self.progress = Fetching(self.progress.steps + 1, done_bytes, total_bytes, next_within_s)
        self.wanted.advanced(done_bytes, total_bytes, next_within_s)


class SiteSharing:
    """A `Sharing`."""

    def __init__(
        self, node: NodeContext, mesh: Mesh, caches: Mapping[str, Cache], has_uplink: Callable[[], object]
    ) -> None:
        self._has_uplink = has_uplink
        self._node, self._mesh, self._caches, self._clock = node, mesh, caches, node.world.clock
        # Both by topic. The second says when the source last vouched for this node's copy.
        self._attempts: dict[bytes, _Attempt] = {}
        self._confirmed_s: dict[bytes, float] = {}
        self._ended = Wakeup()
        mesh.serve(DownloadQuery, self._answer)
        mesh.serve(CopyRequest, self._send_copy)

    async def obtain(self, wanted: Wanted) -> None:
        topic = _topic(wanted.key)
        await self._wait_for_own(topic, wanted)
        attempt = self._attempts[topic] = _Attempt(wanted, self._clock.monotonic(), not self._has_uplink())
        try:
            while True:
                attempt.outranked = attempt.is_fetching = False
                statuses = await self._ask_all(attempt)
                if await self._take_best(attempt, statuses):
                    return
                if self._must_wait(attempt, statuses) or attempt.outranked:
                    await asyncio.sleep(_POLL_S)
                elif await self._fetch(attempt):
                    return
        finally:
            del self._attempts[topic]
            self._ended.notify()

    async def _fetch(self, attempt: _Attempt) -> bool:
        """False if it has stalled, and a sibling has got a copy meanwhile."""
        attempt.is_fetching, wanted = True, attempt.wanted
        fetching = asyncio.create_task(wanted.fetch(attempt.advanced))
        try:
            while not fetching.done():
                before = attempt.progress
                await asyncio.wait([fetching], timeout=_STALLED_S)
                is_stalled = not fetching.done() and attempt.progress == before
                if is_stalled and await self._is_on_offer(attempt) and not fetching.done():
                    return False
        finally:
            if not fetching.done():
                fetching.cancel()
                await asyncio.wait([fetching])
        if fetching.result():
            self._confirmed_s[_topic(wanted.key)] = self._clock.monotonic()
        return True

    async def _is_on_offer(self, attempt: _Attempt) -> bool:
        if await self._caches[attempt.wanted.kind].describe(attempt.wanted.key):
            return False
        statuses = (await self._ask_all(attempt)).items()
        return any(
            each.copy and (node_id, each.copy.digest) not in attempt.tried for node_id, each in statuses
        )

    async def _wait_for_own(self, topic: bytes, wanted: Wanted) -> None:
        """Another task of this node wants the same."""
        while other := self._attempts.get(topic):
            before = other.progress
            await self._ended.until(lambda: topic not in self._attempts, _POLL_S)
            if (now := other.progress) != before:
                wanted.advanced(now.done_bytes, now.total_bytes, now.next_within_s)

    async def _ask_all(self, attempt: _Attempt) -> dict[str, DownloadStatus]:
        query = DownloadQuery(attempt.wanted.kind, _topic(attempt.wanted.key), attempt.cut_off)
        statuses: dict[str, DownloadStatus] = {}

        async def ask(node_id: str) -> None:
            with contextlib.suppress(OSError, ValueError):
                with contextlib.closing(self._mesh.open(node_id, query)) as stream:
                    async with asyncio.timeout(_ANSWER_S):
                        status = frames.decode(await stream.receive())
                if isinstance(status, DownloadStatus):
                    statuses[node_id] = status

        await asyncio.gather(*map(ask, self._mesh.reachable()))
        return dict(sorted(statuses.items()))

    async def _take_best(self, attempt: _Attempt, statuses: dict[str, DownloadStatus]) -> bool:
        """True if that settles it. A copy replaces the node's own only if the source vouched for it later."""
        wanted, topic, now_s = attempt.wanted, _topic(attempt.wanted.key), self._clock.monotonic()
        for node_id, status in sorted(statuses.items(), key=lambda pair: pair[1].age_s):
            if (copy := status.copy) is None or (node_id, copy.digest) in attempt.tried:
                continue
            held, confirmed_s = await self._caches[wanted.kind].describe(wanted.key), now_s - status.age_s
            if held and confirmed_s <= self._confirmed_s.get(topic, -math.inf):
                continue
            if not (held and held.digest == copy.digest):
                attempt.tried.add((node_id, copy.digest))
                if not await self._copy(attempt, node_id, copy):
                    continue
            self._confirmed_s[topic] = confirmed_s
            if wanted.is_settled(fresh=confirmed_s >= attempt.began_s):
                return True
        return False

    async def _copy(self, attempt: _Attempt, node_id: str, copy: Copy) -> bool:
        wanted = attempt.wanted
        request = CopyRequest(wanted.kind, _topic(wanted.key), _proof(wanted.key, self._node.info.id))
        try:
            with contextlib.closing(self._mesh.open(node_id, request)) as stream:
                await wanted.take(copy, _pieces(stream, attempt, copy))
        except (OSError, ValueError) as error:
            log.warning("the copy of a download from the sibling %s is of no use: %s", node_id[:8], error)
            return False
        return True

    def _must_wait(self, attempt: _Attempt, statuses: dict[str, DownloadStatus]) -> bool:
        now_s, must_wait = self._clock.monotonic(), False
        for node_id, status in statuses.items():
            progress = status.progress
            if progress is None or not (
                status.is_fetching or self._goes_first(node_id, status.cut_off, attempt)
            ):
                continue
            if node_id not in attempt.waits or attempt.waits[node_id][0] != progress:
                silence_s = min(progress.next_within_s, _LONGEST_SILENCE_S)
                attempt.waits[node_id] = progress, now_s + max(attempt.wanted.patience_s, silence_s)
                if status.is_fetching and progress.steps:
                    attempt.advanced(progress.done_bytes, progress.total_bytes, silence_s)
            must_wait |= now_s < attempt.waits[node_id][1]
        return must_wait

    def _goes_first(self, node_id: str, cut_off: bool, attempt: _Attempt) -> bool:
        return (cut_off, node_id) < (attempt.cut_off, self._node.info.id)

    async def _answer(self, node_id: str, query: DownloadQuery, stream: Channel) -> None:
        if (attempt := self._attempts.get(query.topic)) and self._goes_first(node_id, query.cut_off, attempt):
            attempt.outranked |= node_id not in attempt.waits
        # Read first: a fetch that ends meanwhile has left a copy.
        progress, is_fetching = (attempt.progress, attempt.is_fetching) if attempt else (None, False)
        key = self._key_of(query.kind, query.topic)
        copy = await self._caches[query.kind].describe(key) if key else None
        age_s = self._clock.monotonic() - self._confirmed_s.get(query.topic, -math.inf)
        stream.send(
            frames.encode(
                DownloadStatus(copy, age_s, progress, is_fetching, bool(attempt and attempt.cut_off))
            )
        )

    async def _send_copy(self, node_id: str, request: CopyRequest, stream: Stream) -> None:
        key = self._key_of(request.kind, request.topic)
        if not key or not hmac.compare_digest(request.proof, _proof(key, node_id)):
            return
        with contextlib.suppress(OSError):
            async with contextlib.aclosing(self._caches[request.kind].read(key)) as pieces:
                async for piece in pieces:
                    for start in range(0, len(piece), _PIECE_BYTES):
                        stream.send(piece[start : start + _PIECE_BYTES])
                    await stream.drained()
                    if stream.is_closed:
                        return
            stream.send(b"")

    def _key_of(self, kind: str, topic: bytes) -> str:
        keys = self._caches[kind].keys() if kind in self._caches else ()
        return next((key for key in keys if _topic(key) == topic), "")


async def _pieces(stream: Channel, attempt: _Attempt, copy: Copy) -> AsyncIterator[bytes]:
    done_bytes, patience_s = 0, attempt.wanted.patience_s
    while True:
        attempt.advanced(done_bytes, copy.size_bytes, patience_s)
        try:
            async with asyncio.timeout(patience_s):
                piece = await stream.receive()
        except TimeoutError:
            raise ChannelClosedError(f"nothing came for {patience_s:.0f} s") from None
        if not piece:
            return
        done_bytes += len(piece)
        yield piece


def _topic(key: str) -> bytes:
    """It names a download to siblings that may have no right to it."""
    return hashlib.sha256(key.encode()).digest()


def _proof(key: str, node_id: str) -> bytes:
    return hmac.digest(key.encode(), node_id.encode(), "sha256")
