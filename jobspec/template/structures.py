"""Functions that build and regroup maps and lists, and read and write them as YAML and TOML."""

from collections.abc import Iterable
from typing import Any

from jobspec.template.values import Struct, Value, field, kind, show

_MAX_TOML_CHARACTERS = 200_000


class Scratch:
    """What a template keeps for the length of one rendering."""

    def __init__(self) -> None:
        self.values: dict[str, Value] = {}

    def set(self, key: str, value: Value, replaces: bool) -> str:
        if replaces or key not in self.values:
            self.values[key] = value
        return ""

    def map_set(self, name: str, key: str, value: Value, replaces: bool) -> str:
        if not isinstance(inner := self.values.setdefault(name, {}), dict):
            raise ValueError(f"that key holds {kind(inner)}, not a map")
        if replaces or key not in inner:
            inner[key] = value
        return ""

    def map_values(self, name: str) -> list[Value]:
        if not isinstance(inner := self.values.get(name, {}), dict):
            raise ValueError(f"that key holds {kind(inner)}, not a map")
        return [inner[key] for key in sorted(inner)]


def _grouped(pairs: Iterable[tuple[str, Value]]) -> dict[str, list[Value]]:
    groups: dict[str, list[Value]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def _field(owner: Value, name: str) -> Any:
    if not isinstance(owner, Struct):
        raise ValueError(f"it takes a list of services or of keys, and this holds {kind(owner)}")
    return field(owner, name, True)


def by_tag(services: list[Value]) -> dict[str, list[Value]]:
    return _grouped((tag, service) for service in services for tag in _field(service, "Tags"))


def by_meta(names: str, services: list[Value]) -> dict[str, list[Value]]:
    def label(meta: dict[str, str], name: str) -> str:
        plain = name.removesuffix("|int")
        return (meta.get(name) or f"_no_{name}_") if plain == name else f"{int(meta.get(plain) or 0):05}"

    return _grouped(
        ("_".join(label(_field(each, "ServiceMeta"), name) for name in names.split(",")), each)
        for each in services
    )


def by_key(pairs: list[Value]) -> dict[str, dict[str, Value]]:
    groups: dict[str, dict[str, Value]] = {}
    for pair in pairs:
        top, _, rest = _field(pair, "Key").partition("/")
        if rest:
            groups.setdefault(top, {})[rest] = Struct(pair, Key=rest)
    return groups


def explode(pairs: list[Value]) -> dict[str, Value]:
    return explode_map({_field(pair, "Key"): _field(pair, "Value") for pair in pairs})


def explode_map(flat: dict[str, Value]) -> dict[str, Value]:
    root: dict[str, Value] = {}
    for path in sorted(flat):
        *folders, name = path.split("/")
        inner = root
        for folder in folders:
            if not isinstance(inner := inner.setdefault(folder, {}), dict):
                raise ValueError("a key is both a value and a folder")
        if name:
            inner[name] = flat[path]
    return root


def merged(first: Value, *others: Value, overrides: bool) -> Value:
    """Into the first, as in Go. Without `overrides`, only what is absent or empty there is filled in."""
    for other in others:
        for key, value in list(other.items()):
            if isinstance(first.get(key), dict) and isinstance(value, dict):
                merged(first[key], value, overrides=overrides)
            elif overrides or not first.get(key):
                first[key] = value
    return first


def plain(value: Value) -> Value:
    """A copy, of only the types that both templates and encoders know."""
    if isinstance(value, dict):
        return {str(key): plain(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return list(map(plain, value))
    if value is None or isinstance(value, int | float):
        return value
    return float(value) if hasattr(value, "as_integer_ratio") else str(show(value))


def parse_yaml(text: str) -> Value:
    from jobspec.hcl.functions.yaml_values import decode

    try:
        return plain(decode(text)) if text.strip() else {}
    except ValueError:
        # The parser's own words quote the text, which may be a secret.
        raise ValueError("the text is not YAML, or is too large") from None


def to_yaml(value: Value) -> str:
    import yaml

    return yaml.safe_dump(plain(value), allow_unicode=True, width=1 << 30).removesuffix("...\n").strip()


def parse_toml(text: str) -> Value:
    import tomllib

    try:
        if len(text) <= _MAX_TOML_CHARACTERS:
            return plain(tomllib.loads(text))
    except ValueError:
        pass
    raise ValueError("the text is not TOML, or is too large")


def to_toml(value: Value) -> str:
    import tomli_w

    try:
        return tomli_w.dumps(plain(value)).strip()
    except TypeError:
        raise ValueError("TOML cannot hold nil") from None
