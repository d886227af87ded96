"""Many nodes' commands in one entry, and reports that leave out what is on record."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from fsm import digest
from fsm.apply.reports import abridged
from fsm.commands import NodeReport, NodeUpdate
from fsm.raft.api import NotLeaderError
from fsm.records.cluster import Refusal
from rpc.server.nodes.shared_entries import SharedEntries
from tests.support.workbench import Bench, make_job, node_info


def write_all(bench, commands, write=None):
    async def apply(command, term):
        return bench.apply(command)

    async def main():
        log = SimpleNamespace(store=bench.store, write=write or apply, counters=Counter())
        entries = SharedEntries(log, 1)
        return await asyncio.gather(*map(entries.write, commands), return_exceptions=True)

    return asyncio.run(main())


def reports(count):
    return [NodeReport(node_info(f"n{number}"), 1) for number in range(count)]


@pytest.mark.parametrize(("level", "entries"), [(1, 20), (2, 1)])
def test_commands_that_wait_together_share_an_entry(level, entries):
    bench = Bench(level=level)
    before = len(bench.entries)
    write_all(bench, reports(20))
    assert (len(bench.store.nodes), len(bench.entries) - before) == (20, entries)


def test_one_refusal_costs_the_others_nothing():
    bench, commands = Bench(), reports(9)
    commands.insert(4, NodeUpdate("n0", session=7))
    outcomes = write_all(bench, commands)
    assert [outcome.refusal for outcome in outcomes] == [None] * 4 + [Refusal.STALE] + [None] * 5
    assert len(bench.store.nodes) == 9


def test_every_waiter_hears_of_a_lost_leadership():
    async def refuse(command, term):
        raise NotLeaderError

    assert {type(each) for each in write_all(Bench(), reports(300), refuse)} == {NotLeaderError}


def running_node(silent=False):
    bench = Bench()
    bench.join(node_info("A"))
    bench.run(make_job("web", {"Count": 3}))
    allocs = bench.store.allocs_by_node.sorted("A")
    for alloc in allocs:
        bench.report(alloc, "started")
    if silent:
        bench.silence("A")
    return bench, NodeReport(node_info("A"), 99, dict(bench.observed["A"]))


@pytest.mark.parametrize("silent", [False, True])
@pytest.mark.parametrize("changed", [0, 1])
def test_an_abridged_report_does_all_that_the_full_one_does(silent, changed):
    (one, full), (other, _) = running_node(silent), running_node(silent)
    news = {id: replace(full.allocs[id], disk_loss="gone") for id in sorted(full.allocs)[:changed]}
    full = replace(full, allocs=full.allocs | news)
    short = abridged(other.store, full)
    assert short.allocs == news
    one.must(full)
    other.must(short)
    assert digest.digest(one.store) == digest.digest(other.store)


def test_a_report_is_not_abridged_if_a_copy_has_vanished_or_the_node_has_changed():
    bench, full = running_node()
    assert abridged(bench.store, replace(full, allocs={})) is None
    assert abridged(bench.store, replace(full, info=node_info("A", slots=3))) is None


def test_an_abridged_report_is_refused_once_the_record_has_moved():
    bench, full = running_node()
    short = abridged(bench.store, full)
    bench.report(bench.store.allocs_by_node.sorted("A")[0], "failed")
    assert bench.apply(short).refusal is Refusal.STALE


@pytest.mark.parametrize("report_is_late", [True, False])
def test_neither_reports_nor_updates_wait_behind_a_flood_of_the_other(report_is_late):
    bench, written = Bench(), []
    updates = [NodeUpdate(f"n{number}", 1) for number in range(2000)]
    flood, late = (updates, reports(1)[0]) if report_is_late else (reports(600), updates[0])

    async def note(command, term):
        written.append(getattr(command, "commands", (command,)))
        return SimpleNamespace(refusal=None)

    write_all(bench, [*flood, late], note)
    assert len(written) > 4
    assert late in (*written[0], *written[1])
