"""Bringing the variables under the present key: a duty of the leader."""

import logging

from msgspec.structs import replace

from fsm.commands import PutDataKey, ResealVariables
from rpc.server.keyring import KeyringError
from rpc.server.keystore import KeyStore
from rpc.server.log import Log

_VARIABLES_PER_ENTRY = 20

_log = logging.getLogger("moorage.server")


async def rotate(log: Log, term: int, keys: KeyStore) -> None:
    """Older snapshots and entries hold a stale data key as it was, so it seals nothing from now on."""
    store, keyring = log.store, keys.keyring
    for key_id in sorted(store.data_keys):
        key = store.data_keys[key_id]
        try:
            if not key.wrapped_by:
                await keys.ensure_key()
            if keyring.is_stale(key):
                key = replace(keyring.rewrapped(key), retired=True)
                await log.write(PutDataKey(key), term)
                _log.info("data key %s is now wrapped by the variables_key %s", key_id, key.wrapped_by)
            if key.retired and store.cluster.level > 1:
                await _reseal(log, term, keys, key_id)
        except KeyringError as error:
            _log.error("%s", error)


async def _reseal(log: Log, term: int, keys: KeyStore, old_id: str) -> None:
    store, keyring = log.store, keys.keyring
    if (key := keyring.sealing_key(store)).id not in store.data_keys:
        await log.write(PutDataKey(key), term)
    while old_id in store.data_keys:
        old = [row for row in store.variables.values() if row.key_id == old_id][:_VARIABLES_PER_ENTRY]
        new = (
            replace(row, key_id=key.id, sealed=keyring.seal(key, row.path, keyring.open(store, row)).sealed)
            for row in old
        )
        if (await log.write(ResealVariables(old_id, tuple(new)), term)).refusal:
            return
