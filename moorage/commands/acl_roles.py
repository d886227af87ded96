"""`moorage acl role`."""

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import json_flag
from moorage.cli.lookup import Json
from moorage.cli.output import fields, print_json, say, table
from rpc.api_client import ApiClient, segment

_role_argument = click.argument("role", metavar="ROLE")
_description_flag = click.option("-description", help="What it is for.")
_policy_flag = click.option("-policy", "policies", multiple=True, help="A policy's name. Repeatable.")


@click.group("role")
def roles() -> None:
    """Named sets of policies. A ROLE is a role's name or its id."""


@roles.command()
@click.option("-name", required=True, help="Its name.")
@_description_flag
@_policy_flag
@json_flag
@with_api
def create(
    api: ApiClient, name: str, description: str | None, policies: tuple[str, ...], as_json: bool
) -> None:
    """Make a role.

    \b
    Example:
      moorage acl role create -name=operators -policy=deployers -policy=readers
    """
    body = {"Name": name, "Description": description, "Policies": [{"Name": each} for each in policies]}
    _show(api.put("/v1/acl/role", body), as_json)


@roles.command()
@_role_argument
@click.option("-name", help="Its new name.")
@_description_flag
@_policy_flag
@click.option("-no-merge", "replaces", is_flag=True, help="Replace its policies, and do not add to them.")
@json_flag
@with_api
def update(
    api: ApiClient,
    role: str,
    name: str | None,
    description: str | None,
    policies: tuple[str, ...],
    replaces: bool,
    as_json: bool,
) -> None:
    """Change a role. Its tokens follow at once.

    \b
    Example:
      moorage acl role update -policy=auditors operators
    """
    old = _find(api, role)
    links = [*([] if replaces else old["Policies"]), *({"Name": each} for each in policies)]
    body = {
        "Name": name or old["Name"],
        "Description": old["Description"] if description is None else description,
    }
    _show(api.put(f"/v1/acl/role/{old['ID']}", body | {"Policies": links}), as_json)


@roles.command("list")
@json_flag
@with_api
def list_roles(api: ApiClient, as_json: bool) -> None:
    """List the roles.

    \b
    Example:
      moorage acl role list
    """
    rows = api.get("/v1/acl/roles")
    if as_json:
        print_json(rows)
    elif rows:
        table(
            ("ID", "Name", "Description", "Policies"),
            [(r["ID"], r["Name"], r["Description"], _policies(r)) for r in rows],
        )
    else:
        say("No roles found")


@roles.command()
@_role_argument
@click.option("-by-name", is_flag=True, hidden=True, expose_value=False)
@json_flag
@with_api
def info(api: ApiClient, role: str, as_json: bool) -> None:
    """Show a role.

    \b
    Example:
      moorage acl role info operators
    """
    _show(_find(api, role), as_json)


@roles.command()
@_role_argument
@with_api
def delete(api: ApiClient, role: str) -> None:
    """Delete a role. Its tokens lose what it granted.

    \b
    Example:
      moorage acl role delete operators
    """
    api.delete(f"/v1/acl/role/{segment(_find(api, role)['ID'])}")
    say(f"ACL role {role} successfully deleted")


def _find(api: ApiClient, role: str) -> Json:
    found: Json | None = next(
        (row for row in api.get("/v1/acl/roles") if role in (row["ID"], row["Name"])), None
    )
    if found is None:
        raise click.ClickException(f'there is no role "{role}"')
    return found


def _policies(role: Json) -> str:
    return ",".join(link["Name"] for link in role["Policies"])


def _show(role: Json, as_json: bool) -> None:
    if as_json:
        print_json(role)
    else:
        fields([*((key, role[key]) for key in ("ID", "Name", "Description")), ("Policies", _policies(role))])
