"""Finding the Nomad binary, and checking that it can be sealed in."""

import os
import re
import shutil
import subprocess

from chaos.live.apart import in_a_seal, sealed_environ
from chaos.live.waiting import LiveError

_TIMEOUT_S = 30
# Jobs are sent with a `disconnect` block, which an earlier API would pass over in silence.
_OLDEST = (1, 8)


def find_nomad(name: str) -> str:
    """`name` is a path, or is looked for on PATH. Even its version is asked for inside the seal."""
    if not (path := shutil.which(name)):
        where = "is not a program" if os.sep in name else "is not on PATH; give its path"
        raise LiveError(f"-against: {name} {where}")
    if (trial := _run("true")).returncode:
        raise LiveError(f"a run cannot be sealed here, as it needs user namespaces: {trial.stderr.strip()}")
    if not (version := re.match(r"Nomad v(\d+)\.(\d+)", _run(path, "version").stdout)):
        raise LiveError(f"-against: {path} is not Nomad, to judge by what its `version` prints")
    if (int(version[1]), int(version[2])) < _OLDEST:
        raise LiveError(
            f"-against: {path} is {version[0]}, which has no `disconnect` block, so the comparison would "
            f"be unfair to it. Use {_OLDEST[0]}.{_OLDEST[1]} or later"
        )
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
