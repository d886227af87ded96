"""S5: a site's variables stay in that site."""

from collections.abc import Iterator

from chaos.checkers.timeline import Timeline, Violation
from chaos.history.events import VariableSent


def variables_stay_in_their_site(timeline: Timeline) -> Iterator[Violation]:
    for event in timeline.others:
        if isinstance(event, VariableSent) and event.path.split("/")[1] != timeline.setup.site_of(event.node):
            yield Violation("S5", event.t, f"{event.node} was sent {event.path}", (event.node,))
