"""The way from one agent to another that it dials."""

from collections.abc import Collection, Iterable
from typing import NamedTuple


class Link(NamedTuple):
    dialer: str
    server: str

    @property
    def name(self) -> str:
        return f"{self.dialer}_to_{self.server}"

    @classmethod
    def named(cls, name: str) -> "Link":
        return cls(*name.split("_to_"))


def links_of(links: Iterable[Link], name: str, peers: Collection[str] | None = None) -> list[Link]:
    """Those between one agent and its peers (by default, all), whichever end dials."""
    return [
        link
        for link in links
        if name in link and (peers is None or (link.server if link.dialer == name else link.dialer) in peers)
    ]
