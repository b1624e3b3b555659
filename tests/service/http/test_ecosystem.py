"""The scans of all projects together."""

from support.made_up_scans import scan_an_ecosystem
from support.service_harness import HOSTILE, SHOWN


def outcomes(ecosystem):
    return {row["project"]: row["outcome"] for row in ecosystem["projects"]}


def test_names_are_ranked_by_the_projects_that_they_break(harness):
    assert "No project has been scanned yet" in harness.page("/ecosystem")
    started = scan_an_ecosystem(harness, problem=HOSTILE)
    assert set(outcomes(started).values()) == {"running"}
    assert harness.post("/ecosystem/scans", against={"jax": "0.6.3"}) == started
    harness.work(jobs=5)
    assert "scanning Reading the source" in harness.page("/runs/1")
    harness.work()

    ecosystem = harness.api("/ecosystem")
    assert ecosystem["against"] == "jax==0.6.3"
    assert list(outcomes(ecosystem).items()) == [
        ("both", "uses_removed_names"),
        ("maps", "uses_removed_names"),
        ("unread", "incomplete"),
        ("guarded", "no_removed_name"),
        ("plain", "uses_no_name"),
    ]
    ranked = [(found["name"], [user["project"] for user in found["projects"]]) for found in ecosystem["names"]]
    assert ranked == [("jax.tree_map", ["both", "maps"]), ("jax.core.Primitive", ["both"])]
    page = harness.page("/ecosystem")
    assert "Removed names were found in 2 of 5 scanned projects. 1 project could not be fully checked." in page
    assert "jax.tree_map was removed in jax 0.6.0." in page
    assert SHOWN in page
    assert "marquee" not in page.tags
    assert "/ecosystem?against=jax%3D%3D0.6.3" in harness.page("/runs/1").links
    assert "model.py:2" in harness.page("/searches/1")

    # Another choice, or another ref, leaves these results alone. A newer scan replaces its project's.
    harness.post("/scans", project="maps", against={"jax": "0.6.3"}, ref="topic")
    stopped = harness.post("/scans", project="guarded", against={"jax": "0.6.3"})
    harness.post(f"/runs/{stopped['id']}/cancel", 200)
    harness.post("/scans", project="both", against={"jax": "git:main"})
    newest = harness.api("/ecosystem")
    assert newest["scanned_against"] == ["jax==git:main", "jax==0.6.3"]
    assert newest["headline"] == "1 project still being scanned. 4 projects not scanned."
    earlier = harness.api("/ecosystem", against="jax==0.6.3")
    assert outcomes(earlier) == outcomes(ecosystem) | {"guarded": "incomplete"}


def test_a_refused_request_starts_no_scan(harness):
    assert harness.local.post("/api/v1/ecosystem/scans", json={}).status_code == 401
    harness.post("/ecosystem/scans", 422, against={"jax": "nighly"})
    assert "`upstreams`" in harness.post("/ecosystem/scans", 400, against={"lib": "git:main"})["error"]["message"]
    assert harness.api("/runs") == []
