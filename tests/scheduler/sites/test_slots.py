import pytest

from fsm import commands
from fsm.records.base import HOUR
from scheduler.sites import planner
from tests.support.shops import Shops, till
from tests.support.workbench import DEFAULT_WINDOW_NS, make_job, node_info


def nodes(shops, site=None):
    return sorted(alloc.node_id for alloc in shops.copies(site))


def test_each_site_gets_its_count_and_a_node_with_no_site_gets_nothing():
    shops = Shops("a b", nodes=2)
    shops.join(node_info("alone"))
    shops.deploy(till(group={"Count": 2}))
    assert nodes(shops) == ["a.1", "a.2", "b.1", "b.2"]
    assert (shops.deployment.status, shops.deployment.groups["g"].healthy) == ("successful", 4)
    shops.open("c")
    shops.work()
    assert nodes(shops, "c") == ["c.1", "c.1"]
    shops.check_replays()


def test_a_full_site_waits_for_room_of_its_own():
    shops = Shops("a")
    shops.open("b", slots=0)
    shops.deploy(till())
    assert nodes(shops) == ["a.1"]
    assert shops.store.summary("till")["g"]["queued"] == 1
    assert shops.deployment.description.endswith("pending on 1 blocked site")
    shops.join(node_info("b.2", site="b"))
    shops.work()
    assert nodes(shops) == ["a.1", "b.2"]
    assert shops.deployment.description == "Deployment completed successfully"


def test_a_site_gives_up_its_slots_with_its_last_node():
    shops = Shops("a b")
    shops.deploy(till())
    shops.must(commands.PurgeNode("b.1"))
    shops.work()
    assert [key.site for key in shops.store.slots] == ["a"]


@pytest.mark.parametrize("disconnect", [{}, {"LostAfter": HOUR}, {"LostAfter": HOUR, "Replace": False}])
def test_a_dark_site_keeps_its_copy_and_its_nodes_for_ever(disconnect):
    shops = Shops("a b", nodes=2)
    shops.deploy(till(group={"Disconnect": disconnect}))
    before = [alloc.id for alloc in shops.copies()]
    shops.go_dark("a")
    shops.pass_time("9000h")
    shops.collect()
    assert [alloc.client_status for alloc in shops.copies("a")] == ["unknown"]
    # The node with no copy is the first to return.
    for node_id in ("a.2", "a.1"):
        shops.join(shops.store.nodes[node_id].info)
        shops.work()
    assert sorted(shops.store.allocs) == before
    assert all(alloc.live for alloc in shops.copies())


def test_a_node_that_does_not_return_with_its_site_is_replaced():
    shops = Shops("a", nodes=2)
    shops.deploy(till())
    shops.go_dark("a")
    shops.join(shops.store.nodes["a.2"].info)
    shops.must(commands.EndDarkHold(("a.1",), DEFAULT_WINDOW_NS))
    shops.work()
    assert nodes(shops) == ["a.2"]


def test_a_window_that_was_open_when_the_site_went_dark_does_not_close():
    shops = Shops("a", nodes=2)
    shops.deploy(till(group={"Disconnect": {"LostAfter": HOUR, "Replace": False}}))
    shops.silence("a.1")
    shops.silence("a.2", with_site=True)
    shops.pass_time("2h")
    assert [alloc.client_status for alloc in shops.copies()] == ["unknown"]


def test_a_node_that_changes_its_site_leaves_its_copy_behind():
    shops = Shops("a", nodes=2)
    shops.deploy(till())
    shops.join(node_info("a.1", site="b"))
    shops.work()
    assert (nodes(shops, "a"), nodes(shops, "b")) == (["a.2"], ["a.1"])


def test_constraints_read_the_sites_meta():
    shops = Shops("a b")
    bakery = {"Constraints": [{"LTarget": "${site.meta.bakery}", "RTarget": "yes"}]}
    shops.deploy(till(group=bakery))
    shops.deploy(make_job("oven", bakery, {"Env": {"RELEASE": "1"}}))
    assert (shops.store.allocs, shops.store.job_status("till")) == ({}, "pending")
    shops.must(commands.ChangeSite("b", {"bakery": "yes"}))
    shops.work()
    assert [alloc.node_id for alloc in shops.store.allocs.values()] == ["b.1", "b.1"]
    shops.must(commands.ChangeSite("b", {"bakery": None}))
    shops.work()
    assert not shops.copies()


def test_batch_work_is_done_once_in_each_site():
    shops = Shops("a b", nodes=2)
    shops.go_dark("b")
    shops.run(till(Type="batch"))
    shops.report(shops.copies("a")[0], "finished")
    shops.come_back("b")
    assert sorted(alloc.slot.site for alloc in shops.store.allocs.values()) == ["a", "b"]


def test_a_drain_moves_a_copy_within_its_site():
    shops = Shops("a b", nodes=2)
    shops.deploy(till())
    shops.must(commands.DrainNode("a.1", commands.DrainSpec(HOUR)))
    shops.work()
    assert nodes(shops) == ["a.2", "b.1"]


def test_a_job_may_mix_per_site_groups_with_others_and_is_stopped_whole():
    shops = Shops("a b")
    task = {"Name": "t", "Driver": "raw_exec", "Config": {"command": "x"}, "Env": {"RELEASE": "1"}}
    groups = [{"Name": "g", "CountPer": "site", "Tasks": [task]}, {"Name": "hub", "Tasks": [task]}]
    shops.deploy(make_job("till", TaskGroups=groups))
    assert (shops.releases(), shops.deployment.status) == ("=1 a=1 b=1", "successful")
    shops.must(commands.StopJob("till", purge=True))
    shops.work()
    assert not shops.copies() and not shops.store.slots


def test_a_large_fleet_is_placed_in_bounded_plans_and_then_only_a_changed_site_is_read(monkeypatch):
    monkeypatch.setattr(planner, "MAX_CHANGES", 8)
    shops = Shops(" ".join(f"s{number}" for number in range(30)), nodes=2)
    shops.must(commands.RegisterJob(till()))
    assert len(shops.plan("till").placements) == 8
    shops.work()
    assert len(shops.copies()) == 30
    read, gather_site = set(), planner.gather_site
    monkeypatch.setattr(planner, "gather_site", lambda *given: read.add(given[2]) or gather_site(*given))
    shops.silence("s7.1")
    shops.settle()
    assert (read, nodes(shops, "s7")) == ({"s7"}, ["s7.1", "s7.2"])


def test_a_node_that_needs_a_sibling_for_its_link_is_not_collected():
    shops = Shops("a", nodes=2)
    shops.join(node_info("a.3", site="a", relayed_by="a.1"))
    for node_id in ("a.2", "a.3"):
        shops.silence(node_id)
    shops.pass_time("48h")
    shops.collect()
    assert sorted(shops.store.nodes) == ["a.1", "a.3"]


def test_batch_work_is_not_collected_before_a_dark_site_has_had_it():
    shops = Shops("a b")
    shops.go_dark("b")
    shops.run(till(Type="batch"))
    shops.report(shops.copies("a")[0], "finished")
    shops.collect()
    shops.come_back("b")
    shops.report(shops.copies("b")[0], "finished")
    shops.settle()
    shops.collect()
    assert not shops.store.jobs


def test_a_dark_site_costs_no_other_its_periods_and_makes_up_only_the_last():
    shops = Shops("a busy dark")
    shops.run(till(Type="batch", Periodic={"Specs": ["@hourly"], "ProhibitOverlap": True}))
    shops.go_dark("dark")
    for _ in range(3):
        shops.now_ns += HOUR
        shops.must(commands.LaunchPeriodic("till", shops.store.current("till").index, shops.now_ns))
        shops.settle()
        (run,) = (alloc for alloc in shops.store.allocs_by_node["a.1"].values() if alloc.wanted)
        shops.report(run, "finished")
    shops.come_back("dark")
    assert sorted(alloc.slot.site for alloc in shops.store.allocs.values()) == ["a", "a", "a", "busy", "dark"]
