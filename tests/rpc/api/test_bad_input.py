"""Every route, given malformed and ill-typed input, answers without a 500 and leaves the cluster working."""

import random
import re
import socket

import pytest

from rpc.api.app import ROUTER
from rpc.api_client import ApiError
from rpc.http.exchange import MAX_BODY_BYTES
from rpc.views.common import split_address
from tests.rpc.api.jobs import deploy, job_json, refusal

VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2**63,
    2**64 - 1,
    1.5,
    "",
    "g",
    "t",
    "\0",
    "é" * 600,
    [],
    [1],
    ["g"],
    {},
    {"a": None},
]
FIELDS = """
    Job JobID JobHCL JobVersion JobModifyIndex EnforceIndex EnforcePriorVersion Submission Source
    Variables Diff Count Target Group Stable EvalOptions All Groups Pause DrainSpec Deadline
    MarkEligible Meta Eligibility NodeID Prefix Text Context Task TaskName AllTasks Signal
"""
PARAMETERS = """
    prefix per_page next_token reverse filter stale wait pretty version diffs diff_version all purge
    choose task type path offset origin limit command tty node_id related resources topic
"""
TEXTS = [
    "",
    "0",
    "1",
    "-1",
    "x",
    "t",
    "stdout",
    "true",
    "9" * 40,
    "²",
    "%",
    "\0",
    "\n",
    "\udcff",
    "../..",
    "[]",
    "1e9s",
]
RAW_BODIES = [b"{", b"[]", b"null", b'"x"', b"\xff", b"[" * 5000, b'{"Job":' * 900 + b"1" + b"}" * 900]


def body(rng, depth=0):
    if depth == 0 and rng.random() < 0.15:
        return rng.choice(RAW_BODIES)
    if depth == 2 or (depth and rng.random() < 0.7):
        return rng.choice(VALUES)
    return {field: body(rng, depth + 1) for field in rng.sample(FIELDS.split(), rng.choice([1, 3, 12]))}


def test_no_route_fails_on_bad_input(small_cluster):
    api, rng = small_cluster.api, random.Random(7)
    (alloc,) = deploy(small_cluster, "target")
    known = {"job": "target", "alloc": alloc["ID"], "node": alloc["NodeID"], "eval": alloc["EvalID"]}
    known["deployment"] = api.get("/v1/job/target/deployment")["ID"]
    # Those that would really take the node or a server away have tests of their own.
    routes = [route for route in ROUTER.routes if not re.search("purge|operator|acl", route.path)]
    for route in sorted(routes, key=lambda route: ("GET" not in route.methods, "DELETE" in route.methods)):
        for _ in range(10):
            odd = rng.choice(["%00", "%ff", "%", "x" * 700, "%0d%0a"]) if rng.random() < 0.2 else None
            path = re.sub(r"\{(\w+)\+?\}", lambda name, odd=odd: odd or known.get(name[1], "x"), route.path)
            params = {
                name: rng.choice(TEXTS) for name in rng.sample(PARAMETERS.split(), rng.choice([0, 2, 6]))
            }
            payload = None if "GET" in route.methods else body(rng)
            try:
                with api.open(route.methods[0], path, payload, params=params):
                    pass
            except ApiError as error:
                assert 0 < error.status < 500 or "Enforcing" in error.message, (
                    path,
                    params,
                    payload,
                    error,
                )
    api.put(f"/v1/node/{alloc['NodeID']}/drain", {"MarkEligible": True})
    assert deploy(small_cluster, "afterwards")
    assert not any("Traceback" in member.log() for member in small_cluster.members)


@pytest.mark.parametrize(
    ("path", "payload", "words"),
    [
        ("/v1/jobs", b"{", "not valid JSON"),
        ("/v1/jobs", {}, "Job must be specified"),
        ("/v1/jobs", {"Job": 3}, "Job must be an object, not a number"),
        ("/v1/jobs", {"Job": job_json(), "JobModifyIndex": -1}, "JobModifyIndex must be at least 0"),
        ("/v1/jobs", {"Job": job_json() | {"Region": "mars"}}, '"mars"'),
        ("/v1/job/other", {"Job": job_json()}, "Job ID does not match"),
        ("/v1/node/n/drain", {"DrainSpec": {"Deadline": 2**63 - 1}}, "DrainSpec.Deadline must be at most"),
        ("/v1/node/n/drain", None, "body is empty"),
        ("/v1/node/n/eligibility", {"Eligibility": "maybe"}, "'maybe'"),
        ("/v1/jobs/parse", {"JobHCL": "job {"}, "input.hcl:1"),
        ("/v1/jobs/parse", {"JobHCL": f'job "x" {{ meta {{ a = file("{__file__}") }} }}'}, "file"),
    ],
)
def test_a_refusal_names_its_cause(small_cluster, path, payload, words):
    status, text = refusal(small_cluster.api, "PUT", path, payload)
    assert status == 400
    assert words in text


def test_names_are_read_in_any_case_and_null_is_the_default(small_cluster):
    reply = small_cluster.api.put("/v1/validate/job", {"job": job_json(), "Diff": None, "Unknown": 1})
    assert reply["Error"] == ""


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"GET /v1/jobs HTTP/1.1\r\nno colon\r\n\r\n",
        b"GET /v1/job/\xff\xfe?prefix=\xff HTTP/1.0\r\n\r\n",
        b"GET /v1/jobs?prefix=" + b"x" * 70_000 + b" HTTP/1.0\r\n\r\n",
        b"PUT /v1/jobs HTTP/1.0\r\nContent-Encoding: gzip\r\nContent-Length: 4\r\n\r\njunk",
        b"PUT /v1/jobs HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    ],
    ids=["header", "bytes", "length", "encoding", "chunk"],
)
def test_broken_http_gets_a_400_and_leaves_no_traceback(small_cluster, request_bytes):
    for member in small_cluster.members:
        with socket.create_connection(split_address(member.http_address), timeout=60) as connection:
            connection.sendall(request_bytes)
            assert connection.recv(12).endswith(b" 400")
        member.api.get("/v1/regions")
        assert "Traceback" not in member.log()


def test_an_oversized_body_is_refused_with_or_without_a_length(small_cluster):
    for payload in (b" " * (MAX_BODY_BYTES + 1), iter([b" " * MAX_BODY_BYTES, b" "])):
        assert refusal(small_cluster.api, "PUT", "/v1/jobs", payload)[0] == 413
