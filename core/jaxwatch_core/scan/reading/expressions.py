"""Works out what an expression stands for, and records the upstream names in it."""

import ast
from collections.abc import Callable
from typing import Any

from jaxwatch_core.model.names import Condition
from jaxwatch_core.scan.conditions import ALWAYS, all_of
from jaxwatch_core.scan.reading import release_tests
from jaxwatch_core.scan.reading.calls import CallReader
from jaxwatch_core.scan.reading.references import last_name
from jaxwatch_core.scan.reading.values import (
    ORDINARY,
    Constant,
    Imported,
    Option,
    Scope,
    Truth,
    Value,
    VersionOf,
    just,
    known,
    one_of,
    only,
    truth_of,
)


class ExpressionReader(CallReader):
    """Reads every kind of expression."""

    def evaluate(self, node: ast.AST | None) -> Value:
        if node is None:
            return ORDINARY
        if reader := _READERS.get(type(node)):
            return reader(self, node)
        for child in ast.iter_child_nodes(node):
            self.evaluate(child)
        return ORDINARY

    def _constant(self, node: ast.Constant) -> Value:
        return (Option(Constant(node.value)),)

    def _tuple(self, node: ast.Tuple | ast.List) -> Value:
        items = [only(self.evaluate(element)) for element in node.elts]
        numbers = tuple(item.value for item in items if isinstance(item, Constant) and isinstance(item.value, int))
        if items and len(numbers) == len(items):
            return just(Constant(numbers))
        first = items[0] if items else None
        if isinstance(first, VersionOf) and all(isinstance(item, VersionOf) for item in items):  # (major, minor)
            return just(VersionOf(first.subject, start=first.start, stop=first.start + len(items)))
        return ORDINARY

    def _subscript(self, node: ast.Subscript) -> Value:
        version = only(self.evaluate(node.value))
        self.evaluate(node.slice)
        if isinstance(version, VersionOf):
            return just(release_tests.subscript_of_version(version, node.slice))
        return ORDINARY

    def _compare(self, node: ast.Compare) -> Value:
        operands = [self.evaluate(operand) for operand in (node.left, *node.comparators)]
        truth = known(True)
        for left, operator, right in zip(operands, node.ops, operands[1:], strict=False):
            truth = truth.and_(release_tests.compared(left, operator, right))
        return just(truth)

    def _unary(self, node: ast.UnaryOp) -> Value:
        operand = self.evaluate(node.operand)
        return just(truth_of(operand).opposite) if isinstance(node.op, ast.Not) else ORDINARY

    def _boolean(self, node: ast.BoolOp) -> Value:
        """Reads `a and b` or `a or b`, in which each operand runs only if those before it let it."""
        is_and = isinstance(node.op, ast.And)
        branches = []
        reached: Condition = ALWAYS
        for operand in node.values[:-1]:
            with self.recorder.under(reached):
                value = self.evaluate(operand)
            truth = truth_of(value)
            goes_on, stops = (truth.if_true, truth.if_false) if is_and else (truth.if_false, truth.if_true)
            names = tuple(option for option in value if isinstance(option.meaning, Imported))
            branches.append((names if names and not is_and else just(known(not is_and)), all_of(reached, stops)))
            reached = all_of(reached, goes_on)
        with self.recorder.under(reached):
            branches.append((self.evaluate(node.values[-1]), reached))
        return one_of(branches)

    def _conditional(self, node: ast.IfExp) -> Value:
        truth = self.test(node.test)
        branches = []
        for operand, condition in ((node.body, truth.if_true), (node.orelse, truth.if_false)):
            with self.recorder.under(condition):
                branches.append((self.evaluate(operand), condition))
        return one_of(branches)

    def test(self, node: ast.expr) -> Truth:
        """Reads an expression whose truth chooses a branch."""
        if last_name(node) == "TYPE_CHECKING":
            return known(False)
        if isinstance(node, ast.Constant):
            return known(bool(node.value))
        return truth_of(self.evaluate(node))

    def _named(self, node: ast.NamedExpr) -> Value:
        value = self.evaluate(node.value)
        self.assign(node.target, value)
        return value

    def _lambda(self, node: ast.Lambda) -> Value:
        self.evaluate(node.args)
        outer, try_blocks = self.scope, self.recorder.try_blocks
        self.scope, self.recorder.try_blocks = Scope(outer), []
        self.scope.bind_parameters(node.args)
        self.evaluate(node.body)
        self.scope, self.recorder.try_blocks = outer, try_blocks
        return ORDINARY

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Value:
        outer, guard = self.scope, self.recorder.guard
        first = self.evaluate(node.generators[0].iter)
        self.scope = Scope(outer)
        for generator in node.generators:
            if generator is not node.generators[0]:
                self.evaluate(generator.iter)
            self.assign(generator.target, ORDINARY)
            for condition in generator.ifs:
                self.recorder.guard = all_of(self.recorder.guard, self.test(condition).if_true)
        for part in (node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt,):
            self.evaluate(part)
        self.scope, self.recorder.guard = outer, guard
        return first if isinstance(only(first), VersionOf) else ORDINARY  # `int(part) for part in numbers`


_READERS: dict[type[ast.AST], Callable[[ExpressionReader, Any], Value]] = {
    ast.Constant: ExpressionReader._constant,
    ast.Tuple: ExpressionReader._tuple,
    ast.List: ExpressionReader._tuple,
    ast.Name: ExpressionReader._name,
    ast.Attribute: ExpressionReader._attribute,
    ast.Call: ExpressionReader._call,
    ast.Subscript: ExpressionReader._subscript,
    ast.Compare: ExpressionReader._compare,
    ast.UnaryOp: ExpressionReader._unary,
    ast.BoolOp: ExpressionReader._boolean,
    ast.IfExp: ExpressionReader._conditional,
    ast.NamedExpr: ExpressionReader._named,
    ast.Lambda: ExpressionReader._lambda,
    ast.ListComp: ExpressionReader._comprehension,
    ast.SetComp: ExpressionReader._comprehension,
    ast.GeneratorExp: ExpressionReader._comprehension,
    ast.DictComp: ExpressionReader._comprehension,
}
