"""Starting a process in two steps, so that none ever runs that is not on record."""

import contextlib
import fcntl
import os
import pwd
import signal
import termios
from collections.abc import Sequence

from client.interfaces.supervisor import Launch
from client.supervisor import linux
from client.supervisor.linux import Process
from client.supervisor.tree import MARK_VARIABLE

_GO = b"g"
_GO_ADOPTING_ORPHANS = b"a"


class SpawnError(Exception):
    """Trying again would not help."""


def find_program(command: str, folder: str, search_path: str) -> str:
    """Look in the task's `local`, in its folder, and then along the PATH."""
    for base in (f"{folder}/local", folder):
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
        if os.readlink(f"/proc/self/fd/{fd}").startswith(os.path.realpath(folder) + "/"):
            os.chmod(f"/proc/self/fd/{fd}", os.fstat(fd).st_mode | 0o111)
    finally:
        os.close(fd)


def find_account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except (KeyError, ValueError, OverflowError):
        raise SpawnError(f'there is no user "{user}" on this node') from None


class Child:
    """Forked at once, but its program runs only after `release`. It exits if the supervisor dies first."""

    def __init__(self, launch: Launch, mark: str, stdio: Sequence[int], *, tty: bool = False) -> None:
        argv, user, env = launch.argv, launch.user, {**launch.env, MARK_VARIABLE: mark}
        self._account = find_account(user) if user else None
        if self._account and os.geteuid() not in (0, self._account.pw_uid):
            raise SpawnError(f'only an agent that runs as root can run a task as "{user}"')
        # In a container the agent's own user may have no name.
        with contextlib.suppress(KeyError):
            account = self._account or pwd.getpwuid(os.geteuid())
            env = {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name, **env}
        self._program = find_program(argv[0], launch.folder, env.get("PATH", os.defpath))
        self._argv, self._env, self._stdio, self._tty = list(argv), env, stdio, tty
        self._folder = os.path.join(launch.folder, launch.work_dir)
        gate, self._gate = os.pipe()
        self._complaints, complain = os.pipe()
        try:
            if (pid := os.fork()) == 0:
                self._live(gate, complain)
        except OSError:
            self.abandon()
            raise
        finally:
            os.close(gate)
            os.close(complain)
        found = linux.stat(pid)
        self.process = found.process if found else Process(pid, 0)

    def release(self, *, adopt_orphans: bool) -> None:
        """Returns once the program runs. Raises SpawnError."""
        try:
            # If it has died already, its complaint says why.
            with contextlib.suppress(BrokenPipeError):
                os.write(self._gate, _GO_ADOPTING_ORPHANS if adopt_orphans else _GO)
            if complaint := os.read(self._complaints, 4096):
                raise SpawnError(f'cannot run "{self._argv[0]}": {complaint.decode(errors="replace")}')
        finally:
            self.abandon()

    def abandon(self) -> None:
        os.close(self._gate)
        os.close(self._complaints)

    def _live(self, gate: int, complain: int) -> None:
        try:
            self.abandon()
            self._isolate()
            if word := os.read(gate, 1):
                if word == _GO_ADOPTING_ORPHANS:
                    linux.adopt_orphans()
                os.execve(self._program, self._argv, self._env)
        except Exception as error:
            with contextlib.suppress(OSError):
                os.write(complain, str(error).encode(errors="replace"))
        finally:
            os._exit(127)

    def _isolate(self) -> None:
        os.setsid()
        signal.set_wakeup_fd(-1)
        # An ignored signal would stay ignored in the task, its kill signal too.
        for number in range(1, signal.SIGRTMIN):
            with contextlib.suppress(OSError, ValueError):
                signal.signal(number, signal.SIG_DFL)
        for target, fd in enumerate(self._stdio):
            os.dup2(fd, target)
        if self._tty:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        os.chdir(self._folder)
        if self._account and self._account.pw_uid != os.geteuid():
            # Or it could not open /dev/stdout.
            for fd in (1, 2):
                if self._tty or os.fstat(fd).st_rdev == 0:
                    os.fchown(fd, self._account.pw_uid, -1)
            os.initgroups(self._account.pw_name, self._account.pw_gid)
            os.setgid(self._account.pw_gid)
            os.setuid(self._account.pw_uid)
