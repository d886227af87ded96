"""A node that cannot reach the servers, under the stock Nomad CLI."""

import re
import resource

import pytest

from chaos.live.cluster import LiveCluster
from chaos.live.fixtures import require_toxiproxy
from chaos.live.waiting import until
from tests.rpc.api.jobs import PATIENT, QUICK, TOLERANT, deploy, job_json, refusal
from tests.support.programs import require

LOCAL_VIEW = "X-Moorage-Local-View"


def test_the_stock_cli_keeps_control_and_the_servers_learn_of_it():
    require_toxiproxy()
    nomad = require("nomad")
    with LiveCluster(servers=1, nodes=1, proxied=True) as cluster:
        node = cluster.nodes[0]
        first, second = deploy(
            cluster, "web", count=2, script="echo ahoy; exec sleep 3600", group=QUICK + TOLERANT
        )
        short = first["ID"][:8]
        cluster.links.cut(node.name)
        cluster.wait_node(node, "disconnected")

        def stock(*args):
            done = cluster.cli(*args, at=node, program=nomad)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        assert short in stock("node", "status", "-self")
        assert "running" in stock("alloc", "status", short)
        assert stock("alloc", "logs", short) == "ahoy\n"
        assert "t.stdout.0" in stock("alloc", "fs", short, "alloc/logs")
        assert stock("alloc", "exec", "-i=false", "-t=false", short, "/bin/echo", "inside") == "inside\n"
        stock("alloc", "signal", "-s", "SIGCONT", short)
        stock("alloc", "restart", short)
        assert "complete" in stock("alloc", "stop", short)
        assert {task.alloc_id for task in cluster.tasks()} == {second["ID"]}
        assert "All allocations on node" in stock("node", "drain", "-self", "-enable", "-yes")
        until("nothing to run", lambda: not cluster.tasks())

        cluster.links.heal(node.name)
        assert cluster.wait_node(node, "ready")["SchedulingEligibility"] == "ineligible"


def test_both_sides_of_a_cut_say_what_they_cannot_do():
    require_toxiproxy()
    with LiveCluster(servers=1, nodes=1, proxied=True) as cluster:
        node = cluster.nodes[0]
        (alloc,) = deploy(cluster, "web", group=QUICK + TOLERANT)
        cluster.links.cut(node.name)

        status, text = refusal(cluster.api, "GET", f"/v1/client/fs/ls/{alloc['ID']}")
        assert (status, text.startswith("No path to node node1")) == (404, True)
        for method, path, body in [("GET", "/v1/nodes", None), ("PUT", "/v1/jobs", {"Job": job_json("new")})]:
            status, text = refusal(node.api, method, path, body)
            assert (status, "cut off" in text) == (503, True)
        assert LOCAL_VIEW in node.api.request("GET", f"/v1/allocation/{alloc['ID']}").headers

        cluster.wait_node(node, "disconnected")
        assert "node1" in cluster.api.delete("/v1/job/web")["Warnings"]
        until("a pending stop", lambda: cluster.allocs("web")[0]["Moorage"]["StopPending"])


def test_a_change_that_the_disk_will_not_take_is_not_called_a_refusal():
    with LiveCluster(servers=1, nodes=1) as cluster:
        node = cluster.nodes[0]
        resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (0, 0))
        status, text = refusal(node.api, "PUT", "/v1/client/metadata", {"Meta": {"rack": "r7"}})
        assert (status, "the change is in force" in text) == (504, True)
        assert node.api.get("/v1/client/metadata")["Meta"]["rack"] == "r7"


@pytest.fixture
def frozen_server():
    """The node still believes in its link."""
    with LiveCluster(servers=1, nodes=1, server_config=PATIENT + '\nmin_heartbeat_ttl = "1m"') as cluster:
        deploy(cluster, "web")
        cluster.servers[0].pause()
        yield cluster


def test_a_node_answers_for_itself_before_it_knows_of_the_cut(frozen_server):
    api = frozen_server.nodes[0].api
    path = f"/v1/node/{api.get('/v1/agent/self')['stats']['client']['node_id']}/allocations"
    reply = api.request("GET", path)
    assert LOCAL_VIEW in reply.headers
    assert api.wait(path, reply.index, wait_s=0.05)[1] == reply.index
    api.put(f"/v1/allocation/{reply.json()[0]['ID']}/stop")
    assert api.wait(path, reply.index)[0][0]["DesiredStatus"] == "stop"


def test_one_port_serves_an_agent_that_is_server_and_node():
    both = 'client {\n enabled = true\n network_interface = "lo"\n}\n'
    both += 'plugin "raw_exec" {\n config { enabled = true }\n}'
    with LiveCluster(servers=1, nodes=0, config=both, server_config=PATIENT) as cluster:
        api = cluster.api
        (alloc,) = deploy(cluster, "web")
        assert set(api.get("/v1/agent/health")) == {"client", "server"}
        assert api.get("/v1/agent/self")["stats"]["client"]["node_id"] == alloc["NodeID"]
        assert api.get("/v1/agent/self")["stats"]["nomad"]["server"] == "true"
        assert api.get(f"/v1/client/fs/ls/{alloc['ID']}")[0]["Name"] == "alloc"
        assert refusal(api, "PUT", "/v1/client/metadata", {"NodeID": "n"}) == (404, "Unknown node n")


def test_any_node_of_a_dark_site_shows_all_of_it_and_its_own_node_rolls_a_copy_back():
    require_toxiproxy()
    with LiveCluster(servers=1, nodes=0, proxied=True) as cluster:
        nodes = [cluster.add_node(site="shop") for _ in range(2)]
        group, env = 'count_per = "site"\n' + QUICK, 'env {\n PIN = "4711"\n}'
        for release in ("old", "new"):
            (alloc,) = deploy(
                cluster, "till", script=f"echo {release}; exec sleep 3600", group=group, task=env
            )
        own, other = sorted(nodes, key=lambda node: node.name != alloc["NodeName"])
        until("the siblings to meet", lambda: other.api.get("/v1/client/site")["NodesInReach"] == 2)
        for node in nodes:
            cluster.links.cut(node.name, peers=[cluster.servers[0].name])
        until(
            "the site to know that it is dark", lambda: other.api.get("/v1/client/site")["Status"] == "dark"
        )

        def ask(*args, at=other):
            done = cluster.cli(*args, at=at)
            assert done.returncode == 0 and "local view" in done.stderr, done.stdout + done.stderr
            return done.stdout

        assert re.search(rf"till\.g\[0\] +{own.name} +1 +running", ask("site", "status", "shop"))
        assert alloc["ID"][:8] in ask("job", "status", "-node", own.name, "till")
        assert "goes back to job version 0" in ask("alloc", "rollback", "-job", "till", at=own)
        until("the old version's log", lambda: ask("alloc", "logs", "-job", "till") == "new\nold\n")
        assert len(other.api.get("/v1/nodes", site="shop")) == 2
        until(
            "the sibling to hear of the rollback",
            lambda: "rolled back" in str(other.api.get("/v1/ui/agent")["Node"]["WholeSite"]["Problems"]),
        )
        assert "4711" not in str(other.api.get(f"/v1/allocation/{alloc['ID']}"))
        for path in ("/v1/jobs", "/v1/job/elsewhere", f"/v1/client/fs/ls/{alloc['ID']}"):
            assert refusal(other.api, "GET", path)[0] == 503
