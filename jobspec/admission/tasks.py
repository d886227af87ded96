"""Checks of a task and of the files that it is given."""

import posixpath
import re

from fsm.records.job import Artifact, Group, JobType, Task, Template
from jobspec.admission.findings import Place
from jobspec.admission.placement import check_placement
from jobspec.admission.policies import check_restart
from jobspec.admission.rules import at_most, between, distinct, lasts, named, one_of
from jobspec.admission.services import check_services
from jobspec.errors import SpecError, quote, suggestion
from jobspec.git_source import GIT_OPTIONS, is_git, read_git_source
from jobspec.interpolate import interpolate

MAX_FILES = 100
_MAX_CORES = 4096

# Linux's, spelled out so that every server admits the same jobs.
_SIGNALS = [
    f"SIG{name}"
    for names in (
        "ABRT ALRM BUS CHLD CONT FPE HUP ILL INT IO IOT KILL PIPE PROF PWR QUIT SEGV STOP SYS TERM TRAP",
        "TSTP TTIN TTOU URG USR1 USR2 VTALRM WINCH XCPU XFSZ",
    )
    for name in names.split()
]
# As seen from the task's folder.
_FOLDERS = {"NOMAD_TASK_DIR": "local", "NOMAD_SECRETS_DIR": "secrets", "NOMAD_ALLOC_DIR": "../alloc"}
_CHECKSUM_DIGITS = {"md5": 32, "sha1": 40, "sha256": 64, "sha512": 128}


def check_task(task: Task, group: Group, job_type: JobType, place: Place) -> None:
    named(place, "name", task.name, forbidden="/\\")
    if task.name in ("alloc", ".", ".."):
        place.refuse("a task's folder takes its name, and this one is taken")
    lasts(place, "kill_timeout", task.kill_timeout_ns)
    lasts(place, "shutdown_delay", task.shutdown_delay_ns)
    if task.kill_signal:
        _check_signal("kill_signal", task.kill_signal, place)
    if task.lifecycle:
        one_of(place.at("lifecycle"), "hook", task.lifecycle.hook, "prestart", "poststart", "poststop")
    if task.restart_policy != group.restart_policy:
        check_restart(task.restart_policy, place.at("restart"))
    for name, value in task.env.items():
        if not name or "=" in name or "\0" in name + value:
            place.refuse(f"env {quote(name)}: a name cannot be empty or hold =, and nothing can hold NUL")
    if not task.user.isprintable():
        place.refuse("the user cannot hold control characters")
    check_placement(task, job_type, place)
    check_services(group, task, place)
    _check_room(task, group, place)
    _check_files(task, group, place)


def _check_signal(key: str, name: str, place: Place) -> None:
    if name not in _SIGNALS:
        place.refuse(f"{key} {quote(name)} is not a signal{suggestion(name, _SIGNALS)}")


def _check_room(task: Task, group: Group, place: Place) -> None:
    resources, logs = task.resources, task.log_config
    between(place.at("resources"), "cpu", resources.cpu, 0 if resources.cores else 1)
    between(place.at("resources"), "cores", resources.cores, 0, _MAX_CORES)
    between(place.at("resources"), "memory", resources.memory_mb, 10)
    # 0 is no separate limit, and -1 no limit at all.
    if resources.memory_max_mb not in (0, -1):
        between(place.at("resources"), "memory_max", resources.memory_max_mb, resources.memory_mb)
    between(place.at("logs"), "max_files", logs.max_files, 1)
    between(place.at("logs"), "max_file_size", logs.max_file_size_mb, 1)
    logs_mb, disk_mb = logs.max_files * logs.max_file_size_mb, group.ephemeral_disk.size_mb
    if logs_mb >= disk_mb:
        place.refuse(
            f"its logs may take {logs_mb} MB, so the group's ephemeral_disk needs more than {disk_mb} MB"
        )


def _check_files(task: Task, group: Group, place: Place) -> None:
    at_most(place, "templates and artifacts", task.templates + task.artifacts, MAX_FILES)
    distinct(place, "template destination", (template.dest_path for template in task.templates))
    for template in task.templates[:MAX_FILES]:
        _check_template(template, task, place.at("template", template.dest_path))
    for artifact in task.artifacts:
        _check_artifact(artifact, task, place.at("artifact", artifact.relative_dest))
    if task.dispatch_payload:
        if not task.dispatch_payload.file:
            place.at("dispatch_payload").refuse("the file is missing")
        _check_path("file", f"local/{task.dispatch_payload.file}", task, place.at("dispatch_payload"))
    for mount in task.volume_mounts:
        here = place.at("volume_mount", mount.volume)
        if mount.volume not in group.volumes:
            here.refuse(f"the group has no such volume{suggestion(mount.volume, group.volumes)}")
        if task.driver == "raw_exec":
            here.refuse("raw_exec cannot mount anything: its tasks see the volume at its path on the node")
        if not mount.destination:
            here.refuse("the destination is missing")
        _check_path("destination", mount.destination, task, here)
        one_of(here, "propagation_mode", mount.propagation_mode, "private", "host-to-task", "bidirectional")


def _check_path(key: str, path: str, task: Task, place: Place) -> None:
    """A leading / means the task's folder. The node checks again, with every reference filled in."""
    top = posixpath.normpath(f"{task.name}/{interpolate(path, _FOLDERS)}").partition("/")[0]
    if top not in (task.name, "alloc") and "${" not in top:
        place.refuse(f"the {key} {quote(path)} leaves the task's folder and the group's alloc folder")
    if "\0" in path or len(path) > 1024:
        place.refuse(f"the {key} must be a path of up to 1,024 characters")


def _check_template(template: Template, task: Task, place: Place) -> None:
    if not template.dest_path:
        place.refuse("the destination is missing")
    if bool(template.source_path) == bool(template.embedded_tmpl):
        place.refuse("a template needs either data or source")
    _check_path("destination", template.dest_path, task, place)
    _check_path("source", template.source_path, task, place)
    lasts(place, "splay", template.splay_ns)
    if not re.fullmatch(r"0*[0-7]{1,4}", template.perms):
        place.refuse(f'perms must be octal, such as "0644", not {quote(template.perms)}')
    if template.change_mode == "script":
        place.refuse('change_mode "script" is not supported')
    else:
        one_of(place, "change_mode", template.change_mode, "noop", "restart", "signal")
    if template.change_mode == "signal":
        _check_signal("change_signal", template.change_signal, place)
        if template.envvars:
            place.refuse("a signal cannot change a running task's environment; use restart")
    if template.embedded_tmpl:
        _check_template_text(template, place)


def _check_template_text(template: Template, place: Place) -> None:
    from jobspec.template.parser import parse

    if len(template.left_delim + template.right_delim) > 40:
        place.refuse("the delimiters are too long")
        return
    try:
        place.spend(parse(template.embedded_tmpl, template.left_delim, template.right_delim, "data").tokens)
    except SpecError as error:
        for problem in error.problems:
            place.refuse(problem)
        place.spend(len(template.embedded_tmpl) // 4)


def _check_git_source(artifact: Artifact, place: Place) -> None:
    """The node checks what has a reference in it, once that is filled in."""
    source = "git@host:path/file" if "${" in artifact.getter_source else artifact.getter_source
    options = {name: "" if "${" in value else value for name, value in artifact.getter_options.items()}
    try:
        read_git_source(source, options, is_file=artifact.getter_mode == "file")
    except ValueError as error:
        place.refuse(str(error))


def _check_artifact(artifact: Artifact, task: Task, place: Place) -> None:
    source = artifact.getter_source
    one_of(place, "mode", artifact.getter_mode, "any", "file", "dir")
    _check_path("destination", artifact.relative_dest, task, place)
    if is_git(source):
        _check_git_source(artifact, place)
        return
    if not source.lower().startswith(("http://", "https://", "${")):
        # Not the source itself: it may hold a password.
        place.refuse(
            "the source must begin with http://, https:// or git::; hg, s3 and gcs are not supported"
        )
    for option in artifact.getter_options:
        if option.startswith("aws_"):
            place.refuse(f"the option {quote(option)} is for s3, which is not supported")
        if option in GIT_OPTIONS and not source.startswith("${"):
            place.refuse(f"the option {quote(option)} needs a source that begins with git::")
    checksum = artifact.getter_options.get("checksum", "").strip()
    algorithm, _, digits = checksum.partition(":")
    if "checksum" in artifact.getter_options and "${" not in checksum:
        one_of(place, "the checksum's type", algorithm, *_CHECKSUM_DIGITS, "file")
        if algorithm == "file" and not digits.lower().startswith(("http://", "https://")):
            place.refuse("a checksum file's URL must begin with http:// or https://")
        wanted = _CHECKSUM_DIGITS.get(algorithm)
        if wanted and not re.fullmatch(f"[0-9a-fA-F]{{{wanted}}}", digits):
            place.refuse(f"a {algorithm} checksum has {wanted} hexadecimal digits")
