"""Secrets on a real node's disk."""

import asyncio
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from client.hooks.secrets_folder import SecretsFolders, unmount_secrets
from fsm.records.job import Task
from tests.support.workloads import Job, put_variable, read

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount")

TEMPLATE = """
    env { INLINE = "bosun" }
    template {
      destination = "secrets/env"
      env = true
      data = "WORD={{ with nomadVar \\"nomad/jobs/web\\" }}{{ .word }}{{ end }}"
    }"""


def holders(folder, word):
    """The files on the folder's own disk that hold it."""
    device = folder.stat().st_dev
    files = (path for path in folder.rglob("*") if path.is_file() and path.stat().st_dev == device)
    return [path for path in files if word in path.read_bytes()]


def test_no_secret_is_in_clear_on_the_disk_and_a_task_gets_it_after_a_power_cut(tmp_path):
    with LiveCluster(environ={"CREDENTIALS_DIRECTORY": str(tmp_path)}) as cluster:
        put_variable(cluster, "nomad/jobs/web", word="s3cret")
        config = 'command = "/bin/sh"\nargs = ["-c", "echo $WORD | tr a-z A-Z; exec sleep 600"]'
        job, node = Job(cluster, "web", "raw_exec", config, task=TEMPLATE).wait("running"), cluster.nodes[0]
        folder, log = job.folder, job.folder / "alloc/logs/t.stdout.0"
        until("its output", job.output)
        assert os.path.ismount(folder / "t/secrets")
        assert holders(node.data_dir, b"s3cret") == []

        node.power_cut()
        assert not (folder / "t/secrets/env").exists()
        cluster.servers[0].power_cut()
        (tmp_path / "node-key").write_bytes(os.urandom(32))
        node.start()
        until("its second start", lambda: read(log) == "S3CRET\n" * 2)
        assert read(folder / "t/secrets/env") == "WORD=s3cret"
        assert holders(node.data_dir, b"s3cret") == holders(node.data_dir, b"bosun") == []


def test_what_an_earlier_release_left_moves_off_the_disk(tmp_path):
    (secrets := Path(tmp_path, "t/secrets")).mkdir(0o700, parents=True)
    (secrets / "key").write_text("word")
    os.chown(secrets / "key", 1234, 1234)
    task = SimpleNamespace(task=Task("t", "raw_exec"), alloc_folder=str(tmp_path))
    try:
        asyncio.run(SecretsFolders({}, lambda: False).fetch(task))
        assert os.path.ismount(secrets) and secrets.stat().st_mode & 0o777 == 0o700
        assert (read(secrets / "key"), (secrets / "key").stat().st_uid) == ("word", 1234)
    finally:
        unmount_secrets(tmp_path)
    assert not list(secrets.iterdir())
