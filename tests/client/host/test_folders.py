"""Removing what a task has left, however odd."""

import asyncio
import os
import sys

from client.host.folders import LocalFolders


def test_folders_nested_deeper_than_the_stack_or_a_path_are_removed(tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    for name in ["a1", *["nested"] * (sys.getrecursionlimit() + 1)]:
        os.mkdir(name, dir_fd=folder)
        outer, folder = folder, os.open(name, os.O_RDONLY, dir_fd=folder)
        os.close(outer)
    os.close(folder)
    asyncio.run(LocalFolders(tmp_path).remove("a1"))
    assert not os.listdir(tmp_path)


def test_locked_folders_go_and_links_are_not_followed(tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/kept").touch()
    locked = tmp_path / "a1/0/1/locked"
    locked.mkdir(parents=True)
    (locked / "file").touch()
    (locked / "link").symlink_to(tmp_path / "other")
    locked.chmod(0)
    locked.parent.chmod(0o500)
    for _ in range(2):
        asyncio.run(LocalFolders(tmp_path).remove("a1"))
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "other", tmp_path / "other/kept"]
