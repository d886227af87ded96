"""A server that has lost its majority says so, and serves only those who ask for stale reads."""

from concurrent.futures import ThreadPoolExecutor

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from tests.rpc.api.jobs import job_json, refusal


def test_a_lone_server_refuses_all_but_stale_reads():
    with LiveCluster(servers=2, nodes=0) as cluster:
        leader = cluster.leader()
        api = next(server for server in cluster.servers if server is not leader).api
        api.put("/v1/jobs", {"Job": job_json("kept")})
        leader.kill()
        until("no leader", lambda: api.get("/v1/status/leader", stale="") == "")

        asked = [("GET", "/v1/status/leader"), ("GET", "/v1/jobs"), ("PUT", "/v1/jobs", {"Job": job_json()})]
        with ThreadPoolExecutor() as pool:
            for status, text in pool.map(lambda request: refusal(api, *request), asked):
                assert (status, text.startswith("No cluster leader")) == (503, True)
        stale = api.request("GET", "/v1/jobs", params={"stale": ""})
        assert [job["ID"] for job in stale.json()] == ["kept"]
        assert stale.headers["X-Nomad-KnownLeader"] == "false"
        assert int(stale.headers["X-Nomad-LastContact"]) > 0
        assert refusal(api, "GET", "/v1/agent/health")[0] == 500
        statuses = {member["Name"]: member["Status"] for member in api.get("/v1/agent/members")["Members"]}
        assert statuses.pop(f"{leader.name}.global") == "failed"
        assert list(statuses.values()) == ["alive"]
