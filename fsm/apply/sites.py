"""What operators say of a site."""

from fsm.apply.liveness import evaluate_per_node_jobs
from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import ChangeSite
from fsm.records.cluster import Refusal
from fsm.records.site import Site

MAX_META_KEYS = 64


def change(transaction: Transaction, command: ChangeSite) -> None:
    store, index = transaction.store, transaction.index
    old = store.site(command.name)
    meta = {key: value for key, value in sorted((old.meta | command.meta).items()) if value is not None}
    if len(meta) > MAX_META_KEYS:
        raise RefusedError(Refusal.INVALID, f"a site's meta is limited to {MAX_META_KEYS} keys")
    site = Site(old.name, meta, command.time_zone or old.time_zone)
    if site == Site(old.name):
        store.sites.delete(old.name)
    else:
        store.sites.put(Site(site.name, site.meta, site.time_zone, old.create_index or index, index))
    # Constraints read its meta, and update windows its time zone.
    for node in store.nodes_by_site.sorted(old.name):
        evaluate_per_node_jobs(transaction, node.id)
