"""Starting a supervisor's process, and reaching its socket. All of this may wait for the disk."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import msgspec

from client.supervisor import linux, wire
from client.supervisor.state_dir import StateDir


def launch(state_dir: StateDir, cgroup_parent: str, briefing: wire.Briefing) -> subprocess.Popen[bytes]:
    # Without `site`, and with none of the agent's environment, which may hold secrets.
    paths = [str(Path(__file__).parents[2]), *(os.path.abspath(path) for path in sys.path if path)]
    env = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    with open(state_dir.log_path, "ab") as output:
        child = subprocess.Popen(
            [sys.executable, "-SP", "-X", "utf8", "-m", "client.supervisor", state_dir.folder, cgroup_parent],
            # glibc would give each thread a heap of its own.
            env=env | {"PYTHONPATH": os.pathsep.join(paths), "MALLOC_ARENA_MAX": "1"},
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    assert child.stdin
    with contextlib.suppress(BrokenPipeError), child.stdin:
        child.stdin.write(msgspec.msgpack.encode(briefing))
    return child


def last_words(state_dir: StateDir, child: subprocess.Popen[bytes]) -> str:
    lines = linux.read(state_dir.log_path).decode(errors="replace").strip().splitlines()
    return lines[-1] if lines else f"it exited with {child.returncode}"


def dial(state_dir: StateDir) -> socket.socket:
    with contextlib.ExitStack() as cleanup:
        folder = os.open(state_dir.folder, os.O_RDONLY)
        cleanup.callback(os.close, folder)
        sock = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        sock.setblocking(False)
        sock.connect(state_dir.socket_path(folder))
        return sock.dup()
