"""The whole site as one node sees it with no server. It asks its siblings, and keeps their last answers."""

import asyncio
import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from client.context import NodeContext
from client.site import frames
from client.site.frames import Holdings, HoldingsQuery
from client.site.mesh import Mesh
from fsm.records.alloc import Alloc, Reach
from fsm.records.job import Job, JobVersion
from fsm.records.node import Node, NodeInfo, NodeStatus, Room
from fsm.world import Channel
from rpc.link.protocol import MalformedFrameError

_ANSWER_S = 2.0
# One command makes several requests.
_FRESH_S = 0.5
# In the dark, so that a machine which dies is remembered with about what it ran.
_EVERY_S = 300.0
# Not for a link that is only changing its server.
_DARK_AFTER_S = 1.0
_PIECE_BYTES = 32 * 1024
_MOST_BYTES = 16 << 20
_ENDED_TOLD = 50


@dataclass(frozen=True)
class Member:
    holdings: Holdings
    in_reach: bool


class Survey:
    def __init__(
        self, node: NodeContext, mesh: Mesh | None, own: Callable[[], Holdings], connected: Callable[[], bool]
    ) -> None:
        self._node, self._mesh, self._own, self._connected = node, mesh, own, connected
        self._answers: dict[str, Holdings] = {}
        self._answered: set[str] = set()
        self._asked_s, self._asking = -math.inf, asyncio.Lock()
        if mesh:
            mesh.serve(HoldingsQuery, self._answer)

    async def run(self) -> None:
        while True:
            await self._node.changed.until(lambda: not self._connected())
            if not await self._node.changed.until(self._connected, _DARK_AFTER_S):
                await self._ask_all()
                await self._node.changed.until(self._connected, _EVERY_S)
            if self._connected():
                self._answers = {}

    async def members(self) -> list[Member]:
        """This node first."""
        await self._ask_all()
        members = [Member(self._own(), in_reach=True)]
        for sibling in self._mesh.roster.values() if self._mesh else ():
            bare = Node(NodeInfo(sibling.id, sibling.name, Room(), site=self._node.info.site), 0)
            holdings = self._answers.get(sibling.id) or Holdings(bare)
            in_reach = sibling.id in self._answered and sibling.id in self._answers
            members.append(Member(holdings if in_reach else _as_last_heard(holdings), in_reach))
        return members

    async def _ask_all(self) -> None:
        clock = self._node.world.clock
        async with self._asking:
            if self._mesh and clock.monotonic() - self._asked_s > _FRESH_S:
                reachable = self._mesh.reachable()
                answers = await asyncio.gather(*(self._ask(self._mesh, node_id) for node_id in reachable))
                news = {node_id: each for node_id, each in zip(reachable, answers, strict=True) if each}
                self._answers, self._answered, self._asked_s = (
                    self._answers | news,
                    set(news),
                    clock.monotonic(),
                )

    async def _ask(self, mesh: Mesh, node_id: str) -> Holdings | None:
        data = bytearray()
        try:
            with contextlib.closing(mesh.open(node_id, HoldingsQuery())) as stream:
                async with asyncio.timeout(_ANSWER_S):
                    while (piece := await stream.receive()) and len(data) < _MOST_BYTES:
                        data += piece
            told = frames.decode(bytes(data))
        except (OSError, MalformedFrameError):
            return None
        return _believed(told, node_id) if isinstance(told, Holdings) and told.node.id == node_id else None

    async def _answer(self, _: str, __: HoldingsQuery, stream: Channel) -> None:
        data = frames.encode(_for_a_sibling(self._own()))
        for start in range(0, len(data), _PIECE_BYTES):
            stream.send(data[start : start + _PIECE_BYTES])
            await stream.drained()
        stream.send(b"")
        await stream.drained()


def _for_a_sibling(own: Holdings) -> Holdings:
    ended = sorted((alloc for alloc in own.allocs if alloc.dead), key=lambda alloc: alloc.create_ns)
    allocs = (*(alloc for alloc in own.allocs if not alloc.dead), *ended[-_ENDED_TOLD:])
    versions = {alloc.id: own.versions[alloc.id] for alloc in allocs}
    return replace(
        own, allocs=allocs, versions={id_: replace(v, job=_outline(v.job)) for id_, v in versions.items()}
    )


def _outline(job: Job) -> Job:
    """Without what may hold a secret. A sibling need not be a node that the job may run on."""
    groups = tuple(
        replace(
            group,
            meta={},
            services=(),
            tasks=tuple(
                replace(task, config={}, env={}, meta={}, services=(), templates=(), artifacts=())
                for task in group.tasks
            ),
        )
        for group in job.task_groups
    )
    return replace(job, task_groups=groups, meta={}, payload="", dispatch_idempotency_token="")


def _believed(told: Holdings, node_id: str) -> Holdings:
    def is_sound(alloc: Alloc, version: JobVersion | None) -> bool:
        return (
            alloc.node_id == node_id
            and version is not None
            and version.job.group(alloc.slot.group) is not None
        )

    return replace(
        told, allocs=tuple(each for each in told.allocs if is_sound(each, told.versions.get(each.id)))
    )


def _as_last_heard(holdings: Holdings) -> Holdings:
    allocs = tuple(alloc if alloc.dead else replace(alloc, reach=Reach.UNKNOWN) for alloc in holdings.allocs)
    return replace(holdings, node=replace(holdings.node, status=NodeStatus.DOWN), allocs=allocs, slots=())
