"""One GET, as real servers need it: signed redirects, long headers, proxies and slow links."""

import contextlib
import string
import urllib.request
from collections.abc import AsyncIterator
from typing import NamedTuple
from urllib.parse import quote

import aiohttp
from yarl import URL

from client.hooks.uplink import narrow_socket

_MAX_REDIRECTS = 10
_MAX_HEADER_BYTES = 256 * 1024
_REDIRECTS = (301, 302, 303, 307, 308)
_CREDENTIALS = ("authorization", "cookie", "proxy-authorization")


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


def url_as_written(text: str) -> URL:
    """Escaped only where it must be: a signed URL does not survive being tidied up. Raises ValueError."""
    parts = URL(text, encoded=True)
    if not parts.raw_authority.isascii():
        return URL(text)
    return URL(quote(text, safe=string.punctuation, errors="surrogateescape"), encoded=True)


@contextlib.asynccontextmanager
async def get(request: Request, timeout_s: float) -> AsyncIterator[aiohttp.ClientResponse]:
    """`timeout_s` is the longest silence. Raises DownloadError, also for trouble in reading the body."""
    try:
        async with (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=not request.insecure, socket_factory=narrow_socket),
                timeout=aiohttp.ClientTimeout(connect=timeout_s, sock_read=timeout_s),
                # What is stored is what was sent, so that a broken download can go on from there.
                auto_decompress=False,
                max_line_size=_MAX_HEADER_BYTES,
                max_field_size=_MAX_HEADER_BYTES,
            ) as session,
            await _follow(session, request.url, request.headers) as response,
        ):
            yield response
    except TimeoutError:
        raise DownloadError(f"the server was silent for {timeout_s:.0f} s", transient=True) from None
    except aiohttp.ClientConnectorError as error:
        raise DownloadError(str(error), transient=True) from None
    except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError):
        raise DownloadError("the connection broke", transient=True) from None
    except aiohttp.ClientHttpProxyError as error:
        raise DownloadError(f"the proxy answered {error.status}", transient=error.status >= 500) from None
    except (aiohttp.ClientError, ValueError) as error:
        raise DownloadError(f"the request failed ({type(error).__name__})", transient=False) from None


async def _follow(
    session: aiohttp.ClientSession, url: URL, headers: dict[str, str]
) -> aiohttp.ClientResponse:
    """Not aiohttp's own following, which keeps the first hop's proxy and requotes each target."""
    for _ in range(_MAX_REDIRECTS + 1):
        response = await session.get(url, headers=headers, proxy=_proxy_for(url), allow_redirects=False)
        if response.status not in _REDIRECTS or "Location" not in response.headers:
            return response
        response.release()
        before, url = url, url.join(url_as_written(response.headers["Location"]))
        if url.scheme not in ("http", "https"):
            raise DownloadError("the server redirected it to what is not an HTTP URL", transient=False)
        if url.origin() != before.origin():
            headers = {name: value for name, value in headers.items() if name.lower() not in _CREDENTIALS}
    raise DownloadError(f"the server redirected it more than {_MAX_REDIRECTS} times", transient=False)


def _proxy_for(url: URL) -> str | None:
    """Not aiohttp's own reading of the environment, which would also lend the agent's .netrc to any job."""
    host = url.host or ""
    if host in ("localhost", "::1") or host.startswith("127.") or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(url.scheme)
