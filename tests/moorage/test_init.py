"""`moorage init`, and agents started from what it writes."""

import asyncio
import contextlib
import stat
from dataclasses import replace
from datetime import timedelta

import pytest
from cryptography import x509

from chaos.live.member import Member
from chaos.live.ports import HOST, Ports
from chaos.live.waiting import until
from jobspec.config_file import load_config
from moorage.agent import warn_of_expiry
from moorage.main import run
from rpc.api_client import ApiClient, ApiError, Tls, UnreachableError
from rpc.auth.certificates import issue
from rpc.auth.exposure import unguarded
from rpc.auth.founding import Founding
from rpc.auth.tls import TlsError, link_tls

SERVERS = ["192.0.2.1", "two.invalid:5000", "2001:db8::3"]


def init(folder, *servers):
    assert run(["init", f"-out={folder}", *servers]) == 0
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def test_every_config_is_sound_and_every_file_private(tmp_path, capsys):
    out = tmp_path / "out"
    files, founding = init(out, *SERVERS), Founding(out)
    folders = [path for path in out.iterdir() if path.is_dir()]
    assert len(folders) == 4
    for folder in folders:
        config, warnings = load_config([folder], environ={})
        assert (warnings, unguarded(config), bool(link_tls(config))) == ([], "", True)
        peers = config.server.join if config.server else config.client.servers
        assert peers == ("192.0.2.1:4647", "two.invalid:5000", "[2001:db8::3]:4647")
        assert config.client or (config.rpc_advertise in peers and config.server.variables_key)
    assert [path for path in (out, *out.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o077] == []

    def holders(secret):
        return sorted(name for name, data in files.items() if secret in data)

    assert holders(founding.token.encode()) == ["admin.env", "secrets.json"]
    assert holders(founding.join_token.encode()) == ["node/security.hcl", "secrets.json"]
    assert holders(founding.authority.key) == ["ca-key.pem"]
    assert founding.token not in capsys.readouterr().out
    assert (
        x509.load_pem_x509_certificate(files["server-192.0.2.1/server.pem"]).not_valid_before_utc.year == 1970
    )


def test_a_second_run_renews_and_adds_and_changes_nothing_else(tmp_path, capsys):
    before, after = init(tmp_path, SERVERS[0]), init(tmp_path, *SERVERS[:2])
    said = capsys.readouterr().out
    assert "Copy only server.pem and server-key.pem to 192.0.2.1" in said and "new CA" not in said
    changed = sorted(name for name in before if before[name] != after[name])
    assert changed == ["server-192.0.2.1/server-key.pem", "server-192.0.2.1/server.pem"]
    assert after["server-two.invalid/security.hcl"] == before["server-192.0.2.1/security.hcl"]


def test_a_new_server_named_alone_is_refused_since_it_would_found_a_rival(tmp_path, capsys):
    before = init(tmp_path, SERVERS[0])
    assert run(["init", f"-out={tmp_path}", SERVERS[1]]) == 1
    assert "name the cluster's other servers too" in capsys.readouterr().err
    assert init(tmp_path, SERVERS[0]).keys() == before.keys()


@pytest.mark.parametrize("away", [["secrets.json"], ["ca-key.pem", "secrets.json"], ["ca.pem"]])
def test_what_is_kept_elsewhere_is_asked_for_and_not_made_anew(tmp_path, capsys, away):
    before = init(tmp_path, SERVERS[0])
    for name in away:
        (tmp_path / name).unlink()
    assert run(["init", f"-out={tmp_path}", *SERVERS]) == 1
    assert f"lacks {' and '.join(away)}:" in capsys.readouterr().err
    assert sum(path.is_file() for path in tmp_path.rglob("*")) == len(before) - len(away)


def test_a_new_ca_keeps_the_secrets_and_works_beside_the_old_one(tmp_path, capsys):
    old, folder = init(tmp_path, HOST), tmp_path / f"server-{HOST}"
    for name in ("ca.pem", "ca-key.pem"):
        (tmp_path / name).unlink()
    new = init(tmp_path, HOST)
    assert "Made a new CA" in capsys.readouterr().out
    assert (new["secrets.json"], new["ca.pem"] != old["ca.pem"]) == (old["secrets.json"], True)
    (folder / "ca.pem").write_bytes(old["ca.pem"] + new["ca.pem"])
    for files in (old, new):
        for name in ("server.pem", "server-key.pem"):
            (folder / name).write_bytes(files[f"{folder.name}/{name}"])
        assert link_tls(load_config([folder])[0])


@pytest.mark.parametrize("servers", [["0.0.0.0"], ['a"b'], ["a..b"], ["a:0"], ["a", "a:1"], ["../a"]])
def test_a_bad_address_writes_nothing(tmp_path, capsys, servers):
    assert run(["init", f"-out={tmp_path / 'out'}", *servers]) == 1
    assert "unexpected" not in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_server_with_the_wrong_certificate_is_told_at_once(tmp_path):
    init(tmp_path, HOST)
    folder, ours = tmp_path / f"server-{HOST}", Founding(tmp_path).authority
    config, _ = load_config([folder])
    for pair, problem in [
        (issue(ours, "client.global.nomad"), "Hostname mismatch"),
        (issue(ours, "server.global.nomad", life=timedelta(days=-1)), "has expired"),
        (issue(Founding(tmp_path / "other").authority, "server.global.nomad"), "issuer"),
    ]:
        (folder / "server.pem").write_bytes(pair.certificate)
        (folder / "server-key.pem").write_bytes(pair.key)
        with pytest.raises(TlsError, match=problem):
            link_tls(config)
    with pytest.raises(TlsError, match=r"cannot read tls\.ca_file"):
        link_tls(replace(config, tls=replace(config.tls, ca_file=str(tmp_path / "missing"))))


@pytest.mark.parametrize(("days", "warns"), [(10, True), (1000, False)])
def test_a_certificate_near_its_end_is_warned_of(tmp_path, caplog, days, warns):
    pair = issue(Founding(tmp_path).authority, "server.global.nomad", life=timedelta(days=days))
    (file := tmp_path / "server.pem").write_bytes(pair.certificate)

    async def begin():
        watch = asyncio.create_task(warn_of_expiry(lambda: str(file)))
        await asyncio.sleep(0)
        assert watch.cancel()

    asyncio.run(begin())
    assert ("renew it" in caplog.text) == warns


def test_the_folders_run_as_they_are(tmp_path):
    with contextlib.ExitStack() as cleanup:
        ports = cleanup.enter_context(contextlib.closing(Ports()))
        rpc = f"{HOST}:{ports.reserve()}"
        init(out := tmp_path / "out", rpc)
        members = {}
        for name, written in (("server", f"server-{HOST}"), ("node", "node")):
            http, environ = ports.reserve(), {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
            member = members[name] = Member(tmp_path / name, f"{HOST}:{http}", rpc, environ)
            cleanup.callback(member.close)
            (out / written).replace(member.config_dir)
            here = f'data_dir = "{member.data_dir}"\nports {{ http = {http} }}\n'
            (member.config_dir / "z.hcl").write_text(here + "tls { verify_https_client = true }")
            member.start()
        settings = dict(line.split()[1].split("=") for line in (out / "admin.env").read_text().splitlines())
        pair = issue(Founding(out).authority, "cli.global.nomad")
        (tmp_path / "cli.pem").write_bytes(pair.certificate + pair.key)

        def api(**tls):
            address = f"https://{members['server'].http_address}"
            return ApiClient(address, token=settings["NOMAD_TOKEN"], tls=Tls(**tls))

        trusting = {"ca_cert": settings["NOMAD_CACERT"]}
        known = api(**trusting, client_cert=str(tmp_path / "cli.pem"))
        until("the node to join", lambda: [node["Status"] for node in known.get("/v1/nodes")] == ["ready"])
        with pytest.raises(UnreachableError, match="NOMAD_CACERT"):
            api(client_cert=str(tmp_path / "cli.pem")).get("/v1/nodes")
        (cas := tmp_path / "cas").mkdir()
        (cas / "another.pem").write_bytes(Founding(tmp_path / "another").authority.certificate)
        (cas / "ours.pem").write_bytes((out / "ca.pem").read_bytes())
        assert api(ca_path=str(cas), client_cert=str(tmp_path / "cli.pem")).get("/v1/nodes")
        with pytest.raises(ApiError) as refused:
            api(**trusting).get("/v1/nodes")
        assert refused.value.status == 0


def test_a_second_run_says_what_it_leaves_as_it_was(tmp_path, capsys):
    init(tmp_path, "10.0.0.1", "10.0.0.2")
    init(tmp_path, "-new-ca", "-nodes=500", "10.0.0.1")
    warnings = capsys.readouterr().err
    assert "-nodes changed nothing" in warnings and "left as it was: server-10.0.0.2" in warnings
