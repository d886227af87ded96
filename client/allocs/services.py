"""An allocation's service entries and health checks. Neither needs a server."""

import asyncio
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from client.allocs import lifecycle
from client.allocs.local_alloc import LocalAlloc
from client.allocs.roles import Role
from client.allocs.task_handle import LocalTask
from client.interfaces.host import CheckResult
from client.interfaces.machine import LOOPBACK
from fsm.records.base import SECOND
from fsm.records.job import Check, Service, Update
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


@dataclass
class _Listing:
    entry: ServiceEntry
    checks: list[CheckStatus]
    # Its task serves, so its checks are tried.
    probed: bool
    # It passed before its agent restarted, and does so until a check says otherwise.
    trusted: bool = False
    # It passed before a restart that the catalog caused, and has until then to pass again.
    excused_until_s: float = 0.0

    def passing(self, now_s: float) -> bool:
        good = ("success", "pending") if self.trusted else ("success",)
        return now_s < self.excused_until_s or all(status.status in good for status in self.checks)


class ServiceMonitor:
    def __init__(
        self, local: LocalAlloc, tasks: Mapping[str, LocalTask], restart: Callable[[str, str], None]
    ) -> None:
        """`restart` takes a task's name, or "" for all, and the reason."""
        self._local, self._tasks, self._restart = local, tasks, restart
        self._probes: dict[str, asyncio.Task[None]] = {}
        # By the task that declares the service ("" for the group), and its place there.
        self._listings: dict[tuple[str, int], _Listing] = {}
        self._trusted = [entry for entry in local.observed.services if entry.passing]
        self.checks: dict[str, CheckStatus] = {}
        self._failed: set[str] = set()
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
                self._refresh()
                self._follow_checks(probes)
                self._publish()
                await self._local.changed.until_changed(self._inputs)

    def _inputs(self) -> object:
        view, group = self._local.view, self._local.group
        if not group.services and not any(task.services for task in group.tasks):
            return None
        tasks = [
            (lifecycle.is_serving(view, task), lifecycle.keeps_listing(view, task), task.state.restarts)
            for task in view.tasks.values()
        ]
        addresses = view.record.networks, self._local.node.info.networks
        return group, view.record.alloc.canary, addresses, lifecycle.group_is_listed(view), tasks

    def _refresh(self) -> None:
        view, listings = self._local.view, {}
        for name, task in view.tasks.items():
            if lifecycle.is_listed(view, task):
                kept = lifecycle.keeps_listing(view, task)
                for index, service in enumerate(task.task.services):
                    listings[name, index] = self._list(
                        (name, index), service, name, kept=kept, probed=not kept
                    )
        if view.group.services and lifecycle.group_is_listed(view):
            kept = any(lifecycle.keeps_listing(view, task) for task in view.tasks.values())
            mains = view.having(Role.MAIN)
            serving = [task for task in (*mains, *view.working) if lifecycle.is_serving(view, task)]
            # The task whose variables and address it takes. Until a main task runs, no check can pass.
            source = (*serving, *mains, *view.working)[0]
            probed = bool(serving) and source.role is Role.MAIN and not kept
            for index, service in enumerate(view.group.services):
                listings["", index] = self._list(
                    ("", index), service, source.task.name, kept=kept, probed=probed
                )
        self._listings, self._trusted = listings, []

    def _list(
        self, key: tuple[str, int], service: Service, source: str, *, kept: bool, probed: bool
    ) -> _Listing:
        task, before = self._tasks[source], self._listings.get(key)
        # Between two runs a task has no address, and none of the variables that its templates set.
        unchanged = before and (kept or not task.view.alive)
        entry = (
            before.entry if before and unchanged else self._entry(service, task, key[0] or service.task_name)
        )
        checks = [self._status(check, entry, task) for check in service.checks]
        if probed and before and before.probed:
            checks = [self.checks.get(status.id, status) for status in checks]
        listing = _Listing(entry, checks, probed, trusted=probed and entry in self._trusted)
        if before and before.entry == entry:
            listing.trusted, listing.excused_until_s = before.trusted and probed, before.excused_until_s
            if kept and before.passing(now_s := self._local.node.world.clock.monotonic()):
                policy = self._local.group.update or Update()
                listing.excused_until_s = (
                    listing.excused_until_s or now_s + policy.healthy_deadline_ns / SECOND
                )
        return listing

    def _follow_checks(self, probes: asyncio.TaskGroup) -> None:
        before, self.checks = self.checks, {}
        probed: dict[str, CheckStatus] = {}
        for listing in self._listings.values():
            listing.checks = [self.checks.setdefault(status.id, status) for status in listing.checks]
            probed |= {status.id: status for status in listing.checks if listing.probed}
        for id_ in [id_ for id_ in self._probes if probed.get(id_) is not before[id_]]:
            self._probes.pop(id_).cancel()
        for id_, status in probed.items():
            if id_ not in self._probes:
                self._probes[id_] = probes.create_task(self._probe(status))

    def _publish(self) -> None:
        now_s, entries = self._local.node.world.clock.monotonic(), []
        for listing in self._listings.values():
            if listing.probed and all(status.status == "success" for status in listing.checks):
                listing.excused_until_s = 0.0
            if self._is_reachable(listing.entry):
                entries.append(replace(listing.entry, passing=listing.passing(now_s)))
        self._local.observe(services=tuple(entries))
        self._local.changed.notify()

    def _is_reachable(self, entry: ServiceEntry) -> bool:
        """Loopback, where it only stands in for a missing address, would lead others to themselves."""
        network = self._local.group.port_networks.get(entry.port_label, "default")
        return entry.address not in ("", LOOPBACK) or bool(self._local.node.info.networks.get(network))

    def _locate(self, label: str, address_mode: str, task: LocalTask) -> tuple[str, int]:
        port = next((port for port in self._local.as_given.ports if port.label == label), None)
        if address_mode in ("driver", "alloc") and (run := task.view.run) and run.address:
            return run.address, port.inner if port else _port_number(label)
        if port:
            return port.host_ip, port.value
        return self._local.node.info.networks.get("default", ""), _port_number(label)

    def _entry(self, service: Service, task: LocalTask, owner: str) -> ServiceEntry:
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
            per_site=task.is_per_site,
        )

    def _status(self, check: Check, entry: ServiceEntry, task: LocalTask) -> CheckStatus:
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
                    self._restart(status.task, f'healthcheck: check "{check.name}" unhealthy')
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
        self.flaps += status.status != before and _gates_health(status.check)
        # Failing before its first success is only starting up.
        if not result.passing and before == "success":
            self._failed.add(status.id)
            self._local.note(
                "check", f'check "{status.check.name}" of {status.service} fails: {result.output}'
            )
        elif result.passing and status.id in self._failed:
            self._failed.remove(status.id)
            self._local.note("check", f'check "{status.check.name}" of {status.service} passes again')
        # A failure that lasts may outlast its excuse.
        if status.status != before or not result.passing:
            self._publish()


def _port_number(label: str) -> int:
    """0 unless it is one. Admission cannot check a label that is interpolated."""
    return int(label) if label.isdecimal() and len(label) <= 5 and int(label) <= 65535 else 0


def _gates_health(check: Check) -> bool:
    return check.on_update != "ignore"
