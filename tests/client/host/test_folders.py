"""Removing what a task has left, however odd."""

import asyncio
import os
import sys

from client.host.folders import LocalFolders
from fsm.records.job import Task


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


def test_downloads_are_copied_over_a_sticky_disk_and_through_no_link_that_a_task_left(tmp_path):
    folders, tasks = LocalFolders(tmp_path / "alloc"), [Task("t", "raw_exec")]
    ready, own, outside = (tmp_path / name for name in ("alloc/ready/t", "alloc/own/t", "outside"))
    for alloc_id in ("ready", "own"):
        asyncio.run(folders.create(alloc_id, tasks))
    for folder in (outside, ready / "local/bin"):
        folder.mkdir()
    for path in (ready / "local/bin/app", ready / "secrets/key", own / "local/data", own / "tmp/scrap"):
        path.write_text(path.name)
    (own / "local/bin").symlink_to(outside)

    asyncio.run(folders.clear_tasks("own", keep_local=True))
    asyncio.run(folders.copy_downloads("own", "ready", tasks))

    files = sorted(str(path.relative_to(own)) for path in own.rglob("*") if path.is_file())
    assert files == ["local/bin/app", "local/data"] and not os.listdir(outside)
    assert (ready / "local/bin/app").exists() and sorted(os.listdir(tmp_path / "alloc")) == ["own", "ready"]
