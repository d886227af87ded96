"""From expressions to values, within a budget."""

import operator
import re
import unicodedata
from collections.abc import Callable, Mapping
from fractions import Fraction
from pathlib import Path

from jobspec.errors import SpecError, quote
from jobspec.hcl import syntax
from jobspec.hcl.numbers import Number, rounded
from jobspec.hcl.syntax import Expression
from jobspec.hcl.values import (
    Type,
    Value,
    convert,
    element_at,
    elements,
    identity,
    to_flag,
    to_list,
    to_number,
    to_text,
    unify,
)
from jobspec.source import Source

MAX_STEPS = 500_000
_CHARACTERS_A_STEP = 32
_STEPS_A_FRACTION = 200

Scope = Mapping[str, Value]

_OPENING = re.compile(r"\$\{ *\Z")
_CLOSING = re.compile(r"[ }]{0,64}")


class LimitError(SpecError):
    """Unlike other errors, one that `try`, `can` and a conditional's idle arm do not hide."""


class Budget:
    """One step is an expression evaluated, or an element or a few characters handled."""

    def __init__(self) -> None:
        self.steps_left = MAX_STEPS

    def spend_on(self, value: Value) -> None:
        pending = [value]
        while pending and self.steps_left >= 0:
            item = pending.pop()
            if isinstance(item, str):
                self.steps_left -= len(item) // _CHARACTERS_A_STEP
            elif isinstance(item, list | dict):
                self.steps_left -= len(item)
                pending += [*item, *item.values()] if isinstance(item, dict) else item
            elif type(item) is Fraction:
                self.steps_left -= _STEPS_A_FRACTION


class Evaluator:
    """`base_dir` is where functions read files; with None they read none."""

    def __init__(self, source: Source, budget: Budget, base_dir: Path | None = None) -> None:
        self.source, self.budget, self._base_dir = source, budget, base_dir
        self._attempts = 0

    def evaluate(self, node: Expression, scope: Scope) -> Value:
        self.spend(node.at)
        try:
            return self._evaluate(node, scope)
        except ValueError as error:
            raise self._failure(node.at, error) from None

    def evaluate_as(
        self, node: Expression, scope: Scope, conversion: Callable[[Value], Value], what: str
    ) -> Value:
        try:
            return conversion(self.evaluate(node, scope))
        except ValueError as error:
            raise self._failure(node.at, error, f"{what}: ") from None

    def _failure(self, at: int, error: ValueError, prefix: str = "") -> SpecError:
        """Wording is slow, and nobody reads the error of an attempt."""
        return SpecError() if self._attempts else self.source.error(at, f"{prefix}{error}")

    def spend(self, at: int, steps: int = 1) -> None:
        self.budget.steps_left -= steps
        if self.budget.steps_left < 0:
            raise LimitError(
                self.source.describe(at, f"the file expands past the limit of {MAX_STEPS:,} steps")
            )

    def _paid_for(self, at: int, value: Value) -> Value:
        """A value is charged by its size each time it is used, or sharing would hide an exponential one."""
        self.budget.spend_on(value)
        self.spend(at, 0)
        return value

    def _evaluate(self, node: Expression, scope: Scope) -> Value:
        match node:
            case syntax.Literal():
                return self._paid_for(node.at, node.value)
            case syntax.Template():
                parts = [self.evaluate_as(part, scope, to_text, "in a string") for part in node.parts]
                return unicodedata.normalize("NFC", "".join(parts))
            case syntax.Name():
                return self._paid_for(node.at, self._traverse(node, [], scope))
            case syntax.Traversal():
                return self._paid_for(node.at, self._traverse(node.root, node.steps, scope))
            case syntax.Tuple():
                return [self.evaluate(item, scope) for item in node.items]
            case syntax.Object():
                return {self._key(key, scope): self.evaluate(item, scope) for key, item in node.items}
            case syntax.Call():
                return self._paid_for(node.at, self._call(node, scope))
            case syntax.Unary():
                operand = self.evaluate(node.operand, scope)
                return -to_number(operand) if node.operator == "-" else not to_flag(operand)
            case syntax.Operation():
                value = self.evaluate(node.first, scope)
                for symbol, right in node.rest:
                    value = self._paid_for(node.at, _operate(symbol, value, self.evaluate(right, scope)))
                return value
            case syntax.Conditional():
                return self._conditional(node, scope)
            case syntax.For():
                return self._for(node, scope)
            case syntax.Join():
                return "".join(self._for(node.loop, scope))

    def _key(self, node: Expression, scope: Scope) -> Value:
        return self.evaluate_as(node, scope, to_text, "a key")

    def _holds(self, node: Expression, scope: Scope) -> Value:
        return self.evaluate_as(node, scope, to_flag, "the condition")

    def _traverse(self, root: Expression, steps: list[syntax.Key | syntax.Splat], scope: Scope) -> Value:
        if not isinstance(root, syntax.Name):
            return self._follow(self.evaluate(root, scope), steps, scope)
        if root.name in scope:
            return self._follow(scope[root.name], steps, scope)
        end, fixed = root.end, 0
        for step in steps:
            if not isinstance(step, syntax.Key) or not _is_constant(step.key):
                break
            end, fixed = step.end, fixed + 1
        return self._follow(self._left_for_the_node(root.at, end), steps[fixed:], scope)

    def _left_for_the_node(self, start: int, end: int) -> str:
        """A name that the file does not define is one that the node may: keep it as it was written."""
        text = self.source.text
        opening, closing = _OPENING.search(text, max(start - 64, 0), start), _CLOSING.match(text, end)
        if not opening or not closing:
            return "${" + text[start:end] + "}"
        # Nomad keeps what lies before each brace of such a run, not only the first, so `${name}}` gains a
        # brace. A file must give the same job through either CLI, so that is done here too.
        after = "".join(closing[0][:position] for position, char in enumerate(closing[0]) if char == "}")
        return text[opening.start() : end] + after + "}"

    def _follow(self, value: Value, steps: list[syntax.Key | syntax.Splat], scope: Scope) -> Value:
        for step in steps:
            if isinstance(step, syntax.Splat):
                items = value if isinstance(value, list) else [] if value is None else [value]
                self.spend(step.at, len(items))
                value = [self._follow(item, step.each, scope) for item in items]
                continue
            try:
                value = element_at(value, self.evaluate(step.key, scope))
            except ValueError as error:
                raise self._failure(step.at, error) from None
        return value

    def _conditional(self, node: syntax.Conditional, scope: Scope) -> Value:
        holds = self._holds(node.condition, scope)
        taken, idle = (node.then, node.otherwise) if holds else (node.otherwise, node.then)
        value = self.evaluate(taken, scope)
        # The other arm may well fail, but if it has a value then its type counts.
        return unify([value, self._attempt(idle, scope)[1]])[0]

    def _attempt(self, node: Expression, scope: Scope) -> tuple[bool, Value]:
        self._attempts += 1
        try:
            return True, self.evaluate(node, scope)
        except LimitError:
            raise
        except SpecError:
            self.spend(node.at, 5)
            return False, None
        finally:
            self._attempts -= 1

    def _for(self, node: syntax.For, scope: Scope) -> Value:
        listed: list[Value] = []
        keyed: dict[str, Value] = {}
        for key, item in self.evaluate_as(node.collection, scope, elements, "for"):
            inner = {**scope, node.key_name: key, node.value_name: item}
            if node.condition and not self._holds(node.condition, inner):
                continue
            value = self.evaluate(node.value, inner)
            if node.key is None:
                listed.append(value)
                continue
            name = self._key(node.key, inner)
            if node.groups:
                keyed.setdefault(name, []).append(value)
            elif name in keyed:
                raise ValueError(
                    f'the key {quote(name)} comes twice; put "..." after the value to group them'
                )
            else:
                keyed[name] = value
        return listed if node.key is None else keyed

    def _call(self, node: syntax.Call, scope: Scope) -> Value:
        match node.name, node.arguments:
            case "can", [argument]:
                return self._attempt(argument, scope)[0]
            case "try", [*others, last]:
                attempts = (self._attempt(argument, scope) for argument in others)
                found = next((attempt for attempt in attempts if attempt[0]), None)
                return found[1] if found else self.evaluate(last, scope)
            case "convert", [argument, wanted]:
                return convert(self.evaluate(argument, scope), self.read_type(wanted))
            case "can" | "try" | "convert", _:
                raise ValueError(f"{node.name}: wrong number of arguments")
        # Most job files call no function, and need not load them.
        from jobspec.hcl.functions import call, cost

        arguments = [self.evaluate(argument, scope) for argument in node.arguments]
        if node.expands_last:
            arguments += to_list(arguments.pop())
        self.spend(node.at, cost(node.name, arguments))
        return call(node.name, arguments, self._base_dir)

    def read_type(self, node: Expression) -> Type:
        match node:
            case syntax.Name(name="string" | "number" | "bool"):
                return Type(node.name)
            case syntax.Call(name="list" | "set" | "map", arguments=[element]):
                return Type(node.name, self.read_type(element))
            case syntax.Call(name="tuple", arguments=[syntax.Tuple(items=items)]):
                return Type("tuple", [self.read_type(item) for item in items])
            case syntax.Call(name="object", arguments=[syntax.Object(items=pairs)]):
                return Type("object", {self._key(key, {}): self.read_type(item) for key, item in pairs})
        message = "expected a type, without quotes: string, number, bool, list(T), set(T), map(T), "
        raise self._failure(node.at, ValueError(message + "tuple([T]) or object({name = T})"))


class ConstantEvaluator(Evaluator):
    """For variables' values, which can use neither names nor functions."""

    def _left_for_the_node(self, start: int, end: int) -> str:
        raise ValueError("a variable's value cannot refer to anything; use a local, or write $${ for ${")

    def _call(self, node: syntax.Call, scope: Scope) -> Value:
        raise ValueError("a variable's value cannot call a function; use a local")


def _is_constant(node: Expression) -> bool:
    parts = node.parts if isinstance(node, syntax.Template) else [node]
    return all(isinstance(part, syntax.Literal) for part in parts)


def _divide(left: Number, right: Number) -> Number:
    if right == 0:
        raise ValueError("division by zero")
    return Fraction(left) / right


def _remainder(left: Number, right: Number) -> Number:
    return left - right * int(Fraction(left) / right) if right else left


_ARITHMETIC: dict[str, Callable[[Number, Number], Number]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": _divide, "%": _remainder,
}  # fmt: skip
_ORDER = {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge}


def _operate(symbol: str, left: Value, right: Value) -> Value:
    if symbol in ("==", "!="):
        return (identity(left) == identity(right)) == (symbol == "==")
    if symbol in ("&&", "||"):
        return (all if symbol == "&&" else any)([to_flag(left), to_flag(right)])
    if symbol in _ORDER:
        return _ORDER[symbol](to_number(left), to_number(right))
    return rounded(_ARITHMETIC[symbol](to_number(left), to_number(right)))
