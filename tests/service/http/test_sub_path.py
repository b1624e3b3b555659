"""Behind a proxy that shows the service under a path."""

import re

from jaxwatch_service.http.access.auth import Access


def test_every_address_on_every_page_stays_under_the_path(new_harness):
    harness = new_harness()
    harness.break_it()
    harness.start()
    client = harness.client(Access(on_loopback=True, public=True, root="/ci"))
    seen, waiting = {}, {"/ci"}
    while waiting:
        response = client.get(path := waiting.pop())
        assert response.status_code == 200, path
        seen[re.sub(r"\d+|\?.*", "", path)] = response.text  # one page of each kind
        addresses = re.findall(r'(href|src|action|data-post|data-follow)="(/[^"#]*)', response.text)
        assert [address for _, address in addresses if not address.startswith("/ci/")] == [], path
        links = {address.replace("&amp;", "&") for kind, address in addresses if kind in ("href", "src")}
        waiting = {link for link in waiting | links if re.sub(r"\d+|\?.*", "", link) not in seen}
    assert "JAXWATCH_SERVER=http://localhost/ci " in re.sub("<.*?>", "", seen["/ci/regressions/"])
    assert "(http://localhost/ci/badges/app.svg)" in seen["/ci/projects/app"]
    for path in ("/api/v1/runs?limit=1", "/ci/api/v1/runs?limit=1"):  # as stripped by the proxy, and not
        assert client.get(path).links["next"]["url"].startswith("/ci/api/v1/runs?")
    assert "error" in client.get("/ci/api/v1/runs/99", headers={"Accept": "text/html"}).json()
