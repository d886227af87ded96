"""Authorising a request on a node, which must go on when no server is in reach.

The node keeps what each token that it has been shown may do, by the token's hash. While it is connected it
holds a blocking query on those, so a token that was deleted before a cut does not work during one.
"""

import asyncio
import contextlib
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable

import msgspec
import orjson
from aiohttp import web

from client.agent import NodeAgent
from client.api.call import Call
from client.state import files
from client.wakeup import Wakeup
from fsm.records.base import MINUTE, Record
from fsm.world import ChannelClosedError
from rpc.auth.admin_socket import is_admin
from rpc.auth.authorizer import Authorizer
from rpc.auth.grants import EVERYTHING, Grants, capability
from rpc.auth.secrets import hashed, presented
from rpc.http.errors import ApiError, denied
from rpc.http.exchange import MAX_WAIT_S
from rpc.link import tunnel

log = logging.getLogger(__name__)

TOKENS_FILE = "tokens"
MAX_TOKENS = 64
_ASK_S = 4.0
_RETRY_S = 0.25


class SeenTokens(Record, frozen=True):
    # By hash, the longest unused first.
    grants: dict[str, Grants] = {}


class Access:
    def __init__(self, agent: NodeAgent) -> None:
        self._agent, self._enabled = agent, agent.config.acl.enabled
        self._changed = Wakeup()
        stored = self._load() if self._enabled else SeenTokens()
        self._seen = files.DurableFile(agent.world.disk, TOKENS_FILE, stored, stored, self._changed)
        self._unasked: dict[str, None] = {}
        # The known tokens used since the last answer, latest last. Kept apart, so that a use writes no file.
        self._used: dict[str, None] = {}
        self._authorizer = Authorizer(
            lambda secret_hash: self._seen.now.grants.get(secret_hash), self._now_ns
        )

    async def keep_current(self, _: web.Application) -> AsyncIterator[None]:
        """For as long as the application runs."""
        tasks = [asyncio.create_task(w()) for w in (self._follow, self._seen.keep_saved) if self._enabled]
        yield
        for task in tasks:
            task.cancel()

    def is_admin(self, call: Call) -> bool:
        return self._enabled and is_admin(call.request.get_extra_info("socket"))

    def note(self, call: Call) -> None:
        """Learn of a token that is passing through to the servers."""
        if self._enabled and (secret := presented(call.request.headers)):
            self._mark_used(hashed(secret))
            self._ask_about(hashed(secret))

    async def run(self, call: Call, needs: str, handler: Callable[[Call], Awaitable[object]]) -> object:
        if not self._enabled or self.is_admin(call):
            call.grants = EVERYTHING
        if needs == "none" or call.grants is EVERYTHING:
            return await handler(call)
        call.needs.append(capability(needs))
        secret_hash = hashed(presented(call.request.headers))
        self._mark_used(secret_hash)
        # A policy may have been widened a moment ago, so a refusal is worth a question too.
        if (objection := self._authorizer.objection(call)) and not await self._answered(secret_hash):
            if secret_hash in self._seen.now.grants:
                raise denied(f"{objection}, as far as this node knows with no server in reach")
            raise denied("with no server in reach, this node accepts only a token that it was shown before")
        return await self._authorizer.run(call, lambda: handler(call))

    def _mark_used(self, secret_hash: str) -> None:
        if secret_hash in self._seen.now.grants:
            self._used.pop(secret_hash, None)
            self._used[secret_hash] = None

    async def _answered(self, secret_hash: str) -> bool:
        return self._ask_about(secret_hash, again=True) and await self._changed.until(
            lambda: secret_hash not in self._unasked, _ASK_S
        )

    def _ask_about(self, secret_hash: str, *, again: bool = False) -> bool:
        if not self._agent.connected or len(self._unasked) >= MAX_TOKENS:
            return False
        if again or secret_hash not in self._seen.now.grants:
            self._unasked[secret_hash] = None
            self._changed.notify()
        return True

    async def _follow(self) -> None:
        index, problem = "", ""
        while True:
            await self._changed.until(lambda: bool(self._unasked or self._seen.now.grants))
            try:
                index = await self._refresh("") if self._unasked or not index else await self._watch(index)
            except (ChannelClosedError, tunnel.TunnelError, ApiError, ValueError) as error:
                if isinstance(error, ApiError) and error.status < 500 and str(error) != problem:
                    log.warning("the servers will not say what a token may do: %s", problem := str(error))
                index = ""
                await asyncio.sleep(_RETRY_S if self._unasked or not self._agent.connected else _ASK_S)

    async def _watch(self, index: str) -> str:
        """Until the servers have a change, or there is a new token to ask about."""
        async with self._changed.unless(lambda: self._unasked):
            return await self._refresh(index)
        return ""

    async def _refresh(self, index: str) -> str:
        asked = list(self._unasked)
        hashes = list(dict.fromkeys([*self._seen.now.grants, *asked]))
        query = f"index={index}&wait={MAX_WAIT_S:.0f}s" + "".join(f"&hash={each}" for each in hashes)
        body, index = await tunnel.fetch(self._agent.open_stream(), f"/v1/acl/grants?{query}", 4 * _ASK_S)
        grants = msgspec.convert(orjson.loads(body), dict[str, Grants])
        latest = dict.fromkeys([*self._used, *asked])
        self._used.clear()
        by_use = [each for each in (*(h for h in hashes if h not in latest), *latest) if each in grants]
        self._seen.change(grants={each: grants[each] for each in by_use[-MAX_TOKENS:]})
        for each in asked:
            del self._unasked[each]
        self._changed.notify()
        self._authorizer.review()
        return index

    def _now_ns(self) -> int:
        """A board with no battery starts in the past. Then no token that expires can be trusted."""
        now_ns = self._agent.world.clock.wall_ns()
        return now_ns if now_ns > self._agent.link_status().last_contact_ns - MINUTE else sys.maxsize

    def _load(self) -> SeenTokens:
        with contextlib.suppress(files.DamagedFileError):
            return files.load(self._agent.world.disk, TOKENS_FILE, SeenTokens) or SeenTokens()
        return SeenTokens()
