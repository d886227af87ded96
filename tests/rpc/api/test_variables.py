"""Variables through both command lines, and what their keys protect."""

import base64

import orjson
import pytest

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from rpc.api_client import ApiError
from tests.support.programs import require
from tests.support.workloads import put_variable

OLD, NEW = (base64.b64encode(letter * 32).decode() for letter in (b"o", b"n"))


def keys(*listed):
    return f"variables_key = {orjson.dumps(listed).decode()}"


@pytest.fixture(scope="module")
def cluster():
    with LiveCluster(nodes=0) as cluster:
        yield cluster


@pytest.mark.parametrize("name", ["moorage", "nomad"])
def test_put_get_list_and_purge_with_check_and_set(cluster, name, tmp_path):
    program, path = require(name) if name == "nomad" else None, f"{name}-cli/db"

    def var(*args, stdin="", fails=False):
        done = cluster.cli("var", *args, stdin=stdin, program=program)
        assert bool(done.returncode) == fails, done.stderr
        return done.stdout + done.stderr

    (tmp_path / "pem").write_text("two\nlines\n")
    first = orjson.loads(var("put", path, "a=b=c", f"pem=@{tmp_path}/pem", "piped=-", stdin="ü"))
    assert first["Items"] == {"a": "b=c", "pem": "two\nlines\n", "piped": "ü"}
    assert var("get", "-item=pem", path) == "two\nlines\n"
    assert "conflict" in var("put", path, "a=2", fails=True).lower()
    (tmp_path / "saved.json").write_text(var("get", "-out=json", path))
    second = orjson.loads(var("put", f"@{tmp_path}/saved.json", "a=2"))
    assert second["Items"] == first["Items"] | {"a": "2"} and second["CreateIndex"] == first["CreateIndex"]
    var("put", f"@{tmp_path}/saved.json", fails=True)
    (tmp_path / "spec.hcl").write_text(f'path = "{path}"\nitems {{\n a = "3"\n}}\n')
    assert orjson.loads(var("put", "-force", f"@{tmp_path}/spec.hcl"))["Items"] == {"a": "3"}
    assert cluster.cli("var", "put", "-in=hcl", "-", stdin=var("get", "-out=hcl", path)).returncode == 0
    assert "is at index" in cluster.cli("var", "put", f"/{path}/", "a=4").stderr
    assert var("list", "-out=terse", f"{name}-cli").split() == [path]
    var("purge", f"-check-index={second['ModifyIndex']}", path, fails=True)
    var("purge", path)
    assert "not found" in var("get", path, fails=True).lower()


def test_a_variable_is_printed_as_hcl_that_reads_back_or_through_a_template(cluster):
    items = {"plain": "1", "odd key": 'a "b" \\ ${c} ${ %{d}\n\x1b\x7f ü'}
    cluster.api.put("/v1/var/printed", {"Items": items})
    again = cluster.cli(
        "var", "put", "-in=hcl", "-", stdin=cluster.cli("var", "get", "-out=hcl", "printed").stdout
    )
    assert orjson.loads(again.stdout)["Items"] == items

    def printed(command, *flags):
        done = cluster.cli("var", command, *flags, "printed")
        return done.stdout + done.stderr

    assert printed("get", "-out=go-template", "-template={{.Path}}={{.Items.plain}}") == "printed=1"
    assert printed("list", "-template={{range .}}{{.Path}};{{end}}", "-out=go-template") == "printed;"
    assert "need each other" in printed("get", "-out=go-template")
    assert "need each other" in printed("get", "-template=x")


@pytest.mark.parametrize(
    ("path", "body", "status", "complaint"),
    [
        ("a.b", {"Items": {"k": "v"}}, 400, "Invalid path"),
        ("x" * 129, {"Items": {"k": "v"}}, 400, "Invalid path"),
        ("nomad/other", {"Items": {"k": "v"}}, 400, "only jobs, kv"),
        ("a", {"Items": {}}, 400, "at least one item"),
        ("a", {"Items": {"k": 1}}, 400, "Invalid request body"),
        ("a", {"Items": {"k": "v" * 65536}}, 400, "64 KiB"),
        ("a", {"Items": {"k": "v"}, "Namespace": "prod"}, 400, "does not exist"),
        ("a", {"Items": {"k": "v"}, "Lock": {"TTL": "10s"}}, 501, "locks"),
    ],
    ids=range(8),
)
def test_bad_variables_are_refused_by_name(cluster, path, body, status, complaint):
    with pytest.raises(ApiError, match=complaint) as refusal:
        cluster.api.put(f"/v1/var/{path}", body)
    assert refusal.value.status == status


def test_a_snapshot_opens_only_with_the_key_which_can_be_rotated(tmp_path):
    snapshot = tmp_path / "state.snap"
    with LiveCluster(nodes=0, server_config=keys(OLD)) as first:
        put_variable(first, "db", password="hunter2")
        assert first.cli("operator", "snapshot", "save", snapshot).returncode == 0
        stored = [file for file in first.servers[0].data_dir.rglob("*") if file.is_file()]
        assert stored and not any(b"hunter2" in file.read_bytes() for file in stored)

    with LiveCluster(nodes=0, server_config=keys(NEW)) as second:
        server = second.servers[0]

        def restart_with(*listed):
            (server.config_dir / "9.hcl").write_text(f"server {{\n{keys(*listed)}\n}}\n")
            server.restart()
            return until("the variable", lambda: second.api.get("/v1/var/db"))["Items"]

        assert second.cli("operator", "snapshot", "restore", "-force", snapshot).returncode == 0
        second.leader()
        for request in (lambda: second.api.get("/v1/var/db"), lambda: put_variable(second, "new", k="v")):
            with pytest.raises(ApiError, match="encrypted under the variables_key with fingerprint"):
                request()
        assert restart_with(NEW, OLD) == {"password": "hunter2"}
        until("the rotation", lambda: "is now wrapped" in server.log())
        assert restart_with(NEW) == {"password": "hunter2"}
        assert put_variable(second, "new", k="v")["Items"] == {"k": "v"}
