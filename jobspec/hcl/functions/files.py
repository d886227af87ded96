"""Functions of paths and files."""

import base64
import itertools
import os
import posixpath
import re
from pathlib import Path

from jobspec.errors import quote
from jobspec.hcl.functions.registry import MAX_RESULT_CHARACTERS, MAX_RESULT_ELEMENTS, check_size, function
from jobspec.hcl.values import Set

_ALTERNATIVES = re.compile(r"\{([^{}]*)\}")


@function()
def basename(path: str) -> str:
    return posixpath.basename(path.rstrip("/")) or ("/" if path else ".")


@function()
def dirname(path: str) -> str:
    return posixpath.normpath(posixpath.dirname(path))


@function()
def abspath(path: str, *, base_dir: Path) -> str:
    return os.path.abspath(path)


@function()
def pathexpand(path: str, *, base_dir: Path) -> str:
    return os.path.expanduser(path)


def _read(path: str, base_dir: Path) -> bytes:
    try:
        with (base_dir / os.path.expanduser(path)).open("rb") as opened:
            data = opened.read(MAX_RESULT_CHARACTERS + 1)
    except OSError as error:
        raise ValueError(f"cannot read {quote(str(base_dir / path))}: {error.strerror}") from None
    check_size(len(data))
    return data


@function(steps=20)
def file(path: str, *, base_dir: Path) -> str:
    try:
        return _read(path, base_dir).decode()
    except UnicodeDecodeError:
        raise ValueError(f"{quote(path)} is not UTF-8; use filebase64") from None


@function(steps=20)
def filebase64(path: str, *, base_dir: Path) -> str:
    return base64.b64encode(_read(path, base_dir)).decode()


@function(steps=20)
def fileexists(path: str, *, base_dir: Path) -> bool:
    full = base_dir / os.path.expanduser(path)
    if os.path.exists(full) and not os.path.isfile(full):
        raise ValueError(f"{quote(path)} is not a regular file")
    return os.path.isfile(full)


@function(steps=500)
def fileset(path: str, pattern: str, *, base_dir: Path) -> Set:
    import glob

    root = base_dir / path
    pieces = _ALTERNATIVES.split(pattern)
    options = [piece.split(",") if position % 2 else [piece] for position, piece in enumerate(pieces)]
    patterns = ("".join(choice) for choice in itertools.islice(itertools.product(*options), 1000))
    found = (
        name
        for each in patterns
        for name in glob.iglob(each, root_dir=root, recursive=True, include_hidden=True)
    )
    names = list(itertools.islice(found, MAX_RESULT_ELEMENTS + 1))
    check_size(len(names), MAX_RESULT_ELEMENTS)
    return Set(posixpath.normpath(name) for name in names if os.path.isfile(root / name))
