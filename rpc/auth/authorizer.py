"""Holding a request to what its token may do, for as long as the request lasts."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from fsm.records.acl import expired
from fsm.records.base import SECOND
from rpc.auth.grants import Grants
from rpc.auth.secrets import hashed, presented
from rpc.http.errors import denied
from rpc.http.exchange import Exchange

_EXPIRED = "the token has expired"


class Authorizer:
    def __init__(self, grants_of: Callable[[str], Grants | None], now_ns: Callable[[], int]) -> None:
        """`grants_of` takes the hash of a secret, and gives None for one that is no token's."""
        self._grants_of, self._now_ns = grants_of, now_ns
        self._reads: dict[Exchange, asyncio.Timeout] = {}

    def objection(self, call: Exchange) -> str:
        """Why its token, as it stands now, does not meet all that the call has needed so far, or ""."""
        if (grants := self._grants_of(hashed(presented(call.request.headers)))) is None:
            return "there is no such token"
        if expired(grants.expires_ns, self._now_ns()):
            return _EXPIRED
        call.grants = grants
        return call.unmet_need()

    async def run(self, call: Exchange, work: Callable[[], Awaitable[object]]) -> object:
        """A read, stream or shell ends when its token expires or loses the right. A write may finish."""
        call.recheck = partial(self._check, call)
        call.recheck()
        if call.request.method != "GET":
            return await work()
        left_s = (call.grants.expires_ns - self._now_ns()) / SECOND
        permit = asyncio.timeout(left_s if call.grants.expires_ns else None)
        try:
            async with permit:
                self._reads[call] = permit
                return await work()
        except TimeoutError:
            if not permit.expired():
                raise
        finally:
            del self._reads[call]
        if call.request.writer.output_size and (transport := call.request.transport):
            transport.abort()
            return web.Response(status=403)
        raise denied(self.objection(call) or _EXPIRED)

    def review(self) -> None:
        """To be called when tokens or policies have changed."""
        for call, permit in self._reads.items():
            if not permit.expired() and self.objection(call):
                permit.reschedule(0)

    def _check(self, call: Exchange) -> None:
        if objection := self.objection(call):
            raise denied(objection)
