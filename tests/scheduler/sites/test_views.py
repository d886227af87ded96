"""What `job plan`, `job explain` and `deployment status` say of sites."""

import orjson

from fsm import commands
from fsm.records.base import HOUR
from moorage.cli.render import deployment_details
from rpc.views.deployments import deployment_view
from scheduler.explain import explain_job
from scheduler.preview import preview
from scheduler.steps import finish
from tests.support.shops import Shops, till, wave

PILOT = wave("pilot", "p*", bake="1h")
NIGHT = [{"Cron": "0 2 * * *", "Duration": 3 * HOUR}]


def plan(shops, job):
    return finish(preview(shops.store, commands.RegisterJob(job), shops.now_ns))


def why(shops, site):
    return " ".join(finish(explain_job(shops.store, "till", shops.now_ns, site)).summary)


def test_a_plan_lists_the_sites_that_it_would_reach_by_wave():
    shops = Shops("p a b")
    assert [each.sites for each in plan(shops, till("1", PILOT)).waves] == [["a", "b", "p"]]
    shops.deploy(till("1", PILOT))
    shops.go_dark("b")
    planned = plan(shops, till("2", PILOT))
    assert [(each.wave.name, each.sites, each.dark) for each in planned.waves] == [
        ("pilot", ["p"], []),
        ("rest", ["a", "b"], ["b"]),
    ]
    assert planned.changes["g"]["destructive"] == 2
    assert not any(each.sites for each in plan(shops, till("1", PILOT)).waves)


def test_a_plan_warns_of_what_will_never_happen():
    assert "no node has a `client { site }`" in plan(Shops(""), till()).warnings[0]
    job = till(
        "1", wave("x", "typo*"), wave("y", "a", "z"), windows=[{"Cron": "0 2 * * * 2020", "Duration": HOUR}]
    )
    window, empty, stranger = plan(Shops("a"), job).warnings
    assert "never opens again" in window and 'wave "x" matches none' in empty and stranger.endswith(": z")


def test_explain_says_why_a_site_is_behind():
    shops = Shops("p1 p2 p3 a")
    shops.deploy(till())
    shops.must(commands.ChangeSite("p1", time_zone="America/Los_Angeles"))
    shops.go_dark("p3")
    shops.now_ns += 2 * HOUR
    shops.deploy(till("2", PILOT, windows=NIGHT))
    assert why(shops, "p1") == "Site p1 has job version 1. That is the current one."
    assert "update window, which next opens at 2027-01-16 02:00:00 UTC" in why(shops, "p2")
    (wait,) = finish(explain_job(shops.store, "till", shops.now_ns, "p2")).waits
    assert shops.now_ns + 15 * HOUR < wait.until_ns < shops.now_ns + 16 * HOUR
    assert "It is dark" in why(shops, "p3")
    assert why(shops, "a") == (
        "Site a has job version 0. The current one is 1. "
        'Job version 1 has yet to reach its wave, "rest". '
        'The deployment is at wave "pilot" (outside the update window: p2).'
    )


def test_a_fleets_deployment_fits_one_screen(capsys):
    shops = Shops("p " + " ".join(f"s{number:02}" for number in range(40)))
    shops.deploy(till())
    for number in range(8):
        shops.go_dark(f"s{number:02}")
    shops.deploy(till("2", PILOT))
    deployment_details(orjson.loads(orjson.dumps(deployment_view(shops.deployment))), verbose=False)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert len(lines) < 20
    assert lines[-5:-2] == ["pilot baking 1 1 0 0 0 0", "rest queued 40 0 0 32 8 0", ""]
    assert lines[-1] == "Dark: s00, s01, s02, s03, s04 and 3 more"
