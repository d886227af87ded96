"""Plays the operator: turns a schedule's operations into requests, and records what comes back."""

import asyncio
import contextlib
import itertools
import random

from chaos.history.events import Answer, Answered, Asked, Request, Result
from chaos.history.view import Json
from chaos.runner import calls
from chaos.runner.cluster import Cluster
from chaos.runner.faults import resolve_hosts
from chaos.schedules.jobs import FIELDS_OF_A_RELEASE, Shape, job_json, with_release
from chaos.schedules.options import with_options
from chaos.schedules.schedule import (
    CLUSTER_OPERATIONS,
    NODE_OPERATIONS,
    Dispatch,
    Drain,
    Pick,
    Scale,
    Schedule,
    Step,
    Update,
    job_key,
)

_REQUEST_TIMEOUT_S = 15.0
_READ_TIMEOUT_S = 2.0
_READ_RETRY_S = 0.25
_OF_A_DEPLOYMENT = {
    "promote": "promote",
    "fail": "fail",
    "pause-rollout": "pause",
    "resume-rollout": "resume",
}
_OF_A_NODE = ("local-stop", "local-start", "local-rollback", "local-drain", "restart")


class Operator:
    def __init__(self, cluster: Cluster, schedule: Schedule) -> None:
        self._cluster, self._schedule, self._history = cluster, schedule, cluster.history
        self._servers = schedule.setup.server_names
        self._chance = random.Random(cluster.history.began.seed)
        self._ids, self._releases = itertools.count(1), itertools.count(1)
        # Each job as it was last submitted, with its release.
        self._submitted: dict[str, tuple[Shape, str]] = {}

    async def perform(self, step: Step) -> None:
        """A step with nothing to act on, such as a promotion with no deployment, is skipped."""
        if step.verb in CLUSTER_OPERATIONS:
            await self.ask(Request(step.verb))
        elif step.verb in NODE_OPERATIONS:
            deadline_s = with_options(Drain(), step.options).deadline_s
            for name in resolve_hosts(step.target, self._cluster, self._schedule.setup):
                if node := self._history.view.nodes.get(name):
                    await self.ask(Request(step.verb, node=name, node_uuid=node.uuid, deadline_s=deadline_s))
        elif step.verb in ("run", "update", "resubmit"):
            await self._register(step)
        elif request := self._request_about_job(step):
            await self.ask(request)

    async def ask(self, request: Request, job: Json | None = None) -> Answer:
        """Ask any server, and after a success read from any, which would catch a stale one out."""
        host = request.node if request.verb in _OF_A_NODE else self._any_server()
        id_ = next(self._ids)
        self._history.add(Asked(self._history.now(), id_, host, request))
        try:
            async with asyncio.timeout(_REQUEST_TIMEOUT_S):
                answer = await self._cluster.request(host, request, job)
        except TimeoutError:
            answer = Answer(Result.UNKNOWN, message="no answer")
        self._history.add(Answered(self._history.now(), id_, answer))
        if answer.result is Result.DONE:
            await self.read(self._chance.choice(self._servers))
        return answer

    async def read(self, server: str) -> bool:
        asked_t = self._history.now()
        with contextlib.suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(_READ_TIMEOUT_S):
                self._history.add_read(asked_t, server, await self._cluster.read(server))
                return True
        return False

    async def watch(self) -> None:
        """Read each change, until cancelled. A read that finds none tells the checkers that it came later."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._schedule.setup.heartbeat_s):
                    await self._cluster.changed(self._history.view.index)
            if not await self.read(self._cluster.leader() or self._chance.choice(self._servers)):
                await asyncio.sleep(_READ_RETRY_S)

    def _any_server(self) -> str:
        """The leader more often than the others, so that most operations get through."""
        return self._chance.choice(
            [*self._servers, *filter(None, [self._cluster.leader()] * len(self._servers))]
        )

    async def _register(self, step: Step) -> None:
        name, options = job_key(step.target), dict(step.options)
        if step.verb != "run" and name not in self._submitted:
            return
        old, release = (Shape(), "") if step.verb == "run" else self._submitted[name]
        in_place = step.verb == "resubmit" or with_options(Update(), options).in_place
        options.pop("in_place", None)
        shape = with_options(old, options)
        if not in_place or any(getattr(old, field) != getattr(shape, field) for field in FIELDS_OF_A_RELEASE):
            release = str(next(self._releases))
        self._submitted[name] = (shape, release)
        own = self._schedule.own_jobs.get(name)
        job = (
            with_release(own, release) if own else job_json(name, shape, release, self._cluster.task_command)
        )
        if step.verb == "run" and (namespace := name.rpartition(" ")[0]):
            await self.ask(calls.make_namespace(namespace))
        await self.ask(Request("register", job=name, release=release), job)

    def _request_about_job(self, step: Step) -> Request | None:
        view, job = self._history.view, job_key(step.target)
        if step.verb in ("stop", "purge", "evaluate"):
            return Request(step.verb, job=job)
        if step.verb == "dispatch":
            return calls.dispatch(job, with_options(Dispatch(), step.options).token)
        if (current := view.current(job)) is None:
            return None
        if step.verb == "scale":
            count = with_options(Scale(), step.options).count
            return Request("scale", job=job, group=next(iter(current.groups)), count=count)
        if step.verb == "rebalance":
            return Request("rebalance", job=job, group=next(iter(current.groups)))
        if step.verb in _OF_A_DEPLOYMENT:
            deployment = view.deployment_of(current)
            active = deployment and deployment.active
            return (
                Request(_OF_A_DEPLOYMENT[step.verb], job, deployment=deployment.id)
                if deployment and active
                else None
            )
        pick = with_options(Pick(), step.options).pick
        if step.verb == "revert":
            version = current.version - 1 - pick % current.version if current.version else None
            return None if version is None else Request("revert", job=job, version=version)
        allocs = sorted((a for a in view.allocs.values() if a.job == job and a.wanted), key=str)
        if not allocs:
            return None
        alloc = allocs[pick % len(allocs)]
        return Request(step.verb, job=job, alloc=alloc.id, node=alloc.node)
