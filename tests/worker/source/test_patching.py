"""A patch changes files as `patch` and `git apply` do with its diff, and all of them or none."""

import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxwatch_core.model.base import JaxwatchError
from jaxwatch_core.model.patch import FileChange, Patch, StalePatch
from jaxwatch_worker.source.patching import apply_patch, patch_with, read_texts

PATHS = ["a.py", "with space.py", "folder/é.py"]
LINES = st.sampled_from(["same\n"] * 6 + ["a\n", "b\r\n", "\n", "\x0c\n", "-- x\n", "\ufeffé\n", "no end"])
FOLDERS = st.fixed_dictionaries(dict.fromkeys(PATHS, st.none() | st.lists(LINES, max_size=25).map("".join)))


def write(root, texts):
    apply_patch(root, Patch.between({}, texts))


@pytest.mark.parametrize("tool", [None, ["patch", "-p1", "--batch", "--binary"], ["git", "apply"]])
@settings(derandomize=True, deadline=None, max_examples=60)
@given(old=FOLDERS, new=FOLDERS)
def test_a_patch_and_its_diff_give_the_new_files(tool, old, new):
    patch = Patch.between(old, new)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        write(root, old)
        if tool and patch:
            subprocess.run(tool, input=patch.diff.encode(), cwd=root, check=True, capture_output=True)
        else:
            apply_patch(root, patch)
        assert read_texts(root, PATHS) == new
        assert patch_with(root, patch, {}) == patch
        assert not patch_with(root, patch, old)


def test_a_file_that_has_changed_stops_the_whole_patch(tmp_path):
    old = {"a.py": "a\n", "b.py": "b\n" * 20}
    patch = Patch.between(old, {"a.py": "A\n", "b.py": "B\n" + old["b.py"]})
    edited = old | {"b.py": old["b.py"] + "# far from the hunk\n"}
    write(tmp_path, edited)
    with pytest.raises(StalePatch, match=r"b\.py has changed"):
        apply_patch(tmp_path, patch)
    assert read_texts(tmp_path, old) == edited


def test_a_file_that_cannot_be_written_undoes_the_others(tmp_path):
    old = {"a.py": "a\n", "file": ""}
    write(tmp_path, old)
    (tmp_path / "a.py").chmod(0o750)
    with pytest.raises(FileExistsError):
        apply_patch(tmp_path, Patch.between(old, {"a.py": "A\n", "b.py": "b\n", "file/c.py": "c\n"}))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == old
    assert (tmp_path / "a.py").stat().st_mode & 0o777 == 0o750


def test_a_patch_reaches_nothing_outside_the_project(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/link").symlink_to(tmp_path)
    with pytest.raises(JaxwatchError, match="link"):
        write(tmp_path / "project", {"link/a.py": "a\n"})
    for path in ("../a.py", "/a.py", ".git/config", "a\nb"):
        with pytest.raises(ValueError, match="cannot change"):
            FileChange.between(path, None, "")
