"""How a function is declared: its parameters' annotations say what its arguments are converted to."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from jobspec.hcl.numbers import Number
from jobspec.hcl.values import Value, to_integer, to_list, to_map, to_number, to_text, to_texts

MAX_RESULT_CHARACTERS = 4_000_000
MAX_RESULT_ELEMENTS = 100_000

_Implementation = TypeVar("_Implementation", bound=Callable[..., Value])

_CONVERSIONS: dict[Any, Callable[[Value], Value]] = {
    str: to_text,
    int: to_integer,
    Number: to_number,
    list[str]: to_texts,
    list[Value]: to_list,
    dict[str, Value]: to_map,
    Value: lambda value: value,
}
_HAS_VARARGS = 0x04


class Function(NamedTuple):
    run: Callable[..., Value]
    parameters: list[Callable[[Value], Value]]
    rest: Callable[[Value], Value] | None
    reads_files: bool
    # For those that are slow whatever the size of their result.
    steps: int
    steps_a_character: float


FUNCTIONS: dict[str, Function] = {}


def function(
    name: str = "", steps: int = 2, steps_a_character: float = 0
) -> Callable[[_Implementation], _Implementation]:
    """One with a keyword parameter `base_dir` reads the machine, and is refused where that is not allowed."""

    def register(run: _Implementation) -> _Implementation:
        code, types = run.__code__, run.__annotations__
        fixed = [_CONVERSIONS[types[each]] for each in code.co_varnames[: code.co_argcount]]
        has_rest = code.co_flags & _HAS_VARARGS
        rest = _CONVERSIONS[types[code.co_varnames[code.co_argcount]]] if has_rest else None
        FUNCTIONS[name or run.__name__] = Function(
            run, fixed, rest, "base_dir" in types, steps, steps_a_character
        )
        return run

    return register


def check_size(size: int, limit: int = MAX_RESULT_CHARACTERS) -> None:
    """For a function whose result can dwarf its arguments, before it builds that result."""
    if size > limit:
        raise ValueError("the result would be too large")
