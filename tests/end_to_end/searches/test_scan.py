"""`jaxwatch scan`, from the command to the releases' environments."""

import json

import pytest
import requests
from sqlalchemy import select

from jaxwatch_service.store.database import Database
from jaxwatch_service.store.tables import AttemptRow, JobRow
from support.workspace import GitRepository, pyproject

USES = "import lib\nimport helper\n\nlib.old()\n"

CELLS = ["%matplotlib inline\nfrom lib import *\nimport lib as short", "def (", "!ls\n%time short.old()"]
NOTEBOOK = json.dumps({"cells": [{"cell_type": "code", "source": source} for source in CELLS]})


def publish(index):
    index.add("helper", "1.0")
    index.add("lib", "1.0", "def old(): pass", requires=["helper"], uploaded="2020-01-01")
    index.add("lib", "2.0", "def new(): pass", uploaded="2021-01-01")


def test_a_scan_finds_what_a_release_breaks_and_never_runs_the_project(jaxwatch, index):
    publish(index)
    ran = jaxwatch.folder / "ran"
    jaxwatch.write(
        {
            "app/setup.py": f"open({str(ran)!r}, 'w')\nsetup(install_requires=['lib'])",
            "app/demo.ipynb": NOTEBOOK,
            "app/broken.py": "print 'Python 2'",
            "app/ignored.py": "# jaxwatch: ignore-file\nprint 'Python 2'",
        }
    )
    (jaxwatch.folder / "app/my code.py").write_bytes(USES.replace("\n", "\r\n").encode("utf-8-sig"))

    done = jaxwatch("scan", "app", "--json")
    assert done.code == 1
    keys = ("kind", "package", "name", "file", "line", "since")
    assert [tuple(found[key] for key in keys) for found in done.json["findings"]] == [
        ("removed", "lib", "lib.old", "demo.ipynb", 2, "2.0"),
        ("removed", "lib", "lib.old", "my code.py", 4, "2.0"),
        ("undeclared", "helper", "helper", "my code.py", 2, "2.0"),
    ]
    assert done.json["requirements"] == {"lib": ">=1.0,<2.0"}
    assert done.json["findings"][0]["cell"] == 3
    unread = [skipped["name"] for skipped in done.json["skipped"] if skipped["kind"] == "file"]
    assert unread == ["broken.py", "demo.ipynb, cell 2"]
    assert not ran.exists()

    index.files.clear()  # so only the cached tables can answer
    done = jaxwatch("scan", "app", "--against", "lib==1.0", GITHUB_ACTIONS="true")
    assert done.code == 3
    assert "The scan is incomplete. No removed name" in done.out
    assert "::warning title=jaxwatch%3A undeclared helper,file=app/my code.py,line=2::" in done.out


@pytest.mark.slow
def test_a_server_scans_a_matrix_with_its_dependencies_and_against_unreleased_code(jaxwatch, index):
    publish(index)
    index.add("middle", "1.0", "import lib\ndef call(): lib.old()", requires=["lib"])
    index.add("capper", "1.0", requires=["lib<2"])
    upstream = GitRepository(jaxwatch.folder / "upstream")
    upstream.commit("Drop everything", {"pyproject.toml": pyproject("lib"), "lib.py": ""})
    jaxwatch.write(
        {
            "app/pyproject.toml": pyproject(requires=["middle", "capper"]),
            "other/use.py": "import lib\nlib.new()",
            "matrix.yaml": "upstreams: {lib: {repo: upstream}}\nprojects: {app: {source: app}, other: {source: other}}",
        }
    )
    token = jaxwatch("token", "create", "test").out.strip()
    _, url = jaxwatch.serve()
    on_server = {"JAXWATCH_SERVER": url, "JAXWATCH_TOKEN": token}

    done = jaxwatch("scan", "--project", "app", "--against", "lib", "--dependencies", **on_server)
    assert done.code == 1
    assert "capper 1.0 requires lib<2\n  middle 1.0 uses lib.old" in done.out
    assert "middle/__init__.py:3" in jaxwatch("history", "--run", 1, **on_server).out
    assert "lib.old was removed in lib 2.0." in requests.get(f"{url}/runs/1").text

    jaxwatch.write({"loose/run.py": "import near", "loose/near.py": "from lib import old", "loose/far.py": "1 +"})
    done = jaxwatch("scan", "loose/run.py", "--json")
    assert ([found["file"] for found in done.json["findings"]], done.json["skipped"]) == (["near.py"], [])

    done = jaxwatch("scan", "--against", "lib==git:main", **on_server)
    assert done.code == 1
    assert "Removed names are used by 1 of 2 projects." in done.out
    assert "lib.new" in next(line for line in done.out.splitlines() if line.startswith("other"))


@pytest.mark.slow
def test_a_search_takes_its_clue_from_the_tables_that_a_scan_has_cached(jaxwatch, index):
    # The wheels' text gives nothing away, since the name stays there for type checkers.
    kept_for_type_checkers = "import typing\nif typing.TYPE_CHECKING:\n    def old(): pass"
    index.add_series("lib", ["def old(): pass"] * 2 + [kept_for_type_checkers] * 2)
    jaxwatch.write({"app/test_app.py": "import lib\ndef test_it(): lib.old()"})
    assert jaxwatch("scan", "app").code == 1
    (culprit,) = jaxwatch.bisect("--good", "lib==1.0", "--bad", "lib==1.3").json["culprits"]
    assert culprit["first_bad"] == "1.2"
    with Database(f"sqlite:///{jaxwatch.folder}/.jaxwatch/jaxwatch.db").reading() as session:
        logs = session.scalars(select(AttemptRow.log).join(JobRow).where(JobRow.kind == "evidence")).all()
    assert "old went in 1.2, by the tables of names" in "".join(logs)
