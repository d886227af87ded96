"""All that a node does to its machine, so that the simulator can run the real agent on a made-up one.

`client.host.local` is the real thing.
"""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from client.cipher import Cipher
from client.interfaces.database import Database
from client.interfaces.machine import AddressSource, Traits
from client.interfaces.sharing import Cache, Sharing
from client.interfaces.supervisor import Exit, Inventory, Launch, Lease, Run, TaskKey
from fsm.records.acl import VariableAccess
from fsm.records.alloc import Alloc
from fsm.records.job import Check, Group, Job, Task
from fsm.records.node import DriverInfo, NodeInfo, Room
from fsm.records.site import Site
from rpc.link.protocol import TemplateData, Watch


class TaskError(Exception):
    """A task could not be set up or started. The restart policy applies only if it is `recoverable`.

    `transient` says that the network is to blame, and not what the job asks for.
    """

    def __init__(
        self,
        message: str,
        *,
        recoverable: bool = False,
        transient: bool = False,
        event: str = "Driver Failure",
    ) -> None:
        super().__init__(message)
        self.recoverable, self.transient, self.event = recoverable, transient, event


class NoLeaseError(Exception):
    """The supervisor refused to start a fenced task without a current lease."""


class DamagedDiskError(Exception):
    """What came of another node's disk is of no use, and has been thrown away."""


class RestartCause(StrEnum):
    REQUEST = "request"
    # The only one that counts against the restart policy.
    FAILURE = "failure"
    # A service that the task reads has changed.
    CATALOG = "catalog"


class ExecSession(Protocol):
    """A command running inside a task. It dies with the task."""

    async def read(self) -> tuple[str, bytes] | None:
        """The next piece of output, with "stdout" or "stderr"; None once there is no more."""

    async def write(self, data: bytes) -> None: ...

    def close_stdin(self) -> None: ...

    def resize(self, height: int, width: int) -> None: ...

    async def wait(self) -> int:
        """The exit code."""

    def close(self) -> None:
        """Kill it if it still runs. Always call this."""


class Supervisor(Protocol):
    """Outlives the agent, and sends the signals that `client.supervisor.deadlines.Deadlines` calls for.

    Requests take effect in the order of their calls. If the real one dies, it is replaced behind this
    interface.
    """

    async def attach(self, on_exit: Callable[[Run], None], on_expiry: Callable[[str], None]) -> Inventory:
        """Called first. Later exits, and the allocations whose leases run out, go to the callbacks.

        After a power cut, each run that had no exit has a `vanished` one.
        """

    def detach(self) -> None:
        """The agent is going. Tasks stay."""

    async def upgrade(self, exit_code_matters: Callable[[TaskKey], bool]) -> None:
        """Replace one that an older release left running, once that can do no harm."""

    async def start(self, launch: Launch) -> Run:
        """Raises TaskError or NoLeaseError. Returns the known run if `launch.number` is not a new one."""

    async def set_leases(self, leases: Mapping[str, Lease | None]) -> Sequence[str]:
        """None lifts a lease. Returns those that had already run out, and so stay as they were."""

    async def stop(self, key: TaskKey, timeout_s: float) -> None:
        """Send the kill signal now, and SIGKILL after the timeout. Does not wait for the exit."""

    async def signal(self, key: TaskKey, signal: int) -> None: ...

    async def forget(self, alloc_id: str) -> None:
        """Drop the lease and the runs of an allocation whose runs have all ended."""

    async def exec(self, key: TaskKey, argv: Sequence[str], tty: bool, env: Mapping[str, str]) -> ExecSession:
        """Raises TaskError."""


class Folders(Protocol):
    """Each allocation's folder: `alloc/{data,logs,tmp}` and `TASK/{local,secrets,tmp}`. May raise OSError."""

    def path(self, alloc_id: str) -> str: ...

    async def create(self, alloc_id: str, tasks: Sequence[Task]) -> None:
        """Makes whatever is missing."""

    async def inherit(self, alloc_id: str, previous_id: str, tasks: Sequence[Task]) -> None:
        """Take over `alloc/data` and each `TASK/local` from an ended allocation, if its folder is here."""

    async def copy_downloads(self, alloc_id: str, source_id: str, tasks: Sequence[Task]) -> None:
        """Lay a copy of the folder of an allocation that was only prepared over this one, but for secrets."""

    async def clear_tasks(self, alloc_id: str, *, keep_local: bool) -> None:
        """Remove each task's own folder, or all in it but `local`. No task may be running."""

    async def pack(self, alloc_id: str, tasks: Sequence[Task]) -> tuple[int, AsyncGenerator[bytes, None]]:
        """What `inherit` would take of an ended allocation, with about its size. It is the same each time."""

    async def received_bytes(self, alloc_id: str, source_id: str) -> int:
        """Of another node's packed disk."""

    async def receive(self, alloc_id: str, source_id: str, data: bytes) -> None: ...

    async def unpack(self, alloc_id: str, source_id: str, sha256: bytes) -> str:
        """Returns the id under which `inherit` finds it. Raises DamagedDiskError."""

    async def remove(self, alloc_id: str) -> None: ...

    def used_percent(self) -> float:
        """Of the file system that holds them."""


class Storage(Protocol):
    """The file system that holds the data folder."""

    async def trouble(self) -> str:
        """Why it is unfit for new work, or ""."""

    async def is_low(self) -> bool:
        """Whether freeing something would help."""

    async def drop_downloads(self) -> None:
        """The cached artifacts that no task is fetching. May raise OSError."""

    async def drop_old_logs(self) -> None:
        """Rotated files, oldest first, until it is no longer low."""


class ImageUse(NamedTuple):
    job_id: str
    # As the job writes it, before interpolation.
    image: str


class Images(Protocol):
    """Those that the node itself has pulled."""

    @property
    def delay_s(self) -> float:
        """How long one is kept after its last use."""

    def pulled(self) -> Mapping[str, tuple[ImageUse, ...]]:
        """By id."""

    async def remove(self, image_id: str) -> None:
        """One that cannot go now stays among the `pulled`."""


@dataclass(frozen=True)
class Fingerprint:
    """What was measured. The agent lays its config over this."""

    total: Room
    attributes: dict[str, str] = field(default_factory=dict)
    traits: Traits = field(default_factory=Traits)


@dataclass(frozen=True)
class Usage:
    """What a task's processes use now. Percentages are of one core."""

    rss_bytes: int = 0
    swap_bytes: int = 0
    user_percent: float = 0.0
    system_percent: float = 0.0


class TaskHandle(Protocol):
    """One task, as its driver and hooks see it. What it returns follows in-place updates."""

    @property
    def alloc(self) -> Alloc: ...

    @property
    def job(self) -> Job: ...

    @property
    def group(self) -> Group: ...

    @property
    def task(self) -> Task: ...

    @property
    def node(self) -> NodeInfo: ...

    @property
    def site(self) -> Site: ...

    @property
    def variable_access(self) -> VariableAccess: ...

    @property
    def alloc_folder(self) -> str: ...

    @property
    def may_run(self) -> bool:
        """It is not fenced, or its lease is current."""

    @property
    def extra_env(self) -> dict[str, str]:
        """Hooks add variables here, for the next start."""

    def environment(self, *, contained: bool = False) -> dict[str, str]:
        """`contained` names the folders as a container sees them."""

    def interpolate(self, text: str, *, contained: bool = False) -> str: ...

    def config(self, *, contained: bool = False) -> dict[str, Any]:
        """The driver's config, interpolated."""

    def launch(self) -> Launch:
        """The next start, with all but the driver's own fields filled in."""

    def emit(self, event_type: str, message: str) -> None: ...

    @property
    def sharing(self) -> Sharing | None:
        """None on a node with no site."""

    @property
    def was_prepared(self) -> bool:
        """What it needs was fetched ahead of its start."""

    def downloaded(self, name: str, done_bytes: int, total_bytes: int, next_within_s: float = 0.0) -> None:
        """A download has advanced. `next_within_s` is for one whose progress is known only in large steps."""

    def restart(self, reason: str, cause: RestartCause = RestartCause.REQUEST) -> None:
        """Does nothing unless it runs."""

    async def signal(self, name: str, reason: str) -> None: ...

    def fail(self, reason: str) -> None:
        """Stop it for good, as failed."""

    @property
    def is_per_site(self) -> bool:
        """It offers its services to its own site, and looks there first for those of others."""

    def watch(self, watch: Watch) -> None:
        """Replace the list of what this task reads from the servers."""

    @property
    def template_data(self) -> TemplateData:
        """The last known value of all that the node watches. It survives restarts."""

    async def template_data_changed(self) -> None: ...


class Driver(Protocol):
    """Starts a task and puts it in the supervisor's care, which then signals, stops and fences it."""

    @property
    def info(self) -> DriverInfo: ...

    async def monitor(self, changed: Callable[[], None]) -> None:
        """Call `changed` whenever `info` does. May return if it never will."""

    async def prepare(self, task: TaskHandle) -> None:
        """Slow work before each start, such as a pull. A stop cancels it. Raises TaskError.

        It is also called while the allocation is `prepare_only`, when no template has been rendered.
        """

    async def start(self, task: TaskHandle) -> Run:
        """Never cancelled by a stop. Raises TaskError or NoLeaseError, and then leaves nothing running."""

    async def finish(self, task: TaskHandle, run: Run, exit: Exit) -> Exit:
        """Clean up after a run, and add what only the driver knows of its end. May be repeated."""

    async def release(self, alloc_id: str) -> None:
        """The allocation has ended: free what its tasks shared. May be repeated."""

    async def exec(self, task: TaskHandle, run: Run, argv: Sequence[str], tty: bool) -> ExecSession: ...


class TaskHook:
    """Work around a task, such as its templates. A stop cancels every call. By default each does nothing."""

    def restore(self, task: TaskHandle) -> None:
        """A new agent has found it running, and is yet to use its environment."""

    async def waiting(self, task: TaskHandle) -> None:
        """Runs while the task waits for its turn in the lifecycle, and is cancelled when that comes."""

    async def fetch(self, task: TaskHandle) -> None:
        """Downloads. Before each `prestart`, and perhaps long before. It may raise TaskError."""

    async def prestart(self, task: TaskHandle) -> None:
        """Before each start. It may raise TaskError, and so may `running`."""

    async def running(self, task: TaskHandle) -> None:
        """Runs beside the process, also one found again by a new agent, and is cancelled when it ends."""

    async def ended(self, alloc_folder: str) -> None:
        """No task of the allocation will run again. May be repeated."""


@dataclass(frozen=True)
class CheckResult:
    passing: bool
    output: str = ""
    status_code: int = 0


class Host(Protocol):
    @property
    def boot_id(self) -> str:
        """Differs after each power cut."""

    @property
    def supervisor(self) -> Supervisor: ...

    @property
    def database(self) -> Database: ...

    @property
    def folders(self) -> Folders: ...

    @property
    def cipher(self) -> Cipher: ...

    @property
    def storage(self) -> Storage: ...

    @property
    def images(self) -> Images | None:
        """None where they are not to be collected."""

    @property
    def caches(self) -> Mapping[str, Cache]:
        """By kind, the downloads that siblings may copy."""

    @property
    def drivers(self) -> Mapping[str, Driver]: ...

    @property
    def hooks(self) -> Sequence[TaskHook]: ...

    @property
    def addresses(self) -> AddressSource: ...

    async def fingerprint(self) -> Fingerprint: ...

    async def usage(self, run: Run) -> Usage: ...

    async def probe(self, check: Check, address: str, port: int) -> CheckResult:
        """Try a health check once. The caller sets the timeout."""
