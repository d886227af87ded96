"""A file's bytes as text, however an editor saved them, and errors that point into it."""

import json
import re

from jobspec.errors import SpecError, printable

MAX_SOURCE_BYTES = 2 * 1024 * 1024
_EXCERPT_WIDTH = 120
_SECRET = re.compile(r'(?:token|_key|_proxy|encrypt|password|secret)"?[ \t]*[=:]', re.IGNORECASE)


class Source:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text

    @classmethod
    def decode(cls, name: str, data: bytes) -> "Source":
        if len(data) > MAX_SOURCE_BYTES:
            raise SpecError(
                f"{printable(name)}: the file is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB"
            )
        try:
            source = cls(name, _unix_lines(decode_text(data)))
        except UnicodeDecodeError as error:
            before = _unix_lines(error.object[: error.start].decode(error.encoding).removeprefix("\ufeff"))
            why = f"this is not valid {error.encoding.upper()}; save the file as UTF-8"
            raise cls(name, before).error(len(before), why) from None
        if (offset := source.text.find("\0")) >= 0:
            raise source.error(offset, "a NUL character: this is not a text file")
        return source

    def place(self, offset: int) -> str:
        line = self.text.count("\n", 0, offset) + 1
        column = offset - self.text.rfind("\n", 0, offset)
        return f"{printable(self.name)}:{line}:{column}"

    def describe(self, offset: int, message: str) -> str:
        """File, line, column and message, and below them the line itself unless it sets a secret."""
        line_start = self.text.rfind("\n", 0, offset) + 1
        start = max(line_start, offset - _EXCERPT_WIDTH // 2)
        line = self.text[start : start + _EXCERPT_WIDTH].partition("\n")[0]
        shown, before = (printable(part.replace("\t", "  ")) for part in (line, line[: offset - start]))
        if not shown.strip() or _SECRET.search(self.text, line_start, start + len(line)):
            return f"{self.place(offset)}: {message}"
        indent = min(len(shown) - len(shown.lstrip()), len(before))
        marker = " " * (len(before) - indent) + "^"
        return f"{self.place(offset)}: {message}\n    {shown[indent:].rstrip()}\n    {marker}"

    def error(self, offset: int, message: str) -> SpecError:
        return SpecError(self.describe(offset, message))


def decode_text(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Raises UnicodeDecodeError."""
    return data.decode(json.detect_encoding(data))


def _unix_lines(text: str) -> str:
    text = text.replace("\r\n", "\n")
    return text if "\n" in text else text.replace("\r", "\n")
