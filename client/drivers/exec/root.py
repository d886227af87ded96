"""A task's private root: its own folder, with the host's system folders mounted in it.

The process that holds the namespaces runs outside that root, on system folders of its own, so that nothing
in a job can choose what it runs.
"""

import contextlib
import os
import posixpath
from collections.abc import Sequence

from client.drivers.volumes import HostMount
from client.hooks.sandbox import Names, Sandbox
from client.interfaces.host import TaskError
from jobspec.errors import quote

# Where it is among bubblewrap's mounts.
ROOT = "/task"
_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# The last three are where /etc/resolv.conf often leads.
SYSTEM_FOLDERS = (*_PROGRAMS, "/etc", "/run/resolvconf", "/run/systemd/resolve", "/run/NetworkManager")
_AGENT_CONFIGS = ("/etc/moorage", "/etc/moorage.d", "/etc/nomad", "/etc/nomad.d")
# A system folder in which the job has files of its own is mounted below this, and linked to.
_HOST = "/.host"


def holder_mounts() -> list[str]:
    return [word for path in _PROGRAMS for word in ("--ro-bind-try", path, path)]


class Root:
    """Every method blocks, and raises TaskError or OSError."""

    def __init__(self, alloc_folder: str, task: str, data_dir: str) -> None:
        self._alloc_folder, self._task, self._files = alloc_folder, task, Sandbox(alloc_folder, task)
        self._hidden = [path for path in (*_AGENT_CONFIGS, data_dir) if os.path.isdir(path)]

    def mounts(self, system_folders: Sequence[str], volumes: Sequence[HostMount]) -> list[str]:
        """Makes the mount points, and returns bubblewrap's options."""
        # Before the task could make one of its own.
        with self._files.folder(self._files.private()):
            pass
        # First, since one in a system folder is among the job's own files there.
        on_top = [word for volume in sorted(volumes, key=lambda v: v.target) for word in self._volume(volume)]
        options = ["--bind", f"{self._alloc_folder}/{self._task}", ROOT]
        for path in filter(os.path.isdir, system_folders):
            options += self._system_folder(path)
        options += ["--bind", f"{self._alloc_folder}/alloc", self._mount_point("/alloc")]
        options += ["--ro-bind", f"{self._alloc_folder}/alloc/logs", f"{ROOT}/alloc/logs"]
        options += ["--proc", self._mount_point("/proc"), "--ro-bind", "/sys", self._mount_point("/sys")]
        options += ["--dev", self._mount_point("/dev"), "--chmod", "1777", f"{ROOT}/dev/shm"]
        return options + on_top

    def _names(self, path: str) -> Names:
        names = tuple(filter(None, posixpath.normpath(path).split("/")))
        return self._files.check(names if names[:1] == ("alloc",) and names[1:] else (self._task, *names))

    def _mount_point(self, path: str) -> str:
        """It refuses a link, which bubblewrap would follow."""
        with self._files.folder(self._names(path)):
            return ROOT + path

    def _volume(self, volume: HostMount) -> list[str]:
        if volume.propagation == "bidirectional":
            raise TaskError('propagation_mode "bidirectional" is for containers')
        if os.path.isdir(volume.source):
            self._mount_point(volume.target)
        elif not os.path.exists(volume.source):
            raise TaskError(f"the host volume's path {quote(volume.source)} does not exist")
        else:
            self._files.write(self._names(volume.target), [], 0o644, sync=False)
        return ["--ro-bind" if volume.read_only else "--bind", volume.source, ROOT + volume.target]

    def _system_folder(self, path: str) -> list[str]:
        if os.path.islink(path) and self._link(path, os.readlink(path)):
            return []
        with self._files.folder(self._names(path)) as own:
            is_merged = bool(os.listdir(own))
        if is_merged:
            self._merge(path)
        place = _HOST if is_merged else ""
        options = ["--ro-bind", path, self._mount_point(place + path)]
        for hidden in self._hidden:
            if hidden.startswith(f"{path}/"):
                options += ["--tmpfs", ROOT + place + hidden]
        return options

    def _link(self, path: str, target: str) -> bool:
        """False if the job has something else there."""
        *parent, name = self._names(path)
        with self._files.folder(tuple(parent)) as folder:
            with contextlib.suppress(FileExistsError):
                os.symlink(target, name, dir_fd=folder)
            try:
                return os.readlink(name, dir_fd=folder) == target
            except OSError:
                return False

    def _merge(self, path: str) -> None:
        """Links to all that the host has there and the job has not."""
        with self._files.folder(self._names(path)) as folder:
            own = {entry.name: entry.is_dir(follow_symlinks=False) for entry in os.scandir(folder)}
            for entry in os.scandir(path):
                if entry.path in self._hidden:
                    continue
                if entry.name not in own:
                    target = os.readlink(entry) if entry.is_symlink() else _HOST + entry.path
                    os.symlink(target, entry.name, dir_fd=folder)
                elif own[entry.name] and entry.is_dir():
                    self._merge(entry.path)
