"""Seeded fuzzing of the parsers: each gives a value that reads back the same, or its own kind of refusal."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import PurePath
from urllib.parse import quote

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jaxwatch_core.github.commands import CommandMistake, command_words, parse_command
from jaxwatch_core.github.events import parse_event
from jaxwatch_core.matrix import values
from jaxwatch_core.matrix.command_settings import CommandSettings
from jaxwatch_core.matrix.config import parse_config
from jaxwatch_core.matrix.plan import Planner, Selection
from jaxwatch_core.matrix.server_config import FileContext
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.choices import git_ref, normal_choice, normal_date, package_name
from jaxwatch_core.model.test_ids import is_known
from jaxwatch_core.redaction.credentials import Credentials, redact, without_credentials

MATRIX = b"""x-a: &a {timeout: 1h 30m, extras: {gpu: [b]}}
index: https://me:pw@index.test/simple
projects:
  app:
    <<: *a
    source: "."
    schedule: 0 3 * * *
    known_failures: [{test: "a::*", until: 2027-03-01}]
    requirements: [numpy<2, -r r.txt]
    matrix:
      python: [3.10, 3.12]
      accelerator: gpu:h100*8
      packages: {jax: [floor, v0.6.0, git:main]}
      env: {X: [true, null]}
      exclude: [{python: 3.12, jax: "<0.7"}]
    suites:
      unit: {pytest: tests -k "not slow"}
      qa:
        run: |
          make
        junit: logs/*.xml
"""


def made_of(*pieces, most=6):
    return st.lists(st.sampled_from(pieces) | st.characters(exclude_categories=["Cs"]), max_size=most).map("".join)


SYNTAX = made_of(*"[]{},:-?&*!|>'\"#%@`\\\t\n\r ", "<<: ", "*a", "---\n", "!!", "\\U", "\ufeff", "~", most=3)


@settings(max_examples=300)
@given(st.integers(0, len(MATRIX)), st.integers(0, 8), SYNTAX.map(str.encode) | st.binary(max_size=3))
@example(0, 0, b"%YAML 1.3\n---\n")
@example(0, 0, b'x-b: "\\UFFFFFFFF"\n')
def test_a_damaged_matrix_plans_or_is_explained_with_a_line(at, lost, added):
    try:
        here = FileContext(PurePath("/here"), PurePath("/me"), "http://index.invalid")
        config = parse_config("matrix.yaml", MATRIX[:at] + added + MATRIX[at + lost :], here)
        planner = Planner(config.server, lambda name: [], "3.11", datetime(2027, 1, 1, tzinfo=UTC))
        cells = [cell for project in config.projects.values() for cell in planner.plan(project, Selection()).cells]
    except UsageError as error:
        assert re.match(r"matrix.yaml:\d+: ", str(error))
    else:
        assert all(type(cell).model_validate_json(cell.model_dump_json()).key == cell.key for cell in cells)


NUMBERS = ("0", "3", "11", "2025", "9" * 5000, ".", "-", "/", " ")


@pytest.mark.parametrize(
    ("parse", "words"),
    [
        (normal_choice, ("last ", "git:", "==", ">=", "!=", "~=", ",", "v", ".*", "rc", "LATEST", "0.6")),
        (normal_date, ("today", "2025-06-", "W", "T")),
        (package_name, ("JAX", "orbax", "_")),
        (git_ref, ("refs/", "..", "^", "\0")),
        (values.python_version, ("py", "3.", "3.1")),
        (values.parse_accelerator, ("gpu", "TPU", "cpu", ":", "*", "h100")),
        (values.parse_duration, ("s", "m", "ms", "hours", "d", "e")),
        (values.requirement_line, ("jax", "[", "]", ">=", ";", "@", "-r ", "https:")),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
@given(data=st.data())
def test_a_value_is_refused_or_has_one_spelling(parse, words, data):
    try:
        parsed = parse(data.draw(made_of(*words, *NUMBERS, most=4)))
    except ValueError as error:
        assert str(error)
    else:
        assert parse(f"{parsed:f}" if isinstance(parsed, float) else str(parsed)) == parsed


@given(made_of("/te-ci", " ", "\n", "jax", "==", "0.6", "L0", "gpu", "retry", ",", "`", "<q>", "*", "@", most=10))
def test_a_comment_is_a_command_or_a_mistake_and_never_one_when_quoted(text):
    body = f"/te-ci {text}"
    with suppress(CommandMistake):
        command = parse_command(command_words(body, CommandSettings()) or [], CommandSettings(), {"a": {"b": ["L0"]}})
        assert all(normal_choice(choice) == choice for choices in command.pins.values() for choice in choices)
    assert command_words(re.sub(r"(^|[\r\n])", r"\1> ", body), CommandSettings()) is None


FIELDS = st.sampled_from(
    ["action", "issue", "comment", "pull_request", "check_run", "repository", "full_name", "ref", "after"]
)
PAYLOADS = st.recursive(
    st.sampled_from([None, 1, "created", "opened", "rerequested", "a/b", "a" * 40, []]),
    lambda inner: st.dictionaries(FIELDS, inner, max_size=5),
)


@given(PAYLOADS)
@example({"action": "created", "issue": 1, "comment": 1})
def test_a_payload_is_an_event_that_can_be_stored_or_a_value_error(payload):
    with suppress(ValueError):
        event = parse_event(payload)
        assert event is None or parse_event(event.model_dump(mode="json", exclude_none=True)) == event


@given(st.text(min_size=1, max_size=8, alphabet="a1'\"@:%!$&()*+,;=\\é"), st.booleans())
def test_a_password_in_a_url_is_set_apart_hidden_and_put_back(tail, is_quoted):
    password = f"secret{quote(tail, safe='') if is_quoted else tail}"
    url = f"https://me:{password}@index.test/simple"
    credentials = Credentials.found_in([url])
    assert without_credentials(url) == "https://index.test/simple"
    assert credentials.restore(without_credentials(url)) == url
    assert "secret" not in redact(f"cannot read {url}: no", credentials.secrets)


@given(st.text("ab*?[:/", max_size=6), st.text("ab[:/", max_size=7))
def test_a_pattern_matches_as_the_plain_translation_does(glob, test):
    plain = re.escape(glob).replace(r"\*", ".*").replace(r"\?", ".") + r"((::|/|\[).*)?"
    assert is_known(test, [glob]) == bool(re.fullmatch(plain, test))


def test_a_pattern_of_many_stars_does_not_backtrack():
    assert not is_known("a" * 200, ["*a" * 40 + "b"])
