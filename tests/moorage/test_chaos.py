"""A user's own job in the harness."""

from tests.chaos.mutants import MUTANTS
from tests.moorage.helpers import NOWHERE, job_text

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


def test_a_run_in_which_the_own_job_never_ran_is_no_pass(command, job_file, tmp_path):
    (tmp_path / "two.scenario").write_text(
        "cluster servers=1\n0s run a\n0s run b\n2s kill holder:b\n20s heal"
    )
    line = ("chaos", "sim", tmp_path / "two.scenario", "-seed=1", "-job")
    never = command(*line, job_file(group=NOWHERE))
    assert never.code == 2 and "your job web never ran" in never.out

    large = job_text().replace("cpu = 20", "cpu = 9000").replace("type =", 'datacenters = ["eu"]\n type =')
    (tmp_path / "large.hcl").write_text(large)
    assert command(*line, tmp_path / "large.hcl").code == 0
