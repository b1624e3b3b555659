"""The link that `jaxwatch serve` prints, and signing out."""

import re
import stat

import httpx
import pytest

from jaxwatch_cli.permissions import keep_from_other_users
from jaxwatch_service.http.access.auth import Access
from jaxwatch_service.http.access.sign_in_link import TOKEN_NAME, SignInLink
from jaxwatch_service.store import tokens
from support.service_harness import PRIVATE
from support.workspace import eventually


class ServerWithLink:
    """A private server with a sign-in link, and a clock to set."""

    def __init__(self, harness, **access):
        self.harness, self.seconds = harness, 0
        self.link = SignInLink(lambda: self.seconds)
        self.access = Access(on_loopback=True, link=self.link, **access)

    def browser_after_opening(self, secret=None):
        browser = self.harness.client(self.access)
        response = browser.get("/sign-in", params={"token": secret or self.link.secret}, follow_redirects=False)
        assert response.status_code == 303
        assert response.headers["location"] == f"{self.access.root}/"
        assert self.link.secret not in str(response.headers)
        return browser

    def signs_in(self, secret=None):
        return self.browser_after_opening(secret).get("/api/v1/runs").status_code == 200


def token_names(harness):
    with harness.database.reading() as session:
        return [row.name for row in tokens.active_tokens(session)]


@pytest.mark.parametrize("root", ["", "/ci"])
def test_the_link_signs_in_and_only_the_first_page_holds_the_buttons_token(new_harness, root):
    server = ServerWithLink(new_harness(), root=root)
    browser = server.browser_after_opening()
    assert "data-new-token" not in server.harness.client(server.access).get("/", headers={"Accept": "text/html"}).text
    (token,) = re.findall('data-new-token="(.*?)"', browser.get("/").text)
    assert token not in browser.get("/").text

    def start_with(secret):
        return browser.post("/api/v1/runs", json={"project": "app"}, headers={"Authorization": f"Bearer {secret}"})

    assert start_with(token).status_code == 201
    assert start_with(server.link.secret).status_code == 401


def test_a_link_found_in_a_log_or_a_history_is_of_no_use(new_harness):
    harness = new_harness()
    unopened, opened = ServerWithLink(harness), ServerWithLink(harness)
    unopened.seconds = 3600
    assert not unopened.signs_in()
    assert not opened.signs_in(unopened.link.secret)
    assert not opened.signs_in(harness.token)
    assert token_names(harness) == ["maintainer"]

    opened.seconds = 3599
    browser = opened.browser_after_opening()
    opened.seconds += 59
    assert opened.signs_in()
    opened.seconds += 1
    assert not opened.signs_in()
    page = browser.get("/")
    assert page.status_code == 200
    assert "data-new-token" not in page.text


def test_a_browser_stays_signed_in_over_a_restart_and_tokens_do_not_pile_up(new_harness):
    harness = new_harness()
    browser = ServerWithLink(harness).browser_after_opening()
    restarted = ServerWithLink(harness)
    elsewhere = harness.client(restarted.access)
    elsewhere.cookies = browser.cookies
    assert elsewhere.get("/").status_code == 200
    assert restarted.signs_in()
    assert token_names(harness) == ["maintainer", TOKEN_NAME]
    assert elsewhere.get("/").status_code == 401
    with harness.database.writing() as session:
        tokens.revoke_tokens(session, TOKEN_NAME)
    assert not restarted.signs_in()


def test_signing_out_voids_copies_of_the_cookie_and_no_other_browsers(harness):
    leaving, staying, copy = (harness.client(PRIVATE) for _ in range(3))
    for browser in (leaving, staying):
        browser.post("/api/v1/session", headers={"Authorization": f"Bearer {harness.token}"})
    copy.cookies = dict(leaving.cookies)
    assert copy.get("/").status_code == 200
    leaving.delete("/api/v1/session")
    assert [browser.get("/").status_code for browser in (leaving, copy, staying)] == [401, 401, 200]


def test_services_on_two_ports_of_a_host_keep_their_own_cookies(new_harness):
    harnesses = new_harness(), new_harness()
    with harnesses[0].served(PRIVATE) as first, harnesses[1].served(PRIVATE) as second, httpx.Client() as browser:
        for harness, url in zip(harnesses, (first, second), strict=True):
            browser.post(f"{url}/api/v1/session", headers={"Authorization": f"Bearer {harness.token}"})
        assert [browser.get(url).status_code for url in (first, second)] == [200, 200]
        browser.delete(f"{first}/api/v1/session")
        assert [browser.get(url).status_code for url in (first, second)] == [401, 200]


def test_serve_is_private_and_prints_a_link_that_it_never_logs(jaxwatch):
    jaxwatch.write({"matrix.yaml": "projects: {app: .}"})
    server, url = jaxwatch.serve("--no-workers", JAXWATCH_PUBLIC="")
    link = server.stdout.readline().split()[-1]
    with httpx.Client(follow_redirects=True) as browser:
        assert browser.get(f"{url}/api/v1/projects").status_code == 401
        assert browser.get(link).url == f"{url}/"
        assert browser.get(f"{url}/api/v1/projects").json()[0]["name"] == "app"
    assert link.rpartition("=")[2] not in jaxwatch.log_of(server)

    unlinked, _ = jaxwatch.serve("--no-workers", JAXWATCH_SIGN_IN_LINK="false")
    assert "jaxwatch token create NAME" in unlinked.stdout.readline()


def test_other_users_cannot_read_the_database_or_the_cache_in_a_folder_that_they_can_enter(jaxwatch):
    home, cache = jaxwatch.folder / "home", jaxwatch.folder / "cache"
    jaxwatch.write({"matrix.yaml": "projects: {app: .}", "home/jaxwatch.db.0004.bak": "", "cache/older": ""})
    for path in (home, cache, home / "jaxwatch.db.0004.bak"):
        path.chmod(0o755)
    _, url = jaxwatch.serve(JAXWATCH_HOME=str(home), JAXWATCH_CACHE=str(cache))
    eventually(lambda: httpx.get(f"{url}/api/v1/workers").json())
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (cache, *home.iterdir())}
    assert {"jaxwatch.db", "jaxwatch.db-wal"} <= modes.keys()
    assert [name for name, mode in modes.items() if mode & 0o077] == []


def test_nobody_is_locked_out_of_a_shared_folder(tmp_path):
    tmp_path.chmod(0o1777)
    keep_from_other_users(tmp_path)
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o1777
