"""Two jobs of one name, and a token for only one of them."""

import orjson
import pytest

from chaos.live.waiting import until
from tests.rpc.api.jobs import QUICK, SERVICE, job_json, refusal, source
from tests.rpc.auth.helpers import holder_of, status

NAMES = ("live", "trial")
READS = """template {
  destination = "local/env"
  env = true
  change_mode = "noop"
  data = "WORD={{ (env \\"NOMAD_NAMESPACE\\" | print \\"nomad/jobs/web@\\" | nomadVar).word }}"
}
template {
  destination = "local/peers"
  change_mode = "noop"
  data = "{{ range nomadService \\"web\\" }}{{ .AllocID }} {{ .JobID }};{{ end }}"
}"""
RULES = """namespace "trial" {
  policy = "write"
  variables {
    path "*" { capabilities = ["read", "write"] }
  }
}
node { policy = "read" }"""


@pytest.fixture(scope="module")
def allocs(cluster, tmp_path_factory):
    for name in NAMES:
        cluster.cli("namespace", "apply", name)
        cluster.cli("var", "put", f"-namespace={name}", "nomad/jobs/web", f"word={name}")
        file = tmp_path_factory.mktemp(name) / "web.hcl"
        file.write_text(source(job=f'namespace = "{name}"', group=QUICK + SERVICE, task=READS))
        assert cluster.cli("job", "run", str(file)).returncode == 0
    return {alloc["Namespace"]: alloc for alloc in cluster.api.get("/v1/allocations", namespace="*")}


def test_each_has_its_own_variables_and_services(cluster, allocs):
    given = [
        [task.environ[name] for name in ("NOMAD_NAMESPACE", "WORD", "NOMAD_JOB_ID")]
        for task in cluster.tasks()
    ]
    assert sorted(given) == [[name, name, "web"] for name in NAMES]
    for name, alloc in allocs.items():
        assert (alloc["JobID"], alloc["Name"]) == ("web", "web.g[0]")
        assert [entry["AllocID"] for entry in cluster.api.get("/v1/service/web", namespace=name)] == [
            alloc["ID"]
        ]
        peers = cluster.nodes[0].data_dir / "alloc" / alloc["ID"] / "t/local/peers"
        until("its peers", lambda peers=peers, alloc=alloc: peers.read_text() == f"{alloc['ID']} web;")
    assert "trial" in cluster.cli("var", "list", "-namespace=*", "-out=table").stdout
    for path in ("jobs", "allocations", "evaluations", "deployments", "services", "vars"):
        assert cluster.api.get(f"/v1/{path}") == []
        assert {row["Namespace"] for row in cluster.api.get(f"/v1/{path}", namespace="*")} == set(NAMES)


def test_a_restore_s_preview_covers_every_namespace_and_join_tokens(cluster, allocs, tmp_path):
    def preview():
        return cluster.cli("operator", "snapshot", "restore", "-dry-run", tmp_path / "s").stdout

    cluster.cli("operator", "snapshot", "save", tmp_path / "s")
    assert "It changes no job" in preview()
    cluster.cli("var", "put", "-namespace=live", "later", "a=b")
    cluster.api.put("/v1/acl/join-token")
    shown = " ".join(preview().split())
    cluster.api.delete("/v1/var/later", namespace="live")
    assert "Variables Removed = live later" in shown and "Join Tokens Removed" in shown


@pytest.mark.parametrize("port", ["server1", "node1"])
def test_a_token_reaches_only_its_own_namespace_however_it_asks(cluster, allocs, port):
    api = holder_of(cluster, RULES, cluster[port])
    deployments = {
        each["Namespace"]: each["ID"] for each in cluster.api.get("/v1/deployments", namespace="*")
    }
    for name, expected in (("trial", 200), ("live", 403)):
        alloc = allocs[name]
        by_id = (
            *(f"/v1/allocation/{alloc['ID']}{tail}" for tail in ("", "/services", "/explain")),
            f"/v1/client/fs/ls/{alloc['ID']}",
            f"/v1/evaluation/{alloc['EvalID']}",
            f"/v1/deployment/allocations/{deployments[name]}",
        )
        assert {path: status(api, "GET", path, namespace="trial") for path in by_id} == dict.fromkeys(
            by_id, expected
        )
        # A prefix is matched only among those that it may see.
        by_prefix = status(api, "GET", f"/v1/allocation/{alloc['ID'][:8]}/explain", namespace="trial")
        assert by_prefix == (200 if name == "trial" else 404)
        by_name = (
            "/v1/job/web",
            "/v1/service/web",
            "/v1/var/nomad/jobs/web",
            "/v1/jobs",
            f"/v1/namespace/{name}",
        )
        assert {status(api, "GET", path, namespace=name) for path in by_name} == {expected}
        assert status(api, "GET", f"/v1/job/{name}%20web") == expected
        assert status(api, "GET", "/v1/ui/job", id=f"{name} web") == expected
        assert status(api, "GET", "/v1/ui/allocation", id=alloc["ID"]) == expected
        job = {"Job": job_json("other", count=0) | {"Namespace": name}}
        assert status(api, "PUT", "/v1/job/other/plan", job) == expected
        assert status(api, "PUT", "/v1/var/x", {"Namespace": name, "Items": {"a": "b"}}) == expected
    lists = ("jobs", "allocations", "evaluations", "deployments", "services", "vars", "namespaces", "history")
    seen = [api.get(f"/v1/{path}", namespace="*") for path in lists]
    seen += [api.get(f"/v1/node/{allocs['live']['NodeID']}/allocations"), api.get("/v1/ui/fleet")]
    seen += [api.put("/v1/search/fuzzy", {"Text": "web", "Context": "all"}, namespace="*")]
    text = orjson.dumps(seen).decode()
    assert '"live' not in text
    assert allocs["trial"]["ID"] in text


def test_the_event_stream_keeps_to_its_namespace(cluster, allocs):
    api = holder_of(cluster, RULES)
    with api.open("GET", "/v1/event/stream", params={"namespace": "*", "topic": "Job", "index": 1}) as stream:
        event = next(line for line in map(orjson.loads, stream) if line)["Events"][0]
    assert (event["Namespace"], event["Key"], event["Payload"]["Job"]["ID"]) == ("trial", "web", "web")


def test_a_namespace_must_exist_and_goes_only_when_it_is_empty(cluster, allocs):
    job = {"Job": job_json("web") | {"Namespace": "tiral"}}
    assert '"tiral" does not exist' in refusal(cluster.api, "PUT", "/v1/jobs", job)[1]
    assert 'still has the job "web"' in refusal(cluster.api, "DELETE", "/v1/namespace/live")[1]
    for words in (("namespace",), ("node", "pool")):
        cluster.cli(*words, "apply", "-description=Spare", "spare")
        assert "Spare" in cluster.cli(*words, "list").stdout
        cluster.cli(*words, "delete", "spare")
        assert "spare" not in cluster.cli(*words, "list").stdout
    assert (
        "live"
        in cluster.cli("alloc", "status", allocs["live"]["ID"][:8]).stdout
        + cluster.cli("job", "status", "-namespace=*").stdout
    )


def test_a_plan_names_only_the_victims_that_the_token_may_see(cluster):
    cluster.api.put("/v1/namespace/other", {})
    cluster.api.put("/v1/namespace/trial", {})
    port = 'network {\n port "p" {\n static = 19\n }\n}'
    cluster.run_job(source("secret", job='namespace = "other"\npriority = 10', group=port))
    (victim,) = until("a copy", lambda: cluster.api.get("/v1/job/secret/allocations", namespace="other"))
    urgent = {"Job": job_json("urgent", job='namespace = "trial"\ntype = "system"', group=port)}
    planned = cluster.api.put("/v1/job/urgent/plan", urgent)["Annotations"]
    assert [alloc["ID"] for alloc in planned["PreemptedAllocs"]] == [victim["ID"]]
    assert planned["DesiredTGUpdates"]["g"]["Preemptions"] == 1

    api = holder_of(cluster, RULES)
    planned = api.put("/v1/job/urgent/plan", urgent)
    assert "would be preempted" in planned["Warnings"]
    assert b"secret" not in orjson.dumps(planned)

    api.put("/v1/jobs", urgent)
    (winner,) = until("a copy", lambda: api.get("/v1/job/urgent/allocations", namespace="trial"))
    assert api.get(f"/v1/allocation/{winner['ID']}")["PreemptedAllocations"] == [victim["ID"]]
