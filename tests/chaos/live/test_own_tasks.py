import subprocess
import sys

from chaos.live.own_tasks import environ_once_started
from chaos.live.waiting import until

# Stands in for the supervisor's fork: it is on record already, and runs its program only when told to.
GATED = "import os; input(); os.execve('/bin/sleep', ['sleep', '60'], {'RELEASE': '4'})"


def test_a_tasks_environment_is_not_read_before_its_program_runs():
    with subprocess.Popen([sys.executable, "-c", GATED, "client.supervisor"], stdin=subprocess.PIPE) as child:
        try:
            assert environ_once_started(child.pid) is None
            child.stdin.write(b"\n")
            child.stdin.flush()
            assert until("its program runs", lambda: environ_once_started(child.pid)) == {"RELEASE": "4"}
        finally:
            child.kill()
    assert environ_once_started(child.pid) == {}
