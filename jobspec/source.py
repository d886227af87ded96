"""A file's bytes as text, however an editor saved them, and errors that point into it."""

import codecs
import re

from jobspec.errors import SpecError, printable

MAX_SOURCE_BYTES = 2 * 1024 * 1024
_EXCERPT_WIDTH = 120
_SECRET = re.compile(r'(?:token|_key|encrypt|password|secret)"?[ \t]*[=:]', re.IGNORECASE)
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


class Source:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text

    @classmethod
    def decode(cls, name: str, data: bytes) -> "Source":
        if len(data) > MAX_SOURCE_BYTES:
            raise SpecError(
                f"{printable(name)}: the file is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB"
            )
        mark, encoding = next(
            (pair for pair in _MARKS if data.startswith(pair[0])), (b"", _guess_encoding(data))
        )
        data = data[len(mark) :]
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            offset = len(_unix_lines(data[: error.start].decode(encoding, "replace")))
            damaged = cls(name, _unix_lines(data.decode(encoding, "replace")))
            raise damaged.error(
                offset, f"this is not valid {encoding.upper()}; save the file as UTF-8"
            ) from None
        source = cls(name, _unix_lines(text))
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


def _guess_encoding(data: bytes) -> str:
    """Files begin with ASCII, so UTF-16 with no mark shows itself by a zero in the first pair of bytes."""
    if len(data) >= 2 and data[:2].count(0) == 1:
        return "utf-16-le" if data[0] else "utf-16-be"
    return "utf-8"


def _unix_lines(text: str) -> str:
    text = text.replace("\r\n", "\n")
    return text if "\n" in text else text.replace("\r", "\n")
