"""Cloning a repository, in a folder that no task can reach. A job's words never pass through a shell."""

import asyncio
import contextlib
import os
import re
import shlex
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path

from client.hooks.archives import ArchiveError
from client.hooks.downloads import SPARE_DISK_BYTES
from client.hooks.http_get import DownloadError
from jobspec.git_source import GitSource

_LOOK_EVERY_S = 2.0
# A clone is given up when it has not grown for this long, and never while it grows.
_STALLED_S = 300.0
_INHERITED = re.compile(r"PATH|HOME|SSL_CERT_(FILE|DIR)|GIT_SSL_CA(INFO|PATH)|(?i:(https?|all|no)_proxy)")
_LINK_TROUBLE = re.compile(
    r"(?i)could not resolve|(failed|unable|couldn't) (to )?connect|connection (refused|reset|closed)"
    r"|timed out|unreachable|no route|early EOF|unexpected disconnect|returned error: (5|429)"
)
_LOGIN = re.compile(r"(?<=://)[^/@\s]*@")


class Clones:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # What an agent that was killed left behind.
        shutil.rmtree(folder, ignore_errors=True)

    @contextlib.asynccontextmanager
    async def open(
        self, source: GitSource, headers: Mapping[str, str], grew: Callable[[int], None], *, insecure: bool
    ) -> AsyncIterator[Path]:
        """The checked-out tree, with its submodules. Raises DownloadError, ArchiveError or OSError."""
        if not shutil.which("git"):
            raise ArchiveError("git is not installed on this node")
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=self._folder)).absolute()
        try:
            # A password stays out of the process list, and out of the clone's config.
            url = _LOGIN.sub("", source.url, 1) if source.url.startswith("http") else source.url
            environment = _environment(source, url, headers, insecure, scratch)
            for arguments in _commands(source, url):
                await _run(arguments, environment, scratch, grew)
            yield scratch / "tree"
        finally:
            await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)


def _commands(source: GitSource, url: str) -> list[list[str]]:
    depth = [f"--depth={source.depth}"] if source.depth else []
    branch = [f"--branch={source.ref}"] if source.depth and source.ref else []
    commands = [["clone", "--quiet", *depth, *branch, "--", url, "tree"]]
    if source.ref and not branch:
        commands.append(["-C", "tree", "checkout", "--quiet", source.ref, "--"])
    return [*commands, ["-C", "tree", "submodule", "--quiet", "update", "--init", "--recursive", *depth]]


def _environment(
    source: GitSource, url: str, headers: Mapping[str, str], insecure: bool, scratch: Path
) -> dict[str, str]:
    ssh = ["ssh", "-o", "BatchMode=yes"]
    if source.ssh_key:
        (key := scratch / "key").touch(0o600)
        key.write_bytes(source.ssh_key.rstrip() + b"\n")
        ssh += ["-o", "IdentitiesOnly=yes", "-i", str(key)]
    if not all(f"{name}{value}".isprintable() for name, value in headers.items()):
        raise ArchiveError("a header holds a control character")
    config = [(f"http.{url}.extraHeader", f"{name}: {value}") for name, value in headers.items()]
    if url != source.url:
        config.append((f"url.{source.url}.insteadOf", url))
    if insecure:
        config.append(("http.sslVerify", "false"))
    environment = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    for number, (name, value) in enumerate(config):
        environment |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
    return environment | {
        "GIT_CONFIG_COUNT": str(len(config)),
        # For submodules and redirects too: never the node's own files, nor a helper program.
        "GIT_ALLOW_PROTOCOL": "http:https:ssh:git",
        "GIT_SSH_COMMAND": shlex.join(ssh),
        "GIT_TERMINAL_PROMPT": "0",
        "LC_ALL": "C",
    }


async def _run(
    arguments: list[str], environment: dict[str, str], scratch: Path, grew: Callable[[int], None]
) -> None:
    with tempfile.TemporaryFile(dir=scratch) as output:
        process = await asyncio.create_subprocess_exec(
            *("git", *arguments),
            cwd=scratch,
            env=environment,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            await _wait_while_it_grows(process, scratch, grew)
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if process.returncode:
            output.seek(0)
            said = " ".join(_LOGIN.sub("", output.read(4096).decode(errors="replace")).split())
            raise DownloadError(f"git: {said[:400]}", transient=bool(_LINK_TROUBLE.search(said)))


async def _wait_while_it_grows(
    process: asyncio.subprocess.Process, scratch: Path, grew: Callable[[int], None]
) -> None:
    size_bytes, idle_s = 0, 0.0
    while idle_s < _STALLED_S:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _LOOK_EVERY_S)
            return
        if shutil.disk_usage(scratch).free < SPARE_DISK_BYTES:
            raise ArchiveError("it does not fit on the node's disk")
        before, size_bytes = size_bytes, await asyncio.to_thread(_size_bytes, scratch)
        if size_bytes > before:
            grew(size_bytes)
        idle_s = idle_s + _LOOK_EVERY_S if size_bytes == before else 0
    raise DownloadError(f"git made no progress for {_STALLED_S:.0f} s", transient=True)


def _size_bytes(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(f"{parent}/{name}").st_size
    return total
