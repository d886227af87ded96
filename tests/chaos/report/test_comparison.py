"""How a run on Nomad is judged and shown. Simulated histories stand in for Nomad's."""

from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from chaos.checkers.judge import judge
from chaos.live.nomad.gaps import for_nomad, gaps, job_for_nomad
from chaos.live.stand_ins import reaches_outside, with_stand_ins
from chaos.report import output
from chaos.report.comparison import Comparison, Side
from chaos.schedules import schedule
from chaos.schedules.jobs import Shape, job_json
from chaos.sim.simulate import simulate
from jobspec.admit import admit, to_json
from jobspec.parse import parse_job
from tests.chaos.mutants import MUTANTS

FROZEN = schedule.parse(
    "cluster servers=1 nodes=2\n0s run web fence=5s\n4s freeze holder:web for=20s\n25s heal", "x"
)


@pytest.fixture(scope="module")
def comparison():
    ours = simulate(FROZEN, 1).events
    with pytest.MonkeyPatch.context() as patches:
        MUTANTS["the_agent_keeps_the_fence_timer"].patch(patches)
        began, *rest = simulate(FROZEN, 1).events
    theirs = [replace(began, against="Nomad 1.0"), *rest]
    return Comparison(Side(ours, judge(ours)), Side(theirs, judge(theirs)), ["a <gap>"])


def test_a_difference_is_shown_with_its_reason_and_fails_nothing(comparison, tmp_path):
    words = {name: (ours, theirs) for ours, theirs, name, _ in comparison.invariants}
    assert (words["I2"], words["I3"], words["I13"]) == (("ok", "differs"), ("ok", "ok"), ("ok", "not judged"))
    assert "may differ by design" in comparison.notes["Seen on Nomad 1.0"][-1]
    suite = ElementTree.fromstring(output.junit({"run": comparison.sides[1].verdict})).find("testsuite")
    assert suite.get("failures") == "0"
    assert sum(case.get("message").startswith("differs") for case in suite.iter("skipped")) == 1
    comparison.write(tmp_path)
    assert "a &lt;gap&gt;" in (tmp_path / "report.html").read_text()


def test_the_figures_tell_a_gap_from_an_overlap(comparison):
    figures = {key: [float(cell.split()[0]) for cell in cells] for *cells, key in comparison.figures}
    gap_s, overlap_s = (
        figures["web: time with no copy running"],
        figures["web: time with two copies of one slot"],
    )
    assert gap_s[0] > 1 and overlap_s[0] == 0
    assert gap_s[1] == 0 and overlap_s[1] > 5
    assert figures["web: starts of main tasks"] == [2, 2]


def test_what_nomad_lacks_is_named_and_left_out():
    text = "cluster sites=1\n0s run till per_site=true failover=fenced\n1s local-stop till\n"
    planned = schedule.parse(text + "2s dark site1\n3s heal", "x")
    assert [step.verb for step in for_nomad(planned).steps] == ["run", "dark"]
    for name in ("`local-stop`", "sites", "`count_per` in job till", "`failover` in job till"):
        assert any(name in gap for gap in gaps(planned))
    (group,) = job_for_nomad(job_json("till", Shape(per_site=True, failover="fenced"), "1", ["x"]))[
        "TaskGroups"
    ]
    assert "CountPer" not in group and "Failover" not in group["Disconnect"]
    assert gaps(schedule.find("reconnect")) == []


def test_stand_ins_keep_what_decides_where_copies_run():
    source = b"""job "web" {
      group "g" {
        count = 2
        network {
          mode = "bridge"
          port "http" { to = 80 }
        }
        service {
          port = "http"
          check {
            type = "tcp"
            interval = "1s"
            timeout = "1s"
          }
        }
        task "t" {
          driver = "docker"
          config { image = "nginx" }
        }
      }
    }"""
    job = to_json(admit(parse_job(source, "web.hcl"))[0])
    assert reaches_outside(job) == 'task "t" needs the docker driver'
    (group,) = admit(with_stand_ins(job, ["stand-in"]))[0].task_groups
    assert (group.count, group.tasks[0].driver, group.services[0].checks) == (2, "raw_exec", ())
