"""What keeps Nomad from asking for updates, and from looking for Consul, Vault and cloud metadata."""

from collections.abc import Mapping

_NO_PROBES = {"fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"}


def quiet_config(client_options: Mapping[str, str] | None = None) -> str:
    options = "\n    ".join(
        f'"{key}" = "{value}"' for key, value in {**(client_options or {}), **_NO_PROBES}.items()
    )
    return f"""
disable_update_check = true
consul {{
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}}
client {{
  options = {{
    {options}
  }}
}}
"""
