"""`make bench` runs, and tidies up. Its figures are not judged here."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.programs import missing, require

CLOSE_A_HOST_WHOSE_NAMESPACE_LINGERS = """
import os, pathlib, socket, sys
from bench import lab

lab.seal()
host = lab.Host(pathlib.Path(sys.argv[1]))
os.open(f"/proc/{host._anchor.pid}/ns/net", os.O_RDONLY)
host.close()
print(*(name for _, name in socket.if_nameindex()))
"""


@pytest.fixture
def bench(tmp_path):
    require("ip")
    as_root = ["--map-root-user"] if os.geteuid() else []
    trial = [require("unshare"), *as_root, "--net", "--pid", "--fork", "--mount-proc", "true"]
    if subprocess.run(trial).returncode:
        missing("the benchmarks need root or user namespaces")
    started = []

    def start(*args, program=("-m", "bench")):
        process = subprocess.Popen(
            [sys.executable, *program, *args],
            cwd=Path(__file__).parents[1],
            env={**os.environ, "TMPDIR": str(tmp_path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_a_benchmark_prints_its_figure_and_a_broken_nomad_is_named(bench, tmp_path):
    run = bench("durable_write", "--nomad", require("false"))
    output = run.communicate(timeout=120)[0]
    assert re.search(r"^ +[\d.]+  ms for a job's registration", output, re.MULTILINE), output
    assert re.search(r"Error: durable_write failed: server\d exited with status 1", output), output
    (kept,) = tmp_path.iterdir()
    assert f"logs are in {kept}" in output


def test_ctrl_c_leaves_no_folder(bench, tmp_path):
    run = bench("durable_write")
    while run.poll() is None and not list(tmp_path.glob("*/server2/log")):
        time.sleep(0.02)
    os.killpg(run.pid, signal.SIGINT)
    assert "Aborted!" in run.communicate(timeout=60)[0]
    assert not list(tmp_path.iterdir())


def test_a_closed_host_cannot_add_traffic_to_the_next_benchmark(bench, tmp_path):
    run = bench(tmp_path / "host", program=("-c", CLOSE_A_HOST_WHOSE_NAMESPACE_LINGERS))
    links = run.communicate(timeout=60)[0].split()
    assert "br0" in links
    assert "veth1" not in links
