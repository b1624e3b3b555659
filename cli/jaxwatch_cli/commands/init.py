"""`jaxwatch init`: writes a first matrix.yaml from a project's own files and the index's listings."""

import os
import platform
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from jaxwatch_cli.matrix_file import DEFAULT_FILE, config_from
from jaxwatch_cli.output.console import program, say, write
from jaxwatch_cli.settings import load_settings
from jaxwatch_clients.default_index import default_index
from jaxwatch_clients.package_index import IndexUnreachable, PackageIndex
from jaxwatch_core.matrix.discovery.pythons import KnownPython, PythonPicker, allowed_pythons
from jaxwatch_core.matrix.discovery.suite import ProjectLayout, choose_suite
from jaxwatch_core.matrix.discovery.versions import StarterVersions, choose_versions, choose_versions_blindly
from jaxwatch_core.matrix.starter import calls_absltest_main, starter_matrix
from jaxwatch_core.model.base import JaxwatchError, UsageError
from jaxwatch_core.model.recipe import Indexes, Recipe, ResolveRequest, Source
from jaxwatch_core.model.requirements import ListedRequirements, Metadata, ProjectRequirements, Uninstallable
from jaxwatch_core.model.suite_needs import SuiteNeeds
from jaxwatch_core.model.text import some_of
from jaxwatch_core.redaction.credentials import Credentials, without_credentials
from jaxwatch_worker.builds.project_files import ProjectFiles
from jaxwatch_worker.builds.suite_needs import propose_needs
from jaxwatch_worker.environment.resolve import CellResolver
from jaxwatch_worker.environment.worked_out import resolve_cell
from jaxwatch_worker.installer.interpreters import how_to_install, known_pythons, may_download
from jaxwatch_worker.installer.requirement_files import RequirementsReader
from jaxwatch_worker.source.checkout import fetch_revision
from jaxwatch_worker.source.project_layout import imported_outside_tests, read_layout, read_script_files, read_start
from jaxwatch_worker.tasks.run_suite import installer_for
from jaxwatch_worker.workspace.context import AttemptContext
from jaxwatch_worker.workspace.folder import attempt_folder
from jaxwatch_worker.workspace.log import AttemptLog

_OWN_PYTHON = KnownPython(full_version=platform.python_version(), is_installed=True)
_FOR_DEVELOPERS = re.compile(r"test|dev|doc|lint|bench|\bci\b", re.IGNORECASE)


class _Project:
    """A project's folder, as `init` examines it. `notes` collects what its author should know."""

    def __init__(self, root: Path, context: AttemptContext, index: str, pytest: str) -> None:
        self.notes: list[str] = []
        self.files = ProjectFiles(root)
        self._context = context
        self._recipe = Recipe(
            project="",
            suite="",
            source=Source(kind="folder", location=str(root)),
            indexes=Indexes(url=without_credentials(index)),
            python=_OWN_PYTHON.version,
            pytest=pytest,
        )
        self.metadata = self._read_metadata()
        self.needs = self._work_out_needs()

    def _work_out_needs(self) -> SuiteNeeds:
        """Returns what a run would work out for the tests. Only a resolve tells if a guess is installed anyway."""
        proposal = propose_needs(self.files, self.metadata, self._recipe.pytest)
        if not proposal.guesses:
            return proposal.needs
        context, recipe = self._context, self._recipe.but(works_out_requirements=True)
        pythons = allowed_pythons(known_pythons(context), self.metadata.requires_python if self.metadata else None)
        installed = [python.version for python in pythons if python.is_installed]
        if installed and recipe.python not in installed:
            recipe = recipe.but(python=installed[-1])
        try:
            revision = fetch_revision(context, recipe.source, recipe.indexes)
            installer = installer_for(context, recipe, revision)
            lock = resolve_cell(installer, recipe, revision, ResolveRequest(now=datetime.now(UTC)))
        except JaxwatchError as error:
            self.notes.append(
                f"Check that something installs {', '.join(proposal.guesses)}, which the tests import. {error}"
            )
            return proposal.needs
        return lock.worked_out or proposal.needs

    def _read_metadata(self) -> Metadata | None:
        """Returns the project's metadata. What is not static comes from the build backend, run on a copy."""
        if self.files.static_metadata or not self.files.is_package:
            return self.files.static_metadata
        context, recipe = self._context, self._recipe
        try:
            revision = fetch_revision(context, recipe.source, recipe.indexes)
            installer = installer_for(context, recipe, revision)
            return CellResolver(installer, recipe, revision, ResolveRequest(now=datetime.now(UTC))).metadata()
        except JaxwatchError as error:
            self.notes.append(f"The metadata could not be read, so check the extras and packages by hand. {error}")
            return None

    def _read(self, lines: Sequence[str]) -> ListedRequirements:
        try:
            return RequirementsReader(self.files.root, variables=os.environ).read(lines)
        except Uninstallable as error:
            self.notes.append(f"{error} Correct `requirements` in the file.")
            return ListedRequirements()

    def _files_for_users(self) -> list[str]:
        """Returns the lines that name the requirements files which stand in for metadata that lists nothing."""
        if (self.files.root / "requirements.txt").is_file():
            return ["-r requirements.txt"]
        return [line for line in self.needs.requirements if line.startswith("-r") and not _FOR_DEVELOPERS.search(line)]

    def _requirements_by_python(self) -> Callable[[KnownPython], ProjectRequirements]:
        """Returns a function that gives all that a cell installs on a Python, and which of that every user gets."""
        for_tests = ProjectFiles(self.files.root, listed=self._read(self.needs.requirements))
        for_users = self._read(self._files_for_users())
        recipe = self._recipe.but(**dict(self.needs))

        @cache
        def requirements_on(python: KnownPython) -> ProjectRequirements:
            markers = {"python_version": python.version, "python_full_version": python.full_version}
            of_users = ProjectRequirements(markers, self.metadata)
            of_users.add_project(())
            if not of_users.named:
                of_users.add_listed(for_users)
            requirements = of_users
            with suppress(Uninstallable):  # a run says what is wrong with the tests' requirements
                requirements = for_tests.requirements_for(recipe, self.metadata, markers)
            return replace(requirements, declared=of_users.named)

        return requirements_on

    def versions(self, layout: ProjectLayout) -> StarterVersions:
        """Returns the versions to test, and the Pythons for them."""
        requires_python = self.metadata.requires_python if self.metadata else None
        candidates = allowed_pythons(known_pythons(self._context), requires_python)
        requirements_on = self._requirements_by_python()
        index = PackageIndex(self._recipe.indexes, self._context.credentials, patient=False)
        picker = PythonPicker(candidates, _OWN_PYTHON, requirements_on, index.releases, datetime.now(UTC))
        try:
            index.releases("jax")  # alone, so that an index that hangs costs one timeout
            named = {requirement.name for python in candidates for requirement in requirements_on(python).named}
            index.prefetch(sorted({"jaxlib", "numpy", *named}))
            return choose_versions(picker, imported_outside_tests(self.files.root, layout))
        except IndexUnreachable as error:
            self.notes.append(f"The Pythons are a guess, so run `init --force` again once the index answers. {error}")
            return choose_versions_blindly(picker, imported_outside_tests(self.files.root, layout))


def _notes_on_missing(pythons: Sequence[KnownPython]) -> list[str]:
    missing = [python.version for python in pythons if not python.is_installed]
    if may_download():
        return [f"This machine has no Python {version}, so uv will download it." for version in missing]
    return [
        f"This machine has no Python {version}, and may not download it. {how_to_install(version)}"
        for version in missing
    ]


def init(folder: Path, force: bool) -> None:
    """Writes matrix.yaml into a project's folder, and prints it."""
    target, root = folder / DEFAULT_FILE, folder.resolve()
    if target.exists() and not force:
        raise UsageError(f"{target} already exists. Pass --force to replace it.")
    layout, index = read_layout(root), default_index()
    suite = choose_suite(layout, read_script_files(root))
    machine, credentials = load_settings().machine(), Credentials.found_in([index])
    with attempt_folder() as scratch, closing(AttemptContext(scratch, machine, AttemptLog(), credentials)) as context:
        project = _Project(root, context, index, suite.arguments)
        versions = project.versions(layout)
    text = starter_matrix(
        name=project.metadata.name if project.metadata else root.name,
        needs=project.needs,
        versions=versions,
        suite=suite,
        uses_absltest=any(calls_absltest_main(read_start(root / file)) for file in layout.test_files),
    )
    config_from(target, text.encode())  # a file that does not load must not replace one that does
    target.write_text(text, encoding="utf-8")

    notes = [*project.notes, *versions.notes, *_notes_on_missing(versions.pythons)]
    if suite.unsettled:
        names = some_of(suite.unsettled)
        notes.append(f"The project's scripts give no single plain value for {names}. Add to `env` what the tests need.")
    if not (layout.test_files or suite.origin):
        notes.append(
            "No tests were found here. An sdist often leaves them out: if so, set `source` to the project's git URL."
        )
    say(text)
    for note in dict.fromkeys(notes):
        write(note, stderr=True)
    arguments = ["run"] if folder == Path() else ["run", str(target)]
    say(f"Wrote {target}. Next: {program()} {shlex.join(arguments)}")
