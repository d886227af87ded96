"""Nomad's defaults and inheritance. Most defaults are the records' own; these depend on context."""

import re

from fsm.records.base import HOUR, MINUTE, SECOND
from fsm.records.job import JobType, Strategy
from jobspec.admission.findings import Place
from jobspec.admission.reading import Json
from jobspec.admission.rules import MAX_NAME_CHARACTERS
from jobspec.admission.task_ports import lift_ports, ports_of
from jobspec.drivers import normalize_config
from jobspec.errors import SpecError, choices, quote, suggestion
from jobspec.interpolate import interpolate

MAX_TASKS = 1000
MAX_TASKS_A_GROUP = 100

_BATCH_RESTART = {"Attempts": 3, "Interval": 24 * HOUR}
_BATCH_RESCHEDULE = {
    "Attempts": 1,
    "Interval": 24 * HOUR,
    "Delay": 5 * SECOND,
    "DelayFunction": "constant",
    "MaxDelay": 0,
    "Unlimited": False,
}
_SERVICE_RESTART = {"Attempts": 2, "Interval": 30 * MINUTE}
# The group's old field, the field of `disconnect` that took its place, and both as HCL spells them.
_LEGACY_DISCONNECT = (
    ("MaxClientDisconnect", "LostAfter", "max_client_disconnect", "lost_after = ..."),
    (
        "StopAfterClientDisconnect",
        "StopOnClientAfter",
        "stop_after_client_disconnect",
        "stop_on_client_after = ...",
    ),
    ("PreventRescheduleOnLost", "Replace", "prevent_reschedule_on_lost", "replace = false"),
)


def complete_job(job: Json, place: Place) -> None:
    """Change a job that `read_job` gave until it converts to a `Job` record."""
    _drop_empty(job, "Region", "NodePool", "Datacenters", "Priority", "Type", "Namespace")
    job["ID"] = job.get("ID") or job.get("Name", "")
    job["Name"] = job.get("Name") or job["ID"]
    if not re.fullmatch(r"[A-Za-z0-9-]{1,128}", job.setdefault("Namespace", "default")):
        place.refuse("a namespace takes up to 128 letters, digits and dashes")
    _drop_empty(job.get("Periodic", {}), "SpecType", "TimeZone")
    _drop_empty(job.get("ParameterizedJob", {}), "Payload")
    _choose(job, "Type", "type", JobType, place)
    job_type = JobType(job.get("Type", "service"))
    groups = job.setdefault("TaskGroups", [])
    sizes = [len(group.get("Tasks", ())) or 1 for group in groups]
    if sum(sizes) > MAX_TASKS or max(sizes, default=0) > MAX_TASKS_A_GROUP:
        raise SpecError(f"a job may have {MAX_TASKS:,} tasks, and a group {MAX_TASKS_A_GROUP}")
    for group in groups:
        _complete_group(group, job, job_type, place.at("group", group.setdefault("Name", "")))
    _complete_placement(job)


def _complete_group(group: Json, job: Json, job_type: JobType, place: Place) -> None:
    if (scaling := group.get("Scaling")) is not None:
        if "Max" not in scaling:
            place.refuse("scaling needs max")
        group.setdefault("Count", scaling.get("Min", 1))
        scaling.setdefault("Min", group["Count"])
        scaling.setdefault("Max", group["Count"])
    _complete_disconnect(group, place)
    _complete_policies(group, job, job_type, place)
    _complete_placement(group)
    _merge_networks(group, place)
    for name, volume in group.get("Volumes", {}).items():
        volume["Name"] = name
    names = {"JOB": job["Name"][:MAX_NAME_CHARACTERS], "TASKGROUP": group["Name"][:MAX_NAME_CHARACTERS]}
    names["BASE"] = "-".join(names.values())
    for service in group.get("Services", ()):
        _complete_service(service, names, place)
    for task in group.setdefault("Tasks", []):
        _complete_task(task, group, names, place.at("task", task.setdefault("Name", "")))
    for network in group.get("Networks", ()):
        ports = [{"Label": ""} | port for port in ports_of([network])]
        network["ReservedPorts"] = [port for port in ports if "Value" in port]
        network["DynamicPorts"] = [port for port in ports if "Value" not in port]


def _merge_networks(group: Json, place: Place) -> None:
    if len(group.get("Networks", ())) < 2:
        return
    place.warn("a group has one network: later blocks add their ports to the first, and nothing else")
    first, *later = group["Networks"]
    first["DynamicPorts"] = first.get("DynamicPorts", []) + ports_of(later)
    group["Networks"] = [first]


def _complete_disconnect(group: Json, place: Place) -> None:
    disconnect = group.setdefault("Disconnect", {})
    for old, new, old_hcl, new_hcl in _LEGACY_DISCONNECT:
        if not (value := group.get(old)):
            continue
        if new == "Replace":
            # Nomad's client libraries fill in Replace = true, so true does not show a contradiction.
            disconnect[new] = value = False
        if (disconnect.get(new) or value) != value:
            place.refuse(f"{old_hcl} contradicts the disconnect block; keep only the block")
        disconnect[new] = value
        place.warn(f"{old_hcl} is honoured, but deprecated: write disconnect {{ {new_hcl} }}")
    _drop_empty(disconnect, "Reconcile")
    _choose(disconnect, "Reconcile", "reconcile", Strategy, place.at("disconnect"))
    asked = [key for key, value in disconnect.items() if bool(value) != (key == "Replace")]
    disconnect["AsksForScore"] = asked == ["Reconcile"] and disconnect["Reconcile"] == Strategy.BEST_SCORE


def _complete_policies(group: Json, job: Json, job_type: JobType, place: Place) -> None:
    group["RestartPolicy"] = (_BATCH_RESTART if job_type.finishes else _SERVICE_RESTART) | group.get(
        "RestartPolicy", {}
    )
    reschedule = job.get("Reschedule", {}) | group.pop("ReschedulePolicy", {})
    if not job_type.per_node:
        group["ReschedulePolicy"] = (_BATCH_RESCHEDULE if job_type.finishes else {}) | reschedule
    elif reschedule.get("Attempts") or reschedule.get("Unlimited"):
        place.refuse(f"a {job_type} job cannot have a reschedule block: its copies belong to their nodes")

    migrate = job.get("Migrate", {}) | group.pop("Migrate", {})
    if job_type is JobType.SERVICE:
        group["Migrate"] = migrate
    elif migrate:
        place.refuse(f"a {job_type} job cannot have a migrate block")

    # A job that was read back has its groups' settings in the groups, and zeros at the top.
    inherited = job.get("Update", {})
    if inherited.get("HealthCheck") == "":
        inherited = {key: inherited[key] for key in ("Stagger", "MaxParallel") if key in inherited}
    if not group.get("CountPer") and any(each.get("CountPer") for each in job["TaskGroups"]):
        inherited = {key: value for key, value in inherited.items() if key not in ("Waves", "Windows")}
    update = inherited | group.pop("Update", {})
    _complete_waves(update, place.at("update"))
    if update.get("MaxParallel") == 0:
        if update.get("Waves") or update.get("Windows"):
            place.refuse("with max_parallel = 0 there is no deployment, and so no wave or window")
        if update.get("Canary"):
            place.warn("with max_parallel = 0 there is no deployment, and so no canary")
    elif not job_type.finishes:
        group["Update"] = update
    elif update:
        place.refuse(f"a {job_type} job cannot have an update block")


def _complete_waves(update: Json, place: Place) -> None:
    """What is written but empty must not turn a small wave into the one that takes the rest."""
    for wave in update.get("Waves", ()):
        here = place.at("wave", wave.setdefault("Name", ""))
        if wave.get("Percent") == 0:
            here.refuse("percent must be from 1 to 100, not 0")
        if wave.get("Sites") == []:
            here.refuse("sites is empty; leave it out for a wave of all the other sites")


def _complete_placement(block: Json) -> None:
    for spread in block.get("Spreads", ()):
        spread.setdefault("Attribute", "")
        for target in spread.get("SpreadTarget", ()):
            target.setdefault("Value", "")


def _complete_task(task: Json, group: Json, names: dict[str, str], place: Place) -> None:
    task.setdefault("Driver", "")
    task["RestartPolicy"] = group["RestartPolicy"] | task.get("RestartPolicy", {})
    if task.get("Lifecycle"):
        task["Lifecycle"].setdefault("Hook", "")
    else:
        task.pop("Lifecycle", None)
    if task.get("LogConfig", {}).get("Enabled") is False:
        task["LogConfig"]["Disabled"] = True
    lift_ports(task, group, place)
    _complete_cores(task.get("Resources", {}), place.at("resources"))
    task["Config"] = normalize_config(task["Driver"], task.get("Config", {}), place)
    if "KillSignal" in task:
        task["KillSignal"] = task["KillSignal"].upper()
    name = task["Name"][:MAX_NAME_CHARACTERS]
    names = names | {"TASK": name, "BASE": f"{names['BASE']}-{name}"}
    for service in task.get("Services", ()):
        service["TaskName"] = task["Name"]
        _complete_service(service, names, place)
    _complete_files(task)


def _complete_cores(resources: Json, place: Place) -> None:
    if resources.get("Cores"):
        if resources.get("CPU"):
            place.refuse("a task asks for either cpu or cores")
        resources["CPU"] = 0
        place.warn("cores reserves that many cores' worth of CPU, but does not pin the task to them")


def _complete_files(task: Json) -> None:
    for template in task.get("Templates", ()):
        _drop_empty(template, "ChangeMode", "Perms", "LeftDelim", "RightDelim")
        template.setdefault("DestPath", "")
        template["ChangeSignal"] = template.get("ChangeSignal", "").upper()
        if template.get("ChangeMode") == "signal" and not template["ChangeSignal"]:
            template["ChangeSignal"] = "SIGHUP"
        for owner in ("Uid", "Gid"):
            if template.get(owner, 0) < 0:
                del template[owner]
    for artifact in task.get("Artifacts", ()):
        _drop_empty(artifact, "GetterMode", "RelativeDest")
        source = artifact.setdefault("GetterSource", "")
        if artifact.get("GetterMode") == "file":
            artifact.setdefault("RelativeDest", "local/" + source.partition("?")[0].rpartition("/")[2])
    for mount in task.get("VolumeMounts", ()):
        _drop_empty(mount, "PropagationMode")
        mount.setdefault("Volume", "")


def _complete_service(service: Json, names: dict[str, str], place: Place) -> None:
    name = service.get("Name", "${BASE}")
    if len(name) > MAX_NAME_CHARACTERS:
        place.at("service", name).refuse(f"the name is longer than {MAX_NAME_CHARACTERS} characters")
    name = service["Name"] = interpolate(name[:MAX_NAME_CHARACTERS], names)
    if (provider := service.get("Provider", "consul")) == "consul":
        said = 'provider = "consul"' if "Provider" in service else "no provider, which in Nomad means Consul"
        place.at("service", name).warn(f"it has {said}; it goes in the built-in catalog instead")
        provider = "nomad"
    service["Provider"] = provider
    for check in service.get("Checks", ()):
        check.setdefault("Name", f'service: "{name}" check')
        check.setdefault("OnUpdate", service.get("OnUpdate", "require_healthy"))
        check.setdefault("TaskName", service.get("TaskName", ""))
        for key in ("Type", "Protocol"):
            check[key] = check.get(key, "").lower()
        if "CheckRestart" in service:
            check["CheckRestart"] = service["CheckRestart"] | check.get("CheckRestart", {})


def _drop_empty(block: Json, *keys: str) -> None:
    for key in keys:
        if key in block and not block[key]:
            del block[key]


def _choose(block: Json, key: str, hcl_name: str, allowed: type[JobType | Strategy], place: Place) -> None:
    if key in block and block[key] not in list(allowed):
        word = block.pop(key)
        place.refuse(f"{hcl_name} must be {choices(allowed)}, not {quote(word)}{suggestion(word, allowed)}")
