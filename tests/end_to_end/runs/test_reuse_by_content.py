"""A pass is reused only while the content of all that went into it is unchanged. Equal names are not enough."""

import json
import sys

import pytest

from support.servers.index import LONG_AGO, make_wheel
from support.workspace import BAD, GOOD, USES_LIB, GitRepository, pyproject, releases_blamed

pytestmark = pytest.mark.slow
BREAKS_THE_BUILD = "raise RuntimeError('this option was removed')"
BACKEND = "import helper\nfrom flit_core.buildapi import *\n"


def lib_files(code):
    return {"pyproject.toml": pyproject("lib"), "lib.py": f"__version__ = '1'\n{code}\n"}


def lib_wheel(code, **options):
    return make_wheel("lib", "1.0", {"lib.py": lib_files(code)["lib.py"]}, **options)


def built_with_helper(name, files):
    """Returns the files of a package whose backend imports its build requirement `helper`."""
    project = pyproject(name).replace('["flit_core"]', '["flit_core", "helper"]')
    project = project.replace('"flit_core.buildapi"', '"backend"\nbackend-path = ["."]')
    return files | {"pyproject.toml": project, "backend.py": BACKEND}


def outcome(jaxwatch, *options):
    (cell,) = jaxwatch.run("--no-bisect", *options).json["cells"]
    print(cell["reason"])
    return cell["status"] + (" (reused)" if cell["reused"] else "")


def folder(jaxwatch, code):
    jaxwatch.write({f"mylib/{name}": text for name, text in lib_files(code).items()})
    return {"requirements": str(jaxwatch.folder / "mylib")}


def editable_folder(jaxwatch, code):
    folder(jaxwatch, code)
    return {"requirements": "-e ../mylib"}


def git_branch(jaxwatch, code):
    repository = GitRepository(jaxwatch.folder / "mylib")
    repository.commit("Change", {f"python/{name}": text for name, text in lib_files(code).items()})
    return {"requirements": f"lib @ git+{repository.folder.as_uri()}@main#subdirectory=python"}


def wheel_url(jaxwatch, code):
    name, jaxwatch.index.files[name] = lib_wheel(code)
    return {"requirements": f"lib @ {jaxwatch.index.url.replace('/simple', '/files')}/{name}"}


def sdist_url(jaxwatch, code):
    jaxwatch.index.add_sdist("lib", "1", lib_files(code))
    return {"requirements": f"lib @ {jaxwatch.index.url.replace('/simple', '/files')}/lib-1.tar.gz"}


def uploaded_again(jaxwatch, code):
    """Replaces the wheel of a pinned release whose date has passed, and whose lock is therefore cached."""
    jaxwatch.index.put("lib", *lib_wheel(code), "2020-01-01")
    jaxwatch.index.add("lib", "1.1", uploaded="2021-01-01")
    return {"matrix": {"packages": {"lib": "1.0"}}}


def uploaded_again_without_hashes(jaxwatch, code):
    keys = uploaded_again(jaxwatch, code)
    for file in jaxwatch.index.listings["lib"]:
        file["hashes"] = {}
    return keys


def sdist_uploaded_again(jaxwatch, code):
    jaxwatch.index.add_sdist("lib", "1", lib_files(code))
    return {"requirements": "lib"}


def file_added(jaxwatch, code):
    keys = uploaded_again(jaxwatch, GOOD)
    if code != GOOD:
        jaxwatch.index.put("lib", *lib_wheel(code, tag=f"cp3{sys.version_info.minor}-none-any"), "2024-01-01")
    return keys


def in_find_links(jaxwatch, code):
    name, content = lib_wheel(code)
    jaxwatch.write({"wheels/keep": "", "app/r.txt": "-f ../wheels\nlib"})
    (jaxwatch.folder / "wheels" / name).write_bytes(content)
    return {"requirements": "-r r.txt"}


@pytest.mark.parametrize(
    "publish",
    [
        *(folder, editable_folder, git_branch, wheel_url, sdist_url),
        *(uploaded_again, uploaded_again_without_hashes, sdist_uploaded_again, file_added, in_find_links),
    ],
)
def test_a_dependency_that_changes_under_its_name_is_tested_again(jaxwatch, publish):
    jaxwatch.write({"app/test_it.py": USES_LIB})
    jaxwatch.write({"matrix.yaml": json.dumps({"projects": {"app": {"source": "app"} | publish(jaxwatch, GOOD)}})})
    assert [outcome(jaxwatch), outcome(jaxwatch)] == ["passed", "passed (reused)"]
    publish(jaxwatch, BAD)
    assert outcome(jaxwatch) == "failed"


def test_a_file_for_another_python_changes_nothing(jaxwatch, index):
    jaxwatch.write({"app/test_it.py": USES_LIB})
    jaxwatch.matrix("requirements: lib")
    index.put("lib", *lib_wheel(GOOD), LONG_AGO)
    assert outcome(jaxwatch) == "passed"
    index.put("lib", *lib_wheel(BAD, tag="cp399-none-any"), LONG_AGO)
    assert outcome(jaxwatch) == "passed (reused)"


def of_the_project(jaxwatch):
    return built_with_helper("app", {"app.py": ""}), ""


def of_computed_metadata(jaxwatch):
    requires = '[build-system]\nrequires = ["setuptools", "helper"]\nbuild-backend = "setuptools.build_meta"'
    setup = "import helper, setuptools\nsetuptools.setup(name='app', version='1', py_modules=[])"
    return {"pyproject.toml": requires, "setup.py": setup}, ""


def asked_for_by_the_backend(jaxwatch):
    backend = """
        from flit_core import buildapi
        def get_requires_for_build_wheel(config_settings=None): return ["helper"]
        def build_wheel(*arguments, **named):
            import helper
            return buildapi.build_wheel(*arguments, **named)
    """
    files = built_with_helper("app", {"app.py": ""})
    return files | {"pyproject.toml": files["pyproject.toml"].replace(', "helper"', ""), "backend.py": backend}, ""


def of_a_dependency(jaxwatch):
    metadata = "Metadata-Version: 2.2\nName: lib\nVersion: 1\n"
    jaxwatch.index.add_sdist("lib", "1", built_with_helper("lib", {"lib.py": "", "PKG-INFO": metadata}))
    return {}, "requirements: lib"


@pytest.mark.parametrize("prepare", [of_the_project, of_computed_metadata, asked_for_by_the_backend, of_a_dependency])
def test_a_build_requirement_ends_a_pass_and_is_the_culprit(jaxwatch, index, prepare):
    index.add_series("helper", [""])
    files, keys = prepare(jaxwatch)
    jaxwatch.write({f"app/{name}": text for name, text in (files | {"test_it.py": "def test_it(): pass"}).items()})
    jaxwatch.matrix(keys)
    assert outcome(jaxwatch) == "passed"
    index.add_series("helper", ["", "", BREAKS_THE_BUILD, BREAKS_THE_BUILD])
    done = jaxwatch.run()
    assert done.json["cells"][0]["status"] == "uninstallable"
    assert "does not build: RuntimeError: this option was removed" in done.json["cells"][0]["reason"]
    assert releases_blamed(done.json) == [("helper", "1.1", "1.2")]
    assert done.json["culprits"][0]["pin"] == "helper<1.2"
    assert [finding["kind"] for finding in done.json["findings"]] == ["missing_cap"]


def test_lifting_a_builds_cap_finds_the_culprit_and_putting_it_back_is_no_fix(jaxwatch, index):
    index.add_series("helper", ["", "", BREAKS_THE_BUILD])
    files, _ = of_computed_metadata(jaxwatch)
    jaxwatch.matrix("")

    def run_with(requirement):
        project = files["pyproject.toml"].replace('"helper"', f'"{requirement}"')
        changed = files | {"pyproject.toml": project, "test_it.py": "def test_it(): pass"}
        jaxwatch.write({f"app/{name}": text for name, text in changed.items()})
        return jaxwatch.run().json

    assert run_with("helper<1.1")["cells"][0]["status"] == "passed"
    assert releases_blamed(run_with("helper")) == [("helper", "1.1", "1.2")]
    capped = run_with("helper<1.2")
    assert capped["fixed"] == []
    assert len(capped["capped"]) == 1
    assert capped["findings"] == []


@pytest.mark.parametrize("ends", [("--good", "helper==1.0"), ("--good", "2020-01-15"), ()])
def test_a_build_requirement_can_be_searched_by_hand(jaxwatch, index, ends):
    index.add_series("helper", ["", "", BREAKS_THE_BUILD, BREAKS_THE_BUILD])
    files = of_computed_metadata(jaxwatch)[0] | {"test_it.py": "def test_it(): pass"}
    jaxwatch.write({f"app/{name}": text for name, text in files.items()})
    assert releases_blamed(jaxwatch.bisect(*ends).json) == [("helper", "1.1", "1.2")]


def test_a_pin_of_what_the_tests_need_does_not_reach_an_isolated_build(jaxwatch, index):
    index.add_series("helper", [BREAKS_THE_BUILD, ""])
    files = built_with_helper("app", {"app.py": "", "test_it.py": "def test_it(): pass"})
    jaxwatch.write({f"app/{name}": text for name, text in files.items()})
    jaxwatch.matrix("requirements: helper\nmatrix: {packages: {helper: '1.0'}}")
    assert outcome(jaxwatch) == "passed"


def test_a_retry_on_a_newer_release_is_not_called_flaky(jaxwatch, index):
    index.add_series("lib", [BAD, GOOD])
    marker = jaxwatch.folder / "released"
    script = f"if [ -e '{marker}' ]; then pip install lib==1.1; else touch '{marker}'; pip install lib==1.0; fi; pytest"
    jaxwatch.write({"app/test_it.py": USES_LIB})
    jaxwatch.matrix(f"suites: {{qa: {{run: {json.dumps(script)}}}}}")
    (cell,) = jaxwatch.run("--no-bisect").json["cells"]
    assert cell["status"] == "passed"
    assert any("first attempt failed on other packages (lib 1.0 → 1.1)" in note for note in cell["notes"])


def test_an_edit_to_a_folder_is_the_culprit_and_not_a_release_beside_it(jaxwatch, index):
    index.add_series("other", [""])
    jaxwatch.write({"app/test_it.py": USES_LIB})
    jaxwatch.matrix(f"requirements: [other, '{folder(jaxwatch, GOOD)['requirements']}']")
    assert outcome(jaxwatch) == "passed"
    folder(jaxwatch, BAD)
    index.add_series("other", ["", ""])
    assert [culprit["package"] for culprit in jaxwatch.run().json["culprits"]] == ["lib"]


def test_a_past_date_does_not_fix_a_lock_whose_releases_have_no_upload_time(jaxwatch, index):
    index.add_series("top", ["", ""], requires=["lib"])
    index.add("lib", "1.0", GOOD, uploaded=None)
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    jaxwatch.matrix("matrix: {packages: {top: [1.0]}}")
    assert jaxwatch.run("--no-bisect").code == 0
    index.add("lib", "2.0", BAD, uploaded=None)
    assert jaxwatch.run("--no-bisect").code == 1
