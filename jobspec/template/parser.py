"""Go's template syntax. What can be known to fail is refused here, before any node sees the template."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from jobspec.errors import SpecError, quote
from jobspec.source import Source
from jobspec.template.functions import check_call
from jobspec.template.lexer import Token, tokenize

MAX_NESTING = 40
# Looking for a likely spelling is slow, and hostile text may not ask for it without end.
_MAX_BAD_CALLS = 100


class Term(NamedTuple):
    """A "constant", a "variable" (the dot is one), a "word" that names a function, or a "pipeline"."""

    at: int
    kind: str
    value: Any
    fields: list[str]


class Pipeline(NamedTuple):
    at: int
    commands: list[list[Term]]
    targets: list[str]
    declares: bool


class Control(NamedTuple):
    """`if`, `with` or `range`. Each `else if` or `else with` adds an arm."""

    at: int
    keyword: str
    arms: list[tuple[Pipeline, list[Node]]]
    otherwise: list[Node]


class Include(NamedTuple):
    at: int
    name: str
    argument: Pipeline | None


class Jump(NamedTuple):
    at: int
    keyword: str


Node: TypeAlias = str | Pipeline | Control | Include | Jump


class Template(NamedTuple):
    source: Source
    body: list[Node]
    definitions: dict[str, list[Node]]
    tokens: int


def parse(text: str, left: str = "{{", right: str = "}}", name: str = "template") -> Template:
    """Raises SpecError for bad syntax, or else names every function that is unsupported or wrongly called."""
    return _Parser(Source(name, text), left or "{{", right or "}}").template()


class _Parser:
    def __init__(self, source: Source, left: str, right: str) -> None:
        self._source, self._tokens, self._next = source, tokenize(source, left, right), 0
        self._definitions: dict[str, list[Node]] = {}
        self._includes: list[Include] = []
        self._variables = ["$"]
        self._depth = self._loops = 0
        self._bad_calls: dict[str, str] = {}

    def template(self) -> Template:
        body = self._body(0, ())[0]
        for include in self._includes:
            if include.name not in self._definitions:
                raise self._source.error(include.at, f"no template {quote(include.name)} is defined")
        if self._bad_calls:
            raise SpecError(*self._bad_calls.values())
        return Template(self._source, body, self._definitions, len(self._tokens))

    def _peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._next + ahead, len(self._tokens) - 1)]

    def _take(self, kind: str, *values: str) -> Token | None:
        token = self._peek()
        if token.kind != kind or (values and token.value not in values):
            return None
        self._next += 1
        return token

    def _expect(self, kind: str, wanted: str) -> Token:
        if not (token := self._take(kind)):
            raise self._source.error(
                self._peek().at, f"expected {wanted}, found {quote(str(self._peek().value))}"
            )
        return token

    def _close(self) -> None:
        self._expect("close", "the end of the action")

    def _descend(self, at: int) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self._source.error(at, f"nested deeper than the limit of {MAX_NESTING} levels")

    def _body(self, at: int, ends: tuple[str, ...]) -> tuple[list[Node], str]:
        """The nodes up to one of the words in `ends`, and which that was."""
        self._descend(at)
        nodes: list[Node] = []
        while not (end := self._take("word", "end", "else") or self._take("eof")):
            text = self._take("text")
            nodes.append(text.value if text else self._action())
        if end.kind == "eof" and ends:
            raise self._source.error(at, "this block has no end")
        if end.kind == "word" and end.value not in ends:
            raise self._source.error(end.at, f"this {end.value} belongs to nothing")
        self._depth -= 1
        return [node for node in nodes if node != ""], end.value

    def _action(self) -> Node:
        if keyword := self._take("word", "if", "with", "range"):
            return self._control(keyword)
        if keyword := self._take("word", "define", "template", "block"):
            return self._named(keyword)
        node: Node
        if keyword := self._take("word", "break", "continue"):
            if not self._loops:
                raise self._source.error(keyword.at, f"this {keyword.value} is outside any range")
            node = Jump(keyword.at, keyword.value)
        else:
            node = self._pipeline(1)
        self._close()
        return node

    def _control(self, keyword: Token) -> Control:
        is_loop, outer = keyword.value == "range", len(self._variables)
        control = Control(keyword.at, keyword.value, [], [])
        while True:
            pipeline = self._pipeline(2 if is_loop else 1)
            self._close()
            self._loops += is_loop
            body, end = self._body(keyword.at, ("else", "end"))
            self._loops -= is_loop
            control.arms.append((pipeline, body))
            if end == "end" or is_loop or not self._take("word", keyword.value):
                break
        if end == "else":
            self._close()
            control.otherwise.extend(self._body(keyword.at, ("end",))[0])
        self._close()
        del self._variables[outer:]
        return control

    def _named(self, keyword: Token) -> Node:
        name = str(self._expect("constant", "a template's name").value)
        has_argument = keyword.value != "define" and self._peek().kind != "close"
        include = Include(keyword.at, name, self._pipeline(0) if has_argument else None)
        self._close()
        if keyword.value != "template":
            outer, self._variables, self._loops = (self._variables, self._loops), ["$"], 0
            self._definitions[name] = self._body(keyword.at, ("end",))[0]
            self._variables, self._loops = outer
            self._close()
        self._includes.append(include)
        return "" if keyword.value == "define" else include

    def _pipeline(self, most_targets: int) -> Pipeline:
        at, targets, declares = self._peek().at, [], False
        if most_targets and self._peek().kind == "variable" and self._peek(1).kind in (":=", "=", ","):
            targets.append(self._expect("variable", "a variable"))
            if most_targets > 1 and self._take(","):
                targets.append(self._expect("variable", "a variable"))
            if not (declares := bool(self._take(":="))):
                self._expect("=", '":="')
                for target in targets:
                    self._check_declared(target)
        commands = [self._command(is_piped=False)]
        while self._take("|"):
            commands.append(self._command(is_piped=True))
        names = [target.value for target in targets]
        self._variables += [name for name in names if declares]
        return Pipeline(at, commands, names, declares)

    def _command(self, is_piped: bool) -> list[Term]:
        terms = [self._term()]
        while self._peek().kind not in ("close", "|", ")"):
            terms.append(self._term())
        if terms[0].kind != "word" and (is_piped or len(terms) > 1):
            raise self._source.error(terms[0].at, "only a function can take arguments")
        for position, term in enumerate(terms):
            count = 0 if position else len(terms) - 1 + is_piped
            is_news = (
                term.kind == "word"
                and term.value not in self._bad_calls
                and len(self._bad_calls) < _MAX_BAD_CALLS
            )
            if is_news and (why := check_call(term.value, count)):
                self._bad_calls[term.value] = self._source.describe(term.at, why)
        return terms

    def _term(self) -> Term:
        token = self._peek()
        if self._take("("):
            self._descend(token.at)
            term = Term(token.at, "pipeline", self._pipeline(1), [])
            self._expect(")", '")"')
            self._depth -= 1
        elif self._take("field") or self._take("."):
            term = Term(token.at, "variable", ".", [token.value[1:]] if token.kind == "field" else [])
        else:
            self._expect(token.kind if token.kind in ("variable", "word") else "constant", "a value")
            if token.kind == "variable":
                self._check_declared(token)
            term = Term(token.at, token.kind, token.value, [])
        while not self._peek().after_space and (field := self._take("field")):
            term.fields.append(field.value[1:])
        if term.kind == "word" and term.value == "scratch" and term.fields:
            return Term(term.at, "word", f"scratch.{term.fields[0]}", term.fields[1:])
        return term

    def _check_declared(self, variable: Token) -> None:
        if variable.value not in self._variables:
            raise self._source.error(
                variable.at, f"the variable {quote(variable.value)} is not declared here"
            )
