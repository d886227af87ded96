from datetime import UTC, datetime, timedelta

import pytest

from chaos.live.cluster import LiveCluster
from moorage.doctor.findings import of_certificate


def findings(ran):
    return {
        (line[:4].strip(), line[6:18].strip()): line[20:] for line in ran.out.splitlines() if line[0] != " "
    }


def test_it_finds_what_is_wrong_with_a_machine_and_with_a_cluster(command, dead_address):
    assert "-config FILE" in command("doctor").out
    with LiveCluster(servers=1, nodes=1, secure=True) as cluster:
        server, node = cluster.members
        assert "is valid" in command("config", "validate", node.config_dir).out
        machine = findings(ran := command("doctor", "-config", node.config_dir))
        assert ran.code == 0 and {("ok", "reach"), ("ok", "disk"), ("ok", "certificates")} <= machine.keys()

        node.kill()
        cluster.wait_node(node, "down")
        flags = ("-address", server.url, "-ca-cert", cluster.founding.ca_file)
        assert "Give a token" in command("doctor", *flags).out
        seen = findings(command("doctor", *flags, "-token", cluster.founding.token))
        assert seen["warn", "reach"] == "1 node silent: node1"
        assert "one failure stops all scheduling" in seen["warn", "servers"]
        assert "lasts until" in seen["ok", "certificates"]
        assert "node1" in command("node", "list", *flags, "-token", cluster.founding.token).out

        server.kill()
        assert "refused" in findings(ran := command("doctor", "-config", node.config_dir))["fail", "reach"]
        assert ran.code == 1


@pytest.mark.parametrize("words", [("config", "validate"), ("doctor", "-config")])
def test_a_mistake_in_a_config_is_named(command, tmp_path, words):
    (tmp_path / "a.hcl").write_text('data_dir = "/x"\nclient {\n enabled = true\n site = "shop 1"\n}')
    ran = command(*words, tmp_path)
    assert ran.code == 1 and "a.hcl:4" in ran.out + ran.err and "letters, digits" in ran.out + ran.err


@pytest.mark.parametrize(("days", "level"), [(100, "ok"), (80, "warn"), (-1, "fail")])
def test_a_certificate_is_judged_by_the_time_that_it_has_left(days, level):
    assert of_certificate("it", datetime.now(UTC) + timedelta(days=days)).level == level


def test_help_is_a_command_too(command):
    assert command("help").out == command("-help").out
    assert command("help", "job", "list").out.startswith("Usage: moorage job list")
