"""Having a task's image on the node. One that is here already is good enough when no registry answers."""

import asyncio
import base64
import re
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import orjson

from client.drivers.docker.engine import SLOW_S, Engine, EngineError, Json
from client.interfaces.host import TaskError
from fsm.records.base import SECOND
from jobspec.durations import parse_duration
from jobspec.errors import quote

_HUB = "docker.io"
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
_REFERENCE = re.compile(r"(?!.*\.\.)[A-Za-z0-9\[][A-Za-z0-9_.:/@\[\]-]{0,1023}")
_REGISTRY_SAID_NO = re.compile(r"unauthorized|denied|not found|manifest unknown|no basic auth|authentication")
# A firewall, a resolver, a proxy or a captive portal uses some of the same words.
_NO_REGISTRY_ANSWERED = re.compile(r"dial (tcp|udp)|proxyconnect|error parsing HTTP")
_PROGRESS_EVERY_S = 10.0
# How long a silent registry may hold up a task whose image is here already.
_TIMEOUT_WITH_A_COPY_S = 10.0
_DEFAULT_PULL_TIMEOUT = "5m"


def full_name(image: str) -> str:
    """With a tag or a digest, without which the engine would pull every tag."""
    image = image.removeprefix("https://")
    if not _REFERENCE.fullmatch(image):
        raise TaskError(f"{quote(image)} is not the name of an image")
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"


def registry_of(image: str) -> str:
    first, slash, _ = image.partition("/")
    is_host = slash and ("." in first or ":" in first or first == "localhost")
    return first if is_host and first not in _HUB_ALIASES else _HUB


async def provide(
    engine: Engine, config: Json, logins_file: str, is_restart: bool, say: Callable[[str], None]
) -> None:
    """Raises TaskError or EngineError."""
    image, forced = full_name(config["image"]), config.get("force_pull", False)
    is_here = await engine.inspect("images", image) is not None
    if is_here and not forced and (is_restart or not image.endswith(":latest")):
        return
    login, limit = (
        login_for(config, image, logins_file),
        config.get("image_pull_timeout", _DEFAULT_PULL_TIMEOUT),
    )
    say(f"Downloading image {image}")
    try:
        async with asyncio.timeout(parse_duration(limit) / SECOND):
            await _pull(engine, image, login, _TIMEOUT_WITH_A_COPY_S if is_here else SLOW_S, say)
        return
    except TimeoutError:
        why = f"it took longer than the image_pull_timeout of {limit}"
    except EngineError as error:
        why = str(error)
    refused = bool(_REGISTRY_SAID_NO.search(why)) and not _NO_REGISTRY_ANSWERED.search(why)
    if not is_here or (forced and refused):
        raise TaskError(f"Failed to pull {image}: {why}", recoverable=not refused)
    say(f"Using the node's copy of {image}, since the pull failed: {why}")


async def _pull(
    engine: Engine, image: str, login: Json, timeout_s: float, say: Callable[[str], None]
) -> None:
    headers = {"X-Registry-Auth": base64.urlsafe_b64encode(orjson.dumps(login)).decode()}
    layers: dict[str, tuple[int, int]] = {}
    said_s = time.monotonic()
    async with engine.stream(
        "POST", "/images/create", timeout_s=timeout_s, query={"fromImage": image}, headers=headers
    ) as lines:
        async for line in lines:
            news = orjson.loads(line) if line.strip() else {}
            if "error" in news:
                raise EngineError(news["error"], 500)
            if news.get("status") == "Downloading" and (detail := news.get("progressDetail")):
                layers[news.get("id", "")] = detail.get("current", 0), detail.get("total", 0)
            if layers and time.monotonic() - said_s >= _PROGRESS_EVERY_S:
                done, total = (sum(sizes) / 2**20 for sizes in zip(*layers.values(), strict=True))
                say(f"Image pull progress: {done:.1f} of {max(done, total):.1f} MiB, in {len(layers)} layers")
                said_s = time.monotonic()


def login_for(config: Json, image: str, logins_file: str) -> Json:
    if auth := config.get("auth"):
        return {name.replace("_", ""): value for name, value in auth.items()}
    try:
        return _stored_login(logins_file, registry_of(image)) if logins_file else {}
    except (OSError, ValueError, AttributeError, TypeError) as error:
        if config.get("auth_soft_fail"):
            return {}
        # Not the error's own text, which may quote the file.
        why = error.strerror if isinstance(error, OSError) else "it is not as `docker login` writes it"
        raise TaskError(f"cannot read the registry logins in {logins_file}: {why}") from None


def _stored_login(logins_file: str, registry: str) -> Json:
    for address, entry in orjson.loads(Path(logins_file).read_bytes()).get("auths", {}).items():
        host = urlsplit(address if "://" in address else f"//{address}").netloc
        if (_HUB if host in _HUB_ALIASES else host) == registry:
            username, _, password = base64.b64decode(entry.get("auth", "")).decode().partition(":")
            token = entry.get("identitytoken", "")
            return {
                "username": username,
                "password": password,
                "identitytoken": token,
                "serveraddress": address,
            }
    return {}
