"""A history as spans of time on each host. Nothing here knows how they are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from chaos.history.events import (
    Answered,
    Asked,
    Event,
    FaultBegan,
    FaultEnded,
    Led,
    ProcessEnded,
    ProcessStarted,
    Reached,
    Read,
)
from chaos.history.setup import Setup
from chaos.history.view import AllocRow


@dataclass
class Span:
    start_s: float
    # None while it lasts.
    end_s: float | None
    state: str
    label: str = ""
    detail: str = ""


@dataclass
class Track:
    """One allocation: what the servers said of it, above what really ran."""

    name: str
    states: list[Span] = field(default_factory=list)
    processes: list[Span] = field(default_factory=list)

    def extent_s(self, run_end_s: float) -> tuple[float, float]:
        spans = self.states + self.processes
        return min(s.start_s for s in spans), max(run_end_s if s.end_s is None else s.end_s for s in spans)


@dataclass
class Lane:
    host: str
    # A server's terms as leader, or a node's statuses.
    states: list[Span] = field(default_factory=list)
    faults: list[Span] = field(default_factory=list)
    tracks: dict[str, Track] = field(default_factory=dict)


class Lanes:
    def __init__(self, setup: Setup, events: Sequence[Event]) -> None:
        self.hosts = {host: Lane(host) for host in setup.server_names + setup.node_names}
        self.requests: dict[int, Span] = {}
        self.stages: list[Span] = []
        self.end_s = max(event.t for event in events)
        self._faults: dict[int, list[Span]] = {}
        self._processes: dict[int, Span] = {}
        self._tracks: dict[str, Track] = {}
        for event in sorted(events, key=lambda event: event.t):
            self._add(event)

    def _add(self, event: Event) -> None:
        t = event.t
        match event:
            case Reached(stage=stage):
                self.stages.append(Span(t, t, stage.value))
            case Asked(id=id_, host=host, request=request):
                self.requests[id_] = Span(t, t, "unknown", str(request), f"asked of {host}")
            case Answered(id=id_, answer=answer) if id_ in self.requests:
                span = self.requests[id_]
                span.end_s, span.state = t, answer.result.value
                span.detail += f": {answer.result.value} {answer.message}".rstrip()
            case FaultBegan():
                self._begin_fault(event)
            case FaultEnded(id=id_):
                for span in self._faults.get(id_, ()):
                    span.end_s, span.state = t, "lasting"
            case Led(server=server, term=term, leading=leading):
                _turn(self.hosts[server].states, t, "leader" if leading else "", f"leader, term {term}")
            case ProcessStarted():
                span = self._processes[event.pid] = Span(t, None, "process", detail=f"task {event.task}")
                self._track(event.node, event.alloc, event.name).processes.append(span)
            case ProcessEnded(pid=pid, how=how, code=code) if pid in self._processes:
                self._processes[pid].end_s = t
                self._processes[pid].detail += f", {_ENDINGS[how.value]} (code {code})"
            case Read():
                self._read(event)

    def _begin_fault(self, fault: FaultBegan) -> None:
        self._faults[fault.id] = []
        for host in fault.hosts:
            span = Span(fault.t, fault.t, "instant", fault.kind, str(fault))
            self._faults[fault.id].append(span)
            self.hosts[host].faults.append(span)

    def _read(self, read: Read) -> None:
        for node in read.changed.nodes.values():
            state = "draining" if node.draining and node.status == "ready" else node.status
            _turn(self.hosts[node.id].states, read.t, state, state)
        for name in read.gone.get("nodes", ()):
            _turn(self.hosts[name].states, read.t, "")
        for alloc in read.changed.allocs.values():
            states = self._track(alloc.node, alloc.id, alloc.name).states
            if alloc.terminal and not (states and states[-1].state == alloc.status):
                _turn(states, read.t, "")
                states.append(Span(read.t, read.t, alloc.status, detail=alloc.why))
            elif not alloc.terminal:
                _turn(states, read.t, _state_of(alloc), detail=alloc.why)
        for alloc_id in read.gone.get("allocs", ()):
            _turn(self._tracks[alloc_id].states, read.t, "")

    def _track(self, node: str, alloc_id: str, name: str) -> Track:
        if alloc_id not in self._tracks:
            self._tracks[alloc_id] = self.hosts[node].tracks[alloc_id] = Track(f"{name} {alloc_id[:8]}")
        return self._tracks[alloc_id]


_ENDINGS = {"exited": "exited by itself", "stopped": "stopped by its node", "fault": "ended by a fault"}


def _state_of(alloc: AllocRow) -> str:
    return "stopping" if alloc.desired != "run" and alloc.status != "unknown" else alloc.status


def _turn(spans: list[Span], t: float, state: str, label: str = "", detail: str = "") -> None:
    """End the open span and begin one in the new state, if there is one and it differs."""
    if spans and spans[-1].end_s is None:
        if (spans[-1].state, spans[-1].label) == (state, label):
            return
        spans[-1].end_s = t
    if state:
        spans.append(Span(t, None, state, label, detail))


def pack(extents: Sequence[tuple[float, float]]) -> list[int]:
    """For each (start, end), the first row in which it overlaps no other."""
    rows, row_ends_s = [0] * len(extents), list[float]()
    for number in sorted(range(len(extents)), key=extents.__getitem__):
        start_s, end_s = extents[number]
        row = next((row for row, free_s in enumerate(row_ends_s) if free_s <= start_s), len(row_ends_s))
        row_ends_s[row : row + 1] = [end_s]
        rows[number] = row
    return rows
