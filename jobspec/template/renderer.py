"""Runs a parsed template over what is known so far, within a budget."""

import re
from collections import ChainMap
from collections.abc import Iterable
from typing import NamedTuple

from jobspec.errors import SpecError, printable
from jobspec.template.env_file import escape_inserted
from jobspec.template.functions import FUNCTIONS, call
from jobspec.template.parser import Control, Include, Jump, Node, Pipeline, Template, Term
from jobspec.template.sources import Lookups, Sources
from jobspec.template.values import MAX_TEXT_CHARACTERS, Value, field, kind, show

MAX_STEPS = 300_000
_CHARACTERS_A_STEP = 64
_MAX_INCLUDE_DEPTH = 16
_QUOTING = (
    "toJSON",
    "toJSONPretty",
    "toUnescapedJSON",
    "sprig_quote",
    "sprig_squote",
    "sprig_toJson",
    "sprig_toRawJson",
)
_SYNTAX = re.compile(r"""%q|["'\n]""")

# The template's variables by name. The dot is one of them.
_Scope = ChainMap[str, Value]


class Rendered(NamedTuple):
    """`text` is None while anything is unknown. Once that is known, the template may ask for more."""

    text: str | None
    variables: tuple[str, ...]
    services: tuple[str, ...]
    unknown_variables: tuple[str, ...]
    unknown_services: tuple[str, ...]
    missing_keys: tuple[str, ...] = ()
    # It read the clock or drew a random value, so the next rendering will differ.
    is_volatile: bool = False


def render(
    template: Template, sources: Sources, *, error_on_missing_key: bool = False, env: bool = False
) -> Rendered:
    """Raises SpecError if the template fails although all that it read was known."""
    lookups = Lookups(sources)
    renderer = _Renderer(template, lookups, error_on_missing_key, env)
    failure = None
    try:
        renderer.run(template.body, ChainMap({".": None, "$": None}))
    except SpecError as error:
        failure = error
    except RecursionError:
        failure = SpecError(f"{printable(template.source.name)}: nested too deeply")
    variables = tuple(path for path, is_unknown in lookups.variables.items() if is_unknown)
    services = tuple(name for name, is_unknown in lookups.services.items() if is_unknown)
    # What is unknown reads as empty, which may be all that made the template fail.
    is_waiting = variables or services or lookups.missing_keys
    if failure and not is_waiting:
        raise failure
    text = None if is_waiting else "".join(renderer.output)
    read = tuple(lookups.variables), tuple(lookups.services)
    return Rendered(text, *read, variables, services, tuple(lookups.missing_keys), lookups.is_volatile)


def render_data(template: Template, data: Value) -> str:
    """Over plain JSON values, as a command's `-t` flag does."""
    renderer = _Renderer(template, Lookups(Sources()), error_on_missing_key=False)
    renderer.run(template.body, ChainMap({".": data, "$": data}))
    return "".join(renderer.output)


class _Renderer:
    def __init__(
        self, template: Template, lookups: Lookups, error_on_missing_key: bool, env: bool = False
    ) -> None:
        # For `env = true`: what has been written of the present line.
        self._line: str | None = "" if env else None
        self._definitions, self._error = template.definitions, template.source.error
        self._lookups, self._error_on_missing_key = lookups, error_on_missing_key
        self._steps = self._characters = self._includes = self._at = 0
        self.output: list[str] = []

    def run(self, nodes: list[Node], scope: _Scope) -> str:
        """Gives "break" or "continue" if one of them ended it."""
        for node in nodes:
            self._spend(1)
            match node:
                case str():
                    self._write(node)
                case Jump():
                    return node.keyword
                case Include():
                    dot = self._evaluate(node.argument, scope) if node.argument else None
                    self._include(node.at, node.name, dot)
                case Pipeline():
                    value = self._evaluate(node, scope)
                    if not node.targets:
                        self._weigh(value)
                        self._insert(node, "<no value>" if value is None else show(value))
                case Control():
                    if jump := (self._range if node.keyword == "range" else self._choose)(
                        node, scope.new_child()
                    ):
                        return jump
        return ""

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise self._error(self._at, f"the template takes more than the limit of {MAX_STEPS:,} steps")

    def _weigh(self, value: Value) -> None:
        if isinstance(value, str):
            self._spend(len(value) // _CHARACTERS_A_STEP)
        elif isinstance(value, list | dict):
            self._spend(len(value) // 4)
            for item in [*value, *value.values()] if isinstance(value, dict) else value:
                self._weigh(item)

    def _insert(self, pipeline: Pipeline, text: str) -> None:
        if self._line is not None and text and not _quotes_its_value(pipeline):
            self._spend(len(self._line) // _CHARACTERS_A_STEP)
            text = escape_inserted(self._line, text)
        self._write(text)

    def _write(self, text: str) -> None:
        if self._line is not None:
            self._line = text.rpartition("\n")[2] if "\n" in text else self._line + text
        self._characters += len(text)
        if self._characters > MAX_TEXT_CHARACTERS:
            raise self._error(self._at, f"the output passes the limit of {MAX_TEXT_CHARACTERS:,} characters")
        self.output.append(text)

    def _include(self, at: int, name: str, dot: Value) -> None:
        self._includes += 1
        if self._includes > _MAX_INCLUDE_DEPTH:
            raise self._error(at, f"templates include each other deeper than {_MAX_INCLUDE_DEPTH} levels")
        self.run(self._definitions[name], ChainMap({".": dot, "$": dot}))
        self._includes -= 1

    def _execute(self, at: int, name: str, dot: Value = None) -> str:
        """`executeTemplate`: what a defined template writes, as a value."""
        if name not in self._definitions:
            raise ValueError("no template of that name is defined")
        outer, self.output, self._line = (self.output, self._line), [], None
        self._include(at, name, dot)
        text, (self.output, self._line) = "".join(self.output), outer
        return text

    def _choose(self, node: Control, scope: _Scope) -> str:
        for pipeline, body in node.arms:
            if value := self._evaluate(pipeline, scope):
                return self.run(body, scope.new_child({".": value} if node.keyword == "with" else {}))
        return self.run(node.otherwise, scope)

    def _range(self, node: Control, scope: _Scope) -> str:
        pipeline, body = node.arms[0]
        collection = self._evaluate(pipeline, scope)
        pairs: Iterable[tuple[Value, Value]]
        if isinstance(collection, dict):
            pairs = sorted(collection.items())
        elif isinstance(collection, list) or type(collection) is int:
            pairs = enumerate(collection if isinstance(collection, list) else range(collection))
        elif collection is not None:
            raise self._error(pipeline.at, f"cannot range over {kind(collection)}")
        if not collection:
            return self.run(node.otherwise, scope)
        for pair in pairs:
            self._spend(3)
            for name, value in zip(reversed(pipeline.targets), reversed(pair), strict=False):
                _assign(scope, name, value)
            if self.run(body, scope.new_child({".": pair[1]})) == "break":
                break
        return ""

    def _evaluate(self, pipeline: Pipeline, scope: _Scope) -> Value:
        piped: list[Value] = []
        for first, *arguments in pipeline.commands:
            piped = [self._term(first, scope, arguments, piped)]
        for name in pipeline.targets:
            if pipeline.declares:
                scope[name] = piped[0]
            else:
                _assign(scope, name, piped[0])
        return piped[0]

    def _term(self, term: Term, scope: _Scope, arguments: list[Term], piped: list[Value]) -> Value:
        self._at = term.at
        self._spend(1 + len(term.fields))
        value = term.value
        if term.kind == "word":
            value = self._call(term, scope, arguments, piped)
        elif term.kind == "pipeline":
            value = self._evaluate(value, scope)
        elif term.kind == "variable":
            value = scope.get(value)
        try:
            for name in term.fields:
                value = field(value, name, self._error_on_missing_key)
        except ValueError as error:
            raise self._error(term.at, str(error)) from None
        return value

    def _call(self, term: Term, scope: _Scope, arguments: list[Term], piped: list[Value]) -> Value:
        values = []
        for argument in arguments:
            values.append(self._term(argument, scope, [], []))
            if term.value in ("and", "or") and bool(values[-1]) == (term.value == "or"):
                return values[-1]
        values += piped
        if term.value not in ("len", "index", "not", "and", "or"):
            self._weigh(values)
        if FUNCTIONS[term.value].is_slow:
            self._spend(20 + sum(len(value) for value in values if isinstance(value, str)) // 2)
        try:
            result = call(term.value, values, self._lookups)
            if term.value == "executeTemplate":
                result = self._execute(term.at, *values)
        except (ValueError, ArithmeticError) as error:
            raise self._error(term.at, f"{term.value}: {_without_secrets(error)}") from None
        self._weigh(result)
        return result


def _quotes_its_value(pipeline: Pipeline) -> bool:
    """Then the author has written the quoting, and it is meant as syntax."""
    function, *arguments = pipeline.commands[-1]
    if function.kind == "pipeline":
        return _quotes_its_value(function.value)
    if function.kind != "word":
        return False
    formats = (term.value for term in arguments[:1] if isinstance(term.value, str))
    return function.value in _QUOTING or (function.value == "printf" and any(map(_SYNTAX.search, formats)))


def _without_secrets(error: Exception) -> str:
    """Python's own messages quote the value, which may have come from a variable, and events are public."""
    return printable(re.split(": ['\"]", str(error))[0][:200])


def _assign(scope: _Scope, name: str, value: Value) -> None:
    next((level for level in scope.maps if name in level), scope.maps[0])[name] = value
