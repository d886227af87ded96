"""Ending cleanly on a signal."""

import asyncio
import signal

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def interrupt_once() -> None:
    """Any of them is now a Ctrl-C, and a second one cannot cut the clearing up short."""
    interrupted = False

    def interrupt() -> None:
        nonlocal interrupted
        if not interrupted:
            interrupted = True
            raise KeyboardInterrupt

    def handle(*_: object) -> None:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            interrupt()
        else:
            # Raised inside a task, it would come up again from that task's group, in mid clearing up.
            loop.call_soon_threadsafe(interrupt)

    for number in _ENDINGS:
        # nohup's wish is respected. A shell's is not: it ignores SIGINT for whatever it starts with &.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handle)
