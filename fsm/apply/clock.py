"""Moving cluster time to where the servers' clocks are, so that every wait keeps its remaining length."""

from functools import cache
from typing import Any, get_type_hints

from msgspec import Struct
from msgspec.structs import replace

from fsm.apply.transaction import Transaction
from fsm.commands import StepClock
from fsm.records.base import Instant


def step(transaction: Transaction, command: StepClock) -> None:
    store, by_ns = transaction.store, command.to_ns - transaction.now_ns
    # Forward, only deadlines lie beyond this. Backward, so does all that the wrong clock stamped.
    after_ns = min(command.to_ns, transaction.now_ns)
    tokens = (store.tokens, store.join_tokens)
    for table in store.tables.values():
        is_token = any(table is each for each in tokens)
        for row in list(table.values()):
            # No step may lengthen a token's life, or shorten that of one which a good clock dated.
            if is_token and row.create_ns <= after_ns:
                continue
            if (moved := _shifted(row, after_ns, by_ns)) is not row:
                table.put(moved)
    transaction.now_ns = command.to_ns
    store.clusters.put(replace(store.cluster, stepped_ns=command.to_ns, stepped_by_ns=by_ns))


def _shifted(value: Any, after_ns: int, by_ns: int) -> Any:
    """The same object where nothing moves."""
    if isinstance(value, Struct):
        instants, nested = _fields(type(value))
        changes = {name: max(at + by_ns, 1) for name in instants if (at := getattr(value, name)) > after_ns}
        for name in nested:
            inner = getattr(value, name)
            if (moved := _shifted(inner, after_ns, by_ns)) is not inner:
                changes[name] = moved
        return replace(value, **changes) if changes else value
    if isinstance(value, tuple):
        moved = tuple(_shifted(inner, after_ns, by_ns) for inner in value)
    elif isinstance(value, dict):
        moved = {key: _shifted(inner, after_ns, by_ns) for key, inner in value.items()}
    else:
        return value
    return value if moved == value else moved


@cache
def _fields(record: type) -> tuple[list[str], list[str]]:
    """Those that are instants, and those that may hold some."""
    hints = get_type_hints(record, include_extras=True)
    names = [name for name in hints if not name.startswith("__")]
    return [n for n in names if hints[n] == Instant], [n for n in names if _holds_instants(hints[n])]


def _holds_instants(hint: Any) -> bool:
    if isinstance(hint, type) and issubclass(hint, Struct):
        return any(_fields(hint))
    return any(map(_holds_instants, getattr(hint, "__args__", ())))
