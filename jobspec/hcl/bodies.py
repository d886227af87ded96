"""Blocks with their `dynamic` blocks expanded, and blocks of free form as plain values."""

from collections.abc import Iterator
from typing import NamedTuple

from jobspec.errors import quote
from jobspec.hcl.evaluator import Evaluator, Scope
from jobspec.hcl.syntax import Block, Expression, Name, Object
from jobspec.hcl.values import Map, Value, elements, to_texts

# A block costs about this many expressions to decode and to hold.
_STEPS_A_BLOCK = 10


class Body(NamedTuple):
    """A block and the names that its expressions can use."""

    block: Block
    scope: Scope


def children(body: Body, evaluator: Evaluator) -> Iterator[Body]:
    for block in body.block.blocks:
        evaluator.spend(block.at, _STEPS_A_BLOCK)
        if block.type == "dynamic":
            yield from _expand(block, body.scope, evaluator)
        else:
            yield Body(block, body.scope)


def _expand(dynamic: Block, scope: Scope, evaluator: Evaluator) -> Iterator[Body]:
    error, arguments = evaluator.source.error, dynamic.attributes
    if len(dynamic.labels) != 1 or "for_each" not in arguments:
        raise error(dynamic.at, "a dynamic block needs one label, the type of block to make, and for_each")
    if [(block.type, block.labels) for block in dynamic.blocks] != [("content", [])]:
        raise error(dynamic.at, "a dynamic block holds one content block and no other")
    for name, attribute in arguments.items():
        if name not in ("for_each", "iterator", "labels"):
            raise error(
                attribute.at, f"a dynamic block takes for_each, iterator and labels, not {quote(name)}"
            )
    iterator = block_type = dynamic.labels[0]
    if named := arguments.get("iterator"):
        if not isinstance(named.value, Name):
            raise error(named.at, "the iterator must be a single name, without quotes")
        iterator = named.value.name
    for key, value in evaluator.evaluate_as(arguments["for_each"].value, scope, elements, "for_each"):
        evaluator.spend(dynamic.at, _STEPS_A_BLOCK)
        inner = {**scope, iterator: {"key": key, "value": value}}
        labels = arguments.get("labels")
        texts = evaluator.evaluate_as(labels.value, inner, to_texts, "labels") if labels else []
        yield Body(dynamic.blocks[0]._replace(at=dynamic.at, type=block_type, labels=texts), inner)


def _as_blocks(written: Expression, value: Value) -> Value:
    """Braces written in place are one block, and a map of maps is several. Any other map stays a map."""
    if isinstance(written, Object):
        return [value]
    if isinstance(value, Map) and value and all(isinstance(item, dict) for item in value.values()):
        return [item for _, item in elements(value)]
    return value


def free_form(body: Body, evaluator: Evaluator, maps_as_blocks: bool) -> dict[str, Value]:
    """Blocks of one type become a list of maps, and each label one more such level.

    As in Nomad, `dynamic` has no meaning here, and `a = { ... }` may be read as the block `a { ... }`.
    """
    block, scope = body
    values = {
        name: evaluator.evaluate(attribute.value, scope) for name, attribute in block.attributes.items()
    }
    if maps_as_blocks:
        values = {
            name: _as_blocks(block.attributes[name].value, value)
            for name, value in values.items()
            if value is not None
        }
    for child in block.blocks:
        evaluator.spend(child.at, _STEPS_A_BLOCK + len(child.labels))
        if child.type in block.attributes:
            raise evaluator.source.error(child.at, f"{quote(child.type)} is already an argument")
        nested = free_form(Body(child, scope), evaluator, maps_as_blocks)
        for label in reversed(child.labels):
            nested = {label: [nested]}
        values.setdefault(child.type, []).append(nested)
    return values
