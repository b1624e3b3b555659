"""From the release to the commit, in repositories made here."""

import pytest

from support.workspace import BAD, GOOD, USES_LIB, GitRepository, pyproject

ONE_TEST = USES_LIB.partition("def test_other")[0]
ENDS = ("--good", "lib==1.0", "--bad", "lib==1.1", "--depth", "commit")


def module(code, name="lib"):
    return {f"src/{name}/__init__.py": code}


@pytest.mark.slow
def test_the_commit_that_stuck_is_found_inside_a_merge(jaxwatch, index):
    index.add_series("lib", [GOOD, BAD])
    jaxwatch.write({"app/test_lib.py": ONE_TEST})
    upstream = GitRepository(jaxwatch.folder / "lib")
    upstream.commit("Start", module(GOOD))
    upstream.git("checkout", "-b", "release")  # so that the good tag is no ancestor of the bad one
    upstream.commit("Release 1.0", tag="v1.0")
    upstream.git("checkout", "main")
    reverted = upstream.commit("First try", module(BAD))
    for number in range(5):
        upstream.commit(f"Chore {number}")
    upstream.git("revert", "--no-edit", reverted)
    upstream.git("checkout", "-b", "feature")
    upstream.commit("Prepare", {"feature.txt": "1"})
    guilty = upstream.commit("Fix a typo \x1b[31m", module(BAD + "  # again"))
    upstream.git("checkout", "main")
    upstream.commit("Meanwhile")
    upstream.git("merge", "--no-ff", "--no-edit", "feature")
    upstream.git("tag", "v1.1")

    culprit = jaxwatch.bisect(*ENDS, "--upstream", f"lib={upstream.folder.as_uri()}").json["culprits"][0]
    assert culprit["commit"]["sha"] == guilty, culprit["notes"]
    assert culprit["commit"]["subject"] == "Fix a typo ", culprit["notes"]
    assert [jaxwatch("repro", culprit["commit_proof"][side]).code for side in ("good_job", "bad_job")] == [0, 1]


@pytest.mark.slow
def test_commits_are_built_and_patched_and_those_that_do_not_build_are_skipped(jaxwatch, index):
    index.add_series("lib", [GOOD, BAD])
    upstream = GitRepository(jaxwatch.folder / "lib")
    upstream.commit(
        "Start", {"pyproject.toml": pyproject("lib"), "value.in": GOOD, "make.sh": "exit 1\n"}, tag="lib/1.0"
    )
    upstream.commit("Break the build", {"broken": ""})
    upstream.commit("Mend the build", {"broken": None})
    guilty = upstream.commit("Change the value", {"value.in": BAD})
    upstream.commit("Release", tag="lib/1.1")
    wheel = "python -m zipfile -c $JAXWATCH_WHEEL_DIR/lib-1-py3-none-any.whl lib.py lib-1.dist-info"
    jaxwatch.write(
        {
            "app/test_lib.py": ONE_TEST,
            "make.patch": "--- a/make.sh\n+++ b/make.sh\n@@ -1 +1 @@\n-exit 1\n+test ! -e broken && cp value.in lib.py\n",
        }
    )
    jaxwatch.matrix(
        "",
        top=f"""
        upstreams:
          lib:
            repo: lib
            tag: "lib/{{version}}"
            patches: make.patch
            build: |
              sh make.sh
              mkdir lib-1.dist-info
              printf 'Metadata-Version: 2.1\\nName: lib\\nVersion: 1\\n' > lib-1.dist-info/METADATA
              printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n' > lib-1.dist-info/WHEEL
              printf 'lib.py,,\\n' > lib-1.dist-info/RECORD
              {wheel}
        """,
    )
    culprit = jaxwatch("bisect", "--json", "--project", "app", *ENDS).json["culprits"][0]
    assert culprit["commit"], culprit["notes"]
    assert culprit["commit"]["sha"] == guilty, culprit["notes"]


@pytest.mark.slow
def test_a_change_in_jaxlib_names_no_jax_commit(jaxwatch, index):
    upstream = GitRepository(jaxwatch.folder / "jax")
    for version, code in [("1.0", GOOD), ("1.1", BAD)]:
        index.add("jax", version, "from jaxlib import value", requires=[f"jaxlib=={version}"])
        index.add("jaxlib", version, code)
        upstream.commit(
            f"Release {version}", module(f"from jaxlib import value  # {version}", "jax"), tag=f"jax-v{version}"
        )
    jaxwatch.write({"app/test_lib.py": ONE_TEST.replace("import lib", "import jax as lib")})
    found = jaxwatch.bisect(
        "--good", "jax==1.0", "--bad", "jax==1.1", "--depth", "commit", "--upstream", "jax=jax"
    ).json
    culprit = found["culprits"][0]
    assert culprit["package"] == "jax"
    assert culprit["commit"] is None
    assert "jaxlib/XLA" in culprit["notes"][0]


@pytest.mark.slow
def test_an_unreachable_repository_leaves_the_release_and_the_reason(jaxwatch, index):
    index.add_series("lib", [GOOD, BAD])
    jaxwatch.write({"app/test_lib.py": ONE_TEST})
    done = jaxwatch.bisect(*ENDS, "--upstream", f"lib={index.url}/no-such-repository.git")
    culprit = done.json["culprits"][0]
    assert done.code == 0
    assert culprit["first_bad"] == "1.1"
    assert culprit["commit"] is None
    assert "no-such-repository.git" in culprit["notes"][0]
    assert done.json["worth_repeating"], "a later run must try for the commit again"
