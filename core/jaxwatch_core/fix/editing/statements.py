"""The edits that go by a line or by a string, and not by an upstream name: options, flags, attributes and values."""

import re
from dataclasses import dataclass, field

import libcst as cst

from jaxwatch_core.fix.editing.code import Code
from jaxwatch_core.fix.editing.imports import Imports
from jaxwatch_core.fix.editing.references import References, dotted_steps
from jaxwatch_core.model.edits import DropFlag, DropOption, RenameAttribute, WrapValue
from jaxwatch_core.model.names import dotted_name, top_module


@dataclass
class StatementEditor:
    """Makes those edits in one file."""

    code: Code
    references: References
    imports: Imports
    _wrapped: set[cst.BaseExpression] = field(default_factory=set)

    def drop_option(self, edit: DropOption) -> None:
        code = self.code
        for string in code.nodes(cst.SimpleString):
            call = code.parents.get(code.parents[string])
            if not isinstance(call, cst.Call) or len(call.args) < 2 or call.args[0].value is not string:
                continue
            statement = code.parents[call]
            is_the_option = string.raw_value == edit.option and self.references.steps_of(call.func)[:1] == (
                edit.module,
            )
            if not is_the_option or not isinstance(statement, cst.Expr) or self._is_guarded(statement):
                continue
            code.remove_statement(statement, f"dropped the option {edit.option}")
            for chain in self.references.chains:
                if chain.nodes[-1] is call.func:
                    self.imports.detach(chain)

    def _is_guarded(self, statement: cst.CSTNode) -> bool:
        """Whether a statement is in a `try` with a handler, or behind a test of a version or an attribute."""
        code, inner = self.code, statement
        for node in code.ancestors(statement):
            if isinstance(node, cst.Try) and node.handlers and inner is node.body:
                return True
            test = code.text[code.start(node.test) : code.end(node.test)] if isinstance(node, cst.If) else ""
            if re.search(r"(?i)version|hasattr", test):
                return True
            inner = node
        return False

    def drop_flag(self, edit: DropFlag) -> None:
        code, setting = self.code, self._statements_that_set(edit.variable)
        flag = re.compile(rf"(?P<before> *)(?<![\w-])--{re.escape(edit.flag)}(?![\w-])(?:=[^\s'\"\\]*)?(?P<after> *)")
        for node in [*code.nodes(cst.SimpleString), *code.nodes(cst.FormattedStringText)]:
            statement = self._statement_of(node)
            if statement not in setting or self._is_guarded(node):
                continue
            for found in flag.finditer(code.text, code.start(node), code.end(node)):
                if re.search(r"=$|[%{]", found[0]):
                    code.note_refusal(node, f"The value of --{edit.flag} is worked out when the code runs.")
                    continue
                # One space stays between two flags, and one that may part the string from its neighbour.
                is_first = code.text[found.start() - 1] in "'\"" and not found["before"]
                is_last = code.text[found.end()] in "'\"" and not found["after"]
                code.splice(found.start(), found.end(), "" if is_first or is_last else " ")
                code.note_change(statement, f"dropped --{edit.flag} from {edit.variable}")

    def _statement_of(self, node: cst.CSTNode) -> cst.CSTNode:
        return next(each for each in self.code.ancestors(node) if isinstance(each, _STATEMENTS))

    def _statements_that_set(self, variable: str) -> set[cst.CSTNode]:
        """Returns the statements that name an environment variable, and those that build what these read."""
        code = self.code
        naming: list[cst.CSTNode] = [node for node in code.nodes(cst.SimpleString) if node.raw_value == variable]
        naming += [node for node in code.nodes(cst.Arg) if dotted_steps(node.keyword) == (variable,)]
        found = {self._statement_of(node) for node in naming}
        chains = [(chain, self._statement_of(chain.nodes[0])) for chain in self.references.chains]
        for _ in range(_MOST_VARIABLES_BETWEEN):
            read = {chain.words[0] for chain, statement in chains if statement in found}
            read -= {"self", *(binding.variable for binding in self.references.bindings)}
            found |= {
                statement
                for chain, statement in chains
                if chain.words[0] in read and code.start(chain.nodes[0]) == code.start(statement)
                if not isinstance(statement, cst.Expr) or len(chain.words) > 1  # `flags.append(...)`, not `print(...)`
            }
        return {each for each in found if not code.text.startswith(("assert", "self.assert"), code.start(each))}

    def rename_attribute(self, edit: RenameAttribute) -> None:
        code = self.code
        for node in code.nodes(cst.Attribute):
            is_there = any(code.is_at(part, edit.places) for part in (node, node.attr))
            if node.attr.value == edit.old and is_there and not self.references.steps_of(node):
                code.replace(node.attr, edit.new)
                code.note_change(node, f".{edit.old} → .{edit.new}")

    def wrap_value(self, edit: WrapValue) -> None:
        code, top = self.code, top_module(edit.function.lookup)
        for node in [*code.nodes(cst.Assign), *code.nodes(cst.AnnAssign)]:
            assert isinstance(node, cst.Assign | cst.AnnAssign)
            value, target = node.value, node.targets[0].target if isinstance(node, cst.Assign) else node.target
            if value is None or not isinstance(target, cst.Attribute) or target.attr.value != edit.attribute:
                continue
            classes = {each.name.value for each in code.ancestors(node) if isinstance(each, cst.ClassDef)}
            is_none = isinstance(value, cst.Name) and value.value == "None"
            if is_none or not (classes & {*edit.classes} or code.is_at(node, edit.places)):
                continue
            if value in self._wrapped:
                continue
            self._wrapped.add(value)
            scope = code.scope_of(node)
            own = (binding for binding in self.references.bindings if binding.target[0] == top)
            origin = next((each for each in own if each in self.references.sure_imports_of(each.variable, scope)), None)
            words = self.imports.spell(edit.function, node, origin)
            if not words or (isinstance(value, cst.Call) and dotted_steps(value.func) == words):
                continue
            start, end = code.outer_range(value)
            is_bare = isinstance(value, cst.Tuple | cst.Yield) and not value.lpar
            code.splice(start, start, ".".join(words) + ("((" if is_bare else "("))
            code.splice(end, end, "))" if is_bare else ")")
            code.note_change(node, f".{edit.attribute} → wrapped in {dotted_name(edit.function.lookup)}()")


_STATEMENTS = (cst.BaseSmallStatement, cst.BaseCompoundStatement)
_MOST_VARIABLES_BETWEEN = 2
