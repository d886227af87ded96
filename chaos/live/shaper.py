"""Turns the flows that faults ask for into Toxiproxy's toxics."""

from chaos.live.link import Link
from chaos.live.links import Links
from chaos.runner.cluster import Flow
from chaos.schedules.profiles import PROFILES

# A toxic's kind to its attributes.
Toxics = dict[str, dict[str, int]]


def toxics_for(flow: Flow) -> Toxics:
    toxics: Toxics = {}
    if flow.cut:
        toxics["timeout"] = {"timeout": 0}
    if flow.delay_s or flow.jitter_s:
        # A flow's jitter only adds to its delay; Toxiproxy's goes both ways.
        middle_ms, spread_ms = round((flow.delay_s + flow.jitter_s / 2) * 1000), round(flow.jitter_s * 500)
        toxics["latency"] = {"latency": middle_ms, "jitter": spread_ms}
    if flow.bytes_per_s:
        toxics["bandwidth"] = {"rate": max(1, flow.bytes_per_s // 1000)}
    if flow.sliced:
        toxics["slicer"] = {"average_size": 32, "size_variation": 24, "delay": 0}
    return toxics


def put_nodes_on(links: Links, nodes: list[str], profile: str) -> None:
    shaper, flow = Shaper(links), Flow().through(PROFILES[profile])
    for link in links.all():
        if link.dialer in nodes and link.server not in nodes:
            shaper.set(link.dialer, link.server, flow, flow)


class Shaper:
    """It changes only what differs, since removing a `timeout` toxic closes its connections."""

    def __init__(self, links: Links) -> None:
        self._links, self._all = links, links.all()
        self._toxics: dict[tuple[Link, str], Toxics] = {}
        self._refusing: dict[Link, bool] = {}

    def set(self, one: str, other: str, there: Flow, back: Flow) -> None:
        for link in self._between(one, other):
            sent, received = (there, back) if link.dialer == one else (back, there)
            self._shape(link, "upstream", toxics_for(sent))
            self._shape(link, "downstream", toxics_for(received))
            if self._refusing.get(link, False) != there.refused:
                self._refusing[link] = there.refused
                self._links.set_refusing(link, there.refused)

    def reset(self, one: str, other: str) -> None:
        for link in self._between(one, other):
            if not self._refusing.get(link):
                self._links.set_refusing(link, True)
                self._links.set_refusing(link, False)

    def _between(self, one: str, other: str) -> list[Link]:
        return [link for link in (Link(one, other), Link(other, one)) if link in self._all]

    def _shape(self, link: Link, stream: str, wanted: Toxics) -> None:
        present = self._toxics.get((link, stream), {})
        for kind, attributes in present.items():
            if wanted.get(kind) != attributes:
                self._links.remove_toxic(link, f"{kind}-{stream}")
        for kind, attributes in wanted.items():
            if present.get(kind) != attributes:
                self._links.add_toxic(link, f"{kind}-{stream}", kind, stream, **attributes)
        self._toxics[link, stream] = wanted
