"""`jaxwatch bisect` on a script, a notebook or a command, and `--same-output`."""

import json

import pytest

from support.workspace import GOOD, releases_blamed

RAISES = "def value():\n    raise TypeError('changed')"
ENDS = ("--good", "lib==1.0", "--bad", "lib==1.1")
# A release of lib with a config option, whose default decides what `value` returns.
WITH_AN_OPTION = """
import os, types
config = types.SimpleNamespace(values={{"lib_new": os.environ.get("LIB_NEW", "{default}") == "1"}})
def value(): return 2.5 if config.values["lib_new"] else 1.5
"""


def notebook(*sources):
    cells = [{"cell_type": "markdown", "source": "# A title"}]
    return json.dumps({"cells": cells + [{"cell_type": "code", "source": source} for source in sources], "nbformat": 4})


def bisect(jaxwatch, *arguments, **variables):
    return jaxwatch("bisect", "--json", *arguments, **variables)


@pytest.mark.slow
def test_a_script_runs_as_under_python_and_its_line_is_named(jaxwatch, index):
    index.add_series("lib", [GOOD, RAISES])
    index.add("pyyaml", "1.0", files={"yaml.py": ""})
    script = """\
        import sys
        import helper
        assert __name__ == "__main__" and sys.argv == ["my repro.py", "-k", "a b"] and sys.stdin.read() == ""
        assert open("data.txt").read() == "7" and sys.getprofile() is None and "json" not in sys.modules
        helper.lib.value()
    """
    unrelated = '[project]\nname = "other"\nversion = "1"\ndependencies = ["unobtainable"]'
    files = {"my repro.py": script, "helper.py": "import lib, yaml", "data.txt": "7", "pyproject.toml": unrelated}
    jaxwatch.write({f"app/{name}": text for name, text in files.items()})
    del index.listings["pytest"]

    done = bisect(jaxwatch, "app/my repro.py", *ENDS, "--", "-k", "a b")

    assert "Requirements: pyyaml, from the imports" in done.err
    assert releases_blamed(done.json) == [("lib", "1.0", "1.1")]
    [culprit] = done.json["culprits"]
    assert culprit["error"] == "TypeError: changed"
    assert culprit["called_from"] == "my repro.py:5"
    assert culprit["raised_at"] == "lib/__init__.py:3"
    assert (culprit["script"], culprit["tests"]) == ("my repro.py", ["my repro.py"])


def test_a_changed_output_has_its_lines_a_workaround_and_a_proof(jaxwatch, index):
    index.add_series("lib", [WITH_AN_OPTION.format(default=default) for default in (0, 1)])
    jaxwatch.write(
        {"walk.py": "import lib, os\nprint(lib.__version__)\nprint('pid', os.getpid())\nprint('end', lib.value())"}
    )

    found = bisect(jaxwatch, "walk.py", "--same-output", *ENDS).json

    assert releases_blamed(found) == [("lib", "1.0", "1.1")]
    [culprit] = found["culprits"]
    assert culprit["changed_lines"] == [{"before": "end 1.5", "after": "end 2.5"}]
    assert culprit["workaround"]["variables"] == {"LIB_NEW": "0"}
    again = jaxwatch("repro", culprit["proof"]["bad_job"])
    assert again.code == 1
    assert "- end 1.5\n+ end 2.5" in again.out


@pytest.mark.slow
def test_a_notebook_names_its_cell_and_never_installs(jaxwatch, index):
    index.add_series("lib", [GOOD, RAISES])
    index.add("extra", "1.0")
    cells = (
        "!pip install -q lib==1.0 extra\n%matplotlib inline",
        "from __future__ import annotations\nimport asyncio, lib\nawait asyncio.sleep(0)",
        "  x: Undefined = 1\n  %time lib.value()",
    )
    jaxwatch.write({"app/step.ipynb": notebook(*cells)})

    done = bisect(jaxwatch, "app/step.ipynb", *ENDS)

    assert "Skipped 1 line that would change the installed packages: !pip install -q lib==1.0 extra" in done.err
    assert "Requirements: lib==1.0, extra, from the notebook's `pip install` lines." in done.err
    assert releases_blamed(done.json) == [("lib", "1.0", "1.1")]
    assert done.json["culprits"][0]["called_from"] == "step.ipynb, cell 4, line 2"


@pytest.mark.slow
def test_a_command_and_a_test_get_a_workaround_from_their_child(jaxwatch, index):
    index.add_series("lib", [WITH_AN_OPTION.format(default=default) for default in (0, 1)])
    jaxwatch.write(
        {
            "check.py": "import sys, lib\nif lib.value() != 1.5:\n    sys.exit('too far')",
            "test_check.py": "import subprocess, sys\ndef test_it(): subprocess.run([sys.executable, 'check.py'], check=True)",
        }
    )

    [of_command] = bisect(jaxwatch, "--run", "true && python check.py", *ENDS).json["culprits"]
    [of_test] = bisect(jaxwatch, "test_check.py", *ENDS).json["culprits"]

    assert of_command["error"] == "CommandFailed: it ended with exit status 1: too far"
    assert of_command["called_from"] == "check.py:3"
    assert of_test["tests"] == ["test_check.py::test_it"]
    assert of_command["workaround"]["variables"] == of_test["workaround"]["variables"] == {"LIB_NEW": "0"}
