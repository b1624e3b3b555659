import pytest

from jaxwatch_core.model.runs import RunScope, ScopeKind


@pytest.mark.parametrize(
    ("stored", "scope", "tracks_regressions", "comparable_refs"),
    [
        ("", RunScope(), True, {""}),
        ("release/v2", RunScope(ScopeKind.NAMED_REF, "release/v2"), True, {"", "release/v2"}),
        ("pr", RunScope(ScopeKind.NAMED_REF, "pr"), True, {"", "pr"}),
        ("push:topic", RunScope.push("topic"), False, {"", "push:topic"}),
        ("pr:7", RunScope.pull_request(7), False, {"", "pr:7", "base:7"}),
        ("base:7", RunScope.merge_base(7), False, {"", "base:7"}),
        ("flax:7", RunScope.upstream_pull_request("flax", 7), False, {"", "flax:7"}),
    ],
)
def test_a_scope_is_read_from_and_written_as_its_stored_ref(stored, scope, tracks_regressions, comparable_refs):
    assert RunScope.parse(stored) == scope
    assert scope.ref == stored
    assert scope.tracks_regressions is tracks_regressions
    assert scope.comparable_refs == comparable_refs
