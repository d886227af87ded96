"""One task, as its driver and hooks see it."""

import signal as signals
from typing import Any

from client.allocs import environment, lifecycle
from client.allocs.lifecycle import TaskView
from client.allocs.local_alloc import LocalAlloc
from client.errors import NodeError, NotRunningError
from client.interfaces.host import Driver, RestartCause, TaskError
from client.interfaces.sharing import Sharing
from client.interfaces.supervisor import Launch, Logs, TaskKey
from fsm.records.acl import VariableAccess
from fsm.records.alloc import Alloc
from fsm.records.base import SECOND
from fsm.records.job import Group, Job, Task
from fsm.records.node import NodeInfo
from fsm.records.site import Site
from jobspec.interpolate import interpolate, interpolate_config
from rpc.link.protocol import TemplateData, Watch

_DRIVER_KILL_SIGNALS = {"docker": "SIGTERM", "podman": "SIGTERM"}
# A download that is silent for this long, or for half of `healthy_deadline`, no longer holds the deadlines.
_STALL_S = 30.0


def signal_number(name: str) -> int:
    try:
        return int(signals.Signals["SIG" + name.upper().removeprefix("SIG")])
    except KeyError:
        raise NodeError(f'unknown signal "{name}"') from None


class LocalTask:
    """A `TaskHandle`. A request to restart or fail is only recorded here; the task's runner acts on it."""

    def __init__(self, local: LocalAlloc, name: str) -> None:
        self._local, self._host = local, local.node.host
        self.name, self.key = name, TaskKey(local.id, name)
        self.extra_env: dict[str, str] = {}

    @property
    def view(self) -> TaskView:
        return self._local.view.tasks[self.name]

    @property
    def alloc(self) -> Alloc:
        return self._local.as_given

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
    def site(self) -> Site:
        return self._local.node.site

    @property
    def variable_access(self) -> VariableAccess:
        return self._local.node.record.now.access

    @property
    def alloc_folder(self) -> str:
        return self._host.folders.path(self._local.id)

    @property
    def may_run(self) -> bool:
        return not self._local.needs_lease or self._local.lease_left_s > 0

    @property
    def template_data(self) -> TemplateData:
        return self._local.node.template_data.known.now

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
            self._local.progress(self.name).settled + 1,
            kill_signal,
            fenced=self._local.needs_lease,
            folder=f"{self.alloc_folder}/{self.name}",
            user=task.user,
            logs=None if settings.disabled else logs,
        )

    def emit(self, event_type: str, message: str, **fields: Any) -> None:
        self._local.emit(self.name, event_type, message, **fields)

    @property
    def was_prepared(self) -> bool:
        return self.view.progress.prepared

    def downloaded(self, name: str, done_bytes: int, total_bytes: int, next_within_s: float = 0.0) -> None:
        deadline_s = self.group.update.healthy_deadline_ns / SECOND if self.group.update else 0.0
        patience_s = max(next_within_s, min(_STALL_S, deadline_s / 2 or _STALL_S))
        self._local.downloads.advance(self.name, name, done_bytes, total_bytes, patience_s)

    @property
    def sharing(self) -> Sharing | None:
        return self._local.node.sharing

    @property
    def is_per_site(self) -> bool:
        # Only servers that know of sites give a roster.
        in_site = bool(self.node.site and self._local.node.record.now.roster)
        return in_site and bool(self.group.per_site or self.alloc.slot.node_id)

    def watch(self, watch: Watch) -> None:
        self._local.node.template_data.watch(self.key, watch)
        self._local.node.changed.notify()

    async def template_data_changed(self) -> None:
        await self._local.node.template_data.changed.until_changed(lambda: self.template_data)

    def restart(self, reason: str, cause: RestartCause = RestartCause.REQUEST) -> None:
        alloc, task = self._local.view, self.view
        # Any other cause takes it out of the catalog after all.
        overrules = cause is not RestartCause.CATALOG and lifecycle.keeps_listing(alloc, task)
        if lifecycle.is_serving(alloc, task) or (task.alive and overrules):
            self.emit("Restart Signaled", reason, details={"restart_reason": reason})
            self._local.advance(self.name, restart=cause)

    async def signal(self, name: str, reason: str) -> None:
        number = signal_number(name)
        if not self.view.alive:
            raise NotRunningError(f'the task "{self.name}" is not running')
        self.emit("Signaling", reason, details={"signal": signals.Signals(number).name})
        await self._host.supervisor.signal(self.key, number)

    def fail(self, reason: str) -> None:
        if not self.view.dead and not lifecycle.is_cancelled(self._local.view, self.view):
            self.emit("Killing", reason, fails_task=True, details={"kill_reason": reason})
            self._local.set_task(self.name, failed=True)

    def _variables(self, contained: bool) -> dict[str, str]:
        folder = None if contained else self.alloc_folder
        return environment.task_variables(
            self.node, self.site, self.alloc, self.job, self.group, self.task, folder, self.extra_env
        )

    def _values(self, contained: bool) -> dict[str, str]:
        variables = self._variables(contained)
        return (
            environment.node_values(self.node, self.site, self.job.region)
            | variables
            | environment.shell_safe(variables)
        )
