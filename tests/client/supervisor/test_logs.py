import os
import random

import pytest

from client.interfaces.supervisor import Logs
from client.supervisor.logs import LogFiles


def _contents(folder):
    return [path.read_bytes() for path in sorted(folder.iterdir(), key=lambda path: int(path.suffix[1:]))]


@pytest.mark.parametrize("seed", range(10))
def test_rotation_keeps_the_newest_bytes_within_the_limits(tmp_path, seed):
    chance, logs = random.Random(seed), Logs(str(tmp_path), max_files=3, max_file_bytes=100)
    written = b""
    for _ in range(5):
        files = LogFiles(logs, "web.1.stdout")
        for _ in range(20):
            data = bytes(chance.choices(b"abcdefgh\n", k=chance.randrange(250)))
            files.write(data)
            written += data
        files.close()
    kept = _contents(tmp_path)
    assert len(kept) == 3
    assert all(0 < len(content) <= 100 for content in kept)
    assert written.endswith(b"".join(kept))


def test_files_change_between_lines(tmp_path):
    files = LogFiles(Logs(str(tmp_path), max_files=9, max_file_bytes=10), "t.stdout")
    files.write(b"one\ntwo\nthree\n")
    files.write(b"fourteen\n")
    files.close()
    assert _contents(tmp_path) == [b"one\ntwo\n", b"three\n", b"fourteen\n"]


def test_a_pipe_in_place_of_a_log_file_does_not_block(tmp_path):
    os.mkfifo(tmp_path / "t.stdout.0")
    with pytest.raises(OSError, match="No such device"):
        LogFiles(Logs(str(tmp_path), max_files=9, max_file_bytes=10), "t.stdout")
