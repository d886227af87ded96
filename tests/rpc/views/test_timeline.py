"""Bars are read from the wording of real decisions, so these run the real state machine."""

import pytest

from fsm import commands
from rpc.views.timeline import bar
from tests.support.partitions import FENCED, TOLERANT, cut_off, heal


def drawn(bench, alloc):
    view = bar(bench.store.stories[alloc.id])
    spans = view["Spans"]
    assert [span["To"] for span in spans[:-1]] == [span["From"] for span in spans[1:]]
    states = " ".join(span["State"] for span in spans) + ("" if spans[-1]["To"] else "...")
    return states, [mark["Kind"] for mark in view["Marks"]]


def test_an_original_that_returns_and_its_replacement():
    bench, original = cut_off(TOLERANT | {"Reconcile": "keep_original"})
    replacement = bench.store.allocs[bench.store.allocs[original.id].next_id]
    assert drawn(bench, original) == ("running unknown...", [])
    heal(bench)
    assert drawn(bench, original) == ("running unknown running...", ["returned", "kept"])
    assert drawn(bench, replacement) == ("running stopping...", [])
    bench.report(replacement, "stopped")
    bench.wait("100m")
    bench.collect()
    assert replacement.id not in bench.store.allocs
    assert drawn(bench, replacement) == ("running stopping", ["ended"])


def test_a_stop_shows_only_once_the_node_can_know_of_it():
    bench, original = cut_off(TOLERANT)
    bench.must(commands.StopAlloc(original.id))
    assert drawn(bench, original) == ("running unknown...", [])
    heal(bench)
    assert drawn(bench, original) == ("running unknown stopping...", ["returned"])


@pytest.mark.parametrize(
    ("disconnect", "expected"),
    [
        ({}, ("running unknown...", [])),
        (TOLERANT, ("running unknown lost...", [])),
        (FENCED, ("running unknown", ["fenced"])),
    ],
)
def test_only_a_lease_ends_the_bar_of_a_copy_that_stays_away(disconnect, expected):
    bench, original = cut_off(disconnect)
    bench.wait("2h")
    assert drawn(bench, original) == expected
