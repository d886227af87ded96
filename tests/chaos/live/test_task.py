"""The program that live tasks run."""

import os
import subprocess
import time

from chaos.live import task
from chaos.live.process_watch import task_command


def test_a_start_is_dated_by_the_kernel_however_late_it_is_noted(tmp_path):
    (tmp_path / "data").mkdir()
    environ = {**os.environ, "NOMAD_ALLOC_DIR": str(tmp_path), "NOMAD_ALLOC_ID": "a"}
    before_s = time.monotonic()
    subprocess.run(
        ["sh", "-c", 'sleep 0.5; exec "$@"', "-", *task_command(tmp_path), "0.01"], env=environ, check=True
    )
    notes = [line.split("\0") for line in (tmp_path / task.NOTES_FILE).read_text().splitlines()]
    times_s = {what: float(at_s) for _, at_s, what, *_ in notes}
    assert before_s <= times_s["started"] < times_s["exited"] - 0.4
