"""The syntax tree of HCL2. Every node begins with `at`, its offset in the source."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias


class Literal(NamedTuple):
    at: int
    value: Any


class Name(NamedTuple):
    at: int
    name: str
    end: int


class Key(NamedTuple):
    """The step `.name`, `.0` or `[key]`."""

    at: int
    key: Expression
    end: int


class Splat(NamedTuple):
    """The step `[*]` or `.*`, with the steps that it applies to each element."""

    at: int
    each: list[Key | Splat]


class Traversal(NamedTuple):
    at: int
    root: Expression
    steps: list[Key | Splat]


class Call(NamedTuple):
    at: int
    name: str
    arguments: list[Expression]
    expands_last: bool


class Unary(NamedTuple):
    at: int
    operator: str
    operand: Expression


class Operation(NamedTuple):
    """Operators of one precedence, applied from the left. A flat list keeps a long sum shallow."""

    at: int
    first: Expression
    rest: list[tuple[str, Expression]]


class Conditional(NamedTuple):
    at: int
    condition: Expression
    then: Expression
    otherwise: Expression


class Tuple(NamedTuple):
    at: int
    items: list[Expression]


class Object(NamedTuple):
    at: int
    items: list[tuple[Expression, Expression]]


class For(NamedTuple):
    """With `key` it makes an object, and without it a list."""

    at: int
    key_name: str
    value_name: str
    collection: Expression
    key: Expression | None
    value: Expression
    condition: Expression | None = None
    groups: bool = False


class Template(NamedTuple):
    at: int
    parts: list[Expression]


class Join(NamedTuple):
    """A template's `for` directive."""

    at: int
    loop: For


Expression: TypeAlias = (
    Literal
    | Name
    | Traversal
    | Call
    | Unary
    | Operation
    | Conditional
    | Tuple
    | Object
    | For
    | Template
    | Join
)


class Attribute(NamedTuple):
    at: int
    name: str
    value: Expression


class Block(NamedTuple):
    at: int
    type: str
    labels: list[str]
    attributes: dict[str, Attribute]
    blocks: list[Block]
