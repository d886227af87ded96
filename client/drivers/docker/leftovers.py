"""Removing the containers of a node whose agent has gone for good."""

import contextlib
import socket

from client.supervisor import containers

_TIMEOUT_S = 30.0


def remove_containers(supervisor_folder: str) -> None:
    """They are killed in any case, and removed if their engine answers."""
    tickets = containers.Tickets(supervisor_folder)
    for ticket in (ticket for alloc_id in tickets.alloc_ids() for ticket in tickets.of(alloc_id)):
        if not ticket.container_id:
            continue
        containers.kill(ticket.container_id)
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as engine:
            engine.settimeout(_TIMEOUT_S)
            engine.connect(ticket.engine_socket)
            engine.sendall(f"DELETE /containers/{ticket.container_id}?force=1&v=1 HTTP/1.0\r\n\r\n".encode())
            engine.recv(1)
