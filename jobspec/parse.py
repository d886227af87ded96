"""From a job file, in HCL or JSON, to Nomad's job JSON."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson

from jobspec.decode import decode_job
from jobspec.errors import SpecError, printable, quote, suggestion
from jobspec.hcl.bodies import Body
from jobspec.hcl.evaluator import Budget, Evaluator
from jobspec.hcl.inputs import INPUT_BLOCKS, Inputs
from jobspec.hcl.parser import parse_file
from jobspec.hcl.syntax import Block
from jobspec.json_syntax import Translation, is_hcl
from jobspec.schema import JOB
from jobspec.shapes import Kind, Shape
from jobspec.source import Source


def parse_job(
    source: bytes,
    filename: str,
    *,
    variables: Mapping[str, str] = {},
    var_files: Sequence[tuple[str, bytes]] = (),
    environ: Mapping[str, str] = {},
    base_dir: Path | None = None,
    strict: bool = True,
) -> dict[str, Any]:
    """The job, with null for what the file leaves unset. Nothing is validated beyond the schema.

    `file()` and its kin read below `base_dir`; with None, nothing is read but the arguments.
    Unless `strict`, values may be given for variables that the job does not declare.
    """
    text = Source.decode(filename, source)
    try:
        if is_json := text.text.lstrip().startswith("{"):
            if not is_hcl(document := _load_json(text)):
                return _api_job(document, text)
            text = Translation(text)
        file = parse_file(text)
        job = _job_block(file, text)
        evaluator = Evaluator(text, Budget(), base_dir)
        inputs = Inputs(file, evaluator)
        inputs.read_environment(environ)
        inputs.read_files(var_files, strict)
        inputs.read_flags(variables, strict)
        return decode_job(Body(job, inputs.scope()), evaluator, maps_are_arguments=is_json)
    except RecursionError:
        # The parser bounds the syntax, but locals can still wrap each other without end.
        raise SpecError(f"{printable(filename)}: values are nested too deeply") from None


def _job_block(file: Block, source: Source) -> Block:
    for attribute in file.attributes.values():
        raise source.error(attribute.at, f"{quote(attribute.name)} is outside any block")
    known = ("job", *INPUT_BLOCKS)
    for block in file.blocks:
        if block.type not in known:
            raise source.error(block.at, f"unknown block {quote(block.type)}{suggestion(block.type, known)}")
    jobs = [block for block in file.blocks if block.type == "job"]
    if not jobs:
        raise SpecError(f"{printable(source.name)}: the file has no job block")
    if len(jobs) > 1:
        raise source.error(jobs[1].at, "a file holds one job")
    if len(jobs[0].labels) != 1:
        raise source.error(jobs[0].at, "a job block takes one label, its name")
    return jobs[0]


def _load_json(source: Source) -> dict[str, Any]:
    try:
        document: dict[str, Any] = orjson.loads(source.text)
    except orjson.JSONDecodeError as error:
        raise source.error(error.pos, f"invalid JSON: {error.msg}") from None
    try:
        orjson.dumps([[[document]]])
    except orjson.JSONEncodeError:
        # It reads deeper documents than it writes, and this one is bound for a request.
        raise SpecError(f"{printable(source.name)}: values are nested too deeply") from None
    return document


def _api_job(document: dict[str, Any], source: Source) -> dict[str, Any]:
    job = next((value for key, value in document.items() if key.lower() == "job"), document)
    if not isinstance(job, dict) or not any(key.lower() in ("id", "name") for key in job):
        raise SpecError(
            f"{printable(source.name)}: expected a job, in the API's JSON (with an ID) or in HCL's"
        )
    filled: dict[str, Any] = _fill(job, JOB)
    return filled


def _fill(given: Any, shape: Shape) -> Any:
    """Add the unset fields. What does not fit the schema is kept, for `admit` to name."""
    if not isinstance(given, dict):
        return given
    fields = dict(shape.blank)
    for name, value in given.items():
        key: str = shape.by_lower_name.get(name.lower()) or name
        field = shape.fields.get(key)
        if field and field.shape:
            if field.kind is Kind.BLOCK:
                value = _fill(value, field.shape)
            elif field.kind is Kind.BLOCKS and isinstance(value, list):
                value = [_fill(item, field.shape) for item in value]
            elif field.kind is Kind.NAMED_BLOCKS and isinstance(value, dict):
                value = {label: _fill(item, field.shape) for label, item in value.items()}
        if value is not None:
            fields[key] = value
    return fields
