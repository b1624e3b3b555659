"""Each kind of search is read back as its own type, whichever schema stored it."""

import json
from datetime import UTC, datetime

import pytest
from pydantic import TypeAdapter

from jaxwatch_core.advice.probe_results import AdviceProbeResults, AdviceSpec, BoundsReport, FindBounds
from jaxwatch_core.model.recipe import Indexes, Recipe, ResolveRequest, Revision, Source
from jaxwatch_core.search.report import SearchReport, SearchVerdict
from jaxwatch_core.search.spec import End, FindCulprit, FindSlowdown
from jaxwatch_core.search_kinds.stored import StoredReport, StoredSpec

NOW = datetime(2027, 1, 1, tzinfo=UTC)
END = End(revision=Revision(content="c"), wanted=ResolveRequest(now=NOW))
RECIPE = Recipe(
    project="p", suite="s", source=Source(kind="folder", location="/p"), indexes=Indexes(url=""), python="3.11"
)
SPECS = [
    FindCulprit(recipe=RECIPE, now=NOW, bad=END, later=END, tests=["t.py::a"]),
    FindSlowdown(recipe=RECIPE, now=NOW, bad=END, good=END, metrics=[("t.py::a", "seconds")]),
    FindBounds(recipe=RECIPE, now=NOW, bad=END, inquiry=AdviceSpec(title="row")),
]
REPORTS = [
    SearchReport(stage="running the ends"),
    BoundsReport(verdict=SearchVerdict.SURVEYED, learned=AdviceProbeResults()),
]
# Before schema 0006, every spec was stored with all of these fields.
EMPTY_FIELDS = {"later": None, "other_bad": [], "tests": None, "metrics": [], "inquiry": None}


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.kind)
def test_a_spec_is_read_with_or_without_its_tag(spec):
    stored = TypeAdapter(StoredSpec)
    untagged = EMPTY_FIELDS | spec.model_dump(mode="json", exclude={"kind"})
    assert stored.validate_json(stored.dump_json(spec)) == spec
    assert stored.validate_json(json.dumps(untagged)) == spec


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: type(report).__name__)
def test_a_report_is_read_with_or_without_a_null_for_what_advice_learned(report):
    stored = TypeAdapter(StoredReport)
    in_one_shape = {"learned": None} | report.model_dump(mode="json", exclude={"bisecting"})
    assert stored.validate_json(stored.dump_json(report)) == report
    assert stored.validate_json(json.dumps(in_one_shape)) == report
