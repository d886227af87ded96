"""The functions that Nomad gives job files."""

from pathlib import Path

from jobspec.errors import printable, quote, suggestion
from jobspec.hcl.functions import collections, encodings, files, networks, numeric, text, times
from jobspec.hcl.functions.registry import FUNCTIONS
from jobspec.hcl.values import Value

__all__ = ["call", "collections", "cost", "encodings", "files", "networks", "numeric", "text", "times"]


def cost(name: str, arguments: list[Value]) -> int:
    if name not in FUNCTIONS:
        return 1000
    characters = sum(len(argument) for argument in arguments if isinstance(argument, str))
    return FUNCTIONS[name].steps + int(characters * FUNCTIONS[name].steps_a_character)


def call(name: str, arguments: list[Value], base_dir: Path | None) -> Value:
    """Raises ValueError."""
    if name not in FUNCTIONS:
        raise ValueError(f"there is no function {quote(name)}{suggestion(name, FUNCTIONS)}")
    function = FUNCTIONS[name]
    wanted, extra = len(function.parameters), len(arguments) - len(function.parameters)
    if extra < 0 or (extra and not function.rest):
        count = f"{'at least ' if function.rest else ''}{wanted} argument{'' if wanted == 1 else 's'}"
        raise ValueError(f"{name} takes {count}, not {len(arguments)}")
    if function.reads_files and base_dir is None:
        raise ValueError(f"{name} is not allowed here: a server reads no files")
    conversions = function.parameters + ([function.rest] * extra if function.rest else [])
    try:
        values = [convert(argument) for convert, argument in zip(conversions, arguments, strict=True)]
        return function.run(*values, base_dir=base_dir) if function.reads_files else function.run(*values)
    except (ValueError, ArithmeticError) as error:
        raise ValueError(f"{name}: {printable(str(error)[:300])}") from None
