"""I6 and I9 in an outage: a copy is given up only when it could not be kept, and the brake holds."""

from collections.abc import Iterator

from chaos.checkers.timeline import Life, Sight, Timeline, Violation, slot_of
from chaos.history.view import AllocRow, View


def copies_are_lost_only_with_cause(timeline: Timeline) -> Iterator[Violation]:
    """The cases that no `lost_after` covers. Level 1 gave those up at once."""
    for life in timeline.lives.values():
        sight, alloc = next(((s, row) for s, row in life.rows if row.status == "lost"), (None, None))
        if sight is None or alloc is None or not _is_at_level_2(sight, alloc):
            continue
        if any(spec.lost_after_s for spec in life.specs) or _had_cause(timeline, life, sight, alloc):
            continue
        text = f"{alloc} was given up, although nothing had taken its place and no lease had expired"
        yield Violation("I6", sight.t, text, (alloc.node,))


def _had_cause(timeline: Timeline, life: Life, sight: Sight, alloc: AllocRow) -> bool:
    slot, since_t = slot_of(sight.view, alloc), life.born_after_t
    others = (other for other in timeline.lives.values() if other.slot == slot and other is not life)
    return (
        bool(alloc.lease_expired or alloc.cause)
        or any(
            p.start.t <= sight.t for other in others for p in timeline.processes_of.get(other.first.id, ())
        )
        or timeline.asked("node-purge restore", since_t, sight.t)
        or (life.fails_over and timeline.asked("site-release", since_t, sight.t, key=alloc.site))
    )


def _is_at_level_2(sight: Sight, alloc: AllocRow) -> bool:
    return alloc.node in sight.before.nodes and sight.before.nodes[alloc.node].level >= 2


def replaced_copies_are_not_waited_for(timeline: Timeline) -> Iterator[Violation]:
    for life in timeline.lives.values():
        if timeline.may_be_fenced(life) or any(spec.lost_after_s or not spec.replace for spec in life.specs):
            continue
        if not any(row.status == "unknown" and row.cause for _, row in life.rows):
            continue
        since = next((s for s in timeline.sights if _is_waited_for_in_vain(s.view, life.first.id)), None)
        if since is None or timeline.restored(0, timeline.end_t):
            continue
        due_t = timeline.trouble.servers_done_by(since.t, timeline.prompt_s)
        t, view = next(timeline.shown(due_t, timeline.end_t), (0.0, since.before))
        if t and _is_waited_for_in_vain(view, life.first.id):
            alloc = life.first
            yield Violation(
                "I9", t, f"{alloc} is still waited for, although it was told to stop", (alloc.node,)
            )


def _is_waited_for_in_vain(view: View, alloc_id: str) -> bool:
    alloc = view.allocs.get(alloc_id)
    return bool(alloc and alloc.status == "unknown" and alloc.cause and not _may_yet_be_kept(view, alloc))


def _may_yet_be_kept(view: View, alloc: AllocRow) -> bool:
    """Its site went dark around an update: it is the old copy, or the new one of a version given up."""
    went_dark = bool(alloc.site) and alloc.node in view.nodes and view.nodes[alloc.node].went_dark
    return went_dark and (
        alloc.cause == "updated" or (alloc.cause == "not-needed" and bool(alloc.deployment))
    )


def the_brake_holds(timeline: Timeline) -> Iterator[Violation]:
    for sight in timeline.sights:
        for before, alloc in sight.alloc_changes():
            replaced = sight.view.allocs.get(alloc.previous) if before is None else None
            if not (replaced and replaced.wanted and replaced.status == "unknown"):
                continue
            braked = all(_is_braked(view, replaced.node) for view in (sight.before, sight.view))
            same_silence = sight.before.nodes.get(replaced.node) is sight.view.nodes.get(replaced.node)
            if braked and same_silence and sight.t - sight.after_t < timeline.silence_s:
                text = f"{alloc} replaced {replaced}, although the outage brake held its node"
                yield Violation("I8", sight.t, text, (alloc.node, replaced.node))


def _is_braked(view: View, node: str) -> bool:
    return node in view.nodes and view.nodes[node].braked
