"""A test that broke, was fixed and broke again, as several cells, several runs and the wheels each show it."""

from datetime import UTC, datetime

import pytest

from support.workspace import BAD, GOOD, USES_LIB, releases_blamed

pytestmark = pytest.mark.slow
RELAPSE = [GOOD, GOOD, BAD, BAD, BAD, GOOD, GOOD, BAD]
FIRST, LAST = ("lib", "1.1", "1.2"), ("lib", "1.6", "1.7")


def test_cells_on_either_side_of_a_fix_share_a_search_but_no_culprit(jaxwatch, index):
    index.add_series("lib", RELAPSE)
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, 1.3, 1.7]}}")
    found = jaxwatch.run().json
    assert releases_blamed(found) == [FIRST, LAST]
    assert len(found["searches"]) == 1
    assert "searching" not in jaxwatch("run").err
    regressions = jaxwatch("history", "--json").json["regressions"]
    assert sorted(map(releases_blamed, regressions)) == [[FIRST], [LAST]]


def test_a_fix_that_no_run_saw_ends_the_old_culprit(jaxwatch, index):
    index.add_series("lib", RELAPSE[:3])
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    jaxwatch.matrix("matrix: {packages: {lib: [1.0, latest]}}")
    assert releases_blamed(jaxwatch.run().json) == [FIRST]
    for minor in range(3, 8):
        index.add("lib", f"1.{minor}", RELAPSE[minor], uploaded=datetime.now(UTC).isoformat())
    assert releases_blamed(jaxwatch.run().json) == [LAST]


def test_a_name_that_was_removed_twice(jaxwatch, index):
    index.add_series("lib", [code if code == GOOD else "" for code in RELAPSE])
    jaxwatch.write({"app/test_lib.py": USES_LIB})
    assert releases_blamed(jaxwatch.bisect("--good", "lib==1.0", "--bad", "lib==1.7").json) == [LAST]
