"""The Docker driver, on a real engine."""

import asyncio
import contextlib
import io
import os
import signal
import tarfile
from functools import partial

import orjson
import psutil
import pytest

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from client.drivers.docker import images
from client.drivers.docker.engine import Engine
from client.drivers.docker.exec_session import ContainerExec
from client.drivers.docker.pulled import PulledImages
from client.drivers.docker.sharing import SharedImages, parts_of
from client.interfaces.sharing import Copy
from client.interfaces.supervisor import TaskKey
from client.supervisor import containers
from client.supervisor.containers import Tickets
from client.supervisor.state_dir import StateDir
from tests.support.docker import IMAGE, REGISTRY, running_engine
from tests.support.workloads import Job, fetch, read

RETRYING = 'restart {\n attempts = 100\n interval = "1h"\n delay = "300ms"\n}\n'
FENCED = 'disconnect {\n stop_on_client_after = "3s"\n}\n'


@pytest.fixture(scope="module")
def engine():
    with running_engine() as engine:
        yield engine


@pytest.fixture(scope="module")
def cluster(engine):
    (engine.folder / "volume").mkdir()
    (engine.folder / "volume/hello").write_text("from the node\n")
    volume = f'host_volume "shared" {{ path = "{engine.folder}/volume" }}'
    gc = 'plugin "docker" {\n config {\n gc { image_delay = "100ms" }\n}\n}'
    with LiveCluster(environ=engine.environ, config=gc, client_config=volume) as cluster:
        wait_driver(cluster, healthy=True)
        yield cluster


def wait_driver(cluster, healthy):
    def reached():
        return cluster.node_row(cluster.nodes[0])["Drivers"]["docker"]["Healthy"] == healthy

    until(f"the driver's health to be {healthy}", reached)


def shell(cluster, name, script, config="", image=IMAGE, **more):
    args = orjson.dumps(["-c", script]).decode()
    return Job(cluster, name, "docker", f'image = "{image}"\ncommand = "sh"\nargs = {args}\n{config}', **more)


def pid_of(engine, job):
    return engine.containers(job.id)["t"]["State"]["Pid"]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE or not process.is_running()
    except psutil.NoSuchProcess:
        return True


def test_a_container_gets_its_settings_folders_and_volumes(cluster, engine):
    script = """
        echo $GREETING $NOMAD_TASK_DIR $(id -u) $(hostname) $(pwd) $(ulimit -n)
        cat /local/given /renamed /data/hello
        touch /data/new /alloc/logs/new /new 2>&1 | grep -c Read-only
        touch /scratch/new; grep boat /etc/hosts
        echo kept > /alloc/data/result; echo oops >&2; exit 7"""
    job = shell(
        cluster,
        "settings",
        script,
        config="""
            hostname = "ship"
            work_dir = "/secrets"
            readonly_rootfs = true
            extra_hosts = ["boat:192.0.2.1"]
            ulimit { nofile = "512:1024" }
            volumes = ["local/given:/renamed:ro"]
            mount {
              type = "tmpfs"
              target = "/scratch"
            }""",
        group='volume "v" {\n type = "host"\n source = "shared"\n read_only = true\n}',
        task="""
            user = "1234"
            env { GREETING = "ahoy" }
            template {
              destination = "local/given"
              data = "in {{ env \\"NOMAD_TASK_DIR\\" }}\\n"
            }
            volume_mount {
              volume = "v"
              destination = "/data"
            }""",
        kind="batch",
    ).wait("failed")
    assert job.output().splitlines() == [
        "ahoy /local 1234 ship /secrets 512",
        *("in /local", "in /local", "from the node", "3", "192.0.2.1\tboat"),
    ]
    assert job.output("stderr") == "oops\n"
    assert read(job.folder / "alloc/data/result") == "kept\n"
    assert "Exit Code: 7" in job.events
    assert engine.containers(job.id) == {}


def test_a_running_container_can_be_reached_signalled_entered_and_measured(cluster, engine):
    job = shell(
        cluster,
        "serving",
        "trap 'echo hup' HUP; trap 'echo bye; exit' TERM; echo up > /local/index.html; httpd -p 80 -h /local;"
        "while true; do sleep 0.1; done",
        config='ports = ["http"]\nlabels { team = "deck" }\ncpu_hard_limit = true\ncap_drop = ["mknod"]',
        group='network {\n port "http" { to = 80 }\n}\nservice {\n name = "outer"\n port = "http"\n}',
        task='service {\n name = "inner"\n port = "http"\n address_mode = "driver"\n}\n'
        "resources {\n cpu = 400\n memory = 32\n memory_max = 64\n}",
    ).wait("running")
    for name, port in (
        ("outer", job.alloc["AllocatedResources"]["Shared"]["Ports"][0]["Value"]),
        ("inner", 80),
    ):
        entry = until(name, lambda name=name: cluster.api.get(f"/v1/service/{name}"))[0]
        assert entry["Port"] == port
        until("an answer", lambda entry=entry: fetch(entry) == "up\n")
    container = engine.containers(job.id)["t"]
    limits = container["HostConfig"]
    assert (limits["Memory"], limits["MemoryReservation"], limits["CpuShares"]) == (64 << 20, 32 << 20, 400)
    assert limits["CpuQuota"] > 0
    assert "CHOWN" in str(limits["CapAdd"]) and not {"MKNOD", "NET_RAW"} & set(limits["CapAdd"])
    assert container["Config"]["Labels"]["team"] == "deck"

    entered = cluster.cli(
        "alloc", "exec", "-t=false", job.id, "sh", "-c", "cat; echo e >&2; exit 3", stdin="in"
    )
    assert (entered.stdout, entered.stderr, entered.returncode) == ("in", "e\n", 3)
    usage = cluster.api.get(f"/v1/client/allocation/{job.id}/stats")
    assert usage["ResourceUsage"]["MemoryStats"]["RSS"] > 0
    cluster.api.put(f"/v1/client/allocation/{job.id}/signal", {"Signal": "SIGHUP"})
    until("the signal", lambda: job.output() == "hup\n")
    assert job.stop().output() == "hup\nbye\n"
    assert engine.containers(job.id) == {}


def test_running_out_of_memory_is_reported(cluster):
    # The container outlasts the kill, since Docker can miss one that ends it in the same instant.
    script = "tail /dev/zero || (sleep 2; exit 137)"
    job = shell(cluster, "greedy", script, task="resources { memory = 16 }", kind="batch")
    assert "OOM Killed" in job.wait("failed").events


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ("memory_hard_limit = 999999999999999999", "cannot be given this"),
        ("privileged = true", "needs allow_privileged"),
        ('cap_add = ["sys_admin"]', '"sys_admin" is not among'),
        ('volumes = ["/srv:/srv"]', 'host path "/srv" is not allowed'),
        ('volumes = ["${NOMAD_TASK_DIR}/a:/a"]', 'begin it with "local"'),
        ('volumes = ["../../other:/srv"]', "is not allowed"),
        ('volumes = ["../alloc/logs:/logs"]', "only be mounted read-only"),
        ('mount {\n source = "named"\n target = "/v"\n}', 'Docker volume "named" is not allowed'),
        ('devices = [{ host_path = "/dev/null" }]', 'device "/dev/null" is not allowed'),
        ('ulimit { nofile = "many" }', 'ulimit "nofile" must be'),
        ('entrypoint = ["/nothing"]', "no such file"),
    ],
)
def test_what_cannot_run_fails_by_name(cluster, engine, config, complaint):
    job = shell(cluster, f"refused-{os.urandom(4).hex()}", "true", config, kind="batch").wait("failed")
    assert complaint in job.events
    assert engine.containers(job.id) == {}


def test_a_link_that_a_container_left_is_not_mounted_at_its_restart(cluster):
    script = "mv /local/sub /local/old; ln -s / /local/sub; exit 1"
    job = shell(cluster, "linked", script, 'volumes = ["local/sub/etc:/x"]', policy=RETRYING)
    job.wait_event("is a link or a file, and is not followed")
    cluster.api.delete("/v1/job/linked")


def test_a_bridged_group_shares_one_network(cluster, engine):
    server = f"""
        network {{
          mode = "bridge"
          hostname = "pod"
          port "http" {{ to = 80 }}
        }}
        service {{
          name = "pod"
          port = "http"
        }}
        task "server" {{
          driver = "docker"
          config {{
            image = "{IMAGE}"
            args = ["httpd", "-f", "-p", "80", "-h", "/alloc/data"]
            init = true
          }}
        }}"""
    script = "hostname > /alloc/data/name; until wget -qO- 127.0.0.1/name; do sleep 0.1; done; sleep 999"
    job = shell(cluster, "bridged", script, "init = true", group=server, policy=RETRYING).wait("running")
    until("one to reach the other", lambda: job.output() == "pod\n")
    entry = until("the service", lambda: cluster.api.get("/v1/service/pod"))[0]
    assert fetch(entry, "/name") == "pod\n"
    engine.docker("kill", engine.containers(job.id)[containers.NETWORK]["Id"])
    until("a new network", lambda: job.output() == "pod\npod\n" and fetch(entry, "/name") == "pod\n")
    assert engine.containers(job.stop().id) == {}


def a_siblings_image_spares_the_layers(engine, name, logins, folder):
    api = Engine(f"{engine.folder}/docker.sock")
    shared = SharedImages(api, PulledImages(api, folder / "images", 0), folder)
    image_id = engine.docker("inspect", "-f", "{{.Id}}", name)
    # It also claims the name of another image.
    busybox_id = engine.docker("inspect", "-f", "{{.Id}}", IMAGE)
    engine.docker("tag", name, "claimed:1")
    engine.docker("save", "-o", folder / "saved", "claimed:1")
    engine.docker("rmi", name, "claimed:1")
    engine.docker("tag", IMAGE, "claimed:1")

    async def pieces():
        yield (folder / "saved").read_bytes()

    class OneSibling:
        async def obtain(self, wanted):
            with pytest.raises(ValueError, match="another image"):
                await wanted.take(Copy(f"sha256:{'0' * 64}"), pieces())
            await wanted.take(Copy(image_id), pieces())
            await wanted.fetch(lambda *news: from_registry.append(news[0]))
            self.offered = b"".join([piece async for piece in shared.read(wanted.key)])

    from_registry, share = [], partial(shared.pull, sibling := OneSibling())
    asyncio.run(images.provide(api, {"image": name}, logins, False, print, share=share))
    assert from_registry and not any(from_registry)
    assert engine.docker("inspect", "-f", "{{.Id}}", name, "claimed:1").split() == [image_id, busybox_id]
    assert len(parts_of(io.BytesIO(sibling.offered), image_id)) == 2


def test_a_pull_needs_the_password_and_the_copy_serves_offline(cluster, engine, tmp_path, monkeypatch):
    registry, image = engine.start_registry("bosun", "s3cret"), f"{REGISTRY}/private"
    engine.docker("tag", IMAGE, image)
    engine.docker("push", image)
    engine.docker("rmi", image)

    def run(name, password):
        auth = f'auth {{\n username = "bosun"\n password = "{password}"\n}}'
        return shell(cluster, name, "echo pulled", auth, image, kind="batch")

    assert "unauthorized" in run("wrong", "guess").wait("failed").events
    job = run("right", "s3cret").wait("complete")
    assert job.output() == "pulled\n" and "Downloading image" in job.events

    (tmp_path / "noise").write_bytes(os.urandom(1 << 20))
    with tarfile.open(tmp_path / "noise.tar", "w") as layer:
        layer.add(tmp_path / "noise", "noise")
    engine.docker("import", tmp_path / "noise.tar", noise := f"{REGISTRY}/noise:1")
    engine.docker("push", noise)
    engine.docker("rmi", noise)
    said, logins = [], str(engine.folder / "cli/config.json")
    asyncio.run(
        images.provide(
            Engine(f"{engine.folder}/docker.sock"),
            {"image": noise},
            logins,
            False,
            print,
            advanced=lambda *news: said.append(news),
        )
    )
    assert any(total >> 20 == 1 for _, total, _ in said)
    a_siblings_image_spares_the_layers(engine, noise, logins, tmp_path)

    registry.pause()
    hung = shell(cluster, "hung", "true", 'image_pull_timeout = "200ms"', f"{REGISTRY}/other", kind="batch")
    assert "made no progress for" in hung.wait("failed").events
    registry.kill()
    assert "Using the node's copy" in run("offline", "s3cret").wait("complete").events

    # Once no job needs it, the image goes. Those that the node did not pull stay.
    for name in ("right", "offline"):
        cluster.api.delete(f"/v1/job/{name}?purge=true")
    shell(cluster, "unrelated", "true", image=noise, kind="batch").wait("failed")
    until("the image to go", lambda: not engine.docker("images", "-q", image))
    assert engine.docker("images", "-q", IMAGE) and engine.docker("images", "-q", noise)


def test_a_new_agent_finds_containers_again_and_loses_no_line(cluster, engine):
    counting = "i=0; while true; do i=$((i+1)); echo $i; echo $i > /local/n; sleep 0.01; done"
    job = shell(cluster, "counting", counting, "init = true").wait("running")
    batch = shell(
        cluster, "meanwhile", "until [ -e /local/go ]; do sleep 0.05; done; echo done", kind="batch"
    )
    batch.wait("running")
    pid, batch_process, node = pid_of(engine, job), psutil.Process(pid_of(engine, batch)), cluster.nodes[0]
    until("some lines", job.output)

    node.pause()
    node.kill()
    (batch.folder / "t/local/go").touch()
    until("the batch task's end", lambda: has_ended(batch_process))
    copied = len(job.output().split())
    until("more lines", lambda: int(read(job.folder / "t/local/n") or 0) > copied + 10)
    node.start()

    assert batch.wait("complete").output() == "done\n"
    until("the copy to go on", lambda: len(job.output().split()) > copied + 20)
    assert pid_of(engine, job) == pid
    lines = job.stop().output().split()
    assert lines == [str(number + 1) for number in range(len(lines))]


def test_a_container_whose_agent_died_before_it_was_guarded_is_adopted(cluster, engine):
    node = cluster.nodes[0]
    supervisor = psutil.Process(StateDir(str(node.data_dir / "supervisor")).owner().pid)
    supervisor.suspend()
    job = shell(cluster, "unguarded", "echo once; sleep 999", "init = true")
    pid = until("its start", lambda: "t" in engine.containers(job.id) and pid_of(engine, job))
    node.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        supervisor.kill()
    node.start()
    assert pid_of(engine, job.wait("running")) == pid
    assert job.stop().output() == "once\n"


def test_tasks_and_commands_may_have_terminals(cluster, engine):
    script = "tty; echo e >&2; seq -s - 9000; sleep 999"
    job = shell(cluster, "terminal", script, "tty = true\ninit = true").wait("running")
    long_line = "-".join(map(str, range(1, 9001)))
    until("its output", lambda: job.output().split() == ["/dev/pts/0", "e", long_line])
    entered = cluster.cli("alloc", "exec", "-t=false", job.id, "nothing")
    assert entered.returncode and "not found" in entered.stdout + entered.stderr

    container_id = engine.containers(job.id)["t"]["Id"]

    async def in_a_terminal(script):
        session = ContainerExec(Engine(f"{engine.folder}/docker.sock"), container_id, True)
        await session.start(["sh", "-c", script])
        session.resize(33, 77)
        seen = b""
        while b"33 77" not in seen:
            seen += (await session.read())[1]
        session.close()
        return await session.wait()

    script = "trap '' HUP; while true; do stty size; sleep 0.05; done"
    assert asyncio.run(asyncio.wait_for(in_a_terminal(script), 60)) == 128 + signal.SIGKILL
    job.stop()


def test_a_fenced_container_dies_with_agent_and_engine_both_frozen(cluster, engine):
    script = "trap '' TERM; setsid sleep 999 & echo up; wait"
    job = shell(cluster, "fenced", script, group=FENCED, task='kill_timeout = "200ms"').wait("running")
    until("its child", job.output)
    process, node = psutil.Process(pid_of(engine, job)), cluster.nodes[0]
    processes = [process, *process.children()]
    node.pause()
    engine.machine.pause()
    try:
        until("the fence", lambda: all(map(has_ended, processes)))
    finally:
        engine.machine.resume()
        node.resume()
    job.wait_event("Lease Expired")
    cluster.api.delete("/v1/job/fenced")
    until("its removal", lambda: not engine.containers(job.id))
    cluster.wait_node(node, "ready")


def test_a_revoked_permit_ends_a_container_that_nobody_guards_and_bars_a_late_start(engine, tmp_path):
    tickets, ids = Tickets(str(tmp_path)), {}
    for task in ("early", "late", "guarded"):
        tickets.save(key := TaskKey("a1", task), "")
        mount = f"type=bind,source={tickets.permit(key)},target=/permit"
        ids[task] = engine.docker("create", "--mount", mount, IMAGE, "sleep", "999")
        tickets.save(key, "", ids[task])
    engine.docker("start", ids["early"], ids["guarded"])

    tickets.revoke("a1", [TaskKey("a1", "guarded")])

    assert engine.docker("wait", ids["early"]) == str(128 + signal.SIGKILL)
    assert not engine.docker("start", ids["late"], check=False)
    assert not containers.kill(ids["guarded"]), "a guarded one is left its kill_timeout"
    engine.docker("rm", "-f", *ids.values())


def test_a_container_whose_permit_the_disk_will_not_remove_is_found_by_its_mount(engine, tmp_path):
    tickets, ids = Tickets(str(tmp_path)), []
    for key in (TaskKey("a1", "early"), TaskKey("a1", "guarded"), TaskKey("a2", "early")):
        tickets.save(key, "")
        mount = f"type=bind,source={tickets.permit(key)},target={containers.PERMIT_TARGET}"
        ids.append(engine.docker("run", "-d", "--mount", mount, IMAGE, "sleep", "999"))

    containers.kill_permit_holders({"a1"}, [TaskKey("a1", "guarded")])

    assert engine.docker("wait", ids[0]) == str(128 + signal.SIGKILL)
    assert [containers.kill(id_) for id_ in ids] == [True, False, False]
    engine.docker("rm", "-f", *ids)


def test_tasks_outlive_a_dead_engine_stop_without_it_and_restart_with_it(cluster, engine):
    kept, stopped = (
        shell(cluster, name, "sleep 999", "init = true", policy=RETRYING) for name in ("kept", "gone")
    )
    first, second = (psutil.Process(pid_of(engine, job.wait("running"))) for job in (kept, stopped))
    engine.machine.kill()
    try:
        wait_driver(cluster, healthy=False)
        stopped.stop()
        assert has_ended(second) and not has_ended(first)
        first.kill()
        kept.wait_event("cannot reach the Docker engine")
    finally:
        engine.start()
    wait_driver(cluster, healthy=True)
    assert kept.wait("running").state["Restarts"] > 0
    until("the removal of what was left", lambda: not engine.containers(stopped.id))
    kept.stop()


def test_a_node_can_allow_more(engine, tmp_path):
    (tmp_path / "file").write_text("from the host\n")
    plugin = """
        plugin "docker" {
          config {
            allow_caps = ["sys_admin"]
            volumes { enabled = true }
            gc { container = true }
          }
        }"""
    config = f'cap_add = ["SYS_ADMIN"]\nvolumes = ["{tmp_path}:/host:ro"]'
    with LiveCluster(environ=engine.environ, config=plugin) as cluster:
        job = shell(cluster, "allowed", "cat /host/file; grep CapEff /proc/self/status", config, kind="batch")
        assert job.wait("complete").output() == f"from the host\nCapEff:\t{1 << 21:016x}\n"
        assert "gc.container has no effect" in cluster.nodes[0].log()


def test_a_chatty_container_loses_no_line(cluster):
    script = """awk 'BEGIN { for (i = 0; i < 30000; i++) printf "%2000d\\n", i }'"""
    logs = shell(cluster, "chatty", script, kind="batch").wait("complete").folder / "alloc/logs"
    words = [word for file in sorted(logs.glob("t.stdout.*")) for word in file.read_text().split()]
    assert words == [str(number) for number in range(30_000)]


def test_an_images_stop_signal_is_sent(cluster, engine):
    engine.docker("commit", engine.docker("create", "--stop-signal=SIGUSR1", IMAGE, "true"), "polite:1")
    script = "trap 'echo bye; exit' USR1; echo up; while true; do sleep 0.05; done"
    job = shell(cluster, "polite", script, image="polite:1").wait("running")
    until("its trap", job.output)
    assert job.stop().output() == "up\nbye\n"
