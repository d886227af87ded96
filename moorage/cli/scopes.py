"""The commands that namespaces and node pools have in common."""

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import ASSIGNMENT, json_flag
from moorage.cli.output import fields, print_json, say, table
from rpc.api_client import ApiClient, ApiError, segment


def scope_commands(name: str, words: str, path: str, purpose: str) -> click.Group:
    """`words` is the whole command, as in "node pool"."""

    def described(text: str, example: str) -> str:
        return f"{text}\n\n\b\nExample:\n  moorage {words} {example}"

    group = click.Group(name, help=described(purpose, "apply trial"))

    @group.command(
        help=described(f"Make a {words}, or change it.", 'apply -description="Try things here" trial')
    )
    @click.argument("name")
    @click.option("-description", help="What it is for.")
    @click.option("-meta", multiple=True, type=ASSIGNMENT, help="A meta value. Repeatable.")
    @with_api
    def apply(api: ApiClient, name: str, description: str | None, meta: tuple[tuple[str, str], ...]) -> None:
        try:
            old = api.get(f"{path}/{segment(name)}")
        except ApiError as error:
            if error.status != 404:
                raise
            old = {}
        description = old.get("Description") if description is None else description
        body = {"Name": name, "Description": description, "Meta": (old.get("Meta") or {}) | dict(meta)}
        api.put(f"{path}/{segment(name)}", body)
        say(f'Successfully applied {words} "{name}"!')

    @group.command("list", help=described("List them.", "list"))
    @json_flag
    @with_api
    def list_all(api: ApiClient, as_json: bool) -> None:
        rows = api.get(f"{path}s")
        if as_json:
            print_json(rows)
        else:
            table(("Name", "Description"), [(row["Name"], row["Description"]) for row in rows])

    @group.command(help=described("Show one.", "status trial"))
    @click.argument("name")
    @json_flag
    @with_api
    def status(api: ApiClient, name: str, as_json: bool) -> None:
        found = api.get(f"{path}/{segment(name)}")
        if as_json:
            print_json(found)
        else:
            meta = sorted((found["Meta"] or {}).items())
            fields([("Name", found["Name"]), ("Description", found["Description"]), *meta])

    @group.command(help=described("Delete one that nothing uses.", "delete trial"))
    @click.argument("name")
    @with_api
    def delete(api: ApiClient, name: str) -> None:
        api.delete(f"{path}/{segment(name)}")
        say(f'Successfully deleted {words} "{name}"!')

    return group
