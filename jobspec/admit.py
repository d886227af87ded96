"""The gate between Nomad's job JSON and the `Job` record."""

from enum import Enum
from typing import Any

import msgspec

from fsm.records.job import Disconnect, Job, JobPart, Update
from fsm.records.scopes import key_for, name_of, namespace_of
from jobspec.admission.defaults import complete_job
from jobspec.admission.findings import Place
from jobspec.admission.jobs import check_job
from jobspec.admission.reading import read_job
from jobspec.errors import SpecError
from jobspec.schema import JOB, UPDATE
from jobspec.shapes import Kind, Shape

# Fields that can only have one value here, and so are not in the records.
_CONSTANTS: dict[str, dict[str, Any]] = {
    "job": {"AllAtOnce": False},
    "scaling": {"Type": "horizontal"},
    "service": {"Namespace": "default", "Cluster": "default"},
}
# Fields of the records that `admit` works out from the others.
_DERIVED = ("AsksForScore",)


def admit(raw: object) -> tuple[Job, list[str]]:
    """The job that moorage would run, and warnings. Raises SpecError with every problem found."""
    place = Place()
    fields = read_job(raw, place)
    complete_job(fields, place)
    job = msgspec.convert(fields, Job)
    check_job(job, place)
    if place.findings.problems:
        raise SpecError(*dict.fromkeys(place.findings.problems))
    job = msgspec.structs.replace(job, id=key_for(fields["Namespace"], job.id))
    return job, list(dict.fromkeys(place.findings.warnings))


def to_json(job: Job) -> dict[str, Any]:
    """The job as Nomad's API shows it, less what servers set. `admit` gives the same job back."""
    names = {"ID": name_of(job.id), "ParentID": name_of(job.parent_id), "Namespace": namespace_of(job.id)}
    fields: dict[str, Any] = _encode(job, JOB) | names
    for group, encoded in zip(job.task_groups, fields["TaskGroups"], strict=True):
        if group.disconnect == Disconnect():
            encoded["Disconnect"] = None
        for wave in (encoded["Update"] or {}).get("Waves") or ():
            wave["Percent"] = wave["Percent"] or None
        if not group.ephemeral_disk.waits:
            del encoded["EphemeralDisk"]["OnLoss"]
        # To leave the block out would ask for the default, which is a deployment.
        if group.update is None and not job.type.finishes:
            encoded["Update"] = _encode(Update(max_parallel=0), UPDATE)
    return fields


def _encode(part: JobPart, shape: Shape) -> dict[str, Any]:
    fields = shape.blank | _CONSTANTS.get(shape.name, {})
    for key, value in zip(part.__struct_encode_fields__, msgspec.structs.astuple(part), strict=True):
        if key in _DERIVED or ((isinstance(value, tuple | dict) or key == "Payload") and not value):
            continue
        field = shape.fields[key]
        if field.shape is None or value is None:
            fields[key] = _plain(value)
        elif field.kind is Kind.BLOCK:
            fields[key] = _encode(value, field.shape)
        elif field.kind is Kind.BLOCKS:
            fields[key] = [_encode(item, field.shape) for item in value]
        else:
            fields[key] = {name: _encode(item, field.shape) for name, item in value.items()}
    return fields


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.value if isinstance(value, Enum) else value
