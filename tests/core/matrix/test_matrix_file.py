import json
import textwrap
from datetime import UTC, datetime
from pathlib import Path, PurePath

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from jaxwatch_core.matrix.config import parse_config
from jaxwatch_core.matrix.plan import PlanInputs, Planner, Selection, plan_cells
from jaxwatch_core.matrix.schema import json_schema
from jaxwatch_core.matrix.server_config import FileContext
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.releases import Release

ROOT = Path(__file__).parents[3]
HERE = FileContext(PurePath("/here"), PurePath("/me"), "http://index.invalid/simple")
ANY = ("py3-none",)
RELEASES = {
    "jax": [
        Release(version="0.4.0", wheel_tags=ANY),
        Release(version="0.5.0", wheel_tags=ANY),
        Release(version="0.5.1", wheel_tags=ANY, yanked=True),
        Release(version="0.6.0", wheel_tags=ANY),
        Release(version="0.7.0rc1", wheel_tags=ANY),
        Release(version="0.7.0", wheel_tags=ANY, requires_python=">=3.12"),
    ],
    "jaxlib": [
        Release(version="0.5.0", wheel_tags=("cp311-cp311",)),
        Release(version="0.6.0", wheel_tags=("cp311-cp311", "cp312-cp312")),
    ],
}


def plan_file(content, **selection):
    config = parse_config("matrix.yaml", content, HERE)
    planner = Planner(config.server, lambda name: RELEASES.get(name, []), "3.11", datetime(2027, 1, 1, tzinfo=UTC))
    planned = planner.plan(next(iter(config.projects.values())), Selection(**selection))
    assert_stored_inputs_give_the_same_plan(planned, Selection(**selection))
    return planned


def assert_stored_inputs_give_the_same_plan(planned, selection):
    stored = PlanInputs.model_validate_json(planned.inputs.model_dump_json())
    again = plan_cells(stored, selection, listing=lambda name: pytest.fail(f"The index was asked for {name}."))
    assert [cell.model_dump_json() for cell in again.cells] == [cell.model_dump_json() for cell in planned.cells]
    assert again.dropped == planned.dropped


def plan(keys, **selection):
    return plan_file(
        ("projects:\n  app:\n    source: .\n" + textwrap.indent(textwrap.dedent(keys).strip(), "    ")).encode(),
        **selection,
    )


def jaxes(planned):
    return [(cell.recipe.python, cell.choices.get("jax")) for cell in planned.cells]


def test_only_source_is_required():
    (cell,) = plan("").cells
    assert cell.recipe.source.location == "/here"
    assert cell.recipe.python == "3.11"
    assert str(cell.recipe.accelerator) == "cpu"
    assert cell.choices == {}


def test_scalars_are_text_and_a_release_has_one_spelling():
    planned = plan("matrix: {python: 3.10, packages: {JAX: [0.10, v0.6.0, '==0.6.0', 0.6, LATEST]}}")
    assert jaxes(planned) == [("3.10", "0.10"), ("3.10", "0.6.0"), ("3.10", "latest")]


def test_a_range_drops_what_a_python_cannot_install_and_says_why():
    planned = plan("matrix: {python: [3.11, 3.12], packages: {jax: '>=0.4'}}")
    assert jaxes(planned) == [("3.11", "0.5.0"), ("3.11", "0.6.0"), ("3.12", "0.6.0"), ("3.12", "0.7.0")]
    assert "Python 3.11: jax 0.7.0 needs Python >=3.12" in planned.dropped
    assert "Python 3.11: jax 0.4.0 has no jaxlib on the index" in planned.dropped
    assert "Python 3.12: jax 0.5.0 needs jaxlib 0.5.0, which has no wheel for Python 3.12" in planned.dropped


def test_last_n_counts_unyanked_final_releases():
    assert jaxes(plan("matrix: {python: 3.12, packages: {jax: last 2}}")) == [("3.12", "0.6.0"), ("3.12", "0.7.0")]


def test_exclude_and_include():
    keys = """
        matrix:
          accelerator: [cpu, "tpu:v5e*4"]
          packages: {jax: [floor, ">=0.5,<0.7"]}
          exclude: [{accelerator: tpu, jax: floor}, {accelerator: cpu, jax: "<0.6"}]
          include: {jax: nightly, triggers: schedule, allow_failure: true}
    """
    cells = [(cell.recipe.accelerator.kind, cell.choices["jax"], cell.allow_failure) for cell in plan(keys).cells]
    assert cells == [
        ("cpu", "floor", False),
        ("cpu", "0.6.0", False),
        ("tpu", "0.5.0", False),
        ("tpu", "0.6.0", False),
        ("cpu", "nightly", True),
    ]
    assert len(plan(keys, trigger="push").cells) == 4


def test_a_suite_replaces_the_projects_keys_and_its_axes_one_by_one():
    keys = """
        timeout: 1h 30m
        extras: {cpu: a, gpu: [b]}
        matrix: {python: [3.11, 3.12], packages: {jax: 0.5.0, flax: 1}}
        suites:
          unit: {tags: L0}
          qa: {timeout: 90, matrix: {python: 3.13, accelerator: gpu, packages: {jax: 0.6.0}}}
    """
    unit, _, qa = plan(keys).cells
    assert unit.recipe.timeout == 5400
    assert unit.recipe.extras == ("a",)
    assert qa.recipe.timeout == 90
    assert qa.recipe.extras == ("b",)
    assert qa.recipe.python == "3.13"
    assert qa.choices == {"jax": "0.6.0", "flax": "1"}
    assert jaxes(plan(keys, tags=["l0"], pins={"jax": "latest"}, python=["3.9"])) == [("3.9", "latest")]


def test_flags_are_words_added_to_the_users_own_and_never_empty():
    keys = """
        matrix:
          env: {XLA_FLAGS: --mine=1}
          xla_flags: [{}, {a: True, --b: no, count: 1}]
          libtpu_flags: [{}, {c: FALSE}]
    """
    variables = [cell.recipe.env for cell in plan(keys).cells]
    assert variables[0] == {"XLA_FLAGS": "--mine=1"}
    assert variables[3] == {"XLA_FLAGS": "--mine=1 --a=true --b=false --count=1", "LIBTPU_INIT_ARGS": "--c=false"}


@pytest.mark.parametrize(
    ("keys", "line", "words"),
    [
        ("extars: [a]", 4, "Did you mean 'extras'?"),
        ("python: 3.11", 4, "belongs under `matrix`"),
        ("matrix:\n  jax: 0.6.0", 5, "A package goes under `packages`"),
        ("matrix:\n  packages:\n    jax:\n      - 0.6.0\n      - lastest", 8, "Did you mean 'latest'?"),
        ("matrix:\n  packages:\n    jax: >=0.5", 6, "Put quotes around"),
        ("matrix:\n  packages:\n    jax: '>9'", 6, "Its releases run from 0.4.0 to 0.7.0"),
        ("matrix:\n  packages:\n    jaxx: last 2", 6, "no package 'jaxx'"),
        ("matrix:\n  packages:\n    mine: git:main", 6, "under `upstreams`"),
        ("matrix:\n  python: []", 5, "no values"),
        ("matrix:\n  accelerator: cuda", 5, "cpu, gpu or tpu"),
        ("matrix:\n  as_of: 01/02/2025", 5, "YYYY-MM-DD"),
        ("matrix:\n  packages: {jax: 1}\n  exclude:\n    - {jaks: 1}", 7, "no such axis"),
        ("matrix:\n  include:\n    - {pyton: 3.12}", 6, "Did you mean 'python'?"),
        ("matrix:\n  as_of: 01.02.2025", 5, "ambiguous"),
        ("matrix:\n  packages: {jax: 0.5.0, JAX: 0.6.0}", 5, "'jax' and 'JAX' are the same key"),
        ("ref: a\nRef: b", 2, "'ref' and 'Ref' are the same key"),
        ("Matrix:\n  Python: 2.7", 5, "not a Python version"),
        ("suites:\n  a:\n    run: ! grep TODO app.py", 6, "YAML drops the !"),
        ("matrix:\n  packages:\n    jax: !=0.5.1", 6, "Put quotes around"),
        ("suites:\n  a: {run: ' ', report: exit-code}", 5, "This is empty"),
        ("suites:\n  a: {run: x, junit: '**.xml'}", 5, "not a pattern for files"),
        ("suites:\n  a:\n    pytest: -k “not slow”", 6, "curly quote"),
        ("timeout: 500ms", 4, "not a duration"),
        ("timeout: 1h30", 4, "a unit on each number"),
        ('ref: "a\\0"', 4, "NUL"),
        ("ref: a\nref: b", 5, "already set on line 4"),
        ("matrix:\n\tpython: 3.11", 5, "tabs"),
        ("matrix:\xa0{python: 3.11}", 4, "no-break space"),
        ("timeout: soon", 4, "90s, 10m or 2h"),
        ("schedule: daily", 4, "cron"),
        ("workdir: ../up", 4, "outside the project"),
        ("suites:\n  a:\n    pytest: x\n    run: y", 5, "`pytest` or `run`"),
        ("suites:\n  a:\n    junit: x.xml", 6, "goes with `run`"),
        ("suites:\n  matrix:\n    pytst: x", 6, "Did you mean 'pytest'?"),
        ("requirements: [numpy 2]", 4, "not a requirement"),
        (f"matrix:\n  env: {json.dumps({f'V{n}': [1, 2] for n in range(40)})}", 4, "past the limit of 10,000 cells"),
    ],
)
def test_a_mistake_gets_its_line_and_a_suggestion(keys, line, words):
    with pytest.raises(UsageError) as raised:
        plan(keys)
    assert str(raised.value).startswith(f"matrix.yaml:{line}: ")
    assert words in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(encoding):
    clean = (ROOT / "matrix.yaml").read_text()
    assert plan_file(clean.replace("\n", "\r\n").encode(encoding)) == plan_file(clean.encode())


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("Matrix: {PYTHON: Python3.10, Accelerator: GPU}", "matrix: {python: '3.10', accelerator: gpu}"),
        ("extras: {CPU: tests}", "extras: {cpu: [tests]}"),
        ("suites: {a: {run: x, report: Exit-Code}}", "suites: {a: {run: x, report: exit-code}}"),
        ("matrix: {packages: {jax: [V0.6.0, '== 0.6.0', =0.6.0]}}", "matrix: {packages: {jax: 0.6.0}}"),
        ("matrix: {packages: {jax: 0.5.x}}", "matrix: {packages: {jax: 0.5.0}}"),
        ("matrix: {as_of: 2025/6/1}", "matrix: {as_of: 2025-06-01}"),
        ("matrix: {env: {X: [True, no]}, exclude: {X: true}}", "matrix: {env: {X: no}}"),
        ("timeout: 1 Day 30 min", "timeout: 88200"),
        ("suites: {cafe\u0301: {tags: हिन्दी}}", "suites: {café: {tags: [हिन्दी]}}"),
        ("ref: !!str 1.10", "ref: '1.10'"),
    ],
)
def test_a_value_as_people_type_it(typed, clean):
    assert plan(typed).cells == plan(clean).cells


def test_a_url_in_capitals_is_still_a_url_and_keeps_its_password_apart():
    config = parse_config("matrix.yaml", b"projects: {app: 'HTTPS://me:hunter2@git.test/a/b'}", HERE)
    assert config.server.projects["app"].source.location == "https://git.test/a/b"
    assert config.server.credentials.secrets == {"hunter2"}


def test_anchors_merge_and_cannot_explode():
    shared = b"x-base: &base {source: ., timeout: 5}\nprojects:\n  app: {<<: *base, timeout: 7}"
    assert plan_file(shared).cells[0].recipe.timeout == 7
    bomb = "x-0: &a0 [x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    with pytest.raises(UsageError, match="Aliases expand past"):
        plan_file(bomb.encode())


KEYS = st.sampled_from(
    [
        "source",
        "ref",
        "matrix",
        "suites",
        "packages",
        "env",
        "python",
        "exclude",
        "include",
        "jax",
        "run",
        "junit",
        "extras",
        "install",
        "xla_flags",
        "until",
        "known_failures",
    ]
)
VALUES = st.recursive(
    st.none() | st.sampled_from(["", "3.11", "latest", "last 1", ">=0.5", "true", "é\x1b"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_shape_plans_or_is_explained(keys):
    try:
        cells = plan_file(json.dumps({"projects": {"app": {"source": "."} | keys}}).encode()).cells
    except UsageError as error:
        assert str(error).startswith("matrix.yaml:1: ")
    else:
        assert len({cell.key for cell in cells}) == len(cells)


def test_the_schema_file_is_current_and_judges_as_the_loader_does():
    schema = json.loads((ROOT / "matrix.schema.json").read_text())
    assert schema == json_schema(), "run: jaxwatch schema > matrix.schema.json"
    jsonschema.validate(YAML().load(ROOT / "matrix.yaml"), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"projects": {"app": {"source": ".", "extars": []}}}, schema)
