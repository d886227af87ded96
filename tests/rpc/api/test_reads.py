"""Lists, pages, filters, blocking queries and events, against a real server."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import orjson
import pytest

from chaos.live.waiting import until
from rpc.http.lists import ROWS_PER_TURN
from tests.rpc.api.jobs import QUICK, SERVICE, deploy, job_json, refusal, source

MANY = [f"many/{number:03d}" for number in range(ROWS_PER_TURN + 30)]


@pytest.fixture(scope="module")
def api(small_cluster):
    job = job_json(count=0, group="update { max_parallel = 0 }")
    for number, name in enumerate(MANY):
        meta = {"parity": "odd" if number % 2 else "even"}
        small_cluster.api.put("/v1/jobs", {"Job": job | {"ID": name, "Name": name, "Meta": meta}})
    return small_cluster.api


def pages(api, path, **params):
    rows, token = [], None
    while True:
        reply = api.request("GET", path, params={**params, "next_token": token})
        assert len(reply.json()) <= params["per_page"]
        rows += reply.json()
        if not (token := reply.headers.get("X-Nomad-NextToken")):
            return [row["ID"] for row in rows]


def next_batch(response):
    while not (batch := orjson.loads(response.readline())):
        pass
    return batch


def test_a_long_list_arrives_whole_and_in_order(api):
    for params in ({}, {"pretty": ""}):
        assert [job["ID"] for job in api.get("/v1/jobs", prefix="many/", **params)] == MANY


def test_pages_cover_a_list_once_in_either_direction(api):
    assert pages(api, "/v1/jobs", prefix="many/", per_page=50) == MANY
    assert pages(api, "/v1/jobs", prefix="many/", per_page=65, reverse=True) == MANY[::-1]
    whole = [row["ID"] for row in api.get("/v1/evaluations")]
    assert pages(api, "/v1/evaluations", per_page=40)[: len(MANY)] == whole[: len(MANY)]


def test_a_filter_sees_the_whole_row_and_comes_before_paging(api):
    assert pages(api, "/v1/jobs", filter='Meta.parity == "odd"', per_page=30) == MANY[1::2]
    assert api.get("/v1/jobs", filter="Periodic is not nil") == []
    assert len(api.get("/v1/nodes", filter='Attributes["kernel.name"] == linux and Status == ready')) == 1


def test_a_job_s_id_may_hold_slashes_escaped_or_not(api):
    assert api.get("/v1/job/many/007")["ID"] == api.get("/v1/job/many%2F007/summary")["JobID"] == "many/007"


def test_search_says_when_it_is_cut_short(api):
    found = api.put("/v1/search", {"Prefix": "many/", "Context": "all"})
    assert (found["Matches"]["jobs"], found["Truncations"]["jobs"]) == (MANY[:20], True)
    assert (found["Matches"]["nodes"], found["Truncations"]["nodes"]) == (None, False)
    fuzzy = api.put("/v1/search/fuzzy", {"Text": "NY/007", "Context": "jobs"})
    assert fuzzy["Matches"] == {"jobs": [{"ID": "many/007", "Scope": ["default", "many/007"]}]}


def test_a_blocking_query_outlasts_other_changes_and_ends_with_its_own(small_cluster, api):
    deploy(small_cluster, "watched")
    index = api.request("GET", "/v1/job/watched").index
    assert api.wait("/v1/job/watched", index, wait_s=0.05)[1] == index
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(api.wait, "/v1/job/watched", index, wait_s=120)
        deploy(small_cluster, "unwatched")
        assert not waiting.done()
        small_cluster.run_job(source("watched", count=2))
        job, later = waiting.result()
    assert (job["Version"], later > index) == (1, True)


def test_events_follow_their_topics_and_resume_at_an_index(small_cluster, api):
    topics = ["Job:told", "Allocation:told"]
    with api.open("GET", "/v1/event/stream", params={"topic": topics}) as stream:
        assert stream.readline() == b"{}\n"
        deploy(small_cluster, "untold")
        deploy(small_cluster, "told")
        first, second = next_batch(stream), next_batch(stream)
    assert [(event["Type"], event["Key"]) for event in first["Events"]] == [("JobRegistered", "told")]
    assert second["Events"][0]["Payload"]["Allocation"]["JobID"] == "told"
    with api.open("GET", "/v1/event/stream", params={"topic": topics, "index": first["Index"] + 1}) as stream:
        assert next_batch(stream) == second


def test_services_come_and_go_with_their_allocations(small_cluster, api):
    allocs = deploy(small_cluster, "served", count=2, group=QUICK + SERVICE)
    entries = until("two entries", lambda: len(found := api.get("/v1/service/web")) == 2 and found)
    assert {entry["AllocID"] for entry in entries} == {alloc["ID"] for alloc in allocs}
    assert api.get("/v1/job/served/services") == entries
    assert api.get("/v1/service/web", choose="1|key")[0] in entries
    assert api.get("/v1/services")[0]["Services"] == [{"ServiceName": "web", "Tags": []}]
    api.delete("/v1/job/served")
    until("an empty catalog", lambda: api.get("/v1/services") == [])


def test_an_explanation_outlives_its_allocation(small_cluster, api):
    (alloc,) = deploy(small_cluster, "explained")
    api.delete("/v1/job/explained", purge=True)
    until(
        "collection", lambda: api.put("/v1/system/gc") or not api.get("/v1/allocations", prefix=alloc["ID"])
    )
    story = api.get(f"/v1/allocation/{alloc['ID'][:7]}/explain")
    assert (story["AllocID"], story["Collected"]) == (alloc["ID"], True)
    assert "node1" in story["Decisions"][0]["Text"]
    small_cluster.run_job(source("crowded", cpu=90_000))
    assert "cpu" in until("a wait", lambda: api.get("/v1/job/crowded/explain")["Waits"])[0]["Text"]


@pytest.mark.parametrize(
    ("method", "path", "params", "status", "words"),
    [
        ("GET", "/v1/job/web/actions", {}, 501, "task actions"),
        ("GET", "/v1/volumes", {}, 501, "CSI"),
        ("GET", "/v1/jobs", {"region": "other"}, 501, "one region"),
        ("GET", "/v1/nothing", {}, 404, "no such route"),
    ],
)
def test_what_is_unsupported_says_so(api, method, path, params, status, words):
    given, text = refusal(api, method, path, **params)
    assert given == status
    assert words in text


def test_a_scaling_message_is_not_dropped_in_silence(api):
    path, request = f"/v1/job/{MANY[0]}/scale", {"Count": 0, "Target": {"Group": "g"}}
    assert "no scaling events" in api.put(path, request | {"Message": "night"})["Warnings"]
    assert api.put(path, request | {"Message": "submitted using the Nomad CLI"})["Warnings"] == ""


def test_a_crowd_of_blocking_queries_each_get_the_whole_answer_to_their_own_question(api):
    index = api.request("GET", "/v1/jobs").headers["X-Nomad-Index"]
    prefixes = ["many/", "many/00", "many/12"] * 6

    def poll(prefix):
        reply = api.request("GET", "/v1/jobs", params={"index": index, "prefix": prefix})
        return int(reply.headers["X-Nomad-Index"]) > int(index), [row["ID"] for row in reply.json()]

    with ThreadPoolExecutor(len(prefixes)) as pool:
        answers = pool.map(poll, prefixes)
        api.put("/v1/jobs", {"Job": api.get("/v1/job/many%2F000") | {"ID": "herd", "Name": "herd"}})
        assert list(answers) == [(True, MANY), (True, MANY[:10]), (True, MANY[120:])] * 6
    api.delete("/v1/job/herd", purge=True)


def test_readers_who_take_nothing_are_bounded_and_a_small_reply_still_gets_through(small_cluster):
    api, job = small_cluster.api, job_json(count=0, group="update { max_parallel = 0 }")
    job["TaskGroups"][0]["Tasks"][0]["Templates"] = [
        {"DestPath": f"local/{number}", "EmbeddedTmpl": "x" * 500_000} for number in range(7)
    ]
    # Two versions, so that the reply is more than any kernel buffers.
    for release in "12":
        api.put("/v1/jobs", {"Job": job | {"ID": "large", "Name": "large", "Meta": {"release": release}}})
    with contextlib.ExitStack() as stalled:

        def ask_and_stall():
            reader = stalled.enter_context(socket.socket())
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            reader.connect(("127.0.0.1", int(api.address.rpartition(":")[2])))
            reader.sendall(b"GET /v1/job/large/versions HTTP/1.1\r\nHost: localhost\r\n\r\n")
            return reader.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL)[-3:]

        assert b"429" in (ask_and_stall() for _ in range(200))
        assert api.get("/v1/job/large/summary")["JobID"] == "large"
    assert until("room again", lambda: api.get("/v1/job/large"))["ID"] == "large"
    api.delete("/v1/job/large", purge=True)
