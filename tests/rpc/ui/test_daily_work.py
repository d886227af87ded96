"""The UI in real Chromium, against real agents with ACLs on and a real Docker engine."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from tests.rpc.api.jobs import PATIENT, QUICK, deploy, source, wait_deployed
from tests.rpc.auth.helpers import make_token, namespace
from tests.rpc.ui.helpers import assert_inert_and_fits_a_phone, card, confirm, offer_token, press, use_token
from tests.support.docker import IMAGE, running_engine

CANARY = QUICK.replace("max_parallel = 4", "canary = 1")
SCRIPT = r"echo '<b>first</b>'; printf '%099d\\n' $(seq 600); while sleep 0.2; do echo tick; done"
CHATTY = f"""
    job "chatty" {{
      group "g" {{
        task "t" {{
          driver = "docker"
          kill_timeout = "1s"
          config {{
            image = "{IMAGE}"
            network_mode = "none"
            args = ["sh", "-c", "{SCRIPT}"]
          }}
        }}
      }}
    }}"""


@pytest.fixture(scope="module", autouse=True)
def cluster():
    """It comes before the browser, which must share the engine's private network."""
    with (
        running_engine() as engine,
        LiveCluster(secure=True, server_config=PATIENT, environ=engine.environ) as cluster,
    ):
        yield cluster


@pytest.fixture
def visit(page, cluster):
    """With the management token."""
    page.add_init_script(f"sessionStorage.setItem('moorage-token', '{cluster.founding.token}')")
    return lambda place: page.goto(f"{cluster.servers[0].url}/ui/#/{place}")


def test_a_token_sees_and_does_only_what_it_may(page, cluster):
    deploy(cluster, "guarded")
    main = page.get_by_role("main")
    page.goto(f"{cluster.servers[0].url}/ui/#/node/node1")
    expect(main).to_contain_text("this needs read in the node rule")
    use_token(page, make_token(cluster, 'node { policy = "read" }')["SecretID"])
    expect(card(page, "Allocations")).to_contain_text("takes a token with read-job")

    use_token(page, secret := make_token(cluster, namespace("list-jobs", "read-job"))["SecretID"])
    offer_token(page, "wrong")
    expect(page.get_by_role("dialog")).to_contain_text(
        "no such token. The token that you had is still in use"
    )
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Overview").click()
    expect(main).to_contain_text("takes a token with node:read")
    page.get_by_role("link", name="guarded").click()
    page.reload()
    confirm(page, "Stop job")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Permission denied")
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
    assert secret not in page.url

    page.keyboard.press("Escape")
    use_token(page, "")
    expect(main).to_contain_text("Permission denied")


def test_a_job_is_planned_run_edited_promoted_stopped_and_started(page, cluster, visit):
    api, path = cluster.api, "/v1/job/shop"
    visit("submit")
    page.get_by_label("Job file").fill(source("shop", group=CANARY))
    press(page, "Plan")
    expect(card(page, "Plan")).to_contain_text("1 create")
    assert api.get("/v1/jobs", prefix="shop") == []
    press(page, "Run")
    wait_deployed(api, "shop")

    page.get_by_role("link", name="Edit").click()
    editor = page.get_by_label("Job file")
    editor.fill(editor.input_value().replace("3600", "1000"))
    press(page, "Plan")
    expect(card(page, "Plan")).to_contain_text(re.compile("1 canary.*3600.*→.*1000"))
    assert_inert_and_fits_a_phone(page)
    press(page, "Run")
    expect(card(page, "Deployment").get_by_role("row", name="1 of 1 1 0")).to_be_visible()
    confirm(page, "Promote")
    # The news of a change can arrive before its reply, and until that reply the dialog has the keyboard.
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(card(page, "Timeline")).to_contain_text(re.compile("v1.*promoted canary"))

    # Enter alone must not confirm.
    page.get_by_role("button", name="Stop job").press("Enter")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert not api.get(path)["Stop"]
    confirm(page, "Stop job")
    confirm(page, "Start job")
    cluster.wait_running("shop")
    assert "1000" in api.get(f"{path}/submission", version=3)["Source"]

    page.get_by_role("link", name="Rollout and versions").click()
    confirm(page, "Revert")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.get_by_role("main")).to_contain_text("Version 4 is a revert to version 0")
    page.keyboard.type("gj")
    expect(page.get_by_role("searchbox")).to_be_visible()
    page.keyboard.type("/ sho ")
    expect(page.locator("tbody td:first-child")).to_have_text(["shop"])


def test_a_dialog_ends_with_its_page_and_its_outcome_is_told(page, cluster, visit):
    deploy(cluster, "slow")
    visit("jobs")
    page.get_by_role("link", name="slow").click()
    held = []
    page.route("**/scale?*", lambda route: held.append(route))
    confirm(page, "Scale", "0")
    expect(page.get_by_role("dialog")).to_contain_text("can no longer be cancelled")
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)
    until("the request", lambda: page.title() and held)[0].continue_()
    expect(page.get_by_role("log")).to_contain_text("Scale group g of slow? This was done.")


def test_a_containers_log_can_be_selected_paused_extended_and_downloaded(page, cluster, visit):
    cluster.run_job(CHATTY)
    [alloc] = until("the container", lambda: cluster.allocs("chatty", ClientStatus="running"))
    logs = {"task": "t", "type": "stdout", "plain": True}
    until(
        "ticks", lambda: b"tick" in b"".join(cluster.api.stream(f"/v1/client/fs/logs/{alloc['ID']}", **logs))
    )
    visit(f"allocation/{alloc['ID'][:8]}")
    log = card(page, "Log")
    expect(card(page, "Logs")).to_contain_text("Earlier lines are not shown")
    log.evaluate(
        "log => getSelection().setBaseAndExtent(log.firstChild.firstChild, 10, log.firstChild.firstChild, 20)"
    )
    selected = page.evaluate("String(getSelection())")
    expect(log).not_to_have_text(log.text_content())
    assert page.evaluate("String(getSelection())") == selected != ""

    press(page, "Pause")
    shown = log.text_content()
    press(page, "Load earlier lines")
    expect(log).to_contain_text("<b>first</b>")
    whole = log.text_content()
    assert whole.endswith(shown)
    assert list(map(int, whole.split()[1:601])) == list(range(1, 601))
    with page.expect_download() as download:
        press(page, "Download")
    assert Path(download.value.path()).read_text().startswith(whole)
    press(page, "Resume")
    expect(log).not_to_have_text(whole)
    assert log.text_content().startswith(whole)
    assert_inert_and_fits_a_phone(page)


def test_a_namespace_with_a_dispatch_a_variable_and_their_audit_trail(page, cluster, visit):
    cluster.api.put("/v1/namespace/trial", {})
    job = 'namespace = "trial"\ntype = "batch"\nparameterized {\n meta_required = ["day"]\n}'
    cluster.run_job(source("backup", job=job, group="", script="echo saved $NOMAD_META_day"))
    visit("jobs?namespace=trial")
    page.get_by_role("link", name="backup").click()
    confirm(page, "Dispatch", "monday")
    card(page, "Launched jobs").get_by_role("link").click()
    page.locator("a.lane").click()
    expect(card(page, "Logs")).to_contain_text("saved monday")

    visit("variables?namespace=trial&search=app/db")
    press(page, "New variable")
    page.get_by_label("Key").fill("password")
    page.get_by_label("Value").fill("<b>hunter2</b>")
    page.get_by_role("button", name="Save").click()
    page.get_by_role("link", name="app/db").click()
    expect(card(page, "Items")).to_contain_text("passwordhidden")
    press(page, "Show values")
    expect(card(page, "Items")).to_contain_text("<b>hunter2</b>")
    visit("history?kind=write")
    expect(card(page, "What happened")).to_contain_text("PUT /v1/var/app/db")
    assert_inert_and_fits_a_phone(page)
