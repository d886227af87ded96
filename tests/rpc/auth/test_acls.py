"""ACLs, on a cluster with all that `moorage init` writes."""

import contextlib
import re
import stat
import typing

import orjson
import pytest

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from client.api.app import LOCAL_VIEW_ROUTER, OWN_ROUTER
from rpc.api.app import ROUTER
from rpc.api_client import ApiError, NoReplyError
from rpc.auth.secrets import hashed, new_secret
from rpc.http.routes import Capability
from tests.rpc.api.jobs import PATIENT, deploy, job_json, refusal
from tests.rpc.auth.helpers import client, holder_of, make_token, namespace, status
from tests.support.programs import require

# A route that is added to either list needs a test below of what it shows to whom.
PUBLIC = """/v1/acl/bootstrap /v1/acl/grants /v1/agent/health /v1/image-use
    /v1/regions /v1/status/leader /v1/status/peers"""
FILTERED = """/v1/acl/policies /v1/acl/policy/self /v1/acl/policy/{name} /v1/acl/token/self
    /v1/acl/roles /v1/acl/role/{role} /v1/acl/role/name/{name} /v1/history
    /v1/acl/token/{accessor} /v1/event/stream /v1/namespace/{name} /v1/namespaces /v1/node/pool/{name}
    /v1/ui/jobs /v1/ui/rollout /v1/ui/job /v1/ui/allocation /v1/scaling/policy/{policy}
    /v1/node/pools /v1/search /v1/search/fuzzy /v1/ui/agent /v1/ui/fleet /v1/var/{path+} /v1/vars"""
ROUTES = [*ROUTER.routes, *OWN_ROUTER.routes, *LOCAL_VIEW_ROUTER.routes]
UNKNOWN = (403, "Permission denied: there is no such token")


def lacks(what):
    return 403, f"Permission denied: this needs {what}"


@pytest.fixture(scope="module")
def alloc(cluster):
    cluster.api.put("/v1/var/app/db", {"Items": {"password": "hunter2"}})
    cluster.api.put("/v1/var/other", {"Items": {"password": "swordfish"}})
    return deploy(cluster, "web", script="echo hello; exec sleep 3600")[0]


def test_every_route_declares_what_it_needs():
    api = [route for route in ROUTES if route.path.startswith("/v1/")]
    assert {route.needs for route in ROUTES} <= set(typing.get_args(Capability))
    assert {route.path for route in api if route.needs == "none"} == set(PUBLIC.split())
    assert {route.path for route in api if route.needs == "filtered"} == set(FILTERED.split())


def test_a_node_asks_as_much_as_a_server_does():
    on_servers = {(route.path, route.methods): route.needs for route in ROUTER.routes}
    assert [r.path for r in ROUTES if on_servers.get((r.path, r.methods), r.needs) != r.needs] == []


@pytest.mark.parametrize("port", ["server1", "node1"])
def test_every_route_denies_by_default(cluster, alloc, port):
    values = {"alloc": alloc["ID"], "node": alloc["NodeID"], "job": "web"}
    useless = make_token(cluster, 'quota { policy = "read" }')["SecretID"]
    for secret, open_to in (("", ("none", "filtered")), (useless, ("none", "filtered")), ("junk", ("none",))):
        api = client(cluster[port], secret)
        for route in (route for route in ROUTES if route.needs not in open_to):
            path = re.sub(r"\{(\w+)\+?\}", lambda found: values.get(found[1], "x"), route.path)
            assert (path, status(api, route.methods[0], path)) == (path, 403)


def test_a_token_may_come_as_a_bearer(cluster):
    headers = {"Authorization": f"Bearer {cluster.founding.token}"}
    assert status(client(cluster.servers[0]), "GET", "/v1/jobs", headers=headers) == 200


@pytest.mark.parametrize("port", ["server1", "node1"])
def test_a_reader_reads_and_does_no_more(cluster, alloc, port):
    api = holder_of(cluster, namespace("read-job", "read-logs"), cluster[port])
    assert api.get("/v1/job/web")["ID"] == "web"
    logs = {"task": "t", "type": "stdout", "plain": True}
    until("the log", lambda: b"".join(api.stream(f"/v1/client/fs/logs/{alloc['ID']}", **logs)) == b"hello\n")
    assert refusal(api, "GET", f"/v1/client/fs/ls/{alloc['ID']}") == lacks("read-fs")
    assert refusal(api, "DELETE", "/v1/job/web") == lacks("deregister-job or submit-job or purge-job")
    assert api.put("/v1/job/web/rebalance", {"DryRun": True})["Moves"] == []
    assert refusal(api, "PUT", "/v1/job/web/rebalance") == lacks("alloc-lifecycle")


def test_lists_and_search_show_only_what_may_be_seen(cluster, alloc):
    def found(api, path, **body):
        return sorted(
            kind for kind, hits in api.put(path, {"Context": "all", **body})["Matches"].items() if hits
        )

    nobody, nodes = client(cluster.servers[0]), holder_of(cluster, 'node { policy = "read" }')
    jobs = holder_of(cluster, namespace("read-job"))
    for path in ("/v1/vars", "/v1/namespaces", "/v1/node/pools", "/v1/acl/policies"):
        assert nobody.get(path) == []
    for path in ("/v1/namespace/default", "/v1/node/pool/default", "/v1/var/other", "/v1/event/stream"):
        code, text = refusal(nobody, "GET", path)
        assert code == 403 and text.endswith(", and has no token")
    assert found(nobody, "/v1/search") == found(nobody, "/v1/search/fuzzy", Text="de") == []
    assert found(nodes, "/v1/search") == ["node_pools", "nodes"]
    assert found(jobs, "/v1/search") == ["allocs", "deployment", "evals", "jobs", "namespaces"]
    assert found(nodes, "/v1/search/fuzzy", Text="web") == []
    assert nodes.get(f"/v1/node/{alloc['NodeID']}/allocations") == []


def test_the_uis_pages_show_only_what_may_be_seen(cluster, alloc):
    def shown(api, *pages):
        text = orjson.dumps([api.get(f"/v1/ui/{page}", id=alloc["NodeID"]) for page in pages]).decode()
        facts = {"job": "web", "allocation": alloc["ID"], "node": alloc["NodeID"]}
        return {kind for kind, fact in facts.items() if fact in text}

    node, server = cluster.nodes[0], cluster.servers[0]
    cluster.api.put("/v1/namespace/elsewhere", {})
    stranger = 'namespace "elsewhere" { policy = "read" }'
    node_reader = stranger + '\nnode { policy = "read" }'
    for member in (node, server):
        assert shown(client(member), "agent", "fleet") == set()
        assert shown(holder_of(cluster, stranger, member), "agent", "fleet", "jobs") == set()
        api = holder_of(cluster, node_reader, member)
        assert shown(api, "agent", "fleet", "jobs", "sites", "nodes", "node", "drain") == {"node"}
        for page, key in (("job", "web"), ("rollout", "web"), ("allocation", alloc["ID"])):
            assert status(api, "GET", f"/v1/ui/{page}", id=key) == 403
        assert status(api, "GET", "/v1/ui/allocation", id=alloc["ID"][:8]) == 404
    assert client(node).get("/v1/ui/agent")["Node"].keys() == {"Now", "Connected", "Allocs"}
    assert shown(holder_of(cluster, namespace("list-jobs"), node), "agent") == set()
    assert shown(holder_of(cluster, namespace("read-job"), node), "agent") == {"job", "allocation", "node"}
    cluster.api.delete("/v1/namespace/elsewhere")


def test_a_filter_sees_no_more_than_its_token_may_read(cluster, alloc):
    lister, reader = (holder_of(cluster, namespace("list-jobs", *more)) for more in ((), ("read-job",)))
    probe = 'TaskGroups.0.Tasks.0.Config.args.1 contains "hello"'
    for path in ("/v1/jobs", "/v1/node/pool/default/jobs"):
        assert [job["ID"] for job in reader.get(path, filter=probe)] == ["web"]
        assert 'no field "TaskGroups"' in refusal(lister, "GET", path, filter=probe)[1]
        assert [job["ID"] for job in lister.get(path, filter='ID == "web" and Meta is empty')] == ["web"]


def test_the_event_stream_is_filtered(cluster, alloc):
    api = holder_of(cluster, 'node { policy = "read" }')
    assert refusal(api, "GET", "/v1/event/stream", topic="Job") == lacks("read-job")
    cluster.api.put(f"/v1/node/{alloc['NodeID']}/eligibility", {"Eligibility": "ineligible"})
    cluster.api.put(f"/v1/node/{alloc['NodeID']}/eligibility", {"Eligibility": "eligible"})
    seen = b""
    with contextlib.closing(api.stream("/v1/event/stream")) as stream:
        while b"NodeEligibility" not in seen:
            seen += next(stream)
    assert set(re.findall(rb'"Topic":"(\w+)"', seen)) == {b"Node"}


def test_variables_go_by_path(cluster, alloc):
    def rule(capability):
        return namespace(more=f'variables {{ path "app/*" {{ capabilities = ["{capability}"] }} }}')

    reader, writer = holder_of(cluster, rule("read")), holder_of(cluster, rule("write"))
    assert reader.get("/v1/var/app/db")["Items"] == {"password": "hunter2"}
    assert [row["Path"] for row in reader.get("/v1/vars")] == ["app/db"]
    assert reader.put("/v1/search", {"Context": "vars"})["Matches"] == {"vars": ["app/db"]}
    assert refusal(reader, "GET", "/v1/var/other") == lacks('read on the variable "other"')
    assert refusal(reader, "PUT", "/v1/var/app/db", {"Items": {"a": "b"}}) == lacks(
        'write on the variable "app/db"'
    )
    assert refusal(writer, "DELETE", "/v1/var/app/db") == lacks('destroy on the variable "app/db"')
    code, conflict = refusal(writer, "PUT", "/v1/var/app/db", {"Items": {"a": "b"}}, cas=0)
    assert code == 409
    assert "hunter2" not in conflict


def test_a_host_volume_needs_its_own_rule(cluster):
    def job(read_only):
        volume = f'volume "v" {{\n type = "host"\n source = "etc"\n read_only = {read_only}\n}}'
        return {"Job": job_json("mounter", count=0, group=volume)}

    submitter = namespace("submit-job")
    reader = holder_of(cluster, submitter + '\nhost_volume "e*" { policy = "read" }')
    assert refusal(holder_of(cluster, submitter), "PUT", "/v1/jobs", job("true")) == lacks(
        'read on the host_volume "etc"'
    )
    assert refusal(reader, "PUT", "/v1/jobs", job("false")) == lacks('write on the host_volume "etc"')
    cluster.api.put("/v1/jobs", job("false"))
    reader.put("/v1/jobs", job("true"))
    assert refusal(reader, "PUT", "/v1/job/mounter/revert", {"JobVersion": 0}) == lacks(
        'write on the host_volume "etc"'
    )
    stopper = holder_of(cluster, namespace("deregister-job"))
    assert refusal(stopper, "DELETE", "/v1/job/mounter", purge=True) == lacks("purge-job or submit-job")
    stopper.delete("/v1/job/mounter")


@pytest.mark.parametrize("port", ["server1", "node1"])
def test_a_shell_in_a_raw_exec_task_needs_more(cluster, alloc, port):
    def echo(*capabilities):
        flag = "-token=" + make_token(cluster, namespace("read-job", *capabilities))["SecretID"]
        return cluster.cli("alloc", "exec", flag, alloc["ID"], "/bin/echo", "inside", at=cluster[port])

    assert "Permission denied" in echo("alloc-exec").stderr
    assert echo("alloc-exec", "alloc-node-exec").stdout == "inside\n"


@pytest.mark.parametrize("port", ["server1", "node1"])
def test_a_stream_ends_when_its_token_is_deleted(cluster, alloc, port):
    token = make_token(cluster, namespace("read-logs"))
    api, path = client(cluster[port], token["SecretID"]), f"/v1/client/fs/logs/{alloc['ID']}"
    stream = api.stream(path, task="t", type="stdout", follow=True)
    next(stream)
    cluster.api.delete(f"/v1/acl/token/{token['AccessorID']}")
    with pytest.raises(NoReplyError, match=r"broke off|reset"):
        list(stream)
    assert refusal(api, "GET", path) == UNKNOWN


def test_a_token_expires_even_in_the_middle_of_a_blocking_query(cluster):
    api = client(
        cluster.servers[0], make_token(cluster, namespace("read-job"), ExpirationTTL="2s")["SecretID"]
    )
    with pytest.raises(ApiError, match="Permission denied"):
        api.wait("/v1/job/never", index=2**40, wait_s=120)
    assert refusal(api, "GET", "/v1/acl/token/self") == (403, "Permission denied: the token has expired")


def test_a_client_token_sees_itself_and_its_own_policy_only(cluster):
    mine, other = make_token(cluster, namespace("read-job")), make_token(cluster, namespace("submit-job"))
    api = client(cluster.servers[0], mine["SecretID"])
    assert api.get("/v1/acl/token/self") == api.get(f"/v1/acl/token/{mine['AccessorID']}") == mine
    assert [row["Name"] for row in api.get("/v1/acl/policies")] == mine["Policies"]
    assert "read-job" in api.get(f"/v1/acl/policy/{mine['Policies'][0]}")["Rules"]
    assert refusal(api, "GET", f"/v1/acl/policy/{other['Policies'][0]}") == lacks("a management token")
    assert refusal(api, "GET", f"/v1/acl/token/{other['AccessorID']}") == lacks("a management token")
    assert cluster.api.get(f"/v1/acl/token/{mine['AccessorID']}")["SecretID"] == ""


def test_the_anonymous_policy_serves_requests_with_no_token(cluster):
    cluster.api.put("/v1/acl/policy/anonymous", {"Name": "anonymous", "Rules": 'agent { policy = "read" }'})
    try:
        assert [status(client(member), "GET", "/v1/agent/self") for member in cluster.members] == [200, 200]
        assert status(client(cluster.servers[0], "junk"), "GET", "/v1/agent/self") == 403
    finally:
        cluster.api.delete("/v1/acl/policy/anonymous")
    until("the node to hear", lambda: status(client(cluster.nodes[0]), "GET", "/v1/agent/self") == 403)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ({"Type": "client"}, "missing policies"),
        ({"Type": "root"}, "client or management"),
        ({"Type": "management", "Policies": ["p"]}, "cannot be associated"),
        ({"Type": "management", "ExpirationTTL": "48h"}, "more than 24h0m0s"),
        ({"Type": "management", "ExpirationTTL": -1}, "less than 1s"),
        ({"Type": "management", "ExpirationTime": "1970-01-01T00:00:00Z"}, "less than 1s"),
        ({"Type": "management", "ExpirationTime": "soon"}, "must be a time"),
    ],
)
def test_a_bad_token_is_refused(cluster, body, problem):
    code, text = refusal(cluster.api, "PUT", "/v1/acl/token", body)
    assert (code, problem in text) == (400, True)


def test_secrets_are_in_no_log_state_or_reply(cluster, alloc):
    node, token = cluster.nodes[0], make_token(cluster, 'agent { policy = "read" }')["SecretID"]
    shown = orjson.dumps([client(member, token).get("/v1/agent/self") for member in cluster.members])
    shown += orjson.dumps([cluster.api.get(f"/v1/acl/{kind}") for kind in ("tokens", "join-tokens", "nodes")])
    credential = node.data_dir / "client" / "credential"
    secrets = [
        token,
        cluster.founding.token,
        cluster.founding.join_token,
        credential.read_bytes()[-36:].decode(),
    ]
    files = [p for m in cluster.members for p in (m.log_path, *m.data_dir.rglob("*")) if p.is_file()]
    kept = b"".join(read(path) for path in files if path != credential)
    assert hashed(token).encode() in kept
    assert [secret for secret in [*secrets, "hunter2"] if secret.encode() in kept + shown] == []
    assert [secret for secret in secrets if hashed(secret).encode() in shown] == []
    assert [stat.S_IMODE(path.stat().st_mode) for path in (credential, node.data_dir / "admin.sock")] == [
        0o600
    ] * 2


def read(path):
    with contextlib.suppress(FileNotFoundError):
        return path.read_bytes()
    return b""


def test_nomads_own_cli_works_over_tls_with_a_token(cluster, alloc, tmp_path):
    def nomad(*args, stdin=""):
        done = cluster.cli(*args, program=require("nomad"), stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout

    nomad("acl", "policy", "apply", "ops", "-", stdin='namespace "default" { policy = "read" }')
    assert 'policy = "read"' in nomad("acl", "policy", "info", "ops")
    token = orjson.loads(nomad("acl", "token", "create", "-json", "-name=ci", "-policy=ops", "-ttl=1h"))
    assert "renamed" in nomad("acl", "token", "update", "-name=renamed", token["AccessorID"])
    assert token["AccessorID"] in nomad("acl", "token", "list")
    flag = f"-token={token['SecretID']}"
    assert "ops" in nomad("acl", "token", "self", flag)
    assert "running" in nomad("job", "status", flag, "web")
    assert "Permission denied" in cluster.cli("job", "stop", flag, "web", program=require("nomad")).stderr
    assert nomad("alloc", "logs", alloc["ID"]) == "hello\n"
    assert nomad("alloc", "exec", "-i=false", alloc["ID"], "/bin/echo", "inside") == "inside\n"
    nomad("acl", "token", "delete", token["AccessorID"])
    nomad("acl", "policy", "delete", "ops")


def test_our_own_commands(cluster):
    def moorage(*args, stdin=""):
        done = cluster.cli("acl", *args, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    moorage("policy", "apply", "mine", "-", stdin='node { policy = "read" }')
    assert "mine" in moorage("policy", "list")
    assert "node {" in moorage("policy", "info", "mine")
    made = moorage("token", "create", "-policy=mine", "-policy=typo", "-ttl=1h")
    assert 'no policy "typo"' in made
    accessor, secret = re.findall(r"ID += (\S+)", made)
    assert secret not in moorage("token", "self", f"-token={secret}")
    assert "mine, typo" in moorage("token", "update", "-name=new", accessor)
    assert accessor in moorage("token", "list")
    moorage("token", "delete", accessor)
    accessor, _ = re.findall(r"ID += (\S+)", moorage("join-token", "create"))
    assert accessor in moorage("join-token", "list")
    assert accessor in moorage("join-token", "delete", accessor[:8])
    assert "node1" in moorage("nodes")
    assert "already done" in cluster.cli("acl", "bootstrap").stderr


def test_bootstrap_works_once_and_again_after_a_reset():
    with LiveCluster(servers=1, nodes=0, server_config=PATIENT) as cluster:
        server = cluster.servers[0]
        assert refusal(server.api, "PUT", "/v1/acl/bootstrap") == (400, "ACL support disabled")
        (server.config_dir / "acl.hcl").write_text("acl { enabled = true }")
        server.restart()
        cluster.leader()
        first = server.api.put("/v1/acl/bootstrap")
        done = f"ACL bootstrap already done (reset index: {first['CreateIndex']})"
        assert refusal(server.api, "PUT", "/v1/acl/bootstrap") == (400, done)
        (server.data_dir / "server" / "acl-bootstrap-reset").write_text(f"{first['CreateIndex']}\n")
        chosen = new_secret()
        assert server.api.put("/v1/acl/bootstrap", {"BootstrapSecret": chosen})["SecretID"] == chosen
        assert len(client(server, chosen).get("/v1/acl/tokens")) == 2
        assert refusal(server.api, "PUT", "/v1/acl/bootstrap")[0] == 400


def test_a_deleted_initial_token_stays_deleted():
    with LiveCluster(servers=1, nodes=0, secure=True) as cluster:
        server = cluster.servers[0]
        successor = client(server, server.api.put("/v1/acl/token", {"Type": "management"})["SecretID"])
        successor.delete(f"/v1/acl/token/{server.api.get('/v1/acl/token/self')['AccessorID']}")
        server.restart()
        until("the server", lambda: successor.get("/v1/acl/tokens"))
        assert refusal(server.api, "GET", "/v1/jobs") == UNKNOWN
