"""A history arranged for questions: each process, request and allocation with all that befell it."""

import bisect
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from chaos.checkers.trouble import Fault, Trouble
from chaos.history import events as history
from chaos.history.events import Answer, End, Event, ProcessStarted, Request, Result, Stage
from chaos.history.versions import GroupSpec, VersionRow
from chaos.history.view import AllocRow, View


@dataclass(frozen=True)
class Violation:
    invariant: str
    t: float
    text: str
    # The hosts that it is about, for a report's lanes.
    hosts: tuple[str, ...] = ()


@dataclass
class Process:
    start: ProcessStarted
    signalled_t: float = math.inf
    end_t: float = math.inf
    how: End | None = None
    code: int = 0

    @property
    def succeeded(self) -> bool:
        return self.how is End.EXITED and self.code == 0 and self.signalled_t == math.inf

    def __str__(self) -> str:
        return f"task {self.start.task} of {self.start.name} ({self.start.alloc[:8]} on {self.start.node})"


@dataclass
class Operation:
    asked_t: float
    request: Request
    answered_t: float = math.inf
    answer: Answer = field(default_factory=lambda: Answer(Result.UNKNOWN))

    def may_act_within(self, start_t: float, end_t: float) -> bool:
        result = self.answer.result
        last_t = self.answered_t if result is Result.DONE else math.inf
        return result is not Result.REFUSED and self.asked_t <= end_t and last_t >= start_t


@dataclass(frozen=True)
class Sight:
    """A read that showed something new. All that is new came about between `after_t` and `t`."""

    t: float
    after_t: float
    before: View
    view: View
    changed: View
    gone: dict[str, list[str]]

    def alloc_changes(self) -> Iterator[tuple[AllocRow | None, AllocRow]]:
        return ((self.before.allocs.get(id_), alloc) for id_, alloc in self.changed.allocs.items())


@dataclass
class Life:
    """One allocation, at each sight of a change to it."""

    rows: list[tuple[Sight, AllocRow]] = field(default_factory=list)
    gone: list[Sight] = field(default_factory=list)

    @property
    def first(self) -> AllocRow:
        return self.rows[0][1]

    @property
    def born_after_t(self) -> float:
        return self.rows[0][0].after_t

    @property
    def first_version(self) -> VersionRow:
        return self.rows[0][0].view.versions[self.first.version]

    @property
    def slot(self) -> tuple[str, str]:
        return slot_of(self.rows[0][0].view, self.first)

    def role(self, process: Process) -> str:
        """A copy that its node rolls back gets the tasks of an earlier version."""
        (sight, row), task = self.rows[0], process.start.task
        if role := sight.view.spec(row).tasks.get(task):
            return role
        versions = (version for version in sight.view.versions.values() if version.job == row.job)
        specs = (*self.specs, *filter(None, (version.groups.get(row.group) for version in versions)))
        return next(spec.tasks[task] for spec in specs if task in spec.tasks)

    @property
    def fails_over(self) -> bool:
        """Then its site decides when it runs, and it may be a standby before and after."""
        sight, row = self.rows[0]
        return bool(sight.view.spec(row).failover)

    @property
    def was_canary(self) -> bool:
        return any(row.canary for _, row in self.rows)

    @property
    def specs(self) -> list[GroupSpec]:
        return [sight.view.spec(row) for sight, row in self.rows]


def slot_of(view: View, alloc: AllocRow) -> tuple[str, str]:
    """Canaries aside, copies with the same answer stand in for each other."""
    return alloc.name, alloc.node if view.versions[alloc.version].per_node else alloc.site


class Timeline:
    def __init__(self, events: Iterable[Event]) -> None:
        began, *rest = events
        assert isinstance(began, history.Began)
        self.setup, self.slack_s, self.own_jobs = began.setup, began.slack_s, began.own_jobs
        self.runner, self.against, self.scenario = began.runner, began.against, began.scenario
        self.end_t = self.last_change_t = 0.0
        self.view = View()
        self.stages: dict[Stage, tuple[float, View]] = {}
        self.operations: dict[int, Operation] = {}
        self.faults: dict[int, Fault] = {}
        self.processes: dict[int, Process] = {}
        self.processes_of: dict[str, list[Process]] = {}
        # By node and the name of the copy.
        self.processes_at: dict[tuple[str, str], list[Process]] = {}
        self.sights: list[Sight] = []
        # Every read, with what it showed if that was the newest yet.
        self.reads: list[tuple[history.Read, View | None]] = []
        self.lives: dict[str, Life] = {}
        self.others: list[Event] = []
        self._stopped: dict[tuple[str, int], set[bool]] = {}
        self._confirmed_t = 0.0
        self._trouble: Trouble | None = None
        for event in sorted(rest, key=lambda event: event.t):
            self.add(event)

    def add(self, event: Event) -> None:
        self.end_t = max(self.end_t, event.t)
        match event:
            case history.Read():
                self._add_read(event)
            case history.Reached():
                self.stages[event.stage] = (event.t, self.view)
            case history.Asked():
                self.operations[event.id] = Operation(event.t, event.request)
            case history.Answered() if operation := self.operations.get(event.id):
                operation.answered_t, operation.answer = event.t, event.answer
            case history.FaultBegan():
                self.faults[event.id], self._trouble = Fault.of(event), None
            case history.FaultEnded() if fault := self.faults.get(event.id):
                fault.end_t, self._trouble = event.t, None
            case history.ProcessStarted():
                process = self.processes[event.pid] = Process(event)
                self.processes_of.setdefault(event.alloc, []).append(process)
                self.processes_at.setdefault((event.node, event.name), []).append(process)
                self.last_change_t = event.t
            case history.ProcessSignalled() if known := self.processes.get(event.pid):
                known.signalled_t = min(known.signalled_t, event.t)
            case history.ProcessEnded() if known := self.processes.get(event.pid):
                known.end_t, known.how, known.code = event.t, event.how, event.code
                self.last_change_t = event.t
            case _:
                self.others.append(event)

    def _add_read(self, read: history.Read) -> None:
        before = self.view
        if read.changed.index < before.index:
            self.reads.append((read, None))
            return
        if read.gone or read.changed != View(read.changed.index):
            self.view = before.plus(read.changed, read.gone)
            sight = Sight(read.t, self._confirmed_t, before, self.view, read.changed, read.gone)
            self.sights.append(sight)
            standbys = (alloc for alloc in read.changed.prepared.values() if alloc.standby)
            for alloc in (*read.changed.allocs.values(), *standbys):
                self.lives.setdefault(alloc.id, Life()).rows.append((sight, alloc))
            for version in read.changed.versions.values():
                self._stopped.setdefault((version.job, version.version), set()).add(version.stopped)
            for id_ in (*read.gone.get("allocs", ()), *read.gone.get("prepared", ())):
                row = self.view.allocs.get(id_) or self.view.prepared.get(id_)
                if id_ in self.lives and not (row and (row.standby or not row.prepare_only)):
                    self.lives[id_].gone.append(sight)
            if read.changed.all_allocs or read.changed.nodes or read.changed.deployments:
                self.last_change_t = read.t
        elif read.changed.index > before.index:
            self.view = before.plus(read.changed, {})
        self._confirmed_t = max(self._confirmed_t, read.asked_t)
        self.reads.append((read, self.view))

    @property
    def trouble(self) -> Trouble:
        if self._trouble is None:
            self._trouble = Trouble(self.setup, self.slack_s, list(self.faults.values()))
        return self._trouble

    @property
    def prompt_s(self) -> float:
        """How long healthy agents may take to pass on a piece of news and act on it."""
        setup = self.setup
        return 2.0 + 2 * self.slack_s + 40 * (setup.latency_s + setup.disk_latency_s)

    @property
    def silence_s(self) -> float:
        """How long a leader waits for a node's next heartbeat."""
        return self.setup.heartbeat_s + self.setup.grace_s + min(self.setup.heartbeat_s, 3.0)

    @property
    def has_old_agents(self) -> bool:
        """Simulated ones, or real ones of release 0.1.0. A new cluster takes a moment to raise its level."""
        raised_t = self.stages.get(Stage.FAULTS, (0.0,))[0] + self.prompt_s
        _, view = next(self.shown(raised_t, self.end_t), (0.0, View()))
        return bool(self.setup.old_hosts) or any(node.level == 1 for node in view.nodes.values())

    def asked(self, verbs: str, start_t: float, end_t: float, **fields: str) -> bool:
        """Whether an operation with one of these verbs and all these fields may have acted in this time."""
        wanted = verbs.split()
        return any(
            (
                operation.request.verb in wanted
                or ("stop" in wanted and self._reverts_to_a_stop(operation.request))
            )
            and all(getattr(operation.request, name) == value for name, value in fields.items())
            and operation.may_act_within(start_t, end_t)
            for operation in self.operations.values()
        )

    def _reverts_to_a_stop(self, request: Request) -> bool:
        return request.verb == "revert" and True in self.was_stopped(request.job, request.version)

    def was_stopped(self, job: str, version: int) -> set[bool]:
        """Either answer, for a version that no read showed or whose number was used again."""
        return self._stopped.get((job, version), {False, True})

    def servers_asked_to_stop(self, alloc: AllocRow, end_t: float) -> bool:
        """A node passes a local stop on to them, but only once they can hear it."""
        return self.asked("alloc-stop", 0, end_t, alloc=alloc.id) or any(
            (operation.request.verb, operation.request.alloc) == ("local-stop", alloc.id)
            and operation.may_act_within(0, end_t)
            and not self.trouble.unheard(alloc.node, operation.asked_t - self.slack_s, end_t)
            for operation in self.operations.values()
        )

    def specs_seen(self, job: str, group: str, end_t: float) -> list[GroupSpec]:
        """Of every version until then, oldest first. A site may be due for any of them."""
        sights = (sight for sight in self.sights if sight.t <= end_t)
        versions = {v.index: v for sight in sights for v in sight.changed.versions.values() if v.job == job}
        return [v.groups[group] for _, v in sorted(versions.items()) if group in v.groups]

    def restored(self, start_t: float, end_t: float) -> bool:
        """A restore makes the servers forget, which excuses much."""
        return self.asked("restore", start_t, end_t)

    def policies(self, node: str) -> list[tuple[float, float]]:
        """Each fencing policy that a node was given, and when. 0 is none."""
        changes = [
            f.began for f in self.faults.values() if f.began.kind == "set-policy" and node in f.began.hosts
        ]
        return [(0.0, self.setup.node_policy_s(node)), *((change.t, change.amount_s) for change in changes)]

    def may_be_fenced(self, life: Life) -> bool:
        policies = self.policies(life.first.node)
        return any(policy_s for _, policy_s in policies) or any(spec.fence_s for spec in life.specs)

    def shown(self, start_t: float, end_t: float) -> Iterator[tuple[float, View]]:
        """Each different thing that the reads made wholly within this time showed."""
        last = None
        for read, view in self.reads[bisect.bisect_left(self.reads, start_t, key=lambda pair: pair[0].t) :]:
            if read.t > end_t:
                return
            if view is not None and view is not last and read.asked_t >= start_t:
                last = view
                yield read.t, view

    def alive(self, t: float) -> list[Process]:
        return [process for process in self.processes.values() if process.start.t <= t < process.end_t]
