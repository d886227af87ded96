"""`moorage init`."""

import re
import shlex
from pathlib import Path

import click
import orjson
from click.core import ParameterSource

from moorage.cli.output import say, table, warn

_RPC_PORT, _HTTP_PORT = 4647, 4646
# Host and RPC port, by the name of the server's folder.
_Servers = dict[str, tuple[str, int]]

_SERVER = """\
name      = "{name}"
data_dir  = "/var/lib/moorage"
bind_addr = "{bind}"

ports {{
  rpc = {port}
}}

advertise {{
  http = "{host}"
  rpc  = "{host}"
}}

server {{
  enabled          = true
  bootstrap_expect = {count}

  server_join {{
    retry_join = {servers}
  }}
}}
"""

_NODE = """\
# A node takes its host's name. It dials the servers, and listens on loopback only.
data_dir   = "/var/lib/moorage"
datacenter = "{datacenter}"

client {{
  enabled   = true
  node_pool = "{pool}"
  servers   = {servers}
}}
"""


@click.command()
@click.argument("addresses", metavar="SERVER...", nargs=-1, required=True)
@click.option(
    "-out",
    type=click.Path(file_okay=False, path_type=Path),
    default="moorage-cluster",
    help="The folder to write. By default moorage-cluster.",
)
@click.option(
    "-nodes",
    type=click.IntRange(1),
    default=100,
    help="How many nodes its join token is for. By default 100.",
)
@click.option("-pool", default="default", help='Their node pool. By default "default".')
@click.option("-datacenter", default="dc1", help='Their datacenter. By default "dc1".')
@click.option("-new-ca", is_flag=True, help="Replace the CA with a successor. Nodes follow by themselves.")
@click.option("-drop-old-ca", is_flag=True, help="Stop trusting the CAs that -new-ca replaced.")
def init(
    addresses: tuple[str, ...],
    out: Path,
    nodes: int,
    pool: str,
    datacenter: str,
    new_ca: bool,
    drop_old_ca: bool,
) -> None:
    """Write the configs, certificates and secrets of a cluster that is safe to expose.

    Each SERVER is the name or IP address at which nodes reach one server. Three servers survive the loss
    of one. Run again on the same folder, it keeps the CA, the secrets and every config, renews the servers'
    certificates, and adds any new server that is named beside them.

    \b
    Example:
      moorage init 10.0.0.1 10.0.0.2 10.0.0.3
    """
    from rpc.auth.exposure import is_loopback
    from rpc.auth.founding import Founding, FoundingError, JoinLimits, write_once

    if not all(re.fullmatch(r"[\w.-]{1,128}", name) for name in (pool, datacenter)):
        raise click.UsageError("-pool and -datacenter take letters, digits and the signs _ . -")
    servers = _read_servers(addresses)
    known = sorted(path.name for path in out.glob("server-*") if path.is_dir())
    _refuse_a_rival(out, known, servers)
    if new_ca and drop_old_ca:
        raise click.UsageError("give every server its files from -new-ca before you use -drop-old-ca")
    if (new_ca or drop_old_ca) and not (out / "ca.pem").exists():
        raise click.ClickException(f"{out} has no ca.pem: name the cluster's folder with -out")
    listed = orjson.dumps([f"{_bracketed(host)}:{port}" for host, port in servers.values()]).decode()
    try:
        founding = Founding(out, JoinLimits(pool, datacenter, nodes))
        if new_ca:
            founding.rotate_authority()
        if drop_old_ca:
            founding.drop_old_authorities()
        for name, (host, port) in servers.items():
            founding.equip_server(out / name, host)
            bind = host if is_loopback(host) else "::" if ":" in host else "0.0.0.0"
            values = {"name": name, "host": host, "port": port, "count": len(servers), "servers": listed}
            write_once(out / name / "agent.hcl", _SERVER.format(bind=bind, **values))
        founding.equip_node(out / "node")
    except FoundingError as error:
        raise click.ClickException(str(error)) from None
    write_once(out / "node" / "agent.hcl", _NODE.format(servers=listed, pool=pool, datacenter=datacenter))
    first_host, _ = next(iter(servers.values()))
    settings = {
        "ADDR": f"https://{_bracketed(first_host)}:{_HTTP_PORT}",
        "CACERT": str(founding.ca_file.absolute()),
        "TOKEN": founding.token,
    }
    lines = (f"export NOMAD_{name}={shlex.quote(value)}\n" for name, value in settings.items())
    write_once(out / "admin.env", "".join(lines))
    if known:
        _describe_renewal(out, known, servers, founding.has_new_ca, new_ca or drop_old_ca)
        _warn_of_what_is_left(known, servers, new_ca or drop_old_ca)
        if new_ca:
            say("\nOnce every server has them, run this again with -drop-old-ca.")
    else:
        _describe(out, servers)


def _read_servers(addresses: tuple[str, ...]) -> _Servers:
    from jobspec.config_keys import split_address

    servers: _Servers = {}
    for address in addresses:
        try:
            host, port = split_address(address)
            if host in ("0.0.0.0", "::") or "%" in host or not host.encode("idna"):
                raise ValueError("an address that other machines can dial")
        except ValueError as wanted:
            what = "a valid host name" if isinstance(wanted, UnicodeError) else wanted
            raise click.ClickException(f"{address!r} is not {what}") from None
        if (name := f"server-{host.replace(':', '-')}") in servers:
            raise click.ClickException(f"{host} is named twice: each server needs a host of its own")
        servers[name] = (host, port or _RPC_PORT)
    return servers


def _refuse_a_rival(out: Path, known: list[str], servers: _Servers) -> None:
    """New servers that knew of none of the old ones would found a second cluster under the same CA."""
    if known and not any(name in servers for name in known):
        raise click.ClickException(
            f"{out} is for {', '.join(known)}. To add a server, name the cluster's other servers too. "
            "For a new cluster, use another -out, or move those folders away to keep the CA and the secrets"
        )


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _describe_renewal(
    out: Path, known: list[str], servers: _Servers, has_new_ca: bool, rotates: bool
) -> None:
    """A running server's config may have moved on, to another variables_key say, and must not be undone."""
    say(f"Made {'a new CA and ' * has_new_ca}new certificates in {out}, and kept all else:")
    files = "ca.pem, " * rotates + "server.pem and server-key.pem"
    rows = [
        (f"{name}/", f"Copy only {files} to {host}, and send its agent SIGHUP")
        if name in known
        else (f"{name}/", f"Copy to {host} as /etc/moorage.d")
        for name, (host, _) in servers.items()
    ]
    table(("File", "Use"), rows, indent="  ")
    if has_new_ca:
        say("\nWithout -new-ca, no agent knows this CA. First append ca.pem to every agent's own.")


def _warn_of_what_is_left(known: list[str], servers: _Servers, rotates: bool) -> None:
    source = click.get_current_context().get_parameter_source
    flags = [
        f"-{name}" for name in ("nodes", "pool", "datacenter") if source(name) is ParameterSource.COMMANDLINE
    ]
    if flags:
        warn(f"{', '.join(flags)} changed nothing: `moorage acl join-token create` makes further tokens")
    if rotates and (others := [name for name in known if name not in servers]):
        warn(
            f"Not named, and so left as it was: {', '.join(others)}. "
            "A server with a certificate from the old CA is shut out once that is dropped"
        )


def _describe(out: Path, servers: _Servers) -> None:
    say(f"Wrote {out}:")
    rows = [(f"{name}/", f"Copy to {host} as /etc/moorage.d") for name, (host, _) in servers.items()]
    rows += [
        ("node/", "Copy to every node as /etc/moorage.d. Its join token lasts 30 days from the first start"),
        ("admin.env", "The address and the management token, for `moorage` and `nomad` alike"),
        ("ca-key.pem, secrets.json", "Keep these off the fleet, and keep a copy"),
    ]
    table(("File", "Use"), rows, indent="  ")
    say("\nOn each machine:  moorage agent -config=/etc/moorage.d")
    say(f"Here:             . {shlex.quote(str(out.absolute() / 'admin.env'))} && moorage node status")
