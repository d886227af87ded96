"""Having a task's image on the node. One that is here already is good enough when no registry answers."""

import asyncio
import base64
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import urlsplit

import orjson

from client.drivers.docker.engine import Engine, EngineError, Json
from client.interfaces.host import TaskError
from fsm.records.base import SECOND
from jobspec.durations import parse_duration
from jobspec.errors import quote

_HUB = "docker.io"
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
_REFERENCE = re.compile(r"(?!.*\.\.)[A-Za-z0-9\[][A-Za-z0-9_.:/@\[\]-]{0,1023}")
_REFUSING_STATUSES = (401, 403, 404)
# The engine passes many a registry's refusal on as a 500, with the registry's own error code or status as
# one clause of the message.
_REFUSING_CLAUSE = re.compile(
    r"(^|: )(unauthorized|denied|manifest unknown|name unknown|not found|no basic auth credentials"
    r"|401 Unauthorized|403 Forbidden)(: |$)",
    re.MULTILINE,
)
# A firewall, a resolver, a proxy or a captive portal gives some of the same answers.
_NO_REGISTRY_ANSWERED = re.compile(r"dial (tcp|udp)[ :]|proxyconnect tcp|error parsing HTTP")
# How long a silent registry may hold up a task whose image is here already.
_TIMEOUT_WITH_A_COPY_S = 10.0
_DEFAULT_PULL_TIMEOUT = "5m"
# The engine tells of a layer only after each hundredth of it, or this much.
_REPORT_STEP_BYTES = 512 * 1024
# What is left of 9.6 kbit/s after headers and losses.
_SLOWEST_BYTES_PER_S = 800

# Turns a timeout that suits a quick link into one that suits this node's.
Stretch = Callable[[float], float]
# Takes the bytes that have come, how many there are, and how long the engine may now say nothing.
Advanced = Callable[[int, int, float], None]
# Takes an image's name, its login and its pull, which it runs once the node has what its siblings can give.
Share = Callable[[str, Json, Callable[[Advanced], Awaitable[None]], Advanced], Awaitable[None]]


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
    engine: Engine,
    config: Json,
    logins_file: str,
    is_restart: bool,
    say: Callable[[str], None],
    stretch: Stretch = float,
    advanced: Advanced = lambda *_: None,
    *,
    was_pulled: bool = False,
    share: Share | None = None,
) -> None:
    """Raises TaskError or EngineError."""
    image, forced = full_name(config["image"]), config.get("force_pull", False)
    is_here = await engine.inspect("images", image) is not None
    if is_here and (was_pulled or (not forced and (is_restart or not image.endswith(":latest")))):
        return
    login = login_for(config, image, logins_file)
    limit_s = parse_duration(config.get("image_pull_timeout", _DEFAULT_PULL_TIMEOUT)) / SECOND
    first_limit_s = min(limit_s, _TIMEOUT_WITH_A_COPY_S) if is_here else limit_s
    say(f"Downloading image {image}")

    async def pull(advanced: Advanced) -> None:
        await _pull(engine, image, login, _Progress(stretch(first_limit_s), stretch(limit_s)), advanced)

    try:
        await (share(image, login, pull, advanced) if share else pull(advanced))
        return
    except EngineError as error:
        why, refused = str(error), _is_refusal(error)
    if not is_here or (forced and refused):
        raise TaskError(f"Failed to pull {image}: {why}", recoverable=not refused, transient=not refused)
    say(f"Using the node's copy of {image}, since the pull failed: {why}")


def _is_refusal(error: EngineError) -> bool:
    """Whether a registry said no, so that trying again would not help."""
    if _NO_REGISTRY_ANSWERED.search(str(error)):
        return False
    return error.status in _REFUSING_STATUSES or bool(_REFUSING_CLAUSE.search(str(error)))


class _Progress:
    """How far a pull has come, and how long it may now be silent."""

    def __init__(self, first_limit_s: float, limit_s: float) -> None:
        self._first_limit_s, self._limit_s = first_limit_s, limit_s
        self._statuses: dict[str, str] = {}
        self._seen: set[tuple[str, str, int]] = set()
        # By layer: the bytes that have come, and how many it has.
        self.layers: dict[str, tuple[int, int]] = {}

    def advanced_by(self, news: Json) -> bool:
        """False for a line that it has seen before, since some engines repeat themselves while stuck."""
        layer, status, detail = news.get("id", ""), news.get("status", ""), news.get("progressDetail") or {}
        self._statuses[layer] = status
        if status == "Downloading" and detail:
            self.layers[layer] = detail.get("current", 0), detail.get("total", 0)
        if status.startswith("Retrying"):
            # The layer may start again from its first byte.
            self._seen = {step for step in self._seen if step[0] != layer}
        is_new = (step := (layer, status, detail.get("current", 0))) not in self._seen
        self._seen.add(step)
        return is_new

    def limit_s(self) -> float:
        return max(self._limit_s, self.next_report_s()) if self._statuses else self._first_limit_s

    def next_report_s(self) -> float:
        """On the slowest link."""
        unreported_bytes = sum(
            min(_REPORT_STEP_BYTES, self.layers.get(layer, (0, 0))[1] // 100 or _REPORT_STEP_BYTES)
            for layer, status in self._statuses.items()
            if status in ("Pulling fs layer", "Downloading")
        )
        return min(unreported_bytes, 3 * _REPORT_STEP_BYTES) / _SLOWEST_BYTES_PER_S

    def sizes(self) -> tuple[int, int]:
        done = sum(done for done, _ in self.layers.values())
        return done, max(done, sum(total for _, total in self.layers.values()))


async def _pull(engine: Engine, image: str, login: Json, progress: _Progress, advanced: Advanced) -> None:
    headers = {"X-Registry-Auth": base64.urlsafe_b64encode(orjson.dumps(login)).decode()}
    loop = asyncio.get_running_loop()
    try:
        async with (
            asyncio.timeout(progress.limit_s()) as stall,
            engine.stream(
                "POST", "/images/create", timeout_s=None, query={"fromImage": image}, headers=headers
            ) as lines,
        ):
            async for line in lines:
                news = orjson.loads(line) if line.strip() else {}
                if "error" in news:
                    raise EngineError(news["error"], (news.get("errorDetail") or {}).get("code", 500))
                if news and progress.advanced_by(news) and not stall.expired():
                    stall.reschedule(loop.time() + progress.limit_s())
                    advanced(*progress.sizes(), progress.next_report_s())
    except TimeoutError:
        raise EngineError(f"it made no progress for {round(progress.limit_s(), 1):g} s") from None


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
