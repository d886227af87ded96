import gzip
import zlib

import pytest

from chaos.raft.large_state import running_fleet
from fsm.digest import digest
from fsm.raft import backup, frames
from fsm.raft.backup import Backup, UnusableBackupError

STORE = running_fleet(3)
PIECES = list(backup.pieces(STORE, 123))
SAVED = b"".join(PIECES)


def load(data):
    return Backup(frames.reader(data)).load()


def test_a_saved_state_loads_as_it_was():
    assert digest(load(SAVED)) == digest(STORE)
    assert Backup(frames.reader(SAVED)).saved_ns == 123


def test_damage_at_any_byte_is_noticed():
    for at in range(len(SAVED)):
        for data in (SAVED[:at], SAVED[:at] + bytes([SAVED[at] ^ 4]) + SAVED[at + 1 :]):
            with pytest.raises(UnusableBackupError, match="is damaged"):
                load(data)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (SAVED + b"x", "goes on past its end"),
        (gzip.compress(b"state"), "perhaps from Nomad"),
        (frames.preamble(b"moorage journal") + SAVED[frames.FIRST_FRAME :], "not a moorage snapshot file"),
        (frames.preamble(b"moorage snapshot", 2) + SAVED[frames.FIRST_FRAME :], "has format version 2"),
        (b"".join(PIECES[:2] + PIECES[3:]), "rows are missing"),
        (PIECES[0] + frames.END, "rows are missing"),
        (PIECES[0] + frames.frame(b"not compressed") + frames.END, "is damaged"),
        (PIECES[0] + frames.frame(zlib.compress(bytes(25 << 20))) + frames.END, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_is_refused_with_the_reason(data, reason):
    with pytest.raises(UnusableBackupError, match=reason):
        load(data)
