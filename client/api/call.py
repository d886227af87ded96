"""A request to a node."""

from aiohttp import web

from client.agent import NodeAgent
from client.api.site_state import SiteState
from client.errors import UnknownAllocError
from fsm.records.alloc import Alloc
from fsm.records.job import Group
from rpc.http.errors import ApiError
from rpc.http.exchange import Exchange
from rpc.http.routes import RouteTable


class Call(Exchange):
    def __init__(self, request: web.BaseRequest, agent: NodeAgent) -> None:
        super().__init__(request, {})
        self.agent = agent
        self._site: SiteState | None = None

    async def survey(self) -> None:
        """Before `site` is read."""
        agent = self.agent
        self._site = SiteState(agent.site, await agent.survey.members(), agent.voter_name)

    @property
    def site(self) -> SiteState:
        assert self._site
        return self._site

    def has_alloc(self, alloc_id: str) -> bool:
        try:
            self.agent.alloc(alloc_id)
        except UnknownAllocError:
            return False
        return True

    @property
    def alloc(self) -> Alloc:
        return self.agent.alloc(self.path["alloc"])

    @property
    def group(self) -> Group:
        alloc = self.alloc
        return self.agent.version(alloc.id).group_of(alloc)

    def task_name(self) -> str:
        if not (name := self.text("task")):
            raise ApiError(400, "must provide task name")
        if self.group.task(name) is None:
            raise ApiError(400, f'unknown task name "{name}"')
        return name


class Routes(RouteTable[Call]):
    pass
