"""A small fleet, as its operator sees it."""

import re
from pathlib import Path

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until

SHOPS = Path(__file__).parents[2] / "examples" / "shops"
CLOSE = """job "close" {
  type = "sysbatch"
  periodic { crons = ["0 0 1 1 * 2099"] }
  task "close" {
    driver = "raw_exec"
    config { command = "/bin/true" }
  }
}"""


def test_the_shops_example_and_the_commands_that_look_at_it(command, monkeypatch):
    monkeypatch.setattr("moorage.commands.job.read._SITES_LISTED", 1)
    with LiveCluster(servers=1, nodes=1, sites=["shop-1", "shop-2"]) as cluster:
        monkeypatch.setenv("MOORAGE_ADDR", cluster.servers[0].url)
        command("var", "put", "sites/shop-2/till", "greeting=Hei")
        assert "north" in command("site", "meta", "-time-zone=Europe/Oslo", "shop-2", "region=north").out
        assert "not a time zone" in command("site", "meta", "-time-zone=Oslo", "shop-2").err
        assert "No node is in the site" in command("site", "meta", "shop-9", "a=b").err
        assert command("job", "run", SHOPS / "till.nomad.hcl").code == 0
        assert command("job", "run", "-detach", SHOPS / "display.nomad.hcl").code == 0

        def page(site):
            return command(
                "alloc", "fs", "-job", "-site", site, "till", "server/local/index.html"
            ).out.split()

        assert (page("shop-1")[0], page("shop-2")[0]) == ("Welcome", "Hei")
        [till] = command("service", "info", "-json", "-site=shop-2", "till").json()
        paying = f"shop-2 pays at {till['Address']}:{till['Port']}\n"
        until("the display", lambda: paying in command("alloc", "logs", "-job", "-node=node2", "display").out)

        cluster.run_job(CLOSE)
        command("job", "periodic", "force", "-detach", "close")
        until("a launch", lambda: "close/periodic-" in command("job", "status").out)
        [launch] = cluster.api.get("/v1/jobs?prefix=close/")
        until("its runs", lambda: len(cluster.allocs(launch["ID"], ClientStatus="complete")) == 2)
        assert "close/periodic-" not in command("site", "status", "shop-1").out

        cluster["node2"].kill()
        cluster.wait_node(cluster["node2"], "disconnected")
        until("its till to be unknown", lambda: cluster.allocs("till", ClientStatus="unknown"))
        assert [site["Name"] for site in command("site", "list", "-dark", "-json").json()] == ["shop-2"]
        assert re.search(r"till +0 +0 +0 +0 +1", command("site", "status", "shop-2").out)
        summary = command("job", "status", "till").out
        assert re.search(r"0 +2 +1 +shop-1, shop-2", summary) and "\nAllocations" not in summary
        assert "node2" not in command("job", "status", "-site=shop-1", "till").out
        assert 'No site is named "shop-3"' in command("node", "status", "-site=shop-3").err
