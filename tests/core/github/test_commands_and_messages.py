"""Commands as people type them, and reports as GitHub renders them."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import PurePath

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from jaxwatch_core.github.checks import cell_check, overall_check
from jaxwatch_core.github.commands import CommandMistake, command_words, parse_command
from jaxwatch_core.github.messages.commit_report import commit_report
from jaxwatch_core.github.triage import CheckedCell
from jaxwatch_core.matrix.config import parse_config
from jaxwatch_core.matrix.plan import Planner, Selection
from jaxwatch_core.matrix.planned_cell import PlannedCell
from jaxwatch_core.matrix.server_config import FileContext
from jaxwatch_core.model.held_back import HeldBack, HoldCause
from jaxwatch_core.model.observations import Frame
from jaxwatch_core.model.releases import Release
from jaxwatch_core.model.results import Failure, Outcome, Report, Status
from jaxwatch_core.protocol.results import SuiteResult
from jaxwatch_core.scheduling.triggers import ReleaseWatch

SUITES = ", ".join(
    f"{name}{level}: {{tags: [{name}, L{level}]}}" for name in ("jax", "paddle", "torch") for level in range(3)
)
CONFIG = parse_config(
    "",
    f"github: {{defaults: L0}}\nprojects: {{te: {{source: ., suites: {{{SUITES}}}}}}}".encode(),
    FileContext(PurePath("/"), PurePath("/"), ""),
)
NOW = datetime(2027, 1, 1, tzinfo=UTC)
CELLS = Planner(CONFIG.server, lambda name: [], "3.11", NOW).plan(CONFIG.projects["te"], Selection()).cells
PASS = SuiteResult(status=Status.PASSED)


def parse(body):
    words = command_words(body, CONFIG.server.command)
    return None if words is None else parse_command(words, CONFIG.server.command, {"te": CONFIG.projects["te"].tags})


@pytest.mark.parametrize(
    ("body", "suites"),
    [
        ("/te-ci", "jax0 paddle0 torch0"),
        ("/te-ci jax", "jax0"),
        ("/te-ci jax L1", "jax1"),
        ("/TE-CI  L0\u00a0jax\r\n", "jax0"),
        ("Thanks!\n/te-ci jax paddle l1, l2\nMore words", "jax1 jax2 paddle1 paddle2"),
        ("> quoted\n\n/te-ci torch2 JAX1", "jax1 torch2"),
    ],
)
def test_alternatives_within_a_group_and_an_intersection_between(body, suites):
    assert " ".join(cell.recipe.suite for cell in CELLS if parse(body).takes(cell, CONFIG.server.command)) == suites


@pytest.mark.parametrize(
    "body",
    [
        "> /te-ci",
        "> a\n/te-ci",
        "~~~\n/te-ci\n~~~",
        "    /te-ci",
        "`a\n/te-ci`",
        "<!--\n/te-ci\n-->",
        "please /te-ci",
        "/te-cix",
        "- /te-ci",
        "<blockquote>\n\n/te-ci\n\n</blockquote>",
        "Type <code>\n/te-ci\n</code>",
    ],
)
def test_what_is_no_command(body):
    assert parse(body) is None


def test_pins_and_accelerators():
    command = parse("/te-ci JAX == v0.6.2 flax==latest gpu:h100*8 tpu*4")
    assert command.pins == {"jax": ["0.6.2"], "flax": ["latest"]}
    assert command.accelerators == ["gpu:h100*8", "tpu*4"]


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("padle", "paddle"),
        ("rety", "retry"),
        ("jax=0.6.2", "jax==0.6.2"),
        ("jax==lastest", "jax==latest"),
        ("jax==nightly", None),
        ("jax@http://a", None),
    ],
)
def test_a_mistake_gets_a_suggestion(words, meant):
    with pytest.raises(CommandMistake) as raised:
        parse(f"/te-ci {words}")
    assert raised.value.meant == meant


def checked(result, key="a", counts=True):
    return CheckedCell(key, 1, 1, PlannedCell.of(CELLS[0]), result, counts, base=PASS)


def failing(texts):
    failures = tuple(
        Failure(test=text, kind="E", message=text, frames=(Frame(path="a.py", line=1, function=text),))
        for text in texts
    )
    return SuiteResult(
        status=Status.FAILED, report=Report(outcomes=dict.fromkeys(texts, Outcome.FAILED), failures=failures)
    )


@pytest.mark.parametrize(
    ("cells", "conclusion"),
    [
        ([checked(PASS), checked(PASS, "b")], "success"),
        ([checked(PASS)], "action_required"),
        ([checked(PASS), checked(PASS, "pinned", counts=False)], "action_required"),
        ([checked(PASS), checked(None, "b")], None),
        ([checked(PASS), checked(SuiteResult(status=Status.UNAVAILABLE), "b")], "failure"),
        ([checked(PASS), checked(PASS, "b"), checked(failing(["t"]), "more")], "failure"),
    ],
)
def test_the_overall_check_is_green_only_if_all_that_is_required_passed(cells, conclusion):
    assert overall_check(cells, ["a", "b"], "/te-ci")[0] == conclusion


def test_a_latest_that_is_held_back_shows_in_the_checks_title_and_once_in_the_comment():
    held = HeldBack(
        package="jax", version="0.5", newest="0.6", cause=HoldCause.PYTHON, by="3.11.7", reason="needs Python >=3.12"
    )
    plain = [checked(PASS), checked(PASS, "b")]
    held_back = [replace(checked, cell=checked.cell.but(held_back=(held,))) for checked in plain]
    assert overall_check(plain, ["a", "b"], "/te-ci") == ("success", "2 passed")
    assert overall_check(held_back, ["a", "b"], "/te-ci") == ("success", "2 passed; the latest jax is held back")

    def comment(cells):
        return commit_report(cells, "0" * 40, "", [], lambda run: None, True)

    assert comment(held_back).count("**Warning:** `jax is held back at 0.5: 0.6 needs Python >=3.12`") == 1
    assert "held back" not in comment(plain)


@given(
    st.lists(
        st.sampled_from(["`", "``", "\n", "\r", "@someone", "<b>", "[a](b)", "# ", "|", "\\", " ", "**", "é", "<!--"])
    ).map("".join)
)
def test_a_tests_text_stays_inside_code(text):
    def outside_code(words):
        tokens = MarkdownIt().parse(
            commit_report([checked(failing([words]))], "0" * 40, "", [], lambda run: None, True)
        )
        return [
            (child.type, "" if child.type == "code_inline" else child.content)
            for token in tokens
            for child in token.children or [token]
        ]

    assert outside_code(text) == outside_code("plain")


def test_an_oversized_report_is_cut_to_githubs_limits():
    cells = [
        checked(failing([f"{'🐍' * 400}{chr(0x4E00 + number)}" for number in range(500)]), str(key))
        for key in range(20)
    ]
    check = cell_check(cells[0], "0" * 40, "jaxwatch", "", None)
    assert len(commit_report(cells, "0" * 40, "", [], lambda run: None, True).encode()) < 65_000
    assert len(check.summary.encode()) < 65_000
    assert len(check.annotations) == 50


def test_a_burst_of_releases_makes_one_run_even_if_it_never_ends():
    def runs(counts):
        watch, started = ReleaseWatch(), []
        for number in counts:
            watch, is_ripe = watch.after_a_poll({"jax": [Release(version=str(minor)) for minor in range(number)]}, NOW)
            started.append(int(is_ripe))
            watch = watch.but(news=(), polls_waited=0) if is_ripe else watch
        return started

    assert runs([1, 1, 2, 3, 3, 3]) == [0, 0, 0, 0, 1, 0]
    assert runs([1, 2, 3, 4, 5, 6]) == [0, 0, 0, 0, 1, 0]
