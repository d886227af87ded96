"""What siblings do for each other: the site's own catalog, and carrying a link."""

import bisect
from collections.abc import Iterator

from chaos.checkers.timeline import Life, Process, Timeline, Violation
from chaos.history.events import End, Listed

# To miss a sibling, and to wait for it in case its agent is only restarting.
_FORGET_S = 6.0
# The grace period that a node needs to find a sibling's way.
_RELAY_GRACE_S = 2.0


def templates_list_their_own_site(timeline: Timeline) -> Iterator[Violation]:
    listings: dict[str, list[Listed]] = {}
    for event in timeline.others:
        if isinstance(event, Listed) and event.per_site and event.alloc in timeline.lives:
            listings.setdefault(event.alloc, []).append(event)
    for alloc_id, own in listings.items():
        life, setup = timeline.lives[alloc_id], timeline.setup
        node = life.first.node
        for listing in own:
            for other in (timeline.lives[id_].first for id_ in listing.found if id_ in timeline.lives):
                if setup.site_of(other.node) != setup.site_of(node):
                    yield Violation(
                        "Catalog", listing.t, f"{life.first} lists {other}, of another site", (node,)
                    )
        for process in _mains(timeline, life):
            for t in _moments(timeline, process):
                if count := bisect.bisect_right(own, t, key=lambda listing: listing.t):
                    yield from _judge(timeline, life, process, own[count - 1], t)


def _mains(timeline: Timeline, life: Life) -> list[Process]:
    return [p for p in timeline.processes_of.get(life.first.id, ()) if life.role(p) == "main"]


def _moments(timeline: Timeline, reader: Process) -> list[float]:
    """When a fault or the reader ends, a wrong list has lasted longest. A new one ends the reader too."""
    last_t = min(reader.signalled_t, reader.end_t, timeline.end_t)
    ends = (fault.end_t for fault in timeline.faults.values())
    return [*(t for t in ends if reader.start.t < t < last_t), last_t]


def _judge(timeline: Timeline, life: Life, reader: Process, listing: Listed, t: float) -> Iterator[Violation]:
    node, trouble = life.first.node, timeline.trouble
    stop_s = max(2 * spec.kill_timeout_s + spec.shutdown_delay_s for spec in life.specs)
    since_t = t - _FORGET_S - stop_s - timeline.prompt_s
    if reader.start.t > since_t or trouble.disturbed([node], since_t, t, lan=False):
        return
    site = timeline.setup.nodes_of(timeline.setup.site_of(node))
    is_calm = not trouble.disturbed(site, since_t, t) and not timeline.asked("node-purge restore", 0, t)
    for id_, other in timeline.lives.items():
        row = other.first
        if (row.job, row.group) != (life.first.job, life.first.group) or row.node not in site:
            continue
        if id_ in listing.found and row.node != node and trouble.parted(node, row.node, since_t, t):
            yield Violation("Catalog", t, f"{life.first} still lists {row}, which it cannot reach", (node,))
        elif id_ not in listing.found and is_calm and _serves(timeline, other, since_t, t, stop_s):
            yield Violation(
                "Catalog", t, f"{life.first} does not list {row}, which runs in its site", (node,)
            )


def _serves(timeline: Timeline, life: Life, start_t: float, end_t: float, stop_s: float) -> bool:
    """It ran all this time, and was not on its way out."""
    mains, later_t = _mains(timeline, life), end_t + stop_s + timeline.prompt_s
    return (
        life.specs[0].services
        and any(p.start.t <= start_t and end_t <= p.end_t and p.how in (None, End.STOPPED) for p in mains)
        and any(p.start.t <= later_t < min(p.signalled_t, p.end_t, timeline.end_t) for p in mains)
        and not timeline.asked("restart", start_t, later_t, alloc=life.first.id)
    )


def one_uplink_is_enough(timeline: Timeline) -> Iterator[Violation]:
    setup, trouble = timeline.setup, timeline.trouble
    if setup.grace_s < _RELAY_GRACE_S + 20 * setup.latency_s:
        return
    for sight in timeline.sights:
        for name, node in sight.changed.nodes.items():
            if node.status == "ready" or timeline.asked("node-purge restore", 0, sight.t):
                continue
            if (relay := trouble.sure_relay(name, sight.t)) and _had_met(timeline, name, relay):
                text = f"{name} was marked {node.status}, although {relay} could carry its link"
                yield Violation("I9", sight.t, text, (name,))


def _had_met(timeline: Timeline, node: str, sibling: str) -> bool:
    cut_t = min(fault.began.t for fault in timeline.trouble.own_faults(node))
    return any(
        {node, sibling} <= view.nodes.keys() for _, view in timeline.shown(0, cut_t - timeline.prompt_s)
    )
