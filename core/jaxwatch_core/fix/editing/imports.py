"""Adds, changes and removes a file's imports, and says how to write a new name with them."""

import builtins
from collections import defaultdict
from collections.abc import Callable, Sequence

import libcst as cst
from libcst.metadata import GlobalScope, Scope

from jaxwatch_core.fix.editing.code import Code
from jaxwatch_core.fix.editing.references import Binding, Chain, References, Steps, dotted_steps, starts_with
from jaxwatch_core.model.edits import NewName
from jaxwatch_core.model.names import split_lookup, steps_of


def import_line(steps: Sequence[str], variable: str, prefers_from: bool = True) -> str:
    """Returns the statement that binds a variable to a module, or to one of a module's attributes."""
    if len(steps) == 1 or not prefers_from:
        return f"import {'.'.join(steps)}" + ("" if [variable] == list(steps) else f" as {variable}")
    return f"from {'.'.join(steps[:-1])} import {steps[-1]}" + ("" if variable == steps[-1] else f" as {variable}")


class Imports:
    """The changes to one file's imports. They become splices at the end, when it is known which are still used."""

    def __init__(self, code: Code, references: References, is_exported: Callable[[str], bool]) -> None:
        self._code = code
        self._references = references
        self._is_exported = is_exported
        self.gone: set[Binding] = set()  # they import what is no longer there, so no new code may rely on them
        self.moved: set[Binding] = set()  # they have been changed to import a new name
        self._removed: dict[Binding, str] = {}  # each with its change for people, if it is one by itself
        self._added: dict[cst.CSTNode, list[str]] = defaultdict(list)  # after an import, or before another statement
        self._detached: set[Chain] = set()  # they no longer start with their variable
        self._relied_on: set[Binding] = set()
        self._new_variables: dict[NewName | Steps, str] = {}

    def add(self, anchor: cst.CSTNode, statement: str) -> None:
        """Adds a statement beside another. A `from` import joins one that has been added for the same module."""
        added, (start, _, names) = self._added[anchor], statement.partition(" import ")
        for position, other in enumerate(added):
            if other.startswith("from ") and other.startswith(f"{start} import "):
                listed = other.partition(" import ")[2].split(", ")
                added[position] = f"{start} import {', '.join(dict.fromkeys([*listed, names]))}"
                return
        if statement not in added:
            added.append(statement)

    def remove(self, binding: Binding, change: str = "") -> None:
        self._removed[binding] = change

    def detach(self, chain: Chain) -> None:
        """Notes that a chain no longer reads its variable."""
        self._detached.add(chain)

    def fallback_block(self, new: NewName, variable: str) -> str:
        assert new.fallback
        first, second = (import_line(steps_of(lookup), variable) for lookup in (new.lookup, new.fallback))
        if new.fallback.startswith("builtins:"):
            second = f"{variable} = {steps_of(new.fallback)[-1]}"
        return self.try_block(first, second)

    def try_block(self, first: str, second: str) -> str:
        return f"try:\n{self._code.indent}{first}\nexcept ImportError:\n{self._code.indent}{second}"

    def spell(self, new: NewName, node: cst.CSTNode, origin: Binding | None) -> Steps | None:
        """Returns the words for a new name at a node, and adds any import that they need. None if it cannot.

        `origin` is the import through which the node reached the old name. A new import goes beside it, in its style.
        """
        steps, scope = tuple(steps_of(new.lookup)), self._code.scope_of(node)
        module = tuple(split_lookup(new.lookup)[0].split("."))
        anchor = origin.statement if origin else self._anchor_before(node)
        if new.fallback:
            if isinstance(anchor, cst.BaseSmallStatement) and not self._code.has_own_line(anchor):
                return None
            names = [steps[-1]] if new.fallback.startswith("builtins:") else [steps_of(new.fallback)[-1], steps[-1]]
            variable = self._new_variable(new, [*names, "_".join(steps)])
            self.add(self._last_import_from(anchor), self.fallback_block(new, variable))
            return (variable,)
        is_starred = any(dotted_steps(statement.module) == module for statement in self._references.starred)
        rest = steps[len(module) :]
        is_bare = module == ("builtins",) or (is_starred and origin is None and not hasattr(builtins, steps[-1]))
        if rest and is_bare and self._references.is_unbound(rest[0], scope):
            return rest
        usable = self._usable_at(node, scope, origin)
        is_loaded = not new.needs_import or any(starts_with(binding.imported, module) for binding in usable)
        reaching = [
            binding
            for binding in usable
            if starts_with(steps, binding.target) and (is_loaded or len(binding.target) >= len(module))
        ]
        if reaching:
            best = max(reaching, key=lambda binding: (binding is origin, len(binding.target)))
            self._relied_on |= {best, *(binding for binding in usable if starts_with(binding.imported, module))}
            return (best.variable, *steps[len(best.target) :])
        return (*self._import_module(module, anchor, scope, origin), *rest)

    def _usable_at(self, node: cst.CSTNode, scope: Scope, origin: Binding | None) -> list[Binding]:
        """Returns the imports that have surely run before a node, and whose variables nothing hides there."""
        code = self._code
        blocks = {*code.ancestors(node), *([code.parents[code.parents[origin.statement]]] if origin else [])}
        return [
            binding
            for binding in self._references.bindings
            if binding not in self.gone
            and (
                binding is origin
                or (
                    code.start(binding.statement) < code.start(node)
                    and binding in self._references.sure_imports_of(binding.variable, scope)
                    and isinstance(line := code.parents[binding.statement], cst.SimpleStatementLine)
                    and code.parents[line] in blocks
                )
            )
        ]

    def _import_module(self, module: Steps, anchor: cst.CSTNode, scope: Scope, origin: Binding | None) -> Steps:
        """Adds an import of a module, and returns the words for it."""
        references, top = self._references, module[0]
        in_from_style = origin is not None and isinstance(origin.statement, cst.ImportFrom) and len(module) > 1
        if not (in_from_style and (module in self._new_variables or self._is_free(module[-1]))):
            same = [binding for binding in references.sure_imports_of(top, scope) if binding.target == (top,)]
            same += [origin] if origin and (origin.variable,) == origin.target == (top,) else []
            # In a function, a new import would make the variable local, and so unbound on the lines above it.
            anchor_scope = self._code.scope_of(anchor)
            is_same = any(self._code.scope_of(binding.statement) is anchor_scope for binding in same)
            if is_same or top not in references.variables:
                self.add(anchor, f"import {'.'.join(module)}")
                return module
        variable = self._new_variable(module, [module[-1], "_".join(module)])
        self.add(anchor, import_line(module, variable))
        return (variable,)

    def _is_free(self, variable: str) -> bool:
        is_taken = variable in self._references.variables or variable in self._new_variables.values()
        return not is_taken and not hasattr(builtins, variable)

    def _new_variable(self, meaning: NewName | Steps, preferred: list[str]) -> str:
        if meaning not in self._new_variables:
            while not any(map(self._is_free, preferred)):
                preferred.append(f"{preferred[-1]}_")
            self._new_variables[meaning] = next(filter(self._is_free, preferred))
        return self._new_variables[meaning]

    def _anchor_before(self, node: cst.CSTNode) -> cst.CSTNode:
        """Returns the last import at the top level before a node, or else the top-level statement that holds it."""
        code = self._code
        holder = list(code.ancestors(node))[-2]
        imports = [
            line.body[0]
            for line in code.module.body
            if isinstance(line, cst.SimpleStatementLine) and code.start(line) < code.start(holder)
            if len(line.body) == 1 and isinstance(line.body[0], cst.Import | cst.ImportFrom)
        ]
        return imports[-1] if imports else holder

    def _last_import_from(self, anchor: cst.CSTNode) -> cst.CSTNode:
        """Returns the last of the imports that follow one another from a statement on, so as not to part them."""
        code = self._code
        if isinstance(anchor, cst.BaseSmallStatement):
            cell = code.locate(code.start(anchor)).cell
            neighbours = code.statements_around(anchor)
            for following in neighbours[neighbours.index(anchor) + 1 :]:
                is_import = isinstance(following, cst.Import | cst.ImportFrom) and code.has_own_line(following)
                if not is_import or code.locate(code.start(following)).cell != cell:
                    break
                anchor = following
        return anchor

    def _readers_of(self, binding: Binding) -> list[Chain]:
        code, references = self._code, self._references
        chains = (chain for chain in references.chains if chain.words[0] == binding.variable)
        return [
            each for each in chains if binding in references.imports_of(each.words[0], code.scope_of(each.nodes[0]))
        ]

    def is_needed(self, binding: Binding) -> bool:
        """Whether anything still reads an import's variable, in this file or from another."""
        if binding in self._relied_on or any(chain not in self._detached for chain in self._readers_of(binding)):
            return True
        return binding.variable in self._references.words_in_strings or self.is_exported(binding)

    def is_exported(self, binding: Binding) -> bool:
        """Whether another file may take an import's variable from this one."""
        is_global = isinstance(self._code.scope_of(binding.statement), GlobalScope)
        is_offered = binding.alias.evaluated_alias == binding.imported[-1]  # as in `from a import b as b`
        return is_global and binding.imported == binding.target and (is_offered or self._is_exported(binding.variable))

    def finish(self) -> None:
        """Removes the imports that the edits have left unused, and makes the splices."""
        bindings = self._references.bindings
        detached = {chain.words[0] for chain in self._detached}
        for binding in bindings:
            # `import a.b` may be there for what it loads, and not for its variable.
            is_for_its_variable = binding.imported == binding.target and binding.variable in detached
            is_for_its_variable &= binding not in self.moved
            if is_for_its_variable and self._readers_of(binding) and not self.is_needed(binding):
                self._removed.setdefault(binding, "")
        for binding in self._removed:
            if binding.imported != binding.target and self.is_needed(binding) and not self._is_bound_anyway(binding):
                self.add(binding.statement, f"import {binding.variable}")
        for anchor in dict.fromkeys([*(binding.statement for binding in self._removed), *self._added]):
            self._splice(anchor, [binding for binding in bindings if binding.statement is anchor])

    def _is_bound_anyway(self, binding: Binding) -> bool:
        """Whether the `a` of a removed `import a.b` is bound by another import."""
        scope = self._code.scope_of(binding.statement)
        others = self._references.sure_imports_of(binding.variable, scope)
        added = (line for line in self._added.get(binding.statement, ()) if " as " not in line)
        return any(f"{line}.".startswith(f"import {binding.variable}.") for line in added) or any(
            other not in self._removed for other in others
        )

    def _splice(self, anchor: cst.CSTNode, bindings: Sequence[Binding]) -> None:
        code, added = self._code, self._added.get(anchor, [])
        start = code.start(anchor)
        newline = code.newline_at(start)
        if not isinstance(anchor, cst.BaseSmallStatement):
            decorators = getattr(anchor, "decorators", ())
            start = code.start(decorators[0]) if decorators else start
            code.splice(start, start, "".join(f"{lines}\n" for lines in added).replace("\n", newline))
            return
        has_own_line = code.has_own_line(anchor)
        separator = newline + code.text[code.line_start(start) : start] if has_own_line else "; "
        lines = [line for statement in added for line in statement.split("\n")]
        removed = [binding for binding in bindings if binding in self._removed]
        change = "; ".join(filter(None, (self._removed[binding] for binding in removed)))
        if removed and len(removed) == len(bindings):
            comments = [node.value for node in _comments_in(anchor)]
            if not lines and not comments:
                code.remove_statement(anchor, change)
                return
            code.replace(anchor, separator.join([*(comments if has_own_line else ()), *(lines or ["pass"])]))
        else:
            self._remove_aliases(bindings, removed)
            end = code.line_end(code.end(anchor)) if has_own_line else code.end(anchor)
            if lines:
                code.splice(end, end, "".join(separator + line for line in lines))
        if change:
            code.note_change(anchor, change)

    def _remove_aliases(self, bindings: Sequence[Binding], removed: Sequence[Binding]) -> None:
        code, previous_end = self._code, None
        for binding in bindings:
            alias = binding.alias
            end = code.end(alias.asname.name if alias.asname else alias.name)
            if binding in removed:
                code.remove_item(code.start(alias.name), end, alias.comma, previous_end)
            else:
                previous_end = end


def _comments_in(node: cst.CSTNode) -> list[cst.Comment]:
    return (
        [node] if isinstance(node, cst.Comment) else [found for child in node.children for found in _comments_in(child)]
    )
