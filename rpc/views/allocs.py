"""Allocations and the states of their tasks."""

from bisect import bisect_left
from collections.abc import Sequence

from fsm import words
from fsm.records.alloc import Alloc, AssignedPort, Attempt, Reach, StopCause
from fsm.records.job import Group, JobVersion, Task
from fsm.records.observation import Ending, TaskEvent, TaskState
from fsm.records.room import room_for
from rpc.views.common import Json, job_fields, timestamp
from rpc.views.evaluations import metrics_view
from rpc.views.jobs import job_view

_DESCRIPTIONS = {
    "pending": "No tasks have started",
    "running": "Tasks are running",
    "complete": "All tasks have completed",
    "failed": "Failed tasks",
    "unknown": "Its node is out of reach",
    "lost": "Its node was out of reach for too long",
}
_ENDINGS = {
    Ending.FENCED: "Stopped by its node when its lease ran out",
    Ending.STOPPED_LOCALLY: "Stopped by an operator on its node",
    Ending.VANISHED: "Ended with its node's power or state",
}
# Nomad's older, typed copies of an event's details. Its clients still expect them.
_EVENT_TEXTS = {
    "DownloadError": "download_error",
    "DriverError": "driver_error",
    "DriverMessage": "driver_message",
    "FailedSibling": "failed_sibling",
    "KillError": "kill_error",
    "KillReason": "kill_reason",
    "RestartReason": "restart_reason",
    "SetupError": "setup_error",
    "TaskSignal": "task_signal",
    "TaskSignalReason": "task_signal_reason",
    "ValidationError": "validation_error",
}


def alloc_stub(
    alloc: Alloc, version: JobVersion, attempts: Sequence[Attempt] = (), *, task_states: bool = True
) -> Json:
    """`attempts` are those of the allocation's slot."""
    stop, tasks = alloc.stop, alloc.observed.tasks
    return {
        "ID": alloc.id,
        "EvalID": alloc.eval_id,
        "Name": alloc.slot.name,
        "NodeID": alloc.node_id,
        "NodeName": alloc.node_name,
        **job_fields(alloc.job_id),
        "JobType": version.job.type,
        "JobVersion": alloc.job_version,
        "TaskGroup": alloc.slot.group,
        "DesiredStatus": "evict" if stop and stop.preempted_by else alloc.desired_status,
        "DesiredDescription": stop.reason if stop else "",
        "DesiredTransition": _transition(alloc),
        "ClientStatus": alloc.client_status,
        "ClientDescription": _description(alloc),
        "TaskStates": {name: _task_state(tasks[name]) for name in tasks} if tasks and task_states else None,
        "DeploymentStatus": _deployment_status(alloc),
        "FollowupEvalID": "",
        "NextAllocation": alloc.next_id,
        "RescheduleTracker": _reschedules(alloc, attempts),
        "PreemptedAllocations": None,
        "PreemptedByAllocation": stop.preempted_by if stop else "",
        "CreateIndex": alloc.create_index,
        "ModifyIndex": alloc.modify_index,
        "CreateTime": alloc.create_ns,
        "ModifyTime": alloc.modify_ns,
        "Moorage": _additions(alloc),
    }


def alloc_view(
    alloc: Alloc, version: JobVersion, attempts: Sequence[Attempt] = (), job: Json | None = None
) -> Json:
    """Pass `job`, the view of `version`, to share one among many allocations."""
    group, room = version.group_of(alloc), alloc.room
    networks = _networks(alloc, group)
    view = alloc_stub(alloc, version, attempts)
    del view["JobType"], view["JobVersion"]
    # Only the chosen node's score is kept. With none evaluated, Nomad's CLI would say that none was eligible.
    scores = {
        "NodesEvaluated": 1,
        "ScoreMetaData": [{"NodeID": alloc.node_id, "NormScore": alloc.score, "Scores": {}}],
    }
    return view | {
        "Job": job or job_view(version),
        "DeploymentID": alloc.deployment_id,
        "PreviousAllocation": alloc.previous_id,
        "AllocModifyIndex": alloc.revision,
        "NetworkStatus": None,
        "SigningKeyID": "",
        "AllocatedResources": allocated_resources(alloc, version),
        "Resources": _resources(room.cpu, room.memory_mb, room.memory_mb, room.disk_mb, networks),
        "SharedResources": _resources(0, 0, 0, room.disk_mb, networks),
        "TaskResources": {
            task.name: _resources(
                _cpu(task, group, alloc), task.resources.memory_mb, task.resources.memory_max_mb
            )
            for task in group.tasks
        },
        "Metrics": metrics_view() | scores | {"NodePool": version.job.node_pool},
    }


def allocated_resources(alloc: Alloc, version: JobVersion) -> Json:
    group = version.group_of(alloc)
    ports = [{"Label": p.label, "Value": p.value, "To": p.to, "HostIP": p.host_ip} for p in alloc.ports]
    return {
        "Shared": {"DiskMB": alloc.room.disk_mb, "Networks": _networks(alloc, group), "Ports": ports or None},
        "Tasks": {
            task.name: {
                "Cpu": {"CpuShares": _cpu(task, group, alloc), "ReservedCores": None},
                "Memory": {"MemoryMB": task.resources.memory_mb, "MemoryMaxMB": task.resources.memory_max_mb},
                "Networks": None,
                "Devices": None,
            }
            for task in group.tasks
        },
        "TaskLifecycles": {
            task.name: task.lifecycle and {"Hook": task.lifecycle.hook, "Sidecar": task.lifecycle.sidecar}
            for task in group.tasks
        },
    }


def _additions(alloc: Alloc) -> Json:
    out_of_reach, download = alloc.reach in (Reach.UNKNOWN, Reach.LOST), alloc.observed.download
    return {
        "Reach": alloc.reach,
        "UnknownSince": alloc.unknown_since_ns,
        "LostAt": alloc.lost_at_ns,
        "Held": alloc.held,
        "ReturnedAt": alloc.returned_ns,
        "Lease": alloc.lease_ns,
        "LeaseExpired": alloc.lease_expired,
        "FencingToken": alloc.token,
        "PossiblyRunning": alloc.possibly_running,
        "StopPending": out_of_reach and alloc.possibly_running and not alloc.wanted,
        "FailingServices": alloc.failing_services,
        "RunsLostVersion": alloc.runs_lost_version,
        "Ending": alloc.observed.ending or "",
        "StopCause": alloc.stop.cause if alloc.stop else "",
        "SlotSite": alloc.slot.site,
        "Surge": alloc.slot.surge,
        "MovingTo": alloc.move_to,
        "PrepareOnly": alloc.prepare_only,
        "Standby": alloc.is_standby,
        "StandbyRank": alloc.slot.standby,
        "FallbackVersion": alloc.fallback.job_version if alloc.fallback else None,
        "RolledBack": alloc.observed.rolled_back,
        "TimerRank": alloc.slot.timer,
        "TimerID": alloc.timer_id,
        "Tenures": [
            {
                "FencingToken": tenure.epoch,
                "StartedAt": tenure.started_ns,
                "Takeover": tenure.is_takeover,
                "Reason": tenure.reason,
                "Voters": tenure.voters,
                "Ended": tenure.ended,
            }
            for tenure in alloc.observed.tenures
        ],
        "Prepared": alloc.observed.prepared,
        "Download": download
        and {
            "DoneBytes": download.done_bytes,
            "TotalBytes": download.total_bytes,
            "Advancing": download.advancing,
            "Problem": download.problem,
        },
        "DiskLoss": alloc.disk_loss or alloc.observed.disk_loss,
        "Progress": progress(alloc),
    }


def progress(alloc: Alloc) -> str:
    """What it is doing on its way to a start, or what it lost on the way."""
    if not alloc.live:
        return ""
    if download := alloc.observed.download:
        return words.download(download)
    if alloc.is_standby and not alloc.observed.held_epoch:
        return "a standby, ready to take over" if alloc.observed.prepared else "a standby, getting ready"
    if alloc.slot.timer and not alloc.slot.prepared:
        return "a timer, ready to launch each period" if alloc.observed.prepared else "a timer, getting ready"
    if not alloc.slot.prepared:
        loss = alloc.disk_loss or alloc.observed.disk_loss
        rolled_back = alloc.observed.rolled_back and f"rolled back, since {alloc.observed.rolled_back}"
        return rolled_back or (loss and f"without its data: {loss}")
    return "prepared, and waits for its turn" if alloc.observed.prepared else "preparing"


def _description(alloc: Alloc) -> str:
    if alloc.reach is Reach.RECONNECTING:
        return "Its node is back, and one of two copies is about to be stopped"
    if alloc.runs_lost_version and alloc.live:
        return "It still runs a job version that a restore undid"
    if alloc.reach is Reach.REACHABLE and alloc.observed.ending in _ENDINGS:
        return _ENDINGS[alloc.observed.ending]
    doing = progress(alloc)
    return _DESCRIPTIONS[alloc.client_status] + (f": {doing}" if doing else "")


def _transition(alloc: Alloc) -> Json:
    stop = alloc.stop
    return {
        "Migrate": True if stop and stop.cause in (StopCause.MIGRATED, StopCause.OPERATOR) else None,
        "NoShutdownDelay": True if stop and stop.skip_shutdown_delay else None,
        "Reschedule": None,
        "ForceReschedule": None,
        "MigrateDisablePlacement": None,
    }


def _deployment_status(alloc: Alloc) -> Json | None:
    health = alloc.observed.health
    if not (alloc.deployment_id or health):
        return None
    return {
        "Healthy": alloc.healthy,
        "Canary": alloc.canary,
        "Timestamp": timestamp(health.time_ns) if health else None,
        "ModifyIndex": alloc.modify_index,
    }


def _reschedules(alloc: Alloc, attempts: Sequence[Attempt]) -> Json | None:
    events = [
        {"RescheduleTime": a.time_ns, "PrevAllocID": a.alloc_id, "PrevNodeID": a.node_id, "Delay": a.delay_ns}
        for a in attempts
        if a.time_ns <= alloc.create_ns and a.alloc_id != alloc.id
    ]
    return {"Events": events, "LastReschedule": ""} if events else None


def _task_state(task: TaskState) -> Json:
    return {
        "State": task.state,
        "Failed": task.failed,
        "Restarts": task.restarts,
        "LastRestart": timestamp(task.last_restart_ns),
        "StartedAt": timestamp(task.started_ns),
        "FinishedAt": timestamp(task.finished_ns),
        "Paused": "",
        "Events": [_task_event(event) for event in task.events],
    }


def _task_event(event: TaskEvent) -> Json:
    details = event.details
    return {name: details.get(key, "") for name, key in _EVENT_TEXTS.items()} | {
        "Type": event.type,
        "Time": event.time_ns,
        "DisplayMessage": event.message,
        "Message": event.message,
        "Details": details,
        "ExitCode": event.exit_code,
        "Signal": event.signal,
        "FailsTask": event.fails_task,
        "StartDelay": int(delay) if (delay := details.get("start_delay", "")).isdecimal() else 0,
        **dict.fromkeys(("DiskLimit", "KillTimeout"), 0),
        **dict.fromkeys(("GenericSource", "VaultError"), ""),
    }


def _cpu(task: Task, group: Group, alloc: Alloc) -> int:
    if not task.resources.cores:
        return task.resources.cpu
    # The speed of the node's cores at the placement is the one that gives the allocation's room.
    core_mhz = bisect_left(range(alloc.room.cpu), alloc.room.cpu, key=lambda mhz: room_for(group, mhz).cpu)
    return task.resources.cpu_on(core_mhz)


def _resources(
    cpu: int, memory_mb: int, memory_max_mb: int, disk_mb: int = 0, networks: list[Json] | None = None
) -> Json:
    return {
        "CPU": cpu,
        "Cores": 0,
        "MemoryMB": memory_mb,
        "MemoryMaxMB": memory_max_mb,
        "DiskMB": disk_mb,
        "IOPS": 0,
        "SecretsMB": 0,
        "Networks": networks,
        "Devices": None,
        "NUMA": None,
    }


def _networks(alloc: Alloc, group: Group) -> list[Json] | None:
    assigned = {port.label: port for port in alloc.ports}

    def port_view(port: AssignedPort, host_network: str) -> Json:
        return {"Label": port.label, "Value": port.value, "To": port.to, "HostNetwork": host_network}

    networks = []
    for network in group.networks:
        view: Json = {"Mode": network.mode, "IP": alloc.ports[0].host_ip if alloc.ports else ""}
        for key, ports in (
            ("ReservedPorts", network.reserved_ports),
            ("DynamicPorts", network.dynamic_ports),
        ):
            given = [port_view(assigned[p.label], p.host_network) for p in ports if p.label in assigned]
            view[key] = given or None
        networks.append(view)
    return networks or None
