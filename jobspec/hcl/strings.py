"""Quoted strings and heredocs, with their interpolations and directives."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from jobspec.hcl.scanner import MAX_NESTING, NAME, Scanner
from jobspec.hcl.syntax import Conditional, Expression, For, Join, Literal, Template

_QUOTED_TEXT = re.compile(r'(?>(?:[^"\\\n$%]+|\\[^\n]|\$\$\{|%%\{|[$%](?!\{))*)')
_HEREDOC_TEXT = re.compile(r"(?>(?:[^\n$%]+|\$\$\{|%%\{|[$%](?!\{))*)\n?")
_HEREDOC_START = re.compile(rf"<<(-?)({NAME.pattern})\n")
_ESCAPE = re.compile(r"\$\$\{|%%\{|\\(?:u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")
_ESCAPES = {"\\n": "\n", "\\r": "\r", "\\t": "\t", '\\"': '"', "\\\\": "\\", "$${": "${", "%%{": "%{"}


class _Sequence(NamedTuple):
    """A `${...}` (whose keyword is empty) or a `%{...}`."""

    at: int
    keyword: str
    value: Expression
    names: tuple[str, str]
    strips_before: bool
    strips_after: bool


_Piece = str | _Sequence


def loop_names(scanner: Scanner) -> tuple[str, str]:
    """What follows `for`, up to and including `in`: the names of the key, if any, and the value."""
    names = "", scanner.name("a name for each element")
    if scanner.take(","):
        names = names[1], scanner.name("a name for each element")
    if not scanner.take_word("in"):
        raise scanner.unexpected('"in"')
    return names


class StringParser:
    def __init__(self, scanner: Scanner, expression: Callable[[], Expression]) -> None:
        self._scanner, self._expression = scanner, expression

    def quoted(self) -> Expression:
        scanner = self._scanner
        at = scanner.position
        scanner.advance(1)
        pieces: list[_Piece] = []
        while True:
            if text := self._text(_QUOTED_TEXT):
                pieces.append(self._unescape(text, scanner.position - len(text)))
            if scanner.text.startswith('"', scanner.position):
                break
            if not scanner.text.startswith(("${", "%{"), scanner.position):
                raise scanner.source.error(
                    at, "this string is not closed on its line; for several, use a heredoc"
                )
            pieces.append(self._sequence())
        scanner.advance(1)
        if len(pieces) == 1 and isinstance(pieces[0], _Sequence) and not pieces[0].keyword:
            # A lone interpolation keeps its value's type.
            return pieces[0].value
        return self._assemble(at, _strip(pieces))

    def heredoc(self) -> Expression:
        scanner = self._scanner
        at = scanner.position
        if not (start := _HEREDOC_START.match(scanner.text, at)):
            raise scanner.source.error(
                at, "a heredoc begins with a marker, such as <<EOF, and not even a space after it"
            )
        scanner.advance(len(start[0]))
        pieces: list[_Piece] = []
        while True:
            starts_line = scanner.text[scanner.position - 1] == "\n"
            text = self._text(_HEREDOC_TEXT)
            in_sequence = not text.endswith("\n") and scanner.position < len(scanner.text)
            if starts_line and not in_sequence and text.strip() == start[2]:
                scanner.position -= text.endswith("\n")
                break
            if scanner.position == len(scanner.text):
                raise scanner.source.error(at, f"this heredoc has no line with only {start[2]} to end it")
            if text:
                pieces.append(text.replace("$${", "${").replace("%%{", "%{"))
            if in_sequence:
                pieces.append(self._sequence())
        pieces = _strip(pieces)
        return self._assemble(at, _dedent(pieces) if start[1] else pieces)

    def _text(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._scanner.text, self._scanner.position)
        assert match
        self._scanner.advance(len(match[0]))
        return match[0]

    def _unescape(self, text: str, at: int) -> str:
        def replace(match: re.Match[str]) -> str:
            if match[0] in _ESCAPES:
                return _ESCAPES[match[0]]
            code = int(match[0][2:] or "-1", 16)
            if not 0 <= code <= 0x10FFFF or 0xD800 <= code <= 0xDFFF:
                message = "this is not an escape sequence; for a backslash itself, write two"
                raise self._scanner.source.error(at + match.start(), message)
            return chr(code)

        return _ESCAPE.sub(replace, text)

    def _sequence(self) -> _Sequence:
        scanner = self._scanner
        at = scanner.position
        is_directive, strips_before = scanner.text[at] == "%", scanner.text.startswith("~", at + 2)
        scanner.advance(2 + strips_before)
        value: Expression = Literal(at, None)
        with scanner.nested(lines_matter=False):
            keyword = scanner.take_match(NAME) if is_directive else ""
            if is_directive and keyword not in ("if", "else", "endif", "for", "endfor"):
                message = "expected if, else, endif, for or endfor; for a literal %{, write %%{"
                raise scanner.source.error(at, message)
            names = loop_names(scanner) if keyword == "for" else ("", "")
            if keyword in ("", "if", "for"):
                value = self._expression()
            if not (strips_after := scanner.take("~}")):
                scanner.expect("}", '"}" (for a literal ${, write $${)')
        return _Sequence(at, keyword, value, names, strips_before, strips_after)

    def _assemble(self, at: int, pieces: list[_Piece]) -> Expression:
        return self._until(at, iter(pieces), (), 0)[0]

    def _until(
        self, at: int, pieces: Iterator[_Piece], ends: tuple[str, ...], depth: int
    ) -> tuple[Expression, str]:
        """The template up to one of the directives in `ends`, and which that was."""
        error = self._scanner.source.error
        if depth > MAX_NESTING:
            raise error(at, f"nested deeper than the limit of {MAX_NESTING} levels")
        parts: list[Expression] = []
        for piece in pieces:
            if isinstance(piece, str):
                parts.append(Literal(at, piece))
            elif not piece.keyword:
                parts.append(piece.value)
            elif piece.keyword in ends:
                return Template(at, parts), piece.keyword
            elif piece.keyword == "if":
                then, end = self._until(piece.at, pieces, ("else", "endif"), depth + 1)
                otherwise = self._until(piece.at, pieces, ("endif",), depth + 1)[0] if end == "else" else None
                parts.append(Conditional(piece.at, piece.value, then, otherwise or Literal(at, "")))
            elif piece.keyword == "for":
                body = self._until(piece.at, pieces, ("endfor",), depth + 1)[0]
                parts.append(Join(piece.at, For(piece.at, *piece.names, piece.value, None, body)))
            else:
                raise error(piece.at, f"this {piece.keyword} closes nothing")
        if ends:
            raise error(at, f"this directive has no {ends[-1]}")
        return Template(at, parts), ""


def _strip(pieces: list[_Piece]) -> list[_Piece]:
    """Apply the `~` markers. In a heredoc each line is a piece, so a marker reaches no further than that."""
    for index, piece in enumerate(pieces):
        if isinstance(piece, _Sequence):
            if piece.strips_before and index and isinstance(before := pieces[index - 1], str):
                pieces[index - 1] = before.rstrip()
            if piece.strips_after and index + 1 < len(pieces) and isinstance(after := pieces[index + 1], str):
                pieces[index + 1] = after.lstrip()
    return pieces


def _dedent(pieces: list[_Piece]) -> list[_Piece]:
    """Remove the indentation that all lines share. Blank lines neither count nor change."""
    lines: dict[int, str] = {}
    starts_line = True
    for index, piece in enumerate(pieces):
        text = piece if isinstance(piece, str) else ""
        if starts_line and (text.strip() or not text.endswith("\n")):
            lines[index] = text
        starts_line = text.endswith("\n")
    shared = min((len(text) - len(text.lstrip()) for text in lines.values()), default=0)
    return [
        lines[index][shared:] if shared and index in lines else piece for index, piece in enumerate(pieces)
    ]
