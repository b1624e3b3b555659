"""Reads the URLs in the metadata of a release's wheel, without installing it."""

import zipfile

from jaxwatch_core.model.project_urls import urls_in
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.protocol.results import ProjectUrlsResult
from jaxwatch_core.protocol.tasks import ProjectUrlsTask
from jaxwatch_worker.cache.listings import package_index_for_run
from jaxwatch_worker.tasks.scan_wheels import smallest_wheel
from jaxwatch_worker.workspace.context import AttemptContext


def read_project_urls(context: AttemptContext, task: ProjectUrlsTask) -> ProjectUrlsResult:
    """Returns a release's `Project-URL` entries and its home page. A release with no wheel gives none."""
    context.start_phase(f"reading the metadata of {task.package}")
    index = package_index_for_run(context, task.indexes, task.now)
    wheel = smallest_wheel(index.files(task.package).get(parse_version(task.version), []))
    if wheel is None:
        return ProjectUrlsResult(urls={})
    if wheel.has_metadata:
        text = index.fetch(wheel.metadata_url)
    else:
        target = context.folder / "release.whl"
        index.download(wheel, target)
        (folder,) = (path for path in zipfile.Path(target).iterdir() if path.name.endswith(".dist-info"))
        text = (folder / "METADATA").read_bytes()
    return ProjectUrlsResult(urls=urls_in(text))
