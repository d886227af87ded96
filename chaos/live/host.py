"""One program on a machine of its own, as far as processes go: the owner's side of its init."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from chaos.live.init import descendants
from chaos.live.waiting import LiveError, until


class LiveHost:
    def __init__(self, log_path: Path, command: Sequence[str], environ: Mapping[str, str] | None = None):
        self.log_path = log_path
        self._lock = threading.Lock()
        # Its own session keeps a terminal's Ctrl-C away from it, so that it is there to clean up.
        self._init = subprocess.Popen(
            [sys.executable, "-P", "-m", "chaos.live.init", str(log_path), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env={**os.environ, **(environ or {})},
            start_new_session=True,
        )

    @property
    def pid(self) -> int | None:
        """The program's pid while it lives."""
        pid, exit_code = self._ask("status")
        return pid if pid and exit_code is None else None

    @property
    def running(self) -> bool:
        return self.pid is not None

    @property
    def exit_code(self) -> int | None:
        """Negative for a signal; None until the program has ended."""
        return self._ask("status")[1]

    def processes(self) -> list[int]:
        """All that runs on this machine, parents first."""
        return descendants(self._init.pid)

    def log(self) -> str:
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def start(self) -> None:
        """Start the program, unless it is running."""
        if not self.running:
            self._ask("start")

    def send_signal(self, number: int) -> None:
        self._ask(f"signal {int(number)}")

    def kill(self, number: int = signal.SIGKILL) -> None:
        """End the program alone, and wait until it has gone. What it started lives on."""
        self.send_signal(number)
        self.resume()
        until(f"the end of the program that writes {self.log_path}", lambda: not self.running, every_s=0.005)

    def restart(self, number: int = signal.SIGKILL) -> None:
        self.kill(number)
        self.start()

    def pause(self) -> None:
        self.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.send_signal(signal.SIGCONT)

    def power_cut(self) -> None:
        """End every process at once, giving none the chance to react."""
        self._ask("power-cut")

    def close(self) -> None:
        assert self._init.stdin and self._init.stdout
        with self._lock:
            with contextlib.suppress(OSError, ValueError):
                self._init.stdin.write(b"dismiss\n")
            self._init.stdin.close()
            self._init.wait()
            self._init.stdout.close()

    def _ask(self, request: str) -> tuple[int, int | None]:
        assert self._init.stdin and self._init.stdout
        answer = []
        with self._lock, contextlib.suppress(OSError, ValueError):
            self._init.stdin.write(f"{request}\n".encode())
            answer = self._init.stdout.readline().split()
        if not answer:
            raise LiveError(f"the init of {self.log_path.parent.name} has gone")
        return int(answer[0]), int(answer[1]) if answer[1:] else None
