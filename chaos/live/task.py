"""The program that the workload's tasks run. It acts as `chaos.schedules.jobs.Conduct` says.

    task.py FOLDER [RUN_S]
    task.py FOLDER wrap KILL_SIGNAL COMMAND...

It notes its own start, signal and exit in FOLDER, so that the history owes nothing to any agent's word.
In the second form it takes those notes for a user's own program.
"""

import os
import signal
import sys
import time

NOTES_FILE, CALM_FILE, WRAP = "notes", "calm", "wrap"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PR_SET_PDEATHSIG = 1
# In /proc/PID/stat, counted from the field after the name.
_START_TICKS_FIELD = 19


def _note(folder: str, *words: object, ago_s: float = 0.0) -> None:
    line = "\0".join(map(str, (os.getpid(), time.monotonic() - ago_s, *words)))
    with open(f"{folder}/{NOTES_FILE}", "ab", buffering=0) as notes:
        notes.write(os.fsencode(line.replace("\n", " ") + "\n"))


def _age_s() -> float:
    """By the kernel, rounded down. On a busy machine an interpreter may take seconds to load."""
    with open("/proc/self/stat", "rb") as stat:
        ticks = int(stat.read().rpartition(b") ")[2].split()[_START_TICKS_FIELD])
    return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - (ticks + 1) / os.sysconf("SC_CLK_TCK"))


def _note_start(folder: str) -> None:
    """Also sign the allocation's data folder, and note who had signed it before."""
    with open(f"{os.environ['NOMAD_ALLOC_DIR']}/data/chaos-writers", "a+") as disk:
        disk.seek(0)
        writers = disk.read().split()
        if is_first := os.environ["NOMAD_ALLOC_ID"] not in writers:
            disk.write(os.environ["NOMAD_ALLOC_ID"] + "\n")
    _note(folder, "started", *(f"{name}={value}" for name, value in os.environ.items()), ago_s=_age_s())
    if is_first:
        _note(folder, "found", *writers)


def act(folder: str, run_s: float) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    fail_s, linger_s = (float(os.environ.get(f"CHAOS_{name}_S", 0)) for name in ("FAIL", "LINGER"))
    fails = bool(fail_s) and not os.path.exists(f"{folder}/{CALM_FILE}")
    life_s = fail_s if fails else run_s
    _note_start(folder)
    if signal.sigtimedwait(_STOP_SIGNALS, life_s) if life_s else signal.sigwait(_STOP_SIGNALS):
        _note(folder, "signalled")
        time.sleep(linger_s)
        # Half of all programs exit with 0 when asked to stop, which must not pass for finished work.
        code = 0 if os.getpid() % 2 else 128 + signal.SIGTERM
        _note(folder, "stopped", code)
    else:
        code = int(fails)
        _note(folder, "exited", code)
    return code


def wrap(folder: str, kill_signal: str, command: list[str]) -> int:
    """Every signal is passed on, and the program dies with this process."""
    import ctypes
    import shutil
    import subprocess

    def in_the_child() -> None:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    # Where `raw_exec` looks for a command.
    places = (os.path.join(place, command[0]) for place in (os.environ["NOMAD_TASK_DIR"], os.getcwd()))
    path = next(filter(shutil.which, places), command[0])
    child, ending = subprocess.Popen([path, *command[1:]], preexec_fn=in_the_child), "exited"
    _note_start(folder)
    while (code := child.poll()) is None:
        if (number := signal.sigwait(signal.valid_signals())) in (
            *_STOP_SIGNALS,
            signal.Signals[kill_signal],
        ):
            _note(folder, "signalled")
            ending = "stopped"
        if number != signal.SIGCHLD:
            child.send_signal(number)
    code = code if code >= 0 else 128 - code
    _note(folder, ending, code)
    return code


if __name__ == "__main__":
    notes_folder, *rest = sys.argv[1:]
    if rest[:1] == [WRAP]:
        sys.exit(wrap(notes_folder, rest[1].upper(), rest[2:]))
    sys.exit(act(notes_folder, float(rest[0] if rest else os.environ.get("CHAOS_RUN_S", 0))))
