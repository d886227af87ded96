"""The client against a server that answers with given bytes."""

import contextlib
import socket
import threading

import pytest

from chaos.live.ports import Ports
from rpc.api_client import ApiClient, ApiError, NoReplyError, UnreachableError, segment


@contextlib.contextmanager
def answering(reply):
    requests = []

    def serve():
        with listener.accept()[0] as connection:
            requests.append(connection.recv(65536).decode())
            connection.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", requests
        thread.join()


def test_a_request_carries_the_token_and_quoted_names():
    with answering(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n[1]") as (address, requests):
        api = ApiClient(f"{address}/behind/proxy/", token="secret")
        assert api.get(f"/v1/job/{segment('a/b ç?')}", all=True, left_out=None, path="x y") == [1]
    assert requests[0].startswith("GET /behind/proxy/v1/job/a%2Fb%20%C3%A7%3F?all=true&path=x+y HTTP")
    assert "X-Nomad-Token: secret" in requests[0]


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (b"HTTP/1.1 404 Not Found\r\nContent-Length: 13\r\n\r\njob not found", ApiError, "job not found"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n<html>", ApiError, "not JSON"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n[1]", NoReplyError, "broke off"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n[]\r\n", NoReplyError, "broke off"),
        (b"SSH-2.0-OpenSSH\r\n", NoReplyError, "not HTTP"),
        (b"", NoReplyError, "no reply"),
    ],
)
def test_each_failure_says_what_is_known(reply, kind, words):
    with answering(reply) as (address, _), pytest.raises(ApiError, match=words) as caught:
        ApiClient(address).get("/v1/jobs")
    assert type(caught.value) is kind


def test_a_write_with_no_reply_says_that_its_outcome_is_unknown():
    with answering(b"") as (address, _), pytest.raises(NoReplyError, match="may or may not"):
        ApiClient(address).delete("/v1/job/web")


def test_a_refused_connection_means_that_nothing_was_done():
    with contextlib.closing(Ports()) as ports, pytest.raises(UnreachableError, match="connection refused"):
        ApiClient(f"127.0.0.1:{ports.reserve()}").put("/v1/system/gc")
