"""Who did what, who may read it, and roles."""

import pytest

from chaos.live.waiting import until
from tests.rpc.api.jobs import deploy, job_json, refusal
from tests.rpc.auth.helpers import client, history, holder_of, make_token, namespace, status

CHECKED = """
service {
  name = "till"
  provider = "nomad"
  port = "http"
  check {
    name = "answers"
    type = "tcp"
    interval = "1s"
    timeout = "1s"
  }
}
network {
  port "http" {}
}
update {
  min_healthy_time = "100ms"
}"""


@pytest.fixture(scope="module")
def alloc(cluster):
    return deploy(cluster, "web")[0]


def test_a_write_is_recorded_under_its_tokens_name_and_without_its_body(cluster):
    rules = namespace("submit-job", more='variables {\n path "*" {\n capabilities = ["write"]\n}\n}')
    api = client(cluster.servers[0], make_token(cluster, rules, Name="dana")["SecretID"])
    api.put("/v1/jobs", {"Job": job_json("hers", count=0)})
    api.put("/v1/var/app/exec", {"Items": {"password": "hunter2"}})
    assert status(api, "PUT", "/v1/system/gc") == 403
    hers = [event for event in history(cluster.api) if event["Actor"].startswith("dana (")]
    assert [(e["Text"], e["JobID"]) for e in hers] == [("PUT /v1/jobs", "hers"), ("PUT /v1/var/app/exec", "")]
    assert "hunter2" not in cluster.cli("events").stdout


@pytest.mark.parametrize("port", ["server1", "node1"])
def test_an_exec_is_recorded_once_at_either_port(cluster, alloc, port):
    cluster.cli("alloc", "exec", f"-address={cluster[port].url}", alloc["ID"], "/bin/echo", port)
    found = until("the exec", lambda: [e for e in history(cluster.api, kind="exec") if port in e["Text"]])
    assert [(event["JobID"], event["NodeName"]) for event in found] == [("web", "node1")]


def test_a_token_sees_only_the_events_that_it_may_read(cluster, alloc):
    assert history(holder_of(cluster, 'agent { policy = "read" }')) == []
    assert not any(event["Actor"] for event in history(holder_of(cluster, namespace("read-job"))))
    assert history(holder_of(cluster, 'operator { policy = "read" }'), job="web", kind="write")


def test_a_failing_check_shows_and_leaves_a_trace(cluster, tmp_path):
    serve = "python3 -m http.server $NOMAD_PORT_http >/dev/null 2>&1 & "
    wait = f"until [ -e {tmp_path}/fail ]; do sleep 0.1; done; kill $!; exec sleep 3600"
    deploy(cluster, "till", script=serve + wait, group=CHECKED)
    assert "Failing Checks" not in cluster.cli("job", "status", "till").stdout
    (tmp_path / "fail").touch()
    found = until("the failure", lambda: history(cluster.api, job="till", kind="check"))
    assert 'check "answers" of till fails' in found[0]["Text"]
    until("job status", lambda: "Failing Checks" in cluster.cli("job", "status", "till").stdout)
    gauges = cluster.api.get("/v1/metrics")["Gauges"]
    failing = [
        each for each in gauges if each["Name"] == "moorage_allocations_failing_checks" and each["Value"]
    ]
    assert [(each["Labels"]["job_id"], each["Value"]) for each in failing] == [("till", 1)]
    assert "failing" in cluster.cli("service", "info", "till").stdout


def test_a_change_to_a_role_reaches_its_tokens(cluster, alloc):
    reads, lists = (make_token(cluster, namespace(what))["Policies"][0] for what in ("read-job", "list-jobs"))
    role = cluster.api.put("/v1/acl/role", {"Name": "support", "Policies": [{"Name": reads}]})
    other = cluster.api.put("/v1/acl/role", {"Name": "other", "Policies": [{"Name": reads}]})
    token = cluster.api.put("/v1/acl/token", {"Type": "client", "Roles": [{"Name": "support"}]})
    api = client(cluster.servers[0], token["SecretID"])

    def statuses():
        return [status(api, "GET", path) for path in ("/v1/job/web", "/v1/jobs")]

    assert token["Roles"] == [{"ID": role["ID"], "Name": "support"}]
    assert statuses() == [200, 403]
    assert [each["Name"] for each in api.get("/v1/acl/roles")] == ["support"]
    assert status(api, "GET", f"/v1/acl/role/{other['ID']}") == 403
    assert status(api, "GET", "/v1/acl/role/name/other") == 403
    cluster.cli("acl", "role", "update", "-no-merge", f"-policy={lists}", role["ID"])
    assert statuses() == [403, 200]
    cluster.cli("acl", "role", "delete", role["ID"])
    assert statuses() == [403, 403]


def test_a_role_or_a_token_that_names_what_is_not_there_is_refused(cluster):
    role = {"Name": "r", "Policies": [{"Name": "none"}]}
    assert refusal(cluster.api, "PUT", "/v1/acl/role", role) == (400, 'cannot find policy "none"')
    assert (
        refusal(cluster.api, "PUT", "/v1/acl/token", {"Type": "client", "Roles": [{"Name": "x"}]})[0] == 400
    )
