"""One series of requests, put to moorage by the differential test and to real Nomad by this program.

Run as a program it must be in a network namespace of its own, where Nomad can reach nothing.
"""

import os
import subprocess
import sys
from pathlib import Path

import orjson

from chaos.live.waiting import until
from rpc.api_client import ApiClient, ApiError
from tests.rpc.api.jobs import QUICK, SERVICE, job_json, source, wait_deployed

NOBODY = "00000000-0000-0000-0000-000000000000"
SCRIPT = "echo hello; exec sleep 3600"

NOMAD_AGENT = """
bind_addr = "127.0.0.1"
advertise {
  http = "127.0.0.1"
  rpc = "127.0.0.1"
  serf = "127.0.0.1"
}
disable_update_check = true
consul {
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}
"""
NOMAD_SERVER = """
server {
  enabled = true
  bootstrap_expect = 1
}
"""
NOMAD_NODE = """
ports { http = 5656 }
client {
  enabled = true
  servers = ["127.0.0.1"]
  network_interface = "lo"
  cpu_total_compute = 4000
  memory_total_mb = 4096
  options = { "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault" }
}
plugin "raw_exec" {
  config { enabled = true }
}
"""


def web(**changes):
    return job_json(**{"script": SCRIPT, "group": QUICK + SERVICE} | changes)


class Conversation:
    def __init__(self, api):
        self.api, self.ids, self.replies = api, {"nobody": NOBODY}, {}

    def ask(self, request, body=None, note=""):
        method, path = request.split()
        try:
            reply = self.api.request(method, "/v1" + path.format(**self.ids), body)
        except ApiError as error:
            heard = {"status": error.status, "body": error.message}
        else:
            is_json = "json" in reply.headers.get("Content-Type", "")
            heard = {"status": 200, "body": reply.json() if is_json else reply.body.decode()}
        self.replies[f"{request} {note}".strip()] = heard
        return heard["body"]

    def get(self, paths):
        for path in paths.split():
            self.ask(f"GET {path}")

    def hold(self):
        for part in (self.run, self.read, self.ask_the_node, self.err, self.update, self.stop):
            part()
        return self.replies

    def run(self):
        self.ask("POST /jobs/parse", {"JobHCL": source(script=SCRIPT)})
        self.ask("PUT /validate/job", {"Job": web()})
        self.ask("PUT /job/web/plan", {"Job": web()}, "new")
        submission = {"Source": "text", "Format": "hcl2"}
        self.ids["eval"] = self.ask("POST /jobs", {"Job": web(), "Submission": submission})["EvalID"]
        wait_deployed(self.api, "web")
        until("the service", lambda: self.api.get("/v1/services"))
        alloc = self.api.get("/v1/allocations")[0]
        self.ids |= {"alloc": alloc["ID"], "node": alloc["NodeID"]}
        self.ids["deployment"] = self.api.get("/v1/deployments")[0]["ID"]

    def read(self):
        self.get("""
            /jobs /jobs?prefix=x /jobs?filter=Priority==50&meta=true /job/web /job/web/summary
            /job/web/allocations /job/web/deployment /job/web/deployments /job/web/scale /job/web/services
            /job/web/submission?version=0 /allocations?resources=true&task_states=false /allocation/{alloc}
            /evaluation/{eval} /evaluation/{eval}/allocations /deployments /deployment/{deployment}
            /deployment/allocations/{deployment} /nodes /node/{node} /node/{node}/allocations /services
            /service/web /regions /namespaces /node/pools
        """)
        self.ask("PUT /search", {"Prefix": "w", "Context": "all"})
        self.ask("PUT /search/fuzzy", {"Text": "eb", "Context": "jobs"})

    def ask_the_node(self):
        self.get("""
            /client/fs/logs/{alloc}?task=t&type=stdout /client/fs/logs/{alloc}?task=t&type=stdout&plain=true
            /client/fs/logs/{alloc}?task=t&type=stdout&origin=end&offset=3 /client/fs/logs/{alloc}
            /client/fs/logs/{alloc}?task=t /client/fs/logs/{alloc}?task=x&type=stdout
            /client/fs/logs/{alloc}?task=t&type=stdout&origin=x /client/fs/stat/{alloc}
            /client/fs/stat/{alloc}?path=alloc/logs/t.stdout.0
            /client/fs/cat/{alloc}?path=alloc/logs/t.stdout.0
            /client/fs/readat/{alloc}?path=alloc/logs/t.stdout.0&offset=1&limit=3
            /client/fs/stream/{alloc}?path=alloc/logs/t.stdout.0&follow=false
            /client/allocation/{alloc}/checks
            /client/allocation/{nobody}/stats /client/stats?node_id={nobody}
        """)
        self.ask("PUT /client/allocation/{alloc}/signal", {"Signal": "SIGCONT"})

    def err(self):
        self.get("""
            /job/x /job/x/summary /job/x/versions /job/x/allocations /job/x/evaluations /job/x/deployment
            /job/x/scale /job/x/services /job/web/submission /job/web/submission?version=9 /job/web/plan
            /allocation/{nobody} /node/{nobody} /node/{nobody}/allocations /evaluation/{nobody}
            /deployment/{nobody} /service/x /namespace/x /node/pool/x /jobs?index=x /jobs?wait=x
            /jobs?per_page=x /jobs?stale=x /system/gc
        """)
        self.ask("PUT /jobs", {}, "without a job")
        self.ask("PUT /job/x", {"Job": web()})
        self.ask("PUT /jobs", {"Job": web(), "EnforceIndex": True}, "as new")
        self.ask("PUT /job/web/scale", {}, "without a group")
        self.ask("PUT /job/web/scale", {"Count": 2, "Target": {"Group": "x"}}, "of an unknown group")
        self.ask("PUT /job/web/scale", {"Count": -1, "Target": {"Group": "g"}}, "below zero")
        self.ask("PUT /job/web/revert", {"JobID": "web", "JobVersion": 0}, "to itself")
        self.ask("PUT /deployment/fail/{deployment}")
        self.ask("DELETE /job/x")

    def update(self):
        changed = web(script="exec sleep 3601", task='env { A = "1" }', job='meta { a = "1" }')
        self.ask("PUT /job/web/plan", {"Job": web(), "Diff": True}, "unchanged")
        self.ask("PUT /job/web/plan", {"Job": changed, "Diff": True}, "destructive")
        self.ask("PUT /job/web/plan", {"Job": web(task='kill_timeout = "9s"'), "Diff": True}, "in place")
        self.ask("PUT /job/web/plan", {"Job": web(count=3), "Diff": True}, "more")
        self.ask("PUT /job/web/plan", {"Job": web(count=0), "Diff": True}, "fewer")
        self.ask("PUT /job/big/plan", {"Job": job_json("big", cpu=90_000)})
        self.ask("PUT /job/web/scale", {"Count": 2, "Target": {"Group": "g"}})
        wait_deployed(self.api, "web")
        self.get("/job/web/versions?diffs=true")
        self.ask("PUT /job/web/stable", {"JobID": "web", "JobVersion": 0, "Stable": True})
        self.ask("PUT /job/web/evaluate")

    def stop(self):
        self.ask("PUT /node/{node}/eligibility", {"Eligibility": "ineligible"})
        self.ask("DELETE /job/web")
        until("the end", lambda: {a["ClientStatus"] for a in self.api.get("/v1/allocations")} == {"complete"})
        self.ask("GET /jobs", note="stopped")
        self.ask("DELETE /job/web?purge=True")
        self.ask("GET /job/web", note="purged")
        self.ask("PUT /system/gc")


def start_nomad(nomad, folder, role):
    """It ends with this process, the first of its pid namespace."""
    folder.mkdir()
    config = folder / "agent.hcl"
    config.write_text(f'name = "{folder.name}"\ndata_dir = "{folder}/data"\n{NOMAD_AGENT}{role}')
    # A network namespace does not hide the machine's Docker socket.
    environ = os.environ | {"DOCKER_HOST": f"unix://{folder}/no-docker"}
    with (folder / "agent.log").open("w") as log:
        subprocess.Popen([nomad, "agent", f"-config={config}"], stdout=log, stderr=log, env=environ)


def main(nomad, folder):
    assert os.getpid() == 1 and not subprocess.check_output(["ip", "-o", "link", "show", "up"]), "not sealed"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    api = ApiClient("http://127.0.0.1:4646")
    start_nomad(nomad, Path(folder, "server1"), NOMAD_SERVER)
    # A node that comes sooner is turned away, and waits half a minute to try again.
    until("Nomad's keyring", lambda: api.get("/v1/operator/keyring/keys"))
    start_nomad(nomad, Path(folder, "node1"), NOMAD_NODE)
    until("its node", lambda: [n for n in api.get("/v1/nodes") if n["Status"] == "ready" and n["Drivers"]])
    sys.stdout.buffer.write(orjson.dumps(Conversation(api).hold()))


if __name__ == "__main__":
    main(*sys.argv[1:])
