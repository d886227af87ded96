"""What an agent says about itself."""

from fsm.release import VERSION
from jobspec.config import AgentConfig
from rpc.views.common import Json, split_address


def config_view(config: AgentConfig) -> Json:
    """Named settings only, so that a secret added to the config can never show here."""
    bind, http_port = split_address(config.http_bind)
    return {
        "NodeName": config.name,
        "Region": config.region,
        "Datacenter": config.datacenter,
        "DataDir": config.data_dir,
        "LogLevel": config.log_level,
        "BindAddr": bind,
        "Ports": {"HTTP": http_port, "RPC": split_address(config.rpc_bind)[1]},
        "AdvertiseAddrs": {"HTTP": config.http_advertise, "RPC": config.rpc_advertise},
        "Server": {"Enabled": config.server is not None},
        "ACL": {"Enabled": config.acl.enabled},
        "Client": {"Enabled": config.client is not None},
        # The hints would point at pages of Nomad's own web UI.
        "UI": {"Enabled": False, "ShowCLIHints": False},
        "Version": {"Version": VERSION, "VersionMetadata": "moorage", "VersionPrerelease": ""},
    }


def health_status(parts: Json) -> int:
    return 200 if all(part["ok"] for part in parts.values()) else 500
