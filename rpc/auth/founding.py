"""A cluster's founding secrets, kept in one folder, and the files that each agent needs of them."""

import base64
import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import orjson

from rpc.auth.certificates import KeyPair, issue, new_authority, own_certificate, roll_over
from rpc.auth.secrets import hashed, new_secret
from rpc.auth.tls import server_name

SECRETS_FORMAT = 1
_SECRETS_FILE = "secrets.json"

_SERVER = """\
# Secret: whoever has this folder can act as a server.
tls {{
  http      = true
  rpc       = true
  ca_file   = "ca.pem"
  cert_file = "server.pem"
  key_file  = "server-key.pem"
}}

acl {{
  enabled = true
}}

server {{
  initial_token_sha256 = "{token_hash}"
  variables_key        = "{variables_key}"

  # The nodes' first join token, and what it allows.
  initial_join_token_sha256     = "{join_hash}"
  initial_join_token_pool       = "{pool}"
  initial_join_token_datacenter = "{datacenter}"
  initial_join_token_uses       = {uses}
}}
"""

_NODE = """\
tls {{
  rpc     = true
  ca_file = "ca.pem"
}}

acl {{
  enabled = true
}}

client {{
  # Secret, and needed only until the node has joined.
  join_token = "{join_token}"
}}
"""


class FoundingError(Exception):
    """The message is one line that says why."""


class _Secrets(msgspec.Struct, frozen=True):
    format: int
    token: str
    join_token: str
    variables_key: str


class JoinLimits(NamedTuple):
    """Blank and 0 leave each open."""

    pool: str = ""
    datacenter: str = ""
    uses: int = 0


class Founding:
    """Reads what the folder holds, and makes what it lacks."""

    def __init__(self, folder: Path, limits: JoinLimits | None = None) -> None:
        self._limits = limits or JoinLimits()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.ca_file, self._key_file = folder / "ca.pem", folder / "ca-key.pem"
        self._links_file = folder / "ca-links.pem"
        self.has_new_ca = not self.ca_file.exists()
        _refuse_a_part(folder, self.ca_file, self._key_file)
        self._secrets = _load_secrets(folder / _SECRETS_FILE)
        self.token, self.join_token = self._secrets.token, self._secrets.join_token
        if self.has_new_ca:
            authority = new_authority()
            write_private(self._key_file, authority.key)
            write_private(self.ca_file, authority.certificate)
            self._links_file.unlink(missing_ok=True)
        self.authority = KeyPair(self.ca_file.read_bytes(), self._key_file.read_bytes())

    def rotate_authority(self) -> None:
        """The key comes last: cut short before that, the folder still works with the old one."""
        with self._signing():
            successor, link = roll_over(self.authority)
        self.authority = KeyPair(successor.certificate + self.authority.certificate, successor.key)
        write_private(self._links_file, link + self._links())
        write_private(self.ca_file, self.authority.certificate)
        write_private(self._key_file, successor.key)

    def drop_old_authorities(self) -> None:
        with self._signing():
            self.authority = KeyPair(own_certificate(self.authority), self.authority.key)
        write_private(self.ca_file, self.authority.certificate)

    def equip_server(self, folder: Path, host: str) -> None:
        """Always with a new certificate. A config that is there is left as it is."""
        with self._signing():
            pair = issue(self.authority, server_name("global"), (host, "localhost", "127.0.0.1"))
        kept = self._secrets
        hashes = {"token_hash": hashed(kept.token), "join_hash": hashed(kept.join_token)}
        self._equip(
            folder, _SERVER.format(variables_key=kept.variables_key, **hashes, **self._limits._asdict())
        )
        write_private(folder / "server-key.pem", pair.key)
        write_private(folder / "server.pem", pair.certificate + self._links())

    def equip_node(self, folder: Path) -> None:
        self._equip(folder, _NODE.format(join_token=self.join_token))

    def _links(self) -> bytes:
        """With these in a server's chain, a node that knows any earlier CA can verify it."""
        return self._links_file.read_bytes() if self._links_file.exists() else b""

    @contextlib.contextmanager
    def _signing(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError) as error:
            raise FoundingError(f"cannot sign with {self._key_file}: {error}") from None

    def _equip(self, folder: Path, config: str) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        write_private(folder / "ca.pem", self.authority.certificate)
        write_once(folder / "security.hcl", config)


def write_private(path: Path, data: bytes) -> None:
    """Never readable by others, not even for a moment, and never half written."""
    unfinished = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)


def write_once(path: Path, text: str) -> None:
    if not path.exists():
        write_private(path, text.encode())


def _refuse_a_part(folder: Path, ca_file: Path, key_file: Path) -> None:
    """These are kept elsewhere between runs. New ones would not fit the cluster that the rest is for."""
    needed = [ca_file, key_file] if ca_file.exists() or key_file.exists() else []
    if needed or any(folder.glob("*/security.hcl")):
        needed.append(folder / _SECRETS_FILE)
    if missing := [path.name for path in needed if not path.exists()]:
        raise FoundingError(f"{folder} is a cluster's, but lacks {' and '.join(missing)}: put back your copy")


def _load_secrets(path: Path) -> _Secrets:
    variables_key = base64.b64encode(secrets.token_bytes(32)).decode()
    fresh = _Secrets(SECRETS_FORMAT, new_secret(), new_secret(), variables_key)
    write_once(path, orjson.dumps(msgspec.to_builtins(fresh), option=orjson.OPT_INDENT_2).decode() + "\n")
    try:
        kept = msgspec.convert(orjson.loads(path.read_bytes()), _Secrets)
    except ValueError:
        raise FoundingError(f"{path} is damaged, or is not from `moorage init`") from None
    if kept.format > SECRETS_FORMAT:
        raise FoundingError(f"{path} was written by a newer release of moorage")
    return kept
