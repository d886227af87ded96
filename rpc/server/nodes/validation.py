"""What a node may put in the log. Nodes get stolen, and one must not harm the rest.

A description of itself that is out of bounds is refused, with the reason. What it has seen of an
allocation is cut to size instead: a task's long error must not lock its node out.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import astuple, replace

from fsm.records.alloc import MAX_STANDBYS, Alloc
from fsm.records.base import HOUR
from fsm.records.history import Event
from fsm.records.job import Group
from fsm.records.node import LocalDrain, NodeInfo
from fsm.records.observation import (
    MAX_TENURES,
    Download,
    Observation,
    ServiceEntry,
    TaskEvent,
    TaskState,
    Tenure,
)
from fsm.records.site import NAME_RULE, is_site_name
from fsm.records.timer import TimerRun
from fsm.store import Store
from rpc.auth.grants import matches
from rpc.link.protocol import MAX_EVENTS_PER_UPDATE, encode

MAX_INFO_BYTES = 1024 * 1024
MAX_REPORTED_ALLOCS = 20_000
MAX_NAME_CHARACTERS = 512
MAX_TEXT_CHARACTERS = 4096
MAX_TASK_EVENTS = 16
_MAX_EVENT_CHARACTERS = 256
_MAX_ITEMS = 256
_MAX_CERTIFICATE_BYTES = 2048
_MAX_ID_CHARACTERS = 64
_MAX_AMOUNT = 2**40
_MAX_PORT = 65535
_CENTURY_NS = 100 * 365 * 24 * HOUR
_LATEST_NS = 2 * _CENTURY_NS
_VARIABLE = re.compile(r"\$\{[^{}]*\}")

# Each node's share of the log, over time and at once. An entry costs its frame and a fixed amount more.
LOG_BYTES_PER_S = 1024 * 1024
LOG_BURST_BYTES = 32 * 1024 * 1024
_ENTRY_COST_BYTES = 8 * 1024


def problem_with(info: NodeInfo | None, allocs: Mapping[str, Observation], drain: LocalDrain | None) -> str:
    if len(allocs) > MAX_REPORTED_ALLOCS or any(len(key) > _MAX_ID_CHARACTERS for key in allocs):
        return f"a report may list {MAX_REPORTED_ALLOCS} allocations at most, by their ids"
    if drain and not (
        0 <= drain.number < 2**63 and abs(drain.spec.deadline_ns if drain.spec else 0) <= _CENTURY_NS
    ):
        return "its drain is out of range"
    return _problem_with_info(info) if info else ""


def problem_with_run(run: TimerRun) -> str:
    is_id = 0 < len(run.alloc_id) <= _MAX_ID_CHARACTERS and run.alloc_id.replace("-", "").isalnum()
    in_range = all(0 <= time_ns <= _LATEST_NS for time_ns in (run.period_ns, run.launched_ns))
    return "" if is_id and in_range and len(run.timer_id) <= _MAX_ID_CHARACTERS else "its run is out of range"


def _problem_with_info(info: NodeInfo) -> str:
    names = (info.name, info.datacenter, info.node_class, info.pool, info.http_address, info.machine)
    addresses = (*info.networks.values(), info.sibling_address, info.relayed_by)
    ports = (info.min_dynamic_port, info.max_dynamic_port, *info.reserved_ports)
    if len(encode(info)) > MAX_INFO_BYTES:
        return f"its attributes, meta and other settings come to more than {MAX_INFO_BYTES // 1024} KiB"
    if not (0 < len(info.id) <= _MAX_ID_CHARACTERS and info.id.replace("-", "").isalnum()):
        return "its id is not an id"
    if any(len(name) > MAX_NAME_CHARACTERS for name in (*names, *addresses)):
        return f"its name, datacenter, class, pool or an address is over {MAX_NAME_CHARACTERS} characters"
    if info.site and not is_site_name(info.site):
        return f"its site must be {NAME_RULE}"
    if len(info.sibling_certificate) > _MAX_CERTIFICATE_BYTES:
        return f"its certificate for its siblings is over {_MAX_CERTIFICATE_BYTES} bytes"
    if not all(0 <= amount <= _MAX_AMOUNT for amount in astuple(info.total) + astuple(info.reserved)):
        return "its CPU, memory or disk is out of range"
    if not all(0 < port <= _MAX_PORT for port in ports) or info.min_dynamic_port > info.max_dynamic_port:
        return "its dynamic or reserved ports are out of range"
    if not (0 <= info.heartbeat_ns <= HOUR and 0 <= info.round_trip_ns <= HOUR):
        return "its heartbeat interval or round trip is out of range"
    return "" if 0 <= info.fence_ns <= _CENTURY_NS else "its fencing timeout is out of range"


def trimmed(
    store: Store, node_id: str, allocs: Mapping[str, Observation], run: TimerRun | None = None
) -> dict[str, Observation]:
    """Of an allocation that is not the node's, all that is kept is whether it runs there."""
    own = store.allocs_by_node[node_id]
    if run and run.timer_id in own:
        # It has its timer's tasks.
        own = {run.alloc_id: own[run.timer_id], **own}
    return {
        key: _observation(store, own[key], seen) if key in own else Observation(seen.phase)
        for key, seen in allocs.items()
    }


def dated(events: tuple[Event, ...], now_ns: int) -> tuple[Event, ...]:
    """Cut to size, and with a time on the servers' clock in place of each one's age."""
    return tuple(
        Event(
            event.kind[:_MAX_ID_CHARACTERS],
            event.text[:_MAX_EVENT_CHARACTERS],
            event.actor[:_MAX_EVENT_CHARACTERS],
            event.job_id[:_MAX_EVENT_CHARACTERS],
            time_ns=now_ns - _within(event.time_ns, 0, now_ns - 1),
            number=_within(event.number, 0, _MAX_AMOUNT),
        )
        for event in events[:MAX_EVENTS_PER_UPDATE]
    )


class Allowances:
    """Keeps each node to its share of the log."""

    def __init__(self, monotonic: Callable[[], float]) -> None:
        self._monotonic = monotonic
        self._paid_off_s: dict[str, float] = {}

    def wait_s(self, node_id: str) -> float:
        owed_s = self._paid_off_s[node_id] - self._monotonic() if node_id in self._paid_off_s else 0.0
        return max(0.0, owed_s - LOG_BURST_BYTES / LOG_BYTES_PER_S)

    def spend(self, node_id: str, frame_bytes: int) -> None:
        now_s = self._monotonic()
        cost_s = (frame_bytes + _ENTRY_COST_BYTES) / LOG_BYTES_PER_S
        self._paid_off_s[node_id] = max(self._paid_off_s.get(node_id, now_s), now_s) + cost_s


def _observation(store: Store, alloc: Alloc, seen: Observation) -> Observation:
    if seen == alloc.observed:
        return seen
    groups = store.groups_on_node(alloc) if seen.rolled_back else [store.group_of(alloc)]
    # A change in place reaches the node a moment after the state.
    is_late = seen.version_index != alloc.version_index
    earlier = store.versions_by_job[alloc.job_id].get(seen.version_index) if is_late else None
    if earlier and (group := earlier.job.group(alloc.slot.group)) and group is not groups[0]:
        groups.append(group)
    tasks, health = {task.name for group in groups for task in group.tasks}, seen.health
    return replace(
        seen,
        version_index=_within(seen.version_index, 0, 2**63 - 1),
        tasks={name: _task(state) for name, state in seen.tasks.items() if name in tasks},
        health=health
        and replace(
            health, deployment_id=health.deployment_id[:_MAX_ID_CHARACTERS], time_ns=_time(health.time_ns)
        ),
        services=seen.services and tuple(map(_service, _declared(groups, seen.services))),
        disk_loss=seen.disk_loss[:MAX_NAME_CHARACTERS],
        rolled_back=seen.rolled_back[:MAX_NAME_CHARACTERS] if alloc.fallback or alloc.rollback else "",
        download=seen.download and _download(seen.download),
        tenures=tuple(map(_tenure, seen.tenures[-MAX_TENURES:])) if groups[0].fails_over else (),
        ready_standbys=tuple(map(_id, seen.ready_standbys[:MAX_STANDBYS])),
    )


def _tenure(tenure: Tenure) -> Tenure:
    return Tenure(
        _within(tenure.epoch, 1, 2**63 - 1),
        tenure.reason[:MAX_NAME_CHARACTERS],
        _time(tenure.started_ns),
        tuple(map(_id, tenure.voters[:MAX_TENURES])),
        tenure.is_takeover,
        tenure.ended[:MAX_NAME_CHARACTERS],
    )


def _download(download: Download) -> Download:
    sizes = (_within(size, 0, 2**62) for size in (download.done_bytes, download.total_bytes))
    return Download(next(sizes), next(sizes), download.advancing, download.problem[:MAX_NAME_CHARACTERS])


def _declared(groups: list[Group], entries: tuple[ServiceEntry, ...]) -> list[ServiceEntry]:
    """Or a node could draw the traffic of any service to itself."""
    services = [service for group in groups for service in group.services]
    services += [service for group in groups for task in group.tasks for service in task.services]
    patterns = [_VARIABLE.sub("*", service.name) for service in services]
    return [
        e for e in entries[: len(patterns) + _MAX_ITEMS] if any(matches(each, e.name) for each in patterns)
    ]


def _task(state: TaskState) -> TaskState:
    return replace(
        state,
        state=state.state if state.state in ("pending", "running", "dead") else "pending",
        restarts=_within(state.restarts, 0, _MAX_AMOUNT),
        started_ns=_time(state.started_ns),
        finished_ns=_time(state.finished_ns),
        last_restart_ns=_time(state.last_restart_ns),
        events=tuple(map(_event, state.events[-MAX_TASK_EVENTS:])),
    )


def _event(event: TaskEvent) -> TaskEvent:
    is_plain = not (event.exit_code or event.signal or event.details) and 0 <= event.time_ns <= _LATEST_NS
    if is_plain and len(event.type) <= MAX_NAME_CHARACTERS and len(event.message) <= MAX_TEXT_CHARACTERS:
        return event
    return TaskEvent(
        event.type[:MAX_NAME_CHARACTERS],
        _time(event.time_ns),
        event.message[:MAX_TEXT_CHARACTERS],
        _within(event.exit_code, -(2**31), 2**32),
        _within(event.signal, 0, 255),
        event.fails_task,
        event.details and _texts(event.details.items(), MAX_TASK_EVENTS),
    )


def _service(entry: ServiceEntry) -> ServiceEntry:
    return replace(
        entry,
        name=entry.name[:MAX_NAME_CHARACTERS],
        address=entry.address[:MAX_NAME_CHARACTERS],
        port=_within(entry.port, 0, _MAX_PORT),
        port_label=entry.port_label[:MAX_NAME_CHARACTERS],
        task=entry.task[:MAX_NAME_CHARACTERS],
        tags=tuple(tag[:MAX_TEXT_CHARACTERS] for tag in entry.tags[:_MAX_ITEMS]),
        meta=_texts(entry.meta.items(), _MAX_ITEMS),
    )


def _texts(items: Iterable[tuple[str, str]], most: int) -> dict[str, str]:
    return {
        key[:MAX_NAME_CHARACTERS]: text[:MAX_TEXT_CHARACTERS] for key, text in itertools.islice(items, most)
    }


def _id(text: str) -> str:
    return text[:_MAX_ID_CHARACTERS]


def _time(time_ns: int) -> int:
    return 0 if time_ns < 0 else _LATEST_NS if time_ns > _LATEST_NS else time_ns


def _within(number: int, low: int, high: int) -> int:
    return low if number < low else high if number > high else number
