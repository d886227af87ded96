"""Flags as Go programs take them: `-flag`, `--flag`, `-flag=value` and `-flag=false` alike."""

import difflib
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import click

from moorage.cli.output import TEMPLATE_KEY, printable

_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9}
_NANOSECONDS["h"] = 3600 * 10**9
_DURATION_PART = r"(\d{1,18}(?:\.\d*)?|\.\d+)(ns|us|µs|ms|s|m|h)"


class Switch(click.Option):
    """A flag that need not be off by default: `-flag` means `-flag=true`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "type": click.BOOL, "metavar": "[=false]"})


class _Duration(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """Go's notation, such as 1h30m, to nanoseconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if isinstance(value, int):
            return value
        if value != "0" and not re.fullmatch(f"(?:{_DURATION_PART})+", value):
            self.fail(f"{value!r} is not a duration like 30s, 5m or 1h30m.", param, ctx)
        return sum(round(float(n) * _NANOSECONDS[unit]) for n, unit in re.findall(_DURATION_PART, value))


class _Assignment(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    name = "key=value"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, str]:
        key, equals, text = value.partition("=")
        if not (key and equals):
            self.fail(f"{value!r} is not of the form key=value.", param, ctx)
        return key, text


DURATION_NS = _Duration()
ASSIGNMENT = _Assignment()

verbose_flag = click.option("-verbose", is_flag=True, help="Show full ids and more detail.")
detach_flag = click.option("-detach", is_flag=True, help="Return at once instead of following the progress.")
yes_flag = click.option("-yes", is_flag=True, help="Answer yes to every question.")


def json_flag(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `as_json`. It is true with `-t` too, whose template `print_json` then uses."""

    def keep_template(ctx: click.Context, _: click.Parameter, text: str | None) -> None:
        ctx.meta[TEMPLATE_KEY] = text

    def or_template(ctx: click.Context, _: click.Parameter, as_json: bool) -> bool:
        if as_json and ctx.meta[TEMPLATE_KEY] is not None:
            raise click.UsageError("-json does not go with -t.", ctx)
        return as_json or ctx.meta[TEMPLATE_KEY] is not None

    template_flag = click.option(
        "-t",
        metavar="TEMPLATE",
        is_eager=True,
        expose_value=False,
        callback=keep_template,
        help="Print the API's JSON through a Go template.",
    )
    flag = click.option("-json", "as_json", is_flag=True, callback=or_template, help="Print the API's JSON.")
    return flag(template_flag(command))


def normalize(ctx: click.Context, args: list[str]) -> list[str]:
    """Respell a command line's flags the way that its commands declared them."""
    command, rest = ctx.command, iter(args)
    respelled: list[str] = []
    for arg in rest:
        if arg == "--":
            return [*respelled, arg, *rest]
        if re.match(r"--?[^\d-]", arg):
            respelled += _respell(ctx, arg, rest)
        elif isinstance(command, click.Group) and (inner := _subcommand(ctx, command, arg)):
            settings = {"resilient_parsing": ctx.resilient_parsing, **inner.context_settings}
            return [*respelled, arg, *normalize(click.Context(inner, ctx, arg, **settings), list(rest))]
        elif not ctx.allow_interspersed_args:
            return [*respelled, arg, *rest]
        else:
            respelled.append(arg)
    return respelled


def _subcommand(ctx: click.Context, group: click.Group, name: str) -> click.Command | None:
    command = group.get_command(ctx, name)
    if command is None and not ctx.resilient_parsing:
        raise click.UsageError(f"No such command {name!r}.{_hint(name, group.list_commands(ctx))}", ctx)
    return command


def _respell(ctx: click.Context, arg: str, rest: Iterator[str]) -> list[str]:
    spellings = {
        spelling.lstrip("-"): (spelling, option)
        for option in ctx.command.get_params(ctx)
        if isinstance(option, click.Option)
        for spelling in option.opts + option.secondary_opts
    }
    name, equals, value = arg.lstrip("-").partition("=")
    if name not in spellings:
        if ctx.resilient_parsing:
            return [arg]
        raise click.UsageError(f"No such flag '-{name}'.{_hint(name, list(spellings), '-')}", ctx)
    spelling, option = spellings[name]
    if isinstance(option, Switch):
        return [spelling, value if equals else "true"]
    if not (option.is_flag or option.count):
        following = value if equals else next(rest, None)
        return [spelling] if following is None else [spelling, following]
    if not equals or click.BOOL.convert(value, option, ctx):
        return [spelling]
    return option.opts[:1] if spelling in option.secondary_opts else option.secondary_opts[:1]


def _hint(word: str, known: list[str], dash: str = "") -> str:
    near = difflib.get_close_matches(word, known, n=1)
    return f" Did you mean '{dash}{near[0]}'?" if near else ""


def confirm(question: str) -> None:
    """Go on only if the user says yes."""
    click.echo(f"{printable(question)} [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline()
    if not answer:
        click.echo(err=True)
    if answer.strip().lower() not in ("y", "yes"):
        raise click.ClickException(
            "cancelled" if answer else "cancelled for want of an answer; -yes gives one"
        )
