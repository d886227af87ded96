"""The flags of every command that talks to an agent."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from moorage.cli.output import warn
from rpc.api_client import DEFAULT_ADDRESS, ApiClient, ApiError, Tls, setting

_OPTIONS = (
    click.option("-address", metavar="URL", help="The agent's address [MOORAGE_ADDR, NOMAD_ADDR]."),
    click.option("-token", metavar="SECRET", help="An ACL token [MOORAGE_TOKEN, NOMAD_TOKEN]."),
    click.option("-ca-cert", metavar="FILE", help="The CA that signed the agent [NOMAD_CACERT]."),
    click.option(
        "-ca-path", metavar="FOLDER", help="A folder of CAs, if there is no -ca-cert [NOMAD_CAPATH]."
    ),
    click.option("-client-cert", metavar="FILE", help="This client's certificate [NOMAD_CLIENT_CERT]."),
    click.option("-client-key", metavar="FILE", help="Its key [NOMAD_CLIENT_KEY]."),
    click.option("-tls-server-name", metavar="NAME", help="The name to verify [NOMAD_TLS_SERVER_NAME]."),
    click.option("-tls-skip-verify", is_flag=True, help="Trust any certificate [NOMAD_SKIP_VERIFY]."),
    click.option("-no-color", is_flag=True, help="Never use colour [NO_COLOR, NOMAD_CLI_NO_COLOR]."),
    click.option(
        "-namespace", help="Where jobs and variables are, or * for a list of all [NOMAD_NAMESPACE]."
    ),
    # Scripts written for Nomad pass this. The agent refuses one that it does not serve.
    click.option("-region", hidden=True),
)


def with_api(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the connection flags, and pass an `ApiClient` first. It goes right above the function."""

    @functools.wraps(command)
    def connected(*args: Any, **flags: Any) -> Any:
        if flags.pop("no_color") or os.environ.get("NO_COLOR") or setting("CLI_NO_COLOR"):
            click.get_current_context().color = False
        api = _client(flags)
        api.headers["X-Moorage-Accept-Local-View"] = "true"
        try:
            return command(api, *args, **flags)
        finally:
            if api.saw_local_view:
                why = "no server was asked" if api.socket_path else "it has no server in reach"
                warn(f"This is the node's local view: {why}.")

    for option in reversed(_OPTIONS):
        connected = option(connected)  # type: ignore[assignment,unused-ignore]
    return connected


def complete(collection: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Shell completion of the ids in one of the API's lists."""

    def matching(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
        try:
            api = _client(dict(ctx.params))
            rows = api.request("GET", f"/v1/{collection}", params={"prefix": start}, timeout_s=1).json()
        except ApiError:
            return []
        return [row["ID"] for row in rows if row["ID"].isprintable()]

    return matching


def _client(flags: dict[str, Any]) -> ApiClient:
    def take(flag: str, variable: str) -> str:
        return flags.pop(flag) or setting(variable)

    tls = Tls(
        ca_cert=take("ca_cert", "CACERT"),
        ca_path=take("ca_path", "CAPATH"),
        client_cert=take("client_cert", "CLIENT_CERT"),
        client_key=take("client_key", "CLIENT_KEY"),
        server_name=take("tls_server_name", "TLS_SERVER_NAME"),
        skip_verify=flags.pop("tls_skip_verify") or setting("SKIP_VERIFY").lower() in ("1", "t", "true"),
    )
    scope = {"namespace": take("namespace", "NAMESPACE") or None, "region": take("region", "REGION") or None}
    address = take("address", "ADDR") or DEFAULT_ADDRESS
    return ApiClient(address, token=take("token", "TOKEN").strip(), tls=tls, params=scope)
