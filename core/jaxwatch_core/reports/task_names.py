"""Says in a few words what a job's task is for."""

from typing import assert_never

from jaxwatch_core.protocol import tasks


def describe_task(task: tasks.AnyTask) -> str:
    """Returns the caption of a job that is not a cell's own, such as "Lists the releases of jax"."""
    match task:
        case tasks.SourceTask():
            return "Fetches the source"
        case tasks.ResolveTask():
            return "Resolves an environment"
        case tasks.SuiteTask():
            return "Runs tests"
        case tasks.InspectTask():
            return "Inspects an environment"
        case tasks.DeclarationsTask():
            return "Reads the project's declared bounds"
        case tasks.ReleasesTask():
            return f"Lists the releases of {task.package}"
        case tasks.ScanWheelsTask():
            return f"Looks for clues in the wheels of {task.package}"
        case tasks.ProjectUrlsTask():
            return f"Looks up the changelog of {task.package}"
        case tasks.CommitsTask():
            return f"Lists commits of {task.package or 'the project'}"
        case tasks.UsesTask():
            return "Reads the names that the project uses"
        case tasks.DependencyUsesTask():
            return "Reads the names that the dependencies use"
        case tasks.NamesTask():
            return f"Looks up names in {task.package} {task.choice}"
        case tasks.RewriteTask():
            return "Rewrites the project's code"
        case tasks.RequireTask():
            return f"Writes {task.requirement} into the project's requirements"
        case tasks.FixerTask():
            return "Runs the fixer"
        case _:
            assert_never(task)
