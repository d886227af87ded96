"""I9 in an upgrade: each node is at the highest format level that it and the servers support."""

import math
from collections.abc import Iterator

from chaos.checkers.timeline import Timeline, Violation
from chaos.history.events import Stage


def levels_follow_the_agents(timeline: Timeline) -> Iterator[Violation]:
    """A node is shown at the lower of its own level and the cluster's."""
    if not timeline.setup.old_hosts:
        return
    servers_t = max(_old_until_t(timeline, server) for server in timeline.setup.server_names)
    for sight in timeline.sights:
        for node in sight.changed.nodes.values():
            if node.level > 1 and sight.t < max(servers_t, _old_until_t(timeline, node.id)):
                text = f"{node.id} is shown at level {node.level}, although it or a server lacks that"
                yield Violation("I9", sight.t, text, (node.id,))
    t, view = timeline.stages.get(Stage.SETTLED, (0.0, None))
    old = {host for host in timeline.setup.old_hosts if not _was_upgraded(timeline, host)}
    for node in view.nodes.values() if view and old.isdisjoint(timeline.setup.server_names) else ():
        if node.level == 1 and node.id not in old:
            text = f"{node.id} is still at level 1, although it and every server support a higher one"
            yield Violation("I9", t, text, (node.id,))


def _was_upgraded(timeline: Timeline, host: str) -> bool:
    return any(timeline.trouble.struck(host, kind, 0, math.inf) for kind in ("upgrade", "replace-server"))


def _old_until_t(timeline: Timeline, host: str) -> float:
    """A server that is removed holds nothing back."""
    if host not in timeline.setup.old_hosts:
        return 0.0
    faults = (fault.began for fault in timeline.faults.values() if host in fault.began.hosts)
    return min((fault.t for fault in faults if fault.kind in ("upgrade", "remove-server")), default=math.inf)
