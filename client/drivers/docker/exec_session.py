"""A command inside a container."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Sequence

from client.drivers.docker.engine import Engine, EngineError, read_frame
from client.supervisor import containers

_CHUNK_BYTES = 64 * 1024
_POLL_S = 0.02


class ContainerExec:
    """A `client.host.ExecSession`."""

    def __init__(self, engine: Engine, container_id: str, tty: bool) -> None:
        self._engine, self._container_id, self._tty = engine, container_id, tty
        self._pid = 0
        self._resizing: asyncio.Task[None] | None = None

    async def start(self, argv: Sequence[str]) -> None:
        """Raises EngineError."""
        wanted = {"AttachStdin": True, "AttachStdout": True, "AttachStderr": True, "Tty": self._tty}
        path = f"/containers/{self._container_id}/exec"
        self._path = "/exec/" + (await self._engine.call("POST", path, wanted | {"Cmd": list(argv)}))["Id"]
        self._reader, self._writer = await self._engine.hijack(f"{self._path}/start", {"Tty": self._tty})
        try:
            # The engine has no call that ends a command, so its pid is needed for that.
            while (state := await self._engine.call("GET", f"{self._path}/json"))["ExitCode"] is None:
                if state["Pid"]:
                    self._pid = state["Pid"]
                    break
                await asyncio.sleep(_POLL_S)
        except (EngineError, asyncio.CancelledError):
            self._writer.close()
            raise

    async def read(self) -> tuple[str, bytes] | None:
        with contextlib.suppress(OSError):
            if not self._tty:
                return await read_frame(self._reader)
            if data := await self._reader.read(_CHUNK_BYTES):
                return "stdout", data
        return None

    async def write(self, data: bytes) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            self._writer.write(data)
            await self._writer.drain()

    def close_stdin(self) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            if self._tty:
                # The engine would take a half-closed connection for a detach, and send no more output.
                self._writer.write(b"\x04")
            else:
                self._writer.write_eof()

    def resize(self, height: int, width: int) -> None:
        if self._resizing:
            self._resizing.cancel()
        if self._tty:
            self._resizing = asyncio.create_task(self._resize(height, width))

    async def wait(self) -> int:
        with contextlib.suppress(EngineError):
            while (state := await self._engine.call("GET", f"{self._path}/json"))["Running"]:
                await asyncio.sleep(_POLL_S)
            self._pid = 0
            return -1 if state["ExitCode"] is None else int(state["ExitCode"])
        return -1

    def close(self) -> None:
        if self._resizing:
            self._resizing.cancel()
        self._writer.close()
        if self._pid and containers.holds(self._container_id, self._pid):
            with contextlib.suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)

    async def _resize(self, height: int, width: int) -> None:
        with contextlib.suppress(EngineError):
            await self._engine.call("POST", f"{self._path}/resize", h=str(height), w=str(width))
