from pathlib import Path

import pytest

from jobspec.errors import SpecError
from jobspec.parse import parse_job
from tests.jobspec.expressions import MISTAKES, VALUES
from tests.jobspec.samples import RICH_JOB, hcl, job_file, value_of


def error_of(source: bytes, **options) -> str:
    with pytest.raises(SpecError) as raised:
        parse_job(source, "j.hcl", **options)
    return str(raised.value)


@pytest.mark.parametrize(("expression", "value"), VALUES)
def test_value(expression, value):
    assert value_of(expression) == value


@pytest.mark.parametrize(("expression", "words"), MISTAKES)
def test_mistake_is_named(expression, words):
    with pytest.raises(SpecError) as raised:
        value_of(expression)
    assert words in str(raised.value)


def test_error_shows_place_line_and_suggestion():
    assert error_of(b'job "j" {\n\tdatacenter = ["a"]\n}') == (
        'j.hcl:2:2: unknown argument "datacenter" in job; did you mean "datacenters"?\n'
        '    datacenter = ["a"]\n'
        "    ^"
    )


def test_all_schema_problems_come_at_once():
    text = error_of(job_file(group='cuont = 1; disconnect { stop_after = "1m" }', task="kill_timeout = true"))
    assert text.startswith("3 problems")
    assert 'the name is "stop_on_client_after"' in text


def test_error_never_sends_control_characters_to_the_terminal():
    assert "\x1b" not in error_of(b'job "j" {\n\x1b[2J = 1\n}')


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_reads_the_same_however_it_was_saved(encoding, line_end):
    saved = RICH_JOB.decode().strip().replace("\n", line_end).encode(encoding)
    assert parse_job(saved, "j.hcl") == parse_job(RICH_JOB, "j.hcl")


def test_other_encodings_are_named_at_the_first_bad_byte():
    assert "j.hcl:2:6: this is not valid UTF-8" in error_of('job "j" {\n# café\n}'.encode("latin-1"))


VARIABLE = hcl('variable "v" { default = "default" }; job "j" { type = var.v }')


def test_flags_beat_files_which_beat_the_environment():
    options = {}
    for name, given, wins in [
        ("environ", {"NOMAD_VAR_v": "environment", "NOMAD_VAR_other": "unused"}, "environment"),
        ("var_files", [("a.hcl", b'v = "first"'), ("b.json", b'{"v": "file"}')], "file"),
        ("variables", {"v": "flag"}, "flag"),
    ]:
        options[name] = given
        assert parse_job(VARIABLE, "j.hcl", **options)["Type"] == wins


def test_a_flag_is_read_by_its_variables_type():
    source = hcl('variable "v" { type = list(string) }; job "j" { datacenters = var.v }')
    assert parse_job(source, "j.hcl", variables={"v": '["a", 1]'})["Datacenters"] == ["a", "1"]
    assert "a list is required" in error_of(source, variables={"v": "1"})
    assert "NOMAD_VAR_v" in error_of(source)
    assert 'no variable "w"' in error_of(source, variables={"w": "1"})


def test_validation_gives_the_authors_message():
    assert "Name a port." in error_of(RICH_JOB, variables={"ports": "{}"})


def test_locals_come_in_any_order_but_not_in_a_circle():
    assert (
        parse_job(hcl('locals { a = local.b; b = "x" }; job "j" { type = local.a }'), "j.hcl")["Type"] == "x"
    )
    assert "depend on each other" in error_of(hcl('locals { a = local.b; b = local.a }; job "j" {}'))


def test_files_are_read_only_where_a_folder_is_given(tmp_path: Path):
    (tmp_path / "a.txt").write_text("text")
    found = value_of('[file("a.txt"), fileexists("b"), fileset(".", "*.{txt,md}")]', base_dir=tmp_path)
    assert found == ["text", False, ["a.txt"]]
    for call in (
        'file("a")',
        'filebase64("a")',
        'fileexists("a")',
        'fileset(".", "*")',
        'pathexpand("~")',
        'abspath(".")',
    ):
        with pytest.raises(SpecError, match="reads no files"):
            value_of(call)


def test_json_jobs_with_or_without_the_wrapper():
    bare = parse_job(b'{"id": "j", "TaskGroups": [{"Name": "g"}]}', "j.json")
    assert bare == parse_job(b'{"Job": {"ID": "j", "TaskGroups": [{"Name": "g"}]}}', "j.json")
    assert bare["TaskGroups"][0]["Count"] is None
    assert "j.hcl:2:" in error_of(b'{"ID":\n}')


def chain(first: str, step: str, length: int) -> bytes:
    lines = [f"l0 = {first}"] + [f"l{n + 1} = " + step.replace("@", f"local.l{n}") for n in range(length)]
    return ("locals {\n" + "\n".join(lines) + '\n}\njob "j" {}').encode()


HUGE = {
    "bytes": (b"#" * 3_000_000, "larger than the limit"),
    "brackets": (b"a = " + b"[" * 10_000, "nested deeper"),
    "blocks": (b"a {\n" * 10_000, "nested deeper"),
    "negations": (b"a = " + b"!" * 10_000, "nested deeper"),
    "strings": (b"a = " + b'"${' * 10_000, "nested deeper"),
    "directives": (b'a = "' + b"%{if 1}" * 1000 + b'"', "nested deeper"),
    "json": (b'{"ID":' + b"[" * 500 + b"]" * 500 + b"}", "nested too deeply"),
    "doubled text": (chain('"x"', '"${@}${@}"', 60), "expands past"),
    "doubled list": (chain("[1]", "[@, @]", 60), "expands past"),
    "squared number": (chain("9", "@ * @", 60), "out of range"),
    "hidden by try": (chain("[1]", "try([@, @], 1)", 60), "expands past"),
    "loops": (chain("range(999)", "[for a in @ : [for b in @ : [for c in @ : 1]]]", 1), "expands past"),
    "padding": (chain('"a\\nb"', "indent(999999999, @)", 1), "too large"),
    "product": (chain("range(999)", "setproduct(@, @, @)", 1), "too large"),
}


@pytest.mark.parametrize("case", HUGE)
def test_what_is_too_large_is_refused(case):
    source, words = HUGE[case]
    assert words in error_of(source)


def test_a_long_sum_is_not_deep():
    assert value_of(" + ".join(["1"] * 5000)) == 5000
