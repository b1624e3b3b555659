"""Changes the arguments in the calls of an upstream function."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import assert_never

import libcst as cst

from jaxwatch_core.fix.editing.code import Code
from jaxwatch_core.fix.editing.imports import Imports
from jaxwatch_core.fix.editing.references import Reference, References
from jaxwatch_core.fix.editing.splices import spliced
from jaxwatch_core.model.edits import AddKeyword, CallEdit, DropKeyword, PassByPosition, RenameKeyword
from jaxwatch_core.model.names import dotted_name


@dataclass(frozen=True)
class _Call:
    """A call of an edit's function, or of `functools.partial` on it."""

    node: cst.Call
    reference: Reference
    is_partial: bool

    def argument(self, keyword: str) -> cst.Arg | None:
        return next((arg for arg in self.node.args if arg.keyword and arg.keyword.value == keyword), None)

    @property
    def positional(self) -> list[cst.Arg]:
        return [arg for arg in self.node.args if not arg.keyword and arg.star != "**"][self.is_partial :]


@dataclass
class CallEditor:
    """Makes the edits of calls in one file. It comes after the other editors, since it may move their text."""

    code: Code
    references: References
    imports: Imports

    def edit(self, edits: Sequence[CallEdit]) -> None:
        by_call: dict[cst.Call, list[tuple[_Call, CallEdit]]] = {}
        for edit in edits:
            for reference in self.references.to(edit):
                if call := self._call_of(reference):
                    by_call.setdefault(call.node, []).append((call, edit))
        for node in sorted(by_call, key=self.code.end):  # the inner calls first
            self._edit_call([(call, edit) for call, edit in by_call[node] if self._applies(edit, call)])

    def _call_of(self, reference: Reference) -> _Call | None:
        parent = self.code.parents[reference.node]
        if isinstance(parent, cst.Call):
            return _Call(parent, reference, is_partial=False)
        outer = self.code.parents.get(parent)
        is_first_argument = isinstance(outer, cst.Call) and bool(outer.args) and outer.args[0] is parent
        if isinstance(outer, cst.Call) and is_first_argument and self.references.steps_of(outer.func) == _PARTIAL:
            return _Call(outer, reference, is_partial=True)
        return None

    def _applies(self, edit: CallEdit, call: _Call) -> bool:
        if isinstance(edit, AddKeyword):
            self.code.note_handled(edit.name, call.reference.node)
            is_passed = edit.position is not None and len(call.positional) > edit.position
            return not (is_passed or call.argument(edit.keyword) or self.code.is_at(call.node, edit.spared))
        argument = call.argument(edit.old)
        if argument is None or self.code.is_at(argument, edit.spared):
            return False
        self.code.note_handled(edit.name, argument)
        return True

    def _edit_call(self, edits: Sequence[tuple[_Call, CallEdit]]) -> None:
        moved: list[cst.Arg] = []
        by_position = [(call, edit) for call, edit in edits if isinstance(edit, PassByPosition)]
        if by_position:  # the last of these arguments takes the earlier ones with it
            moved = self._pass_by_position(*max(by_position, key=lambda pair: len(pair[1].parameters)))
        for call, edit in edits:
            function = dotted_name(edit.name)
            if isinstance(edit, AddKeyword):
                change = self._add(call, edit)
            elif call.argument(edit.old) in moved:
                change = f"{function}({edit.old}=) → passed by position"
            elif isinstance(edit, RenameKeyword):
                change = self._rename(call, edit)
            elif isinstance(edit, DropKeyword):
                change = self._drop(call, edit)
            elif isinstance(edit, PassByPosition):
                change = None
            else:
                assert_never(edit)
            if change:
                self.code.note_change(call.node, change)
            else:
                self.code.note_refusal(
                    call.node, f"The arguments of this call of {function} cannot be rewritten safely."
                )

    def _rename(self, call: _Call, edit: RenameKeyword) -> str | None:
        argument = call.argument(edit.old)
        if not argument or not argument.keyword or call.argument(edit.new):
            return None
        self.code.replace(argument.keyword, edit.new)
        return f"{dotted_name(edit.name)}({edit.old}=) → {edit.new}="

    def _range_of(self, argument: cst.Arg) -> tuple[int, int]:
        return self.code.start(argument), self.code.outer_range(argument.value)[1]

    def _drop(self, call: _Call, edit: DropKeyword) -> str | None:
        argument = call.argument(edit.old)
        assert argument
        position = call.node.args.index(argument)
        previous_end = self._range_of(call.node.args[position - 1])[1] if position else None
        self.code.remove_item(*self._range_of(argument), argument.comma, previous_end)
        return f"dropped {dotted_name(edit.name)}({edit.old}=)"

    def _add(self, call: _Call, edit: AddKeyword) -> str | None:
        code, arguments = self.code, call.node.args
        is_bare_generator = any(isinstance(arg.value, cst.GeneratorExp) and not arg.value.lpar for arg in arguments)
        may_be_passed = any(arg.star == "**" or (arg.star and edit.position is not None) for arg in arguments)
        if is_bare_generator or may_be_passed:
            return None
        value = edit.value
        if not isinstance(value, str):
            value = ".".join(
                self.imports.spell(value, call.node, self.references.origin_of(call.reference, edit.name)) or ()
            )
        if not arguments:
            code.splice(code.end(call.node) - 1, code.end(call.node) - 1, f"{edit.keyword}={value}")
        else:
            start, end = self._range_of(arguments[-1])
            indent = code.text[code.line_start(start) : start]
            if not indent.strip() and code.text.startswith(",", end) and code.line_end(end) < code.end(call.node):
                line_end = code.line_end(end)
                code.splice(line_end, line_end, f"{code.newline_at(end)}{indent}{edit.keyword}={value},")
            else:
                code.splice(end, end, f", {edit.keyword}={value}")
        return f"{dotted_name(edit.name)}() → with {edit.keyword}={value}"

    def _pass_by_position(self, call: _Call, edit: PassByPosition) -> list[cst.Arg]:
        """Returns the arguments that have lost their keywords, which are none if the call cannot do without them."""
        code, given = self.code, len(call.positional)
        keywords = [arg for arg in call.node.args if arg.keyword]
        at = {edit.keywords.get(arg.keyword.value, -1): arg for arg in keywords if arg.keyword}
        wanted = range(given, len(edit.parameters))
        is_known = all(position in at or edit.parameters[position].literal for position in wanted)
        has_gaps = any(position not in at for position in wanted)
        stars = [arg for arg in call.node.args if arg.star]
        is_hidden = any(arg.star == "*" or has_gaps or code.start(arg) < code.start(keywords[-1]) for arg in stars)
        if call.is_partial or not wanted or not is_known or is_hidden:
            return []
        moved = [at[position] for position in wanted if position in at]
        reordered = [*moved, *(arg for arg in keywords if arg not in moved)]
        # Another order would also change the order of their side effects.
        if reordered != keywords and sum(self._calls_something(arg) for arg in keywords) > 1:
            return []
        defaults = dict.fromkeys(keywords, "")
        for position in wanted:
            if position not in at:
                following = next(at[later] for later in wanted if later > position and later in at)
                defaults[following] += f"{edit.parameters[position].literal}, "
        texts = []
        for argument in reordered:
            start, end = code.outer_range(argument.value) if argument in moved else self._range_of(argument)
            texts.append(defaults[argument] + spliced(code.text, code.splices, start, end))
        for slot, argument, text in zip(keywords, reordered, texts, strict=True):
            if slot is not argument:
                code.splice(*self._range_of(slot), text)
            elif argument in moved:
                code.splice(code.start(slot), code.outer_range(slot.value)[0], defaults[slot])
        return moved

    def _calls_something(self, argument: cst.Arg) -> bool:
        return any(argument in self.code.ancestors(call) for call in self.code.nodes(cst.Call))


_PARTIAL = ("functools", "partial")
