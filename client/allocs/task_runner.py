"""One task: started, watched, restarted and stopped. It is also the `TaskHandle` of its driver and hooks."""

import asyncio
import logging
import signal as signals
from collections.abc import Callable
from typing import Any

from client.allocs import environment, restarts
from client.allocs.local_alloc import LocalAlloc
from client.allocs.roles import Role, role_of, runs_once
from client.errors import NodeError, NotRunningError
from client.interfaces.host import Driver, NoLeaseError, TaskError
from client.interfaces.supervisor import Exit, Launch, Logs, Run, TaskKey
from client.state.files import TaskProgress
from fsm.records.alloc import Alloc
from fsm.records.base import MILLISECOND, SECOND
from fsm.records.job import Group, Job, Task
from fsm.records.node import NodeInfo
from fsm.records.observation import TaskState
from jobspec.durations import format_duration
from jobspec.interpolate import interpolate, interpolate_config
from rpc.link.protocol import TemplateData, Watch

log = logging.getLogger(__name__)

# A decision goes to disk before it is carried out, but a failing disk must not keep a task from stopping.
DISK_WAIT_S = 1.0
_DRIVER_KILL_SIGNALS = {"docker": "SIGTERM"}


def signal_number(name: str) -> int:
    try:
        return int(signals.Signals["SIG" + name.upper().removeprefix("SIG")])
    except KeyError:
        raise NodeError(f'unknown signal "{name}"') from None


def _as_task_error(error: Exception) -> TaskError:
    if isinstance(error, TaskError):
        return error
    if isinstance(error, OSError):
        return TaskError(str(error), recoverable=True, event="Setup Failure")
    # A job that trips a bug in a driver or hook must not take the agent down at every start.
    log.error("a driver or hook failed unexpectedly", exc_info=error)
    return TaskError(f"internal error: {error!r}", event="Setup Failure")


class TaskRunner:
    def __init__(self, local: LocalAlloc, name: str, may_start: Callable[["TaskRunner"], bool]) -> None:
        self._local, self._may_start, self._host = local, may_start, local.node.host
        self.name, self.key = name, TaskKey(local.id, name)
        self.role = role_of(self.task)
        self.extra_env: dict[str, str] = {}
        # The run whose exit has not yet been acted on.
        self.run: Run | None = None
        # Those that come after it in the lifecycle may start.
        self.has_run = False
        # Its process is about to be stopped, so it should get no more traffic.
        self.leaving = False
        self._killed = False
        # An exit can overtake the answer to its start.
        self._last_exit: Run | None = None
        self._restart_counts = False

    @property
    def alloc(self) -> Alloc:
        return self._local.alloc

    @property
    def job(self) -> Job:
        return self._local.record.version.job

    @property
    def group(self) -> Group:
        return self._local.group

    @property
    def task(self) -> Task:
        task = self.group.task(self.name)
        assert task, "an in-place update keeps the tasks"
        return task

    @property
    def node(self) -> NodeInfo:
        return self._local.node.info

    @property
    def alloc_folder(self) -> str:
        return self._host.folders.path(self._local.id)

    @property
    def may_run(self) -> bool:
        return not self._local.fence_ns or self._local.lease_left_s > 0

    @property
    def facts(self) -> TemplateData:
        return self._local.node.facts.known.now

    @property
    def state(self) -> TaskState:
        return self._local.observed.tasks[self.name]

    @property
    def progress(self) -> TaskProgress:
        return self._local.progress(self.name)

    @property
    def dead(self) -> bool:
        return self.state.state == "dead"

    @property
    def alive(self) -> bool:
        return self.run is not None and self.run.exit is None

    @property
    def driver(self) -> Driver:
        if driver := self._host.drivers.get(self.task.driver):
            return driver
        raise TaskError(f'the driver "{self.task.driver}" is not enabled on this node')

    def environment(self, *, contained: bool = False) -> dict[str, str]:
        return environment.shell_safe(self._variables(contained))

    def interpolate(self, text: str, *, contained: bool = False) -> str:
        return interpolate(text, self._values(contained)) if "${" in text else text

    def config(self, *, contained: bool = False) -> dict[str, Any]:
        return dict(interpolate_config(self.task.config, self._values(contained)))

    def launch(self) -> Launch:
        task, settings = self.task, self.task.log_config
        logs = Logs(f"{self.alloc_folder}/alloc/logs", settings.max_files, settings.max_file_size_mb << 20)
        try:
            kill_signal = signal_number(task.kill_signal or _DRIVER_KILL_SIGNALS.get(task.driver, "SIGINT"))
        except NodeError as error:
            raise TaskError(f"kill_signal: {error}", event="Failed Validation") from None
        return Launch(
            self.key,
            self.progress.settled + 1,
            kill_signal,
            fenced=bool(self._local.fence_ns),
            folder=f"{self.alloc_folder}/{self.name}",
            user=task.user,
            logs=None if settings.disabled else logs,
        )

    def emit(self, event_type: str, message: str, **fields: Any) -> None:
        self._local.emit(self.name, event_type, message, **fields)

    def watch(self, watch: Watch) -> None:
        self._local.node.facts.watch(self.key, watch)
        self._local.node.changed.notify()

    async def facts_changed(self) -> None:
        await self._local.node.facts.changed.until_changed(lambda: self.facts)

    def restart(self, reason: str, *, failure: bool = False) -> None:
        if self.alive and not self.leaving and not self._cancelled():
            self.emit("Restart Signaled", reason, details={"restart_reason": reason})
            self._restart_counts = failure
            self._interrupt()

    async def signal(self, name: str, reason: str) -> None:
        number = signal_number(name)
        if not self.alive:
            raise NotRunningError(f'the task "{self.name}" is not running')
        self.emit("Signaling", reason, details={"signal": signals.Signals(number).name})
        await self._host.supervisor.signal(self.key, number)

    def fail(self, reason: str) -> None:
        if not self.dead and not self._cancelled():
            self.emit("Killing", reason, fails_task=True, details={"kill_reason": reason})
            self._local.set_task(self.name, failed=True)
            self.kill()

    def kill(self) -> None:
        """For good."""
        self._killed = True
        self._interrupt()

    def revive(self) -> None:
        """Have a task that has finished run once more."""
        self._local.advance(self.name, finished=False)
        self._local.set_task(self.name, state="pending", finished_ns=0)
        self._announce_restart("", 0)

    def restore(self, run: Run | None, *, rebooted: bool) -> bool:
        """Take up what the supervisor knows. True if a power cut ended the task."""
        self.has_run = self.dead or (self.state.started_ns > 0 and not rebooted)
        if run is None or run.number <= self.progress.settled:
            if self.state.state != "running":
                return False
            gone = Exit(self._local.node.now_ns(), code=-1, vanished=True)
            run = Run(self.key, self.progress.settled + 1, 0, self.state.started_ns, exit=gone)
        # A signal just before a reboot came from the machine shutting down.
        cut = bool(run.exit and (run.exit.vanished or (rebooted and run.exit.signal)))
        self._take(run)
        for hook in self._host.hooks:
            hook.restore(self)
        self.has_run = not cut
        if cut:
            self._local.advance(self.name, interrupted=run.number)
        self.leaving = self.progress.interrupted == run.number
        return cut

    def exited(self, run: Run) -> None:
        self._last_exit = run
        if self.run and self.run.number == run.number:
            self.run = run
            self._local.changed.notify()

    async def live(self) -> None:
        """Until cancelled, because even a dead task may be revived."""
        while True:
            await self._local.changed.until(lambda: self.run or not self.dead)
            if self.run:
                await self._attend()
                await self._settle()
            elif self._cancelled():
                self._die()
            else:
                await self._try_start()

    def _variables(self, contained: bool) -> dict[str, str]:
        folder = None if contained else self.alloc_folder
        return environment.task_variables(
            self.node, self.alloc, self.job, self.group, self.task, folder, self.extra_env
        )

    def _values(self, contained: bool) -> dict[str, str]:
        variables = self._variables(contained)
        return (
            environment.node_values(self.node, self.job.region)
            | variables
            | environment.shell_safe(variables)
        )

    def _cancelled(self) -> bool:
        """It may not start again."""
        record = self._local.record
        ending = record.ending is not None and self.role is not Role.POSTSTOP
        return self._killed or ending or record.abrupt or self.state.failed

    def _interrupt(self) -> None:
        if self.run and self.alive:
            self.leaving = True
            self._local.advance(self.name, interrupted=self.run.number)
        self._local.changed.notify()

    async def _try_start(self) -> None:
        local = self._local
        lease = None
        try:
            async with local.changed.unless(self._cancelled):
                await self._get_ready()
            if self._cancelled():
                return
            lease = local.lease
            run = await self.driver.start(self)
        except NoLeaseError:
            if lease:
                local.expire()
        except Exception as error:
            self._failed_to_start(_as_task_error(error))
        else:
            self._take(self._last_exit if self._last_exit and self._last_exit.number == run.number else run)
            self.has_run = True
            if self._killed:
                self._interrupt()

    async def _get_ready(self) -> None:
        local = self._local
        if delay_ns := restarts.delay_left_ns(self.task.restart_policy, self.progress, local.node.now_ns()):
            await asyncio.sleep(delay_ns / SECOND)
        await self._wait_for_turn()
        if self.state.restarts:
            await local.durable.flush(DISK_WAIT_S)
        else:
            self.emit("Task Setup", "Building Task Directory")
        await self._host.folders.create(local.id, self.group.tasks)
        for hook in self._host.hooks:
            await hook.prestart(self)
        await self.driver.prepare(self)
        if local.fence_ns and not local.lease_left_s:
            local.node.beat_now.set()
            await local.changed.until(lambda: local.lease_left_s or not local.fence_ns)

    async def _wait_for_turn(self) -> None:
        while not self._may_start(self):
            async with asyncio.TaskGroup() as tasks:
                hooks = [tasks.create_task(hook.waiting(self)) for hook in self._host.hooks]
                await self._local.changed.until(lambda: self._may_start(self))
                for hook in hooks:
                    hook.cancel()

    def _failed_to_start(self, error: TaskError) -> None:
        self.emit(error.event, str(error))
        if self._cancelled():
            self._die()
        elif error.recoverable:
            self._apply_restart_policy()
        else:
            self._give_up("Error was unrecoverable")

    def _take(self, run: Run) -> None:
        self.run, self.leaving = run, False
        if self.state.state != "running" or self.state.started_ns != run.started_ns:
            self.emit("Started", "Task started by client")
            interval_start_ns = self.progress.interval_start_ns or run.started_ns
            self._local.advance(
                self.name, settled=run.number - 1, restart_at_ns=0, interval_start_ns=interval_start_ns
            )
            self._local.set_task(self.name, state="running", started_ns=run.started_ns)

    async def _attend(self) -> None:
        """Until its process tree is gone."""
        changed = self._local.changed
        async with asyncio.TaskGroup() as tasks:
            hooks = [tasks.create_task(self._run_hook(index)) for index in range(len(self._host.hooks))]
            await changed.until(lambda: self.leaving or not self.alive)
            for hook in hooks:
                hook.cancel()
        if self.alive:
            await self._stop_process()
        await changed.until(lambda: not self.alive)

    async def _run_hook(self, index: int) -> None:
        try:
            await self._host.hooks[index].running(self)
        except Exception as error:
            self.fail(str(_as_task_error(error)))

    async def _stop_process(self) -> None:
        local, delay_ns = self._local, self.task.shutdown_delay_ns
        if delay_ns and not local.record.skip_delays:
            waiting = f"Waiting for shutdown_delay of {format_duration(delay_ns)} before killing the task."
            self.emit("Waiting for shutdown delay", waiting)
            await local.changed.until(lambda: local.record.skip_delays or not self.alive, delay_ns / SECOND)
        if self._cancelled():
            timeout = format_duration(self.task.kill_timeout_ns)
            waiting = f"Sent interrupt. Waiting {timeout} before force killing"
            self.emit("Killing", waiting, details={"kill_timeout": timeout})
        await local.durable.flush(DISK_WAIT_S)
        await self._host.supervisor.stop(self.key, self.task.kill_timeout_ns / SECOND)

    async def _settle(self) -> None:
        run, local = self.run, self._local
        assert run and run.exit
        if run.exit.fenced:
            local.expire()
        driver = self._host.drivers.get(self.task.driver)
        exit = await driver.finish(self, run, run.exit) if driver else run.exit
        interrupted = run.exit.fenced or self.progress.interrupted == run.number
        counts, self._restart_counts = self._restart_counts, False
        self.run, self.leaving = None, False
        local.advance(self.name, settled=run.number)
        self._announce_exit(exit)
        if not interrupted and exit.code == 0 and runs_once(self.task, self.job.type.finishes):
            local.advance(self.name, finished=True)
            self._die()
        elif self._cancelled():
            if interrupted and not exit.vanished:
                self.emit("Killed", "Task successfully killed")
            self._die()
        elif interrupted and not counts:
            self._announce_restart("", 0)
        else:
            self._apply_restart_policy()

    def _announce_exit(self, exit: Exit) -> None:
        if exit.vanished:
            self.emit("Failed Restoring Task", "The task ended while nothing was watching, as in a power cut")
            return
        message = f"Exit Code: {exit.code}" + (f", Signal: {exit.signal}" if exit.signal else "")
        if exit.out_of_memory:
            message += ', Exit Message: "OOM Killed"'
        details = {"oom_killed": str(exit.out_of_memory).lower()}
        details |= {"exit_code": str(exit.code), "signal": str(exit.signal)}
        self.emit("Terminated", message, exit_code=exit.code, signal=exit.signal, details=details)

    def _apply_restart_policy(self) -> None:
        local = self._local
        chance = local.node.world.random.random()
        verdict = restarts.judge_failure(self.task.restart_policy, self.progress, local.node.now_ns(), chance)
        local.durable.change(progress=local.record.progress | {self.name: verdict.progress})
        if verdict.delay_ns is None:
            self._give_up(verdict.reason)
        else:
            self._announce_restart(verdict.reason, verdict.delay_ns)

    def _announce_restart(self, reason: str, delay_ns: int) -> None:
        now_ns = self._local.node.now_ns()
        message = f"Task restarting in {format_duration(delay_ns // MILLISECOND * MILLISECOND)}"
        self.emit("Restarting", message, details={"restart_reason": reason, "start_delay": str(delay_ns)})
        self._local.advance(self.name, restart_at_ns=now_ns + delay_ns if delay_ns else 0)
        self._local.set_task(
            self.name, state="pending", restarts=self.state.restarts + 1, last_restart_ns=now_ns
        )

    def _give_up(self, reason: str) -> None:
        self.emit("Not Restarting", reason, fails_task=True, details={"restart_reason": reason})
        self._local.set_task(self.name, failed=True)
        self._die()

    def _die(self) -> None:
        self._local.set_task(self.name, state="dead", finished_ns=self._local.node.now_ns())
