"""Applies a patch to a folder, and makes the patch that a task's changes to a checked-out revision amount to."""

import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.model.patch import Patch, Texts


def read_texts(root: Path, paths: Iterable[str]) -> dict[str, str | None]:
    """Returns the exact text of some files, with None for each that does not exist."""
    texts: dict[str, str | None] = {}
    for path in paths:
        file = root / path
        if file.resolve() != root.resolve() / path:
            raise JaxwatchError(f"{path} is a link or lies behind one, so a patch cannot change it.")
        try:
            texts[path] = file.read_bytes().decode() if file.exists() else None
        except UnicodeDecodeError:
            raise JaxwatchError(f"{path} is not UTF-8 text, so a patch cannot change it.") from None
    return texts


def apply_patch(root: Path, patch: Patch) -> None:
    apply_patches([(root, patch)])


def apply_patches(patches: Iterable[tuple[Path, Patch]]) -> None:
    """Applies each patch to its folder. If any file is not as expected, or cannot be written, it changes none."""
    changes = []
    for root, patch in patches:
        old = read_texts(root, patch.paths)
        changes += [(root / path, old[path], new) for path, new in patch.applied_to(old).items()]
    with ExitStack() as undo:
        for file, old_text, new_text in changes:
            _replace(file, new_text)
            undo.callback(_replace, file, old_text)
        undo.pop_all()


def _replace(file: Path, text: str | None) -> None:
    """Gives a file its new text in one step, so that a full disk cannot leave half of it. None deletes it."""
    if text is None:
        file.unlink()
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".jaxwatch-") as folder:
        written = Path(folder, file.name)
        written.write_bytes(text.encode())
        if file.exists():
            shutil.copymode(file, written)
        written.replace(file)


def patch_with(root: Path, applied: Patch, changed: Texts) -> Patch:
    """Returns one patch for both what has been `applied` to a folder, and these new texts of some of its files."""
    current = read_texts(root, {*applied.paths, *changed})
    return Patch.between(current | applied.taken_from(current), current | dict(changed))
