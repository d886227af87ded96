"""One allocation's state on its node, and the changes that can be made to it."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from client import journal
from client.allocs.download_progress import DownloadProgress
from client.allocs.lifecycle import AllocView, TaskView
from client.context import NodeContext
from client.interfaces.supervisor import Lease, Run
from client.state.durable import Durable
from client.state.records import AllocRecord, TaskProgress
from fsm.records.alloc import Alloc, SlotKey
from fsm.records.base import SECOND
from fsm.records.job import Group, Job, JobVersion, Task
from fsm.records.node import Room
from fsm.records.observation import Ending, Observation, Phase, TaskEvent, TaskState
from jobspec.durations import format_duration

log = logging.getLogger(__name__)

MAX_TASK_EVENTS = 10
# Stands for the job of an allocation whose record is lost.
_UNKNOWN = "(unknown)"
_UNKNOWN_SLOT = SlotKey(_UNKNOWN, _UNKNOWN)


def new_record(node: NodeContext, alloc: Alloc, version: JobVersion) -> AllocRecord:
    group = version.group_of(alloc)
    received = TaskState(events=(TaskEvent("Received", node.now_ns(), "Task received by client"),))
    observed = Observation(
        version_index=0 if alloc.prepare_only or group.fence_ns(node.record.now.fence_ns) else version.index,
        tasks={task.name: received for task in group.tasks},
        received=True,
    )
    return AllocRecord(alloc, replace(version, submission=None), node.host.boot_id, observed)


def stand_in_record(node: NodeContext, alloc_id: str, task_names: Iterable[str]) -> AllocRecord:
    """Enough of a lost record to stop its processes and report its end."""
    job = Job(_UNKNOWN, _UNKNOWN, (Group(_UNKNOWN, tuple(Task(name, driver="") for name in task_names)),))
    alloc = Alloc(alloc_id, _UNKNOWN_SLOT, node.info.id, node.info.name, Room(), 0, 0, 0, work="")
    return replace(new_record(node, alloc, JobVersion(0, 0, job, 0, 0, 0)), admitted=True)


class LocalAlloc:
    def __init__(self, node: NodeContext, durable: Durable[AllocRecord]) -> None:
        record = durable.now
        self.node, self.id, self.durable, self.changed = node, record.alloc.id, durable, durable.changed
        self.group = record.version.group_of(record.alloc)
        # As the supervisor holds it, with the fence that it was worked out from.
        self.lease: Lease | None = None
        self.lease_fence_ns = 0
        self.fallback: LocalAlloc | None = None
        # The node's living allocations, itself among them.
        self.neighbours: Callable[[], Iterable[LocalAlloc]] = tuple
        # With failover: a sibling in reach is ready to take its slot.
        self.has_standby = False
        self.downloads = DownloadProgress(node.world.clock, self.changed)
        self._runs: dict[str, Run | None] = {}
        self._delay_over = False
        self._view: AllocView | None = None

    @property
    def view(self) -> AllocView:
        """All that `lifecycle` decides by."""
        view, record, saved = self._view, self.record, self.durable.saved
        if view is None or view.record is not record or view.saved is not saved:
            states = record.observed.tasks
            tasks = {
                task.name: TaskView(
                    task, states[task.name], self.progress(task.name), self._runs.get(task.name)
                )
                for task in self.group.tasks
            }
            view = self._view = AllocView(record, saved, self.group, tasks, self._delay_over)
        return view

    @property
    def record(self) -> AllocRecord:
        return self.durable.now

    @property
    def alloc(self) -> Alloc:
        return self.durable.now.alloc

    @property
    def as_given(self) -> Alloc:
        """With its ports at the addresses that its tasks get, and the slot and token from its site."""
        alloc = self.group.readdressed(self.alloc, self.record.networks)
        if epoch := self.observed.held_epoch:
            return replace(alloc, slot=alloc.slot.main, epoch=epoch)
        if self.group.fails_over and not (alloc.prepare_only or self.observed.dead):
            return replace(alloc, slot=replace(alloc.slot, standby=1))
        return alloc

    @property
    def stands_by(self) -> bool:
        return self.view.stands_by

    @property
    def observed(self) -> Observation:
        return self.durable.now.observed

    @property
    def reportable(self) -> Observation | None:
        """Only what is on disk is told to the servers, so that no crash can take it back."""
        return self.durable.saved.observed if self.durable.saved else None

    @property
    def ended(self) -> bool:
        """Durably."""
        return (saved := self.durable.saved) is not None and saved.observed.dead

    @property
    def may_run_again(self) -> bool:
        """One that was stopped on the spot can be started again until the servers know of that."""
        was_stopped_here = self.observed.ending is Ending.STOPPED_LOCALLY and not self.record.retired
        return was_stopped_here or not self.observed.dead

    @property
    def stopping(self) -> bool:
        return self.record.ending is not None and not self.observed.dead

    @property
    def is_stand_in(self) -> bool:
        """Then nobody knows which slot, ports and room its processes hold."""
        return self.alloc.slot == _UNKNOWN_SLOT

    @property
    def fence_ns(self) -> int:
        return 0 if self.alloc.prepare_only else self.group.fence_ns(self.node.record.now.fence_ns)

    @property
    def needs_lease(self) -> bool:
        if self.group.fails_over:
            return self.group.disconnect.is_site_fenced or self.node.record.now.fence_ns > 0
        return self.fence_ns > 0

    @property
    def lease_left_s(self) -> float:
        return max(0.0, self.lease.deadline_s - self.node.world.clock.monotonic()) if self.lease else 0.0

    def observe(self, **fields: Any) -> None:
        self.durable.change(observed=replace(self.observed, **fields))

    def progress(self, task: str) -> TaskProgress:
        return self.record.progress.get(task) or TaskProgress()

    def advance(self, task: str, **fields: Any) -> None:
        self.durable.change(progress=self.record.progress | {task: replace(self.progress(task), **fields)})

    def set_run(self, task: str, run: Run | None) -> None:
        self._runs[task], self._view = run, None
        self.changed.notify()

    def set_delay_over(self, over: bool) -> None:
        self._delay_over, self._view = over, None
        self.changed.notify()

    def set_task(self, task: str, **fields: Any) -> None:
        tasks = self.observed.tasks | {task: replace(self.observed.tasks[task], **fields)}
        if any(state.state == "running" for state in tasks.values()):
            self.observe(tasks=tasks, phase=Phase.RUNNING)
        elif self.record.ending or all(state.state == "dead" for state in tasks.values()):
            # Its end is about to be recorded; it should not look pending on the way there.
            self.observe(tasks=tasks)
        else:
            self.observe(tasks=tasks, phase=Phase.PENDING)

    def emit(self, task: str, event_type: str, message: str, **fields: Any) -> None:
        if self.observed.dead:
            return
        log.debug("%s %s: %s: %s", self.id[:8], task, event_type, message)
        event = TaskEvent(event_type, self.node.now_ns(), message, **fields)
        state = self.observed.tasks[task]
        state = replace(state, events=(*state.events, event)[-MAX_TASK_EVENTS:])
        self.observe(tasks=self.observed.tasks | {task: state})

    def note(self, kind: str, text: str) -> None:
        """For the history, which outlasts a task's last few events."""
        journal.note(self.node, kind, f"{self.alloc.slot.name} ({self.id[:8]}): {text}", self.alloc.job_id)

    def emit_to_living(self, event_type: str, message: str, **fields: Any) -> None:
        for task, state in self.observed.tasks.items():
            if state.state != "dead":
                self.emit(task, event_type, message, **fields)

    def update(self, alloc: Alloc, version: JobVersion) -> None:
        """Take the servers' latest word."""
        if alloc.returned_ns > self.alloc.returned_ns:
            self.emit_to_living("Reconnected", "Client reconnected")
            self.downloads.forgive()
        if alloc.slot.prepared and not self.alloc.prepare_only:
            # A restore has undone its start. The servers no longer know of its lease, if it has one.
            alloc = replace(alloc, slot=self.alloc.slot, epoch=self.alloc.epoch, room=self.alloc.room)
            if self.fence_ns:
                self.end(Ending.STOPPED, abrupt=True)
        starts = self.alloc.prepare_only and not alloc.prepare_only
        if alloc.runs_lost_version:
            version = self.record.version
        if self.observed.rolled_back and alloc.fallback:
            # The servers have yet to hear of that.
            alloc, version = alloc.at_fallback, self.record.version
        elif alloc.rollback and not self.alloc.rollback:
            starts = True
        group = version.group_of(alloc)
        if {task.name for task in group.tasks} != self.observed.tasks.keys():
            # This is a stand-in for a lost record, and is ending anyway.
            return
        self.durable.change(alloc=alloc)
        if (version.index, version.job) != (self.record.version.index, self.record.version.job):
            self.group = group
            self.durable.change(version=replace(version, submission=None))
            self.refence()
        elif starts:
            self.refence()
        if not alloc.wanted:
            self.end(Ending.STOPPED, skip_delays=bool(alloc.stop and alloc.stop.skip_shutdown_delay))
        elif alloc.live:
            # Not while its slot has another copy: it would start only to be stopped.
            self.durable.change(awaits_servers=False)

    def refence(self) -> None:
        """After a change of its version or of the node's policy."""
        if self.group.fails_over and self.node.record.now.fence_ns:
            # The policy counts from the last heartbeat, and the next may have been set for later than that.
            self.node.beat_now.set()
        if self.observed.dead or self.alloc.prepare_only:
            return
        if self.fence_ns:
            self.node.beat_now.set()
        else:
            self.durable.change(leased=False)
            self.observe(version_index=self.record.version.index)
        self.changed.notify()

    def end(self, ending: Ending, *, skip_delays: bool = False, abrupt: bool = False) -> None:
        """The first reason stands; a later one can only hurry it."""
        record = self.record
        if not record.observed.dead:
            self.durable.change(
                ending=ending if record.steps_down or record.starts_again else record.ending or ending,
                steps_down="",
                starts_again=False,
                rolls_back="",
                skip_delays=record.skip_delays or skip_delays or abrupt,
                abrupt=record.abrupt or abrupt,
            )

    def step_down(self, why: str, ending: Ending) -> None:
        """With failover: stop the tasks, and be a standby again. Only `Ending.STOPPED` is orderly."""
        record, abrupt = self.record, ending is not Ending.STOPPED
        if not record.observed.held_epoch or record.abrupt:
            return
        if record.ending is None:
            log.warning("%s (%s) steps down: %s", self.id[:8], self.alloc.slot.name, why)
            self.emit_to_living("Stepping Down", f"It gives up its slot: {why}")
            self.note("fence" if ending is Ending.FENCED else "takeover", f"stepped down: {why}")
            self.durable.change(ending=ending, steps_down=why)
        self.durable.change(abrupt=abrupt, skip_delays=record.skip_delays or abrupt)

    def expire(self) -> None:
        if self.observed.dead or self.record.abrupt:
            return
        if self.group.fails_over:
            self.step_down(self._why_the_lease_ran_out(), Ending.FENCED)
            return
        silence = format_duration(self.lease_fence_ns or self.fence_ns)
        log.warning("fencing %s (%s): no lease renewal for %s", self.id[:8], self.alloc.slot.name, silence)
        policy = self.fence_ns != self.group.disconnect.stop_on_client_after_ns
        setting = "the node's shutdown_orphaned_tasks_timeout" if policy else "stop_on_client_after"
        self.emit_to_living("Lease Expired", f"The servers did not renew the lease for {silence} ({setting})")
        self.note("fence", f"stopped, since its lease was not renewed for {silence}")
        self.end(Ending.FENCED, abrupt=True)

    def _why_the_lease_ran_out(self) -> str:
        policy_ns, node = self.node.record.now.fence_ns, self.node
        if policy_ns and node.world.clock.monotonic() >= node.acknowledged_s + policy_ns / SECOND:
            silence = f"no contact with the servers for {format_duration(policy_ns)}"
            return f"its node had {silence} (shutdown_orphaned_tasks_timeout)"
        return (
            f"no majority renewed its lease for {format_duration(self.group.disconnect.failover_window_ns)}"
        )
