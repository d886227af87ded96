"""A cursor over HCL text. The parser asks it for the token it expects, since that depends on context."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from jobspec.errors import SpecError, quote
from jobspec.source import Source

MAX_NESTING = 40
MAX_TOKENS = 200_000

NAME = re.compile(r"[^\W\d][\w\u0300-\u036f\u0900-\u0963\u0981-\u0e4e-]*")
# Atomic groups, here and elsewhere: before Python 3.11.5 a possessive group can match wrongly.
_SPACE = re.compile(r"(?>(?:[ \t]+|(?:#|//)[^\n]*|/\*.*?\*/)*)", re.DOTALL)
_SPACE_AND_LINES = re.compile(r"(?>(?:[ \t\n]+|(?:#|//)[^\n]*|/\*.*?\*/)*)", re.DOTALL)
_MISTAKES = {
    "'": "strings take double quotes",
    "`": "strings take double quotes",
    "\u201c": "this is a typographic quote; use a plain one",
    "\u201d": "this is a typographic quote; use a plain one",
    "\u00a0": "this is a no-break space; use a plain one",
    "\ufeff": "this is a byte order mark, which belongs only at the start of a file",
    ";": "put each on a line of its own",
}


class Scanner:
    def __init__(self, source: Source) -> None:
        self.source, self.text = source, source.text
        self.position = 0
        self._space = _SPACE
        self._depth = self._tokens = 0

    def skip(self, lines: bool = False) -> int:
        """Pass over spaces and comments, and over line ends where they mean nothing. Gives the new offset."""
        match = (_SPACE_AND_LINES if lines else self._space).match(self.text, self.position)
        assert match
        self.position = match.end()
        if self.text.startswith("/*", self.position):
            raise self.source.error(self.position, "this comment is never closed")
        return self.position

    def sees(self, token: str | tuple[str, ...]) -> bool:
        return self.text.startswith(token, self.skip())

    def peek(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.text, self.skip())
        return match[0] if match else ""

    def take(self, token: str) -> bool:
        if found := self.sees(token):
            self.advance(len(token))
        return found

    def take_match(self, pattern: re.Pattern[str]) -> str:
        found = self.peek(pattern)
        self.advance(len(found))
        return found

    def take_word(self, word: str) -> bool:
        return self.peek(NAME) == word and self.take(word)

    def expect(self, token: str, wanted: str = "") -> None:
        if not self.take(token):
            raise self.unexpected(wanted or quote(token))

    def name(self, wanted: str = "a name") -> str:
        if not (name := self.take_match(NAME)):
            raise self.unexpected(wanted)
        return name

    def advance(self, characters: int) -> None:
        self.position += characters
        self.count_tokens(characters > 0)

    def count_tokens(self, tokens: int) -> None:
        self._tokens += tokens
        if self._tokens > MAX_TOKENS:
            raise self.source.error(
                self.position, f"the file has more than the limit of {MAX_TOKENS:,} tokens"
            )

    def at_end(self) -> bool:
        return self.skip() >= len(self.text)

    @contextmanager
    def nested(self, lines_matter: bool | None = None) -> Iterator[None]:
        """One level deeper. Inside brackets a line's end is only space; inside braces it ends an item."""
        if self._depth >= MAX_NESTING:
            raise self.source.error(self.position, f"nested deeper than the limit of {MAX_NESTING} levels")
        outer = self._space
        if lines_matter is not None:
            self._space = _SPACE if lines_matter else _SPACE_AND_LINES
        self._depth += 1
        yield
        self._depth -= 1
        self._space = outer

    def unexpected(self, wanted: str) -> SpecError:
        char = self.text[self.skip() : self.position + 1]
        found = {"": "the end of the file", "\n": "the end of the line", '"': "a string"}.get(char)
        hint = f": {_MISTAKES[char]}" if char in _MISTAKES else ""
        message = f"expected {wanted}, found {found or quote(self.peek(NAME) or char)}{hint}"
        return self.source.error(self.position, message)
