from collections import Counter
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from chaos.checkers.judge import judge
from chaos.checkers.timeline import Violation
from chaos.report.lanes import Lanes, pack
from chaos.report.page import render
from chaos.schedules import schedule
from chaos.sim.simulate import simulate


@pytest.fixture(scope="module")
def events():
    return simulate(schedule.find("reconnect"), seed=1).events


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.ids = Counter(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.links += [value for name, value in attributes if name in ("href", "src")]
        self.ids += [value for name, value in attributes if name == "id"]


def test_the_lanes_tell_the_story_of_a_return(events):
    lanes = Lanes(events[0].setup, events)
    (cut_off,) = [lane for lane in lanes.hosts.values() if lane.faults]
    (fault,), (original,) = cut_off.faults, cut_off.tracks.values()
    assert [span.state for span in cut_off.states] == ["ready", "disconnected", "ready"]
    states = [span.state for span in original.states if span.state not in ("pending", "stopping")]
    assert states == ["running", "unknown", "running", "complete"]
    (process,) = original.processes
    assert process.start_s < fault.start_s < fault.end_s < process.end_s
    assert [span.state for lane in lanes.hosts.values() for span in lane.states].count("leader") == 1


def test_a_violation_is_marked_explained_and_only_ever_text(events):
    hostile = '<script src="x"></script>'
    verdict = replace(judge(events), violations=[Violation("I2", 5.0, hostile)])
    text = render(events, verdict)
    page = Page(text)
    assert "An invariant was violated" in text and "&lt;script" in text
    assert page.tags["script"] == page.tags["link"] == page.tags["img"] == 0
    assert page.links == ["#violation-1"] and "violation-1" in page.ids


def test_a_run_that_was_cut_short_is_drawn_and_called_inconclusive(events):
    for count in (1, len(events) // 3):
        assert "Inconclusive" in render(events[:count], judge(events[:count]))


def test_bars_share_a_row_only_where_they_do_not_overlap():
    assert pack([(5, 9), (0, 6), (6, 7), (2, 3)]) == [1, 0, 0, 1]
