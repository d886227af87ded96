"""What a container sees of the node's files."""

import os
import posixpath
import stat

from client.drivers.docker.engine import Json
from client.drivers.docker.settings import Settings
from client.drivers.volumes import host_mounts
from client.hooks.sandbox import Sandbox
from client.interfaces.host import TaskError, TaskHandle
from jobspec.errors import quote

_OWN = (("../alloc", "/alloc"), ("local", "/local"), ("secrets", "/secrets"))
_PROPAGATION = {"private": "rprivate", "host-to-task": "rslave", "bidirectional": "rshared"}
_HOW_TO_ALLOW = "this node's plugin block needs volumes { enabled = true }"


def bind(source: str, target: str, read_only: bool = False, propagation: str = "") -> Json:
    mount = {"Type": "bind", "Source": source, "Target": target, "ReadOnly": read_only}
    return mount | ({"BindOptions": {"Propagation": propagation}} if propagation else {})


class Mounts:
    """Raises TaskError for what the node does not allow, and OSError."""

    def __init__(self, task: TaskHandle, settings: Settings) -> None:
        self._task, self._settings = task, settings
        self._sandbox = Sandbox(task.alloc_folder, task.task.name)
        self._logs = f"{task.alloc_folder}/alloc/logs"

    def host_config(self, config: Json) -> Json:
        mounts = [bind(self._source(source), target) for source, target in _OWN]
        mounts += [self._mount(mount) for mount in config.get("mount", ())]
        mounts += self._host_volumes()
        binds = [self._volume(text) for text in config.get("volumes", ())]
        # The agent writes the logs as root, so no container may choose what is at their paths.
        writable = [(m["Source"], m["Target"]) for m in mounts if m["Type"] == "bind" and not m["ReadOnly"]]
        writable += [(source, target) for source, target, options in binds if "ro" not in options.split(",")]
        for source, target in writable:
            if source == posixpath.dirname(self._logs):
                mounts.append(bind(self._logs, posixpath.join(target, "logs"), read_only=True))
            elif f"{source}/".startswith(f"{self._logs}/"):
                raise TaskError("the allocation's logs can only be mounted read-only")
        return {
            "Mounts": mounts,
            "Binds": [":".join(filter(None, parts)) for parts in binds],
            "Devices": [self._device(device) for device in config.get("devices", ())],
        }

    def _source(self, path: str, *, create: bool = False) -> str:
        root = self._task.alloc_folder
        whole = posixpath.normpath(posixpath.join(root, self._task.task.name, path))
        if not f"{whole}/".startswith(f"{root}/"):
            # ${NOMAD_TASK_DIR} and its kin are paths inside the container.
            inner = next((source for source, target in _OWN if f"{whole}/".startswith(f"{target}/")), "")
            hint = f' (for the task\'s own folder, begin it with "{inner}")' if inner else ""
            self._need_volumes(f"the host path {quote(path)}{hint}")
            return whole
        # The engine would follow a link that the task has left there, to anywhere on the node.
        try:
            if (names := self._sandbox.locate(whole)) == (self._task.task.name,):
                raise PermissionError("it holds the agent's own notes; mount local or secrets instead")
            if self._may_be_swapped(whole):
                raise PermissionError(
                    "another container of the group could swap it for a link; use it under /alloc, "
                    f"or mount all of ../alloc, or else {_HOW_TO_ALLOW}"
                )
            if create and not self._sandbox.exists(names):
                with self._sandbox.folder(names):
                    return whole
            with self._sandbox.folder(names[:-1], create=False) as folder:
                mode = os.stat(names[-1], dir_fd=folder, follow_symlinks=False).st_mode
        except (PermissionError, FileNotFoundError) as error:
            raise TaskError(f"cannot mount {quote(path)}: {error.strerror or error}") from None
        if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode) or stat.S_ISSOCK(mode)):
            raise TaskError(f"cannot mount {quote(path)}: it is a link or a device")
        return whole

    def _may_be_swapped(self, source: str) -> bool:
        """Between our look and the engine's. No container can write in another's folder, or in the logs."""
        is_shared = source.startswith(f"{posixpath.dirname(self._logs)}/")
        has_other_containers = sum(task.driver != "raw_exec" for task in self._task.group.tasks) > 1
        is_exempt = self._settings.volumes.enabled or f"{source}/".startswith(f"{self._logs}/")
        return is_shared and has_other_containers and not is_exempt

    def _volume(self, text: str) -> tuple[str, str, str]:
        source, target, options, *extra = *text.split(":"), "", ""
        if not source or not target.startswith("/") or any(extra):
            raise TaskError(
                f'the volume {quote(text)} is not of the form "source:/target" or "source:/target:ro"'
            )
        if ":" in (source := self._source(source, create=True)):
            raise TaskError(
                f"the volume {quote(text)} has a colon in its path on the node; use a mount block"
            )
        return source, target, options

    def _mount(self, given: Json) -> Json:
        kind, source = given.get("type") or "volume", given.get("source", "")
        target, read_only = given["target"], given.get("readonly", False)
        if kind not in ("bind", "volume", "tmpfs"):
            raise TaskError(f'a mount\'s type must be "bind", "volume" or "tmpfs", not {quote(kind)}')
        if stray := [name for name in given if name.endswith("_options") and name != f"{kind}_options"]:
            raise TaskError(f"a mount of type {quote(kind)} takes no {stray[0]}")
        options = given.get(f"{kind}_options", {})
        if kind == "bind":
            return bind(self._source(source), target, read_only, options.get("propagation", ""))
        mount = {"Type": kind, "Source": source, "Target": target, "ReadOnly": read_only}
        if kind == "tmpfs":
            return mount | {"TmpfsOptions": {"SizeBytes": options.get("size"), "Mode": options.get("mode")}}
        self._need_volumes(f"the Docker volume {quote(source)}")
        driver = options.get("driver_config")
        return mount | {
            "VolumeOptions": {
                "NoCopy": options.get("no_copy"),
                "Labels": options.get("labels"),
                "DriverConfig": driver and {"Name": driver.get("name"), "Options": driver.get("options")},
            }
        }

    def _host_volumes(self) -> list[Json]:
        mounts = []
        for source, target, read_only, propagation in host_mounts(self._task):
            if propagation == "bidirectional" and not self._settings.allow_privileged:
                raise TaskError('propagation_mode "bidirectional" needs allow_privileged on this node')
            mounts.append(bind(source, target, read_only, _PROPAGATION[propagation]))
        return mounts

    def _device(self, given: Json) -> Json:
        self._need_volumes(f"the device {quote(given['host_path'])}")
        return {
            "PathOnHost": given["host_path"],
            "PathInContainer": given.get("container_path") or given["host_path"],
            "CgroupPermissions": given.get("cgroup_permissions") or "rwm",
        }

    def _need_volumes(self, what: str) -> None:
        if not self._settings.volumes.enabled:
            raise TaskError(f"{what} is not allowed: {_HOW_TO_ALLOW}")
