"""The `exec` and `java` drivers, on a real node."""

import asyncio
import os
import signal
import subprocess
from types import SimpleNamespace

import orjson
import pytest

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from client.drivers.exec.driver import Exec
from client.drivers.exec.root import ROOT, SYSTEM_FOLDERS, Root, holder_mounts
from client.drivers.exec.settings import Settings
from client.host.folders import LocalFolders
from client.interfaces.host import TaskError
from client.interfaces.supervisor import Isolation, Limits
from client.supervisor import isolation, linux
from fsm.records.job import Task
from tests.client import leader
from tests.client.supervisor.rig import KEY, rigged
from tests.support.programs import missing, require
from tests.support.workloads import Job


@pytest.fixture(scope="module", autouse=True)
def _can_isolate():
    require("bwrap")
    if os.geteuid():
        missing("isolation needs root")


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    folder = tmp_path_factory.mktemp("volume")
    folder.chmod(0o777)
    (folder / "hello").write_text("from the node\n")
    return folder


@pytest.fixture(scope="module")
def cluster(volume):
    with LiveCluster(client_config=f'host_volume "shared" {{ path = "{volume}" }}') as cluster:
        yield cluster


def shell(cluster, name, script, config="", **more):
    args = orjson.dumps(["-c", script]).decode()
    return Job(cluster, name, "exec", f'command = "sh"\nargs = {args}\n{config}', **more)


def mounted(destination, read_only="false"):
    return {
        "group": 'volume "v" {\n type = "host"\n source = "shared"\n}',
        "task": f'volume_mount {{\n volume = "v"\n destination = "{destination}"\n'
        f"read_only = {read_only}\n}}",
    }


def test_a_task_has_a_root_and_namespaces_of_its_own_and_no_privileges(cluster, volume):
    script = f"""
        id -un; echo $NOMAD_TASK_DIR $PWD; echo /proc/[0-9]*
        grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status | cut -f2
        test -e {volume} || echo hidden
        grep -c ' /usr ro,' /proc/self/mountinfo
        touch /own /local/a /secrets/a /tmp/a /alloc/data/a /dev/shm/a && echo writes > /dev/stdout
        readlink /proc/self/ns/ipc"""
    job = shell(cluster, "isolated", script, kind="batch").wait("complete")
    *seen, ipc = job.output().splitlines()
    bind_service = f"{1 << 10:016x}"
    assert seen == [
        *("nobody", "/local /", "/proc/1 /proc/2 /proc/3"),
        *(bind_service, bind_service, "1", "hidden", "1", "writes"),
    ], job.output("stderr")
    assert ipc != os.readlink("/proc/self/ns/ipc")


def test_volumes_and_templates_join_the_system_folders(cluster, volume):
    blocks = mounted("/etc/app/data")
    blocks["task"] += """
        template {
          destination = "bin/run"
          data = "#!/bin/sh\\ncd /etc/app/data; cat hello; id -un; echo {{ env `NOMAD_TASK_DIR` }} > made"
        }"""
    job = Job(cluster, "merged", "exec", 'command = "/bin/run"', kind="batch", **blocks).wait("complete")
    assert (job.output(), (volume / "made").read_text()) == ("from the node\nnobody\n", "/local\n")


def test_a_read_only_volume_cannot_be_written(cluster):
    job = shell(cluster, "reader", "touch /data/x", kind="batch", **mounted("/data", "true")).wait("failed")
    assert "Read-only" in job.output("stderr")


def test_memory_is_limited(cluster):
    job = shell(cluster, "greedy", "exec tail /dev/zero", task="resources { memory = 16 }").wait("failed")
    assert "OOM Killed" in job.events


@pytest.mark.parametrize(
    ("config", "task", "why"),
    [
        ('command = "id"', 'user = "0"', "user.denylist"),
        ('command = "id"\ncap_add = ["setuid"]', "", "allow_caps"),
        ('command = "id"\npid_mode = "host"', "", "allow_host_modes"),
        ('command = "absent"', "", '"absent" was not found'),
    ],
)
def test_a_start_that_cannot_work_says_why(cluster, config, task, why):
    assert why in Job(cluster, f"refused{len(why)}{why[1]}", "exec", config, task=task).wait("failed").events


def test_java_runs_a_class(cluster, volume):
    source = 'class Hi { public static void main(String[] a) { System.out.print(System.getProperty("p") + a[0]); } }'  # noqa: E501
    (volume / "Hi.java").write_text(source)
    subprocess.run([require("javac"), volume / "Hi.java"], check=True)
    config = 'class = "Hi"\nclass_path = "/code"\njvm_options = ["-Dp=in "]\nargs = ["${NOMAD_TASK_DIR}"]'
    job = Job(cluster, "java", "java", config, kind="batch", **mounted("/code")).wait("complete")
    assert job.output() == "in /local"
    node = cluster.api.get(f"/v1/node/{job.alloc['NodeID']}")
    assert node["Attributes"]["driver.java.version"][0].isdigit()


def test_a_task_outlives_its_agent_and_gets_its_kill_signal(cluster):
    job = shell(cluster, "lasting", "trap 'echo bye; exit' INT; echo up; while :; do sleep 0.05; done")
    until("its output", job.wait("running").output)
    cluster.nodes[0].kill()
    cluster.nodes[0].start()
    assert job.stop().output() == "up\nbye\n"


async def start_isolated(rig, script):
    folders = LocalFolders(rig.folder / "alloc")
    await folders.create("a", [Task("t", "exec")])
    mounts = Root(folders.path("a"), "t", str(rig.folder)).mounts(SYSTEM_FOLDERS, [])
    argv = (require("bwrap"), "--unshare-pid", *mounts, *holder_mounts(), *isolation.HOLDER)
    await rig.start(script, user="nobody", limits=Limits(100), isolation=Isolation(argv, ROOT))
    return rig.state_dir.entry(KEY).tree


@rigged
async def test_a_new_supervisor_enters_the_sandbox_and_fences_all_of_it(rig):
    tree = await start_isolated(rig, "trap '' INT; touch /tmp/mark; echo up; setsid sleep 600 & wait")
    await leader.until(lambda: rig.text("t.stdout.0"))
    members = tree.members()
    await rig.signal_supervisor()
    await rig.lease(60)
    session = await rig.supervisor.exec(KEY, ["sh", "-c", "echo $(id -un) /tmp/*"], True, {})
    assert (await session.read())[1].strip() == b"nobody /tmp/mark"
    session.close()
    await rig.lease(0.05)
    assert (await rig.exit()).fenced
    assert [each for each in members if linux.is_alive(each)] in ([], [tree.holder])
    # The kernel keeps a namespace's first process until the machine's init has reaped the task.
    await leader.until(lambda: not linux.is_alive(tree.holder))


@rigged
async def test_the_signal_that_ends_a_task_is_reported(rig):
    await start_isolated(rig, "exec sleep 600")
    await rig.supervisor.stop(KEY, 30)
    assert (await rig.exit()).signal == signal.SIGINT


@rigged
async def test_nothing_runs_when_the_sandbox_cannot_be_made(rig):
    broken = Isolation((require("bwrap"), "--bind", "/absent", "/x", *isolation.HOLDER), ROOT)
    with pytest.raises(TaskError, match=r"cannot isolate.*/absent"):
        await rig.start("touch ran", isolation=broken)
    assert not (rig.folder / "ran").exists()


@rigged
async def test_a_sandboxs_error_that_comes_in_pieces_is_told_whole(rig):
    halting = Isolation(("/bin/sh", "-c", "printf 'bwrap: '; sleep 0.2; echo no room; exit 1"), ROOT)
    with pytest.raises(TaskError, match="bwrap: no room"):
        await rig.start("true", isolation=halting)


@pytest.mark.parametrize(("is_current", "why"), [(True, "cgroups"), (False, "last release")])
def test_the_driver_says_why_it_cannot_isolate(is_current, why):
    driver = Exec(SimpleNamespace(is_current=is_current, cgroup_parent=""), Settings(), "/data", {})
    asyncio.run(driver.first_look())
    assert not driver.info.healthy
    assert why in driver.info.description


def test_tasks_that_use_one_port_label_each_get_their_own(cluster):
    body = """
        resources {
          network {
            port "http" {}
          }
        }
        env { URL = ":${NOMAD_PORT_http}" }"""
    script = "echo $NOMAD_PORT_http $URL ${NOMAD_HOST_PORT_http}"
    other = f'task "first" {{\n driver = "exec"\n config {{ command = "true" }}\n{body}\n}}'
    job = shell(cluster, "labels", script, kind="batch", group=other, task=body).wait("complete")
    ports = {port["Label"]: port["Value"] for port in job.alloc["AllocatedResources"]["Shared"]["Ports"]}
    assert ports["http"] != ports["t_http"]
    assert job.output() == "{0} :{0} {0}\n".format(ports["t_http"])


def test_cores_reserve_their_worth_of_the_node(cluster):
    job = shell(cluster, "cores", "echo $NOMAD_CPU_LIMIT", kind="batch", task="resources { cores = 1 }")
    cpu = cluster.api.get(f"/v1/node/{job.alloc['NodeID']}")["NodeResources"]["Cpu"]
    core_mhz = cpu["CpuShares"] // cpu["TotalCpuCores"]
    assert int(job.wait("complete").output()) == job.alloc["Resources"]["CPU"] == core_mhz
    assert job.alloc["AllocatedResources"]["Tasks"]["t"]["Cpu"]["CpuShares"] == core_mhz
