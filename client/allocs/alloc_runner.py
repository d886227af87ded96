"""One allocation from admission to its end. `lifecycle` makes the decisions."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable, Mapping

from client.allocs import lifecycle, recovery, rollback, second_start, tenures
from client.allocs.addresses import AddressFollower
from client.allocs.admission import obstacle
from client.allocs.disks import DiskTaker, Lookup
from client.allocs.health import HealthJudge
from client.allocs.lifecycle import Step
from client.allocs.local_alloc import LocalAlloc
from client.allocs.recovery import Recovery
from client.allocs.services import ServiceMonitor
from client.allocs.task_handle import LocalTask
from client.allocs.task_runner import TaskRunner, shutdown_delay_event
from client.errors import NotRunningError, UnknownTaskError
from client.interfaces.host import RestartCause
from client.interfaces.supervisor import Lease, Run
from fsm import words
from fsm.records.base import SECOND
from fsm.records.observation import Download, Ending

log = logging.getLogger(__name__)


class AllocRunner:
    def __init__(
        self, local: LocalAlloc, neighbours: Callable[[], Iterable[LocalAlloc]], lookup: Lookup
    ) -> None:
        self.local, self._neighbours = local, neighbours
        self.tasks = {task.name: LocalTask(local, task.name) for task in local.group.tasks}
        self._runners = {name: TaskRunner(local, task) for name, task in self.tasks.items()}
        self.services = ServiceMonitor(local, self.tasks, self._restart_unhealthy)
        self._disk = DiskTaker(local, lookup)
        self._addresses = AddressFollower(
            local, lambda reason: self._restart("", reason, RestartCause.REQUEST)
        )
        self._health = HealthJudge(local, self.services)

    @property
    def alive(self) -> bool:
        return any(task.alive for task in self.local.view.tasks.values())

    def task(self, name: str) -> LocalTask:
        if task := self.tasks.get(name):
            return task
        raise UnknownTaskError(f'allocation {self.local.id[:8]} has no task "{name}"')

    def exited(self, run: Run) -> None:
        if runner := self._runners.get(run.key.task):
            runner.exited(run)

    def restore(self, runs: Mapping[str, Run], lease: Lease | None) -> None:
        """Take up what the supervisor knows, and act on a reboot."""
        local, node = self.local, self.local.node
        if local.observed.dead:
            return
        rebooted = local.record.boot_id != node.host.boot_id
        cuts = [runner.restore(runs.get(name), rebooted=rebooted) for name, runner in self._runners.items()]
        cut = (rebooted or any(cuts)) and not local.stands_by
        local.lease = lease
        local.durable.change(boot_id=node.host.boot_id)
        if cut and not self.alive:
            local.observe(services=())
            for name in self.tasks:
                local.advance(name, starts_over=True, restart=None)
        if local.group.fails_over:
            if cut:
                local.step_down("its machine restarted", Ending.VANISHED)
            return
        now_s = node.world.clock.monotonic()
        match recovery.recover(local.record, lease, now_s, fenced=bool(local.fence_ns), cut=cut):
            case Recovery.VANISH:
                local.end(Ending.VANISHED, abrupt=True)
            case Recovery.AWAIT_SERVERS:
                local.durable.change(awaits_servers=not local.record.unreported)
            case Recovery.EXPIRE:
                local.expire()

    async def catch_up(self) -> None:
        """Wait until what `restore` found has been acted on and saved."""
        local = self.local

        def caught_up() -> bool:
            if local.record.abrupt and not self.alive:
                return local.observed.dead
            return Step.SETTLE not in local.view.steps.values()

        await local.changed.until(caught_up)
        await local.durable.flush()

    def restart(self, task_name: str, all_tasks: bool) -> None:
        """At an operator's request."""
        chosen = [self.task(task_name)] if task_name else list(self.tasks.values())
        if self.local.record.ending or not any(task.view.alive for task in chosen):
            what = f'the task "{task_name}"' if task_name else f"allocation {self.local.id[:8]}"
            raise NotRunningError(f"{what} is not running")
        what = "task" if task_name else "all tasks" if all_tasks else "running tasks"
        self._restart(task_name, f"User requested {what} to restart", RestartCause.REQUEST)
        for name, task in self.tasks.items():
            if all_tasks and not task_name:
                self.local.advance(name, starts_over=True)
                if task.view.progress.finished:
                    self._runners[name].revive()

    async def run(self) -> None:
        """Returns once its end is on disk, or once it is to go on. A new runner then takes over."""
        local, host = self.local, self.local.node.host
        if not local.observed.dead:
            await self._run_tasks()
            for driver in host.drivers.values():
                await driver.release(local.id)
            if local.alloc.slot.timer:
                # The servers take a run only from a timer that has not ended.
                await local.node.changed.until(
                    lambda: local.record.starts_again or not self._has_unreported_runs()
                )
            if await self._goes_on():
                return
            for hook in host.hooks:
                await hook.ended(host.folders.path(local.id))
            # An operator may have asked meanwhile.
            if await self._goes_on():
                return
            self._record_end()
            await local.durable.flush()
        # Only now, because until then its exit codes may be needed again.
        await host.supervisor.forget(local.id)
        if not local.may_run_again:
            local.node.template_data.release(local.id)

    async def _goes_on(self) -> bool:
        """Once its processes are gone. True if it has become a standby, or is to start again."""
        local, host = self.local, self.local.node.host
        if local.record.steps_down or local.record.starts_again:
            # A lease that has run out is final until then. No task starts again once the disk says so.
            await local.durable.flush()
            await host.supervisor.forget(local.id)
        if local.record.rolls_back:
            local.node.template_data.release(local.id)
            with contextlib.suppress(OSError):
                await host.folders.clear_tasks(local.id, keep_local=local.group.ephemeral_disk.is_kept)
        if local.record.starts_again:
            second_start.reset(local)
        elif local.record.steps_down:
            tenures.stand_by(local)
        return local.record.ending is None

    async def _run_tasks(self) -> None:
        local = self.local
        async with asyncio.TaskGroup() as group:
            # First, so that no task starts on an address of the past.
            parts = [self._addresses.run]
            parts += [runner.run for runner in self._runners.values()]
            parts += [self.services.run, self._health.run, self._time_group_delay, self._report_downloads]
            parts += [self._copy_downloads] if local.record.downloads_from else []
            running = [group.create_task(part()) for part in parts]
            await self._admit()
            await local.changed.until(lambda: local.record.ending or lifecycle.cause_of_end(local.view))
            await self._roll_back_a_failure()
            self._end_of_own_accord()
            await local.changed.until(lambda: lifecycle.has_ended(local.view))
            for part in running:
                part.cancel()

    def _has_unreported_runs(self) -> bool:
        runs = (other for other in self._neighbours() if other.alloc.timer_id == self.local.id)
        return any(run.record.unreported for run in runs)

    async def _copy_downloads(self) -> None:
        local = self.local
        try:
            await local.node.host.folders.copy_downloads(
                local.id, local.record.downloads_from, local.group.tasks
            )
        except OSError as error:
            local.emit_to_living(
                "Task Setup", f"Its artifacts cannot be copied, so it downloads them: {error}"
            )
        local.durable.change(downloads_from="")

    def _restart_unhealthy(self, task_name: str, reason: str) -> None:
        self._restart(task_name, reason, RestartCause.FAILURE)

    def _restart(self, task_name: str, reason: str, cause: RestartCause) -> None:
        """One task, or with no name all that run, which then also start again in their order."""
        for name, task in self.tasks.items():
            if task_name in ("", name):
                task.restart(reason, cause)
            if not task_name and task.view.progress.restart:
                self.local.advance(name, starts_over=True)

    async def _admit(self) -> None:
        local = self.local
        if local.record.admitted:
            return
        is_its_turn = False
        # A task can fail for good while it is only being prepared, and then no turn comes.
        async with local.changed.unless(lambda: local.record.ending or lifecycle.has_failed(local.view)):
            await self._await_turn()
            is_its_turn = not local.record.ending
        if await self._disk.take() if local.record.disk_from else is_its_turn:
            local.durable.change(admitted=True)
            if local.group.ephemeral_disk.is_kept:
                local.observe(took_disk=True)

    async def _await_turn(self) -> None:
        local = self.local
        await local.changed.until(lambda: not local.stands_by)
        if not local.observed.prepared:
            await rollback.await_fallback(local)
        if other := self._obstacle():
            local.emit_to_living("Waiting", f"Waiting for allocation {other.id[:8]} to stop")
            await local.node.changed.until(lambda: not self._obstacle())
        await self._disk.find()
        # Others may have come and begun to go while a disk was on its way.
        await local.node.changed.until(lambda: not self._obstacle())

    def _obstacle(self) -> LocalAlloc | None:
        return obstacle(self.local, self._neighbours(), self.local.node.info.capacity)

    async def _report_downloads(self) -> None:
        def report(download: Download | None) -> None:
            if download != self.local.observed.download:
                self.local.observe(download=download)

        await self.local.downloads.run(report)

    async def _time_group_delay(self) -> None:
        local = self.local

        def due() -> bool:
            delay_ns = 0 if local.record.skip_delays else local.group.shutdown_delay_ns
            return bool(delay_ns) and lifecycle.group_is_leaving(local.view)

        while True:
            await local.changed.until(due)
            for name, step in local.view.steps.items():
                if step is Step.LEAVE:
                    local.emit(name, *shutdown_delay_event(local.group.shutdown_delay_ns))
            await local.changed.until(lambda: not due(), local.group.shutdown_delay_ns / SECOND)
            local.set_delay_over(True)
            await local.changed.until(lambda: not due())
            local.set_delay_over(False)

    async def _roll_back_a_failure(self) -> None:
        local = self.local
        cause = (
            words.failure(local.observed) if any(task.state.failed for task in local.view.working) else None
        )
        may_go_back = cause is not None and rollback.is_on_trial(local) and not rollback.obstacle(local)
        if may_go_back and not await rollback.is_left_to_the_servers(local):
            rollback.begin_if_on_trial(local, "it failed" + (f" ({cause})" if cause else ""))

    def _end_of_own_accord(self) -> None:
        local = self.local
        if local.record.ending is None and (cause := lifecycle.cause_of_end(local.view)):
            for task in local.view.working:
                if not task.dead:
                    local.emit(task.task.name, *cause)
            self._health.fail_if_a_task_failed()
            local.end(Ending.EXITED)

    def _record_end(self) -> None:
        local = self.local
        phase, ending = lifecycle.final_status(local.view)
        log.info("allocation %s (%s) is %s: %s", local.id[:8], local.alloc.slot.name, phase, ending)
        local.lease = None
        local.observe(phase=phase, ending=ending, services=(), download=None)
