"""Whether a silent node has gone with its whole site, or on its own.

A site's nodes beat out of step, and redial out of step. So they fall silent one by one when the uplink fails,
and return one by one. Until a sibling shows that the uplink works, the node's per-site copies are held.
"""

from collections.abc import Callable

from fsm.records.base import SECOND
from fsm.records.node import Node, NodeStatus
from fsm.store import Store
from scheduler.nodes.brake import Contact

# On a link that keeps losing beats, a sibling counts once it has stayed ready for this many allowances.
_ALLOWANCES_ON_A_BAD_LINK = 3


def is_silent_alone(store: Store, node: Node, contact: Callable[[Node], Contact]) -> bool:
    """Whether a sibling has been heard for long enough, and late enough, that this node would have been."""
    siblings = store.nodes_by_site[node.info.site].values()
    return any(
        _shows_a_working_uplink(sibling, contact(sibling), node, contact(node))
        for sibling in siblings
        if sibling.id != node.id and sibling.status is NodeStatus.READY
    )


def _shows_a_working_uplink(sibling: Node, heard: Contact, node: Node, silent: Contact) -> bool:
    if heard.unheard_s >= silent.overdue_s:
        return False
    if heard.steady_s >= heard.allowance_s:
        return True
    ready_s = (heard.heard_ns - max(sibling.status_ns, node.status_ns)) / SECOND
    return node.went_dark and heard.steady_s > 0 and ready_s >= _ALLOWANCES_ON_A_BAD_LINK * heard.allowance_s
