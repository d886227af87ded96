"""S5: a site's variables stay in that site."""

from collections.abc import Iterator

from chaos.checkers.timeline import Timeline, Violation
from chaos.history.events import VariableSent


def variables_stay_in_their_site(timeline: Timeline) -> Iterator[Violation]:
    sent = [(each.t, each.node, each.path) for each in timeline.others if isinstance(each, VariableSent)]
    starts = (process.start for process in timeline.processes.values())
    rendered = [(start.t, start.node, start.variable) for start in starts if start.variable]
    for t, node, path in sent + rendered:
        if path.split("/")[1] != timeline.setup.site_of(node):
            yield Violation("S5", t, f"{node} was sent {path}", (node,))
