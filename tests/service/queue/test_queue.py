"""The store, the queue and scheduling, on both databases."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text, update

from jaxwatch_core.model.base import UsageError
from jaxwatch_core.protocol.worker import Offer
from jaxwatch_core.scheduling.launch_rules import Sighting
from jaxwatch_service.queries import fleet_views
from jaxwatch_service.queue import job_queue, launches, next_job
from jaxwatch_service.store.database import SCHEMA, Database
from jaxwatch_service.store.results import load_result, save_result
from jaxwatch_service.store.tables import AttemptRow, JobRow, RegressionRow, Table
from support.queue_harness import CHIPS, FAIL, GPUS, PASS, Office
from support.servers.databases import BOTH, empty_database


@pytest.fixture(params=BOTH)
def office(request, tmp_path):
    with empty_database(request.param, tmp_path) as url, closing(Database(url)) as database:
        database.migrate()
        yield Office(database)


EXPIRE = update(AttemptRow).values(expires=0)


def test_the_migrations_give_the_declared_schema(office):
    with office.database.engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert (context.get_current_revision(), compare_metadata(context, Table.metadata)) == (SCHEMA, [])


def test_a_newer_database_is_refused(office):
    office.do(lambda session: session.execute(text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(UsageError, match="newer jaxwatch"):
        office.database.migrate()


def test_a_result_comes_back_whole(office):
    assert office.do(lambda session: load_result(session, save_result(session, "p", FAIL))) == FAIL


def test_workers_at_once_never_share_a_job(office):
    office.start("many")
    with ThreadPoolExecutor(8) as pool:
        leases = [lease for lease in pool.map(office.claim, map(str, range(12))) if lease]
        list(pool.map(office.complete, leases))
    assert len({lease.job for lease in leases}) == len(leases) == 6


def test_a_late_worker_is_fenced_and_a_repeated_answer_is_harmless(office):
    run = office.start("one")
    late = office.claim()
    office.keep_house(EXPIRE)
    current = office.claim("other")
    for write in (office.beat, lambda lease: office.complete(lease, FAIL)):
        with pytest.raises(job_queue.Fenced):
            write(late)
    with pytest.raises(job_queue.WrongToken):
        office.complete(current.but(token=late.token))
    office.complete(current)
    office.complete(current, FAIL)
    assert [(cell.status, cell.attempts) for cell in office.view(run).cells] == [("passed", 2)]


def test_a_job_that_keeps_losing_its_worker_ends_as_an_error(office):
    run = office.start("one")
    while office.claim():
        office.keep_house(EXPIRE)
    assert [(cell.status, cell.attempts) for cell in office.view(run).cells] == [("error", 3)]


def test_a_later_failure_voids_a_reusable_pass(office):
    for results, is_reusable in (([PASS], True), ([FAIL, PASS], False), ([PASS], True), ([FAIL, FAIL], False)):
        office.start("one")
        for result in results:
            office.complete(office.claim(), result)
        assert bool(office.do(job_queue.reusable, office.service, "key")) is is_reusable


def test_a_forks_results_feed_no_reuse_and_no_baseline(office):
    office.start("one", trusted=False, ref="refs/pull/1/head")
    assert office.claim() is None
    office.complete(office.claim(containers=True))
    assert office.do(job_queue.reusable, office.service, "key") is None
    office.start("one", trusted=False, ref="refs/pull/1/head")
    for _ in range(2):
        office.complete(office.claim(containers=True), FAIL)
    assert office.do(lambda session: session.scalars(select(RegressionRow)).all()) == []


def test_pull_requests_go_first_and_projects_take_turns(office):
    office.start("small", trigger="schedule")
    office.start("many")
    office.start("more")
    office.start("one", trigger="pull_request")
    order = []
    while lease := office.claim(devices=GPUS):
        order.append(lease.task.recipe.project)
        office.complete(lease)
    assert order == ["one", *["many", "more"] * 6, *["small"] * 6]


def test_waiting_raises_a_scheduled_job_but_not_past_a_pull_request(office):
    office.start("more", trigger="schedule")
    office.keep_house(update(JobRow).values(queued=0))
    office.start("many")
    office.start("one", trigger="pull_request")
    assert [office.claim().task.recipe.project for _ in range(2)] == ["one", "more"]


def test_a_big_job_is_not_starved_and_holds_back_small_ones(office):
    office.start("small")
    first = office.claim(devices=GPUS)
    office.start("big")
    big = office.claim(devices=GPUS)  # prepared while it waits for the second GPU
    assert (big.task.recipe.project, office.claim(devices=GPUS)) == ("big", None)
    office.complete(first)
    assert office.claim(devices=GPUS).task.recipe.project == "small"


def test_a_job_goes_to_the_worker_that_holds_its_environment(office):
    office.start("many", pins={"lib": "5"})
    office.complete(office.claim("warm"))
    office.start("many", pins={"lib": ["5", "6"]})
    assert office.claim("cold").task.environment.choices == {"lib": "6"}
    office.start("many", pins={"lib": "1"})
    assert office.claim("warm").task.environment.choices == {"lib": "5"}


def test_only_the_workers_that_a_job_needs_are_woken(office):
    def woken():
        return office.do(next_job.worth_waking, office.service, {"a", "b", "warm", "gpu"})

    office.start("many", pins={"lib": "5"})
    office.complete(office.claim("warm"))
    idle = [office.claim("a"), office.claim("b"), office.claim("elsewhere"), office.claim("gpu", devices=GPUS)]
    assert (idle, woken()) == ([None] * 4, set())
    office.start("many", pins={"lib": "5"})
    assert woken() == {"warm"}
    office.start("big")
    assert woken() == {"warm", "gpu"}
    office.start("more")
    assert woken() == {"a", "b", "warm", "gpu"}


def test_a_new_push_supersedes_the_run_before_it(office):
    old, other = office.start("one", trigger="push"), office.start("one", trigger="push", ref="other")
    running = office.claim()
    new = office.start("one", trigger="push")
    assert [office.view(run).state for run in (old, other, new)] == ["cancelled", "running", "running"]
    with pytest.raises(job_queue.Fenced, match="superseded"):
        office.beat(running)


def test_a_job_that_no_worker_can_take_says_so(office):
    run = office.start("big")
    assert office.claim(devices=GPUS[:1]) is None
    assert office.do(fleet_views.waiting_jobs, office.service, None, 9)[0].reason == "No worker has a gpu*2 device."
    office.keep_house()
    assert [(cell.status, cell.reason) for cell in office.view(run).cells] == [
        ("unavailable", "No worker has a gpu*2 device.")
    ]


def launch(office):
    order = office.do(launches.order_next, office.service, office.launcher)
    return order, office.do(launches.id_for, order.token)


def review(office, sightings):
    for known in office.do(launches.open_launches, office.launcher).values():
        office.do(launches.review, office.launcher, known, sightings)


def test_a_listing_older_than_another_replicas_does_not_lose_a_launch(office):
    office.start("tpu")
    order, launch_id = launch(office)
    before_it_was_listed = office.do(launches.open_launches, office.launcher)[order.name]
    review(office, {order.name: Sighting("running")})
    office.do(launches.review, office.launcher, before_it_was_listed, {})
    assert office.do(launches.id_for, order.token) == launch_id
    review(office, {})
    assert office.do(launches.id_for, order.token) is None


def test_a_launchs_token_gets_its_own_job_once(office):
    office.start("tpu")
    order, launch_id = launch(office)
    assert (str(order.accelerator), office.do(launches.order_next, office.service, office.launcher)) == (
        "tpu:v5e*4",
        None,
    )
    offer = Offer(id="pod", name="pod", devices=CHIPS)
    lease = office.do(launches.claim, office.service, launch_id, offer)
    with pytest.raises(job_queue.Fenced):
        office.do(launches.claim, office.service, launch_id, offer)
    office.complete(lease)
    review(office, {})
    assert office.do(launches.id_for, order.token) is None


def test_a_launch_whose_launcher_left_the_matrix_is_given_up(office):
    run = office.start("tpu")
    order, launch_id = launch(office)
    long_ago = text("UPDATE launches SET created = 0")
    office.keep_house(long_ago)
    assert office.do(launches.id_for, order.token) == launch_id  # its own launcher judges it

    office.service.config = replace(office.service.config, launchers=())
    office.keep_house(text("UPDATE launches SET created = (SELECT max(queued) FROM jobs)"))
    assert office.do(launches.id_for, order.token) == launch_id  # it may yet start
    office.keep_house(long_ago)
    assert office.do(launches.id_for, order.token) is None
    for _ in range(2):
        office.complete(office.claim(devices=CHIPS))
    assert [cell.status for cell in office.view(run).cells] == ["passed", "passed"]


def test_a_launch_that_started_outlives_its_launcher(office):
    run = office.start("tpu")
    order, launch_id = launch(office)
    office.service.config = replace(office.service.config, launchers=())
    lease = office.do(launches.claim, office.service, launch_id, Offer(id="pod", name="pod", devices=CHIPS))
    office.keep_house(text("UPDATE launches SET created = 0"))
    office.complete(lease)
    office.keep_house()
    assert (office.view(run).cells[0].status, office.do(launches.id_for, order.token)) == ("passed", None)


def test_launches_that_are_evicted_vanish_or_never_start(office):
    run = office.start("tpu")
    for sightings in ([Sighting("ended", "Evicted")], [Sighting("running"), None], [Sighting("ended", "Evicted")]):
        order, _ = launch(office)
        for sighting in sightings:
            review(office, {order.name: sighting} if sighting else {})
    order, _ = launch(office)
    office.keep_house(text("UPDATE launches SET created = 0"))
    review(office, {order.name: Sighting("pending", "Insufficient google.com/tpu")})
    office.keep_house()
    lost, stuck = office.view(run).cells
    assert (lost.status, "Evicted" in lost.reason) == ("error", True)
    assert (stuck.status, "Insufficient google.com/tpu" in stuck.reason) == ("unavailable", True)
