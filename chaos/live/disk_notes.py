"""Records what tasks found on sticky disks. A task notes it for any disk, since it cannot tell the kind."""

from chaos.history.events import DiskOpened, History


class DiskNotes:
    def __init__(self, history: History) -> None:
        self._history = history
        # By allocation, until a read shows what kind of disk it has.
        self._waiting: dict[str, DiskOpened] = {}
        self._noted: set[str] = set()

    def add(self, opened: DiskOpened) -> None:
        if opened.alloc not in self._noted:
            self._noted.add(opened.alloc)
            self._waiting[opened.alloc] = opened

    def record(self) -> None:
        view = self._history.view
        for alloc in [view.allocs[id_] for id_ in self._waiting if id_ in view.allocs]:
            opened = self._waiting.pop(alloc.id)
            if view.spec(alloc).sticky:
                # A task may sign the disk, and be killed before it has said so.
                found = tuple(id_ for id_ in opened.found if id_ in self._noted)
                self._history.add(DiskOpened(opened.t, alloc.id, found))
