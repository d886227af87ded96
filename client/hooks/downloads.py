"""The node's cache of downloads. A broken one goes on where it stopped, even under a new agent."""

import asyncio
import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import BinaryIO
from weakref import WeakValueDictionary

import aiohttp
import orjson

from client.hooks import archives
from client.hooks.artifact_cache import DIGEST, WHOLE, ArtifactCache
from client.hooks.http_get import DownloadError, Request, get
from client.hooks.uplink import Uplink, Window
from client.interfaces.sharing import ARTIFACTS, Copy, Progress, Sharing

MAX_CACHE_BYTES = 2 << 30
# A download or an archive may not take the last of the disk, which the agent's own records need.
SPARE_DISK_BYTES = 64 << 20
_FRUITLESS_TRIES = 3
_RETRY_S = 1.0
_TIMEOUT_S = 60.0
_TIMEOUT_WITH_A_COPY_S = 5.0
_SIBLING_TIMEOUT_S = 20.0
# To kinds of archive. Any other label is taken for noise, such as the "UTF-8" that object stores repeat.
_ENCODINGS = {"gzip": "gz", "x-gzip": "gz", "zstd": "zst"}
_UNREADABLE_ENCODINGS = ("br", "compress", "deflate")
_NO_ROOM = "it does not fit on the node's disk"


class Downloads:
    def __init__(self, folder: Path, uplink: Uplink) -> None:
        self._folder, self._uplink = ArtifactCache(folder).folder, uplink
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # One that waits for another task's download of the same file advances with it.
        self._watchers: dict[str, list[Progress]] = {}

    async def open(
        self,
        request: Request,
        say: Callable[[str], None],
        advanced: Progress = lambda *_: None,
        sharing: Sharing | None = None,
    ) -> BinaryIO:
        """Raises DownloadError or OSError."""
        # All of the request is in the key, so a job gets from the cache only what it could have fetched.
        key = hashlib.sha256(
            orjson.dumps([str(request.url), *request[1:]], option=orjson.OPT_SORT_KEYS)
        ).hexdigest()
        watchers = self._watchers.setdefault(key, [])
        watchers.append(advanced)
        try:
            return await self._open(key, request, say, sharing)
        finally:
            watchers.remove(advanced)
            if not watchers:
                del self._watchers[key]

    async def _open(
        self, key: str, request: Request, say: Callable[[str], None], sharing: Sharing | None
    ) -> BinaryIO:
        async with self._locks.setdefault(key, asyncio.Lock()):
            self._folder.parent.mkdir(mode=0o700, exist_ok=True)
            (self._folder / key).mkdir(parents=True, exist_ok=True)
            download = _Download(self._folder / key, request, self._uplink, self._watchers[key], say)
            try:
                await download.refresh(sharing)
                return download.whole.open("rb")
            finally:
                os.utime(self._folder / key)
                self._evict()

    async def clear(self) -> None:
        """All but those under way."""
        for entry in await asyncio.to_thread(lambda: list(self._folder.iterdir())):
            if entry.name not in self._locks:
                async with self._locks.setdefault(entry.name, asyncio.Lock()):
                    await asyncio.to_thread(shutil.rmtree, entry, ignore_errors=True)

    def _evict(self) -> None:
        """Those used longest ago. One that is open stays readable."""
        total_bytes = 0
        for entry in sorted(self._folder.iterdir(), key=lambda entry: -entry.stat().st_mtime_ns):
            # `clear` may be removing it.
            with contextlib.suppress(FileNotFoundError):
                total_bytes += sum(file.stat().st_size for file in entry.iterdir())
            if total_bytes > MAX_CACHE_BYTES and entry.name not in self._locks:
                shutil.rmtree(entry)


class _Download:
    """Beside each file is its tag: the ETag or the date by which the server tells if it has changed.

    It is a `Wanted`.
    """

    kind = ARTIFACTS

    def __init__(
        self,
        folder: Path,
        request: Request,
        uplink: Uplink,
        watchers: list[Progress],
        say: Callable[[str], None],
    ) -> None:
        self._request, self._uplink, self._watchers = request, uplink, watchers
        self.key, self._say, self._is_shared = folder.name, say, False
        self._report: Progress = self.advanced
        self.whole, self._part, self._digest = folder / WHOLE, folder / "part", folder / DIGEST
        # Holds the Content-Encoding of the part.
        self._encoding = folder / "part.encoding"

    async def refresh(self, sharing: Sharing | None) -> None:
        # With no checksum a sibling has to be believed. That would weaken HTTPS, but not plain HTTP.
        sharing = sharing if self._request.checksum or self._request.url.scheme == "http" else None
        self._is_shared = sharing is not None
        if self._request.checksum and self.whole.exists():
            if not await self._mismatch(self.whole):
                await self._offer()
                return
            self._digest.unlink(missing_ok=True)
            self.whole.unlink()
        if sharing:
            await sharing.obtain(self)
        else:
            await self.fetch(self.advanced)

    @property
    def patience_s(self) -> float:
        return self._uplink.timeout_s(_TIMEOUT_WITH_A_COPY_S if self.whole.exists() else _SIBLING_TIMEOUT_S)

    def advanced(self, done_bytes: int, total_bytes: int, next_within_s: float) -> None:
        for watcher in self._watchers:
            watcher(done_bytes, total_bytes, next_within_s)

    def is_settled(self, *, fresh: bool) -> bool:
        return fresh or bool(self._request.checksum)

    async def fetch(self, advanced: Progress) -> bool:
        self._report = advanced
        try:
            await self._fetch_while_there_is_progress()
        except DownloadError as error:
            if not (error.transient and self.whole.exists()):
                raise
            self._say(f"Using the node's copy of an artifact, since the download failed: {error}")
            return False
        await self._offer()
        return True

    async def take(self, copy: Copy, pieces: AsyncIterator[bytes]) -> None:
        taken, room_bytes = self.whole.with_name("taken"), min(self._room_bytes(), copy.size_bytes)
        try:
            with taken.open("wb") as file:
                async for piece in pieces:
                    if file.tell() + len(piece) > room_bytes:
                        raise ValueError("it is larger than the sibling said, or than the disk has room for")
                    file.write(piece)
                file.flush()
                await asyncio.to_thread(os.fdatasync, file.fileno())
            if problem := await self._mismatch(taken):
                raise ValueError(problem)
            if (digest := await self._digest_of(taken)) != copy.digest:
                raise ValueError("it is not what the sibling had downloaded")
            _tag(taken).write_text(copy.tag if copy.tag.isascii() and copy.tag.isprintable() else "")
            self._keep(taken)
        finally:
            taken.unlink(missing_ok=True)
        self._digest.write_text(digest)
        self._part.unlink(missing_ok=True)
        self._say("Copied an artifact from a sibling")

    async def _offer(self) -> None:
        if self._is_shared and not _read(self._digest):
            # A full disk may cost the siblings their copy, and must not cost this node its own.
            with contextlib.suppress(OSError):
                self._digest.write_text(await self._digest_of(self.whole))

    async def _digest_of(self, checked: Path) -> str:
        return self._request.checksum or f"sha256:{await _hash(checked, 'sha256')}"

    async def _fetch_while_there_is_progress(self) -> None:
        fruitless, most_bytes = 0, _size(self._part)
        while True:
            try:
                return await self._fetch()
            except DownloadError as error:
                fruitless = 0 if _size(self._part) > most_bytes else fruitless + 1
                most_bytes = max(most_bytes, _size(self._part))
                if not error.transient or fruitless >= (1 if self.whole.exists() else _FRUITLESS_TRIES):
                    raise
            await asyncio.sleep(_RETRY_S * fruitless)

    async def _fetch(self) -> None:
        headers = {"Accept-Encoding": "identity", **self._request.headers, **self._conditions()}
        timeout_s = self._uplink.timeout_s(_TIMEOUT_WITH_A_COPY_S if self.whole.exists() else _TIMEOUT_S)
        async with get(self._request._replace(headers=headers), timeout_s) as response:
            if response.status == 304 and self.whole.exists():
                return
            resumed = await self._receive(response)
        if problem := await self._decode() or await self._mismatch(self._part):
            self._part.unlink()
            # The two pieces may be of different files.
            raise DownloadError(problem, transient=resumed)
        self._keep(self._part)

    def _keep(self, file: Path) -> None:
        self._digest.unlink(missing_ok=True)
        _tag(self.whole).unlink(missing_ok=True)
        file.replace(self.whole)
        _tag(file).replace(_tag(self.whole))

    def _conditions(self) -> dict[str, str]:
        tag = _read(_tag(self._part))
        if (size := _size(self._part)) and (tag or self._request.checksum):
            return {"Range": f"bytes={size}-"} | ({"If-Range": tag} if tag else {})
        if self.whole.exists() and (tag := _read(_tag(self.whole))):
            return {"If-None-Match" if tag.startswith('"') else "If-Modified-Since": tag}
        return {}

    async def _receive(self, response: aiohttp.ClientResponse) -> bool:
        """True if it went on from an earlier try."""
        status, headers = response.status, response.headers
        encoding = headers.get("Content-Encoding", "").lower()
        encoding = encoding if encoding in (*_ENCODINGS, *_UNREADABLE_ENCODINGS) else ""
        resumed = (
            status == 206
            and headers.get("Content-Range", "").startswith(f"bytes {_size(self._part)}-")
            and encoding == _read(self._encoding)
        )
        if status != 200 and not resumed:
            if status in (206, 416):
                self._part.unlink(missing_ok=True)
            transient = status in (206, 408, 416, 429) or status >= 500
            raise DownloadError(f"the server answered with status {status}", transient=transient)
        with self._part.open("ab" if resumed else "wb") as file:
            if not resumed:
                # A weak ETag does not promise the same bytes.
                etag = headers.get("ETag", "")
                tag = etag if etag.startswith('"') else headers.get("Last-Modified", "")
                _tag(self._part).write_text(tag if tag.isascii() else "")
                self._encoding.write_text(encoding)
            await self._store_body(response, file)
        total = re.fullmatch(r"bytes \d+-\d+/(\d{1,18})", headers.get("Content-Range", ""))
        if resumed and total and int(total[1]) > _size(self._part):
            raise DownloadError("the server sent only a part of it", transient=True)
        return resumed

    async def _store_body(self, response: aiohttp.ClientResponse, file: BinaryIO) -> None:
        transport = response.connection.transport if response.connection else None
        window = Window(transport.get_extra_info("socket") if transport else None)
        room_bytes = self._room_bytes()
        total_bytes = file.tell() + response.content_length if response.content_length else 0
        async for chunk in response.content.iter_chunked(self._uplink.chunk_bytes):
            if (room_bytes := room_bytes - len(chunk)) < 0:
                self._part.unlink()
                raise DownloadError(_NO_ROOM, transient=False)
            file.write(chunk)
            window.took(len(chunk))
            self._report(file.tell(), total_bytes, 0.0)
            await self._uplink.ration(len(chunk))
        file.flush()
        await asyncio.to_thread(os.fdatasync, file.fileno())

    async def _decode(self) -> str:
        """Undo the part's Content-Encoding. Returns what is wrong with it, if anything."""
        encoding = _read(self._encoding)
        # Servers also give the label to files that are compressed by nature, and then it is to be ignored.
        if not encoding or (self._request.checksum and not await self._mismatch(self._part)):
            return ""
        if (kind := _ENCODINGS.get(encoding)) is None:
            return f'the server sent it with the Content-Encoding "{encoding}", which was not asked for'
        decoded = self._part.with_suffix(".decoded")
        try:
            await asyncio.to_thread(archives.decompress, self._part, kind, decoded, self._room_bytes())
            named_for_it = self._request.url.name.endswith((f".{kind}", f".t{kind}"))
            if not named_for_it or _first_bytes(decoded) == _first_bytes(self._part):
                decoded.replace(self._part)
        except archives.ArchiveError as error:
            return str(error)
        finally:
            decoded.unlink(missing_ok=True)
        return ""

    def _room_bytes(self) -> int:
        return shutil.disk_usage(self._part.parent).free - SPARE_DISK_BYTES

    async def _mismatch(self, path: Path) -> str:
        if not self._request.checksum:
            return ""
        algorithm, _, wanted = self._request.checksum.partition(":")
        found = await _hash(path, algorithm)
        return "" if found == wanted.lower() else f"its {algorithm} checksum is {found}, not {wanted}"


async def _hash(path: Path, algorithm: str) -> str:
    def digest() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, algorithm).hexdigest()

    return await asyncio.to_thread(digest)


def _tag(path: Path) -> Path:
    return path.with_suffix(".tag")


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _read(path: Path) -> str:
    with contextlib.suppress(OSError, ValueError):
        return path.read_text()
    return ""
