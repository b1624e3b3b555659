"""Says in words how far a job that has no result has got."""

from collections.abc import Mapping

from jaxwatch_core.model.text import count
from jaxwatch_core.views.runs import JobProgress, RunView

_MOST_VERSIONS = 8


def describe_versions(versions: Mapping[str, str]) -> str:
    """Returns, for example, "jax 0.6.2, jaxlib 0.6.2"."""
    listed = [f"{name} {version}" for name, version in versions.items()]
    left_out = len(listed) - _MOST_VERSIONS
    return ", ".join(listed[:_MOST_VERSIONS]) + (f" and {left_out} more" if left_out > 0 else "")


def describe_progress(job: JobProgress) -> str:
    """Returns, for example, "testing, 120 of 400 tests done, 2 failed"."""
    if job.task:
        return job.task[0].lower() + job.task[1:]
    if job.timing:
        return job.timing
    parts = [f"{job.phase} (retry)" if job.retry_of else job.phase]
    if job.tests.total:
        parts.append(f"{job.tests.done:,} of {count(job.tests.total, 'test')} done")
    if job.tests.failed:
        parts.append(f"{job.tests.failed:,} failed")
    if job.tests.running:
        parts.append(f"at {job.tests.running}")
    return ", ".join(parts)


def describe_job(run: RunView, job: JobProgress) -> str:
    """Names a job by its cell or else its versions, and says how far it has got."""
    cell = next((cell for cell in run.cells if cell.id == job.cell), None)
    subject = cell.but(packages=cell.packages | job.versions).title if cell else describe_versions(job.versions)
    return f"job {job.job}" + (f" ({subject})" if subject else "") + f": {describe_progress(job)}"


def cut_off_jobs(run: RunView) -> list[str]:
    """Returns what was known of each job that had not ended: how far it had got, and its first failure."""
    lines = []
    for job in run.in_progress:
        failure = job.retry_of or job.tests.first_failure
        lines.append(f"Unfinished {describe_job(run, job)}" + (f". First failure: {failure}" if failure else ""))
    return lines
