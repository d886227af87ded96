"""The standbys of one group's slots in one site. The servers plan them, and the site chooses among them.

A standby has its holder's job version, so it takes a new one only after the wave and the window have let the
holder. During a deployment it waits until the holder is healthy too, and is a way back until then.
"""

from fsm.failover import family_keys
from fsm.plan import InPlaceUpdate
from fsm.records.alloc import Alloc, Reach, SlotKey, StopCause
from fsm.records.job import Group, JobVersion
from fsm.records.node import Node
from fsm.records.observation import Phase
from scheduler.feasibility.requirements import Requirements
from scheduler.job_state import JobState
from scheduler.reconciler.decisions import Decisions, Wait, Want
from scheduler.reconciler.refill import succession, wait_after_restore
from scheduler.reconciler.rollout import Rollout


def reconcile_standbys(
    state: JobState, decisions: Decisions, rollout: Rollout, keys: list[SlotKey]
) -> list[SlotKey]:
    """After the group's own `keys` have been reconciled. Returns the standby slots that it asks for."""
    wants = {want.key: want for want in decisions.wants}
    asked: list[SlotKey] = []
    for key in (key for key in keys if not key.is_extra):
        holder, want = rollout.holder_of(key), wants.get(key)
        groups = (rollout.group, state.group_of(holder) if holder else None, want and want.group)
        if any(group and group.fails_over for group in groups):
            # They follow their holder's health, and take any room that appears.
            decisions.watches_copies = True
            asked += _Standbys(state, decisions, rollout, key, want).run()
    return asked


class _Standbys:
    """Of one slot."""

    def __init__(
        self, state: JobState, decisions: Decisions, rollout: Rollout, key: SlotKey, want: Want | None
    ) -> None:
        self._state, self._decisions, self._rollout, self._key, self._want = (
            state,
            decisions,
            rollout,
            key,
            want,
        )
        holder = rollout.holder_of(key)
        self._holder = holder if holder and self._stays(holder) else None
        self._version, self._group = self._pattern(holder)
        self._work = state.work(self._version, self._group)
        self._requirements = Requirements(self._version.job, self._group)

    def run(self) -> list[SlotKey]:
        keys = family_keys(self._key)[1:]
        standbys = {key: alloc for key in keys if (alloc := self._settle(key))}
        self._appoint(list(standbys.values()))
        if not self._group.fails_over:
            return []
        vacant = [key for key in keys if key not in standbys]
        if (self._holder or self._want) and not self._must_wait():
            return [*standbys, *self._fill(vacant, list(standbys.values()))]
        return [*standbys, *(key for key in vacant if self._has_failed(key))]

    def _must_wait(self) -> bool:
        """A tolerant standby could start beside a fenced copy that was adopted after a restore."""
        state, key, group = self._state, self._key, self._group
        has_other_voters = key in state.with_voters and not group.disconnect.is_site_fenced
        return has_other_voters or wait_after_restore(state, key, group) is not None

    def _stays(self, alloc: Alloc) -> bool:
        return alloc.wanted and alloc.id not in self._decisions.stops

    def _pattern(self, holder: Alloc | None) -> tuple[JobVersion, Group]:
        if self._holder:
            return self._state.versions[self._holder.version_index], self._state.group_of(self._holder)
        if self._want:
            return self._want.version, self._want.group
        return self._rollout.version_for(self._key, holder)

    def _has_failed(self, key: SlotKey) -> bool:
        """Its slot then counts the attempts."""
        alloc = self._rollout.holder_of(key)
        return alloc is not None and alloc.observed.phase is Phase.FAILED and alloc.stop is None

    def _settle(self, key: SlotKey) -> Alloc | None:
        """Returns the standby that stays in that slot."""
        state, decisions, standby = self._state, self._decisions, self._rollout.holder_of(key)
        for copy in state.copies.get(key, {}).values():
            if copy is not standby and copy.reach is not Reach.LOST:
                decisions.stop(copy, StopCause.REPLACED, "its slot has passed on")
        if standby is None or not standby.wanted:
            return None
        if objection := self._objection(standby):
            decisions.stop(standby, *objection)
            return None
        is_current = self._version is self._rollout.current and state.work_of(standby) == self._work
        if is_current and self._holder and standby.live and standby.version_index != self._version.index:
            decisions.updates.append(InPlaceUpdate(standby.id))
        return standby

    def _objection(self, standby: Alloc) -> tuple[StopCause, str] | None:
        state, node = self._state, self._state.nodes[standby.node_id]
        if state.group_of(standby).disconnect.failover_kind != self._group.disconnect.failover_kind:
            return StopCause.NOT_NEEDED, "its group's failover has changed"
        if node.id not in state.node_ids:
            return StopCause.NOT_NEEDED, f"node {standby.node_name} has left site {self._key.site}"
        if node.drain:
            return StopCause.MIGRATED, f"node {standby.node_name} is draining"
        if self._holder and self._holder.node_id == node.id:
            return StopCause.NOT_NEEDED, "its node has the slot's copy"
        if not (standby.live and self._holder_has_proved_itself()):
            return None
        if state.work_of(standby) != self._work:
            return (
                StopCause.UPDATED,
                f"the copy that it stands by for has job version {self._version.version}",
            )
        if self._requirements.misfit(node.info):
            return StopCause.NOT_NEEDED, "its node no longer meets the job's constraints"
        return None

    def _holder_has_proved_itself(self) -> bool:
        holder, rollout = self._holder, self._rollout
        if holder is None or not holder.live:
            return False
        health = holder.observed.health
        return bool(health and health.healthy) or not (
            holder.deployment_id and (rollout.active or rollout.failed)
        )

    def _appoint(self, standbys: list[Alloc]) -> None:
        """Where the servers fill the slot themselves, as for a drain, a standby has all that it needs."""
        state, want = self._state, self._want
        if want is None or self._key in self._decisions.prepared:
            return
        work, requirements = state.work(want.version, want.group), Requirements(want.version.job, want.group)
        able = [
            standby
            for standby in standbys
            if standby.live and state.work_of(standby) == work
            if (node := state.nodes[standby.node_id]).takes_work and not requirements.misfit(node.info)
        ]
        heard = want.previous.observed.ready_standbys if want.previous else ()
        able.sort(key=lambda each: (each.node_id not in heard, not each.observed.prepared, each.slot.standby))
        if best := next(iter(able), None):
            self._decisions.prepared[self._key] = best
            self._decisions.updates[:] = [
                each for each in self._decisions.updates if each.alloc_id != best.id
            ]

    def _fill(self, vacant: list[SlotKey], standbys: list[Alloc]) -> list[SlotKey]:
        taken = {alloc.node_id for alloc in (self._holder, *standbys) if alloc}
        free = [
            id_ for id_ in self._state.node_ids if id_ not in taken and self._suits(self._state.nodes[id_])
        ]
        room = len(free) - (self._holder is None and self._key not in self._decisions.prepared)
        # A failed standby keeps its place while it waits, or a new rank would spare it the delay.
        failed = [key for key in vacant if self._has_failed(key)]
        filled = [*failed, *(key for key in vacant if key not in failed)][: max(room, 0)]
        for key in filled:
            self._ask_for(key)
        return list(dict.fromkeys([*failed, *filled]))

    def _suits(self, node: Node) -> bool:
        needs = self._requirements
        return node.takes_work and not (needs.misfit(node.info) or needs.lack(node.info))

    def _ask_for(self, key: SlotKey) -> None:
        state, before = self._state, self._rollout.holder_of(key)
        attempts = state.slots[key].attempts if before and state.work_of(before) == self._work else ()
        reason = f"it is standby {key.standby} of {key.name}"
        want, wait = Want(key, self._version, self._group, "standby", reason, before, attempts), None
        if before:
            wait = succession(state, self._decisions, want, before, self._work)
            want.reason = f"{reason}, and {want.reason}"
        if wait:
            self._decisions.waits.append(Wait(key, f"its standby {wait.reason}", wait.until_ns))
        else:
            self._decisions.wants.append(want)
