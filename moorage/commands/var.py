"""`moorage var`."""

import base64
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import click
import orjson

from moorage.cli.connection import complete, with_api
from moorage.cli.lookup import Json
from moorage.cli.output import fields, heading, print_json, say, table, through_template, timestamp, write_raw
from moorage.cli.paging import get_page, paging_flags
from rpc.api_client import ApiClient, ApiError, segment

_CONFLICT = 409
_path_argument = click.argument("path", shell_complete=complete("vars"))
_check_index_flag = click.option(
    "-check-index", type=click.IntRange(0), metavar="N", help="Act only if this is its modify index."
)


def _out_flag(*formats: str) -> Callable[[Any], Any]:
    out_flag = click.option(
        "-out",
        type=click.Choice([*formats, "go-template"]),
        default=lambda: formats[0] if sys.stdout.isatty() else "json",
        callback=_match_template,
        help=f"By default {formats[0]} on a terminal, and json otherwise.",
    )
    # Eager, so that it is known when -out is checked.
    template_flag = click.option("-template", metavar="TEXT", is_eager=True, help="For -out=go-template.")
    return lambda command: out_flag(template_flag(command))


def _match_template(ctx: click.Context, _: click.Parameter, out: str) -> str:
    if (out == "go-template") != isinstance(ctx.params.get("template"), str):
        raise click.UsageError("-out=go-template and -template need each other.")
    return out


@click.group()
def var() -> None:
    """Keep secrets and settings for templates to read."""


@var.command()
@click.argument("words", nargs=-1, required=True, metavar="[PATH] [@FILE|-] [KEY=VALUE]...")
@_check_index_flag
@click.option("-force", is_flag=True, help="Replace it, whatever it holds now.")
@click.option("-in", "syntax", type=click.Choice(["hcl", "json"]), help="The syntax of @FILE or of -.")
@_out_flag("none", "json", "table", "hcl")
@with_api
def put(
    api: ApiClient,
    words: tuple[str, ...],
    check_index: int | None,
    force: bool,
    syntax: str | None,
    out: str,
    template: str,
) -> None:
    """Create a variable, or with -force or -check-index replace all of its items.

    A VALUE of @FILE is that file's text, and one of - is the standard input.

    \b
    Examples:
      moorage var put nomad/jobs/web password=hunter2 certificate=@web.pem
      moorage var get -out=json nomad/jobs/web > web.json && moorage var put @web.json
    """
    if force and check_index is not None:
        raise click.UsageError("-force and -check-index exclude each other.")
    if sum(word == "-" or word.partition("=")[2] == "-" for word in words) > 1:
        raise click.UsageError("Only one argument can come from the standard input.")
    rest = list(words)
    path = "" if _names_a_file(rest[0]) else rest.pop(0)
    given = _read_specification(rest.pop(0), syntax) if rest and _names_a_file(rest[0]) else {}
    if not (path := path or str(given.get("path") or "")):
        raise click.UsageError("Give the variable's path, as an argument or in the file.")
    items = (given.get("items") or {}) | dict(map(_item, rest))
    cas = None if force else given.get("modifyindex") or 0 if check_index is None else check_index
    body = {"Namespace": given.get("namespace"), "Items": items}
    _show(_checked(api, "PUT", path, body, cas), out, template)
    if out == "none":
        say(f'Wrote the variable "{path}"')


@var.command()
@_path_argument
@click.argument("words", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("-delete", "doomed", multiple=True, metavar="KEY", help="Remove this item.")
@_out_flag("none", "json", "table", "hcl")
@with_api
def patch(
    api: ApiClient, path: str, words: tuple[str, ...], doomed: tuple[str, ...], out: str, template: str
) -> None:
    """Set or remove some of a variable's items, and keep the others.

    \b
    Example:
      moorage var patch nomad/jobs/web password=hunter3 -delete=old_password
    """
    if not (words or doomed):
        raise click.UsageError("Give a KEY=VALUE, or -delete.")
    changes, variable = dict(map(_item, words)), api.get(_url(path))
    if missing := [key for key in doomed if key not in variable["Items"]]:
        raise click.ClickException(f'the variable "{path}" has no item "{missing[0]}"')
    items = {key: value for key, value in variable["Items"].items() if key not in doomed} | changes
    _show(_checked(api, "PUT", path, {"Items": items}, variable["ModifyIndex"]), out, template)
    if out == "none":
        say(f'Patched the variable "{path}"')


@var.command()
@_path_argument
@click.option("-item", metavar="KEY", help="Print only this item's value, as it is.")
@_out_flag("table", "json", "hcl", "none")
@with_api
def get(api: ApiClient, path: str, item: str | None, out: str, template: str) -> None:
    """Show a variable.

    \b
    Example:
      moorage var get -item=password nomad/jobs/web
    """
    variable = api.get(_url(path))
    if item is None:
        _show(variable, out, template)
    elif item not in variable["Items"]:
        raise click.ClickException(f'the variable "{path}" has no item "{item}"')
    else:
        _print_exactly(variable["Items"][item])


@var.command("list")
@click.argument("prefix", default="")
@paging_flags
@_out_flag("table", "json", "terse")
@with_api
def list_variables(api: ApiClient, prefix: str, out: str, template: str, **page: Any) -> None:
    """List the variables whose paths begin with PREFIX.

    \b
    Example:
      moorage var list nomad/jobs
    """
    rows = get_page(api, "/v1/vars", prefix=prefix, **page)
    if out == "json":
        print_json(rows)
    elif out == "go-template":
        _print_exactly(through_template(template, rows, "-template"))
    elif out == "terse":
        for row in rows:
            say(row["Path"])
    elif rows:
        keys = ("Namespace", "Path") if api.namespace == "*" else ("Path",)
        cells = [(*(row[key] for key in keys), timestamp(row["ModifyTime"])) for row in rows]
        table((*keys, "Last Updated"), cells)
    else:
        say("No variables found")


@var.command()
@_path_argument
@_check_index_flag
@with_api
def purge(api: ApiClient, path: str, check_index: int | None) -> None:
    """Delete a variable. Tasks that use it keep what was last rendered.

    \b
    Example:
      moorage var purge nomad/jobs/web
    """
    _checked(api, "DELETE", path, None, check_index)
    say(f'Purged the variable "{path}"')


@var.command("import-consul")
@click.argument("file", type=click.File("rb"))
@click.option("-job", metavar="JOB[/GROUP[/TASK]]", help="Who may read them. By default every job.")
@click.option("-prefix", "prefixes", multiple=True, help="Take only the keys that begin with this.")
@with_api
def import_consul(api: ApiClient, file: BinaryIO, job: str | None, prefixes: tuple[str, ...]) -> None:
    """Store the keys of `consul kv export`, for templates to read with key, ls and tree.

    Keys that are there already get the new value, and the others stay.

    \b
    Example:
      consul kv export web/ | moorage var import-consul -job=web -
    """
    from fsm.records.variable import KEYS_PREFIX

    if job is not None and (job.count("/") > 2 or "" in job.split("/")):
        raise click.UsageError("-job takes JOB, JOB/GROUP or JOB/GROUP/TASK.")
    path, keys = f"{KEYS_PREFIX}/{job}" if job else KEYS_PREFIX, _read_export(file.read(), prefixes or ("",))
    stored = next((row for row in api.get("/v1/vars", prefix=path) if row["Path"] == path), None)
    before: Json = api.get(_url(path)) if stored else {"Items": {}, "ModifyIndex": 0}
    try:
        _checked(api, "PUT", path, {"Items": before["Items"] | keys}, before["ModifyIndex"])
    except ApiError as error:
        if "KiB" not in error.message:
            raise
        raise click.ClickException(f"{error.message}; give each job its own with -job and -prefix") from None
    say(f'Wrote {len(keys)} key{"s" * (len(keys) != 1)} to the variable "{path}"')


def _read_export(text: bytes, prefixes: tuple[str, ...]) -> dict[str, str]:
    from jobspec.errors import SpecError
    from jobspec.source import Source

    keys = {}
    try:
        for entry in orjson.loads(Source.decode("the export", text).text):
            if (key := entry["key"]).startswith(prefixes):
                keys[key] = base64.b64decode(entry["value"] or "", validate=True).decode()
    except UnicodeDecodeError:
        raise click.ClickException(f'the value of "{key}" is not UTF-8 text') from None
    except (SpecError, ValueError, TypeError, KeyError, AttributeError):
        raise click.ClickException("this is not the JSON that `consul kv export` prints") from None
    if not keys:
        raise click.ClickException("the export has no such keys")
    return keys


def _url(path: str) -> str:
    return "/v1/var/" + "/".join(map(segment, path.strip("/").split("/")))


def _checked(api: ApiClient, method: str, path: str, body: object, cas: object) -> Any:
    try:
        return api.request(method, _url(path), body, params={} if cas is None else {"cas": str(cas)}).json()
    except ApiError as error:
        if error.status != _CONFLICT:
            raise
    path = path.strip("/")
    index = next((row["ModifyIndex"] for row in api.get("/v1/vars", prefix=path) if row["Path"] == path), 0)
    state = f"is at index {index}" if index else "does not exist"
    hint = "; `var patch` changes some items, and -force replaces all" if method == "PUT" and not cas else ""
    raise click.ClickException(f'check-and-set conflict: the variable "{path}" {state}{hint}')


def _names_a_file(word: str) -> bool:
    return word == "-" or word.startswith("@")


def _read(word: str) -> bytes:
    return sys.stdin.buffer.read() if word == "-" else Path(word[1:]).read_bytes()


def _item(word: str) -> tuple[str, str]:
    key, equals, value = word.partition("=")
    if not (key and equals):
        # Never the word itself: it may be a secret.
        raise click.UsageError("Each item must be of the form KEY=VALUE.")
    try:
        if _names_a_file(value):
            return key, _read(value).decode()
        return key, (value[1:] if value.startswith("\\@") else value).encode().decode()
    except UnicodeError:
        raise click.ClickException(f'the value of "{key}" is not UTF-8 text') from None


def _read_specification(word: str, syntax: str | None) -> Json:
    """Its fields, by their names in lower case and without underscores."""
    from jobspec.errors import SpecError
    from jobspec.hcl.legacy import parse_legacy, to_plain
    from jobspec.source import Source

    name = "the standard input" if word == "-" else word[1:]
    try:
        is_hcl = syntax == "hcl" or (syntax is None and word.endswith(".hcl"))
        source = Source.decode(name, _read(word))
        given = to_plain(parse_legacy(source)) if is_hcl else orjson.loads(source.text)
    except (SpecError, orjson.JSONDecodeError) as error:
        raise click.ClickException(f"cannot read {name}: {error}") from None
    named = (
        {key.lower().replace("_", ""): value for key, value in given.items()} if type(given) is dict else None
    )
    if named is None or not isinstance(named.get("items") or {}, dict):
        raise click.ClickException(f'{name} must hold an object whose "Items" is an object')
    known = ("path", "namespace", "items", "createindex", "createtime", "modifyindex", "modifytime")
    if unknown := [key for key, value in named.items() if key not in known and value is not None]:
        raise click.ClickException(f'{name} has the unknown field "{unknown[0]}"; items go under "Items"')
    return named


def _print_exactly(text: str) -> None:
    """Only a terminal is shielded from what a secret may hold."""
    if sys.stdout.isatty():
        say(text)
    else:
        write_raw(text.encode(errors="surrogateescape"))


def _as_hcl(variable: Json) -> str:
    """What `put` reads back."""

    def literal(value: object) -> str:
        # After a bare ${, HCL reads no escapes.
        return orjson.dumps(value).decode().replace("${", "\\u0024{")

    names = {"namespace": "Namespace", "path": "Path", "modify_index": "ModifyIndex"}
    lines = [f"{name} = {literal(variable[field])}" for name, field in names.items()]
    items = [f"  {literal(key)} = {literal(value)}" for key, value in sorted(variable["Items"].items())]
    return "\n".join([*lines, "", "items = {", *items, "}"])


def _show(variable: Json, out: str, template: str) -> None:
    if out == "json":
        print_json(variable)
    elif out == "hcl":
        say(_as_hcl(variable))
    elif out == "go-template":
        _print_exactly(through_template(template, variable, "-template"))
    elif out == "table":
        fields(
            [
                ("Path", variable["Path"]),
                ("Create Time", timestamp(variable["CreateTime"])),
                ("Modify Time", timestamp(variable["ModifyTime"])),
                ("Check Index", variable["ModifyIndex"]),
            ]
        )
        heading("Items")
        fields(sorted(variable["Items"].items()))
