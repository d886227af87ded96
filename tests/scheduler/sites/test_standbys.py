from fsm import commands, failover
from scheduler.health.sites import site_problems
from tests.support.failover import TOLERANT
from tests.support.shops import Shops, till, wave
from tests.support.workbench import node_info

GROUP = {"Disconnect": TOLERANT}


def standbys(shops, site):
    allocs = shops.store.allocs_by_job.sorted("till")
    return sorted(
        (a for a in allocs if a.wanted and a.slot.standby and a.slot.site == site), key=lambda a: a.slot
    )


def test_up_to_four_siblings_get_a_standby_and_none_counts_as_a_copy():
    shops = Shops("a", nodes=6)
    shops.deploy(till(group=GROUP))
    assert [each.slot.standby for each in standbys(shops, "a")] == [1, 2, 3, 4]
    assert len({each.node_id for each in (*standbys(shops, "a"), *shops.copies())}) == 5
    assert shops.store.summary("till")["g"] == {"running": 1} and shops.deployment.status == "successful"


def test_a_site_with_no_room_runs_the_job_and_says_that_it_is_unprotected():
    shops = Shops("a")
    shops.deploy(till(group=GROUP))
    assert "till" not in shops.store.open_evals_by_job and shops.releases() == "a=1"
    assert ["is unprotected" in problem.text for problem in site_problems(shops.store, "a")] == [True]
    shops.join(node_info("a.2", site="a"))
    shops.work()
    assert failover.members_of(shops.store, shops.copies()[0].slot) == ("a.1", "a.2")


def test_copies_get_room_before_standbys_do():
    shops = Shops("a", nodes=2)
    port = {"Networks": [{"ReservedPorts": [{"Label": "http", "Value": 8080}]}]}
    shops.deploy(till(group=GROUP | port | {"Count": 2}))
    assert shops.releases() == "a=1,1" and standbys(shops, "a") == []


def test_a_standby_takes_a_version_only_with_its_sites_wave():
    shops, waves = Shops("a b", nodes=2), (wave("pilot", "a", Promote="manual"),)
    shops.deploy(till("1", *waves, group=GROUP))
    shops.deploy(till("2", *waves, group=GROUP))
    assert shops.ever_given("2") == {"a"} and [shops.release(each) for each in standbys(shops, "a")] == ["2"]
    shops.promote()
    assert [shops.release(each) for each in standbys(shops, "b")] == ["2"]


def test_the_servers_never_refill_a_silent_holder():
    shops = Shops("a", nodes=2)
    shops.deploy(till(group=GROUP))
    (holder,) = shops.copies()
    shops.silence(holder.node_id)
    shops.pass_time("100h")
    assert [(each.id, each.client_status) for each in shops.copies()] == [(holder.id, "unknown")]


def test_an_update_whose_node_is_ineligible_takes_the_place_of_its_standby():
    shops = Shops("a", nodes=2)
    shops.deploy(till(group=GROUP))
    (standby,) = standbys(shops, "a")
    shops.apply(commands.SetEligibility(shops.copies()[0].node_id, eligible=False))
    shops.deploy(till("2", group=GROUP))
    assert shops.releases() == "a=2" and shops.copies()[0].node_id == standby.node_id
