"""A format changes only with a level, and what an earlier release wrote means the same for ever."""

import lzma
from pathlib import Path

import msgspec
import pytest

from chaos.checkers.judge import Outcome, judge
from chaos.history import events
from fsm.digest import digest
from fsm.raft import messages
from fsm.records.levels import downgrade
from fsm.records.strict import StrictDecoder
from fsm.snapshot import StateLoader
from fsm.state_machine import StateMachine
from rpc.link import peers, protocol
from tests.formats.record import RELEASES
from tests.formats.schema import describe

LEVELS = sorted((Path(__file__).parent / "levels").iterdir())
each_release = pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda path: path.name)


def stored(release, name):
    return lzma.decompress((release / f"{name}.xz").read_bytes())


@pytest.mark.parametrize("pinned", LEVELS, ids=lambda path: path.stem)
def test_no_schema_changes_without_a_level(pinned):
    assert describe(int(pinned.stem)) == pinned.read_text().splitlines(), "mark what is new with `since`"


@each_release
def test_every_committed_entry_has_the_effect_that_it_had(release):
    for log in msgspec.msgpack.decode(stored(release, "logs.msgpack")):
        machine, loader = StateMachine(), StateLoader()
        for (term, payload), outcome in zip(log["entries"], log["outcomes"], strict=True):
            assert msgspec.msgpack.decode(msgspec.msgpack.encode(machine.apply(term, payload))) == outcome
        for chunk in log["state"]:
            loader.feed(chunk)
        recorded = loader.finish()
        assert machine.store.tables == recorded.tables
        assert digest(machine.store) == digest(recorded)
        # So a server that steps back finds nothing in a snapshot that it would not have written itself.
        for table in machine.store.tables.values():
            assert all(downgrade(row, machine.level) == row for row in table.values())


@each_release
def test_every_frame_is_read_whole(release):
    for frame in msgspec.msgpack.decode(stored(release, "frames.msgpack")):
        written = msgspec.msgpack.decode(frame)
        if isinstance(written, list):
            assert msgspec.to_builtins(messages.decode(frame))[0] == written[0]
        elif "t" in written:
            assert StrictDecoder(protocol.FromNode | protocol.FromServer).decode(frame)
        else:
            kind = (
                peers.Relay
                if "address" in written
                else peers.Question
                if "request" in written
                else peers.Answer
            )
            assert StrictDecoder(kind).decode(frame)


@each_release
def test_a_chaos_history_opens_whole_and_is_judged_as_it_was(release, tmp_path):
    (path := tmp_path / "history.jsonl").write_bytes(data := stored(release, "history.jsonl"))
    history = events.load(path)
    read, written = (
        list(map(msgspec.json.decode, each.splitlines())) for each in (events.encode(history), data)
    )
    assert read == written
    assert judge(history).outcome is Outcome.PASS
