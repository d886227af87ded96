"""Launching the periods of all of a node's timers.

A run's record and the use of its period are saved in one transaction, and the run starts only after that. So
no crash repeats a period or loses one.
"""

import logging
from collections.abc import Callable
from zoneinfo import ZoneInfoNotFoundError

from msgspec.structs import replace

from client import journal
from client.allocs.admission import fit
from client.allocs.local_alloc import LocalAlloc
from client.allocs.manager import Allocs
from client.allocs.timer_runs import new_run
from client.context import NodeContext
from client.site.frames import TimerNews, UnfinishedRun
from client.site.mesh import Mesh
from client.state.records import TimerRecord
from client.timers import periods
from client.timers.periods import Owed
from client.timers.siblings import SiblingTimers
from fsm import words
from fsm.alarm import Alarm
from fsm.records.alloc import SlotKey
from fsm.records.base import SECOND
from fsm.records.job import SITES_TIME_ZONE, Periodic
from fsm.records.scopes import name_of

log = logging.getLogger(__name__)

# Each rank lets the one before it go first by this much, so that the same node usually runs every period.
_RANK_DELAY_NS = 2 * SECOND
# The date can step.
_LONGEST_SLEEP_S = 5.0
_RETRY_S = 0.5
# A timer may come back when the date is behind, so the periods of this many that have ended are remembered.
_MOST_ENDED = 32
_YEAR_2100_NS = 4_102_444_800 * SECOND


class Launcher:
    def __init__(
        self, node: NodeContext, allocs: Allocs, mesh: Mesh | None, connected: Callable[[], bool]
    ) -> None:
        self._node, self._allocs, self._connected, self._alarm = node, allocs, connected, Alarm()
        self._siblings = (
            SiblingTimers(node.info.id, mesh, node.world.clock, self._alarm.ring) if mesh else None
        )
        self._records = {each.slot: each for each in node.record.now.timers}
        self._bids: dict[SlotKey, int] = {}
        # The slots whose trouble the history has been told of since they last launched.
        self._noted: set[SlotKey] = set()

    async def run(self) -> None:
        self._node.changed.listen(self._alarm.ring)
        while True:
            await self._alarm.sleep(self._step())

    def _step(self) -> float | None:
        """Returns how long it is until the next."""
        now_ns, self._bids = self._node.now_ns(), {}
        timers = {_slot_of(each): each for each in self._allocs.living() if _is_set(each)}
        if self._siblings:
            self._siblings.look()
        if ended := [key for key, record in self._records.items() if record.schedule and key not in timers]:
            self._records |= {key: replace(self._records[key], schedule=None) for key in ended}
        if len(self._records) > len(timers) + _MOST_ENDED:
            self._forget_oldest()
        waits_s = [self._advance(key, timer, now_ns) for key, timer in timers.items()]
        self._node.record.change(timers=tuple(self._records.values()))
        self._tell_siblings()
        return min([_LONGEST_SLEEP_S, *waits_s]) if timers else None

    def _forget_oldest(self) -> None:
        held = {_parent_id(local) or local.alloc.job_id for local in self._allocs.locals()}
        gone = [each for each in self._records.values() if each.slot.job_id not in held]
        for record in sorted(gone, key=lambda each: each.used[-1:])[:-_MOST_ENDED]:
            del self._records[record.slot]

    def _advance(self, key: SlotKey, timer: LocalAlloc, now_ns: int) -> float:
        record = self._records[key] = self._refreshed(key, timer, now_ns)
        if not (record.schedule and self._is_ready(timer)):
            return _LONGEST_SLEEP_S
        if (owed := self._next_owed(record, record.schedule, now_ns)) is None:
            return _LONGEST_SLEEP_S
        siblings, rank = self._siblings if timer.group.per_site else None, timer.alloc.slot.timer
        if (wait_ns := owed.period_ns + (rank - 1) * _RANK_DELAY_NS - now_ns) > 0:
            return wait_ns / SECOND + 0.001
        if record.schedule.prohibit_overlap and (earlier := self._unfinished_before(timer, owed)):
            # One that was already owed when that run began has only been waiting its turn.
            if owed.period_ns <= min(run.launched_ns for run in earlier):
                return _LONGEST_SLEEP_S
            self._skip(record, owed)
            return 0.0
        if (in_timers_room := self._find_room(timer)) is None:
            return _LONGEST_SLEEP_S
        if siblings and not siblings.may_launch(key, rank):
            self._bids[key] = rank
            return _RETRY_S
        self._launch(record, timer, owed, in_timers_room=in_timers_room)
        return 0.0

    def _next_owed(self, record: TimerRecord, schedule: Periodic, now_ns: int) -> Owed | None:
        try:
            # The servers would refuse a run from a date that no cron expression reaches.
            return (
                periods.next_owed(schedule, record.used, record.since_ns, now_ns)
                if now_ns < _YEAR_2100_NS
                else None
            )
        except ZoneInfoNotFoundError:
            self._note_once(
                record.slot, f"launches nothing: this node lacks the time zone {schedule.time_zone}"
            )
            return None

    def _refreshed(self, key: SlotKey, timer: LocalAlloc, now_ns: int) -> TimerRecord:
        schedule = timer.record.version.schedule if self._takes_work() else None
        if schedule and schedule.time_zone == SITES_TIME_ZONE:
            schedule = replace(schedule, time_zone=self._node.site.time_zone)
        record = self._records.get(key) or TimerRecord(key)
        # In the dark, a date from before the timer came is that of a board with no battery.
        was_ahead = now_ns < record.since_ns and self._connected()
        if schedule != record.schedule or was_ahead:
            record = replace(record, schedule=schedule, since_ns=now_ns)
        if self._siblings and timer.group.per_site:
            record = replace(record, used=periods.joined([*record.used, *self._siblings.used(key)]))
        return record

    def _takes_work(self) -> bool:
        """The periods of a time in which it does not are not made up."""
        record = self._node.record.now
        return record.drain.spec is None if record.drain else record.row is None or record.row.eligible

    def _is_ready(self, timer: LocalAlloc) -> bool:
        """Until it is, its periods are owed."""
        download, is_lit = timer.observed.download, self._connected()
        # An artifact that cannot be had must show as runs that fail, and not as silence.
        has_tried = timer.observed.prepared or (is_lit and download is not None and bool(download.problem))
        is_fenced = timer.group.fence_ns(self._node.record.now.fence_ns) > 0
        return has_tried and not self._node.info.disk_pressure and (is_lit or not is_fenced)

    def _runs(self) -> list[LocalAlloc]:
        """Those that have yet to end, with the ones that `job periodic force` has launched."""
        return [local for local in self._allocs.living() if _parent_id(local)]

    def _unfinished_before(self, timer: LocalAlloc, owed: Owed) -> list[UnfinishedRun]:
        runs = list(map(_as_unfinished, self._runs()))
        runs += self._siblings.unfinished() if self._siblings and timer.group.per_site else ()
        return [run for run in runs if run.job_id == timer.alloc.job_id and run.period_ns != owed.period_ns]

    def _find_room(self, timer: LocalAlloc) -> bool | None:
        """Whether a run would have the timer's own room. None if it would have none."""
        others = [
            run for run in self._runs() if replace(_slot_of(run), job_id=_parent_id(run)) == _slot_of(timer)
        ]
        if not others:
            return True
        # One that waits for its lease or its templates must not get a crowd behind it.
        if timer.alloc.ports or not all(any(t.started_ns for t in r.observed.tasks.values()) for r in others):
            return None
        if not any(run.alloc.in_timers_room for run in others):
            return True
        rooms = [local.alloc.room for local in self._allocs.living() if not local.alloc.in_timers_room]
        return False if fit([timer.alloc.room, *rooms], self._node.info.capacity) else None

    def _launch(self, record: TimerRecord, timer: LocalAlloc, owed: Owed, *, in_timers_room: bool) -> None:
        if owed.missed_ns:
            missed = f"from {words.moment(owed.missed_ns)} until {words.moment(owed.period_ns)}"
            self._note(record.slot, f"missed its periods {missed}, and only that last one is made up")
        self._use_up(record, owed)
        self._noted.discard(record.slot)
        self._allocs.launch(
            new_run(timer, owed.period_ns, self._allocs.unreported(), in_timers_room=in_timers_room)
        )
        if self._siblings and timer.group.per_site:
            self._siblings.launched(record.slot)

    def _skip(self, record: TimerRecord, owed: Owed) -> None:
        period = words.moment(owed.period_ns)
        self._note_once(record.slot, f"skips its periods from {period} until a run ends (prohibit_overlap)")
        self._use_up(record, owed)

    def _use_up(self, record: TimerRecord, owed: Owed) -> None:
        self._records[record.slot] = replace(record, used=periods.joined([*record.used, owed.span]))

    def _note_once(self, key: SlotKey, text: str) -> None:
        if key not in self._noted:
            self._noted.add(key)
            self._note(key, text)

    def _note(self, key: SlotKey, text: str) -> None:
        log.warning("the timer of %s %s", name_of(key.job_id), text)
        journal.note(self._node, "timer", f"{key.name} {text}", key.job_id)

    def _tell_siblings(self) -> None:
        if self._siblings is None:
            return
        runs = [run for run in self._runs() if run.alloc.slot.site] if self._records else []
        # They must not take a period for used up while a crash could still lose its run.
        if any(run.record.timer_run and run.durable.saved is None for run in runs):
            return
        used = tuple((key, record.used) for key, record in self._records.items() if not key.node_id)
        if self._siblings.tell(TimerNews(used, tuple(map(_as_unfinished, runs))), self._bids):
            # With no sibling in reach, no echo will ring.
            self._alarm.ring()


def _is_set(local: LocalAlloc) -> bool:
    slot = local.alloc.slot
    return bool(slot.timer) and not (slot.prepared or local.record.ending)


def _slot_of(local: LocalAlloc) -> SlotKey:
    """A per-site timer's is the same on each sibling."""
    slot = local.alloc.slot
    return SlotKey(slot.job_id, slot.group, slot.index, "" if local.group.per_site else slot.node_id)


def _parent_id(local: LocalAlloc) -> str:
    return "" if local.alloc.slot.timer else local.record.version.job.parent_id


def _as_unfinished(local: LocalAlloc) -> UnfinishedRun:
    run = local.record.timer_run
    return UnfinishedRun(_parent_id(local), *((run.period_ns, run.launched_ns) if run else ()))
