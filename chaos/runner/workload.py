"""Plays the operator: turns a schedule's operations into requests, and records what comes back."""

import asyncio
import contextlib
import itertools
import random
from collections.abc import Iterable

from msgspec import Struct

from chaos.history.events import Answer, Answered, Asked, Request, Result
from chaos.history.rows import Json
from chaos.runner import calls
from chaos.runner.cluster import Cluster
from chaos.runner.faults import resolve_hosts
from chaos.runner.machines import Machines
from chaos.runner.mistakes import mistakes
from chaos.runner.operations import ASKED_OF_A_NODE, of_a_job, of_nodes, of_the_cluster
from chaos.runner.questions import questions
from chaos.runner.records import Records
from chaos.schedules.jobs import FIELDS_OF_A_RELEASE, Shape, job_json, with_release
from chaos.schedules.options import with_options
from chaos.schedules.schedule import (
    CLUSTER_OPERATIONS,
    MACHINE_OPERATIONS,
    NODE_OPERATIONS,
    RECORD_OPERATIONS,
    VERBS,
    Join,
    Pick,
    Put,
    Rename,
    Run,
    Schedule,
    Step,
    Update,
    UseToken,
    job_key,
    reshaped,
)

_REQUEST_TIMEOUT_S = 15.0
_READ_TIMEOUT_S = 2.0
_READ_RETRY_S = 0.25


class Operator:
    def __init__(self, cluster: Cluster, schedule: Schedule) -> None:
        self._cluster, self._schedule, self._history = cluster, schedule, cluster.history
        self._servers = schedule.setup.server_names
        self._chance = random.Random(cluster.history.began.seed)
        self._ids, self._releases = itertools.count(1), itertools.count(1)
        # Each job as it was last submitted, with its release.
        self._submitted: dict[str, tuple[Shape, str]] = {}
        self._records, self._machines = Records(self.ask), Machines(self.ask)

    async def perform(self, step: Step) -> None:
        """A step with nothing to act on, such as a promotion with no deployment, is skipped."""
        settings = with_options(VERBS[step.verb], step.options)
        if isinstance(settings, Run) or step.verb == "resubmit":
            await self._register(step, settings)
        elif isinstance(settings, Join):
            await self._machines.join(step.target, settings)
        elif isinstance(settings, UseToken):
            await self._use_token(settings.after_s)
        elif isinstance(settings, Rename):
            await self._machines.rename(step.target, settings)
        elif step.verb in MACHINE_OPERATIONS:
            await (self._machines.revoke if step.verb == "revoke" else self._machines.replace)(step.target)
        elif isinstance(settings, Put):
            await self._records.put(step.target, if_new=settings.if_new)
        elif step.verb in RECORD_OPERATIONS:
            await (self._records.get if step.verb == "get" else self._records.delete)(step.target)
        else:
            for request in self._requests(step, settings):
                await self.ask(request)

    async def _use_token(self, after_s: float) -> None:
        if secret := (await self.ask(calls.make_brief_token())).value:
            await self.ask(calls.use_token(secret))
            await asyncio.sleep(after_s)
            await self.ask(calls.use_token(secret))

    def _requests(self, step: Step, settings: Struct) -> Iterable[Request]:
        view, setup = self._history.view, self._schedule.setup
        if step.verb in CLUSTER_OPERATIONS:
            return [of_the_cluster(step.verb, settings)]
        if step.verb in NODE_OPERATIONS:
            nodes = (
                view.nodes[n] for n in resolve_hosts(step.target, self._cluster, setup) if n in view.nodes
            )
            return of_nodes(step.verb, settings, list(nodes), setup)
        job = job_key(step.target)
        if isinstance(settings, Pick) and step.verb == "mistake":
            if (current := view.current(job)) is None or job not in self._submitted:
                return []
            wrong = mistakes(view, current, self._json(job))
            return [wrong[settings.pick % len(wrong)]]
        if step.verb == "inspect" and job in self._submitted and self._chance.random() < 0.3:
            return [self._chance.choice(questions(job, self._json(job)))]
        return of_a_job(step.verb, settings, job, view)

    async def ask(self, request: Request, job: Json | None = None) -> Answer:
        """Ask any server, and after a success read from any, which would catch a stale one out."""
        host = request.node if request.verb in ASKED_OF_A_NODE else self._any_server()
        id_ = next(self._ids)
        self._history.add(Asked(self._history.now(), id_, host, request))
        try:
            async with asyncio.timeout(_REQUEST_TIMEOUT_S):
                answer = await self._cluster.request(host, request, job)
        except TimeoutError:
            answer = Answer(Result.UNKNOWN, message="no answer")
        self._history.add(Answered(self._history.now(), id_, answer))
        if answer.result is Result.DONE and request.method != "GET":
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
            if glance := self._cluster.glance():
                self._history.add_read(self._history.now(), *glance)
            elif not await self.read(self._cluster.leader() or self._chance.choice(self._servers)):
                await asyncio.sleep(_READ_RETRY_S)

    def _any_server(self) -> str:
        """The leader more often than the others, so that most operations get through."""
        return self._chance.choice(
            [*self._servers, *filter(None, [self._cluster.leader()] * len(self._servers))]
        )

    async def _register(self, step: Step, settings: Struct) -> None:
        name = job_key(step.target)
        if step.verb != "run" and name not in self._submitted:
            return
        old, release = (Shape(), "") if step.verb == "run" else self._submitted[name]
        in_place = step.verb == "resubmit" or (isinstance(settings, Update) and settings.in_place)
        shape = reshaped(old, step)
        if not in_place or any(getattr(old, field) != getattr(shape, field) for field in FIELDS_OF_A_RELEASE):
            release = str(next(self._releases))
        self._submitted[name] = (shape, release)
        job = self._json(name)
        if step.verb == "run" and (namespace := name.rpartition(" ")[0]):
            await self._records.put(f"namespace/{namespace}")
        if not (isinstance(settings, Run) and settings.planned):
            await self.ask(Request("register", job=name, release=release), job)
        elif (plan := await self.ask(calls.plan(name, job))).result is Result.DONE:
            await self.ask(calls.register_unless_changed(name, release, job, int(plan.value or 0)))

    def _json(self, name: str) -> Json:
        (shape, release), own = self._submitted[name], self._schedule.own_jobs.get(name)
        return (
            with_release(own, release) if own else job_json(name, shape, release, self._cluster.task_command)
        )
