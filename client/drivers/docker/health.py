"""Whether the engine is there, and fit for use by this agent."""

import asyncio
import contextlib
import os

from client.drivers.docker.engine import Engine, EngineError
from client.drivers.docker.settings import Settings
from fsm.records.node import DriverInfo

_LOOK_EVERY_S = 1.0
_ASK_EVERY_S = 30.0
# A busy engine is slow to answer, and that must not keep work away from its node.
_TIMEOUT_S = 20.0


async def examine(engine: Engine, settings: Settings, driver: str = "docker") -> DriverInfo:
    if not settings.endpoint.startswith("unix://"):
        return DriverInfo(False, "The engine must be on this machine: its endpoint must begin with unix://")
    try:
        owner = os.stat(engine.socket_path).st_uid
    except OSError as error:
        return DriverInfo(False, f"No {driver.title()} engine at {engine.socket_path}: {error.strerror}")
    if os.geteuid() not in (0, owner):
        return DriverInfo(False, "The agent must run as root, or it could not stop a container by itself")
    try:
        version = await engine.call("GET", "/version", timeout_s=_TIMEOUT_S)
    except EngineError as error:
        return DriverInfo(False, str(error))
    if not isinstance(version, dict) or "Version" not in version:
        return DriverInfo(False, f"What answers at {engine.socket_path} is not a Docker engine")
    attributes = {f"driver.{driver}.version": str(version["Version"]), f"driver.{driver}.os_type": "linux"}
    if settings.allow_privileged:
        attributes[f"driver.{driver}.privileged.enabled"] = "true"
    if settings.volumes.enabled:
        attributes[f"driver.{driver}.volumes.enabled"] = "true"
    return DriverInfo(True, "Healthy", attributes)


async def until_worth_examining(engine: Engine, healthy: bool) -> None:
    if healthy:
        # Only held open, so that it breaks the moment that the engine dies.
        with contextlib.suppress(EngineError):
            query = {"filters": '{"type": ["daemon"]}'}
            async with engine.stream("GET", "/events", timeout_s=_ASK_EVERY_S, query=query) as events:
                await events.readany()
    await asyncio.sleep(_LOOK_EVERY_S)
