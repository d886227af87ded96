"""Functions of lists, sets and maps."""

import itertools
import math

from jobspec.hcl.functions.registry import MAX_RESULT_ELEMENTS, check_size, function
from jobspec.hcl.numbers import Number, rounded
from jobspec.hcl.values import (
    List,
    Map,
    Set,
    Value,
    element_at,
    identity,
    kind,
    to_list,
    to_map,
    to_text,
    unify,
)

_MAX_RANGE = 1024


def _reject_object(collection: Value) -> None:
    if type(collection) is dict:
        raise ValueError("it takes a list or a map, but not an object; for its size, use length(keys(...))")


@function()
def chunklist(items: list[Value], size: int) -> list[Value]:
    if size < 0:
        raise ValueError("the size cannot be negative")
    items, size = unify(items), size or len(items) or 1
    return List(List(items[start : start + size]) for start in range(0, len(items), size))


@function()
def coalesce(*values: Value) -> Value:
    for value in unify(list(values)):
        if value is not None:
            return value
    raise ValueError("every argument is null")


@function()
def coalescelist(*lists: Value) -> Value:
    for items in lists:
        if items is not None and to_list(items):
            return items
    raise ValueError("every list is empty")


@function()
def compact(items: list[Value]) -> list[str]:
    return List(to_text(item) for item in items if item is not None and item != "")


@function()
def concat(first: list[Value], *others: list[Value]) -> list[Value]:
    items = list(itertools.chain(first, *others))
    return List(unify(items)) if all(isinstance(each, List) for each in (first, *others)) else items


@function()
def contains(items: list[Value], wanted: Value) -> bool:
    return identity(wanted) in map(identity, items)


@function()
def distinct(items: list[Value]) -> list[Value]:
    return List({identity(item): item for item in unify(items)}.values())


@function()
def element(items: list[Value], position: int) -> Value:
    if not items or isinstance(items, Set):
        raise ValueError("it needs a list that is not empty")
    return items[position % len(items)]


@function()
def flatten(items: list[Value]) -> list[Value]:
    return [leaf for item in items for leaf in (flatten(item) if isinstance(item, list) else [item])]


@function()
def index(collection: Value, key: Value) -> Value:
    """Unlike Terraform's, this is `collection[key]`."""
    _reject_object(collection)
    return element_at(collection, key)


@function()
def keys(mapping: dict[str, Value]) -> list[str]:
    return List(sorted(mapping)) if isinstance(mapping, Map) else sorted(mapping)


@function()
def values(mapping: dict[str, Value]) -> list[Value]:
    return [mapping[key] for key in sorted(mapping)]


@function()
def length(collection: Value) -> int:
    if not isinstance(collection, list | dict):
        raise ValueError(f"a collection is required, not {kind(collection)}; for a string use strlen")
    _reject_object(collection)
    return len(collection)


@function()
def lookup(mapping: dict[str, Value], key: str, default: Value) -> Value:
    if default is None:
        raise ValueError("the default cannot be null")
    if key in mapping:
        return mapping[key]
    return unify([default, next(iter(mapping.values()), None)])[0] if isinstance(mapping, Map) else default


@function()
def merge(*mappings: Value) -> dict[str, Value]:
    given = [to_map(mapping) for mapping in mappings if mapping is not None]
    merged = {key: item for mapping in given for key, item in mapping.items()}
    return Map(merged) if given and all(isinstance(mapping, Map) for mapping in given) else merged


@function("range")
def number_range(first: Number, *others: Number) -> list[Number]:
    if len(others) > 2:
        raise ValueError("it takes a start, a limit and a step at most")
    start, limit = (first, others[0]) if others else (0, first)
    step = others[1] if len(others) == 2 else -1 if limit < start else 1
    if step == 0 or (limit - start) * step < 0:
        raise ValueError("the step does not lead to the limit")
    count = -((start - limit) // step)
    if count > _MAX_RANGE:
        raise ValueError(f"it gives at most {_MAX_RANGE} numbers")
    return List(rounded(start + step * position) for position in range(count))


@function()
def setintersection(first: list[Value], *others: list[Value]) -> Set:
    everything = iter(unify(concat(first, *others)))
    sets = [
        {identity(item): item for item in itertools.islice(everything, len(each))}
        for each in (first, *others)
    ]
    return Set(item for key, item in sets[0].items() if all(key in other for other in sets))


@function()
def setproduct(first: list[Value], second: list[Value], *others: list[Value]) -> list[Value]:
    factors = first, second, *others
    check_size(math.prod(map(len, factors)) * len(factors), MAX_RESULT_ELEMENTS)
    product = [list(items) for items in itertools.product(*map(unify, factors))]
    return Set(product) if any(isinstance(factor, Set) for factor in factors) else product


@function()
def setunion(first: list[Value], *others: list[Value]) -> Set:
    return Set(concat(first, *others))


@function("slice")
def part(items: list[Value], start: int, end: int) -> list[Value]:
    if isinstance(items, Set) or not 0 <= start <= end <= len(items):
        raise ValueError(f"it needs a list, and a start and an end in order from 0 to {len(items)}")
    return type(items)(items[start:end])


@function()
def sort(items: list[str]) -> list[str]:
    return List(sorted(items))


@function()
def zipmap(names: list[str], items: list[Value]) -> dict[str, Value]:
    if len(names) != len(items):
        raise ValueError(f"there are {len(names)} keys but {len(items)} values")
    return (Map if isinstance(items, List) else dict)(zip(names, items, strict=True))
