"""The links of a live cluster: one Toxiproxy proxy for each agent and each other that it dials."""

import contextlib
import os
import threading
from collections.abc import Collection, Iterator
from typing import Any

from toxiproxy import Proxy, Toxiproxy
from toxiproxy.exceptions import InvalidToxic, NotFound, ProxyExists

from chaos.live.link import Link, links_of
from chaos.live.ports import HOST
from chaos.live.waiting import LiveError

# toxiproxy-python keeps its server's address in a class attribute, so clusters take turns.
_TURN = threading.RLock()
_CUT = "cut"


class Links:
    """Drives the Toxiproxy server whose API is on `port`. It keeps no state of its own."""

    def __init__(self, port: int) -> None:
        self.port = port

    def answers(self) -> bool:
        with self._toxiproxy() as toxiproxy:
            return bool(toxiproxy.running())

    def add(self, link: Link, listen: str, upstream: str) -> None:
        with self._toxiproxy() as toxiproxy:
            toxiproxy.create(upstream=upstream, name=link.name, listen=listen)

    def close_with_resets(self, link: Link) -> None:
        """From now on, new connections end with a TCP reset, whatever ends them.

        Toxiproxy sends one only on a connection that had a `reset_peer` toxic when it opened; added later,
        the toxic closes politely. With a toxicity of 0 it never strikes by itself.
        """
        with self._toxiproxy():
            _proxy(link).add_toxic(type="reset_peer", toxicity=0.0)

    def all(self) -> list[Link]:
        with self._toxiproxy() as toxiproxy:
            return sorted(Link.named(name) for name in toxiproxy.proxies())

    def of(self, name: str, peers: Collection[str] | None = None) -> list[Link]:
        return links_of(self.all(), name, peers)

    def add_toxic(self, link: Link, name: str, kind: str, stream: str, **attributes: Any) -> None:
        """The stream is "upstream" for what the dialer sends, and "downstream" for what it receives."""
        with self._toxiproxy(), contextlib.suppress(ProxyExists):
            _proxy(link).add_toxic(name=name, type=kind, stream=stream, attributes=attributes)

    def remove_toxic(self, link: Link, name: str) -> None:
        with self._toxiproxy(), contextlib.suppress(NotFound):
            _proxy(link).destroy_toxic(name)

    def set_refusing(self, link: Link, refusing: bool) -> None:
        with self._toxiproxy():
            _proxy(link).disable() if refusing else _proxy(link).enable()

    def cut(self, name: str, peers: Collection[str] | None = None) -> None:
        """A silent black hole: connections open and stay open, and nothing gets through."""
        for link in self.of(name, peers):
            for stream in ("upstream", "downstream"):
                self.add_toxic(link, f"{_CUT}-{name}-{stream}", "timeout", stream, timeout=0)

    def heal(self, name: str | None = None) -> None:
        """Undo the cut of one agent, or every fault of every link."""
        if name is None:
            with self._toxiproxy() as toxiproxy:
                toxiproxy.reset()
            return
        for link in self.of(name):
            for stream in ("upstream", "downstream"):
                self.remove_toxic(link, f"{_CUT}-{name}-{stream}")

    @contextlib.contextmanager
    def _toxiproxy(self) -> Iterator[Any]:
        with _TURN:
            _keep_loopback_off_http_proxies()
            toxiproxy = Toxiproxy()
            toxiproxy.update_api_consumer(HOST, self.port)
            try:
                yield toxiproxy
            except (OSError, InvalidToxic, NotFound, ProxyExists, KeyError) as error:
                raise LiveError(f"Toxiproxy on port {self.port} failed: {error}") from None


def _proxy(link: Link) -> Any:
    # Toxiproxy.get_proxy would fetch every proxy; only the name is ever used.
    return Proxy(name=link.name, upstream="", enabled=True, listen="")


def _keep_loopback_off_http_proxies() -> None:
    """toxiproxy-python's requests obey http_proxy, and it offers no way to say otherwise."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if exempt != "*" and HOST not in exempt.split(","):
        os.environ["no_proxy"] = f"{exempt},{HOST}".lstrip(",")
