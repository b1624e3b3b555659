"""Keeps the manual true to the code."""

import re
import shlex
import textwrap
from datetime import UTC, datetime
from pathlib import Path

import pytest
import typer.main

from jaxwatch_cli.main import app
from jaxwatch_cli.settings import Settings
from jaxwatch_core.matrix import model
from jaxwatch_core.matrix.config import parse_config
from jaxwatch_core.matrix.plan import Planner, Selection
from jaxwatch_core.matrix.server_config import FileContext
from jaxwatch_service.context import Service
from jaxwatch_service.http.access.auth import Access
from jaxwatch_service.http.app import create_app

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text() for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]}
MANUAL = "\n".join(text for page, text in PAGES.items() if page.name != "CHANGELOG.md")


@pytest.mark.parametrize(
    "example",
    re.findall(r"```yaml\n((?:(?!```).)*projects:.*?)```", MANUAL, re.DOTALL),
    ids=lambda text: text.split()[0],
)
def test_each_example_plans(example):
    config = parse_config("example", textwrap.dedent(example).encode(), FileContext(ROOT, ROOT, "http://index.invalid"))
    planner = Planner(config.server, lambda name: [], "3.11", datetime.now(UTC))
    assert all(
        project.repository_file or planner.plan(project, Selection()).cells for project in config.projects.values()
    )


def test_every_key_command_and_variable_is_described():
    sections = (
        model.MatrixFile,
        model.Project,
        model.Suite,
        model.Matrix,
        model.InstallOptions,
        model.UpstreamOptions,
        model.LauncherOptions,
    )
    names = [f"`{key}`" for section in sections for key in section.model_fields]
    names += [f"`{command}" for command in typer.main.get_command(app).commands]
    names += [f"JAXWATCH_{name.upper()}" for name in Settings.model_fields]
    assert [name for name in names if name not in MANUAL] == []


def test_links_lead_somewhere():
    links = [
        page.parent / target for page, text in PAGES.items() for target in re.findall(r"\]\((?!http)([^)#]+)", text)
    ]
    assert [link for link in links if not link.exists()] == []


def test_the_readme_links_to_every_page():
    pages = [page.relative_to(ROOT) for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if f"]({page})" not in PAGES[ROOT / "README.md"]] == []


def test_each_anchor_is_a_heading():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = [(page, *link) for page, text in PAGES.items() for link in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", text)]
    broken = [link for page, *link in links if link[1] not in anchors(page.parent / link[0] if link[0] else page)]
    assert links and broken == []


def test_each_command_has_the_options_that_it_is_shown_with():
    blocks = "\n".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL))
    shown = re.findall(r"(?m)(?:^(?:\w+=\S+ )*|[(/])jaxwatch ([a-z][^|#)\n]*)", blocks) + re.findall(
        r"`jaxwatch ([a-z][^`]*)`", MANUAL
    )
    assert len(shown) > 30
    for line in shown:
        command, words = typer.main.get_command(app), shlex.split(line.partition(" -- ")[0])
        while hasattr(command, "commands") and words:
            command = command.commands[words.pop(0)]
        options = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= options, line


def test_each_call_of_the_api_has_a_route():
    routes = create_app(Service(None, None), Access(on_loopback=True)).openapi()["paths"]
    known = {(method.upper(), re.sub(r"\{\w+\}", "{}", path)) for path, methods in routes.items() for method in methods}
    calls = re.findall(r"`(GET|POST|DELETE) (/[^`? ]+)", MANUAL)
    assert calls and {(method, re.sub(r"\{\w+\}|NAME", "{}", path)) for method, path in calls} <= known


def test_the_architecture_page_names_functions_and_classes_that_exist():
    page = ROOT / "docs/architecture.md"
    named = re.findall(r"\[`\w+\.(?!py`)(\w+)`\]\(([^)]+\.py)\)", PAGES[page])
    assert len(named) > 10
    for name, file in named:
        assert re.search(rf"(?m)^(def|class) {name}\b", (page.parent / file).read_text()), name


@pytest.mark.parametrize("package", ["core/jaxwatch_core", "service/jaxwatch_service", "workers/jaxwatch_worker"])
def test_the_architecture_page_lists_exactly_the_parts_of_each_package(package):
    table = PAGES[ROOT / "docs/architecture.md"].partition(f"| `{package}/` | Holds |")[2].partition("\n\n")[0]
    listed = {name for row in table.splitlines() if row for name in re.findall(r"`([\w.]+)/?`", row.split("|")[1])}
    assert listed == {entry.name for entry in (ROOT / package).iterdir() if not entry.name.startswith("__")}
