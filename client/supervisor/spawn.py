"""Starting a process in two steps, so that none ever runs that is not on record."""

import contextlib
import fcntl
import itertools
import os
import pwd
import signal
import termios
from collections.abc import Sequence

from client.interfaces.supervisor import Launch
from client.supervisor import isolation, linux
from client.supervisor.linux import Process
from client.supervisor.tree import MARK_VARIABLE

# When the machine runs out of memory, the kernel is to kill a task and not the agent or the supervisor.
OOM_SCORE_ADJUSTMENT = 500
_GO = b"g"
_GO_ADOPTING_ORPHANS = b"a"


class SpawnError(Exception):
    """Trying again would not help."""


def find_program(command: str, folder: str, search_path: str) -> str:
    """Look in the task's `local`, in its folder, and then along the PATH."""
    for base in (os.path.join(folder, "local"), folder):
        if os.path.isfile(path := os.path.join(base, command)):
            if not os.access(path, os.X_OK):
                _make_executable_if_within(path, folder)
            return path
    if "/" not in command:
        for base in filter(None, search_path.split(":")):
            if os.path.isfile(path := os.path.join(base, command)) and os.access(path, os.X_OK):
                return path
    raise SpawnError(f'the program "{command}" was not found')


def _make_executable_if_within(path: str, folder: str) -> None:
    """Downloads and templates often come without the bit. By descriptor, since the task may swap the file."""
    fd = os.open(path, os.O_PATH)
    try:
        if os.readlink(f"/proc/self/fd/{fd}").startswith(os.path.realpath(folder).rstrip("/") + "/"):
            os.chmod(f"/proc/self/fd/{fd}", os.fstat(fd).st_mode | 0o111)
    finally:
        os.close(fd)


def find_account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except (KeyError, ValueError, OverflowError):
        raise SpawnError(f'there is no user "{user}" on this node') from None


class Program:
    """All of a start that is looked up on disk. Raises SpawnError or OSError."""

    def __init__(self, launch: Launch, mark: str) -> None:
        self.argv, self.env = list(launch.argv), {**launch.env, MARK_VARIABLE: mark}
        account = find_account(launch.user) if launch.user else None
        if account and os.geteuid() not in (0, account.pw_uid):
            raise SpawnError(f'only an agent that runs as root can run a task as "{launch.user}"')
        # None to stay the agent's user.
        self.account = account if account and account.pw_uid != os.geteuid() else None
        self.groups = os.getgrouplist(account.pw_name, account.pw_gid) if account and self.account else []
        # In a container the agent's own user may have no name.
        with contextlib.suppress(KeyError):
            account = account or pwd.getpwuid(os.geteuid())
            self.env = {
                "HOME": account.pw_dir,
                "USER": account.pw_name,
                "LOGNAME": account.pw_name,
            } | self.env
        self.isolation = launch.isolation
        self._home = "/" if self.isolation else launch.folder
        self.folder = os.path.join(self._home, launch.work_dir)
        # An isolated one can be found only from inside.
        self.path = "" if self.isolation else self.find()

    def find(self) -> str:
        return find_program(self.argv[0], self._home, self.env.get("PATH", os.defpath))


class Child:
    """Forked at once, but its program runs only after `release`. It exits if it is closed before that."""

    def __init__(
        self, program: Program, stdio: Sequence[int], holder: Process | None = None, *, tty: bool = False
    ) -> None:
        self._program, self._stdio, self._holder, self._tty = program, stdio, holder, tty
        gate, self._gate = os.pipe()
        self._complaints, complain = os.pipe()
        # Or a kill signal that came at once would meet the supervisor's handlers.
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
        try:
            with isolation.forking_beside(holder) if holder else contextlib.nullcontext():
                if (pid := os.fork()) == 0:
                    self._live(gate, complain)
        except OSError:
            self.close()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            os.close(gate)
            os.close(complain)
        found = linux.stat(pid)
        self.process = found.process if found else Process(pid, 0)

    def release(self, *, adopt_orphans: bool) -> None:
        # If it has died already, its complaint says why.
        with contextlib.suppress(BrokenPipeError):
            os.write(self._gate, _GO_ADOPTING_ORPHANS if adopt_orphans else _GO)

    def wait_for_exec(self) -> None:
        """Blocks until the program runs. Raises SpawnError."""
        if complaint := os.read(self._complaints, 4096):
            raise SpawnError(f'cannot run "{self._program.argv[0]}": {complaint.decode(errors="replace")}')

    def close(self) -> None:
        os.close(self._gate)
        os.close(self._complaints)

    def _live(self, gate: int, complain: int) -> None:
        try:
            self._detach(keep=(gate, complain))
            self._settle()
            if word := os.read(gate, 1):
                if word == _GO_ADOPTING_ORPHANS:
                    linux.adopt_orphans()
                os.execve(self._program.path, self._program.argv, self._program.env)
        except Exception as error:
            with contextlib.suppress(OSError):
                os.write(complain, str(error).encode(errors="replace"))
        finally:
            os._exit(127)

    def _detach(self, keep: Sequence[int]) -> None:
        os.setsid()
        signal.set_wakeup_fd(-1)
        # An ignored signal would stay ignored in the task, its kill signal too.
        for number in range(1, signal.SIGRTMIN):
            with contextlib.suppress(OSError, ValueError):
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for target, fd in enumerate(self._stdio):
            os.dup2(fd, target)
        # Now, since it may wait long for a disk, and would keep the supervisor's sockets and gates open.
        for below, above in itertools.pairwise((2, *sorted(keep), os.sysconf("SC_OPEN_MAX"))):
            os.closerange(below + 1, above)
        if self._tty:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        with contextlib.suppress(OSError):
            linux.write("/proc/self/oom_score_adj", b"%d" % OOM_SCORE_ADJUSTMENT)

    def _settle(self) -> None:
        program = self._program
        if not program.isolation:
            os.chdir(program.folder)
            self._change_user()
            return
        if self._holder is None:
            raise SpawnError("the task has no sandbox")
        isolation.enter(self._holder, program.isolation.root)
        program.path = program.find()
        with isolation.keeping_only(program.isolation.capabilities):
            self._change_user()
        os.chdir(program.folder)

    def _change_user(self) -> None:
        if account := self._program.account:
            # Or it could not open /dev/stdout.
            for fd in (1, 2):
                if self._tty or os.fstat(fd).st_rdev == 0:
                    os.fchown(fd, account.pw_uid, -1)
            os.setgroups(self._program.groups)
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)
