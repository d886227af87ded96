"""What each task of an allocation does next. Pure: the runners only wait, act and record.

A stop, an update, a drain and a restart all ask tasks to leave, and they leave in one order: out of the
catalog, the group's `shutdown_delay`, the leader, the other tasks, the sidecars. A first start, a restart
and a reboot all start them in one order: prestart, main, poststart.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from client.allocs.roles import Role, is_sidecar, role_of, runs_once
from client.interfaces.host import RestartCause
from client.interfaces.supervisor import Run
from client.state.records import AllocRecord, TaskProgress
from fsm.records.job import Group, Task
from fsm.records.observation import Ending, Phase, TaskState


class Step(Enum):
    # It has no process.
    WAIT = auto()
    # It fetches what it needs, and starts nothing.
    PREPARE = auto()
    START = auto()
    # It will not start, and is to be recorded as dead.
    CANCEL = auto()
    # It has a process.
    RUN = auto()
    # Out of the catalog, and running on until its turn to stop.
    LEAVE = auto()
    STOP = auto()
    # Its process has gone, and the exit is to be acted on.
    SETTLE = auto()
    # It is dead.
    REST = auto()
    REVIVE = auto()


class Outcome(Enum):
    """What an exit means."""

    FINISHED = auto()
    STOPPED = auto()
    # It starts again, and spends no attempt.
    INTERRUPTED = auto()
    # The restart policy decides.
    FAILED = auto()


@dataclass(frozen=True)
class TaskView:
    task: Task
    state: TaskState
    progress: TaskProgress
    # The run whose exit has not yet been acted on.
    run: Run | None = None

    @property
    def role(self) -> Role:
        return role_of(self.task)

    @property
    def alive(self) -> bool:
        return self.run is not None and self.run.exit is None

    @property
    def dead(self) -> bool:
        return self.state.state == "dead"

    @property
    def has_run(self) -> bool:
        """Since the allocation last started over."""
        return self.dead or (self.state.started_ns > 0 and not self.progress.starts_over)

    @property
    def interrupted(self) -> bool:
        return self.run is not None and self.progress.interrupted == self.run.number

    @property
    def stop_rank(self) -> int:
        return 0 if self.task.leader else 2 if is_sidecar(self.task) else 1


@dataclass(frozen=True)
class AllocView:
    record: AllocRecord
    # The record as the disk has it. A task starts only on what a crash cannot take back.
    saved: AllocRecord | None
    group: Group
    tasks: dict[str, TaskView]
    # The group's `shutdown_delay` has passed for the tasks that are leaving now.
    delay_over: bool = False

    @cached_property
    def steps(self) -> dict[str, Step]:
        return {name: next_step(self, task) for name, task in self.tasks.items()}

    @property
    def stands_by(self) -> bool:
        """It gets ready, and starts nothing. With failover the site says so, and not the servers."""
        record = self.record
        return not record.observed.held_epoch if self.group.fails_over else record.alloc.prepare_only

    def having(self, *roles: Role) -> list[TaskView]:
        return [task for task in self.tasks.values() if task.role in roles]

    @property
    def working(self) -> list[TaskView]:
        return self.having(Role.PRESTART, Role.MAIN, Role.POSTSTART)


def next_step(alloc: AllocView, task: TaskView) -> Step:
    if task.run and task.run.exit:
        return Step.SETTLE
    if task.run:
        if not is_leaving(alloc, task):
            return Step.RUN
        return Step.STOP if _may_stop(alloc, task) else Step.LEAVE
    if task.dead:
        return Step.REVIVE if _must_run_again(alloc, task) else Step.REST
    if is_cancelled(alloc, task):
        return Step.CANCEL
    if alloc.stands_by:
        return Step.WAIT if task.progress.prepared or alloc.saved is None else Step.PREPARE
    return Step.START if _may_start(alloc, task) else Step.WAIT


def is_cancelled(alloc: AllocView, task: TaskView) -> bool:
    """It may not start again."""
    record = alloc.record
    if record.abrupt or task.state.failed:
        return True
    if record.ending is None or task.role is not Role.POSTSTOP:
        return record.ending is not None
    # Poststop tasks clean up after something; and after a reboot nothing starts unconfirmed.
    nothing_ran = not any(other.state.started_ns for other in alloc.tasks.values())
    return _all_dead(alloc.working) and (nothing_ran or record.awaits_servers)


def is_leaving(alloc: AllocView, task: TaskView) -> bool:
    return task.alive and (bool(task.progress.restart) or task.interrupted or is_cancelled(alloc, task))


def is_serving(alloc: AllocView, task: TaskView) -> bool:
    return task.alive and not is_leaving(alloc, task)


def keeps_listing(alloc: AllocView, task: TaskView) -> bool:
    """A restart that the catalog caused leaves the catalog as it is, or restarts would cause each other."""
    return task.progress.restart is RestartCause.CATALOG and not is_cancelled(alloc, task)


def is_listed(alloc: AllocView, task: TaskView) -> bool:
    """Whether the task's own services are in the catalog."""
    return is_serving(alloc, task) or keeps_listing(alloc, task)


def group_is_listed(alloc: AllocView) -> bool:
    mains = alloc.having(Role.MAIN)
    if any(is_listed(alloc, task) for task in mains):
        return True
    if alloc.record.ending or any(task.run or task.has_run for task in mains):
        return False
    # From its first prestart task, with no gap until its main task runs.
    was_listed = bool(alloc.record.observed.services)
    return was_listed or any(is_listed(alloc, task) for task in alloc.having(Role.PRESTART))


def group_is_leaving(alloc: AllocView) -> bool:
    """Whether the group has left the catalog with a task still to stop, so that its delay applies."""
    tasks = alloc.working if alloc.record.ending else alloc.having(Role.MAIN)
    return any(is_leaving(alloc, task) for task in tasks) and not group_is_listed(alloc)


def _may_stop(alloc: AllocView, task: TaskView) -> bool:
    record = alloc.record
    if record.abrupt or task.interrupted or task.role is Role.POSTSTOP:
        return True
    delayed = alloc.group.shutdown_delay_ns and not (alloc.delay_over or record.skip_delays)
    if delayed and group_is_leaving(alloc):
        return False
    earlier = [other for other in alloc.working if other.stop_rank < task.stop_rank]
    # At the end even one that has no process counts, since its start may be under way.
    return _all_dead(earlier) if record.ending else not any(is_leaving(alloc, other) for other in earlier)


def _may_start(alloc: AllocView, task: TaskView) -> bool:
    if alloc.saved is None or not alloc.saved.admitted or alloc.record.awaits_servers:
        return False
    if alloc.saved.downloads_from or alloc.record.downloads_from:
        return False
    if any(other.alive and other.progress.starts_over for other in alloc.working):
        # A restart is a whole stop, and then a start.
        return False
    match task.role:
        case Role.PRESTART:
            return True
        case Role.MAIN:
            return all(map(_lets_main_start, alloc.having(Role.PRESTART)))
        case Role.POSTSTART:
            return all(other.has_run for other in alloc.having(Role.MAIN))
        case Role.POSTSTOP:
            return alloc.saved.ending is not None and _all_dead(alloc.working)


def _lets_main_start(prestart: TaskView) -> bool:
    if is_sidecar(prestart.task):
        return prestart.has_run
    return prestart.progress.finished and not prestart.progress.starts_over


def _must_run_again(alloc: AllocView, task: TaskView) -> bool:
    """What a prestart task set up may be gone after a reboot. That matters only if a main task needs it."""
    if task.role is not Role.PRESTART or not (task.progress.finished and task.progress.starts_over):
        return False
    if alloc.record.ending or alloc.record.awaits_servers:
        return False
    return any(not main.dead and main.run is None for main in alloc.having(Role.MAIN))


def _all_dead(tasks: list[TaskView]) -> bool:
    return all(task.dead for task in tasks)


def outcome_of_exit(alloc: AllocView, task: TaskView, code: int) -> Outcome:
    assert task.run and task.run.exit
    exit = task.run.exit
    interrupted = task.interrupted or exit.stopped or exit.fenced or exit.at_shutdown
    if code == 0 and not interrupted and runs_once(task.task, alloc.record.version.job.type.finishes):
        return Outcome.FINISHED
    if is_cancelled(alloc, task):
        return Outcome.STOPPED
    if task.progress.restart is RestartCause.FAILURE:
        return Outcome.FAILED
    return Outcome.INTERRUPTED if interrupted or task.progress.restart else Outcome.FAILED


def cause_of_end(alloc: AllocView) -> tuple[str, str] | None:
    """The event for the remaining tasks, if the allocation should end of its own accord."""
    for name, task in alloc.tasks.items():
        if task.dead and task.state.failed:
            return "Sibling Task Failed", f'Task\'s sibling "{name}" failed'
        if task.dead and task.task.leader:
            return "Leader Task Dead", "Leader Task in Group dead"
    # Prestart tasks count, because a group may have no other.
    if all(task.dead for task in alloc.working if not is_sidecar(task.task)):
        return "Main Tasks Dead", "Main tasks in the group died"
    return None


def has_failed(alloc: AllocView) -> bool:
    return any(task.dead and task.state.failed for task in alloc.tasks.values())


def has_ended(alloc: AllocView) -> bool:
    return alloc.record.ending is not None and all(step is Step.REST for step in alloc.steps.values())


def final_status(alloc: AllocView) -> tuple[Phase, Ending | None]:
    ending, mains = alloc.record.ending, alloc.having(Role.MAIN)
    if ending is Ending.EXITED:
        failed = any(task.state.failed for task in alloc.tasks.values())
        return Phase.FAILED if failed else Phase.COMPLETE, ending
    # Work that finished by itself stays finished, whatever came before the node could say so.
    finished = [task for task in mains if task.progress.finished]
    if finished and (finished == mains or any(task.task.leader for task in finished)):
        return Phase.COMPLETE, Ending.EXITED
    return Phase.COMPLETE, ending
