"""What a restore keeps of the joins since its snapshot."""

import pytest
from msgspec.structs import replace

from fsm.apply.identities import keep_identities
from fsm.records.acl import Claims, JoinToken, NodeIdentity
from fsm.store import Store

TILL = NodeIdentity("n1", "hash", "till", "token", claims=Claims("till", "tills", "north"))


def state(cluster_id, *identities):
    store = Store()
    store.clusters.put(replace(store.cluster, id=cluster_id))
    store.join_tokens.put(JoinToken("token", "secret", 0, max_uses=1))
    for identity in identities:
        store.identities.put(identity)
    return store


def test_a_join_token_that_was_used_up_stays_so():
    keep_identities(restored := state("a"), state("a", TILL))
    assert (restored.identities["n1"], restored.join_tokens["token"].uses) == (TILL, 1)


@pytest.mark.parametrize(("replaced_id", "datacenter"), [("a", "south"), ("fresh", "north")])
def test_only_the_same_cluster_has_a_later_word_on_claims(replaced_id, datacenter):
    moved = replace(TILL, claims=replace(TILL.claims, datacenter="south"))
    keep_identities(restored := state("a", TILL), state(replaced_id, moved))
    assert restored.identities["n1"].claims.datacenter == datacenter


def test_whoever_joined_fresh_servers_before_the_restore_is_not_carried_over():
    keep_identities(restored := state("a"), state("fresh", TILL))
    assert not restored.identities
