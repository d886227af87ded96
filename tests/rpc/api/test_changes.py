"""Which reads an entry wakes and which events it makes, on a real state machine."""

import asyncio
import itertools

import pytest

from fsm.commands import Entry, NodeReport, RegisterJob, SetEligibility, StopJob
from fsm.records.levels import LEVEL
from fsm.records.node import NodeInfo, Room
from fsm.state_machine import StateMachine, encode_entry
from jobspec.admit import admit
from rpc.api import changes, event_log
from rpc.api.changes import ChangeIndex
from rpc.api.event_log import EventLog
from tests.rpc.api.jobs import job_json


class State:
    def __init__(self):
        self._machine, self._ids = StateMachine(), itertools.count()
        self.store = self._machine.store
        self.changes, self.events = ChangeIndex(self.store), EventLog(self.store)

    def apply(self, command):
        entry = Entry(LEVEL, 1, 1, f"{next(self._ids):032x}", command)
        outcome = self._machine.apply(1, encode_entry(entry))
        assert outcome.refusal is None
        changed = list(self.store.changes)
        self.events.note(self.store, changed, self.changes.note(self.store, changed))
        return outcome.index

    def register(self, name, **options):
        return self.apply(RegisterJob(admit(job_json(name, **options))[0]))

    def events_at(self, index):
        batch = asyncio.run(self.events.next_from(index))
        return batch and [event.view(batch.state_index) for event in batch.events]


@pytest.fixture
def state():
    return State()


def test_a_waiter_wakes_for_its_own_topic_only(state):
    async def main():
        seen = state.register("web")
        waiter = asyncio.create_task(state.changes.wait(("jobs", "web"), seen, 600))
        for change in (lambda: state.register("other"), lambda: state.register("web")):
            change()
            for _ in range(5):
                await asyncio.sleep(0)
            assert not waiter.done()
        assert state.changes.index(("jobs", "web")) == seen
        state.register("web", count=2)
        await asyncio.wait_for(waiter, 60)

    asyncio.run(main())


def test_a_forgotten_topic_never_hides_a_change(state, monkeypatch):
    monkeypatch.setattr(changes, "_TOPICS_PER_GENERATION", 20)
    indexes = {}
    for number in range(30):
        indexes[f"j{number}"] = state.register(f"j{number}")
        assert all(state.changes.index(("jobs", job)) >= index for job, index in indexes.items())
    assert state.changes.index(("jobs", "j0")) < indexes["j29"]


def test_a_replaced_state_wakes_every_waiter(state):
    async def main():
        waiter = asyncio.create_task(state.changes.wait(("nodes", ""), state.register("web"), 600))
        await asyncio.sleep(0)
        state.register("other")
        state.changes.reset(state.store)
        await asyncio.wait_for(waiter, 60)

    asyncio.run(main())


def test_an_event_shows_its_row_as_it_was_then(state):
    registered = state.register("web")
    purged = state.apply(StopJob("web", purge=True))
    (first,), (last,) = ([e for e in state.events_at(i) if e["Topic"] == "Job"] for i in (registered, purged))
    assert (first["Type"], first["Payload"]["Job"]["Stop"]) == ("JobRegistered", False)
    assert (last["Type"], last["Payload"]["Job"]["Stop"]) == ("JobDeregistered", True)


def test_node_events_take_nomad_s_types(state):
    indexes = [
        state.apply(NodeReport(NodeInfo("n", "n", Room(1, 1, 1)), session=1)),
        state.apply(SetEligibility("n", False)),
    ]
    assert [state.events_at(index)[0]["Type"] for index in indexes] == ["NodeRegistration", "NodeEligibility"]


def test_a_reader_that_falls_behind_is_told(state, monkeypatch):
    monkeypatch.setattr(event_log, "KEPT_EVENTS", 6)
    indexes = [state.register(f"j{number}") for number in range(10)]
    assert state.events_at(indexes[0]) is None
    assert state.events_at(state.events.first_index)[0]["Index"] == indexes[-3]
