"""A request to a server: how its handler reads the state and changes it."""

import logging
from collections.abc import Awaitable, Callable, Mapping

from aiohttp import web

from fsm import words
from fsm.commands import Command, RecordEvent, RestorePart
from fsm.records.base import MILLISECOND
from fsm.records.cluster import Outcome, Refusal
from fsm.records.scopes import name_of, namespace_of
from fsm.store import Store
from rpc.api import audit
from rpc.api.changes import Topic
from rpc.api.observer import Observer
from rpc.api.shared_reads import AnsweredError, Reply, SharedRead
from rpc.auth.secrets import presented
from rpc.http.errors import NOTHING_DONE, ApiError
from rpc.http.exchange import FIRST_LOCAL_INDEX, Exchange
from rpc.http.routes import RouteTable
from rpc.server.errors import UnavailableError, UncertainError
from rpc.views.common import Json

_STATUS_BY_REFUSAL = {
    Refusal.NOT_FOUND: 404,
    Refusal.INVALID: 400,
    Refusal.CONFLICT: 400,
    Refusal.STALE: NOTHING_DONE,
    Refusal.INTERNAL: 500,
}

_log = logging.getLogger("moorage.server")


class Call(Exchange):
    def __init__(self, request: web.BaseRequest, path: Mapping[str, str], observer: Observer) -> None:
        super().__init__(request, path)
        self.server, self.changes, self.events = observer.server, observer.changes, observer.events
        self._observer = observer
        self.is_recorded = self.has_written = False
        self._shared: SharedRead | None = None

    async def read(self, topic: Topic | None = None) -> Store:
        """The state, as fresh as the request asks, and once `topic` has changed if it gives an `index`.

        Copy what you need from it before the next `await`.
        """
        index, wait_s = self.number("index"), self.wait_s()
        if not self.flag("stale"):
            await self.server.catch_up()
        if topic and 0 < index < FIRST_LOCAL_INDEX:
            await self.changes.wait(topic, index, wait_s)
            self.in_background = True
            await self._share_or_take_turn()
        else:
            await self.take_turn()
        self.recheck()
        store = self.server.store
        self.headers["X-Nomad-Index"] = str(self.changes.index(topic) if topic else store.index)
        self.headers["X-Nomad-KnownLeader"] = "true" if self.server.raft.leader else "false"
        self.headers["X-Nomad-LastContact"] = str(round(self._observer.leaderless_s() * 1000))
        return store

    async def _share_or_take_turn(self) -> None:
        """Raises AnsweredError."""
        query = tuple(pair for pair in self.request.query.items() if pair[0] not in ("index", "wait"))
        # As routes are matched: an escaped slash is part of a name.
        question = (self.request.rel_url.raw_path, query, presented(self.request.headers))
        if other := self._observer.open_reads.get(question):
            reply = await other.join()
            await self.take_turn()
            self.recheck()
            if reply:
                raise AnsweredError(reply)
            return
        self.stop_sharing()
        self._shared = self._observer.open_reads[question] = SharedRead()
        try:
            await self.take_turn()
        finally:
            del self._observer.open_reads[question]

    @property
    def is_shared(self) -> bool:
        return self._shared is not None and self._shared.has_joiners

    def stop_sharing(self, reply: Reply | None = None) -> None:
        if self._shared:
            self._shared.finish(reply)
            self._shared = None

    async def answer(self, handler: Callable[["Call"], Awaitable[object]]) -> object:
        try:
            result = await handler(self)
            if self.is_shared:
                result = result if isinstance(result, web.StreamResponse) else self.json(result)
                if (
                    isinstance(result, web.Response)
                    and result.status == 200
                    and isinstance(result.body, bytes)
                ):
                    self.stop_sharing(Reply(result.body, dict(result.headers)))
            return result
        except AnsweredError as answered:
            return web.Response(body=answered.reply.body, headers=answered.reply.headers)
        finally:
            self.stop_sharing()

    def read_meta(self) -> Json:
        """What `read` put in the headers, for the replies that repeat it in their body."""
        return {
            "Index": int(self.headers["X-Nomad-Index"]),
            "KnownLeader": self.headers["X-Nomad-KnownLeader"] == "true",
            "LastContact": int(self.headers["X-Nomad-LastContact"]) * MILLISECOND,
        }

    async def propose(self, command: Command) -> Outcome:
        """The request joins the history with its first command that takes effect, in the same entry."""
        is_part = isinstance(command, RestorePart) and not command.last
        event = None if self.is_recorded or is_part else audit.describe(self, self.server.store, command)
        outcome = await self.server.submit(command, event)
        self.has_written |= not is_part and outcome.refusal is None
        self.is_recorded |= event is not None and outcome.refusal is None
        return outcome

    async def record(self) -> None:
        """For what leaves no other trace in the state. Repairs must go on where it cannot be written."""
        if not self.is_recorded and self.server.store.cluster.level > 1:
            self.is_recorded = True
            try:
                await self.server.submit(RecordEvent(event := audit.describe(self, self.server.store)))
            except (UnavailableError, UncertainError):
                _log.warning("missing from the history: %s, by %s", event.text, event.actor)

    async def submit(self, command: Command) -> Outcome:
        outcome = await self.propose(command)
        if outcome.refusal is not None:
            # Scripts written for Nomad expect a 500 from a failed `-check-index`.
            stale_index = outcome.message.startswith(words.CHECK_INDEX_FAILED)
            raise ApiError(500 if stale_index else _STATUS_BY_REFUSAL[outcome.refusal], outcome.message)
        self.headers["X-Nomad-Index"] = str(outcome.index)
        return outcome

    def require_namespace(self, key: str) -> None:
        """Before the log too, because a server of level 1 would take a key for a name."""
        if not self.server.store.has_namespace(namespace := namespace_of(key)):
            raise ApiError(
                400, f'The namespace "{namespace}" does not exist: `moorage namespace apply` makes it'
            )

    def check_body_id(self, in_body: str, name: str) -> None:
        if in_body not in ("", name_of(self.path[name])):
            raise ApiError(400, f"{name.title()} ID does not match")


class Routes(RouteTable[Call]):
    pass


def written(outcome: Outcome, *warnings: str) -> Json:
    """The reply to a write."""
    return {
        "EvalID": outcome.eval_ids[0] if outcome.eval_ids else "",
        "EvalCreateIndex": outcome.index if outcome.eval_ids else 0,
        "Index": outcome.index,
        "Warnings": "\n".join((*warnings, *outcome.warnings)),
    }
