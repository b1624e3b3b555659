"""`POST /searches` with environment files as the ends."""

from sqlalchemy import select

from jaxwatch_service.store.tables import RunRow, SearchRow
from support.workspace import releases_blamed

SECRET = "mine @ https://me:hunter2@example.invalid/mine.zip\n"


def ends(good, bad):
    return {"project": "app", "good": {"file": {"name": "a.txt", "text": good}}, "bad": {"file": {"text": bad}}}


def test_a_search_between_two_files_keeps_only_their_names_and_versions(harness):
    long_comment = "#" * 1_500_000
    run = harness.post("/searches", **ends(f"jax==0.4.0\n{SECRET}", f"jax==0.6.3\n{SECRET}{long_comment}"))
    harness.work()

    (search,) = harness.api(f"/runs/{run['id']}")["searches"]
    assert releases_blamed(search) == [("jax", "0.5.3", "0.6.0")]
    assert [(file["name"], file["set_aside"]) for file in search["files"]] == [
        ("a.txt", {"mine": "from a URL"}),
        ("the file", {"mine": "from a URL"}),
    ]
    with harness.service.database.reading() as session:
        stored = repr([session.scalar(select(RunRow.request)), session.scalar(select(SearchRow.question))])
    assert "a.txt" in stored
    assert "example.invalid" not in stored
    harness.post(f"/runs/{run['id']}/rerun")


def test_files_that_no_search_could_start_from_are_refused(harness):
    def refusal(good, bad):
        return harness.post("/searches", 400, **ends(good, bad))["error"]["message"]

    assert refusal("hello there", "jax==0.6.3").startswith("a.txt does not list an environment.")
    assert "list the same packages in the same versions" in refusal("jax==0.6.3", "Package Version\nJAX 0.6.3")
    on_a_gpu = "jax==0.6.3\nnvidia-cublas-cu12==12.1\n-e /home/me/app"
    assert refusal("jax==0.6.3", on_a_gpu).endswith("cannot be installed here: app, nvidia-cublas-cu12.")


def test_a_request_cannot_pass_a_url_or_an_option_for_a_version(harness):
    for line in ({"version": "1 @ file:///etc"}, {"bounds": "\n-r /etc/passwd"}, {"name": "-e ."}):
        file = {"name": "a", "format": "pip freeze", "packages": [{"name": "jax"} | line]}
        harness.post("/searches", 422, project="app", bad={"file": file})


def test_a_large_search_needs_its_token_before_it_is_read(harness):
    response = harness.client().post("/api/v1/searches", content=b"x" * 1_000_001)
    assert response.status_code == 401
