"""Telling nodes of the variables and services that their templates read, whenever those change."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from fsm.alarm import Alarm
from fsm.records.acl import VariableAccess
from fsm.records.alloc import Alloc
from fsm.records.node import Node
from fsm.records.observation import ServiceEntry
from fsm.records.scopes import key_for, name_of, namespace_of
from fsm.records.variable import EVERY_NODE, EVERY_SERVICE
from fsm.store import Change, Store
from fsm.tables import Index
from rpc.link.catalog import SHARED, kinds_of
from rpc.link.protocol import ServiceInstance, TemplateData, Watch
from rpc.server.keyring import Keyring, KeyringError
from rpc.server.nodes.variable_access import access_of, concerned_nodes, readers_on

MAX_WATCHED = 4096
_TOPICS_PER_FRAME = 32
_FRAMES_PER_TURN = 20
# A rollout changes a service many times a second, and each change goes to every node that watches it.
_ROUND_GAP_S = 0.05

_log = logging.getLogger("moorage.server")

_Instances = tuple[ServiceInstance, ...]


class _Topic(NamedTuple):
    is_variable: bool
    name: str


class _Watcher:
    def __init__(self, node_id: str, send: Callable[[TemplateData], None]) -> None:
        self.node_id, self.send = node_id, send
        self.watch = Watch()
        # For each watched topic, what the node was last told: a modify index, instances, or nothing yet.
        self.told: dict[_Topic, int | _Instances | None] = {}
        self.stale: dict[_Topic, None] = {}


class TemplateDataFeed:
    """It lasts for one leader's term, and so for one `store`."""

    def __init__(self, store: Store, keyring: Keyring, *, acls: bool) -> None:
        self._store, self._keyring, self._acls = store, keyring, acls
        self._by_node: dict[str, _Watcher] = {}
        self._by_topic: dict[_Topic, dict[_Watcher, None]] = {}
        self._instances: dict[str, _Instances] = {}
        self._behind: dict[_Watcher, None] = {}
        self._alarm = Alarm()

    def access(self, node_id: str) -> VariableAccess:
        return access_of(self._store, node_id, acls=self._acls)

    def watch(self, node_id: str, watch: Watch, send: Callable[[TemplateData], None]) -> None:
        before = self._by_node.get(node_id)
        remembered = before.told if before and before.watch.forgotten == watch.forgotten else {}
        self.forget(node_id)
        topics = [_Topic(True, path) for path in watch.variables[:MAX_WATCHED]]
        topics += [_Topic(False, name) for name in watch.services[:MAX_WATCHED]]
        if not topics:
            return
        watcher = self._by_node[node_id] = _Watcher(node_id, send)
        watcher.watch, watcher.told = watch, {topic: remembered.get(topic) for topic in topics}
        for topic in watcher.told:
            self._by_topic.setdefault(topic, {})[watcher] = None
        self._touch([watcher], watcher.told)

    def forget(self, node_id: str) -> None:
        if (watcher := self._by_node.pop(node_id, None)) is None:
            return
        self._behind.pop(watcher, None)
        for topic in watcher.told:
            del self._by_topic[topic][watcher]
            if not self._by_topic[topic]:
                del self._by_topic[topic]
                if not topic.is_variable:
                    self._instances.pop(topic.name, None)

    def changed(self, changes: list[Change]) -> None:
        if not self._by_node:
            return
        topics: dict[_Topic, None] = {}
        for change in changes:
            table, key, old, new = change
            for each in filter(None, map(self._by_node.get, concerned_nodes(self._store, change))):
                self._touch([each], [topic for topic in each.told if topic.is_variable])
            if table is self._store.variables:
                topics[_Topic(True, key)] = None
            elif table is self._store.nodes:
                if _listed(old) != _listed(new):
                    topics.update((t, None) for t in self._by_topic if name_of(t.name) == EVERY_NODE)
            elif table is self._store.allocs:
                if (before := _offered(old)) != (after := _offered(new)):
                    for key in self._keys_listing(namespace_of((new or old).job_id), before + after):
                        topics[_Topic(False, key)] = None
                if old is None and (watcher := self._by_node.get(new.node_id)):
                    # A new allocation may open a path, or the catalog, that was closed to its node.
                    self._touch(
                        [watcher],
                        [topic for topic, told in watcher.told.items() if topic.is_variable or told is None],
                    )
        for topic in topics:
            if not topic.is_variable:
                self._instances.pop(topic.name, None)
            self._touch(self._by_topic.get(topic, ()), [topic])

    def _keys_listing(self, namespace: str, entries: tuple[ServiceEntry, ...]) -> Iterator[str]:
        """What one site's instances do must cost nothing for each other site."""
        for entry in entries:
            key, every = key_for(namespace, entry.name), key_for(namespace, EVERY_SERVICE)
            yield from (key, every)
            if not entry.per_site:
                yield from (key + SHARED, every + SHARED)
            elif (told := self._instances.get(key + SHARED)) is not None and told != self._shared(key):
                yield key + SHARED

    async def run(self) -> None:
        while True:
            await self._alarm.sleep()
            for count, watcher in enumerate(list(self._behind), 1):
                if watcher in self._behind:
                    self._tell(watcher)
                if count % _FRAMES_PER_TURN == 0:
                    await asyncio.sleep(0)
            await asyncio.sleep(_ROUND_GAP_S)

    def _touch(self, watchers: Iterable[_Watcher], topics: Iterable[_Topic]) -> None:
        for watcher in watchers:
            watcher.stale.update(dict.fromkeys(topics))
            self._behind[watcher] = None
            self._alarm.ring()

    def _tell(self, watcher: _Watcher) -> None:
        stale, data = list(watcher.stale), TemplateData({}, {})
        watcher.stale = dict.fromkeys(stale[_TOPICS_PER_FRAME:])
        if watcher.stale:
            self._alarm.ring()
        else:
            del self._behind[watcher]
        readable = self._readable(
            watcher.node_id, [each.name for each in stale[:_TOPICS_PER_FRAME] if each.is_variable]
        )
        catalogs = self._catalogs(watcher.node_id) if watcher.watch.services else set()
        for topic in stale[:_TOPICS_PER_FRAME]:
            if not topic.is_variable:
                sees_catalog = namespace_of(topic.name) in catalogs
                if sees_catalog and (instances := self._service(topic.name)) != watcher.told[topic]:
                    data.services[topic.name] = watcher.told[topic] = instances
            elif topic.name in readable:
                self._add_variable(data, watcher, topic)
        if data.variables or data.services:
            watcher.send(data)

    def _add_variable(self, data: TemplateData, watcher: _Watcher, topic: _Topic) -> None:
        variable = self._store.variables.get(topic.name)
        if (index := variable.modify_index if variable else 0) == watcher.told[topic]:
            return
        try:
            data.variables[topic.name] = self._keyring.open(self._store, variable) if variable else None
        except KeyringError as error:
            # Saying nothing leaves the node with its last value.
            _log.error("cannot give %s to node %s: %s", topic.name, watcher.node_id[:8], error)
        else:
            watcher.told[topic] = index

    def _readable(self, node_id: str, keys: list[str]) -> list[str]:
        if not keys or node_id not in self._store.nodes:
            return []
        readers, access = readers_on(self._store, node_id), self.access(node_id)
        return [key for key in keys if any(reader.may_read(key, access) for reader in readers)]

    def _catalogs(self, node_id: str) -> set[str]:
        """A template may work out a service's name as it runs, so it sees its whole namespace."""
        allocs = (alloc for alloc in self._store.allocs_by_node[node_id].values() if alloc.possibly_running)
        return {
            namespace_of(a.job_id)
            for a in allocs
            # The servers do not know the templates of a version that a restore has undone.
            if a.runs_lost_version
            or any(task.templates for group in self._store.groups_on_node(a) for task in group.tasks)
        }

    def _service(self, name: str) -> _Instances:
        if name not in self._instances:
            if name_of(name) == EVERY_NODE:
                found = tuple(filter(None, (_listed(node) for _, node in sorted(self._store.nodes.items()))))
            elif name_of(name) in (EVERY_SERVICE, EVERY_SERVICE + SHARED):
                store, namespace = self._store, namespace_of(name)
                index = store.allocs_by_shared_service if name.endswith(SHARED) else store.allocs_by_service
                keys = (key for key in index if namespace_of(key) == namespace)
                found = kinds_of(instance for key in keys for instance in self._instances_of(key, index))
            elif name.endswith(SHARED):
                found = self._shared(name.removesuffix(SHARED))
            else:
                found = self._instances_of(name, self._store.allocs_by_service)
            self._instances[name] = found
        return self._instances[name]

    def _shared(self, key: str) -> _Instances:
        """None of a per-site service: its readers get their own site's instances alone."""
        shared = self._store.allocs_by_shared_service
        is_per_site = len(self._store.allocs_by_service[key]) > len(shared[key])
        return () if is_per_site else self._instances_of(key, shared)

    def _instances_of(self, name: str, index: Index[str, str, Alloc]) -> _Instances:
        return tuple(
            ServiceInstance(
                alloc.id, alloc.job_id, node.id, node.info.name, node.info.datacenter, entry, alloc.slot.group
            )
            for alloc in index.sorted(name)
            if (node := self._store.nodes.get(alloc.node_id))
            for entry in alloc.observed.services
            if entry.name == name_of(name)
        )


def _listed(node: Node | None) -> ServiceInstance | None:
    """Whatever its status, so that a link which comes and goes restarts no task."""
    if node is None:
        return None
    entry = ServiceEntry("", node.info.networks.get("default", ""))
    return ServiceInstance("", "", node.id, node.info.name, node.info.datacenter, entry)


def _offered(alloc: Alloc | None) -> tuple[ServiceEntry, ...]:
    return alloc.listed_services if alloc else ()
