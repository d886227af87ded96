"""Namespaces and node pools.

Inside the cluster a job, a variable or a service goes by a *key*: its name, after its namespace and a space
unless that is the default. So no table, index or plan knows of namespaces, and none can mix two up.
"""

from fsm.records.base import Record
from fsm.records.levels import since

DEFAULT = "default"
# In a query, every namespace that the caller may see.
EVERY = "*"


@since(2)
class Scope(Record, frozen=True):
    """A namespace, or a node pool."""

    name: str
    description: str = ""
    meta: dict[str, str] = {}
    create_index: int = 1
    modify_index: int = 1


def key_for(namespace: str, name: str) -> str:
    return name if namespace == DEFAULT and " " not in name else f"{namespace} {name}"


def namespace_of(key: str) -> str:
    namespace, space, _ = key.partition(" ")
    return namespace if space else DEFAULT


def name_of(key: str) -> str:
    return key.split(" ", 1)[-1]
