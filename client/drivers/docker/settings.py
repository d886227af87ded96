"""What a node's `plugin "docker"` block allows."""

import logging
from collections.abc import Mapping
from typing import Any

import msgspec

from client.errors import NodeError
from fsm.records.base import MINUTE
from jobspec.decoder_errors import in_plain_words

log = logging.getLogger(__name__)

DEFAULT_ENDPOINT = "unix:///var/run/docker.sock"
# Docker's own defaults, less NET_RAW, with which one container can spoof another.
DEFAULT_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)


class Volumes(msgspec.Struct, frozen=True):
    enabled: bool = False


class Auth(msgspec.Struct, frozen=True):
    # A file as `docker login` writes it.
    config: str = ""


class Gc(msgspec.Struct, frozen=True):
    image: bool = True
    image_delay_ns: int = msgspec.field(name="image_delay", default=3 * MINUTE)


class Settings(msgspec.Struct, frozen=True):
    endpoint: str = ""
    allow_privileged: bool = False
    allow_caps: tuple[str, ...] = DEFAULT_CAPABILITIES
    volumes: Volumes = Volumes()
    auth: Auth = Auth()
    allow_runtimes: tuple[str, ...] = ("runc", "nvidia")
    pids_limit: int = 0
    gc: Gc = Gc()


def read_settings(given: Mapping[str, Any], environ: Mapping[str, str], plugin: str = "docker") -> Settings:
    try:
        settings = msgspec.convert(given, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise NodeError(f'plugin "{plugin}": {in_plain_words(error, "its config")}') from None
    _warn_of_unknown(given, settings, f'plugin "{plugin}": ')
    endpoint = settings.endpoint or environ.get("DOCKER_HOST") or DEFAULT_ENDPOINT
    return msgspec.structs.replace(settings, endpoint=endpoint)


def _warn_of_unknown(given: Mapping[str, Any], known: msgspec.Struct, prefix: str) -> None:
    for name, value in given.items():
        if name not in known.__struct_encode_fields__:
            log.warning("%s%s has no effect in moorage", prefix, name)
        elif isinstance(inner := getattr(known, name, None), msgspec.Struct):
            _warn_of_unknown(value, inner, f"{prefix}{name}.")
