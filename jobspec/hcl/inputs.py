"""Input variables and locals: the names that a file's expressions can use."""

from collections.abc import Iterator, Mapping, Sequence

import orjson

from jobspec.errors import SpecError, printable, quote, suggestion
from jobspec.hcl import syntax
from jobspec.hcl.evaluator import ConstantEvaluator, Evaluator, Scope
from jobspec.hcl.parser import parse_expression, parse_file
from jobspec.hcl.scanner import NAME
from jobspec.hcl.syntax import Attribute, Block
from jobspec.hcl.values import Type, Value, convert, from_plain, kind, to_flag, to_text
from jobspec.source import Source

INPUT_BLOCKS = ("variable", "variables", "locals")
_ENVIRONMENT_PREFIX = "NOMAD_VAR_"
_IMPLIED_TYPES = {"a string": Type("string"), "a bool": Type("bool"), "a number": Type("number")}
_IMPLIED_TYPES |= {"a list": Type("any"), "a map": Type("any")}


class _Variable:
    def __init__(self, at: int) -> None:
        self.at = at
        self.type: Type | None = None
        self.validations: list[tuple[syntax.Expression, str]] = []
        self.is_set = False
        self.value: Value = None

    def assign(self, value: Value) -> None:
        self.value, self.is_set = convert(value, self.type) if self.type else value, True


class Inputs:
    """Takes values in rising precedence: defaults, the environment, files, flags."""

    def __init__(self, file: Block, evaluator: Evaluator) -> None:
        self._evaluator, self._error = evaluator, evaluator.source.error
        self._constants = ConstantEvaluator(evaluator.source, evaluator.budget)
        self._variables: dict[str, _Variable] = {}
        self._locals: dict[str, Attribute] = {}
        for block in file.blocks:
            if block.type == "variable":
                self._declare_variable(block)
            elif block.type in INPUT_BLOCKS:
                self._declare_many(block)

    def read_environment(self, environ: Mapping[str, str]) -> None:
        for name in self._variables:
            if (text := environ.get(_ENVIRONMENT_PREFIX + name)) is not None:
                self._read_text(name, text, _ENVIRONMENT_PREFIX + name)

    def read_files(self, files: Sequence[tuple[str, bytes]], strict: bool) -> None:
        for filename, data in files:
            source = Source.decode(str(filename), data)
            for at, name, value in self._assignments(source):
                if strict and name not in self._variables:
                    raise source.error(at, self._undeclared(name))
                try:
                    self._variables.get(name, _Variable(at)).assign(value)
                except ValueError as error:
                    raise source.error(at, f"variable {quote(name)}: {error}") from None

    def read_flags(self, flags: Mapping[str, str], strict: bool) -> None:
        for name, text in flags.items():
            if name in self._variables:
                self._read_text(name, text, f"-var {name}")
            elif strict:
                raise SpecError(f"-var: {self._undeclared(name)}")

    def scope(self) -> Scope:
        describe = self._evaluator.source.describe
        unset = [(name, variable.at) for name, variable in self._variables.items() if not variable.is_set]
        if unset:
            how = "has no value; give it a default, or set it with -var, -var-file or NOMAD_VAR_"
            raise SpecError(*(describe(at, f"variable {quote(name)} {how}{name}") for name, at in unset[:50]))
        scope = {"var": {name: variable.value for name, variable in self._variables.items()}, "local": {}}
        for name, variable in self._variables.items():
            for condition, message in variable.validations:
                self._validate(name, condition, message, {"var": {name: variable.value}})
        self._evaluate_locals(scope)
        return scope

    def _declare(self, at: int, name: str) -> _Variable:
        if name in self._variables or not NAME.fullmatch(name):
            why = "is declared twice" if name in self._variables else "is not a valid name"
            raise self._error(at, f"variable {quote(name)} {why}")
        variable = self._variables[name] = _Variable(at)
        return variable

    def _declare_many(self, block: Block) -> None:
        self._check(block, labels=0, arguments=tuple(block.attributes))
        for name, attribute in block.attributes.items():
            if block.type == "locals":
                self._locals[name] = attribute
            else:
                variable = self._declare(attribute.at, name)
                variable.assign(self._constants.evaluate(attribute.value, {}))
                variable.type = _IMPLIED_TYPES.get(kind(variable.value))

    def _declare_variable(self, block: Block) -> None:
        self._check(block, labels=1, arguments=("type", "default", "description"), blocks=("validation",))
        variable = self._declare(block.at, block.labels[0])
        if declared := block.attributes.get("type"):
            variable.type = self._evaluator.read_type(declared.value)
        if default := block.attributes.get("default"):
            self._constants.evaluate_as(default.value, {}, variable.assign, "the default")
            variable.type = variable.type or _IMPLIED_TYPES.get(kind(variable.value))
        for validation in block.blocks:
            self._check(validation, labels=0, arguments=("condition", "error_message"))
            if len(validation.attributes) < 2:
                raise self._error(validation.at, "a validation needs a condition and an error_message")
            variable.validations.append((validation.attributes["condition"].value, self._message(validation)))

    def _message(self, validation: Block) -> str:
        """Nomad's rule is kept, so that a file written here can be read there."""
        node = validation.attributes["error_message"].value
        message: str = self._constants.evaluate_as(node, {}, to_text, "error_message")
        if message[:1].islower() or not message.endswith((".", "?", "!")):
            raise self._error(node.at, "error_message must begin with a capital and end with . or ? or !")
        return message

    def _check(self, block: Block, labels: int, arguments: Sequence[str], blocks: Sequence[str] = ()) -> None:
        if len(block.labels) != labels:
            raise self._error(block.at, f"a {block.type} block takes {'one label' if labels else 'no label'}")
        known = set(arguments)
        for name, attribute in block.attributes.items():
            if name not in known:
                raise self._error(
                    attribute.at, f"unknown argument {quote(name)}{suggestion(name, arguments)}"
                )
        for inner in block.blocks:
            if inner.type not in blocks:
                raise self._error(
                    inner.at, f"unknown block {quote(inner.type)}{suggestion(inner.type, blocks)}"
                )

    def _undeclared(self, name: str) -> str:
        return f"the job declares no variable {quote(name)}{suggestion(name, self._variables)}"

    def _read_text(self, name: str, text: str, origin: str) -> None:
        """On a command line a string needs no quotes, but a collection is written as in HCL."""
        variable = self._variables[name]
        source = Source.decode(origin, text.encode(errors="surrogatepass"))
        value: Value = text
        if variable.type and variable.type.name not in ("string", "number"):
            value = ConstantEvaluator(source, self._evaluator.budget).evaluate(parse_expression(source), {})
        try:
            variable.assign(value)
        except ValueError as error:
            raise SpecError(f"{origin}: {error}") from None

    def _assignments(self, source: Source) -> Iterator[tuple[int, str, Value]]:
        if source.text.lstrip().startswith("{"):
            try:
                document = from_plain(orjson.loads(source.text))
            except orjson.JSONDecodeError as error:
                raise source.error(error.pos, f"invalid JSON: {error.msg}") from None
            yield from ((0, name, value) for name, value in document.items())
            return
        file = parse_file(source)
        if file.blocks:
            raise source.error(file.blocks[0].at, "a file of variables holds only lines of name = value")
        evaluator = ConstantEvaluator(source, self._evaluator.budget)
        for name, attribute in file.attributes.items():
            yield attribute.at, name, evaluator.evaluate(attribute.value, {})

    def _validate(self, name: str, condition: syntax.Expression, why: str, scope: Scope) -> None:
        if not self._evaluator.evaluate_as(condition, scope, to_flag, "the condition"):
            raise self._error(condition.at, f"variable {quote(name)} is not valid: {printable(why[:1000])}")

    def _evaluate_locals(self, scope: Scope) -> None:
        from graphlib import CycleError, TopologicalSorter

        needs = {name: list(_locals_used(attribute.value)) for name, attribute in self._locals.items()}
        try:
            order = [name for name in TopologicalSorter(needs).static_order() if name in needs]
        except CycleError as error:
            circle = error.args[1]
            message = f"these locals depend on each other: {', '.join(circle[:-1][:10])}"
            raise self._error(self._locals[circle[0]].at, message) from None
        for name in order:
            scope["local"][name] = self._evaluator.evaluate(self._locals[name].value, scope)


def _locals_used(node: object) -> Iterator[str]:
    match node:
        case syntax.Traversal(root=syntax.Name(name="local"), steps=[syntax.Key(key=key), *_]):
            match key:
                case (
                    syntax.Literal(value=str(name)) | syntax.Template(parts=[syntax.Literal(value=str(name))])
                ):
                    yield name
    if isinstance(node, tuple | list):
        for child in node:
            yield from _locals_used(child)
