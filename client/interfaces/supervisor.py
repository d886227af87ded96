"""What the agent and the supervisor tell each other. Seconds are on the clock that counts suspend."""

from fsm.records.base import Record


class TaskKey(Record, frozen=True, order=True, array_like=True):
    alloc_id: str
    task: str


class Lease(Record, frozen=True):
    """The deadline and the timeouts come from one job version, so their sum is one that the servers know."""

    deadline_s: float
    # By task: how long after the deadline its SIGKILL is due.
    kill_timeouts_s: dict[str, float] = {}


class Logs(Record, frozen=True):
    """Output goes to `FOLDER/TASK.stdout.N` and `FOLDER/TASK.stderr.N`."""

    folder: str
    max_files: int
    max_file_bytes: int


class Limits(Record, frozen=True):
    # Its weight against other tasks when the CPU is short.
    cpu_shares: int
    # 0 for no limit.
    memory_bytes: int = 0


class Isolation(Record, frozen=True):
    # The command that makes the task's namespaces, and runs `client.supervisor.isolation.HOLDER` in them.
    argv: tuple[str, ...]
    # The folder there that becomes its root.
    root: str
    # The numbers of those that it keeps.
    capabilities: tuple[int, ...] = ()


class Launch(Record, frozen=True):
    key: TaskKey
    # Counts the starts of this task, from 1. Asking twice for one number starts one process.
    number: int
    kill_signal: int
    # It may start only while its allocation has a current lease.
    fenced: bool = False
    argv: tuple[str, ...] = ()
    env: dict[str, str] = {}
    # The task's own, in which its program is looked for first.
    folder: str = ""
    # Where it starts, if not in `folder`.
    work_dir: str = ""
    user: str = ""
    # None discards the output.
    logs: Logs | None = None
    # Start nothing, but guard this process and its descendants, which another program has started.
    guard_pid: int = 0
    # The driver's own note, such as a container's id.
    handle: str = ""
    # Its IP address, if it has one of its own.
    address: str = ""
    limits: Limits | None = None
    isolation: Isolation | None = None


class Exit(Record, frozen=True):
    time_ns: int
    # 128 + `signal` where a signal ended it, and -1 where nobody could learn it.
    code: int = 0
    signal: int = 0
    # It went while no supervisor was watching, as in a power cut.
    vanished: bool = False
    # It was still running when its lease ran out.
    fenced: bool = False
    out_of_memory: bool = False
    # It ended while the machine was shutting down, so its code says nothing about its work.
    at_shutdown: bool = False
    # It had been sent its kill signal. An agent whose disk was full has no record of asking for that.
    stopped: bool = False


class Run(Record, frozen=True):
    """The latest start of a task. It has an `exit` only once its whole process tree is gone."""

    key: TaskKey
    number: int
    pid: int
    started_ns: int
    handle: str = ""
    exit: Exit | None = None
    address: str = ""


class Inventory(Record, frozen=True):
    """All that the supervisor has not been told to forget. Exits outlast a power cut; leases do not."""

    runs: tuple[Run, ...] = ()
    # Those that have run out too.
    leases: dict[str, Lease] = {}
