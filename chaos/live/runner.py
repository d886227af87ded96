"""A run on real processes, from starting its cluster to removing it."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import aiohttp

from chaos.history.events import HISTORY_FORMAT, Began, Event, History
from chaos.history.rows import Json
from chaos.live import own_needs
from chaos.live.cluster import LiveCluster
from chaos.live.member import MOORAGE, Member
from chaos.live.nomad.cluster import NomadCluster
from chaos.live.nomad.gaps import for_nomad, job_for_nomad
from chaos.live.nomad.reader import NomadReader
from chaos.live.nomad.requester import NomadRequester
from chaos.live.process_watch import ProcessWatch, task_command
from chaos.live.reader import Reader
from chaos.live.requester import Requester
from chaos.live.settings import node_config, server_settings
from chaos.live.stand_ins import with_stand_ins, wrapped
from chaos.live.target import Target
from chaos.live.upgrade import RollingUpgrade
from chaos.live.waiting import LiveError, first_cause
from chaos.runner.run import run
from chaos.schedules.equipment import equip
from chaos.schedules.own_job import tasks_of
from chaos.schedules.schedule import Schedule
from rpc.api_client import ApiClient

# How late a busy machine may make the runner and the agents.
_SLACK_S = 2.0

# What becomes of the programs of a user's own job.
Programs = Literal["as-written", "wrapped", "stand-ins"]
Listener = Callable[[Event], None]


def run_live(
    schedule: Schedule,
    seed: int,
    listener: Listener | None = None,
    logs: Path | None = None,
    *,
    secure: bool = False,
    upgrade_from: Path | None = None,
    nomad: str = "",
    programs: Programs = "as-written",
    variables: Mapping[str, Mapping[str, str]] | None = None,
) -> list[Event]:
    """Start a cluster, put it through the schedule, and remove it. The agents' logs are copied to `logs`.

    With `nomad`, the agents are that program's. Such a run is refused outside `chaos.live.apart`'s seal.
    """
    listeners = [listener] if listener else []
    if upgrade := RollingUpgrade(upgrade_from, schedule) if upgrade_from else None:
        schedule, listeners = upgrade.schedule, [upgrade.follow, *listeners]
    resets = any(step.verb == "reset" for step in schedule.steps)
    if nomad:
        schedule = for_nomad(schedule)
        cluster: LiveCluster = NomadCluster(nomad, schedule.setup, resets=resets)
    else:
        cluster = _moorage_cluster(schedule, programs, upgrade, secure=secure, resets=resets)
    with contextlib.closing(cluster):
        try:
            cluster.launch()
            own_jobs = {id_: _as_run(job, programs, cluster) for id_, job in schedule.own_jobs.items()}
            schedule = replace(schedule, own_jobs=own_jobs)
            _add_nodes(cluster, schedule)
            own_needs.put_variables(cluster.api, variables or {})
            for job in own_jobs.values():
                own_needs.check_placeable(cluster.api, job_for_nomad(job) if nomad else job)
            events = asyncio.run(_run_on(cluster, schedule, seed, listeners, programs))
            if upgrade:
                upgrade.check_complete(cluster.api)
            return events
        finally:
            if logs:
                _copy_logs(cluster.members, logs)


def _moorage_cluster(
    schedule: Schedule, programs: Programs, upgrade: RollingUpgrade | None, *, secure: bool, resets: bool
) -> LiveCluster:
    setup = schedule.setup
    drivers = {task["Driver"] for job in schedule.own_jobs.values() for task in tasks_of(job)}
    any_site = {"initial_join_token_site": "*"} if secure and setup.sites else {}
    return LiveCluster(
        setup.servers,
        0,
        proxied=True,
        secure=secure,
        resets=resets,
        host_docker=programs == "as-written" and "docker" in drivers,
        server_config=server_settings(setup) | any_site,
        name_prefixes=("s", "n"),
        program_for=upgrade.program if upgrade else lambda folder: MOORAGE,
    )


def _as_run(job: Json, programs: Programs, cluster: LiveCluster) -> Json:
    if programs == "as-written":
        return job
    return (wrapped if programs == "wrapped" else with_stand_ins)(job, task_command(cluster.folder))


def _add_nodes(cluster: LiveCluster, schedule: Schedule) -> None:
    setup = schedule.setup
    for node, given in equip(setup, schedule.own_jobs).items():
        config = node_config(setup, node, given, cluster.folder / node / "volumes")
        site = "" if isinstance(cluster, NomadCluster) else setup.site_of(node)
        cluster.add_node(config=config, site=site, wait=False)
    cluster.wait_ready()


def _copy_logs(members: Sequence[Member], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for member in members:
        (folder / f"{member.name}.log").write_text(member.log())


def _session(api: ApiClient, *, force_close: bool) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(force_close=force_close, ssl=api.ssl_context or True)
    return aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(total=None), connector=connector, headers=api.headers
    )


async def _run_on(
    cluster: LiveCluster, schedule: Schedule, seed: int, listeners: list[Listener], programs: Programs
) -> list[Event]:
    against = cluster.release() if isinstance(cluster, NomadCluster) else ""
    own_jobs, began_s = tuple(schedule.own_jobs), time.monotonic()
    began = Began(
        0.0, HISTORY_FORMAT, "live", schedule.name, seed, schedule.setup, _SLACK_S, own_jobs, against
    )
    history = History(began, lambda: time.monotonic() - began_s)
    history.listeners += listeners
    processes = ProcessWatch(history, cluster.folder, cluster.nodes, unnoted=programs == "as-written")
    # A write gets a connection of its own: aiohttp would repeat one whose idle connection had died.
    reads, writes = _session(cluster.api, force_close=False), _session(cluster.api, force_close=True)
    reader_at = partial(NomadReader if against else Reader, reads)
    target = Target(
        cluster, history, processes, reader_at, (NomadRequester if against else Requester)(writes)
    )
    with contextlib.closing(processes):
        try:
            async with reads, writes, asyncio.TaskGroup() as tasks:
                watcher = tasks.create_task(target.watch())
                await run(target, schedule)
                watcher.cancel()
        except* LiveError as errors:
            raise first_cause(errors) from None
    return history.events
