import pytest

from fsm.records.base import SECOND
from jobspec.errors import SpecError
from tests.support.workbench import make_job


def admitted(disconnect=(), job_type="service", **group):
    disconnect = {"Failover": "site", **dict(disconnect)}
    return make_job("till", {"CountPer": "site", "Disconnect": disconnect, **group}, Type=job_type)


def test_a_holder_may_be_silent_for_fifteen_seconds_by_default():
    assert admitted().task_groups[0].disconnect.failover_window_ns == 15 * SECOND


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"disconnect": {"Failover": "node"}}, "failover"),
        ({"disconnect": {"Failover": "", "FailoverAfter": 5 * SECOND}}, 'needs failover = "site"'),
        ({"disconnect": {"FailoverAfter": SECOND}}, "failover_after"),
        ({"disconnect": {"FailoverAfter": 0}}, "failover_after"),
        ({"disconnect": {"StopOnClientAfter": SECOND}}, "stop_on_client_after"),
        (
            {"disconnect": {"FailoverAfter": 5 * SECOND, "StopOnClientAfter": 5 * SECOND}},
            "cannot be used together",
        ),
        ({"disconnect": {"LostAfter": 5 * SECOND}}, "lost_after"),
        ({"disconnect": {"Replace": False}}, "replace = false"),
        ({"job_type": "batch"}, "for service jobs"),
        ({"CountPer": ""}, "count_per"),
        ({"EphemeralDisk": {"Sticky": True}}, "sticky disk"),
        ({"Update": {"Canary": 1}}, "no canaries"),
    ],
)
def test_what_makes_no_sense_with_failover_is_refused_by_name(fields, message):
    with pytest.raises(SpecError, match=message):
        admitted(**fields)
