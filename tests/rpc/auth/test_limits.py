"""What one caller, or a crowd, can take of an agent."""

import asyncio
import contextlib
import itertools
import select
import socket
import ssl
from collections import Counter

from chaos.live.cluster import LiveCluster
from chaos.live.waiting import until
from jobspec.config_file import load_config
from rpc.auth.listener import HANDSHAKE_STEPS_PER_TURN, Listener, Quota
from rpc.auth.tls import http_tls
from rpc.http.bodies import PUBLIC_BODY_BYTES
from rpc.http.exchange import MAX_BODY_BYTES, MAX_HELD_BYTES
from rpc.http.turns import TURNS_OF_REST, take_turn
from rpc.views.common import split_address
from tests.rpc.api.jobs import PATIENT, refusal
from tests.rpc.auth.helpers import TIMEOUT_S, client, status


def connect(address):
    return socket.create_connection(split_address(address), timeout=TIMEOUT_S)


def test_connections_and_bodies_are_bounded_and_given_back():
    limits = "limits { http_max_conns_per_client = 30 }"
    with LiveCluster(servers=1, nodes=0, server_config=PATIENT, config=limits) as cluster:
        server = cluster.servers[0]
        with contextlib.ExitStack() as held:
            for _ in range(30):
                held.enter_context(connect(server.http_address))
            assert held.enter_context(connect(server.http_address)).recv(12).endswith(b" 429")
        until("room for a connection", lambda: status(server.api, "GET", "/v1/jobs") == 200)

        head = b"PUT /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % MAX_BODY_BYTES
        with contextlib.ExitStack() as held:
            count = MAX_HELD_BYTES // MAX_BODY_BYTES + 2
            senders = [held.enter_context(connect(server.http_address)) for _ in range(count)]
            for sender in senders:
                sender.sendall(head + b" " * (MAX_BODY_BYTES - 1))
            assert select.select(senders, [], [], TIMEOUT_S)[0][0].recv(12).endswith(b" 429")
            assert status(server.api, "PUT", "/v1/search", {"Context": "all"}) == 200
        until("room for a body", lambda: status(server.api, "PUT", "/v1/jobs", b" " * MAX_BODY_BYTES) == 400)


def test_a_node_that_finds_the_port_full_says_so():
    limits = 'limits {\n rpc_max_conns_per_client = 1\n rpc_handshake_timeout = "5m"\n}'
    with LiveCluster(1, 0, config=limits) as cluster:
        host, _, port = cluster.servers[0].rpc_address.rpartition(":")
        with socket.create_connection((host, int(port))):
            node = cluster.add_node(wait=False)
            until("the reason", lambda: "it has too many connections" in node.log())


def test_a_stranger_cannot_make_a_server_decode_much(cluster):
    stranger = client(cluster.servers[0])
    for path in ("/v1/search", "/v1/acl/bootstrap"):
        assert refusal(stranger, "PUT", path, b" " * (PUBLIC_BODY_BYTES + 1))[0] == 413


def test_a_handshake_that_never_comes_is_dropped(cluster):
    server = cluster.servers[0]
    with contextlib.ExitStack() as held:
        http, rpc = (held.enter_context(connect(each)) for each in (server.http_address, server.rpc_address))
        with server.api.ssl_context.wrap_socket(
            connect(server.rpc_address), server_hostname="localhost"
        ) as slow:
            slow.sendall(b"GET /v1/node HTTP/1.1\r\n")
            for connection in (http, rpc, slow):
                with contextlib.suppress(ConnectionResetError):
                    assert connection.recv(1) == b""
    assert "Traceback" not in server.log()


def test_a_malformed_request_does_not_put_its_token_in_the_log(cluster):
    server, token = cluster.servers[0], cluster.founding.token
    for address in (server.http_address, server.rpc_address):
        with server.api.ssl_context.wrap_socket(connect(address), server_hostname="localhost") as connection:
            connection.sendall(f"GET / HTTP/1.1\r\nX-Nomad-Token {token}\r\n\r\n".encode())
            assert connection.recv(12).endswith(b" 400")
    assert token not in server.log()


def test_on_a_full_port_the_greediest_makes_room():
    async def scenario():
        with socket.create_server(("127.0.0.1", 0)) as port:
            made = asyncio.Queue()

            class Greeter(asyncio.Protocol):
                def connection_made(self, transport):
                    made.put_nowait(transport)

            async def dial(source):
                streams = await asyncio.open_connection(*port.getsockname(), local_addr=(source, 0))
                writers.append(streams[1])
                return streams[0], await made.get()

            listener, writers = Listener(port, None, Quota(0, 3, 1.0)), []
            serving = asyncio.create_task(listener.serve(Greeter))
            proven, transport = await dial("127.0.0.2")
            listener.exempt(transport)
            modest, _ = await dial("127.0.0.3")
            oldest, _ = await dial("127.0.0.2")
            newest, _ = await dial("127.0.0.2")
            await dial("127.0.0.4")
            assert await oldest.read() == b""
            assert not any(reader.at_eof() for reader in (proven, modest, newest))
            serving.cancel()
            for writer in writers:
                writer.close()

    asyncio.run(asyncio.wait_for(scenario(), TIMEOUT_S))


def test_a_crowd_of_handshakes_is_spread_over_many_turns(cluster):
    tls, turn, turns_of_hellos = http_tls(load_config([cluster.servers[0].config_dir])[0].tls), [0], []
    tls.sni_callback = lambda *_: turns_of_hellos.append(turn[0])
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        cluster.api.ssl_context.wrap_bio(
            ssl.MemoryBIO(), outgoing, server_hostname="localhost"
        ).do_handshake()
    hello = outgoing.read()

    async def scenario():
        with socket.create_server(("127.0.0.1", 0)) as port, contextlib.ExitStack() as held:
            for _ in range(40):
                held.enter_context(socket.create_connection(port.getsockname())).sendall(hello)
            serving = asyncio.create_task(
                Listener(port, tls, Quota(0, 100, TIMEOUT_S)).serve(asyncio.Protocol)
            )
            while len(turns_of_hellos) < 40:
                await asyncio.sleep(0)
                turn[0] += 1
            serving.cancel()

    asyncio.run(asyncio.wait_for(scenario(), TIMEOUT_S))
    assert max(Counter(turns_of_hellos).values()) <= HANDSHAKE_STEPS_PER_TURN


def test_a_crowd_of_costly_requests_leaves_the_loop_to_others_in_between(monkeypatch):
    async def scenario():
        now_s, turns, served = [0.0], [0], []
        monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: now_s[0])

        async def request(number):
            await take_turn()
            now_s[0] += 0.1
            served.append((number, turns[0]))

        async with asyncio.TaskGroup() as tasks:
            for number in range(100):
                tasks.create_task(request(number))
            while len(served) < 100:
                await asyncio.sleep(0)
                turns[0] += 1
        return served

    numbers, turns = zip(*asyncio.run(scenario()), strict=True)
    assert numbers == tuple(range(100))
    assert min(later - earlier for earlier, later in itertools.pairwise(turns)) >= TURNS_OF_REST
