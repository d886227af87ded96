"""The supervisor's process. It imports little, because every node pays for its memory."""

import contextlib
import fcntl
import os
import resource
import signal
import sys

from client.supervisor import cgroups, linux, upgrade, wire
from client.supervisor.service import Service
from client.supervisor.state_dir import NewerFormatError, StateDir

_FILES = 65536


def main(folder: str, cgroup_parent: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # Each task costs four descriptors.
    files, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, min(most_files, _FILES)), most_files))
    linux.adopt_orphans()
    linux.stay_in_memory()
    briefing = wire.decode_briefing(sys.stdin.buffer.read())
    state_dir = StateDir(folder)
    state_dir.owner()  # Refuses a newer format before anything is written.
    lock = os.open(state_dir.lock_path, os.O_WRONLY | os.O_CREAT, 0o600)
    if briefing.replaces:
        upgrade.end_old_supervisor(state_dir, briefing.replaces)
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return
    upgrade.clean_up(state_dir)
    us = linux.stat(os.getpid())
    assert us
    # On a full disk the fences still need a supervisor.
    with contextlib.suppress(OSError):
        state_dir.save_owner(us.process)
    Service(state_dir, lock, cgroup_parent).run(briefing.leases)
    cgroups.remove_empty_parents()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except NewerFormatError as error:
        sys.exit(str(error))
