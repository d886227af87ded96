"""The `filter` parameter: go-bexpr's expressions, evaluated on a row's JSON view."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import orjson

from rpc.http.errors import ApiError

MAX_LENGTH = 4096
MAX_DEPTH = 32

Scope = Mapping[str, Any]
Test = Callable[[Scope], bool]
Selector = tuple[str, ...]

_TOKEN = re.compile(
    r"""\s*("(?:[^"\\]|\\.)*"|`[^`]*`|==|!=|[()\[\]{},]|-?[0-9]+(?:\.[0-9]+)?|\.?[A-Za-z_][\w/]*|\.[0-9]+)"""
)
_NEGATIONS = {"!=": "==", "not in": "in", "not contains": "contains", "not matches": "matches"}
# Stands for a key that a map lacks.
_ABSENT: Any = object()
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def compile_filter(text: str) -> Test:
    """Both this and the test that it returns raise ApiError."""
    return _Parser(text).whole()


def _unreadable(problem: str) -> NoReturn:
    raise ApiError(400, f"failed to read filter expression: {problem}")


def _unusable(problem: str) -> NoReturn:
    raise ApiError(400, f"failed to apply filter expression: {problem}")


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            _unreadable(f"it is longer than {MAX_LENGTH} characters")
        self._tokens: list[str] = []
        position, text = 0, text.rstrip()
        while position < len(text):
            if not (match := _TOKEN.match(text, position)):
                _unreadable(f"unexpected text at {text[position:][:20].strip()!r}")
            self._tokens.append(match[1])
            position = match.end()
        self._tokens.reverse()

    def whole(self) -> Test:
        test = self._either(0)
        if self._tokens:
            self._expected('"and", "or" or the end')
        return test

    def _peek(self) -> str:
        return self._tokens[-1] if self._tokens else ""

    def _take(self, *choices: str) -> str:
        return self._tokens.pop() if self._peek() in choices else ""

    def _need(self, *choices: str) -> str:
        return self._take(*choices) or self._expected(" or ".join(f'"{choice}"' for choice in choices))

    def _expected(self, what: str) -> NoReturn:
        _unreadable(f"expected {what}, found {repr(self._peek()) if self._tokens else 'the end'}")

    def _either(self, depth: int) -> Test:
        tests = [self._both(depth)]
        while self._take("or"):
            tests.append(self._both(depth))
        return lambda scope: any(test(scope) for test in tests)

    def _both(self, depth: int) -> Test:
        tests = [self._term(depth)]
        while self._take("and"):
            tests.append(self._term(depth))
        return lambda scope: all(test(scope) for test in tests)

    def _term(self, depth: int) -> Test:
        if depth > MAX_DEPTH:
            _unreadable(f"it nests deeper than {MAX_DEPTH}")
        if self._take("not"):
            return _negated(self._term(depth + 1))
        if self._take("("):
            test = self._either(depth + 1)
            self._need(")")
            return test
        if quantifier := self._take("any", "all"):
            return self._quantified(any if quantifier == "any" else all, depth)
        return self._comparison()

    def _quantified(self, combine: Callable[[Any], bool], depth: int) -> Test:
        selector = self._operand()[0]
        self._need("as")
        names = [self._operand()[1]]
        if self._take(","):
            names.append(self._operand()[1])
        self._need("{")
        # Each level multiplies the work, so few of them use up the allowance.
        test = self._either(depth + MAX_DEPTH // 3)
        self._need("}")
        return lambda scope: combine(test({**scope, **bound}) for bound in _bindings(scope, selector, names))

    def _comparison(self) -> Test:
        selector, value = self._operand()
        operator = self._need("==", "!=", "in", "contains", "matches", "is", "not")
        if operator == "is":
            negate, operator = bool(self._take("not")), self._need("empty", "nil")
        else:
            if operator == "not":
                operator += " " + self._need("in", "contains", "matches")
            negate, operator = operator in _NEGATIONS, _NEGATIONS.get(operator, operator)
            if operator == "in":
                selector = self._operand()[0]
            else:
                value = self._operand()[1]
        test = _match(selector, operator, value)
        return _negated(test) if negate else test

    def _operand(self) -> tuple[Selector, str]:
        """Read both ways, as a selector and as a value: only the operator tells which it is."""
        first = self._peek()[:1]
        if first in ('"', "`"):
            text = self._string()
            return tuple(part.replace("~1", "/").replace("~0", "~") for part in text.split("/")[1:]), text
        if not (first.isalnum() or first in ("-", "_")):
            self._expected("a selector or a value")
        parts = [self._tokens.pop()]
        while self._peek().startswith((".", "[")):
            if self._take("["):
                parts.append(self._string())
                self._need("]")
            else:
                parts.append(self._tokens.pop()[1:])
        return tuple(parts), ".".join(parts)

    def _string(self) -> str:
        if not self._peek().startswith(('"', "`")):
            self._expected("a quoted string")
        token = self._tokens.pop()
        try:
            return token[1:-1] if token[0] == "`" else str(orjson.loads(token))
        except orjson.JSONDecodeError:
            _unreadable(f"invalid escape in {token}; backquotes need none")


def _negated(test: Test) -> Test:
    return lambda scope: not test(scope)


def _select(scope: Scope, selector: Selector) -> Any:
    if not selector or selector[0] not in scope:
        _unusable(f'there is no field "{selector[0] if selector else ""}"')
    value: Any = scope
    for part in selector:
        if isinstance(value, list | tuple) and part.isdecimal() and len(part) < 10:
            value = value[int(part)] if int(part) < len(value) else _ABSENT
        elif isinstance(value, Mapping):
            value = value.get(part, _ABSENT)
        elif value is None or value is _ABSENT:
            return _ABSENT
        else:
            _unusable(f'"{".".join(selector)}" has no part "{part}"')
    return value


def _bindings(scope: Scope, selector: Selector, names: list[str]) -> list[dict[str, Any]]:
    collection = _select(scope, selector)
    if collection is None or collection is _ABSENT:
        return []
    if isinstance(collection, Mapping):
        return [dict(zip(names, pair, strict=False)) for pair in collection.items()]
    if isinstance(collection, list | tuple):
        return [dict(zip(names, pair[-len(names) :], strict=True)) for pair in enumerate(collection)]
    _unusable(f'"{".".join(selector)}" is not a list or a map')


def _match(selector: Selector, operator: str, text: str) -> Test:
    search = _searcher(text) if operator == "matches" else None

    def test(scope: Scope) -> bool:
        value = _select(scope, selector)
        if value is None or value is _ABSENT:
            return operator in ("empty", "nil")
        sized = isinstance(value, str | list | tuple | Mapping)
        if operator == "nil":
            return False
        if operator == "empty" and sized:
            return not value
        if operator in ("in", "contains") and sized:
            return text in value if isinstance(value, str | Mapping) else any(_equal(v, text) for v in value)
        if operator == "==" and isinstance(value, str | int | float):
            return _equal(value, text)
        if search and isinstance(value, str):
            return search(value) is not None
        _unusable(f'"{operator}" does not apply to "{".".join(selector)}"')

    return test


def _equal(value: object, text: str) -> bool:
    try:
        if isinstance(value, bool):
            return value == _BOOLEANS[text.lower()]
        if isinstance(value, int):
            return value == int(text)
        return value == (float(text) if isinstance(value, float) else text)
    except (KeyError, ValueError):
        _unusable(f"{text!r} is not a {'boolean' if isinstance(value, bool) else 'number'}")


def _searcher(pattern: str) -> Callable[[str], object]:
    # Go's syntax, in linear time: `re` could backtrack for hours on the server's only thread.
    # Imported here because few agents ever need it.
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        search: Callable[[str], object] = re2.compile(pattern, options).search
    except re2.error:
        _unreadable(f"invalid regular expression {pattern!r}")
    return search
