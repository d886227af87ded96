"""What restarts a copy is decided from job versions, never from a digest that an earlier release stored."""

from msgspec.structs import replace

from fsm.records.job import Affinity, Group, Job, Resources, Task
from scheduler import job_state
from scheduler.work import work_label, work_of
from tests.support.workbench import Bench, make_job, node_info

PREFER = [{"LTarget": "${meta.rack}", "RTarget": "a", "Operand": "=", "Weight": 50}]


def started(job):
    bench = Bench()
    bench.join(node_info("n1"))
    bench.run(job)
    (alloc,) = bench.store.allocs.values()
    return bench, alloc


def test_a_release_that_defines_work_anew_restarts_nothing(monkeypatch):
    bench, alloc = started(make_job("web"))
    bench.report(alloc, "healthy")
    monkeypatch.setattr(job_state, "work_of", lambda job, group: "new " + work_of(job, group))
    bench.run(make_job("web", Priority=60))
    assert [(each.id, each.job_version, each.wanted) for each in bench.store.allocs.values()] == [
        (alloc.id, 1, True)
    ]


def test_editing_an_affinity_restarts_nothing():
    bench, alloc = started(make_job("web"))
    bench.report(alloc, "healthy")
    bench.run(make_job("web", task={"Affinities": PREFER}, Affinities=PREFER))
    assert [(each.id, each.job_version) for each in bench.store.allocs.values()] == [(alloc.id, 1)]


def test_editing_an_affinity_does_not_repeat_finished_work():
    bench, alloc = started(make_job("once", Type="batch"))
    bench.report(alloc, "finished")
    bench.run(make_job("once", Type="batch", Affinities=PREFER))
    assert list(bench.store.allocs) == [alloc.id]


def test_spelling_out_a_default_is_the_same_work():
    group = Group("g", (Task("t", "raw_exec"),))
    spelt = replace(group, tasks=(Task("t", "raw_exec", resources=Resources(memory_mb=int("300"))),))
    assert work_of(Job("a", "a", (group,)), group) == work_of(Job("a", "a", (spelt,)), spelt)


def test_the_stored_label_is_the_first_release_s():
    group = Group("g", (Task("t", "raw_exec", config={"command": "x"}),), affinities=(Affinity("a", "b"),))
    assert work_label(Job("a", "a", (group,)), group) == "05b8b2a29565fd6c"
