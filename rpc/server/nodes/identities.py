"""Holding a node to its identity: what it may claim to be, and whether it was revoked in lost history."""

import logging
import math

from msgspec.structs import replace

from fsm.commands import FixClaims, MergeIdentities
from fsm.records.acl import ANY_SITE, Claims, NodeIdentity
from fsm.records.node import NodeInfo
from rpc.link.protocol import Endorsement, Hello, Refused
from rpc.server import endorsements
from rpc.server.keyring import KeyringError
from rpc.server.keystore import KeyStore
from rpc.server.log import Log

# After a restore onto fresh servers: long enough for the nodes that are in reach to have dialled.
_REVOCATIONS_WAIT_S = 120.0

_log = logging.getLogger("moorage.server")


class Identities:
    def __init__(self, log: Log, term: int, keys: KeyStore) -> None:
        self._log, self._term, self._keys = log, term, keys
        self._key_is_shared = False
        # The nodes that have shown their lists of revocations, and when the first did.
        self._witnesses: set[str] = set()
        self._first_witness_s = math.inf
        self._revocations: bytes | None = None

    async def refusal(self, hello: Hello) -> Refused | None:
        store, node_id = self._log.store, hello.info.id
        if node_id not in store.identities or store.cluster.level < 2:
            return None
        await self._share_key()
        if hello.revocations:
            await self._merge(endorsements.read(self._keys.keyring, store, hello.revocations))
        if store.identities[node_id].revoked_ns:
            return Refused("this node's identity has been revoked")
        if store.cluster.awaits_revocations and not await self._enough_witnesses(node_id):
            return Refused("after a restore, the servers first hear which nodes were revoked", transient=True)
        await self._fix_open_claims(store.identities[node_id], hello.info)
        return Refused(problem) if (problem := self.false_claim(hello.info)) else None

    def false_claim(self, info: NodeInfo) -> str:
        identity = self._log.store.identities.get(info.id)
        if identity is None:
            return ""
        fixed = identity.claims or Claims()
        if fixed.site not in (ANY_SITE, info.site):
            joined, said = (f'the site "{site}"' if site else "no site" for site in (fixed.site, info.site))
            return (
                f"this node joined with {joined}, and its config names {said}. Change the config, "
                f"or have an operator run `moorage node allow -site={info.site} {info.id[:8]}`"
            )
        for field in ("name", "pool", "datacenter"):
            if getattr(fixed, field) not in ("", said := getattr(info, field)):
                return (
                    f'this node joined with the {field} "{getattr(fixed, field)}", and now says "{said}". '
                    f"Put that back, or have an operator run `moorage node allow -{field}=NEW {info.id[:8]}`"
                )
        return ""

    def with_fixed_meta(self, info: NodeInfo) -> NodeInfo:
        """Meta can change while a node runs, so a wrong value is overruled and does not cost it its link."""
        identity = self._log.store.identities.get(info.id)
        fixed = identity.claims.meta if identity and identity.claims else {}
        return replace(info, meta=info.meta | fixed) if fixed else info

    @property
    def authorities(self) -> str:
        return self._keys.authorities

    def revocations_changed(self) -> None:
        self._revocations = None

    def endorsement(self, node_id: str) -> Endorsement | None:
        store, keyring = self._log.store, self._keys.keyring
        if node_id not in store.identities or not self._key_is_shared:
            return None
        if self._revocations is None:
            self._revocations = endorsements.revocations(keyring, store)
        signed = endorsements.endorse(keyring, store, store.identities[node_id])
        return Endorsement(signed, self._revocations, self.authorities)

    async def _share_key(self) -> None:
        if not self._key_is_shared:
            try:
                await self._keys.ensure_key()
                self._key_is_shared = True
            except KeyringError as error:
                _log.warning("%s", error)

    async def _merge(self, revoked: tuple[NodeIdentity, ...]) -> None:
        known = self._log.store.revoked_identities
        if news := tuple(each for each in revoked if each.revoked_ns and each.node_id not in known):
            await self._log.write(MergeIdentities(news), self._term)
            names = ", ".join(identity.name for identity in news)
            _log.warning("these nodes were revoked after the snapshot, and stay so: %s", names)

    async def _enough_witnesses(self, node_id: str) -> bool:
        """A revoked node keeps quiet about itself, so one node's word is never enough."""
        store, now_s = self._log.store, self._log.world.clock.monotonic()
        self._witnesses.add(node_id)
        self._first_witness_s = min(self._first_witness_s, now_s)
        majority = (len(store.identities) - len(store.revoked_identities)) // 2 + 1
        heard = len(self._witnesses - store.revoked_identities.keys())
        if heard < max(majority, 2) and now_s - self._first_witness_s < _REVOCATIONS_WAIT_S:
            return False
        await self._log.write(MergeIdentities((), complete=True), self._term)
        return True

    async def _fix_open_claims(self, identity: NodeIdentity, info: NodeInfo) -> None:
        """What its join token left open is fixed by what is on record, or else by its first report."""
        node, fixed = self._log.store.nodes.get(info.id), identity.claims or Claims()
        first = node.info if node else info
        claims = Claims(
            fixed.name or first.name,
            fixed.pool or first.pool,
            fixed.datacenter or first.datacenter,
            fixed.meta,
            first.site if fixed.site == ANY_SITE else fixed.site,
        )
        if claims != fixed:
            await self._log.write(FixClaims(info.id, claims), self._term)
