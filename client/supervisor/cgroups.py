"""Where tasks' cgroups go, and the limits that are set on them.

All tasks share one parent, which competes with the agent as one, however much each of them asked for.
"""

import contextlib
import os
from collections.abc import Iterable, Mapping

from client.interfaces.supervisor import Limits
from client.supervisor import linux

CONTROLLERS = ("cpu", "memory", "pids")
# From `DelegateSubgroup=agent`. In version 2 only a cgroup without processes can limit its children.
_AGENT = "agent"
_TASKS = "moorage.slice"
# The key of the version 2 hierarchy, as in /proc/self/cgroup.
_V2 = ""
_SHARES = range(2, 262_145)
_WEIGHTS = range(1, 10_001)


def _hierarchies() -> dict[str, tuple[str, str]]:
    """By controller: where it is mounted, and this process's cgroup there."""
    own = {}
    for line in _text("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        own.update(dict.fromkeys(controllers.split(","), path))
    found: dict[str, tuple[str, str]] = {}
    for line in _text("/proc/self/mountinfo").splitlines():
        _, _, _, root, point, *_, kind, _, options = line.split(" ")
        for name in {"cgroup2": [_V2], "cgroup": options.split(",")}.get(kind, ()):
            # A container may be shown only its own part of a hierarchy.
            if name in own and f"{own[name]}/".startswith(root.rstrip("/") + "/"):
                found.setdefault(
                    name, (point, (point + own[name].removeprefix(root.rstrip("/"))).rstrip("/"))
                )
    return found


def find_cgroup_parent() -> str:
    """The cgroup below which tasks are contained, or "". It makes way for limits where it can."""
    hierarchies = _hierarchies()
    for name in (_V2, "pids", "freezer"):
        if name in hierarchies and _is_writable(hierarchies[name][1]):
            top, own = hierarchies[name]
            parent = f"{delegating_cgroup(top, own) if name == _V2 else own}/{_TASKS}"
            with contextlib.suppress(OSError):
                os.makedirs(parent, exist_ok=True)
                _hand_down_controllers(parent)
                return parent
    return ""


def delegating_cgroup(top: str, own: str) -> str:
    """The nearest that can give its children controllers, or else `own`."""
    above = os.path.dirname(own)
    if os.path.basename(own) == _AGENT and _hand_down_controllers(above):
        return above
    # systemd cannot start a unit again once the unit's own cgroup has handed down controllers.
    if not own.endswith(".service") and _text(f"{own}/cgroup.controllers").count("memory"):
        members = _text(f"{own}/cgroup.procs").split()
        # Only a container's top has a type. The machine's own needs no emptying.
        if members == [str(os.getpid())] or (own == top and os.path.exists(f"{top}/cgroup.type")):
            for pid in members:
                join([f"{own}/{_AGENT}"], int(pid))
            if _hand_down_controllers(own):
                return own
    return top if _hand_down_controllers(top) else own


def limiting_parents(cgroup_parent: str) -> dict[str, str]:
    """By controller, the cgroup below which a task can be limited."""
    if not cgroup_parent:
        return {}
    handed_down = _text(f"{cgroup_parent}/cgroup.subtree_control").split()
    parents, hierarchies = {}, _hierarchies()
    for name in CONTROLLERS:
        if name in handed_down:
            parents[name] = cgroup_parent
        elif name in hierarchies and _is_writable(hierarchies[name][1]):
            parents[name] = f"{hierarchies[name][1]}/{_TASKS}"
    return parents


def writable_controllers() -> set[str]:
    """Those that an agent started here could use, found without changing anything."""
    found = {name: own for name, (_, own) in _hierarchies().items() if _is_writable(own)}
    return {*found, *(_text(f"{found[_V2]}/cgroup.controllers").split() if _V2 in found else ())}


def limit(cgroups: Mapping[str, str], limits: Limits) -> None:
    """`cgroups` has a task's own for each controller. Raises OSError."""
    for name, cgroup in cgroups.items():
        os.makedirs(cgroup, exist_ok=True)
        is_v2 = os.path.exists(f"{cgroup}/cgroup.controllers")
        if name == "pids":
            _write(f"{os.path.dirname(cgroup)}/pids.max", _pids_for_tasks())
        elif name == "cpu" and is_v2:
            _write(f"{cgroup}/cpu.weight", _within(limits.cpu_shares // 10, _WEIGHTS))
        elif name == "cpu":
            _write(f"{cgroup}/cpu.shares", _within(limits.cpu_shares, _SHARES))
        elif limits.memory_bytes:
            _write(f"{cgroup}/{'memory.max' if is_v2 else 'memory.limit_in_bytes'}", limits.memory_bytes)
            # Only a kernel that counts swap has these.
            with contextlib.suppress(FileNotFoundError):
                if is_v2:
                    _write(f"{cgroup}/memory.swap.max", 0)
                else:
                    _write(f"{cgroup}/memory.memsw.limit_in_bytes", limits.memory_bytes)


def ran_out_of_memory(cgroups: Iterable[str]) -> bool:
    """Whether the kernel killed one of their processes for it."""
    files = (f"{cgroup}/memory.{name}" for cgroup in cgroups for name in ("events", "oom_control"))
    lines = (line for file in files for line in _text(file).splitlines())
    return any(line.startswith("oom_kill ") and line != "oom_kill 0" for line in lines)


def join(cgroups: Iterable[str], pid: int) -> bool:
    try:
        for cgroup in cgroups:
            os.makedirs(cgroup, exist_ok=True)
            _write(f"{cgroup}/cgroup.procs", pid)
    except OSError:
        return False
    return True


def remove_empty_parents() -> None:
    """Those of version 1, which nothing else would remove."""
    for name, (_, own) in _hierarchies().items():
        if name in CONTROLLERS:
            with contextlib.suppress(OSError):
                os.rmdir(f"{own}/{_TASKS}")


def _pids_for_tasks() -> int:
    """The rest are for the agent and the machine, whatever a task forks."""
    return min(int(_text(f"/proc/sys/kernel/{name}")) for name in ("pid_max", "threads-max")) * 3 // 4


def _hand_down_controllers(cgroup: str) -> bool:
    """True if its children's memory can now be limited."""
    for name in CONTROLLERS:
        with contextlib.suppress(OSError):
            if name in _text(f"{cgroup}/cgroup.controllers").split():
                _write(f"{cgroup}/cgroup.subtree_control", f"+{name}")
    return _is_writable(cgroup) and "memory" in _text(f"{cgroup}/cgroup.subtree_control").split()


def _is_writable(cgroup: str) -> bool:
    return os.access(cgroup, os.W_OK) and os.access(f"{cgroup}/cgroup.procs", os.W_OK)


def _within(value: int, allowed: range) -> int:
    return min(max(value, allowed[0]), allowed[-1])


def _text(path: str) -> str:
    return linux.read(path).decode(errors="replace")


def _write(path: str, value: object) -> None:
    linux.write(path, str(value).encode())
