"""Tables and cards fit the terminal, and cut nothing that people copy."""

import pytest
from rich.console import Console

from jaxwatch_cli.output import console
from jaxwatch_core.model.text import strip_control_codes

VERSION = "jax 0.6.1.dev20250501"
COMMAND = "jaxwatch repro 31 --test 'tests/test_model.py::test_restore[a b]' --file ci/matrix.yaml"
PROJECT = "a-project-with-a-rather-long-name"
PROSE = "the two arrays are not equal to within the tolerance that the test has asked for, " * 3
SCREENS = [(width, is_terminal) for width in (60, 80, 200) for is_terminal in (True, False)]


@pytest.fixture
def screen(monkeypatch, capsys):
    """Gives a function that calls `show` on a terminal or a pipe of some width, and returns the lines."""

    def lines_of(show, width, is_terminal):
        monkeypatch.setenv("COLUMNS", str(width or ""))
        monkeypatch.setattr(console, "console", lambda: Console(force_terminal=is_terminal, markup=False))
        show()
        return strip_control_codes(capsys.readouterr().out).splitlines()

    return lines_of


def show_table():
    row = ["1204", "2026-01-01 10:00", PROJECT, f"tests · {VERSION} (nightly) · py3.12 · cpu", "✗ failed 1/12"]
    console.show_table(("run", "started (UTC)", "project", "cell", "result"), [row])


def show_card():
    rows = [("Error", PROSE), ("Reproduce", console.copyable(COMMAND))]
    console.show_card(f"Culprit: jax 0.6.0 → {VERSION} broke {PROJECT}", rows, "red")


@pytest.mark.parametrize(("width", "is_terminal"), SCREENS)
def test_a_table_fits_with_its_versions_and_names_whole(screen, width, is_terminal):
    lines = screen(show_table, width, is_terminal)
    assert max(map(len, lines)) <= width
    assert all(any(whole in line for line in lines) for whole in (VERSION, PROJECT, "✗ failed"))


@pytest.mark.parametrize(("width", "is_terminal"), SCREENS)
def test_only_a_command_may_stick_out_of_a_card(screen, width, is_terminal):
    lines = screen(show_card, width, is_terminal)
    assert [line for line in lines if len(line) > width] == ([COMMAND] if width < len(COMMAND) else [])
    assert all(any(whole in line for line in lines) for whole in (VERSION, PROJECT, COMMAND))
    assert "".join(lines).count("tolerance") == 3


def test_a_sentence_wraps_on_a_terminal_but_not_inside_a_command(screen):
    lines = screen(lambda: console.write(PROSE, "`uv python install 3.12` or ", console.copyable(COMMAND)), 60, True)
    assert [line for line in lines if len(line) > 60] == [COMMAND]
    assert any("`uv python install 3.12`" in line for line in lines)


def test_a_pipe_gets_each_row_on_one_line(screen):
    assert len(screen(show_table, None, False)) == 2
    assert len(screen(show_card, None, False)) == 4
