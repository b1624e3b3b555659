"""The terminal, Markdown and HTML say the same things about a culprit, and show a user's text as text."""

import html
import re
from datetime import UTC, datetime

import pytest
from markdown_it import MarkdownIt

from jaxwatch_cli.output.cards import show_culprit
from jaxwatch_cli.output.console import Hints
from jaxwatch_core.github.messages.culprits import culprit_lines
from jaxwatch_core.model.culprit import Culprit, CulpritCommit, Effect, Proof, Slowdown, Workaround
from jaxwatch_core.model.lock import Change
from jaxwatch_service.http.web.rendering import templates

ORDINARY = Culprit(
    project="app",
    suite="tests",
    package="jax",
    last_good="0.5.3",
    first_bad="0.6.0",
    tests=("test_a.py::test_map",),
    error="AttributeError: tree_map",
    symptom="",
    changes=(Change(package="jax", before="0.5.3", after="0.6.0"),),
    proof=Proof(good_job=1, bad_job=2),
)
COMMIT = CulpritCommit(sha="a" * 40, subject="Drop tree_map", date=datetime(2025, 3, 1, tzinfo=UTC))
TIMING = Slowdown(test="test_a.py::test_map", name="seconds", ratio=1.5, noise=0.01, before=2, after=3, job=9)
ERROR, TESTS = "Error AttributeError: tree_map", "Tests test_a.py::test_map"
LOCKS, REPRODUCE = "Locks differ jax 0.5.3 → 0.6.0", "Reproduce jaxwatch repro 2 fails jaxwatch repro 1 passes"

# Each culprit, with all that its card must say, in order.
CARDS = {
    "an ordinary culprit": (
        ORDINARY.but(
            called_from="optax/tree.py:4",
            called_by="optax",
            raised_at="jax/core.py:7",
            given={"flax": "0.10.0"},
            range=("0.5.4", "0.5.5"),
            fixed_in="0.6.2",
            pin="jax!=0.6.0",
            workaround=Workaround(variables={"JAX_LEGACY": "1"}, job=5, still_failing=("a", "b")),
            notes=("It fails twice.",),
        ),
        [
            "Broke app/tests",
            ERROR,
            "Line optax/tree.py:4, in optax, a third package",
            "Raised at jax/core.py:7",
            TESTS,
            "Only with flax 0.10.0",
            "Untestable 0.5.4, 0.5.5: the cause may be in any of these",
            LOCKS,
            "Fixed in jax 0.6.2",
            "Pin jax!=0.6.0",
            "Workaround JAX_LEGACY=1 passes in job 5, but leaves 2 tests failing",
            "Note It fails twice.",
            REPRODUCE,
        ],
    ),
    "a script": (ORDINARY.but(script="repro.py", tests=("repro.py",)), ["Broke repro.py", ERROR, LOCKS, REPRODUCE]),
    "an added package": (
        ORDINARY.but(last_good=None, changes=(Change(package="jax", before=None, after="0.6.0"),)),
        ["Broke app/tests", ERROR, TESTS, "Locks differ jax 0.6.0 added", REPRODUCE],
    ),
    "a removed package": (
        ORDINARY.but(first_bad=None, changes=(Change(package="jax", before="0.5.3", after=None),)),
        ["Broke app/tests", ERROR, TESTS, "Locks differ jax 0.5.3 removed", REPRODUCE],
    ),
    "a project's commit": (
        ORDINARY.but(
            kind="project",
            package="app",
            commit=COMMIT,
            commit_proof=Proof(good_job=3, bad_job=4),
            called_from="app.py:3",
            called_by="app",
            raised_at="app.py:3",
            changes=(),
        ),
        [
            "Broke app/tests, by a change in the project itself",
            "Commit aaaaaaaaaa Drop tree_map (2025-03-01) fails in job 4, and its parent passes in job 3",
            ERROR,
            "Line app.py:3, in the project's code",
            TESTS,
            "Locks differ no package changed",
            REPRODUCE,
        ],
    ),
    "a slowdown": (
        ORDINARY.but(slowdowns=(TIMING,), error=f"Slowdown: {TIMING}"),
        [
            "Slowed app/tests",
            "Error Slowdown: seconds is 1.50× worse (2 → 3)",
            TESTS,
            "Timed test_a.py::test_map: seconds is 1.50× worse (2 → 3), in job 9",
            LOCKS,
            "Reproduce jaxwatch repro 9 times before and after, in turn",
        ],
    ),
}


def as_html(culprit):
    page = templates().get_template("_card.html").module.culprit(culprit, "http://server")
    return re.search(r"<dl>(.*)</dl>", page, re.DOTALL)[1]


def as_rendered_markdown(culprit):
    return MarkdownIt().render("\n".join(culprit_lines(culprit)))


def visible_text(markup):
    spaced = re.sub(r"</(dt|dd|div|li)>", " ", markup)
    return html.unescape(re.sub(r"<[^>]*>", "", spaced))


@pytest.fixture(params=["terminal", "markdown", "html"])
def read_card(request, capsys):
    """Returns the words of a card's rows in one output, without the punctuation and controls of that output."""

    def terminal(culprit):
        show_culprit(culprit, Hints(file=None, server=None))
        title, _, rows = capsys.readouterr().out.strip().partition("\n")
        assert title == f"Culprit: {culprit.change}"
        return rows.replace("  # ", " ")

    def markdown(culprit):
        return visible_text(re.sub(r"(?m)^(<li>[\w ]+):", r"\1", as_rendered_markdown(culprit))).replace("; ", " ")

    def page(culprit):
        controls = r'<button.*?</button>|<a class="to-log".*?</a>|JAXWATCH_SERVER=http://server'
        return visible_text(re.sub(controls, "", as_html(culprit)))

    read = {"terminal": terminal, "markdown": markdown, "html": page}[request.param]
    return lambda culprit: " ".join(read(culprit).split())


@pytest.mark.parametrize(("culprit", "facts"), CARDS.values(), ids=CARDS)
def test_every_output_gives_the_same_facts_in_the_same_order(read_card, culprit, facts):
    assert read_card(culprit) == " ".join(facts)


def with_everywhere(text):
    return ORDINARY.but(
        **dict.fromkeys(("suite", "error", "called_from", "called_by", "fixed_in", "pin", "proof_test"), text),
        **dict.fromkeys(("tests", "range", "notes"), (text,)),
        raised_at=f"{text}:1",
        given={text: text},
        commit=COMMIT.but(subject=text),
        changes=(Change(package=text, before=text, after=None),),
        workaround=Workaround(variables={text: text}, job=5),
        slowdowns=(TIMING.but(test=text, name=text),),
    )


@pytest.mark.parametrize("markup_of", [as_html, as_rendered_markdown])
def test_a_users_text_adds_no_markup(markup_of):
    def tags(text):
        return re.findall(r"<(\w+)", markup_of(with_everywhere(text)))

    assert tags("<marquee>**a** `b` [c](d)\n# e") == tags("plain")


def test_a_users_text_sends_no_escape_code_to_the_terminal(capsys):
    show_culprit(with_everywhere("\x1b[2Jtext"), Hints(file=None, server=None))
    assert "\x1b" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("error", "slowdowns", "effect"),
    [
        (f"Slowdown: {TIMING}", (TIMING,), Effect.SLOWED),
        ("Slowdown: the project's own exception", (), Effect.BROKE),
        ("SlowdownError: it also slowed another test", (TIMING,), Effect.BROKE),
    ],
)
def test_only_a_timed_slowdown_counts_as_slowed(error, slowdowns, effect):
    assert ORDINARY.but(error=error, slowdowns=slowdowns).effect is effect
