"""A real Docker engine of the test's own: a private socket, folder and network, and no way out."""

import asyncio
import contextlib
import ctypes
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import bcrypt
import orjson

from chaos.live.host import LiveHost
from chaos.live.waiting import until
from client.drivers.docker import engine as api
from tests.support.programs import missing, require

IMAGE = "busybox:1.36"
REGISTRY = "127.0.0.1:5000"
_CLONE_NEWNET = 0x40000000
_NO_PROXY = {"NO_PROXY": "*", "no_proxy": "*"}


@contextlib.contextmanager
def private_network():
    """This thread, and all that it starts meanwhile, have only a loopback of their own."""
    ip, libc = require("ip"), ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as before:
        if libc.unshare(_CLONE_NEWNET):
            missing(f"a network namespace needs root: {os.strerror(ctypes.get_errno())}")
        try:
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(before.fileno(), _CLONE_NEWNET) == 0


class Engine:
    def __init__(self, folder, cleanup):
        self.folder, self._cleanup = folder, cleanup
        self.environ = {"DOCKER_HOST": f"unix://{folder}/docker.sock"}
        self._api = api.Engine(f"{folder}/docker.sock")
        (folder / "run").mkdir()
        settings = {"iptables": False, "ip-masq": False, "data-root": f"{folder}/data", "shutdown-timeout": 1}
        (folder / "daemon.json").write_bytes(orjson.dumps(settings))
        # A /run of its own keeps it away from the machine's containerd, and from other tests' engines.
        script = 'mount --bind "$0/run" /run && rm -f /run/docker.pid && exec "$@"'
        command = [require("unshare"), "--mount", "sh", "-c", script, str(folder), require("dockerd")]
        command += ["-H", self.environ["DOCKER_HOST"], "--config-file", f"{folder}/daemon.json"]
        self.machine = LiveHost(folder / "dockerd.log", command, _NO_PROXY)
        cleanup.callback(self.machine.close)
        cleanup.callback(self._remove_containers)

    def start(self):
        self.machine.start()

        def answers():
            assert self.machine.running, self.machine.log()
            with contextlib.suppress(api.EngineError):
                return self._get("/info")["ID"]

        until("the engine to answer", answers)

    def docker(self, *args, check=True):
        command = [require("docker"), "--config", self.folder / "cli", *args]
        done = subprocess.run(
            command, env=os.environ | self.environ, capture_output=True, text=True, timeout=60
        )
        assert not (check and done.returncode), done.stderr
        return "" if done.returncode else done.stdout.strip()

    def containers(self, alloc_id):
        """Stopped ones too, by task."""
        filters = orjson.dumps({"label": [f"moorage.alloc_id={alloc_id}"]}).decode()
        rows = self._get("/containers/json", all="1", filters=filters)
        found = [asyncio.run(self._api.inspect("containers", row["Id"])) for row in rows]
        return {each["Config"]["Labels"]["moorage.task"]: each for each in found if each}

    def import_busybox(self, name):
        busybox = require("busybox")
        applets = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True).stdout
        with tarfile.open(self.folder / "image.tar", "w", dereference=True) as image:
            image.add(busybox, "bin/busybox")
            for applet in sorted(set(applets.split()) - {"busybox"}):
                link = tarfile.TarInfo(f"bin/{applet}")
                link.type, link.linkname = tarfile.SYMTYPE, "busybox"
                image.addfile(link)
        self.docker("import", self.folder / "image.tar", name)

    def start_registry(self, user, password):
        folder = self.folder / "registry"
        folder.mkdir()
        (folder / "users").write_bytes(
            user.encode() + b":" + bcrypt.hashpw(password.encode(), bcrypt.gensalt(4))
        )
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": f"{folder}/data"}},
            "http": {"addr": REGISTRY},
            "auth": {"htpasswd": {"realm": "test", "path": f"{folder}/users"}},
        }
        (folder / "config.yml").write_bytes(orjson.dumps(settings))
        registry = LiveHost(folder / "log", [require("docker-registry"), "serve", f"{folder}/config.yml"])
        self._cleanup.callback(registry.close)
        registry.start()
        until("the registry", lambda: self.docker("login", "-u", user, "-p", password, REGISTRY, check=False))
        return registry

    def _get(self, path, **query):
        """For what is polled: starting the `docker` command each time would starve the engine."""
        return asyncio.run(self._api.call("GET", path, timeout_s=60, **query))

    def _remove_containers(self):
        """While the engine lives, so that it removes their cgroups."""
        if self.machine.running and (ids := self.docker("ps", "-aq", check=False).split()):
            self.docker("rm", "-f", *ids, check=False)


@contextlib.contextmanager
def running_engine():
    """With IMAGE imported. Clusters that use it must be started inside the block, to share its network."""
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(private_network())
        folder = Path(tempfile.mkdtemp(prefix="moorage-docker-"))
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        engine = Engine(folder, cleanup)
        engine.start()
        engine.import_busybox(IMAGE)
        yield engine
