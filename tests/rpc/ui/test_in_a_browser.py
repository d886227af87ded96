"""The UI in real Chromium, against real agents."""

import re

import orjson
import pytest
from playwright.sync_api import expect

from chaos.live.cluster import LiveCluster
from chaos.live.fixtures import require_toxiproxy
from chaos.live.waiting import until
from rpc.api_client import segment
from tests.moorage.helpers import job_text
from tests.rpc.api.jobs import PATIENT, QUICK, deploy, source, wait_deployed
from tests.rpc.auth.helpers import client, holder_of, make_token, namespace

JOB = "<img/src=x/onerror=alert(1)>?a=%2F&#'"
NODE = "<script>alert(2)</script>" + "W" * 60
OUTPUT = "<b>bold</b>"
KEEP_ORIGINAL = 'disconnect {\n lost_after = "1h"\n reconcile = "keep_original"\n}\n'
FENCED = 'disconnect {\n stop_on_client_after = "30m"\n}\n'
CANARY = QUICK.replace("max_parallel = 4", "canary = 1")


@pytest.fixture(scope="module")
def cluster():
    with LiveCluster(servers=1, nodes=1, secure=True, server_config=PATIENT) as cluster:
        yield cluster


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def confirm(page, verb, value=None):
    page.get_by_role("main").get_by_role("button", name=verb, exact=True).click()
    if value is not None:
        page.locator("dialog input").fill(value)
    page.get_by_role("dialog").get_by_role("button", name=verb).click()


def use_token(page, secret):
    page.get_by_role("button", name=re.compile("token", re.IGNORECASE)).click()
    page.get_by_label("Secret ID").fill(secret)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)


def assert_inert_and_fits_a_phone(page):
    assert page.locator("main :is(img, script, pre b)").count() == 0
    before = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 700})
    beyond = "[...document.querySelectorAll('body *')].filter(e => e.getBoundingClientRect().right > 361)"
    assert page.evaluate(f"{beyond}.map(e => e.outerHTML)") == []
    page.set_viewport_size(before)


def test_a_partition_and_its_heal_with_hostile_names(page):
    require_toxiproxy()
    with LiveCluster(servers=1, nodes=0, proxied=True) as cluster:
        server, node = cluster.servers[0], cluster.add_node(config=f'name = "{NODE}"', wait=False)
        script = f"while true; do echo '{OUTPUT}'; sleep 0.2; done"
        deploy(cluster, "writer", group=QUICK + FENCED)
        deploy(cluster, JOB, script=script, group=QUICK + KEEP_ORIGINAL)
        cluster.add_node()
        page.goto(server.url)
        expect(page.locator("h1")).to_have_text("Every node is in touch")
        expect(card(page, "Servers")).to_contain_text("server1leader")

        cluster.links.cut(node.name)
        expect(page.locator("h1")).to_have_text("1 of 2 nodes cut off")
        rows = card(page, "Cut off").get_by_role("listitem")
        expect(rows.filter(has_text=JOB)).to_contain_text(re.compile(r"lost in 59m.*on node2 running"))
        expect(rows.filter(has_text="writer")).to_contain_text(re.compile(r"Fenced in 2\dm.*No replacement"))
        expect(card(page, "Cut off").locator("h3")).to_have_text(NODE)
        expect(card(page, "Jobs").get_by_role("row", name="writer")).to_contain_text("1 unknown")
        expect(card(page, "Cut off")).to_contain_text("2 allocations, 1 replaced")
        assert_inert_and_fits_a_phone(page)

        card(page, "Jobs").get_by_role("link", name="writer").click()
        confirm(page, "Stop job")
        expect(page.get_by_role("dialog")).to_contain_text(f"pending on node {NODE}")

        see_the_nodes_own_view(page, node)
        see_the_original_return(page, cluster)

        server.kill()
        expect(page.get_by_role("status")).to_contain_text("lost its link")
        expect(page.locator("main.stale h1")).to_contain_text(JOB)
        server.start()
        expect(page.get_by_role("status")).to_have_text("")


def test_the_headline_counts_a_cut_off_server_and_a_system_job_awaits_no_replacement(page):
    require_toxiproxy()
    with LiveCluster(servers=3, nodes=1, proxied=True) as cluster:
        cluster.run_job(job_text("logs", kind="system", group='disconnect {\n lost_after = "1h"\n}'))
        cluster.wait_running("logs")
        leader = cluster.leader()
        follower = next(server for server in cluster.servers if server is not leader)
        page.goto(leader.url)
        cluster.links.cut(follower.name)
        expect(page.locator("h1")).to_have_text("1 of 3 servers cut off")
        until("a word in its log", lambda: "no leader is in reach" in follower.log())

        cluster.links.cut("node1")
        expect(page.locator("h1")).to_have_text("1 of 1 node and 1 of 3 servers cut off")
        expect(card(page, "Cut off")).to_contain_text("each node has its own copy")
        card(page, "Jobs").get_by_role("link", name="logs").click()
        expect(card(page, "Groups")).to_contain_text("Runs on, and is waited for 1h")


def see_the_nodes_own_view(page, node):
    page.goto(node.url)
    expect(page.get_by_role("status")).to_contain_text("This node is cut off")
    expect(page.locator("h1")).to_have_text(NODE)
    expect(page.get_by_role("row", name="writer")).to_contain_text(re.compile(r"running.*Fenced in 2\dm"))
    assert_inert_and_fits_a_phone(page)
    page.get_by_role("row").filter(has_text=JOB).get_by_role("link").click()
    expect(card(page, "Log")).to_contain_text(OUTPUT)


def see_the_original_return(page, cluster):
    page.goto(f"{cluster.servers[0].url}/ui/#/job/{segment(JOB)}")
    original, replacement = (page.locator("a.lane").nth(number) for number in range(2))
    expect(original).to_contain_text(re.compile("original.*unknown"))
    expect(replacement).to_contain_text(re.compile("node2.*replacement.*running$"))
    original.focus()

    cluster.links.heal()
    expect(original.get_by_role("img", name="Kept: it won")).to_be_visible()
    expect(original.locator(".span")).to_have_class(["span running", "span unknown", "span running"])
    expect(replacement).to_contain_text("stopped")
    expect(card(page, "Why")).to_contain_text(f"Node {NODE} returned")
    assert_inert_and_fits_a_phone(page)

    # The focus has outlived all those updates.
    page.keyboard.press("Enter")
    expect(card(page, "Events")).to_contain_text("Reconnected")
    log = card(page, "Log")
    expect(log).to_contain_text(OUTPUT)
    expect(log).not_to_have_text(log.text_content())
    assert_inert_and_fits_a_phone(page)


def test_a_token_sees_and_does_only_what_it_may(page, cluster):
    deploy(cluster, "guarded")
    page.goto(cluster.servers[0].url)
    expect(page.get_by_role("main")).to_contain_text("Seeing jobs takes a token")

    secret = make_token(cluster, namespace("list-jobs", "read-job"))["SecretID"]
    use_token(page, secret)
    expect(card(page, "Jobs")).to_contain_text("guarded")
    expect(page.get_by_role("main")).not_to_contain_text("node1")
    page.get_by_role("link", name="guarded").click()
    page.reload()
    confirm(page, "Stop job")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Permission denied")
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
    assert secret not in page.url

    page.keyboard.press("Escape")
    use_token(page, "")
    expect(page.get_by_role("main")).to_contain_text("Permission denied")
    expect(page.get_by_role("main")).not_to_contain_text("guarded")


@pytest.mark.parametrize("port", ["server1", "node1"])
def test_the_compact_routes_leave_out_what_a_token_may_not_see(cluster, port):
    deploy(cluster, "hidden")
    api = holder_of(cluster, 'node { policy = "read" }', at=cluster[port])
    fleet = api.get("/v1/ui/fleet")
    replies = [fleet, api.get("/v1/ui/agent"), api.get("/v1/ui/node", id=fleet["Nodes"][0]["ID"])]
    assert b"hidden" not in orjson.dumps(replies)
    assert b"127.0.0.1" not in orjson.dumps(client(cluster[port]).get("/v1/ui/agent"))


def test_every_action_asks_first_and_then_acts(page, cluster):
    api, path = cluster.api, "/v1/job/shop"
    deploy(cluster, "shop", group=CANARY)
    page.goto(cluster.servers[0].url)
    use_token(page, cluster.founding.token)
    page.keyboard.type("gj")
    expect(page.get_by_role("searchbox")).to_be_visible()
    page.keyboard.type("/sho")
    expect(page).to_have_url(re.compile(r"#/jobs\?search=sho$"))
    expect(page.locator("tbody tr")).to_have_count(1)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")

    # Enter alone must not confirm.
    page.get_by_role("button", name="Stop job").press("Enter")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert not api.get(path)["Stop"]

    cluster.run_job(source("shop", group=CANARY, script="exec sleep 1000"))
    until("a healthy canary", lambda: healthy_canary(api.get(f"{path}/deployment")))
    confirm(page, "Promote")
    wait_deployed(api, "shop")
    confirm(page, "Scale", "2")
    cluster.wait_running("shop", 2)

    cluster.run_job(source("shop", count=2, group=CANARY, script="exec sleep 2000"))
    expect(card(page, "Deployment")).to_contain_text("v3 awaits promotion")
    confirm(page, "Fail")
    expect(card(page, "Deployment")).to_contain_text("v3 failed")

    alloc = cluster.allocs("shop", DesiredStatus="run")[0]
    page.locator("a.lane", has_text=alloc["ID"][:8]).click()
    confirm(page, "Stop allocation")
    expect(page.locator(".title .badge")).to_have_text("stopped")
    page.go_back()
    confirm(page, "Stop job")
    cluster.wait_running("shop", 0)

    # A drain would wait for another test's last copy to find a second node.
    for job in api.get("/v1/jobs"):
        api.delete(f"/v1/job/{segment(job['ID'])}")
    page.goto(f"{cluster.servers[0].url}/ui/#/node/{alloc['NodeID']}")
    confirm(page, "Drain")
    confirm(page, "Make eligible")
    expect(page.locator(".title .badge")).to_have_text("ready")


def test_a_periodic_job_in_a_namespace_shows_its_launches(page, cluster):
    cluster.api.put("/v1/namespace/trial", {})
    periodic = 'namespace = "trial"\ntype = "batch"\nperiodic {\n crons = ["@yearly"]\n}'
    cluster.run_job(source("backup", job=periodic, group="", script="echo saved"))
    cluster.api.put("/v1/job/backup/periodic/force", namespace="trial")
    page.goto(cluster.servers[0].url)
    use_token(page, cluster.founding.token)
    page.goto(f"{cluster.servers[0].url}/ui/#/job/trial%20backup")
    expect(card(page, "Launched jobs")).to_contain_text("Next in")
    card(page, "Launched jobs").get_by_role("link").click()
    page.locator("a.lane").click()
    expect(card(page, "Logs")).to_contain_text("saved")
    page.get_by_role("link", name="trial backup/periodic-").click()
    expect(card(page, "Timeline")).to_be_visible()


def healthy_canary(deployment):
    return deployment["JobVersion"] == 1 and deployment["TaskGroups"]["g"]["HealthyAllocs"]
