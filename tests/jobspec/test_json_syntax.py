"""HCL's JSON syntax."""

import random

import orjson
import pytest

from jobspec.errors import SpecError
from jobspec.parse import parse_job
from tests.jobspec.test_against_nomad import nomad_reads, without_empties

TASK = {
    "driver": "docker",
    "env": {"a.b": "${NOMAD_X}-$${y}", '${upper("k")}': 'a "b" \\ \n 😀 {"c": 1}'},
    "meta": {"braces": '${join("}", [for k, v in {a = "\\""} : "${k}${v}"])}"'},
    "config": [{"args": ["a", -1.5], "labels": {"a": "b"}, "mount": [{"bind_options": {"a": "b"}}]}],
    "resources": None,
    "dynamic": {"template": {"for_each": ["a", "b"], "iterator": "x", "content": {"data": "${x.value}"}}},
}
GROUP = {
    "count": "${1 + 2}",
    "network": {"port": {"b": {}, "a": {"static": 1}}},
    "service": [{"meta": {"a": "b"}, "check": {"header": {"A": ["b"]}}}, {"name": "second"}],
    "task": {"t": TASK},
}
FILE = {
    "variable": {"names": {"type": "list(string)", "default": ["${as written}"]}},
    "locals": {"first": "${var.names[0]}"},
    "job": {
        "name": {
            "//": "a comment",
            "region": "${local.first}",
            "constraint": [{"attribute": "${attr.kernel.name}", "regexp": "a"}],
            "group": {"z": GROUP, "a": {}},
        }
    },
}
SOURCE = orjson.dumps(FILE, option=orjson.OPT_INDENT_2)


def test_blocks_templates_and_variables():
    job = parse_job(SOURCE, "j.json")
    group = job["TaskGroups"][0]
    [task] = group["Tasks"]
    assert (job["ID"], job["Region"], group["Count"]) == ("name", "${as written}", 3)
    assert task["Env"] == {"a.b": "${NOMAD_X}-${y}", "K": 'a "b" \\ \n 😀 {"c": 1}'}
    assert task["Meta"] == {"braces": 'a""'}
    assert task["Config"] == TASK["config"][0]
    assert [template["EmbeddedTmpl"] for template in task["Templates"]] == ["a", "b"]


def test_nomad_reads_the_same():
    assert without_empties(parse_job(SOURCE, "j.json")) == without_empties(nomad_reads(SOURCE))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('"regoin": "a"', 'did you mean "region"'),
        ('"a b": 1', "unknown argument"),
        ('"region": "${1 +}"', "expected a value"),
        ('"update": 3', "this is a block"),
        ('"dynamic": {"gruop": {"for_each": [], "content": {}}}', 'did you mean "group"'),
        ('"meta": ' + "[" * 50 + "]" * 50, "40 levels"),
    ],
)
def test_an_error_points_into_the_json(line, words):
    with pytest.raises(SpecError) as raised:
        parse_job(f'{{"job": {{"j": {{\n\n{line},\n"type": "batch"}}}}}}'.encode(), "j.json")
    assert str(raised.value).startswith("j.json:3:") and words in str(raised.value)


def test_damage_gives_a_clean_error():
    rng, refused = random.Random(7), 0
    for _ in range(500):
        lines = SOURCE.splitlines()
        at = rng.choice([at for at, line in enumerate(lines) if b": " in line and line[-1] not in b"{["])
        value = rng.choice([None, 1e300, [], {}, [[]], "${", '${"', "%{", "\0", "a\n}", {"": {"": 1}}])
        lines[at] = (
            lines[at].partition(b": ")[0] + b":" + orjson.dumps(value) + b"," * lines[at].endswith(b",")
        )
        try:
            parse_job(b"\n".join(lines), "j.json")
        except SpecError:
            refused += 1
    assert 0 < refused < 500
