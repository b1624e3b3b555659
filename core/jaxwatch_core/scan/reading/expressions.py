"""Works out what an expression stands for, and records the upstream names in it."""

import ast
import builtins
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from jaxwatch_core.model.names import Condition
from jaxwatch_core.scan.conditions import ALWAYS, all_of
from jaxwatch_core.scan.reading import release_tests
from jaxwatch_core.scan.reading.recorder import Failure, Recorder
from jaxwatch_core.scan.reading.values import (
    EITHER,
    ORDINARY,
    Constant,
    Function,
    Imported,
    Meaning,
    Members,
    Option,
    OwnModule,
    Scope,
    Truth,
    Value,
    VersionOf,
    just,
    known,
    one_of,
    only,
    text_of,
    truth_of,
)

_IMPORTERS = ("importlib.import_module", "pytest.importorskip")
_VERSION_READERS = (
    "importlib.metadata.version",
    "importlib.metadata.distribution",
    "importlib_metadata.version",
    "pkg_resources.get_distribution",
)


class Project(Protocol):
    """What the reader of one file needs to know of the others."""

    assigned: set[str]  # upstream names that the project sets itself, as in `jax.tree_map = jax.tree.map`

    def locate(self, module: str, level: int, importer: str) -> OwnModule | None: ...

    def member(self, module: OwnModule, name: str) -> Value: ...

    def members(self, module: OwnModule) -> dict[str, Value]: ...

    def note_import(self, module: OwnModule, guard: Condition) -> None: ...


def last_name(node: ast.expr) -> str:
    """Returns the `skip` of `pytest.skip` or of `skip`, and nothing for another kind of expression."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


class ExpressionReader:
    """Reads the expressions of one file. `statements.FileReader` adds its statements."""

    def __init__(self, project: Project, file: str) -> None:
        self.project = project
        self.file = file
        self.scope = Scope()
        self.recorder = Recorder()
        self.starred: list[Imported] = []  # the modules of `from ... import *`

    def evaluate(self, node: ast.AST | None) -> Value:
        """Records the uses in an expression, and returns what it may stand for."""
        if node is None:
            return ORDINARY
        if reader := _READERS.get(type(node)):
            return reader(self, node)
        for child in ast.iter_child_nodes(node):
            self.evaluate(child)
        return ORDINARY

    def assign(self, target: ast.expr, value: Value) -> None:
        """Binds the target of an assignment, a loop or a `with`."""
        if isinstance(target, ast.Name):
            self.scope.bind(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            version = only(value)
            for position, element in enumerate(target.elts):
                number = release_tests.number_of(version, position) if isinstance(version, VersionOf) else None
                self.assign(element, just(number))
        elif isinstance(target, ast.Starred):
            self.assign(target.value, ORDINARY)
        elif isinstance(target, ast.Attribute):
            self._note_assigned(self.evaluate(target.value), target.attr)
        else:
            self.evaluate(target)

    def _note_assigned(self, owner: Value, attribute: str) -> None:
        self.project.assigned |= {
            meaning.child(attribute).dotted for meaning, _ in owner if isinstance(meaning, Imported)
        }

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

    def _name(self, node: ast.Name) -> Value:
        value = self.scope.find(node.id)
        if value is None:
            return self._unbound_name(node)
        self._note_mention(value)
        return value

    def _note_mention(self, value: Value) -> None:
        for meaning, _ in value:
            if isinstance(meaning, Function):
                meaning.mentions.append(self.recorder.guard)

    def _unbound_name(self, node: ast.Name) -> Value:
        if len(self.starred) != 1 or hasattr(builtins, node.id):
            return ORDINARY
        (module,) = self.starred
        name = module.child(node.id)
        self.recorder.record(name.lookup, module.steps, Failure.ATTRIBUTE, node.lineno, is_ambiguous=True)
        return just(name)

    def _attribute(self, node: ast.Attribute) -> Value:
        attributes = []
        base: ast.expr = node
        while isinstance(base, ast.Attribute):
            attributes.append(base.attr)
            base = base.value
        return self._attributes_of(self.evaluate(base), attributes[::-1], node.lineno)

    def _attributes_of(self, owner: Value, attributes: Sequence[str], line: int) -> Value:
        """Returns the value of `owner.a.b`, and records it as a use if the owner is an upstream's."""
        if not owner or not attributes:
            return owner
        # `xp = jnp if on_device else numpy` does not say which of the two a later line means.
        is_ambiguous = len(owner) > 1 and any(guard is ALWAYS for _, guard in owner)
        branches = []
        for meaning, guard in owner:
            value = ORDINARY
            if isinstance(meaning, Imported):
                name, value = _follow(meaning, attributes)
                self.recorder.record(name.lookup, meaning.steps, Failure.ATTRIBUTE, line, guard, is_ambiguous)
            elif isinstance(meaning, OwnModule):
                with self.recorder.under(guard):
                    member = self.project.member(meaning, attributes[0])
                    self._note_mention(member)
                    value = self._attributes_of(member, attributes[1:], line)
            elif isinstance(meaning, VersionOf):
                value = just(release_tests.attribute_of_version(meaning, attributes[-1]))
            elif isinstance(meaning, Members):  # `signature(f).parameters`
                value = just(meaning)
            branches.append((value, guard))
        return branches[0][0] if len(branches) == 1 else one_of(branches)

    def _call(self, node: ast.Call) -> Value:
        function = self.evaluate(node.func)
        arguments = [self.evaluate(argument) for argument in node.args]
        for keyword in node.keywords:
            self.evaluate(keyword.value)
        meaning = only(function)
        if meaning == Imported("functools", ("partial",)) and arguments:
            self._record_keywords(arguments[0], node)
            return arguments[0]
        self._record_keywords(function, node)
        name = last_name(node.func)
        if isinstance(meaning, Function) and meaning.call and not node.keywords:
            if returned := meaning.call(arguments):
                return returned
        elif isinstance(meaning, VersionOf):
            return just(release_tests.method_of_version(meaning, name, arguments))
        elif isinstance(meaning, Members):  # `.keys()`
            return function
        elif isinstance(meaning, Imported):
            if returned := self._library_call(meaning.dotted, arguments, node.lineno):
                return returned
        elif isinstance(node.func, ast.Name) and arguments and (returned := self._builtin_call(name, arguments, node)):
            return returned
        return release_tests.converted(name, arguments)

    def _record_keywords(self, function: Value, call: ast.Call) -> None:
        for meaning, guard in function:
            if not isinstance(meaning, Imported) or not meaning.attributes:
                continue
            is_ambiguous = len(function) > 1 and guard is ALWAYS
            for keyword in call.keywords:
                if keyword.arg:
                    lookup = f"{meaning.lookup}({keyword.arg}=)"
                    self.recorder.record(lookup, meaning.steps, Failure.KEYWORD, keyword.lineno, guard, is_ambiguous)

    def _library_call(self, function: str, arguments: Sequence[Value], line: int) -> Value:
        """Returns the value of a call that imports a module, looks for one, or reads a version or a signature."""
        if not arguments:
            return ORDINARY
        owner, text = only(arguments[0]), text_of(arguments[0])
        if function == "inspect.signature" and isinstance(owner, Imported):
            return just(Members(owner, are_keywords=True))
        if text and function in _VERSION_READERS:
            return just(VersionOf(text, as_text=True))
        if not text or not all(map(str.isidentifier, text.split("."))):
            return ORDINARY
        module = Imported(text)
        if function == "importlib.util.find_spec":
            return just(release_tests.has(module.lookup))
        if function not in _IMPORTERS:
            return ORDINARY
        if own := self.project.locate(text, 0, self.file):
            return just(own)
        if function == "importlib.import_module":
            self.recorder.record(module.lookup, 0, Failure.MODULE, line)
        return just(module)

    def _builtin_call(self, function: str, arguments: Sequence[Value], call: ast.Call) -> Value:
        """Returns the value of a call of `hasattr`, `getattr` or their like."""
        owner = arguments[0]
        if function == "bool":
            return just(truth_of(owner))
        if function in ("dir", "vars") and isinstance(name := only(owner), Imported):
            return just(Members(name))
        attribute = text_of(arguments[1]) if len(arguments) > 1 else None
        if not owner or not attribute or not attribute.isidentifier():
            return ORDINARY

        def has_attribute(meaning: Meaning) -> Truth:
            if isinstance(meaning, Imported):
                return release_tests.has(meaning.child(attribute).lookup)
            return known(False) if meaning == Constant(None) else EITHER

        if function == "setattr":
            self._note_assigned(owner, attribute)
        elif function == "hasattr":
            return just(truth_of(owner, has_attribute))
        elif function == "getattr" and len(arguments) == 2:
            return self._attributes_of(owner, [attribute], call.lineno)
        elif function == "getattr":
            exists = truth_of(owner, has_attribute)
            with self.recorder.under(exists.if_true):
                found = self._attributes_of(owner, [attribute], call.lineno)
            return one_of([(found, exists.if_true), (arguments[2], exists.if_false)])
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


def _follow(owner: Imported, attributes: Sequence[str]) -> tuple[Imported, Value]:
    """Returns the upstream name that a chain of attributes uses, and the value of the whole chain."""
    for attribute in attributes:
        if attribute == "__dict__":
            return owner, just(Members(owner))
        owner = owner.child(attribute)
        if version := release_tests.version_in(owner):
            return owner, just(release_tests.attribute_of_version(version, attributes[-1]))
    return owner, just(owner)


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
