"""Finding the Toxiproxy server, or building it once."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from chaos.live.waiting import LiveError

VERSION = "v2.11.0"
_MODULE = f"github.com/Shopify/toxiproxy/v2/cmd/server@{VERSION}"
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
    announce(f"Building Toxiproxy {VERSION} into {target.parent}, this once")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Built aside and renamed, so that two builds at once do not spoil each other.
        with tempfile.TemporaryDirectory(dir=target.parent) as aside:
            environ = {**os.environ, "GOBIN": aside}
            subprocess.run([go, "install", _MODULE], env=environ, capture_output=True, text=True, check=True)
            Path(aside, "server").replace(target)
    except subprocess.CalledProcessError as error:
        cause = error.stderr.strip().rpartition("\n")[2]
        raise NoToxiproxyError(f"Toxiproxy could not be built ({cause}). {_HOW_TO_GET_IT}.") from None
    except OSError as error:
        raise NoToxiproxyError(f"Toxiproxy could not be built ({error}). {_HOW_TO_GET_IT}.") from None
    return str(target)
