"""A repository owns its matrix, within what the operator has granted."""

from functools import partial

import pytest

from support.self_serving_project import SelfServingProject, own_matrix

TWO_SUITES = own_matrix("suites: {unit: {}, more: {}}")


@pytest.fixture
def hosted(harness, github, tmp_path):
    return partial(SelfServingProject, harness, github, tmp_path)


def test_a_pull_request_answers_for_a_suite_that_it_adds_even_if_the_base_would_fail_it(hosted):
    project = hosted(own_matrix() | {"breaks-more": ""})
    assert project.pull(1, TWO_SUITES) == "failure"
    assert "#### Caused by this pull request" in project.summary(1)
    assert "1 passed" in project.say(1, "/te-ci unit")
    assert project.verdict(1) == "failure"


def test_a_pull_request_that_drops_a_failing_cell_passes_and_says_so(hosted, github):
    project = hosted(own_matrix("matrix: {packages: {jax: [0.5.0, 0.6.0]}}"))
    assert project.pull(1, own_matrix("matrix: {packages: {jax: 0.5.0}}")) == "success"
    assert "stops requiring 1 cell:** `app/tests · jax 0.6.0" in github.answers(1)[0]


def test_a_fork_gets_the_bases_file(hosted, github):
    project = hosted(TWO_SUITES)
    project.harness.worker_info = project.harness.worker_info.but(containers=True)
    assert project.pull(1, own_matrix() | {"breaks-more": ""}, fork=True) == "action_required"
    assert project.ran == []
    assert "1 failed" in project.say(1, "/te-ci")
    assert project.verdict(1) == "failure"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("suits: {}", "Did you mean 'suites'?"),
        ("secrets: [A, B]", "not been granted B. It has A."),
        ("runs_on: big", "not been granted big"),
        ("image: other/x", "not been granted other/x"),
        ("matrix: {accelerator: 'gpu:h100*4'}", "not been granted gpu:h100*4"),
        ("matrix: {accelerator: gpu}", "not been granted gpu."),
    ],
)
def test_a_broken_or_greedy_file_is_a_failed_check_with_its_line(hosted, github, keys, words):
    grants = "{secrets: A, images: acme/*, accelerators: 'gpu:h100*2'}"
    project = hosted(server=f"projects: {{app: {{source: URL, config: matrix.yaml, grants: {grants}}}}}")
    assert project.pull(1, own_matrix(keys)) == "failure"
    (annotation,) = project.check(github.head(1))["annotations"]
    assert (annotation["path"], annotation["start_line"]) == ("matrix.yaml", 4)
    assert words in annotation["message"]
    assert "matrix.yaml:4:" in github.answers(1)[0]
    assert project.ran == []


def test_the_operator_keeps_the_index_the_labels_and_other_projects_passwords(hosted, harness):
    secret = "https://git.example.invalid/o/secret"
    text = own_matrix(f"requirements: ['git+{secret}']")["matrix.yaml"] + "index: https://elsewhere.invalid/simple"
    server = "projects: {app: {source: URL, config: matrix.yaml, runs_on: pool}, other: 'SECRET'}"
    hosted({"matrix.yaml": text}, server.replace("SECRET", secret.replace("//", "//me:hunter2222@")))
    harness.worker_info = harness.worker_info.but(labels=("pool",))
    harness.start()
    harness.work(jobs=1)
    lease = harness.claim()
    assert (lease.task.recipe.indexes.url, lease.task.recipe.runs_on) == ("file:///no-index", ("pool",))
    assert lease.credentials.by_url == {}


def test_a_command_may_name_a_suite_that_only_the_commit_has(hosted, github):
    project = hosted()
    github.push_to_pull(1, own_matrix("suites: {unit: {}, heavy: {triggers: comment}}"), send=False)
    assert "1 passed; 1 more cell will run" in project.say(1, "/te-ci heavy")
    assert [task.recipe.suite for task in project.ran] == ["heavy"]
    assert project.verdict(1) == "action_required"
    assert "Did you mean `heavy`?" in project.say(1, "/te-ci haevy")
    assert "not been granted gpu" in project.say(1, "/te-ci gpu")
    assert project.verdict(1) == "action_required"


def test_a_run_by_hand_takes_the_suites_of_its_ref(hosted, harness, github):
    hosted()
    github.push_to_pull(1, TWO_SUITES, send=False)

    def suites(**request):
        return [cell["suite"] for cell in harness.api(f"/runs/{harness.run(**request)}")["cells"]]

    assert (suites(), suites(ref="topic-1", suites=["more"])) == (["unit"], ["more"])
    assert "There is no suite 'more'" in harness.api(f"/runs/{harness.run(suites=['more'])}")["problem"]
    assert list(harness.api("/projects")[0]["suites"]) == ["unit"]


def test_a_repository_joins_and_leaves_with_its_file(hosted, harness, github):
    project = hosted({"README.md": ""}, "admit: acme/*")
    project.does(github.announce_push(send=False))
    assert project.pull(1, {"notes": ""}) is None
    assert "this repository has no `matrix.yaml`" in project.say(1, "/te-ci")
    assert harness.api("/projects") == harness.api("/runs") == []
    assert project.pull(2, own_matrix()) == "success"
    github.close_pull(2, merge=True, send=False)
    project.does(github.announce_push(send=False))
    assert [(listed["name"], list(listed["suites"])) for listed in harness.api("/projects")] == [("acme.app", ["unit"])]
    assert project.pull(3, {"matrix.yaml": None}) == "failure"
    project.push({"matrix.yaml": None})
    assert harness.api("/projects") == []


def test_a_command_in_a_repository_that_is_not_set_up_gets_an_answer(hosted, github):
    project = hosted(server="admit: others/*")
    assert project.pull(1, {"notes": ""}) is None
    project.does(github.say(1, "/te-ci", login="stranger", send=False))
    assert github.answers(1) == []
    assert "`acme/app` is not set up" in project.say(1, "/te-ci")


def test_a_command_line_run_of_a_broken_file_does_not_exit_0(jaxwatch, github):
    github.git.commit("Start", own_matrix("suits: {}"))
    jaxwatch.matrix(f"source: {github.clone_url}\nconfig: matrix.yaml")
    done = jaxwatch("run")
    assert (done.code, "matrix.yaml:4:" in done.out) == (3, True)
