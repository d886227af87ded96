"""Slots with failover: S2 and S3, and what S1, S4 and I5 mean for them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from chaos.checkers.timeline import Life, Process, Timeline, Violation
from chaos.checkers.trouble import SLOWEST_RATE
from chaos.history.events import End, Stage
from chaos.history.versions import GroupSpec

_OF_A_JOB = "register stop purge scale revert fail alloc-stop local-stop"
_OF_A_NODE = "drain local-drain node-purge ineligible"
# To notice that a sibling is back, dial it, and hear from it. A kernel that was cut off backs off.
_MEET_S = 6.0
# A node keeps this many of an allocation's tenures.
_KEPT_TENURES = 10


@dataclass
class _Slot:
    name: str
    site: str
    # In order of start, each with its group. They are known by their own environments, read or not.
    processes: list[tuple[Process, GroupSpec]] = field(default_factory=list)
    lives: list[Life] = field(default_factory=list)

    @property
    def job(self) -> str:
        return self.name.rpartition(".")[0]


def _slots(timeline: Timeline) -> list[_Slot]:
    versions = (version for sight in timeline.sights for version in sight.changed.versions.values())
    specs = {(f"{v.job}.{name}", spec.release): spec for v in versions for name, spec in v.groups.items()}
    slots: dict[tuple[str, str], _Slot] = {}
    for process in timeline.processes.values():
        start = process.start
        if (spec := specs.get((start.name.rpartition("[")[0], start.release))) and spec.per_site:
            key = start.name, timeline.setup.site_of(start.node)
            slots.setdefault(key, _Slot(*key)).processes.append((process, spec))
    for life in timeline.lives.values():
        if life.slot in slots:
            slots[life.slot].lives.append(life)
    return [slot for slot in slots.values() if any(spec.failover for _, spec in slot.processes)]


def _rivals(slot: _Slot) -> Iterator[tuple[Process, GroupSpec, Process, GroupSpec]]:
    """The earlier first. Tasks of one allocation that share a token are one copy."""
    for (old, old_spec), (new, new_spec) in itertools.combinations(slot.processes, 2):
        if (old.start.alloc, old.start.token) != (new.start.alloc, new.start.token):
            yield old, old_spec, new, new_spec


def fenced_copies_never_meet(timeline: Timeline) -> Iterator[Violation]:
    for slot in _slots(timeline):
        for old, spec, new, _ in _rivals(slot):
            hosts = (old.start.node, new.start.node)
            if spec.failover != "fenced":
                continue
            if new.start.t < old.end_t:
                yield Violation("S3", new.start.t, f"{new} started while {old} still ran", hosts)
            elif new.start.token <= old.start.token:
                yield Violation("S3", new.start.t, f"{new} got a token no higher than that of {old}", hosts)


def wait_s(spec: GroupSpec) -> float:
    """How long a silent holder keeps its standbys waiting."""
    fenced_s = (spec.failover_s + spec.kill_timeout_s) * 1.05 + 1
    return (fenced_s if spec.failover == "fenced" else spec.failover_s) / SLOWEST_RATE


def _longest_wait_s(slot: _Slot) -> float:
    specs = [*(spec for _, spec in slot.processes), *(spec for life in slot.lives for spec in life.specs)]
    return max(map(wait_s, specs))


def standbys_take_over_in_time(timeline: Timeline) -> Iterator[Violation]:
    for slot in _slots(timeline):
        spec = slot.processes[0][1]
        bound_s = _longest_wait_s(slot) + spec.download_s + timeline.prompt_s
        for from_t, until_t in _gaps(timeline, slot):
            heals = (fault.end_t + _MEET_S for fault in timeline.faults.values() if fault.end_t > from_t)
            for t in sorted([from_t, *heals]):
                if t + bound_s < until_t and (standby := _able_standby(timeline, slot, t, t + bound_s)):
                    text = f"{slot.name} did not run from {t:.1f}s on, although {standby.first} could"
                    yield Violation("S2", t + bound_s, text, (standby.first.node,))
                    break


def _gaps(timeline: Timeline, slot: _Slot) -> Iterator[tuple[float, float]]:
    until_t = slot.processes[0][0].end_t
    for process, _ in slot.processes:
        if process.start.t > until_t:
            yield until_t, process.start.t
        until_t = max(until_t, process.end_t)
    if until_t < timeline.end_t:
        yield until_t, timeline.end_t


def _able_standby(timeline: Timeline, slot: _Slot, start_t: float, end_t: float) -> Life | None:
    """One that was certainly ready and free to act for all this time."""
    trouble, nodes = timeline.trouble, timeline.setup.nodes_of(slot.site)
    up = [node for node in nodes if not trouble.was_off(node, start_t, end_t)]
    members, settled_t = _members(timeline, slot, end_t)
    if trouble.disturbed(up, start_t, end_t) or settled_t > start_t or timeline.restored(0, end_t):
        return None
    if timeline.asked("node-purge local-drain", 0, end_t) or any(
        trouble.struck(n, "damage", 0, end_t) for n in up
    ):
        return None
    if timeline.asked(_OF_A_JOB, settled_t, end_t, job=slot.job) or timeline.asked(
        _OF_A_NODE, settled_t, end_t
    ):
        return None
    for life in (life for life in members if life.first.node in up and _is_ready(timeline, life, start_t)):
        in_touch = not trouble.within(life.first.node, start_t, end_t)
        votes = sum(each.first.node in up for each in members) + (in_touch and len(members) % 2 == 0)
        has_majority = 2 * votes > (len(members) | 1) or life.specs[0].failover != "fenced"
        if has_majority and (in_touch or not timeline.may_be_fenced(life)):
            return life
    return None


def _members(timeline: Timeline, slot: _Slot, t: float) -> tuple[list[Life], float]:
    """Those that the last read before `t` showed, and from when on their nodes certainly knew as much."""
    members, changed_t = [], 0.0
    for life in slot.lives:
        rows = [(sight.t, row) for sight, row in life.rows if sight.t <= t]
        members += [life] if rows and rows[-1][1].desired == "run" and life.fails_over else []
        stages = itertools.groupby(rows, key=lambda each: (each[1].desired, each[1].version))
        changed_t = max([changed_t, *(next(stage)[0] for _, stage in stages)])
    # A change of voters may have to wait for the one before it.
    need_s = 2 * (_longest_wait_s(slot) + timeline.prompt_s)
    is_first = all(life.rows[0][0].t == changed_t for life in slot.lives if life.rows[0][0].t <= t)
    settled_t = changed_t + (timeline.prompt_s if is_first else need_s)
    nodes = timeline.setup.nodes_of(slot.site)
    return members, math.inf if any(
        timeline.trouble.within(n, changed_t, settled_t) for n in nodes
    ) else settled_t


def _is_ready(timeline: Timeline, life: Life, t: float) -> bool:
    """It was shown to be, and nothing of it has ended by itself since."""
    processes = timeline.processes_of.get(life.first.id, ())
    killed = {fault.began.pid for fault in timeline.faults.values()}
    if any((p.how is End.EXITED and not p.succeeded) or p.start.pid in killed for p in processes):
        return False
    was_ready = any(row.ready and sight.t < t for sight, row in life.rows)
    return was_ready and not timeline.asked("local-stop", 0, math.inf, alloc=life.first.id)


def takeovers_have_a_cause(timeline: Timeline) -> Iterator[Violation]:
    """Darkness is none."""
    for slot in _slots(timeline):
        lookback_s = _longest_wait_s(slot) + _MEET_S + timeline.prompt_s
        # A copy takes the slot a while before its last task starts.
        began_t = {(p.start.alloc, p.start.token): p.start.t for p, _ in reversed(slot.processes)}
        for old, spec, new, _ in _rivals(slot):
            t, both = new.start.t, (old.start, new.start)
            if not spec.failover or min(old.signalled_t, old.end_t) <= t:
                continue
            since_t = max(began_t[each.alloc, each.token] for each in both) - lookback_s
            is_a_move = any(_was_told_to_stop(timeline, each.alloc, t) for each in both)
            if not (is_a_move or may_have_lost_touch(timeline, slot.site, since_t, t)):
                text = f"{new} started, although {old} ran within its reach"
                yield Violation("S1", t, text, (new.start.node,))


def _was_told_to_stop(timeline: Timeline, alloc_id: str, t: float) -> bool:
    life = timeline.lives.get(alloc_id)
    return life is None or any(row.desired == "stop" and sight.after_t <= t for sight, row in life.rows)


def may_have_lost_touch(timeline: Timeline, site: str, start_t: float, end_t: float) -> bool:
    """Whether the site's nodes may have missed each other at some point in this time."""
    nodes = timeline.setup.nodes_of(site)
    return timeline.trouble.disturbed(nodes, start_t, end_t) or timeline.asked("node-purge restore", 0, end_t)


def may_step_down(timeline: Timeline, life: Life, process: Process, t: float) -> bool:
    """For want of a majority, or for a tolerant copy that has met another."""
    if not life.fails_over:
        return False
    if life.specs[0].failover == "fenced":
        lease_s = max(spec.failover_s for spec in life.specs) / SLOWEST_RATE
        return may_have_lost_touch(timeline, life.first.site, t - lease_s - _MEET_S, t)
    others = (
        p for p in timeline.alive(t - timeline.prompt_s) + timeline.alive(t) if p.start.alloc != life.first.id
    )
    site_of = timeline.setup.site_of
    met = any((p.start.name, site_of(p.start.node)) == life.slot for p in others)
    return met or may_have_lost_touch(timeline, life.first.site, t - _MEET_S, t)


def tolerant_copies_settle(timeline: Timeline) -> Iterator[Violation]:
    """With no server, too."""
    for slot in _slots(timeline):
        for old, spec, new, new_spec in _rivals(slot):
            if (spec.failover, new_spec.failover) != ("tolerant", "tolerant"):
                continue
            until_t = min(old.signalled_t, old.end_t, new.signalled_t, new.end_t, timeline.end_t)
            need_s = 2 * _MEET_S + 2 * spec.kill_timeout_s + spec.shutdown_delay_s + timeline.prompt_s
            hosts = (old.start.node, new.start.node)
            if until_t - new.start.t > need_s and not may_have_lost_touch(
                timeline, slot.site, until_t - need_s, until_t
            ):
                yield Violation(
                    "I5", until_t, f"{old} and {new} both ran on, within each other's reach", hosts
                )


def takeovers_are_shown(timeline: Timeline) -> Iterator[Violation]:
    if Stage.SETTLED not in timeline.stages or timeline.asked("node-purge restore", 0, timeline.end_t):
        return
    t, view = timeline.stages[Stage.SETTLED]
    for row in view.all_allocs:
        tokens = sorted({p.start.token for p in timeline.processes_of.get(row.id, ()) if p.start.t < t})
        if not view.spec(row).failover or timeline.trouble.struck(row.node, "damage", 0, t):
            continue
        shown = dict(row.tenures)
        for token in (token for token in tokens if not shown.get(token)):
            if len(shown) < _KEPT_TENURES or token > min(shown):
                text = f"{row} ran with token {token}, and the servers show no reason why"
                yield Violation("S4", t, text, (row.node,))
        if row.prepare_only and any(process.start.alloc == row.id for process in timeline.alive(t)):
            yield Violation("S4", t, f"{row} runs, but is shown as a standby", (row.node,))
