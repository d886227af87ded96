import asyncio

import pytest

from client.api import confined
from client.api.following import Log, read_file


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "alloc/logs").mkdir(parents=True)
    return tmp_path / "alloc/logs"


async def until_idle(pieces):
    data = b""
    async for piece in pieces:
        if not piece.data:
            break
        data += piece.data
    return data


@pytest.mark.parametrize("from_end", [False, True])
def test_an_offset_counts_across_the_files_that_are_left(tmp_path, logs, from_end):
    files = {"t.stdout.9": b"abc", "t.stdout.10": b"", "t.stdout.12": b"defg", "t.stderr.9": b"other"}
    for name, data in files.items():
        (logs / name).write_bytes(data)
    for offset in range(10):
        pieces = Log(tmp_path, "t", "stdout").read(offset, from_end=from_end, follow=False)
        assert asyncio.run(until_idle(pieces)) == b"abcdefg"[max(7 - offset, 0) if from_end else offset :]


def test_following_loses_nothing_to_rotation(tmp_path, logs):
    async def follow():
        pieces = Log(tmp_path, "t", "stdout").read(0, from_end=False, follow=True)
        assert await until_idle(pieces) == b""
        (logs / "t.stdout.0").write_bytes(b"one ")
        assert await until_idle(pieces) == b"one "
        with (logs / "t.stdout.0").open("ab") as file:
            file.write(b"two ")
        (logs / "t.stdout.1").write_bytes(b"three ")
        (logs / "t.stdout.0").unlink()
        assert await until_idle(pieces) == b"two three "
        # With `max_files = 1` the old file may go before the new one comes.
        (logs / "t.stdout.1").unlink()
        assert await until_idle(pieces) == b""
        (logs / "t.stdout.2").write_bytes(b"four")
        assert await until_idle(pieces) == b"four"
        await pieces.aclose()

    asyncio.run(follow())


def test_a_followed_file_tells_of_its_truncation_and_deletion(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"a long first line")

    async def follow():
        with confined.open_file(tmp_path, "file") as file:
            pieces = read_file(tmp_path, "file", file, follow=True)
            assert await until_idle(pieces) == b"a long first line"
            path.write_bytes(b"short")
            assert (await anext(pieces)).event == "file truncated"
            assert await until_idle(pieces) == b"short"
            path.unlink()
            assert [piece.event async for piece in pieces] == ["file deleted"]

    asyncio.run(follow())


def test_a_long_log_begins_with_small_pieces_and_loses_nothing(tmp_path, logs):
    async def read():
        log = Log(tmp_path, "t", "stdout")
        return [piece.data async for piece in log.read(0, from_end=False, follow=False)]

    (logs / "t.stdout.0").write_bytes(text := b"a line\n" * 30_000)
    pieces = asyncio.run(read())
    assert [len(piece) // 1024 for piece in pieces[:6]] == [4, 8, 16, 32, 48, 48]
    assert b"".join(pieces) == text
