"""A user's own job in the harness."""

import pytest

from tests.chaos.mutants import MUTANTS
from tests.moorage.helpers import job_text

FENCED = 'disconnect {\n stop_on_client_after = "${var.a}${var.b}${var.c}${file("unit")}"\n}'


def test_a_failure_of_an_own_job_with_variables_can_be_replayed(command, tmp_path, monkeypatch):
    MUTANTS["a_fenced_slot_is_refilled_without_waiting"].patch(monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NOMAD_VAR_c", "0")
    (tmp_path / "jobs").mkdir()
    declared = "".join(f'variable "{name}" {{}}\n' for name in "abc")
    (tmp_path / "jobs/mine.hcl").write_text(declared + job_text("mine", group=FENCED))
    (tmp_path / "unit").write_text("s")
    (tmp_path / "vars.hcl").write_text('b = "3"')
    (tmp_path / "cut.scenario").write_text("cluster servers=1\n0s run web\n2s kill holder:web\n40s heal")
    own = ["-job", "jobs/mine.hcl", "-var=a=0", "-var-file=vars.hcl"]

    first = command("chaos", "sim", "cut.scenario", *own, "-seed=5", "-out=out")
    assert first.code == 1 and "FAIL  I2" in first.out, first
    assert f"moorage chaos sim cut.scenario {' '.join(own)} -seed 5" in first.out
    assert "FAIL  I2" in command("chaos", "sim", "out/shrunk.scenario", *own, "-seed=5").out


def constraint(attribute, operator, value):
    return (
        f'constraint {{\n attribute = "${{{attribute}}}"\n operator = "{operator}"\n value = "{value}"\n}}\n'
    )


def simulate(command, tmp_path, text):
    (tmp_path / "two.scenario").write_text("cluster servers=1\n0s run a\n0s run b\n2s kill holder:b\n9s heal")
    (tmp_path / "mine.hcl").write_text(text)
    return command(
        "chaos", "sim", tmp_path / "two.scenario", "-seed=1", "-verbose", "-job", tmp_path / "mine.hcl"
    )


def test_the_nodes_are_given_what_an_own_job_asks_for(command, tmp_path):
    needs = (
        'volume "v" {\n type = "host"\n source = "certs"\n}\n'
        'network {\n port "p" {\n host_network = "lan"\n}\n}\n'
        + constraint("meta.rack", "regexp", "^r[0-9]+-(east|west)$")
        + constraint("meta.disks", ">", "2")
        + constraint("meta.cloud", "is_not_set", "")
        + constraint("node.class", "=", "till")
        + 'constraint {\n attribute = "plan9"\n value = "${attr.kernel.name}"\n}\n'
        + constraint("attr.kernel.version", "semver", ">= 5.10.0, < 6.0.0")
        + constraint("attr.unique.hostname", "=", "nas")
    )
    scope = 'datacenters = ["eu"]\n namespace = "shop"\n node_pool = "edge"\n type ='
    text = job_text(count=2, group=needs).replace("type =", scope, 1)
    ran = simulate(command, tmp_path, text.replace("cpu = 20", "cpu = 9000").replace("= 16", "= 64000"))
    assert ran.code == 0, ran
    started = [line for line in ran.out.splitlines() if "process started: t of web" in line]
    assert len(started) >= 2 and all(line.endswith("on n1)") for line in started)
    assert 'it runs in the namespace "default", not "shop"' in ran.err


@pytest.mark.parametrize(
    "apart", ['network {\n port "p" {\n static = 8080\n}\n}\n', "constraint {\n distinct_hosts = true\n}\n"]
)
def test_copies_that_cannot_share_a_node_get_one_each(command, tmp_path, apart):
    ran = simulate(command, tmp_path, job_text(count=7, group=apart))
    assert len({line.split()[-1] for line in ran.out.splitlines() if "process started" in line}) == 6
    assert "each of the 7 copies" in ran.err


def test_groups_that_want_different_nodes_get_them(command, tmp_path):
    groups = "".join(
        f'group "{role}" {{\n {constraint("meta.role", "=", role)} task "t" {{\n driver = "docker"\n'
        'config {\n image = "none"\n}\n}\n}\n'
        for role in ("a", "b", "c", "d")
    )
    ran = simulate(
        command, tmp_path, f'job "web" {{\n type = "batch"\n periodic {{\n crons = ["@daily"]\n}}\n{groups}}}'
    )
    assert ran.code == 0, ran
    assert "process started: t of web.d[0]" in ran.out and "runs as one launch" in ran.err


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (
            job_text(group=constraint("meta.a", "=", "1") + constraint("meta.a", "=", "2")),
            "= 1 and ${meta.a} = 2",
        ),
        (job_text(group='constraint {\n attribute = "meta.a"\n value = "1"\n}'), "compares two fixed texts"),
        (
            job_text(group='constraint {\n attribute = "9"\n operator = "regexp"\n value = "${meta.a}"\n}'),
            "never ran: no node that suited it",
        ),
        (job_text(count=0), "has count = 0"),
        (
            job_text().replace("resources", 'lifecycle {\n hook = "prestart"\n}\nresources'),
            "has no main task",
        ),
    ],
)
def test_an_own_job_that_cannot_run_is_refused_with_the_reason(command, tmp_path, text, reason):
    ran = simulate(command, tmp_path, text)
    assert ran.code == 2 and reason in ran.err + ran.out, ran
