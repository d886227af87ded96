from collections import Counter

import pytest

from fsm import commands
from fsm.records.base import SECOND
from fsm.records.job import Constraint, ReschedulePolicy
from fsm.records.node import DriverInfo
from scheduler.feasibility import constraints
from scheduler.planning.planner import MAX_CHANGES
from scheduler.preview import preview
from scheduler.reconciler import reschedule
from scheduler.steps import finish
from tests.support.workbench import Bench, make_job, node_info

NODE = node_info("n", meta={"rack": "r10", "size": "9", "tags": "a, b,c", "v": "1.4.2", "rc": "2.0.0-rc.2"})


def cluster(*infos):
    bench = Bench()
    for info in infos:
        bench.join(info)
    return bench


def where(bench, job="web"):
    return Counter(alloc.node_id for alloc in bench.store.allocs_by_job[job].values() if alloc.wanted)


def shortfall(bench):
    (blocked,) = (e for e in bench.store.open_evals_by_job["web"].values() if e.status == "blocked")
    return blocked.shortfalls["g"]


@pytest.mark.parametrize(
    ("left", "operand", "right", "holds"),
    [
        ("rack", "=", "r10", True),
        ("none", "=", "", False),
        ("none", "!=", "r10", True),
        ("size", "<", "10", True),
        ("size", ">=", "9.5", False),
        ("rack", "<", "r9", True),
        ("rack", "regexp", r"^r\d+$", True),
        ("rack", "regexp", "(", False),
        ("tags", "set_contains", "c,a", True),
        ("tags", "set_contains_all", "a,d", False),
        ("tags", "set_contains_any", "d, b", True),
        ("rack", "is_set", "", True),
        ("none", "is_not_set", "", True),
        ("v", "version", ">= 1.4, < 1.10", True),
        ("v", "version", "~> 1.2", True),
        ("v", "version", "~> 1.2.0", False),
        ("rack", "version", "> 0", False),
        ("rc", "version", ">= 1.0", False),
        ("rc", "semver", ">= 1.0.0, < 2.0.0", True),
        ("rc", "semver", "< 2.0.0-rc.10", True),
    ],
)
def test_operators(left, operand, right, holds):
    assert constraints.holds(Constraint(f"${{meta.{left}}}", right, operand), NODE) is holds


def test_jobs_are_packed_together_and_one_jobs_copies_are_kept_apart():
    bench = cluster(node_info("A"), node_info("B"), node_info("C"))
    for name in ("one", "two"):
        bench.run(make_job(name))
    bench.run(make_job("web", {"Count": 3}))
    assert where(bench, "one") == where(bench, "two")
    assert where(bench) == {"A": 1, "B": 1, "C": 1}


def test_what_does_not_fit_says_why():
    bench = cluster(
        node_info("small", slots=1),
        node_info("elsewhere", datacenter="dc2"),
        node_info("sick", drivers={"raw_exec": DriverInfo(False)}),
    )
    bench.run(make_job("web", {"Count": 3}, Datacenters=["dc1", "dc3"]))
    found = shortfall(bench)
    assert (found.missing, found.nodes_available) == (2, {"dc1": 2, "dc3": 0})
    assert (found.filtered, found.exhausted) == ({"missing drivers": 1}, {"cpu": 1})


def test_disk_is_a_dimension():
    bench = cluster(node_info("A"))
    bench.run(make_job("web", {"Count": 2, "EphemeralDisk": {"SizeMB": 60_000}}))
    assert shortfall(bench).exhausted == {"disk": 1}


def test_dynamic_ports_are_distinct_avoid_reserved_ones_and_run_out():
    bench = cluster(node_info("A", min_dynamic_port=9000, max_dynamic_port=9004, reserved_ports=(9001,)))
    bench.run(make_job("web", {"Count": 3, "Networks": [{"DynamicPorts": [{"Label": "a"}, {"Label": "b"}]}]}))
    assert sorted(p.value for alloc in bench.store.allocs.values() for p in alloc.ports) == [
        9000,
        9002,
        9003,
        9004,
    ]
    assert shortfall(bench).exhausted == {"network: dynamic port selection failed": 1}


def test_distinct_hosts_and_distinct_property():
    bench = cluster(*(node_info(f"n{i}", meta={"rack": f"r{i % 2}"}) for i in range(5)), node_info("bare"))
    hosts = {"Operand": "distinct_hosts", "RTarget": "true"}
    racks = {"Operand": "distinct_property", "LTarget": "${meta.rack}", "RTarget": "2"}
    bench.run(make_job("web", {"Count": 6, "Constraints": [hosts, racks]}))
    assert set(where(bench).values()) == {1}
    assert Counter(bench.store.nodes[n].info.meta["rack"] for n in where(bench)) == {"r0": 2, "r1": 2}


def test_a_copy_that_is_away_does_not_keep_its_own_replacement_out_of_its_rack():
    bench = cluster(node_info("A", meta={"rack": "r"}), node_info("B", meta={"rack": "r"}))
    racks = {"Operand": "distinct_property", "LTarget": "${meta.rack}"}
    bench.run(make_job("web", {"Constraints": [racks], "Disconnect": {"LostAfter": 3600 * SECOND}}))
    bench.silence("A")
    bench.settle()
    assert where(bench) == {"A": 1, "B": 1}


@pytest.mark.parametrize(
    ("targets", "expected"),
    [([], {"east": 5, "west": 5}), ([{"Value": "east", "Percent": 20}], {"east": 2, "west": 8})],
)
def test_spread(targets, expected):
    bench = cluster(*(node_info(f"n{i}", datacenter="west" if i == 0 else "east") for i in range(6)))
    spread = {"Attribute": "${node.datacenter}", "Weight": 100, "SpreadTarget": targets}
    bench.run(make_job("web", {"Count": 10, "Spreads": [spread]}))
    assert (
        Counter(bench.store.nodes[a.node_id].info.datacenter for a in bench.store.allocs.values()) == expected
    )


def test_an_affinity_finds_its_one_node_among_many():
    bench = cluster(*(node_info(f"n{i:03}") for i in range(200)))
    affinity = {"LTarget": "${node.unique.name}", "RTarget": "n150", "Operand": "=", "Weight": 50}
    bench.run(make_job("web", {"Affinities": [affinity]}))
    assert where(bench) == {"n150": 1}


def test_a_rare_node_that_does_not_suit_is_passed_over_though_it_is_the_fullest():
    bench = cluster(
        *(node_info(f"n{i:03}", meta={"kind": "odd" if i == 150 else "usual"}) for i in range(200))
    )
    for name, count, operand in (("first", 5, "="), ("web", 100, "!=")):
        constraint = {"LTarget": "${meta.kind}", "RTarget": "odd", "Operand": operand}
        bench.run(make_job(name, {"Count": count, "Constraints": [constraint]}))
    assert where(bench, "first") == {"n150": 5}
    assert sum(where(bench).values()) == 100
    assert "n150" not in where(bench)


def test_a_sticky_disk_keeps_an_update_on_its_node():
    bench = cluster(node_info("A"))
    group = {"EphemeralDisk": {"Sticky": True}}
    bench.run(make_job("web", group))
    bench.join(node_info("fuller", slots=1))
    bench.run(make_job("web", group, {"Env": {"new": "1"}}))
    assert where(bench) == {"A": 1} and len(bench.store.allocs) == 2


def test_a_large_job_is_placed_and_stopped_in_bounded_plans():
    bench = cluster(*(node_info(f"n{i}", slots=20) for i in range(40)))
    for command, wanted in (
        (commands.RegisterJob(make_job("web", {"Count": 700})), 700),
        (commands.StopJob("web"), 0),
    ):
        (eval_id,) = bench.must(command).eval_ids
        plan = bench.plan("web")
        assert plan.partial and len(plan.placements) + len(plan.stops) == MAX_CHANGES
        bench.must(commands.CommitPlan(plan))
        assert bench.store.evals[eval_id].status == "pending"
        bench.settle()
        assert where(bench).total() == wanted and bench.store.evals[eval_id].status == "complete"


@pytest.mark.parametrize("name", ["A", "B"])
def test_a_light_affinity_attracts_though_a_heavy_one_is_met_nowhere(name):
    def affinity(node, weight):
        return {"LTarget": "${node.unique.name}", "RTarget": node, "Operand": "=", "Weight": weight}

    bench = cluster(node_info("A", slots=2), node_info("B", slots=2))
    bench.run(make_job("web", {"Affinities": [affinity(name, 5), affinity("absent", 100)]}))
    assert where(bench) == {name: 1}


def test_a_preview_counts_the_changes_warns_of_node_policy_and_writes_nothing():
    bench = cluster(node_info("A", fence_ns=60 * SECOND))
    bench.run(make_job("web", {"Count": 3}))
    for alloc in list(bench.store.allocs.values()):
        bench.report(alloc, "healthy")
    index = bench.store.index
    changed = make_job("web", {"Count": 4, "Update": {"MaxParallel": 2}}, {"Env": {"new": "1"}})
    result = finish(preview(bench.store, commands.RegisterJob(changed), bench.now_ns))
    # The new slot spends half of the budget until its copy works.
    assert result.changes == {"g": {"place": 1, "destructive": 1, "ignore": 2}}
    assert "shutdown_orphaned_tasks on A stops its tasks after 1m" in result.warnings[0]
    assert bench.store.index == index and bench.store.current("web").version == 0


@pytest.mark.parametrize(
    ("function", "delays"),
    [
        ("constant", [5, 5, 5, 5, 5, 5, 5]),
        ("exponential", [5, 10, 20, 40, 50, 50, 50]),
        ("fibonacci", [5, 5, 10, 15, 25, 40, 50]),
    ],
)
def test_reschedule_delays(function, delays):
    bench = cluster(node_info("A"))
    bench.run(make_job("web"))
    (failed,) = bench.store.allocs.values()
    policy = ReschedulePolicy(delay_ns=5, max_delay_ns=50, delay_function=function)
    attempts, now, seen = (), 0, []
    for _ in delays:
        seen.append(reschedule.next_delay_ns(policy, attempts, now))
        now += seen[-1]
        attempts = reschedule.with_attempt(policy, attempts, failed, seen[-1], now)
    assert seen == delays
    assert reschedule.next_delay_ns(policy, attempts, now + 51) == 5, "a long run starts a new series"


@pytest.mark.parametrize(
    "source", ["https://a/b.tar.zst", "https://a/b.tgz//*", "https://a/b?checksum=file:https://a/c"]
)
def test_an_old_agent_is_not_given_what_it_cannot_run(source):
    bench = Bench()
    bench.join(node_info("old", level=1))
    bench.run(make_job("plain", task={"Artifacts": [{"GetterSource": "https://a/b.tgz//bin"}]}))
    bench.run(make_job("web", task={"Artifacts": [{"GetterSource": source}]}))
    assert bench.plan("web").shortfalls["g"].filtered == {"needs a newer agent": 1}
    bench.join(node_info("old"))
    bench.settle()
    assert sorted(alloc.job_id for alloc in bench.store.allocs.values()) == ["plain", "web"]


@pytest.mark.parametrize(
    "task",
    [
        {"Driver": "exec"},
        {"Driver": "docker", "Config": {"image": "a", "runtime": "runsc"}},
        {"Driver": "docker", "Config": {"image": "a", "ipc_mode": "none"}},
        {"Resources": {"Cores": 1}},
    ],
)
def test_an_old_agent_is_not_given_the_newer_drivers_and_options(task):
    bench = Bench()
    bench.join(node_info("old", level=1))
    bench.run(make_job("web", task=task))
    assert bench.plan("web").shortfalls["g"].filtered == {"needs a newer agent": 1}


def test_cores_take_their_share_of_the_node_that_is_chosen():
    bench, node = Bench(), node_info("n1", attributes={"cpu.numcores": "4"})
    bench.join(node)
    bench.run(make_job("web", {"Count": 3}, task={"Resources": {"Cores": 2, "MemoryMB": 10}}))
    assert [alloc.room.cpu for alloc in bench.store.allocs.values()] == [node.total.cpu // 2] * 2
