"""`moorage import`, from a stand-in for Nomad's API into a real cluster."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import orjson
import pytest

from chaos.live.cluster import LiveCluster


def job(name, kind="service", driver="raw_exec"):
    task = {"Name": "t", "Driver": driver, "Config": {"command": "true"}, "Constraints": None}
    implied = {"LTarget": "${attr.consul.version}", "Operand": "semver", "RTarget": ">= 1.8.0"}
    group = {"Name": "g", "Tasks": [task], "Constraints": [implied]}
    return {"ID": name, "Namespace": "trial", "Type": kind, "Stop": False, "TaskGroups": [group]}


JOBS = [job("web"), job("once", "batch"), job("vm", driver="qemu")]
VARIABLE = {"Namespace": "trial", "Path": "nomad/jobs/web", "Items": {"word": "hunter2"}}
REPLIES = {
    "/v1/namespaces": [{"Name": "default"}, {"Name": "trial"}],
    "/v1/vars": [VARIABLE],
    "/v1/var/nomad/jobs/web": VARIABLE,
    "/v1/jobs": [*JOBS, job("once/dispatch-1") | {"ParentID": "once"}],
    **{f"/v1/job/{each['ID']}": each for each in JOBS},
}


class Nomad(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(orjson.dumps(REPLIES.get(self.path.partition("?")[0], [])))

    def log_message(self, *_):
        pass


@pytest.fixture
def nomad():
    with HTTPServer(("127.0.0.1", 0), Nomad) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_dry_run_then_a_copy_then_nothing_more(nomad, command):
    with LiveCluster(servers=1, nodes=0) as cluster:
        words, api = ("import", f"-from={nomad}", f"-address={cluster.servers[0].url}"), cluster.api
        dry = command(*words, "-dry-run")
        assert (dry.code, dry.out.splitlines()[-1]) == (2, "1 already here, 4 to copy, 1 would be refused")
        assert '"qemu" driver is not supported' in dry.out
        assert len(api.get("/v1/namespaces")) == 1

        assert "hunter2" not in command(*words).out
        jobs = api.get("/v1/jobs", namespace="trial")
        assert {each["ID"]: each["Stop"] for each in jobs} == {"web": False, "once": True}
        assert not api.get("/v1/job/web", namespace="trial")["TaskGroups"][0]["Constraints"]
        assert api.get("/v1/var/nomad/jobs/web", namespace="trial")["Items"] == VARIABLE["Items"]
        assert command(*words).out.splitlines()[-1] == "5 already here, 1 refused"
