"""What the web UI's pages are sent, from the real state machine and scheduler."""

import orjson

from fsm import commands
from fsm.records.history import Event
from fsm.records.node import DrainSpec
from rpc.views.pages import jobs, nodes, overview, sites
from rpc.views.pages.scene import Scene
from scheduler.health.nodes import missing_nodes
from scheduler.steps import finish
from tests.support.partitions import cut_off
from tests.support.shops import Shops, till, wave
from tests.support.workbench import Bench, make_job, node_info


def scene(bench, **fields):
    return Scene(bench.store, bench.now_ns, **fields)


def obey(bench):
    """Every node does as it is told."""
    for _ in range(4):
        for alloc in list(bench.store.allocs.values()):
            if not alloc.dead:
                bench.report(
                    alloc, "stopped" if alloc.stop else "prepared" if alloc.prepare_only else "healthy"
                )
        bench.settle()


def long_gone():
    bench, _ = cut_off({})
    [replacement] = bench.store.allocs_by_node.sorted("n2")
    bench.report(replacement, "healthy")
    bench.wait("2h")
    bench.collect()
    assert "n1" not in bench.store.nodes
    return bench


def test_a_node_that_was_collected_while_silent_is_still_missing_with_what_ran_there():
    part = finish(overview.nodes_part(scene(long_gone())))
    [node] = part["CutOff"]
    assert (part["CutOffCount"], part["Count"], node["Name"], node["State"]) == (1, 2, "n1", "missing")
    [copy] = node["Allocs"]
    assert (copy["Name"], copy["JobVersion"], copy["Replaced"][-6:]) == ("web.g[0]", 0, "on n2.")


def test_a_node_is_missed_until_it_is_purged_or_back():
    purged, back = long_gone(), long_gone()
    purged.must(commands.RecordEvent(Event("write", "PUT /v1/node/n1/purge", "someone", node_id="n1")))
    back.join(node_info("n1"))
    assert [missing_nodes(bench.store, bench.now_ns) for bench in (purged, back)] == [{}, {}]


def test_a_drain_warns_first_and_then_says_where_each_copy_went():
    bench = Bench()
    bench.join(node_info("n1"))
    bench.run(make_job("movable"))
    bench.run(
        make_job("pinned", Constraints=[{"LTarget": "${node.unique.name}", "RTarget": "n1", "Operand": "="}])
    )
    bench.join(node_info("n2"))
    obey(bench)
    preview = finish(nodes.drain_preview(scene(bench), bench.store.nodes["n1"]))
    assert [(row["JobID"], row["Outlook"]) for row in preview["Allocs"]] == [
        ("pinned", "stranded"),
        ("movable", "moves"),
    ]

    def page():
        view = nodes.node_page(scene(bench), bench.store.nodes["n1"])
        return view, {row["JobID"]: row for row in view["Allocs"]}

    bench.must(commands.DrainNode("n1", DrainSpec(60 * 10**9)))
    obey(bench)
    view, rows = page()
    assert (view["Draining"]["Gone"], view["Draining"]["Left"]) == (1, 1)
    assert (rows["movable"]["State"], rows["movable"]["Successor"]["NodeName"]) == ("moved", "n2")
    bench.wait("2m")
    obey(bench)
    pinned = page()[1]["pinned"]
    assert (pinned["State"], pinned["Successor"], pinned["IsVacant"]) == ("stopped", None, True)


def test_being_cut_off_does_not_hide_a_drain():
    bench, _ = cut_off({})
    bench.must(commands.DrainNode("n1", DrainSpec()))
    [node] = finish(overview.nodes_part(scene(bench)))["CutOff"]
    assert (node["State"], node["Drain"]) == ("disconnected", True)


def test_each_old_copy_names_its_own_replacement_and_version():
    bench = Bench()
    bench.join(node_info("n1"))
    for release in "123":
        bench.run(make_job("web", task={"Env": {"RELEASE": release}}))
        obey(bench)
    [slot] = finish(jobs.job_page(scene(bench), bench.store.current("web")))["Slots"]
    first, second, third = slot["Copies"]
    assert [copy["JobVersion"] for copy in slot["Copies"]] == [0, 1, 2]
    assert (first["Successor"]["ID"], second["Successor"]["ID"]) == (second["ID"], third["ID"])


def test_a_promoted_canary_is_no_original():
    bench = Bench()
    bench.join(node_info("n1"))
    for release in "12":
        bench.run(make_job("web", {"Update": {"Canary": 1}}, {"Env": {"RELEASE": release}}))
        obey(bench)
    bench.must(commands.PromoteDeployment(bench.store.latest_deployment("web").id))
    [slot] = finish(jobs.job_page(scene(bench), bench.store.current("web")))["Slots"]
    assert [copy["Origin"] for copy in slot["Copies"]] == ["original", "promoted canary"]


def test_a_page_says_that_it_hides_jobs_and_names_none():
    shops = Shops("a", nodes=2)
    shops.deploy(till(group={"Disconnect": {"Failover": "site"}}))
    shops.report(shops.copies()[0], "failed")
    shops.silence("a.1")
    blind = scene(shops, may=lambda needs, job_id: False)
    node = shops.store.nodes["a.1"]
    hiding = [nodes.node_page(blind, node), sites.site_page(blind, "a", {})]
    hiding.append(finish(nodes.drain_preview(blind, shops.store.nodes["a.2"])))
    assert [view["HidesAllocs"] for view in hiding] == [True] * 3
    others = [overview.nodes_part(blind), overview.sites_part(blind), overview.jobs_part(blind)]
    others += [sites.sites_page(blind, job_id="till"), nodes.nodes_page(blind), jobs.jobs_page(blind)]
    assert b"till" not in orjson.dumps([*hiding, *map(finish, others)])


def test_sites_are_found_by_state_name_and_version():
    shops = Shops("s1 s2 s10")
    waves = wave("pilot", "s1", Promote="manual"), wave("rest")
    shops.deploy(till("1", *waves))
    shops.deploy(till("2", *waves))
    shops.must(commands.ChangeSite("s2", {"region": "North"}))

    def found(**options):
        return [row["Name"] for row in finish(sites.sites_page(scene(shops), **options))["Rows"]]

    assert found() == ["s1", "s2", "s10"]
    shops.go_dark("s10")
    assert (found(), found(state="dark"), found(search="region=north")) == (
        ["s10", "s1", "s2"],
        ["s10"],
        ["s2"],
    )
    assert (found(job_id="till", version="1"), found(job_id="till", version="0")) == (["s1"], ["s10", "s2"])
    assert finish(jobs.job_page(scene(shops), shops.store.current("till")))["SlotCount"] == 3
