import pytest

from fsm.records.base import HOUR
from fsm.records.job import Wave, Window
from jobspec.admit import admit, to_json
from jobspec.errors import SpecError
from tests.jobspec.samples import admitted

PER_SITE = 'count_per = "site"'
WAVES = (
    'wave "pilot" { sites = ["a", "lab-*"]; bake = "1h" }; wave "tenth" { percent = 10; promote = "manual" }'
)
WINDOW = 'window { cron = "0 2 * * *"; duration = "3h" }'
OTHER_GROUP = 'group "hub" {{ {}; task "t" {{ driver = "raw_exec"; config {{ command = "x" }} }} }}'


def test_waves_and_windows_are_read_and_survive_being_read_back():
    job, warnings = admitted(group=f"{PER_SITE}; update {{ {WAVES}; {WINDOW} }}")
    assert job.waves == (
        Wave("pilot", ("a", "lab-*"), bake_ns=HOUR),
        Wave("tenth", percent=10, promote="manual"),
    )
    assert (job.windows, warnings) == ((Window("0 2 * * *", 3 * HOUR),), [])
    assert admit(to_json(job))[0] == job


def test_only_per_site_groups_inherit_the_jobs_waves():
    job, _ = admitted(job=f"update {{ {WAVES} }}; {OTHER_GROUP.format('count = 2')}", group=PER_SITE)
    assert {group.name: len(group.update.waves) for group in job.task_groups} == {"hub": 0, "g": 2}


@pytest.mark.parametrize(
    ("update", "problem"),
    [
        ('wave "a" { percent = 0 }', "percent must be from 1 to 100"),
        ('wave "a" { percent = 101 }', "percent must be from 1 to 100"),
        ('wave "a" { sites = [] }', "sites is empty"),
        ('wave "a" { sites = ["shop 1"] }', "neither a site's name nor a pattern"),
        ('wave "a" { sites = ["b"]; percent = 5 }', "either sites or percent"),
        ('wave "a" { promote = "manul" }', 'did you mean "manual"'),
        ('wave "a" { bake = 3600 }', "bake must be at least 1s"),
        ('wave "a" { bake = "-1h" }', "bake cannot be negative"),
        ('wave "a" {}; wave "b" { percent = 5 }', 'no site is left for it after wave "a"'),
        ('wave "a" { percent = 1 }; wave "a" {}', "is used 2 times"),
        ('window { cron = "0 2 * * *" }', "needs both cron and duration"),
        ('window { cron = "at night"; duration = "1h" }', "not a cron expression"),
        ('window { cron = "0 2 30 2 *"; duration = "1h" }', "0 2 30 2"),
        ('max_parallel = 0; wave "a" {}', "no wave or window"),
        ("canary = 1", "has no canaries"),
    ],
)
def test_nonsense_is_refused_by_name(update, problem):
    with pytest.raises(SpecError, match=f"(?i){problem}"):
        admitted(group=f"{PER_SITE}; update {{ {update} }}")


@pytest.mark.parametrize(
    ("job", "group", "problem"),
    [
        ("priority = 1", 'count_per = "node"', "count_per must be"),
        ("priority = 1", f"{PER_SITE}; count = 1001", "in each site"),
        ('type = "system"', PER_SITE, "cannot have count_per"),
        ('type = "system"', f"update {{ {WAVES} }}", "need a service group with count_per"),
        (f"update {{ {WINDOW} }}", "count = 1", "need a service group with count_per"),
        ('type = "batch"', f"{PER_SITE}; update {{ {WAVES} }}", "cannot have an update block"),
        (
            OTHER_GROUP.format(f'{PER_SITE}; update {{ wave "all" {{}} }}'),
            f"{PER_SITE}; update {{ {WAVES} }}",
            "differ from another group's",
        ),
    ],
)
def test_keys_for_sites_are_refused_where_they_mean_nothing(job, group, problem):
    with pytest.raises(SpecError, match=problem):
        admitted(job=job, group=group)
