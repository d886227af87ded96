"""The node's cache of downloads. A broken one goes on where it stopped, even under a new agent."""

import asyncio
import contextlib
import hashlib
import os
import re
import shutil
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple
from weakref import WeakValueDictionary

import aiohttp
import orjson
from yarl import URL

MAX_CACHE_BYTES = 2 << 30
# A download or an archive may not take the last of the disk, which the agent's own records need.
SPARE_DISK_BYTES = 64 << 20
_FORMAT = 1
_FRUITLESS_TRIES = 3
_RETRY_S = 1.0
_TIMEOUT_S = 60.0
_TIMEOUT_WITH_A_COPY_S = 5.0


class DownloadError(Exception):
    """Its text never holds the URL, in which there may be a secret."""

    def __init__(self, message: str, *, transient: bool) -> None:
        super().__init__(message)
        self.transient = transient


class Request(NamedTuple):
    url: URL
    headers: dict[str, str]
    # Such as "sha256:ab12...", or empty.
    checksum: str = ""
    insecure: bool = False


class Downloads:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / f"v{_FORMAT}"
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def open(self, request: Request, say: Callable[[str], None]) -> BinaryIO:
        """Raises DownloadError or OSError."""
        # All of the request is in the key, so a job gets from the cache only what it could have fetched.
        key = hashlib.sha256(
            orjson.dumps([str(request.url), *request[1:]], option=orjson.OPT_SORT_KEYS)
        ).hexdigest()
        async with self._locks.setdefault(key, asyncio.Lock()):
            self._folder.parent.mkdir(mode=0o700, exist_ok=True)
            (self._folder / key).mkdir(parents=True, exist_ok=True)
            download = _Download(self._folder / key, request)
            try:
                await download.refresh(say)
                return download.whole.open("rb")
            finally:
                os.utime(self._folder / key)
                self._evict()

    def _evict(self) -> None:
        """Those used longest ago. One that is open stays readable."""
        total_bytes = 0
        for entry in sorted(self._folder.iterdir(), key=lambda entry: -entry.stat().st_mtime_ns):
            total_bytes += sum(file.stat().st_size for file in entry.iterdir())
            if total_bytes > MAX_CACHE_BYTES and entry.name not in self._locks:
                shutil.rmtree(entry)


class _Download:
    """Beside each file is its tag: the ETag or the date by which the server tells if it has changed."""

    def __init__(self, folder: Path, request: Request) -> None:
        self._request, self.whole, self._part = request, folder / "whole", folder / "part"

    async def refresh(self, say: Callable[[str], None]) -> None:
        if self._request.checksum and self.whole.exists():
            if not await self._mismatch(self.whole):
                return
            self.whole.unlink()
        try:
            await self._fetch_while_there_is_progress()
        except DownloadError as error:
            if not (error.transient and self.whole.exists()):
                raise
            say(f"Using the node's copy of an artifact, since the download failed: {error}")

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
        request, timeout_s = self._request, _TIMEOUT_WITH_A_COPY_S if self.whole.exists() else _TIMEOUT_S
        timeout = aiohttp.ClientTimeout(connect=timeout_s, sock_read=timeout_s)
        headers = {"Accept-Encoding": "identity", **request.headers, **self._conditions()}
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, auto_decompress=False) as session,
                session.get(
                    request.url, headers=headers, ssl=not request.insecure, proxy=_proxy_for(request.url)
                ) as response,
            ):
                if response.status == 304 and self.whole.exists():
                    return
                resumed = await self._receive(response)
        except TimeoutError:
            raise DownloadError(f"the server was silent for {timeout_s:g} s", transient=True) from None
        except aiohttp.ClientConnectorError as error:
            raise DownloadError(str(error), transient=True) from None
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError):
            raise DownloadError("the connection broke", transient=True) from None
        except (aiohttp.ClientError, ValueError) as error:
            raise DownloadError(f"the request failed ({type(error).__name__})", transient=False) from None
        if mismatch := await self._mismatch(self._part):
            self._part.unlink()
            # The two pieces may be of different files.
            raise DownloadError(mismatch, transient=resumed)
        _tag(self.whole).unlink(missing_ok=True)
        self._part.replace(self.whole)
        _tag(self._part).replace(_tag(self.whole))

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
        resumed = status == 206 and headers.get("Content-Range", "").startswith(f"bytes {_size(self._part)}-")
        if status != 200 and not resumed:
            if status in (206, 416):
                self._part.unlink(missing_ok=True)
            transient = status in (206, 408, 416, 429) or status >= 500
            raise DownloadError(f"the server answered with status {status}", transient=transient)
        room_bytes = shutil.disk_usage(self._part.parent).free - SPARE_DISK_BYTES
        with self._part.open("ab" if resumed else "wb") as file:
            if not resumed:
                # A weak ETag does not promise the same bytes.
                tag = (
                    etag
                    if (etag := headers.get("ETag", "")).startswith('"')
                    else headers.get("Last-Modified", "")
                )
                _tag(self._part).write_text(tag if tag.isascii() else "")
            async for chunk in response.content.iter_any():
                if (room_bytes := room_bytes - len(chunk)) < 0:
                    self._part.unlink()
                    raise DownloadError("it does not fit on the node's disk", transient=False)
                file.write(chunk)
            file.flush()
            await asyncio.to_thread(os.fdatasync, file.fileno())
        total = re.fullmatch(r"bytes \d+-\d+/(\d{1,18})", headers.get("Content-Range", ""))
        if resumed and total and int(total[1]) > _size(self._part):
            raise DownloadError("the server sent only a part of it", transient=True)
        return resumed

    async def _mismatch(self, path: Path) -> str:
        if not self._request.checksum:
            return ""
        algorithm, _, wanted = self._request.checksum.partition(":")

        def digest() -> str:
            with path.open("rb") as file:
                return hashlib.file_digest(file, algorithm).hexdigest()

        found = await asyncio.to_thread(digest)
        return "" if found == wanted.lower() else f"its {algorithm} checksum is {found}, not {wanted}"


def _proxy_for(url: URL) -> str | None:
    """Not aiohttp's own reading of the environment, which would also lend the agent's .netrc to any job."""
    host = url.host or ""
    if host in ("localhost", "::1") or host.startswith("127.") or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(url.scheme)


def _tag(path: Path) -> Path:
    return path.with_suffix(".tag")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _read(path: Path) -> str:
    with contextlib.suppress(OSError, ValueError):
        return path.read_text()
    return ""
