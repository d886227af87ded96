from rpc.link.disks import DiskRequest, NoDisk, Verdict
from rpc.server.nodes.disks import PATIENCE_NS, source_node
from tests.scenarios.script import Script


def test_only_the_slots_successor_may_fetch_a_disk():
    script = Script()
    for line in (
        "nodes n1",
        "job db carry=true",
        "job other carry=true",
        "report a1 a2 healthy",
        "nodes n2 n3",
    ):
        script.play(line)
    script.play("drain n1")
    bench = script.bench
    old, new = sorted(bench.store.allocs_by_job["db"].values(), key=lambda alloc: alloc.create_index)
    stranger = next(alloc for alloc in bench.store.allocs_by_job["other"].values() if alloc.stop)

    def ask(node_id, source, later_ns=0):
        return source_node(bench.store, node_id, DiskRequest(new.id, source.id), bench.now_ns + later_ns)

    assert ask(new.node_id, old) == "n1"
    assert isinstance(ask(new.node_id, stranger), NoDisk)
    assert isinstance(ask(({"n2", "n3"} - {new.node_id}).pop(), old), NoDisk)
    bench.silence("n1")
    assert ask(new.node_id, old).verdict is Verdict.LATER
    assert ask(new.node_id, old, PATIENCE_NS).verdict is Verdict.LOST
    bench.report(new, "healthy")
    assert "no such successor" in ask(new.node_id, old).reason
