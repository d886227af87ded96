"""The variables and services that the node's templates read, kept so that they render offline too."""

import contextlib
import logging
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from client.cipher import Cipher
from client.interfaces.supervisor import TaskKey
from client.state.files import DamagedFileError, DurableFile, load, needs_encrypting
from client.wakeup import Wakeup
from fsm.world import Disk
from rpc.link.catalog import SHARED, SITE, Instances, site_part
from rpc.link.protocol import ServiceInstance, TemplateData, Watch

log = logging.getLogger(__name__)

_FILE = "facts"


class Remembered(TemplateData, frozen=True):
    # By allocation and task: who reads them. A new agent must know that before any of its tasks starts.
    watches: dict[str, dict[str, Watch]] = {}


class TemplateDataCache:
    def __init__(self, disk: Disk, cipher: Cipher) -> None:
        try:
            data = load(disk, _FILE, Remembered, cipher) or Remembered()
        except DamagedFileError as error:
            log.warning("%s; templates wait for the servers", error)
            data = Remembered()
        self._disk, self._cipher, self.changed = disk, cipher, Wakeup()
        self.known = DurableFile(disk, _FILE, data, data, self.changed, cipher)
        self.watched = _united(data.watches)
        # None until this agent has heard from its siblings. What it remembers stands till then.
        self._of_site: list[ServiceInstance] | None = None

    def encrypt(self) -> None:
        """What an earlier release left in clear."""
        with contextlib.suppress(DamagedFileError):
            if needs_encrypting(self._disk, _FILE, self._cipher):
                self.known.touch()

    def watch(self, key: TaskKey, watch: Watch) -> None:
        watches = self.known.now.watches
        self._keep(watches | {key.alloc_id: watches.get(key.alloc_id, {}) | {key.task: watch}})

    def take(self, data: TemplateData) -> None:
        known = self.known.now
        self._keep_watched(known.variables | data.variables, known.services | data.services)

    def take_site(self, instances: list[ServiceInstance]) -> None:
        """All the instances that run in the node's site."""
        self._of_site = instances
        self.take(TemplateData())

    def has_all(self, alloc_id: str, tasks: Iterable[str]) -> bool:
        """Whether each of these has said what it reads, and its variables have come."""
        known = self.known.now
        watches = (known.watches.get(alloc_id, {}).get(task) for task in tasks)
        return all(watch and known.variables.keys() >= set(watch.variables) for watch in watches)

    def release(self, alloc_id: str) -> None:
        """Forget what only this allocation read, so that its secrets do not outlast it."""
        self._keep({id_: tasks for id_, tasks in self.known.now.watches.items() if id_ != alloc_id})

    def _keep(self, watches: dict[str, dict[str, Watch]]) -> None:
        before, after, known = self.watched, _united(watches), self.known.now
        dropped = set(before.variables) - set(after.variables) or set(before.services) - set(after.services)
        # What is dropped and at once watched again would otherwise be no news to the servers.
        self.watched = replace(after, forgotten=before.forgotten + bool(dropped))
        self.known.change(watches=watches)
        self._keep_watched(known.variables, known.services)

    def _keep_watched(self, variables: Mapping[str, object], services: Mapping[str, Instances]) -> None:
        kept = {name: services[name] for name in self.watched.services if name in services}
        for key in (name.removesuffix(SHARED) for name in self.watched.services if name.endswith(SHARED)):
            own = services.get(key + SITE) if self._of_site is None else site_part(key, self._of_site)
            if own is not None:
                kept[key + SITE] = own
            if any(each.entry.per_site for each in own or ()):
                # So it is a per-site service, and its readers need no word from the servers.
                kept.setdefault(key + SHARED, ())
        self.known.change(
            variables={path: variables[path] for path in self.watched.variables if path in variables},
            services=kept,
        )


def _united(by_alloc: dict[str, dict[str, Watch]]) -> Watch:
    watches = [watch for tasks in by_alloc.values() for watch in tasks.values()]
    return Watch(
        variables=tuple(sorted({path for watch in watches for path in watch.variables})),
        services=tuple(sorted({name for watch in watches for name in watch.services})),
    )
