"""The main paths, in Chromium."""

import re
import shutil
from contextlib import ExitStack

import pytest

from jaxwatch_core.model.results import Status
from jaxwatch_core.protocol.results import NotDone
from jaxwatch_service.http.access.auth import Access
from jaxwatch_service.http.access.sign_in_link import SignInLink
from support.made_up_scans import play_scans, scan_an_ecosystem
from support.service_harness import FRAGILE, GUILTY_COMMIT, HOSTILE, PRIVATE, PUBLIC, SHAS, SHOWN, play_hostile

pytestmark = pytest.mark.browser
GRID = "projects: {app: {source: app, matrix: {python: [3.11, 3.12], packages: {jax: [0.4.0, 0.5.0, latest]}}}}"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
EVERY_PAGE = ("/", "/projects/app", "/runs", "/runs/2", "/jobs/4", "/regressions", "/regressions/1", "/searches/1")
EVERY_PAGE += ("/ecosystem", "/workers", "/compare?base=1&head=2")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "install Chromium, so that it is on PATH"
    with sync_playwright() as playwright:
        # Playwright turns off the cache that Back uses, and users have it on.
        yield playwright.chromium.launch(
            executable_path=chromium, args=QUIET, ignore_default_args=["--disable-back-forward-cache"]
        )


@pytest.fixture(scope="module")
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture
def visit(browser):
    """Serves a harness and opens a page. Afterwards, checks that no script failed and no request left the server."""
    faults = []
    with ExitStack() as stack:

        def open_page(harness, path="/", access=PUBLIC, **options):
            url = stack.enter_context(harness.served(access))
            page = stack.enter_context(browser.new_context(base_url=url, **options)).new_page()
            page.on("pageerror", faults.append)
            page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
            page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message))
            page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
            page.goto(path)
            return page

        yield open_page
    assert faults == []


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_from_the_overview_to_the_proof_by_keyboard(new_harness, visit, expect):
    harness = new_harness(depth="commit")
    harness.break_it()
    page = visit(harness, permissions=["clipboard-read", "clipboard-write"])
    for key in ("Tab", "Enter", "Tab", "Enter"):  # skip to the content, and open the first cause
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_contain_text("jax 0.6.0 broke app")
    commits = page.get_by_role("figure").filter(has_text="jax commits")
    guilty = commits.locator(".marker.bad").first
    expect(guilty.locator(".label")).to_have_text(SHAS[GUILTY_COMMIT][:10])
    assert commits.get_by_text("first bad").get_attribute("x") == guilty.locator("circle").get_attribute("cx")
    page.get_by_role("button", name="Copy jax<0.6.0").press("Enter")
    expect(page.get_by_text("Copied.")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "jax<0.6.0"
    page.get_by_role("link", name="and its log").first.click()
    expect(page.get_by_label("Log")).to_contain_text("collected 2 items")
    page.get_by_role("link", name=FRAGILE).click()
    expect(page.get_by_text("jax 0.5.0 → 0.6.2")).to_be_visible()


def test_filters_live_in_the_url(new_harness, visit, expect):
    harness = new_harness(GRID)
    harness.break_it()
    page = visit(harness, "/projects/app")
    expect(page.locator("a.tile")).to_have_count(6)
    page.get_by_role("combobox", name="Python", exact=True).select_option("3.12")
    page.get_by_label("Problems only").check()
    page.get_by_role("button", name="Apply").first.click()
    expect(page.locator("a.tile")).to_have_count(1)
    page.get_by_role("searchbox").fill("steady")
    page.get_by_role("combobox", name="Show").select_option("all")
    page.get_by_role("button", name="Apply").last.click()
    expect(page).to_have_url(re.compile("python=3.12.*q=steady"))
    page.goto(page.url.partition("#")[0])
    expect(page.locator("#timeline a.test")).to_have_text(["tests/test_a.py::test_steady"])
    page.locator("a.tile").click()
    expect(page.get_by_text("jax 0.6.2 (latest) · py3.12")).to_be_visible()


def test_sign_in_run_watch_cancel_and_repeat(new_harness, visit, expect):
    harness = new_harness()
    page = visit(harness, "/projects/app")
    page.get_by_role("button", name="Run now").click()
    sign_in(page, "jw_wrong")
    expect(page.get_by_text("This token is unknown or revoked.")).to_be_visible()
    assert harness.api("/runs") == []
    sign_in(page, harness.token)
    expect(page).to_have_url("/runs/1")
    harness.work(jobs=1)
    lease = harness.claim()
    page.get_by_role("link", name="running starting").click()
    expect(page).to_have_url(f"/jobs/{lease.job}")
    for log in ("first line\n", "first line\n<b>second</b> line\n"):
        harness.beat(lease, log)
        expect(page.get_by_label("Log")).to_have_text(log)
    harness.complete(lease)
    expect(page.get_by_role("heading", level=1)).to_contain_text("passed")
    page.get_by_role("button", name="Re-run cell").click()
    expect(page).to_have_url("/runs/2")
    page.get_by_role("button", name="Cancel run").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("cancelled")
    page.get_by_role("button", name="Re-run", exact=True).click()
    expect(page).to_have_url("/runs/3")
    page.get_by_role("link", name="Compare with run 1").click()
    expect(page.get_by_role("heading", name="Baseline: run 1")).to_be_visible()


def test_a_search_started_from_the_page_is_followed_to_its_culprit(new_harness, visit, expect):
    harness = new_harness()
    page = visit(harness, "/projects/app")
    page.get_by_role("button", name="Find a culprit").click()
    page.get_by_label("Good end").fill("jax==0.6.3")
    page.get_by_label("Bad end").fill("jax==0.6.3")
    page.get_by_role("button", name="Start the search").click()
    sign_in(page, harness.token)
    expect(page.get_by_text("The good and the bad end are the same.")).to_be_visible()
    page.get_by_label("Good end").fill("jax==0.4.0")
    page.get_by_role("button", name="Start the search").click()
    expect(page).to_have_url("/runs/1")
    harness.work()
    expect(page.get_by_role("heading", name="jax 0.5.3 → 0.6.0")).to_be_visible()


def test_a_search_takes_an_uploaded_and_a_pasted_environment(new_harness, visit, expect):
    harness = new_harness()
    page = visit(harness, "/projects/app")
    page.get_by_role("button", name="Find a culprit").click()
    upload = {"name": "<b>it worked.txt", "mimeType": "text/plain", "buffer": "jax==0.4.0\r\n".encode("utf-16")}
    page.get_by_label("Upload the good environment").set_input_files(upload)
    page.get_by_label("Bad end").fill("It broke\nlast week")
    page.get_by_role("button", name="Start the search").click()
    sign_in(page, harness.token)
    expect(page.get_by_text("The pasted bad end does not list an environment.")).to_be_visible()
    page.get_by_label("Bad end").fill("```\n$ pip freeze\njax==0.6.3\nnvidia-cublas-cu12==12.1\n```")
    page.get_by_role("button", name="Start the search").click()
    expect(page).to_have_url("/runs/1")
    harness.work()
    expect(page.get_by_role("heading", name="jax 0.5.3 → 0.6.0")).to_be_visible()
    expect(page.get_by_text("Good end: <b>it worked.txt (pip freeze): 1 of 1 package installed")).to_be_visible()
    expect(page.get_by_text("Set aside (for an accelerator): nvidia-cublas-cu12.")).to_be_visible()


def test_after_signing_out_neither_back_nor_another_tab_shows_a_private_page(new_harness, visit, expect):
    harness = new_harness()
    harness.run()
    page = visit(harness, "/runs/1", PRIVATE)
    heading = page.get_by_role("heading", level=1)
    page.get_by_role("button", name="Sign in with a token").click()
    sign_in(page, harness.token)
    expect(heading).to_have_text("Run 1")
    other_tab = page.context.new_page()
    other_tab.goto("/jobs/2")
    for path in ("/api/v1/jobs/2/log", "/jobs/2", "/runs"):
        page.goto(path)
    page.get_by_role("button", name="Sign out").click()
    expect(heading).to_have_text("Sign in to see this")
    expect(other_tab.get_by_role("heading", level=1)).to_have_text("Sign in to see this")
    assert page.evaluate("localStorage.length") == 0
    assert page.context.cookies() == []
    for path, text in (
        ("/jobs/2", "Sign in to see"),
        ("/api/v1/jobs/2/log", "needs a token"),
        ("/runs/1", "Sign in to see"),
    ):
        page.evaluate("history.back()")
        expect(page).to_have_url(path)
        expect(page.locator("body")).to_contain_text(text)


def test_the_link_signs_in_for_the_buttons_too_and_leaves_no_trace(new_harness, visit, expect):
    harness, link = new_harness(), SignInLink()
    page = visit(harness, f"/sign-in?token={link.secret}", Access(on_loopback=True, link=link))
    expect(page).to_have_url("/")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")
    assert (
        "jw_"
        not in str([entry["url"] for entry in history["entries"]]) + page.evaluate("document.referrer") + page.content()
    )
    page.goto("/projects/app")
    page.get_by_role("button", name="Run now").click()
    expect(page).to_have_url("/runs/1")


def test_a_page_says_when_the_server_has_gone(new_harness, visit, expect):
    harness = new_harness()
    page = visit(harness, f"/runs/{harness.start()}")
    page.context.set_offline(True)
    expect(page.get_by_text("may be out of date")).to_be_visible()
    page.context.set_offline(False)
    expect(page.get_by_text("may be out of date")).to_be_hidden()


def test_on_a_dark_phone_hostile_text_is_text_and_nothing_overflows(new_harness, visit, expect):
    harness = new_harness()
    play_hostile(harness)
    play_scans(harness, {"app": NotDone(status=Status.UNINSTALLABLE, reason=HOSTILE)}, lacking={})
    harness.post("/ecosystem/scans", against={"jax": "0.6.3"})
    harness.work()
    page = visit(harness, viewport={"width": 360, "height": 700}, color_scheme="dark")
    for path in EVERY_PAGE:
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        expect(page.locator("marquee")).to_have_count(0)
        if path != "/runs":
            expect(page.locator("main")).to_contain_text(SHOWN)

    def brightness():
        return int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    assert brightness() < 50
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    assert brightness() > 200


def test_all_projects_are_scanned_from_a_phone(new_harness, visit, expect):
    harness = new_harness()
    scan_an_ecosystem(harness, problem=SHOWN)
    harness.work()
    page = visit(harness, "/ecosystem", viewport={"width": 360, "height": 700})
    expect(page.locator("main")).to_contain_text(SHOWN)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("button", name="Scan all projects").click()
    page.get_by_label("Release").fill("nighly")
    page.keyboard.press("Enter")
    sign_in(page, harness.token)
    expect(page.locator("#scan .problem")).to_contain_text("is not a package choice")
    page.get_by_label("Release").fill("git:main")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("jax==git:main")
    expect(page.locator("main")).to_contain_text("5 projects still being scanned")


def test_what_a_real_run_stored_is_shown_by_serve(jaxwatch, browser, expect):
    slow = "import time\n\ndef test_slow():\n    time.sleep(0.3)\n"
    jaxwatch.write({"app/test_app.py": slow})
    jaxwatch.matrix("")
    assert jaxwatch.run().code == 0
    server, url = jaxwatch.serve("--no-workers", JAXWATCH_PUBLIC="")
    with browser.new_context(base_url=url) as context:
        page = context.new_page()
        page.goto(server.stdout.readline().split()[-1])
        page.goto("/projects/app?tests=all")
        page.get_by_role("link", name="test_slow").click()
        expect(page.locator("rect.bar")).to_have_count(1)
        view = context.request.get(page.get_by_role("link", name="This page as JSON").get_attribute("href")).json()
    assert view["median_seconds"] > 0.28
