from datetime import UTC, datetime

import pytest

from fsm.cron import Cron
from fsm.records.base import SECOND


def launches(expression, start, count, zone="UTC"):
    cron, at_ns, found = Cron(expression, zone), int(datetime.fromisoformat(start).timestamp()) * SECOND, []
    while len(found) < count and (at_ns := cron.after(at_ns)):
        found.append(datetime.fromtimestamp(at_ns // SECOND, UTC).strftime("%y-%m-%d %H:%M:%S"))
    return found


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("@daily", ["30-01-02 00:00:00", "30-01-03 00:00:00"]),
        ("*/10 * * * * * *", ["30-01-01 00:00:10", "30-01-01 00:00:20"]),
        ("*/15 * * * * *", ["30-01-01 00:15:00", "30-01-01 00:30:00"]),
        ("0 0 1 1 * 2033", ["33-01-01 00:00:00"]),
        ("0 0 L * ?", ["30-01-31 00:00:00", "30-02-28 00:00:00"]),
        ("0 9 * March Monday", ["30-03-04 09:00:00", "30-03-11 09:00:00"]),
        ("0 0 */10 * fri", ["30-01-04 00:00:00", "30-01-11 00:00:00"]),
    ],
)
def test_an_expression(expression, expected):
    assert launches(expression, "2030-01-01T00:00Z", 2) == expected


@pytest.mark.parametrize("expression", ["30 2 * * *", "0 30 2 * * * *"])
def test_a_fixed_time_runs_once_on_the_days_that_the_clocks_change(expression):
    spring, autumn = (
        launches(expression, f"2030-{day}T12:00Z", 2, "Europe/Berlin") for day in ("03-30", "10-26")
    )
    assert spring == ["30-03-31 01:00:00", "30-04-01 00:30:00"]
    assert autumn == ["30-10-27 00:30:00", "30-10-28 01:30:00"]
    assert launches(expression, "2030-10-27T01:10Z", 1, "Europe/Berlin") == ["30-10-28 01:30:00"]


def test_so_does_a_fixed_time_with_seconds():
    spring, autumn = (
        launches("15 30 2 * * * *", f"2030-{day}T12:00Z", 2, "Europe/Berlin") for day in ("03-30", "10-26")
    )
    assert spring == ["30-03-31 01:00:15", "30-04-01 00:30:15"]
    assert autumn == ["30-10-27 00:30:15", "30-10-28 01:30:15"]


@pytest.mark.parametrize("day", ["30-03-31", "30-10-27"])
def test_seconds_go_on_evenly_as_the_clocks_change(day):
    found = launches("*/30 * * * * * *", f"20{day}T00:59Z", 4, "Europe/Berlin")
    assert found == [f"{day} {time}" for time in ("00:59:30", "01:00:00", "01:00:30", "01:01:00")]


def test_a_frequent_job_runs_on_through_the_repeated_hour():
    found = launches("*/30 * * * *", "2030-10-27T00:00Z", 3, "Europe/Berlin")
    assert found == ["30-10-27 00:30:00", "30-10-27 01:00:00", "30-10-27 01:30:00"]


@pytest.mark.parametrize(
    "expression", ["", "* * * *", "61 * * * *", "0 0 15W * *", "*/5 * * * * mon", "0 0 30 2 *"]
)
def test_a_bad_expression_is_refused(expression):
    with pytest.raises(ValueError, match=r"bad|fields"):
        Cron(expression)
