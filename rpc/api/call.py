"""A request to a server: how its handler reads the state and changes it."""

from collections.abc import Mapping

from aiohttp import web

from fsm.commands import Command
from fsm.records.cluster import Outcome, Refusal
from fsm.store import Store
from rpc.api.changes import ChangeIndex, Topic
from rpc.api.event_log import EventLog
from rpc.http.errors import NOTHING_DONE, ApiError
from rpc.http.exchange import Exchange
from rpc.http.routes import RouteTable
from rpc.server.server import Server
from rpc.views.common import Json

_STATUS_BY_REFUSAL = {
    Refusal.NOT_FOUND: 404,
    Refusal.INVALID: 400,
    Refusal.CONFLICT: 400,
    Refusal.STALE: NOTHING_DONE,
    Refusal.INTERNAL: 500,
}
# Scripts written for Nomad know a failed `-check-index` by this text and by a 500.
_CHECK_INDEX_FAILED = "Enforcing job modify index"


class Call(Exchange):
    def __init__(
        self,
        request: web.BaseRequest,
        path: Mapping[str, str],
        server: Server,
        changes: ChangeIndex,
        events: EventLog,
    ) -> None:
        super().__init__(request, path)
        self.server, self.changes, self.events = server, changes, events

    async def read(self, topic: Topic | None = None) -> Store:
        """The state, as fresh as the request asks, and once `topic` has changed if it gives an `index`.

        Copy what you need from it before the next `await`.
        """
        index, wait_s = self.number("index"), self.wait_s()
        if not self.flag("stale"):
            await self.server.catch_up()
        if index and topic:
            # An index from the future, as from another cluster, waits for the next change only.
            await self.changes.wait(topic, min(index, self.server.store.index), wait_s)
        store = self.server.store
        self.headers["X-Nomad-Index"] = str(self.changes.index(topic) if topic else store.index)
        self.headers["X-Nomad-KnownLeader"] = "true" if self.server.raft.leader else "false"
        self.headers["X-Nomad-LastContact"] = "0"
        return store

    def read_meta(self) -> Json:
        """What `read` put in the headers, for the replies that repeat it in their body."""
        return {
            "Index": int(self.headers["X-Nomad-Index"]),
            "KnownLeader": self.headers["X-Nomad-KnownLeader"] == "true",
            "LastContact": 0,
        }

    async def submit(self, command: Command) -> Outcome:
        outcome = await self.server.submit(command)
        if outcome.refusal is not None:
            status = (
                500
                if outcome.message.startswith(_CHECK_INDEX_FAILED)
                else _STATUS_BY_REFUSAL[outcome.refusal]
            )
            raise ApiError(status, outcome.message)
        self.headers["X-Nomad-Index"] = str(outcome.index)
        return outcome

    def check_body_id(self, in_body: str, name: str) -> None:
        if in_body not in ("", self.path[name]):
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
