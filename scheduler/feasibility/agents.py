"""Whether a node's agent is new enough to run a group."""

from urllib.parse import parse_qs

from fsm.records.job import Artifact, Group, Task
from fsm.records.levels import LEVEL, too_new


def needs_newer_agent(group: Group, level: int) -> bool:
    """An old agent skips a field that it lacks, and fails on a value that it does not know."""
    if level >= LEVEL:
        return False
    if level < 2 and group.update and group.update.health_check == "manual":
        return True
    return bool(too_new(group, level)) or (level < 2 and any(map(_task_needs_level_2, group.tasks)))


def _task_needs_level_2(task: Task) -> bool:
    is_new = (
        task.driver not in ("raw_exec", "docker") or "ipc_mode" in task.config or "runtime" in task.config
    )
    return is_new or any(map(_needs_level_2, task.artifacts))


def _needs_level_2(artifact: Artifact) -> bool:
    address, _, query = artifact.getter_source.partition("?")
    options = {name: values[0] for name, values in parse_qs(query).items()} | artifact.getter_options
    path, _, subfolder = address.partition("://")[2].partition("//")
    return (
        options.get("checksum", "").startswith("file:")
        or options.get("archive", path).endswith("zst")
        or any(wildcard in subfolder for wildcard in "*[")
    )
