"""Each operation passes its checker, does what it is for, and fails that checker once a bug is patched in."""

from typing import NamedTuple

import pytest
from msgspec.structs import replace

from chaos.schedules.schedule import parse
from chaos.sim.batch import Experiment
from chaos.sim.images import SimImages
from client.allocs.alloc_runner import AllocRunner
from client.allocs.services import ServiceMonitor
from client.link import session
from fsm.apply import acl, failover, identities, reports
from fsm.commands import FixClaims
from fsm.raft.membership import Membership
from fsm.records.acl import Claims
from fsm.store import Store
from rpc.api import acl as acl_routes
from rpc.api import identities as identity_routes
from rpc.api import job_writes, variables
from rpc.server.log import Log
from rpc.server.nodes.identities import Identities
from scheduler.feasibility import constraints


class Case(NamedTuple):
    scenario: str
    invariant: str
    # What to patch, and with what.
    bug: tuple
    reaches: str = ""


async def _submit_nothing(call, command):
    return call.server.store.index


async def _do_nothing(*_):
    pass


CASES = {
    "an upgrade raises the level": Case(
        """
        cluster servers=3 nodes=2 heartbeat=4s old_servers=3 old_nodes=1
        0s run web count=2
        3s upgrade s1,s2 for=1s
        8s upgrade s3,n2 for=1s
        12s heal
        """,
        "I9",
        (Log, "supported_level", lambda _: 1),
        "node rose to a new level",
    ),
    "a removed server is replaced": Case(
        """
        cluster servers=3 nodes=1 heartbeat=4s
        0s run web
        3s remove-server leader for=2s
        9s heal
        """,
        "R2",
        (Membership, "_has_caught_up", lambda self, *_: not self._log.roster.removed),
        "server replaced",
    ),
    "a token makes one child, in a namespace": Case(
        """
        cluster servers=1 nodes=1
        0s run team::task type=batch parameterized=true run=1s
        1s dispatch team::task token=a
        2s dispatch team::task token=a
        5s heal
        """,
        "I17",
        (Store, "children", lambda *_: []),
        "job dispatched",
    ),
    "a variable reads as it was written, with ACLs": Case(
        """
        cluster servers=1 nodes=1 acls=true
        0s run web
        1s put var/a
        2s get var/a
        3s heal
        """,
        "R1",
        (variables, "_submit", _submit_nothing),
    ),
    "a group that does not exist is not scaled": Case(
        """
        cluster servers=1 nodes=1
        0s run web
        5s mistake web pick=0
        6s heal
        """,
        "R1",
        (job_writes, "decide_scale", lambda _, command: replace(command, group="g1")),
    ),
    "a revoked machine stays out after a restore": Case(
        """
        cluster servers=1 nodes=1 acls=true
        0s run web
        1s join machine/a
        2s save
        3s revoke machine/a
        4s restore
        5s join machine/a
        6s heal
        """,
        "R1",
        (identities, "replace", lambda row, **_: row),
    ),
    "a constraint bars nodes": Case(
        """
        cluster servers=1 nodes=3 labels=true
        0s run web type=system place=semver
        5s heal
        """,
        "I8",
        (constraints, "holds", lambda *_: True),
    ),
    "a constraint leaves nodes": Case(
        """
        cluster servers=1 nodes=3 labels=true
        0s run web place=integer
        5s heal
        """,
        "I3",
        (constraints, "_comparable", lambda left, right: (right, right)),
    ),
    "a failing check fails its version": Case(
        """
        cluster servers=1 nodes=1
        0s run web service=true check=failing progress_deadline=6s
        10s heal
        """,
        "I9",
        (ServiceMonitor, "healthy", True),
        "deployment failed",
    ),
    "an image that is needed stays": Case(
        """
        cluster servers=1 nodes=1 docker_nodes=1
        0s run web image=true
        3s update web
        20s heal
        """,
        "I6",
        (SimImages, "pulled", lambda self: dict.fromkeys(self._uses, ())),
        "image removed",
    ),
    "a signal reaches its task": Case(
        """
        cluster servers=1 nodes=1
        0s run web helper=sidecar
        5s signal web task=helper
        6s heal
        """,
        "I6",
        (AllocRunner, "task", lambda self, _: self.tasks["main"]),
    ),
    "a join token is for one machine": Case(
        """
        cluster servers=1 nodes=1 acls=true
        0s run web
        1s join machine/a
        2s join machine/b same_token=true
        3s heal
        """,
        "R1",
        (identities, "_count_use", lambda *_: None),
    ),
    "a token expires": Case(
        """
        cluster servers=1 nodes=1 heartbeat=10s acls=true
        0s run web
        1s use-token
        2s heal
        """,
        "R1",
        (acl_routes, "expiry_ns", lambda *_: 0),
    ),
    "ACLs are bootstrapped once": Case(
        """
        cluster servers=1 nodes=1 acls=true bootstrap=true
        0s bootstrap
        0s run web
        1s bootstrap
        2s heal
        """,
        "R1",
        (acl, "_add_first_token", lambda *_: None),
    ),
    "new servers keep a revoked machine out": Case(
        """
        cluster servers=1 nodes=2 acls=true
        0s run web
        1s join machine/a
        2s save
        3s revoke machine/a
        8s lose-servers servers for=1s
        25s join machine/a
        26s heal
        """,
        "R1",
        (Identities, "_merge", _do_nothing),
    ),
    "a node outlives frames that break the protocol": Case(
        """
        cluster servers=1 nodes=1
        0s run web
        3s garble n1 for=60s
        63s heal
        """,
        "Up",
        (session, "MalformedFrameError", ArithmeticError),
    ),
    "a revoked node is cut off, and a new machine takes its name": Case(
        """
        cluster servers=1 nodes=2 acls=true
        0s run web type=system
        3s revoke-node n1 for=12s
        20s heal
        """,
        "R1",
        (identity_routes, "RevokeNode", lambda node_id, **_: FixClaims(node_id, Claims())),
    ),
    "a node that leaves its site takes no copy along": Case(
        """
        cluster servers=1 nodes=1 sites=1
        0s run web per_site=true
        3s leave-site n1 for=15s
        20s heal
        """,
        "S1",
        (reports, "evaluate_per_site_jobs", lambda *_: None),
    ),
    "a released slot runs on the machine that is left": Case(
        """
        cluster servers=1 nodes=3 sites=1
        0s run web per_site=true failover=fenced failover_after=3s
        8s site-release n1
        40s heal
        """,
        "S2",
        (failover, "_drop_seat", lambda *_, **__: None),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_judged(name, monkeypatch):
    case = CASES[name]
    experiment = Experiment(parse(case.scenario, name))
    verdict = experiment.run(0).verdict
    assert verdict.violations == []
    assert not case.reaches or verdict.reached[case.reaches]
    monkeypatch.setattr(*case.bug)
    assert case.invariant in experiment.run(0).verdict.broken


def test_secrets_leave_a_seed_its_digest():
    experiment = Experiment(parse(CASES["a variable reads as it was written, with ACLs"].scenario, "test"))
    assert experiment.run(0).digest == experiment.run(0).digest
