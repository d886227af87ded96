"""The functions of templates: Go's own, and the helpers that Nomad adds. The piped value comes last."""

import base64
import hashlib
import hmac
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote_plus

import orjson

from jobspec import gotext
from jobspec.errors import quote, suggestion
from jobspec.patterns import compile_pattern, replace_all
from jobspec.template import sockaddr, structures
from jobspec.template.signature import Function
from jobspec.template.sources import Lookups
from jobspec.template.sprig import ALIASES, SPRIG
from jobspec.template.times import RFC_3339, format_time
from jobspec.template.values import (
    MAX_TEXT_CHARACTERS,
    Item,
    Items,
    Value,
    as_bytes,
    check_size,
    kind,
    printf,
    show,
)

_MAX_LOOP = 100_000
_HTML = str.maketrans({"<": "&lt;", ">": "&gt;", "&": "&amp;", "'": "&#39;", '"': "&#34;"})
_ELSEWHERE = {
    "it reads Consul Connect": "connect caLeaf caRoots",
    "it reads Vault; keep the secret in a variable and use nomadVar": "secret secrets pkiCert",
    "templates read no files and run no programs": "file plugin writeToFile",
}
_UNSUPPORTED = {name: why for why, names in _ELSEWHERE.items() for name in names.split()}


def check_call(name: str, count: int) -> str:
    """Why a call with so many arguments cannot work, if it cannot."""
    if name not in FUNCTIONS:
        hint = f": {_UNSUPPORTED[name]}" if name in _UNSUPPORTED else suggestion(name, FUNCTIONS)
        return f"the template function {quote(name)} is not supported{hint}"
    takes = FUNCTIONS[name].takes
    repeats = takes.endswith("*")
    least = len(takes) - 2 * repeats
    if count < least or (count > least and not repeats):
        return f"{name} takes {'at least ' * repeats}{least} argument{'s' * (least != 1)}, not {count}"
    if (most := FUNCTIONS[name].most) is not None and count > most:
        return f"{name} takes at most {most} argument{'s' * (most != 1)}, not {count}"
    return ""


def call(name: str, arguments: list[Value], lookups: Lookups) -> Value:
    function = FUNCTIONS[name]
    function.check(arguments)
    result = function.run(lookups, *arguments) if function.reads_sources else function.run(*arguments)
    if type(result) in (int, float) and not abs(result) < (2**63 if type(result) is int else math.inf):
        raise ValueError("the number is out of range")
    return result


def _equal(first: Value, *others: Value) -> bool:
    for other in others:
        if first is not None and other is not None and kind(first) != kind(other):
            raise ValueError(f"cannot compare {kind(first)} with {kind(other)}")
    return first in others


def _ordered(compare: Callable[[Any, Any], bool]) -> Function:
    def run(left: Value, right: Value) -> bool:
        if kind(left) != kind(right) or type(left) not in (int, float, str, Item):
            raise ValueError(f"cannot order {kind(left)} and {kind(right)}")
        return compare(left, right)

    return Function("??", run)


def _from_base64(text: str, last_letters: bytes) -> str:
    unbroken = text.replace("\r", "").replace("\n", "")
    return base64.b64decode(unbroken, last_letters, validate=True).decode(errors="surrogateescape")


def _length(value: Value) -> int:
    if not isinstance(value, str | list | dict):
        raise ValueError(f"{kind(value)} has no length")
    return len(as_bytes(value) if isinstance(value, str) else value)


def _index(value: Value, *keys: Value) -> Value:
    for key in keys:
        if isinstance(value, dict) and isinstance(key, str):
            value = value.get(key, Item() if isinstance(value, Items) else None)
        elif isinstance(value, list) and type(key) is int and 0 <= key < len(value):
            value = value[key]
        else:
            raise ValueError(f"{kind(value)} has nothing at {quote(show(key))}")
    return value


def _slice(value: Value, *bounds: int) -> Value:
    if not isinstance(value, str | list) or len(bounds) > 2:
        raise ValueError("it takes a list or a string, a start and an end")
    if isinstance(value, str):
        return bytes(_part(as_bytes(value), bounds)).decode(errors="surrogateescape")
    return _part(value, bounds)


def _part(value: Value, bounds: tuple[int, ...]) -> Value:
    start, end = (*bounds, *(0, len(value))[len(bounds) :])
    if not 0 <= start <= end <= len(value):
        raise ValueError(f"{start} to {end} is outside 0 to {len(value)}")
    return value[start:end]


def _print(*values: Value) -> str:
    """Go puts a space between two values if neither is a string."""
    return "".join(
        " " * (not isinstance(before, str) and not isinstance(value, str)) + show(value)
        for before, value in zip(("", *values), values, strict=False)
    )


def _has(collection: Value, wanted: Value) -> bool:
    if isinstance(collection, str):
        return isinstance(wanted, str) and wanted in collection
    return isinstance(collection, list) and any(
        kind(item) == kind(wanted) and item == wanted for item in collection
    )


def _loop(first: Value, *rest: Value) -> list[int]:
    bounds = [int(bound) if isinstance(bound, str) else bound for bound in (first, *rest)]
    if len(bounds) > 2 or not all(type(bound) is int and abs(bound) <= _MAX_LOOP for bound in bounds):
        raise ValueError(f"it takes an end, or a start and an end, up to {_MAX_LOOP:,}")
    return list(range(*bounds))


def _join(separator: str, items: list[Value]) -> str:
    check_size(len(separator) * len(items))
    return separator.join(map(show, items))


def _replace(old: str, new: str, text: str) -> str:
    check_size(text.count(old) * len(new))
    return text.replace(old, new)


def _split(separator: str, text: str) -> list[str]:
    text = text.strip()
    return text.split(separator) if separator and text else list(text)


def _indent(spaces: int, text: str) -> str:
    check_size(spaces * (text.count("\n") + 1))
    return "\n".join(line and " " * spaces + line for line in text.split("\n"))


def _parse_bool(text: str) -> bool:
    if text.lower() not in ("1", "t", "true", "0", "f", "false", ""):
        raise ValueError("the text is neither true nor false")
    return text.lower() in ("1", "t", "true")


def _parse_json(text: str) -> Value:
    def with_floats(value: Value) -> Value:
        if isinstance(value, dict):
            return {key: with_floats(item) for key, item in value.items()}
        if isinstance(value, list):
            return [with_floats(item) for item in value]
        return float(value) if type(value) is int else value

    return with_floats(orjson.loads(text or "{}"))


def _to_json(value: Value, indented: bool = False, escapes_html: bool = True) -> str:
    def as_go_writes(item: Value) -> Value:
        if isinstance(item, dict):
            return {key: as_go_writes(each) for key, each in item.items()}
        if isinstance(item, list):
            return [as_go_writes(each) for each in item]
        return int(item) if type(item) is float and item.is_integer() and abs(item) < 2**63 else item

    return gotext.json_text(as_go_writes(value), indented, escapes_html)


def _divide(divisor: float, dividend: float) -> float:
    if type(divisor) is float or type(dividend) is float:
        return dividend / divisor
    return abs(dividend) // abs(divisor) * (-1 if (dividend < 0) != (divisor < 0) else 1)


def _timestamp(lookups: Lookups, layout: str = RFC_3339) -> str:
    return str(int(lookups.now().timestamp())) if layout == "unix" else format_time(layout, lookups.now())


def _found(test: Callable[[list[bool]], bool]) -> Function:
    def run(wanted: list[Value], collection: Value) -> bool:
        check_size(len(wanted) * (len(collection) if isinstance(collection, list | str) else 1))
        return test([_has(collection, each) for each in wanted])

    return Function("l?", run)


def _split_to_map(between: str, within: str, text: str) -> dict[str, str]:
    pairs = (piece.partition(within) for piece in _split(between, text))
    return {key: value for key, found, value in pairs if found}


def _reading(takes: str, run: Callable[..., Value]) -> Function:
    return Function(takes, run, reads_sources=True, most=1 if takes.endswith("*") else None)


FUNCTIONS = {
    "env": Function("s", Lookups.env, reads_sources=True),
    "envOrDefault": Function("ss", Lookups.env_or_default, reads_sources=True),
    "mustEnv": Function("s", Lookups.must_env, reads_sources=True),
    "nomadVar": Function("s", Lookups.variable, reads_sources=True),
    "nomadVarExists": Function("s", Lookups.variable_exists, reads_sources=True),
    "nomadService": Function("?s*", Lookups.nomad_service, reads_sources=True),
    "service": Function("ss*", Lookups.service, reads_sources=True),
    "services": _reading("s*", Lookups.service_names),
    "nomadVarList": _reading("s*", Lookups.variable_list),
    "nomadVarListSafe": _reading("s*", partial(Lookups.variable_list, waits=True)),
    "nomadServices": _reading("", Lookups.service_names),
    "node": _reading("s*", Lookups.node),
    "nodes": _reading("s*", Lookups.nodes),
    "datacenters": _reading("?*", Lookups.datacenters),
    "key": _reading("s", Lookups.key),
    "keyExists": _reading("s", lambda lookups, name: lookups.find_key(name) is not None),
    "keyOrDefault": _reading("ss", lambda lookups, name, default: lookups.find_key(name) or default),
    "ls": _reading("s", partial(Lookups.keys, is_deep=False)),
    "tree": _reading("s", partial(Lookups.keys, is_deep=True)),
    "safeLs": _reading("s", partial(Lookups.keys, is_deep=False, waits=True)),
    "safeTree": _reading("s", partial(Lookups.keys, is_deep=True, waits=True)),
    "timestamp": Function("s*", _timestamp, reads_sources=True, is_slow=True, most=1),
    "sockaddr": Function(
        "ss*",
        lambda lookups, *words: sockaddr.evaluate(" ".join(words), lookups.interfaces),
        reads_sources=True,
        is_slow=True,
    ),
    "scratch.Key": _reading("s", lambda lookups, key: key in lookups.scratch.values),
    "scratch.Get": _reading("s", lambda lookups, key: lookups.scratch.values.get(key)),
    "scratch.Set": _reading("s?", lambda lookups, *given: lookups.scratch.set(*given, True)),
    "scratch.SetX": _reading("s?", lambda lookups, *given: lookups.scratch.set(*given, False)),
    "scratch.MapSet": _reading("ss?", lambda lookups, *given: lookups.scratch.map_set(*given, True)),
    "scratch.MapSetX": _reading("ss?", lambda lookups, *given: lookups.scratch.map_set(*given, False)),
    "scratch.MapValues": _reading("s", lambda lookups, name: lookups.scratch.map_values(name)),
    # The renderer runs it, since it knows the definitions.
    "executeTemplate": Function("s?*", lambda *_: "", most=2),
    # The renderer stops evaluating their arguments at the one that decides.
    "and": Function("??*", lambda *values: values[-1]),
    "or": Function("??*", lambda *values: values[-1]),
    "not": Function("?", operator.not_),
    "eq": Function("???*", _equal),
    "ne": Function("??", lambda left, right: not _equal(left, right)),
    "lt": _ordered(operator.lt),
    "le": _ordered(operator.le),
    "gt": _ordered(operator.gt),
    "ge": _ordered(operator.ge),
    "len": Function("?", _length),
    "index": Function("??*", _index),
    "slice": Function("?i*", _slice),
    "print": Function("?*", _print),
    "println": Function("?*", lambda *values: " ".join(map(show, values)) + "\n"),
    "printf": Function("s?*", printf, is_slow=True),
    "urlquery": Function("?*", lambda *values: quote_plus(_print(*values))),
    "contains": Function("??", lambda wanted, collection: _has(collection, wanted)),
    "in": Function("??", _has),
    "loop": Function("??*", _loop),
    "join": Function("sl", _join),
    "split": Function("ss", _split),
    "indent": Function("is", _indent),
    "replaceAll": Function("sss", _replace),
    "regexMatch": Function(
        "ss", lambda pattern, text: bool(compile_pattern(pattern).search(str(text))), is_slow=True
    ),
    "regexReplaceAll": Function(
        "sss",
        lambda pattern, new, text: replace_all(pattern, str(text), new, MAX_TEXT_CHARACTERS),
        is_slow=True,
    ),
    "toLower": Function("s", str.lower),
    "toUpper": Function("s", gotext.upper),
    "toTitle": Function("s", gotext.title, is_slow=True),
    "trimSpace": Function("s", str.strip),
    "trimPrefix": Function("ss", lambda prefix, text: text.removeprefix(prefix)),
    "trimSuffix": Function("ss", lambda suffix, text: text.removesuffix(suffix)),
    "parseBool": Function("s", _parse_bool),
    "parseInt": Function("s", lambda text: int(text or 0)),
    "parseUint": Function("s", lambda text: int(text.replace("-", "minus ") or 0)),
    "parseFloat": Function("s", lambda text: float(text or 0)),
    "parseJSON": Function("s", _parse_json, is_slow=True),
    "toJSON": Function("?", _to_json),
    "toJSONPretty": Function("?", lambda value: _to_json(value, indented=True)),
    "toUnescapedJSON": Function("?", lambda value: _to_json(value, escapes_html=False)),
    "base64Encode": Function("s", lambda text: base64.b64encode(as_bytes(text)).decode()),
    "base64Decode": Function("s", lambda text: _from_base64(text, b"+/")),
    "base64URLEncode": Function("s", lambda text: base64.urlsafe_b64encode(as_bytes(text)).decode()),
    "base64URLDecode": Function("s", lambda text: _from_base64(text, b"-_")),
    "sha256Hex": Function("s", lambda text: hashlib.sha256(as_bytes(text)).hexdigest()),
    "md5sum": Function("s", lambda text: hashlib.md5(as_bytes(text), usedforsecurity=False).hexdigest()),
    "add": Function("nn", operator.add),
    "subtract": Function("nn", lambda amount, number: number - amount),
    "multiply": Function("nn", operator.mul),
    "divide": Function("nn", _divide),
    "modulo": Function("ii", lambda divisor, number: number - divisor * _divide(divisor, number)),
    "minimum": Function("nn", min),
    "maximum": Function("nn", max),
    "containsAll": _found(all),
    "containsAny": _found(any),
    "containsNone": _found(lambda found: not any(found)),
    "containsNotAll": _found(lambda found: not all(found)),
    "splitToMap": Function("sss", _split_to_map),
    "byKey": Function("l", structures.by_key),
    "byMeta": Function("sl", structures.by_meta),
    "byTag": Function("l", structures.by_tag),
    "explode": Function("l", structures.explode),
    "explodeMap": Function("m", structures.explode_map),
    "mergeMap": Function("mm", partial(structures.merged, overrides=False)),
    "mergeMapWithOverride": Function("mm", partial(structures.merged, overrides=True)),
    "parseYAML": Function("s", structures.parse_yaml, is_slow=True),
    "toYAML": Function("?", structures.to_yaml, is_slow=True),
    "parseTOML": Function("s", structures.parse_toml, is_slow=True),
    "toTOML": Function("m", structures.to_toml, is_slow=True),
    "toUnescapedJSONPretty": Function("?", partial(_to_json, indented=True, escapes_html=False)),
    "hmacSHA256Hex": Function(
        "ss", lambda text, key: hmac.new(as_bytes(key), as_bytes(text), "sha256").hexdigest()
    ),
    "html": Function("?*", lambda *values: _print(*values).translate(_HTML)),
    "sprig_regexReplaceAll": Function(
        "sss",
        lambda pattern, text, new: replace_all(pattern, str(text), new, MAX_TEXT_CHARACTERS),
        is_slow=True,
    ),
    **{f"sprig_{name}": function for name, function in SPRIG.items()},
}
FUNCTIONS |= {f"sprig_{name}": FUNCTIONS[same] for name, same in ALIASES.items()}
