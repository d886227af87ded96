"""The operator's commands, against real servers."""

import shutil
import signal

import orjson
import pytest

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from chaos.raft.replicas import wait_serving
from rpc.api_client import ApiError
from tests.support.programs import require

FENCE = 'disconnect {\n stop_on_client_after = "3s"\n }'


def job(name, extra=""):
    return f"""
        job "{name}" {{
          group "main" {{
            {extra}
            task "sleep" {{
              driver = "raw_exec"
              kill_timeout = "1s"
              config {{
                command = "/bin/sleep"
                args = ["600"]
              }}
            }}
          }}
        }}"""


def succeeds(cluster, *args, **options):
    result = cluster.cli("operator", *args, **options)
    assert result.returncode == 0, result.stderr + result.stdout
    return result.stdout


def fails(cluster, *args, **options):
    result = cluster.cli("operator", *args, **options)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def peers(server):
    return {peer["Address"]: peer for peer in server.api.get("/v1/operator/raft/configuration")["Servers"]}


def job_ids(server):
    return sorted(row["ID"] for row in server.api.get("/v1/jobs"))


def saved_facts(cluster, file):
    succeeds(cluster, "snapshot", "save", file)
    return orjson.loads(succeeds(cluster, "snapshot", "inspect", "-json", file))


@pytest.mark.parametrize("tool", ["moorage", "nomad"])
def test_peers_and_snapshots(tool, tmp_path):
    using = {"program": require("nomad")} if tool == "nomad" else {}
    with LiveCluster(servers=3, nodes=0) as cluster:
        old = cluster.leader()
        heir, third = (server for server in cluster.servers if server is not old)
        listing = succeeds(cluster, "raft", "list-peers", at=heir, **using)
        assert [listing.count(word) for word in ("leader", "follower", "true")] == [1, 2, 3]

        succeeds(
            cluster, "raft", "transfer-leadership", f"-peer-address={heir.rpc_address}", at=third, **using
        )
        assert peers(old)[heir.rpc_address]["Leader"]

        cluster.run_job(job("kept"))
        succeeds(cluster, "snapshot", "save", tmp_path / "state.snap", at=third, **using)
        cluster.run_job(job("dropped"))
        succeeds(cluster, "snapshot", "restore", tmp_path / "state.snap", at=third, **using)
        assert [job_ids(server) for server in cluster.servers] == [["kept"]] * 3

        assert "No server has the id nobody" in fails(
            cluster, "raft", "remove-peer", "-peer-id=nobody", **using
        )
        heir_id = peers(old)[heir.rpc_address]["ID"]
        succeeds(cluster, "raft", "remove-peer", f"-peer-id={heir_id}", at=third, **using)
        assert sorted(peers(old)) == sorted([old.rpc_address, third.rpc_address])
        until("the removed server to stop", lambda: not heir.running)
        assert "was removed from the cluster" in heir.log()


def test_a_leader_hands_over_before_a_clean_shutdown():
    with LiveCluster(servers=3, nodes=0) as cluster:
        old = cluster.leader()
        old.kill(signal.SIGTERM)
        assert old.exit_code == 0
        assert "leads in term" in old.log().partition("shutting down")[2]


def test_a_snapshot_brings_everything_back_in_a_fresh_cluster(tmp_path):
    file, broken = tmp_path / "state.snap", tmp_path / "broken.snap"
    with LiveCluster(servers=1, nodes=1) as cluster:
        server = cluster.servers[0]
        cluster.run_job(job("web"))
        cluster.wait_running("web")
        spec, tasks, before = cluster.api.get("/v1/job/web"), cluster.tasks(), saved_facts(cluster, file)
        assert file.stat().st_mode & 0o077 == 0
        server.kill()
        shutil.rmtree(server.data_dir)
        server.start()
        wait_serving(server)

        broken.write_bytes(file.read_bytes()[:-20])
        assert "broken.snap is damaged: it is cut short" in fails(cluster, "snapshot", "inspect", broken)
        assert "Nothing was restored" in fails(cluster, "snapshot", "restore", broken)
        assert job_ids(server) == []
        succeeds(cluster, "snapshot", "restore", file)
        assert cluster.api.get("/v1/job/web")["TaskGroups"] == spec["TaskGroups"]
        cluster.run_job(job("next"))
        cluster.wait_running("next")
        assert cluster.tasks("web") == tasks
        after = saved_facts(cluster, file)
    assert after["Cluster"] == before["Cluster"]
    assert after["Generation"] > max(before["Generation"], before["Saved"] // 10**9)


def test_nodes_follow_one_snapshot_restored_twice_and_no_token_repeats(tmp_path):
    with LiveCluster(servers=1, nodes=1) as cluster:
        cluster.run_job(job("steady"))
        cluster.wait_running("steady")
        steady = cluster.tasks("steady")
        succeeds(cluster, "snapshot", "save", tmp_path / "state.snap")
        tokens = []
        for restores_left in (2, 1, 0):
            cluster.run_job(job("later", FENCE))
            cluster.wait_running("later")
            tokens.append(int(cluster.tasks("later")[0].environ["MOORAGE_FENCING_TOKEN"]))
            if restores_left:
                succeeds(cluster, "snapshot", "restore", tmp_path / "state.snap")
                until("the node to follow", lambda: not cluster.tasks("later"))
        assert tokens[0] < tokens[1] < tokens[2]
        assert cluster.tasks("steady") == steady


def test_the_way_back_after_losing_a_majority(tmp_path):
    with LiveCluster(servers=3, nodes=1) as cluster:
        survivor, *lost = cluster.servers
        cluster.run_job(job("web"))
        cluster.wait_running("web")
        tasks, before = cluster.tasks("web"), saved_facts(cluster, tmp_path / "before.snap")
        for server in lost:
            server.kill()
        with pytest.raises(ApiError, match="No cluster leader"):
            cluster.run_job(job("web"))
        assert survivor.api.get("/v1/job/web", stale="")["ID"] == "web"
        assert "is locked" in fails(cluster, "raft", "recover", "-yes", survivor.data_dir)

        survivor.kill(signal.SIGTERM)
        assert "cancelled" in fails(cluster, "raft", "recover", survivor.data_dir, stdin="n\n")
        succeeds(cluster, "raft", "recover", "-yes", survivor.data_dir)
        survivor.start()
        wait_serving(survivor)
        after = saved_facts(cluster, tmp_path / "after.snap")
        assert after["Cluster"] == before["Cluster"]
        assert after["Generation"] > max(before["Generation"], before["Saved"] // 10**9)

        newcomer = cluster.add_server()
        wait_serving(newcomer)
        cluster.run_job(job("next"))
        cluster.wait_running("next")
        assert job_ids(newcomer) == ["next", "web"]
        assert cluster.tasks("web") == tasks
