from fsm.records.acl import NodeIdentity
from fsm.records.node import Node, NodeInfo, Room
from fsm.store import Store
from rpc.server.nodes.rosters import Rosters


def test_a_revocation_changes_the_roster_of_that_site_alone():
    rosters = Rosters(store := Store())
    for name in ("a1", "a2", "b1"):
        store.nodes.put(Node(NodeInfo(name, name, Room(), site=name[0], sibling_certificate=b"c"), 0))
    assert [each.id for each in rosters.of("a")[0].siblings] == ["a1", "a2"]
    store.identities.put(NodeIdentity("a2", "", revoked_ns=1))
    assert sorted(rosters.changed(store.changes[-1])) == ["a1", "a2"]
    assert [each.id for each in rosters.of("a")[0].siblings] == ["a1"]
