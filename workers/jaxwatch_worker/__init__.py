"""The worker: it takes jobs from the service, fetches sources, builds environments and runs tests.

One attempt at running a suite passes through these modules, in order:

1. `agent` claims a job, and starts a thread for it.
2. `attempt` keeps the lease alive, and has `tasks.dispatch` do the job's task.
3. `workspace` gives the attempt a folder, a log, and a way to run commands through one of the `executors`.
4. `source` copies the project's revision into that folder.
5. `environment.resolve` turns the cell into a lock, and `environment.create` installs the lock. Both run uv through
   `installer`, and leave whatever must be built from source to `builds`.
6. `testing` adds jaxwatch's pytest plugin to the environment, and reads what the tests reported.
7. `attempt` sends the result to the service.

`host` reads the machine, and `cache` keeps what later attempts can reuse. `injected` is not part of this package's
imports. Its files are run as scripts or plugins, most of them by the project's own Python, so those use only the
standard library of Python 3.8 and, in a plugin, pytest.
"""
