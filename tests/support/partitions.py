"""One job on the workbench, whose node is cut off."""

from fsm.records.base import HOUR, SECOND
from tests.support.workbench import Bench, make_job, node_info

TOLERANT = {"LostAfter": HOUR}
FENCED = {"StopOnClientAfter": 30 * SECOND}


def cut_off(disconnect):
    """Returns the bench and the copy on n1. Any replacement runs on n2."""
    bench = Bench()
    bench.join(node_info("n1"))
    bench.run(make_job("web", {"Disconnect": disconnect, "Update": {"MaxParallel": 0}}))
    [original] = bench.store.allocs.values()
    bench.report(original, "started")
    bench.join(node_info("n2"))
    bench.silence("n1")
    bench.settle()
    for replacement in bench.store.allocs_by_node.sorted("n2"):
        bench.report(replacement, "started")
    return bench, original


def heal(bench):
    bench.join(node_info("n1"))
    bench.settle()
