"""The pages that a culprit links to."""

import pytest

from jaxwatch_core.model.culprit import Culprit, Proof
from jaxwatch_core.model.project_urls import changelog_among
from jaxwatch_core.model.upstreams import Upstream
from jaxwatch_core.replay.suspend import ResultsNeeded
from jaxwatch_core.search.explain.links import with_links
from jaxwatch_core.search.spec import FindCulprit
from jaxwatch_core.search.state import SearchState
from support.simulator import NOW, RECIPE

JAX = "https://github.com/jax-ml/jax"


def links(package, last_good, first_bad, **upstreams):
    proof = Proof(good_job=1, bad_job=2)
    change = {"package": package, "last_good": last_good, "first_bad": first_bad}
    culprit = Culprit(project="p", suite="s", tests=(), error="", symptom="", proof=proof, **change)
    spec = FindCulprit.model_construct(recipe=RECIPE.but(upstreams=upstreams), now=NOW, bad=None)
    state = SearchState(spec, [])
    state.indexes = RECIPE.indexes
    linked = with_links(state, culprit)
    return linked.changelog, linked.comparison


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (("jax", "0.5.3", "0.6.0"), (f"{JAX}/releases/tag/jax-v0.6.0", f"{JAX}/compare/jax-v0.5.3...jax-v0.6.0")),
        (
            ("jaxlib", "0.4.2", "0.4.1+cuda11"),
            (f"{JAX}/releases/tag/jax-v0.4.1", f"{JAX}/compare/jax-v0.4.1...jax-v0.4.2"),
        ),
        (("jax", "0.5.3", "0.6.0.dev20250401"), (f"{JAX}/commits", None)),
        (("python", "3.10", "3.11"), ("https://docs.python.org/3/whatsnew/3.11.html", None)),
        (("jax", "0.5.3", "git:1a2b3c4d5e"), (None, None)),
        (("jax", "0.5.3", None), (None, None)),
    ],
)
def test_a_known_upstream_needs_no_lookup(change, expected):
    assert links(*change) == expected


def test_a_declared_upstream_is_linked_by_its_tags_only_if_the_matrix_names_them():
    upstream = Upstream(repo="git@github.com:acme/lib.git")
    assert (
        links("lib", "1", "2", lib=upstream.but(tag="r{version}"))[1] == "https://github.com/acme/lib/compare/r1...r2"
    )
    with pytest.raises(ResultsNeeded):
        links("lib", "1", "2", lib=upstream)


@pytest.mark.parametrize(
    ("urls", "expected"),
    [
        ({"Source": "https://github.com/a/b", "Release Notes": "https://b.invalid/news"}, "https://b.invalid/news"),
        (
            {"Funding": "https://github.com/sponsors/a", "Bugs": "https://github.com/a/b/issues"},
            "https://github.com/a/b/releases",
        ),
        ({"Changelog": "javascript:alert(1)", "Changes": 'https://b.invalid/"><b>', "Docs": "https://b.invalid"}, None),
    ],
)
def test_a_changelog_from_metadata_is_a_plain_web_address(urls, expected):
    assert changelog_among(urls) == expected
