"""`moorage dev`: a whole cluster on this machine, and a partition at hand."""

from __future__ import annotations

import contextlib
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from moorage.cli.connection import with_api
from moorage.cli.flags import Switch
from moorage.cli.interrupts import interrupt_once
from moorage.cli.job_file import JobFile, read_job_file
from moorage.cli.link_flag import link_flag
from moorage.cli.lookup import Json
from moorage.cli.monitor import follow_evaluation
from moorage.cli.output import heading, say, table, warn
from moorage.cli.render import client_status, host_and_port, plural, site_of
from rpc.api_client import DEFAULT_ADDRESS, ApiClient, setting

if TYPE_CHECKING:
    from chaos.live.cluster import LiveCluster
    from chaos.live.links import Links
    from chaos.live.plain_links import PlainLinks

_NOMAD_HTTP_PORT = 4646
_MOST_NODES = 30
# In the cluster's folder, which `cut` and `heal` find by asking an agent for its data folder.
_TOXIPROXY_PORT_FILE = "toxiproxy/port"


@click.group(invoke_without_command=True)
@click.option("-job", "job_path", type=click.Path(), help="Run this job file and print its addresses.")
@click.option("-servers", type=click.IntRange(1, 7), default=3, metavar="N", help="Default: 3.")
@click.option(
    "-nodes", type=click.IntRange(0, _MOST_NODES), metavar="N", help="Default: 3, or 2 in each site."
)
@click.option(
    "-sites", type=click.IntRange(0, _MOST_NODES), default=0, metavar="N", help="Named shop-1, shop-2..."
)
@click.option(
    "-toxiproxy",
    cls=Switch,
    default=None,
    help="Put every link through Toxiproxy. With =false, links are direct and cannot be cut.",
)
@link_flag
@click.pass_context
def dev(
    ctx: click.Context,
    job_path: str | None,
    servers: int,
    nodes: int | None,
    sites: int,
    toxiproxy: bool | None,
    link: str | None,
) -> None:
    """Start a throwaway cluster on this machine.

    It listens on loopback only, and runs jobs as you. Ctrl-C ends it and leaves nothing behind.

    \b
    Examples:
      moorage dev -job examples/web.nomad.hcl
      moorage dev cut node1       # in another terminal
      moorage dev heal
      moorage dev -sites 3 -job examples/shops/till.nomad.hcl
    """
    if ctx.invoked_subcommand:
        if any(ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in ctx.params):
            raise click.UsageError(f"The flags of `dev` do not go with `dev {ctx.invoked_subcommand}`.", ctx)
        return
    if link and toxiproxy is False:
        raise click.UsageError("-link needs Toxiproxy.", ctx)
    nodes = (2 if sites else 3) if nodes is None else nodes
    if sites and not 0 < sites * nodes <= _MOST_NODES:
        raise click.UsageError(f"-sites times -nodes must be from 1 to {_MOST_NODES}.", ctx)
    from chaos.live import toxiproxy_binary
    from chaos.live.cluster import LiveCluster
    from chaos.live.shaper import put_nodes_on

    job_file = read_job_file(job_path) if job_path else None
    with _live_errors(), _until_interrupted():
        if proxied := bool(toxiproxy or link):
            toxiproxy_binary.find_or_build(say)
        in_sites = f"{plural(sites, 'site')} of " if sites else ""
        say(f"Starting {plural(servers, 'server')} and {in_sites}{plural(nodes, 'node')}...")
        names = [f"shop-{number}" for number in range(1, sites + 1)]
        with LiveCluster(
            servers,
            nodes,
            sites=names,
            proxied=proxied,
            cuttable=toxiproxy is None,
            host_docker=True,
            first_http_port=_NOMAD_HTTP_PORT,
        ) as cluster:
            if proxied:
                (cluster.folder / _TOXIPROXY_PORT_FILE).write_text(str(cluster.links.port))
            if link:
                put_nodes_on(cluster.links, [node.name for node in cluster.nodes], link)
            _describe(cluster)
            allocs = _run_job(cluster, job_file) if job_file else []
            _suggest(cluster, allocs, toxiproxy is not False)
            _watch_over(cluster)


@contextlib.contextmanager
def _live_errors() -> Iterator[None]:
    from chaos.live.waiting import LiveError

    try:
        yield
    except LiveError as error:
        raise click.ClickException(str(error)) from None


@contextlib.contextmanager
def _until_interrupted() -> Iterator[None]:
    interrupt_once()
    try:
        yield
    except KeyboardInterrupt:
        say("\nStopped. Nothing is left running.")


def _describe(cluster: LiveCluster) -> None:
    say()
    in_sites = any(node.site for node in cluster.nodes)
    table(
        ("Agent", *["Site"] * in_sites, "Address", "Log"),
        [(each.name, *[each.site] * in_sites, each.url, each.log_path) for each in cluster.members],
    )


def _run_job(cluster: LiveCluster, job_file: JobFile) -> list[Json]:
    say()
    api = cluster.api
    reply = api.put("/v1/jobs", {"Job": job_file.job, "Submission": job_file.submission})
    if reply.get("Warnings"):
        warn(reply["Warnings"])
    follow_evaluation(api, reply["EvalID"], verbose=False)
    allocs = [api.get(f"/v1/allocation/{row['ID']}") for row in cluster.allocs(job_file.job["ID"])]
    say()
    for alloc in sorted(allocs, key=lambda alloc: (site_of(alloc), alloc["Name"])):
        ports = alloc["AllocatedResources"]["Shared"]["Ports"] or []
        addresses = [
            ("http://" if port["Label"] == "http" else f"{port['Label']} ")
            + host_and_port(port["HostIP"], port["Value"])
            for port in ports
        ]
        where = f" in {site_of(alloc)}" * bool(site_of(alloc)) + f": {', '.join(addresses)}" * bool(addresses)
        say(
            f"{alloc['Name']} is {client_status(alloc)} on {alloc['NodeName']}{where}",
            color="green",
            bold=True,
        )
    return allocs


def _steps_to_reach(address: str) -> list[tuple[str, str]]:
    """What a shell like this one needs before `moorage` means this program and this cluster."""
    steps = []
    program, found = Path(sys.argv[0]).absolute(), shutil.which("moorage")
    if program.name == "moorage" and not (found and Path(found).resolve() == program.resolve()):
        activate = program.with_name("activate")
        command = (
            f". {shlex.quote(str(activate))}"
            if activate.exists()
            else f'export PATH={shlex.quote(str(program.parent))}:"$PATH"'
        )
        steps.append((command, "put moorage on PATH"))
    if address != (usual := setting("ADDR") or DEFAULT_ADDRESS):
        steps.append((f"export MOORAGE_ADDR={address}", f"in place of {usual}"))
    return steps


def _suggest(cluster: LiveCluster, allocs: list[Json], can_cut: bool) -> None:
    address = cluster.servers[0].url
    job, node = (allocs[0]["JobID"], allocs[0]["NodeName"]) if allocs else ("example", "node1")
    steps = _steps_to_reach(address)
    if not allocs:
        steps += [
            ("moorage job init", "write an example job"),
            ("moorage job run example.nomad.hcl", "run it"),
        ]
    steps.append((f"moorage job status {job}", "see where it runs"))
    if site := cluster.nodes[-1].site if cluster.nodes else "":
        steps.append(("moorage site list", "see the sites"))
    if can_cut:
        steps += [
            (f"moorage dev cut {site or node}", f"cut a {'site' if site else 'node'} off, and look again"),
            ("moorage dev heal", "bring it back"),
            (f"moorage job explain {job}", "read what was decided, and why"),
        ]
    heading("Try, in another terminal:")
    width = max(len(command) for command, _ in steps)
    for command, why in steps:
        say(f"  {command:<{width}}  # {why}")
    say(f"\nThe web UI is at {address}/ui/")
    say(f"The cluster is ready at {address} (Ctrl-C ends it)")


def _watch_over(cluster: LiveCluster) -> None:
    running = cluster.members
    while True:
        time.sleep(1)
        for member in [member for member in running if not member.running]:
            warn(f"{member.name} ended with code {member.exit_code}; see {member.log_path}")
            running.remove(member)


@dev.command()
@click.argument("name")
@with_api
def cut(api: ApiClient, name: str) -> None:
    """Silently cut a node, a server or a site off from all the others.

    Their own HTTP ports still answer you, and the nodes of a site still reach each other.

    \b
    Examples:
      moorage dev cut node1
      moorage dev cut shop-2
    """
    with _live_errors():
        links = _links(api)
        inside = _agents_named(api, links, name)
        for agent in inside:
            links.cut(agent, peers=_agents(links) - inside)
    say(f"{name} is cut off. The others notice within a few seconds.")


@dev.command()
@click.argument("name", required=False)
@with_api
def heal(api: ApiClient, name: str | None) -> None:
    """Undo one cut, or all of them.

    \b
    Example:
      moorage dev heal node1
    """
    with _live_errors():
        links = _links(api)
        for agent in _agents_named(api, links, name) if name else [None]:
            links.heal(agent)
    say(f"{name} is back." if name else "Every link is back.")


def _links(api: ApiClient) -> Links | PlainLinks:
    from chaos.live.init import DISPOSABLE_MARK, PLAIN_LINKS_FOLDER
    from chaos.live.plain_links import PlainLinks

    folder = Path(api.get("/v1/agent/self")["config"]["DataDir"]).parent.parent
    if (folder / DISPOSABLE_MARK).exists() and (folder / PLAIN_LINKS_FOLDER).is_dir():
        return PlainLinks(folder / PLAIN_LINKS_FOLDER)
    from chaos.live.links import Links

    try:
        return Links(int((folder / _TOXIPROXY_PORT_FILE).read_text()))
    except (OSError, ValueError):
        raise click.ClickException(
            f"{api.address} is not part of a `moorage dev` cluster whose links can be cut"
        ) from None


def _agents(links: Links | PlainLinks) -> set[str]:
    return {end for link in links.all() for end in link}


def _agents_named(api: ApiClient, links: Links | PlainLinks, name: str) -> set[str]:
    if name in _agents(links):
        return {name}
    # Stale, so that it also works while the servers have no leader.
    nodes = [node for node in api.get("/v1/nodes", stale=True) if node["Site"]]
    if in_site := {node["Name"] for node in nodes if node["Site"] == name}:
        return in_site
    names = [*sorted(_agents(links)), *sorted({node["Site"] for node in nodes})]
    raise click.ClickException(f'no agent or site is named "{name}"; there are {", ".join(names)}')
