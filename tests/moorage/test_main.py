"""What holds for every command, with no cluster."""

import os
import subprocess
import sys

import click
import pytest

from moorage.main import cli


def leaves(group=cli, path=()):
    ctx = click.Context(group)
    for name in group.list_commands(ctx):
        command = group.get_command(ctx, name)
        if isinstance(command, click.Group):
            yield from leaves(command, (*path, name))
        else:
            yield (*path, name)


def test_every_command_has_help_with_an_example(command):
    for path in leaves():
        ran = command(*path, "--help")
        assert ran.code == 0
        assert "moorage " + " ".join(path) in ran.out.partition("Example")[2], path


@pytest.mark.parametrize("group", ["job", "alloc", "node", "eval", "deployment"])
def test_a_read_imports_nothing_heavy(group, dead_address):
    script = f"import sys, moorage.main; moorage.main.run([{group!r}, 'status', 'abc']); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert dead_address in done.stderr
    assert not {"aiohttp", "asyncio", "rich", "msgspec", "psutil", "jobspec"} & set(done.stdout.split())


@pytest.mark.parametrize(
    ("args", "code", "cause"),
    [
        (["job", "status"], 1, "connection refused"),
        (["job", "statsu"], 1, "Did you mean 'status'?"),
        (["job", "status", "-verbos"], 1, "Did you mean '-verbose'?"),
        (["job", "status", "-json=maybe"], 1, "'maybe' is not a valid boolean"),
        (["job", "status", "-address"], 1, "requires an argument"),
        (["job", "status", "-address=ftp://x"], 1, "is not an address"),
        (["job", "status", "-address=127.0.0.1:99999"], 1, "is not an address"),
        (["job", "status", "-token=a\nb"], 1, "the token holds"),
        (["job", "run"], 1, "Missing argument"),
        (["job", "run", "no-such.hcl"], 1, "no-such.hcl: No such file"),
        (["job", "run", "/"], 1, "Is a directory"),
        (["job", "run", "-var", "x", "a.hcl"], 1, "key=value"),
        (["job", "plan", "no-such.hcl"], 255, "No such file"),
        (["plan", "no-such.hcl"], 255, "No such file"),
        (["logs", "abcd"], 1, "connection refused"),
        (["job", "scale", "web", "-1"], 1, "-1"),
        (["node", "drain", "-enable", "-disable", "x"], 1, "one of -enable"),
        (["node", "drain", "-enable", "-deadline=soon", "x"], 1, "not a duration"),
        (["node", "drain", "-enable", "-force", "-no-deadline", "x"], 1, "at most one"),
        (["node", "drain", "-enable"], 1, "Name a node"),
        (["dev", "-nodes=1", "heal"], 1, "do not go with"),
        (["job", "status", "-json", "-t", "x"], 1, "does not go with"),
        (["chaos", "run", "no-such-scenario"], 2, "no-such-scenario"),
        (["chaos", "run", "-duration=0"], 2, "above 0"),
        (["chaos", "sim", "-var=a=1"], 2, "need -job"),
        (["agent", "-config=no-such.hcl"], 1, "no-such.hcl"),
        (["agent", "-dev"], 1, "`moorage dev`"),
    ],
)
def test_an_error_is_one_line_that_names_its_cause(command, args, code, cause):
    ran = command(*args)
    assert (ran.code, ran.out) == (code, "")
    assert ran.err.startswith("Error: ") and ran.err.count("\n") == 1
    assert cause in ran.err


def test_the_address_comes_from_the_flag_then_ours_then_nomads(command, dead_address, monkeypatch):
    monkeypatch.setenv("NOMAD_ADDR", f"{dead_address}/nomad")
    assert f"{dead_address}/flag:" in command("job", "status", "--address", f"{dead_address}/flag").err
    assert f"{dead_address}:" in command("job", "status").err
    monkeypatch.delenv("MOORAGE_ADDR")
    assert f"{dead_address}/nomad:" in command("job", "status").err


def test_init_writes_a_valid_job_and_never_overwrites(command, tmp_path):
    path = tmp_path / "new.nomad.hcl"
    assert command("job", "init", path).code == 0
    assert command("job", "validate", path) == (0, "Job validation successful\n", "")
    path.write_text("mine")
    assert "File exists" in command("job", "init", "-short", path).err
    assert path.read_text() == "mine"


def test_output_needs_no_agent_and_takes_variables_from_everywhere(command, tmp_path, monkeypatch):
    declared = "".join(f'variable "{name}" {{}}\n' for name in "abc")
    (tmp_path / "job.hcl").write_text(declared + 'job "j" {\n datacenters = [var.a, var.b, var.c]\n}')
    (tmp_path / "vars.hcl").write_text('b = "file"')
    monkeypatch.setenv("NOMAD_VAR_c", "environment")
    monkeypatch.chdir(tmp_path)
    ran = command("job", "run", "-output", "-var", "a=x=y", "--var-file=vars.hcl", "job.hcl")
    assert ran.json()["Job"]["Datacenters"] == ["x=y", "file", "environment"]


def test_a_shared_file_of_variables_needs_strictness_off(command, job_file, tmp_path):
    (tmp_path / "shared.hcl").write_text("of_another_job = 1")
    line = ("run", "-output", "-var-file", tmp_path / "shared.hcl", job_file())
    assert "declares no variable" in command(*line).err
    assert command(*line, "-var=x=1", "-hcl2-strict=false").json()["Job"]["ID"] == "web"


def test_files_are_read_from_the_current_folder(command, tmp_path, monkeypatch):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/job.hcl").write_text('job "j" { region = file("region") }')
    (tmp_path / "jobs/region").write_text("beside")
    (tmp_path / "region").write_text("here")
    monkeypatch.chdir(tmp_path)
    assert command("job", "run", "-output", "jobs/job.hcl").json()["Job"]["Region"] == "here"


def test_validate_without_an_agent_still_refuses(command, job_file):
    ran = command("job", "validate", job_file(count=-3))
    assert ran.code == 1 and "count" in ran.err.lower()


@pytest.mark.parametrize(
    ("line", "expected"), [("jo", "job"), ("job sto", "stop"), ("job stop -pu", "-purge"), ("job stop w", "")]
)
def test_the_shell_completes_commands_and_flags(line, expected, dead_address):
    words = {"COMP_WORDS": f"moorage {line}", "COMP_CWORD": str(len(line.split()))}
    environ = {**os.environ, **words, "_MOORAGE_COMPLETE": "bash_complete"}
    done = subprocess.run([sys.executable, "-m", "moorage"], env=environ, capture_output=True, text=True)
    assert (done.stdout.strip().removeprefix("plain,"), done.stderr) == (expected, "")
