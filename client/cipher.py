"""Encrypting what a node keeps of its secrets.

The node's key is in the file `key`. If the operator supplies an outside key, the file is encrypted with that,
and the data folder alone then gives nothing away.
"""

import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path

from client.errors import NodeError

log = logging.getLogger(__name__)

# The name of the systemd credential that holds the outside key.
CREDENTIAL = "node-key"
# Neither msgpack nor UTF-8 ever begins so, which tells it from what an older release wrote in clear.
_MAGIC = b"\xc1aes-gcm"
_KEY_BYTES, _NONCE_BYTES, _LEAST_OUTSIDE_BYTES = 32, 12, 16


class Cipher:
    """With no key it leaves data as it is. It imports its library on first use, to keep idle nodes small."""

    def __init__(self, key: bytes = b"", *, has_outside_key: bool = False) -> None:
        self._key, self.has_outside_key = key, has_outside_key
        # True while the node may yet step back to a release that could not read what is encrypted.
        self.postponed: Callable[[], bool] = lambda: False

    def encrypt(self, data: bytes) -> bytes:
        if not self._key or self.postponed():
            return data
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        nonce = os.urandom(_NONCE_BYTES)
        return _MAGIC + nonce + AESGCM(self._key).encrypt(nonce, data, None)

    def decrypt(self, data: bytes) -> bytes:
        """What is in clear passes through. Raises ValueError."""
        if not data.startswith(_MAGIC):
            return data
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        body = data.removeprefix(_MAGIC)
        try:
            return AESGCM(self._key).decrypt(body[:_NONCE_BYTES], body[_NONCE_BYTES:], None)
        except InvalidTag:
            raise ValueError("the node's key does not decrypt it") from None

    def finds_in_clear(self, data: bytes) -> bool:
        """Whether stored data should be written again."""
        return bool(self._key) and not self.postponed() and not data.startswith(_MAGIC)

    def if_key_is_outside(self) -> "Cipher":
        """For what every node has. Beside its key, that is not worth the library's memory."""
        return self if self.has_outside_key else CLEAR


CLEAR = Cipher()


def open_cipher(key_file: Path, credentials_folder: str | None) -> Cipher:
    """Makes the node's key if there is none. Raises NodeError."""
    outside = _outside_cipher(credentials_folder)
    try:
        stored = key_file.read_bytes()
    except FileNotFoundError:
        stored = b""
    except OSError as error:
        raise NodeError(f"cannot read {key_file}: {error.strerror}") from None
    key = _decrypt_key(stored, outside, key_file) if stored else os.urandom(_KEY_BYTES)
    if not stored or outside.finds_in_clear(stored):
        try:
            _write(key_file, outside.encrypt(key))
        except OSError as error:
            # The tasks that are running still need an agent.
            log.error("cannot write %s, so secrets are unprotected until the next start: %s", key_file, error)
            return Cipher(key if stored else b"")
    return Cipher(key, has_outside_key=outside is not CLEAR)


def _outside_cipher(credentials_folder: str | None) -> Cipher:
    if not credentials_folder or not (path := Path(credentials_folder, CREDENTIAL)).exists():
        return CLEAR
    try:
        secret = path.read_bytes()
    except OSError as error:
        raise NodeError(f"cannot read {path}: {error.strerror}") from None
    if len(secret) < _LEAST_OUTSIDE_BYTES:
        raise NodeError(f"{path} must hold at least {_LEAST_OUTSIDE_BYTES} random bytes")
    return Cipher(hashlib.sha256(secret).digest())


def _decrypt_key(stored: bytes, outside: Cipher, key_file: Path) -> bytes:
    try:
        key = outside.decrypt(stored)
    except ValueError:
        problem = "is missing" if outside is CLEAR else "is another one"
        raise NodeError(
            f'{key_file} is encrypted with the systemd credential "{CREDENTIAL}", which {problem}; '
            "supply the right one, or empty the data folder to join as a new node"
        ) from None
    if len(key) != _KEY_BYTES:
        raise NodeError(f"{key_file} is damaged; empty the data folder to join as a new node")
    return key


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(".unfinished")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_SYNC, 0o600), "wb") as file:
        file.write(data)
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
