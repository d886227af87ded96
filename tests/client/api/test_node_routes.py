"""What only a node can answer, asked of a follower, of another node, and of the node itself."""

import asyncio
import base64

import aiohttp
import orjson
import psutil
import pytest

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from client.api.app import OWN_ROUTER
from rpc.api import node_requests
from tests.rpc.api.jobs import PATIENT, deploy, job_json, refusal

SCRIPT = """
    echo hello; echo oops >&2; echo hidden > $NOMAD_SECRETS_DIR/key
    head -c 3000000 /dev/urandom > $NOMAD_TASK_DIR/big; ln -sf /etc/passwd $NOMAD_TASK_DIR/link
    trap 'echo signalled' USR1; echo ready >&2
    while :; do sleep 3600 & wait; done
"""


@pytest.fixture(scope="module")
def cluster():
    with LiveCluster(servers=2, nodes=2, server_config=PATIENT) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def alloc(cluster):
    (alloc,) = deploy(cluster, "web", script=SCRIPT)
    until("the script to be ready", lambda: b"ready" in log(cluster.api, alloc, type="stderr"))
    return alloc


@pytest.fixture(params=["follower", "other node", "own node"])
def api(request, cluster, alloc):
    if request.param == "follower":
        leader = cluster.leader()
        return next(server for server in cluster.servers if server is not leader).api
    return next(
        n for n in cluster.nodes if (n.name == alloc["NodeName"]) == (request.param == "own node")
    ).api


def log(api, alloc, **params):
    params = {"task": "t", "type": "stdout", "plain": True} | params
    return api.request("GET", f"/v1/client/fs/logs/{alloc['ID']}", params=params).body


def execute(api, alloc, script, *frames, tty=False):
    """Returns the output by stream, and the exit code."""
    query = api.query({"task": "t", "tty": tty, "command": orjson.dumps(["/bin/sh", "-c", script]).decode()})

    async def main():
        output, url = {"stdout": b"", "stderr": b""}, f"{api.address}/v1/client/allocation/{alloc['ID']}/exec"
        async with (
            asyncio.timeout(60),
            aiohttp.ClientSession() as client,
            client.ws_connect(url + query) as ws,
        ):
            for frame in frames:
                await ws.send_json(frame)
            while "exited" not in (frame := await ws.receive_json()):
                for stream, part in frame.items():
                    output[stream] += base64.b64decode(part.get("data", ""))
            return output, frame["result"]["exit_code"]

    return asyncio.run(main())


def typed(data):
    return {"stdin": {"data": base64.b64encode(data).decode()}}


def test_servers_forward_every_route_of_a_node_and_ask_the_same_capability():
    def table(routes):
        return {(r.methods, r.path, r.needs) for r in routes if not r.path.startswith("/v1/evaluation")}

    assert table(node_requests.routes) == table(OWN_ROUTER.routes)


def test_logs_come_plain_or_in_frames(api, alloc):
    assert log(api, alloc).startswith(b"hello\n")
    assert log(api, alloc, type="stderr", origin="end", offset=3) == b"dy\n"
    frame = orjson.loads(log(api, alloc, type="stderr", plain=False))
    assert frame == {
        "Data": base64.b64encode(b"oops\nready\n").decode(),
        "File": "alloc/logs/t.stderr.0",
        "Offset": 11,
    }


def test_a_followed_log_shows_what_a_signal_causes(api, alloc):
    params = {"task": "t", "type": "stdout", "plain": True, "follow": True, "offset": len(log(api, alloc))}
    with api.open("GET", f"/v1/client/fs/logs/{alloc['ID']}", params=params) as followed:
        api.put(f"/v1/client/allocation/{alloc['ID']}/signal", {"Signal": "SIGUSR1"})
        assert followed.readline() == b"signalled\n"


def test_files_are_served_from_the_allocation_s_folder_alone(api, cluster, alloc):
    def ask(verb, **params):
        return api.request("GET", f"/v1/client/fs/{verb}/{alloc['ID']}", params=params)

    big = next(cluster[alloc["NodeName"]].data_dir.glob(f"**/{alloc['ID']}/t/local/big")).read_bytes()
    assert ask("cat", path="t/local/big").body == big
    assert ask("readat", path="t/local/big", offset=5, limit=7).body == big[5:12]
    assert [entry["Name"] for entry in ask("ls", path="t/local").json()] == ["big", "link"]
    assert ask("stat", path="t/local/big").json()["Size"] == len(big)
    for path in ("t/secrets/key", "t/local/link", "../../.."):
        assert refusal(api, "GET", f"/v1/client/fs/cat/{alloc['ID']}", path=path)[0] == 403


def test_exec_carries_input_both_outputs_and_the_exit_code(api, alloc):
    script = "cat; echo $NOMAD_JOB_ID >&2; exit 3"
    result = execute(api, alloc, script, {}, typed(b"in\xff"), {"stdin": {"close": True}})
    assert result == ({"stdout": b"in\xff", "stderr": b"web\n"}, 3)


def test_the_exit_code_arrives_although_input_is_still_coming(api, alloc):
    for _ in range(3):
        output, code = execute(api, alloc, "echo done; exit 7", *[typed(b"x" * 32_768)] * 100)
        assert (output["stdout"], code) == (b"done\n", 7)


def test_exec_with_a_terminal_takes_its_size(api, alloc):
    size = {"tty_size": {"height": 31, "width": 97}}
    output, code = execute(api, alloc, "read line; stty size", size, typed(b"\n"), tty=True)
    assert (output["stdout"].strip(), code) == (b"31 97", 0)


def test_a_command_dies_when_its_caller_goes(api, cluster, alloc):
    query = api.query({"task": "t", "command": '["/bin/sh", "-c", "echo $$; exec sleep 3601"]'})

    async def start_and_hang_up():
        url = f"{api.address}/v1/client/allocation/{alloc['ID']}/exec{query}"
        async with aiohttp.ClientSession() as client:
            socket = await client.ws_connect(url)
            return int(base64.b64decode((await socket.receive_json())["stdout"]["data"]))

    pid = asyncio.run(start_and_hang_up())
    until("its end", lambda: not psutil.pid_exists(pid))


def test_statistics_and_metadata(api, cluster, alloc):
    node_id = alloc["NodeID"]
    assert api.get(f"/v1/client/allocation/{alloc['ID']}/stats")["Tasks"]["t"]["ResourceUsage"][
        "MemoryStats"
    ]["RSS"]
    assert api.get("/v1/client/stats", node_id=node_id)["Memory"]["Total"] > 0
    changed = api.put("/v1/client/metadata", {"NodeID": node_id, "Meta": {"asked.at": api.address}})
    assert changed["Dynamic"] == {"asked.at": api.address}
    until(
        "the servers to know", lambda: api.get(f"/v1/node/{node_id}")["Meta"].get("asked.at") == api.address
    )


def test_a_restart_keeps_the_allocation_and_replaces_its_process(cluster):
    (alloc,) = deploy(cluster, "restarted")
    (before,) = cluster.tasks("restarted")
    cluster.api.put(f"/v1/client/allocation/{alloc['ID']}/restart")
    (after,) = until("a new process", lambda: [t for t in cluster.tasks("restarted") if t.pid != before.pid])
    assert after.alloc_id == alloc["ID"]


def test_a_connected_node_serves_the_servers_routes_unmarked(cluster, alloc):
    api = cluster[alloc["NodeName"]].api
    assert api.put("/v1/jobs", {"Job": job_json("relayed", count=0)})["EvalID"]
    reply = api.request("GET", "/v1/jobs", params={"per_page": 1})
    assert reply.index and reply.headers["X-Nomad-NextToken"]
    assert "X-Moorage-Local-View" not in reply.headers
    assert refusal(api, "GET", "/v1/job/absent") == (404, "job not found")
    assert refusal(api, "GET", "/v1/client/fs/ls/absent") == (404, 'Unknown allocation "absent"')
