"""What the store is made of: tables that log their changes, and indexes that follow them."""

from collections.abc import Callable, Hashable, Mapping
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)
Row = TypeVar("Row")
Label = TypeVar("Label", bound=Hashable)

NOTHING: Mapping[Any, Any] = MappingProxyType({})


class Change(NamedTuple):
    """`old` is None for a new row, and `new` is None for a deleted one."""

    table: "Table[Any, Any]"
    key: Any
    old: Any
    new: Any


class Table(dict[Key, Row]):
    """Read it as a dict. Change it only with `put` and `delete`, and only inside `apply`."""

    def __init__(self, name: str, row_type: type[Row], key: Callable[[Row], Key], log: list[Change]) -> None:
        super().__init__()
        self.name, self.row_type, self.key_of = name, row_type, key
        self._log = log
        self._followers: list[Callable[[Key, Row | None, Row | None], None]] = []

    def follow(self, changed: Callable[[Key, Row | None, Row | None], None]) -> None:
        self._followers.append(changed)

    def put(self, row: Row) -> None:
        key = self.key_of(row)
        # A named tuple's own constructor takes three times as long.
        self._log.append(tuple.__new__(Change, (self, key, self.set_unlogged(key, row), row)))

    def delete(self, key: Key) -> None:
        if key in self:
            self._log.append(Change(self, key, self.set_unlogged(key, None), None))

    def set_unlogged(self, key: Key, row: Row | None) -> Row | None:
        old = self.get(key)
        if row is None:
            del self[key]
        else:
            self[key] = row
        for follower in self._followers:
            follower(key, old, row)
        return old


class Index(dict[Label, dict[Key, Row]], Generic[Label, Key, Row]):
    """A table's rows by label. Their order differs between replicas: sort before it can decide anything."""

    def __missing__(self, label: Label) -> Mapping[Key, Row]:
        return NOTHING

    def sorted(self, label: Label) -> list[Row]:
        """A copy, in order of key."""
        rows: Mapping[Any, Row] = self[label]
        return [rows[key] for key in sorted(rows)] if len(rows) > 1 else [*rows.values()]

    def remove(self, label: Label, key: Key) -> None:
        if rows := self.get(label):
            rows.pop(key, None)
            if not rows:
                del self[label]

    def relabel(self, key: Key, row: Row | None, before: tuple[Label, ...], after: tuple[Label, ...]) -> None:
        if row is not None:
            for label in after:
                self.setdefault(label, {})[key] = row
        if before != after:
            for label in before:
                if label not in after:
                    self.remove(label, key)


def index_by(table: Table[Key, Row], labels: Callable[[Row], tuple[Label, ...]]) -> Index[Label, Key, Row]:
    """One that keeps itself up to date."""
    index: Index[Label, Key, Row] = Index()

    def changed(key: Key, old: Row | None, new: Row | None) -> None:
        index.relabel(key, new, () if old is None else labels(old), () if new is None else labels(new))

    table.follow(changed)
    return index
