import asyncio
import hashlib
import io
import os
import tarfile

import pytest

from client.host.folders import LocalFolders
from client.interfaces.host import DamagedDiskError
from fsm.records.job import Task

TASKS = [Task("t", "raw_exec")]


async def packed(folders, alloc_id):
    return b"".join([chunk async for chunk in (await folders.pack(alloc_id, TASKS))[1]])


async def arrive(folders, data, sha256=None):
    assert await folders.received_bytes("new", "old") == 0
    await folders.receive("new", "old", data[:700])
    await folders.receive("new", "old", data[await folders.received_bytes("new", "old") :])
    incoming = await folders.unpack("new", "old", sha256 or hashlib.sha256(data).digest())
    await folders.inherit("new", incoming, TASKS)


def test_a_disk_arrives_whole_under_the_successors_artifacts(tmp_path):
    here, there, noise = (
        LocalFolders(tmp_path / "here"),
        LocalFolders(tmp_path / "there"),
        os.urandom(700_001),
    )
    old, new = tmp_path / "here/old", tmp_path / "there/new"

    async def main():
        await here.create("old", TASKS)
        await there.create("new", TASKS)
        (old / "alloc/data/db").mkdir(0o700)
        (old / "alloc/data/db" / ("é" * 100)).write_bytes(noise)
        (old / "alloc/data/out").symlink_to(tmp_path)
        os.mkfifo(old / "alloc/data/pipe")
        for folder, names in ((old, ("bin/app", "bin/notes")), (new, ("bin/app",))):
            (folder / "t/local/bin").mkdir()
            for name in names:
                (folder / "t/local" / name).write_text(folder.name)
        (old / "t/secrets/key").write_text("stays")
        data = await packed(here, "old")
        assert data == await packed(here, "old")
        await arrive(there, data)

    asyncio.run(main())
    assert (new / "alloc/data/db" / ("é" * 100)).read_bytes() == noise
    assert (new / "alloc/data/db").stat().st_mode & 0o777 == 0o700
    assert (new / "alloc/data").stat().st_mode & 0o777 == 0o777
    assert (new / "alloc/data/out").readlink() == tmp_path
    assert [(new / "t/local/bin" / name).read_text() for name in ("app", "notes")] == ["new", "old"]
    assert not list((new / "t/secrets").iterdir())


@pytest.mark.parametrize(("name", "sha256"), [("alloc/data/../../../x", None), ("alloc/data/f", b"wrong")])
def test_a_damaged_disk_is_thrown_away(tmp_path, name, sha256):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    folders = LocalFolders(tmp_path)
    with pytest.raises(DamagedDiskError):
        asyncio.run(arrive(folders, data.getvalue(), sha256))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
