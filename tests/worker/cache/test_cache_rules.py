"""The caches' keys and their size limit, without running anything."""

import os
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest
from uv import find_uv_bin

from jaxwatch_core.model.lock import Lock, Locked
from jaxwatch_core.model.recipe import Accelerator, Indexes, Recipe, Revision, Source
from jaxwatch_core.protocol.tasks import SuiteTask
from jaxwatch_core.suite_status.reuse import compilation_key, may_share_compilations
from jaxwatch_worker.cache.eviction import trim
from jaxwatch_worker.host.cache_entries import lock_file_for, locked, read_entry, write_entry
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.log import AttemptLog
from jaxwatch_worker.workspace.machine import Machine

RECIPE = Recipe(
    project="app", suite="unit", source=Source(kind="folder", location="/app"), indexes=Indexes(url=""), python="3.11"
)
MB = 1_000_000


def lock(*more, **jaxlib):
    packages = (Locked(name="jax", version="0.6.2"), Locked(**{"name": "jaxlib", "version": "0.6.2", **jaxlib}), *more)
    return Lock(packages=packages, date=datetime(2025, 1, 1, tzinfo=UTC))


def test_whatever_can_change_compiled_code_changes_its_key():
    variants = [
        (RECIPE, lock(), "another processor"),
        (RECIPE, lock(version="0.6.1"), "cpu"),
        (RECIPE, lock(hashes=("sha256:0",)), "cpu"),
        (RECIPE, lock(commit="abc"), "cpu"),
        (RECIPE, lock(Locked(name="jax-cuda12-pjrt", version="0.6.2")), "cpu"),
        (RECIPE, lock(Locked(name="nvidia-cudnn-cu12", version="9")), "cpu"),
        (RECIPE.but(project="other"), lock(), "cpu"),
        (RECIPE.but(accelerator=Accelerator(kind="gpu")), lock(), "cpu"),
        (RECIPE.but(env={"XLA_FLAGS": "--fast"}), lock(), "cpu"),
    ]
    key = compilation_key(RECIPE, lock(), "cpu")
    assert len({key, *(compilation_key(*variant) for variant in variants)}) == len(variants) + 1
    assert compilation_key(RECIPE.but(pytest="-k new"), lock(Locked(name="chex", version="1")), "cpu") == key


def test_only_a_trusted_first_try_shares_compilations():
    task = SuiteTask(recipe=RECIPE, revision=Revision(content="a"), environment=lock(), may_reuse=True)
    assert may_share_compilations(task, lock())
    assert not may_share_compilations(task.but(may_reuse=False), lock())
    assert not may_share_compilations(task.but(revision=Revision(content="a", trusted=False)), lock())
    assert not may_share_compilations(task, lock(Locked(name="pytest-benchmark", version="5")))


def test_a_jaxlib_whose_cache_is_missing_or_changes_results_gets_none():
    task = SuiteTask(recipe=RECIPE, revision=Revision(content="a"), environment=lock(), may_reuse=True)
    versions = ["0.4.20", "0.4.30", "0.5.0", "0.5.1", "0.5.3", "0.6.0.dev1", "0.6.0", "0.6.0+cpu", "0.6.1", "1.0.dev1"]
    shared = [version for version in versions if may_share_compilations(task, lock(version=version))]
    assert shared == ["0.4.30", "0.5.0", "0.6.1", "1.0.dev1"]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data.replace(b"6.2", b"6.1")]
)
def test_a_damaged_entry_reads_as_missing(tmp_path, damage):
    write_entry(entry := tmp_path / "entry", b"jax==0.6.2")
    assert read_entry(entry) == b"jax==0.6.2"
    assert read_entry(entry, lifetime=0) is None
    entry.write_bytes(damage(entry.read_bytes()))
    assert read_entry(entry) is None


def test_the_least_recently_used_go_first_unless_a_job_holds_them(tmp_path):
    names = ["notes/mine", "git/held", "uv", "sources/a/old", "bytecode/a", "installed/a", "compiled/a"]
    for age, name in enumerate(names, start=1):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "file").write_bytes(os.urandom(MB))
        os.utime(tmp_path / name, (age, age))

    def left_at(limit):
        trim(tmp_path, limit)
        return [name for name in names if (tmp_path / name / "file").exists()]

    with closing(AttemptContext(tmp_path, Machine(tmp_path), AttemptLog())) as context:
        context.cache_entry("git", "held")
        assert left_at(7 * MB) == names
        assert left_at(3.5 * MB) == ["notes/mine", "git/held", "installed/a", "compiled/a"]
    assert left_at(1.5 * MB) == ["notes/mine", "git/held"]
    assert left_at(0) == ["notes/mine"]
    assert sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file()) < 1.1 * MB


def write_megabytes(folder, megabytes, last_used):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "file").write_bytes(os.urandom(megabytes * MB))
    os.utime(folder, (last_used, last_used))
    return folder / "file"


@pytest.fixture
def download(tmp_path, index):
    """The largest file of a 3 MB package that uv itself has put in the cache at tmp_path/cache."""
    index.add_series("lib", [f"DATA = '{os.urandom(3 * MB // 2).hex()}'"])
    options = ["--cache-dir", tmp_path / "cache/uv", "--target", tmp_path / "site", "--python", sys.executable]
    subprocess.run(
        [find_uv_bin(), "pip", "install", "--no-config", "--default-index", index.url, *options, "lib"], check=True
    )
    return max((tmp_path / "cache/uv").rglob("*.py"), key=lambda file: file.stat().st_size)


def test_nothing_of_use_goes_if_pruning_uvs_cache_makes_room(tmp_path, download):
    cache = tmp_path / "cache"
    of_an_older_uv = write_megabytes(cache / "uv/wheels-v0", 3, last_used=time.time())
    old_build = write_megabytes(cache / "builds/a", 1, last_used=1)
    trim(cache, 5 * MB)
    assert not of_an_older_uv.exists()
    assert download.exists()
    assert old_build.exists()


def test_older_entries_go_before_a_cache_of_uvs_that_is_within_its_share(tmp_path, download):
    old_build = write_megabytes(tmp_path / "cache/builds/a", 5, last_used=1)
    trim(tmp_path / "cache", 7 * MB)
    assert download.exists()
    assert not old_build.exists()


def test_uvs_cache_goes_first_once_it_takes_half_of_the_limit_but_not_during_an_install(tmp_path, download):
    cache = tmp_path / "cache"
    old_build = write_megabytes(cache / "builds/a", 3, last_used=1)
    with locked(lock_file_for(cache, cache / "uv"), shared=True):
        trim(cache, 5 * MB)
    assert download.exists()
    trim(cache, 5 * MB)
    assert not download.exists()
    assert old_build.exists()
