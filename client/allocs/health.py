"""The verdict on an allocation's health, given once for each deployment that it joins."""

import asyncio
from collections.abc import Sequence

from client.allocs import lifecycle, rollback
from client.allocs.lifecycle import TaskView
from client.allocs.local_alloc import LocalAlloc
from client.allocs.roles import Role, runs_once
from client.allocs.services import ServiceMonitor
from fsm.records.base import SECOND
from fsm.records.job import Migrate
from fsm.records.observation import Health
from jobspec.durations import format_duration

# With no policy, running is all that is asked.
_AT_ONCE = Migrate(health_check="task_states", min_healthy_time_ns=0, healthy_deadline_ns=0)
_TRIAL_STEPS = 10


class HealthJudge:
    def __init__(self, local: LocalAlloc, services: ServiceMonitor) -> None:
        self._local, self._services = local, services

    async def run(self) -> None:
        while True:
            await self._local.changed.until(lambda: self._by_hand() or self._verdict_is_due())
            if verdict := self._by_hand():
                self._local.observe(health=verdict)
            else:
                await self._judge(self._local.alloc.deployment_id)
            if (health := self._local.observed.health) and health.healthy and health.deployment_id:
                self._local.durable.change(proven=True)

    def _by_hand(self) -> Health | None:
        """An operator's verdict on this deployment that is yet to be taken up."""
        local = self._local
        verdict = local.alloc.health_by_hand
        is_news = (
            verdict
            and verdict.deployment_id == local.alloc.deployment_id
            and verdict != local.observed.health
        )
        return verdict if is_news else None

    def fail_if_a_task_failed(self) -> None:
        """Called as the allocation begins to end."""
        health = self._local.observed.health
        undecided = health is None or health.deployment_id != self._local.alloc.deployment_id
        if undecided and (failed := [task for task in self._tasks if task.state.failed]):
            self._mark_unhealthy(failed, "Unhealthy because of failed task")

    @property
    def _tasks(self) -> list[TaskView]:
        return self._local.view.working

    @property
    def _policy(self) -> Migrate:
        group = self._local.group
        return (group.update if self._local.alloc.deployment_id else group.migrate) or _AT_ONCE

    def _verdict_is_due(self) -> bool:
        record = self._local.record
        health = record.observed.health
        if record.ending or record.awaits_servers or record.downloads_from or not record.admitted:
            return False
        if self._policy.health_check == "manual" or self._by_hand():
            return False
        return health is None or health.deployment_id != record.alloc.deployment_id

    async def _judge(self, deployment_id: str) -> None:
        local, policy = self._local, self._policy
        allowed_s = policy.healthy_deadline_ns / SECOND
        if not (allowed_s and rollback.is_on_trial(local)):
            await self._await_verdict(deployment_id, self._now_s() + allowed_s)
            return
        # A version that keeps rebooting its machine must still reach its deadline.
        spent_s = local.record.trial[1] if local.record.trial[0] == deployment_id else 0.0
        fair_s = min(allowed_s, policy.min_healthy_time_ns / SECOND + allowed_s / _TRIAL_STEPS)
        left_s = max(allowed_s - spent_s, fair_s) if spent_s < allowed_s else 0.0
        async with asyncio.TaskGroup() as tasks:
            counting = tasks.create_task(self._count_trial(deployment_id, spent_s, allowed_s / _TRIAL_STEPS))
            await self._await_verdict(deployment_id, self._now_s() + left_s)
            counting.cancel()

    def _now_s(self) -> float:
        """This clock stands still while a download advances."""
        return self._local.node.world.clock.monotonic() - self._local.downloads.advanced_for_s

    async def _count_trial(self, deployment_id: str, spent_s: float, step_s: float) -> None:
        """Each step goes to the disk before it is spent."""
        began_s = self._now_s() - spent_s
        while True:
            self._local.durable.change(trial=(deployment_id, round(self._now_s() - began_s + step_s, 1)))
            await asyncio.sleep(step_s)

    async def _await_verdict(self, deployment_id: str, deadline_s: float) -> None:
        local, policy = self._local, self._policy
        steady_s = policy.min_healthy_time_ns / SECOND

        def obsolete() -> bool:
            return local.alloc.deployment_id != deployment_id or not self._verdict_is_due()

        def evidence() -> object:
            flaps = self._services.flaps if policy.health_check == "checks" else 0
            restarts = [task.state.restarts for task in self._tasks]
            return obsolete(), self._fit(), restarts, flaps, local.downloads.advancing

        while not obsolete():
            timed = policy.healthy_deadline_ns and not local.downloads.advancing
            left_s = max(0.0, deadline_s - self._now_s()) if timed else None
            can_pass = self._fit() and (left_s is None or steady_s <= left_s)
            if await local.changed.until_changed(evidence, steady_s if can_pass else left_s):
                continue
            if can_pass:
                local.observe(health=Health(deployment_id, True, local.node.now_ns()))
            else:
                self._miss_deadline(policy)

    def _tasks_not_up(self) -> list[TaskView]:
        finishes = self._local.record.version.job.type.finishes

        def is_up(task: TaskView) -> bool:
            if task.role is Role.PRESTART and runs_once(task.task, finishes):
                return task.progress.finished
            return task.progress.finished or lifecycle.is_serving(self._local.view, task)

        return [task for task in self._tasks if not is_up(task)]

    def _fit(self) -> bool:
        return not self._tasks_not_up() and (self._policy.health_check != "checks" or self._services.healthy)

    def _miss_deadline(self, policy: Migrate) -> None:
        deadline = f"healthy_deadline of {format_duration(policy.healthy_deadline_ns)}"
        if not_up := self._tasks_not_up():
            lack = "Task not running"
        elif not self._fit():
            lack = "Checks not passing"
        else:
            lack = f"Task not running for min_healthy_time of {format_duration(policy.min_healthy_time_ns)}"
        self._mark_unhealthy(not_up or self._tasks, f"{lack} by {deadline}")
        rollback.begin_if_on_trial(self._local, f"it was not healthy by its {deadline} ({lack.lower()})")

    def _mark_unhealthy(self, tasks: Sequence[TaskView], reason: str) -> None:
        local = self._local
        if local.alloc.deployment_id:
            for task in tasks:
                local.emit(task.task.name, "Alloc Unhealthy", reason)
        local.observe(health=Health(local.alloc.deployment_id, False, local.node.now_ns()))
