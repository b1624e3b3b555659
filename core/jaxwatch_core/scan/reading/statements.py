"""Reads one file's statements in the order in which they run, and works out the guard of each."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from jaxwatch_core.model.names import Condition
from jaxwatch_core.scan.conditions import ALWAYS, NEVER, all_of, negated
from jaxwatch_core.scan.reading import release_tests
from jaxwatch_core.scan.reading.branches import BranchReader
from jaxwatch_core.scan.reading.recorder import Failure, Recorder, Sighting, TryBlock
from jaxwatch_core.scan.reading.references import Project, last_name
from jaxwatch_core.scan.reading.values import ORDINARY, Function, Imported, OwnModule, Scope, Value, just, one_of, only

AnyFunction = ast.FunctionDef | ast.AsyncFunctionDef
_ENDING_CALLS = ("skip", "skipTest", "xfail", "exit")
_TESTS_A_RELEASE = re.compile(r"(?i)version|hasattr|find_spec|ImportError|ModuleNotFoundError|AttributeError")
_LONGEST_HELPER_LINES = 30
_DEEPEST_CALL = 2


class FileReader(BranchReader):
    """Reads one file. Each method for a statement returns the condition under which the next statement runs."""

    def __init__(self, project: Project, file: str, lines: Sequence[str]) -> None:
        super().__init__(project, file)
        self.module_scope = self.scope
        self.functions: list[tuple[Function, list[Sighting]]] = []  # those with mentions, and the uses in each
        self._lines = lines
        self._has_lazy_annotations = False
        self._postponed: list[tuple[AnyFunction, Scope, Condition, Function | None]] = []
        self._returns: list[tuple[Value, Condition]] = []
        self._call_depth = 0

    def read(self, tree: ast.Module) -> list[Sighting]:
        """Reads the file, and returns its uses, apart from those in `functions`."""
        self._block(tree.body)
        self._read_postponed()
        return self.recorder.sightings

    def _read_postponed(self) -> None:
        """Reads the bodies of functions. They run later, and so see the last values of the variables around them."""
        for node, scope, guard, function in self._postponed:
            with self._inside_function(scope, guard):
                self.scope.bind_parameters(node.args)
                self._block(node.body)
                for name in self.scope.globals:
                    values = (self.module_scope.own(name), self.scope.own(name))
                    self.module_scope.bind(name, one_of((value, ALWAYS) for value in values if value is not None))
                self._read_postponed()
                sightings = self.recorder.sightings
            if function:
                self.functions.append((function, sightings))
            else:
                self.recorder.sightings += sightings
        self._postponed = []

    @contextmanager
    def _inside_function(self, parent: Scope, guard: Condition) -> Iterator[None]:
        outside = self.scope, self.recorder, self._postponed, self._returns
        self.scope, self.recorder, self._postponed, self._returns = Scope(parent), Recorder(guard), [], []
        yield
        self.scope, self.recorder, self._postponed, self._returns = outside

    def _result_of(self, node: AnyFunction, parent: Scope, arguments: Sequence[Value]) -> Value:
        """Returns what a call of a helper such as `jax_at_least("0.5")` stands for. It records no use."""
        if self._call_depth >= _DEEPEST_CALL:
            return ORDINARY
        self._call_depth += 1
        with self._inside_function(parent, ALWAYS):
            for name, value in zip(self.scope.bind_parameters(node.args), arguments, strict=False):
                self.scope.bind(name, value)
            falls_through = self._block(node.body)
            result = one_of([*self._returns, (ORDINARY, falls_through)])
        self._call_depth -= 1
        return result

    def _block(self, statements: Sequence[ast.stmt], try_block: TryBlock | None = None) -> Condition:
        """Reads statements in order. In the body of a `try`, each runs only if those before it did not fail."""
        before = self.recorder.guard
        goes_on: Condition = ALWAYS
        for statement in statements:
            known_risks = len(try_block.risks) if try_block else 0
            condition = _READERS.get(type(statement), FileReader._other)(self, statement)
            if try_block:
                condition = all_of(condition, *(negated(fails) for _, fails in try_block.risks[known_risks:]))
            if condition is not ALWAYS:
                goes_on = all_of(goes_on, condition)
                self.recorder.guard = all_of(before, goes_on)
            if goes_on is NEVER:
                break
        self.recorder.guard = before
        return goes_on

    def _other(self, node: ast.stmt) -> Condition:
        if type(node).__name__ != "TypeAlias":  # whose value is not evaluated
            self.evaluate(node)
        return NEVER if isinstance(node, ast.Raise | ast.Break | ast.Continue) else ALWAYS

    def _expression(self, node: ast.Expr) -> Condition:
        self.evaluate(node.value)
        if not isinstance(node.value, ast.Call):
            return ALWAYS
        # Another object's `skip` or `exit` may be anything, so such a call ends only a branch that has a guard.
        ends = last_name(node.value.func) in _ENDING_CALLS and self.recorder.guard is not ALWAYS
        return NEVER if ends else ALWAYS

    def _return(self, node: ast.Return) -> Condition:
        value = self.evaluate(node.value)
        risks = [negated(fails) for block in self.recorder.try_blocks for _, fails in block.risks]
        self._returns.append((value, all_of(self.recorder.guard, *risks)))
        return NEVER

    def _global(self, node: ast.Global) -> Condition:
        self.scope.globals.update(node.names)
        return ALWAYS

    def _assign(self, node: ast.Assign) -> Condition:
        match node:
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=parts)) if len(targets) == len(
                parts
            ):
                values = [self.evaluate(part) for part in parts]
            case _:
                targets, values = node.targets, [self.evaluate(node.value)] * len(node.targets)
        for target, value in zip(targets, values, strict=True):
            self.assign(target, value)
        if last_name(targets[0]) == "pytestmark":
            return self._unless_skipped(node.value.elts if isinstance(node.value, ast.List) else [node.value])
        return ALWAYS

    def _augmented_assign(self, node: ast.AugAssign) -> Condition:
        self.evaluate(node.value)
        self.assign(node.target, ORDINARY)
        return ALWAYS

    def _annotated_assign(self, node: ast.AnnAssign) -> Condition:
        is_in_a_function = self.scope.parent and not self.scope.is_class
        if not self._has_lazy_annotations and not is_in_a_function:
            self.evaluate(node.annotation)
        if node.value:
            self.assign(node.target, self.evaluate(node.value))
        return ALWAYS

    def _import(self, node: ast.Import) -> Condition:
        for alias in node.names:
            top = alias.name.partition(".")[0]
            bound = alias.name if alias.asname else top
            if own := self.project.locate(alias.name, 0, self.file):
                self.project.note_import(own, self.recorder.mention())
                self.scope.bind(alias.asname or top, just(self.project.locate(bound, 0, self.file)))
            else:
                self.recorder.record(Imported(alias.name).lookup, 0, Failure.MODULE, alias.lineno)
                self.scope.bind(alias.asname or top, just(Imported(bound)))
        return ALWAYS

    def _import_from(self, node: ast.ImportFrom) -> Condition:
        if own := self.project.locate(node.module or "", node.level, self.file):
            self._import_own_names(own, node.names)
            return ALWAYS
        module = Imported(node.module or "")
        self.recorder.record(module.lookup, 0, Failure.MODULE, node.lineno)
        for alias in node.names:
            if alias.name == "*":
                self.starred.append(module)
                continue
            name = module.child(alias.name)
            self._has_lazy_annotations |= name.dotted == "__future__.annotations"
            self.recorder.record(name.lookup, module.steps, Failure.IMPORTED_NAME, alias.lineno)
            self.scope.bind(alias.asname or alias.name, just(release_tests.version_in(name) or name))
        return ALWAYS

    def _import_own_names(self, module: OwnModule, aliases: Sequence[ast.alias]) -> None:
        self.project.note_import(module, self.recorder.mention())
        for alias in aliases:
            if alias.name == "*":
                self.scope.layers[-1] |= self.project.members(module)
                continue
            value = self.project.member(module, alias.name)
            for meaning, _ in value:
                if isinstance(meaning, OwnModule):
                    self.project.note_import(meaning, self.recorder.mention())
                elif isinstance(meaning, Function):  # it may be exported from here, and called anywhere
                    meaning.mentions.append(self.recorder.mention())
            self.scope.bind(alias.asname or alias.name, value)

    def _unless_skipped(self, decorators: Sequence[ast.expr]) -> Condition:
        """Reads decorators, and returns the condition under which `skipif` and its like let a test run."""
        conditions = []
        for decorator in decorators:
            self.evaluate(decorator)
            if isinstance(decorator, ast.Call) and decorator.args:
                name = last_name(decorator.func)
                if name in ("skipif", "skipIf"):
                    conditions.append(self.test(decorator.args[0]).if_false)
                elif name == "skipUnless":
                    conditions.append(self.test(decorator.args[0]).if_true)
        return all_of(*conditions)

    def _function(self, node: AnyFunction) -> Condition:
        guard = all_of(self.recorder.guard, self._unless_skipped(node.decorator_list))
        for default in (*node.args.defaults, *node.args.kw_defaults):
            self.evaluate(default)
        if not self._has_lazy_annotations:
            parameters = [child for child in ast.iter_child_nodes(node.args) if isinstance(child, ast.arg)]
            for annotation in (*(parameter.annotation for parameter in parameters), node.returns):
                self.evaluate(annotation)
        function = self._function_for(node.name)
        is_short = (node.end_lineno or 0) - node.lineno <= _LONGEST_HELPER_LINES
        is_helper = is_short and self.scope is self.module_scope
        if function and is_helper and _TESTS_A_RELEASE.search("".join(self._lines[node.lineno - 1 : node.end_lineno])):
            function.call = partial(self._result_of, node, self.scope)
        self._postponed.append((node, self.scope, guard, function))
        self.scope.bind(node.name, just(function))
        return ALWAYS

    def _function_for(self, name: str) -> Function | None:
        """Returns the record of a function whose mentions can be followed: a top-level one, or a private method."""
        if not self.scope.is_class:
            return Function() if self.scope is self.module_scope else None
        if not name.startswith("_") or name.endswith("__"):
            return None
        method = only(self.own_attributes.setdefault(name, just(Function())))
        return method if isinstance(method, Function) else None

    def _class(self, node: ast.ClassDef) -> Condition:
        for parent in (*node.bases, *node.keywords):
            self.evaluate(parent)
        outer = self.scope
        with self.recorder.under(self._unless_skipped(node.decorator_list)):
            self.scope = Scope(outer, is_class=True)
            self._block(node.body)
        self.scope = outer
        self.scope.bind(node.name, ORDINARY)
        return ALWAYS


_READERS: dict[type[ast.stmt], Callable[[FileReader, Any], Condition]] = {
    ast.Expr: FileReader._expression,
    ast.Return: FileReader._return,
    ast.Global: FileReader._global,
    ast.Assign: FileReader._assign,
    ast.AugAssign: FileReader._augmented_assign,
    ast.AnnAssign: FileReader._annotated_assign,
    ast.Import: FileReader._import,
    ast.ImportFrom: FileReader._import_from,
    ast.FunctionDef: FileReader._function,
    ast.AsyncFunctionDef: FileReader._function,
    ast.ClassDef: FileReader._class,
    ast.If: FileReader._if,
    ast.For: FileReader._loop,
    ast.AsyncFor: FileReader._loop,
    ast.While: FileReader._loop,
    ast.Match: FileReader._match,
    ast.With: FileReader._with,
    ast.AsyncWith: FileReader._with,
    ast.Try: FileReader._try,
    ast.TryStar: FileReader._try,
}
