"""I15: a sticky disk's data reaches its slot's next copy, or the loss is recorded with its cause."""

from collections.abc import Iterator

from chaos.checkers.timeline import Life, Timeline, Violation
from chaos.history.events import DiskOpened


def sticky_disks_follow_their_slots(timeline: Timeline) -> Iterator[Violation]:
    writers: dict[object, list[Life]] = {}
    for _, life, event in sorted(_holders(timeline), key=lambda each: each[0]):
        earlier = writers.setdefault((life.slot, life.first_version.create_index), [])
        # A system job's slot goes with its node.
        is_new = life.slot[1] and timeline.asked("node-purge", 0, event.t, node=life.slot[1])
        if not (is_new or _on_trial(life)) and (problem := _problem(timeline, life, earlier, event)):
            yield Violation("I15", event.t, f"{life.first} {problem}", (life.first.node,))
        earlier.append(life)


def _holders(timeline: Timeline) -> Iterator[tuple[float, Life, DiskOpened]]:
    """Each with the time from which its disk was its slot's. Only level 1 lets a canary's become that."""
    for event in timeline.others:
        if not isinstance(event, DiskOpened) or (life := timeline.lives.get(event.alloc)) is None:
            continue
        if timeline.restored(0, event.t):
            continue
        if not _on_trial(life):
            yield event.t, life, event
        elif _was_placed_at_level_1(life):
            promoted_t = next((sight.after_t for sight, row in life.rows if not row.canary), None)
            if promoted_t is not None:
                yield max(event.t, promoted_t), life, event


def _on_trial(life: Life) -> bool:
    return life.was_canary and not life.slot[1]


def _problem(timeline: Timeline, life: Life, earlier: list[Life], opened: DiskOpened) -> str | None:
    ids = [other.first.id for other in earlier]
    if stranger := next((id_ for id_ in opened.found if id_ not in ids), None):
        return f"found the data of {stranger[:8]}, which never held its slot"
    # Where a cut left two copies, either may have been kept.
    after = earlier[ids.index(opened.found[-1]) + 1 :] if opened.found else earlier
    rival = bool(opened.found) and _was_away(earlier[ids.index(opened.found[-1])])
    # One that the found data's copy replaced may start late, for a moment. Its loss was judged at that copy.
    oldest = earlier[ids.index(opened.found[-1])].first.create_index if opened.found else 0
    missed = [
        other
        for other in after
        if not rival and oldest <= other.first.create_index <= life.first.create_index
    ]
    if missed and life.specs[0].disk_waits:
        return f"started without the data of {missed[-1].first}, although it was to wait for it"
    # A loss is recorded once, by the first copy that goes without the data, even if that one never starts.
    if missed and not any(
        row.disk_loss or _was_placed_at_level_1(other) or _is_on_a_damaged_older_agent(timeline, other)
        for other in timeline.lives.values()
        if other.slot == life.slot and missed[-1].born_after_t <= other.rows[0][0].t
        if other.born_after_t <= opened.t and other.first.id not in ids
        for _, row in other.rows
    ):
        return f"started without the data of {missed[-1].first}, and no loss was recorded"
    return None


def _was_placed_at_level_1(life: Life) -> bool:
    """That log has no field for a loss."""
    return {node.level for node in life.rows[0][0].before.nodes.values()} == {1}


def _is_on_a_damaged_older_agent(timeline: Timeline, life: Life) -> bool:
    """It cannot report a loss that only it can see."""
    node = life.rows[0][0].before.nodes.get(life.first.node)
    is_older = node is not None and node.level == 1
    return is_older and timeline.trouble.struck(life.first.node, "damage", 0, life.rows[0][0].t)


def _was_away(life: Life) -> bool:
    return any(row.status == "unknown" for _, row in life.rows)
