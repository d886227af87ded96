"""How a node's API reaches a server in the same process, whose code it may not import."""

from typing import Protocol

from aiohttp import web

from rpc.http.metrics import Metric
from rpc.views.common import Json


class ServerApi(Protocol):
    async def handle(self, request: web.BaseRequest) -> web.StreamResponse: ...

    async def reaches_leader(self) -> bool: ...

    def describe(self) -> Json:
        """The server's part of `/v1/agent/self`."""

    def health(self) -> Json:
        """The server's part of `/v1/agent/health`."""

    def metrics(self) -> list[Metric]: ...


SERVER_API = web.AppKey("server_api", ServerApi)
