import pytest

from chaos.history.setup import Setup
from chaos.schedules.adapt import check_runs_live
from chaos.schedules.generate import generate
from chaos.schedules.jobs import Shape, job_json
from chaos.schedules.options import ScenarioError
from chaos.schedules.schedule import VERBS, built_in, find, job_key, parse, reshaped
from chaos.sim.shrink import shrink
from jobspec.admit import admit


@pytest.mark.parametrize("simulated", [True, False])
def test_a_random_schedule_reads_back_from_its_text(simulated):
    for seed in range(100):
        schedule = generate(seed, simulated=simulated)
        again = parse(schedule.to_text(), "random")
        assert (again.setup, again.steps, again.duration_s) == (
            schedule.setup,
            schedule.steps,
            schedule.duration_s,
        )
        if not simulated:
            check_runs_live(schedule)


def test_random_seeds_draw_every_verb_and_setting():
    schedules = [generate(seed, simulated=True) for seed in range(1000)]
    steps = [step for schedule in schedules for step in schedule.steps]
    assert VERBS.keys() - {step.verb for step in steps} == {"slice", "kill-supervisor"}
    for verb, settings in VERBS.items():
        kin = [
            step for step in steps if type(VERBS[step.verb]) is type(settings) or verb in ("run", "update")
        ]
        drawn = {name for step in kin for name in step.options}
        assert {name.removesuffix("_s").rstrip("_") for name in settings.__struct_fields__} <= drawn, verb
    for name in Setup.__struct_fields__:
        assert len({getattr(schedule.setup, name) for schedule in schedules}) > 1, name


def test_every_job_that_is_drawn_is_valid():
    for seed in range(200):
        shapes = {}
        for step in generate(seed, simulated=True).steps:
            if step.verb in ("run", "update"):
                shape = shapes[step.target] = reshaped(shapes.get(step.target, Shape()), step)
                job, _ = admit(job_json(job_key(step.target), shape, "1", ["sleep", "1"]))
                assert job.type == shape.type


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format 2\n1s heal", "x:1: it has format 2"),
        ("0s run web", "the last step must be"),
        ("0s run web cuont=2\n1s heal", "x:1: unknown setting 'cuont'"),
        ("0s run web count=many\n1s heal", "x:1: count=many"),
        ("0s run web lost_after=5\n1s heal", "'5' is not a duration"),
        ("0s explode n1\n1s heal", "unknown verb 'explode'"),
        ("0s blackhole n9\n1s heal", "unknown host 'n9'"),
        ("0s blackhole for=1s\n1s heal", "needs a target"),
        ("0s scale web count=2\n1s heal", "no earlier step runs a job named 'web'"),
        ("5s gc\n1s heal", "x:2: times must not go backward"),
        ("1s heal\n2s gc", "no step may follow"),
        ("cluster servers=0\n1s heal", "servers=0"),
        ("cluster bootstrap=true\n1s heal", "x:1: `bootstrap` needs `acls=true`"),
        ("0s bootstrap\n1s heal", "x:1: `bootstrap` needs `acls=true`"),
        ("0s garble s1,leader\n1s heal", "`garble` strikes only nodes"),
        ("1s lose-servers servers\n2s heal", "needs an earlier `save`"),
        ("0s run web count=1 count=2\n1s heal", "count is set twice"),
        ("0s run web per_site=true\n1s heal", "`per_site` needs sites"),
        ("0s takeover n1\n1s heal", "`takeover` needs sites"),
        ("0s flap n1 down=0s\n1s heal", "it must be above 0"),
        ("0s run web source=patchy\n1s heal", "`source` needs `download`"),
        ("0s run web image=true\n1s heal", "`image` needs Docker"),
        ("cluster sites=1\n0s run web\n1s update web secret_of=site2\n2s heal", "x:3: .* no such site"),
        ("cluster acls=true\n0s save\n1s revoke-node n1\n2s restore\n3s heal", "cannot judge `restore`"),
    ],
)
def test_a_bad_scenario_is_refused_by_line(text, message):
    with pytest.raises(ScenarioError, match=message):
        parse(text, "x")


def test_scenarios_are_found_by_name_or_path(tmp_path):
    assert all(schedule.about for schedule in built_in().values())
    (tmp_path / "mine").write_text(find("fence").to_text())
    assert find(str(tmp_path / "mine")).steps == find("fence").steps
    with pytest.raises(ScenarioError, match="chaos list"):
        find("absent")


def test_shrinking_keeps_just_what_the_failure_needs():
    text = "0s run a\n0s run b\n1s kill n1\n2s update b\n3s kill holder:a\n4s gc\n5s stop b\n6s heal"

    def fails(schedule):
        return {"2s update b", "4s gc"} <= set(map(str, schedule.steps))

    assert [str(step) for step in shrink(parse(text, "x"), fails, 100).steps] == [
        "0s run b",
        "2s update b",
        "4s gc",
    ]
