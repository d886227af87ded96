"""A stolen node gets only what it ran, before and after a restore; and a dead one is replaced in one step."""

import dataclasses
import shutil

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from rpc.link.protocol import Welcome
from tests.rpc.api.jobs import deploy, source
from tests.rpc.auth.helpers import hello, new_pass
from tests.rpc.auth.test_links import dial, first_word


def token(cluster, *flags):
    shown = cluster.cli("acl", "join-token", "create", *flags).stdout
    return next(line.split()[-1] for line in shown.splitlines() if line.startswith("Secret ID"))


def test_a_join_token_fixes_what_a_node_may_claim(cluster):
    server, secret = cluster.servers[0], token(cluster, "-pool=tills", "-meta=shop=17", "-uses=2")
    node = new_pass(secret)

    def says(session, **claims):
        return first_word(cluster, server, node, hello(node.node_id, session, **{"pool": "tills", **claims}))

    for claim in ({"pool": "payments"}, {"datacenter": "hq"}, {"name": "node1"}):
        assert f"node allow -{next(iter(claim))}=" in says(1, **claim).reason
    assert isinstance(says(1, meta={"shop": "18", "own": "x"}), Welcome)
    assert server.api.get(f"/v1/node/{node.node_id}")["Meta"] == {"shop": "17", "own": "x"}
    assert cluster.cli("node", "allow", "-datacenter=hq", node.node_id).returncode == 0
    assert isinstance(says(2, datacenter="hq"), Welcome)

    twin = new_pass(secret)
    assert "node replace" in dial(cluster, server, dataclasses.replace(twin, name=node.name))
    assert dial(cluster, server, twin) == ""
    assert "used up" in dial(cluster, server, new_pass(secret))


def test_what_a_token_leaves_open_is_fixed_by_the_first_report(cluster):
    server, node = cluster.servers[0], new_pass(token(cluster, "-pool=*"))
    assert isinstance(first_word(cluster, server, node, hello(node.node_id, 1, pool="a")), Welcome)
    assert 'pool "a"' in first_word(cluster, server, node, hello(node.node_id, 2, pool="b")).reason


def test_a_node_is_in_the_site_that_its_join_token_names_and_no_other(cluster):
    server = cluster.servers[0]

    def says(node, session, site):
        return first_word(cluster, server, node, hello(node.node_id, session, site=site))

    named, siteless, any_site = (new_pass(token(cluster, *f)) for f in (["-site=a"], [], ["-site=*"]))
    assert 'joined with the site "a"' in says(named, 1, "b").reason
    assert "names no site" in says(named, 1, "").reason
    assert isinstance(says(named, 1, "a"), Welcome)
    assert "joined with no site" in says(siteless, 1, "a").reason
    assert isinstance(says(any_site, 1, "b"), Welcome)
    assert 'joined with the site "b"' in says(any_site, 2, "a").reason
    assert cluster.cli("node", "allow", "-site=a", any_site.node_id).returncode == 0
    assert isinstance(says(any_site, 2, "a"), Welcome)
    assert "cannot name a site" in cluster.cli("acl", "join-token", "create", "-site=a/b").stderr


def test_a_restore_onto_a_fresh_server_loses_neither_a_join_nor_a_revocation(tmp_path):
    with LiveCluster(servers=1, nodes=2, secure=True) as cluster:
        server, (honest, stolen) = cluster.servers[0], cluster.nodes
        assert cluster.cli("operator", "snapshot", "save", tmp_path / "s").returncode == 0
        late = cluster.add_node()
        for path in ("nomad/jobs/web", "nomad/jobs/other"):
            cluster.cli("var", "put", path, "a=b")
        cluster.run_job(source("web", job='type = "system"', group=""))
        cluster.wait_running("web", 3)
        revoked = cluster.cli("node", "revoke", "-yes", stolen.name).stdout
        assert revoked.split("Variables to Change")[1].split() == ["nomad/jobs/web"]
        assert (
            "Jobs Removed"
            in cluster.cli("operator", "snapshot", "restore", "-dry-run", tmp_path / "s").stdout
        )

        server.kill()
        shutil.rmtree(server.data_dir)
        server.start()
        cluster.leader()
        assert cluster.cli("operator", "snapshot", "restore", tmp_path / "s").returncode == 0
        for node in (honest, late):
            until(
                f"{node.name} to return",
                lambda n=node: (row := cluster.node_row(n)) and row["Moorage"]["Unclaimed"],
            )
        assert [row["Name"] for row in server.api.get("/v1/acl/nodes") if row["RevokeTime"]] == [stolen.name]
        assert not cluster.node_row(stolen)["Moorage"]["Unclaimed"]
        assert f"revoked after the snapshot, and stay so: {stolen.name}" in server.log()


def test_a_dead_machine_is_replaced_in_one_step_and_leaves_no_warning():
    with LiveCluster(servers=1, nodes=1, secure=True) as cluster:
        (node,) = cluster.nodes
        deploy(cluster, "web")
        assert "turn it off" in cluster.cli("node", "replace", "-yes", node.name).stderr
        node.power_cut()
        cluster.wait_node(node, "disconnected")
        line = cluster.cli("node", "replace", "-yes", node.name).stdout.splitlines()[-1]
        shutil.rmtree(node.data_dir)
        (node.config_dir / "9.hcl").write_text(f"client {{\n{line}\n}}\n")
        node.start()
        cluster.wait_running("web")
        assert "Out of Reach" not in cluster.cli("job", "status", "web").stdout
        assert "Warning" not in cluster.cli("job", "stop", "web").stderr


def test_a_snapshot_s_variables_open_only_with_its_key(tmp_path):
    with LiveCluster(servers=1, nodes=0) as cluster:
        server, file = cluster.servers[0], tmp_path / "s"
        cluster.cli("var", "put", "a", "one=1", "two=2")
        cluster.cli("var", "patch", "a", "three=3", "-delete=one")
        cluster.cli("operator", "snapshot", "save", file)
        (tmp_path / "s.key").rename(tmp_path / "apart")
        server.kill()
        shutil.rmtree(server.data_dir)
        server.start()
        cluster.leader()
        assert "Nothing was restored" in cluster.cli("operator", "snapshot", "restore", file).stderr
        assert (
            cluster.cli("operator", "snapshot", "restore", "-key", tmp_path / "apart", file).returncode == 0
        )
        assert server.api.get("/v1/var/a")["Items"] == {"two": "2", "three": "3"}
