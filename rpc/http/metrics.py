"""What every agent's `/v1/metrics` shares: its two formats, and the measures of the process itself."""

import asyncio
import socket
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from aiohttp import web

from fsm.release import VERSION
from jobspec.config import AgentConfig
from rpc.http.errors import ApiError
from rpc.http.exchange import Exchange
from rpc.views.common import Json

if TYPE_CHECKING:
    import prometheus_client

_LAG_PROBE_S = 0.25
_LAG_WINDOW_S = 60
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"

Series = list[tuple[dict[str, str], float]]

# A process has one event loop, whatever roles it plays.
_lags_s: deque[float] = deque(maxlen=round(_LAG_WINDOW_S / _LAG_PROBE_S))


@dataclass(frozen=True)
class Metric:
    """A counter if its name ends in `_total`, and else a gauge."""

    name: str
    help: str
    # One number, one for each value of `label`, or each with its own labels.
    value: float | Mapping[str, float] | Series
    label: str = ""

    @property
    def is_counter(self) -> bool:
        return self.name.endswith("_total")

    def samples(self) -> Series:
        if isinstance(self.value, list):
            return [(labels, float(value)) for labels, value in self.value]
        if isinstance(self.value, Mapping):
            return [({self.label: str(key)}, float(value)) for key, value in self.value.items()]
        return [({}, float(self.value))]


async def measure_loop_lag(_: web.Application) -> AsyncIterator[None]:
    """For as long as the application runs."""
    probe = asyncio.create_task(_probe_loop())
    yield
    probe.cancel()


async def _probe_loop() -> None:
    loop = asyncio.get_running_loop()
    while True:
        due_s = loop.time() + _LAG_PROBE_S
        await asyncio.sleep(_LAG_PROBE_S)
        _lags_s.append(max(0.0, loop.time() - due_s))


def send_metrics(call: Exchange, of_roles: list[Metric], config: AgentConfig) -> web.Response:
    metrics = [*_as_configured(of_roles, config), *_of_process()]
    match call.text("format"):
        case "prometheus":
            return web.Response(body=_as_prometheus(metrics), headers={"Content-Type": _PROMETHEUS_TEXT})
        case "" | "json":
            return call.json(_as_json(metrics))
    raise ApiError(400, 'Expect "prometheus" or "json" for `format` query string parameter')


def _as_configured(metrics: list[Metric], config: AgentConfig) -> Iterator[Metric]:
    """The `telemetry` block governs those that have Nomad's names."""
    telemetry = config.telemetry
    host = config.name if telemetry.use_node_name else socket.gethostname()
    for metric in metrics:
        if not metric.name.startswith("nomad."):
            yield metric
        elif telemetry.publishes(metric.name):
            more = {} if telemetry.disable_hostname else {"host": host}
            yield Metric(
                metric.name, metric.help, [(labels | more, value) for labels, value in metric.samples()]
            )


def _of_process() -> list[Metric]:
    import psutil

    lag_s, memory = max(_lags_s, default=0.0), psutil.Process().memory_info()
    return [
        Metric("moorage_build_info", "The release that this agent runs.", {VERSION: 1}, "version"),
        Metric("moorage_event_loop_lag_seconds", "The longest delay of a timer in the last minute.", lag_s),
        Metric("process_cpu_seconds_total", "CPU time of the agent, without its tasks.", time.process_time()),
        Metric("process_resident_memory_bytes", "Memory of the agent, without its tasks.", memory.rss),
    ]


def _as_prometheus(metrics: list[Metric]) -> bytes:
    # Slow to import, and many agents are never scraped.
    from prometheus_client import CollectorRegistry, generate_latest
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
    from prometheus_client.registry import Collector

    class Taken(Collector):
        def collect(self) -> Iterator["prometheus_client.Metric"]:
            for metric in metrics:
                kind = CounterMetricFamily if metric.is_counter else GaugeMetricFamily
                family = kind(name := metric.name.replace(".", "_"), metric.help or metric.name)
                for labels, value in metric.samples():
                    family.add_sample(name, labels, value)
                yield family

    registry = CollectorRegistry()
    registry.register(Taken())
    return generate_latest(registry)


def _as_json(metrics: list[Metric]) -> Json:
    """Nomad's shape, though a counter here counts from the agent's start."""
    gauges: list[Json] = []
    counters: list[Json] = []
    for metric in metrics:
        for labels, value in metric.samples():
            named = {"Name": metric.name, "Labels": labels}
            if metric.is_counter:
                counters.append(named | {"Count": int(value), "Sum": value})
            else:
                gauges.append(named | {"Value": value})
    timestamp = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S +0000 UTC")
    return {"Timestamp": timestamp, "Gauges": gauges, "Counters": counters, "Points": [], "Samples": []}
