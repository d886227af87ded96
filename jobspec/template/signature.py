"""What a template function takes."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from jobspec.template.values import Value, kind

_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "s": ((str,), "a string"),
    "i": ((int,), "a whole number"),
    "n": ((int, float), "a number"),
    "l": ((list,), "a list"),
    "m": ((dict,), "a map"),
    "t": ((datetime,), "a time"),
}


class Function(NamedTuple):
    """`takes` has a letter of `_TYPES`, or `?` for any type, for each argument. `*` repeats the last."""

    takes: str
    run: Callable[..., Value]
    reads_sources: bool = False
    # Slow for the size of its arguments, and charged by the character.
    is_slow: bool = False
    # The most arguments, where the last may be left out but not repeated.
    most: int | None = None

    def check(self, arguments: list[Value]) -> None:
        letters = self.takes.removesuffix("*")
        for position, argument in enumerate(arguments):
            wanted = _TYPES.get(letters[min(position, len(letters) - 1)])
            if wanted and (isinstance(argument, bool) or not isinstance(argument, wanted[0])):
                raise ValueError(f"argument {position + 1} must be {wanted[1]}, not {kind(argument)}")
