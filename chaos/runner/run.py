"""The one run loop, for live and simulated clusters alike."""

import asyncio
from collections.abc import Callable
from functools import partial

from chaos.checkers import nomad
from chaos.checkers.lifecycles import is_in_a_storm
from chaos.checkers.rest import longest_stop_s, own_jobs_that_keep_failing, quiet_s, rest_bound_s, unrest
from chaos.checkers.timeline import Timeline
from chaos.history.events import Crashed, Event, ProcessStarted, Reached, Request, Result, Stage
from chaos.runner.cluster import Cluster
from chaos.runner.faults import Nemesis
from chaos.runner.workload import Operator
from chaos.schedules.adapt import check_runs_live
from chaos.schedules.schedule import Schedule

_START_BOUND_S = 60.0
_POLL_S = 0.5
_TRIES = 5


async def run(cluster: Cluster, schedule: Schedule) -> None:
    """Fill `cluster.history`, which `chaos.checkers.judge.judge` can then judge."""
    if cluster.history.began.runner != "sim":
        check_runs_live(schedule)
    await _Run(cluster, schedule).run()


class _Run:
    def __init__(self, cluster: Cluster, schedule: Schedule) -> None:
        self._cluster, self._schedule, self._history = cluster, schedule, cluster.history
        self._setup = schedule.setup
        self._operator = Operator(cluster, schedule)
        self._timeline = Timeline(self._history.events)
        self._history.listeners.append(self._timeline.add)
        self._unrest, self._patience_s = (
            (nomad.unrest, nomad.PATIENCE_S) if self._timeline.against else (unrest, 0.0)
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            watcher, stages = tasks.create_task(self._operator.watch()), tasks.create_task(self._stages())
            self._history.listeners.append(partial(self._end_in_a_storm, stages))
            await asyncio.wait([stages])
            watcher.cancel()

    async def _stages(self) -> None:
        if await self._until(self._all_ready, _START_BOUND_S * self._setup.raft_multiplier):
            await self._disturb()
            await self._end_schedules()
            await self._settle()
            await self._clear()
        else:
            self._history.add(Crashed(self._history.now(), "the cluster did not come up"))

    def _end_in_a_storm(self, stages: asyncio.Task[None], event: Event) -> None:
        processes = self._timeline.processes_at
        if isinstance(event, ProcessStarted) and is_in_a_storm(processes[event.node, event.name]):
            stages.cancel()

    def _all_ready(self) -> bool:
        return sum(node.status == "ready" for node in self._history.view.nodes.values()) == self._setup.nodes

    def _reach(self, stage: Stage) -> None:
        self._history.add(Reached(self._history.now(), stage))

    async def _until(self, condition: Callable[[], bool], bound_s: float) -> bool:
        end = self._history.now() + bound_s
        while not condition():
            if self._history.now() > end:
                return False
            await asyncio.sleep(max(_POLL_S, self._setup.heartbeat_s / 2))
        return True

    async def _disturb(self) -> None:
        self._reach(Stage.FAULTS)
        start, nemesis = self._history.now(), Nemesis(self._cluster, self._setup, self._operator.ask)
        async with asyncio.TaskGroup() as tasks:
            for step in self._schedule.steps:
                await asyncio.sleep(start + step.at_s - self._history.now())
                tasks.create_task(nemesis.cause(step) if step.is_fault else self._operator.perform(step))
            await asyncio.sleep(start + self._schedule.duration_s - self._history.now())
            nemesis.heal()
            self._cluster.calm()
            self._reach(Stage.CALM)
        self._reach(Stage.HEALED)

    async def _end_schedules(self) -> None:
        """A periodic job never comes to rest. It is stopped once it has had time to catch up."""
        timeline = self._timeline
        if any(v.launches_children for sight in timeline.sights for v in sight.changed.versions.values()):
            await asyncio.sleep(timeline.trouble.recovery_s + timeline.prompt_s)
            for job in sorted(timeline.view.jobs):
                if (current := timeline.view.current(job)) and current.launches_children:
                    await self._insist(Request("stop", job=job))

    async def _settle(self) -> None:
        """With no nudge to the cluster: the operator only reads."""
        timeline = self._timeline
        healed_t = self._history.now()

        def at_rest() -> bool:
            now = self._history.now()
            if now > healed_t + rest_bound_s(timeline) + self._patience_s:
                return True
            quiet_t = max(timeline.last_change_t + quiet_s(timeline), healed_t + timeline.trouble.recovery_s)
            quiet_t = max(quiet_t, timeline.trouble.time_settles_t)
            return now > quiet_t and not any(self._unrest(timeline, timeline.view, now))

        # A user's program that always exits would be rescheduled for ever, and rightly.
        await self._until(lambda: at_rest() or bool(own_jobs_that_keep_failing(timeline)), float("inf"))
        for job in own_jobs_that_keep_failing(timeline):
            await self._insist(Request("stop", job=job))
        await self._until(at_rest, float("inf"))
        await self._read_everywhere()
        self._reach(Stage.SETTLED)
        await asyncio.sleep(self._cluster.watch_s)
        await self._read_everywhere()
        await self._cluster.compare_replicas()

    async def _clear(self) -> None:
        self._reach(Stage.STOPPING)
        history, bound_s = self._history, longest_stop_s(self._timeline) + self._timeline.trouble.recovery_s
        for job in sorted({*history.view.jobs, *history.view.unclaimed.values()}):
            # Sticky disks, and their job with them, are kept until it is purged.
            current = history.view.current(job)
            is_sticky = current is not None and any(spec.sticky for spec in current.groups.values())
            await self._insist(Request("purge" if is_sticky else "stop", job=job))
        await self._until(
            lambda: not history.running and all(alloc.terminal for alloc in history.view.allocs.values()),
            bound_s + self._patience_s,
        )
        await self._read_everywhere()
        self._reach(Stage.STOPPED)
        if self._timeline.against:
            # Nomad collects in the background, and keeps what its timers still name.
            return
        await self._collect(bound_s)
        left = filter(None, map(history.view.current, history.view.jobs))
        if any(spec.failover == "fenced" for job in left for spec in job.groups.values()):
            # The end of a voter set calls for an evaluation, which no view shows coming.
            await self._collect(bound_s)
        self._reach(Stage.COLLECTED)

    async def _collect(self, bound_s: float) -> None:
        # An evaluation that is still being worked on keeps its job.
        history = self._history
        await self._until(lambda: all(e.status == "complete" for e in history.view.evals.values()), bound_s)
        await self._insist(Request("gc"))
        await self._read_everywhere()

    async def _insist(self, request: Request) -> None:
        for _ in range(_TRIES):
            if (await self._operator.ask(request)).result is Result.DONE:
                return

    async def _read_everywhere(self) -> None:
        for server in self._setup.server_names:
            for _ in range(_TRIES):
                if await self._operator.read(server):
                    break
