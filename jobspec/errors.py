"""The one error that users' text can cause, and the helpers that word it."""

from collections.abc import Iterable
from itertools import islice

MAX_PROBLEMS_SHOWN = 50


class SpecError(Exception):
    """One or more problems with a job, a config or a template. `str()` is ready to print."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = list(problems)

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        lines = [f"{len(self.problems)} problems:"]
        lines += ["* " + problem.replace("\n", "\n  ") for problem in self.problems[:MAX_PROBLEMS_SHOWN]]
        if len(self.problems) > MAX_PROBLEMS_SHOWN:
            lines.append(f"... and {len(self.problems) - MAX_PROBLEMS_SHOWN} more")
        return "\n".join(lines)


def printable(text: str) -> str:
    """The text with nothing in it that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quote(text: str) -> str:
    """A user's word, made short and safe for a message."""
    return '"' + printable(text if len(text) <= 80 else text[:77] + "...") + '"'


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message that names the nearest known word, or nothing."""
    from difflib import get_close_matches

    spellings = {name.lower(): name for name in islice(known, 200)}
    nearest = get_close_matches(word[:80].lower(), spellings, n=1, cutoff=0.7)
    return f"; did you mean {quote(spellings[nearest[0]])}?" if nearest else ""


def choices(words: Iterable[str]) -> str:
    *others, last = (quote(word) for word in words)
    return f"{', '.join(others)} or {last}" if others else last
