import os
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path
from unittest.mock import Mock

import psutil

from chaos.live.cluster import LiveCluster
from chaos.live.member import MOORAGE
from chaos.live.waiting import until
from rpc.api_client import ApiClient

EXAMPLE = Path(__file__).parents[2] / "examples" / "web.nomad.hcl"


def test_the_first_two_minutes(command, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-docker.sock")
    with subprocess.Popen([*MOORAGE, "dev", "-job", EXAMPLE], stdout=subprocess.PIPE, text=True) as dev:
        try:
            printed = ""
            while "Ctrl-C" not in printed:
                printed += (line := dev.stdout.readline())
                assert line, printed
            address = re.search(r"ready at (http://[\d.:]+)", printed)[1]
            node, page = re.search(r"running on (\w+): (http://\S+)", printed).groups()
            api, browser = ApiClient(address), urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def statuses():
                return sorted(alloc["ClientStatus"] for alloc in api.get("/v1/allocations"))

            first_answer = until("the page", lambda: _fetch(browser, page))
            assert "<html" in _fetch(browser, re.search(r"web UI is at (\S+)", printed)[1])
            assert "there are node1, node2" in command("dev", "cut", "-address", address, "node9").err
            assert command("dev", "cut", "-address", address, node).code == 0
            until("a replacement", lambda: statuses() == ["running", "unknown"])
            assert command("dev", "heal", "-address", address).code == 0
            until("one copy", lambda: statuses() == ["complete", "running"])
            assert _fetch(browser, page).partition(", up")[0] == first_answer.partition(", up")[0]
            everything = psutil.Process(dev.pid).children(recursive=True)
        finally:
            dev.send_signal(signal.SIGINT)
            dev.communicate()
    assert dev.returncode == 0
    assert [process for process in everything if process.is_running()] == []
    assert not Path(re.search(r"(\S+)/server1/agent.log", printed)[1]).exists()


def test_its_advice_works_in_a_shell_with_no_moorage_no_toxiproxy_and_another_cluster(tmp_path, dead_address):
    program = Path(sys.executable).with_name("moorage")
    environ = {**os.environ, "PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    environ["NOMAD_ADDR"] = environ.pop("MOORAGE_ADDR")
    command = [program, "dev", "-servers=1", "-nodes=1"]
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=environ, **piped) as dev:
        try:
            printed = ""
            while "Ctrl-C" not in printed:
                printed += (line := dev.stdout.readline())
                assert line, printed
            advice = printed[printed.index("another terminal:") : printed.index("  moorage job init")]
            script = advice.partition("\n")[2] + "moorage node status"
            listed = subprocess.run(["/bin/sh", "-c", script], env=environ, **piped)
        finally:
            dev.send_signal(signal.SIGINT)
            dev.communicate()
    assert "node1" in listed.stdout
    assert f"in place of {dead_address}" in advice
    assert "moorage dev cut node1" in printed and "Toxiproxy" not in printed


def test_it_waits_for_toxiproxy_only_if_asked(command, tmp_path, monkeypatch):
    (tmp_path / "go").write_text('#!/bin/sh\necho "no network" >&2; exit 1\n')
    (tmp_path / "go").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(LiveCluster, "launch", Mock(side_effect=KeyboardInterrupt))
    monkeypatch.setattr("moorage.commands.dev.interrupt_once", lambda: None)

    usual, insisting, without = (
        command("dev", *flags) for flags in ([], ["-toxiproxy"], ["-toxiproxy=false"])
    )
    assert "Toxiproxy" not in usual.out + usual.err and "Starting 3 servers" in usual.out
    assert "could not be built (no network)" in insisting.err and "Starting" not in insisting.out
    assert "Toxiproxy" not in without.out + without.err


def _fetch(browser, url):
    try:
        with browser.open(url, timeout=30) as reply:
            return reply.read().decode()
    except OSError:
        return None
