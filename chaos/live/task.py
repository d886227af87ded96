"""The program that the workload's tasks run: `python task.py FOLDER`, acting as `chaos.jobs.Conduct` says.

It notes its own start, signal and exit in FOLDER, so that the history owes nothing to any agent's word.
"""

import os
import signal
import sys
import time

NOTES_FILE, CALM_FILE = "notes", "calm"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def main(folder: str) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    notes = os.open(f"{folder}/{NOTES_FILE}", os.O_WRONLY | os.O_APPEND)

    def note(*words: object) -> None:
        line = "\0".join(map(str, (os.getpid(), time.monotonic(), *words)))
        os.write(notes, os.fsencode(line.replace("\n", " ") + "\n"))

    run_s, fail_s, linger_s = (float(os.environ.get(f"CHAOS_{n}_S", 0)) for n in ("RUN", "FAIL", "LINGER"))
    fails = bool(fail_s) and not os.path.exists(f"{folder}/{CALM_FILE}")
    life_s = fail_s if fails else run_s
    note("started", *(f"{name}={value}" for name, value in os.environ.items()))
    if signal.sigtimedwait(_STOP_SIGNALS, life_s) if life_s else signal.sigwait(_STOP_SIGNALS):
        note("signalled")
        time.sleep(linger_s)
        # Half of all programs exit with 0 when asked to stop, which must not pass for finished work.
        code = 0 if os.getpid() % 2 else 128 + signal.SIGTERM
        note("stopped", code)
    else:
        code = int(fails)
        note("exited", code)
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
