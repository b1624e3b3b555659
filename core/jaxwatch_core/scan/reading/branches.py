"""Reads the statements that choose between branches, and works out the condition for each."""

import ast
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from jaxwatch_core.model.names import Condition
from jaxwatch_core.scan.conditions import ALWAYS, NEVER, UNDECIDED, all_of, any_of
from jaxwatch_core.scan.reading.expressions import ExpressionReader
from jaxwatch_core.scan.reading.recorder import CAUGHT_BY, Failure, TryBlock
from jaxwatch_core.scan.reading.references import last_name
from jaxwatch_core.scan.reading.values import ORDINARY, Value

_CATCHING_MANAGERS = ("suppress", "raises", "assertRaises", "assertRaisesRegex")


class _Branch(NamedTuple):
    """One way through an `if`, a `try` or a loop, once it has been read."""

    layer: dict[str, Value]
    condition: Condition  # for taking it
    goes_on: Condition  # for reaching its end, once it is taken


class BranchReader(ExpressionReader):
    """Each method for a statement returns the condition under which the next statement runs."""

    @abstractmethod
    def _block(self, statements: Sequence[ast.stmt], try_block: TryBlock | None = None) -> Condition:
        """Reads statements in order, and returns the condition for reaching their end."""

    def _branch(self, condition: Condition, read: Callable[[], Condition]) -> _Branch:
        if condition is NEVER:
            return _Branch({}, NEVER, NEVER)
        self.scope.layers.append({})
        with self.recorder.under(condition):
            goes_on = read()
        return _Branch(self.scope.layers.pop(), condition, goes_on)

    def _join(self, branches: Sequence[_Branch]) -> Condition:
        """Merges the variables of branches, and returns the condition under which execution goes on after them."""
        ends = [(branch.layer, all_of(branch.condition, branch.goes_on)) for branch in branches]
        self.scope.merge([(layer, condition) for layer, condition in ends if condition is not NEVER])
        if all(branch.goes_on is ALWAYS for branch in branches):
            return ALWAYS
        return any_of(*(condition for _, condition in ends))

    def _if(self, node: ast.If) -> Condition:
        # A chain of `elif` is read in a loop, since it may be longer than Python's stack is deep.
        branches = []
        reached: Condition = ALWAYS
        rest: list[ast.stmt] = [node]
        while len(rest) == 1 and isinstance(clause := rest[0], ast.If):
            with self.recorder.under(reached):
                truth = self.test(clause.test)
            branches.append(self._branch(all_of(reached, truth.if_true), partial(self._block, clause.body)))
            reached, rest = all_of(reached, truth.if_false), clause.orelse
        return self._join([*branches, self._branch(reached, partial(self._block, rest))])

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> Condition:
        condition: Condition = ALWAYS
        if isinstance(node, ast.While):
            condition = self.test(node.test).if_true
        else:
            self.evaluate(node.iter)
            self.assign(node.target, ORDINARY)
        body = self._branch(condition, partial(self._block, node.body))
        otherwise = self._branch(ALWAYS, partial(self._block, node.orelse))
        self.scope.merge([(body.layer, ALWAYS), (otherwise.layer, ALWAYS)])
        return ALWAYS

    def _match(self, node: ast.Match) -> Condition:
        self.evaluate(node.subject)

        def read_case(case: ast.match_case) -> Condition:
            for part in ast.walk(case.pattern):
                if isinstance(part, ast.MatchValue):
                    self.evaluate(part.value)
                elif isinstance(part, ast.MatchClass):
                    self.evaluate(part.cls)
                elif isinstance(part, ast.MatchAs | ast.MatchStar) and part.name:
                    self.scope.bind(part.name, ORDINARY)
            with self.recorder.under(self.test(case.guard).if_true if case.guard else ALWAYS):
                return self._block(case.body)

        cases = [self._branch(ALWAYS, partial(read_case, case)) for case in node.cases]
        return self._join([*cases, _Branch({}, ALWAYS, ALWAYS)])

    def _with(self, node: ast.With | ast.AsyncWith) -> Condition:
        expected: list[ast.expr] = []
        for item in node.items:
            manager = item.context_expr
            self.evaluate(manager)
            if item.optional_vars:
                self.assign(item.optional_vars, ORDINARY)
            if isinstance(manager, ast.Call) and last_name(manager.func) in _CATCHING_MANAGERS:
                expected += manager.args
        if not expected:
            return self._block(node.body)
        handler = ast.ExceptHandler(type=ast.Tuple(elts=expected), name=None, body=[ast.Pass()])
        return self._try(ast.Try(body=node.body, handlers=[handler], orelse=[], finalbody=[]))

    def _try(self, node: ast.Try | ast.TryStar) -> Condition:
        caught = [(handler, _failures_caught_by(handler.type)) for handler in node.handlers]
        block = TryBlock(
            handled={failure for _, failures in caught for failure in failures},
            survived={failure for handler, failures in caught if not _raises(handler) for failure in failures},
        )

        def read_body() -> Condition:
            self.recorder.try_blocks.append(block)
            goes_on = self._block(node.body, block)
            self.recorder.try_blocks.pop()
            with self.recorder.under(goes_on):
                return all_of(goes_on, self._block(node.orelse))

        def read_handler(handler: ast.ExceptHandler) -> Condition:
            self.evaluate(handler.type)
            if handler.name:
                self.scope.bind(handler.name, ORDINARY)
            return self._block(handler.body)

        branches = [self._branch(ALWAYS, read_body)]
        for handler, failures in caught:
            risks = [fails for failure, fails in block.risks if failure in failures]
            condition = any_of(*risks) if risks else ALWAYS
            may_fail_unseen = _calls_something(node.body) if failures == set(Failure) else block.runs_own_code
            if may_fail_unseen and failures - {Failure.KEYWORD}:
                condition = any_of(*risks, UNDECIDED) if risks or block.runs_own_code else ALWAYS
            branches.append(self._branch(condition, partial(read_handler, handler)))
        goes_on = self._join(branches)
        # A handler that raises guards nothing: the lines after the `try` are meant to run on every release.
        body, *handlers = branches
        fallbacks = [branch for branch, (handler, _) in zip(handlers, caught, strict=True) if not _raises(handler)]
        if all(branch.goes_on is not NEVER for branch in (body, *fallbacks)):
            goes_on = ALWAYS
        return all_of(goes_on, self._block(node.finalbody))


def _failures_caught_by(errors: ast.expr | None) -> set[Failure]:
    if errors is None:
        return set(Failure)
    if isinstance(errors, ast.Tuple):
        return {failure for error in errors.elts for failure in _failures_caught_by(error)}
    return CAUGHT_BY.get(last_name(errors), set())


def _raises(handler: ast.ExceptHandler) -> bool:
    """Whether a handler only puts the error in other words, and so is no fallback."""
    match handler.body[-1]:
        case ast.Raise(exc=ast.Call(func=error)):
            return "skip" not in last_name(error).lower()
        case ast.Expr(value=ast.Call(func=function)):
            return last_name(function) == "exit"
        case last:
            return isinstance(last, ast.Raise)


def _calls_something(statements: Sequence[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Call) for statement in statements for node in ast.walk(statement))
