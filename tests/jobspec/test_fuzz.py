"""Whatever comes in, a result or a SpecError comes out. FUZZ_SEED and FUZZ_ROUNDS make a longer run."""

import copy
import os
import random
import re
from contextlib import suppress
from pathlib import Path

import msgspec
import orjson
import pytest

from fsm.records.job import Job
from jobspec.admit import admit, to_json
from jobspec.config_file import load_config
from jobspec.errors import SpecError
from jobspec.hcl.functions.registry import FUNCTIONS
from jobspec.parse import parse_job
from jobspec.template import ServiceEntry, Sources, parse, parse_env, render
from jobspec.template.functions import FUNCTIONS as TEMPLATE_FUNCTIONS
from tests.jobspec.expressions import VALUES
from tests.jobspec.samples import RICH_JOB, expression_file, job_file

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "500"))

SCRAPS = [
    *'{}[]()"\\$%~.,=:?*-#\n\0é',
    "${",
    "%{",
    "<<E\n",
    "...",
    "=>",
    "null",
    "1e999",
    "for",
    "{{",
    "}}",
    "9" * 30,
]
ARGUMENTS = [
    *(
        "null",
        "true",
        "0",
        "-1",
        "2",
        "1.5",
        "1e300",
        "1e400",
        "9223372036854775807",
        '""',
        '"a"',
        '"%"',
        '"("',
    ),
    *(
        '"%5.2v%d"',
        '"10.0.0.0/8"',
        '"9999-12-31T23:59:59Z"',
        '"1h"',
        r'"\u0000"',
        r'"\"\\ud800\""',
        '"[{a: 1}]"',
    ),
    *(
        "[]",
        "[null]",
        '[1, "a"]',
        "[[1], {}]",
        "[[1], [true]]",
        "{}",
        "{ a = null }",
        "setunion([1])",
        "var.none",
    ),
]
JSON_VALUES = [
    *(
        None,
        True,
        0,
        -1,
        1.5,
        2**31,
        2**63,
        float("nan"),
        "",
        "x",
        "../..",
        "\0",
        "\ud800",
        "${JOB}",
        "x" * 200,
    ),
    *([], [None], [[]], [{}], ["x"], {}, {"x": None}, {"x": {}}, {"Name": 1}, {"x": [2**70]}),
]
CONFIG = """data_dir = "/d" bind_addr = "10.0.0.1" dial_via = { "a:1" = "b:2" } ports { http = 1 }
server { enabled = 1, raft_multiplier = 1.5, server_join { retry_join = ["a", "[::1]:1"] } }
client { enabled = true reserved { reserved_ports = "1-3" } host_volume "v" { path = "/v" }
meta { a = "\\u00e9" } }
plugin "docker" { config { volumes { enabled = true } allow_caps = ["a"] } } name = <<E
x
E
"""
TEMPLATE = """{{ define "t" }}{{ . }}{{ end }}{{- $x := env "A" -}} {{/* c */}}A="b" # c
{{ range $i, $s := service "db" }}{{ template "t" $s.Port }}
{{ if lt $i 1 }}{{ break }}{{ end }}{{ else }}{{ end }}
{{ with nomadVar "v" }}{{ .k.Value | printf "%5s\\n" }}{{ (index . "k") }}{{ 'a' }}{{ 0x1f }}{{ end }}"""
SOURCES = Sources({"A": "a"}, {"v": {"k": "x"}}, {"db": [ServiceEntry("i", "db", "h", 1)]})


@pytest.fixture
def rng() -> random.Random:
    return random.Random(os.environ.get("FUZZ_SEED", "0"))


def mutated(text: str, rng: random.Random) -> str:
    pieces = re.findall(r"\w+|\s+|.", text)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(pieces))
        pieces[at : at + rng.randint(0, 2)] = [rng.choice(rng.choice([SCRAPS, pieces, [""]]))]
    return "".join(pieces)


def assert_safe_to_store(raw: object) -> None:
    try:
        job, _ = admit(raw)
    except SpecError as error:
        assert error.problems
        orjson.dumps(error.problems)
        return
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(job), type=Job) == job
    assert admit(orjson.loads(orjson.dumps(to_json(job))))[0] == job


def assert_parses_or_says_why(source: bytes) -> None:
    try:
        raw = parse_job(source, "j.hcl")
    except SpecError as error:
        assert str(error).encode().startswith((b"j.hcl", b"%d problems" % len(error.problems)))
        return
    assert_safe_to_store(orjson.loads(orjson.dumps(raw)))


def test_damaged_job_files(rng):
    for _ in range(ROUNDS):
        assert_parses_or_says_why(mutated(RICH_JOB.decode(), rng).encode())


def test_damaged_expressions(rng):
    for _ in range(4 * ROUNDS):
        assert_parses_or_says_why(expression_file(mutated(rng.choice(VALUES)[0], rng)))


def test_every_function_with_any_arguments(rng):
    for name, function in FUNCTIONS.items():
        for _ in range(ROUNDS // (10 if function.steps < 1000 else 500)):
            count = len(function.parameters) + (rng.randint(0, 2) if function.rest else 0)
            assert_parses_or_says_why(
                expression_file(f"{name}({', '.join(rng.choices(ARGUMENTS, k=count))})")
            )


def slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def test_damaged_json(rng):
    legacy = job_file(
        driver='driver = "docker"; config { image = "a"; port_map { a = 1 }; mounts = [{target = "/"}] }',
        task='resources { network { port "a" {} } }; lifecycle { hook = "" }; logs {}',
        group='scaling { max = 1 }; max_client_disconnect = "1h"; reschedule {}',
    )
    seeds = [parse_job(RICH_JOB, "j.hcl"), parse_job(legacy, "j.hcl")]
    seeds.append(to_json(admit(seeds[0])[0]))
    for _ in range(2 * ROUNDS):
        raw = orjson.loads(orjson.dumps(rng.choice(seeds)))
        for owner, key in rng.sample(list(slots(raw)), rng.randint(1, 3)):
            owner[key] = copy.deepcopy(rng.choice(JSON_VALUES))
        assert_safe_to_store(raw)


def test_damaged_configs(rng, tmp_path: Path):
    path, loaded = tmp_path / "agent.hcl", 0
    for _ in range(ROUNDS):
        path.write_text(mutated(CONFIG, rng))
        with suppress(SpecError):
            loaded += bool(load_config([path]))
    assert 0 < loaded < ROUNDS


def test_damaged_templates(rng):
    arguments = [
        "nil",
        "true",
        "0",
        "-1",
        "1.5",
        "1e300",
        '""',
        '"("',
        '"%d%s"',
        "(loop 2)",
        '(nomadVar "v")',
    ]
    arguments += ['(nomadVar "v").k', '(service "db")', '(parseJSON "[{}, null]")', "9223372036854775807"]
    calls = [
        f"{{{{ {name} {' '.join(rng.choices(arguments, k=len(function.takes.rstrip('*'))))} }}}}"
        for name, function in TEMPLATE_FUNCTIONS.items()
        for _ in range(ROUNDS // 10)
    ]
    done = 0
    for text in calls + [mutated(TEMPLATE, rng) for _ in range(2 * ROUNDS)]:
        with suppress(SpecError):
            output = render(parse(text), SOURCES).text or ""
            done += bool(output.encode())
            parse_env(output)
    assert done > ROUNDS // 10
