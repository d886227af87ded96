"""All that commands print goes through here, so that no job or task can send a terminal escape codes."""

import re
import sys
import time
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import datetime

import click
import orjson

TEMPLATE_KEY = "moorage.template"
# Control characters but tab and newline, the marks that reorder text, and undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_STATUS_COLORS = {
    **dict.fromkeys(("running", "ready", "alive", "successful", "success", "healthy"), "green"),
    **dict.fromkeys(
        ("unknown", "disconnected", "pending", "blocked", "paused", "degraded", "dark"), "yellow"
    ),
    **dict.fromkeys(("failed", "failure", "lost", "down", "unhealthy", "unreachable"), "red"),
}
_AGE_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


class Status(str):
    """A cell that is coloured by what it says."""


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say(text: str = "", *, color: str | None = None, bold: bool = False) -> None:
    text = printable(text)
    click.echo(click.style(text, fg=color, bold=bold or None) if color or bold else text)


def warn(text: str) -> None:
    click.echo(click.style(printable(text), fg="yellow"), err=True)


def heading(text: str) -> None:
    say()
    say(text, bold=True)


def print_json(value: object) -> None:
    ctx = click.get_current_context(silent=True)
    if ctx and (template := ctx.meta.get(TEMPLATE_KEY)) is not None:
        say(through_template(template, value))
    else:
        say(orjson.dumps(value, option=orjson.OPT_INDENT_2).decode())


def through_template(text: str, value: object, flag: str = "-t") -> str:
    from jobspec.errors import SpecError
    from jobspec.template import parse
    from jobspec.template.renderer import render_data

    try:
        return render_data(parse(text, name=flag), value)
    except SpecError as error:
        raise click.ClickException(str(error)) from None


def write_raw(data: bytes, *, err: bool = False) -> None:
    """A task's own bytes, untouched: only for logs, files and exec."""
    stream = (sys.stderr if err else sys.stdout).buffer
    stream.write(data)
    stream.flush()


def table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    _print_columns([header, *rows], "  ", indent)


def fields(pairs: Iterable[tuple[str, object]], indent: str = "") -> None:
    _print_columns(list(pairs), " = ", indent)


def _print_columns(rows: Sequence[Sequence[object]], glue: str, indent: str) -> None:
    texts = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*texts, strict=True)]
    lines = []
    for row, row_texts in zip(rows, texts, strict=True):
        cells = [
            _colored(value, text) + " " * (width - _width(text))
            for value, text, width in zip(row, row_texts, widths, strict=True)
        ]
        lines.append(indent + glue.join(cells).rstrip())
    if lines:
        click.echo("\n".join(lines))


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or value == "":
        return "<none>"
    return printable(str(value)).replace("\n", "\\n").replace("\t", " ")


def _colored(value: object, text: str) -> str:
    color = _STATUS_COLORS.get(text) if isinstance(value, Status) else None
    return click.style(text, fg=color) if color else text


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def short(identifier: str | None, verbose: bool = False) -> str:
    return (identifier or "") if verbose else (identifier or "")[:8]


def to_ns(moment: int | str | None) -> int:
    """The API gives times as nanoseconds or in RFC 3339. Zero is no time."""
    if not isinstance(moment, str):
        return moment or 0
    return 0 if moment < "1970-01-02" else round(datetime.fromisoformat(moment).timestamp() * 1e9)


def timestamp(moment: int | str | None) -> str:
    if not (ns := to_ns(moment)):
        return "N/A"
    return datetime.fromtimestamp(ns // 10**9).astimezone().isoformat().replace("+00:00", "Z")


def duration(ns: int) -> str:
    """The two largest units, such as 3m20s."""
    if 0 < ns < 10**9:
        return f"{ns // 10**6}ms"
    left_s = ns // 10**9
    parts: list[str] = []
    for unit, size_s in _AGE_UNITS:
        count, left_s = divmod(left_s, size_s)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def ago(moment: int | str | None, verbose: bool = False) -> str:
    ns = to_ns(moment)
    if verbose or not ns:
        return timestamp(ns)
    age_s = int((time.time_ns() - ns) / 1e9)
    return f"{duration(abs(age_s) * 10**9)} {'ago' if age_s >= 0 else 'from now'}"


def size(byte_count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if byte_count < 1024 or unit == "TiB":
            break
        byte_count /= 1024
    return f"{byte_count:.1f} {unit}" if byte_count < 10 and unit != "B" else f"{byte_count:.0f} {unit}"
