"""Garbage collection: deleting what is over, at intervals or on request."""

import asyncio
from dataclasses import astuple

from fsm.commands import Collect
from fsm.records.base import SECOND
from jobspec.config import ServerConfig
from rpc.server.log import Log
from scheduler.gc import Thresholds, garbage

_NOTHING = Collect()


async def collect_periodically(log: Log, term: int, config: ServerConfig) -> None:
    thresholds = Thresholds(
        config.job_gc_threshold_ns,
        config.eval_gc_threshold_ns,
        config.batch_eval_gc_threshold_ns,
        config.deployment_gc_threshold_ns,
        config.node_gc_threshold_ns,
    )
    while True:
        await asyncio.sleep(config.job_gc_interval_ns / SECOND)
        doubt_ns = log.store.cluster.doubt_ns(log.now_ns())
        await collect(log, term, Thresholds(*(kept_ns + doubt_ns for kept_ns in astuple(thresholds))))


async def collect(log: Log, term: int, thresholds: Thresholds) -> None:
    store = log.store
    for step in garbage(store, thresholds, log.now_ns()):
        if log.store is not store:
            return
        if step == _NOTHING:
            await asyncio.sleep(0)
        else:
            await log.write(step, term)
