"""Drives the real scan in this process, on a project and releases that are only text.

The reader, the search and the script that imports a release are real. No index, environment or service is.
"""

import ast
import json
import subprocess
import sys
import textwrap
from datetime import UTC, datetime

from jaxwatch_core.model.names import Answer, Description, ReleaseNames
from jaxwatch_core.model.recipe import Indexes, Recipe, ResolveRequest, Revision, Source
from jaxwatch_core.model.releases import Release
from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import NamesResult, NotDone, ReleasesResult, UsesResult
from jaxwatch_core.protocol.tasks import ReleasesTask, UsesTask
from jaxwatch_core.replay.stored_results import CompletedTask
from jaxwatch_core.scan.findings import ScanSpec
from jaxwatch_core.scan.reading.project import ParsedFile, read_project
from jaxwatch_core.scan.scan_source import scan_source
from jaxwatch_core.scan.table import NameTable
from jaxwatch_core.search.spec import End
from jaxwatch_core.search.state import SearchState
from jaxwatch_worker.executors.base import INJECTED
from support.workspace import write_files

NOW = datetime(2027, 1, 1, tzinfo=UTC)
RECIPE = Recipe(
    project="app", suite="scan", source=Source(kind="folder", location="/app"), indexes=Indexes(url=""), python="3.11"
)


def read_texts(files):
    """Returns the uses in a project that is given as each file's text."""
    texts = {name: textwrap.dedent(text) for name, text in files.items()}
    return read_project(sorted(texts), lambda name: ParsedFile(ast.parse(texts[name]), texts[name].split("\n")), ())


class ScanWorld:
    """The releases of one package, `lib`. Each is the text of its `__init__.py`, a folder of files, or None if broken."""

    def __init__(self, folder, releases, needs_python=()):
        self.folder, self.releases, self.needs_python = folder, releases, dict(needs_python)
        self.tables = {version: NameTable() for version in releases}
        self.asked = []  # the versions, by the last scan
        for version, code in releases.items():
            files = code if isinstance(code, dict) else {"__init__.py": code or ""}
            about = f"\n__version__ = {version!r}\n__version_info__ = {tuple(map(int, version.split('.')))}\n"
            write_files(
                folder / version / "lib", files | {"__init__.py": textwrap.dedent(files["__init__.py"]) + about}
            )

    def scan(self, files, requires=("lib",), **spec):
        """Scans a project, which is one file's text or each file's, and returns the `Scan`."""
        source = read_texts(files if isinstance(files, dict) else {"app.py": files}).but(requires=requires)
        end = End(revision=Revision(content="c"), wanted=ResolveRequest(now=NOW))
        question, completed, self.asked = ScanSpec(recipe=RECIPE, now=NOW, bad=end, **spec), [], []
        while True:
            report, tasks = scan_source(SearchState(question, completed))
            if not tasks:
                return report.scan
            completed += [CompletedTask(len(completed), task, self.do(task, source)) for task in tasks]

    def do(self, task, source):
        if isinstance(task, UsesTask):
            return UsesResult(source=source)
        if isinstance(task, ReleasesTask):
            releases = (
                Release(version=version, wheel_tags=("py3-none",), requires_python=self.needs_python.get(version))
                for version in self.releases
            )
            return ReleasesResult(releases=tuple(releases) if task.package == "lib" else ())
        self.asked.append(task.choice)
        if self.releases[task.choice] is None:
            return NotDone(status=Status.UNINSTALLABLE, reason="It does not import.")
        answers = self.answers(task.choice, task.lookups, task.described)
        descriptions = self.tables[task.choice].descriptions
        names = ReleaseNames(
            version=task.choice,
            label=task.choice,
            python=task.pythons[0],
            modules={"lib": "lib"},
            versions={"lib": task.choice},
            answers={lookup: answer for lookup, answer in answers.items() if answer != Answer()},
            descriptions={lookup: Description(**descriptions[lookup]) for lookup in task.described},
        )
        return NamesResult(names=names)

    def answers(self, version, lookups, described=()):
        """Returns a release's answers, and imports it only if its table lacks one."""
        table, folder = self.tables[version], self.folder / version
        unanswered = [lookup for lookup in lookups if table.answer(lookup) is None]
        undescribed = [lookup for lookup in described if lookup not in table.descriptions]
        if unanswered or undescribed:
            request = {"lookups": unanswered, "described": undescribed, "modules": ["lib"], "complete": []}
            (folder / "request").write_text(json.dumps(request))
            argv = [sys.executable, "-SP", INJECTED / "look_up_names.py", "request", "table"]
            argv.append(INJECTED / "describe_names.py")
            subprocess.run(argv, cwd=folder, env={"PYTHONPATH": str(folder)}, check=True)
            table.extend(NameTable(**json.loads((folder / "table").read_text())))
        return {lookup: table.answer(lookup) for lookup in lookups}
