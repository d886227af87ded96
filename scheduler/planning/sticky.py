"""Placing a copy where its slot's sticky disk is or can follow, and else waiting or recording the loss."""

from msgspec.structs import replace

from fsm import words
from fsm.records.alloc import Alloc, DiskSource
from fsm.records.node import NodeInfo, NodeStatus
from scheduler.disks import disk_sources
from scheduler.feasibility.requirements import Requirements
from scheduler.job_state import JobState
from scheduler.planning.placement import Placer, Spot
from scheduler.reconciler.decisions import Want

_MIGRATE_LEVEL = 2


class StickyDisk:
    """That of one wanted slot."""

    def __init__(self, state: JobState, want: Want) -> None:
        assert state.current
        self._state, self._want, self._policy = state, want, want.group.ephemeral_disk
        self._sources: tuple[DiskSource, ...] = ()
        if self._policy.is_kept and not want.key.canary:
            key = want.key.main
            self._sources = disk_sources(state.current, state.slots.get(key), state.copies.get(key, {}))

    def find(self, placer: Placer, leaving: Alloc | None, only: str = "") -> Spot | None:
        want = self._want
        if not self._sources or want.key.node_id:
            return placer.find_instead_of(leaving, want, only)
        home, waits = self._sources[0], self._policy.waits
        can_migrate = not self._why_it_stays(home)
        # A rebalance names a sticky group on purpose.
        moves = want.target and (can_migrate or not waits)
        if (
            self._is_in_reach(home)
            and not moves
            and (spot := placer.find_instead_of(leaving, want, home.node_id))
        ):
            return spot if only in ("", home.node_id) else None
        if can_migrate and (spot := placer.find_instead_of(leaving, want, only, _MIGRATE_LEVEL)):
            return spot
        if waits or self._can_serve_on(home):
            return None
        return placer.find_instead_of(leaving, want, only)

    def attach(self, alloc: Alloc, node: NodeInfo) -> Alloc:
        """Tells it where its data is, and what of that is lost to it."""
        if self._policy.is_kept and alloc.slot.canary:
            return replace(alloc, trial=True)
        reasons = [self._why_it_cannot_follow(source, alloc, node) for source in self._sources]
        sources = tuple(
            replace(source, left_behind=bool(why)) for source, why in zip(self._sources, reasons, strict=True)
        )
        if not (reasons and reasons[0]):
            return replace(alloc, disk_sources=sources)
        lost = self._sources[0]
        loss = f"the disk of {words.short(lost.alloc_id)} is on {lost.node_name}, and {reasons[0]}"
        return replace(alloc, disk_sources=sources, disk_loss=loss)

    def constraint(self) -> str:
        """What rules other nodes out, if anything."""
        home = self._sources[0] if self._sources and not self._want.key.node_id else None
        if home and (self._policy.waits or self._can_serve_on(home)) and (why := self._why_it_stays(home)):
            return f"its sticky disk (it is on {home.node_name}, and {why})"
        return ""

    def _can_serve_on(self, home: DiskSource) -> bool:
        """An update gives up no data for lack of room. It does where the job now rules the node out."""
        want, node = self._want, self._state.nodes.get(home.node_id)
        updates = (want.key.prepared or want.displaces) and not want.moves
        return bool(updates and node and not Requirements(want.version.job, want.group).misfit(node.info))

    def _is_in_reach(self, source: DiskSource) -> bool:
        node, alloc = self._state.nodes.get(source.node_id), self._state.allocs.get(source.alloc_id)
        return node is not None and node.status is NodeStatus.READY and not (alloc and alloc.fenced_off)

    def _why_it_stays(self, source: DiskSource) -> str:
        if not self._is_in_reach(source):
            return "that node is out of reach"
        if not self._policy.migrate:
            return "`migrate` is not set"
        is_old = self._state.nodes[source.node_id].info.level < _MIGRATE_LEVEL
        return "that node's agent is too old to send it" if is_old else ""

    def _why_it_cannot_follow(self, source: DiskSource, alloc: Alloc, node: NodeInfo) -> str:
        if source.node_id == node.id:
            # An old agent looks no further than a copy's predecessor, and a job that is run again names none.
            is_forgotten = node.level < _MIGRATE_LEVEL and not alloc.previous_id
            return "that node's agent is too old to keep it through a stop" if is_forgotten else ""
        if self._policy.waits and self._policy.migrate and not self._is_in_reach(source):
            # The copy asks for it until that node is back.
            return ""
        too_old = f"the agent of {node.name} is too old to fetch it" if node.level < _MIGRATE_LEVEL else ""
        return self._why_it_stays(source) or too_old
