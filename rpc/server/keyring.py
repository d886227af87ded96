"""Encrypting variables.

Items are sealed with AES-GCM under a data key, and bound to their path. Data keys are in the replicated
state, wrapped by a key from the servers' config, so a snapshot opens wherever that config is.
"""

import hashlib
import logging
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from fsm.commands import PutDataKey
from fsm.records.variable import DataKey, Variable
from fsm.store import Store

_FORMAT = b"\x01"
_KEY_BYTES = 32
_NONCE_BYTES = 12

_log = logging.getLogger("moorage.server")


class KeyringError(Exception):
    """Ready to show."""


def fingerprint(key: bytes) -> str:
    return hashlib.sha256(b"moorage variables_key" + key).hexdigest()[:16]


class Keyring:
    """The first of the configured keys wraps, and any of them unwraps."""

    def __init__(self, configured: Sequence[bytes]) -> None:
        self._configured = {fingerprint(key): key for key in configured}
        self._first = next(iter(self._configured), "")

    def open(self, store: Store, variable: Variable) -> dict[str, str]:
        if (key := store.data_keys.get(variable.key_id)) is None:
            raise KeyringError(f'The data key of the variable "{variable.path}" is missing')
        plain = _decrypt(self._unwrap(key), variable.sealed, f"variable {variable.path}")
        return msgspec.msgpack.decode(plain, type=dict[str, str])

    def seal(self, key: DataKey, path: str, items: Mapping[str, str]) -> Variable:
        plain = msgspec.msgpack.encode(items)
        return Variable(path, key.id, _encrypt(self._unwrap(key), plain, f"variable {path}"))

    def sealing_key(self, store: Store) -> DataKey:
        """A new one, which the caller must store first, if the state has none to use."""
        keys = [store.data_keys[id_] for id_ in sorted(store.data_keys)]
        for key in keys:
            if not key.retired and (key.wrapped_by in self._configured or key.wrapped_by == self._first):
                return key
        # A wrongly configured server must not start a second set that the others cannot read.
        for key_id in sorted({variable.key_id for variable in store.variables.values()}):
            self._unwrap(store.data_keys[key_id])
        if not self._first:
            _log.warning(
                "no variables_key is set in the server block: whoever can read a server's data folder "
                "or a snapshot can read every variable"
            )
        return self._wrap(os.urandom(8).hex(), os.urandom(_KEY_BYTES))

    async def rewrap(self, store: Store, write: Callable[[PutDataKey], Awaitable[object]]) -> None:
        """Bring every data key under the first configured key, so that the others can be dropped."""
        for id_ in sorted(store.data_keys):
            try:
                material = self._unwrap(key := store.data_keys[id_])
            except KeyringError as error:
                _log.error("%s", error)
                continue
            if key.wrapped_by != self._first:
                # Older snapshots hold it as it was, so it must seal nothing new.
                await write(PutDataKey(replace(self._wrap(id_, material), retired=True)))
                _log.info("data key %s is now wrapped by the variables_key %s", id_, self._first)

    def _wrap(self, id_: str, material: bytes) -> DataKey:
        if not self._first:
            return DataKey(id_, material)
        return DataKey(id_, _encrypt(self._configured[self._first], material, f"data key {id_}"), self._first)

    def _unwrap(self, key: DataKey) -> bytes:
        if not key.wrapped_by:
            return key.material
        if key.wrapped_by not in self._configured:
            raise KeyringError(
                f"The variables are encrypted under the variables_key with fingerprint {key.wrapped_by}, "
                f"and this server's config has {', '.join(self._configured) or 'none'}"
            )
        return _decrypt(self._configured[key.wrapped_by], key.material, f"data key {key.id}")


def _encrypt(key: bytes, plain: bytes, bound_to: str) -> bytes:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    nonce = os.urandom(_NONCE_BYTES)
    return _FORMAT + nonce + AESGCM(key).encrypt(nonce, plain, bound_to.encode())


def _decrypt(key: bytes, sealed: bytes, bound_to: str) -> bytes:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    if sealed[:1] > _FORMAT:
        raise KeyringError(f"The {bound_to} was written by a newer release of moorage")
    try:
        return AESGCM(key).decrypt(
            sealed[1 : 1 + _NONCE_BYTES], sealed[1 + _NONCE_BYTES :], bound_to.encode()
        )
    except (InvalidTag, ValueError):
        raise KeyringError(f"The {bound_to} is damaged") from None
