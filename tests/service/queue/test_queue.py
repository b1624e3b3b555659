"""The store, the queue and scheduling, on both databases."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text, update

from jaxwatch_core.model.base import UsageError
from jaxwatch_core.protocol.worker import WorkerInfo
from jaxwatch_core.scheduling.launch_rules import LaunchStatus
from jaxwatch_service.queries import fleet_views
from jaxwatch_service.queue import job_queue, launches, next_job, reuse
from jaxwatch_service.store.database import SCHEMA, Database
from jaxwatch_service.store.results import load_result, save_result
from jaxwatch_service.store.tables import AttemptRow, JobRow, RegressionRow, Table
from support.queue_harness import CHIPS, FAIL, GPUS, PASS, QueueHarness
from support.servers.databases import BOTH, empty_database


@pytest.fixture(params=BOTH)
def queue_harness(request, tmp_path):
    with empty_database(request.param, tmp_path) as url, closing(Database(url)) as database:
        database.migrate()
        yield QueueHarness(database)


EXPIRE = update(AttemptRow).values(expires=0)


def test_the_migrations_give_the_declared_schema(queue_harness):
    with queue_harness.database.engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == SCHEMA
        assert compare_metadata(context, Table.metadata) == []


def test_a_newer_database_is_refused(queue_harness):
    queue_harness.do(lambda session: session.execute(text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(UsageError, match="newer jaxwatch"):
        queue_harness.database.migrate()


def test_a_result_comes_back_whole(queue_harness):
    assert queue_harness.do(lambda session: load_result(session, save_result(session, "p", FAIL))) == FAIL


def test_workers_at_once_never_share_a_job(queue_harness):
    queue_harness.start("many")
    with ThreadPoolExecutor(8) as pool:
        leases = [lease for lease in pool.map(queue_harness.claim, map(str, range(12))) if lease]
        list(pool.map(queue_harness.complete, leases))
    assert len(leases) == 6
    assert len({lease.job for lease in leases}) == 6


def test_a_late_worker_is_fenced_and_a_repeated_answer_is_harmless(queue_harness):
    run = queue_harness.start("one")
    late = queue_harness.claim()
    queue_harness.run_maintenance(EXPIRE)
    current = queue_harness.claim("other")
    for write in (queue_harness.beat, lambda lease: queue_harness.complete(lease, FAIL)):
        with pytest.raises(job_queue.Fenced):
            write(late)
    with pytest.raises(job_queue.WrongToken):
        queue_harness.complete(current.but(token=late.token))
    queue_harness.complete(current)
    queue_harness.complete(current, FAIL)
    assert [(cell.status, cell.attempts) for cell in queue_harness.view(run).cells] == [("passed", 2)]


def test_a_job_that_keeps_losing_its_worker_ends_as_an_error(queue_harness):
    run = queue_harness.start("one")
    while queue_harness.claim():
        queue_harness.run_maintenance(EXPIRE)
    assert [(cell.status, cell.attempts) for cell in queue_harness.view(run).cells] == [("error", 3)]


def test_a_later_failure_voids_a_reusable_pass(queue_harness):
    for results, is_reusable in (([PASS], True), ([FAIL, PASS], False), ([PASS], True), ([FAIL, FAIL], False)):
        queue_harness.start("one")
        for result in results:
            queue_harness.complete(queue_harness.claim(), result)
        assert bool(queue_harness.do(reuse.find_reusable_attempt, queue_harness.service, "key")) is is_reusable


def test_a_forks_results_feed_no_reuse_and_no_baseline(queue_harness):
    queue_harness.start("one", trusted=False, ref="refs/pull/1/head")
    assert queue_harness.claim() is None
    queue_harness.complete(queue_harness.claim(containers=True))
    assert queue_harness.do(reuse.find_reusable_attempt, queue_harness.service, "key") is None
    queue_harness.start("one", trusted=False, ref="refs/pull/1/head")
    for _ in range(2):
        queue_harness.complete(queue_harness.claim(containers=True), FAIL)
    assert queue_harness.do(lambda session: session.scalars(select(RegressionRow)).all()) == []


def test_pull_requests_go_first_and_projects_take_turns(queue_harness):
    queue_harness.start("small", trigger="schedule")
    queue_harness.start("many")
    queue_harness.start("more")
    queue_harness.start("one", trigger="pull_request")
    served = []
    while lease := queue_harness.claim(devices=GPUS):
        served.append(lease.task.recipe.project)
        queue_harness.complete(lease)
    assert served == ["one", *["many", "more"] * 6, *["small"] * 6]


def test_waiting_raises_a_scheduled_job_but_not_past_a_pull_request(queue_harness):
    queue_harness.start("more", trigger="schedule")
    queue_harness.run_maintenance(update(JobRow).values(queued=0))
    queue_harness.start("many")
    queue_harness.start("one", trigger="pull_request")
    assert [queue_harness.claim().task.recipe.project for _ in range(2)] == ["one", "more"]


def test_a_big_job_is_not_starved_and_holds_back_small_ones(queue_harness):
    queue_harness.start("small")
    first = queue_harness.claim(devices=GPUS)
    queue_harness.start("big")
    big = queue_harness.claim(devices=GPUS)  # prepared while it waits for the second GPU
    assert big.task.recipe.project == "big"
    assert queue_harness.claim(devices=GPUS) is None
    queue_harness.complete(first)
    assert queue_harness.claim(devices=GPUS).task.recipe.project == "small"


def test_a_job_goes_to_the_worker_that_holds_its_environment(queue_harness):
    queue_harness.start("many", pins={"lib": "5"})
    queue_harness.complete(queue_harness.claim("warm"))
    queue_harness.start("many", pins={"lib": ["5", "6"]})
    assert queue_harness.claim("cold").task.environment.choices == {"lib": "6"}
    queue_harness.start("many", pins={"lib": "1"})
    assert queue_harness.claim("warm").task.environment.choices == {"lib": "5"}


def test_only_the_workers_that_a_job_needs_are_woken(queue_harness):
    def woken():
        return queue_harness.do(next_job.worth_waking, queue_harness.service, {"a", "b", "warm", "gpu"})

    queue_harness.start("many", pins={"lib": "5"})
    queue_harness.complete(queue_harness.claim("warm"))
    idle = [
        queue_harness.claim("a"),
        queue_harness.claim("b"),
        queue_harness.claim("elsewhere"),
        queue_harness.claim("gpu", devices=GPUS),
    ]
    assert idle == [None] * 4
    assert woken() == set()
    queue_harness.start("many", pins={"lib": "5"})
    assert woken() == {"warm"}
    queue_harness.start("big")
    assert woken() == {"warm", "gpu"}
    queue_harness.start("more")
    assert woken() == {"a", "b", "warm", "gpu"}


def test_a_new_push_supersedes_the_run_before_it(queue_harness):
    old, other = queue_harness.start("one", trigger="push"), queue_harness.start("one", trigger="push", ref="other")
    running = queue_harness.claim()
    new = queue_harness.start("one", trigger="push")
    assert [queue_harness.view(run).state for run in (old, other, new)] == ["cancelled", "running", "running"]
    with pytest.raises(job_queue.Fenced, match="superseded"):
        queue_harness.beat(running)


def test_a_job_that_no_worker_can_take_says_so(queue_harness):
    run = queue_harness.start("big")
    assert queue_harness.claim(devices=GPUS[:1]) is None
    assert (
        queue_harness.do(fleet_views.waiting_jobs, queue_harness.service, None, 9)[0].reason
        == "No worker has a gpu*2 device."
    )
    queue_harness.run_maintenance()
    assert [(cell.status, cell.reason) for cell in queue_harness.view(run).cells] == [
        ("unavailable", "No worker has a gpu*2 device.")
    ]


def launch(queue_harness):
    """Records the next launch, and returns its request and its id."""
    request = queue_harness.do(launches.request_next_launch, queue_harness.service, queue_harness.launcher)
    return request, queue_harness.do(launches.launch_id_for, request.token)


def review(queue_harness, statuses):
    for snapshot in queue_harness.do(launches.open_launches, queue_harness.launcher).values():
        queue_harness.do(launches.review_launch, queue_harness.launcher, snapshot, statuses)


def test_a_listing_older_than_another_replicas_does_not_lose_a_launch(queue_harness):
    queue_harness.start("tpu")
    request, launch_id = launch(queue_harness)
    before_it_was_listed = queue_harness.do(launches.open_launches, queue_harness.launcher)[request.name]
    review(queue_harness, {request.name: LaunchStatus("running")})
    queue_harness.do(launches.review_launch, queue_harness.launcher, before_it_was_listed, {})
    assert queue_harness.do(launches.launch_id_for, request.token) == launch_id
    review(queue_harness, {})
    assert queue_harness.do(launches.launch_id_for, request.token) is None


def test_a_launchs_token_gets_its_own_job_once(queue_harness):
    queue_harness.start("tpu")
    request, launch_id = launch(queue_harness)
    assert str(request.accelerator) == "tpu:v5e*4"
    assert queue_harness.do(launches.request_next_launch, queue_harness.service, queue_harness.launcher) is None
    worker_info = WorkerInfo(id="pod", name="pod", devices=CHIPS)
    lease = queue_harness.do(launches.claim_launched_job, queue_harness.service, launch_id, worker_info)
    with pytest.raises(job_queue.Fenced):
        queue_harness.do(launches.claim_launched_job, queue_harness.service, launch_id, worker_info)
    queue_harness.complete(lease)
    review(queue_harness, {})
    assert queue_harness.do(launches.launch_id_for, request.token) is None


def test_a_launch_whose_launcher_left_the_matrix_is_given_up(queue_harness):
    run = queue_harness.start("tpu")
    request, launch_id = launch(queue_harness)
    long_ago = text("UPDATE launches SET created = 0")
    queue_harness.run_maintenance(long_ago)
    assert queue_harness.do(launches.launch_id_for, request.token) == launch_id  # its own launcher judges it

    queue_harness.remove_launchers()
    queue_harness.run_maintenance(text("UPDATE launches SET created = (SELECT max(queued) FROM jobs)"))
    assert queue_harness.do(launches.launch_id_for, request.token) == launch_id  # it may yet start
    queue_harness.run_maintenance(long_ago)
    assert queue_harness.do(launches.launch_id_for, request.token) is None
    for _ in range(2):
        queue_harness.complete(queue_harness.claim(devices=CHIPS))
    assert [cell.status for cell in queue_harness.view(run).cells] == ["passed", "passed"]


def test_a_launch_that_started_outlives_its_launcher(queue_harness):
    run = queue_harness.start("tpu")
    request, launch_id = launch(queue_harness)
    queue_harness.remove_launchers()
    lease = queue_harness.do(
        launches.claim_launched_job, queue_harness.service, launch_id, WorkerInfo(id="pod", name="pod", devices=CHIPS)
    )
    queue_harness.run_maintenance(text("UPDATE launches SET created = 0"))
    queue_harness.complete(lease)
    queue_harness.run_maintenance()
    assert queue_harness.view(run).cells[0].status == "passed"
    assert queue_harness.do(launches.launch_id_for, request.token) is None


def test_launches_that_are_evicted_vanish_or_never_start(queue_harness):
    run = queue_harness.start("tpu")
    for statuses in (
        [LaunchStatus("ended", "Evicted")],
        [LaunchStatus("running"), None],
        [LaunchStatus("ended", "Evicted")],
    ):
        request, _ = launch(queue_harness)
        for status in statuses:
            review(queue_harness, {request.name: status} if status else {})
    request, _ = launch(queue_harness)
    queue_harness.run_maintenance(text("UPDATE launches SET created = 0"))
    review(queue_harness, {request.name: LaunchStatus("pending", "Insufficient google.com/tpu")})
    queue_harness.run_maintenance()
    lost, stuck = queue_harness.view(run).cells
    assert lost.status == "error"
    assert "Evicted" in lost.reason
    assert stuck.status == "unavailable"
    assert "Insufficient google.com/tpu" in stuck.reason
