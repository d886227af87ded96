import contextlib
import os

import pytest

from chaos.live.ports import Ports
from moorage.main import run
from tests.moorage.helpers import Ran, job_text


@pytest.fixture
def dead_address(monkeypatch):
    """A port of our own that refuses, in place of whatever agent the environment or the default names."""
    for name in [name for name in os.environ if name.startswith(("NOMAD_", "MOORAGE_"))]:
        monkeypatch.delenv(name)
    with contextlib.closing(Ports()) as ports:
        address = f"http://127.0.0.1:{ports.reserve()}"
        monkeypatch.setenv("MOORAGE_ADDR", address)
        yield address


@pytest.fixture
def command(capfd, dead_address, monkeypatch):
    """Runs a command line in this process."""
    monkeypatch.setenv("MOORAGE_TRACEBACK", "1")

    def run_command(*args):
        capfd.readouterr()
        code = run([str(arg) for arg in args])
        return Ran(code, *capfd.readouterr())

    return run_command


@pytest.fixture
def job_file(tmp_path):
    def write(name="web", **settings):
        path = tmp_path / f"{name}.nomad.hcl"
        path.write_text(job_text(name, **settings))
        return path

    return write
