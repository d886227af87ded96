"""The `podman` driver, on a real Podman with a folder and a network of its own."""

import contextlib
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

from chaos.live.cluster import LiveCluster
from chaos.live.host import LiveHost
from chaos.live.waiting import until
from client.drivers.docker.podman import as_docker, podman_settings
from client.drivers.docker.settings import Settings
from client.drivers.docker.spec import sandboxing
from client.interfaces.host import TaskError
from tests.support.docker import private_network
from tests.support.programs import require
from tests.support.workloads import Job

# Podman's default limits are above what root in a container may set.
_CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
"""


@contextlib.contextmanager
def running_podman():
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(private_network())
        folder = Path(tempfile.mkdtemp(prefix="moorage-podman-"))
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        (folder / "containers.conf").write_text(_CONTAINERS_CONF)
        command = [
            require("env"),
            f"CONTAINERS_CONF={folder}/containers.conf",
            require("podman"),
            "--storage-driver=vfs",
        ]
        command += [f"--{name}={folder}/{name}" for name in ("root", "runroot", "tmpdir")]

        def podman(*args):
            return subprocess.run([*command, *args], capture_output=True, text=True, check=True).stdout

        with tarfile.open(folder / "image.tar", "w", dereference=True) as image:
            for name in ("sh", "sleep"):
                image.add(require("busybox"), f"bin/{name}")
        podman("import", folder / "image.tar", "docker.io/library/shell:1")
        service = LiveHost(folder / "log", [*command, "system", "service", "-t0", f"unix://{folder}/sock"])
        cleanup.callback(service.close)
        cleanup.callback(podman, "rm", "-aft0")
        service.start()
        until("its socket", (folder / "sock").exists)
        yield podman, f"unix://{folder}/sock"


def test_a_container_runs_logs_stops_and_is_removed():
    with running_podman() as (podman, socket):
        plugin = f'plugin "nomad-driver-podman" {{\n config {{ socket_path = "{socket}" }}\n}}'
        with LiveCluster(config=plugin) as cluster:
            config = """
                image = "docker://shell:1"
                entrypoint = "/bin/sh"
                args = ["-c", "trap 'echo bye; exit' TERM; echo $PWD; while :; do sleep 0.05; done"]
                working_dir = "/local"
                network_mode = "host"
                tmpfs = ["/scratch"]"""
            job = Job(cluster, "web", "podman", config).wait("running")
            until("its output", job.output)
            assert job.stop().output() == "/local\nbye\n"
            until("its removal", lambda: not podman("ps", "-aq"))


def test_its_keys_become_dockers():
    config = as_docker({"image": "a", "devices": ["/dev/a:/dev/b"], "shm_size": "2m"})
    assert config["devices"] == [{"host_path": "/dev/a", "container_path": "/dev/b"}]
    assert config["shm_size"] == 2 << 20


def test_host_paths_need_the_plugin_block():
    assert not podman_settings({}).volumes.enabled
    assert podman_settings({"nomad-driver-podman": {}}).volumes.enabled


@pytest.mark.parametrize(
    ("config", "allowing"),
    [
        ({"runtime": "runsc"}, {"allow_runtimes": ("runsc",)}),
        ({"ipc_mode": "host"}, {"allow_privileged": True}),
    ],
)
def test_a_runtime_and_the_hosts_ipc_need_the_nodes_consent(config, allowing):
    with pytest.raises(TaskError, match=next(iter(allowing))):
        sandboxing(config, Settings())
    assert {*config.values()} < {*sandboxing(config, Settings(**allowing)).values()}
