"""Encrypting variables.

Items are sealed with AES-GCM under a data key, and bound to their path. Data keys are in the replicated
state, wrapped by a key that is not: one from the servers' config, or else from `rpc.server.keystore`.
"""

import hashlib
import hmac
import os
from collections.abc import Mapping, Sequence

import msgspec

from fsm.records.variable import DataKey, Variable
from fsm.store import Store

_FORMAT = b"\x01"
KEY_BYTES = 32
_SIGNATURE_BYTES = 32
_NONCE_BYTES = 12


class KeyringError(Exception):
    """Ready to show."""


def fingerprint(key: bytes) -> str:
    return hashlib.sha256(b"moorage variables_key" + key).hexdigest()[:16]


class Keyring:
    """The first configured key wraps, or else a generated one. Any of them unwraps."""

    def __init__(self, configured: Sequence[bytes], generated: Sequence[bytes] = ()) -> None:
        self._configured = {fingerprint(key): key for key in configured}
        self.is_configured = bool(configured)
        self.generated: tuple[bytes, ...] = ()
        self.add_generated(generated)

    def add_generated(self, keys: Sequence[bytes]) -> None:
        self.generated = tuple(sorted({*self.generated, *keys}))
        self._keys = self._configured | {fingerprint(key): key for key in self.generated}
        self._first = next(iter(self._keys), "")

    @property
    def can_wrap(self) -> bool:
        return bool(self._first)

    def opens(self, key: DataKey) -> bool:
        return not key.wrapped_by or key.wrapped_by in self._keys

    def is_stale(self, key: DataKey) -> bool:
        """One generated key is as good as another."""
        return key.wrapped_by != self._first and (self.is_configured or not key.wrapped_by)

    def rewrapped(self, key: DataKey) -> DataKey:
        return self._wrap(key.id, self._unwrap(key))

    def sign(self, body: bytes) -> bytes:
        return _signature(self._keys[self._first], body) + body

    def verify(self, signed: bytes) -> bytes | None:
        """What was signed, if one of these keys signed it."""
        signature, body = signed[:_SIGNATURE_BYTES], signed[_SIGNATURE_BYTES:]
        is_ours = any(hmac.compare_digest(signature, _signature(key, body)) for key in self._keys.values())
        return body if is_ours else None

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
            if not key.retired and (key.wrapped_by in self._keys or key.wrapped_by == self._first):
                return key
        # A wrongly configured server must not start a second set that the others cannot read.
        for key_id in sorted({variable.key_id for variable in store.variables.values()}):
            self._unwrap(store.data_keys[key_id])
        return self._wrap(os.urandom(8).hex(), os.urandom(KEY_BYTES))

    def _wrap(self, id_: str, material: bytes) -> DataKey:
        if not self._first:
            # Only at level 1, whose servers cannot share a key.
            return DataKey(id_, material)
        return DataKey(id_, _encrypt(self._keys[self._first], material, f"data key {id_}"), self._first)

    def _unwrap(self, key: DataKey) -> bytes:
        if not key.wrapped_by:
            return key.material
        if key.wrapped_by not in self._keys:
            raise KeyringError(
                f"The variables are encrypted under the variables_key with fingerprint {key.wrapped_by}, "
                f"and this server has {', '.join(self._keys) or 'none'}"
            )
        return _decrypt(self._keys[key.wrapped_by], key.material, f"data key {key.id}")


def _signature(key: bytes, body: bytes) -> bytes:
    return hmac.digest(hmac.digest(key, b"moorage signing key", "sha256"), body, "sha256")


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
