"""Ending cleanly on a signal."""

import signal

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def interrupt_once() -> None:
    """Any of them is now a Ctrl-C, and a second one cannot cut the clearing up short."""

    def interrupt(*_: object) -> None:
        for number in _ENDINGS:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in _ENDINGS:
        # nohup's wish is respected. A shell's is not: it ignores SIGINT for whatever it starts with &.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
