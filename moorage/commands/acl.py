"""`moorage acl`."""

from typing import IO

import click

from jobspec.source import decode_text
from moorage.cli.connection import with_api
from moorage.cli.flags import DURATION_NS, json_flag
from moorage.cli.lookup import Json, find_join_token
from moorage.cli.output import fields, heading, print_json, say, short, table, timestamp, warn
from moorage.commands.acl_roles import roles
from rpc.api_client import ApiClient, ApiError, segment

_MAX_FILE_BYTES = 1024 * 1024
_accessor_argument = click.argument("accessor")
_name_flag = click.option("-name", help="A name to know it by.")
_policy_flag = click.option("-policy", "policies", multiple=True, help="A policy's name. Repeatable.")
_role_flag = click.option("-role-name", "role_names", multiple=True, help="A role's name. Repeatable.")
_role_id_flag = click.option("-role-id", "role_ids", multiple=True, help="Or its id.")
_type_flag = click.option("-type", "kind", type=click.Choice(["client", "management"]))


@click.group(commands=[roles])
def acl() -> None:
    """Say who may do what: policies, tokens, and the tokens that nodes join with."""


@acl.command()
@click.argument("file", type=click.File("rb"), required=False)
@json_flag
@with_api
def bootstrap(api: ApiClient, file: IO[bytes] | None, as_json: bool) -> None:
    """Make the first management token. A cluster from `moorage init` has one already.

    FILE, or - for the standard input, holds a UUID to use as its secret.

    \b
    Example:
      moorage acl bootstrap
    """
    _show_token(
        api.put("/v1/acl/bootstrap", {"BootstrapSecret": _text(file).strip() if file else ""}), as_json
    )


@acl.group()
def policy() -> None:
    """Sets of rules, in Nomad's policy language."""


@policy.command("apply")
@click.argument("name")
@click.argument("file", type=click.File("rb"))
@click.option("-description", default="", help="What it is for.")
@click.option("-job", help="Let this job's templates read the variables that the policy grants.")
@click.option("-group", help="Only this group of the job.")
@click.option("-task", help="Only this task of the group.")
@with_api
def apply_policy(
    api: ApiClient,
    name: str,
    file: IO[bytes],
    description: str,
    job: str | None,
    group: str | None,
    task: str | None,
) -> None:
    """Create or replace a policy. The one named anonymous applies to requests with no token.

    \b
    Example:
      echo 'namespace "default" { policy = "read" }' | moorage acl policy apply readers -
    """
    body: Json = {"Name": name, "Description": description, "Rules": _text(file)}
    if job or group or task:
        body["JobACL"] = {"Namespace": api.namespace or "default", "JobID": job, "Group": group, "Task": task}
    api.put(f"/v1/acl/policy/{segment(name)}", body)
    say(f'Successfully wrote "{name}" ACL policy!')


@policy.command("list")
@json_flag
@with_api
def list_policies(api: ApiClient, as_json: bool) -> None:
    """List the policies.

    \b
    Example:
      moorage acl policy list
    """
    _show_list(
        api.get("/v1/acl/policies"), {"Name": "Name", "Description": "Description"}, "policies", as_json
    )


@policy.command("info")
@click.argument("name")
@with_api
def policy_info(api: ApiClient, name: str) -> None:
    """Show a policy's rules.

    \b
    Example:
      moorage acl policy info readers
    """
    found = api.get(f"/v1/acl/policy/{segment(name)}")
    fields((key, found[key]) for key in ("Name", "Description", "CreateIndex", "ModifyIndex"))
    if workload := found.get("JobACL"):
        heading("Associated Workload")
        fields((key, workload[key] or "<all>") for key in ("Namespace", "JobID", "Group", "Task"))
    heading("Rules")
    say(found["Rules"].rstrip())


@policy.command("delete")
@click.argument("name")
@with_api
def delete_policy(api: ApiClient, name: str) -> None:
    """Delete a policy. Its tokens lose what it granted.

    \b
    Example:
      moorage acl policy delete readers
    """
    # The API takes a misspelt name in silence, which would leave the real policy in force.
    api.get(path := f"/v1/acl/policy/{segment(name)}")
    api.delete(path)
    say(f"Successfully deleted {name} policy!")


@acl.group()
def token() -> None:
    """What people and programs show. A secret is printed once, when its token is made."""


@token.command("create")
@_name_flag
@_type_flag
@_policy_flag
@_role_flag
@_role_id_flag
@click.option("-ttl", "ttl_ns", type=DURATION_NS, help="How long it lasts. By default for ever.")
@click.option("-global", "is_global", is_flag=True, hidden=True)
@json_flag
@with_api
def create_token(
    api: ApiClient,
    name: str | None,
    kind: str | None,
    policies: tuple[str, ...],
    role_names: tuple[str, ...],
    role_ids: tuple[str, ...],
    ttl_ns: int | None,
    is_global: bool,
    as_json: bool,
) -> None:
    """Make a token: of type client with policies, or of type management, which may do anything.

    \b
    Example:
      moorage acl token create -name=ci -policy=deployers -ttl=8h
    """
    body = {"Name": name, "Type": kind or "client", "Policies": policies, "Global": is_global}
    made = api.put("/v1/acl/token", body | {"ExpirationTTL": ttl_ns, "Roles": _links(role_names, role_ids)})
    _show_token(made, as_json)
    _warn_of_missing(api, policies)


@token.command("update")
@_accessor_argument
@_name_flag
@_type_flag
@_policy_flag
@_role_flag
@_role_id_flag
@with_api
def update_token(
    api: ApiClient,
    accessor: str,
    name: str | None,
    kind: str | None,
    policies: tuple[str, ...],
    role_names: tuple[str, ...],
    role_ids: tuple[str, ...],
) -> None:
    """Change a token's name, type, policies or roles.

    \b
    Example:
      moorage acl token update -policy=readers ACCESSOR
    """
    old = api.get(path := f"/v1/acl/token/{segment(accessor)}")
    kept = {} if kind == "management" else old
    body = {"Name": old["Name"] if name is None else name, "Type": kind or old["Type"]}
    _show_token(
        api.put(
            path,
            body
            | {
                "Policies": policies or kept.get("Policies"),
                "Roles": _links(role_names, role_ids) or kept.get("Roles"),
            },
        ),
        as_json=False,
    )
    _warn_of_missing(api, policies)


@token.command("list")
@json_flag
@with_api
def list_tokens(api: ApiClient, as_json: bool) -> None:
    """List the tokens.

    \b
    Example:
      moorage acl token list
    """
    columns = {"Name": "Name", "Type": "Type", "Accessor ID": "AccessorID", "Expires": "ExpirationTime"}
    _show_list(api.get("/v1/acl/tokens"), columns, "tokens", as_json)


@token.command("info")
@_accessor_argument
@json_flag
@with_api
def token_info(api: ApiClient, accessor: str, as_json: bool) -> None:
    """Show a token, without its secret.

    \b
    Example:
      moorage acl token info ACCESSOR
    """
    _show_token(api.get(f"/v1/acl/token/{segment(accessor)}") | {"SecretID": ""}, as_json)


@token.command("self")
@json_flag
@with_api
def own_token(api: ApiClient, as_json: bool) -> None:
    """Show the token in use.

    \b
    Example:
      moorage acl token self
    """
    _show_token(api.get("/v1/acl/token/self") | {"SecretID": ""}, as_json)


@token.command("delete")
@_accessor_argument
@with_api
def delete_token(api: ApiClient, accessor: str) -> None:
    """Delete a token. Its open streams and shells end.

    \b
    Example:
      moorage acl token delete ACCESSOR
    """
    api.delete(f"/v1/acl/token/{segment(accessor)}")
    say(f"Token {accessor} successfully deleted")


@acl.group("join-token")
def join_token() -> None:
    """What a new node shows, once. It fixes what the node may claim to be."""


@join_token.command("create")
@_name_flag
@click.option("-ttl", "ttl_ns", type=DURATION_NS, help="How long it lasts. By default 24h.")
@click.option("-uses", type=click.IntRange(1), metavar="N", help="How many nodes it is for. By default 1.")
@click.option("-pool", help='Their node pool, by default "default". "*" lets each node choose, once.')
@click.option(
    "-datacenter", help='Their datacenter, by default the server\'s. "*" lets each node choose, once.'
)
@click.option("-site", help='Their site, by default none. "*" lets each node choose, once.')
@click.option("-meta", multiple=True, metavar="KEY=VALUE", help="Meta that they get, and cannot change.")
@json_flag
@with_api
def create_join_token(
    api: ApiClient,
    name: str | None,
    ttl_ns: int | None,
    uses: int | None,
    pool: str | None,
    datacenter: str | None,
    site: str | None,
    meta: tuple[str, ...],
    as_json: bool,
) -> None:
    """Make a join token. Its secret is the `join_token` of a node's client block.

    \b
    Example:
      moorage acl join-token create -name=spring-rollout -ttl=168h -uses=40 -pool=tills
    """
    if not all("=" in pair for pair in meta):
        raise click.UsageError("Each -meta must be of the form KEY=VALUE.")
    body = {
        "Name": name,
        "ExpirationTTL": ttl_ns,
        "MaxUses": uses,
        "NodePool": pool,
        "Datacenter": datacenter,
        "Site": site,
    }
    _show_token(
        api.put("/v1/acl/join-token", body | {"Meta": dict(pair.split("=", 1) for pair in meta)}), as_json
    )


@join_token.command("list")
@json_flag
@with_api
def list_join_tokens(api: ApiClient, as_json: bool) -> None:
    """List the join tokens.

    \b
    Example:
      moorage acl join-token list
    """
    columns = {"Name": "Name", "Accessor ID": "AccessorID", "Expires": "ExpirationTime"}
    columns |= {"Pool": "NodePool", "DC": "Datacenter", "Site": "Site", "Used": "Uses", "Of": "MaxUses"}
    _show_list(api.get("/v1/acl/join-tokens"), columns, "join tokens", as_json)


@join_token.command("delete")
@_accessor_argument
@with_api
def delete_join_token(api: ApiClient, accessor: str) -> None:
    """Delete a join token, by the start of its accessor. Nodes that have joined with it stay.

    \b
    Example:
      moorage acl join-token delete ACCESSOR
    """
    accessor = find_join_token(api, accessor)["AccessorID"]
    api.delete(f"/v1/acl/join-token/{accessor}")
    say(f"Join token {accessor} successfully deleted")


@acl.command()
@json_flag
@with_api
def nodes(api: ApiClient, as_json: bool) -> None:
    """List every node that has ever joined, and with which join token.

    \b
    Example:
      moorage acl nodes
    """
    rows = sorted(api.get("/v1/acl/nodes"), key=lambda row: row["CreateTime"])
    columns = {"ID": "ID", "Name": "Name", "Join Token": "JoinToken", "Joined": "CreateTime"}
    shown = rows if as_json else [row | {key: short(row[key]) for key in ("ID", "JoinToken")} for row in rows]
    _show_list(
        shown,
        columns | {"Pool": "NodePool", "DC": "Datacenter", "Site": "Site", "Revoked": "RevokeTime"},
        "nodes",
        as_json,
    )


def _links(names: tuple[str, ...], ids: tuple[str, ...]) -> list[Json]:
    return [*({"Name": name} for name in names), *({"ID": role_id} for role_id in ids)]


def _text(file: IO[bytes]) -> str:
    try:
        if len(data := file.read(_MAX_FILE_BYTES + 1)) > _MAX_FILE_BYTES:
            raise click.ClickException(f"{file.name} is too large")
        return decode_text(data)
    except UnicodeDecodeError:
        raise click.ClickException(f"{file.name} is not UTF-8 text") from None


def _warn_of_missing(api: ApiClient, policies: tuple[str, ...]) -> None:
    for name in policies:
        try:
            api.get(f"/v1/acl/policy/{segment(name)}")
        except ApiError as error:
            if error.status == 404:
                warn(f'Warning: there is no policy "{name}", so it grants nothing yet')


def _show_list(rows: list[Json], columns: dict[str, str], noun: str, as_json: bool) -> None:
    if as_json:
        print_json(rows)
    elif rows:
        table(list(columns), [[_cell(row, key) for key in columns.values()] for row in rows])
    else:
        say(f"No {noun} found")


def _show_token(view: Json, as_json: bool) -> None:
    labels = {"Accessor ID": "AccessorID", "Secret ID": "SecretID", "Name": "Name", "Type": "Type"}
    labels |= {"Create Time": "CreateTime", "Expiry Time": "ExpirationTime", "Policies": "Policies"}
    labels |= {"Roles": "Roles", "Node Pool": "NodePool", "Datacenter": "Datacenter", "Nodes": "MaxUses"}
    if as_json:
        print_json(view)
    else:
        shown = [key for key in view if key != "SecretID" or view[key]]
        fields((label, _cell(view, key)) for label, key in labels.items() if key in shown)


def _cell(row: Json, key: str) -> object:
    value = row[key]
    if isinstance(value, list):
        return ", ".join(each["Name"] if isinstance(each, dict) else each for each in value)
    return timestamp(value) if value and key.endswith("Time") else value
