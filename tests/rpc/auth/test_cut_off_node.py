"""Who keeps control of a node that has no server in reach."""

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from client.api.access import MAX_TOKENS
from rpc.api_client import ApiClient
from rpc.auth.secrets import hashed
from tests.rpc.api.jobs import PATIENT, deploy, refusal
from tests.rpc.auth.helpers import client, history, make_token, namespace, status


def test_its_administrator_and_the_tokens_that_it_has_seen_and_nobody_else():
    with LiveCluster(servers=1, nodes=1, secure=True, server_config=PATIENT) as cluster:
        node, path = cluster.nodes[0], f"/v1/allocation/{deploy(cluster, 'web')[0]['ID']}"
        seen, unseen, deleted = (make_token(cluster, namespace("read-job")) for _ in range(3))

        def remembers(token):
            return hashed(token["SecretID"]).encode() in (node.data_dir / "client" / "tokens").read_bytes()

        def statuses(method, path):
            secrets = [token["SecretID"] for token in (seen, unseen, deleted)]
            return [status(client(node, secret), method, path) for secret in (*secrets, "")]

        for token in (seen, deleted):
            client(node, token["SecretID"]).get(path)
            until(
                "the token to be kept",
                lambda t=token: (node.data_dir / "client" / "tokens").exists() and remembers(t),
            )
        cluster.api.delete(f"/v1/acl/token/{deleted['AccessorID']}")
        until("the deletion to reach the node", lambda: not remembers(deleted))

        cluster.servers[0].kill()
        assert statuses("GET", path) == [200, 403, 403, 403]
        node.restart()
        until("the node", lambda: node.api.get("/v1/agent/health"))
        assert statuses("GET", path) == [200, 403, 403, 403]
        assert statuses("PUT", f"{path}/stop") == [403] * 4
        assert "a token that it was shown before" in refusal(client(node, "new"), "GET", path)[1]
        assert "needs alloc-lifecycle" in refusal(client(node, seen["SecretID"]), "PUT", f"{path}/stop")[1]

        address = f"unix://{node.data_dir}/admin.sock"
        as_admin = (f"-address={address}", "-token= ")
        assert "node1" in cluster.cli("node", "status", "-self", *as_admin).stdout
        alloc_id = path.rpartition("/")[2]
        assert cluster.cli("alloc", "exec", *as_admin, alloc_id, "/bin/echo", "in").stdout == "in\n"
        ApiClient(address).put(f"{path}/stop")
        until("the task to end", lambda: not node.tasks())

        cluster.servers[0].start()
        until("the history to have the stop", lambda: history(cluster.api)[-1]["Text"].endswith("/stop"))
        asked = [event for event in history(cluster.api) if event["NodeName"] and event["JobID"]]
        assert [(e["Kind"], e["Actor"], e["JobID"]) for e in asked] == [
            (kind, "the node's administrator", "web") for kind in ("exec", "write")
        ]


def test_a_revoked_node_says_so_at_once_in_its_log(cluster):
    join_token = cluster.api.put("/v1/acl/join-token")["SecretID"]
    node = cluster.add_node(f'join_token = "{join_token}"')
    cluster.api.put(f"/v1/node/{cluster.node_row(node)['ID']}/revoke")
    until("the reason", lambda: "identity has been revoked" in node.log())
    node.kill()


def test_a_token_in_steady_use_outlasts_a_crowd_of_passing_ones(cluster):
    node, first = cluster.nodes[0], make_token(cluster, 'agent { policy = "read" }')
    alike = {"Type": "client", "Policies": first["Policies"]}
    steady = first["SecretID"]
    passing = [cluster.api.put("/v1/acl/token", alike)["SecretID"] for _ in range(MAX_TOKENS)]
    for secret in (steady, *passing[:-1], steady, passing[-1]):
        node.api.request("GET", "/v1/agent/servers", headers={"X-Nomad-Token": secret})

    def kept(secret):
        return hashed(secret).encode() in (node.data_dir / "client" / "tokens").read_bytes()

    until("the last one to be kept", lambda: kept(passing[-1]))
    assert [secret for secret in (steady, *passing) if not kept(secret)] == [passing[0]]


def test_the_administrator_has_no_power_beyond_the_node(cluster):
    admin = ApiClient(f"unix://{cluster.nodes[0].data_dir}/admin.sock")
    node_id = admin.get("/v1/agent/self")["stats"]["client"]["node_id"]
    assert admin.get(f"/v1/node/{node_id}")["Name"] == "node1"
    for method, path in (("GET", "/v1/jobs"), ("GET", "/v1/acl/tokens"), ("PUT", "/v1/acl/bootstrap")):
        assert status(admin, method, path) == 403


def test_a_dead_node_goes_down_under_acls_and_its_work_moves():
    """Nomad's bug 24231."""
    with LiveCluster(servers=1, nodes=2, secure=True) as cluster:
        (alloc,) = deploy(cluster, "web")
        dead = cluster[alloc["NodeName"]]
        dead.power_cut()
        cluster.wait_node(dead, "down")
        until("a replacement", lambda: any(task.node != dead.name for task in cluster.tasks("web")))
