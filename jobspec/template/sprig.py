"""The functions of the sprig library, which templates call with `sprig_` before their names."""

import base64
import hashlib
import math
import posixpath
import re
import string
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from jobspec import gotext
from jobspec.patterns import compile_pattern
from jobspec.template.signature import Function
from jobspec.template.sources import Lookups
from jobspec.template.structures import merged, plain
from jobspec.template.times import format_time
from jobspec.template.values import Value, as_bytes, check_size, kind, show

_MAX_ITEMS = 100_000
_WORD = re.compile(r"[A-Z]+(?![a-z])[0-9]*|[A-Z]?[^\W_A-Z]+")


def _float(value: Value) -> float:
    """What is no number counts as 0."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return 0.0


def _int(value: Value) -> int:
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"[-+]?[0-9]{1,19}", value) else 0
    return int(value) if isinstance(value, int | float) else 0


def _integers(takes: str, run: Callable[..., Value]) -> Function:
    return Function(takes, lambda *values: run(*map(_int, values)))


def _floats(takes: str, run: Callable[..., Value]) -> Function:
    return Function(takes, lambda *values: float(run(*map(_float, values))))


def _quotient(dividend: int, divisor: int) -> int:
    return abs(dividend) // abs(divisor) * (-1 if (dividend < 0) != (divisor < 0) else 1)


def _until(start: int, stop: int, step: int) -> list[int]:
    numbers = range(start, stop, step) if step else range(0)
    if len(numbers) > _MAX_ITEMS:
        raise ValueError(f"the list would pass the limit of {_MAX_ITEMS:,} items")
    return list(numbers)


def _repeat(count: int, text: str) -> str:
    check_size(count * len(text))
    return text * count


def _indent(spaces: int, text: str) -> str:
    padding = _repeat(spaces, " ")
    check_size(spaces * text.count("\n"))
    return padding + text.replace("\n", "\n" + padding)


def _strings(value: Value) -> list[str]:
    return [show(item) for item in (value if isinstance(value, list) else [value]) if item is not None]


def _join(separator: str, value: Value) -> str:
    check_size(len(separator) * len(items := _strings(value)))
    return separator.join(items)


def _split(separator: str, text: str) -> list[str]:
    return text.split(separator) if separator else list(text)


def _dict(*values: Value) -> dict[str, Value]:
    return dict(zip(map(show, values[::2]), (*values[1::2], ""), strict=False))


def _dig(*values: Value) -> Value:
    *keys, default, inner = values
    for key in keys:
        if not isinstance(inner, dict) or not isinstance(key, str):
            raise ValueError("it takes keys, a default and a map of maps")
        if key not in inner:
            return default
        inner = inner[key]
    return inner


def _set(mapping: dict[str, Value], key: str, value: Value) -> Value:
    mapping[key] = value
    return mapping


def _unset(mapping: dict[str, Value], key: str) -> Value:
    mapping.pop(key, None)
    return mapping


def _identity(value: Value) -> tuple[str, str]:
    return kind(value), show(value)


def _without(items: list[Value], *unwanted: Value) -> list[Value]:
    dropped = set(map(_identity, unwanted))
    return [item for item in items if _identity(item) not in dropped]


def _find_all(pattern: str, text: str, most: int) -> list[str]:
    found = [match.group() for match in compile_pattern(pattern).finditer(str(text))]
    return found if most < 0 else found[:most]


def _fail(message: str) -> None:
    raise ValueError(message)


def _date(layout: str, moment: Value) -> str:
    if type(moment) is int and abs(moment) < 2**37:
        moment = datetime.fromtimestamp(moment, UTC)
    if not isinstance(moment, datetime):
        raise ValueError("it takes a layout, and sprig_now or seconds since 1970")
    return format_time(layout, moment.astimezone())


def _random_text(letters: str) -> Function:
    def run(lookups: Lookups, count: int) -> str:
        return "".join(lookups.random().choices(letters, k=len(_until(0, count, 1))))

    return Function("i", run, reads_sources=True)


def _digest(algorithm: str) -> Function:
    return Function("s", lambda text: hashlib.new(algorithm, as_bytes(text)).hexdigest())


def _words(separator: str, change: Callable[[str], Any]) -> Function:
    return Function("s", lambda text: separator.join(map(change, _WORD.findall(text))), is_slow=True)


# Those that are another function under a second name.
ALIASES = {
    "upper": "toUpper",
    "lower": "toLower",
    "title": "toTitle",
    "trim": "trimSpace",
    "env": "env",
    "trimPrefix": "trimPrefix",
    "trimSuffix": "trimSuffix",
    "replace": "replaceAll",
    "has": "contains",
    "b64enc": "base64Encode",
    "b64dec": "base64Decode",
    "sha256sum": "sha256Hex",
    "slice": "slice",
    "toJson": "toJSON",
    "toPrettyJson": "toJSONPretty",
    "toRawJson": "toUnescapedJSON",
    "fromJson": "parseJSON",
    "regexMatch": "regexMatch",
}
SPRIG = {
    "default": Function("??*", lambda default, value=None: value or default, most=2),
    "empty": Function("?", lambda value: not value),
    "coalesce": Function("?*", lambda *values: next(filter(None, values), None)),
    "all": Function("?*", lambda *values: all(values)),
    "any": Function("?*", lambda *values: any(values)),
    "ternary": Function("???", lambda yes, no, condition: yes if condition else no),
    "fail": Function("s", _fail),
    "quote": Function("?*", lambda *values: " ".join(map(gotext.quoted, _strings([*values])))),
    "squote": Function("?*", lambda *values: " ".join(f"'{text}'" for text in _strings([*values]))),
    "cat": Function("?*", lambda *values: _join(" ", [*values])),
    "toString": Function("?", show),
    "toStrings": Function("?", _strings),
    "trimAll": Function("ss", lambda letters, text: text.strip(letters)),
    "nospace": Function("s", lambda text: "".join(text.split())),
    "repeat": Function("is", _repeat),
    "substr": Function("iis", lambda start, end, text: text[max(start, 0) : None if end < 0 else end]),
    "trunc": Function("is", lambda count, text: text[count:] if count < 0 else text[:count]),
    "contains": Function("ss", lambda part, text: part in text),
    "hasPrefix": Function("ss", lambda prefix, text: text.startswith(prefix)),
    "hasSuffix": Function("ss", lambda suffix, text: text.endswith(suffix)),
    "indent": Function("is", _indent),
    "nindent": Function("is", lambda spaces, text: "\n" + _indent(spaces, text)),
    "snakecase": _words("_", str.lower),
    "kebabcase": _words("-", str.lower),
    "camelcase": _words("", str.capitalize),
    "join": Function("s?", _join),
    "splitList": Function("ss", _split),
    "split": Function("ss", lambda *both: {f"_{at}": part for at, part in enumerate(_split(*both))}),
    "regexFind": Function("ss", lambda *both: "".join(_find_all(both[0], both[1], 1)), is_slow=True),
    "regexFindAll": Function("ssi", _find_all, is_slow=True),
    "base": Function("s", lambda path: posixpath.basename(path.rstrip("/")) or path[:1] or "."),
    "dir": Function("s", lambda path: posixpath.normpath(posixpath.dirname(path))),
    "ext": Function("s", lambda path: posixpath.splitext("x" + posixpath.basename(path))[1]),
    "clean": Function("s", posixpath.normpath),
    "b32enc": Function("s", lambda text: base64.b32encode(as_bytes(text)).decode()),
    "sha1sum": _digest("sha1"),
    "sha512sum": _digest("sha512"),
    "atoi": Function("s", _int),
    "int": Function("?", _int),
    "int64": Function("?", _int),
    "float64": Function("?", _float),
    "add": _integers("?*", lambda *numbers: sum(numbers)),
    "add1": _integers("?", lambda number: number + 1),
    "sub": _integers("??", lambda number, amount: number - amount),
    "mul": _integers("??*", lambda *numbers: math.prod(numbers)),
    "div": _integers("??", _quotient),
    "mod": _integers("??", lambda number, divisor: number - divisor * _quotient(number, divisor)),
    "max": _integers("??*", lambda *numbers: max(numbers)),
    "min": _integers("??*", lambda *numbers: min(numbers)),
    "addf": _floats("?*", lambda *numbers: math.fsum(numbers)),
    "subf": _floats("??*", lambda number, *amounts: number - math.fsum(amounts)),
    "mulf": _floats("??*", lambda *numbers: math.prod(numbers)),
    "divf": _floats("??*", lambda number, *divisors: number / math.prod(divisors)),
    "floor": _floats("?", math.floor),
    "ceil": _floats("?", math.ceil),
    "round": _floats("??", lambda number, places: math.floor(number * 10**places + 0.5) / 10**places),
    "until": Function("i", lambda stop: _until(0, stop, -1 if stop < 0 else 1)),
    "untilStep": Function("iii", _until),
    "list": Function("?*", lambda *values: list(values)),
    "first": Function("l", lambda items: items[0] if items else None),
    "last": Function("l", lambda items: items[-1] if items else None),
    "rest": Function("l", lambda items: items[1:]),
    "initial": Function("l", lambda items: items[:-1]),
    "append": Function("l?", lambda items, item: [*items, item]),
    "prepend": Function("l?", lambda items, item: [item, *items]),
    "concat": Function("l*", lambda *lists: [item for items in lists for item in items]),
    "reverse": Function("l", lambda items: items[::-1]),
    "uniq": Function("l", lambda items: list({_identity(item): item for item in items}.values())),
    "without": Function("l?*", _without),
    "compact": Function("l", lambda items: list(filter(None, items))),
    "sortAlpha": Function("?", lambda items: sorted(_strings(items))),
    "dict": Function("?*", _dict),
    "get": Function("ms", lambda mapping, key: mapping.get(key, "")),
    "set": Function("ms?", _set),
    "unset": Function("ms", _unset),
    "hasKey": Function("ms", lambda mapping, key: key in mapping),
    "keys": Function("m*", lambda *maps: [key for mapping in maps for key in sorted(mapping)]),
    "values": Function("m", lambda mapping: [mapping[key] for key in sorted(mapping)]),
    "pick": Function("ms*", lambda mapping, *keys: {key: mapping[key] for key in keys if key in mapping}),
    "omit": Function("ms*", lambda mapping, *keys: {k: v for k, v in mapping.items() if k not in keys}),
    "pluck": Function("sm*", lambda key, *maps: [mapping[key] for mapping in maps if key in mapping]),
    "dig": Function("s???*", _dig),
    "merge": Function("mm*", partial(merged, overrides=False)),
    "mergeOverwrite": Function("mm*", partial(merged, overrides=True)),
    "deepCopy": Function("?", plain),
    "now": Function("", Lookups.now, reads_sources=True),
    "date": Function("s?", _date, is_slow=True),
    "unixEpoch": Function("t", lambda moment: str(int(moment.timestamp()))),
    "randAlphaNum": _random_text(string.ascii_letters + string.digits),
    "randAlpha": _random_text(string.ascii_letters),
    "randNumeric": _random_text(string.digits),
    "randInt": Function("ii", lambda lookups, *ends: lookups.random().randrange(*ends), reads_sources=True),
    "uuidv4": Function(
        "", lambda lookups: str(uuid.UUID(bytes=lookups.random().randbytes(16), version=4)), True
    ),
}
