"""What a node's `plugin "exec"` or `plugin "java"` block allows."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from client.interfaces.host import TaskError
from jobspec.capabilities import CAPABILITIES, capability_name
from jobspec.config import ClientConfig
from jobspec.errors import quote

# Most of a container's usual ones would let the task become root, and the system folders are the host's.
_DEFAULT_CAPABILITIES = ("net_bind_service",)


class Settings(msgspec.Struct, frozen=True):
    allow_caps: tuple[str, ...] = _DEFAULT_CAPABILITIES
    default_pid_mode: str = "private"
    default_ipc_mode: str = "private"
    allow_host_modes: bool = False
    denied_users: tuple[str, ...] = ("root",)

    def capabilities(self, config: Mapping[str, Any]) -> tuple[int, ...]:
        allowed, added = _numbers(self.allow_caps), _numbers(config.get("cap_add", ()))
        if forbidden := sorted(added - allowed):
            raise TaskError(
                f"cap_add {quote(CAPABILITIES[forbidden[0]])} is not among this node's allow_caps"
            )
        usual = (_numbers(_DEFAULT_CAPABILITIES) & allowed) - _numbers(config.get("cap_drop", ()))
        return tuple(sorted(usual | added))

    def private_namespaces(self, config: Mapping[str, Any]) -> list[str]:
        private = []
        for kind, default in (("pid", self.default_pid_mode), ("ipc", self.default_ipc_mode)):
            if (config.get(f"{kind}_mode") or default).lower() != "host":
                private.append(kind)
            elif default.lower() != "host" and not self.allow_host_modes:
                raise TaskError(f'{kind}_mode "host" needs allow_host_modes in this node\'s plugin block')
        return private


def read_settings(config: ClientConfig, driver: str) -> Settings:
    denied = [name.strip() for name in config.options.get("user.denylist", "root").split(",")]
    return msgspec.convert({**config.plugins.get(driver, {}), "denied_users": denied}, Settings)


def _numbers(names: Iterable[str]) -> set[int]:
    wanted = set(map(capability_name, names))
    return {number for number, name in enumerate(CAPABILITIES) if {name, "all"} & wanted}
