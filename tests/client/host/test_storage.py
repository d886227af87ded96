"""On a small file system of the test's own."""

import asyncio
import contextlib
import os
import subprocess

import pytest

from client.hooks import TaskFiles
from client.hooks.uplink import Uplink
from client.host.storage import LocalStorage
from client.interfaces.supervisor import Lease
from client.supervisor.state_dir import StateDir


@pytest.fixture
def disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", tmp_path], check=False).returncode:
        pytest.skip("this user cannot mount")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


def storage_of(disk):
    return LocalStorage(disk, TaskFiles(disk / "artifacts", Uplink(0)).drop_downloads)


def fill(disk):
    with contextlib.suppress(OSError):
        (disk / "filler").write_bytes(bytes(2 << 20))


def test_only_as_many_old_logs_go_as_must(disk):
    (logs := disk / "alloc/a/alloc/logs").mkdir(parents=True)
    for age, name in enumerate(("t.stdout.11", "t.stdout.10", "t.stdout.9", "t.stderr.0")):
        (logs / name).write_bytes(bytes(100_000))
        os.utime(logs / name, (1000 - age, 1000 - age))
    storage = storage_of(disk)
    assert asyncio.run(storage.trouble()) == ""
    fill(disk)
    assert asyncio.run(storage.trouble()) == "the disk is full or nearly so"
    asyncio.run(storage.drop_old_logs())
    assert sorted(os.listdir(logs)) == ["t.stderr.0", "t.stdout.10", "t.stdout.11"]
    assert asyncio.run(storage.trouble()) == ""


def test_cached_downloads_go(disk):
    (entry := disk / "artifacts/v1/key").mkdir(parents=True)
    fill(entry)
    storage = storage_of(disk)
    assert asyncio.run(storage.is_low())
    asyncio.run(storage.drop_downloads())
    assert not asyncio.run(storage.is_low())


def test_a_read_only_disk_is_named(disk):
    subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
    assert asyncio.run(storage_of(disk).trouble()) == "the disk is read-only"


def test_the_supervisors_records_can_be_rewritten_on_a_full_disk(disk):
    state_dir = StateDir(str(disk))
    state_dir.save_leases({"a": Lease(1.0), "b": Lease(1.0)})
    fill(disk)
    state_dir.save_leases({"a": Lease(2.0)})
    assert state_dir.leases() == {"a": Lease(2.0)}
