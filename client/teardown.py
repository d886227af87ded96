"""Ending everything that a node left running."""

import signal
import time
from pathlib import Path

from client.drivers.docker.leftovers import remove_containers
from client.errors import NodeError
from client.hooks.secrets_folder import unmount_secrets
from client.supervisor import cgroups, linux
from client.supervisor.state_dir import StateDir
from client.supervisor.tree import Tree

_TIMEOUT_S = 10.0


def tear_down(data_dir: Path) -> None:
    """Kill a data folder's tasks and supervisor as a power cut would: no exit is recorded.

    Stop its agent first, or that will start them again. No file on disk is removed.
    """
    folder = data_dir / "supervisor"
    if not folder.is_dir():
        return
    state_dir = StateDir(str(folder))
    owner = state_dir.owner()
    if owner:
        # Frozen, it records nothing and starts nothing, but still gathers the tasks' orphans.
        linux.send_signal(owner, signal.SIGSTOP)
    trees = []
    for mark, entry in state_dir.entries().items():
        if entry is None:
            trees.append(Tree(mark))
        elif entry.boot_id == state_dir.boot_id and not entry.run.exit:
            trees.append(entry.tree)
    survivors = [tree.mark for tree in trees if not tree.kill_and_wait(_TIMEOUT_S)]
    if owner and linux.is_alive(owner) and not _kill_with_children(owner):
        survivors.append("the supervisor")
    remove_containers(state_dir.folder)
    for alloc_folder in data_dir.glob("alloc/*"):
        unmount_secrets(alloc_folder)
    cgroups.remove_empty_parents()
    if survivors:
        raise NodeError(f"could not kill {', '.join(survivors)} in {data_dir}")


def _kill_with_children(supervisor: linux.Process) -> bool:
    give_up_s = linux.now_s() + _TIMEOUT_S
    while linux.is_alive(supervisor) and linux.now_s() < give_up_s:
        children = [found.process for found in linux.living() if found.parent == supervisor.pid]
        for process in children or [supervisor]:
            linux.send_signal(process, signal.SIGKILL)
        time.sleep(0.005)
    return not linux.is_alive(supervisor)
