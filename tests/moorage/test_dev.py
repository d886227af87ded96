import re
import signal
import subprocess
import urllib.request
from pathlib import Path

import psutil

from chaos.live.fixtures import require_toxiproxy
from chaos.live.member import MOORAGE
from chaos.live.waiting import until
from rpc.api_client import ApiClient

EXAMPLE = Path(__file__).parents[2] / "examples" / "web.nomad.hcl"


def test_the_first_two_minutes(command, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-docker.sock")
    require_toxiproxy()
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


def _fetch(browser, url):
    try:
        with browser.open(url, timeout=30) as reply:
            return reply.read().decode()
    except OSError:
        return None
