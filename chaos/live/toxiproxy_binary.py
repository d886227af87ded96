"""Finding the Toxiproxy server, or building it once."""

import fcntl
import itertools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from chaos.live.waiting import LiveError

VERSION = "v2.11.0"
_MODULE = f"github.com/Shopify/toxiproxy/v2/cmd/server@{VERSION}"
_PROGRESS_S = 10
_HOW_TO_GET_IT = (
    "Put toxiproxy-server on PATH (https://github.com/Shopify/toxiproxy/releases), "
    "or install Go, and moorage builds it"
)


class NoToxiproxyError(LiveError):
    pass


def _cached() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return cache / "moorage" / f"toxiproxy-server-{VERSION}"


def find() -> str | None:
    return shutil.which("toxiproxy-server") or shutil.which(_cached())


def find_or_build(announce: Callable[[str], None] = lambda _: None) -> str:
    if found := find():
        return found
    if not (go := shutil.which("go")):
        raise NoToxiproxyError(f"Toxiproxy is not installed. {_HOW_TO_GET_IT}.")
    target = _cached()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Parallel test workers all ask at once, and one build takes every core for a minute.
        with open(target.with_name("toxiproxy.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not find():
                announce(f"Building Toxiproxy {VERSION} into {target.parent}, this once")
                _build(go, target, announce)
    except subprocess.CalledProcessError as error:
        cause = error.stderr.strip().rpartition("\n")[2]
        raise NoToxiproxyError(f"Toxiproxy could not be built ({cause}). {_HOW_TO_GET_IT}.") from None
    except OSError as error:
        raise NoToxiproxyError(f"Toxiproxy could not be built ({error}). {_HOW_TO_GET_IT}.") from None
    return str(target)


def _build(go: str, target: Path, announce: Callable[[str], None]) -> None:
    """Aside and then renamed, so that nobody finds half a program."""
    with tempfile.TemporaryDirectory(dir=target.parent) as aside:
        environ = {**os.environ, "GOBIN": aside}
        with ThreadPoolExecutor(1) as pool:
            command = [go, "install", _MODULE]
            build = pool.submit(
                subprocess.run, command, env=environ, capture_output=True, text=True, check=True
            )
            for round_ in itertools.takewhile(
                lambda _: wait([build], _PROGRESS_S).not_done, itertools.count(1)
            ):
                announce(f"  still building, after {round_ * _PROGRESS_S} s; it takes about a minute")
            build.result()
        Path(aside, "server").replace(target)
