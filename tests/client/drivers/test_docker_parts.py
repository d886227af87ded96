"""The parts of the Docker driver that need no engine."""

import asyncio
import base64
import contextlib
import os
from types import SimpleNamespace

import orjson
import pytest

from chaos.sim.loop import SimLoop
from client.drivers.docker import health, images
from client.drivers.docker.driver import stop_signal
from client.drivers.docker.engine import Engine, EngineError
from client.drivers.docker.mounts import Mounts
from client.drivers.docker.settings import DEFAULT_ENDPOINT, Settings, Volumes, read_settings
from client.drivers.docker.spec import privileges
from client.errors import NodeError
from client.host.folders import LocalFolders
from client.interfaces.host import TaskError
from fsm.records.job import Task


@pytest.mark.parametrize(
    ("image", "full", "registry"),
    [
        ("redis", "redis:latest", "docker.io"),
        ("team/app:1", "team/app:1", "docker.io"),
        ("index.docker.io/team/app:1", "index.docker.io/team/app:1", "docker.io"),
        ("localhost:5000/app", "localhost:5000/app:latest", "localhost:5000"),
        ("https://hub.example/app@sha256:ab", "hub.example/app@sha256:ab", "hub.example"),
    ],
)
def test_image_names(image, full, registry):
    assert (images.full_name(image), images.registry_of(full)) == (full, registry)


@pytest.mark.parametrize("image", ["", "a/../../containers/x", "a b", "a?all=1"])
def test_what_is_not_an_image_name_never_reaches_the_engine(image):
    with pytest.raises(TaskError, match="not the name of an image"):
        images.full_name(image)


def test_a_stored_login_goes_only_to_its_own_registry(tmp_path):
    entry = {"auth": base64.b64encode(b"user:pass:word").decode()}
    (logins := tmp_path / "config.json").write_bytes(
        orjson.dumps({"auths": {"https://index.docker.io/v1/": entry}})
    )
    assert images.login_for({}, "redis:7", str(logins))["password"] == "pass:word"
    assert images.login_for({}, "hub.example/redis:7", str(logins)) == {}
    logins.write_text("damaged")
    assert images.login_for({"auth_soft_fail": True}, "redis:7", str(logins)) == {}
    with pytest.raises(TaskError, match="cannot read the registry logins"):
        images.login_for({}, "redis:7", str(logins))


@pytest.mark.parametrize(
    ("why", "is_refusal"),
    [
        ("unauthorized: authentication required", True),
        ('Head "https://r.example/v2/a/manifests/1": no basic auth credentials', True),
        ('Head "https://r.example/v2/authentication/denied/manifests/unauthorized": EOF', False),
        ("failed to resolve r.example/denied:1: net/http: TLS handshake timeout", False),
        ('Get "https://r.example/v2/": dial tcp 192.0.2.1:443: connect: permission denied', False),
        ('error parsing HTTP 404 response body: invalid character: "page not found"', False),
    ],
)
def test_only_the_registrys_own_refusal_keeps_a_forced_pull_from_the_copy(why, is_refusal):
    class WithACopy:
        async def inspect(self, kind, name):
            return {}

        def stream(self, *args, **options):
            raise EngineError(why, 500)

    said = []
    providing = images.provide(WithACopy(), {"image": "a:1", "force_pull": True}, "", True, said.append)
    if is_refusal:
        with pytest.raises(TaskError, match="Failed to pull"):
            asyncio.run(providing)
    else:
        asyncio.run(providing)
    assert ("Using the node's copy" in said[-1]) != is_refusal


def pull_in_virtual_time(*lines):
    """Each line comes after so many seconds, and says how much of a 1 GB layer has come."""

    class Slow:
        async def inspect(self, kind, name):
            return None

        @contextlib.asynccontextmanager
        async def stream(self, *args, **options):
            yield self.news()

        async def news(self):
            for delay_s, done in lines:
                await asyncio.sleep(delay_s)
                detail = {"current": done, "total": 10**9}
                yield orjson.dumps({"id": "l", "status": "Downloading", "progressDetail": detail})

    SimLoop().run(images.provide(Slow(), {"image": "a:1", "image_pull_timeout": "1m"}, "", False, print))


def test_a_pull_that_advances_at_the_slowest_rate_is_never_timed_out():
    pull_in_virtual_time((1, 1), *((440, step << 19) for step in range(1, 50)))


def test_a_pull_that_only_repeats_itself_is_timed_out():
    with pytest.raises(TaskError, match="no progress") as failure:
        pull_in_virtual_time(*[(10, 1)] * 1000)
    assert failure.value.recoverable


@pytest.mark.parametrize(
    ("source", "containers", "volumes", "is_safe"),
    [
        ("../alloc/data", 2, False, False),
        ("../alloc/data/inner", 2, False, False),
        ("../alloc/data", 1, False, True),
        ("../alloc/data", 2, True, True),
        ("../alloc", 2, False, True),
        ("../alloc/logs", 2, False, True),
        ("local/inner", 2, False, True),
    ],
)
def test_what_another_container_could_swap_is_not_mounted(tmp_path, source, containers, volumes, is_safe):
    tasks, folders = [Task(f"t{number}", "docker") for number in range(containers)], LocalFolders(tmp_path)
    asyncio.run(folders.create("a", tasks))
    handle = SimpleNamespace(
        alloc_folder=folders.path("a"), task=tasks[0], group=SimpleNamespace(tasks=tasks)
    )
    mounts, config = Mounts(handle, Settings(volumes=Volumes(volumes))), {"volumes": [f"{source}:/x:ro"]}
    if is_safe:
        assert mounts.host_config(config)["Binds"] == [f"{(tmp_path / 'a/t0' / source).resolve()}:/x:ro"]
    else:
        with pytest.raises(TaskError, match="could swap it for a link"):
            mounts.host_config(config)


def test_no_other_user_of_the_node_can_enter_a_containers_folder(tmp_path):
    asyncio.run(LocalFolders(tmp_path).create("a", [Task("t", "docker")]))
    assert (tmp_path / "a/t").stat().st_mode & 0o077 == 0


def test_a_new_folder_that_is_swapped_for_a_link_opens_up_nothing_else(tmp_path, monkeypatch):
    (outside := tmp_path / "outside").mkdir(0o700)
    mkdir = os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda p: os.symlink(outside, p) if p.endswith("/data") else mkdir(p))
    with pytest.raises(NotADirectoryError):
        asyncio.run(LocalFolders(tmp_path / "allocs").create("a", []))
    assert outside.stat().st_mode & 0o777 == 0o700


def test_capabilities_never_exceed_what_the_node_allows():
    narrow = Settings(allow_caps=("chown", "CAP_NET_ADMIN"))
    assert privileges({}, narrow)["CapAdd"] == ["CHOWN"]
    assert privileges({"cap_drop": ["all"], "cap_add": ["net_admin"]}, narrow)["CapAdd"] == ["NET_ADMIN"]
    with pytest.raises(TaskError, match="allow_caps"):
        privileges({"cap_add": ["all"]}, narrow)
    assert privileges({"cap_add": ["all"]}, Settings(allow_caps=("all",)))["CapAdd"] == ["ALL"]


def test_the_endpoint_comes_from_the_config_and_then_from_the_environment():
    environ = {"DOCKER_HOST": "unix:///b"}
    assert read_settings({"endpoint": "unix:///a"}, environ).endpoint == "unix:///a"
    assert read_settings({}, environ).endpoint == "unix:///b"
    assert read_settings({}, {}).endpoint == DEFAULT_ENDPOINT
    with pytest.raises(NodeError, match="allow_privileged"):
        read_settings({"allow_privileged": "perhaps"}, {})


@pytest.mark.parametrize(
    "reply", [b"nonsense", b"HTTP/1.0 200 OK\r\n\r\n<html>", b"HTTP/1.0 200 OK\r\n\r\n[]"]
)
def test_something_else_at_the_socket_is_an_unhealthy_driver(tmp_path, monkeypatch, reply):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(reply)
        writer.close()

    async def examine():
        async with await asyncio.start_unix_server(answer, "socket"):
            return await health.examine(Engine("socket"), Settings("unix://socket"))

    monkeypatch.chdir(tmp_path)
    info = asyncio.run(examine())
    assert not info.healthy and "Docker engine" in info.description


@pytest.mark.parametrize(
    ("text", "number"),
    [(None, 0), ("SIGQUIT", 3), ("usr1", 10), ("15", 15), ("SIGRTMIN+3", 37), ("SIGNOPE", 0)],
)
def test_stop_signals(text, number):
    assert stop_signal({"Config": {"StopSignal": text}}) == number
