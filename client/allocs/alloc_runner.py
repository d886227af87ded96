"""One allocation from admission to its end: which of its tasks may start, and in what order they stop."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping

from client.allocs.admission import obstacle
from client.allocs.health import HealthJudge
from client.allocs.local_alloc import LocalAlloc
from client.allocs.roles import Role, is_sidecar
from client.allocs.services import ServiceMonitor
from client.allocs.task_runner import TaskRunner
from client.errors import NotRunningError, UnknownTaskError
from client.interfaces.supervisor import Lease, Run
from fsm.records.base import SECOND
from fsm.records.observation import Ending, Phase
from jobspec.durations import format_duration

log = logging.getLogger(__name__)


class AllocRunner:
    def __init__(self, local: LocalAlloc, neighbours: Callable[[], Iterable[LocalAlloc]]) -> None:
        self.local, self._neighbours = local, neighbours
        self.tasks = [TaskRunner(local, task.name, self._may_start) for task in local.group.tasks]
        self.services = ServiceMonitor(local, self.tasks)
        self._health = HealthJudge(local, self.tasks, self.services)

    @property
    def alive(self) -> bool:
        return any(task.alive for task in self.tasks)

    def task(self, name: str) -> TaskRunner:
        for task in self.tasks:
            if task.name == name:
                return task
        raise UnknownTaskError(f'allocation {self.local.id[:8]} has no task "{name}"')

    def restore(self, runs: Mapping[str, Run], lease: Lease | None) -> None:
        """Take up what the supervisor knows, and decide what a power cut means for it."""
        local = self.local
        if local.observed.dead:
            return
        rebooted = local.record.boot_id != local.node.host.boot_id
        cuts = [task.restore(runs.get(task.name), rebooted=rebooted) for task in self.tasks]
        local.lease = lease
        local.durable.change(boot_id=local.node.host.boot_id)
        lease_lost = local.record.leased and lease is None
        if lease_lost or ((rebooted or any(cuts)) and (local.fence_ns or lease or local.record.ending)):
            local.end(Ending.VANISHED, abrupt=True)
        elif rebooted or any(cuts):
            local.durable.change(awaits_servers=True)
        elif lease and not local.lease_left_s:
            local.expire()

    async def catch_up(self) -> None:
        """Wait until what `restore` found has been acted on and saved."""
        local = self.local

        def caught_up() -> bool:
            if local.record.abrupt and not self.alive:
                return local.observed.dead
            return all(task.alive or not task.run for task in self.tasks)

        await local.changed.until(caught_up)
        await local.durable.flush()

    def restart(self, task_name: str, all_tasks: bool) -> None:
        chosen = [self.task(task_name)] if task_name else self.tasks
        if self.local.record.ending or not any(task.alive for task in chosen):
            what = f'the task "{task_name}"' if task_name else f"allocation {self.local.id[:8]}"
            raise NotRunningError(f"{what} is not running")
        what = "task" if task_name else "all tasks" if all_tasks else "running tasks"
        for task in chosen:
            if all_tasks and not task_name:
                task.has_run = False
                if task.progress.finished:
                    task.revive()
            task.restart(f"User requested {what} to restart")

    async def run(self) -> None:
        """Returns once its end is on disk."""
        local, host = self.local, self.local.node.host
        if not local.observed.dead:
            async with asyncio.TaskGroup() as group:
                parts = [*(task.live for task in self.tasks), self.services.run, self._health.run]
                running = [group.create_task(part()) for part in parts]
                async with local.changed.unless(lambda: local.record.ending):
                    await self._admit()
                await local.changed.until(lambda: local.record.ending or self._cause_of_death())
                await self._wind_down()
                for part in running:
                    part.cancel()
            for driver in host.drivers.values():
                await driver.release(local.id)
            self._record_end()
            await local.durable.flush()
        # Only now, because until then its exit codes may be needed again.
        await host.supervisor.forget(local.id)
        local.node.facts.release(local.id)

    async def _admit(self) -> None:
        local = self.local
        if local.record.admitted:
            return
        if other := self._obstacle():
            local.emit_to_living("Waiting", f"Waiting for allocation {other.id[:8]} to stop")
            await local.node.changed.until(lambda: not self._obstacle())
        disk = local.group.ephemeral_disk
        if local.alloc.previous_id and (disk.sticky or disk.migrate):
            await local.durable.flush()
            await self._inherit(local.alloc.previous_id)
        local.durable.change(admitted=True)

    def _obstacle(self) -> LocalAlloc | None:
        return obstacle(self.local, self._neighbours(), self.local.node.info.capacity)

    async def _inherit(self, previous_id: str) -> None:
        local = self.local
        previous = next((other for other in self._neighbours() if other.id == previous_id), None)
        if previous is None or not previous.observed.dead:
            why = "is still running" if previous else "has no folder on this node"
            local.emit_to_living(
                "Task Setup", f"Starting with an empty disk: allocation {previous_id[:8]} {why}"
            )
            return
        try:
            await local.node.host.folders.inherit(local.id, previous_id, local.group.tasks)
        except OSError as error:
            local.emit_to_living("Task Setup", f"Could not take over the disk of {previous_id[:8]}: {error}")

    def _with_role(self, *roles: Role) -> list[TaskRunner]:
        return [task for task in self.tasks if task.role in roles]

    def _may_start(self, task: TaskRunner) -> bool:
        saved = self.local.durable.saved
        if saved is None or not saved.admitted or self.local.record.awaits_servers:
            return False
        match task.role:
            case Role.PRESTART:
                return True
            case Role.MAIN:
                before = self._with_role(Role.PRESTART)
                return all(
                    other.has_run if is_sidecar(other.task) else other.progress.finished for other in before
                )
            case Role.POSTSTART:
                return all(other.has_run for other in self._with_role(Role.MAIN))
            case Role.POSTSTOP:
                return saved.ending is not None and all(
                    other.dead for other in self.tasks if other.role is not Role.POSTSTOP
                )

    def _cause_of_death(self) -> tuple[str, str] | None:
        """The event for the remaining tasks, if it should end of its own accord."""
        for task in self.tasks:
            if task.dead and task.state.failed:
                return "Sibling Task Failed", f'Task\'s sibling "{task.name}" failed'
            if task.dead and task.task.leader:
                return "Leader Task Dead", "Leader Task in Group dead"
        # Prestart tasks count, because a group may have no other.
        working = self._with_role(Role.PRESTART, Role.MAIN, Role.POSTSTART)
        if all(task.dead for task in working if not is_sidecar(task.task)):
            return "Main Tasks Dead", "Main tasks in the group died"
        return None

    async def _wind_down(self) -> None:
        local = self.local
        living = [task for task in self._with_role(Role.PRESTART, Role.MAIN, Role.POSTSTART) if not task.dead]
        if local.record.ending is None and (cause := self._cause_of_death()):
            for task in living:
                task.emit(*cause)
            self._health.condemn_if_failed()
            local.end(Ending.EXITED)
        async with local.changed.unless(lambda: local.record.abrupt):
            await self._stop_in_order(living)
        await self._stop(self.tasks)

    async def _stop_in_order(self, living: list[TaskRunner]) -> None:
        local = self.local
        if (delay_ns := local.group.shutdown_delay_ns) and self.alive and not local.record.skip_delays:
            waiting = f"Waiting for shutdown_delay of {format_duration(delay_ns)} before killing the task."
            for task in living:
                task.emit("Waiting for shutdown delay", waiting)
            await local.changed.until(lambda: local.record.skip_delays or not self.alive, delay_ns / SECOND)
        await self._stop([task for task in living if task.task.leader])
        await self._stop([task for task in living if not is_sidecar(task.task)])
        await self._stop(living)
        # Poststop tasks clean up after something; and after a power cut nothing starts unconfirmed.
        if any(task.state.started_ns for task in self.tasks) and not local.record.awaits_servers:
            await local.changed.until(lambda: all(task.dead for task in self.tasks))

    async def _stop(self, tasks: list[TaskRunner]) -> None:
        for task in tasks:
            task.kill()
        await self.local.changed.until(lambda: all(task.dead and not task.run for task in tasks))

    def _record_end(self) -> None:
        local, ending = self.local, self.local.record.ending
        mains = self._with_role(Role.MAIN)
        failed = any(task.state.failed for task in self.tasks)
        finished = [task for task in mains if task.progress.finished]
        # Work that finished by itself stays finished, whatever came before the node could say so.
        if (
            ending is not Ending.EXITED
            and finished
            and (finished == mains or any(t.task.leader for t in finished))
        ):
            ending, failed = Ending.EXITED, False
        phase = Phase.FAILED if failed and ending is Ending.EXITED else Phase.COMPLETE
        log.info("allocation %s (%s) is %s: %s", local.id[:8], local.alloc.slot.name, phase, ending)
        local.lease = None
        local.observe(phase=phase, ending=ending, services=())
