import asyncio
import re

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from yarl import URL

from rpc.http.routes import application
from rpc.ui.files import STATIC


async def api(_):
    return web.Response(status=418)


def get(path, **headers):
    async def ask():
        async with TestClient(TestServer(application(api))) as client:
            reply = await client.get(URL(path, encoded=True), headers=headers, allow_redirects=False)
            return reply.status, reply.headers

    return asyncio.run(ask())


def test_the_page_comes_with_a_strict_policy():
    status, headers = get("/ui/")
    policy = headers["Content-Security-Policy"]
    assert (status, headers["Content-Type"]) == (200, "text/html; charset=utf-8")
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


def test_the_root_leads_to_the_ui():
    assert get("/")[1]["Location"] == get("/ui")[1]["Location"] == "/ui/"


def test_an_unchanged_file_is_not_sent_again():
    assert get("/ui/app.js", **{"If-None-Match": get("/ui/app.js")[1]["ETag"]})[0] == 304


def test_nothing_else_is_served():
    assert [get(path)[0] for path in ("/ui/..%2Ffiles.py", "/ui/pages", "/ui/%00")] == [404] * 3


def test_no_script_makes_markup_from_text():
    scripts = "".join(path.read_text() for path in STATIC.rglob("*.js"))
    assert "textContent" in scripts
    assert re.findall(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|https?://", scripts) == []
