"""Makes a rewrite's edits throughout a project's code, without running any of it."""

import re
from functools import partial
from pathlib import PurePosixPath

from jaxwatch_core.fix.editing.files import edit_file, may_change
from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.model.edits import ChangedUse
from jaxwatch_core.model.names import Skipped
from jaxwatch_core.protocol.results import RewriteResult
from jaxwatch_core.protocol.tasks import RewriteTask
from jaxwatch_core.scan.reading.project import Unreadable
from jaxwatch_worker.scanning.parsing import SourceParser, source_files
from jaxwatch_worker.source.checkout import check_out_project
from jaxwatch_worker.source.patching import patch_with, read_texts
from jaxwatch_worker.workspace.context import AttemptContext


def rewrite_code(context: AttemptContext, task: RewriteTask) -> RewriteResult:
    recipe, revision = task.recipe, task.revision
    if not revision.trusted:
        context.mark_untrusted()
    context.start_phase("rewriting")
    root = check_out_project(context, recipe.source, recipe.indexes, revision)
    parser = SourceParser(context, root)
    new_texts: dict[str, str] = {}
    changed: list[ChangedUse] = []
    skipped: list[Skipped] = []
    contents: dict[str, str] = {}
    for file in source_files(root):
        try:
            contents[file] = parser.content_of(root / file).decode(errors="replace")
        except Unreadable as error:
            skipped.append(Skipped(kind="file", name=file, reason=str(error)))
    for file, content in contents.items():
        edits = [edit for edit in task.edits if may_change(edit, file, content)]
        if not edits:
            continue
        try:
            text = read_texts(root, [file])[file] or ""
        except JaxwatchError as error:
            skipped.append(Skipped(kind="file", name=file, reason=str(error)))
            continue
        edited = edit_file(file, text, edits, partial(_is_exported, contents, file))
        new_texts[file] = edited.text
        changed += edited.changed
        skipped += edited.skipped
    return RewriteResult(patch=patch_with(root, revision.patch, new_texts), changed=changed, skipped=skipped)


def _is_exported(contents: dict[str, str], file: str, variable: str) -> bool:
    """Whether a file is a package's `__init__.py`, or another file seems to take a variable from it."""
    module = re.escape(PurePosixPath(file).stem)
    taking = re.compile(rf"\b{module}(?:\.{variable}\b|\s+import\s+(?:\*|(?:\([^)]*|[^\n]*)\b{variable}\b))")
    return module == "__init__" or any(taking.search(text) for other, text in contents.items() if other != file)
