"""Variables, as the log and the snapshots hold them."""

import re

from fsm.records.base import Instant, Record
from fsm.records.scopes import key_for, name_of, namespace_of


class Variable(Record, frozen=True):
    path: str
    key_id: str
    # The items, encrypted under the data key of that id.
    sealed: bytes
    create_ns: Instant = 0
    modify_ns: Instant = 0
    create_index: int = 0
    modify_index: int = 0


class DataKey(Record, frozen=True):
    id: str
    material: bytes
    # The fingerprint of the configured key that encrypts `material`, or "" where it is in the clear.
    wrapped_by: str = ""
    # It only opens what it has sealed.
    retired: bool = False


# Below it are the variables whose items templates read as Consul's keys.
KEYS_PREFIX = "nomad/kv"
# Below `sites/NAME` are the variables that only the nodes of that site get.
SITES_PREFIX = "sites"
# What a template watches in place of a service's name, to list all services or all nodes.
EVERY_SERVICE, EVERY_NODE = "*services", "*nodes"

_CHILD_SUFFIX = re.compile(r"/(periodic|dispatch)-.*")


def readable_paths(job_id: str, group: str, task: str) -> tuple[str, ...]:
    """The keys of the variables that a task may read. A launched job has its parent's."""
    return paths_below("nomad/jobs", job_id, group, task) + paths_below(KEYS_PREFIX, job_id, group, task)


def site_of(path: str) -> str | None:
    first, _, rest = path.partition("/")
    return rest.partition("/")[0] if first == SITES_PREFIX else None


def declared_name(job_id: str) -> str:
    """The name in its job file, which a launched job has from its parent."""
    return _CHILD_SUFFIX.sub("", name_of(job_id))


def paths_below(prefix: str, job_id: str, group: str, task: str) -> tuple[str, ...]:
    paths, job_name = [key_for(namespace_of(job_id), prefix)], declared_name(job_id)
    # What would be the path of the job "web/db" is that of the group "db" of the job "web".
    for name in () if "/" in job_name else (job_name, group, task):
        paths.append(f"{paths[-1]}/{name}")
    return tuple(paths)
