"""Serving the UI's files. They hold no data, so they need no token."""

import functools
import zlib
from pathlib import Path

from aiohttp import web

STATIC = Path(__file__).parent / "static"

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    # With no trusted types allowed, the browser refuses every way of turning text into markup.
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def mount_ui(app: web.Application) -> None:
    app.router.add_get("/", _redirect)
    app.router.add_get("/ui", _redirect)
    app.router.add_get("/ui/{name:.*}", _send)


@functools.cache
def _files() -> dict[str, bytes]:
    """A request picks from these by name, and never names a path."""
    paths = (path for path in STATIC.rglob("*") if path.suffix in _TYPES)
    return {path.relative_to(STATIC).as_posix(): path.read_bytes() for path in paths}


async def _redirect(_: web.Request) -> web.Response:
    return web.Response(status=307, headers={"Location": "/ui/"})


async def _send(request: web.Request) -> web.Response:
    name = request.match_info["name"] or "index.html"
    if (body := _files().get(name)) is None:
        return web.Response(status=404, text="No such page: the web UI is at /ui/", headers=_HEADERS)
    headers = _HEADERS | {"ETag": f'"{zlib.crc32(body):08x}"'}
    if request.headers.get("If-None-Match") == headers["ETag"]:
        return web.Response(status=304, headers=headers)
    return web.Response(body=body, content_type=_TYPES[Path(name).suffix], charset="utf-8", headers=headers)
