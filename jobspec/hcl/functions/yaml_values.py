"""HCL values to and from YAML, laid out and typed as Nomad does it."""

import re
from contextlib import suppress

import yaml

from jobspec.hcl.functions.registry import check_size
from jobspec.hcl.numbers import parse_number
from jobspec.hcl.values import Value, to_text

_MAX_CHARACTERS = 64 * 1024
_MAX_NODES = 10_000
_TAG = "tag:yaml.org,2002:"
_WORDS: dict[str, Value] = {
    spelling: value
    for value, words in ((True, "y yes on true"), (False, "n no off false"), (None, "~ null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


def encode(value: Value) -> str:
    budget = [_MAX_NODES]
    # libyaml folds long lines as Nomad does. The pure Python emitter says the same in other lines.
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    text: str = yaml.serialize(_node(value, budget), Dumper=dumper, allow_unicode=True)
    if not isinstance(value, str | list | dict) and not text.endswith("...\n"):
        text += "...\n"
    return text


def _node(value: Value, budget: list[int]) -> yaml.Node:
    _spend(budget, 1 + len(value) // 50 if isinstance(value, str) else 1)
    if isinstance(value, dict):
        pairs = [(_node(key, budget), _node(item, budget)) for key, item in sorted(value.items())]
        return yaml.MappingNode(_TAG + "map", pairs, flow_style=False)
    if isinstance(value, list):
        return yaml.SequenceNode(_TAG + "seq", [_node(item, budget) for item in value], flow_style=False)
    if isinstance(value, str):
        return yaml.ScalarNode(_TAG + "str", value, style="|" if "\n" in value else '"')
    text = "null" if value is None else to_text(value)
    tag = (
        "null" if value is None else "bool" if isinstance(value, bool) else "float" if "." in text else "int"
    )
    return yaml.ScalarNode(_TAG + tag, text)


def decode(text: str) -> Value:
    check_size(len(text), _MAX_CHARACTERS)
    try:
        # Composing constructs no object, and leaves scalars as they were written.
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None
    if root is None:
        raise ValueError("there is no document")
    return _value(root, [_MAX_NODES])


def _value(node: yaml.Node, budget: list[int]) -> Value:
    _spend(budget, 1)
    if isinstance(node, yaml.ScalarNode):
        # Encoding refuses an escape that is half of a surrogate pair.
        return node.value.encode().decode() if node.style else _scalar(node.value)
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, budget) for item in node.value]
    mapping: dict[str, Value] = {}
    for key, item in node.value:
        value = _value(item, budget)
        if key.tag == _TAG + "merge" and isinstance(value, dict):
            mapping |= value
        else:
            mapping[to_text(_value(key, budget))] = value
    return mapping


def _scalar(text: str) -> Value:
    if not text or text in _WORDS:
        return _WORDS.get(text)
    if _DATE.fullmatch(text):
        return text + "T00:00:00Z"
    with suppress(ValueError):
        return int(text[:100], 0) if text.startswith(("0x", "0o")) else parse_number(text)
    return text


def _spend(budget: list[int], nodes: int) -> None:
    """Aliases let a short document stand for a huge one."""
    budget[0] -= nodes
    if budget[0] < 0:
        raise ValueError(f"a document may have {_MAX_NODES:,} values")
