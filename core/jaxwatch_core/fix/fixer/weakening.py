"""Compares a Python file before and after a change, and finds each way in which that weakens a test.

It errs on the side of objecting, since a refused patch costs a user less than a test that no longer tests.
"""

import ast
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from jaxwatch_core.fix.fixer.evasions import SILENCES, evasion_in, patches_a_module, way_out
from jaxwatch_core.fix.fixer.outline import Guarded, Outline, Scope, variables_in
from jaxwatch_core.fix.fixer.renames import Imports, Renames, last_name, root_name
from jaxwatch_core.model.text import shorten

_GIVES_CASES = re.compile(r"(?i).*param.*|product|given|example|.*variants")
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class CodeChange:
    """One file's change. In a script, the code outside any function is a test too."""

    path: str
    old: Outline
    new: Outline
    blamed_words: Collection[str]
    is_test_code: bool
    is_a_script: bool = False

    @cached_property
    def _renames(self) -> Renames:
        return Renames(self.old.imports, self.new.imports, self.blamed_words)

    def touched_tests(self) -> list[str]:
        """Returns the tests whose own code changed. The file's path stands for any other change in it."""
        names = dict.fromkeys([*self.old.scopes, *self.new.scopes])
        pairs = [(self.old.scopes.get(name) or Scope(name), self.new.scopes.get(name) or Scope(name)) for name in names]
        changed = [new if new.function else old for old, new in pairs if _summary(old) != _summary(new)]
        ids = (f"{self.path}::{scope.name}" if scope.is_a_test else self.path for scope in changed)
        return list(dict.fromkeys(ids)) if self.is_test_code else []

    def objections(self) -> Iterator[str]:
        for name in dict.fromkeys([*self.old.scopes, *self.new.scopes]):
            old, new = self.old.scopes.get(name) or Scope(name), self.new.scopes.get(name) or Scope(name)
            place = f"{self.path}::{name}" if name else self.path
            if self.is_test_code and old.is_a_test and not new.function:
                yield f"It deletes or renames the test {place}."
                continue
            faults = [*self._new_evasions(old, new), *(self._lost_checks(old, new) if self.is_test_code else ())]
            yield from (f"In {place}, it {fault}." for fault in faults)

    def _new_evasions(self, old: Scope, new: Scope) -> Iterator[str]:
        """Yields the skips, filters, hooks and early exits that are new or changed, and the filters that are gone."""
        # A new test has nothing to get around, so it may expect an error or return early.
        is_checked = self._is_a_test(old) or (self.is_test_code and bool(old.assertions))
        before = list(self._evasions(old, self.old.imports, is_checked))
        after = list(self._evasions(new, self.new.imports, is_checked))
        for fault, guarded in _unmatched(after, before, lambda now, then: self._same_evasion(then[1], now[1])):
            yield f"{fault}: {_shown(guarded.node)}"
        for fault, guarded in _unmatched(before, after, lambda then, now: self._same_evasion(then[1], now[1])):
            is_strict = isinstance(guarded.node, ast.Call) and "'error" in ast.unparse(guarded.node)
            if fault == SILENCES and is_strict:
                yield f"{fault}: it drops {_shown(guarded.node)}"

    def _same_evasion(self, old: Guarded, new: Guarded) -> bool:
        is_still_a_return = isinstance(old.node, ast.Return) and isinstance(new.node, ast.Return)
        return (is_still_a_return or self._renames.same(old.node, new.node)) and self._same_guards(old, new)

    def _same_guards(self, old: Guarded, new: Guarded) -> bool:
        return self._renames.same(old.guards, new.guards)

    def _is_as_sure_to_count(self, old: Guarded, new: Guarded) -> bool:
        """Whether an assertion is the same, and has no guard that it did not have."""
        return self._renames.same(old.node, new.node) and not _unmatched(
            new.guards, old.guards, lambda now, then: self._renames.same(then, now)
        )

    def _is_a_test(self, scope: Scope) -> bool:
        return self.is_test_code and (scope.is_a_test or (self.is_a_script and not scope.function))

    def _evasions(self, scope: Scope, imports: Imports, is_checked: bool) -> Iterator[tuple[str, Guarded]]:
        called = {node.func for node in scope.nodes if isinstance(node, ast.Call)}
        for guarded in scope.code:
            if guarded.node in called:
                continue  # the call stands for it
            if fault := evasion_in(guarded.node, imports, self.is_test_code) or (is_checked and way_out(guarded)):
                yield fault, guarded
            elif self.is_test_code and not self.is_a_script and patches_a_module(guarded.node, imports):
                yield "replaces part of a module", guarded

    def _lost_checks(self, old: Scope, new: Scope) -> Iterator[str]:
        """Yields each assertion, case and expected value that is gone, changed, or no longer sure to count."""
        changed = _unmatched(old.assertions, new.assertions, lambda a, b: self._renames.same(a.node, b.node))
        verb = "deletes" if len(new.assertions) < len(old.assertions) else "changes"
        yield from (f"{verb} an assertion: {_shown(guarded.node)}" for guarded in changed)
        for guarded in _unmatched(old.assertions, new.assertions, self._is_as_sure_to_count):
            if guarded not in changed:
                yield f"puts a condition or a `try` around an assertion: {_shown(guarded.node)}"
        if _count_trivial(new) > _count_trivial(old):
            yield "makes an assertion compare a value with itself"
        cases = [
            [item for item in _decorators(scope) if _GIVES_CASES.fullmatch(last_name(item))] for scope in (old, new)
        ]
        if old.code and not self._renames.same(*cases):
            yield "changes the cases that are tested"
        if self._is_a_test(old):
            yield from self._lost_calls(old, new)
        for variable in sorted(self._checked_variables):
            if self._has_another_value(variable, list(old.values_of(variable)), list(new.values_of(variable))):
                yield f"changes `{variable}`, on which an assertion depends"

    def _lost_calls(self, old: Scope, new: Scope) -> Iterator[str]:
        before, after = _calls_of_own_code(old, self.old), _calls_of_own_code(new, self.new)
        for guarded in before:
            if not any(
                last_name(guarded.node) == last_name(now.node) and self._same_guards(guarded, now) for now in after
            ):
                yield f"may no longer call `{last_name(guarded.node)}`"
        had_calls, has_calls = (any(isinstance(node, ast.Call) for node in scope.nodes) for scope in (old, new))
        if had_calls and not has_calls:
            yield "leaves a test that calls nothing"

    @cached_property
    def _checked_variables(self) -> set[str]:
        """The variables that the file's assertions and cases mention, and those that they are computed from."""
        scopes = self.old.scopes.values()
        checks = [guarded.node for scope in scopes for guarded in scope.assertions]
        checks += [decorator for scope in scopes for decorator in _decorators(scope)]
        found: set[str] = set()
        pending = {variable for node in checks for variable in variables_in(node)}
        while pending:
            found |= pending
            values = [value for scope in scopes for variable in pending for value in scope.values_of(variable)]
            pending = {variable for value in values for variable in variables_in(value)} - found
        return found

    def _has_another_value(self, variable: str, old: Sequence[ast.expr], new: Sequence[ast.expr]) -> bool:
        """Whether a variable's data changed. How it is computed may change, since that is where a test uses an API."""
        if not old or self._renames.same(old, new):
            return False
        if all(not variables_in(value) for value in old) or _numbers_in(old) != _numbers_in(new):
            return True
        return _count_copies(new, variable, self.new.imports) > _count_copies(old, variable, self.old.imports)


def _unmatched(items: Iterable[_Item], others: Iterable[_Item], same: Callable[[_Item, _Item], bool]) -> list[_Item]:
    """Returns the items for which no other is left that is the same."""
    left, unmatched = list(others), []
    for item in items:
        position = next((position for position, other in enumerate(left) if same(item, other)), None)
        if position is None:
            unmatched.append(item)
        else:
            del left[position]
    return unmatched


def _calls_of_own_code(scope: Scope, outline: Outline) -> list[Guarded]:
    def is_own(function: ast.expr) -> bool:
        return outline.imports.is_own(function) or root_name(function) in outline.scopes.keys() - {""}

    return [guarded for guarded in scope.code if isinstance(guarded.node, ast.Call) and is_own(guarded.node.func)]


def _count_trivial(scope: Scope) -> int:
    """Counts the comparisons in assertions that have the same code on both sides."""
    nodes = [node for guarded in scope.assertions for node in ast.walk(guarded.node)]
    pairs = [[node.left, node.comparators[0]] for node in nodes if isinstance(node, ast.Compare)]
    pairs += [node.args[:2] for node in nodes if isinstance(node, ast.Call) and len(node.args) > 1]
    return sum(ast.dump(left) == ast.dump(right) for left, right in pairs)


def _decorators(scope: Scope) -> list[ast.expr]:
    """Returns the decorators of a function, or those of all the classes if the scope is the rest of a file."""
    if scope.function:
        return scope.function.decorator_list
    return [item for node in scope.nodes if isinstance(node, ast.ClassDef) for item in node.decorator_list]


def _numbers_in(values: Iterable[ast.AST]) -> set[str]:
    """Returns the numbers that some code writes out, with their signs, except in subscripts."""
    numbers = set()
    for value in values:
        unsigned = value.operand if isinstance(value, ast.UnaryOp) else value
        if isinstance(unsigned, ast.Constant) and type(unsigned.value) in (int, float, complex):
            numbers.add(ast.unparse(value))
        else:
            numbers |= _numbers_in([value.value] if isinstance(value, ast.Subscript) else ast.iter_child_nodes(value))
    return numbers


def _count_copies(values: Iterable[ast.expr], variable: str, imports: Imports) -> int:
    """Counts the values that only hand a variable other data, as in `result = expected`."""
    plain = (value for value in values if not any(isinstance(part, ast.Call) for part in ast.walk(value)))
    return sum(variable not in variables_in(value) and not imports.is_upstream(value) for value in plain)


def _summary(scope: Scope) -> list[str]:
    """Returns text that is equal for two scopes with the same code, whatever their comments and layout."""
    if scope.function:
        return [ast.dump(scope.function)]
    plain = (node for node in scope.nodes if not isinstance(node, ast.Module | ast.ClassDef))
    return list(map(ast.dump, plain))


def _shown(node: ast.AST) -> str:
    return f"`{shorten(ast.unparse(node).splitlines()[0], 80)}`"
