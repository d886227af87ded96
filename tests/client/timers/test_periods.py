from datetime import UTC, datetime

from client.timers.periods import joined, next_owed
from fsm.records.base import HOUR, SECOND
from fsm.records.job import Periodic


def at(month, day, hour, minute=0):
    return int(datetime(2030, month, day, hour, minute, tzinfo=UTC).timestamp()) * SECOND


def test_a_time_that_daylight_saving_repeats_is_owed_once():
    schedule, since_ns = Periodic(spec="30 2 * * *", time_zone="Europe/Oslo"), at(10, 26, 12)
    first = next_owed(schedule, (), since_ns, at(10, 27, 0, 30))
    assert first.period_ns == at(10, 27, 0, 30)
    assert next_owed(schedule, (first.span,), since_ns, at(10, 27, 1, 30)).period_ns == at(10, 28, 1, 30)


def test_after_a_week_off_only_the_latest_period_is_made_up():
    owed = next_owed(Periodic(spec="0 23 * * *"), ((at(1, 1, 23), at(1, 1, 23)),), 0, at(1, 8, 9))
    assert (owed.period_ns, owed.missed_ns) == (at(1, 7, 23), at(1, 2, 23))


def test_a_date_from_before_the_timer_came_owes_nothing_yet():
    assert next_owed(Periodic(spec="0 * * * *"), (), at(1, 1, 0), 5 * HOUR).period_ns == at(1, 1, 1)


def test_spans_merge_and_stay_few():
    assert joined([(5, 9), (1, 5), (20, 20), (6, 7)]) == ((1, 9), (20, 20))
    many = joined((n, n) for n in range(100))
    assert len(many) == 16 and many[0] == (0, 84)
