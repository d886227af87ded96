"""`nomad job run -output` needs no agent, and is the reference for what a job file means."""

import subprocess
from collections.abc import Iterator

import orjson
import pytest

from jobspec import schema
from jobspec.errors import SpecError
from jobspec.parse import parse_job
from jobspec.shapes import Kind, Shape
from tests.jobspec.expressions import MISTAKES, VALUES
from tests.jobspec.samples import RICH_JOB, expression_file, hcl, job_file
from tests.support.programs import require

SAMPLES = {
    Kind.TEXT: '= "horizontal"',
    Kind.INTEGER: "= 3",
    Kind.FLAG: "= true",
    Kind.DURATION: '= "7s"',
    Kind.TEXTS: '= ["a"]',
    Kind.INTEGERS: "= [1]",
    Kind.TEXT_MAP: '{ a = "b" }',
    Kind.TEXTS_MAP: '{ a = ["b"] }',
    Kind.FREE_MAP: "{ a = 1 }",
}
# Nomad has none of these.
OWN_KEYS = {"OnLoss", "CountPer", "Failover", "FailoverAfter", "Waves", "Windows", "Offline"}


def every_key(shape: Shape) -> Iterator[str]:
    for name, key in shape.by_hcl_name.items():
        field = shape.fields[key]
        if key in OWN_KEYS:
            continue
        if shape is schema.CNI:
            yield 'args = { a = "b" }'
        elif not field.shape and (shape, name) != (schema.TASK_SCALING, "type"):
            yield f"{name} {SAMPLES[field.kind]}"
        # Nomad parses this block and drops it.
        elif field.shape and name != "reserved_ports":
            label = '"cpu"' if field.shape.label else ""
            yield f"{name} {label} {{ {'; '.join(every_key(field.shape))} }}"


def nomad_reads(source: bytes):
    done = subprocess.run([require("nomad"), "job", "run", "-output", "-"], input=source, capture_output=True)
    return None if done.returncode else orjson.loads(done.stdout)["Job"]


def we_read(source: bytes):
    try:
        return without_own_keys(parse_job(source, "j.hcl"))
    except SpecError:
        return None


def without_own_keys(value):
    if isinstance(value, dict):
        return {key: without_own_keys(item) for key, item in value.items() if item or key not in OWN_KEYS}
    return [without_own_keys(item) for item in value] if isinstance(value, list) else value


def without_empties(value):
    if isinstance(value, dict):
        return {key: without_empties(item) for key, item in value.items() if item}
    return [without_empties(item) for item in value] if isinstance(value, list) else value


def test_every_key_of_the_schema():
    source = hcl(f'job "j" {{ {"; ".join(every_key(schema.JOB))} }}')
    assert without_empties(parse_job(source, "j.hcl")) == without_empties(nomad_reads(source))


def test_a_rich_job_to_the_last_null():
    assert without_own_keys(parse_job(RICH_JOB, "j.hcl")) == nomad_reads(RICH_JOB)


def test_the_table_of_values():
    source = expression_file("[" + ", ".join(expression for expression, _ in VALUES) + "]")
    assert orjson.loads(nomad_reads(source)["Type"]) == [value for _, value in VALUES]


@pytest.mark.parametrize("expression", [expression for expression, _ in MISTAKES])
def test_the_table_of_mistakes(expression):
    assert nomad_reads(expression_file(expression)) is None


@pytest.mark.parametrize(
    "parts",
    [
        {"job": 'task "lone" { driver = "x" }; vault { role = "r" }; periodic { cron = "@daily" }'},
        {"job": 'constraint { distinct_hosts = true }; constraint { distinct_property = "a"; value = 2 }'},
        {"group": 'network { port "a" {}; port "b" { static = "80" } }; shutdown_delay = 5'},
        {"task": 'resources { network { port "a" {} } }; env = { "a.b" = 1 }'},
        {"task": 'identity { env = true }; identity { name = "other" }; template { perms = 644 }'},
        {"driver": 'config { a {}; a { x = 2 }; b "l" "m" { c {} }; d = { e = {f = 1.5} }; g = null }'},
        {"driver": "config { a = merge({x = 1}, {y = 2}); b = {for k in [1] : k => k}; c = ({x = 1}) }"},
        {"driver": 'config { mount = convert({b = {t = "b"}, a = {t = "a"}}, map(map(string))) }'},
    ],
)
def test_odd_forms(parts):
    source = job_file(**parts)
    assert without_own_keys(parse_job(source, "j.hcl")) == nomad_reads(source)


@pytest.mark.parametrize(
    "parts",
    [
        {"job": "update {}; update {}"},
        {"job": "update = {}"},
        {"job": "meta = {}; meta {}"},
        {"group": "service { meta = {} }"},
        {"group": "count = 1.5"},
        {"task": "lifecycle {}"},
        {"task": "leader = null"},
        {"task": 'kill_timeout = "5"'},
    ],
)
def test_refused_by_both(parts):
    source = job_file(**parts)
    assert (we_read(source), nomad_reads(source)) == (None, None)


@pytest.mark.parametrize("message", ["Too small.", "1 is the least!", "too small.", "Too small", "${var.a}."])
def test_a_validation_s_message_is_a_sentence_for_both(message):
    rule = f'validation {{ condition = var.a > 0; error_message = "{message}" }}'
    source = hcl(f'variable "a" {{ default = 1; {rule} }}') + b"\n" + job_file()
    assert we_read(source) == nomad_reads(source)
