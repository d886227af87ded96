"""The UI in real Chromium, while links are cut and servers die."""

import re

import pytest
from playwright.sync_api import expect

from chaos.live.cluster import LiveCluster
from chaos.live.fixtures import require_toxiproxy
from rpc.api_client import segment
from tests.rpc.api.jobs import QUICK, source, wait_deployed
from tests.rpc.ui.helpers import assert_inert_and_fits_a_phone, card, confirm, press

JOB = "<img/src=x/onerror=alert(1)>?a=%2F&#'"
NODE = "<script>alert(2)</script>" + "W" * 60
OUTPUT = "<b>bold</b>"
KEEP_ORIGINAL = 'disconnect {\n lost_after = "1h"\n reconcile = "keep_original"\n}\n'
FENCED = 'disconnect {\n stop_on_client_after = "30m"\n}\n'


@pytest.fixture(scope="module")
def cluster():
    """The first node has two jobs and no site. The other two are a shop with a till."""
    require_toxiproxy()
    with LiveCluster(servers=3, nodes=0, proxied=True) as cluster:
        cluster.add_node(config=f'name = "{NODE}"', wait=False)
        cluster.run_job(source("writer", group=QUICK + FENCED))
        cluster.run_job(source(JOB, script=f"echo '{OUTPUT}'; exec sleep 3600", group=QUICK + KEEP_ORIGINAL))
        for job in ("writer", JOB):
            wait_deployed(cluster.api, job)
        for _ in range(2):
            cluster.add_node(site="shop", wait=False)
        cluster.run_job(
            source("till", group=QUICK + 'count_per = "site"\ndisconnect {\n failover = "site"\n}')
        )
        wait_deployed(cluster.api, "till")
        yield cluster


def test_a_partition_and_its_heal_with_hostile_names(page, cluster):
    server, node = cluster.servers[0], cluster.nodes[0]
    page.goto(server.url)
    expect(page.locator("h1")).to_have_text("All is well")

    page.get_by_role("link", name=NODE).click()
    press(page, "Drain")
    expect(page.get_by_role("dialog")).to_contain_text("writer.g[0] moves to another node")
    page.go_back()

    cluster.links.cut(node.name)
    rows = card(page, "Cut off").get_by_role("listitem")
    expect(rows.filter(has_text=JOB)).to_contain_text(re.compile(r"lost in 59m.*on node\d running"))
    expect(rows.filter(has_text="writer")).to_contain_text(re.compile(r"Fenced in 2\dm.*No replacement"))
    expect(page.locator("h1")).to_have_text("1 of 3 nodes cut off · 1 job not healthy")
    expect(card(page, "Jobs").get_by_role("row", name="writer")).to_contain_text(
        "0 of 1 running, 1 out of reach"
    )
    assert_inert_and_fits_a_phone(page)

    page.goto(node.url)
    expect(page.locator("h1")).to_have_text(NODE)
    expect(page.get_by_role("row", name="writer")).to_contain_text(re.compile(r"running.*Fenced in 2\dm"))
    page.get_by_role("row").filter(has_text=JOB).get_by_role("link").click()
    expect(card(page, "Log")).to_contain_text(OUTPUT)
    assert_inert_and_fits_a_phone(page)

    page.goto(f"{server.url}/ui/#/job/{segment(JOB)}")
    original, replacement = (page.locator("a.lane").nth(number) for number in range(2))
    expect(card(page, "Why").locator(".waits")).to_contain_text("is waited for")
    # The servers' sentences are shown in the reader's time zone, like the column beside them.
    expect(card(page, "Why")).not_to_contain_text("UTC")
    original.focus()
    cluster.links.heal()
    expect(original.get_by_role("img", name="Kept: it won")).to_be_visible()
    expect(replacement).to_contain_text(re.compile("replacement.*stopped$"))
    expect(card(page, "Why").locator(".waits")).to_have_count(0)
    assert_inert_and_fits_a_phone(page)
    # The focus has outlived all those updates.
    page.keyboard.press("Enter")
    expect(card(page, "Events")).to_contain_text("Reconnected")


def test_a_dark_site_from_the_servers_and_on_the_spot(page, cluster):
    page.goto(f"{cluster.servers[0].url}/ui/#/site/shop")
    expect(card(page, "Failover")).to_contain_text("yes")
    expect(card(page, "Nodes")).to_contain_text("round trip")
    [till] = cluster.allocs("till", ClientStatus="running")
    for node in cluster.nodes[1:]:
        cluster.links.cut(node.name, [server.name for server in cluster.servers])
    page.keyboard.type("gs")
    page.get_by_role("button", name="1 dark").click()
    expect(page).to_have_url(re.compile(r"#/sites\?state=dark$"))
    page.get_by_role("row", name="dark since").get_by_role("link", name="shop").click()
    expect(card(page, "What happened")).to_contain_text("Silent since")
    assert_inert_and_fits_a_phone(page)

    page.goto(cluster[till["NodeName"]].url)
    expect(page.locator(".verdict")).to_contain_text("shop is working without the servers")
    expect(card(page, "On its siblings")).to_contain_text("standby")
    assert_inert_and_fits_a_phone(page)
    own = card(page, "On this node").get_by_role("row", name="till")
    for verb, state in (("Drain", "stopped"), ("Cancel drain", "running|standby")):
        confirm(page, verb)
        page.get_by_role("button", name="Close").click()
        expect(own).to_contain_text(re.compile(state))
    expect(page.locator(".verdict")).to_contain_text("shop is working without the servers")
    cluster.links.heal()


def test_a_change_of_leader_and_then_none(page, cluster):
    leader = cluster.leader()
    mine, other = (server for server in cluster.servers if server is not leader)
    page.goto(mine.url)
    expect(card(page, "Servers")).to_contain_text(f"{leader.name}leader")
    leader.kill()
    expect(card(page, "Servers")).to_contain_text(re.compile(f"({mine.name}|{other.name})leader"))
    expect(page.locator("h1")).to_contain_text("1 of 3 servers cut off")

    other.kill()
    expect(page.get_by_role("status")).to_contain_text("cannot reach a leader")
    expect(page.locator("h1")).to_contain_text("No leader in reach")
    card(page, "Jobs").get_by_role("link", name="writer").click()
    expect(card(page, "Timeline")).to_contain_text(NODE)

    mine.kill()
    expect(page.get_by_role("status")).to_contain_text("lost its link")
    expect(page.locator("main.stale h1")).to_have_text("writer")
    for server in cluster.servers:
        server.start()
    expect(page.get_by_role("status")).to_have_text("")
