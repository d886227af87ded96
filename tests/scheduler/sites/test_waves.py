import pytest

from fsm import commands
from fsm.records.base import HOUR, SECOND
from tests.support.shops import BAD, Shops, till, wave
from tests.support.workbench import node_info

PILOT = wave("pilot", "p*")
BAKED = wave("pilot", "p*", bake="1h")
MANUAL = wave("pilot", "p*", Promote="manual")
REVERTS = {"AutoRevert": True}
# The bench's clock starts at 08:00 UTC.
NIGHT = [{"Cron": "0 2 * * *", "Duration": 3 * HOUR}]
DOWNLOADS = {"Artifacts": [{"GetterSource": "http://example.com/till"}]}


def fleet(names="p a b", *waves, nodes=1, **options):
    shops = Shops(names, nodes)
    shops.deploy(till("1", *waves, **options))
    return shops


def test_a_first_version_and_a_new_count_wait_for_no_wave_or_window():
    shops = fleet("p a", MANUAL, windows=NIGHT)
    assert (shops.releases(), shops.deployment.status) == ("a=1 p=1", "successful")
    shops.must(commands.ScaleJob("till", "g", 2))
    shops.work()
    assert (shops.releases(), shops.deployment.status) == ("a=1,1 p=1,1", "successful")


def test_a_wave_bakes_before_the_next_begins():
    shops = fleet()
    shops.deploy(till("2", BAKED))
    shops.pass_time("59m")
    assert (shops.releases(), shops.waves()) == ("a=1 b=1 p=2", "pilot=baking rest=queued")
    shops.pass_time("2m")
    assert (shops.releases(), shops.deployment.status) == ("a=2 b=2 p=2", "successful")
    shops.check_replays()


def test_a_restart_begins_the_bake_again():
    shops = fleet()
    shops.deploy(till("2", BAKED))
    shops.pass_time("50m")
    shops.report(shops.copies("p")[0], "restarted")
    shops.pass_time("1m")
    shops.pass_time("50m")
    assert shops.waves() == "pilot=baking rest=queued"


@pytest.mark.parametrize("reverts", [True, False])
def test_a_bad_version_stops_at_the_pilot(reverts):
    shops = fleet()
    others = shops.copies("a")
    shops.deploy(till(BAD, PILOT, update={"AutoRevert": reverts}))
    shops.pass_time("11m")
    shops.open("new")
    shops.work()
    assert shops.ever_given(BAD) == {"p"}
    assert shops.releases() == "a=1 b=1 new=1" + " p=1" * reverts
    assert shops.copies("a")[0].id == others[0].id
    assert shops.deployment.status == ("successful" if reverts else "failed")


def test_a_copy_that_fails_while_it_bakes_fails_the_deployment():
    shops = fleet()
    shops.deploy(till("2", BAKED, update=REVERTS))
    shops.report(shops.copies("p")[0], "failed")
    shops.work()
    assert (shops.releases(), shops.store.current("till").version) == ("a=1 b=1 p=1", 2)


def test_counts_go_in_waves_with_the_rest_of_a_version():
    shops = fleet()
    shops.deploy(till("2", BAKED, group={"Count": 2}))
    assert shops.releases() == "a=1 b=1 p=2,2"


@pytest.mark.parametrize(("site", "releases"), [("typo", "a=1 b=1 p=1"), ("a", "a=1")])
def test_a_site_gives_a_job_up_only_for_a_version_that_has_proved_itself(site, releases):
    shops = fleet()
    shops.deploy(till(group={"Constraints": [{"LTarget": "${node.site}", "RTarget": site}]}))
    assert shops.releases() == releases


def test_with_no_waves_the_fleet_still_has_one_budget():
    shops = fleet("a b c d e f g h")
    shops.deploy(till(BAD))
    assert shops.ever_given(BAD) == {"a"}
    shops.slow, trying = set("abcdefgh"), []
    shops.deploy(till("3"))
    while shops.deployment.active:
        trying.append([alloc for alloc in shops.copies() if not alloc.healthy])
        for alloc in trying[-1]:
            shops.report(alloc, "healthy")
        shops.work()
    assert list(map(len, trying)) == [1, 2, 5]


def test_max_parallel_holds_inside_a_site():
    shops = fleet("p", group={"Count": 3})
    shops.slow.add("p")
    shops.deploy(till("2", PILOT, group={"Count": 3}))
    assert shops.releases() == "p=1,1,2"


def test_a_site_with_no_room_for_the_version_keeps_no_other_from_its_turn():
    shops = Shops("b c")
    shops.open("a", slots=1)
    shops.deploy(till())
    shops.deploy(till("2", task={"Resources": {"CPU": 200}}))
    assert (shops.releases(), shops.deployment.status) == ("a=1 b=2 c=2", "successful")


def test_a_manual_wave_waits_for_a_person():
    shops = fleet()
    shops.slow.add("p")
    shops.deploy(till("2", MANUAL))
    assert shops.promote().message == 'wave "pilot" is still running'
    shops.slow.clear()
    shops.work()
    shops.pass_time("24h")
    assert shops.waves() == "pilot=awaits-promotion rest=queued"
    assert shops.deployment.description.endswith("requires manual promotion")
    assert shops.promote("rest").refusal
    shops.promote()
    assert (shops.releases(), shops.deployment.status) == ("a=2 b=2 p=2", "successful")


def test_a_share_is_of_all_sites_has_one_in_reach_and_spares_those_that_are_named():
    shops = fleet(" ".join(f"s{number}" for number in range(20)))
    waves = wave("tenth", Percent=10, Promote="manual"), wave("others"), wave("flagships", "s1*")
    shops.deploy(till("2", *waves))
    first = shops.ever_given("2")
    assert len(first) == 2 and not any(site.startswith("s1") for site in first)
    for site in sorted(first):
        shops.go_dark(site)
    shops.deploy(till("3", *waves))
    assert len(shops.ever_given("3")) == 1


@pytest.mark.parametrize("pilot", ["p", "misspelt"])
def test_a_pilot_that_can_prove_nothing_holds_until_a_person_names_it(pilot):
    shops = fleet()
    shops.go_dark("p")
    shops.deploy(till("2", wave("pilot", pilot)))
    shops.pass_time("24h")
    assert shops.promote().refusal
    assert (shops.waves(), shops.ever_given("2")) == ("pilot=held rest=queued", set())
    shops.promote("pilot")
    assert shops.deployment.description.endswith("pending on 1 dark site")


@pytest.mark.parametrize("was_healthy", [False, True])
def test_a_site_that_falls_silent_on_the_version_holds_its_wave(was_healthy):
    shops = fleet("p1 p2 a")
    shops.slow = set() if was_healthy else {"p2"}
    shops.deploy(till("2", BAKED))
    shops.go_dark("p2")
    shops.pass_time("24h")
    assert shops.waves() == "pilot=held rest=queued"
    assert shops.deployment.waves[0].named["silent"] == ("p2",)
    shops.must(commands.SetEligibility("p2.1", False))
    shops.pass_time("2h")
    assert shops.releases() == "a=2 p1=2 p2=2"


def test_a_site_that_was_cut_just_before_its_update_holds_nobody_back():
    shops = fleet("p1 p2 a")
    shops.cut_unnoticed("p2")
    shops.deploy(till("2", PILOT))
    assert shops.waves() == "pilot=running rest=queued"
    shops.go_dark("p2")
    shops.work()
    assert shops.deployment.description.endswith("pending on 1 dark site")
    shops.come_back("p2")
    assert shops.releases() == "a=2 p1=2 p2=2"


def test_a_version_after_which_no_site_is_ever_heard_does_not_go_through_the_fleet():
    shops = fleet(names := "a b c d e f")
    shops.cut_unnoticed(*names.split())
    shops.deploy(till("2"))
    while unnoticed := shops.ever_given("2") & set(shops.cut_ns):
        shops.go_dark(min(unnoticed))
    assert len(shops.ever_given("2")) == 3


def test_a_site_that_was_dark_takes_the_newest_version_that_its_wave_has_passed():
    shops = fleet("p1 p2 a b")
    shops.go_dark("p2")
    shops.go_dark("b")
    shops.deploy(till("2", PILOT))
    assert shops.deployment.status == "successful"
    waves = PILOT, wave("next", "a", Promote="manual")
    shops.deploy(till("3", *waves))
    shops.deploy(till(BAD, *waves))
    shops.pass_time("11m")
    shops.come_back("p2")
    shops.come_back("b")
    assert (shops.releases(), shops.ever_given(BAD)) == ("a=3 b=2 p2=3", {"p1"})


@pytest.mark.parametrize("reverts", [True, False])
def test_a_failed_version_is_withdrawn_from_a_site_that_never_got_it(reverts):
    shops = fleet("p1 p2")
    [old] = shops.copies("p2")
    shops.cut.add("p2.1")
    shops.deploy(till(BAD, PILOT, update={"AutoRevert": reverts}))
    shops.go_dark("p2")
    shops.pass_time("11m")
    assert [alloc.id for alloc in shops.copies("p2")] == [old.id]
    shops.come_back("p2")
    assert [(alloc.id, alloc.live) for alloc in shops.copies("p2")] == [(old.id, True)]


def test_a_new_site_takes_what_its_wave_has():
    shops = fleet("p a")
    shops.deploy(till("2", BAKED))
    shops.open("p2")
    shops.open("b")
    shops.work()
    assert shops.releases() == "a=1 b=1 p=2 p2=2"


def test_a_paused_deployment_reaches_no_further_site():
    shops = fleet()
    shops.deploy(till("2", BAKED))
    shops.must(commands.PauseDeployment(shops.deployment.id, True))
    shops.pass_time("2h")
    assert shops.releases() == "a=1 b=1 p=2"
    shops.must(commands.PauseDeployment(shops.deployment.id, False))
    shops.work()
    assert shops.releases() == "a=2 b=2 p=2"


def test_each_site_is_updated_in_its_own_night_and_downloads_by_day():
    shops = fleet("east west", task=DOWNLOADS)
    shops.must(commands.ChangeSite("east", time_zone="Asia/Tokyo"))
    shops.deploy(till("2", windows=NIGHT, task=DOWNLOADS))
    prepared = sorted(alloc.id for alloc in shops.store.allocs.values() if alloc.observed.prepared)
    shops.pass_time("8h")
    assert (shops.releases(), len(prepared)) == ("east=1 west=1", 2)
    shops.pass_time("2h")
    assert shops.releases() == "east=2 west=1"
    shops.pass_time("9h")
    assert (shops.releases(), shops.deployment.status) == ("east=2 west=2", "successful")
    assert sorted(alloc.id for alloc in shops.copies()) == prepared


def test_a_window_that_closes_halfway_stops_the_site_there():
    shops = fleet("a", group={"Count": 2})
    shops.slow.add("a")
    shops.deploy(till("2", windows=[{"Cron": "0 8 * * *", "Duration": 60 * SECOND}], group={"Count": 2}))
    shops.pass_time("2m")
    shops.slow.clear()
    shops.pass_time("12h")
    assert (shops.releases(), shops.deployment.status) == ("a=1,2", "running")


def test_a_copy_lost_outside_the_window_comes_back_as_it_was():
    shops = fleet("a", nodes=2)
    shops.deploy(till("2", windows=NIGHT))
    shops.silence("a.1")
    shops.work()
    assert (shops.releases(), shops.copies()[0].node_id) == ("a=1", "a.2")


def test_a_change_that_stops_nothing_needs_no_window():
    shops = fleet("a", windows=NIGHT)
    shops.deploy(till("1", windows=NIGHT, group={"ShutdownDelay": SECOND}))
    assert (shops.deployment.status, shops.copies()[0].job_version) == ("successful", 1)


def test_a_revert_waits_for_the_window_only_where_the_site_works():
    shops = fleet("p1 p2 a", BAKED, windows=NIGHT)
    shops.deploy(till("2", BAKED, windows=NIGHT, update=REVERTS))
    shops.now_ns += 20 * HOUR + 50 * 60 * SECOND
    shops.work()
    shops.pass_time("30m")
    assert shops.releases() == "a=1 p1=2 p2=2"
    shops.report(shops.copies("p1")[0], "failed")
    shops.work()
    assert shops.releases() == "a=1 p1=1 p2=2"
    shops.pass_time("22h")
    assert (shops.releases(), shops.deployment.status) == ("a=1 p1=1 p2=1", "successful")


def test_a_revert_mends_a_site_at_once_whose_broken_group_it_lacks():
    shops = Shops("a", 1)
    shops.deploy(till("1", windows=NIGHT))
    shops.deploy(till("2", group={"Name": "renamed"}))
    shops.report(shops.copies("a")[0], "restarting")
    shops.must(commands.RevertJob("till", 0))
    shops.settle()
    assert shops.releases() == "a=1"


def test_a_revert_past_a_stable_version_mends_broken_sites_at_once():
    shops = fleet("p a b", BAKED)
    shops.deploy(till("2"))
    shops.report(shops.copies("b")[0], "failed")
    shops.must(commands.RevertJob("till", 0))
    shops.join(node_info("new.1", site="new"))
    shops.work()
    assert shops.releases() == "a=2 b=1 new=1 p=1"


def test_sites_that_could_not_use_a_window_do_not_wait_for_one():
    shops = Shops("a dark")
    shops.open("full", slots=1)
    shops.deploy(till())
    shops.must(commands.ChangeSite("full", time_zone="Asia/Tokyo"))
    shops.go_dark("dark")
    shops.deploy(till("2", windows=NIGHT, task={"Resources": {"CPU": 200}}))
    shops.pass_time("19h")
    assert shops.deployment.description.endswith("pending on 1 dark site and 1 blocked site")
    assert not any(evaluation.wait_until_ns for evaluation in shops.store.open_evals_by_job["till"].values())
