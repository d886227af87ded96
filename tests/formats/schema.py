"""Every format that levels govern, as text that names no Python class, so that a rename changes nothing.

    python -m tests.formats.schema > tests/formats/levels/LEVEL.txt

Write the file of a level that is not yet released. Never change one that is.
"""

import msgspec
from msgspec import inspect

from client.site import frames
from fsm import commands, snapshot
from fsm.raft import messages
from fsm.records.levels import LEVEL, addition
from fsm.store import Store
from rpc.link import peers, protocol, trunk


def roots():
    return {
        "entry": commands.Entry,
        "snapshot header": snapshot._Header,
        "snapshot rows": snapshot._Rows,
        **{f"table {name}": table.row_type for name, table in Store().tables.items()},
        "from node": protocol.FromNode,
        "from server": protocol.FromServer,
        "question": peers.Question,
        "answer": peers.Answer,
        "relay": peers.Relay,
        "reach": peers.Reach,
        "raft": messages.Message,
        "sibling": frames.AnyFrame,
        "trunk": trunk.Batch,
    }


def describe(level):
    schema = _Schema(level)
    for name, root in roots().items():
        info = inspect.type_info(root)
        if schema.has(info) and (spelling := schema.spell(info, name)):
            schema.lines.append(f"{name}: {spelling}")
    return sorted(schema.lines)


class _Schema:
    def __init__(self, level):
        self.level, self.lines, self.names = level, [], {}

    def has(self, info, member=""):
        return not hasattr(info, "cls") or addition(info.cls, member).level <= self.level

    def spell(self, info, path):
        match info:
            case inspect.StructType() | inspect.DataclassType():
                return self._record(info, path)
            case inspect.EnumType():
                return " | ".join(sorted(repr(m.value) for m in info.cls if self.has(info, m.name)))
            case inspect.UnionType():
                members = sorted(filter(self.has, info.types), key=lambda each: str(getattr(each, "tag", "")))
                return " | ".join(self.spell(each, path) for each in members)
            case inspect.DictType():
                return f"{{{self.spell(info.key_type, path)}: {self.spell(info.value_type, path)}}}"
            case inspect.TupleType():
                return f"[{', '.join(self.spell(each, path) for each in info.item_types)}]"
            case inspect.CollectionType():
                return f"[{self.spell(info.item_type, path)}...]"
        return type(info).__name__.removesuffix("Type").lower()

    def _record(self, info, path):
        """Named after the first place where it is met."""
        if info.cls not in self.names:
            tag = getattr(info, "tag", None)
            name = self.names[info.cls] = path if tag is None else f"{path}({info.tag_field}={tag})"
            fields = [field for field in info.fields if self.has(info, field.name)]
            if getattr(info, "array_like", False):
                keyed = [(f"#{place}", field) for place, field in enumerate(fields)]
            else:
                keyed = sorted((field.encode_name, field) for field in fields)
            for key, field in keyed:
                self.lines.append(f"{name}.{key}: {self.spell(field.type, f'{name}.{key}')}{_default(field)}")
        return f"<{self.names[info.cls]}>"


def _default(field):
    if field.required:
        return ""
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    return f" = {msgspec.json.encode(value).decode()}"


if __name__ == "__main__":
    print("\n".join(describe(LEVEL)))
