"""Finds the imports of a file, and the chains of attributes that stand for an upstream name."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import libcst as cst
from libcst.helpers import get_full_name_for_node
from libcst.metadata import BuiltinAssignment, ImportAssignment, Scope

from jaxwatch_core.fix.editing.code import Code
from jaxwatch_core.model.edits import NameEdit
from jaxwatch_core.model.names import steps_of

Steps = tuple[str, ...]
AnyImport = cst.Import | cst.ImportFrom


@dataclass(frozen=True, eq=False)
class Binding:
    """One name of an absolute import."""

    statement: AnyImport
    alias: cst.ImportAlias
    imported: Steps  # all of `a.b`, in both `import a.b` and `from a import b`
    variable: str
    target: Steps  # what the variable stands for, which after `import a.b` is only `a`


@dataclass(frozen=True, eq=False)
class Chain:
    """A variable and the attributes that are taken from it. Its nodes are `a`, `a.b` and `a.b.c`."""

    nodes: Sequence[cst.Name | cst.Attribute]
    words: Steps


@dataclass(frozen=True)
class Reference:
    """The start of a chain, up to the word at which it has reached an upstream name."""

    chain: Chain
    length: int
    binding: Binding | None  # of its variable; None if only the scan could tell what that stands for

    @property
    def node(self) -> cst.Name | cst.Attribute:
        return self.chain.nodes[self.length - 1]


def dotted_steps(node: cst.CSTNode | None) -> Steps:
    return tuple((get_full_name_for_node(node) or "").split(".")) if node else ()


def starts_with(steps: Sequence[str], start: Sequence[str]) -> bool:
    return tuple(steps[: len(start)]) == tuple(start)


class References:
    """What the variables of one file stand for."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self.bindings = list(self._read_imports())
        self.chains = list(self._read_chains())

    def _read_imports(self) -> Iterator[Binding]:
        for alias in self._code.nodes(cst.ImportAlias):
            statement, steps = self._code.parents[alias], dotted_steps(alias.name)
            if isinstance(statement, cst.Import):
                renamed = alias.evaluated_alias
                yield Binding(statement, alias, steps, renamed or steps[0], steps if renamed else steps[:1])
            elif isinstance(statement, cst.ImportFrom) and not statement.relative:
                steps = (*dotted_steps(statement.module), *steps)
                yield Binding(statement, alias, steps, alias.evaluated_alias or steps[-1], steps)

    def _read_chains(self) -> Iterator[Chain]:
        code = self._code
        for name in code.nodes(cst.Name):
            if not self._is_variable(name):
                continue
            nodes: list[cst.Name | cst.Attribute] = [name]
            words = [name.value]
            while isinstance(parent := code.parents[nodes[-1]], cst.Attribute):
                nodes.append(parent)
                words.append(parent.attr.value)
            if not isinstance(parent, cst.ImportAlias | cst.ImportFrom):
                yield Chain(nodes, tuple(words))

    def _is_variable(self, name: cst.Name) -> bool:
        match self._code.parents[name]:
            case cst.Attribute(attr=label) | cst.Arg(keyword=label) | cst.MatchKeywordElement(key=label):
                return label is not name
            case cst.Param(name=label) | cst.FunctionDef(name=label) | cst.ClassDef(name=label):
                return label is not name
            case cst.AsName():
                return False
        return True

    @cached_property
    def starred(self) -> list[cst.ImportFrom]:
        imports = self._code.nodes(cst.ImportFrom)
        return [each for each in imports if isinstance(each.names, cst.ImportStar) and not each.relative]

    @cached_property
    def variables(self) -> set[str]:
        """Every name that the file binds or reads, in any scope."""
        code = self._code
        named = [*code.nodes(cst.Param), *code.nodes(cst.FunctionDef), *code.nodes(cst.ClassDef)]
        return {
            *(chain.words[0] for chain in self.chains),
            *(node.name.value for node in named if isinstance(node, cst.Param | cst.FunctionDef | cst.ClassDef)),
            *(dotted_steps(node.name)[0] for node in code.nodes(cst.AsName)),
            *(alias.evaluated_alias or dotted_steps(alias.name)[0] for alias in code.nodes(cst.ImportAlias)),
        }

    @cached_property
    def words_in_strings(self) -> set[str]:
        """The words of the strings that can name a variable: annotations, doctests and `__all__`."""
        code, words = self._code, set()
        for string in code.nodes(cst.SimpleString):
            holders = (
                node
                for node in code.ancestors(string)
                if isinstance(node, cst.Annotation)
                or (isinstance(node, cst.BaseSmallStatement) and code.text.startswith("__all__", code.start(node)))
            )
            if ">>>" in string.value or any(holders):
                words |= set(re.findall(r"(?<![\w.])\w+", string.value))
        return words

    def is_unbound(self, variable: str, scope: Scope) -> bool:
        return all(isinstance(assignment, BuiltinAssignment) for assignment in scope[variable])

    def imports_of(self, variable: str, scope: Scope) -> list[Binding]:
        """Returns the imports that may have bound a variable, those outside any `if` or `try` first."""
        statements = [assignment.node for assignment in scope[variable] if isinstance(assignment, ImportAssignment)]
        found = [each for each in self.bindings if each.variable == variable and each.statement in statements]
        return sorted(found, key=lambda binding: len(list(self._code.ancestors(binding.statement))))

    def sure_imports_of(self, variable: str, scope: Scope) -> list[Binding]:
        """Returns those imports if nothing else binds the variable, and they all give it the same meaning."""
        found = self.imports_of(variable, scope)
        statements = {binding.statement for binding in found}
        is_only_imported = all(getattr(assignment, "node", None) in statements for assignment in scope[variable])
        return found if is_only_imported and len({binding.target for binding in found}) == 1 else []

    def binding_of(self, chain: Chain) -> Binding | None:
        return next(iter(self.sure_imports_of(chain.words[0], self._code.scope_of(chain.nodes[0]))), None)

    def origin_of(self, reference: Reference, name: str) -> Binding | None:
        """Returns the import through which a reference reaches a name, even if `except ImportError` may undo it."""
        chain, steps = reference.chain, tuple(steps_of(name))
        imports = self.imports_of(chain.words[0], self._code.scope_of(chain.nodes[0]))
        reaching = (each for each in imports if (*each.target, *chain.words[1 : reference.length]) == steps)
        return reference.binding or next(reaching, None)

    def steps_of(self, node: cst.CSTNode) -> Steps:
        """Returns the upstream name for which a whole chain stands, or nothing."""
        chain = self._chain_ending_at.get(node)
        binding = self.binding_of(chain) if chain else None
        return (*binding.target, *chain.words[1:]) if chain and binding else ()

    @cached_property
    def _chain_ending_at(self) -> dict[cst.CSTNode, Chain]:
        return {chain.nodes[-1]: chain for chain in self.chains}

    def to(self, edit: NameEdit) -> list[Reference]:
        """Returns the references to an edit's name, spared or not."""
        name = tuple(steps_of(edit.name))
        aliases = {binding.variable for binding in self.bindings if binding.target == name}
        found: list[Reference] = []
        untold: list[Chain] = []
        for chain in self.chains:
            if name[-1] not in chain.words and chain.words[0] not in aliases:
                continue
            binding = self.binding_of(chain)
            if binding is None or binding.target[0] != name[0]:
                untold.append(chain)
            elif len(binding.target) <= len(name) and starts_with((*binding.target, *chain.words[1:]), name):
                found.append(Reference(chain, len(name) - len(binding.target) + 1, binding))
        return [*found, *self._seen_by_the_scan(edit, untold, found)]

    def _seen_by_the_scan(self, edit: NameEdit, chains: list[Chain], known: list[Reference]) -> Iterator[Reference]:
        """Yields the references through a star import, a variable, or another of the project's modules.

        The scan gives only lines. So a chain counts only if nothing else on its line could be the use that was seen.
        """
        code, name = self._code, steps_of(edit.name)
        by_line: dict[int, dict[Chain, int]] = {}
        for use in edit.uses:
            own_words = name[-1:] if "(" in use.lookup else name[use.inherited :]
            for chain in chains:
                if not own_words or own_words[-1] not in chain.words or not _is_near(code, chain, use.lookup, edit):
                    continue
                length = chain.words.index(own_words[-1]) + 1
                is_starred = self.is_unbound(chain.words[0], code.scope_of(chain.nodes[0])) and bool(self.starred)
                if list(chain.words[:length][-len(own_words) :]) == own_words and (is_starred or not use.is_ambiguous):
                    by_line.setdefault(code.line_start(code.start(chain.nodes[0])), {})[chain] = length
        taken = {code.line_start(code.start(reference.node)) for reference in known}
        for line, lengths in by_line.items():
            if line not in taken and len({chain.words[:length] for chain, length in lengths.items()}) == 1:
                yield from (Reference(chain, length, None) for chain, length in lengths.items())


def _is_near(code: Code, chain: Chain, lookup: str, edit: NameEdit) -> bool:
    """Whether the scan saw a lookup on a chain's line or, for a keyword, at a keyword of the chain's call."""
    places = [place for use in edit.uses if use.lookup == lookup for place in use.places]
    call = code.parents[chain.nodes[-1]]
    if "(" not in lookup:
        return code.is_at(chain.nodes[0], places)
    return isinstance(call, cst.Call) and any(arg.keyword and code.is_at(arg.keyword, places) for arg in call.args)
