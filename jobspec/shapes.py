"""The vocabulary in which `jobspec.schema` describes a job, once for both HCL and JSON."""

from enum import Enum
from functools import cached_property
from typing import Any


class Kind(Enum):
    """What a field holds. The value is how a message names it."""

    TEXT = "a string"
    INTEGER = "a whole number"
    FLAG = "true or false"
    DURATION = "a duration"
    TEXTS = "a list of strings"
    INTEGERS = "a list of whole numbers"
    TEXT_MAP = "a map of strings"
    TEXTS_MAP = "a map of lists of strings"
    FREE_MAP = "a map"
    BLOCK = "an object"
    BLOCKS = "a list of objects"
    NAMED_BLOCKS = "a map of objects"
    # Written by servers, and so found in a job that was read back from the API.
    SERVER_SET = "anything"


class Field:
    """`unset` is the JSON of a field that the file leaves out. Where it is not null, zero means unset."""

    __slots__ = ("hcl", "kind", "shape", "unset")

    def __init__(self, kind: Kind, unset: Any = None, hcl: str | None = "", shape: "Shape | None" = None):
        self.kind, self.unset, self.shape = kind, unset, shape
        # "" is the JSON name in snake case. None has no HCL spelling.
        self.hcl = hcl

    def __call__(self, hcl: str | None) -> "Field":
        """The same field under another name in HCL."""
        return Field(self.kind, self.unset, hcl, self.shape)


class Shape:
    """One kind of block. `label` is the JSON field that takes the block's label."""

    def __init__(self, name: str, label: str = "", /, **fields: Field) -> None:
        self.name, self.label, self.fields = name, label, fields

    @cached_property
    def by_hcl_name(self) -> dict[str, str]:
        named = ((key, field) for key, field in self.fields.items() if field.hcl is not None)
        return {field.hcl or _snake_case(key): key for key, field in named if key != self.label}

    @cached_property
    def by_lower_name(self) -> dict[str, str]:
        return {key.lower(): key for key in self.fields}

    @cached_property
    def blank(self) -> dict[str, Any]:
        return {key: field.unset for key, field in self.fields.items()}

    def hcl_name(self, key: str) -> str:
        return self.fields[key].hcl or _snake_case(key)


def _snake_case(name: str) -> str:
    padded = f"_{name}_"
    return "".join(
        "_" + char if char.isupper() and before != "_" and (before.islower() or after.islower()) else char
        for before, char, after in zip(padded, name, padded[2:], strict=False)
    ).lower()


TEXT, MAYBE_TEXT = Field(Kind.TEXT, ""), Field(Kind.TEXT)
INTEGER, MAYBE_INTEGER = Field(Kind.INTEGER, 0), Field(Kind.INTEGER)
FLAG, MAYBE_FLAG = Field(Kind.FLAG, False), Field(Kind.FLAG)
DURATION, MAYBE_DURATION = Field(Kind.DURATION, 0), Field(Kind.DURATION)
TEXTS = Field(Kind.TEXTS)
INTEGERS = Field(Kind.INTEGERS)
TEXT_MAP = Field(Kind.TEXT_MAP)
TEXTS_MAP = Field(Kind.TEXTS_MAP)
FREE_MAP = Field(Kind.FREE_MAP)
SERVER_SET = Field(Kind.SERVER_SET, hcl=None)


def block(shape: Shape, hcl: str | None = "") -> Field:
    return Field(Kind.BLOCK, hcl=hcl if hcl != "" else shape.name, shape=shape)


def blocks(shape: Shape, hcl: str | None = "") -> Field:
    return Field(Kind.BLOCKS, hcl=hcl if hcl != "" else shape.name, shape=shape)


def named_blocks(shape: Shape) -> Field:
    return Field(Kind.NAMED_BLOCKS, hcl=shape.name, shape=shape)
