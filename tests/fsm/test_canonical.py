import msgspec

from fsm.records.alloc import Alloc, SlotKey
from fsm.records.canonical import canonical
from fsm.records.node import Room
from fsm.records.observation import Observation, TaskEvent, TaskState


def alloc_with(task, **fields):
    observed = Observation(tasks={"t": task})
    return Alloc("a", SlotKey("job", "g"), "n", "n", Room(1), 2, 0, 2, "work", observed=observed, **fields)


def test_copies_of_defaults_are_left_out_at_any_depth():
    usual = alloc_with(TaskState(events=(TaskEvent("Started", 1),)))
    event = TaskEvent("Started", 1, "", details={})
    copied = alloc_with(TaskState("".join(["pend", "ing"]), events=(event,)), score=float("0"))
    assert msgspec.msgpack.encode(copied) != msgspec.msgpack.encode(usual)
    assert canonical(copied) == canonical(usual)
    written = msgspec.msgpack.decode(canonical(copied))
    assert written["observed"] == {"tasks": {"t": {"events": [{"time_ns": 1, "type": "Started"}]}}}
    assert written["slot"] == {"group": "g", "job_id": "job"}


def test_the_order_of_a_map_makes_no_difference():
    one, other = (TaskEvent("Started", 1, details=dict.fromkeys(keys, "")) for keys in ("ab", "ba"))
    assert canonical(TaskState(events=(one,))) == canonical(TaskState(events=(other,)))
