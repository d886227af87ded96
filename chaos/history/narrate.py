"""A history in plain lines, for following a run or finding out why it failed."""

from collections.abc import Iterator

from chaos.history import events as history
from chaos.history.events import Event
from chaos.history.view import View


class Narrator:
    def __init__(self) -> None:
        self._view = View()
        self._requests: dict[int, str] = {}
        self._faults: dict[int, str] = {}
        self._processes: dict[int, str] = {}

    def tell(self, event: Event) -> list[str]:
        """Give it every event, in order."""
        match event:
            case history.Reached():
                return [f"stage: {event.stage}"]
            case history.Asked():
                self._requests[event.id] = str(event.request)
                return [f"ask {event.host}: {event.request}"]
            case history.Answered():
                detail = f" ({event.answer.message})" if event.answer.message else ""
                return [f"{event.answer.result}: {self._requests[event.id]}{detail}"]
            case history.FaultBegan():
                self._faults[event.id] = str(event)
                return [f"fault: {event}" + (f" by {event.amount_s:g}s" if event.amount_s else "")]
            case history.FaultEnded():
                return [f"healed: {self._faults[event.id]}"]
            case history.ProcessStarted():
                self._processes[event.pid] = (
                    f"{event.task} of {event.name} ({event.alloc[:8]} on {event.node})"
                )
                return [f"process started: {self._processes[event.pid]}"]
            case history.ProcessSignalled():
                return [f"process signalled: {self._processes[event.pid]}"]
            case history.ProcessEnded():
                return [f"process ended: {self._processes[event.pid]}, {event.how} with {event.code}"]
            case history.ImageRemoved():
                return [f"{event.node} removed the image of release {event.release}"]
            case history.Led():
                return [f"{event.server} {'leads' if event.leading else 'no longer leads'} term {event.term}"]
            case history.Read() if event.changed.index >= self._view.index:
                return list(self._news(event))
            case history.Crashed():
                return [f"crash: {event.message}"]
        return []

    def _news(self, read: history.Read) -> Iterator[str]:
        before, changed = self._view, read.changed
        view = self._view = before.plus(changed, read.gone)
        for job in changed.jobs:
            if (current := view.current(job)) and current != before.current(job):
                yield f"job {job} is at version {current.version}" + (", stopped" if current.stopped else "")
        for node in changed.nodes.values():
            mode = ", draining" if node.draining else "" if node.eligible else ", ineligible"
            yield f"node {node.id} is {node.status}{mode}"
        for alloc in changed.allocs.values():
            old = before.allocs.get(alloc.id)
            if not old or (old.desired, old.status, old.version) != (
                alloc.desired,
                alloc.status,
                alloc.version,
            ):
                notes = (
                    f"version {view.versions[alloc.version].version}",
                    "canary" * alloc.canary,
                    alloc.why,
                )
                yield f"{alloc} is {alloc.desired}/{alloc.status}: {', '.join(filter(None, notes))}"
        for id_, deployment in changed.deployments.items():
            if id_ not in before.deployments or before.deployments[id_].status != deployment.status:
                yield f"deployment of {deployment.job} version {deployment.version} is {deployment.status}"
        for table in ("jobs", "nodes", "allocs"):
            for id_ in read.gone.get(table, ()):
                yield f"{before.allocs[id_] if table == 'allocs' else id_} is gone"
