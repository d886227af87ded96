"""Which variables a task may read. Servers ask before they send a node one, and nodes ask for each task."""

from typing import NamedTuple

from fsm.records.acl import VariableAccess
from fsm.records.scopes import name_of, namespace_of
from fsm.records.variable import SITES_PREFIX, paths_below, readable_paths, site_of
from rpc.auth.grants import Grants, merged


class Reader(NamedTuple):
    """A task, on a node of `site`."""

    job_id: str
    group: str
    task: str
    site: str

    def own_paths(self) -> tuple[str, ...]:
        """The keys that it reads with no policy."""
        job_id, group, task, site = self
        in_site = paths_below(f"{SITES_PREFIX}/{site}", job_id, group, task)[1:] if site else ()
        return readable_paths(job_id, group, task) + in_site

    def may_read(self, key: str, access: VariableAccess) -> bool:
        if namespace_of(key) != namespace_of(self.job_id):
            return False
        # No policy opens one site's variables to another's nodes.
        if (owner := site_of(name_of(key))) is not None and not (self.site and owner == self.site):
            return False
        if key in self.own_paths() or (owner is not None and access.whole_site):
            return True
        rules = (each.rules for each in access.policies if each.job and each.job.covers(*self[:3]))
        return Grants(rules=merged(rules)).on_variable(key, "read")
