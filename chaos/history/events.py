"""The record of one run: all that was asked, answered, broken, run and read. It is all that checkers see.

`t` is seconds of true time since the run began. In a file, each event is one line of JSON.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Literal, Self

import msgspec
import orjson

from chaos.history.marks import RELEASE, RENDERED_VARIABLE
from chaos.history.rows import in_namespace
from chaos.history.setup import Setup
from chaos.history.view import View

HISTORY_FORMAT = 1


class HistoryError(ValueError):
    """The message is ready to print."""


class _Event(msgspec.Struct, frozen=True, omit_defaults=True, tag_field="event"):
    t: float


class Began(_Event, frozen=True, tag="Began"):
    """Always the first."""

    format: int
    runner: Literal["sim", "live"]
    scenario: str
    seed: int
    setup: Setup
    # How late the runner may be in causing a fault or noticing a process, and the agents in acting.
    slack_s: float
    # The ids of users' own jobs, which are what the run is for.
    own_jobs: tuple[str, ...] = ()
    # What ran in moorage's place, such as "Nomad 1.11.3".
    against: str = ""


class Stage(StrEnum):
    FAULTS = "faults"
    # No task fails of its own accord from here on. Faults and requests that are under way have yet to end.
    CALM = "calm"
    HEALED = "healed"
    # The cluster has come to rest, or its time to do so has run out.
    SETTLED = "settled"
    # It has been watched for changes since, and now every job is to be stopped.
    STOPPING = "stopping"
    STOPPED = "stopped"
    COLLECTED = "collected"


class Reached(_Event, frozen=True, tag="Reached"):
    stage: Stage


class Request(msgspec.Struct, frozen=True, omit_defaults=True):
    """An operation with its target resolved. `Cluster.request` says what each verb means."""

    verb: str
    job: str = ""
    release: str = ""
    group: str = ""
    count: int = 0
    version: int = 0
    deployment: str = ""
    alloc: str = ""
    node: str = ""
    node_uuid: str = ""
    deadline_s: float = 0.0
    # What is written or read, such as a namespace or an idempotency token, and the value that is written.
    key: str = ""
    value: str = ""
    # With a path, the request is this call of the HTTP API, and its verb is for the checkers alone.
    method: str = ""
    path: str = ""
    body: object = None
    # The field of the reply that the answer is to keep. Dots lead into it.
    keeps: str = ""
    all_tasks: bool = False

    def __str__(self) -> str:
        detail = {
            "register": f"release {self.release}",
            "scale": f"to {self.count}",
            "revert": f"to version {self.version}",
        }.get(self.verb, self.alloc[:8])
        return " ".join(filter(None, (self.verb, self.job or self.node, self.key, self.value, detail)))


class Asked(_Event, frozen=True, tag="Asked"):
    id: int
    host: str
    request: Request


class Result(StrEnum):
    DONE = "done"
    # The servers said no, or said that they had written nothing.
    REFUSED = "refused"
    # It may have taken effect, or may yet.
    UNKNOWN = "unknown"


class Answer(msgspec.Struct, frozen=True, omit_defaults=True):
    result: Result
    # The state's index once it had taken effect, where the answer gives one.
    index: int = 0
    message: str = ""
    # What `Request.keeps` names. It is blank where the thing was not found.
    value: str = ""


class Answered(_Event, frozen=True, tag="Answered"):
    id: int
    answer: Answer


class FaultBegan(_Event, frozen=True, tag="FaultBegan"):
    """One that takes no time, such as a reset, has no `FaultEnded`."""

    id: int
    kind: str
    hosts: tuple[str, ...]
    # For a fault of the network, the pairs that it affects, each with one of `hosts` first.
    links: tuple[tuple[str, str], ...] = ()
    # A clock's step, the delay that is added, or a node's new policy.
    amount_s: float = 0.0
    pid: int = 0

    def __str__(self) -> str:
        others = sorted({other for _, other in self.links})
        return f"{self.kind} {','.join(self.hosts)}" + (f" from {','.join(others)}" if others else "")


class FaultEnded(_Event, frozen=True, tag="FaultEnded"):
    id: int


class ProcessStarted(_Event, frozen=True, tag="ProcessStarted"):
    """From the process's own environment, not from the servers. `pid` is never used twice in a history."""

    pid: int
    node: str
    alloc: str
    name: str
    task: str
    release: str = ""
    token: int = 0
    ports: tuple[int, ...] = ()
    address: str = ""
    # The path of a variable that a template has put in its environment.
    variable: str = ""

    @classmethod
    def from_env(cls, t: float, pid: int, node: str, env: Mapping[str, str]) -> Self:
        ports = sorted(int(value) for name, value in env.items() if name.startswith("NOMAD_HOST_PORT_"))
        alloc, task = env["NOMAD_ALLOC_ID"], env["NOMAD_TASK_NAME"]
        name = in_namespace(env.get("NOMAD_NAMESPACE"), env["NOMAD_ALLOC_NAME"])
        token = int(env.get("MOORAGE_FENCING_TOKEN") or 0)
        address = next((value for name, value in env.items() if name.startswith("NOMAD_HOST_IP_")), "")
        release, variable = env.get(RELEASE, ""), env.get(RENDERED_VARIABLE, "")
        return cls(t, pid, node, alloc, name, task, release, token, tuple(ports), address, variable)


class Downloaded(_Event, frozen=True, tag="Downloaded"):
    """A simulated node has the artifact of this release, for the copy of this name."""

    node: str
    name: str
    release: str


class Listed(_Event, frozen=True, tag="Listed"):
    """A simulated allocation's template has rendered these as the copies of its own service."""

    alloc: str
    found: tuple[str, ...]
    # It should list its own site's alone.
    per_site: bool


class VariableSent(_Event, frozen=True, tag="VariableSent"):
    """The servers have answered a simulated node that asked for a site's variable."""

    node: str
    path: str


class DiskOpened(_Event, frozen=True, tag="DiskOpened"):
    """A simulated allocation starts on a sticky disk, to which these allocations have written in turn."""

    alloc: str
    found: tuple[str, ...] = ()


class ImagePulled(_Event, frozen=True, tag="ImagePulled"):
    """By a simulated node. Each release has an image of its own."""

    node: str
    release: str


class ImageRemoved(_Event, frozen=True, tag="ImageRemoved"):
    node: str
    release: str


class SignalReceived(_Event, frozen=True, tag="SignalReceived"):
    """A simulated process has got a signal other than its kill signal."""

    pid: int


class ProcessSignalled(_Event, frozen=True, tag="ProcessSignalled"):
    """Its agent or supervisor has told it to stop."""

    pid: int


class End(StrEnum):
    # Of its own accord, with `code`.
    EXITED = "exited"
    # By its agent or supervisor.
    STOPPED = "stopped"
    # By a fault: it was killed, or its machine lost power.
    FAULT = "fault"


class ProcessEnded(_Event, frozen=True, tag="ProcessEnded"):
    pid: int
    how: End
    code: int = 0


class Read(_Event, frozen=True, tag="Read"):
    """A default read, as its differences from the newest one before. An older one has only its index."""

    asked_t: float
    server: str
    changed: View
    gone: dict[str, list[str]] = {}


class Led(_Event, frozen=True, tag="Led"):
    """The server has begun or ceased to lead."""

    server: str
    term: int
    leading: bool


class Replica(_Event, frozen=True, tag="Replica"):
    """One server's own state, with no question to the others."""

    server: str
    index: int
    digest: str
    # How many voters it knows of, where the runner can tell.
    voters: int = 0


class Swept(_Event, frozen=True, tag="Swept"):
    """A leader's periodic sweep found work that no evaluation had announced."""

    server: str
    count: int


class Crashed(_Event, frozen=True, tag="Crashed"):
    """An agent failed of itself."""

    message: str


Event = (
    Began
    | Reached
    | Asked
    | Answered
    | FaultBegan
    | FaultEnded
    | ProcessStarted
    | DiskOpened
    | Downloaded
    | Listed
    | VariableSent
    | ImagePulled
    | ImageRemoved
    | SignalReceived
    | ProcessSignalled
    | ProcessEnded
    | Read
    | Led
    | Replica
    | Swept
    | Crashed
)


class History:
    """A history being made. `listeners` see each event as it is added."""

    def __init__(self, began: Began, clock: Callable[[], float]) -> None:
        self.began, self._clock = began, clock
        self.events: list[Event] = [began]
        self.listeners: list[Callable[[Event], None]] = []
        # The newest that any read has shown.
        self.view = View()
        # By pid, the processes that have started and not ended.
        self.running: dict[int, ProcessStarted] = {}

    def now(self) -> float:
        return round(self._clock(), 6)

    def add(self, event: Event) -> None:
        """Events may come a little out of order; readers sort them."""
        self.events.append(event)
        if isinstance(event, ProcessStarted):
            self.running[event.pid] = event
        elif isinstance(event, ProcessEnded):
            self.running.pop(event.pid, None)
        for listener in self.listeners:
            listener(event)

    def add_read(self, asked_t: float, server: str, view: View) -> None:
        if view.index < self.view.index:
            self.add(Read(self.now(), asked_t, server, View(view.index)))
        else:
            earlier, self.view = self.view, view
            self.add(Read(self.now(), asked_t, server, *view.since(earlier)))


def encode(events: Iterable[Event]) -> bytes:
    return b"".join(orjson.dumps(msgspec.to_builtins(event)) + b"\n" for event in events)


def digest(events: Iterable[Event]) -> str:
    return hashlib.sha256(encode(events)).hexdigest()[:16]


def load(path: Path) -> list[Event]:
    events: list[Event] = []
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise HistoryError(f"cannot read {path}: {error.strerror}") from None
    for number, line in enumerate(lines, 1):
        try:
            json = orjson.loads(line)
            if number == 1:
                _check_format(json)
            events.append(msgspec.convert(json, Event))
        except ValueError as error:
            raise HistoryError(f"{path}:{number}: {error}") from None
    if not events:
        raise HistoryError(f"{path} is empty")
    return events


def _check_format(first: object) -> None:
    if not isinstance(first, dict) or first.get("event") != "Began":
        raise ValueError("this is not the history of a chaos run")
    if first.get("format") != HISTORY_FORMAT:
        raise ValueError(f"it has format {first.get('format')}, and this release reads {HISTORY_FORMAT}")
