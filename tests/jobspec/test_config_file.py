from pathlib import Path

import pytest

from fsm.records.base import MINUTE, SECOND
from fsm.records.node import HostVolume, Room
from jobspec.config_file import load_config
from jobspec.errors import SpecError

SERVER = 'data_dir = "/data"\nserver { enabled = 1 }\n'
CLIENT = 'data_dir = "/data"\nclient { enabled = true, servers = ["s1"] }\n'


@pytest.fixture
def load(tmp_path: Path):
    def load(*texts: str, environ=None):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.hcl").write_text(text)
        return load_config([tmp_path], environ or {})

    return load


def test_defaults_are_closed(load):
    config, warnings = load(SERVER)
    assert (config.http_bind, config.rpc_advertise) == ("127.0.0.1:4646", "127.0.0.1:4647")
    assert (config.insecure, config.client, warnings) == (False, None, [])
    assert load(SERVER, environ={"MOORAGE_INSECURE": "1"})[0].insecure


def test_later_files_win_key_by_key_and_lists_of_servers_add_up(load):
    config, _ = load(
        CLIENT + 'client { node_class = "a"\n meta { x = 1, y = 1 } }',
        'client { meta = { "y" = 2 }\n server_join { retry_join = ["s2:5000", "::1"] } }',
        '{"client": [{"node_class": "b", "servers": ["s3"]}], "ports": {"http": 80}}',
    )
    assert config.client.servers == ("s1:4647", "s3:4647", "s2:5000", "[::1]:4647")
    assert (config.client.node_class, config.client.meta) == ("b", {"x": "1", "y": "2"})
    assert config.http_bind == "127.0.0.1:80"


def test_a_nodes_settings(load):
    config, warnings = load(
        CLIENT,
        """client {
          shutdown_orphaned_tasks = true
          reserved { memory = 64, reserved_ports = "22, 80-81" }
          host_volume "certs" { path = "/etc/ssl", read_only = "true" }
        }
        plugin "raw_exec" { config { enabled = 1 } }
        dial_via = { "s1" = "proxy:9000" }""",
    )
    client = config.client
    assert (client.fence_ns, client.reserved, client.reserved_ports) == (
        MINUTE,
        Room(memory_mb=64),
        (22, 80, 81),
    )
    assert client.host_volumes == {"certs": HostVolume("/etc/ssl", read_only=True)}
    assert client.plugins == {"raw_exec": {"enabled": True}}
    assert (config.dial_via, warnings) == ({"s1:4647": "proxy:9000"}, [])


def test_a_servers_settings(load):
    config, _ = load(SERVER + 'server { heartbeat_grace = "3s", server_join { retry_interval = "2s" } }')
    assert (config.server.heartbeat_grace_ns, config.server.join_interval_ns) == (3 * SECOND, 2 * SECOND)


def test_a_node_uses_the_server_in_its_own_process(load):
    config, _ = load(SERVER + "client { enabled = true }\nports { rpc = 5000 }")
    assert config.client.servers == ("127.0.0.1:5000",)


def test_a_wildcard_is_bound_but_never_advertised(load):
    config, _ = load(SERVER + 'bind_addr = "0.0.0.0"\nadvertise { http = "name" }')
    assert (config.rpc_bind, config.http_advertise) == ("0.0.0.0:4647", "name:4646")
    assert not config.rpc_advertise.startswith("0.0.0.0")


def test_a_key_with_no_effect_is_warned_of_once(load):
    [warning] = load(SERVER + "sentinel { a = 1 }\ndisable_update_check = true", "sentinel {}")[1]
    assert warning.endswith("0.hcl:3:1: sentinel has no effect in moorage")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "server {\n  bootstrap_expet = 3\n}",
            '1.hcl:2:3: unknown key "server.bootstrap_expet"; did you mean',
        ),
        ("node_class = 1", "belongs in the client block"),
        ('plugin "raw_exec" { config { enable = true } }', 'did you mean "enabled"'),
        ("ports { http = 70000 }", "ports.http must be a whole number from 1 to 65535"),
        ('server { heartbeat_grace = "10" }', "must be a duration"),
        ("server = 1", "server must be a block"),
        ('client { servers = ["provider=aws"] }', "cloud provider"),
        ('client { host_volume "a" { path = "a" } }', "absolute path"),
        ("client { disable_remote_exec = true }", "disable_remote_exec"),
        ("client { enabled = false }", "enables nothing"),
        ("name = bare", "strings take double quotes"),
        ("client {", "never closed"),
    ],
)
def test_mistake_is_named(load, text, words):
    with pytest.raises(SpecError) as raised:
        load(CLIENT, text)
    assert words in str(raised.value)


@pytest.mark.parametrize(
    "line", ['variables_key = "hunter2"', 'variables_key = "hunter2', 'tokn = 1, token = "hunter2"']
)
def test_a_line_that_sets_a_secret_is_not_shown(load, line):
    with pytest.raises(SpecError, match=r"1\.hcl:2:") as raised:
        load(SERVER, f"server {{\n{line}\n}}")
    assert "hunter2" not in str(raised.value)


def test_a_missing_file_is_named(tmp_path: Path):
    with pytest.raises(SpecError, match=r"cannot read .*absent\.hcl: No such file"):
        load_config([tmp_path / "absent.hcl"])


def test_windows_files(tmp_path: Path):
    (tmp_path / "a.hcl").write_bytes((SERVER + 'name = "café"').replace("\n", "\r\n").encode("utf-16"))
    assert load_config([tmp_path / "a.hcl"])[0].name == "café"
