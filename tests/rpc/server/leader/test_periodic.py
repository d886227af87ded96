"""Each period launches once."""

import asyncio
import itertools

import pytest

from chaos.history.events import ProcessStarted
from chaos.runner.cluster import Power
from fsm.commands import RegisterJob, StopJob
from fsm.cron import next_period
from fsm.records.base import HOUR, SECOND
from fsm.records.job import Periodic
from tests.support.fleet import on_fleet
from tests.support.workbench import make_job


async def register(fleet, cron, **periodic):
    await fleet.do(RegisterJob(make_job("tick", Type="batch", Periodic={"Specs": [cron], **periodic})), 0)


def gaps(fleet):
    times = [int(start.name.split("periodic-")[1].split(".")[0]) for start in fleet.events(ProcessStarted)]
    return [later - earlier for earlier, later in itertools.pairwise(sorted(times))]


@on_fleet(nodes=1)
async def test_through_restarts_and_edits(fleet):
    await register(fleet, "* * * * *")
    for down_s in (1, 59, 200):
        await asyncio.sleep(90)
        await fleet.sim.set_power("s1", Power.OFF)
        await asyncio.sleep(down_s)
        await fleet.sim.set_power("s1", Power.UP)
        await asyncio.sleep(5)
        edited = make_job("tick", Type="batch", Periodic={"Specs": ["* * * * *"]}, Meta={"n": str(down_s)})
        await fleet.do(RegisterJob(edited), 0)
    await asyncio.sleep(120)
    await fleet.do(StopJob("tick"), 600)
    assert gaps(fleet) == [60] * 10
    assert not fleet.store.allocs_by_job["tick"]


@on_fleet(nodes=1)
async def test_a_period_is_skipped_while_the_last_launch_runs(fleet):
    # A simulated batch task takes 10 s.
    await register(fleet, "*/6 * * * * * *", ProhibitOverlap=True)
    await asyncio.sleep(60)
    assert set(gaps(fleet)) == {12}


@pytest.mark.parametrize(
    ("cron", "down_ns", "expected_ns"),
    [
        ("@hourly", HOUR + SECOND, HOUR),
        ("@daily", 170 * HOUR, 168 * HOUR),
        ("* * * * * * *", 9000 * HOUR, 9000 * HOUR),
    ],
)
def test_after_a_long_outage_only_the_latest_period_is_made_up(cron, down_ns, expected_ns):
    midnight_ns = 1_893_456_000 * SECOND
    assert next_period(Periodic(spec=cron), midnight_ns, midnight_ns + down_ns) == midnight_ns + expected_ns
