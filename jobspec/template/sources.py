"""What a template can read, and a record of what it did read."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial
from random import Random, SystemRandom
from typing import NamedTuple

from fsm.records.variable import EVERY_NODE, EVERY_SERVICE
from jobspec.errors import quote
from jobspec.template.sockaddr import Interface
from jobspec.template.structures import Scratch
from jobspec.template.values import Items, ListedPath, Struct, Value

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
    # The variables whose items stand in for Consul's keys. A later one wins.
    key_paths: Sequence[str] = ()
    interfaces: Callable[[], Sequence[Interface]] = tuple
    clock: Callable[[], datetime] = partial(datetime.now, UTC)
    random: Random = SystemRandom()
    # The variables that `nomadVarList` looks among.
    listable_paths: Sequence[str] = ()
    namespace: str = "default"

    def steady(self) -> "Sources":
        """With which a template's text changes only if something other than time and chance does."""
        return self._replace(clock=partial(datetime.fromtimestamp, 0, UTC), random=Random(0))


class Lookups:
    """The functions that read `Sources`. What is not known yet reads as empty, and is noted."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        # Each path or name that was read, and whether the template is still waiting for it.
        self.variables: dict[str, bool] = {}
        self.services: dict[str, bool] = {}
        self.missing_keys: dict[str, None] = {}
        self.scratch = Scratch()
        self.is_volatile = False

    def now(self) -> datetime:
        self.is_volatile = True
        return self._sources.clock()

    def random(self) -> Random:
        self.is_volatile = True
        return self._sources.random

    @cached_property
    def interfaces(self) -> Sequence[Interface]:
        return self._sources.interfaces()

    @cached_property
    def _keys(self) -> dict[str, str]:
        keys: dict[str, str] = {}
        for path in self._sources.key_paths:
            if self.variable_exists(path):
                keys.update(self._sources.variables[path] or {})
        return dict(sorted(keys.items()))

    def find_key(self, name: str) -> str | None:
        return self._keys.get(_plain_key(name))

    def key(self, name: str) -> str:
        if (value := self.find_key(name)) is None:
            self.missing_keys[name] = None
        return value or ""

    def keys(self, folder: str, *, is_deep: bool, waits: bool = False) -> list[Struct]:
        prefix = f"{_plain_key(folder).rstrip('/')}/".lstrip("/")
        pairs = [
            Struct(Path=path, Key=name, Value=value)
            for path, value in self._keys.items()
            if path.startswith(prefix)
            and (name := path.removeprefix(prefix))
            and (not name.endswith("/") if is_deep else "/" not in name)
        ]
        if waits and not pairs:
            self.missing_keys[prefix] = None
        return pairs

    def service_names(self, where: str = "") -> list[Struct]:
        tags: dict[str, set[str]] = {}
        for entry in self._listed(EVERY_SERVICE, where):
            tags.setdefault(entry.name, set()).update(entry.tags)
        return [Struct(Name=name, Tags=sorted(tags[name])) for name in sorted(tags)]

    def nodes(self, where: str = "") -> list[Struct]:
        return [
            Struct(ID=entry.node_id, Node=entry.node_name, Address=entry.address, Datacenter=entry.datacenter)
            for entry in sorted(self._listed(EVERY_NODE, where), key=lambda entry: entry.node_name)
        ]

    def node(self, query: str = "") -> Struct | None:
        """By default the task's own."""
        name, at, where = query.partition("@")
        name = name or self.env("node.unique.id")
        found = (node for node in self.nodes(at + where) if name in (node["ID"], node["Node"]))
        return next((Struct(Node=node) for node in found), None)

    def datacenters(self, ignores_unreachable: Value = False) -> list[str]:
        return sorted({node["Datacenter"] for node in self.nodes()})

    def _listed(self, listing: str, where: str) -> list[ServiceEntry]:
        if where and not re.fullmatch(r"@[\w.-]+", where):
            raise ValueError(f'{quote(where)} is not a datacenter such as "@dc1"')
        known = self._sources.services.get(listing)
        self.services[listing] = known is None
        return [entry for entry in known or () if where[1:] in ("", entry.datacenter)]

    def env(self, name: str) -> str:
        return self._sources.env.get(name, "")

    def env_or_default(self, name: str, default: str) -> str:
        return self._sources.env.get(name, default)

    def must_env(self, name: str) -> str:
        if not self.env(name):
            raise ValueError(f"the environment has no {quote(name)}")
        return self.env(name)

    def variable(self, path: str) -> Items | None:
        path = _plain_path(self._without_namespace(path))
        items = self._sources.variables.get(path)
        self.variables[path] = items is None
        return None if items is None else Items(dict(items))

    def variable_exists(self, path: str) -> bool:
        path = _plain_path(self._without_namespace(path))
        self.variables.setdefault(path, path not in self._sources.variables)
        return self._sources.variables.get(path) is not None

    def variable_list(self, prefix: str = "", *, waits: bool = False) -> list[ListedPath]:
        prefix = self._without_namespace(prefix).strip("/")
        paths = [path for path in self._sources.listable_paths if path.startswith(prefix)]
        found = [ListedPath(path) for path in paths if self.variable_exists(path)]
        if waits and not found:
            self.variables.update(dict.fromkeys(paths, True))
        return found

    def _without_namespace(self, query: str) -> str:
        path, at, namespace = query.partition("@")
        if at and namespace != (own := self._sources.namespace):
            raise ValueError(f"a template reads only its own namespace, {quote(own)}, not {quote(namespace)}")
        return path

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


def _plain_key(name: str) -> str:
    """There is one store, whichever datacenter is named."""
    return name.partition("@")[0].lstrip("/")


def _plain_path(path: str) -> str:
    plain = path.strip("/")
    if not re.fullmatch(r"[A-Za-z0-9_~/-]{1,128}", plain):
        raise ValueError(f"{quote(path)} is not the path of a variable")
    return plain


def _common(entry: ServiceEntry, **more: Value) -> Struct:
    return Struct(
        ID=entry.id, Name=entry.name, Address=entry.address, Port=entry.port, Tags=list(entry.tags), **more
    )
