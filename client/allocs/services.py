"""An allocation's service entries and health checks. Neither needs a server."""

import asyncio
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from client.allocs.local_alloc import LocalAlloc
from client.allocs.roles import Role
from client.allocs.task_runner import TaskRunner
from client.interfaces.host import CheckResult
from fsm.records.base import SECOND
from fsm.records.job import Check, Service
from fsm.records.observation import ServiceEntry

_DEFAULT_INTERVAL_NS = 10 * SECOND


@dataclass
class CheckStatus:
    id: str
    service: str
    task: str
    check: Check
    address: str
    port: int
    # "pending", "success" or "failure".
    status: str = "pending"
    output: str = ""
    status_code: int = 0
    time_ns: int = 0


class ServiceMonitor:
    def __init__(self, local: LocalAlloc, tasks: Sequence[TaskRunner]) -> None:
        self._local, self._tasks = local, tasks
        self._probes: dict[str, asyncio.Task[None]] = {}
        self._entries: list[tuple[ServiceEntry, list[CheckStatus]]] = []
        # An agent's restart must not take a sound service out of the catalog until its first check.
        self._trusted = [entry for entry in local.observed.services if entry.passing]
        self.checks: dict[str, CheckStatus] = {}
        # Counts the changes of the checks that health depends on.
        self.flaps = 0

    @property
    def healthy(self) -> bool:
        return all(
            status.status == "success" for status in self.checks.values() if _gates_health(status.check)
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as probes:
            while True:
                self._refresh(probes)
                await self._local.changed.until_changed(self._inputs)

    def _inputs(self) -> object:
        record = self._local.record
        serving = [(task.alive and not task.leaving, task.state.restarts) for task in self._tasks]
        return record.version.index, record.alloc.canary, record.ending, serving

    def _offered(self) -> list[tuple[Service, TaskRunner, str]]:
        """Each with the task whose variables it may name, and the name of the task that owns it."""
        serving = [task for task in self._tasks if task.alive and not task.leaving]
        if self._local.record.ending:
            serving = [task for task in serving if task.role is Role.POSTSTOP]
        offered = [(service, task, task.name) for task in serving for service in task.task.services]
        if mains := [task for task in serving if task.role is Role.MAIN]:
            offered += [(service, mains[0], service.task_name) for service in self._local.group.services]
        return offered

    def _refresh(self, probes: asyncio.TaskGroup) -> None:
        checks: dict[str, CheckStatus] = {}
        self._entries = []
        for service, task, owner in self._offered():
            entry = self._entry(service, task, owner)
            statuses = [self._status(check, entry, task) for check in service.checks]
            statuses = [
                checks.setdefault(status.id, self.checks.get(status.id, status)) for status in statuses
            ]
            self._entries.append((entry, statuses))
        for id_ in [id_ for id_ in self._probes if id_ not in checks]:
            self._probes.pop(id_).cancel()
        for id_, status in checks.items():
            if id_ not in self._probes:
                self._probes[id_] = probes.create_task(self._probe(status))
        self.checks = checks
        self._publish()

    def _publish(self) -> None:
        def passing(entry: ServiceEntry, statuses: list[CheckStatus]) -> bool:
            good = ("success", "pending") if entry in self._trusted else ("success",)
            return all(status.status in good for status in statuses)

        entries = tuple(replace(entry, passing=passing(entry, statuses)) for entry, statuses in self._entries)
        self._trusted = [entry for entry in self._trusted if entry in entries]
        self._local.observe(services=entries)
        self._local.changed.notify()

    def _locate(self, label: str, address_mode: str, task: TaskRunner) -> tuple[str, int]:
        port = next((port for port in self._local.alloc.ports if port.label == label), None)
        if address_mode in ("driver", "alloc") and task.run and task.run.address:
            return task.run.address, port.inner if port else _port_number(label)
        if port:
            return port.host_ip, port.value
        return self._local.node.info.networks.get("default", ""), _port_number(label)

    def _entry(self, service: Service, task: TaskRunner, owner: str) -> ServiceEntry:
        label = task.interpolate(service.port_label)
        address, port = self._locate(label, service.address_mode, task)
        tags = (self._local.alloc.canary and service.canary_tags) or service.tags
        return ServiceEntry(
            name=task.interpolate(service.name),
            address=task.interpolate(service.address) or address,
            port=port,
            port_label=label,
            task=owner,
            tags=tuple(map(task.interpolate, tags)),
            meta={name: task.interpolate(value) for name, value in service.meta.items()},
        )

    def _status(self, check: Check, entry: ServiceEntry, task: TaskRunner) -> CheckStatus:
        header = {name: tuple(map(task.interpolate, values)) for name, values in check.header.items()}
        check = replace(
            check, name=task.interpolate(check.name), path=task.interpolate(check.path), header=header
        )
        label = task.interpolate(check.port_label) or entry.port_label
        address, port = self._locate(label, check.address_mode, task)
        owner = check.task_name or entry.task
        identity = repr((self._local.id, entry.name, owner, check, address, port))
        return CheckStatus(
            hashlib.sha256(identity.encode()).hexdigest()[:32], entry.name, owner, check, address, port
        )

    async def _probe(self, status: CheckStatus) -> None:
        check, clock = status.check, self._local.node.world.clock
        policy = check.check_restart
        began_s, failures = clock.monotonic(), 0
        while True:
            self._record(status, await self._try(status))
            if policy and policy.limit and clock.monotonic() - began_s >= policy.grace_ns / SECOND:
                failures = 0 if status.status == "success" else failures + 1
                if failures >= policy.limit:
                    began_s, failures = clock.monotonic(), 0
                    self._restart(status)
            await asyncio.sleep((check.interval_ns or _DEFAULT_INTERVAL_NS) / SECOND)

    async def _try(self, status: CheckStatus) -> CheckResult:
        try:
            async with asyncio.timeout((status.check.timeout_ns or _DEFAULT_INTERVAL_NS) / SECOND):
                return await self._local.node.host.probe(status.check, status.address, status.port)
        except TimeoutError:
            return CheckResult(False, "the check timed out")

    def _record(self, status: CheckStatus, result: CheckResult) -> None:
        before, status.status = status.status, "success" if result.passing else "failure"
        status.output, status.status_code = result.output, result.status_code
        status.time_ns = self._local.node.now_ns()
        if status.status != before:
            self.flaps += _gates_health(status.check)
            self._publish()

    def _restart(self, status: CheckStatus) -> None:
        for task in self._tasks:
            if status.task in ("", task.name):
                task.restart(f'healthcheck: check "{status.check.name}" unhealthy', failure=True)


def _port_number(label: str) -> int:
    """0 unless it is one. Admission cannot check a label that is interpolated."""
    return int(label) if label.isdecimal() and len(label) <= 5 and int(label) <= 65535 else 0


def _gates_health(check: Check) -> bool:
    return check.on_update != "ignore"
