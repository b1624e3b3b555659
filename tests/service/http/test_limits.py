"""Past each limit the refusal is clear, and costs little memory."""

import json
import resource
import socket
import subprocess
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import pytest

from jaxwatch_core.matrix import axes
from jaxwatch_core.model.base import UsageError
from jaxwatch_core.protocol.worker import PROTOCOL
from jaxwatch_service.http import request_limits
from jaxwatch_service.http.access import rate_limits
from jaxwatch_service.http.access.auth import Access
from support.workspace import JAXWATCH, eventually

APP = "projects:\n  app:\n    source: .\n    "
THOUSAND = "env: {A: &ten [0, 1, 2, 3, 4, 5, 6, 7, 8, 9], B: *ten, C: *ten}"
LONG = f"x-long: &long {'x' * 90_000}\n"
PAST_A_LIMIT = {
    "1,000,000 bytes": "#" * 1_000_001,
    "30,000 values": f"x-a: [{'a,' * 31_000}]",
    "30 levels": "[" * 100_000,
    "100,000 characters": f"x-a: {'x' * 100_001}",
    "10,000,000 characters": f"{LONG}{APP}setup: [{'*long,' * 200}]",
    "200,000 values": f"x-a: &a {json.dumps(dict.fromkeys(range(500), 1))}\nx-b: {{<<: [{'*a,' * 500}]}}",
    "50,000 jobs": f"{APP}shards: 256\n    matrix: {{{THOUSAND}}}",
    "200,000,000 characters": f"{LONG}{APP}setup: [{'*long,' * 50}]\n    matrix: {{{THOUSAND}}}",
    "2,000,000 checks": f"{APP}matrix: {{{THOUSAND}, exclude: [&rule {{A: *ten}}, {'*rule,' * 200}]}}",
}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_a_matrix_past_a_limit_is_refused_under_a_cap_on_memory(tmp_path, limit):
    (tmp_path / "matrix.yaml").write_text(PAST_A_LIMIT[limit])
    done = subprocess.run(
        [JAXWATCH, "plan", tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (250_000_000, 250_000_000)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 2, done.stderr
    assert limit in done.stderr, done.stderr


def test_cells_that_are_repeated_count_towards_the_plans_limit(new_harness, monkeypatch):
    monkeypatch.setattr(axes, "MAX_COMBINATIONS", 5)
    harness = new_harness(f"{APP}matrix: {{include: [&same {{python: 3.11}}, {'*same,' * 5}]}}")
    with pytest.raises(UsageError, match="excluded or repeated"):
        harness.start()


def begin_a_request(url, path, size, token="", sent=0):
    """Promises a body, and sends only some of it."""
    connection = socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), timeout=60)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: {size}\r\n\r\n"
    connection.sendall(head.encode() + b" " * sent)
    return connection


def test_a_large_body_is_refused_before_it_is_sent_unless_its_attempt_may_send_it(new_harness):
    harness = new_harness()
    harness.start()
    lease = harness.claim()
    attempt = f"/api/v1/attempts/{lease.attempt}"
    with harness.served() as url:
        for path, size, token, status in (
            ("/api/v1/runs", 1_000_001, harness.token, b"413"),
            ("/webhooks/github", 25 * 2**20 + 1, "", b"413"),
            (f"{attempt}/heartbeat", 16_000_001, lease.token, b"413"),
            (f"{attempt}/complete", 256_000_001, lease.token, b"413"),
            (f"{attempt}/complete", 200_000_000, harness.token, b"401"),
        ):
            with begin_a_request(url, path, size, token) as connection:
                assert connection.recv(100).split()[1] == status, path
        beat = {"phase": "testing", "log": "\x1b" * 2_000_000}
        assert httpx.post(f"{url}{attempt}/heartbeat", json=beat, headers=bearer(lease.token)).status_code == 204


def test_large_bodies_share_a_bounded_room_and_never_crowd_out_small_ones(new_harness, monkeypatch):
    monkeypatch.setattr(request_limits, "OTHERS", request_limits.BodyLimit(1_000_000, 250_000))
    harness = new_harness()
    with harness.served() as url, httpx.Client(base_url=url, headers=bearer(harness.token)) as client:

        def status(padding):
            return client.post("/api/v1/runs", json={"project": "none", "tags": ["x" * padding]}).status_code

        def fill_the_room():
            """Again each time, since whichever body comes last is the one that is turned away."""
            stalled.close()
            stalled.enter_context(begin_a_request(url, "/api/v1/runs", 900_000, sent=200_000))
            time.sleep(0.2)
            return status(100_000) == 503

        with ExitStack() as stalled:
            assert status(100_000) == 404
            eventually(fill_the_room)
            assert status(10) == 404
        eventually(lambda: status(100_000) == 404)


def test_each_client_has_a_rate_of_its_own(new_harness, monkeypatch):
    monkeypatch.setattr(rate_limits, "PER_MINUTE", {"reader": 2, "user": 2, "worker": 3})
    harness, clock = new_harness(), [0]
    client = harness.client(Access(on_loopback=True, public=True, own_token="own"))
    client.app.state.rates = rate_limits.Rates(lambda: clock[0])

    def statuses(method, path, headers, **more):
        return [client.request(method, f"/api/v1{path}", headers=headers, **more).status_code for _ in range(4)]

    worker = {"id": "a", "name": "a"}
    assert statuses("GET", "/runs", {}) == [200, 200, 429, 429]
    assert statuses("POST", "/runs/9/cancel", bearer(harness.token)) == [404, 404, 429, 429]
    assert statuses("POST", "/runs/9/cancel", bearer("own")) == [404] * 4
    assert statuses("POST", "/offers", bearer(harness.token), json=worker) == [204, 204, 204, 429]
    clock[0] = 45
    assert client.get("/runs").headers["retry-after"] == "15"
    clock[0] = 60
    assert client.get("/runs").status_code == 200


def test_failed_sign_ins_are_limited_and_lock_nobody_out(new_harness, monkeypatch):
    monkeypatch.setitem(rate_limits.PER_MINUTE, "reader", 2)
    harness = new_harness()
    client = harness.client(Access(on_loopback=True))
    assert [client.post("/api/v1/session", headers=bearer("guess")).status_code for _ in range(3)] == [401, 401, 429]
    assert client.get("/sign-in?token=guess").status_code == 429
    assert client.post("/api/v1/session", headers=bearer(harness.token)).status_code == 200
    assert client.get("/runs").status_code == 200


def test_the_clients_of_a_proxy_are_told_apart(new_harness, monkeypatch):
    monkeypatch.setitem(rate_limits.PER_MINUTE, "reader", 1)
    harness = new_harness()
    with harness.served(Access(on_loopback=True, public=True)) as url:
        chains = ("192.0.2.1", "192.0.2.2", "192.0.2.3, 192.0.2.1")
        assert [httpx.get(url, headers={"X-Forwarded-For": chain}).status_code for chain in chains] == [200, 200, 429]


@pytest.mark.parametrize("path", ["/offers", "/claims"])
def test_a_worker_of_another_version_is_told_so_whatever_else_it_says(new_harness, path):
    refusal = new_harness().post(path, 426, protocol=PROTOCOL + 1, id="a", name="a", a_new_field=1)
    assert f"protocol {PROTOCOL + 1}, and the service {PROTOCOL}" in refusal["error"]["message"]
