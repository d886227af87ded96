"""Bars are read from the wording of real decisions, so these run the real state machine."""

import pytest
from msgspec.structs import replace

from fsm import commands
from fsm.records.base import MINUTE
from fsm.records.observation import Observation, Phase, TaskEvent, TaskState
from rpc.views.timeline import bar
from tests.support.partitions import FENCED, TOLERANT, cut_off, heal
from tests.support.shops import Shops, till
from tests.support.workbench import Bench, make_job, node_info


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


def crashed_after(bench, alloc, *later):
    """Its task runs for a minute and crashes. Each later event follows after a minute."""
    events = []
    for kind in ("Started", "Terminated", "Restarting", *later):
        bench.now_ns += MINUTE
        events.append(TaskEvent(kind, bench.now_ns))
    phase = Phase.RUNNING if later else Phase.PENDING
    observed = Observation(phase, tasks={"t": TaskState(phase.value, restarts=1, events=tuple(events))})
    return bar(bench.store.stories[alloc.id], replace(alloc, observed=observed))["Spans"]


def test_a_crash_follows_the_run_that_it_ended():
    bench = Bench()
    bench.join(node_info("n1"))
    bench.run(make_job("web"))
    [alloc] = bench.store.allocs.values()
    assert [span["State"] for span in bar(bench.store.stories[alloc.id], alloc)["Spans"]] == ["pending"]
    run, crash = crashed_after(bench, alloc)
    assert (run["State"], crash["State"], crash["From"], crash["To"]) == (
        "running",
        "crashed",
        bench.now_ns - MINUTE,
        0,
    )
    assert [span["State"] for span in crashed_after(bench, alloc, "Started")] == [
        "running",
        "crashed",
        "running",
    ]


def test_a_standby_is_not_drawn_as_running():
    shops = Shops("a", nodes=2)
    for release in "12":
        shops.deploy(till(release, group={"Disconnect": {"Failover": "site"}}))
        [standby] = [alloc for alloc in shops.store.allocs.values() if alloc.slot.standby and alloc.wanted]
        assert drawn(shops, standby) == ("standby...", [])
