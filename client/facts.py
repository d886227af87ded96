"""The variables and services that the node's templates read, kept so that they render offline too."""

import logging

from client.state import FACTS_FILE, DamagedFileError, Durable, load
from client.supervisor.records import TaskKey
from client.wakeup import Wakeup
from fsm.world import Disk
from rpc.link.protocol import Facts, Watch

log = logging.getLogger(__name__)


class FactStore:
    def __init__(self, disk: Disk) -> None:
        try:
            facts = load(disk, FACTS_FILE, Facts) or Facts()
        except DamagedFileError as error:
            log.warning("%s; templates wait for the servers", error)
            facts = Facts()
        self.changed = Wakeup()
        self.known = Durable(disk, FACTS_FILE, facts, facts, self.changed)
        self.watched = Watch()
        self._watches: dict[TaskKey, Watch] = {}

    def watch(self, key: TaskKey, watch: Watch) -> None:
        self._watches[key] = watch
        self._unite()

    def take(self, facts: Facts) -> None:
        known = self.known.now
        self.known.change(
            variables=known.variables | facts.variables, services=known.services | facts.services
        )

    def release(self, alloc_id: str) -> None:
        """Forget what only this allocation read, so that its secrets do not outlast it."""
        before, known = self.watched, self.known.now
        self._watches = {key: watch for key, watch in self._watches.items() if key.alloc_id != alloc_id}
        self._unite()
        variables = set(before.variables) - set(self.watched.variables)
        services = set(before.services) - set(self.watched.services)
        self.known.change(
            variables={path: items for path, items in known.variables.items() if path not in variables},
            services={name: entries for name, entries in known.services.items() if name not in services},
        )

    def _unite(self) -> None:
        watches = self._watches.values()
        self.watched = Watch(
            variables=tuple(sorted({path for watch in watches for path in watch.variables})),
            services=tuple(sorted({name for watch in watches for name in watch.services})),
        )
