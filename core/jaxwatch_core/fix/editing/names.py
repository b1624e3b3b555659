"""Puts one upstream name in place of another, in imports and in chains of attributes."""

from collections.abc import Sequence
from dataclasses import dataclass

import libcst as cst

from jaxwatch_core.fix.editing.code import Code
from jaxwatch_core.fix.editing.imports import Imports, import_line
from jaxwatch_core.fix.editing.references import Binding, Reference, References, Steps, dotted_steps, starts_with
from jaxwatch_core.model.edits import DropImport, NameEdit, ReplaceName
from jaxwatch_core.model.names import dotted_name, split_lookup, steps_of


@dataclass
class NameEditor:
    """Makes the edits of names in one file."""

    code: Code
    references: References
    imports: Imports

    def imports_of(self, edit: NameEdit) -> list[Binding]:
        """Returns the imports that take an edit's name on their way, and are not spared."""
        name, code = steps_of(edit.name), self.code
        found = (binding for binding in self.references.bindings if starts_with(binding.imported, name))
        return [binding for binding in found if not code.is_at(binding.alias, edit.spared)]

    def replace(self, edits: Sequence[ReplaceName]) -> None:
        moves: dict[cst.CSTNode, dict[Binding, ReplaceName]] = {}
        for edit in edits:
            for binding in self.imports_of(edit):
                moves.setdefault(binding.statement, {})[binding] = edit
            self._replace_starred(edit)
            for reference in self.references.to(edit):
                is_imported = reference.length == 1 and reference.binding
                if not is_imported and not self.code.is_at(reference.node, edit.spared):
                    self._replace_reference(edit, reference)
        for statement, moved in moves.items():
            is_from = isinstance(statement, cst.ImportFrom)
            if not (is_from and (self._move_whole(statement, moved) or self._fall_back_whole(statement, moved))):
                for binding, edit in moved.items():
                    self._move(binding, edit)

    def drop_imports(self, edit: DropImport) -> None:
        """Call this once all the names have been replaced, which may leave more imports unused."""
        places = [place for use in edit.uses for place in use.places]
        for binding in self.imports_of(edit):
            if binding in self.imports.moved:
                self.code.note_handled(edit.name, binding.statement, binding.alias)
                continue
            is_listed = not places or any(self.code.is_at(node, places) for node in (binding.statement, binding.alias))
            if is_listed and (binding.imported != binding.target or not self.imports.is_needed(binding)):
                self.imports.remove(binding, f"dropped the import of {'.'.join(binding.imported)}")
                self.code.note_handled(edit.name, binding.statement, binding.alias)

    def _replace_reference(self, edit: ReplaceName, reference: Reference) -> None:
        code, chain, node = self.code, reference.chain, reference.node
        code.note_handled(edit.name, node)
        if isinstance(code.parents[node], cst.AssignTarget | cst.Del):  # the project sets the name itself
            return
        if "#" in code.text[code.start(node) : code.end(node)]:
            code.note_refusal(node, f"{dotted_name(edit.name)} has a comment inside it.")
            return
        old_words = chain.words[: reference.length]
        origin = self.references.origin_of(reference, edit.name)
        words = self._within_the_chain(edit, reference) or self.imports.spell(edit.new, node, origin)
        if words is None:
            code.note_refusal(node, _NO_ROOM)
            return
        if words[0] != old_words[0]:
            self.imports.detach(chain)
        if edit.is_negated:
            stands_alone = node.lpar or isinstance(code.parents[node], _WHOLE_VALUE)
            code.replace(node, f"-{'.'.join(words)}" if stands_alone else f"(-{'.'.join(words)})")
        elif isinstance(node, cst.Attribute) and words[:-1] == old_words[:-1]:
            code.replace(node.attr, words[-1])
        else:
            code.replace(node, ".".join(words))
        code.note_change(node, _change(edit))

    def _within_the_chain(self, edit: ReplaceName, reference: Reference) -> Steps | None:
        """Returns the new words if only the last one changes, as it does for a name that stays in its module."""
        old, new = steps_of(edit.name), steps_of(edit.new.lookup)
        is_beside = old[:-1] == new[:-1] and not edit.new.fallback and not edit.new.lookup.endswith(":")
        return (*reference.chain.words[: reference.length - 1], new[-1]) if is_beside and reference.length > 1 else None

    def _replace_starred(self, edit: ReplaceName) -> None:
        for statement in self.references.starred:
            module, old = dotted_steps(statement.module), steps_of(edit.name)
            can_move = edit.new.lookup.endswith(":") and not edit.new.fallback
            if (
                statement.module
                and starts_with(module, old)
                and can_move
                and not self.code.is_at(statement, edit.spared)
            ):
                self.code.replace(statement.module, ".".join([*steps_of(edit.new.lookup), *module[len(old) :]]))
                self._note_move(edit, statement, statement)

    def _move_whole(self, statement: cst.CSTNode, moved: dict[Binding, ReplaceName]) -> bool:
        """Changes a `from` import in place, if its names all still come from one module."""
        bindings = [binding for binding in self.references.bindings if binding.statement is statement]
        steps = {
            binding: _moved(binding, moved[binding]) if binding in moved else binding.imported for binding in bindings
        }
        modules = {new[:-1] for new in steps.values()}
        is_plain = all(not edit.new.fallback and _is_importable(binding, edit) for binding, edit in moved.items())
        if len(modules) > 1 or not is_plain or modules & {(), ("builtins",)}:
            return False
        assert isinstance(statement, cst.ImportFrom) and statement.module
        (module,) = modules
        if module != dotted_steps(statement.module):
            self.code.replace(statement.module, ".".join(module))
        for binding, edit in moved.items():
            alias, word = binding.alias, steps[binding][-1]
            if word != binding.imported[-1]:
                end = self.code.end(alias.asname.name if alias.asname else alias.name)
                text = word if word == binding.variable else f"{word} as {binding.variable}"
                self.code.splice(self.code.start(alias.name), end, text)
            self.imports.moved.add(binding)
            self._note_move(edit, statement, alias)
        return True

    def _fall_back_whole(self, statement: cst.CSTNode, moved: dict[Binding, ReplaceName]) -> bool:
        """Writes one `try` for all the names of a `from` import, if their module has moved and needs a fallback."""
        first, edit = next(iter(moved.items()))
        is_of_the_module = len(steps_of(edit.name)) < len(first.imported) and _is_importable(first, edit)
        if not (is_of_the_module and edit.new.fallback and self.code.has_own_line(first.statement)):
            return False
        names = ", ".join(
            import_line(binding.imported[-1:], binding.variable).removeprefix("import ") for binding in moved
        )
        new, old = (f"from {'.'.join(steps[:-1])} import {names}" for steps in (_moved(first, edit), first.imported))
        self.imports.add(statement, self.imports.try_block(new, old))
        for binding in moved:
            self.imports.remove(binding)
            self.imports.moved.add(binding)
            self._note_move(edit, statement, binding.alias)
        return True

    def _move(self, binding: Binding, edit: ReplaceName) -> None:
        """Takes one name out of its import, and binds its variable with a new statement."""
        code, statement, steps = self.code, binding.statement, _moved(binding, edit)
        if (
            not _is_importable(binding, edit)
            and binding.imported == tuple(steps_of(edit.name))
            and code.has_own_line(statement)
        ):
            self._assign(binding, edit)
            return
        if not _is_importable(binding, edit) or (edit.new.fallback and not code.has_own_line(statement)):
            code.note_handled(edit.name, statement, binding.alias)
            code.note_refusal(statement, _NO_ROOM if edit.new.fallback else f"{'.'.join(steps)} cannot be imported.")
            return
        self.imports.remove(binding)
        self.imports.moved.add(binding)
        self._note_move(edit, statement, binding.alias)
        if binding.imported != binding.target:  # each chain that goes through `import a.b` adds its own import
            return
        if edit.new.fallback:
            whole = edit.new.but(lookup=f"{'.'.join(steps)}:", fallback=f"{'.'.join(binding.imported)}:")
            self.imports.add(statement, self.imports.fallback_block(whole, binding.variable))
        elif steps != ("builtins", binding.variable) or self.imports.is_exported(binding):
            prefers_from = isinstance(statement, cst.ImportFrom) or not edit.new.lookup.endswith(":")
            self.imports.add(statement, import_line(steps, binding.variable, prefers_from))

    def _assign(self, binding: Binding, edit: ReplaceName) -> None:
        """Binds an import's variable by an assignment, for a new name that no import can take."""
        self.imports.remove(binding)
        self.imports.moved.add(binding)
        words = self.imports.spell(edit.new, binding.statement, binding) or ()
        self.imports.add(binding.statement, f"{binding.variable} = {'-' if edit.is_negated else ''}{'.'.join(words)}")
        self._note_move(edit, binding.statement, binding.alias)

    def _note_move(self, edit: ReplaceName, statement: cst.CSTNode, alias: cst.CSTNode) -> None:
        self.code.note_handled(edit.name, statement, alias)
        self.code.note_change(statement, _change(edit))


# What holds an expression that needs no parentheses.
_WHOLE_VALUE = (
    cst.Arg,
    cst.Assign,
    cst.AnnAssign,
    cst.Element,
    cst.Return,
    cst.Param,
    cst.Comparison,
    cst.ComparisonTarget,
)
_NO_ROOM = "A fallback cannot be written beside an import that shares its line."


def _change(edit: ReplaceName) -> str:
    sign = "-" if edit.is_negated else ""
    return f"{dotted_name(edit.name)} → {sign}{dotted_name(edit.new.lookup).removeprefix('builtins.')}"


def _moved(binding: Binding, edit: ReplaceName) -> Steps:
    return (*steps_of(edit.new.lookup), *binding.imported[len(steps_of(edit.name)) :])


def _is_importable(binding: Binding, edit: ReplaceName) -> bool:
    """Whether an import can take the new name, which it cannot if that is an attribute of a class or an object."""
    attributes = split_lookup(edit.new.lookup)[1]
    if edit.is_negated:
        return False
    return not attributes or len(attributes) + len(binding.imported) - len(steps_of(edit.name)) == 1
