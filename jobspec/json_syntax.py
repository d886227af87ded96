"""HCL's own JSON syntax, rewritten in the native one. Only the schema can tell its blocks from its maps."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from jobspec import schema
from jobspec.decode import MAPS, as_written
from jobspec.errors import quote
from jobspec.hcl.scanner import MAX_NESTING, MAX_TOKENS, NAME
from jobspec.shapes import TEXT, Field, Shape, block, blocks
from jobspec.source import Source

_TOKEN = re.compile(r'"(?>(?:[^"\\]+|\\.)*)"|[\[\]{}]|[^\s,:\[\]{}"]+')
_MARK = re.compile(r'\$\$\{|%%\{|[$%]?\{|[}"\\\n\r]')
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r"}
_COMMENT = "//"

_VARIABLE = Shape("variable", "Name", Name=TEXT, validation=blocks(Shape("validation")))
_CONSTANTS = Shape("variables")
_FILE = Shape(
    "file",
    job=block(schema.JOB),
    variable=blocks(_VARIABLE),
    variables=blocks(_CONSTANTS),
    locals=blocks(Shape("locals")),
)
# These strings hold an expression, and not a template.
_EXPRESSIONS = {("variable", "type"), ("dynamic", "iterator")}


class _Node(NamedTuple):
    """`token` is a whole string, number or keyword, or the bracket that opens `items`."""

    at: int
    token: str
    items: "list[_Node]"

    @property
    def text(self) -> str:
        return str(orjson.loads(self.token))

    def pairs(self) -> "Iterator[tuple[_Node, _Node]]":
        return zip(self.items[::2], self.items[1::2], strict=True)


class Translation(Source):
    """The native text of a file of valid JSON. Its errors point into the JSON."""

    def __init__(self, original: Source) -> None:
        self._original = original
        self._lines: list[str] = []
        self._starts, self._origins = [0], [0]
        self._tokens = enumerate(_TOKEN.finditer(original.text))
        self._body(self._read(0), _FILE)
        super().__init__(original.name, "".join(self._lines))

    def place(self, offset: int) -> str:
        return self._original.place(self._origin(offset))

    def describe(self, offset: int, message: str) -> str:
        return self._original.describe(self._origin(offset), message)

    def _origin(self, offset: int) -> int:
        return self._origins[min(bisect_right(self._starts, offset), len(self._origins) - 1)]

    def _read(self, depth: int) -> _Node:
        count, match = next(self._tokens)
        node = _Node(match.start(), match[0], [])
        if count > MAX_TOKENS or depth > MAX_NESTING:
            limits = f"{MAX_TOKENS:,} tokens or {MAX_NESTING} levels"
            raise self._original.error(node.at, f"the file is past the limit of {limits}")
        if node.token in ("{", "["):
            while (item := self._read(depth + 1)).token not in ("}", "]"):
                node.items.append(item)
        return node

    def _write(self, origin: _Node, line: str) -> None:
        self._lines.append(line + "\n")
        self._starts.append(self._starts[-1] + len(line) + 1)
        self._origins.append(origin.at)

    def _body(self, body: _Node, shape: Shape) -> None:
        for key, value in body.pairs():
            if (name := key.text) == _COMMENT:
                continue
            if not NAME.fullmatch(name):
                raise self._original.error(key.at, f"unknown argument {quote(name)} in {shape.name}")
            field = _field(shape, name)
            if name == "dynamic" and shape is not _FILE:
                self._dynamic(value, shape)
            elif field.shape:
                labels = int(bool(field.shape.label) or field.shape is schema.JOB)
                self._blocks(key, value, name, labels, field.shape)
            elif (shape.name, name) in _EXPRESSIONS and value.token.startswith('"'):
                self._write(key, f"{name} = {value.text}")
            else:
                is_one_block = field.kind in MAPS and value.token == "[" and len(value.items) == 1
                is_literal = shape in (_VARIABLE, _CONSTANTS)
                self._write(key, f"{name} = {_value(value.items[0] if is_one_block else value, is_literal)}")

    def _dynamic(self, value: _Node, parent: Shape) -> None:
        for each in self._objects(value):
            for key, body in each.pairs():
                content = _field(parent, key.text).shape or Shape(key.text)
                unlabelled = Shape(content.name, **as_written(content).fields)
                dynamic = Shape("dynamic", content=block(unlabelled, "content"))
                self._blocks(key, body, f"dynamic {_literal(key.text)}", 0, dynamic)

    def _blocks(self, key: _Node, value: _Node, head: str, labels: int, shape: Shape) -> None:
        for each in self._objects(value):
            if labels:
                for label, body in each.pairs():
                    self._blocks(label, body, f"{head} {_literal(label.text)}", labels - 1, shape)
            else:
                self._write(key, head + " {")
                self._body(each, as_written(shape))
                self._write(key, "}")

    def _objects(self, value: _Node) -> list[_Node]:
        objects = value.items if value.token in ("[", "null") else [value]
        for each in objects:
            if each.token != "{":
                raise self._original.error(each.at, "this is a block: expected an object, or a list of them")
        return objects


def is_hcl(document: dict[str, object]) -> bool:
    """In the API's JSON a job holds its ID. Here it holds only a body under a label."""
    job = document.get("job")
    bodies = list(job.values()) if isinstance(job, dict) else job
    return isinstance(bodies, list) and bool(bodies) and all(isinstance(each, dict | list) for each in bodies)


def _field(shape: Shape, name: str) -> Field:
    return shape.fields.get(shape.by_hcl_name.get(name, ""), TEXT)


def _value(node: _Node, is_literal: bool) -> str:
    if node.token == "[":
        return "[" + ", ".join(_value(item, is_literal) for item in node.items) + "]"
    if node.token == "{":
        pairs = (f"{_value(key, is_literal)} = {_value(item, is_literal)}" for key, item in node.pairs())
        return "{" + ", ".join(pairs) + "}"
    if node.token.startswith('"'):
        return _literal(node.text) if is_literal else _template(node.text)
    return node.token


def _literal(text: str) -> str:
    return _template(text.replace("${", "$${").replace("%{", "%%{"))


def _template(text: str) -> str:
    """Only the text outside `${...}` takes escapes: inside, quotes are the expression's own."""
    open_marks: list[str] = []
    escaped_at = -1

    def rewrite(mark: re.Match[str]) -> str:
        nonlocal escaped_at
        inside = open_marks[-1] if open_marks else ""
        if mark.start() == escaped_at:
            pass
        elif mark[0] in ("${", "%{") or (inside == "{" and mark[0] in ("{", '"')):
            open_marks.append(mark[0][-1])
        elif not inside:
            return _ESCAPES.get(mark[0], mark[0])
        elif (inside, mark[0]) in (("{", "}"), ('"', '"')):
            open_marks.pop()
        elif mark[0] == "\\":
            escaped_at = mark.end()
        return mark[0]

    return f'"{_MARK.sub(rewrite, text)}"'
