"""HCL2's native syntax, by recursive descent."""

import re

from jobspec.errors import quote
from jobspec.hcl.numbers import parse_number
from jobspec.hcl.scanner import NAME, Scanner
from jobspec.hcl.strings import StringParser, loop_names
from jobspec.hcl.syntax import (
    Attribute,
    Block,
    Call,
    Conditional,
    Expression,
    For,
    Key,
    Literal,
    Name,
    Object,
    Operation,
    Splat,
    Template,
    Traversal,
    Tuple,
    Unary,
)
from jobspec.source import Source

_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_OPERATOR = re.compile(r"\|\||&&|[=!<>]=|[<>+*/%-]")
_LEVELS = ("||",), ("&&",), ("==", "!="), ("<", ">", "<=", ">="), ("+", "-"), ("*", "/", "%")
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators}
_TOKENS_A_FRACTION = 10
_KEYWORDS = {"true": True, "false": False, "null": None}


def parse_file(source: Source) -> Block:
    """The whole file, as the body of a block with no type."""
    return _Parser(source).file()


def parse_expression(source: Source) -> Expression:
    return _Parser(source).lone_expression()


class _Parser:
    def __init__(self, source: Source) -> None:
        self._scanner = Scanner(source)
        self._strings = StringParser(self._scanner, self._expression)
        self._error = source.error

    def file(self) -> Block:
        file = Block(0, "", [], {}, [])
        self._items(file)
        if not self._scanner.at_end():
            raise self._error(self._scanner.position, "this brace closes nothing")
        return file

    def lone_expression(self) -> Expression:
        with self._scanner.nested(lines_matter=False):
            expression = self._expression()
            if not self._scanner.at_end():
                raise self._scanner.unexpected("the end of the value")
        return expression

    def _items(self, block: Block) -> None:
        scanner = self._scanner
        while scanner.skip(lines=True) < len(scanner.text) and not scanner.sees("}"):
            self._item(block)
            if not scanner.at_end() and not scanner.take("\n"):
                raise scanner.unexpected("a new line")

    def _item(self, block: Block) -> None:
        scanner = self._scanner
        at = scanner.skip()
        if scanner.sees('"'):
            raise self._error(
                at, 'names in a block take no quotes; for such keys write a map: name = { "a.b" = 1 }'
            )
        name = scanner.name("an argument or a block")
        if not scanner.take("="):
            block.blocks.append(self._block(at, name))
        elif name in block.attributes:
            first = scanner.source.place(block.attributes[name].at)
            raise self._error(at, f"{quote(name)} is already set, at {first}")
        else:
            block.attributes[name] = Attribute(at, name, self._expression())

    def _block(self, at: int, block_type: str) -> Block:
        scanner = self._scanner
        block = Block(at, block_type, [], {}, [])
        while not scanner.take("{"):
            block.labels.append(self._label())
        with scanner.nested():
            if scanner.sees(("\n", "}")) or scanner.at_end():
                self._items(block)
            else:
                self._item(block)
                if block.blocks:
                    raise self._error(block.blocks[0].at, "a block inside a block begins on a new line")
        if scanner.at_end():
            raise self._error(at, f"this {quote(block_type)} block is never closed")
        scanner.expect("}", '"}" (a block on one line holds one argument)')
        return block

    def _label(self) -> str:
        if not self._scanner.sees('"'):
            return self._scanner.name('"=" or "{"')
        at = self._scanner.position
        match self._strings.quoted():
            case Template(parts=[]):
                return ""
            case Template(parts=[Literal(at=start, value=str(label))]) if start == at:
                return label
        raise self._error(at, "a block's label cannot hold ${...}; use a dynamic block, or set name inside")

    def _expression(self) -> Expression:
        condition = self._operation(0)
        if not self._scanner.take("?"):
            return condition
        with self._scanner.nested():
            then = self._expression()
            self._scanner.expect(":")
            return Conditional(condition.at, condition, then, self._expression())

    def _operation(self, lowest: int) -> Expression:
        scanner = self._scanner
        left = self._term()
        while (level := _PRECEDENCE.get(scanner.peek(_OPERATOR), -1)) >= lowest:
            rest = []
            while _PRECEDENCE.get(scanner.peek(_OPERATOR)) == level:
                rest.append((scanner.take_match(_OPERATOR), self._operation(level + 1)))
            left = Operation(left.at, left, rest)
        return left

    def _term(self) -> Expression:
        scanner = self._scanner
        at = scanner.skip()
        if scanner.take("-") or scanner.take("!"):
            with scanner.nested():
                return Unary(at, scanner.text[at], self._term())
        root = self._primary(at)
        steps = self._steps()
        return Traversal(at, root, steps) if steps else root

    def _primary(self, at: int) -> Expression:
        scanner = self._scanner
        if scanner.sees('"'):
            return self._strings.quoted()
        if name := scanner.take_match(NAME):
            if scanner.take("("):
                return self._call(at, name)
            return Literal(at, _KEYWORDS[name]) if name in _KEYWORDS else Name(at, name, at + len(name))
        if digits := scanner.take_match(_NUMBER):
            return self._number(at, digits)
        if scanner.sees("<<"):
            return self._strings.heredoc()
        if scanner.take("["):
            return self._tuple(at)
        if scanner.take("{"):
            return self._object(at)
        scanner.expect("(", "a value")
        with scanner.nested(lines_matter=False):
            inner = self._expression()
            scanner.expect(")")
        # Wrapped, so that `(name)` as an object's key is not taken for the word itself.
        return Traversal(at, inner, [])

    def _number(self, at: int, digits: str) -> Literal:
        if not digits.isdigit():
            self._scanner.count_tokens(_TOKENS_A_FRACTION)
        try:
            return Literal(at, parse_number(digits))
        except ValueError as error:
            raise self._error(at, str(error)) from None

    def _steps(self, only_dots: bool = False) -> list[Key | Splat]:
        scanner = self._scanner
        steps: list[Key | Splat] = []
        while scanner.sees("." if only_dots else (".", "[")) and not scanner.sees("..."):
            at = scanner.position
            scanner.advance(1)
            steps.append(self._dotted_step(at) if scanner.text[at] == "." else self._bracketed_step(at))
        return steps

    def _dotted_step(self, at: int) -> Key | Splat:
        scanner = self._scanner
        if scanner.take("*"):
            with scanner.nested():
                return Splat(at, self._steps(only_dots=True))
        digits = scanner.take_match(_NUMBER)
        if "." in digits:
            raise self._error(at, "two indexes in a row need brackets, as in [0][1]")
        key = self._number(at, digits) if digits else Literal(at, scanner.name("a name after the dot"))
        return Key(at, key, scanner.position)

    def _bracketed_step(self, at: int) -> Key | Splat:
        scanner = self._scanner
        with scanner.nested(lines_matter=False):
            key = None if scanner.take("*") else self._expression()
            scanner.expect("]")
        if key is not None:
            return Key(at, key, scanner.position)
        with scanner.nested():
            return Splat(at, self._steps())

    def _call(self, at: int, name: str) -> Call:
        scanner = self._scanner
        arguments, expands_last = [], False
        with scanner.nested(lines_matter=False):
            while not scanner.sees(")"):
                arguments.append(self._expression())
                if (expands_last := scanner.take("...")) or not scanner.take(","):
                    break
            scanner.expect(")", '"," or ")"')
        return Call(at, name, arguments, expands_last)

    def _tuple(self, at: int) -> Expression:
        scanner = self._scanner
        items = []
        with scanner.nested(lines_matter=False):
            if scanner.take_word("for"):
                return self._for(at, "]")
            while not scanner.sees("]"):
                items.append(self._expression())
                if not scanner.take(","):
                    break
            scanner.expect("]", '"," or "]"')
        return Tuple(at, items)

    def _object(self, at: int) -> Expression:
        scanner = self._scanner
        with scanner.nested(lines_matter=False):
            if scanner.take_word("for"):
                return self._for(at, "}")
        items = []
        with scanner.nested(lines_matter=True):
            while scanner.skip(lines=True) and not scanner.take("}"):
                key = self._key()
                if not scanner.take(":"):
                    scanner.expect("=", '"=" after the key')
                items.append((key, self._expression()))
                if not (scanner.take(",") or scanner.sees(("\n", "}"))):
                    raise scanner.unexpected('",", a new line or "}"')
        return Object(at, items)

    def _key(self) -> Expression:
        at, word = self._scanner.skip(), self._scanner.peek(NAME)
        key = self._expression()
        if word and isinstance(key, Name | Literal):
            return Literal(at, word)
        if word and isinstance(key, Traversal) and isinstance(key.root, Name):
            raise self._error(at, "this key is ambiguous: quote it, or put a reference in parentheses")
        return key

    def _for(self, at: int, closer: str) -> For:
        scanner = self._scanner
        names = loop_names(scanner)
        collection = self._expression()
        scanner.expect(":")
        key, value, groups = None, self._expression(), False
        if closer == "}":
            scanner.expect("=>")
            key, value, groups = value, self._expression(), scanner.take("...")
        condition = self._expression() if scanner.take_word("if") else None
        scanner.expect(closer)
        return For(at, *names, collection, key, value, condition, groups)
