"""From a `job` block to Nomad's job JSON, as the schema describes it."""

from collections.abc import Callable
from typing import Any

from jobspec import schema
from jobspec.durations import parse_duration
from jobspec.errors import SpecError, quote, suggestion
from jobspec.hcl.bodies import Body, children, free_form
from jobspec.hcl.evaluator import Evaluator, LimitError
from jobspec.hcl.values import Value, to_flag, to_integer, to_list, to_map, to_plain, to_text, to_texts
from jobspec.shapes import MAYBE_FLAG, MAYBE_TEXT, Field, Kind, Shape, block, blocks

Json = dict[str, Any]

_MAX_PROBLEMS = 20
MAPS = (Kind.TEXT_MAP, Kind.TEXTS_MAP, Kind.FREE_MAP)
_OPERATORS = ("version", "semver", "regexp", "set_contains", "set_contains_any", "set_contains_all")
# Every other map is written as a block.
_MAP_ARGUMENTS = {("job", "meta"), ("group", "meta"), ("task", "meta"), ("task", "env"), ("cni", "args")}
_REQUIRED = {schema.LIFECYCLE: "hook", schema.ACTION: "command", schema.SCALING: "max"}
_PLACEMENT = ("constraint", "affinity")
_RENAMED = {"stop_after": "stop_on_client_after"}


def _with(shape: Shape, **fields: Field) -> Shape:
    return Shape(shape.name, shape.label, **shape.fields, **fields)


# What a file may write beyond the fields of the JSON. Each is folded into those by a finisher below.
_SHORTHANDS = {name: MAYBE_TEXT(name) for name in _OPERATORS}
_INHERITED = {"vault": block(schema.VAULT), "secrets": blocks(schema.SECRET)}
_AS_WRITTEN = {
    schema.JOB: _with(schema.JOB, tasks=blocks(schema.TASK), **_INHERITED),
    schema.GROUP: _with(schema.GROUP, **_INHERITED),
    schema.AFFINITY: _with(schema.AFFINITY, **_SHORTHANDS),
    schema.CONSTRAINT: _with(
        schema.CONSTRAINT, **_SHORTHANDS, distinct_hosts=MAYBE_FLAG, distinct_property=MAYBE_TEXT
    ),
}


def as_written(shape: Shape) -> Shape:
    return _AS_WRITTEN.get(shape, shape)


def _to_duration(value: Value) -> int:
    if not isinstance(value, str):
        return to_integer(value)
    try:
        return parse_duration(value)
    except ValueError as wanted:
        raise ValueError(f"{wanted} is required, not {quote(value)}") from None


_CONVERSIONS: dict[Kind, Callable[[Value], Any]] = {
    Kind.TEXT: to_text,
    Kind.INTEGER: to_integer,
    Kind.FLAG: to_flag,
    Kind.DURATION: _to_duration,
    Kind.TEXTS: to_texts,
    Kind.INTEGERS: lambda value: [to_integer(item) for item in to_list(value)],
    Kind.TEXT_MAP: lambda value: {key: to_text(item) for key, item in sorted(to_map(value).items())},
    Kind.TEXTS_MAP: lambda value: {key: to_texts(item) for key, item in sorted(to_map(value).items())},
    Kind.FREE_MAP: lambda value: to_plain(to_map(value)),
}


def decode_job(body: Body, evaluator: Evaluator, maps_are_arguments: bool = False) -> Json:
    decoder = _Decoder(evaluator, maps_are_arguments)
    job = decoder.block(body, schema.JOB)
    if decoder.problems:
        raise SpecError(*decoder.problems)
    job["ID"] = job["ID"] if job["ID"] is not None else body.block.labels[0]
    job["Name"] = job["Name"] if job["Name"] is not None else body.block.labels[0]
    return job


class _Decoder:
    """Goes on after a problem, so that one run shows the author all of them."""

    def __init__(self, evaluator: Evaluator, maps_are_arguments: bool) -> None:
        self._evaluator, self._error = evaluator, evaluator.source.error
        self._maps_are_arguments = maps_are_arguments
        self.problems: dict[str, None] = {}

    def block(self, body: Body, shape: Shape) -> Json:
        written = as_written(shape)
        fields = dict(written.blank)
        if shape.label:
            fields[shape.label] = body.block.labels[0]
        for name in body.block.attributes:
            self._collecting(self._argument, body, name, written, fields)
        for dynamic in body.block.blocks:
            # A slip in its label should not wait for the day when for_each has an element.
            if dynamic.type == "dynamic" and dynamic.labels:
                self._collecting(self._find, dynamic.at, dynamic.labels[0], "block", written)
        for child in children(body, self._evaluator):
            self._collecting(self._child, child, written, fields)
        if (required := _REQUIRED.get(shape)) and required not in body.block.attributes:
            raise self._error(body.block.at, f"a {shape.name} block needs {required}")
        if finish := _FINISHERS.get(shape):
            try:
                finish(fields)
            except ValueError as error:
                raise self._error(body.block.at, str(error)) from None
        return fields

    def _collecting(self, decode: Callable[..., object], *arguments: object) -> None:
        try:
            decode(*arguments)
        except LimitError:
            raise
        except SpecError as error:
            self._evaluator.budget.steps_left -= 1000
            self.problems.update(dict.fromkeys(error.problems))
            if len(self.problems) >= _MAX_PROBLEMS:
                raise LimitError(*self.problems) from None

    def _find(self, at: int, name: str, what: str, shape: Shape) -> tuple[str, Field]:
        if key := shape.by_hcl_name.get(name):
            return key, shape.fields[key]
        renamed = _RENAMED.get(name)
        hint = (
            f'; the name is "{renamed}"'
            if renamed in shape.by_hcl_name
            else suggestion(name, shape.by_hcl_name)
        )
        raise self._error(at, f"unknown {what} {quote(name)} in {shape.name}{hint}")

    def _argument(self, body: Body, name: str, shape: Shape, fields: Json) -> None:
        attribute = body.block.attributes[name]
        key, field = self._find(attribute.at, name, "argument", shape)
        may_be_map = self._maps_are_arguments or (shape.name, name) in _MAP_ARGUMENTS
        if field.shape or (field.kind in MAPS and not may_be_map):
            raise self._error(attribute.at, f'{name} is a block: write it without "="')

        def conversion(value: Value) -> Any:
            may_be_null = field.kind is not Kind.DURATION and (
                field.unset is None or shape.name in _PLACEMENT
            )
            return field.unset if value is None and may_be_null else _CONVERSIONS[field.kind](value)

        fields[key] = self._evaluator.evaluate_as(attribute.value, body.scope, conversion, name)

    def _child(self, child: Body, shape: Shape, fields: Json) -> None:
        at, name, labels = child.block[:3]
        key, field = self._find(at, name, "block", shape)
        if not field.shape and (field.kind not in MAPS or shape is schema.CNI):
            raise self._error(at, f"{name} is an argument: write {name} = ...")
        wanted = 1 if field.shape and field.shape.label else 0
        if len(labels) != wanted:
            raise self._error(at, f"a {name} block takes {'one label, its name' if wanted else 'no label'}")
        if fields[key] is not None and field.kind not in (Kind.BLOCKS, Kind.NAMED_BLOCKS):
            raise self._error(at, f"only one {name} block is allowed in {shape.name}")
        if not field.shape:
            try:
                content = free_form(child, self._evaluator, maps_as_blocks=field.kind is Kind.FREE_MAP)
                fields[key] = _CONVERSIONS[field.kind](content)
            except ValueError as error:
                raise self._error(at, f"{name}: {error}") from None
        elif field.kind is Kind.BLOCK:
            fields[key] = self.block(child, field.shape)
        elif field.kind is Kind.BLOCKS:
            fields[key] = fields[key] or []
            fields[key].append(self.block(child, field.shape))
        else:
            fields[key] = fields[key] or {}
            fields[key][labels[0]] = self.block(child, field.shape)


def _finish_constraint(constraint: Json) -> None:
    for operator in _OPERATORS:
        if value := constraint.pop(operator):
            constraint.update(Operand=operator, RTarget=value)
    if (distinct := constraint.pop("distinct_hosts", None)) is not None:
        constraint.update(Operand="distinct_hosts", RTarget=to_text(distinct))
    if target := constraint.pop("distinct_property", None):
        constraint.update(Operand="distinct_property", LTarget=target)
    constraint["Operand"] = constraint["Operand"] or "="


def _sort_ports(owner: Json | None) -> None:
    for network in (owner and owner["Networks"]) or ():
        ports = network["DynamicPorts"] or []
        static = (network["ReservedPorts"] or []) + [port for port in ports if port["Value"] > 0]
        network["ReservedPorts"] = static or None
        network["DynamicPorts"] = [port for port in ports if port["Value"] <= 0] or None


def _finish_periodic(periodic: Json) -> None:
    if periodic["Spec"] is not None or periodic["Specs"] is not None:
        periodic["SpecType"] = "cron"


def _finish_template(template: Json) -> None:
    defaults = {"ChangeMode": "restart", "Perms": "0644", "Splay": 5 * 10**9, "ErrMissingKey": False}
    template.update({key: value for key, value in defaults.items() if template[key] is None})
    if script := template["ChangeScript"]:
        defaults = {"Args": [], "Timeout": 5 * 10**9, "FailOnError": False}
        script.update({key: value for key, value in defaults.items() if script[key] is None})


def _finish_vault(vault: Json) -> None:
    defaults = {"Env": True, "DisableFile": False, "ChangeMode": "restart"}
    vault.update({key: value for key, value in defaults.items() if vault[key] is None})


def _finish_scaling(scaling: Json) -> None:
    if scaling["Type"] not in ("", "horizontal"):
        raise ValueError('the type of a group\'s scaling can only be "horizontal"')
    scaling["Type"] = "horizontal"


def _finish_task_scaling(scaling: Json) -> None:
    if scaling["Type"] not in ("cpu", "mem"):
        raise ValueError('a task\'s scaling block is labelled "cpu" or "mem"')
    scaling["Type"] = f"vertical_{scaling['Type']}"


def _finish_task(task: Json) -> None:
    _sort_ports(task["Resources"])
    # The identity with no name is the task's own, and has a field to itself.
    identities = task["Identities"] or []
    own = next((identity for identity in identities if identity["Name"] in ("", "default")), None)
    task["Identity"] = own
    task["Identities"] = [identity for identity in identities if identity is not own] or None
    if task["CSIPluginConfig"] is None:
        del task["CSIPluginConfig"]


def _hand_down(parent: Json, tasks: list[Json]) -> None:
    vault, secrets = parent.pop("vault"), parent.pop("secrets")
    for task in tasks:
        task["Vault"] = task["Vault"] or vault
        task["Secrets"] = (task["Secrets"] or []) + (secrets or []) or None


def _finish_group(group: Json) -> None:
    _sort_ports(group)
    _hand_down(group, group["Tasks"] or [])


def _finish_job(job: Json) -> None:
    lone = [schema.GROUP.blank | {"Name": task["Name"], "Tasks": [task]} for task in job.pop("tasks") or ()]
    groups = lone + (job["TaskGroups"] or [])
    job["TaskGroups"] = groups or None
    _hand_down(job, [task for group in groups for task in group["Tasks"] or ()])


_FINISHERS: dict[Shape, Callable[[Json], None]] = {
    schema.CONSTRAINT: _finish_constraint,
    schema.AFFINITY: _finish_constraint,
    schema.PERIODIC: _finish_periodic,
    schema.TEMPLATE: _finish_template,
    schema.VAULT: _finish_vault,
    schema.SCALING: _finish_scaling,
    schema.TASK_SCALING: _finish_task_scaling,
    schema.TASK: _finish_task,
    schema.GROUP: _finish_group,
    schema.JOB: _finish_job,
}
