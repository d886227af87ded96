"""The verdict on an allocation's health, given once for each deployment that it joins."""

from collections.abc import Sequence

from client.allocs.local_alloc import LocalAlloc
from client.allocs.roles import Role, runs_once
from client.allocs.services import ServiceMonitor
from client.allocs.task_runner import TaskRunner
from fsm.records.base import SECOND
from fsm.records.job import Migrate
from fsm.records.observation import Health
from jobspec.durations import format_duration

# With no policy, running is all that is asked.
_AT_ONCE = Migrate(health_check="task_states", min_healthy_time_ns=0, healthy_deadline_ns=0)


class HealthJudge:
    def __init__(self, local: LocalAlloc, tasks: Sequence[TaskRunner], services: ServiceMonitor) -> None:
        self._local, self._services = local, services
        self._tasks = [task for task in tasks if task.role is not Role.POSTSTOP]

    async def run(self) -> None:
        while True:
            await self._local.changed.until(self._verdict_is_due)
            await self._judge(self._local.alloc.deployment_id)

    def condemn_if_failed(self) -> None:
        """Called as the allocation begins to end."""
        health = self._local.observed.health
        undecided = health is None or health.deployment_id != self._local.alloc.deployment_id
        if undecided and (failed := [task for task in self._tasks if task.state.failed]):
            self._condemn(failed, "Unhealthy because of failed task")

    @property
    def _policy(self) -> Migrate:
        group = self._local.group
        return (group.update if self._local.alloc.deployment_id else group.migrate) or _AT_ONCE

    def _verdict_is_due(self) -> bool:
        record = self._local.record
        health = record.observed.health
        if record.ending or record.awaits_servers or not record.admitted:
            return False
        return health is None or health.deployment_id != record.alloc.deployment_id

    async def _judge(self, deployment_id: str) -> None:
        local, policy = self._local, self._policy
        clock = local.node.world.clock
        deadline_s = clock.monotonic() + policy.healthy_deadline_ns / SECOND
        steady_s = policy.min_healthy_time_ns / SECOND

        def moot() -> bool:
            return local.alloc.deployment_id != deployment_id or not self._verdict_is_due()

        def standing() -> object:
            flaps = self._services.flaps if policy.health_check == "checks" else 0
            return moot(), self._fit(), [task.state.restarts for task in self._tasks], flaps

        while not moot():
            left_s = max(0.0, deadline_s - clock.monotonic()) if policy.healthy_deadline_ns else None
            can_pass = self._fit() and (left_s is None or steady_s <= left_s)
            if await local.changed.until_changed(standing, steady_s if can_pass else left_s):
                continue
            if can_pass:
                local.observe(health=Health(deployment_id, True, local.node.now_ns()))
            else:
                self._miss_deadline(policy)

    def _laggards(self) -> list[TaskRunner]:
        finishes = self._local.record.version.job.type.finishes

        def is_up(task: TaskRunner) -> bool:
            if task.role is Role.PRESTART and runs_once(task.task, finishes):
                return task.progress.finished
            return task.progress.finished or (task.alive and not task.leaving)

        return [task for task in self._tasks if not is_up(task)]

    def _fit(self) -> bool:
        return not self._laggards() and (self._policy.health_check != "checks" or self._services.healthy)

    def _miss_deadline(self, policy: Migrate) -> None:
        deadline = f"healthy_deadline of {format_duration(policy.healthy_deadline_ns)}"
        if laggards := self._laggards():
            self._condemn(laggards, f"Task not running by {deadline}")
        elif not self._fit():
            self._condemn(self._tasks, f"Checks not passing by {deadline}")
        else:
            steady = f"min_healthy_time of {format_duration(policy.min_healthy_time_ns)}"
            self._condemn(self._tasks, f"Task not running for {steady} by {deadline}")

    def _condemn(self, tasks: Sequence[TaskRunner], reason: str) -> None:
        local = self._local
        if local.alloc.deployment_id:
            for task in tasks:
                task.emit("Alloc Unhealthy", reason)
        local.observe(health=Health(local.alloc.deployment_id, False, local.node.now_ns()))
