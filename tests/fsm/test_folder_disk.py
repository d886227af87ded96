import asyncio
import contextlib
import os

import pytest

from fsm.disk import DataFolderError, FolderDisk


def test_new_folders_are_made_durable_in_their_parents(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    folder = tmp_path / "data" / "server"
    FolderDisk(folder).close()
    assert set(synced) == {path.stat().st_ino for path in (tmp_path, folder.parent, folder)}


def test_a_file_that_cannot_be_opened_is_named_and_the_lock_is_given_back(tmp_path):
    (tmp_path / "raft-journal").symlink_to(tmp_path / "unmounted")
    for _ in range(2):
        with pytest.raises(DataFolderError, match="raft-journal: No such file"):
            FolderDisk(tmp_path)


def test_an_append_goes_to_the_file_that_now_has_the_name(tmp_path):
    async def shuffle(disk):
        await disk.append("a", b"1")
        await disk.replace("a", [b"2"])
        await disk.append("a", b"3")
        await disk.append("b", b"4")
        await disk.rename("a", "b")
        await disk.append("a", b"5")
        await disk.append("b", b"6")
        await disk.append("c", b"7")
        await disk.remove("c")
        await disk.append("c", b"8")

    with contextlib.closing(FolderDisk(tmp_path)) as disk:
        asyncio.run(shuffle(disk))
        assert {name: disk.read(name) for name in disk.names()} == {"a": b"5", "b": b"236", "c": b"8"}
