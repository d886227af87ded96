"""What a template can read, and a record of what it did read."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jobspec.errors import quote
from jobspec.template.values import Items, Struct, Value

_QUERY = re.compile(r"(?:(?P<tag>[\w=:.-]+)\.)?(?P<name>[\w-]+)(?:@(?P<where>[\w.-]+))?(?:\|[a-z, ]+)?")


class ServiceEntry(NamedTuple):
    id: str
    name: str
    address: str
    port: int
    tags: Sequence[str] = ()
    node_id: str = ""
    node_name: str = ""
    datacenter: str = ""
    job_id: str = ""
    alloc_id: str = ""
    meta: Mapping[str, str] = {}
    passing: bool = True


class Sources(NamedTuple):
    """A path or a name that is absent is not known yet. A variable that is None is known not to exist."""

    env: Mapping[str, str] = {}
    variables: Mapping[str, Mapping[str, str] | None] = {}
    services: Mapping[str, Sequence[ServiceEntry]] = {}


class Lookups:
    """The functions that read `Sources`. What is not known yet reads as empty, and is noted."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        # Each path or name that was read, and whether the template is still waiting for it.
        self.variables: dict[str, bool] = {}
        self.services: dict[str, bool] = {}

    def env(self, name: str) -> str:
        return self._sources.env.get(name, "")

    def env_or_default(self, name: str, default: str) -> str:
        return self._sources.env.get(name, default)

    def must_env(self, name: str) -> str:
        if not self.env(name):
            raise ValueError(f"the environment has no {quote(name)}")
        return self.env(name)

    def variable(self, path: str) -> Items | None:
        path = _plain_path(path)
        items = self._sources.variables.get(path)
        self.variables[path] = items is None
        return None if items is None else Items(dict(items))

    def variable_exists(self, path: str) -> bool:
        path = _plain_path(path)
        self.variables.setdefault(path, path not in self._sources.variables)
        return self._sources.variables.get(path) is not None

    def nomad_service(self, first: Value, *others: str) -> list[Struct]:
        """`nomadService "web"`, or `nomadService 2 KEY "web"` for a choice of two that depends on the key."""
        if isinstance(first, str) and not others:
            entries = self._entries(first, by_datacenter=False)
        elif type(first) is int and first >= 0 and len(others) == 2:
            entries = self._entries(others[1], by_datacenter=False)
            entries.sort(key=lambda entry: hashlib.sha256(f"{others[0]} {entry.id}".encode()).digest())
            del entries[first:]
        else:
            raise ValueError("it takes a name, or a count, a key and a name")
        return [
            _common(
                entry,
                Node=entry.node_id,
                Datacenter=entry.datacenter,
                JobID=entry.job_id,
                AllocID=entry.alloc_id,
            )
            for entry in entries
        ]

    def service(self, query: str, *statuses: str) -> list[Struct]:
        """The built-in catalog, under the field names that Consul's has. Only what passes, unless asked."""
        wanted = re.findall(r"[a-z]+", " ".join([query.partition("|")[2], *statuses])) or ["passing"]
        return [
            _common(
                entry,
                Node=entry.node_name,
                NodeID=entry.node_id,
                NodeAddress=entry.address,
                ServiceMeta=dict(entry.meta),
                Status="passing" if entry.passing else "critical",
            )
            for entry in self._entries(query, by_datacenter=True)
            if "any" in wanted or ("passing" if entry.passing else "critical") in wanted
        ]

    def _entries(self, query: str, by_datacenter: bool) -> list[ServiceEntry]:
        if len(query) > 256 or not (match := _QUERY.fullmatch(query)):
            raise ValueError(f'{quote(query)} is not a service such as "web" or "tag.web"')
        known = self._sources.services.get(match["name"])
        self.services[match["name"]] = known is None
        return [
            entry
            for entry in sorted(known or (), key=lambda entry: (entry.node_id, entry.id))
            if (not match["tag"] or match["tag"] in entry.tags)
            and (not by_datacenter or match["where"] in (None, entry.datacenter))
        ]


def _plain_path(path: str) -> str:
    plain = path.removesuffix("@default").strip("/")
    if not re.fullmatch(r"[A-Za-z0-9_~/-]{1,128}", plain):
        raise ValueError(f"{quote(path)} is not the path of a variable")
    return plain


def _common(entry: ServiceEntry, **more: Value) -> Struct:
    return Struct(
        ID=entry.id, Name=entry.name, Address=entry.address, Port=entry.port, Tags=list(entry.tags), **more
    )
