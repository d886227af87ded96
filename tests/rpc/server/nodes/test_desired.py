"""Which jobs a desired set brings along, and what the node makes of the others."""

import random

from msgspec.structs import replace

from client.link.jobs import JobFetcher
from fsm.records.acl import VariableAccess
from rpc.link import compression
from rpc.link.protocol import Revision, encode
from rpc.server.nodes.desired import DesiredFeed
from rpc.server.nodes.jobs import JobSource
from tests.support.workbench import Bench, make_job, node_info


def whole_set(texts):
    bench = Bench()
    bench.join(node_info("A", slots=len(texts)))
    for number, text in enumerate(texts):
        bench.run(make_job(f"job{number}", task={"Env": {"TEXT": text}}))
    return DesiredFeed("A", JobSource(bench.store), b"").next_frame(bench.store, VariableAccess())


def test_small_jobs_that_are_alike_all_come_along():
    desired = whole_set(["much the same " * 50] * 20)
    assert (len(desired.versions), desired.job_digests) == (20, {})


def test_jobs_that_would_hold_up_an_ack_are_left_to_be_fetched():
    desired = whole_set([random.Random(number).randbytes(350).hex() for number in range(20)])
    assert 15 <= len(desired.job_digests) < 20
    assert len(compression.compress(encode([version.job for version in desired.versions]))) < 3072


def test_a_known_job_is_taken_on_trust_only_within_one_history():
    first = whole_set(["text"])
    (version,) = first.versions
    stand_in = replace(version, job=replace(version.job, task_groups=()))
    again = replace(first, versions=(stand_in,), job_digests={version.index: bytes(16)})
    fetcher = JobFetcher(list)
    fetcher.take(first)
    assert fetcher.take(again).versions == (version,)
    assert not list(fetcher.requests())
    restored = replace(again, revision=Revision(first.revision.generation + 1, first.revision.index))
    assert fetcher.take(restored).allocs == ()
    assert [request.index for request in fetcher.requests()] == [version.index]
