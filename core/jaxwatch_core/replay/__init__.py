"""Replay lets a long process that waits for workers be written as one ordinary function.

The function asks for the result of a task as if it were at hand:

    def newest(results: StoredResults, task: ReleasesTask) -> str | None:
        listed = results.ask(task)  # suspends, until a worker has done the task
        return None if isinstance(listed, NotDone) else listed.releases[-1].version

If the result is not stored yet, the call *suspends*: it raises `ResultsNeeded`, which holds the task. The service
catches that, queues a job for the task, and calls the function again *from the top* once the job has ended. This time
`ask` returns, and the function gets one step further. When it returns without suspending, it is finished. The
service's side of this is `step` in `jaxwatch_service/runs/searches.py`.

The rules:

1. Only the request and the completed tasks are stored. All else is worked out again in each replay, so a restart of
   the service loses nothing, and any replica can carry on.
2. A step must be deterministic: with the same request and results, it asks for the same tasks. It reads no clock,
   random number, file or network, and does not let the order of a set of strings choose a task. A stored result is
   found by `task_key`, so a task that differs in any field is a new task.
3. `StoredResults.ask` may suspend, and `require` always does. So may whatever calls them. A step's entry point says
   "May suspend" in its docstring, which goes for its helpers too. A function named `require_...` never returns.
4. The code before a suspension runs again in each replay, so it may change only objects that this replay made.
5. Steps do not catch `ResultsNeeded`. `peek` gets a value only if it is already known, and `map_in_parallel` lets
   several steps ask for their tasks at once, so that workers run them side by side.
"""
