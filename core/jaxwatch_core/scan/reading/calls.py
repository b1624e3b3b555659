"""Reads calls: their keywords, and what those such as `hasattr` and `import_module` stand for."""

import ast
from collections.abc import Sequence

from jaxwatch_core.scan.conditions import ALWAYS
from jaxwatch_core.scan.reading import release_tests
from jaxwatch_core.scan.reading.recorder import Failure
from jaxwatch_core.scan.reading.references import ReferenceReader, last_name
from jaxwatch_core.scan.reading.values import (
    COMPUTED,
    EITHER,
    ORDINARY,
    UNTOLD,
    Constant,
    Function,
    Imported,
    Meaning,
    Members,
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


class CallReader(ReferenceReader):
    """Adds calls to what a reader knows."""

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
            returned = self._library_call(meaning.dotted, arguments, node.lineno)
            return (
                returned or release_tests.converted(name, arguments) or just(COMPUTED if meaning.is_upstream else None)
            )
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
            if meaning == COMPUTED:
                return UNTOLD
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
