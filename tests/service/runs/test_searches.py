"""What the service shows of a search while it is under way."""


def test_a_proved_release_is_shown_while_the_search_goes_on(new_harness):
    harness = new_harness(depth="commit")
    harness.run()
    harness.latest["jax"] = "0.6.2"
    run = harness.start()
    stages = set()
    while lease := harness.claim():
        harness.complete(lease)
        stages |= {search["stage"] for search in harness.api(f"/runs/{run}")["searches"] if not search["verdict"]}
    assert "searching jax releases" in stages
    assert "proved jax 0.5.3 → 0.6.0; searching jax commits" in stages
