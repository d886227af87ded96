"""What operators do to nodes."""

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from tests.rpc.api.jobs import PATIENT, deploy, refusal

POLICY = 'node_pool = "ships"\nshutdown_orphaned_tasks = true\nshutdown_orphaned_tasks_timeout = "90s"'


def test_a_node_from_its_pool_to_its_purge():
    with LiveCluster(servers=1, nodes=1, server_config=PATIENT, client_config=POLICY) as cluster:
        api = cluster.api
        (alloc,) = deploy(cluster, "web", job='node_pool = "ships"')
        (node,) = api.get("/v1/node/pool/ships/nodes")
        path = f"/v1/node/{node['ID']}"
        assert [job["ID"] for job in api.get("/v1/node/pool/ships/jobs")] == ["web"]
        assert api.get("/v1/node/pool/default/nodes") == []
        assert node["Moorage"]["FenceTimeout"] == 90 * 10**9
        assert node["Moorage"]["LastContact"] > 0
        assert alloc["Moorage"]["Lease"] == 95 * 10**9
        assert str(alloc["Moorage"]["FencingToken"]) == cluster.tasks()[0].environ["MOORAGE_FENCING_TOKEN"]

        (eval_id,) = api.put(f"{path}/evaluate")["EvalIDs"]
        assert api.get(f"/v1/evaluation/{eval_id}")["TriggeredBy"] == "node-update"

        assert refusal(api, "GET", f"/v1/client/allocation/{alloc['ID']}/gc")[0] == 400
        api.put(f"{path}/drain", {"DrainSpec": {"Deadline": -1}, "Meta": {"why": "refit"}})
        until("the drain", lambda: api.get(path)["LastDrain"]["Status"] == "complete")
        assert api.get(path)["LastDrain"]["Meta"] == {"why": "refit"}

        def collect():
            api.get("/v1/client/gc", node_id=node["ID"])
            return not list(cluster.nodes[0].data_dir.glob(f"alloc/{alloc['ID']}"))

        until("its folder to go", collect)
        cluster.nodes[0].kill()
        api.put(f"{path}/purge")
        assert refusal(api, "GET", path) == (404, "node not found")
