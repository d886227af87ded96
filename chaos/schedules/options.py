"""The `name=value` words of a scenario, read into structs and written back.

A field whose name ends in `_s` is a duration: `lost_after_s` is written `lost_after=90s`.
"""

from collections.abc import Mapping
from functools import cache
from typing import TypeVar

import msgspec
from msgspec.structs import FieldInfo, asdict, fields

from jobspec.decoder_errors import in_plain_words
from jobspec.durations import parse_duration

S = TypeVar("S", bound=msgspec.Struct)


class ScenarioError(ValueError):
    """The message is ready to print."""


def parse_seconds(text: str) -> float:
    try:
        return round(parse_duration(text) / 1e9, 6)
    except ValueError:
        raise ScenarioError(f"{text!r} is not a duration such as 500ms, 90s or 1h30m") from None


def format_seconds(seconds: float) -> str:
    return f"{seconds:.6f}".rstrip("0").rstrip(".") + "s"


def _word(field: str) -> str:
    return field.removesuffix("_s").removesuffix("_")


@cache
def _fields_by_word(kind: type[msgspec.Struct]) -> dict[str, FieldInfo]:
    return {_word(field.name): field for field in fields(kind)}


def with_options(base: S, options: Mapping[str, str]) -> S:
    known, values = _fields_by_word(type(base)), {}
    for word, text in options.items():
        if word not in known:
            raise ScenarioError(f"unknown setting {word!r}; there are: {', '.join(known) or 'none'}")
        field = known[word]
        try:
            value = parse_seconds(text) if field.name.endswith("_s") else text
            values[field.name] = msgspec.convert(value, field.type, strict=False)
        except msgspec.ValidationError as error:
            raise ScenarioError(f"{word}={text}: {in_plain_words(error, 'it')}") from None
    return msgspec.structs.replace(base, **values)


def to_options(value: S, base: S) -> dict[str, str]:
    """The words that turn `base` into `value`."""
    usual = asdict(base)
    return {_word(name): _text(name, item) for name, item in asdict(value).items() if item != usual[name]}


def _text(field: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return format_seconds(value) if field.endswith("_s") and isinstance(value, float | int) else str(value)
