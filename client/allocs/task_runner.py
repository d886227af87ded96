"""Carries out the steps that `lifecycle` chooses for one task, and records what comes of them."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from functools import partial

from msgspec.structs import replace

from client.allocs import lifecycle, recovery, restarts, rollback
from client.allocs.lifecycle import Outcome, Step, TaskView
from client.allocs.local_alloc import LocalAlloc
from client.allocs.task_handle import LocalTask
from client.interfaces.host import NoLeaseError, TaskError, TaskHook
from client.interfaces.supervisor import Exit, Run
from fsm.records.base import MILLISECOND, SECOND
from jobspec.durations import format_duration

log = logging.getLogger(__name__)

# A decision goes to disk before it is carried out, but a failing disk must not keep a task from stopping.
DISK_WAIT_S = 1.0
_LONGEST_RETRY_S = 30.0
_LONGEST_HOPELESS_RETRY_S = 300.0


def _as_task_error(error: Exception) -> TaskError:
    if isinstance(error, TaskError):
        return error
    if isinstance(error, OSError):
        return TaskError(str(error), recoverable=True, event="Setup Failure")
    # A job that trips a bug in a driver or hook must not take the agent down at every start.
    log.error("a driver or hook failed unexpectedly", exc_info=error)
    return TaskError(f"internal error: {error!r}", event="Setup Failure")


class TaskRunner:
    def __init__(self, local: LocalAlloc, handle: LocalTask) -> None:
        self._local, self._host, self._handle, self._name = local, local.node.host, handle, handle.name
        # An exit can overtake the answer to its start.
        self._last_exit: Run | None = None

    async def run(self) -> None:
        """Until cancelled, because even a dead task may be revived."""
        while True:
            match self._step:
                case Step.WAIT:
                    hooks = [partial(hook.waiting, self._handle) for hook in self._host.hooks]
                    await self._while_in((Step.WAIT,), hooks)
                case Step.PREPARE:
                    await self._prepare_ahead()
                case Step.START:
                    await self._start()
                case Step.CANCEL:
                    self._die()
                case Step.RUN | Step.LEAVE:
                    hooks = [partial(self._run_hook, hook) for hook in self._host.hooks]
                    await self._while_in((Step.RUN, Step.LEAVE), hooks)
                case Step.STOP:
                    await self._stop()
                case Step.SETTLE:
                    await self._settle()
                case Step.REST:
                    await self._while_in((Step.REST,))
                case Step.REVIVE:
                    self.revive()

    def restore(self, found: Run | None, *, rebooted: bool) -> bool:
        """Take up what the supervisor knows. True if the task ended with the machine."""
        run = recovery.unsettled_run(self._handle.key, self._task, found, self._local.node.now_ns())
        if run is None:
            return False
        self._take(run)
        for hook in self._host.hooks:
            hook.restore(self._handle)
        if cut := recovery.ended_with_machine(run, rebooted=rebooted):
            self._local.advance(self._name, interrupted=run.number)
        return cut

    def exited(self, run: Run) -> None:
        self._last_exit = run
        if (current := self._task.run) and current.number == run.number:
            self._local.set_run(self._name, run)

    def revive(self) -> None:
        """Have a task that has finished run once more."""
        self._local.advance(self._name, finished=False)
        self._local.set_task(self._name, state="pending", finished_ns=0)
        self._announce_restart("", 0)

    async def _prepare(self, *, to_start: bool) -> None:
        """All the slow work that comes before a start. It starts nothing, and may be repeated."""
        local, hooks = self._local, self._host.hooks
        try:
            await self._host.folders.create(local.id, local.group.tasks)
            for hook in hooks:
                await hook.fetch(self._handle)
            local.downloads.arrived(self._name)
            for hook in hooks if to_start else ():
                await hook.prestart(self._handle)
            await self._handle.driver.prepare(self._handle)
        except TaskError as error:
            if not to_start or error.transient or local.downloads.advancing:
                local.downloads.fail(self._name, str(error))
            raise
        local.downloads.finish(self._name)

    async def _prepare_ahead(self) -> None:
        local = self._local
        try:
            async with local.changed.unless(lambda: self._step is not Step.PREPARE):
                await self._wait_out_restart_delay()
                await self._prepare_through_outages()
                await rollback.await_fallback(local)
                local.advance(self._name, prepared=True, restart_at_ns=0)
                self._handle.emit("Prepared", "Ready to start when its turn comes")
                if all(task.progress.prepared for task in local.view.tasks.values()):
                    local.observe(prepared=True)
        except Exception as error:
            self._failed_to_start(_as_task_error(error))

    async def _prepare_through_outages(self) -> None:
        """Nothing waits for it to run, so a bad link spends no attempts."""
        local, retry_s = self._local, 1.0
        while True:
            try:
                return await self._prepare(to_start=False)
            except (TaskError, OSError) as failure:
                error = _as_task_error(failure)
                # Nothing would replace a timer or a fallback that gave up.
                if not (error.transient or local.alloc.slot.timer or local.record.fallback_for):
                    raise
                longest_s = _LONGEST_RETRY_S if error.transient else _LONGEST_HOPELESS_RETRY_S
            await local.changed.until_changed(lambda: local.alloc.returned_ns, retry_s)
            retry_s = min(2 * retry_s, longest_s)

    async def _wait_out_restart_delay(self) -> None:
        task, now_ns = self._task, self._local.node.now_ns()
        if delay_ns := restarts.delay_left_ns(
            task.task.restart_policy, task.progress, now_ns, self._retry_alone_ns
        ):
            await asyncio.sleep(delay_ns / SECOND)

    @property
    def _retry_alone_ns(self) -> int:
        return restarts.retry_alone_ns(self._local.record.version.job.type, self._local.group)

    @property
    def _task(self) -> TaskView:
        return self._handle.view

    @property
    def _step(self) -> Step:
        return self._local.view.steps[self._name]

    @property
    def _cancelled(self) -> bool:
        return lifecycle.is_cancelled(self._local.view, self._task)

    async def _while_in(
        self, steps: tuple[Step, ...], beside: Sequence[Callable[[], Coroutine[object, object, None]]] = ()
    ) -> None:
        async with asyncio.TaskGroup() as group:
            helpers = [group.create_task(work()) for work in beside]
            await self._local.changed.until(lambda: self._step not in steps)
            for helper in helpers:
                helper.cancel()

    async def _run_hook(self, hook: TaskHook) -> None:
        try:
            await hook.running(self._handle)
        except Exception as error:
            self._handle.fail(str(_as_task_error(error)))

    async def _start(self) -> None:
        local = self._local
        lease, ready = None, False
        try:
            async with local.changed.unless(lambda: self._step is not Step.START):
                await self._get_ready()
                ready = True
            if not ready or self._step is not Step.START:
                return
            lease, networks = local.lease, local.record.networks
            run = await self._handle.driver.start(self._handle)
        except NoLeaseError:
            if lease:
                local.expire()
        except Exception as error:
            if (failure := _as_task_error(error)).recoverable and await self._host.storage.trouble():
                await self._wait_for_disk(failure)
            else:
                self._failed_to_start(failure)
        else:
            self._take(self._last_exit if self._last_exit and self._last_exit.number == run.number else run)
            if networks != local.record.networks:
                self._handle.restart("The node's address changed while it was starting")

    async def _wait_for_disk(self, error: TaskError) -> None:
        """The node is to blame and not the task, so no attempt is spent."""
        local = self._local
        self._handle.emit("Waiting", f"Waiting for the node's disk: {error}")
        async with local.changed.unless(lambda: self._step is not Step.START):
            await local.node.changed.until_changed(lambda: local.node.info.disk_pressure, _LONGEST_RETRY_S)

    async def _get_ready(self) -> None:
        local, task = self._local, self._task
        await self._wait_out_restart_delay()
        if task.state.restarts:
            await local.durable.flush(DISK_WAIT_S)
        else:
            self._handle.emit("Task Setup", "Building Task Directory")
        await self._prepare(to_start=True)
        if local.needs_lease and not local.lease_left_s:
            local.node.beat_now.set()
            await local.changed.until(lambda: local.lease_left_s or not local.needs_lease)

    def _failed_to_start(self, error: TaskError) -> None:
        self._handle.emit(error.event, str(error))
        if self._cancelled:
            self._die()
            return
        self._local.note("crash", f'task "{self._name}" did not start: {error}')
        if error.recoverable:
            self._apply_restart_policy()
        else:
            self._give_up("Error was unrecoverable")

    def _take(self, run: Run) -> None:
        local, task = self._local, self._task
        local.set_run(self._name, run)
        if task.state.state != "running" or task.state.started_ns != run.started_ns:
            self._handle.emit("Started", "Task started by client")
            local.advance(
                self._name,
                settled=run.number - 1,
                restart=None,
                starts_over=False,
                restart_at_ns=0,
                interval_start_ns=task.progress.interval_start_ns or run.started_ns,
            )
            local.set_task(self._name, state="running", started_ns=run.started_ns)

    async def _stop(self) -> None:
        local, task = self._local, self._task
        assert task.run
        if not task.interrupted:
            await self._wait_out_shutdown_delay()
        if not self._task.alive:
            return
        local.advance(self._name, interrupted=task.run.number)
        timeout_ns = self._task.task.kill_timeout_ns
        if self._cancelled:
            timeout = format_duration(timeout_ns)
            waiting = f"Sent interrupt. Waiting {timeout} before force killing"
            self._handle.emit("Killing", waiting, details={"kill_timeout": timeout})
        await local.durable.flush(DISK_WAIT_S)
        await self._host.supervisor.stop(self._handle.key, timeout_ns / SECOND)
        await local.changed.until(lambda: not self._task.alive)

    async def _wait_out_shutdown_delay(self) -> None:
        local, delay_ns = self._local, self._task.task.shutdown_delay_ns
        if delay_ns and not local.record.skip_delays:
            self._handle.emit(*shutdown_delay_event(delay_ns))
            await local.changed.until(
                lambda: local.record.skip_delays or not self._task.alive, delay_ns / SECOND
            )

    async def _settle(self) -> None:
        local, run = self._local, self._task.run
        assert run and run.exit
        if run.exit.fenced:
            local.expire()
        driver = self._host.drivers.get(self._task.task.driver)
        exit = await driver.finish(self._handle, run, run.exit) if driver else run.exit
        outcome = lifecycle.outcome_of_exit(local.view, self._task, exit.code)
        killed = (self._task.interrupted or exit.fenced) and not exit.vanished
        local.set_run(self._name, None)
        local.advance(self._name, settled=run.number, finished=outcome is Outcome.FINISHED)
        self._announce_exit(exit)
        match outcome:
            case Outcome.FINISHED:
                self._die()
            case Outcome.STOPPED:
                if killed:
                    self._handle.emit("Killed", "Task successfully killed")
                self._die()
            case Outcome.INTERRUPTED:
                self._announce_restart("The machine was shutting down" if exit.at_shutdown else "", 0)
            case Outcome.FAILED:
                local.note("crash", f'task "{self._name}" exited: {_exit_message(exit)}')
                self._apply_restart_policy()

    def _announce_exit(self, exit: Exit) -> None:
        if exit.vanished:
            self._handle.emit(
                "Failed Restoring Task", "The task ended while nothing was watching, as in a power cut"
            )
            return
        message = _exit_message(exit)
        details = {"oom_killed": str(exit.out_of_memory).lower()}
        details |= {"exit_code": str(exit.code), "signal": str(exit.signal)}
        self._handle.emit("Terminated", message, exit_code=exit.code, signal=exit.signal, details=details)

    def _apply_restart_policy(self) -> None:
        local, task = self._local, self._task
        progress = replace(task.progress, restart=None)
        chance = local.node.world.random.random()
        verdict = restarts.judge_failure(task.task.restart_policy, progress, local.node.now_ns(), chance)
        local.durable.change(progress=local.record.progress | {self._name: verdict.progress})
        is_alone = not (local.node.connected or local.has_standby or rollback.is_on_trial(local))
        if verdict.delay_ns is not None:
            self._announce_restart(verdict.reason, verdict.delay_ns)
        elif is_alone and (retry_ns := self._retry_alone_ns):
            self._announce_restart("Out of attempts, but no server or standby can replace it", retry_ns)
        else:
            self._give_up(verdict.reason)

    def _announce_restart(self, reason: str, delay_ns: int) -> None:
        now_ns = self._local.node.now_ns()
        message = f"Task restarting in {format_duration(delay_ns // MILLISECOND * MILLISECOND)}"
        self._handle.emit(
            "Restarting", message, details={"restart_reason": reason, "start_delay": str(delay_ns)}
        )
        self._local.advance(self._name, restart_at_ns=now_ns + delay_ns if delay_ns else 0)
        self._local.set_task(
            self._name, state="pending", restarts=self._task.state.restarts + 1, last_restart_ns=now_ns
        )

    def _give_up(self, reason: str) -> None:
        self._handle.emit("Not Restarting", reason, fails_task=True, details={"restart_reason": reason})
        self._local.set_task(self._name, failed=True)
        self._die()

    def _die(self) -> None:
        self._local.downloads.finish(self._name)
        self._local.advance(self._name, restart=None)
        self._local.set_task(self._name, state="dead", finished_ns=self._local.node.now_ns())


def shutdown_delay_event(delay_ns: int) -> tuple[str, str]:
    message = f"Waiting for shutdown_delay of {format_duration(delay_ns)} before killing the task."
    return "Waiting for shutdown delay", message


def _exit_message(exit: Exit) -> str:
    message = f"Exit Code: {exit.code}" + (f", Signal: {exit.signal}" if exit.signal else "")
    return message + (', Exit Message: "OOM Killed"' if exit.out_of_memory else "")
