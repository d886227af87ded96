"""HCL's values and types, and the conversions between them. A wrong value raises ValueError.

A value is None, a bool, a Number, a str, a list (which HCL calls a tuple), a dict (an object), or one of
the three collections below, whose elements share a type.
"""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any, NamedTuple

from jobspec.errors import quote, suggestion
from jobspec.hcl.numbers import Number, format_number, parse_number

Value = Any

_MAX_PLAIN_DEPTH = 100


class List(list[Value]):
    pass


class Map(dict[str, Value]):
    pass


class Set(list[Value]):
    """Distinct values in HCL's own order."""

    def __init__(self, items: Iterable[Value]) -> None:
        distinct = {identity(item): item for item in unify(list(items))}
        super().__init__(distinct[key] for key in sorted(distinct))


class Type(NamedTuple):
    """`of` is a collection's element type, a tuple's list of types or an object's dict of them."""

    name: str
    of: Any = None


def kind(value: Value) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "a bool"
    if isinstance(value, int | Fraction):
        return "a number"
    if isinstance(value, list):
        return "a set" if isinstance(value, Set) else "a list"
    return "a string" if isinstance(value, str) else "a map"


def identity(value: Value) -> tuple[Any, ...]:
    """Equal for equal values and no others (in Python, True == 1). It can be hashed and sorted."""
    if isinstance(value, list):
        return type(value).__name__, *map(identity, value)
    if isinstance(value, dict):
        return type(value).__name__, *((key, identity(value[key])) for key in sorted(value))
    return kind(value), value


def to_text(value: Value) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | Fraction):
        return format_number(value)
    raise ValueError(f"a string is required, not {kind(value)}")


def to_number(value: Value) -> Number:
    if isinstance(value, str):
        try:
            return parse_number(value)
        except ValueError:
            raise ValueError(f"a number is required, not {quote(value)}") from None
    if isinstance(value, int | Fraction) and not isinstance(value, bool):
        return value
    raise ValueError(f"a number is required, not {kind(value)}")


def to_integer(value: Value) -> int:
    number = to_number(value)
    if not isinstance(number, int) or not -(2**63) <= number < 2**63:
        raise ValueError("a whole number that fits in 64 bits is required")
    return number


def to_flag(value: Value) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value in ("true", "false", "1", "0"):
        return value in ("true", "1")
    raise ValueError(
        f"true or false is required, not {quote(value) if isinstance(value, str) else kind(value)}"
    )


def to_list(value: Value) -> list[Value]:
    if not isinstance(value, list):
        raise ValueError(f"a list is required, not {kind(value)}")
    return value


def to_map(value: Value) -> dict[str, Value]:
    if not isinstance(value, dict):
        raise ValueError(f"a map is required, not {kind(value)}")
    return value


def to_texts(value: Value) -> list[str]:
    return [to_text(item) for item in to_list(value)]


def elements(collection: Value) -> list[tuple[Value, Value]]:
    """The keys and values that `for` and `for_each` go through."""
    if isinstance(collection, dict):
        return sorted(collection.items())
    if isinstance(collection, Set):
        return [(item, item) for item in collection]
    if isinstance(collection, list):
        return list(enumerate(collection))
    raise ValueError(f"a list, a set or a map is required, not {kind(collection)}")


def unify(values: list[Value]) -> list[Value]:
    """The values converted to one type, as the elements of a list or the arms of a conditional must be."""
    kinds = {kind(value) for value in values} - {"null"}
    if len(kinds) > 1 and "a string" in kinds and kinds <= {"a string", "a number", "a bool"}:
        return [None if value is None else to_text(value) for value in values]
    if len(kinds) > 1 and kinds != {"a list", "a set"}:
        raise ValueError(f"the values must have one type, but there is {' and '.join(sorted(kinds))}")
    if kinds and kinds <= {"a list", "a set", "a map"} and len(values) > 1:
        unified = iter(_unify_collections([value for value in values if value is not None]))
        return [None if value is None else next(unified) for value in values]
    return values


def _unify_collections(values: list[Value]) -> list[Value]:
    """Tuples of one length and objects with the same keys agree place by place; the rest, as a whole."""
    first = values[0]
    if all(type(value) is list and len(value) == len(first) for value in values):
        columns = [unify(list(column)) for column in zip(*values, strict=True)]
        return [[column[row] for column in columns] for row in range(len(values))]
    if all(type(value) is dict and value.keys() == first.keys() for value in values):
        named = {key: unify([value[key] for value in values]) for key in first}
        return [{key: column[row] for key, column in named.items()} for row in range(len(values))]
    if isinstance(first, dict):
        items = iter(unify([item for value in values for item in value.values()]))
        return [Map((key, next(items)) for key in value) for value in values]
    items = iter(unify([item for value in values for item in value]))
    collection = Set if all(isinstance(value, Set) for value in values) else List
    return [collection([next(items) for _ in value]) for value in values]


def convert(value: Value, wanted: Type) -> Value:
    if value is None or wanted.name == "any":
        return value
    match wanted.name:
        case "string":
            return to_text(value)
        case "number":
            return to_number(value)
        case "bool":
            return to_flag(value)
        case "list" | "set":
            items = unify([convert(item, wanted.of) for item in to_list(value)])
            return Set(items) if wanted.name == "set" else List(items)
        case "map":
            items = unify([convert(item, wanted.of) for item in to_map(value).values()])
            return Map(zip(value, items, strict=True))
        case "tuple":
            if len(to_list(value)) != len(wanted.of):
                raise ValueError(f"a list of {len(wanted.of)} elements is required")
            return [convert(item, item_type) for item, item_type in zip(value, wanted.of, strict=True)]
    if missing := [name for name in wanted.of if name not in to_map(value)]:
        raise ValueError(f"the attribute {quote(missing[0])} is required")
    return {name: convert(value[name], item_type) for name, item_type in wanted.of.items()}


def to_plain(value: Value, depth: int = 0) -> Any:
    """The value in the types that JSON has."""
    if depth > _MAX_PLAIN_DEPTH:
        raise ValueError(f"nested deeper than the limit of {_MAX_PLAIN_DEPTH} levels")
    if isinstance(value, list):
        return [to_plain(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {key: to_plain(item, depth + 1) for key, item in sorted(value.items())}
    if isinstance(value, Fraction) or (isinstance(value, int) and abs(value) >= 2**63):
        if not -1e308 < value < 1e308:
            raise ValueError("this number is out of range")
        return float(value)
    return value


def from_plain(value: Any) -> Value:
    if isinstance(value, list):
        return [from_plain(item) for item in value]
    if isinstance(value, dict):
        return {to_text(from_plain(key)): from_plain(item) for key, item in value.items()}
    return parse_number(repr(value)) if isinstance(value, float) else value


class _MissingKeyError(ValueError):
    def __str__(self) -> str:
        name, known = self.args
        return f"there is no {quote(name)} here{suggestion(name, known)}"


def element_at(collection: Value, key: Value) -> Value:
    if isinstance(collection, dict):
        if (name := to_text(key)) not in collection:
            raise _MissingKeyError(name, collection)
        return collection[name]
    if not isinstance(collection, list) or isinstance(collection, Set):
        raise ValueError(f"{kind(collection)} has no attributes or numbered elements")
    if not 0 <= (position := to_integer(key)) < len(collection):
        raise ValueError(f"there is no element {position} in a list of {len(collection)}")
    return collection[position]
