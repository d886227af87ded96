"""Finding the Nomad binary, and checking that it can be sealed in."""

import os
import shutil
import subprocess

from chaos.live.apart import in_a_seal, sealed_environ
from chaos.live.waiting import LiveError

_TIMEOUT_S = 30


def find_nomad(name: str) -> str:
    """`name` is a path, or is looked for on PATH. Even its version is asked for inside the seal."""
    if not (path := shutil.which(name)):
        where = "is not a program" if os.sep in name else "is not on PATH; give its path"
        raise LiveError(f"-against: {name} {where}")
    if (trial := _run("true")).returncode:
        raise LiveError(f"a run cannot be sealed here, as it needs user namespaces: {trial.stderr.strip()}")
    if not _run(path, "version").stdout.startswith("Nomad v"):
        raise LiveError(f"-against: {path} is not Nomad, to judge by what its `version` prints")
    return os.path.abspath(path)


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            in_a_seal(*command),
            env=sealed_environ(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise LiveError(f"`{' '.join(command)}` did not end within {_TIMEOUT_S} s") from None
