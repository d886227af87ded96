"""What `apply` refuses, and that a refusal leaves no trace."""

import msgspec
import pytest
from msgspec.structs import replace

from fsm import apply, commands, snapshot
from fsm.commands import CommitPlan, Entry, NodeReport, NodeUpdate, RegisterJob, RestorePart
from fsm.quarantine import awaited_nodes
from fsm.raft.api import FatalError
from fsm.records.alloc import Reach
from fsm.records.base import SECOND
from fsm.records.cluster import Retention
from fsm.records.history import Event
from fsm.records.levels import LEVEL
from fsm.records.observation import Observation, Phase
from fsm.state_machine import encode_entry
from scheduler.gc import STALLED_RESTORE_NS
from tests.support.workbench import Bench, make_job, node_info

FENCED = {"Disconnect": {"StopOnClientAfter": 30 * SECOND}}


def rows(bench):
    return {name: dict(table) for name, table in bench.store.tables.items() if name != "receipts"}


def only_alloc(bench):
    (alloc,) = bench.store.allocs.values()
    return alloc


@pytest.fixture
def bench():
    bench = Bench()
    bench.join(node_info("A", slots=2))
    return bench


def refuses(bench, command, message):
    before = rows(bench)
    outcome = bench.apply(command)
    assert outcome.refusal is not None and message in outcome.message
    assert rows(bench) == before


@pytest.mark.parametrize(
    ("meanwhile", "message"),
    [
        (lambda bench: bench.must(RegisterJob(make_job("web", {"Count": 1}))), "the job has changed"),
        (lambda bench: bench.must(commands.StopJob("web", purge=True)), "the job has changed"),
        (lambda bench: bench.silence("A"), "no longer takes work"),
        (lambda bench: bench.must(commands.SetEligibility("A", False)), "no longer takes work"),
        (lambda bench: bench.must(commands.PurgeNode("A")), "no longer takes work"),
        (lambda bench: bench.join(node_info("A", slots=1)), "run out of cpu"),
        (lambda bench: bench.settle(), "has changed"),
    ],
)
def test_a_plan_made_from_stale_facts_is_refused_whole(bench, meanwhile, message):
    bench.must(RegisterJob(make_job("web", {"Count": 2})))
    plan = bench.plan("web")
    meanwhile(bench)
    refuses(bench, CommitPlan(plan), message)


def test_two_plans_cannot_take_one_port(bench):
    network = {"Networks": [{"ReservedPorts": [{"Label": "http", "Value": 80}]}]}
    for name in ("one", "two"):
        bench.must(RegisterJob(make_job(name, network)))
    plans = [bench.plan(name) for name in ("one", "two")]
    bench.must(CommitPlan(plans[0]))
    refuses(bench, CommitPlan(plans[1]), "a port on node A has been taken")


@pytest.mark.parametrize(
    ("group", "cut", "message"),
    [
        ({}, False, "already has a live copy"),
        (FENCED, True, "fenced or held"),
        ({"Disconnect": {"Replace": False}}, True, "fenced or held"),
    ],
)
def test_the_slot_rule_holds_against_a_scheduler_that_ignores_it(bench, group, cut, message):
    bench.must(RegisterJob(make_job("web", group)))
    (placement,) = bench.plan("web").placements
    bench.settle()
    bench.join(node_info("B"))
    if cut:
        bench.silence("A")
    rogue = replace(placement, alloc=replace(placement.alloc, id="rogue", node_id="B"))
    refuses(bench, CommitPlan(replace(bench.plan("web"), placements=(rogue,))), message)


def test_an_entry_from_another_term_is_refused(bench):
    entry = Entry(LEVEL, 1, bench.now_ns, "id", RegisterJob(make_job("web")))
    assert bench.machine.apply(2, encode_entry(entry)).refusal == "stale"
    assert not bench.store.jobs


def test_a_bug_in_a_handler_becomes_a_refusal_and_is_rolled_back(bench, monkeypatch):
    def half_done(transaction, command):
        apply.jobs.register(transaction, command)
        raise ZeroDivisionError

    monkeypatch.setitem(apply._HANDLERS, RegisterJob, half_done)
    before = rows(bench)
    entry = Entry(LEVEL, 1, bench.now_ns, "id", RegisterJob(make_job("web")))
    assert bench.machine.apply(1, encode_entry(entry)).refusal == "internal"
    assert rows(bench) == before


def test_a_retried_request_gets_its_first_answer_and_has_no_second_effect(bench):
    asked_at = bench.store.index
    first = bench.apply(RegisterJob(make_job("web")), "request", asked_at)
    bench.must(commands.StopJob("web"))
    assert bench.apply(RegisterJob(make_job("web")), "request", asked_at) == first
    assert bench.store.current("web").stopped


def test_a_retry_older_than_every_receipt_is_refused(bench):
    bench.retention = Retention(receipts=3)
    asked_at = bench.store.index
    for request in ("old", "a", "b", "c"):
        bench.apply(commands.StopJob("web"), request, bench.store.index)
    assert bench.apply(RegisterJob(make_job("web")), "old", asked_at).refusal == "stale"


def test_a_change_after_the_plan_keeps_its_evaluation_pending(bench):
    bench.run(make_job("web", {"Count": 2}))
    first, second = bench.store.allocs.values()
    bench.report(first, "failed")
    plan = bench.plan("web")
    bench.report(second, "failed")
    bench.must(CommitPlan(plan))
    assert any(e.trigger == "alloc-failure" for e in bench.store.open_evals_by_job["web"].values())


def test_reports_out_of_order_or_for_another_node_change_nothing(bench):
    bench.run(make_job("web"))
    alloc, session = only_alloc(bench), bench.store.nodes["A"].session
    failed = {alloc.id: Observation(Phase.FAILED)}
    bench.join(node_info("A", slots=2))
    refuses(bench, NodeReport(node_info("A"), session, failed), "a later report")
    refuses(bench, NodeUpdate("A", session, failed), "must send a full report")
    refuses(bench, commands.NodeSilent("A", session), "has reported since")
    bench.join(node_info("B"))
    bench.must(NodeUpdate("B", bench.store.nodes["B"].session, failed))
    assert only_alloc(bench).client_status == "pending"


def test_an_expiry_that_waited_for_too_short_a_lease_is_ignored(bench):
    bench.run(make_job("web", FENCED))
    alloc = only_alloc(bench)
    bench.must(commands.ExpireLeases({alloc.id: alloc.lease_ns - 1}))
    assert only_alloc(bench).live


@pytest.mark.parametrize("phase", Phase)
@pytest.mark.parametrize("reach", Reach)
def test_the_status_table(bench, reach, phase):
    bench.run(make_job("web"))
    alloc = replace(only_alloc(bench), reach=reach, observed=Observation(phase))
    expected = {"reachable": ("run", phase), "lost": ("stop", "lost")}.get(reach, ("run", "unknown"))
    assert (alloc.desired_status, alloc.client_status) == expected


def test_an_entry_that_would_not_read_back_never_reaches_the_log():
    with pytest.raises(ValueError, match="Expected `int`"):
        encode_entry(Entry(1, 1, 0, "id", commands.ScaleJob("web", "g", "many")))


@pytest.mark.parametrize(
    "entry",
    [
        {"format": LEVEL + 1, "command": {"type": "Collect"}},
        {"format": 1, "command": {"type": "New"}},
        {"format": 1, "command": {"type": "EvaluateJob", "job_id": "web", "trigger": "new"}},
        {"format": 1, "command": {"type": "StopJob", "job_id": "web", "namespace": "other"}},
        {
            "format": 1,
            "command": {
                "type": "RegisterJob",
                "job": {"ID": "", "Name": "", "TaskGroups": [{"Name": "", "Tasks": [], "New": 1}]},
            },
        },
        {
            "format": 1,
            "command": {
                "type": "CommitPlan",
                "plan": {
                    "job_id": "",
                    "version_index": 0,
                    "seen_index": 0,
                    "dropped_slots": [["web", "g", 0, "", False, "new"]],
                },
            },
        },
    ],
)
def test_an_entry_from_a_newer_release_stops_the_server(bench, entry):
    with pytest.raises(FatalError, match="newer moorage"):
        bench.machine.apply(1, msgspec.msgpack.encode({"term": 1, "now_ns": 0, "id": "", **entry}))


def restore(bench, chunks):
    for number, chunk in enumerate(chunks):
        outcome = bench.apply(RestorePart("restore", number, chunk, last=number == len(chunks) - 1))
    return outcome


def test_collection_drops_an_abandoned_restore_and_spares_one_under_way(bench):
    first, second, *_ = snapshot.chunks(bench.store)
    for number, chunk in enumerate((first, second)):
        bench.must(RestorePart("slow", number, chunk))
        bench.now_ns += STALLED_RESTORE_NS - SECOND
        bench.collect()
        bench.must(commands.Collect(restore="an earlier one"))
        assert len(bench.store.saved_chunks) == number + 1
    bench.now_ns += SECOND
    bench.collect()
    assert not bench.store.saved_chunks
    assert "stalled" in bench.apply(RestorePart("slow", 2, b"", last=True)).message
    assert restore(bench, list(snapshot.chunks(bench.store))).refusal is None
    bench.check_replays()


def test_one_snapshot_restored_twice_repeats_no_token(bench):
    bench.must(commands.FoundCluster("home"))
    bench.run(make_job("web", FENCED))
    saved, tokens = list(snapshot.chunks(bench.store)), [only_alloc(bench).epoch]
    for _ in range(2):
        fresh = Bench()
        fresh.now_ns = bench.now_ns + len(tokens) * SECOND
        fresh.must(commands.FoundCluster("other"))
        assert restore(fresh, saved).refusal is None
        assert fresh.store.cluster.id == "home"

        fresh.must(NodeReport(node_info("A"), session=99))
        fresh.settle()
        assert not any(alloc.wanted for alloc in fresh.store.allocs.values()), "fenced placements wait"
        fresh.must(commands.EndQuarantine(fresh.store.cluster.generation))
        fresh.settle()
        tokens += [alloc.epoch for alloc in fresh.store.allocs.values() if alloc.wanted]
        fresh.check_replays()
    assert len(tokens) == 3 and tokens == sorted(set(tokens))


@pytest.mark.parametrize("surprise", ["a later version", "an expired lease"])
def test_a_fresh_cluster_waits_for_a_copy_that_is_not_as_its_snapshot_shows(bench, surprise):
    bench.run(make_job("web", FENCED))
    bench.report(alloc := only_alloc(bench), "running")
    seen = as_saved = only_alloc(bench).observed
    fresh = Bench()
    (warning,) = restore(fresh, list(snapshot.chunks(bench.store))).warnings
    assert "fenced placements wait" in warning

    if surprise == "a later version":
        seen, resolved = replace(seen, version_index=seen.version_index + 50), as_saved
    else:
        fresh.must(commands.ExpireLeases({alloc.id: alloc.lease_ns}))
        resolved = replace(seen, phase=Phase.COMPLETE)
    fresh.must(NodeReport(node_info("A"), 99, {alloc.id: seen}))
    assert awaited_nodes(fresh.store) == ["A"]
    fresh.must(NodeUpdate("A", 99, {alloc.id: resolved}))
    assert awaited_nodes(fresh.store) == []


def test_batch_work_that_waits_after_a_restore_is_not_collected(bench):
    bench.run(make_job("web", FENCED))
    bench.must(commands.NewGeneration())
    bench.run(make_job("work", FENCED, Type="batch"))
    assert not bench.store.allocs_by_job["work"]
    bench.collect()
    bench.must(commands.EndQuarantine(bench.store.cluster.generation))
    bench.settle()
    assert len(bench.store.allocs_by_job["work"]) == 1


@pytest.mark.parametrize(("end", "status"), [("finished", "complete"), ("failed", "failed")])
def test_a_returned_copy_that_ends_before_its_contest_is_judged_shows_its_end(bench, end, status):
    bench.run(make_job("work", {"Disconnect": {"LostAfter": 3600 * SECOND}}, Type="batch"))
    bench.report(original := only_alloc(bench), "running")
    bench.join(node_info("B"))
    bench.silence("A")
    bench.settle()
    bench.join(node_info("A", slots=2))
    assert bench.store.allocs[original.id].reach is Reach.RECONNECTING

    bench.report(original, end)
    assert bench.store.allocs[original.id].client_status == status
    bench.settle()
    bench.check()
    assert sum(alloc.live for alloc in bench.store.allocs.values()) == (end == "failed")


def test_a_collected_job_leaves_no_work_while_its_failed_copy_awaits_collection(bench):
    bench.run(make_job("work", Type="sysbatch"))
    bench.report(only_alloc(bench), "failed")
    bench.settle()
    bench.must(commands.Collect(jobs=("work",)))
    assert not bench.store.jobs and only_alloc(bench).stop is None
    bench.check()


def test_a_snapshot_with_a_chunk_missing_is_not_restored(bench):
    saved = list(snapshot.chunks(bench.store))
    bench.run(make_job("web"))
    before = rows(bench)
    assert "rows are missing" in restore(bench, saved[:-1]).message
    assert rows(bench) == before


def test_a_lack_of_memory_stops_the_replica_and_is_no_result(bench, monkeypatch):
    def starve(transaction, command):
        raise MemoryError

    monkeypatch.setitem(apply._HANDLERS, RegisterJob, starve)
    index = bench.store.index
    with pytest.raises(MemoryError):
        bench.apply(RegisterJob(make_job("web")), "request", index)
    assert (bench.store.index, dict(bench.store.receipts)) == (index, {})


def test_tokens_of_a_cluster_that_is_past_a_double_go_on_rising(bench):
    bench.must(commands.NewGeneration())
    wide = bench.store.cluster.epoch
    bench.must(commands.NewGeneration(epoch_floor=bench.now_ns // 1000))
    assert 2**53 < wide < bench.store.cluster.epoch < 2**63


def test_the_history_is_bounded_and_nodes_cannot_push_requests_out(bench):
    bench.retention = Retention(events=3)
    bench.must(commands.RecordEvent(Event("write", "a request", "dana")))
    for number in range(5):
        bench.must(commands.RecordEvent(Event("crash", str(number), node_name="n1")))
    assert [event.text for event in bench.store.node_events.values()] == ["2", "3", "4"]
    assert [event.text for event in bench.store.requests.values()] == ["a request"]


@pytest.mark.parametrize(
    ("level", "max_parallel", "verdict", "evaluated"),
    [(2, 0, "healthy", False), (2, 0, "unhealthy", True), (2, 1, "healthy", True), (1, 0, "healthy", True)],
)
def test_a_verdict_asks_for_a_plan_unless_it_is_good_and_no_deployment_waits(
    level, max_parallel, verdict, evaluated
):
    bench = Bench(level=level)
    bench.join(node_info("A"))
    bench.run(make_job("web", {"Update": {"MaxParallel": max_parallel}}))
    evaluations = set(bench.store.evals)
    bench.report(only_alloc(bench), verdict)
    assert bool(bench.store.evals.keys() - evaluations) == evaluated
